"""A step that was checked once, and is taken again for as long as nothing about it has changed.

Python's share of a steady step is in `fits`. That goes over all tensors through `map` and
PyTorch's own guards, so that no bytecode runs for a tensor.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, compress, repeat
from operator import attrgetter, is_, is_not, itemgetter
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards

from .._engine import Engine
from ._batch import Batch, Part
from ._groups import ParamGroups
from ._member import Member
from ._overlap import place_of
from ._sharding import local_of

_grad_of, _address_of = attrgetter("grad"), torch.Tensor.data_ptr


def _traits_of_staged(param: torch.Tensor) -> tuple[Any, ...]:
    local, grad = local_of(param), param.grad
    kind = type(grad), grad.device, grad.layout, grad.is_sparse and grad.sparse_dim()
    return place_of(local), local.stride(), local.shape, local.dtype, grad.shape, grad.dtype, kind


def _guards(tensors: Iterable[torch.Tensor]) -> Any:
    """What torch.compile checks: the type, device, layout, flags, dtype, sizes and strides.

    Reading those in Python would take longer than the kernel does.
    """
    return TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)


def _params_in(groups: ParamGroups) -> tuple[list[int], list[torch.Tensor]]:
    lists = list(map(itemgetter("params"), groups))
    return list(map(len, lists)), list(chain.from_iterable(lists))


class Plan:
    def __init__(
        self, groups: ParamGroups, waves: Sequence[Sequence[Part]], members: Iterable[Member]
    ) -> None:
        self._sizes, self._params = _params_in(groups)
        self._active = [param.grad is not None for param in self._params]
        self._stepping = list(compress(self._params, self._active))
        self._members = list(members)
        self._batches = [Batch(wave) for wave in waves]
        self._awake: Batch | None = None  # the engine has frozen every tensor outside it

        self._direct = [part.param for batch in self._batches for part in batch.direct]
        self._staged = [part.param for batch in self._batches for part in batch.staged]
        self._param_guards = _guards(self._direct)
        self._grad_guards = _guards(map(_grad_of, self._direct))
        self._addresses = list(map(_address_of, self._direct))
        self._staged_traits = list(map(_traits_of_staged, self._staged))

    def fits(self, groups: ParamGroups) -> bool:
        """Also takes the gradients' addresses, which are free to change."""
        sizes, params = _params_in(groups)
        if sizes != self._sizes or not all(map(is_, params, self._params)):
            return False
        grads = list(map(_grad_of, params))
        if list(map(is_not, grads, repeat(None))) != self._active:
            return False
        if len(self._batches) > 1 or len(self._direct) < len(params):
            grads = list(map(_grad_of, self._direct))
        if not (
            self._param_guards.check(*self._direct)
            and self._grad_guards.check(*grads)
            and list(map(_address_of, self._direct)) == self._addresses
            and list(map(_traits_of_staged, self._staged)) == self._staged_traits
        ):
            return False
        addresses = list(map(_address_of, grads))
        first = 0
        for batch in self._batches:
            batch.move_gradients(addresses[first : (first := first + len(batch.direct))])
        return all(addresses)

    def _wake(self, batch: Batch) -> None:
        stepping = {part.member.tensor for part in (*batch.direct, *batch.staged)}
        for member in self._members:
            member.freeze(member.tensor not in stepping)
        self._awake = batch

    def step(self, engine: Engine) -> None:
        for batch in self._batches:
            if batch is not self._awake:
                self._wake(batch)
            batch.step(engine)
        torch.autograd.graph.increment_version(self._stepping)
