"""State in bf16, q8 or q4 that stays so on the host, and reads as the fp32 that it stands for."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from .._errors import InvalidError
from .._stored import Stored
from ._sharding import local_of, with_local

aten = torch.ops.aten
Tree = TypeVar("Tree")


@dataclasses.dataclass
class _Content:
    """What a tensor shares with its aliases. Codes are row-major, and are never written."""

    values: Stored | torch.Tensor


class NarrowTensor(torch.Tensor):
    """Any operation on it sees its values. Writing to it, or to a part of it, widens it for good.

    That is what lets torch.optim take a narrow state_dict, and torch.distributed.checkpoint load
    one format into the tensors of another.
    """

    __module__ = "talweg.torch"  # files name it
    __torch_function__ = torch._C._disabled_torch_function_impl
    _content: _Content

    @staticmethod
    def __new__(
        cls: Any,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: torch.dtype,
        format: str,
        codes: torch.Tensor,
        side: torch.Tensor,
    ) -> Any:
        """Files hold these arguments, so they cannot change."""
        size = math.prod(shape) * (2 if dtype.is_complex else 1)
        arrays = (np.ascontiguousarray(part.numpy(force=True), np.uint8) for part in (codes, side))
        return narrow_tensor(Stored(format, size, *arrays), shape, strides, dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not (stored := self.stored()):
            return self.wide().__reduce_ex__(protocol)
        arrays = map(torch.from_numpy, (stored.codes, stored.side))
        return NarrowTensor, (tuple(self.shape), self.stride(), self.dtype, stored.format, *arrays)

    def stored(self) -> Stored | None:
        """Its codes, until it is written."""
        values = self._content.values
        return values if isinstance(values, Stored) else None

    def wide(self) -> torch.Tensor:
        """An ordinary tensor of its values."""
        values = self._content.values
        if not isinstance(values, Stored):
            return values
        with torch.inference_mode(False):
            flat = values.decode().view(np.complex64 if self.dtype.is_complex else np.float32)
            decoded = torch.from_numpy(flat).view(self.shape)
            if decoded.stride() == self.stride():
                return decoded
            return decoded.new_empty_strided(self.shape, self.stride()).copy_(decoded)

    def _widen(self) -> torch.Tensor:
        values = self._content.values = self.wide()
        return values

    def _like(self, content: _Content) -> "NarrowTensor":
        return _showing(content, self.shape, self.stride(), self.dtype)

    def _can_share(self, other: Any) -> bool:
        return (
            isinstance(other, NarrowTensor)
            and (other.shape, other.dtype) == (self.shape, self.dtype)
            and other.stored() is not None
        )

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first = args[0]
        if isinstance(first, cls) and first.stored():
            keeps_shape = op is aten.view.default and tuple(args[1]) == first.shape
            if keeps_shape or op in (aten.detach.default, aten.alias.default):
                return first._like(first._content)
            if op is aten.clone.default and not kwargs:
                return first._like(dataclasses.replace(first._content))
            if op is aten.copy_.default and first._can_share(args[1]):
                first._content.values = args[1]._content.values
                return first
        aliased = {each.name for each in op._schema.arguments if each.alias_info}
        names = (each.name for each in op._schema.arguments)

        def plain(name: str, value: Any) -> Any:
            return tree_map_only(cls, cls._widen if name in aliased else cls.wide, value)

        keywords = {name: plain(name, value) for name, value in (kwargs or {}).items()}
        return op(*map(plain, names, args), **keywords)

    # PyTorch does not dispatch these.

    @property
    def data(self) -> Any:
        return self.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if values.shape != self.shape:
            raise InvalidError(
                "narrow state cannot change its shape; put a new tensor in the entry"
            )
        self.copy_(values)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """torch.optim loads a state by naming its dtype, and should then hold ordinary tensors."""
        return torch.Tensor.to(self.wide() if "dtype" in kwargs else self, *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return memo.setdefault(id(self), self.clone())

    def numpy(self, *, force: bool = False) -> Any:
        return self._widen().numpy(force=force)

    def new_empty(self, *args: Any, **kwargs: Any) -> Any:
        """An asynchronous checkpoint copies a tensor by giving this the original's attributes."""
        new = torch.empty(0, dtype=self.dtype, device="cpu").new_empty(*args, **kwargs)
        alike = (new.shape, new.dtype, new.device) == (self.shape, self.dtype, self.device)
        return _showing(_Content(new), new.shape, new.stride(), new.dtype) if alike else new

    def share_memory_(self) -> Any:
        self._widen().share_memory_()
        return self

    def tolist(self) -> Any:
        return self.wide().tolist()

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        kept = f", {stored.format}" if (stored := self.stored()) else ""
        return f"NarrowTensor({self.wide()!r}{kept})"


def _showing(
    content: _Content, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
) -> NarrowTensor:
    with torch.inference_mode(False):
        tensor: NarrowTensor = torch.Tensor._make_wrapper_subclass(
            NarrowTensor, shape, strides, dtype=dtype, device="cpu"
        )
    tensor._content = content
    return tensor


def narrow_tensor(
    stored: Stored, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
) -> NarrowTensor:
    return _showing(_Content(stored), shape, strides, dtype)


def widen(state_dict: Tree) -> Tree:
    """The state_dict with its narrow state as ordinary tensors, so that it loads without Talweg."""

    def wide(tensor: torch.Tensor) -> torch.Tensor:
        local = local_of(tensor)
        return with_local(tensor, local.wide()) if isinstance(local, NarrowTensor) else tensor

    widened: Tree = tree_map_only(torch.Tensor, wide, state_dict)
    return widened


torch.serialization.add_safe_globals([NarrowTensor])
