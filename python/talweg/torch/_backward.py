"""in_backward=True: each gradient is stepped and freed as soon as autograd has completed it.

The engine's step is open only while a backward pass runs, so that all else works between
`backward()` and `step()`. A further pass, such as a reentrant checkpoint's, takes it up again.
Small gradients wait until `GATHERED_BYTES` of them can share a launch, or the pass ends.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from math import inf
from types import NoneType
from typing import Any, Protocol

import torch
from torch.amp.grad_scaler import GradScaler
from torch.compiler import is_dynamo_compiling
from torch.utils.hooks import RemovableHandle

from .._errors import warn
from . import _private as private
from ._groups import ParamGroups
from ._layout import UnsupportedError
from ._placement import is_distributed
from ._private import untraced
from ._runner import Runner
from ._state import State

aten = torch.ops.aten

GATHERED_BYTES = 1 << 20

# What the user wanted of a gradient, and what to do instead.
ACCUMULATION = (
    "accumulation",
    "call step() after each backward(), checkpoint with use_reentrant=False, and close() an "
    "optimizer that you no longer use",
)
CLIP_NORM = (
    "clip_grad_norm_",
    "give adaptive_clip=2 instead (and max_grad_norm=0 to Hugging Face's Trainer)",
)
CLIP_VALUE = "clip_grad_value_", "give clip_value= to the optimizer instead"
LOSS_SCALE = "GradScaler", "train in bfloat16, which needs no loss scale"
CANCELLING = "cancelling a gradient", "set requires_grad=False before the forward pass"
USES = {
    "add_": ACCUMULATION,
    "add": ACCUMULATION,
    "clamp_": CLIP_VALUE,
    "_foreach_norm": CLIP_NORM,
    "_amp_foreach_non_finite_check_and_unscale_": LOSS_SCALE,
}


def _too_late(use: str, remedy: str) -> UnsupportedError:
    return UnsupportedError(
        f"{use} needs gradients that in_backward=True has already stepped and freed; {remedy}, "
        "or turn in_backward off"
    )


class _Norm(torch.Tensor):
    """Clipping divides its bound by this. It is refused even if this step's norm is below that."""

    def __rtruediv__(self, bound: Any) -> Any:
        if bound != inf:  # which is how trainers measure the norm for their logs
            raise _too_late(*CLIP_NORM)
        return torch.tensor(inf)


def _norm_of(grad: torch.Tensor) -> torch.Tensor:
    values = grad.coalesce().values() if grad.is_sparse else grad.to_dense()
    norm: torch.Tensor = torch.linalg.vector_norm(values)
    return norm


class SpentGradient(private.Wrapper):
    """What stands in a gradient's place from the backward pass that stepped it until `step()`.

    With None there, clip_grad_norm_ and its kin would do nothing, and say nothing. It knows its
    2-norm, and refuses every other use.
    """

    _norm: torch.Tensor

    @staticmethod
    def __new__(cls: Any, grad: torch.Tensor, norm: torch.Tensor) -> Any:
        spent = cls.shaped_as(torch.empty(grad.shape, dtype=grad.dtype, device="meta"), grad.device)
        spent._norm = norm
        return spent

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first, rest = args[0], tuple(args[1:])
        if op is aten.detach.default:
            return cls(first, first._norm)
        if op is aten.linalg_vector_norm.default and rest in ((), (2,)) and not kwargs:
            return first._norm.clone().as_subclass(_Norm)
        if op is aten.mul_.Tensor and bool(torch.as_tensor(rest[0] == 1).all()):
            return first
        name = op.overloadpacket.__name__
        remedy = "see them on their way with Tensor.register_hook"
        raise _too_late(*USES.get(name, (f"{name}()", remedy)))

    @property
    def data(self) -> Any:
        return self.detach()

    @data.setter
    def data(self, _: torch.Tensor) -> None:
        raise _too_late("replacing a gradient", "change it on its way with Tensor.register_hook")

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"SpentGradient(norm={float(self._norm):.4g})"


class Owner(Protocol):
    param_groups: list[dict[str, Any]]
    state: State
    _runner: Runner


