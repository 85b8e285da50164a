"""Keeps an engine in step with an optimizer's groups and state, which may change at any time."""

import copy
import dataclasses
import gc
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import torch

from .._custom import CustomRule
from .._device import Device
from .._engine import Engine, Lent, Stats, TensorStats
from .._errors import InvalidError
from .._handle import uninterrupted
from .._rules import Rule, spec_text
from .._slabs import Slabs
from .._warm_up import warm_up
from . import _layout as layouts
from ._groups import EngineGroup, EngineGroups, Options, ParamGroups, at_rest, unused_name
from ._layout import Layout
from ._member import Member, Seat, new_cells
from ._options import Translator
from ._placement import ShardedSums, cuts_of, upload, wait_for
from ._private import Wrapper
from ._state import (
    AT_AVERAGE,
    AVERAGE_START,
    CLIP_KEYS,
    COUNTS,
    RUN_KEYS,
    SAVED_KEYS,
    Entry,
    State,
    copy_of,
    entries_in,
    is_swapped,
    steps_of,
)
from ._step import (
    Batch,
    Pairs,
    PartialPlan,
    Plan,
    Roster,
    is_direct,
    is_in_place,
    is_plain,
    traits_of_step,
    waves,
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


def _has_gradient(param: torch.Tensor) -> bool:
    return param.grad is not None


def _nobody(param: torch.Tensor) -> bool:
    return False


def _name_in(group: Mapping[str, Any], index: int, place: int) -> str:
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


class Runner:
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
        self._is_open = False  # a step is taking one tensor at a time
        self._grad_scale = 1.0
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

    def warm_up(self, defaults: Mapping[str, Any]) -> None:
        """Starts to compile for a group that has these options."""
        with suppress(InvalidError):  # `configure` will report it, if a real group has the fault
            spec = spec_text(self.translate.rule.name, self.translate(defaults))
            warm_up(self.setup.device, spec)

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
                    name = _name_in(group, index, place)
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
        member.is_direct = is_direct(member)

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

    # Stepping

    def scale_gradients(self, scale: float) -> None:
        if scale != self._grad_scale:
            with self._changing():
                self.engine.set_grad_scale(scale)
                self._grad_scale = scale

    def _check_training(self) -> None:
        if self.engine.is_swapped():
            raise InvalidError(NOT_TRAINING)

    def _check_no_graph(self, group: Mapping[str, Any], member: Member, state: State) -> None:
        if group.get("differentiable") and member.param.grad is not None:
            values = [group[key] for key in group if key != "params"]
            entry = list(state.get(member.param, {}).values())
            layouts.check_no_graph([member.param, member.param.grad, values, entry], member.name)

    def _new_plan(self, groups: ParamGroups, state: State) -> Plan:
        """For those with a gradient, and those that can rest in it until they have one again."""
        self._prepare(groups, state, _has_gradient)
        self._check_training()
        planned = []
        for group in groups:
            for member in filter(None, map(self._members.get, group["params"])):
                self._check_no_graph(group, member, state)
                if member.is_direct or member.param.grad is not None:
                    planned.append(member)
        stepping = [member for member in planned if member.param.grad is not None]
        has_average = any(map(Member.advances_average, self._members.values()))
        turns = waves(planned) if stepping or has_average else []
        if len(turns) > 1:
            turns = waves(stepping)
        if len(turns) > 1 and (option := self.engine.needs_all_gradients()):
            raise InvalidError(
                f"{turns[1][0].name} shares memory with another parameter, so the two are updated "
                f"in turn, which cannot go with {option}; tie them as one Parameter"
            )
        assert self._roster
        plan = Plan(self._roster, turns, self._members.values())
        # No plan follows which of a step's inputs want a graph.
        is_differentiable = any(group.get("differentiable") for group in groups)
        self._plan = plan if stepping and not is_differentiable else None
        return plan

    def _show_progress(self, state: State) -> None:
        if self._watch:
            self._watch.progress.fetch()
            self._complete_entries(state)

    def _complete_entries(self, state: State) -> None:
        """Gives entries the keys that a first step has filled."""
        if (watch := self._watch) and (stepped := watch.completed()):
            is_steady, self._watch = watch.holds(state), None
            for member in stepped:
                keys = [key for key in member.keys if key not in member.windows]
                member.show(state.setdefault(member.param, {}), keys)
            if is_steady and not any("dampening" in member.fixed for member in stepped):
                self._watch = Watch(state, list(self._members.values()), watch.progress)

    def _take_step(self, plan: Plan, state: State) -> None:
        assert self._watch
        try:
            plan.step(self.engine, self._watch.progress)
            if self._watch.incomplete:
                self._complete_entries(state)
        except BaseException as error:  # which may come after the step, as Ctrl-C does
            self._show_progress(state)
            if isinstance(error, InvalidError) and self.engine.is_swapped():
                raise InvalidError(NOT_TRAINING) from None
            raise

    def step(self, groups: ParamGroups, state: State) -> None:
        with self.engine.handle:
            plan = self._plan
            if not (plan and self._is_unchanged(groups, state) and plan.fits()):
                plan = None
            if plan and plan.is_one_call and self._watch and not self._watch.incomplete:
                self._take_step(plan, state)
            else:
                with self._changing():
                    self._take_step(plan or self._new_plan(groups, state), state)
            self.engine.wait()

    def tensor_stats(self, groups: ParamGroups) -> list[TensorStats]:
        with self.engine.handle:
            listed = self.engine.tensor_stats([""] * len(self._members))
            known = dict(zip(self._members, listed, strict=True))
        return [
            known.get(param, TensorStats(""))._replace(name=_name_in(group, index, place))
            for index, group in enumerate(groups)
            for place, param in enumerate(group["params"])
        ]

    # Stepping one parameter at a time

    def is_open_to(self, param_id: int) -> bool:
        plan = self._partial_plan
        return self._is_open and plan is not None and param_id in plan.ids

    def open_step(
        self, groups: ParamGroups, state: State, expected: Expected, again: bool
    ) -> PartialPlan:
        """`again` continues the last step. It pauses first, since an open step can add nothing."""
        with self._changing():
            self.pause_step(state)
            self._catch_up(groups, state, expected)
            self._check_training()
            assert self._roster
            if len(turns := self._roster.waves) > 1:
                raise InvalidError(
                    f"{turns[1][0].name} shares memory with another parameter, whose step under "
                    "in_backward=True would change it too early; tie them as one Parameter"
                )
            if again and (name := self.groups.sum_over_all()):
                raise InvalidError(
                    f"{name} needs all gradients from one backward pass under in_backward=True; "
                    "add up the losses, and checkpoint with use_reentrant=False"
                )
            if self._plan or not self._partial_plan:
                for member in self._members.values():
                    member.freeze(False)
                # No plan follows which of a step's inputs want a graph.
                is_differentiable = any(group.get("differentiable") for group in groups)
                self._plan = None
                self._partial_plan = PartialPlan(self._members.values(), not is_differentiable)
            self.engine.begin_step(resumes=again)
            self._is_open = True
            return self._partial_plan

    def step_direct(self, pairs: Pairs) -> tuple[Pairs, Pairs]:
        """Steps together those that need no copy. Returns them, and the others."""
        assert self._partial_plan
        table, direct, others = self._partial_plan.sort_out(pairs)
        if direct:
            self.engine.step_host(table)
            torch.autograd.graph.increment_version([param for param, _ in direct])
        return direct, others

    def step_one(self, group: Mapping[str, Any], state: State, param: torch.Tensor) -> None:
        member = self._members[param]
        layouts.check_grad(param, param.grad, member.name, self.setup.offload)
        layouts.check_foreseen(param, member.layout, member.name)
        self._check_no_graph(group, member, state)
        before = member.is_in_place, member.is_direct
        member.is_in_place = is_in_place(member)
        member.is_direct = is_direct(member)
        batch, (member.is_in_place, member.is_direct) = Batch([member]), before
        with uninterrupted() if batch.staged else nullcontext():
            batch.step(self.engine)
        torch.autograd.graph.increment_version(param)

    def pause_step(self, state: State) -> None:
        if self._is_open:
            with self._changing():
                self._is_open = False
                try:
                    self.engine.end_step(pauses=True)
                finally:
                    self._show_progress(state)

    def end_step(self, state: State, stepped: Container[int]) -> None:
        """The averages go on of the parameters that have rested, whose ids are not `stepped`."""
        averaging = filter(Member.advances_average, self._members.values())
        if resting := [member for member in averaging if id(member.param) not in stepped]:
            with self._changing():
                self._vacate_snapshots()
                self.engine.begin_step(resumes=True)
                self.engine.end_step()
                for member in resting:
                    member.fill_memory()
                self._show_progress(state)

    # The average

    @contextmanager
    def _lend(self, weights: Mapping[Member, torch.Tensor]) -> Iterator[None]:
        """Keeps the tensors alive for as long as the engine has their addresses."""
        with self.engine.loan([Lent(each.tensor, weights[each].data_ptr()) for each in weights]):
            yield

    @contextmanager
    def _lend_params(self) -> Iterator[None]:
        """In place where the engine can work on them, and else through copies."""
        if self._roster and (lent := self._roster.lent):
            with self.engine.loan(lent):
                yield
            torch.autograd.graph.increment_version(list(self._members))
            return
        members = list(self._members.values())
        targets = {each: each.layout.view(each.param) for each in members if each.fits_param()}
        apart = len(waves(list(targets), is_current=False)) == 1
        in_place = {
            member: target
            for member, target in targets.items()
            if apart and is_plain(target) and target.dtype == member.layout.dtype
        }
        copies = {member: member.packed_weights() for member in members if member not in in_place}
        with self._lend(in_place | copies):
            yield
        for member in filter(targets.__contains__, copies):
            upload(copies[member], targets[member])
        wait_for(self._members)
        torch.autograd.graph.increment_version(list(self._members))

    def _show_stashes(self, state: State) -> None:
        for param, member in self._members.items() if self.engine.is_swapped() else ():
            member.show_stash(state.get(param) or {})

    def show_average(self, groups: ParamGroups, state: State) -> None:
        with self._changing():
            self._catch_up(at_rest(groups), state, _nobody)
            has_average = any(map(Member.has_points, self._members.values()))
            if has_average and not self.engine.is_swapped():
                with self._lend_params():
                    self.engine.swap_in_average()
                self._show_stashes(state)

    def hide_average(self, groups: ParamGroups, state: State) -> None:
        if not (self.engine.is_swapped() or any(map(is_swapped, entries_in(state).values()))):
            return
        with self._changing():
            self._catch_up(at_rest(groups), state, _nobody)
            while self.engine.is_swapped():  # again for entries that were moved meanwhile
                self._vacate_snapshots()
                for param, member in self._members.items():
                    member.hide_stash(state.get(param) or {})
                with self._lend_params():
                    self.engine.swap_out_average()
                for member in self._members.values():
                    member.fill_memory()
                self._catch_up(at_rest(groups), state, _nobody)
            self._show_progress(state)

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

    # Saving and loading

    def follow_rules(self, groups: ParamGroups, state: State) -> None:
        """Before a save, which must not pair a new rule with the old one's state."""
        with self._changing():
            for group in groups:
                members = filter(None, map(self._members.get, group["params"]))
                rule = self.translate.of(group).rule
                if any(member.group.rule is not rule for member in members):
                    self._prepare(at_rest(groups), state, _nobody)
                    return

    def saved(self, state: State) -> State:
        """The state as a state_dict has it. Later steps leave that as it is."""
        with self._changing(), self.engine.loan([]):
            self._follow_entries(state)
            saved, stats = dict(state), self.engine.stats()
            scales = self.engine.get("loss_scale", None) == "dynamic"
            run = {key: getattr(stats, name) for key, name in RUN_KEYS.items() if scales}
            for param, entry in entries_in(saved).items():
                if member := self._members.get(param):
                    saved[param] = member.saved(entry) | (run if entry else {})
                else:
                    saved[param] = {key: copy_of(value) for key, value in entry.items()}
            self._has_snapshots = True
            if self._is_open:
                self._vacate_snapshots()
            return saved

    def _clear(self, state: State) -> None:
        self._forget()
        self._dismiss(list(self._members.values()), state)
        self.groups.update([])
        self.groups.remove_unused(())

    def _resume_run(self, entries: Mapping[torch.Tensor, Entry], stats: Stats | None) -> None:
        run = next(
            (entry for entry in entries.values() if None not in map(entry.get, RUN_KEYS)), None
        )
        stats = stats or (
            Stats(**{name: run[key] for key, name in RUN_KEYS.items()}) if run else None
        )
        stats = stats or Stats(0, loss_scale=float(self.engine.get("initial_scale", None)))
        oldest = max((steps_of(entries[param]) for param in self._members), default=0)
        self.engine.set_stats(dataclasses.replace(stats, step=max(stats.step, oldest)))

    def _take_loaded(self, groups: ParamGroups, loaded: State, stats: Stats | None) -> State:
        entries = entries_in(loaded)
        state: State = defaultdict(dict, loaded | {key: dict(entries[key]) for key in entries})
        self._prepare(at_rest(groups), state, _nobody, copies=True)
        self._resume_run(entries, stats)
        # Offsets without their weights wait for the next step, since the model may be loaded later.
        waiting = [
            member
            for param, member in self._members.items()
            if {*member.worked_out()} - {"master", "row_mask"}
            and not (member.has_stash(entries[param]) or self.engine.is_swapped())
        ]
        state.update({member.param: entries[member.param] for member in waiting})
        self._watch = None
        self._remove(waiting)
        for key, entry in state.items():
            ours = self._members[key].windows if key in self._members else {}
            if not ours or len(entry) > len(ours):
                state[key] = copy.deepcopy(entry, {id(entry[name]): entry[name] for name in ours})
        self._show_stashes(state)
        return state

    @contextmanager
    def ending_eval(self, loaded: State, groups: ParamGroups, state: State) -> Iterator[None]:
        """Around a load. A state saved in training ends eval(), or its weights would be lost."""
        entries = entries_in(loaded).values()
        is_of_eval = any(is_swapped(entry) or AT_AVERAGE in entry for entry in entries)
        if is_of_eval or not self.engine.is_swapped():
            yield
            return
        self.hide_average(groups, state)
        try:
            yield
        except BaseException:
            with suppress(InvalidError):  # the next step will say what is wrong
                self.show_average(groups, state)
            raise

    def can_overwrite(self, groups: ParamGroups, loaded: State, state: State) -> bool:
        """Whether a load only gives the members other values, and cannot be refused."""
        with self._changing():
            members = self._members
            if not (
                entries_in(loaded).keys() == loaded.keys() == members.keys()
                and self._is_unchanged(at_rest(groups), state)
                and not self.engine.is_swapped()
                and all(
                    members[key].can_overwrite(state.get(key, {}), loaded[key]) for key in members
                )
            ):
                return False
            bounded = [each for key in members for each in members[key].nonnegative_in(loaded[key])]
            return all(tensor.min().item() >= 0 for tensor in bounded)

    def overwrite(self, groups: ParamGroups, loaded: State, stats: Stats | None) -> State:
        """As `load`, in the memory of the old state. Only what is still held of that is copied."""
        with self._changing():
            self._watch, members = None, list(self._members.values())
            if sum(bool(member.vacate(member.keys)) for member in members):
                return self.load(groups, loaded, stats, (groups, {}))
            state: State = defaultdict(dict)
            for param, entry in loaded.items():
                state[param] = self._members[param].renew(entry)
            # The copies come together, since each of them empties the caches.
            for param, entry in state.items():
                for key, tensor in entry.items():
                    tensor.copy_(loaded[param][key])
            self._resume_run(loaded, stats)
            self._watch = Watch(state, members, Progress(self.engine, members))
            return state

    def load(
        self,
        groups: ParamGroups,
        loaded: State,
        stats: Stats | None,
        was: tuple[ParamGroups, State],
    ) -> State:
        """Returns the new state, a copy of `loaded`. If that does not fit, goes back to `was`."""
        with self._changing():
            stats_before = self.engine.stats()
            self._clear(was[1])
            try:
                return self._take_loaded(groups, loaded, stats)
            except BaseException:
                self._clear({})
                with suppress(InvalidError):  # the next step will say what is wrong with it
                    self._prepare(at_rest(was[0]), was[1], _nobody)
                self.engine.set_stats(stats_before)
                raise

    def close(self) -> None:
        """Tensors of the state that someone still holds keep their values."""
        self._forget()
        for member in self._members.values():
            member.leave({})
        self.engine.handle.close()
        self._members = {}
