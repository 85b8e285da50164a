"""Arrays on the device, which are bound where they lie: nothing is copied, and no step waits."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from . import _c
from ._arrays import Array, DeviceArray, is_on_device, view_of
from ._device import Device
from ._engine import FORMATS, Engine
from ._errors import InvalidError
from ._placement import Gradients, Parameter, Rows


class OnDevice:
    """DeviceArrays, whose owner works on the optimizer's queue, so that no events are needed."""

    promises = True

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._gradients: dict[Parameter, list[DeviceArray]] = {}  # the bound ones, with owners

    def _locate(self, array: Array, what: str) -> DeviceArray:
        if not isinstance(array, DeviceArray):
            raise InvalidError(f"{what} must be a talweg.DeviceArray, as the first parameter is")
        return array

    def _pending(self, arrays: Sequence[Array]) -> list[int]:
        """The events that a step on these arrays waits for."""
        return []

    def _hand_over(self, event: int, arrays: Sequence[Array]) -> None:
        """Takes the event that ends a step."""
        _c.lib.clReleaseEvent(event)

    def check(self, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            self._locate(array, f'tensor "{name}"')

    def attach(self, parameter: Parameter) -> None:
        self.bind(parameter, parameter.array)

    def bind(self, parameter: Parameter, array: Array) -> None:
        what = f'tensor "{parameter.name}"'
        found, (shape, dtype) = self._locate(array, what), parameter.layout
        if (found.shape, found.dtype) != (shape, str(dtype)):
            raise InvalidError(
                f"{what} is {dtype} of the shape {shape}, and cannot become {found.dtype} of the "
                f"shape {found.shape}; create another optimizer"
            )
        self.engine.bind(parameter.tensor, "param", found.buffer, found.offset)
        parameter.array = array

    def detach(self, parameter: Parameter) -> None:
        """Once the library has let go of its buffers."""
        self._gradients.pop(parameter, None)

    @contextmanager
    def _in_order(self, arrays: Sequence[Array]) -> Iterator[None]:
        """Orders what is enqueued inside with the owner's own work on the arrays."""
        yield

    def reach(self, parameters: Sequence[Parameter]) -> AbstractContextManager[None]:
        return self._in_order([parameter.array for parameter in parameters])

    def _bind_gradient(self, parameter: Parameter, grad: Array | Rows) -> list[Array]:
        what = f'the gradient of "{parameter.name}"'
        parts = [grad.values, grad.indices] if isinstance(grad, Rows) else [grad]
        values, *rows = found = [self._locate(part, what) for part in parts]
        parameter.check_gradient(grad)
        if FORMATS.get(values.dtype) != parameter.grad_format:
            raise InvalidError(f"{what} is {values.dtype}, but grad_dtype={parameter.grad_format}")
        if rows and rows[0].dtype != "int32":
            raise InvalidError(f"the indices of {what} are {rows[0].dtype}; give int32")
        if rows:
            indices = view_of(rows[0], what)
            self.engine.set_rows(parameter.tensor, indices, view_of(values, what), rows[0].size)
        elif found != self._gradients.get(parameter):  # a new binding costs a transfer
            self.engine.bind(parameter.tensor, "grad", values.buffer, values.offset)
        self._gradients[parameter] = found
        return parts

    def release_gradient(self, parameter: Parameter) -> None:
        if self._gradients.pop(parameter, None) is None:
            return
        if parameter.sparse:
            self.engine.set_rows(parameter.tensor, _c.View(), _c.View(), 0)
        else:
            self.engine.bind(parameter.tensor, "grad")

    def _take(self, parameters: Sequence[Parameter], grads: Gradients) -> list[Array]:
        """Binds the gradients, sits the other parameters out, and lists the arrays in use."""
        arrays = []
        for parameter, grad in grads.items():
            arrays += [parameter.array, *self._bind_gradient(parameter, grad)]
        for parameter in parameters:
            if parameter not in grads:
                self.release_gradient(parameter)  # or zero_grad=true would clear it again
                self.engine.sit_out(parameter.tensor)
        return arrays

    def ascend(self, parameters: Sequence[Parameter], grads: Gradients, radius: float) -> None:
        try:
            with self._in_order(self._take(parameters, grads)):
                self.engine.ascend(radius)
        finally:
            for parameter in parameters:
                self.engine.cancel_sit_out(parameter.tensor)

    def step(self, parameters: Sequence[Parameter], grads: Gradients) -> None:
        arrays = self._take(parameters, grads)
        pending = self._pending(arrays)
        try:
            with self.engine.step_after(pending) as event:
                self._hand_over(event, arrays)
        except BaseException:
            for parameter in parameters:
                self.engine.cancel_sit_out(parameter.tensor)
            raise


class OnPyOpenCL(OnDevice):
    """PyOpenCL arrays, which carry events, and so may be in use on other queues."""

    def __init__(self, engine: Engine, device: Device) -> None:
        import pyopencl

        super().__init__(engine)
        self._cl = pyopencl
        self._queue = pyopencl.CommandQueue.from_int_ptr(device.queue)

    def _locate(self, array: Array, what: str) -> DeviceArray:
        if not is_on_device(array):
            raise InvalidError(f"{what} must be a PyOpenCL array, as the first parameter is")
        if array.context != self._queue.context:
            raise InvalidError(f"{what} is from another OpenCL context than the optimizer's queue")
        view = view_of(array, what)
        return DeviceArray(view.buffer, view.offset, array.shape, str(array.dtype), array)

    def _events(self, arrays: Sequence[Array]) -> list[Any]:
        """An event on another queue may not start until that is flushed."""
        events = list({event.int_ptr: event for array in arrays for event in array.events}.values())
        complete = self._cl.command_execution_status.COMPLETE
        queues = {
            event.command_queue for event in events if event.command_execution_status > complete
        }
        for queue in queues - {self._queue, None}:  # a user's event has no queue
            queue.flush()
        return events

    def _pending(self, arrays: Sequence[Array]) -> list[int]:
        return [event.int_ptr for event in self._events(arrays)]

    def _hand_over(self, event: int, arrays: Sequence[Array]) -> None:
        done = self._cl.Event.from_int_ptr(event, retain=False)
        for array in arrays:
            array.add_event(done)

    @contextmanager
    def _in_order(self, arrays: Sequence[Array]) -> Iterator[None]:
        self._cl.enqueue_barrier(self._queue, self._events(arrays))
        yield
        done = self._cl.enqueue_marker(self._queue)
        self._queue.flush()
        for array in arrays:
            array.add_event(done)
