"""Copies between the host and whichever device PyTorch keeps a tensor on."""

import math
from collections.abc import Iterable, Iterator

import torch

from ._private import is_traced

# PyTorch gathers a strided tensor on its device before it copies it. This bounds that memory.
CHUNK_BYTES = 16 << 20
# The kinds of device that copy to and from pinned memory while the host goes on.
ASYNCHRONOUS = {"cuda", "xpu"}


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
