"""torch.optim.LBFGS on the library's solver, which keeps the history and runs the line search."""

import contextlib
import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

from .. import _c
from .._arrays import Array
from .._device import DeviceLike
from .._errors import HeldBackWarning, warn
from .._minimize import choose_device
from .._solver import Solver
from ._private import untraced

Loss = TypeVar("Loss")

MAX_HISTORY = 100  # the solver's limit
# These two are PyTorch's.
MAX_TRIALS = 25
MIN_CURVATURE = 1e-10


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _dot(a: Array, b: Array) -> float:
    """NumPy's would wake a second pool of threads."""
    return float(torch.from_numpy(a) @ torch.from_numpy(b))


class _Unknowns:
    """The parameters as one real vector on the host."""

    def __init__(self, params: list[torch.Tensor]) -> None:
        self.params = params
        self.sizes = [param.numel() * (2 if param.is_complex() else 1) for param in params]
        self.fp64 = any(param.dtype in (torch.float64, torch.complex128) for param in params)
        self.dtype = torch.float64 if self.fp64 else torch.float32

    def array(self, tensor: torch.Tensor) -> Array:
        return tensor.detach().to("cpu", self.dtype).numpy()

    def _gather(self, tensors: Iterable[torch.Tensor | None]) -> Array:
        vector = torch.zeros(sum(self.sizes), dtype=self.dtype, device="cpu")
        for part, tensor in zip(vector.split(self.sizes), tensors, strict=True):
            if tensor is not None:
                dense = _real(tensor.to_dense())
                part.view(dense.shape).copy_(dense)
        return vector.numpy()

    def values(self) -> Array:
        return self._gather(self.params)

    def gradient(self) -> Array:
        return self._gather(param.grad for param in self.params)

    def set(self, vector: Array) -> None:
        parts = torch.from_numpy(vector).split(self.sizes)
        for param, part in zip(self.params, parts, strict=True):
            if param.is_complex():
                pairs = part.view(*param.shape, 2)
                param.copy_(torch.complex(pairs[..., 0], pairs[..., 1]))
            else:
                param.copy_(part.view(param.shape))


class _OutOfEvaluationsError(Exception):
    """Ends a line search at the best point that it has seen."""


