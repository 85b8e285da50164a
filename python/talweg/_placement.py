"""How arrays reach the engine: NumPy's on loan for each call, PyOpenCL's bound where they lie."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _c
from ._arrays import AddressMap, Array, is_on_device, overlapping_pairs, view_of
from ._device import Device
from ._engine import FORMATS, Engine, Lent, Tensor
from ._errors import InvalidError


class Rows(NamedTuple):
    """The gradient of a tensor in a sparse group: row indices, which may repeat, and their rows."""

    indices: Array
    values: Array


@dataclass(eq=False)
class Parameter:
    name: str
    array: Array
    tensor: Tensor
    group: str
    grad_format: str
    sparse: bool
    layout: tuple[tuple[int, ...], np.dtype[Any]]  # the array's shape and dtype when it was added

    def check_array(self) -> None:
        """NumPy can give an array another size or dtype in place."""
        shape, dtype = self.layout
        if self.array.size != math.prod(shape) or self.array.dtype != dtype:
            raise InvalidError(
                f'tensor "{self.name}" was {dtype} of the shape {shape}, and has changed; '
                "create another optimizer"
            )

    def check_gradient(self, grad: Array) -> None:
        if isinstance(grad, Rows) != self.sparse:
            raise InvalidError(
                f'tensor "{self.name}": a sparse group takes talweg.Rows, and no other does'
            )
        shape, expected = grad.shape if not self.sparse else grad.values.shape, self.array.shape
        if self.sparse:
            expected = (grad.indices.size, *expected[1:])
        if shape != expected:
            raise InvalidError(
                f'the gradient of "{self.name}" has the shape {shape}, and needs {expected}'
            )


Gradients = Mapping[Parameter, Array]  # or Rows


class OnHost:
    """NumPy arrays. Only those that are not contiguous, or of another dtype, are copied."""

    def __init__(self, engine: Engine, in_place: bool) -> None:
        self.engine = engine
        self.promises = in_place
        self._attached = AddressMap()

    def check(self, arrays: Mapping[str, Array]) -> None:
        nearby: dict[str, Array] = {}
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray) or not array.flags.writeable:
                raise InvalidError(f'tensor "{name}" must be a NumPy array that can be written to')
            nearby |= self._attached.near(array)
        nearby.update(arrays)
        names = list(nearby)
        for i, j in overlapping_pairs(list(nearby.values())):
            raise InvalidError(f'"{names[i]}" and "{names[j]}" share memory; add tied weights once')

    def attach(self, parameter: Parameter) -> None:
        self._attached.add(parameter.name, parameter.array)

    @contextmanager
    def _addresses(
        self, parameters: Sequence[Parameter], grads: Mapping[Parameter, list[Array]]
    ) -> Iterator[list[Lent]]:
        """Contiguous memory with the parameters, and with each one's values and rows in `grads`."""
        for parameter in parameters:
            parameter.check_array()
        arrays = [np.require(parameter.array, requirements="C") for parameter in parameters]
        lent = []
        for parameter, array in zip(parameters, arrays, strict=True):
            parts = grads.get(parameter, [])
            addresses = [part.ctypes.data for part in (array, *parts)]
            lent.append(Lent(parameter.tensor, *addresses, *(rows.size for rows in parts[1:])))
        yield lent
        for parameter, array in zip(parameters, arrays, strict=True):
            if not parameter.array.flags.c_contiguous:
                parameter.array[...] = array

    @contextmanager
    def reach(self, parameters: Sequence[Parameter]) -> Iterator[None]:
        with self._addresses(parameters, {}) as lent, self.engine.loan(lent):
            yield

    def step(self, parameters: Sequence[Parameter], grads: Gradients) -> None:
        staged = {parameter: self._stage(parameter, grad) for parameter, grad in grads.items()}
        groups = {parameter.group for parameter in grads}
        zeroing = {group for group in groups if self.engine.get("zero_grad", group)}
        zeroed = {
            parameter: grad.values if parameter.sparse else grad
            for parameter, grad in grads.items()
            if parameter.group in zeroing
        }
        for parameter, grad in zeroed.items():
            if not (isinstance(grad, np.ndarray) and grad.flags.writeable):
                raise InvalidError(
                    f'zero_grad=true cannot write to the gradient of "{parameter.name}"'
                )
        with self._addresses(parameters, staged) as lent:
            self.engine.step_host(lent)
        for parameter, grad in zeroed.items():
            if grad is not staged[parameter][0]:
                grad.fill(0)
        self.engine.wait()

    @staticmethod
    def _stage(parameter: Parameter, grad: Array | Rows) -> list[Array]:
        parts = [grad.values, grad.indices] if isinstance(grad, Rows) else [grad]
        if any(map(is_on_device, parts)):
            raise InvalidError(f'"{parameter.name}" is a NumPy array, so its gradient must be one')
        values, *rows = map(np.asarray, parts)
        parameter.check_gradient(Rows(rows[0], values) if rows else values)
        dtype = next(name for name, stored in FORMATS.items() if stored == parameter.grad_format)
        staged = [values.astype(dtype, "C", "same_kind", copy=False)]
        for indices in rows:
            length = len(parameter.array)
            if indices.size and (
                indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= length
            ):
                raise InvalidError(f'the rows of "{parameter.name}" are integers in [0, {length})')
            staged.append(indices.astype(np.int32, "C", copy=False))
        return staged


