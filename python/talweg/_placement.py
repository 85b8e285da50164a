"""An optimizer's parameters, and how NumPy's reach the engine: on loan for each call."""

import ctypes
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import AddressMap, Array, DeviceArray, is_on_device, overlapping_pairs
from ._c import NEW_ROW
from ._engine import FORMATS, Engine, Lent, Tensor, table_of
from ._errors import InvalidError


class Rows(NamedTuple):
    """The gradient of an array in a group with sparse=true.

    Attributes:
        indices: Row indices, which may repeat. On the device, they must be int32.
        values: One row of the gradient for each index.
    """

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
    is_buffer: bool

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


def row_numbers(rows: ArrayLike, count: int) -> NDArray[np.int32]:
    """Numbers of `count` rows and NEW_ROW as they are, and a mask as the rows that it keeps."""
    given = np.asarray(rows)
    if given.dtype == bool and given.shape == (count,):
        return np.flatnonzero(given).astype(np.int32)
    if given.ndim != 1 or (
        given.size
        and (given.dtype.kind not in "iu" or given.min() < NEW_ROW or given.max() >= count)
    ):
        raise InvalidError(
            f"rows must be {count} booleans, or integers in [0, {count}) and talweg.NEW_ROW"
        )
    return np.ascontiguousarray(given, np.int32)


Gradients = Mapping[Parameter, Array]  # or Rows
CODES = {"f32": "f", "f16": "e"}  # of the formats that NumPy has dtypes for


def _as_they_lie(parameters: Sequence[Parameter], grads: Gradients) -> list[tuple[int, ...]] | None:
    """A loan in which no array needs a copy, a conversion or an error message."""
    lent: list[tuple[int, ...]] = []
    address, first_byte = ctypes.addressof, ctypes.c_char.from_buffer
    try:  # from_buffer is the quickest way to an address, and takes only what we can use as it is
        for parameter in parameters:
            array, grad = parameter.array, grads.get(parameter)
            if (array.shape, array.dtype) != parameter.layout or parameter.sparse:
                return None
            if grad is not None and (
                type(grad) is not np.ndarray
                or (grad.shape, grad.dtype.char) != (array.shape, CODES.get(parameter.grad_format))
                or not grad.dtype.isnative
            ):
                return None
            given = 0 if grad is None else address(first_byte(grad))
            lent.append((parameter.tensor, address(first_byte(array)), given, 0, 0))
    except (TypeError, ValueError, BufferError):
        return None
    return lent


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

    def detach(self, parameter: Parameter) -> None:
        self._attached.discard(parameter.name, parameter.array)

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
        direct = _as_they_lie(parameters, {})
        memory = nullcontext(direct) if direct else self._addresses(parameters, {})
        with memory as lent, self.engine.loan(lent):
            yield

    def step(self, parameters: Sequence[Parameter], grads: Gradients) -> None:
        if lent := _as_they_lie(parameters, grads):
            self.engine.step_host(table_of(lent))
        else:
            with self._with_gradients(parameters, grads) as staged:
                self.engine.step_host(table_of(staged))
        self.engine.wait()

    def ascend(self, parameters: Sequence[Parameter], grads: Gradients, radius: float) -> None:
        with self._with_gradients(parameters, grads) as lent, self.engine.loan(lent):
            self.engine.ascend(radius)

    @contextmanager
    def _with_gradients(
        self, parameters: Sequence[Parameter], grads: Gradients
    ) -> Iterator[list[Lent]]:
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
            yield lent
        for parameter, grad in zeroed.items():
            if grad is not staged[parameter][0]:
                grad.fill(0)

    @staticmethod
    def _stage(parameter: Parameter, grad: Array | Rows) -> list[Array]:
        parts = [grad.values, grad.indices] if isinstance(grad, Rows) else [grad]
        if any(is_on_device(part) or isinstance(part, DeviceArray) for part in parts):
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
