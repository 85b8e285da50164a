"""PyTorch's tensors as host memory that an engine can borrow."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import overlapping_pairs
from .._engine import FORMATS, Engine, Lent, Tensor
from .._errors import InvalidError
from ._transfer import Stages, Staging, download, upload

DTYPES = {getattr(torch, name): stored for name, stored in FORMATS.items()}


def check(tensor: torch.Tensor, what: str, offload: bool) -> None:
    if tensor.is_meta:
        raise InvalidError(f"{what} is on meta, and has no values; load the model's weights first")
    if not tensor.is_cpu and not offload:
        raise InvalidError(
            f"{what} is on {tensor.device}, whose memory OpenCL cannot share; give offload=True to "
            "step it on the host, which saves that device's memory and costs time"
        )
    if tensor.dtype not in DTYPES:
        raise InvalidError(f"{what} is {tensor.dtype}; Talweg takes float32, bfloat16 and float16")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise InvalidError(
            f"{what} is a {type(tensor).__name__}, whose values are not plain memory; "
            "give ordinary tensors, or use torch.optim"
        )


def check_param(param: torch.Tensor, name: str, offload: bool) -> None:
    check(param, name, offload)
    if param.layout is not torch.strided:
        raise InvalidError(f"{name} has the layout {param.layout}; make it dense")
    if _repeats_elements(param):
        raise InvalidError(f"elements of {name} share memory, as after expand(); clone() it")
    if param.numel() and param.untyped_storage().nbytes() < _extent(param):
        raise InvalidError(f"the memory of {name} has been freed or cut short")


def check_grad(grad: torch.Tensor, shape: torch.Size, name: str, offload: bool) -> None:
    """For every step, since assigning to `.data` gets past PyTorch's own checks."""
    if grad.shape != shape:
        raise InvalidError(
            f"{name} has the shape {tuple(shape)} and its gradient {tuple(grad.shape)}; "
            "run the backward pass again after resizing a parameter"
        )
    if not grad.is_cpu or type(grad) is not torch.Tensor:
        check(grad, f"the gradient of {name}", offload)


def _extent(tensor: torch.Tensor) -> int:
    """The bytes of its storage up to the end of its last element."""
    reach = sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return int((tensor.storage_offset() + reach + 1) * tensor.itemsize)


def _repeats_elements(tensor: torch.Tensor) -> bool:
    if tensor.is_contiguous():
        return False
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            places = torch.arange(_extent(tensor) // tensor.itemsize, device="cpu")
            distinct = places.as_strided(tensor.shape, tensor.stride()).unique()
            return bool(distinct.numel() < tensor.numel())
        reach += (size - 1) * stride
    return False


def can_take(target: torch.Tensor, values: torch.Tensor) -> bool:
    """Whether a copy in place loses nothing."""
    alike = all(
        getattr(target, key) == getattr(values, key) for key in ("shape", "dtype", "layout")
    )
    return alike and not _repeats_elements(target)


def plain_copy(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Its values, in order, in new memory of the host."""
    return download(tensor, torch.empty(tensor.shape, dtype=dtype, device="cpu"))


def _plain(
    tensor: torch.Tensor, staging: Staging, rows: torch.Tensor | None = None
) -> torch.Tensor:
    """The tensor itself if the host's memory holds its values in order, and else a copy.

    Autograd can return a gradient that is negated by a flag, or zeros that have no memory.
    """
    if tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg() and tensor.data_ptr():
        return tensor
    if tensor.numel() and not tensor._is_zerotensor() and not tensor.untyped_storage().nbytes():
        raise InvalidError("the memory of a parameter or its gradient has been freed")
    return plain_copy(tensor, tensor.dtype) if tensor.is_cpu else staging.fetch(tensor, rows)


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


class Batch:
    """The tensors of one step. Only what is not plain memory of the host is copied."""

    def __init__(self) -> None:
        self._lent: list[Lent] = []
        self._kept: list[torch.Tensor] = []
        self._copied: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]] = []
        self._to_zero: list[torch.Tensor] = []

    def add(
        self, tensor: Tensor, param: torch.Tensor, stages: Stages, sparse: bool, zero_grad: bool
    ) -> None:
        grad = param.grad
        assert grad is not None
        travelling = None  # the rows that leave the parameter's device, if not all do
        if not sparse:
            dense = grad if grad.layout is torch.strided else grad.cpu().to_dense()
            given = _plain(dense, stages.grad)
            rows: tuple[int, ...] = ()
        elif grad.is_sparse and grad.sparse_dim() == 1:
            given = _plain(grad._values(), stages.grad)
            indices = plain_copy(grad._indices()[0], torch.int32)
            self._kept.append(indices)
            rows = indices.data_ptr(), len(indices)
            if not param.is_cpu:  # the step itself reports an index that is out of range
                travelling = indices[(indices >= 0) & (indices < len(param))].unique().long()
        else:
            raise InvalidError(
                "a sparse group needs gradients that are sparse in their rows, as those of "
                "Embedding(sparse=True) are; give dense ones to a dense optimizer, such as Adam"
            )
        if zero_grad and given is not grad:
            self._to_zero.append(grad)
        values = _plain(param, stages.param, travelling)
        if values is not param:
            self._copied.append((values, param, travelling))
        self._kept.append(given)
        self._lent.append(Lent(tensor, values.data_ptr(), given.data_ptr(), *rows))

    def step(self, engine: Engine) -> None:
        engine.step_host(self._lent)
        for values, param, rows in self._copied:
            upload(values, param, rows)
        for grad in self._to_zero:
            grad.zero_()