class OnDevice:
    """PyOpenCL arrays. Nothing is copied, and a step does not wait."""

    promises = True

    def __init__(self, engine: Engine, device: Device) -> None:
        import pyopencl

        self.engine = engine
        self._cl = pyopencl
        self._queue = pyopencl.CommandQueue.from_int_ptr(device._queue)
        self._bound: dict[Parameter, Any] = {}  # a memory pool must not hand these out again

    def check(self, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            self._view(array, f'tensor "{name}"')

    def _view(self, array: Array, what: str) -> Any:
        if not is_on_device(array):
            raise InvalidError(f"{what} must be a PyOpenCL array, as the first parameter is")
        if array.context != self._queue.context:
            raise InvalidError(f"{what} is from another OpenCL context than the optimizer's queue")
        return view_of(array, what)

    def attach(self, parameter: Parameter) -> None:
        view = view_of(parameter.array, parameter.name)
        self.engine.bind(parameter.tensor, "param", view.buffer, view.offset)

    def _pending(self, arrays: Sequence[Array]) -> list[Any]:
        """The events to wait for. One on another queue may not start until that is flushed."""
        events = list({event.int_ptr: event for array in arrays for event in array.events}.values())
        complete = self._cl.command_execution_status.COMPLETE
        queues = {
            event.command_queue for event in events if event.command_execution_status > complete
        }
        for queue in queues - {self._queue, None}:  # a user's event has no queue
            queue.flush()
        return events

    @contextmanager
    def reach(self, parameters: Sequence[Parameter]) -> Iterator[None]:
        arrays = [parameter.array for parameter in parameters]
        self._cl.enqueue_barrier(self._queue, self._pending(arrays))
        yield
        done = self._cl.enqueue_marker(self._queue)
        self._queue.flush()
        for array in arrays:
            array.add_event(done)

    def _bind_gradient(self, parameter: Parameter, grad: Array | Rows) -> list[Array]:
        what = f'the gradient of "{parameter.name}"'
        values, *rows = [grad.values, grad.indices] if isinstance(grad, Rows) else [grad]
        view, *row_views = (self._view(part, what) for part in (values, *rows))
        parameter.check_gradient(grad)
        if FORMATS.get(values.dtype.name) != parameter.grad_format:
            raise InvalidError(f"{what} is {values.dtype}, but grad_dtype={parameter.grad_format}")
        if not rows:
            self.engine.bind(parameter.tensor, "grad", view.buffer, view.offset)
        elif rows[0].dtype == np.int32:
            self.engine.set_rows(parameter.tensor, row_views[0], view, rows[0].size)
        else:
            raise InvalidError(f"the indices of {what} are {rows[0].dtype}; give int32")
        self._bound[parameter] = grad
        return [values, *rows]

    def _rest(self, parameter: Parameter) -> None:
        """Unbinds an earlier gradient, which zero_grad=true would clear again."""
        if self._bound.pop(parameter, None) is not None:
            if parameter.sparse:
                self.engine.set_rows(parameter.tensor, _c.View(), _c.View(), 0)
            else:
                self.engine.bind(parameter.tensor, "grad")
        self.engine.sit_out(parameter.tensor)

    def step(self, parameters: Sequence[Parameter], grads: Gradients) -> None:
        arrays = []
        for parameter, grad in grads.items():
            arrays += [parameter.array, *self._bind_gradient(parameter, grad)]
        for parameter in parameters:
            if parameter not in grads:
                self._rest(parameter)
        pending = [event.int_ptr for event in self._pending(arrays)]
        try:
            with self.engine.step_after(pending) as event:
                done = self._cl.Event.from_int_ptr(event, retain=False)
                for array in arrays:
                    array.add_event(done)
        except BaseException:
            for parameter in parameters:
                self.engine.cancel_sit_out(parameter.tensor)
            raise
