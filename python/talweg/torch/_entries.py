"""A parameter's state on the device, to and from the dict that PyTorch's optimizers keep."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from .._engine import Engine, Lent, Stats, Tensor
from .._errors import InvalidError
from .._rules import Rule
from . import _tensors as tensors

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


def state_roles(engine: Engine, tensor: Tensor) -> list[str]:
    return [role for role in engine.roles(tensor) if role not in ("param", "grad")]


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


def still_shows(entry: Entry, param: torch.Tensor, average: torch.Tensor) -> bool:
    """Whether the parameter is as eval() left it. A load can move `average` by a rounding."""
    saved = entry.get("average", entry.get("iterate", average))
    shown = tensors.plain_copy(param, param.dtype)
    return bool(((shown == average) | (shown == tensors.plain_copy(saved, param.dtype))).all())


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


def _shape(rule: Rule, role: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    if role in rule.scalars:
        return ()
    special = {
        "row_var": (*shape[:-1], 1),
        "col_var": (*shape[:-2], 1, *shape[-1:]),
        "row_mask": shape[:1],
    }
    return special.get(role, shape)


def _strided_as(param: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """PyTorch's fused steps walk a weight and its state in the order of their memory."""
    if param.is_contiguous() or values.shape != param.shape:
        return values
    return torch.empty_like(param, dtype=values.dtype, device="cpu").copy_(values)


def _mean_start(engine: Engine, tensor: Tensor) -> int | None:
    group = engine.group_of(tensor)
    return int(engine.get("mean_start", group)) if engine.get("mean", group) else None


def _average_start(engine: Engine, tensor: Tensor, steps: int) -> int:
    """A mean that is turned on late moves the engine's mean_start, which the groups do not have."""
    before_mean = min(steps, (_mean_start(engine, tensor) or 1) - 1)
    return max(engine.average_start(tensor), before_mean)


def _write_average_start(engine: Engine, tensor: Tensor, entry: Entry) -> None:
    start = min(int(entry.get(AVERAGE_START, 0)), steps_of(entry))
    if entry.get("average") is None and _mean_start(engine, tensor) is not None:
        start = steps_of(entry)
    if start != engine.average_start(tensor):
        engine.set_average_start(tensor, start)


def read(engine: Engine, rule: Rule, tensor: Tensor, param: torch.Tensor, rest: Entry) -> Entry:
    """What to add to `rest` to make the entry whole."""
    steps, swapped = engine.steps(tensor), is_swapped(rest)
    exact = torch.float32 if steps < 2**24 else torch.float64
    entry: Entry = {"step": torch.tensor(steps, dtype=exact, device="cpu")}
    weights = tensors.plain_copy(rest[STASH] if swapped else param, param.dtype)
    with engine.loan([Lent(tensor, weights.data_ptr())]):
        for role in state_roles(engine, tensor):
            values = engine.read(tensor, role).reshape(_shape(rule, role, tuple(param.shape)))
            entry[role] = _strided_as(param, torch.from_numpy(values))
    if "average" in entry:
        entry[AVERAGE_START] = _average_start(engine, tensor, steps)
    if not POINTS.isdisjoint(entry):
        entry |= {STASH: _strided_as(param, weights), STASH_STEP: steps, SWAPPED: swapped}
    return entry


def keep_edited_points(engine: Engine, tensor: Tensor, param: torch.Tensor, entry: Entry) -> Entry:
    """A point moves with weights that were written, but not where the user has written it too."""
    if is_swapped(entry) or not has_weights(entry) or entry[STASH].shape != param.shape:
        return entry
    weights, corrected = tensors.plain_copy(entry[STASH], param.dtype), dict(entry)
    moved = tensors.plain_copy(param, torch.float32) - weights
    with engine.loan([Lent(tensor, weights.data_ptr())]):
        for role in {"iterate", "z"}.intersection(state_roles(engine, tensor)):
            given = _host_tensor(entry[role])
            if given.shape == param.shape:
                before = torch.from_numpy(engine.read(tensor, role)).view(param.shape)
                corrected[role] = torch.where(given == before, given, given - moved)
    return corrected


def refresh(entry: Entry, news: Entry) -> None:
    """Updates an entry's tensors in place, as a step of PyTorch's does."""
    for key, new in news.items():
        old: Any = entry.get(key)
        if torch.is_tensor(old) and torch.is_tensor(new) and tensors.can_take(old, new):
            old.detach().copy_(new)
        else:
            entry[key] = new


def _shaped(entry: Entry, key: str, shape: tuple[int, ...], name: str) -> torch.Tensor:
    given = _host_tensor(entry[key]).to_dense()
    if shape and given.shape != shape:
        raise InvalidError(
            f'"{key}" of {name} has the shape {tuple(given.shape)}, and needs {shape}'
        )
    return given


def write(
    engine: Engine, rule: Rule, tensor: Tensor, param: torch.Tensor, entry: Entry, name: str
) -> None:
    """Leaves `entry` as it is. An optional role that it lacks keeps its values."""
    shape = tuple(param.shape)
    source = _shaped(entry, STASH, shape, name) if has_weights(entry) else param
    # A copy, since roles such as "master" are written through the parameters.
    weights = tensors.plain_copy(source, param.dtype)
    with engine.loan([Lent(tensor, weights.data_ptr())]):
        for role in state_roles(engine, tensor):
            if entry.get(role) is not None:
                given = _shaped(entry, role, _shape(rule, role, shape), name)
                engine.write(tensor, role, given.float().numpy(force=True))
            elif role in rule.slots and steps_of(entry):
                raise InvalidError(f'the state of {name} has no "{role}", which {rule.name} needs')
    if engine.steps(tensor) != steps_of(entry):
        engine.set_steps(tensor, steps_of(entry))
    if "average" in engine.roles(tensor):
        _write_average_start(engine, tensor, entry)
