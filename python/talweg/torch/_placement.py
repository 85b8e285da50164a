"""Reaching a tensor's values where PyTorch has placed them: on a device, or spread over ranks."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._private import is_flattened_by_fsdp, is_traced, set_shard, shard_of

# PyTorch gathers a strided tensor on its device before it copies it. This bounds that memory.
CHUNK_BYTES = 16 << 20
# The kinds of device that copy to and from pinned memory while the host goes on.
ASYNCHRONOUS = {"cuda", "xpu"}
_PLAIN = {torch.Tensor, torch.nn.Parameter, type(None)}


# Copies to and from the host


def _chunks(tensor: torch.Tensor, host: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Matching views of the two. Those of a contiguous `host` are contiguous."""
    size = host.numel() * max(host.itemsize, tensor.itemsize)
    if tensor.is_cpu or size <= CHUNK_BYTES:
        yield tensor, host
        return
    axis, length = next(pair for pair in enumerate(host.shape) if pair[1] > 1)
    stride = max(1, CHUNK_BYTES * length // size)
    for start in range(0, length, stride):
        part = axis, start, min(stride, length - start)
        yield from _chunks(tensor.narrow(*part), host.narrow(*part))


def _row_chunks(rows: torch.Tensor, host: torch.Tensor) -> tuple[torch.Tensor, ...]:
    row_bytes = math.prod(host.shape[1:]) * host.itemsize + rows.itemsize
    chunks: tuple[torch.Tensor, ...] = rows.split(max(1, CHUNK_BYTES // row_bytes))
    return chunks


def _download(tensor: torch.Tensor, host: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    for source, target in _chunks(tensor.detach(), host):
        # A traced tensor has values only once it is moved.
        target.copy_(source.cpu() if is_traced(source) else source, non_blocking=non_blocking)
    return host


def plain_copy(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Its values, in order, in new memory of the host."""
    return _download(tensor, torch.empty(tensor.shape, dtype=dtype, device="cpu"))


def upload(host: torch.Tensor, tensor: torch.Tensor, rows: torch.Tensor | None = None) -> None:
    """Starts to write all of `tensor`, or the distinct `rows`. See `wait_for`."""
    if rows is None:
        for target, source in _chunks(tensor, host):
            target.copy_(source, non_blocking=tensor.device.type in ASYNCHRONOUS)
    else:
        for chunk in _row_chunks(rows, host):
            tensor[chunk.to(tensor.device)] = host[chunk].to(tensor.device)


def wait_for(tensors: Iterable[torch.Tensor]) -> None:
    """Waits once for each device of these tensors, until its copies have arrived."""
    for device in {tensor.device for tensor in tensors}:
        if device.type in ASYNCHRONOUS:
            torch.accelerator.synchronize(device)


class Staging:
    """Host memory for a tensor that lives elsewhere, kept so that no step has to page in more.

    Its values count for one step only. A write through `.data` leaves no trace on the device, so
    nothing but fetching the weights again is sure to see it.
    """

    def __init__(self) -> None:
        self._host: torch.Tensor | None = None

    def fetch(self, tensor: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Tensor:
        """Starts to copy all of `tensor`, or its `rows` alone. See `wait_for`."""
        host, pinned = self._host, tensor.device.type in ASYNCHRONOUS
        if host is None or host.shape != tensor.shape or host.dtype != tensor.dtype:
            with torch.inference_mode(False):  # or no step outside that mode could write it
                host = self._host = torch.empty(
                    tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=pinned
                )
        if rows is None:
            return _download(tensor, host, non_blocking=pinned)
        for chunk in _row_chunks(rows, host):
            host[chunk] = tensor[chunk.to(tensor.device)].cpu()
        return host


# Shards


def is_fsdp_shard(param: torch.Tensor) -> bool:
    return is_flattened_by_fsdp(param) and torch.distributed.get_world_size() > 1


def is_dtensor(tensor: torch.Tensor) -> bool:
    """Importing DTensor takes a second, and there can be none until someone has."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local_of(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's shard of a DTensor, and any other tensor as it is."""
    return tensor if type(tensor) in _PLAIN or not is_dtensor(tensor) else shard_of(tensor)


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

    def __init__(self, params: Mapping[str, torch.Tensor]) -> None:
        """The parameters are by name, in the order of the engine's tensors.

        That order can differ between ranks, so the sums go in the order of the names.
        """
        self._indices: dict[tuple[Any, tuple[int, ...]], list[int]] = defaultdict(list)
        for name, index in sorted(zip(params, range(len(params)), strict=True)):
            cuts = cuts_of(params[name])
            self._indices[params[name].device_mesh if cuts else None, cuts].append(index)

    def of_tensors(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """From a row of sums for each shard, one for each whole tensor."""
        wholes = rows.copy()
        for (mesh, cuts), indices in self._indices.items():
            part = torch.from_numpy(rows[indices]).to(mesh.device_type if cuts else "cpu")
            for axis in cuts:
                torch.distributed.all_reduce(part, group=mesh.get_group(axis))
            wholes[indices] = part.numpy(force=True)
        return wholes

    def of_model(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """From the same, one row for the whole model, with the same bits on every rank."""
        wholes = self.of_tensors(rows)
        totals: NDArray[np.float64] = wholes[list(chain(*self._indices.values()))].sum(0)
        return totals