def _params_in(groups: ParamGroups) -> Iterator[torch.Tensor]:
    return (param for group in groups for param in group["params"])


def _is_on_the_way(param: torch.Tensor) -> bool:
    """Whether it has a gradient, or the running pass will give it one."""
    return param.grad is not None or private.will_get_gradient(param)


class _Hook:
    """A parameter outlives its optimizer, and must not keep that alive."""

    def __init__(self, backward: "Backward") -> None:
        self.backward = weakref.ref(backward)

    def _take(self, param: torch.Tensor) -> None:
        if (backward := self.backward()) and param.grad is not None:
            backward.take(param)

    _take_untraced = untraced(_take)

    def __call__(self, param: torch.Tensor) -> None:
        """`untraced` would cost more than gathering a gradient does. Rarer work has its own."""
        (self._take_untraced if is_dynamo_compiling() else self._take)(param)


def _hooks_of(param: torch.Tensor) -> list[_Hook]:
    return [hook for hook in private.gradient_hooks_of(param) if isinstance(hook, _Hook)]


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
        private.call_after_backward(self)

    @untraced
    def __call__(self) -> None:
        self._if_dropped.detach()
        self._end(True)


class Backward:
    def __init__(self, owner: Owner) -> None:
        self._owner, self._owner_id = weakref.proxy(owner), id(owner)
        self._lock = threading.RLock()  # autograd has a thread for each device
        self._handles: dict[int, RemovableHandle] = {}  # by the parameter's id
        self._hooked: dict[int, weakref.ref[torch.Tensor]] = {}  # since an id can come again
        self._superseded = False
        self.is_evaluating = False  # from eval() to train(), a pass leaves its gradients alone
        # By the parameter's id: those that have had this step, and those that wait for it.
        self._spent: dict[int, tuple[torch.Tensor, SpentGradient]] = {}
        self._waiting: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._waiting_bytes = 0
        # Those of direct steps serve again, for as long as the plan that checked their shapes.
        self._stand_ins: dict[int, SpentGradient] = {}
        self._plan: object = None
        self._options: list[dict[str, Any]] = []  # with which they had it, in each group
        self._groups: dict[int, Any] = {}  # of each parameter, during a pass
        self._in_pass = self._cut_short = False
        # While there are any, a pass leaves its gradients to step(), which sees if they are scaled.
        self._suspects: list[GradScaler] | None = None
        weakref.finalize(self, _remove, self._handles)

    def watch(self) -> None:
        """Hooks the parameters that are new. An older optimizer of theirs has to let go."""
        for param in _params_in(self._owner.param_groups):
            if id(param) in self._handles and self._hooked[id(param)]() is param:
                continue
            owners = [hook.backward() for hook in _hooks_of(param)]
            can_train = param.is_leaf and (param.is_floating_point() or param.is_complex())
            if self in owners or not can_train:
                continue
            for older in filter(None, owners):
                older._superseded = True
                older._handles.pop(id(param)).remove()
            self._handles[id(param)] = _register(param, _Hook(self))
            self._hooked[id(param)] = weakref.ref(param)

    def close(self) -> None:
        _remove(self._handles)
        self.forget()

    def forget(self) -> None:
        """The next gradient belongs to a new step."""
        for param, _ in self._spent.values():
            if type(param.grad) is SpentGradient:
                param.grad = None
        self._spent, self._options, self._cut_short = {}, [], False

    # During a pass

    def take(self, param: torch.Tensor) -> None:
        with self._lock:
            if not self._in_pass:
                self._join_pass()
            if id(param) in self._groups:  # or the user has taken it out of the optimizer
                self._gather(param)

    @untraced
    def _join_pass(self) -> None:
        if self._suspects is None:
            self._suspects = private.scalers_in_use()
        if not (self._suspects or self.is_evaluating):
            if self._cut_short:
                self.forget()
            self._begin_pass()
            _EndOfPass(self._end_pass)

    def _begin_pass(self) -> None:
        groups = self._owner.param_groups
        if is_distributed(_params_in(groups)):
            raise UnsupportedError(
                "in_backward=True would step each gradient before DistributedDataParallel or FSDP "
                "has averaged it over the processes; turn in_backward off"
            )
        self._groups = {id(param): group for group in groups for param in group["params"]}
        self._in_pass = True

    def _gather(self, param: torch.Tensor) -> None:
        key = id(param)
        if key in self._spent or key in self._waiting:
            param.grad = None
            raise _too_late(*ACCUMULATION)
        if not self._owner._runner.is_open_to(key):
            self._open_step()
        self._waiting[key], param.grad = (param, param.grad), None
        self._waiting_bytes += param.nbytes
        # Another hook may come after ours, and expect the step to have been taken.
        if self._waiting_bytes >= GATHERED_BYTES or private.count_gradient_hooks(param) > 1:
            self._step_waiting()

    @untraced
    def _open_step(self) -> None:
        self._step_waiting()
        runner, groups, state = self._owner._runner, self._owner.param_groups, self._owner.state
        plan = runner.open_step(groups, state, _is_on_the_way, again=bool(self._spent))
        if plan is not self._plan:
            self._plan, self._stand_ins = plan, {}
        self._options = self._options or self._options_now()

    @untraced
    def _step_waiting(self) -> None:
        if not self._waiting:
            return
        runner, waiting = self._owner._runner, list(self._waiting.values())
        self._waiting, self._waiting_bytes = {}, 0
        with torch.no_grad():
            direct, others = runner.step_direct(waiting)
            norms = private.norms_of([grad for _, grad in direct])
            for (param, grad), norm in zip(direct, norms, strict=True):
                if (spent := self._stand_ins.get(id(param))) is None:
                    spent = self._stand_ins[id(param)] = SpentGradient(grad, norm)
                spent._norm, self._spent[id(param)] = norm, (param, spent)
            for param, grad in others:  # first, so that an error loses no gradient
                param.grad = grad
            for param, grad in others:
                runner.step_one(self._groups[id(param)], self._owner.state, param)
                self._spent[id(param)] = param, SpentGradient(grad, _norm_of(grad))
                param.grad = None

    def _options_now(self) -> list[dict[str, Any]]:
        translate = self._owner._runner.translate
        return [translate.of(group)(group) for group in self._owner.param_groups]

    @untraced
    def _end_pass(self, completed: bool) -> None:
        with self._lock:
            self._in_pass, self._cut_short = False, True
            try:
                self._step_waiting()
            finally:
                self._groups = {}
                self._owner._runner.pause_step(self._owner.state)
            self._cut_short = not completed
            for param, spent in self._spent.values() if completed else ():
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
            if private.has_met(self._suspects, self._owner_id):
                raise UnsupportedError(
                    "GradScaler needs all gradients before the first update, so it cannot go with "
                    "in_backward=True; train in bfloat16, or turn in_backward off"
                )
            self._suspects = []
        if not self._spent:
            return False
        options = self._options
        try:
            if not self._cut_short and any(param.grad is None for param, _ in self._spent.values()):
                raise _too_late(*CANCELLING)
            self._step_the_rest(self._owner.param_groups)
            self._owner._runner.end_step(self._owner.state, self._spent)
        finally:
            self.forget()
        self._owner._runner.engine.wait()  # which warns of what the step held back
        if options != self._options_now()[: len(options)]:
            warn(
                "an option changed between backward() and step(), too late for this step under "
                "in_backward=True; set it before backward()",
                UserWarning,
            )
        return True

    def _step_the_rest(self, groups: ParamGroups) -> None:
        """Gradients that the user has assigned, and so came by no hook."""
        rest = [p for p in _params_in(groups) if type(p.grad) not in (SpentGradient, NoneType)]
        if rest:
            self._begin_pass()
            try:
                for param in rest:
                    self._gather(param)
            finally:
                self._end_pass(False)

    def discard(self) -> None:
        """For `zero_grad()`, which may follow a pass that has raised."""
        wanted_back = self._spent and not self._cut_short
        self.forget()
        if wanted_back:
            raise _too_late(
                "discarding a backward pass by zero_grad() without step()",
                "keep these parameters out of that pass, as with backward(inputs=...)",
            )
