"""Models of which torch.distributed has given each rank a share."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._private import is_flattened_by_fsdp, set_shard, shard_of


def is_fsdp_shard(param: torch.Tensor) -> bool:
    return is_flattened_by_fsdp(param) and torch.distributed.get_world_size() > 1


def is_dtensor(tensor: torch.Tensor) -> bool:
    """Importing DTensor takes a second, and there can be none until someone has."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local_of(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's shard of a DTensor, and any other tensor as it is."""
    return shard_of(tensor) if type(tensor) is not torch.Tensor and is_dtensor(tensor) else tensor


def with_local(tensor: torch.Tensor, local: torch.Tensor) -> torch.Tensor:
    """The inverse of `local_of`: a shard that has the same place in the whole."""
    if not is_dtensor(tensor):
        return local
    whole = torch.empty_like(tensor, dtype=local.dtype, device="cpu")
    set_shard(whole, local)
    return whole


def is_distributed(params: Iterable[torch.Tensor]) -> bool:
    """DistributedDataParallel leaves no mark on its parameters, so any other process counts."""
    dist = torch.distributed
    if not (dist.is_available() and dist.is_initialized()):
        return False
    return dist.get_world_size() > 1 or any(
        is_dtensor(param) or is_flattened_by_fsdp(param) for param in params
    )


def placed_as(param: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Tensor parallelism can leave a gradient as partial sums, or cut another way."""
    if is_dtensor(param) and is_dtensor(tensor) and tensor.placements != param.placements:
        return tensor.redistribute(placements=param.placements)
    return tensor


def cuts_of(param: torch.Tensor) -> tuple[int, ...]:
    """The axes of its mesh along which other ranks hold other parts of it."""
    return tuple(
        axis
        for axis, placement in enumerate(param.placements if is_dtensor(param) else ())
        if not placement.is_replicate() and param.device_mesh.size(axis) > 1
    )


class ShardedSums:
    """Adds up the sums of all ranks' shards, and counts what several ranks hold only once."""

    def __init__(self, params: Sequence[torch.Tensor]) -> None:
        """The parameters are in the order of the engine's tensors."""
        self._indices: dict[tuple[Any, tuple[int, ...]], list[int]] = defaultdict(list)
        for index, param in enumerate(params):
            cuts = cuts_of(param)
            self._indices[param.device_mesh if cuts else None, cuts].append(index)

    def __call__(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        totals = np.zeros(rows.shape[1])
        for (mesh, cuts), indices in self._indices.items():
            part = torch.from_numpy(rows[indices].sum(0)).to(mesh.device_type if cuts else "cpu")
            for axis in cuts:
                torch.distributed.all_reduce(part, group=mesh.get_group(axis))
            totals += part.numpy(force=True)
        return totals
