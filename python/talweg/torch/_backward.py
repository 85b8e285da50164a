"""in_backward=True: each gradient is stepped and freed as soon as autograd has completed it.

The engine's step is open only while a backward pass runs, so that all else works between
`backward()` and `step()`. A further pass, such as a reentrant checkpoint's, takes it up again.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch.amp.grad_scaler import GradScaler
from torch.autograd.graph import get_gradient_edge
from torch.utils.hooks import RemovableHandle

from .._errors import warn
from ._groups import ParamGroups, Settings, settings_of
from ._runner import Runner
from ._scalers import check_not_scaled, scalers_in_use
from ._sharding import is_distributed
from ._spent import ACCUMULATION, CANCELLING, SpentGradient, too_late
from ._tensors import UnsupportedError


class Owner(Protocol):
    param_groups: list[dict[str, Any]]

    @property
    def _runner(self) -> Runner: ...


def _params_in(groups: ParamGroups) -> Iterator[torch.Tensor]:
    return (param for group in groups for param in group["params"])


def _is_on_the_way(param: torch.Tensor) -> bool:
    """Whether it has a gradient, or the running pass will give it one."""
    return param.grad is not None or (
        param.requires_grad
        and torch._C._current_graph_task_id() != -1
        and torch._C._will_engine_execute_node(get_gradient_edge(param).node)
    )


class _Hook:
    """A parameter outlives its optimizer, and must not keep that alive."""

    def __init__(self, backward: "Backward") -> None:
        self.backward = weakref.ref(backward)

    def __call__(self, param: torch.Tensor) -> None:
        if (backward := self.backward()) and param.grad is not None:
            backward.take(param)


def _hooks_of(param: torch.Tensor) -> list[_Hook]:
    hooks = param._post_accumulate_grad_hooks or {}
    return [hook for hook in hooks.values() if isinstance(hook, _Hook)]


def _register(param: torch.Tensor, hook: _Hook) -> RemovableHandle:
    """PyTorch takes no hook on a frozen parameter, but keeps one for when it is thawed."""
    trains = param.requires_grad
    handle: RemovableHandle = param.requires_grad_().register_post_accumulate_grad_hook(hook)
    param.requires_grad_(trains)
    return handle


def _remove(handles: dict[int, RemovableHandle]) -> None:
    while handles:
        handles.popitem()[1].remove()


class _EndOfPass:
    """Autograd calls this after a pass, and only drops it after one that has raised."""

    def __init__(self, end: Callable[[bool], None]) -> None:
        self._end = end
        self._if_dropped = weakref.finalize(self, end, False)
        torch.autograd.Variable._execution_engine.queue_callback(self)

    def __call__(self) -> None:
        self._if_dropped.detach()
        self._end(True)


class Backward:
    def __init__(self, owner: Owner) -> None:
        self._owner, self._owner_id = weakref.proxy(owner), id(owner)
        self._lock = threading.RLock()  # autograd has a thread for each device
        self._handles: dict[int, RemovableHandle] = {}  # by the parameter's id
        self._superseded = False
        self._spent: dict[torch.Tensor, SpentGradient] = {}  # those that have had this step
        self._settings: Settings | None = None  # with which they had it
        self._groups: dict[torch.Tensor, Any] = {}  # of each parameter, during a pass
        self._in_pass = self._cut_short = False
        # While there are any, a pass leaves its gradients to step(), which sees if they are scaled.
        self._suspects: list[GradScaler] | None = None
        weakref.finalize(self, _remove, self._handles)

    def watch(self) -> None:
        """Hooks the parameters that are new. An older optimizer of theirs has to let go."""
        for param in _params_in(self._owner.param_groups):
            owners = [hook.backward() for hook in _hooks_of(param)]
            can_train = param.is_leaf and (param.is_floating_point() or param.is_complex())
            if self in owners or not can_train:
                continue
            for older in filter(None, owners):
                older._superseded = True
                older._handles.pop(id(param)).remove()
            self._handles[id(param)] = _register(param, _Hook(self))

    def close(self) -> None:
        _remove(self._handles)
        self.forget()

    def forget(self) -> None:
        """The next gradient belongs to a new step."""
        for param in self._spent:
            if isinstance(param.grad, SpentGradient):
                param.grad = None
        self._spent, self._settings, self._cut_short = {}, None, False

    # During a pass

    def take(self, param: torch.Tensor) -> None:
        with self._lock, torch.no_grad():
            if self._suspects is None:
                self._suspects = scalers_in_use()
            if self._suspects:
                return
            if not self._in_pass:
                if self._cut_short:
                    self.forget()
                self._begin_pass()
                _EndOfPass(self._end_pass)
            if param in self._groups:  # or the user has taken it out of the optimizer
                self._step(param)

    def _begin_pass(self) -> None:
        groups = self._owner.param_groups
        self._groups = {param: group for group in groups for param in group["params"]}
        if is_distributed(self._groups):
            raise UnsupportedError(
                "in_backward=True would step each gradient before DistributedDataParallel or FSDP "
                "has averaged it over the processes; turn in_backward off"
            )
        self._in_pass = True

    def _step(self, param: torch.Tensor) -> None:
        runner, groups = self._owner._runner, self._owner.param_groups
        if param in self._spent:
            param.grad = None
            raise too_late(*ACCUMULATION)
        if not runner.is_open_to(param):
            runner.open_step(groups, _is_on_the_way, again=bool(self._spent))
            self._settings = self._settings or settings_of(groups, runner.translate)
        runner.step_one(self._groups[param], param)
        self._spent[param], param.grad = SpentGradient(param.grad), None

    def _end_pass(self, completed: bool) -> None:
        with self._lock, torch.no_grad():
            self._in_pass, self._cut_short, self._groups = False, not completed, {}
            self._owner._runner.close_step()
            for param, spent in self._spent.items() if completed else ():
                if param.grad is None:
                    param.grad = spent

    # The user's calls

    def finish(self) -> bool:
        """For `step()`. False if no backward pass has taken any of the step."""
        if self._superseded:
            raise UnsupportedError(
                "a newer optimizer with in_backward=True steps parameters of this one; give each "
                "parameter to one of them, or turn in_backward off in both"
            )
        self.watch()
        if self._suspects:
            check_not_scaled(self._owner_id, self._suspects)
            self._suspects = []
        if not self._spent:
            return False
        runner, groups, settings = self._owner._runner, self._owner.param_groups, self._settings
        try:
            if not self._cut_short and any(param.grad is None for param in self._spent):
                raise too_late(*CANCELLING)
            self._step_the_rest(groups)
        finally:
            self.forget()
        runner.report()
        if settings and not settings.begins(settings_of(groups, runner.translate)):
            warn(
                "an option changed between backward() and step(), too late for this step under "
                "in_backward=True; set it before backward()",
                UserWarning,
            )
        return True

    def _step_the_rest(self, groups: ParamGroups) -> None:
        """Gradients that the user has assigned, and so came by no hook."""
        rest = [p for p in _params_in(groups) if not isinstance(p.grad, SpentGradient | None)]
        if rest:
            self._begin_pass()
            try:
                for param in rest:
                    self._step(param)
            finally:
                self._end_pass(False)

    def discard(self) -> None:
        """For `zero_grad()`, which may follow a pass that has raised."""
        wanted_back = self._spent and not self._cut_short
        self.forget()
        if wanted_back:
            raise too_late(
                "discarding a backward pass by zero_grad() without step()",
                "keep these parameters out of that pass, as with backward(inputs=...)",
            )
