"""The keys of a parameter's entry in `optimizer.state`, and what can be read from one."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from .._errors import InvalidError
from ._narrow import NarrowTensor
from ._placement import local_of, with_local

Entry = dict[str, Any]
State = dict[Any, Any]  # entries by parameter, with whatever else the user keeps there

STEP = "step"
AVERAGE_START = "average_start"  # the count, less the steps that the average has taken in
COUNTS = (STEP, AVERAGE_START)
CLIP_KEYS = ("clip_average", "clip_steps")  # of adaptive_clip
NUMBERS = (*COUNTS, *CLIP_KEYS)  # the first of a member's cells; the rule's scalars follow
EXACT_COUNTS = 2**24  # float32 holds those below
# The roles that are second copies of the weights.
POINTS = frozenset({"average", "iterate", "z"})
# A saved entry with one of those also holds the training weights that it goes with. That lets the
# model be loaded later, and train() undo eval().
STASH = "stash"
STASH_STEP = "stash_step"  # the count at which they were copied
SWAPPED = "swapped"  # whether the parameter shows its average in their place
# The parameter holds a schedule-free average and there is no stash, as schedulefree saves it.
AT_AVERAGE = "at_average"
# Under a dynamic loss scale every saved entry repeats these statistics, since torch.distributed
# keeps nothing of a state_dict but its entries and groups.
RUN_KEYS = {f"run_{name}": name for name in ("step", "skipped", "loss_scale", "streak")}
SAVED_KEYS = (STASH, STASH_STEP, SWAPPED, *RUN_KEYS)


def steps_of(entry: Mapping[str, Any]) -> int:
    """PyTorch's SGD and Muon keep no count. Their momentum says that a step was taken."""
    given = entry.get(STEP, entry.get("momentum_buffer") is not None)
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (steps := int(given)) < 2**63:
            return steps
    raise InvalidError(f'"{STEP}" in the state cannot be {given!r}; give a count from 0 up')


def is_swapped(entry: Mapping[str, Any]) -> bool:
    return entry.get(STASH) is not None and bool(entry.get(SWAPPED, True))


def copy_of(value: Any) -> Any:
    """A tensor in memory of its own, which is narrow only if its values are stored so."""
    if not torch.is_tensor(value):
        return value
    local = local_of(value)
    if isinstance(local, NarrowTensor) and not local.stored():
        return with_local(value, local.wide().clone())
    return value.detach().clone()


def entries_in(state: State) -> dict[torch.Tensor, Entry]:
    pairs = list(state.items())
    return {key: entry for key, entry in pairs if torch.is_tensor(key) and isinstance(entry, dict)}
