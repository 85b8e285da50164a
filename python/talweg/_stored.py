"""State in the format that it has on the device, such as q8, in the host's memory."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _c


class Stored(NamedTuple):
    """A talweg_stored. Its bytes mean the same in every release."""

    format: str
    size: int  # in values
    codes: NDArray[np.uint8]
    side: NDArray[np.uint8]

    def pointer(self) -> Any:
        """Valid while this is alive."""
        addresses = self.codes.ctypes.data, self.side.ctypes.data
        sizes = self.codes.nbytes, self.side.nbytes
        return ctypes.byref(_c.Stored(_c.encode(self.format), self.size, *addresses, *sizes))

    def copy(self) -> "Stored":
        return self._replace(codes=self.codes.copy(), side=self.side.copy())

    def decode(self) -> NDArray[np.float32]:
        values = np.empty(self.size, np.float32)
        _c.lib.talweg_decode(values.ctypes.data, self.pointer())
        return values
