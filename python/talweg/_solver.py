"""One C solver, whose callbacks are Python functions of NumPy or PyOpenCL arrays."""

import ctypes
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from . import _c
from ._arrays import Array, is_on_device, view_of
from ._c import encode, lib
from ._device import Device
from ._errors import Error, InvalidError
from ._handle import Handle

Shape = tuple[int, ...]

# Indexing gives a function that returns its status. `lib` takes TALWEG_NONFINITE for a warning, as
# it is of an optimizer's step, but a solver cannot go on from it.
_iterate = lib["talweg_solver_iterate"]
_iterate.argtypes = lib.talweg_solver_iterate.argtypes


class NotFiniteError(Error):
    """The function is not finite at the start, or its Hessian at the current point."""


class HostVectors:
    """Copies a solver's vectors to and from NumPy arrays."""

    def __init__(self, device: Device, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.queue, self.shape, self.dtype = device.queue, shape, dtype

    def _transfer(self, function: Callable[..., None], view: Any, array: Array) -> None:
        offset, address = view.offset * array.itemsize, array.ctypes.data
        function(self.queue, view.buffer, True, offset, array.nbytes, address, 0, None, None)

    def copy(self, view: Any) -> Array:
        array = np.empty(self.shape, self.dtype)
        self._transfer(lib.clEnqueueReadBuffer, view, array)
        return array

    def prepare(self, values: Array, what: str) -> Array:
        dense = values.toarray() if hasattr(values, "toarray") else values
        return np.ascontiguousarray(dense, self.dtype)

    def store(self, view: Any, array: Array) -> None:
        self._transfer(lib.clEnqueueWriteBuffer, view, array)


class DeviceVectors:
    """Copies a solver's vectors to and from PyOpenCL arrays, within the device."""

    def __init__(self, device: Device, shape: Shape, dtype: np.dtype[Any]) -> None:
        import pyopencl.array

        self.cl, self.shape, self.dtype = pyopencl, shape, dtype
        self.queue = pyopencl.CommandQueue.from_int_ptr(device.queue)

    def copy(self, view: Any) -> Array:
        buffer = self.cl.Buffer.from_int_ptr(view.buffer)
        return self.cl.array.Array(self.queue, self.shape, self.dtype, data=buffer).copy()

    def prepare(self, values: Array, what: str) -> Array:
        if not is_on_device(values):
            return self.cl.array.to_device(self.queue, np.ascontiguousarray(values, self.dtype))
        if values.context != self.queue.context:
            raise InvalidError(f"{what} is from another OpenCL context than the solver's queue")
        view_of(values, what)
        self.cl.enqueue_barrier(self.queue, values.events)
        return values if values.dtype == self.dtype else values.astype(self.dtype, self.queue)

    def store(self, view: Any, array: Array) -> None:
        buffer = self.cl.Buffer.from_int_ptr(view.buffer)
        self.cl.enqueue_copy(
            self.queue, buffer, array.base_data, byte_count=array.nbytes, src_offset=array.offset
        )


class Solver:
    def __init__(self, device: Device, spec: str, start: Array) -> None:
        self.size: int = start.size
        with device._handle as pointer:
            solver = _c.output(
                _c.pointer, lib.talweg_solver_create, pointer, encode(spec), self.size
            )
        self.handle = Handle("solver", solver, lib.talweg_solver_destroy)
        fp64 = _c.output(_c.number, lib.talweg_solver_get, solver, b"dtype")
        vectors = DeviceVectors if is_on_device(start) else HostVectors
        self.vectors = vectors(device, start.shape, np.dtype(np.float64 if fp64 else np.float32))
        self.report = _c.Report()
        self._callbacks: dict[int, object] = {}
        self._raised: BaseException | None = None
        self.write("x", start)

    def write(self, role: str, values: Array) -> None:
        with self.handle as solver:
            if is_on_device(values):
                array = self.vectors.prepare(values, role)
                self._check_size(array, self.size, role)
                lib.talweg_solver_copy(solver, encode(role), view_of(array, role))
            else:
                array = np.ascontiguousarray(values, np.float64)
                lib.talweg_solver_write(solver, encode(role), array.ctypes.data, array.size)

    def read(self, role: str) -> Array:
        with self.handle as solver:
            view = _c.output(_c.View, lib.talweg_solver_get_view, solver, encode(role))
            return self.vectors.copy(view)

    def set(self, key: str, value: float) -> None:
        with self.handle as solver:
            lib.talweg_solver_set(solver, encode(key), value)

    def _call_on(self, function: Callable[..., None], *arrays: Array) -> None:
        """Passes host arrays of one size as doubles. One that is so already can be filled."""
        doubles = [np.ascontiguousarray(array, np.float64) for array in arrays]
        for array in doubles:
            self._check_size(array, doubles[-1].size, "a vector")
        with self.handle as solver:
            function(solver, *(array.ctypes.data for array in doubles), doubles[-1].size)

    def pair_count(self) -> int:
        with self.handle as solver:
            return int(lib.talweg_solver_pair_count(solver))

    def pairs(self) -> tuple[Array, Array]:
        """The steps of lbfgs and the gradient's changes over them, as rows, the oldest first."""
        steps, changes = np.empty((2, self.pair_count(), self.size), self.vectors.dtype)
        step, change = np.empty((2, self.size))
        with self.handle as solver:
            for i in range(len(steps)):
                lib.talweg_solver_read_pair(
                    solver, i, step.ctypes.data, change.ctypes.data, self.size
                )
                steps[i], changes[i] = step, change
        return steps, changes

    def add_pair(self, step: Array, change: Array) -> None:
        self._call_on(lib.talweg_solver_add_pair, step, change)

    def direction(self, gradient: Array) -> Array:
        self._call_on(lib.talweg_solver_direction, gradient, direction := np.empty(self.size))
        return direction.astype(self.vectors.dtype, copy=False)

    def inverse(self) -> Array:
        self._call_on(lib.talweg_solver_read_inverse, matrix := np.empty((self.size, self.size)))
        return matrix.astype(self.vectors.dtype, copy=False)

    def set_inverse(self, matrix: Array) -> None:
        self._call_on(lib.talweg_solver_write_inverse, matrix)

    @staticmethod
    def _check_size(array: Array, size: int, what: str) -> None:
        if array.size != size:
            raise InvalidError(f"{what} has {array.size} elements, and needs {size}")

    def _answer(self, call: Any, values: Array, size: int, what: str) -> None:
        array = self.vectors.prepare(values, what)
        self._check_size(array, size, what)
        given, wanted = (
            [n for n in shape if n != 1] for shape in (array.shape, self.vectors.shape)
        )
        if size == self.size and len(given) > 1 and len(wanted) > 1 and given != wanted:
            raise InvalidError(f"{what} has the shape {array.shape}, and x0 {self.vectors.shape}")
        self.vectors.store(call.out, array)

    def set_objective(self, function: Callable[[Array], tuple[float, Array]]) -> None:
        def serve(call: Any) -> None:
            call.value, gradient = function(self.vectors.copy(call.x))
            self._answer(call, gradient, self.size, "the gradient")

        self._set_callback(_c.OBJECTIVE, serve)

    def set_product(self, function: Callable[[Array, Array], Array]) -> None:
        def serve(call: Any) -> None:
            product = function(self.vectors.copy(call.x), self.vectors.copy(call.vector))
            self._answer(call, product, self.size, "the Hessian's product")

        self._set_callback(_c.PRODUCT, serve)

    def set_hessian(self, function: Callable[[Array], Array]) -> None:
        def serve(call: Any) -> None:
            self._answer(call, function(self.vectors.copy(call.x)), self.size**2, "the Hessian")

        self._set_callback(_c.HESSIAN, serve)

    def _set_callback(self, kind: int, serve: Callable[[Any], None]) -> None:
        replies = self._replies(serve)
        next(replies)
        callback = _c.Callback(replies.send)
        with self.handle as solver:
            lib.talweg_solver_set_callback(solver, kind, callback, None)
            self._callbacks[kind] = callback

    def drop_callbacks(self) -> None:
        with self.handle as solver:
            while self._callbacks:
                lib.talweg_solver_set_callback(
                    solver, self._callbacks.popitem()[0], _c.Callback(), None
                )

    def _replies(self, serve: Callable[[Any], None]) -> Generator[int, Any, None]:
        """Answers each call that is sent in.

        ctypes drops an exception that leaves a callback. Ctrl-C raises one as soon as Python
        runs again, before a function could enter a `try`; a generator resumes inside its own.
        """
        try:
            while True:
                serve((yield _c.CONTINUE).contents)
        except GeneratorExit:
            raise
        except BaseException as raised:
            self._raised = raised
        while True:
            yield _c.FAIL

    def iterate(self) -> None:
        """Updates `report`, and raises what a callback did."""
        with self.handle as solver:
            status = _iterate(ctypes.byref(self.report), solver)
        if self._raised is not None:
            try:
                raise self._raised
            finally:
                self._raised = None
        if status == _c.NONFINITE:
            raise NotFiniteError(lib.talweg_last_error().decode(errors="replace"))
        _c.check_status(status)