class _Step:
    """One call of `step`. `loss` and `gradient` are the last ones, negated under `maximize`."""

    def __init__(
        self,
        closure: Callable[[], Any],
        unknowns: _Unknowns,
        group: dict[str, Any],
        state: dict[str, Any],
    ) -> None:
        self.closure, self.unknowns, self.group, self.state = closure, unknowns, group, state
        self.lr = float(group["lr"])
        self.iterations = self.evaluations = 0
        self._knows_start = True  # the solver's first call is for the point just evaluated
        self._has_descended = False

    def evaluate(self) -> Any:
        with torch.enable_grad():
            loss = self.closure()
        self.loss, self.gradient = float(loss), self.unknowns.gradient()
        if self.group["maximize"]:
            self.loss *= -1
            self.gradient *= -1
        self.evaluations += 1
        self.state["func_evals"] += 1
        return loss

    def can_descend(self) -> bool:
        largest = np.abs(self.gradient).max(initial=0)
        if not (math.isfinite(largest) and math.isfinite(self.loss)):
            warn("LBFGS stopped: the loss or its gradient is not finite", HeldBackWarning)
            return False
        return bool(largest > self.group["tolerance_grad"])

    def _count_iteration(self) -> None:
        self.iterations += 1
        self.state["n_iter"] += 1

    def _has_budget(self) -> bool:
        return bool(self.evaluations < self.group["max_eval"])

    def _leave_move(self, direction: Array, length: float) -> None:
        """Keeps a move whose pair only the next gradient completes, under PyTorch's names."""
        self.state.update(
            d=torch.from_numpy(direction),
            t=length,
            prev_flat_grad=torch.from_numpy(self.gradient),
            prev_loss=self.loss,
        )

    def _learn_from_move(self, solver: Solver) -> None:
        state = self.state
        if state.get("d") is not None:
            step = self.unknowns.array(state["d"]) * float(state["t"])
            change = self.gradient - self.unknowns.array(state["prev_flat_grad"])
            if _dot(step, change) > MIN_CURVATURE:
                solver.add_pair(step, change)
        self._leave_move(np.zeros_like(self.gradient), 0)

    def take_fixed_steps(self, solver: Solver) -> None:
        tolerance = self.group["tolerance_change"]
        while True:
            self._count_iteration()
            self._learn_from_move(solver)
            direction, length, before = solver.direction(self.gradient), self.lr, self.loss
            if self.state["n_iter"] == 1:
                length /= max(1, float(np.abs(self.gradient).sum()))
            if not -math.inf < _dot(self.gradient, direction) <= -tolerance:
                return
            self._leave_move(direction, length)
            # From where the parameters are now, since a closure may clamp them.
            self.unknowns.set(self.unknowns.values() + length * direction)
            if self.iterations >= self.group["max_iter"]:
                return
            self.evaluate()
            if (
                not (self.can_descend() and self._has_budget())
                or length * np.abs(direction).max() <= tolerance
                or abs(self.loss - before) < tolerance
            ):
                return

    def _objective(self, x: Array) -> tuple[float, Array]:
        if self._knows_start:
            self._knows_start = False
        elif self._has_budget() or not self._has_descended:  # or no step would ever move
            self.unknowns.set(x)
            self.evaluate()
            self._has_descended |= self.loss < self._first_loss
        else:
            raise _OutOfEvaluationsError
        return self.loss, self.gradient

    def search(self, solver: Solver) -> None:
        tolerance = self.group["tolerance_change"]
        self._learn_from_move(solver)
        solver.set("gtol", max(self.group["tolerance_grad"], 0))
        solver.set("xtol", max(tolerance, 0))
        solver.set("first_trial", self.lr)
        solver.set("max_iterations", self.group["max_iter"])
        solver.write("x", self.unknowns.values())
        solver.set_objective(self._objective)
        report = solver.report
        before = self._first_loss = self.loss
        try:
            with contextlib.suppress(_OutOfEvaluationsError):
                while True:
                    solver.iterate()
                    self._count_iteration()
                    if report.outcome != _c.RUNNING or before - report.value < tolerance:
                        return
                    before = report.value
        finally:
            self.unknowns.set(solver.read("x"))
            solver.drop_callbacks()  # they would keep the closure, and its batch, alive


