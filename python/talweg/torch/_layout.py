"""Which tensors a step can take, and how a parameter's elements lie in the engine."""

import math
from typing import Any, NamedTuple

import torch

from .._engine import FORMATS
from .._errors import InvalidError
from .._rules import Rule
from ._groups import EngineGroup
from ._placement import cuts_of, local_of, plain_copy

# The engine takes a complex number as two real ones, as PyTorch's optimizers do.
DTYPES = {getattr(torch, name): stored for name, stored in FORMATS.items()}
DTYPES |= {torch.complex64: "f32", torch.complex32: "f16"}


class UnsupportedError(InvalidError, RuntimeError):
    """A step cannot take a tensor. PyTorch's steps raise RuntimeError for that."""


class Layout(NamedTuple):
    """What the engine fixes about a tensor."""

    dtype: torch.dtype
    grad_dtype: torch.dtype
    shape: torch.Size  # of this rank's shard
    order: tuple[int, ...] | None  # of its axes in memory, if that is not the usual one
    sparse_dim: int | None  # the axes that index a sparse gradient's rows

    def sizes(self) -> tuple[int, ...]:
        """The shape that the engine has."""
        sizes = [self.shape[axis] for axis in self.order] if self.order else list(self.shape)
        if self.sparse_dim is not None:
            sizes[: self.sparse_dim] = [math.prod(sizes[: self.sparse_dim])]
        return (*sizes, 2) if self.dtype.is_complex else tuple(sizes)

    def formats(self) -> str:
        return f"param_dtype={DTYPES[self.dtype]} grad_dtype={DTYPES[self.grad_dtype]}"

    def holds_state_of(self, other: "Layout") -> bool:
        """Whether the two differ at most in their formats."""
        return self[2:] == other[2:] and self.dtype.is_complex == other.dtype.is_complex

    def view(self, tensor: torch.Tensor) -> torch.Tensor:
        """A tensor of the parameter's shape, with its elements in the engine's order."""
        local = local_of(tensor)
        return local.permute(self.order) if self.order else local

    def pack(self, tensor: torch.Tensor) -> torch.Tensor:
        """The same, in new memory of the host, which the engine may be lent."""
        return plain_copy(self.view(tensor), self.dtype)


def _order_of(local: torch.Tensor) -> tuple[int, ...] | None:
    if local.layout is not torch.strided or local.is_contiguous():
        return None
    order = tuple(sorted(range(local.ndim), key=local.stride, reverse=True))
    return order if local.permute(order).is_contiguous() else None


def _grad_dtype_of(param: torch.Tensor) -> torch.dtype:
    """That which autograd will give it. PyTorch 2.10 let users choose."""
    return (getattr(param, "grad_dtype", None) if param.is_leaf else None) or param.dtype


def layout_of(
    param: torch.Tensor,
    grad: torch.Tensor | None,
    group: EngineGroup,
    old: Layout | None,
    was_dense: bool,
) -> Layout:
    """Without a gradient, what that decides stays as in `old`."""
    local, always_sparse = local_of(param), group.options.get("sparse")
    sparse_dim = old.sparse_dim if old else None
    if grad is not None:
        sparse_dim = grad.sparse_dim() if grad.is_sparse else None
    if sparse_dim is not None and not always_sparse and (was_dense or not group.can_skip_rows()):
        sparse_dim = None
    if always_sparse and sparse_dim is None:
        sparse_dim = min(1, local.ndim)
    keeps_rows = sparse_dim is not None or group.options.get("row_mask")
    order = None if keeps_rows else _order_of(local)
    return Layout(
        param.dtype,
        grad.dtype if grad is not None else old.grad_dtype if old else _grad_dtype_of(param),
        local.shape,
        order if order and group.ignores_order() else None,
        sparse_dim,
    )


def check_device(tensor: torch.Tensor, what: str, offload: bool) -> None:
    if not (tensor.is_cpu or tensor.is_meta or offload):
        raise UnsupportedError(
            f"{what} is on {tensor.device}, whose memory OpenCL cannot share; give offload=True to "
            "step it on the host, which saves that device's memory and costs time"
        )


def has_values(tensor: torch.Tensor) -> bool:
    """Whether the engine could hold state for it."""
    return not tensor.is_meta and tensor.dtype in DTYPES


def _check(tensor: torch.Tensor, what: str, offload: bool) -> None:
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
    _check(param, name, offload)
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
            "make the optimizer after init_process_group, so that it can gather the others"
        )


def check_grad(param: torch.Tensor, grad: torch.Tensor, name: str, offload: bool) -> None:
    """Assigning to `.data` gets past PyTorch's own checks."""
    if grad.shape != param.shape:
        raise UnsupportedError(
            f"{name} has the shape {tuple(param.shape)} and its gradient {tuple(grad.shape)}; "
            "run the backward pass again after resizing a parameter"
        )
    _check(grad, f"the gradient of {name}", offload)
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
