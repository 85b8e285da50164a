"""Keeps an engine in step with an optimizer's groups and state, which may change at any time."""

import dataclasses
import gc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch

from .._custom import CustomRule
from .._device import Device
from .._engine import Engine, Lent
from .._errors import InvalidError
from .._handle import uninterrupted
from .._rules import Rule
from .._slabs import Slabs
from . import _layout as layouts
from ._groups import EngineGroup, EngineGroups, Options, ParamGroups, at_rest, unused_name
from ._layout import Layout
from ._member import Member, Seat, new_cells
from ._options import Translator
from ._placement import ShardedSums, cuts_of
from ._private import Wrapper
from ._state import (
    AT_AVERAGE,
    AVERAGE_START,
    CLIP_KEYS,
    COUNTS,
    SAVED_KEYS,
    Entry,
    State,
    entries_in,
    is_swapped,
    steps_of,
)
from ._step import (
    PartialPlan,
    Plan,
    Roster,
    has_plain_gradient,
    is_in_place,
    traits_of_step,
)
from ._watch import Progress, Watch

Expected = Callable[[torch.Tensor], bool]  # whether a parameter takes part in the step
Changes = dict[Member, list[str]]  # the keys whose values the engine has to take

WORTH_COLLECTING = 16 << 20  # bytes that a state_dict would otherwise get a copy of
NOT_TRAINING = "the parameters hold their average; call train() before a step"


class Setup(NamedTuple):
    device: Device
    in_place: bool | None
    offload: bool = False  # parameters may be on any of PyTorch's devices
    in_backward: bool = False
    rules: Sequence[CustomRule] = ()


def name_in(group: Mapping[str, Any], index: int, place: int) -> str:
    names = group.get("param_names", ())
    return str(names[place]) if place < len(names) else f"{index}.{place}"


def _have_same_state(one: Rule, other: Rule) -> bool:
    """SOAP's moments have the names of Adam's, but lie in its bases."""
    return one.slots == other.slots and (one.name == "soap") == (other.name == "soap")


def _fixed_options(group: EngineGroup, layout: Layout, entry: Entry) -> Options:
    fixed: Options = {}
    if layout.sparse_dim is not None and not group.options.get("sparse"):
        fixed["sparse"] = True
    # PyTorch's SGD leaves the first gradient of a momentum undamped, at whatever step.
    is_damped = group.options.get("dampening") and group.options.get("momentum")
    if is_damped and group.rule.name == "sgd" and entry.get("momentum_buffer") is None:
        fixed |= {"dampening": 0} if steps_of(entry) else {}
    return fixed