class LBFGS(torch.optim.LBFGS):
    """Limited-memory BFGS, with the arguments and the state_dict of torch.optim.LBFGS.

    Without a `line_search_fn` it takes PyTorch's steps. With "strong_wolfe" the search is Talweg's,
    and a step ends on the lowest point that it has seen. `device` is the OpenCL device that keeps
    the history; the parameters may be anywhere.

    Attributes:
        state: As in PyTorch, but without the history, which `state_dict` has.
    """

    state: defaultdict[torch.Tensor, Any]

    def __init__(
        self,
        params: Iterable[torch.Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Any]],
        lr: float | torch.Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        maximize: bool = False,
        device: DeviceLike = None,
    ) -> None:
        inherited = "maximize" in inspect.signature(super().__init__).parameters  # from 2.14 on
        super().__init__(
            params,
            lr,
            max_iter,
            max_eval,
            tolerance_grad,
            tolerance_change,
            history_size,
            line_search_fn,
            **({"maximize": maximize} if inherited else {}),
        )
        self.defaults["maximize"] = maximize
        self.param_groups[0].setdefault("maximize", maximize)
        self._device = device
        self._solver: Solver | None = None
        self._shape = (False, 0)  # the solver's: whether it is fp64, and its room for pairs

    @untraced
    @torch.no_grad()  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Loss]) -> Loss:
        """Takes up to `max_iter` iterations, and returns the first loss that `closure` gave."""
        if len(self.param_groups) != 1:
            raise AssertionError(f"LBFGS takes one group, not {len(self.param_groups)}")
        group = self.param_groups[0]
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError("only 'strong_wolfe' is supported as line_search_fn, or None")
        if not group["params"]:
            with torch.enable_grad():
                return closure()
        if not self.state[self._first].get("n_iter"):  # clearing the state forgets the history
            self._solver = None
            self.state[self._first].setdefault("func_evals", 0)
            self.state[self._first]["n_iter"] = 0

        unknowns = _Unknowns(group["params"])
        step = _Step(closure, unknowns, group, self.state[self._first])
        loss: Loss = step.evaluate()
        if step.can_descend() and group["max_iter"] > 0:
            solver = self._solver_for(unknowns, group)
            if group["line_search_fn"] and step.lr > 0:
                step.search(solver)
            else:
                step.take_fixed_steps(solver)
        return loss

    @property
    def _first(self) -> torch.Tensor:
        """All the state is filed under this parameter, as PyTorch's is."""
        return self.param_groups[0]["params"][0]

    def _solver_for(self, unknowns: _Unknowns, group: dict[str, Any]) -> Solver:
        """A solver with the history so far, and room for this step's. Room grows by doubling."""
        state = self.state[self._first]
        limit = min(group["history_size"], MAX_HISTORY)
        pairs = self._solver.pair_count() if self._solver else len(state.get("old_dirs") or ())
        needed = min(pairs + int(group["max_iter"]) + 1, limit)
        fp64, room = self._shape
        if self._solver and fp64 == unknowns.fp64 and needed <= room <= limit:
            return self._solver

        if group["history_size"] > MAX_HISTORY:
            warn(f"LBFGS keeps a history of at most {MAX_HISTORY}", UserWarning)
        room = min(max(needed, 2 * room), limit)
        spec = f"lbfgs scale=1 warm_start=true history={room} max_trials={MAX_TRIALS}"
        spec += " dtype=fp64" if unknowns.fp64 else ""
        start = np.zeros(sum(unknowns.sizes))
        solver = Solver(choose_device(start, self._device, spec), spec, start)
        history = self._history() or state
        steps, changes = history.get("old_stps") or (), history.get("old_dirs") or ()
        for step, change in zip(steps, changes, strict=True):
            solver.add_pair(unknowns.array(step), unknowns.array(change))
        for key in ("old_stps", "old_dirs", "ro", "H_diag", "al"):
            state.pop(key, None)
        self._solver, self._shape = solver, (unknowns.fp64, room)
        return solver

    def _history(self) -> dict[str, Any]:
        """The solver's pairs, as PyTorch keeps them."""
        if not self._solver or not self.state.get(self._first):
            return {}
        steps, changes = (list(torch.from_numpy(rows)) for rows in self._solver.pairs())
        curvatures = [step @ change for step, change in zip(steps, changes, strict=True)]
        return {
            "old_stps": steps,
            "old_dirs": changes,
            "ro": [1 / curvature for curvature in curvatures],
            "H_diag": curvatures[-1] / (changes[-1] @ changes[-1]) if steps else 1,
        }

    @contextlib.contextmanager
    def _history_in_state(self) -> Iterator[None]:
        live = self.state
        if history := self._history():
            self.state = live.copy()
            self.state[self._first] = live[self._first] | history
        try:
            yield
        finally:
            self.state = live

    @untraced
    def state_dict(self) -> dict[str, Any]:
        """Returns the state, with the history, in the format of torch.optim.LBFGS."""
        with self._history_in_state():
            saved: dict[str, Any] = super().state_dict()
        return saved

    def __getstate__(self) -> dict[str, Any]:
        with self._history_in_state():
            return {**super().__getstate__(), "_device": self._device}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """load_state_dict ends here too. The next step gives the history to a new solver."""
        super().__setstate__(state)
        for group in self.param_groups:
            group.setdefault("maximize", False)
        self._solver, self._shape = None, (False, 0)
