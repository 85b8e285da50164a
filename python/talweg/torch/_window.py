"""Tensors that the user holds on the engine's memory."""

import weakref
from operator import attrgetter
from typing import Any

import torch

from .._stored import Stored
from ._narrow import Content, NarrowTensor, editable
from ._placement import local_of
from ._private import is_view


def memory_of(content: Content) -> object:
    return content.source.codes if isinstance(content.source, Stored) else content.source


class Window:
    """A tensor that was handed out on a role, and the array or function that lies behind it.

    Both are known weakly. The second also lives on in views of the tensor.
    """

    def __init__(self, tensor: torch.Tensor, memory: object) -> None:
        self._holder = weakref.ref(tensor.content if isinstance(tensor, NarrowTensor) else tensor)
        self.memory = weakref.ref(memory)
        self.is_worked_out = callable(memory)
        self._address = 0 if isinstance(tensor, NarrowTensor) else tensor.data_ptr()
        self._geometry = tensor.shape, tensor.stride()

    def is_in_use(self) -> bool:
        return self.memory() is not None

    def _open_holder(self) -> Any:
        """None once it is gone, or has been pointed at other memory."""
        holder = self._holder()
        if isinstance(holder, Content):
            return holder if memory_of(holder) is self.memory() else None
        return holder if holder is not None and holder.data_ptr() == self._address else None

    def is_shown_by(self, value: Any) -> bool:
        local = local_of(value)
        if isinstance(local, NarrowTensor):
            content = local.content
            return content is self._open_holder() and content.edited is None and local.is_whole()
        is_ours = local is not None and local is self._open_holder()
        return is_ours and (local.shape, local.stride()) == self._geometry

    def edited(self) -> torch.Tensor | None:
        """The values of a NarrowTensor that was written in place."""
        holder = self._open_holder()
        return holder.values() if holder and holder.edited is not None else None

    def vacate(self) -> None:
        """Gives the tensor memory of its own, with the values that it has now."""
        holder = self._open_holder()
        if isinstance(holder, Content):
            holder.replace(holder.copy())
        elif holder is not None:
            with editable():
                holder.data = holder.detach().clone()


kind_of = attrgetter("device", "layout", "dtype", "shape", "requires_grad")


def point_at(given: Any, tensor: torch.Tensor) -> bool:
    """Makes the user's tensor an alias of ours if it can be one, so that it follows the steps."""
    if isinstance(given, NarrowTensor) and isinstance(tensor, NarrowTensor):
        if fits := given.can_show(tensor):
            given.content.replace(tensor.content.source)
        return fits
    if type(given) is not torch.Tensor or type(tensor) is not torch.Tensor:
        return False
    if fits := kind_of(given) == kind_of(tensor) and not (given.is_inference() or is_view(given)):
        given.data = tensor
    return bool(fits)
