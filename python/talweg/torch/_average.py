"""eval() and train(). The engine is never left swapped: the way back lies in the entries."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch

from .._engine import Engine, Lent
from . import _entries as entries
from ._entries import POINTS, STASH, SWAPPED
from ._groups import ParamGroups, at_rest
from ._keeper import Keeper
from ._runner import Runner
from ._transfer import upload


@contextmanager
def _swap(
    keeper: Keeper, engine: Engine, copies: Mapping[torch.Tensor, torch.Tensor]
) -> Iterator[None]:
    """Within the block, these packed copies of the training weights hold the average."""
    lent = [Lent(keeper.members[param].tensor, copy.data_ptr()) for param, copy in copies.items()]
    with engine.loan(lent):
        engine.swap_in_average()
    try:
        yield
    finally:
        with engine.loan(lent):
            engine.swap_out_average()


def show_average(runner: Runner, groups: ParamGroups) -> None:
    engine, keeper = runner.prepare(at_rest(groups)).engine, runner.keeper
    members = keeper.members
    if keeper.swapped or all(POINTS.isdisjoint(member.roles()) for member in members.values()):
        return
    keeper.settle()
    copies = {param: member.layout.pack(param) for param, member in members.items()}
    with _swap(keeper, engine, copies):
        for param, average in copies.items():
            upload(average, members[param].layout.view(param))
    for param, weights in copies.items():
        stash = members[param].layout.unpack(weights, param)
        keeper.edit(param).update({STASH: stash, SWAPPED: True})
    keeper.swapped = True


def hide_average(runner: Runner, groups: ParamGroups) -> None:
    """Replays the swap, so that the library sees what the user wrote over the average."""
    keeper = runner.keeper
    if not any(map(entries.is_swapped, keeper.param_entries())):
        return
    engine, members = runner.prepare(at_rest(groups)).engine, keeper.members
    stashes = {
        param: keeper.entries[param][STASH]
        for param in members
        if entries.is_swapped(keeper.entries[param])
    }
    copies = {param: own.layout.pack(stashes.get(param, param)) for param, own in members.items()}
    with _swap(keeper, engine, copies):
        for param in stashes:
            shown = members[param].layout.pack(param)
            if not entries.still_shows(members[param], keeper.entries[param], shown, copies[param]):
                copies[param].copy_(shown)
    for param in stashes:
        upload(copies[param], members[param].layout.view(param))
        keeper.edit(param).pop(SWAPPED, None)
        del keeper.entries[param][STASH]
    keeper.swapped = False
    keeper.settle()
