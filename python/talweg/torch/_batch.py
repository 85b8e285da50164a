"""The tensors of one step of the engine, as host memory that it can borrow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from .._engine import Engine, Lent
from ._member import Member
from ._sharding import local_of, placed_as
from ._tensors import UnsupportedError
from ._transfer import Staging, plain_copy, upload

# For a gradient without elements. With the address 0, its parameter's count would not advance.
NOWHERE = 1


class Part(NamedTuple):
    """A parameter's part in a step."""

    param: torch.Tensor
    member: Member
    clears: bool  # the step zeroes its gradient


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether the host's memory holds its values in order.

    Autograd can return a gradient that is negated by a flag, or zeros that have no memory.
    """
    in_order = tensor.is_cpu and tensor.layout is torch.strided and tensor.is_contiguous()
    return in_order and not (tensor.is_neg() or tensor.is_conj()) and bool(tensor.data_ptr())


def gradient_or_like(param: torch.Tensor) -> torch.Tensor:
    """Without a gradient, a tensor such as autograd would give it."""
    return param.detach() if param.grad is None else param.grad


def is_direct(part: Part) -> bool:
    """Whether two addresses are all that the engine needs of it."""
    param, layout = part.param, part.member.layout
    if local_of(param) is not param or layout.sparse_dim is not None or layout.dtype.is_complex:
        return False
    grad = gradient_or_like(param)
    return (
        type(grad) is torch.Tensor
        and (grad.layout, grad.dtype) == (torch.strided, layout.grad_dtype)
        and _is_plain(layout.view(param))
        and _is_plain(layout.view(grad))
    )


def _plain(
    tensor: torch.Tensor, staging: Staging, rows: torch.Tensor | None = None
) -> torch.Tensor:
    """The tensor itself if it is plain, and else a copy."""
    if _is_plain(tensor):
        return tensor
    if tensor.numel() and not tensor._is_zerotensor() and not tensor.untyped_storage().nbytes():
        raise UnsupportedError("the memory of a parameter or its gradient has been freed")
    return plain_copy(tensor, tensor.dtype) if tensor.is_cpu else staging.fetch(tensor, rows)


def _row_numbers(grad: torch.Tensor) -> torch.Tensor:
    """With several sparse axes, the rows are numbered through all of them."""
    indices = grad._indices()
    if len(indices) != 1:
        sizes = grad.shape[: len(indices)]
        strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        indices = indices.cpu() * torch.tensor(strides, dtype=torch.int64, device="cpu")[:, None]
        indices = indices.sum(0, keepdim=True)
    return indices.to("cpu", torch.int32, memory_format=torch.contiguous_format)


class _Staged:
    """A part that needs work at each step: a copy, a shard, or a list of rows."""

    def __init__(self, part: Part) -> None:
        layout, stages = part.member.layout, part.member.stages
        self._target, grad = layout.view(part.param), part.param.grad
        self._travelling = None  # the rows that leave the parameter's device, if not all do
        rows: tuple[int, ...] = ()
        if layout.sparse_dim is None:
            dense = grad if grad.layout is torch.strided else grad.cpu().to_dense()
            self._grad = _plain(layout.view(placed_as(part.param, dense)), stages.grad)
        elif grad.is_sparse:
            self._grad = _plain(grad._values(), stages.grad)
            self._rows = numbers = _row_numbers(grad)
            rows = numbers.data_ptr(), numbers.numel()
            if not self._target.is_cpu and layout.sparse_dim == 1:
                inside = (numbers >= 0) & (numbers < len(self._target))  # the step reports others
                self._travelling = numbers[inside].unique().long()
        else:
            raise UnsupportedError(
                f"the gradient of {part.member.name} is dense, and its group needs sparse ones, as "
                "those of Embedding(sparse=True) are; give it to a dense optimizer, such as Adam"
            )
        self._to_clear = grad if part.clears else None
        self._param = _plain(self._target, stages.param, self._travelling)
        addresses = self._param.data_ptr(), self._grad.data_ptr() or NOWHERE
        self.lent = Lent(part.member.tensor, *addresses, *rows)

    def finish(self) -> None:
        if self._param is not self._target:
            upload(self._param, self._target, self._travelling)
        if self._to_clear is not None:
            self._to_clear.zero_()


class Batch:
    """Serves every step in which the parameters are where they were, and the gradients alike."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.direct: list[Part] = []
        self.staged: list[Part] = []
        for part in parts:
            (self.direct if is_direct(part) else self.staged).append(part)
        self._table = np.zeros((len(parts), len(Lent._fields)), np.uintp)
        tensors, params, self._grads = self._table[: len(self.direct), :3].T
        tensors[:] = [part.member.tensor for part in self.direct]
        params[:] = [part.param.data_ptr() for part in self.direct]
        grads = [part.param.grad for part in self.direct]
        self.move_gradients([0 if grad is None else grad.data_ptr() for grad in grads])

    def move_gradients(self, addresses: ArrayLike) -> None:
        """Those of the direct parts. One whose address is 0 sits the step out."""
        self._grads[:] = addresses

    def step(self, engine: Engine) -> None:
        staged = [_Staged(part) for part in self.staged]
        if staged:
            self._table[len(self.direct) :] = [each.lent for each in staged]
        engine.step_host(self._table)
        for each in staged:
            each.finish()
