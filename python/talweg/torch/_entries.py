"""A parameter's state on the device, to and from the dict that PyTorch's optimizers keep."""

import math
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch

from .._engine import Lent, Stats
from .._errors import InvalidError
from ._member import Member
from ._narrow import NarrowTensor, narrow_tensor
from ._sharding import local_of, placed_as, with_local
from ._tensors import can_take

Entry = dict[str, Any]

# The roles that are second copies of the weights.
POINTS = frozenset({"average", "iterate", "z"})
# An entry with one of those also holds the training weights that it goes with. That lets the points
# follow weights that are written later, and train() undo eval(). It holds them in either mode,
# because torch.distributed.checkpoint loads only the keys that a new optimizer has.
STASH = "stash"
STASH_STEP = "stash_step"  # the count at which they were copied
SWAPPED = "swapped"  # whether the parameter shows its average in their place
AVERAGE_START = "average_start"  # the count at which the average last started again
# Under a dynamic loss scale every entry repeats these statistics, since torch.distributed keeps
# nothing of a state_dict but its entries and groups.
RUN_KEYS = {f"run_{name}": name for name in ("step", "skipped", "loss_scale", "streak")}


def count_of(steps: int) -> torch.Tensor:
    exact = torch.float32 if steps < 2**24 else torch.float64
    return torch.tensor(steps, dtype=exact, device="cpu")


def steps_of(entry: Mapping[str, Any]) -> int:
    """PyTorch's SGD and Muon keep no count. Their momentum says that a step was taken."""
    return int(entry.get("step", entry.get("momentum_buffer") is not None))


def stats_in(entries: Iterable[Entry]) -> Stats | None:
    entry = next((entry for entry in entries if RUN_KEYS.keys() <= entry.keys()), None)
    return Stats(**{name: entry[key] for key, name in RUN_KEYS.items()}) if entry else None


def is_swapped(entry: Mapping[str, Any]) -> bool:
    return STASH in entry and bool(entry.get(SWAPPED, True))


def has_weights(entry: Mapping[str, Any]) -> bool:
    """A partial load can leave a new optimizer's stash beside the state of another run."""
    return is_swapped(entry) or (STASH in entry and entry.get(STASH_STEP) == steps_of(entry))


def still_shows(member: Member, entry: Entry, shown: torch.Tensor, average: torch.Tensor) -> bool:
    """Whether the parameter is as eval() left it. A load can move `average` by a rounding."""
    saved = entry.get("average", entry.get("iterate"))
    loaded = average if saved is None else member.layout.pack(saved)
    return bool(((shown == average) | (shown == loaded)).all())


def _host_tensor(value: Any) -> torch.Tensor:
    """State can come from another optimizer, or be moved by a trainer, to the model's device."""
    return torch.as_tensor(value, device="cpu").detach()


def on_host(entry: Entry, roles: Iterable[str]) -> Entry:
    """The entry with its state on the host. The user's own tensors stay where they are."""
    keys = (key for key in (STASH, *roles) if torch.is_tensor(entry.get(key)))
    return {**entry, **{key: _host_tensor(entry[key]) for key in keys}}


def remainder(entry: Entry, roles: Iterable[str]) -> Entry:
    """What the device does not hold, without the copies of the weights that would grow stale."""
    dropped = {"step", "iterate", "master", STASH_STEP, AVERAGE_START, *RUN_KEYS, *roles}
    if not is_swapped(entry):
        dropped |= {STASH, SWAPPED}
    return {key: value for key, value in entry.items() if key not in dropped}


def _own_shape(member: Member, role: str) -> tuple[int, ...] | None:
    """None for a role that has a value for each element."""
    shape = member.layout.shape
    if role in member.rule.scalars:
        return ()
    if role not in ("row_var", "col_var", "row_mask"):
        return None
    usual = {"row_var": (*shape[:-1], 1), "col_var": (*shape[:-2], 1, *shape[-1:])}.get(role)
    size = member.engine.size(member.tensor, role)
    # A rule may find other matrices in a tensor than those in its last two sizes.
    return usual if usual and math.prod(usual) == size else (size,)


def _wide_dtype(member: Member) -> torch.dtype:
    return torch.complex64 if member.layout.dtype.is_complex else torch.float32


