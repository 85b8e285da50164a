"""State that does not lie in memory as fp32, and reads as the fp32 that it stands for."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch

from .._errors import InvalidError
from .._stored import Stored
from ._placement import local_of, with_local
from ._private import Wrapper, aliased_arguments, tree_map_only

aten = torch.ops.aten
Tree = TypeVar("Tree")
_AS_IT_IS = nullcontext()
# Codes in row-major order, a function that works the values out, or the values themselves.
Source: TypeAlias = Stored | Callable[[], torch.Tensor] | torch.Tensor


def blank(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A tensor that only has a shape, strides and a dtype."""
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


def editable() -> AbstractContextManager[object]:
    """Tensors that are made under inference_mode could not be edited outside it."""
    return torch.inference_mode(False) if torch.is_inference_mode_enabled() else _AS_IT_IS


class Content:
    """What a NarrowTensor shares with its views. Its source is never written through it."""

    def __init__(self, source: Source, like: torch.Tensor) -> None:
        self.geometry = like.shape, like.stride(), like.dtype
        self.replace(source)

    @property
    def like(self) -> torch.Tensor:
        return blank(*self.geometry)

    def replace(self, source: Source) -> None:
        self.source = source
        self.edited: torch.Tensor | None = None
        self._unedited: torch.Tensor | None = None

    def _read(self) -> torch.Tensor:
        source, like = self.source, self.like
        with editable():
            if isinstance(source, Stored):
                flat = source.decode().view(np.complex64 if like.is_complex() else np.float32)
                source = torch.from_numpy(flat)
            values = (source() if callable(source) else source).reshape(like.shape)
            if values.stride() == like.stride():
                return values
            return torch.empty_like(like, device="cpu").copy_(values)

    def values(self) -> torch.Tensor:
        """Elements that are worked out from the weights go on following them, unless edited."""
        if self.edited is None:
            return self._read()
        if self._unedited is not None:
            now = self._read()
            self.edited.copy_(torch.where(self.edited == self._unedited, now, self.edited))
            self._unedited = now
        return self.edited

    def editable(self) -> torch.Tensor:
        if self.edited is None:
            self.edited = self._read()
            self._unedited = self.edited.clone() if callable(self.source) else None
        return self.values()

    def stored(self) -> Stored | None:
        """The codes, until it is edited."""
        return self.source if isinstance(self.source, Stored) and self.edited is None else None

    def copy(self) -> Stored | torch.Tensor:
        """A source of the present values that shares no memory with this one."""
        if stored := self.stored():
            return stored.copy()
        is_new = callable(self.source) and self.edited is None
        with editable():
            return self.values() if is_new else self.values().clone()


