"""A step that was checked once, and is taken again for as long as nothing about it has changed.

Python's share of a steady step is in `Roster.holds` and `Plan.fits`. They go over all tensors
through `map` and PyTorch's own guards, so that no bytecode runs for a tensor.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, compress, count, filterfalse, pairwise, repeat
from operator import attrgetter, is_, itemgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import overlapping_pairs
from .._engine import Engine, Lent, Table, table_of
from ._groups import ParamGroups
from ._layout import UnsupportedError
from ._member import Member
from ._placement import Staging, local_of, placed_as, plain_copy, upload, wait_for
from ._private import (
    address_guard,
    entries_of,
    guard,
    is_zero_without_memory,
    storage_id,
    traits_of,
)
from ._watch import Progress

Pairs = list[tuple[torch.Tensor, torch.Tensor]]  # parameters, with their gradients

# For a gradient without elements. With the address 0, its parameter's count would not advance.
NOWHERE = 1

_grad_of, _is_direct = attrgetter("grad"), attrgetter("is_direct")
_address_of = torch.Tensor.data_ptr


def _place_of(param: torch.Tensor) -> tuple[Hashable, int]:
    """An address space, and an address in it."""
    if param.is_cpu or param.is_cuda or param.is_xpu:
        return param.device, param.data_ptr()
    # Elsewhere data_ptr() is a handle, or 0. NumPy takes no array at the address 0.
    return storage_id(param), 1 + param.storage_offset() * param.itemsize


def _memory_of(param: torch.Tensor, address: int) -> NDArray[Any]:
    """An array to compare, never to read. `numpy()` would forbid resizing the storage for good."""
    interface = {
        "version": 3,
        "data": (address, True),
        "typestr": f"|V{param.itemsize}",
        "shape": tuple(param.shape),
        "strides": tuple(stride * param.itemsize for stride in param.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface) if param.numel() else [])


def waves_of_any(members: Sequence[Member]) -> list[list[Member]]:
    """As `waves`, for parameters that may have changed since they were seated."""
    spaces: dict[Hashable, dict[int, NDArray[Any]]] = defaultdict(dict)
    for index, member in enumerate(members):
        space, address = _place_of(local_of(member.param))
        spaces[space][index] = _memory_of(local_of(member.param), address)
    turns = [0] * len(members)
    for arrays in spaces.values():
        indices = list(arrays)
        for earlier, later in sorted(overlapping_pairs(list(arrays.values()))):
            turns[indices[later]] = max(turns[indices[later]], turns[indices[earlier]] + 1)
    return [
        list(compress(members, map(turn.__eq__, turns)))
        for turn in range(max(turns, default=0) + 1)
    ]


def waves(members: Sequence[Member]) -> list[list[Member]]:
    """Turns in which parameters on the same memory are updated one after another."""
    if all(member.is_in_place for member in members):  # each fills the memory between its ends
        spans = sorted((member.param.data_ptr(), member.param.nbytes) for member in members)
        if all(begin + size <= later for (begin, size), (later, _) in pairwise(spans)):
            return [list(members)]
    return waves_of_any(members)


def _lacks_memory(grad: Any) -> bool:
    is_dense = type(grad) is torch.Tensor and grad.is_cpu and grad.layout is torch.strided
    return is_dense and not grad.data_ptr()


def _traits_of_param(param: torch.Tensor) -> tuple[Any, ...]:
    local = local_of(param)
    return _place_of(local) if local.layout is torch.strided else None, traits_of(local)


def _traits_of_grad(param: torch.Tensor) -> tuple[Any, ...]:
    return traits_of(grad := param.grad), _lacks_memory(grad)


def traits_of_step(param: torch.Tensor) -> tuple[Any, ...]:
    """All that decides how a step takes a parameter and its gradient."""
    return _traits_of_param(param), _traits_of_grad(param)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether the host's memory holds its values in order.

    Autograd can return a gradient that is negated by a flag, or zeros that have no memory.
    """
    in_order = tensor.is_cpu and tensor.layout is torch.strided and tensor.is_contiguous()
    return in_order and not (tensor.is_neg() or tensor.is_conj()) and bool(tensor.data_ptr())


def _gradient_or_like(param: torch.Tensor) -> torch.Tensor:
    """Without a gradient, a tensor such as autograd would give it."""
    return param.detach() if param.grad is None else param.grad


def is_in_place(member: Member) -> bool:
    """Whether an address is all that the engine needs of its parameter."""
    param, layout = member.param, member.layout
    if local_of(param) is not param or layout.sparse_dim is not None or layout.dtype.is_complex:
        return False
    return is_plain(layout.view(param))


def has_plain_gradient(member: Member) -> bool:
    """Whether the same holds for its gradient. A member for which both do is direct."""
    grad, layout = _gradient_or_like(member.param), member.layout
    return (
        type(grad) is torch.Tensor
        and (grad.layout, grad.dtype) == (torch.strided, layout.grad_dtype)
        and is_plain(layout.view(grad))
    )


