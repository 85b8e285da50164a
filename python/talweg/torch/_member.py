"""A parameter's entry in `optimizer.state`, whose tensors lie where the kernel updates them.

State never moves while its parameter is a member of the engine, and its memory is never given to
another. So a tensor that was handed out stays valid for as long as anyone holds it.
"""

import math
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .. import _c
from .._engine import Lent
from .._errors import InvalidError
from .._slabs import Location, Slabs
from ._groups import EngineGroup, Options
from ._layout import Layout
from ._narrow import Content, NarrowTensor, editable, showing
from ._placement import Staging, is_dtensor, local_of, placed_as, upload, with_local
from ._state import (
    AVERAGE_START,
    CLIP_KEYS,
    COUNTS,
    EXACT_COUNTS,
    NUMBERS,
    POINTS,
    RUN_KEYS,
    SAVED_KEYS,
    STASH,
    STASH_STEP,
    STEP,
    SWAPPED,
    Entry,
    copy_of,
    is_swapped,
    steps_of,
)
from ._window import Window, kind_of, memory_of, point_at


class Cells(NamedTuple):
    """A member's counts and scalars as float32: as the entry shows them, and as last fetched."""

    block: NDArray[np.float32]  # of many members, so that one assignment serves them all
    row: int


def new_cells() -> Iterator[Cells]:
    while True:
        block = np.zeros((2, 512, len(NUMBERS) + _c.MAX_SLOTS), np.float32)
        yield from (Cells(block, row) for row in range(block.shape[1]))


class Seat(NamedTuple):
    """Where and how the engine should have a parameter."""

    group: EngineGroup
    fixed: Options  # the options in which its variant of the group differs
    layout: Layout
    name: str
    traits: object  # all that the layout was worked out from


