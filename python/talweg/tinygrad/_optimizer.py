"""A tinygrad optimizer whose step is one node of the graph, which a talweg.Optimizer runs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import Any, NoReturn, TypeAlias

import numpy as np
import tinygrad
from numpy.typing import ArrayLike, NDArray
from tinygrad import Tensor, UOp, dtypes
from tinygrad.helpers import TRAINING
from tinygrad.nn import optim
from tinygrad.tensor import all_tensors

from .. import _optimizer as core
from .._arrays import DeviceArray
from .._engine import Path, Stats, TensorStats, Unmatched
from .._errors import InvalidError
from .._rules import Value, spec_text
from . import _buffers as buffers
from ._calls import Callee

Params: TypeAlias = Iterable[Tensor] | Mapping[str, Tensor]


class Optimizer(optim.Optimizer):
    """Trains tensors on tinygrad's CL device, by a spec such as "lion lr=1e-4 clip_norm=1".

    It is the base of the other classes. Its methods raise what those of `talweg.Optimizer` do.

    Args:
        params: A list of tensors, or a dict such as `get_state_dict(model)`, whose names go into
            files. Floating-point tensors that are not parameters are saved, but not trained.
        spec: A rule and its options.
        device: tinygrad's name for the device. The default is that of the parameters.
        **options: More options for the spec.

    Attributes:
        params: The tensors that are trained.
        buffers: The other tensors.
        device: tinygrad's name for the device.

    Raises:
        talweg.InvalidError: An option is wrong, there is nothing to train, or a parameter is not on
            the CL device.
    """

    def __init__(
        self, params: Params, spec: str, *, device: str | None = None, **options: Any
    ) -> None:
        self.params: list[Tensor] = []
        self.buffers: list[Tensor] = []
        self._tensors: dict[str, Tensor] = {}  # all that the core has, in its order
        self._places: dict[int, str] = {}  # of the trained ones, as a recorded step knows them
        self._core: core.Optimizer
        self._grads: dict[str, DeviceArray] = {}  # the last step's, which the core holds too
        self._settled: list[UOp] = []  # what the tensors were when the core last caught up
        self._added = 0  # tensors so far, with those that were removed
        self._lr_seen: float | None = None  # until `lr` is asked for
        self._at_lr = {"default"}  # the groups that have no rate but `lr`
        self._loss_scale: UOp | None = None
        self._callee = Callee(self._launch)
        named = self._new(params)
        places = (t.device for t in named.values() if t.is_param and isinstance(t.device, str))
        self.device: str = tinygrad.Device.canonicalize(device or next(places, None))
        self._add("default", named, spec, options)
        # Every step lists it, so that an assignment after `schedule_step` runs after the step.
        self._lr = Tensor([0.0], self.device, dtypes.float32).is_param_(False).realize()

    # Groups

    def add_group(self, name: str, params: Params, spec: str = "", **options: object) -> None:
        """Adds tensors, as a group with options of its own. `spec` may begin with another rule.

        A group that has no rate or rule of its own follows `lr`.
        """
        self._take_lr()
        self._add(name, self._new(params), spec, options)
        rules = {self._core.spec(group).split()[0] for group in ("default", name)}
        if len(rules) == 1 and not re.search(r"\blr\s*=", spec_text(spec, options), re.IGNORECASE):
            self._at_lr.add(name)

    def _new(self, params: Params) -> dict[str, Tensor]:
        """A tied weight goes by its first name, and one without a name by its place."""
        known = {id(tensor) for tensor in self.params + self.buffers}
        pairs: Iterable[tuple[object, Tensor]]
        pairs = params.items() if isinstance(params, Mapping) else enumerate(params, self._added)
        once: dict[int, tuple[str, Tensor]] = {}
        for name, tensor in pairs:
            if tensor.is_param and any(tensor is other for other in self.buffers):
                raise InvalidError(
                    f'tensor "{name}" was added when it was not trained, and so has no state; '
                    "leave it out of the optimizer until it is to be trained"
                )
            if id(tensor) in known and tensor.is_param:
                raise InvalidError(f'tensor "{name}" is in a group already; add it once')
            if id(tensor) not in known:
                once.setdefault(id(tensor), (str(name), tensor))
        return dict(once.values())

    def _add(
        self, group: str, named: Mapping[str, Tensor], spec: str, options: Mapping[str, Any]
    ) -> None:
        trained = {name: t for name, t in named.items() if t.is_param and t.numel()}
        if not trained:
            raise InvalidError("there is nothing to train; give tensors whose is_param is true")
        buffers.check(trained, self.device)
        weights = {tensor.uop.base for tensor in (self._tensors | trained).values()}
        untrained = {
            name: t
            for name, t in named.items()
            if not t.is_param and t.numel() and t.dtype in buffers.DTYPES
            if t.device in (self.device, None) and t.uop.base not in weights
        }
        buffers.give_own_buffers(self._tensors | trained | untrained, self.device)
        buffers.realize((trained | untrained).values())
        arrays = {name: buffers.array_of(t.uop, t.shape) for name, t in trained.items()}
        if self._added:
            self._core.add_group(group, arrays, spec, **options)
        else:
            device = buffers.open_device(self.device)
            self._core = core.Optimizer(spec, arrays, device=device, in_place=True, **options)
        try:
            self._core.add_buffers(
                {name: buffers.array_of(t.uop, t.shape) for name, t in untrained.items()}
            )
        except BaseException:
            self._core.remove(arrays)
            raise
        self._tensors |= trained | untrained
        self._places |= dict(enumerate(trained, self._added))
        self._added += len(named)
        self.params += [tensor for tensor in named.values() if tensor.is_param]
        self.buffers += [tensor for tensor in named.values() if not tensor.is_param]
        self._older = set(all_tensors)

    def _find(self, params: Tensor | Iterable[Tensor]) -> tuple[Set[int], Set[str]]:
        """Their ids, and the names of those that the core has."""
        ids = {id(tensor) for tensor in ([params] if isinstance(params, Tensor) else params)}
        if not ids <= {id(tensor) for tensor in self.params + self.buffers}:
            raise InvalidError("give tensors of this optimizer")
        return ids, {name for name, tensor in self._tensors.items() if id(tensor) in ids}

    def remove(self, params: Tensor | Iterable[Tensor]) -> None:
        """Removes tensors, and frees their state. A group that is left empty goes too."""
        ids, names = self._find(params)
        self._core.remove(names)
        self._grads, self._settled = {}, []
        self._at_lr.intersection_update(self._core.groups)
        self._tensors = {name: t for name, t in self._tensors.items() if name not in names}
        self._places = {place: name for place, name in self._places.items() if name not in names}
        self.params = [tensor for tensor in self.params if id(tensor) not in ids]
        self.buffers = [tensor for tensor in self.buffers if id(tensor) not in ids]

    def reset(self, params: Tensor | Iterable[Tensor]) -> None:
        """Resets the tensors' state and step counts. Their values stay."""
        self._current().reset(self._find(params)[1])

    # Stepping

    def zero_grad(self) -> None:
        """Drops the gradients."""
        super().zero_grad()
        self._grads = {}
        self._core.release_grads()  # so that the next ones can have their memory

    def step(self) -> None:
        """Enqueues the step. The loss is computed first, or it would see the new weights."""
        losses = [
            tensor
            for reference in all_tensors.keys() - self._older
            if (tensor := reference()) is not None and tensor.grad is not None and not tensor.shape
        ]
        buffers.realize(losses + self.schedule_step())

    def schedule_step(self) -> list[Tensor]:
        """Returns the tensors to realize for a step. A parameter without a gradient is left out.

        Raises:
            talweg.InvalidError: Training mode is off, or no parameter has a gradient.
        """
        if not TRAINING:
            raise InvalidError("a step needs training mode; use `with Context(TRAINING=1):`")
        buffers.check(self._tensors, self.device)
        self._check_shapes()
        buffers.give_own_buffers(self._tensors, self.device)
        params = {
            place: tensor
            for place, name in self._places.items()
            if (tensor := self._tensors[name]).is_param and tensor.grad is not None
        }
        if not params:
            raise InvalidError("no parameter has a gradient; call backward() before the step")
        writes = list(params.values())
        self._callee.schedule(list(params), writes, [*self._gradients(writes), self._lr])
        return [*self.params, *self.buffers, self._lr]

    def _check_shapes(self) -> None:
        """A step gets bare buffers, which have lost their shapes."""
        bound = self._core.params
        for name, tensor in self._tensors.items():
            if not tensor.is_param or (grad := tensor.grad) is None:
                continue
            if tensor.shape != (shape := bound[name].shape):
                raise InvalidError(
                    f'tensor "{name}" had the shape {shape}, and now has {tensor.shape}; '
                    "create another optimizer"
                )
            if grad.shape != shape or grad.device not in (self.device, None):
                raise InvalidError(
                    f'the gradient of "{name}" has the shape {grad.shape} on {grad.device}, '
                    f"and needs {shape} on {self.device}"
                )

    def _gradients(self, params: Sequence[Tensor]) -> list[Tensor]:
        """Each in a buffer that is no parameter's, and its own if the step is to clear it."""
        clears = any(self._core.get("zero_grad", group) for group in self._core.groups)
        taken = {tensor.uop.base for tensor in self._tensors.values()}
        for param in params:
            grad = param.grad.cast(param.dtype).contiguous()
            if grad.uop.base in taken or grad.device is None:
                param.grad = Tensor(grad.uop.clone(self.device))
            else:
                param.grad.replace(grad)
            if clears:
                taken.add(grad.uop.base)
        return [param.grad for param in params]

    def _launch(self, places: Sequence[int], memory: Sequence[UOp]) -> None:
        """Runs in tinygrad's schedule, with the parameters' buffers and then the gradients'."""
        bound, grads = self._core.params, {}
        for place, param, grad in zip(places, memory, memory[len(places) :], strict=False):
            if place not in self._places:
                continue  # it was removed after TinyJit recorded this step
            tensor = self._tensors[name := self._places[place]]
            if buffers.storage(tensor.uop) is not param:
                raise buffers.moved(name)
            known = bound[name]
            if (array := buffers.array_of(param, known.shape, known)) is not known:
                self._core.bind(name, array)
                self._settled = []
            grads[name] = buffers.array_of(grad, known.shape, self._grads.get(name))
        self._grads = grads
        self._take_lr()
        self._core.step(grads)

    @property
    def loss_scale(self) -> Tensor:
        """What to multiply the loss by before `backward`. It stays on the device."""
        if self._loss_scale is None:
            self._loss_scale = buffers.scalar_at(self._core.loss_scale_array(), self.device)
        return Tensor(self._loss_scale.detach())  # a tensor that we kept would gather gradients

    def stats(self, group: str = "default") -> Stats:
        """Waits for the queued steps, and returns the statistics, with this group's rate."""
        return self._core.stats(group)

    def tensor_stats(self) -> list[TensorStats]:
        """The norms of each gradient, weight and update in the last step, in the order of `params`.

        It waits for the queued steps, and raises InvalidError without monitor=True.
        """
        by_name = {each.name: each for each in self._core.tensor_stats()}
        known = {id(self._tensors[name]): stats for name, stats in by_name.items()}
        return [known.get(id(param), TensorStats("")) for param in self.params]  # or it is empty

    def wait(self) -> None:
        """Waits for the queue, and warns of what has gone wrong in the steps so far."""
        self._core.wait()

    # Options

    @property
    def lr(self) -> Tensor:
        """The rate of "default" and of the groups that follow it, for schedulers to assign to.

        Once it has been asked for, each step reads it back, and so waits for the device.
        """
        if self._lr_seen is None:
            self._lr_seen = 0.0
            self._show_lr()
        return self._lr

    @lr.setter
    def lr(self, value: Tensor | float) -> None:
        if not isinstance(value, Tensor):
            self.set("default", lr=value)
        elif value is not self._lr:  # as it is after `opt.lr *= 0.5`
            self.lr.assign(value.to(self.device).cast(dtypes.float32).reshape(1))

    def _show_lr(self) -> None:
        if self._lr_seen is not None:
            self._lr_seen = float(np.float32(self._core.get("lr")))
            with tinygrad.Context(CAPTURING=0):
                self._lr.assign(Tensor([self._lr_seen], self.device, dtypes.float32)).realize()

    def _take_lr(self) -> None:
        if self._lr_seen is not None and (rate := self._lr.item()) != self._lr_seen:
            for group in self._at_lr:
                self._core.set(group, lr=rate)
            self._lr_seen = rate

    def set(self, group: str | None = None, **options: object) -> None:
        """Changes options in one group or, with None, in all. A recorded TinyJit follows."""
        self._core.set(group, **options)
        if "lr" not in options:
            return
        if group is None or group == "default":
            for follower in self._at_lr:
                self._core.set(follower, lr=options["lr"])
            self._show_lr()
        else:
            self._at_lr.discard(group)

    def get(self, key: str, group: str = "default") -> Value:
        """Returns the value of the option `key` in a group, as a boolean, a number or a word."""
        self._take_lr()
        return self._core.get(key, group)

    # State and files

    def _current(self) -> core.Optimizer:
        """The core, once pending writes have run and it knows where every tensor is now."""
        if self._settled != [tensor.uop for tensor in self._tensors.values()]:
            buffers.check(self._tensors, self.device)
            buffers.give_own_buffers(self._tensors, self.device)
            buffers.realize(self._tensors.values())
            bound = self._core.params
            for name, tensor in self._tensors.items():
                if (array := buffers.array_of(tensor.uop, tensor.shape)) != bound[name]:
                    self._core.bind(name, array)
            self._settled = [tensor.uop for tensor in self._tensors.values()]
        self._take_lr()
        return self._core

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Puts the weight average into the parameters for a `with` block, and then restores them.

        Lazy results from inside the block are realized when it ends.
        """
        with self._current().averaged():
            before = buffers.snapshot()
            yield
            buffers.realize(buffers.computed_since(before, self._tensors.values()))

    def read(self, name: str | int, role: str) -> NDArray[np.float32]:
        """Returns a copy of one role of the parameter `name`, such as "exp_avg"."""
        return self._current().read(name, role)

    def write(self, name: str | int, role: str, values: ArrayLike) -> None:
        """Replaces all the values of one role of the parameter `name`."""
        self._current().write(name, role, values)

    def free_role(self, role: str, group: str | None = None) -> None:
        """Frees state whose option is off, such as "average", in one group or in all."""
        self._current().free_role(role, group)

    def memory(self, role: str | None = None) -> int:
        """Returns the bytes of device memory that the optimizer owns, for one role or for all."""
        return self._core.memory(role)

    def save(self, path: Path) -> None:
        """Saves parameters, buffers, state and options in a safetensors file, atomically."""
        self._current().save(path)

    def load(self, path: Path) -> list[str]:
        """Resumes a saved run, in place. Returns a line for each option that changed."""
        changes = self._current().load(path)
        self._show_lr()
        return changes

    def export(self, path: Path) -> None:
        """Writes a safetensors file of the weights to evaluate: the average, if one is kept."""
        self._current().export(path)

    def load_weights(self, path: Path, partial: bool = False) -> Unmatched:
        """Fills the tensors in place, by name. See `talweg.Optimizer.load_weights`."""
        return self._current().load_weights(path, partial)

    def close(self) -> None:
        """Waits and warns as `wait` does, and frees the state."""
        self._grads = {}
        self._core.close()

    def _asdict(self) -> NoReturn:
        """What tinygrad's get_state_dict calls. It would find no state, and say nothing."""
        raise InvalidError("the state is not in tinygrad's tensors; use save(path) and load(path)")
