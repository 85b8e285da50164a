"""The arrays of `talweg.fit`, as rows: one for each fit, or one for all."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from . import _c
from ._arrays import Array, DeviceArray, is_on_device, view_of
from ._device import Device
from ._errors import InvalidError

Shape = tuple[int, ...]


def lies_on_device(array: object) -> bool:
    return isinstance(array, DeviceArray) or is_on_device(array)


def as_array(values: Any, what: str) -> Array:
    """An array of real numbers, without a copy."""
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        values = np.ma.stack(values)  # np.asanyarray would drop the masks
    array = values if lies_on_device(values) else np.asanyarray(values)
    if array.dtype == "bfloat16" or np.dtype(array.dtype).kind not in "biuf":
        raise InvalidError(f"{what} has the dtype {array.dtype}; give real numbers")
    return array


@dataclass(frozen=True)
class Layout:
    """What all the inputs of one call have in common."""

    leading: Shape  # the shape of the fits
    dtype: np.dtype[Any]
    device: Device


def fetch(array: Array, device: Device) -> NDArray[Any]:
    """The array in host memory. One on the device may be a slice, such as y[:, 0]."""
    if not lies_on_device(array):
        return cast(NDArray[Any], array)
    dtype = np.dtype(array.dtype)
    if array.size == 0:
        return np.empty(array.shape, dtype)

    def read(queue: int, buffer: int, offset: int, count: int) -> NDArray[Any]:
        out = np.empty(count, dtype)
        address = out.ctypes.data
        _c.lib.clEnqueueReadBuffer(queue, buffer, True, offset, out.nbytes, address, 0, None, None)
        return out

    if isinstance(array, DeviceArray):
        offset = array.offset * dtype.itemsize
        return read(device.queue, array.buffer, offset, array.size).reshape(array.shape)
    array.finish()
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    span = read(
        array.queue.int_ptr if array.queue else device.queue,
        array.base_data.int_ptr,
        array.offset - before,
        sum(map(abs, reaches)) // dtype.itemsize + 1,
    )
    return as_strided(span[before // dtype.itemsize :], array.shape, array.strides)


def rows_of(array: NDArray[Any], axes: int, begin: int, end: int) -> NDArray[Any]:
    """Some rows of an array whose first `axes` count as one. It copies no others."""
    leading = array.shape[:axes]
    steps = [(n, stride) for n, stride in zip(leading, array.strides, strict=False) if n > 1]
    if all(outer == n * inner for (_, outer), (n, inner) in itertools.pairwise(steps)):
        return array.reshape(math.prod(leading), *array.shape[axes:])[begin:end]
    return array[np.unravel_index(np.arange(begin, end), leading)]


class Input:
    """One talweg_fit_array. Its row is made of `parts`, each of which has the shape `inner`.

    Parts are converted and joined for a block of fits at a time, so that they may be larger than
    the host's memory. One that is in the right form already is used where it lies.
    """

    def __init__(self, parts: dict[str, Any], inner: Shape, layout: Layout) -> None:
        self._layout, self._inner = layout, inner
        arrays = {what: as_array(part, what) for what, part in parts.items()}
        full = (*layout.leading, *inner)
        for what, array in arrays.items():
            if not broadcasts(array.shape, full):
                raise InvalidError(f"{what} has the shape {array.shape}, and needs {full}")
        self.shared = all(
            math.prod(array.shape[: max(len(array.shape) - len(inner), 0)]) == 1
            for array in arrays.values()
        )
        self.length = len(parts) * math.prod(inner)
        shape = (*(1 for _ in layout.leading), *inner) if self.shared else full

        (what, first), *others = arrays.items()
        self._view, self._parts = None, []
        if not others and self._is_usable_on_device(first, math.prod(shape)):
            self._view = view_of(first, what)
        else:
            self._parts = [
                broadcast(fetch(array, layout.device), shape) for array in arrays.values()
            ]
        self._block: NDArray[Any] | None = None

    def _is_usable_on_device(self, array: Array, size: int) -> bool:
        if not lies_on_device(array) or array.size != size or array.dtype != self._layout.dtype:
            return False
        if isinstance(array, DeviceArray):
            return True
        array.finish()
        return bool(array.flags.c_contiguous)

    def block(self, begin: int, end: int) -> Any:
        """The talweg_fit_array of these fits, which is valid until the next call."""
        if self.shared:
            begin, end = 0, 1
        if self._view is not None:
            view = _c.View(self._view.buffer, self._view.offset + begin * self.length)
            return _c.FitArray(None, view, self.shared)
        dtype, axes = self._layout.dtype, len(self._layout.leading)
        parts = [without_mask(rows_of(part, axes, begin, end), dtype) for part in self._parts]
        if len(parts) == 1:
            self._block = np.require(parts[0], dtype, ["C", "A"])
        else:
            self._block = np.empty((end - begin, len(parts), *self._inner), dtype)
            for i, part in enumerate(parts):
                self._block[:, i] = part
        return _c.FitArray(self._block.ctypes.data, _c.View(), self.shared)


def broadcasts(shape: Shape, full: Sequence[int]) -> bool:
    pairs = zip(reversed(shape), reversed(full), strict=False)
    return len(shape) <= len(full) and all(size in (1, wanted) for size, wanted in pairs)


def broadcast(array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """As NumPy's, but it keeps a mask."""
    data = np.broadcast_to(array, shape)
    if not np.ma.is_masked(array):
        return data
    return np.ma.MaskedArray(data, np.broadcast_to(np.ma.getmask(array), shape))


def without_mask(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.ma.filled(array.astype(dtype), np.nan) if np.ma.isMaskedArray(array) else array
