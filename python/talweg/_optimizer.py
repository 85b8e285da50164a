"""An optimizer over arrays on the host or on the device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import Array, DeviceArray, device_for, is_on_device
from ._bound import OnDevice, OnPyOpenCL
from ._custom import CustomRule, custom_rules
from ._device import DeviceLike
from ._engine import FORMATS, Engine, Path, Stats, TensorStats, Unmatched
from ._errors import InvalidError
from ._placement import Gradients, OnHost, Parameter, Rows, row_numbers
from ._rules import Value, spec_text

Arrays: TypeAlias = Array | Iterable[Array] | Mapping[str, Array]
Names: TypeAlias = str | int | Iterable[str | int]


def _is_one(arrays: Arrays) -> bool:
    return isinstance(arrays, np.ndarray | np.generic | Rows | DeviceArray) or is_on_device(arrays)


def _by_name(arrays: Arrays, first: int = 0) -> dict[str, Array]:
    """Arrays without names are named by their place in the optimizer."""
    if isinstance(arrays, Mapping):
        return {str(name): array for name, array in arrays.items()}
    if arrays is None:
        raise TypeError("give an array, a sequence of arrays or a dict of them, and not None")
    return {str(i): array for i, array in enumerate([arrays] if _is_one(arrays) else arrays, first)}


def _format_of(name: str, array: Array) -> str:
    if str(array.dtype) not in FORMATS:
        raise InvalidError(
            f'tensor "{name}" is {array.dtype}; convert it to float32, float16 or bfloat16'
        )
    return FORMATS[str(array.dtype)]


def _name(name: object) -> str:
    if not isinstance(name, str | int | np.integer):
        given = "None" if name is None else "the array" if _is_one(name) else repr(name)
        raise TypeError(f"give an array's name or index, as `params` lists them, and not {given}")
    return str(name)


def _listed(names: Any) -> list[str]:
    is_one = isinstance(names, str) or is_on_device(names) or not isinstance(names, Iterable)
    return list(map(_name, [names] if is_one else names))


def _gives_grad_dtype(spec: str) -> bool:
    return "grad_dtype" in spec.lower()


class Optimizer:
    """Updates NumPy, PyOpenCL or device arrays in place, by a rule such as "adamw lr=3e-4".

    Use it in a `with` block, or call `close`. Any method raises `InvalidError` for an unknown name,
    group, role or option, and after `close`. A call that is refused changes nothing.

    Args:
        spec: A rule and its options.
        params: An array, a sequence of arrays, or a dict of them by name. Those without a name go
            by their index. Each is float32, float16 or, with ml_dtypes, bfloat16. They become the
            group "default".
        device: A `Device`, or what one is made from. By default, PyOpenCL arrays use their own
            queue, and NumPy arrays the device "host".
        in_place: Whether the device uses NumPy arrays' own memory, or copies of them. By default
            it does so if it shares the host's memory.
        rules: Rules of your own, which specs can then name.
        frozen: The names of arrays that start frozen. They have no state until they are unfrozen.
        **options: More options for the spec. A value may be a dtype, or None for "off".

    Raises:
        InvalidError: The spec, an option or an array is wrong.
        NoDeviceError: No device matches.
        NoMemoryError: The state does not fit.
    """

    def __init__(
        self,
        spec: str,
        params: Arrays,
        *,
        device: DeviceLike = None,
        in_place: bool | None = None,
        rules: CustomRule | Sequence[CustomRule] = (),
        frozen: Names | None = (),
        **options: object,
    ) -> None:
        spec, arrays = spec_text(spec, options), _by_name(params)
        first = next(iter(arrays.values()), None)
        opened = device_for(first, device)
        self._engine = Engine(opened, spec, custom_rules(rules))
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
        self._added = 0  # arrays so far, with those that were removed
        self._narrow: set[str] = set()  # the groups whose f16 gradients get f32 when they need it
        self._add("default", spec, arrays, frozen)
        self._engine.allocate()

    def add_group(
        self,
        name: str,
        params: Arrays,
        spec: str = "",
        *,
        frozen: Names | None = (),
        **options: object,
    ) -> None:
        """Adds arrays, as a group with options of its own. Their state is allocated at first use.

        `params`, `frozen` and `options` are as in the constructor. The group starts with the
        options of "default", and `spec` may begin with another rule.

        Raises:
            InvalidError: A name is taken, there is no array, or an option or an array is wrong.
        """
        with self._engine.handle, ExitStack() as undo:
            self._check_not_swapped("add a group")
            spec = spec_text(spec, options)
            self._engine.add_group(name, spec)
            undo.callback(self._engine.remove_group, name)
            self._add(name, spec, _by_name(params, self._added), frozen)
            undo.pop_all()

    def add_buffers(self, buffers: Mapping[str, Array]) -> None:
        """Adds arrays, by name, that are saved and loaded with the run but never trained.

        A step's list of gradients leaves them out.
        """
        with self._engine.handle:
            self._check_not_swapped("add buffers")
            self._add("default", None, _by_name(buffers), ())

    def _add(
        self, group: str, spec: str | None, arrays: Mapping[str, Array], frozen: Names | None
    ) -> None:
        """Adds all or none, to a new group with this `spec`, or else as buffers.

        The state is allocated at its first use, so that many groups can share a launch.
        """
        engine, is_buffer, added = self._engine, spec is None, []
        for name in arrays.keys() & self._parameters.keys():
            raise InvalidError(f'there is a tensor "{name}" already; each needs its own name')
        self._placement.check(arrays)
        formats = [_format_of(name, array) for name, array in arrays.items()]
        for name in (resting := set(_listed(() if frozen is None else frozen))) - arrays.keys():
            raise InvalidError(f'"{name}" is to be frozen, but is not among the arrays')
        given = self._grad_dtype_given or _gives_grad_dtype(spec or "")
        keys = ["param_dtype"] if given else ["param_dtype", "grad_dtype"]
        if spec is not None:
            if not arrays:
                raise InvalidError("a group needs one or more arrays")
            others = [key for key in keys if engine.get(key, group) != formats[0]]
            engine.configure(group, spec_text("", dict.fromkeys(others, formats[0])))
        sparse, grad_dtype = bool(engine.get("sparse", group)), str(engine.get("grad_dtype", group))
        with ExitStack() as undo:
            for (name, array), stored in zip(arrays.items(), formats, strict=True):
                shape, grad = array.shape, grad_dtype if given else stored
                tensor = engine.add_tensor(name, shape, group, self._placement.promises, is_buffer)
                undo.callback(engine.remove, [tensor])
                engine.reformat(tensor, f"param_dtype={stored} grad_dtype={grad}")
                if name in resting:
                    engine.freeze(tensor, True)
                layout = shape, array.dtype
                added.append(Parameter(name, array, tensor, group, grad, sparse, layout, is_buffer))
                undo.callback(self._placement.detach, added[-1])
                self._placement.attach(added[-1])
            undo.pop_all()
        self._parameters |= {parameter.name: parameter for parameter in added}
        self._added += len(added)
        if not given and not is_buffer and isinstance(self._placement, OnHost):
            self._narrow.add(group)

    def remove(self, names: Names) -> None:
        """Removes the arrays of these names, and frees their state.

        A group other than "default" is removed with its last array.
        """
        with self._engine.handle:
            self._check_not_swapped("remove an array")
            leaving = list(map(self._find, dict.fromkeys(_listed(names))))
            self._engine.remove([parameter.tensor for parameter in leaving])
            for parameter in leaving:
                self._placement.detach(self._parameters.pop(parameter.name))
            kept = {"default", *(parameter.group for parameter in self._all())}
            emptied = {parameter.group for parameter in leaving} - kept
            for group in [name for name in reversed(self.groups) if name in emptied]:
                self._engine.remove_group(group)
                self._narrow.discard(group)

    def reset(self, names: Names) -> None:
        """Resets the state and step counts of the named arrays. Their values stay."""
        with self._engine.handle:
            self._check_not_swapped("reset an array")
            for parameter in list(map(self._find, _listed(names))):
                self._engine.reset(parameter.tensor)

    @property
    def params(self) -> dict[str, Array]:
        """The arrays, by name."""
        return {name: parameter.array for name, parameter in self._parameters.items()}

    @property
    def groups(self) -> list[str]:
        """The names of the groups."""
        return list(self._engine.groups)

    def _find(self, name: str | int) -> Parameter:
        if _name(name) not in self._parameters:
            raise InvalidError(f'there is no tensor "{name}"')
        return self._parameters[str(name)]

    def _all(self) -> ValuesView[Parameter]:
        return self._parameters.values()

    @contextmanager
    def _reach(self, parameters: Iterable[Parameter]) -> Iterator[None]:
        """Lets the engine use the arrays. Other threads wait, or a copy could undo their steps."""
        with self._engine.handle:
            self._engine.allocate()
            with self._placement.reach(list(parameters)):
                yield

    def _check_not_swapped(self, action: str) -> None:
        if self._swapped:
            raise InvalidError(f"cannot {action} inside averaged()")

    # Memory on the device

    def bind(self, name: str | int, array: Array) -> None:
        """Replaces the device array `name` with `array`, after a move. It keeps its state.

        Raises:
            InvalidError: The arrays are NumPy's, or the new one does not match the old.
        """
        with self._engine.handle:
            self._check_not_swapped("bind an array")
            if isinstance(self._placement, OnHost):
                raise InvalidError("a NumPy array cannot be replaced; write to it: w[...] = values")
            self._placement.bind(self._find(name), array)

    def release_grads(self) -> None:
        """Drops the last step's device gradients, which are otherwise held until the next step."""
        with self._engine.handle:
            if isinstance(self._placement, OnDevice):
                for parameter in self._all():
                    self._placement.release_gradient(parameter)

    def loss_scale_array(self) -> DeviceArray:
        """Returns the float on the device to multiply the loss by. It is valid until `close`."""
        return DeviceArray(*self._engine.loss_scale_view(), (), "float32", self)

    # Stepping

    def step(self, grads: Arrays) -> None:
        """Updates the arrays. With NumPy arrays it waits, and with device arrays it only enqueues.

        A NaN or infinity is never stored, and brings a `HeldBackWarning`.

        Args:
            grads: A dict of gradients by name, or one for each array in order. An array whose
                gradient is None or missing is left out of the step. In a group with sparse=true, a
                gradient is a `Rows`. NumPy gradients are converted to grad_dtype. Device arrays are
                never copied, so they must be C-contiguous, and of their array's dtype or of
                grad_dtype.

        Raises:
            InvalidError: The gradients do not match the arrays, or the call is inside `averaged`.
        """
        with self._engine.handle:
            given = self._ready_for(grads, "step")
            self._placement.step(list(self._all()), given)
            self._ascended = False

    def ascend(self, grads: Arrays, radius: float) -> None:
        """Moves the arrays a distance `radius` along `grads`, for sharpness-aware minimisation.

        The next step restores them, bit for bit, before it updates them. So does `close`.
        `grads` and the errors are as for `step`.
        """
        with self._engine.handle:
            given = self._ready_for(grads, "ascend")
            self._placement.ascend(list(self._all()), given, float(radius))
            self._ascended = True

    def _ready_for(self, grads: Arrays, action: str) -> Gradients:
        self._check_not_swapped(action)
        if type(grads) is not list and isinstance(grads, Mapping):
            given = {self._find(str(key)): grad for key, grad in grads.items() if grad is not None}
            for parameter in given:
                if parameter.is_buffer:
                    raise InvalidError(f'"{parameter.name}" is a buffer, and takes no gradient')
        else:
            listed = [grads] if type(grads) is not list and _is_one(grads) else list(grads)
            trained = [parameter for parameter in self._all() if not parameter.is_buffer]
            if len(listed) != len(trained):
                raise InvalidError(f"there are {len(listed)} gradients for {len(trained)} arrays")
            pairs = zip(trained, listed, strict=True)
            given = {parameter: grad for parameter, grad in pairs if grad is not None}
        for parameter, grad in given.items():
            if parameter.grad_format == "f16" and parameter.group in self._narrow:
                values = grad.values if isinstance(grad, Rows) else grad
                if getattr(values, "dtype", None) != np.dtype(np.float16):
                    self._widen(parameter.group)
        self._engine.allocate()
        return given

    def _widen(self, group: str) -> None:
        """float16 could turn a gradient of another dtype into 0 or infinity."""
        for parameter in self._all():
            if parameter.group == group and parameter.grad_format == "f16":
                self._engine.reformat(parameter.tensor, "grad_dtype=f32")
                parameter.grad_format = "f32"

    def select_rows(self, rows: ArrayLike | Array, params: Arrays) -> None:
        """Prunes, clones and appends rows, and rearranges the state to match.

        Args:
            rows: For each new row, the old row whose state it gets, or `NEW_ROW` for initial state.
                A boolean mask keeps the rows that it marks. On the device, it must be int32.
            params: The new arrays, which already hold their weights: a dict of those to replace,
                or one for each array in order.

        Raises:
            InvalidError: A row is out of range, or a new array has the wrong shape or dtype.
        """
        with self._engine.handle:
            self._check_not_swapped("select rows")
            arrays = _by_name(params)
            if not isinstance(params, Mapping):
                if len(arrays) != len(self._parameters):
                    raise InvalidError(
                        f"there are {len(arrays)} new arrays for {len(self._parameters)}; give one "
                        "for each, or a dict of them by name"
                    )
                arrays = dict(zip(self._parameters, arrays.values(), strict=True))
            self._placement.check(arrays)
            chosen = {self._find(name): array for name, array in arrays.items()}
            on_device = isinstance(rows, DeviceArray) or is_on_device(rows)
            numbers: Array = rows if on_device else np.empty(0, np.int32)
            if str(numbers.dtype) != "int32" or len(numbers.shape) != 1:
                raise InvalidError("rows on the device must be a vector of int32")
            for parameter, array in chosen.items():
                shape, dtype = parameter.layout
                if not on_device:
                    numbers = row_numbers(rows, shape[0] if shape else 0)
                if (array.shape, array.dtype) != (needed := (numbers.size, *shape[1:]), dtype):
                    raise InvalidError(
                        f'the new "{parameter.name}" is {array.dtype} of the shape {array.shape}, '
                        f"and must be {dtype} of the shape {needed}"
                    )
                if isinstance(array, DeviceArray):
                    self._check_buffer(array)
            self._engine.allocate()
            if is_on_device(numbers):
                numbers.finish()  # another queue may be writing them; the selection waits anyway
            self._engine.select_rows([parameter.tensor for parameter in chosen], numbers)
            for parameter, array in chosen.items():
                self._placement.detach(parameter)
                parameter.array, parameter.layout = array, (array.shape, array.dtype)
                self._placement.attach(parameter)

    def _check_buffer(self, array: DeviceArray) -> None:
        """A selection cannot be undone, so the library judges a new array before it."""
        tensor = self._engine.add_tensor("(new rows)", array.shape, "default", True, is_buffer=True)
        try:
            self._engine.reformat(tensor, f"param_dtype={FORMATS[array.dtype]}")
            self._engine.bind(tensor, "param", array.buffer, array.offset)
        finally:
            self._engine.remove([tensor])

    def wait(self) -> None:
        """Waits for the queued steps, and gives any `HeldBackWarning` or `StalledWarning` due."""
        self._engine.wait()

    def freeze(self, name: str | int, frozen: bool = True) -> None:
        """Freezes or unfreezes an array. Steps leave a frozen array, and its state, unchanged."""
        with self._engine.handle:
            self._engine.freeze(self._find(name).tensor, frozen)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Puts the weight average into the arrays for a `with` block, and then restores them.

        Raises:
            InvalidError: No group keeps an average.
        """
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
        """Waits for the queued steps, and returns the statistics, with this group's rate."""
        return self._engine.stats(group)

    def tensor_stats(self) -> list[TensorStats]:
        """The norms of each array's gradient, weights and update in the last step.

        They are in the order of a step's list of gradients. It waits for the queued steps, and
        raises InvalidError without monitor=True.
        """
        with self._engine.handle:
            listed = self._engine.tensor_stats(list(self._parameters))
            return [each for each in listed if not self._parameters[each.name].is_buffer]

    # Options

    def set(self, group: str | None = None, **options: object) -> None:
        """Changes options for the following steps, in one group or, with None, in all.

        The value "default" gives an option its default again.

        Raises:
            InvalidError: A value is out of range, or the option can no longer change.
        """
        self._engine.configure(group, spec_text("", options))

    def get(self, key: str, group: str = "default") -> Value:
        """Returns the value of the option `key` in a group, as a boolean, a number or a word."""
        return self._engine.get(key, group)

    def spec(self, group: str = "default") -> str:
        """Returns a spec that recreates the group."""
        return self._engine.spec(group)

    # State

    def roles(self, name: str | int) -> list[str]:
        """Lists the roles of an array that `read` and `write` take, such as "exp_avg"."""
        with self._engine.handle:
            return [role for role in self._engine.roles(self._find(name).tensor) if role != "grad"]

    def read(self, name: str | int, role: str) -> NDArray[np.float32]:
        """Returns a copy of a role, in the array's shape if it has a value for each element."""
        parameter = self._find(name)
        with self._reach([parameter]):
            values = self._engine.read(parameter.tensor, role)
        if role in self._engine.describe(parameter.group).scalars:
            return values.reshape(())
        shape = parameter.array.shape
        return values.reshape(shape) if values.size == parameter.array.size else values

    def write(self, name: str | int, role: str, values: ArrayLike) -> None:
        """Replaces all the values of one role of an array.

        Raises:
            InvalidError: Their number is wrong, or the role's format cannot hold one of them.
        """
        parameter = self._find(name)
        with self._reach([parameter]):
            self._engine.write(parameter.tensor, role, np.asarray(values))

    def free_role(self, role: str, group: str | None = None) -> None:
        """Frees state whose option is off, such as "average", in one group or, with None, in all.

        Raises:
            InvalidError: The role is still in use.
        """
        with self._reach(self._all()):
            self._engine.free_role(group, role)

    def memory(self, role: str | None = None) -> int:
        """Returns the bytes of device memory that the optimizer owns, for one role or for all."""
        return self._engine.memory(role)

    # Files

    def save(self, path: Path) -> None:
        """Saves the parameters, state and options in a safetensors file, replaced atomically.

        Raises:
            FileError: The file cannot be written. An earlier file at `path` stays whole.
        """
        with self._reach(self._all()):
            self._engine.save(path)

    def export(self, path: Path) -> None:
        """Writes a safetensors file of the weights to evaluate: the average, if one is kept.

        Raises:
            FileError: The file cannot be written.
            InvalidError: A weight is NaN or infinite.
        """
        with self._reach(self._all()):
            self._engine.export(path)

    def load(self, path: Path) -> list[str]:
        """Resumes a run that `save` wrote, including the arrays' values.

        Returns:
            A line for each option that it changed, and each array that it froze or unfroze.

        Raises:
            FileError: The file cannot be read.
            BadFileError: It is damaged, or has other arrays, shapes or rules.
        """
        with self._reach(self._all()):
            return self._engine.load(path)

    def load_weights(self, path: Path, partial: bool = False) -> Unmatched:
        """Fills the arrays by name, and leaves the rule's state alone.

        Args:
            path: A safetensors file, a model.safetensors.index.json, or their folder.
            partial: Whether arrays that the file lacks may keep their values.

        Returns:
            The names that only the optimizer has, and those that only the file has.

        Raises:
            FileError: The file cannot be read.
            BadFileError: An array is missing, a shape differs, or a weight is not finite.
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
