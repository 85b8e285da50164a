"""An optimizer over arrays on the host or on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, ValuesView
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _memory as memory
from . import _widening as widening
from ._arrays import Array, DeviceArray, device_for, is_on_device
from ._bound import OnDevice, OnPyOpenCL
from ._custom import CustomRule
from ._device import DeviceLike
from ._engine import FORMATS, Engine, Path, Stats, Tensor, Unmatched
from ._errors import InvalidError
from ._placement import Gradients, OnHost, Parameter, Rows, row_numbers
from ._rules import Value, spec_text

Arrays: TypeAlias = Array | Iterable[Array] | Mapping[str, Array]
Add: TypeAlias = Callable[[Engine, str, Sequence[int], str, bool], Tensor]
Frozen: TypeAlias = str | int | Iterable[str | int] | None


def _is_one(arrays: Arrays) -> bool:
    return isinstance(arrays, np.ndarray | np.generic | Rows | DeviceArray) or is_on_device(arrays)


def _by_name(arrays: Arrays, first: int = 0) -> dict[str, Array]:
    """Arrays without names are named by their place in the optimizer."""
    if isinstance(arrays, Mapping):
        return {str(name): array for name, array in arrays.items()}
    if arrays is None:
        raise TypeError("give an array, a sequence of arrays or a dict of them, and not None")
    return {str(i): array for i, array in enumerate([arrays] if _is_one(arrays) else arrays, first)}


def _format_of(arrays: Mapping[str, Array]) -> str:
    for name, array in arrays.items():
        if str(array.dtype) not in FORMATS:
            raise InvalidError(
                f'tensor "{name}" is {array.dtype}; convert it to float32, float16 or bfloat16'
            )
    formats = {FORMATS[str(array.dtype)] for array in arrays.values()}
    if len(formats) != 1:
        raise InvalidError("a group needs one or more arrays, all of one dtype; see add_group")
    return formats.pop()


def _frozen_names(frozen: Frozen, arrays: Mapping[str, Array]) -> set[str]:
    if frozen is None:
        return set()
    names = {str(name) for name in ([frozen] if isinstance(frozen, str | int) else frozen)}
    for name in names - arrays.keys():
        raise InvalidError(f'"{name}" is to be frozen, but is not among the arrays')
    return names


def _custom_rules(rules: CustomRule | Iterable[CustomRule]) -> tuple[CustomRule, ...]:
    listed = tuple(rules) if isinstance(rules, Iterable) else (rules,)
    if not all(isinstance(rule, CustomRule) for rule in listed):
        raise TypeError(f"rules cannot be {rules!r}; give a talweg.CustomRule, or a list of them")
    return listed


def _gives_grad_dtype(spec: str) -> bool:
    return "grad_dtype" in spec.lower()


class Optimizer:
    """Updates NumPy, PyOpenCL or device arrays in place, by a rule such as "adamw lr=3e-4".

    `params` is an array, a sequence of arrays or a dict of them by name, and becomes the group
    "default". Keywords add options to the spec. PyOpenCL arrays are used on their own queue, and
    DeviceArrays on that of `device`. NumPy arrays are used in place where the device shares the
    host's memory, and streamed through it elsewhere; `in_place` forces either. Specs can name the
    `rules` too. The arrays that `frozen` names have no state until they are thawed.
    """

    def __init__(
        self,
        spec: str,
        params: Arrays,
        *,
        device: DeviceLike = None,
        in_place: bool | None = None,
        rules: CustomRule | Sequence[CustomRule] = (),
        frozen: Frozen = (),
        **options: Value,
    ) -> None:
        spec, arrays = spec_text(spec, options), _by_name(params)
        first = next(iter(arrays.values()), None)
        self._device = opened = device_for(first, device)
        self._engine = Engine(opened, spec, _custom_rules(rules))
        self._placement: OnDevice | OnHost
        if isinstance(first, DeviceArray):
            self._placement = OnDevice(self._engine)
        elif is_on_device(first):
            self._placement = OnPyOpenCL(self._engine, opened)
        else:
            in_place = opened.shares_memory if in_place is None else in_place
            self._placement = OnHost(self._engine, in_place)
        self._parameters: dict[str, Parameter] = {}
        self._swapped = False
        self._ascended = False
        self._grad_dtype_given = _gives_grad_dtype(spec)
        self._specs: dict[str, str] = {}  # each group's, as it was given
        self._narrow: set[str] = set()  # the groups whose grad_dtype is f16 until it must be f32
        self._begun = False  # the engine may hold more than its options
        self._add("default", spec, arrays, self._formats(arrays, spec))
        for name in _frozen_names(frozen, arrays):
            self.freeze(name)
        self._engine.allocate()

    def add_group(
        self, name: str, params: Arrays, spec: str = "", *, frozen: Frozen = (), **options: Value
    ) -> None:
        """Adds arrays with options of their own. `spec` may begin with another rule."""
        with self._engine.handle:
            self._check_not_swapped("add a group")
            arrays = _by_name(params, len(self._parameters))
            spec = spec_text(spec, options)
            formats = self._formats(arrays, spec)
            resting = _frozen_names(frozen, arrays)
            self._rehearse(name, spec, arrays)
            self._engine.add_group(name, spec)
            self._add(name, spec, arrays, formats)
            for each in resting:
                self.freeze(each)

    def add_buffers(self, buffers: Mapping[str, Array]) -> None:
        """Adds arrays of one dtype that are saved and loaded with the run, and never trained.

        A step's list of gradients leaves them out.
        """
        with self._engine.handle:
            self._check_not_swapped("add buffers")
            arrays, engine, promises = _by_name(buffers), self._engine, self._placement.promises
            stored = self._formats(arrays, "")["param_dtype"]
            group, spec = f"buffers.{stored}", f"param_dtype={stored}"
            self._rehearse(group, spec, arrays, memory.add_buffer)
            if group not in self._specs:
                engine.add_group(group, spec)
                self._specs[group] = spec
            for name, array in arrays.items():
                tensor = memory.add_buffer(engine, name, array.shape, group, promises)
                layout = array.shape, array.dtype
                parameter = Parameter(name, array, tensor, group, stored, False, layout, True)
                self._parameters[name] = parameter
                self._placement.attach(parameter)
            memory.allocate_buffers(engine)

    def _rehearse(
        self, group: str, spec: str, arrays: Mapping[str, Array], add: Add = Engine.add_tensor
    ) -> None:
        """A tensor cannot be removed, so a group is tried on a spare engine that allocates none."""
        spare = Engine(self._device, self.spec(), self._engine.custom_rules)
        spare.add_group(group, spec)
        for name, array in arrays.items():
            add(spare, name, array.shape, group, False)

    def _formats(self, arrays: Mapping[str, Array], spec: str) -> dict[str, str]:
        """Checks new arrays, and gives the options that their dtype calls for."""
        for name in arrays.keys() & self._parameters.keys():
            raise InvalidError(f'there is a tensor "{name}" already; each needs its own name')
        self._placement.check(arrays)
        stored = _format_of(arrays)
        if self._grad_dtype_given or _gives_grad_dtype(spec):
            return {"param_dtype": stored}
        return {"param_dtype": stored, "grad_dtype": stored}

    def _add(
        self, group: str, spec: str, arrays: Mapping[str, Array], formats: Mapping[str, str]
    ) -> None:
        """The state is allocated at its first use, so that many groups can share a launch."""
        engine = self._engine
        changes = {key: value for key, value in formats.items() if engine.get(key, group) != value}
        engine.configure(group, spec_text("", changes))
        self._specs[group] = spec
        if formats.get("grad_dtype") == "f16":
            self._narrow.add(group)
        grad_format, sparse = (
            str(engine.get("grad_dtype", group)),
            bool(engine.get("sparse", group)),
        )
        for name, array in arrays.items():
            tensor = engine.add_tensor(name, array.shape, group, self._placement.promises)
            layout = array.shape, array.dtype
            parameter = Parameter(name, array, tensor, group, grad_format, sparse, layout)
            self._parameters[name] = parameter
            self._placement.attach(parameter)

    @property
    def params(self) -> dict[str, Array]:
        """The arrays, by name."""
        return {name: parameter.array for name, parameter in self._parameters.items()}

    def _find(self, name: str | int) -> Parameter:
        if str(name) not in self._parameters:
            raise InvalidError(f'there is no tensor "{name}"')
        return self._parameters[str(name)]

    def _all(self) -> ValuesView[Parameter]:
        return self._parameters.values()

    @contextmanager
    def _reach(self, parameters: Iterable[Parameter]) -> Iterator[None]:
        """Lets the engine use the arrays. Other threads wait, or a copy could undo their steps."""
        with self._engine.handle:
            self._engine.allocate()
            self._begun = True
            with self._placement.reach(list(parameters)):
                yield

    def _check_not_swapped(self, action: str) -> None:
        if self._swapped:
            raise InvalidError(f"cannot {action} inside averaged()")

    # Memory on the device

    def bind(self, name: str | int, array: Array) -> None:
        """Follows a parameter that has moved on the device. It keeps its state."""
        with self._engine.handle:
            self._check_not_swapped("bind an array")
            if isinstance(self._placement, OnHost):
                raise InvalidError("a NumPy array cannot be replaced; write to it: w[...] = values")
            self._placement.bind(self._find(name), array)

    def release_grads(self) -> None:
        """Lets go of the last step's gradients on the device, which are held until the next."""
        with self._engine.handle:
            if isinstance(self._placement, OnDevice):
                for parameter in self._all():
                    self._placement.release_gradient(parameter)

    def loss_scale_array(self) -> DeviceArray:
        """The float on the device that the loss is to be multiplied by. It lasts until `close`."""
        return DeviceArray(*self._engine.loss_scale_view(), (), "float32", self)

    # Stepping

    def step(self, grads: Arrays) -> None:
        """Takes gradients by name, or one for each array in order. None sits an array out.

        With NumPy arrays it waits for the step. With those on a device it only enqueues it.
        """
        with self._engine.handle:
            given = self._ready_for(grads, "step")
            self._placement.step(list(self._all()), given)
            self._ascended = False

    def ascend(self, grads: Arrays, radius: float) -> None:
        """Moves the arrays `radius` along the gradient, for sharpness-aware minimisation.

        The next step puts them back, bit for bit, before it updates them.
        """
        with self._engine.handle:
            given = self._ready_for(grads, "ascend")
            self._placement.ascend(list(self._all()), given, float(radius))
            self._ascended = True

    def _ready_for(self, grads: Arrays, action: str) -> Gradients:
        self._check_not_swapped(action)
        if not isinstance(grads, Mapping):
            listed = [grads] if _is_one(grads) else list(grads)
            names = [parameter.name for parameter in self._all() if not parameter.is_buffer]
            if len(listed) != len(names):
                raise InvalidError(f"there are {len(listed)} gradients for {len(names)} arrays")
            grads = dict(zip(names, listed, strict=True))
        given = {self._find(name): grad for name, grad in grads.items() if grad is not None}
        for parameter in given:
            if parameter.is_buffer:
                raise InvalidError(f'"{parameter.name}" is a buffer, and takes no gradient')
        self._engine.allocate()
        host = self._placement
        if isinstance(host, OnHost) and (groups := widening.outgrown(self._narrow, given)):
            widening.widen(host, self._device, self._specs, self._all(), groups, self._begun)
            self._narrow -= groups
        self._begun = True
        return given

    def select_rows(self, rows: ArrayLike | Array, params: Arrays) -> None:
        """Prunes, clones and appends: `params` replace the arrays of their names, and their row i
        gets the state of the old row `rows[i]`, or fresh state for NEW_ROW. `rows` may be on the
        device, as int32.
        """
        with self._engine.handle:
            self._check_not_swapped("select rows")
            arrays = _by_name(params)
            if not isinstance(params, Mapping) and len(arrays) != len(self._parameters):
                raise InvalidError(
                    f"there are {len(arrays)} new arrays for {len(self._parameters)}; give one for "
                    "each, or a dict of them by name"
                )
            self._placement.check(arrays)
            chosen = {self._find(name): array for name, array in arrays.items()}
            on_device = isinstance(rows, DeviceArray) or is_on_device(rows)
            numbers: Array = rows if on_device else np.empty(0, np.int32)
            for parameter, array in chosen.items():
                shape, dtype = parameter.layout
                if not on_device:
                    numbers = row_numbers(rows, shape[0] if shape else 0)
                if (array.shape, array.dtype) != (needed := (numbers.size, *shape[1:]), dtype):
                    raise InvalidError(
                        f'the new "{parameter.name}" is {array.dtype} of the shape {array.shape}, '
                        f"and must be {dtype} of the shape {needed}"
                    )
            self._rehearse_binding(chosen)
            self._engine.allocate()
            select = memory.select_rows_on_device if on_device else Engine.select_rows
            select(self._engine, [parameter.tensor for parameter in chosen], numbers)
            for parameter, array in chosen.items():
                parameter.array, parameter.layout = array, (array.shape, array.dtype)
            self._placement.reattach(list(self._all()))

    def _rehearse_binding(self, arrays: Mapping[Parameter, Array]) -> None:
        """A selection cannot be undone, so a spare engine is the first to be given the buffers."""
        for parameter, array in arrays.items():
            if isinstance(array, DeviceArray):
                spare = Engine(self._device, f"sgd param_dtype={FORMATS[array.dtype]}", ())
                tensor = spare.add_tensor(parameter.name, array.shape, "default", promised=True)
                spare.bind(tensor, "param", array.buffer, array.offset)

    def wait(self) -> None:
        """Waits for the queue, and warns of what has gone wrong in the steps so far."""
        self._engine.wait()

    def freeze(self, name: str | int, frozen: bool = True) -> None:
        """Leaves an array, its state and its count alone, whatever gradient it is given."""
        with self._engine.handle:
            self._engine.freeze(self._find(name).tensor, frozen)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The arrays hold their average inside the block, and the same bits as before after it."""
        with self._reach(self._all()):
            self._check_not_swapped("call averaged()")
            self._engine.swap_in_average()
            self._swapped = True
        try:
            yield
        finally:
            self._swap_out()

    def _swap_out(self) -> None:
        if self._swapped:
            with self._reach(self._all()):
                self._engine.swap_out_average()
                self._swapped = False

    def stats(self, group: str = "default") -> Stats:
        """The counts, rate, gradient norm and loss scale, once the queued steps are done."""
        return self._engine.stats(group)

    # Options

    def set(self, group: str | None = None, **options: Value) -> None:
        """Changes options between steps, in one group or in all."""
        self._engine.configure(group, spec_text("", options))

    def get(self, key: str, group: str = "default") -> Value:
        """An option's value, as a boolean, a number or a word."""
        return self._engine.get(key, group)

    def spec(self, group: str = "default") -> str:
        """A spec that recreates the group."""
        return self._engine.spec(group)

    # State

    def roles(self, name: str | int) -> list[str]:
        """What `read` and `write` reach for an array, such as "exp_avg"."""
        with self._engine.handle:
            return [role for role in self._engine.roles(self._find(name).tensor) if role != "grad"]

    def read(self, name: str | int, role: str) -> NDArray[np.float32]:
        """A copy of a role, in the array's shape if it has a value for each element."""
        parameter = self._find(name)
        with self._reach([parameter]):
            values = self._engine.read(parameter.tensor, role)
        if role in self._engine.describe(parameter.group).scalars:
            return values.reshape(())
        shape = parameter.array.shape
        return values.reshape(shape) if values.size == parameter.array.size else values

    def write(self, name: str | int, role: str, values: ArrayLike) -> None:
        """Replaces all the values of a role."""
        parameter = self._find(name)
        with self._reach([parameter]):
            self._engine.write(parameter.tensor, role, np.asarray(values))

    def free_role(self, role: str, group: str | None = None) -> None:
        """Discards state whose option is off, such as "average", in one group or in all."""
        with self._reach(self._all()):
            memory.free_role(self._engine, group, role)

    def memory(self, role: str | None = None) -> int:
        """The bytes that the optimizer itself takes on the device, for one role or for all."""
        return memory.count_bytes(self._engine, role)

    # Files

    def save(self, path: Path) -> None:
        """Writes parameters, state and options to a safetensors file, replacing it in one move."""
        with self._reach(self._all()):
            self._engine.save(path)

    def export(self, path: Path) -> None:
        """Writes the weights to evaluate, the average if one is kept, to a safetensors file."""
        with self._reach(self._all()):
            self._engine.export(path)

    def load(self, path: Path) -> list[str]:
        """Resumes a saved run. Returns a line for each option that changed and array that froze."""
        with self._reach(self._all()):
            return self._engine.load(path)

    def load_weights(self, path: Path, partial: bool = False) -> Unmatched:
        """Fills the arrays, by name, from a safetensors file, an index of several, or their folder.

        An array that the file lacks is refused, or with `partial` left as it is.
        """
        with self._reach(self._all()):
            return self._engine.load_weights(path, partial)

    def close(self) -> None:
        """Waits and warns as `wait` does, and frees the state."""
        self._swap_out()
        if self._ascended:
            self.step({})  # which puts the weights back, and updates none
        self._engine.handle.close()

    def __enter__(self) -> Optimizer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
