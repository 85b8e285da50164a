"""An engine's state in memory that Python owns, so that arrays can lie on it and outlive it."""

import ctypes
import mmap
import weakref
from typing import Any, NamedTuple

import numpy as np

from . import _c
from ._c import encode, lib
from ._engine import Engine, Tensor
from ._stored import Stored


class Part:
    """Some bytes of a slab. An array that NumPy makes of it keeps it alive.

    Its pages go back to the system with it, so keep it for as long as the engine has its tensor.
    """

    def __init__(self, slab: mmap.mmap, start: int, address: int, size: int) -> None:
        self.__array_interface__ = {"data": (address, False), "typestr": "|u1", "shape": (size,)}
        first = address - start + -address % mmap.PAGESIZE
        length = (address - start + size - first) // mmap.PAGESIZE * mmap.PAGESIZE
        self._slab = slab
        if length > 0 and hasattr(mmap, "MADV_DONTNEED"):
            weakref.finalize(self, slab.madvise, mmap.MADV_DONTNEED, first, length).atexit = False


class Location(NamedTuple):
    format: str
    size: int  # in values
    codes: Part | None
    side: Part | None

    def stored(self) -> Stored:
        """With arrays of its own, on the same memory as every other's."""
        codes, side = np.asarray(self.codes or [], np.uint8), np.asarray(self.side or [], np.uint8)
        return Stored(self.format, self.size, codes, side)


class Slabs:
    """The allocator of an engine that has no tensors yet."""

    def __init__(self, engine: Engine) -> None:
        slabs: dict[int, mmap.mmap] = {}  # by address

        def allocate(size: int, _: object) -> int | None:
            try:
                slab = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
            except OSError:
                return None
            address = ctypes.addressof(ctypes.c_char.from_buffer(slab))
            slabs[address] = slab
            return address

        def release(address: int, _: object) -> None:
            del slabs[address]

        self.engine, self._slabs = engine, slabs
        self._parts = weakref.WeakValueDictionary[int, Part]()
        allocator = _c.Allocator(_c.Allocate(allocate), _c.Release(release))
        with engine.handle as opt:
            engine.handle.needs.append(allocator)
            lib.talweg_set_allocator(opt, ctypes.byref(allocator))

    def _part(self, slab: int, address: int, size: int) -> Part | None:
        if not size:
            return None
        if not (part := self._parts.get(address)):
            part = self._parts[address] = Part(self._slabs[slab], slab, address, size)
        return part

    def _find(self, tensor: Tensor, role: str) -> tuple[Any, int] | None:
        found, slab = _c.Stored(), _c.pointer()
        with self.engine.handle:
            lib.talweg_locate(ctypes.byref(found), ctypes.byref(slab), tensor, encode(role))
        return None if found.count and not slab else (found, slab.value or 0)

    def holds(self, tensor: Tensor, role: str) -> bool:
        """False for a role that only `Engine.read` can work out."""
        return self._find(tensor, role) is not None

    def locate(self, tensor: Tensor, role: str) -> Location | None:
        """None unless a slab `holds` the role."""
        if not (place := self._find(tensor, role)):
            return None
        found, slab = place
        codes = self._part(slab, found.codes, found.code_bytes)
        side = self._part(slab, found.side, found.side_bytes)
        return Location(found.format.decode(), found.count, codes, side)
