"""PyTorch's tensors as host memory that an engine can borrow."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import overlapping_pairs
from .._engine import FORMATS, Engine, Lent, Tensor
from .._errors import InvalidError

DTYPES = {getattr(torch, name): stored for name, stored in FORMATS.items()}


def check(tensor: torch.Tensor, what: str) -> None:
    if not tensor.is_cpu:
        raise InvalidError(
            f"{what} is on {tensor.device}, and OpenCL cannot share memory with "
            f"{tensor.device.type.upper()}; keep the model on the CPU, or use torch.optim"
        )
    if tensor.dtype not in DTYPES:
        raise InvalidError(f"{what} is {tensor.dtype}; Talweg takes float32, bfloat16 and float16")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise InvalidError(
            f"{what} is a {type(tensor).__name__}, whose values are not plain memory; "
            "give ordinary tensors, or use torch.optim"
        )


def check_param(param: torch.Tensor, name: str) -> None:
    check(param, name)
    if param.layout is not torch.strided:
        raise InvalidError(f"{name} has the layout {param.layout}; make it dense")
    if _repeats_elements(param):
        raise InvalidError(f"elements of {name} share memory, as after expand(); clone() it")
    if param.numel() and param.untyped_storage().nbytes() < _extent(param):
        raise InvalidError(f"the memory of {name} has been freed or cut short")


def check_grad(grad: torch.Tensor, param: torch.Tensor, name: str) -> None:
    """For every step, since assigning to `.data` gets past PyTorch's own checks."""
    if grad.shape != param.shape:
        raise InvalidError(
            f"{name} has the shape {tuple(param.shape)} and its gradient {tuple(grad.shape)}; "
            "run the backward pass again after resizing a parameter"
        )
    if not grad.is_cpu or type(grad) is not torch.Tensor:
        check(grad, f"the gradient of {name}")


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
            places = torch.arange(_extent(tensor) // tensor.itemsize)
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
    return torch.empty(tensor.shape, dtype=dtype, device="cpu").copy_(tensor.detach())


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself if its memory holds its values in order, and else a copy.

    Autograd can return a gradient that is negated by a flag, or zeros that have no memory.
    """
    if tensor.is_contiguous() and not tensor.is_neg() and tensor.data_ptr():
        return tensor
    if tensor.numel() and not tensor._is_zerotensor() and not tensor.untyped_storage().nbytes():
        raise InvalidError("the memory of a parameter or its gradient has been freed")
    return plain_copy(tensor, tensor.dtype)


def _memory_of(param: torch.Tensor) -> NDArray[Any]:
    """An array on the same bytes. `numpy()` would forbid resizing their storage for good."""
    interface = {
        "version": 3,
        "data": (param.data_ptr(), True),
        "typestr": f"|V{param.itemsize}",
        "shape": tuple(param.shape),
        "strides": tuple(stride * param.itemsize for stride in param.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface) if param.numel() else [])


def waves(params: Sequence[torch.Tensor]) -> list[list[int]]:
    """Indices in turns, so that parameters on the same memory are updated one after another."""
    arrays = [_memory_of(param) for param in params]
    turns = [0] * len(params)
    for earlier, later in sorted(overlapping_pairs(arrays)):
        turns[later] = max(turns[later], turns[earlier] + 1)
    return [[i for i, own in enumerate(turns) if own == turn] for turn in range(max(turns) + 1)]


class Batch:
    """The tensors of one step. Only what is not plain memory is copied."""

    def __init__(self) -> None:
        self._lent: list[Lent] = []
        self._kept: list[torch.Tensor] = []
        self._copied: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._to_zero: list[torch.Tensor] = []

    def add(self, tensor: Tensor, param: torch.Tensor, sparse: bool, zero_grad: bool) -> None:
        grad = param.grad
        assert grad is not None
        if not sparse:
            given = _plain(grad if grad.layout is torch.strided else grad.to_dense())
            rows: tuple[int, ...] = ()
        elif grad.is_sparse and grad.sparse_dim() == 1:
            given, indices = _plain(grad._values()), plain_copy(grad._indices()[0], torch.int32)
            self._kept.append(indices)
            rows = indices.data_ptr(), len(indices)
        else:
            raise InvalidError(
                "a sparse group needs gradients that are sparse in their rows, as those of "
                "Embedding(sparse=True) are; give dense ones to a dense optimizer, such as Adam"
            )
        if zero_grad and given is not grad:
            self._to_zero.append(grad)
        values = _plain(param)
        if values is not param:
            self._copied.append((param, values))
        self._kept.append(given)
        self._lent.append(Lent(tensor, values.data_ptr(), given.data_ptr(), *rows))

    def step(self, engine: Engine) -> None:
        engine.step_host(self._lent)
        for param, values in self._copied:
            param.copy_(values)
        for grad in self._to_zero:
            grad.zero_()
