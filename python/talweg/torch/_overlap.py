"""Parameters that lie on the same memory."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import overlapping_pairs


def place_of(param: torch.Tensor) -> tuple[Hashable, int]:
    """An address space, and an address in it."""
    if param.is_cpu or param.is_cuda or param.is_xpu:
        return param.device, param.data_ptr()
    # Elsewhere data_ptr() is a handle, or 0. NumPy takes no array at the address 0.
    return param.untyped_storage()._cdata, 1 + param.storage_offset() * param.itemsize


def _memory_of(param: torch.Tensor, address: int) -> NDArray[Any]:
    """An array to compare, never to read. `numpy()` would forbid resizing the storage for good."""
    interface = {
        "version": 3,
        "data": (address, True),
        "typestr": f"|V{param.itemsize}",
        "shape": tuple(param.shape),
        "strides": tuple(stride * param.itemsize for stride in param.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface) if param.numel() else [])


def waves(params: Sequence[torch.Tensor]) -> list[list[int]]:
    """Indices in turns, so that parameters on the same memory are updated one after another."""
    spaces: dict[Hashable, dict[int, NDArray[Any]]] = defaultdict(dict)
    for index, param in enumerate(params):
        space, address = place_of(param)
        spaces[space][index] = _memory_of(param, address)
    turns = [0] * len(params)
    for arrays in spaces.values():
        indices = list(arrays)
        for earlier, later in sorted(overlapping_pairs(list(arrays.values()))):
            turns[indices[later]] = max(turns[indices[later]], turns[indices[earlier]] + 1)
    return [[i for i, own in enumerate(turns) if own == turn] for turn in range(max(turns) + 1)]