class NarrowTensor(Wrapper):
    """A state tensor that is not stored as fp32, but reads as fp32.

    It is in bf16, q8 or q4, or is computed from the weights, as master weights are. Each operation
    decodes it. What you write to it is kept in fp32 until the optimizer's next step takes it in. So
    torch.optim can load such a state_dict, and torch.distributed.checkpoint can load one format
    into the tensors of another.
    """

    __module__ = "talweg.torch"  # files name it
    content: Content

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
        return showing(Content(Stored(format, size, *arrays), blank(shape, strides, dtype)))

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not (stored := self.stored()):
            return self.wide().__reduce_ex__(protocol)
        arrays = map(torch.from_numpy, (stored.codes, stored.side))
        return NarrowTensor, (tuple(self.shape), self.stride(), self.dtype, stored.format, *arrays)

    def is_whole(self) -> bool:
        """Whether it shows all of its content, in the content's own shape."""
        return bool((self.shape, self.stride()) == self.content.geometry[:2])

    def stored(self) -> Stored | None:
        """Its codes, if it is whole and has not been written."""
        return self.content.stored() if self.is_whole() else None

    def _within(self, whole: torch.Tensor) -> torch.Tensor:
        return whole.as_strided(self.shape, self.stride(), self.storage_offset())

    def wide(self) -> torch.Tensor:
        """Returns an ordinary tensor of its values."""
        return self._within(self.content.values())

    def _editable(self) -> torch.Tensor:
        return self._within(self.content.editable())

    def can_show(self, like: torch.Tensor) -> bool:
        """Whether a source for `like` would do as the source of this tensor."""
        return self.is_whole() and (self.shape, self.dtype) == (like.shape, like.dtype)

    def _view(self, op: Any, args: Any, kwargs: Any) -> Any:
        """None for a view that reinterprets the values, such as their conjugates."""
        views = op(self._within(self.content.like), *args, **kwargs)
        if any(
            view.dtype != self.dtype or view.is_conj() or view.is_neg()
            for view in ([views] if torch.is_tensor(views) else views)
        ):
            return None
        return tree_map_only(torch.Tensor, lambda view: showing(self.content, view), views)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first, kwargs = args[0], kwargs or {}
        if isinstance(first, cls):
            # Under inference_mode, operations that only may give a view, such as to(), come whole.
            if op.is_view and (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                return result
            if op.is_view and (views := first._view(op, args[1:], kwargs)) is not None:
                return views
            if op is aten.clone.default and first.stored() and not kwargs:
                return showing(Content(first.content.copy(), first.content.like))
            is_copy = op is aten.copy_.default and isinstance(args[1], cls)
            if is_copy and args[1].stored() and first.can_show(args[1]):
                first.content.replace(args[1].content.copy())
                return first
        aliased = aliased_arguments(op)

        def plain(name: str, value: Any) -> Any:
            return tree_map_only(cls, cls._editable if aliased[name] else cls.wide, value)

        return op(*map(plain, aliased, args), **{key: plain(key, kwargs[key]) for key in kwargs})

    # PyTorch does not dispatch these.

    @property
    def data(self) -> Any:
        return self.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if values.shape != self.shape:
            raise InvalidError("this state cannot change its shape; put a new tensor in the entry")
        self.copy_(values)

    def set_(self, source: torch.Tensor) -> Any:
        self.data = source
        return self

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._editable().__dlpack__(**keywords)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """torch.optim loads a state by naming its dtype, and should then hold ordinary tensors."""
        return torch.Tensor.to(self.wide() if "dtype" in kwargs else self, *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return memo.setdefault(id(self), self.clone())

    def numpy(self, *, force: bool = False) -> Any:
        return self._editable().numpy(force=force)

    def new_empty(self, *args: Any, **kwargs: Any) -> Any:
        """An asynchronous checkpoint copies a tensor by giving this the original's attributes."""
        new = torch.empty(0, dtype=self.dtype, device="cpu").new_empty(*args, **kwargs)
        alike = (new.shape, new.dtype, new.device) == (self.shape, self.dtype, self.device)
        return showing(Content(new, torch.empty_like(new, device="meta"))) if alike else new

    def share_memory_(self) -> Any:
        self.content.editable().share_memory_()
        return self

    def tolist(self) -> Any:
        return self.wide().tolist()

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        kept = f", {stored.format}" if (stored := self.content.stored()) else ""
        return f"NarrowTensor({self.wide()!r}{kept})"


def showing(content: Content, view: torch.Tensor | None = None) -> NarrowTensor:
    """All of `content`, or the part that `view` is of its blank."""
    with editable():
        tensor: NarrowTensor = NarrowTensor.shaped_as(content.like if view is None else view, "cpu")
    tensor.content = content
    return tensor


def widen(state_dict: Tree) -> Tree:
    """Returns a copy of a state_dict with ordinary tensors, so that it loads without Talweg."""

    def wide(tensor: torch.Tensor) -> torch.Tensor:
        local = local_of(tensor)
        return with_local(tensor, local.wide()) if isinstance(local, NarrowTensor) else tensor

    widened: Tree = tree_map_only(torch.Tensor, wide, state_dict)
    return widened


torch.serialization.add_safe_globals([NarrowTensor])
