"""Which of PyTorch's tensors a step can take."""

from typing import Any

import torch

from .._errors import InvalidError
from .._rules import Rule
from ._layout import DTYPES, Layout
from ._sharding import cuts_of, local_of


class UnsupportedError(InvalidError, RuntimeError):
    """A step cannot take a tensor. PyTorch's steps raise RuntimeError for that."""


def check_device(tensor: torch.Tensor, what: str, offload: bool) -> None:
    if not (tensor.is_cpu or tensor.is_meta or offload):
        raise UnsupportedError(
            f"{what} is on {tensor.device}, whose memory OpenCL cannot share; give offload=True to "
            "step it on the host, which saves that device's memory and costs time"
        )


def has_values(tensor: torch.Tensor) -> bool:
    """Whether the engine could hold state for it."""
    return not tensor.is_meta and tensor.dtype in DTYPES


def check(tensor: torch.Tensor, what: str, offload: bool) -> None:
    if tensor.is_meta:
        raise UnsupportedError(
            f"{what} is on meta, and has no values; load the model's weights first"
        )
    check_device(tensor, what, offload)
    if tensor.dtype not in DTYPES:
        raise UnsupportedError(
            f"{what} is {tensor.dtype}; Talweg takes float32, bfloat16, float16 and complex64"
        )
    kind = type(local_of(tensor))
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise UnsupportedError(
            f"{what} is a {kind.__name__}, whose values are not plain memory; "
            "give ordinary tensors, or use torch.optim"
        )


def check_param(param: torch.Tensor, name: str, offload: bool) -> None:
    check(param, name, offload)
    local = local_of(param)
    if local.layout is not torch.strided:
        raise UnsupportedError(f"{name} has the layout {local.layout}; make it dense")
    if _repeats_elements(local):
        raise UnsupportedError(f"elements of {name} share memory, as after expand(); clone() it")
    if local.numel() and local.untyped_storage().nbytes() < _extent(local):
        raise UnsupportedError(f"the memory of {name} has been freed or cut short")


def check_rule(param: torch.Tensor, name: str, rule: Rule) -> None:
    if param.is_complex() and not rule.ignores_order:
        raise UnsupportedError(
            f"{rule.name} does not support complex parameters, such as {name}; "
            'put it in a group with "rule": "adamw"'
        )
    if cuts_of(param) and not rule.takes_shards:
        raise UnsupportedError(
            f"{rule.name} needs whole tensors, and this rank has only a shard of {name}; "
            'put it in a group with "rule": "adamw", or replicate it'
        )


def check_grad(param: torch.Tensor, grad: torch.Tensor, name: str, offload: bool) -> None:
    """Assigning to `.data` gets past PyTorch's own checks."""
    if grad.shape != param.shape:
        raise UnsupportedError(
            f"{name} has the shape {tuple(param.shape)} and its gradient {tuple(grad.shape)}; "
            "run the backward pass again after resizing a parameter"
        )
    check(grad, f"the gradient of {name}", offload)
    if grad.is_complex() != param.is_complex():
        raise UnsupportedError(
            f"{name} is {param.dtype} and its gradient {grad.dtype}; convert one"
        )


def check_foreseen(param: torch.Tensor, layout: Layout, name: str) -> None:
    """For a step that began before this gradient was there."""
    grad = param.grad
    axes = grad.sparse_dim() if grad.is_sparse else layout.sparse_dim
    same = (param.shape, param.dtype, grad.dtype) == (layout.shape, layout.dtype, layout.grad_dtype)
    if not same or layout.sparse_dim not in (None, axes):
        raise UnsupportedError(
            f"in_backward=True expected another shape, dtype or number of sparse axes of {name} "
            "or its gradient; turn in_backward off"
        )


def _wants_graph(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_wants_graph, value))
    return bool(torch.is_tensor(value) and value.requires_grad)


def check_no_graph(inputs: list[object], name: str) -> None:
    """For the inputs of a step under differentiable=True."""
    if _wants_graph(inputs):
        raise UnsupportedError(
            f"autograd cannot see through Talweg's step of {name}; use torch.optim for "
            "differentiable=True"
        )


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