def _plain(
    tensor: torch.Tensor, staging: Staging, rows: torch.Tensor | None = None
) -> torch.Tensor:
    """The tensor itself if it is plain, and else a copy."""
    if is_plain(tensor):
        return tensor
    if tensor.numel() and not (is_zero_without_memory(tensor) or tensor.untyped_storage().nbytes()):
        raise UnsupportedError("the memory of a parameter or its gradient has been freed")
    return plain_copy(tensor, tensor.dtype) if tensor.is_cpu else staging.fetch(tensor, rows)


def _row_numbers(grad: torch.Tensor) -> torch.Tensor:
    """With several sparse axes, the rows are numbered through all of them."""
    indices = entries_of(grad)[0]
    if len(indices) != 1:
        sizes = grad.shape[: len(indices)]
        strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        indices = indices.cpu() * torch.tensor(strides, dtype=torch.int64, device="cpu")[:, None]
        indices = indices.sum(0, keepdim=True)
    return indices.to("cpu", torch.int32, memory_format=torch.contiguous_format)


class _Staged:
    """A member that needs work at each step: a copy, a shard, or a list of rows."""

    def __init__(self, member: Member) -> None:
        layout, param, grad = member.layout, member.param, member.param.grad
        self._target = layout.view(param)
        self._travelling = None  # the rows that leave the parameter's device, if not all do
        rows: tuple[int, ...] = ()
        if layout.sparse_dim is None:
            dense = grad if grad.layout is torch.strided else grad.cpu().to_dense()
            self._grad = _plain(layout.view(placed_as(param, dense)), member.grad_staging)
        elif grad.is_sparse:
            self._grad = _plain(entries_of(grad)[1], member.grad_staging)
            self._rows = numbers = _row_numbers(grad)
            rows = numbers.data_ptr(), numbers.numel()
            if not self._target.is_cpu and layout.sparse_dim == 1:
                inside = (numbers >= 0) & (numbers < len(self._target))  # the step reports others
                self._travelling = numbers[inside].unique().long()
        else:
            raise UnsupportedError(
                f"the gradient of {member.name} is dense, and its group needs sparse ones, as "
                "those of Embedding(sparse=True) are; give it to a dense optimizer, such as Adam"
            )
        self._to_clear = grad if member.group.options.get("zero_grad") else None
        self._param = _plain(self._target, member.param_staging, self._travelling)
        addresses = self._param.data_ptr(), self._grad.data_ptr() or NOWHERE
        self.lent = Lent(member.tensor, *addresses, *rows)

    def finish(self) -> None:
        if self._param is not self._target:
            upload(self._param, self._target, self._travelling)
        if self._to_clear is not None:
            self._to_clear.zero_()


class Batch:
    """Serves every step in which the parameters are where they were, and the gradients alike."""

    def __init__(self, direct: Sequence[Member], staged: Sequence[Member]) -> None:
        self.direct, self.staged = [member.param for member in direct], staged
        self._table = table_of(Lent(member.tensor, member.param.data_ptr()) for member in direct)
        self._addresses: list[int] = []
        grads = map(_grad_of, self.direct)
        self.move_gradients([0 if grad is None else grad.data_ptr() for grad in grads])

    def move_gradients(self, addresses: list[int]) -> None:
        """Those of the direct members. One whose address is 0 sits the step out."""
        if addresses != self._addresses:
            self._table[Lent._fields.index("grad") :: len(Lent._fields)] = array("Q", addresses)
            self._addresses = addresses

    def step(self, engine: Engine, progress: int | None = None) -> None:
        if not self.staged:
            engine.step_host(self._table, progress)
            return
        params = [member.param for member in self.staged]
        staged = list(map(_Staged, self.staged))
        wait_for([*params, *map(_grad_of, params)])
        engine.step_host(self._table + table_of(each.lent for each in staged), progress)
        for each in staged:
            each.finish()
        wait_for(params)


def _resting(grads: Iterable[torch.Tensor | None]) -> list[int]:
    return list(compress(count(), map(is_, grads, repeat(None))))


_params_of = itemgetter("params")


