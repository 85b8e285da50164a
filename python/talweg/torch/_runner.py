"""What an optimizer does with its engine: steps, swaps of the average, saving and loading."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch

from .._engine import Stats, TensorStats
from .._errors import InvalidError
from .._handle import uninterrupted
from .._rules import spec_text
from .._warm_up import warm_up
from . import _layout as layouts
from ._groups import ParamGroups, at_rest
from ._member import Member
from ._mirror import NOT_TRAINING, Expected, Mirror, Setup, name_in
from ._options import Translator
from ._placement import upload, wait_for
from ._state import (
    AT_AVERAGE,
    RUN_KEYS,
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
    has_plain_gradient,
    is_in_place,
    is_plain,
    waves,
    waves_of_any,
)
from ._watch import Progress, Watch


def _has_gradient(param: torch.Tensor) -> bool:
    return param.grad is not None


def _nobody(param: torch.Tensor) -> bool:
    return False


class Runner(Mirror):
    def __init__(self, translate: Translator, setup: Setup) -> None:
        super().__init__(translate, setup)
        self._is_open = False  # a step is taking one tensor at a time
        self._grad_scale = 1.0

    def warm_up(self, defaults: Mapping[str, Any]) -> None:
        """Starts to compile for a group that has these options."""
        with suppress(InvalidError):  # `configure` will report it, if a real group has the fault
            spec = spec_text(self.translate.rule.name, self.translate(defaults))
            warm_up(self.setup.device, spec)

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
            known.get(param, TensorStats(""))._replace(name=name_in(group, index, place))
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
        is_direct = is_in_place(member) and has_plain_gradient(member)
        batch = Batch([member], []) if is_direct else Batch([], [member])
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
    def _lend_params(self) -> Iterator[None]:
        """In place where the engine can work on them, and else through copies."""
        if self._roster and (lent := self._roster.lent):
            with self.engine.loan(lent):
                yield
            torch.autograd.graph.increment_version(list(self._members))
            return
        members = list(self._members.values())
        targets = {each: each.layout.view(each.param) for each in members if each.fits_param()}
        apart = len(waves_of_any(list(targets))) == 1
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
