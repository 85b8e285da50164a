"""eval() and train(). The engine is never left swapped: the way back lies in the entries."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch

from .._engine import Engine, Lent
from . import _entries as entries
from ._entries import POINTS, STASH, SWAPPED
from ._groups import ParamGroups, at_rest
from ._runner import Runner
from ._tensors import plain_copy
from ._transfer import download, upload


@contextmanager
def _swap(
    runner: Runner, engine: Engine, copies: Mapping[torch.Tensor, torch.Tensor]
) -> Iterator[None]:
    """Within the block, these copies of the training weights hold the average."""
    lent = [Lent(runner.members[param].tensor, copy.data_ptr()) for param, copy in copies.items()]
    with engine.loan(lent):
        engine.swap_in_average()
    try:
        yield
    finally:
        with engine.loan(lent):
            engine.swap_out_average()


def show_average(runner: Runner, groups: ParamGroups) -> None:
    live = runner.prepare(at_rest(groups))
    roles = {role for own in runner.members.values() for role in live.engine.roles(own.tensor)}
    if runner.swapped or roles.isdisjoint(POINTS):
        return
    runner.settle(live)
    copies = {param: plain_copy(param, param.dtype) for param in runner.members}
    with _swap(runner, live.engine, copies):
        for param, average in copies.items():
            upload(average, param)
    for param, weights in copies.items():
        runner.edit(param).update({STASH: weights, SWAPPED: True})
    runner.swapped = True


def hide_average(runner: Runner, groups: ParamGroups) -> None:
    """Replays the swap, so that the library sees what the user wrote over the average."""
    if not any(map(entries.is_swapped, runner.param_entries())):
        return
    live = runner.prepare(at_rest(groups))
    stashes = {
        param: runner.entries[param][STASH]
        for param in runner.members
        if entries.is_swapped(runner.entries[param])
    }
    copies = {param: plain_copy(stashes.get(param, param), param.dtype) for param in runner.members}
    with _swap(runner, live.engine, copies):
        for param in stashes:
            if not entries.still_shows(runner.entries[param], param, copies[param]):
                download(param, copies[param])
    for param in stashes:
        upload(copies[param], param)
        runner.edit(param).pop(SWAPPED, None)
        del runner.entries[param][STASH]
    runner.swapped = False
    runner.settle(live)
