"""A step that was checked once, and is taken again for as long as nothing about it has changed.

Python's share of a steady step is in `fits`. That goes over all tensors through `map` and
PyTorch's own guards, so that no bytecode runs for a tensor.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, compress, count, repeat
from operator import attrgetter, is_, itemgetter
from typing import Any

import numpy as np
import torch
from torch._C._dynamo.guards import TensorGuards

from .._engine import Engine
from ._batch import Batch, Part, gradient_or_like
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


def _resting(grads: Iterable[torch.Tensor | None]) -> list[int]:
    return list(compress(count(), map(is_, grads, repeat(None))))


class Plan:
    """In a plan of one wave, direct parts may have a gradient in some steps and not in others."""

    def __init__(
        self, groups: ParamGroups, waves: Sequence[Sequence[Part]], members: Iterable[Member]
    ) -> None:
        self._sizes, self._params = _params_in(groups)
        self._members = list(members)
        self._batches = [Batch(wave) for wave in waves]
        self._awake: Batch | None = None  # the engine has frozen every tensor outside it

        self._direct = [part.param for batch in self._batches for part in batch.direct]
        self._param_guards = _guards(self._direct)
        self._grad_guards = _guards(map(gradient_or_like, self._direct))
        self._addresses = list(map(_address_of, self._direct))
        self._staged = [part.param for batch in self._batches for part in batch.staged]
        self._staged_traits = list(map(_traits_of_staged, self._staged))

        planned = {*map(id, self._direct), *map(id, self._staged)}
        self._absent = [param for param in self._params if id(param) not in planned]
        self._stepping = [param for param in self._params if param.grad is not None]

    def _has_the_same_parameters(self, groups: ParamGroups) -> bool:
        sizes, params = _params_in(groups)
        return (
            sizes == self._sizes
            and all(map(is_, params, self._params))
            and all(map(is_, map(_grad_of, self._absent), repeat(None)))
            and not _resting(map(_grad_of, self._staged))
            and list(map(_traits_of_staged, self._staged)) == self._staged_traits
            and self._param_guards.check(*self._direct)
            and list(map(_address_of, self._direct)) == self._addresses
        )

    def fits(self, groups: ParamGroups) -> bool:
        """Also takes the gradients' addresses, which are free to change."""
        if not self._has_the_same_parameters(groups):
            return False
        grads, resting = list(map(_grad_of, self._direct)), []
        if not self._grad_guards.check(*grads):
            resting = _resting(grads)
            if len(self._batches) > 1 or len(resting) == len(grads) + len(self._staged):
                return False  # a wave without a gradient must not count as a step
            for index in resting:
                grads[index] = gradient_or_like(self._direct[index])
            if not self._grad_guards.check(*grads):
                return False
        addresses = np.fromiter(map(_address_of, grads), np.uintp, len(grads))
        if not addresses.all():
            return False
        addresses[resting] = 0
        awake = compress(self._direct, addresses) if resting else self._direct
        self._stepping = [*awake, *self._staged]
        first = 0
        for batch in self._batches:
            batch.move_gradients(addresses[first : (first := first + len(batch.direct))])
        return True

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
