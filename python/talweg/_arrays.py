"""Facts about NumPy's, PyOpenCL's and plain device arrays. None of this imports PyOpenCL."""

import math
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from . import _c
from ._device import Device, DeviceLike, as_device, for_host
from ._errors import InvalidError

Array: TypeAlias = Any  # a numpy.ndarray, a pyopencl.array.Array or a DeviceArray


@dataclass(frozen=True)
class DeviceArray:
    """A row-major array in an OpenCL buffer that belongs to another library.

    Attributes:
        buffer: The `cl_mem`, as an integer.
        offset: Where the array starts, in elements.
        shape: Its sizes.
        dtype: "float32", "float16" or "bfloat16", or "int32" for row indices.
        owner: An object that Talweg holds for as long as it uses the buffer, so that a memory pool
            does not hand the buffer out again.
    """

    buffer: int
    offset: int
    shape: tuple[int, ...]
    dtype: str
    owner: object = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        if not isinstance(self.dtype, str):
            object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        if not isinstance(self.buffer, int | None):
            raise InvalidError(f"the buffer is {self.buffer!r}; give its cl_mem as an int")
        if min((self.offset, *self.shape)) < 0 or (self.size and not self.buffer):
            raise InvalidError(f"{self} needs a buffer, and an offset and sizes of 0 or more")

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


def is_on_device(array: object) -> bool:
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(array, module.Array)


def device_for(array: Array, device: DeviceLike) -> Device:
    """The device that was asked for, or else the one that is nearest to the array."""
    if device is None and isinstance(array, DeviceArray):
        raise InvalidError("a DeviceArray has no queue; give device=Device.from_queue(handle)")
    if device is not None or not is_on_device(array):
        return for_host(device)
    if array.queue is None:
        raise InvalidError("the array has no queue; give one as device=queue")
    return as_device(array.queue)


def view_of(array: Array, what: str) -> Any:
    """The talweg_view of a PyOpenCL array or a DeviceArray."""
    if isinstance(array, DeviceArray):
        return _c.View(array.buffer, array.offset)
    if not array.flags.c_contiguous or array.offset % array.dtype.itemsize:
        raise InvalidError(f"{what} is not C-contiguous and aligned, so it cannot be used in place")
    if array.size == 0:
        return _c.View()
    if not hasattr(array.base_data, "get_info"):
        raise InvalidError(f"{what} is in shared virtual memory; allocate it as a buffer")
    return _c.View(array.base_data.int_ptr, array.offset // array.dtype.itemsize)


def overlapping_pairs(arrays: Sequence[NDArray[Any]]) -> Iterator[tuple[int, int]]:
    """The indices of arrays that share an element, the lower first."""
    open_spans: list[tuple[int, int]] = []
    for (begin, end), i in sorted((byte_bounds(array), i) for i, array in enumerate(arrays)):
        open_spans = [(reach, j) for reach, j in open_spans if reach > begin]
        for _, j in open_spans:
            if np.shares_memory(arrays[i], arrays[j]):
                yield min(i, j), max(i, j)
        open_spans.append((end, i))


class Span(NamedTuple):
    begin: int
    end: int
    arrays: dict[str, NDArray[Any]]


class AddressMap:
    """Arrays by where they lie, so that a new one need only be compared with its neighbours."""

    def __init__(self) -> None:
        self._spans: list[Span] = []  # disjoint, and in order

    def _touching(self, begin: int, end: int) -> slice:
        first = bisect_right(self._spans, begin, key=lambda span: span.end)
        return slice(first, bisect_left(self._spans, end, first, key=lambda span: span.begin))

    def near(self, array: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Includes every array that shares an element with this one."""
        spans = self._spans[self._touching(*byte_bounds(array))]
        return {name: other for span in spans for name, other in span.arrays.items()}

    def add(self, name: str, array: NDArray[Any]) -> None:
        if array.size:
            begin, end = byte_bounds(array)
            touching = self._touching(begin, end)
            for span in self._spans[touching]:
                begin, end = min(begin, span.begin), max(end, span.end)
            self._spans[touching] = [Span(begin, end, {**self.near(array), name: array})]

    def discard(self, name: str, array: NDArray[Any]) -> None:
        touching = self._touching(*byte_bounds(array))
        for span in self._spans[touching]:
            span.arrays.pop(name, None)
        self._spans[touching] = [span for span in self._spans[touching] if span.arrays]
