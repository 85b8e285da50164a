"""How a parameter's elements lie in the engine: which of them, in what order, and as what."""

import math
from typing import NamedTuple

import torch

from .._engine import FORMATS
from .._errors import InvalidError
from .._rules import Value
from ._groups import Setting
from ._sharding import local_of
from ._transfer import plain_copy

# The engine takes a complex number as two real ones, as PyTorch's optimizers do.
DTYPES = {getattr(torch, name): stored for name, stored in FORMATS.items()}
DTYPES |= {torch.complex64: "f32", torch.complex32: "f16"}


class Layout(NamedTuple):
    """What the engine fixes about a tensor."""

    group: int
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

    def formats(self) -> dict[str, Value]:
        given = {"param_dtype": DTYPES[self.dtype], "grad_dtype": DTYPES[self.grad_dtype]}
        return {key: stored for key, stored in given.items() if stored != "f32"}

    def view(self, tensor: torch.Tensor) -> torch.Tensor:
        """A tensor of the parameter's shape, with its elements in the engine's order."""
        local = local_of(tensor)
        return local.permute(self.order) if self.order else local

    def pack(self, tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
        """The same, in new memory of the host, which the engine may be lent."""
        if (shape := local_of(tensor).shape) != self.shape:
            raise InvalidError(
                f"weights of the shape {tuple(shape)} do not fit their state, which is for "
                f"{tuple(self.shape)}; delete it from optimizer.state"
            )
        return plain_copy(self.view(tensor), dtype or self.dtype)

    def unpack(self, values: torch.Tensor, param: torch.Tensor) -> torch.Tensor:
        """Packed values with the parameter's strides, since PyTorch's fused steps rely on that."""
        if local_of(param) is param and param.is_contiguous() and not self.order:
            return values.view(self.shape).detach()  # a view would keep its base, as an alias
        unpacked = torch.empty_like(param, dtype=values.dtype, device="cpu")
        target = self.view(unpacked)
        target.copy_(values.view(target.shape))
        return unpacked


def _order_of(local: torch.Tensor) -> tuple[int, ...] | None:
    if local.layout is not torch.strided or local.is_contiguous():
        return None
    order = tuple(sorted(range(local.ndim), key=local.stride, reverse=True))
    return order if local.permute(order).is_contiguous() else None


def _grad_dtype_of(param: torch.Tensor) -> torch.dtype:
    """That which autograd will give it. PyTorch 2.10 let users choose."""
    return (getattr(param, "grad_dtype", None) if param.is_leaf else None) or param.dtype


def layout_of(
    param: torch.Tensor, index: int, setting: Setting, old: Layout | None, was_dense: bool
) -> Layout:
    """Without a gradient, what that decides stays as in `old`."""
    grad, local = param.grad, local_of(param)
    always_sparse = setting.options.get("sparse")
    sparse_dim = old.sparse_dim if old and old.group == index and not was_dense else None
    if grad is not None:
        by_rows = grad.is_sparse and (always_sparse or (setting.can_skip_rows() and not was_dense))
        sparse_dim = grad.sparse_dim() if by_rows else None
    if always_sparse and sparse_dim is None:
        sparse_dim = min(1, local.ndim)
    keeps_rows = sparse_dim is not None or setting.options.get("row_mask")
    return Layout(
        index,
        param.dtype,
        grad.dtype if grad is not None else old.grad_dtype if old else _grad_dtype_of(param),
        local.shape,
        None if keeps_rows or not setting.ignores_order() else _order_of(local),
        sparse_dim,
    )
