"""One C solver, whose callbacks are Python functions of NumPy or PyOpenCL arrays."""

import ctypes
import math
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
Serve = Callable[[Any], None]  # answers one talweg_call

# Indexing gives a function that returns its status. `lib` takes TALWEG_NONFINITE for a warning, as
# it is of an optimizer's step, but a solver cannot go on from it.
_iterate, _run = lib["talweg_solver_iterate"], lib["talweg_solver_run"]
_iterate.argtypes = _run.argtypes = lib.talweg_solver_iterate.argtypes

PAIR_ELEMENTS = 2**16  # pairs are read this many elements at a time, if one has no more


class NotFiniteError(Error):
    """The function is not finite at the start, or its Hessian at the current point."""


class HostVectors:
    """Copies a solver's vectors to and from NumPy arrays."""

    set_callback = lib.talweg_solver_set_host_callback

    def __init__(self, device: Device, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self._arrays: dict[tuple[int, Shape], Array] = {}  # on the library's memory

    def _at(self, address: int, shape: Shape) -> Array:
        array = self._arrays.get((address, shape))
        if array is None:
            memory = (ctypes.c_char * (math.prod(shape) * self.dtype.itemsize)).from_address(
                address
            )
            array = self._arrays[address, shape] = np.frombuffer(memory, self.dtype).reshape(shape)
        return array

    def read(self, solver: int, role: str, shape: Shape) -> Array:
        array = np.empty(shape)
        lib.talweg_solver_read(solver, encode(role), array.ctypes.data, array.size)
        return array.astype(self.dtype, copy=False)

    def x(self, call: Any, shape: Shape) -> Array:
        return self._at(call.host_x, shape).copy()

    def vector(self, call: Any, shape: Shape) -> Array:
        return self._at(call.host_vector, shape).copy()

    def prepare(self, values: Array, what: str) -> Array:
        return np.asarray(values.toarray() if hasattr(values, "toarray") else values, self.dtype)

    def store(self, call: Any, array: Array, shape: Shape) -> None:
        self._at(call.host_out, shape)[...] = array.reshape(shape)


class DeviceVectors:
    """Copies a solver's vectors to and from PyOpenCL arrays, within the device."""

    set_callback = lib.talweg_solver_set_callback

    def __init__(self, device: Device, dtype: np.dtype[Any]) -> None:
        import pyopencl.array

        self.cl, self.dtype = pyopencl, dtype
        self.queue = pyopencl.CommandQueue.from_int_ptr(device.queue)

    def _copy(self, view: Any, shape: Shape) -> Array:
        buffer = self.cl.Buffer.from_int_ptr(view.buffer)
        return self.cl.array.Array(self.queue, shape, self.dtype, data=buffer).copy()

    def read(self, solver: int, role: str, shape: Shape) -> Array:
        return self._copy(
            _c.output(_c.View, lib.talweg_solver_get_view, solver, encode(role)), shape
        )

    def x(self, call: Any, shape: Shape) -> Array:
        return self._copy(call.x, shape)

    def vector(self, call: Any, shape: Shape) -> Array:
        return self._copy(call.vector, shape)

    def prepare(self, values: Array, what: str) -> Array:
        if not is_on_device(values):
            return self.cl.array.to_device(self.queue, np.ascontiguousarray(values, self.dtype))
        if values.context != self.queue.context:
            raise InvalidError(f"{what} is from another OpenCL context than the solver's queue")
        view_of(values, what)
        self.cl.enqueue_barrier(self.queue, values.events)
        return values if values.dtype == self.dtype else values.astype(self.dtype, self.queue)

    def store(self, call: Any, array: Array, shape: Shape) -> None:
        buffer = self.cl.Buffer.from_int_ptr(call.out.buffer)
        self.cl.enqueue_copy(
            self.queue, buffer, array.base_data, byte_count=array.nbytes, src_offset=array.offset
        )


class Solver:
    def __init__(self, device: Device, spec: str, start: Array) -> None:
        self.size: int = start.size
        self.shape: Shape = start.shape
        with device._handle as pointer:
            solver = _c.output(
                _c.pointer, lib.talweg_solver_create, pointer, encode(spec), self.size
            )
        self.handle = Handle("solver", solver, lib.talweg_solver_destroy)
        fp64 = _c.output(_c.number, lib.talweg_solver_get, solver, b"dtype")
        vectors = DeviceVectors if is_on_device(start) else HostVectors
        self.vectors = vectors(device, np.dtype(np.float64 if fp64 else np.float32))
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

    def read(self, role: str, shape: Shape | None = None) -> Array:
        """A copy of a role, which has the shape of x unless another is given."""
        try:
            with self.handle as solver:
                return self.vectors.read(solver, role, shape or self.shape)
        finally:
            self._pass_on_exception()

    def message(self) -> str:
        with self.handle as solver:
            return str(lib.talweg_solver_message(solver).decode())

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
        rows = max(PAIR_ELEMENTS // self.size, 1)
        doubles = np.empty((2, min(rows, len(steps)), self.size))
        with self.handle as solver:
            for first in range(0, len(steps), rows):
                step, change = doubles[:, : len(steps) - first]
                lib.talweg_solver_read_pair(
                    solver, first, step.ctypes.data, change.ctypes.data, step.size
                )
                steps[first : first + rows], changes[first : first + rows] = step, change
        return steps, changes

    def add_pair(self, step: Array, change: Array) -> None:
        self._call_on(lib.talweg_solver_add_pair, step, change)

    def direction(self, gradient: Array) -> Array:
        self._call_on(lib.talweg_solver_direction, gradient, direction := np.empty(self.size))
        return direction.astype(self.vectors.dtype, copy=False)

    def inverse(self) -> Array:
        self._call_on(lib.talweg_solver_read_inverse, matrix := np.empty((self.size, self.size)))
        return matrix.astype(self.vectors.dtype, copy=False)

    def covariance(self) -> Array:
        """Follows a read of the residuals, after which it calls no callback."""
        matrix = np.empty((self.size, self.size))
        self._call_on(lib.talweg_solver_read_covariance, matrix)
        return matrix.astype(self.vectors.dtype, copy=False)

    def set_inverse(self, matrix: Array) -> None:
        self._call_on(lib.talweg_solver_write_inverse, matrix)

    @staticmethod
    def _check_size(array: Array, size: int, what: str) -> None:
        if array.size != size:
            raise InvalidError(f"{what} has {array.size} elements, and needs {size}")

    def _answer(self, call: Any, values: Array, shape: Shape, what: str) -> None:
        array = self.vectors.prepare(values, what)
        if array.shape != shape:
            self._check_size(array, math.prod(shape), what)
            given, wanted = ([n for n in it if n != 1] for it in (array.shape, shape))
            if len(given) > 1 and len(wanted) > 1 and given != wanted:
                raise InvalidError(f"{what} has the shape {array.shape}, and needs {shape}")
        self.vectors.store(call, array, shape)

    def set_objective(self, function: Callable[[Array], tuple[float, Array]]) -> None:
        def serve(call: Any) -> None:
            call.value, gradient = function(self.vectors.x(call, self.shape))
            self._answer(call, gradient, self.shape, "the gradient")

        self._set_callback(_c.OBJECTIVE, serve)

    def set_function(
        self, kind: int, function: Callable[[Array], Array], shape: Shape, what: str
    ) -> None:
        """Sets a callback that maps x to an array of this shape."""
        self._set_callback(
            kind,
            lambda call: self._answer(
                call, function(self.vectors.x(call, self.shape)), shape, what
            ),
        )

    def _set_product(
        self,
        kind: int,
        function: Callable[[Array, Array], Array],
        shapes: tuple[Shape, Shape],
        what: str,
    ) -> None:
        def serve(call: Any) -> None:
            x, vector = self.vectors.x(call, self.shape), self.vectors.vector(call, shapes[0])
            self._answer(call, function(x, vector), shapes[1], what)

        self._set_callback(kind, serve)

    def set_product(self, function: Callable[[Array, Array], Array]) -> None:
        self._set_product(_c.PRODUCT, function, (self.shape, self.shape), "the Hessian's product")

    def set_hessian(self, function: Callable[[Array], Array]) -> None:
        self.set_function(_c.HESSIAN, function, (self.size**2,), "the Hessian")

    def set_jacobian_products(self, jacobian: Callable[[Array], Any], count: int) -> None:
        """`jacobian` gives something that can multiply vectors, for `count` residuals."""
        rows, what = (count,), "the Jacobian's product"
        self._set_product(
            _c.JACOBIAN_PRODUCT, lambda x, v: jacobian(x) @ v, (self.shape, rows), what
        )
        self._set_product(
            _c.TRANSPOSED_PRODUCT, lambda x, v: jacobian(x).T @ v, (rows, self.shape), what
        )

    def _set_callback(self, kind: int, serve: Serve) -> None:
        replies = self._replies(serve)
        next(replies)
        callback = _c.Callback(replies.send)
        with self.handle as solver:
            self.vectors.set_callback(solver, kind, callback, None)
            self._callbacks[kind] = callback

    def drop_callbacks(self) -> None:
        with self.handle as solver:
            while self._callbacks:
                lib.talweg_solver_set_callback(
                    solver, self._callbacks.popitem()[0], _c.Callback(), None
                )

    def _replies(self, serve: Serve) -> Generator[int, Any, None]:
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

    def _pass_on_exception(self) -> None:
        if self._raised is not None:
            try:
                raise self._raised
            finally:
                self._raised = None

    def iterate(self, to_the_end: bool = False) -> None:
        """Takes one iteration, or all. Updates `report`, and raises what a callback did."""
        with self.handle as solver:
            status = (_run if to_the_end else _iterate)(ctypes.byref(self.report), solver)
        self._pass_on_exception()
        if status == _c.NONFINITE:
            raise NotFiniteError(lib.talweg_last_error().decode(errors="replace"))
        _c.check_status(status)