class Member:
    """A parameter that has state in the engine."""

    def __init__(
        self, slabs: Slabs, param: torch.Tensor, tensor: int, seat: Seat, variant: str, cells: Cells
    ) -> None:
        self._slabs, self._engine, self.param, self.tensor = slabs, slabs.engine, param, tensor
        self.group, self.layout, self.name = seat.group, seat.layout, seat.name
        self.variant, self.fixed, self.cells = variant, seat.fixed, cells
        self.traits: object = None
        self.keys: list[str] = []  # those of its entry that are Talweg's
        self.windows: dict[str, Window] = {}  # a key gets one once it has a value
        self.is_in_place = self.is_direct = self._frozen = False
        self.param_staging, self.grad_staging = Staging(), Staging()
        self._locations: dict[str, Location] = {}
        self._snapshots: list[Window] = []  # of the state_dicts since the last step
        self._stash_window: Window | None = None
        # An alias of the weights that the state goes with, which outlasts `param.data = ...`.
        self._weights: torch.Tensor | None = None

    def freeze(self, frozen: bool) -> None:
        if frozen != self._frozen:
            self._engine.freeze(self.tensor, frozen)
            self._frozen = frozen

    def has_points(self) -> bool:
        return not POINTS.isdisjoint(self.keys)

    def advances_average(self) -> bool:
        """Whether it has an average that goes on while it rests."""
        return "average" in self._locations

    def fetched_steps(self) -> int:
        return int(self.cells.block[1, self.cells.row, 0])

    def can_take(self, seat: Seat) -> bool:
        same_options = self.variant in seat.group.variants and self.fixed == seat.fixed
        return same_options and seat.layout.holds_state_of(self.layout)

    def take(self, seat: Seat, entry: Entry) -> None:
        """Follows new dtypes, and options that bring new state."""
        if seat.layout.dtype != self.layout.dtype and "master" in self.windows:
            if self.windows["master"].is_shown_by(entry.get("master")):
                del entry["master"]
            self.windows.pop("master").vacate()
        if seat.layout != self.layout:
            self._engine.reformat(self.tensor, seat.layout.formats())
        self.layout, self.traits = seat.layout, seat.traits
        self._is_dtensor = is_dtensor(self.param)
        dtype = torch.complex64 if self.param.is_complex() else torch.float32
        self._like = like = torch.empty_like(local_of(self.param), dtype=dtype, device="meta")
        self._has_strides_of_param = self.layout.view(like).is_contiguous()
        strides = [stride * like.itemsize for stride in like.stride()]
        self._byte_strides = strides if self._has_strides_of_param else None
        if AVERAGE_START in entry and "average" not in self._engine.roles(self.tensor):
            self._engine.keep_role(self.variant, "average")  # its option was turned off
        roles = [role for role in self._engine.roles(self.tensor) if role not in ("param", "grad")]
        self.keys = [STEP, *roles, *[AVERAGE_START] * ("average" in roles)]
        was_clipped = any(key in entry or key in self.windows for key in CLIP_KEYS)
        if was_clipped or self._engine.get("adaptive_clip", self.variant) != math.inf:
            self.keys += CLIP_KEYS
        self._remember_weights()

    # Where each key's values are

    def _column(self, key: str) -> int | None:
        slot = self.group.rule.scalars.get(key)
        if key in NUMBERS:
            return NUMBERS.index(key)
        return None if slot is None else len(NUMBERS) + slot

    def _locate(self, role: str) -> Location | None:
        if role not in self._locations and (location := self._slabs.locate(self.tensor, role)):
            self._locations[role] = location
        return self._locations.get(role)

    def worked_out(self) -> list[str]:
        """The roles that are not stored as they read, such as a master or an offset."""
        return [key for key, window in self.windows.items() if window.is_worked_out]

    def _own_shape(self, key: str) -> tuple[int, ...] | None:
        """None for a role that has a value for each element."""
        shape = self.layout.shape
        if self._column(key) is not None:
            return ()
        if key not in ("row_var", "col_var", "basis", "covariance", "row_mask"):
            return None
        usual = {"row_var": (*shape[:-1], 1), "col_var": (*shape[:-2], 1, *shape[-1:])}.get(key)
        size = self._engine.size(self.tensor, key)
        # A rule may find other matrices in a tensor than those in its last two sizes.
        return usual if usual and math.prod(usual) == size else (size,)

    def _arranged(self, key: str, values: NDArray[Any]) -> NDArray[Any]:
        """The fp32 values of a key in their shape, on the same memory."""
        if (shape := self._own_shape(key)) is not None:
            return values.view(np.float32).reshape(shape)
        dtype = np.complex64 if self._like.is_complex() else np.float32
        return np.ndarray(self._like.shape, dtype, values, 0, self._byte_strides)

    def _read(self, role: str) -> torch.Tensor:
        return torch.from_numpy(self._arranged(role, self._engine.read(self.tensor, role)))

    def _remember_weights(self) -> None:
        if not (self.worked_out() or self._weights is not None):
            return
        if self.fits_param():
            self._weights = local_of(self.param).detach() if self.worked_out() else None

    def fits_param(self) -> bool:
        return bool(local_of(self.param).shape == self.layout.shape and not self.param.is_meta)

    def packed_weights(self) -> torch.Tensor:
        """A copy for the engine. After a resize, of the weights that the state goes with."""
        if self.fits_param():
            return self.layout.pack(self.param)
        if self._weights is not None:
            return self.layout.pack(self._weights)
        return torch.zeros(self.layout.shape, dtype=self.layout.dtype, device="cpu")

    def _work_out(self, role: str) -> torch.Tensor:
        """From the weights that the state goes with, so that both can be indexed in any order."""
        known = self._weights  # which a tracing device does not keep up to date
        is_valid = known is not None and known.is_cpu and known.untyped_storage().nbytes()
        weights = self.layout.pack(known) if is_valid else self.packed_weights()
        with self._engine.loan([Lent(self.tensor, weights.data_ptr())]):
            return self._read(role)

    def _open(self, key: str) -> tuple[torch.Tensor, object]:
        """A new tensor on a key's values, and what lies behind it."""
        if (column := self._column(key)) is not None:
            cell = self.cells.block[0, self.cells.row, column, ...]
            return torch.from_numpy(cell), cell
        location = self._locate(key)
        if location and location.format == "f32":
            values = self._arranged(key, np.asarray(location.codes or [], np.uint8))
            return torch.from_numpy(values), values
        like = (
            self._like if (shape := self._own_shape(key)) is None else self._like.new_empty(shape)
        )
        source = location.stored() if location else partial(self._work_out, key)
        content = Content(source, like)
        return showing(content, like), memory_of(content)

    def _whole(self, key: str, local: torch.Tensor) -> torch.Tensor:
        is_part = self._is_dtensor and self._own_shape(key) is None
        return with_local(self.param, local) if is_part else local

    def show(self, entry: Entry, keys: Collection[str], pointed: set[int] | None = None) -> None:
        """Puts tensors on the engine's values in the entry.

        With `pointed`, the entry's own tensors become those, but for any whose ids it has already.
        """
        for key in keys:
            with editable():
                tensor, memory = self._open(key)
                whole, given = self._whole(key, tensor), entry.get(key)
                local = None if pointed is None else local_of(given)
                if (
                    pointed is not None
                    and local is not None
                    and id(local) not in pointed
                    and getattr(given, "placements", None) == getattr(whole, "placements", None)
                ):
                    pointed.add(id(local))
                    whole, tensor = (given, local) if point_at(local, tensor) else (whole, tensor)
            entry[key], self.windows[key] = whole, Window(tensor, memory)
        self._remember_weights()
        # Copies of the weights from a run that had these roles would grow stale.
        was_saved = entry.get(STASH_STEP) is not None
        for role in {"master", "iterate"} - {*self.keys}:
            if isinstance(entry.get(role), NarrowTensor) or (was_saved and role in POINTS):
                entry.pop(role, None)
        # Only a saved entry has values for these, but torch.distributed.checkpoint loads no key
        # that optimizer.state lacks.
        if was_saved or self._engine.is_swapped() or self.has_points():
            entry.update(dict.fromkeys((STASH, STASH_STEP, SWAPPED)))
        if RUN_KEYS.keys() <= entry.keys() or self._engine.get("loss_scale", None) == "dynamic":
            entry.update(dict.fromkeys(RUN_KEYS))

    def show_stash(self, entry: Entry) -> None:
        """After eval(), so that the training weights go wherever the user takes the entry."""
        if entry and self.layout.sparse_dim is None:
            content = Content(partial(self._read, STASH), self._like)
            tensor = showing(content, self._like)
            self._stash_window = Window(tensor, content.source)
            entry.update({STASH: self._whole(STASH, tensor), SWAPPED: True})

    def hide_stash(self, entry: Entry) -> None:
        """Before the swap ends. A stash that the user has put in the entry stays there."""
        if window := self._stash_window:
            if window.is_shown_by(entry.get(STASH)):
                entry.update(dict.fromkeys((STASH, SWAPPED)))
            window.vacate()
            self._stash_window = None

    # Taking in what the user has done

    def is_shown_in(self, entry: Entry) -> bool:
        return any(window.is_shown_by(entry.get(key)) for key, window in self.windows.items())

    def take_edited_master(self) -> None:
        """A master is the weights themselves, at full precision."""
        if "master" in self.windows and (values := self.windows["master"].edited()) is not None:
            if self.layout.dtype is torch.bfloat16:  # the engine rounds a tie away from zero
                values = (values.view(torch.int32) | 1).view(torch.float32)
            upload(values.to(self.layout.dtype), local_of(self.param))

    def changed(self, entry: Entry) -> list[str]:
        """The keys whose values were replaced, removed, or written where the kernel cannot see."""
        shown, fetched = self.cells.block[:, self.cells.row].view(np.int32).tolist()

        def is_changed(key: str) -> bool:
            if key not in self.windows:
                return entry.get(key) is not None
            column = self._column(key)
            is_edited = column is not None and shown[column] != fetched[column]
            return is_edited or not self.windows[key].is_shown_by(entry.get(key))

        keys = list(filter(is_changed, self.keys))
        # Writing a master starts the offsets from it again.
        return list(dict.fromkeys(keys + self.worked_out())) if "master" in keys else keys

    def bytes_in_snapshots(self) -> int:
        return sum(getattr(window.memory(), "nbytes", 0) for window in self._snapshots)

    def vacate(self, keys: Collection[str]) -> list[Window]:
        """Before the engine writes: snapshots and the tensors of `keys` keep their values."""
        windows = [*self._snapshots, *(self.windows[key] for key in keys if key in self.windows)]
        for window in windows:
            window.vacate()
        self._snapshots = list(filter(Window.is_in_use, windows))
        return self._snapshots

    def reset(self) -> None:
        self._engine.reset(self.tensor)
        self.windows = {}

    def _given(self, entry: Entry, key: str) -> torch.Tensor:
        """This rank's part of a value of the entry, on the host."""
        own_shape = self._own_shape(key)
        shape = tuple(self.layout.shape) if own_shape is None else own_shape
        value = local_of(placed_as(self.param, entry[key]))
        given = torch.as_tensor(value, device="cpu").detach().to_dense()
        if shape and given.shape != shape:
            raise InvalidError(
                f'"{key}" of {self.name} has the shape {tuple(given.shape)}, and needs {shape}'
            )
        return given

    def has_stash(self, entry: Entry) -> bool:
        """A partial load can leave a new optimizer's stash beside the state of another run."""
        is_current = is_swapped(entry) or entry.get(STASH_STEP) == steps_of(entry)
        return entry.get(STASH) is not None and is_current

    def packed_stash(self, entry: Entry) -> torch.Tensor:
        return self.layout.pack(self._given(entry, STASH))

    def _write_role(self, role: str, given: torch.Tensor) -> None:
        if isinstance(given, NarrowTensor):
            if (stored := given.stored()) and not self.layout.order:
                self._engine.write_stored(self.tensor, role, stored)
                return
            given = given.wide()
        if self._own_shape(role) is None:
            given = self.layout.view(given).to(self._like.dtype)
        real = torch.view_as_real(given.resolve_conj()) if given.is_complex() else given
        self._engine.write(self.tensor, role, real.float().numpy(force=True))

    def write(self, entry: Entry, keys: Collection[str]) -> None:
        """Leaves the entry as it is."""
        for role in self.keys:
            if role in self.group.rule.slots and entry.get(role) is None and steps_of(entry):
                raise InvalidError(
                    f'the state of {self.name} has no "{role}", which {self.group.rule.name} needs'
                )
        roles = [key for key in self.keys if key in keys and key not in NUMBERS]
        lent = []
        if any(self._column(role) is None and not self._locate(role) for role in roles):
            # A copy, since a master is written through the parameters.
            has_stash = self.has_points() and self.has_stash(entry)
            weights = self.packed_stash(entry) if has_stash else self.packed_weights()
            lent = [Lent(self.tensor, weights.data_ptr())]
        with self._engine.loan(lent) if lent else nullcontext():
            for role in roles:
                self._write_role(role, self._given(entry, role))
        if not {*CLIP_KEYS}.isdisjoint(keys):
            average, count = (entry.get(key) or 0 for key in CLIP_KEYS)
            self._engine.set_clip_average(self.tensor, float(average), int(count))
        start, steps = self._average_start() if self.windows else 0, steps_of(entry)
        if STEP in keys or STEP not in self.windows:
            self._engine.set_steps(self.tensor, steps)
        if AVERAGE_START in keys:
            start = int(entry[AVERAGE_START])
        elif not self.windows and "average" not in keys and self.group.options.get("mean"):
            start = steps
        own = min(steps, max(start, self._steps_before_mean()))
        self._engine.set_average_start(self.tensor, own, max(0, own - start))

    def can_overwrite(self, old: Entry, new: Entry) -> bool:
        """Whether both entries are a count and plain arrays of the same kinds."""
        if self.fixed or self.has_points() or not (old.keys() == new.keys() == self.windows.keys()):
            return False
        for key, given in new.items():
            if not (
                type(old[key]) is type(given) is torch.Tensor
                and kind_of(old[key]) == kind_of(given)
            ):
                return False
            if key != STEP and self._column(key) is not None:
                return False
        return bool(0 <= new[STEP].item() < EXACT_COUNTS)

    def nonnegative_in(self, entry: Entry) -> list[torch.Tensor]:
        """The tensors in which `write` would refuse a negative value."""
        roles = entry.keys() & self.group.rule.nonnegative
        return [entry[role] for role in roles if entry[role].numel()]

    def renew(self, loaded: Entry) -> Entry:
        """After `vacate`. Takes the count, and returns a new entry for the caller to fill."""
        entry: Entry = {}
        self.show(entry, loaded)
        self._engine.set_steps(self.tensor, steps_of(loaded))
        return entry

    def fill_memory(self) -> None:
        """Puts in its memory an average that has started again, or that lags while it rests."""
        self._remember_weights()
        for role in self._locations.keys() & {"average", "ax"}:
            if not self._slabs.holds(self.tensor, role):
                self._write_role(role, self._work_out(role))

    # Saving and leaving

    def _steps_before_mean(self) -> int:
        """A mean that is turned on late moves the engine's mean_start, which no group holds."""
        get = self._engine.get
        return int(get("mean_start", self.variant)) - 1 if get("mean", self.variant) else 0

    def _average_start(self) -> int:
        start, idle_steps = self._engine.average_start(self.tensor)
        before_mean = min(self._engine.steps(self.tensor), self._steps_before_mean())
        return max(start, before_mean) - idle_steps

    def _snapshot(self, key: str) -> Any:
        if key == AVERAGE_START:
            return self._average_start()
        if key == STEP and self.fetched_steps() >= EXACT_COUNTS:
            return torch.tensor(self._engine.steps(self.tensor), dtype=torch.float64, device="cpu")
        tensor, memory = self._open(key)
        if isinstance(tensor, NarrowTensor):
            if not tensor.stored():
                return self._whole(key, tensor.wide().detach())
        elif self._column(key) is not None:
            return tensor.clone()
        elif not self._has_strides_of_param and self._own_shape(key) is None:
            # PyTorch's fused steps rely on the parameter's strides.
            return self._whole(key, torch.empty_like(self._like, device="cpu").copy_(tensor))
        self._snapshots.append(Window(tensor, memory))
        return self._whole(key, tensor)

    def _stash(self, entry: Entry) -> Entry:
        swapped, weights = self._engine.is_swapped(), local_of(self.param).detach()
        if swapped and self.layout.sparse_dim is None:
            weights = self._read(STASH)
        stash = torch.empty_like(weights, dtype=self.layout.dtype, device="cpu").copy_(weights)
        return {STASH: self._whole(STASH, stash), STASH_STEP: steps_of(entry), SWAPPED: swapped}

    def saved(self, entry: Entry) -> Entry:
        """The entry for a state_dict. Its tensors lie on the state until `vacate`."""
        self._snapshots = list(filter(Window.is_in_use, self._snapshots))
        self.fill_memory()
        ours = self.windows.keys() - {*self.changed(entry)}
        is_renewed = self._engine.is_swapped() or self.has_points()
        with editable():
            saved = {
                key: self._snapshot(key) if key in ours else copy_of(value)
                for key, value in entry.items()
                if key not in SAVED_KEYS or (value is not None and not is_renewed)
            }
            if entry and is_renewed:
                saved |= self._stash(saved)
        return saved

    def leave(self, entry: Entry) -> None:
        """Makes the entry whole without the engine. Only what was worked out is copied."""
        self.hide_stash(entry)
        self.fill_memory()
        for key in {*COUNTS} & self.windows.keys() - {*self.changed(entry)}:
            if int(count := self._snapshot(key)) != int(entry[key]):
                entry[key] = count
        for role in self.worked_out():
            self.windows[role].vacate()
        if self._engine.is_swapped() and entry:
            entry.update(self._stash(entry))

    def start_other_rule(self, entry: Entry) -> None:
        """After `leave`. Only a master, a look-ahead and a moving average go on."""
        lasting, steps = {"master", "iterate", "row_mask"}, steps_of(entry)
        if "average" not in self.worked_out():
            lasting |= {"average", AVERAGE_START}
        for key in {*self.keys} - lasting:
            entry.pop(key, None)
        if AVERAGE_START in entry:
            entry[AVERAGE_START] = int(entry[AVERAGE_START]) - steps