def _read_role(member: Member, role: str, param: torch.Tensor) -> torch.Tensor:
    layout, shape = member.layout, _own_shape(member, role)
    if shape is None and (stored := member.engine.read_narrow(member.tensor, role)):
        strides = torch.empty_like(local_of(param), device="meta").stride()
        return with_local(param, narrow_tensor(stored, layout.shape, strides, _wide_dtype(member)))
    values = torch.from_numpy(member.engine.read(member.tensor, role))
    if shape is not None:
        return values.view(shape).detach()
    if layout.dtype.is_complex:
        values = torch.view_as_complex(values.view(len(values) // 2, 2))
    return layout.unpack(values, param)


def _lend(member: Member, weights: torch.Tensor) -> AbstractContextManager[None]:
    return member.engine.loan([Lent(member.tensor, weights.data_ptr())])


def _mean_start(member: Member) -> int | None:
    engine, group = member.engine, member.engine.group_of(member.tensor)
    return int(engine.get("mean_start", group)) if engine.get("mean", group) else None


def _average_start(member: Member, steps: int) -> int:
    """A mean that is turned on late moves the engine's mean_start, which the groups do not have."""
    before_mean = min(steps, (_mean_start(member) or 1) - 1)
    return max(member.engine.average_start(member.tensor), before_mean)


def _write_average_start(member: Member, entry: Entry) -> None:
    start = min(int(entry.get(AVERAGE_START, 0)), steps_of(entry))
    if entry.get("average") is None and _mean_start(member) is not None:
        start = steps_of(entry)
    if start != member.engine.average_start(member.tensor):
        member.engine.set_average_start(member.tensor, start)


def read(member: Member, param: torch.Tensor, rest: Entry) -> Entry:
    """What to add to `rest` to make the entry whole."""
    layout, steps, swapped = member.layout, member.steps(), is_swapped(rest)
    if local_of(param).shape != layout.shape:
        # After a resize the old weights are gone. Zeros keep the state's distance from them.
        param = torch.zeros(layout.shape, dtype=layout.dtype, device="cpu")
    entry: Entry = {"step": count_of(steps)}
    weights = layout.pack(rest[STASH] if swapped else param)
    with _lend(member, weights):
        entry |= {role: _read_role(member, role, param) for role in member.roles()}
    if "average" in entry:
        entry[AVERAGE_START] = _average_start(member, steps)
    if not POINTS.isdisjoint(entry):
        entry |= {STASH: layout.unpack(weights, param), STASH_STEP: steps, SWAPPED: swapped}
    if member.undamped_at == steps:
        del entry["momentum_buffer"]
    if member.engine.get("loss_scale", None) == "dynamic":
        stats = member.engine.stats()
        entry |= {key: getattr(stats, name) for key, name in RUN_KEYS.items()}
    return entry


def keep_edited_points(member: Member, param: torch.Tensor, entry: Entry) -> Entry:
    """A point moves with weights that were written, but not where the user has written it too."""
    if is_swapped(entry) or not has_weights(entry) or entry[STASH].shape != param.shape:
        return entry
    layout, corrected = member.layout, dict(entry)
    weights = layout.pack(entry[STASH])
    moved = layout.unpack(layout.pack(param, _wide_dtype(member)) - weights, param)
    with _lend(member, weights):
        for role in {"iterate", "z"}.intersection(member.roles()):
            given = _host_tensor(entry[role])
            if given.shape == param.shape:
                before = _read_role(member, role, param)
                corrected[role] = torch.where(given == before, given, given - moved)
    return corrected


def refresh(entry: Entry, news: Entry) -> None:
    """Updates an entry's tensors in place, as a step of PyTorch's does."""
    for key, new in news.items():
        old: Any = entry.get(key)
        if torch.is_tensor(old) and torch.is_tensor(new) and can_take(local_of(old), local_of(new)):
            local_of(old).detach().copy_(local_of(new))
        else:
            entry[key] = new


def _given(member: Member, param: torch.Tensor, entry: Entry, key: str) -> torch.Tensor:
    """This rank's part of a value of the entry."""
    own_shape = _own_shape(member, key)
    shape = tuple(member.layout.shape) if own_shape is None else own_shape
    given = _host_tensor(local_of(placed_as(param, entry[key]))).to_dense()
    if shape and given.shape != shape:
        raise InvalidError(
            f'"{key}" of {member.name} has the shape {tuple(given.shape)}, and needs {shape}'
        )
    return given


def _write_role(member: Member, role: str, given: torch.Tensor) -> None:
    if isinstance(given, NarrowTensor):
        if (stored := given.stored()) and not member.layout.order:
            member.engine.write_stored(member.tensor, role, stored)
            return
        given = given.wide()
    if _own_shape(member, role) is None:
        given = member.layout.view(given).to(_wide_dtype(member))
    real = torch.view_as_real(given.resolve_conj()) if given.is_complex() else given
    member.engine.write(member.tensor, role, real.float().numpy(force=True))


def write(member: Member, param: torch.Tensor, entry: Entry) -> None:
    """Leaves `entry` as it is. An optional role that it lacks keeps its values."""
    # A copy, since roles such as "master" are written through the parameters.
    weights = member.layout.pack(
        _given(member, param, entry, STASH) if has_weights(entry) else param
    )
    with _lend(member, weights):
        for role in member.roles():
            if entry.get(role) is not None:
                _write_role(member, role, _given(member, param, entry, role))
            elif role in member.rule.slots and steps_of(entry):
                raise InvalidError(
                    f'the state of {member.name} has no "{role}", which {member.rule.name} needs'
                )
    if member.steps() != steps_of(entry):
        member.engine.set_steps(member.tensor, steps_of(entry))
    if "average" in member.roles():
        _write_average_start(member, entry)