class Roster:
    """The groups' parameters, and where and how the members lay when the engine last saw them."""

    def __init__(self, groups: ParamGroups, members: Mapping[torch.Tensor, Member]) -> None:
        lists = list(map(_params_of, groups))
        self._sizes, self.params = list(map(len, lists)), list(chain.from_iterable(lists))
        self.absent = [param for param in self.params if param not in members]
        self._members = list(members.values())
        self._in_place = [member.param for member in self._members if member.is_in_place]
        self._fit, self._are_unmoved = guard(self._in_place), address_guard(self._in_place)
        self._others = [member.param for member in self._members if not member.is_in_place]
        self._traits = list(map(_traits_of_param, self._others))

    def holds(self, groups: ParamGroups) -> bool:
        lists = list(map(_params_of, groups))
        return (
            list(map(len, lists)) == self._sizes
            and all(map(is_, chain.from_iterable(lists), self.params))
            and self._fit(*self._in_place)
            and self._are_unmoved()
            and (not self._others or list(map(_traits_of_param, self._others)) == self._traits)
        )

    @cached_property
    def waves(self) -> list[list[Member]]:
        return waves(self._members)

    @cached_property
    def lent(self) -> list[Lent] | None:
        """The parameters of all members, if the engine can work on them where they are."""
        if self._others or len(self.waves) > 1:
            return None
        return [Lent(member.tensor, member.param.data_ptr()) for member in self._members]


class PartialPlan:
    """For a step in parts, which begins before it has seen the gradients."""

    def __init__(self, members: Collection[Member], are_direct: bool) -> None:
        self.ids = {id(member.param) for member in members}
        self._places = {
            id(member.param): (index, member.tensor, guard([member.param, member.param.detach()]))
            for index, member in enumerate(members if are_direct else ())
            if member.is_in_place and member.layout.grad_dtype == member.layout.dtype
        }

    def sort_out(self, pairs: Pairs) -> tuple[Table, Pairs, Pairs]:
        """The loan of those that are direct, in the engine's order; then those, and the others."""
        rows, direct, others = {}, [], []
        for pair in pairs:
            param, grad = pair
            place = self._places.get(id(param))
            if place and place[2](param, grad):
                row = place[1], param.data_ptr(), grad.data_ptr(), 0, 0
                if row[1] and row[2]:
                    rows[place[0]] = row
                    direct.append(pair)
                    continue
            others.append(pair)
        return table_of(map(rows.__getitem__, sorted(rows))), direct, others


class Plan:
    """Direct members may have a gradient in some steps and not in others."""

    def __init__(
        self, roster: Roster, turns: Sequence[Sequence[Member]], members: Iterable[Member]
    ) -> None:
        self._batches = [
            Batch([*filter(_is_direct, wave)], [*filterfalse(_is_direct, wave)]) for wave in turns
        ]
        awake = set(chain.from_iterable(turns))
        self._lagging = []  # the engine cannot bring an average up to date without the weights
        for member in members:
            member.freeze(member not in awake)
            may_get_one = member in awake and "average" in member.keys  # from its first step
            if (member.advances_average() or may_get_one) and (
                member not in awake or len(turns) > 1
            ):
                self._lagging.append(member)

        self._direct = [param for batch in self._batches for param in batch.direct]
        self._grads_fit = guard(map(_gradient_or_like, self._direct))
        self._staged = [member.param for batch in self._batches for member in batch.staged]
        self._staged_traits = list(map(_traits_of_grad, self._staged))
        self.is_one_call = len(turns) == 1 and not (self._staged or self._lagging)

        planned = {*map(id, self._direct), *map(id, self._staged)}
        self._absent = [param for param in roster.params if id(param) not in planned]
        self._stepping = [param for param in roster.params if param.grad is not None]

    def fits(self) -> bool:
        """For as long as its roster holds. Takes the gradients' addresses, which may change."""
        if self._absent and not all(map(is_, map(_grad_of, self._absent), repeat(None))):
            return False
        if self._staged and list(map(_traits_of_grad, self._staged)) != self._staged_traits:
            return False
        grads, resting = list(map(_grad_of, self._direct)), []
        if not self._grads_fit(*grads):
            resting = _resting(grads)
            if len(resting) == len(grads) + len(self._staged):
                return False  # a call without any gradient must not count as a step
            for index in resting:
                grads[index] = _gradient_or_like(self._direct[index])
            if not self._grads_fit(*grads):
                return False
        addresses = list(map(_address_of, grads))
        if not all(addresses):
            return False
        for index in resting:
            addresses[index] = 0
        awake = compress(self._direct, addresses) if resting else self._direct
        self._stepping = [*awake, *self._staged]
        first = 0
        for batch in self._batches:
            batch.move_gradients(addresses[first : (first := first + len(batch.direct))])
        return True

    def step(self, engine: Engine, progress: Progress) -> None:
        """Without any gradient, the averages go on, and the run's count does not."""
        stats = engine.stats() if self._batches and not self._stepping else None
        if len(self._batches) == 1:
            self._batches[0].step(engine, progress.address)
            progress.show()
        elif self._batches:
            engine.begin_step()
            try:
                for batch in self._batches:
                    batch.step(engine)
            finally:
                engine.end_step()
            progress.fetch()
        if stats:
            engine.set_stats(stats)
        for member in self._lagging:
            member.fill_memory()
        torch.autograd.graph.increment_version(self._stepping)