class Mirror:
    """A parameter joins the engine at its first gradient, as it gets its state in PyTorch.

    It leaves when the engine cannot follow a change, such as a new shape, and joins again with what
    its entry then holds.
    """

    def __init__(self, translate: Translator, setup: Setup) -> None:
        self.translate, self.setup = translate, setup
        for rule in setup.rules:
            for name in {slot.name for slot in rule.slots} & {*COUNTS, *CLIP_KEYS, *SAVED_KEYS}:
                raise InvalidError(
                    f'optimizer.state needs "{name}"; rename that slot of {rule.name}'
                )
        self.engine = Engine(setup.device, translate.rule.name, setup.rules)
        self.groups = EngineGroups(self.engine, translate, setup.in_backward)
        self._in_place = setup.device.shares_memory if setup.in_place is None else setup.in_place
        self._slabs, self._cells = Slabs(self.engine), new_cells()
        self._members: dict[torch.Tensor, Member] = {}  # in the order of the engine's tensors
        self._watch: Watch | None = None
        self._roster: Roster | None = None
        self._plan: Plan | None = None
        self._partial_plan: PartialPlan | None = None
        self._was_sharded = self._has_snapshots = False
        self._dense: set[int] = set()  # the ids of those that have had a dense gradient

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with uninterrupted(), self.engine.handle, torch.no_grad():
            yield

    def _forget(self) -> None:
        """Drops what was known of the groups and the state, so that `_prepare` must come next."""
        self._watch = self._roster = self._plan = self._partial_plan = None

    def configure(self, groups: ParamGroups) -> None:
        """Brings the groups' options to the engine, which checks them."""
        with self._changing():
            if not self.groups.follow(groups):
                self._roster = None
                self.groups.update(groups)

    def add_group(self, groups: ParamGroups) -> None:
        """As `configure`, when the last group is new."""
        with self._changing():
            self._roster = None
            if not self.groups.append(groups):
                self.groups.update([*at_rest(groups[:-1]), groups[-1]])

    def check_options(self, group: Mapping[str, Any]) -> None:
        """For an optimizer that has no groups yet."""
        self.configure([group])
        self._clear({})

    # Members

    def _layout_of(self, param: torch.Tensor, own: EngineGroup, name: str, steps: bool) -> Layout:
        member, offload = self._members.get(param), self.setup.offload
        if steps or not member:
            layouts.check_param(param, name, offload)
        layouts.check_rule(param, name, own.rule)
        # A step in the backward pass begins before it has seen the gradients.
        grad = param.grad if steps and not isinstance(param.grad, Wrapper) else None
        if grad is not None:
            layouts.check_grad(param, grad, name, offload)
            self._dense |= set() if grad.is_sparse else {id(param)}
        was_dense = self.setup.in_backward or id(param) in self._dense
        return layouts.layout_of(param, grad, own, member.layout if member else None, was_dense)

    def _survey(
        self, groups: ParamGroups, state: State, expected: Expected
    ) -> dict[torch.Tensor, Seat]:
        """Checks the parameters that have a gradient or state, and says where they belong."""
        seats = {}
        for index, (group, own) in enumerate(zip(groups, self.groups.current, strict=True)):
            for place, param in enumerate(group["params"]):
                entry, steps = state.get(param) or {}, expected(param)
                if steps and AT_AVERAGE in entry:
                    raise InvalidError(NOT_TRAINING)
                if steps or (entry and layouts.has_values(param)):
                    name = name_in(group, index, place)
                    member = self._members.get(param)
                    traits = own, own.options, steps, traits_of_step(param)
                    is_known = member and member.traits == traits
                    layout = (
                        member.layout
                        if member and is_known
                        else self._layout_of(param, own, name, steps)
                    )
                    seats[param] = Seat(
                        own, _fixed_options(own, layout, entry), layout, name, traits
                    )
        return seats

    def _seat(self, member: Member, seat: Seat, entry: Entry) -> None:
        member.take(seat, entry)
        member.is_in_place = is_in_place(member)
        member.is_direct = member.is_in_place and has_plain_gradient(member)

    def _vacate_snapshots(self) -> bool:
        """Gives state_dicts memory of their own. False if views of them are still on the state."""
        if not self._has_snapshots:
            return True
        members = self._members.values()
        if sum(map(Member.bytes_in_snapshots, members)) > WORTH_COLLECTING:
            gc.collect()  # older versions of torch.save leave what they saved in a cycle
        self._has_snapshots = sum(bool(member.vacate(())) for member in members) > 0
        return not self._has_snapshots

    def _sort_out(self, seats: Mapping[torch.Tensor, Seat], state: State, steady: bool) -> Changes:
        """Dismisses the members that cannot stay as they are, and lists the others' changes."""
        changes, leaving = {}, []
        for param, member in self._members.items():
            seat, entry = seats.get(param), state.get(param) or {}
            if not seat or not member.can_take(seat):
                leaving.append(member)
                continue
            is_moved = seat.traits != member.traits
            if is_moved:
                self._seat(member, seat, entry)
            keys = member.changed(entry) if is_moved or not steady else []
            if "master" in keys:
                member.take_edited_master()
            lost = [key for key in keys if entry.get(key) is None]
            # A view that someone holds must keep its values, so the state moves away from under it.
            if 0 < len(lost) < len(member.windows) or member.vacate(keys):
                leaving.append(member)
            elif keys:
                if lost:
                    member.reset()
                changes[member] = [key for key in keys if key not in lost]
        self._dismiss(leaving, state)
        for member in leaving:
            seat = seats.get(member.param)
            if seat and not _have_same_state(seat.group.rule, member.group.rule):
                member.start_other_rule(state.get(member.param) or {})
        return changes

    def _follow_entries(self, state: State) -> None:
        """A new parameter that was given a member's entry takes that member's place."""
        if orphans := [member for param, member in self._members.items() if param not in state]:
            for param, entry in entries_in(state).items():
                others = () if param in self._members else orphans
                if member := next((each for each in others if each.is_shown_in(entry)), None):
                    orphans.remove(member)
                    member.param, member.traits = param, None
            self._members = {member.param: member for member in self._members.values()}

    def _dismiss(self, members: Collection[Member], state: State) -> None:
        for member in members:
            member.leave(state.get(member.param) or {})
        if members and self.engine.is_swapped():
            with self._lend({member: member.packed_weights() for member in members}):
                self.engine.swap_out_average()
        self._remove(members)

    def _remove(self, members: Collection[Member]) -> None:
        if members:
            self.engine.remove([member.tensor for member in members])
        for member in members:
            member.tensor = 0  # which the library refuses, should anything still ask for it
            del self._members[member.param]

    def _admit(self, param: torch.Tensor, seat: Seat, names: set[str]) -> Member:
        seat = seat._replace(name=unused_name(seat.name, names))
        names.add(seat.name)
        variant = seat.group.variant(seat.fixed, self.engine.groups)
        tensor = self.engine.add_tensor(seat.name, seat.layout.sizes(), variant, self._in_place)
        member = Member(self._slabs, param, tensor, seat, variant, next(self._cells))
        self._members[param] = member
        self.engine.reformat(tensor, seat.layout.formats())
        return member

    def _write(self, seats: Mapping[torch.Tensor, Seat], state: State, changes: Changes) -> None:
        """Admits those that are no members, and gives the engine their entries and the changes."""
        joining, count = (
            [param for param in seats if param not in self._members],
            len(self._members),
        )
        names = {member.name for member in self._members.values()} if joining else set()
        try:
            for param in joining:
                entry = state.get(param) or {}
                member = self._admit(param, seats[param], names)
                self._seat(member, seats[param], entry)
                changes[member] = member.changed(entry)
            self.engine.allocate()
            with self.engine.loan([]) if changes else nullcontext():  # state crosses a bus once
                for member, keys in changes.items():
                    if keys:
                        member.write(state[member.param], keys)
                self._swap_in_saved(
                    {member: state[member.param] for member in changes if changes[member]}
                )
        except BaseException:
            self._remove(list(self._members.values())[count:])
            raise

    def _recount(self, before: Mapping[torch.Tensor, int], progress: Progress) -> None:
        """A run is at least as old as its oldest tensor, and goes back when all of them do."""
        now = dict(zip(self._members, progress.steps.tolist(), strict=True))
        went_back = before and all(now.get(param, 0) not in (0, before[param]) for param in before)
        stats, oldest = self.engine.stats(), max(now.values(), default=0)
        if went_back or oldest > stats.step:
            self.engine.set_stats(dataclasses.replace(stats, step=oldest))

    def _prepare(
        self, groups: ParamGroups, state: State, expected: Expected, copies: bool = False
    ) -> None:
        """Gives the engine the options and the state. With `copies`, no tensor is taken over."""
        steady = bool(self._watch and self._watch.holds(state))
        self._forget()
        self.groups.update(groups)
        self._follow_entries(state)
        if self.engine.is_swapped():  # everything else waits for train()
            return
        seats = self._survey(groups, state, expected)
        before = {param: member.fetched_steps() for param, member in self._members.items()}
        self._vacate_snapshots()
        changes = self._sort_out(seats, state, steady)
        self.groups.remove_unused(member.variant for member in self._members.values())
        self._write(seats, state, changes)
        members = list(self._members.values())
        progress = Progress(self.engine, members)
        pointed: set[int] | None = None if copies else set()
        for member in filter(changes.get, changes):
            member.show(state[member.param], changes[member], pointed)
        if not copies:
            self._show_stashes(state)
        if any(changes.values()):
            self._recount(before, progress)
        self._was_sharded |= any(cuts_of(member.param) for member in changes)
        if self._was_sharded:
            sums = ShardedSums({member.name: member.param for member in members})
            self.engine.join_sums(sums.of_model, sums.of_tensors)
        self._watch, self._roster = Watch(state, members, progress), Roster(groups, self._members)

    def _is_unchanged(self, groups: ParamGroups, state: State) -> bool:
        """Whether the members are as `_prepare` left them. It follows a scheduler meanwhile."""
        watch, roster = self._watch, self._roster
        return bool(
            watch
            and roster
            and self.groups.follow(groups)
            and watch.holds(state)
            and roster.holds(groups)
            and self._vacate_snapshots()
        )

    def _catch_up(self, groups: ParamGroups, state: State, expected: Expected) -> None:
        """`_prepare`, unless it has nothing to do."""
        absent = self._roster.absent if self._roster else []
        has_newcomers = any(map(expected, absent)) or any(map(state.get, absent))
        if has_newcomers or not self._is_unchanged(groups, state):
            self._prepare(groups, state, expected)

    def _clear(self, state: State) -> None:
        self._forget()
        self._dismiss(list(self._members.values()), state)
        self.groups.update([])
        self.groups.remove_unused(())

    @contextmanager
    def _lend(self, weights: Mapping[Member, torch.Tensor]) -> Iterator[None]:
        """Keeps the tensors alive for as long as the engine has their addresses."""
        with self.engine.loan([Lent(each.tensor, weights[each].data_ptr()) for each in weights]):
            yield

    def _show_stashes(self, state: State) -> None:
        for param, member in self._members.items() if self.engine.is_swapped() else ():
            member.show_stash(state.get(param) or {})

    def _swap_in_saved(self, entries: Mapping[Member, Entry]) -> None:
        """For entries that were saved after eval(). The model shows its average, or will."""
        swapped = {member: entry for member, entry in entries.items() if is_swapped(entry)}
        if any(map(Member.has_points, swapped)):
            weights = {
                each: each.packed_stash(swapped[each]) if each in swapped else each.packed_weights()
                for each in self._members.values()
            }
            with self._lend(weights):
                self.engine.swap_in_average()
            for member, entry in swapped.items():  # the swap may have worked it out again
                member.write(entry, {"average", AVERAGE_START} & entry.keys())
