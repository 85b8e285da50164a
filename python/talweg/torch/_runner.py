"""Keeps an engine in step with a PyTorch optimizer's groups, which may change at any time."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._device import Device
from .._engine import Engine, Stats
from .._errors import InvalidError
from .._rules import spec_text
from . import _entries as entries
from . import _tensors as tensors
from ._batch import Batch, Part, is_direct
from ._groups import EngineGroups, ParamGroups, Settings, at_rest, settings_of
from ._keeper import Keeper
from ._layout import Layout, layout_of
from ._member import Member
from ._options import Translator
from ._overlap import place_of, waves
from ._plan import Plan
from ._sharding import ShardedSums, cuts_of, local_of
from ._spent import SpentGradient
from ._steering import Steering

Joining = Mapping[torch.Tensor, tuple[Layout, int]]  # with each one's place in its group
Expected = Callable[[torch.Tensor], bool]  # whether a parameter takes part in the step


def _has_gradient(param: torch.Tensor) -> bool:
    return param.grad is not None and not isinstance(param.grad, SpentGradient)


class Runner:
    """A parameter joins the engine at its first gradient, as it gets its state in PyTorch.

    Whatever the engine cannot change in place, such as a dtype, retires it: all state moves into
    the keeper's entries, from which the next step builds another.
    """

    def __init__(
        self,
        translate: Translator,
        device: Device,
        in_place: bool | None,
        offload: bool = False,
        in_backward: bool = False,
    ) -> None:
        self.translate, self.device, self.in_place = translate, device, in_place
        self.offload = offload  # parameters may be on any of PyTorch's devices
        self.in_backward = in_backward
        self.keeper = Keeper()
        self.kept_stats: Stats | None = None  # for the next engine
        self.sharded = False  # other ranks step the rest of the model, in tensors of their own
        self._live: EngineGroups | None = None
        self._steering: Steering | None = None
        self._plan: Plan | None = None
        self._open: EngineGroups | None = None  # while its step takes one tensor at a time
        self._undamped: list[Member] = []
        self._dense: set[int] = set()  # the ids of those that have had a dense gradient
        self._waves: tuple[list[Any], list[list[int]]] = ([], [])

    def placement(self) -> tuple[Device, bool | None, bool, bool]:
        return self.device, self.in_place, self.offload, self.in_backward

    def successor(self) -> "Runner":
        """One in the same place and at the same point of the run, with no entries."""
        self.keeper.check_open()
        runner = Runner(self.translate, *self.placement())
        runner.sharded, runner.kept_stats = self.sharded, self._stats()
        return runner

    def load(self, groups: ParamGroups, state: dict[Any, Any], stats: Stats | None) -> None:
        """Takes a copy of `state`, and raises if it does not fit."""
        self.keeper.entries = state
        self.kept_stats = stats or entries.stats_in(self.keeper.param_entries())
        self.prepare(at_rest(groups))
        self.keeper.take_loaded()

    def _stats(self) -> Stats | None:
        return self._live.engine.stats() if self._live else self.kept_stats

    def stats(self) -> Stats:
        """Needs no valid options, so that a run can be saved whatever its groups hold."""
        self.keeper.check_open()
        return self._stats() or Stats(0)

    def _drop_engine(self) -> None:
        if self._live:
            self._live.engine.handle.close()
        self._live = self._open = self._steering = self._plan = None
        self._undamped, self._waves = [], ([], [])

    def retire(self) -> None:
        self.keeper.dismiss_all()
        self.kept_stats = self._stats()
        self._drop_engine()

    def close(self) -> None:
        self.keeper.close()
        self._drop_engine()

    # Options

    def configure(self, groups: ParamGroups) -> EngineGroups:
        """Brings the groups' options to the engine, which checks them."""
        self.keeper.check_open()
        if self._live and self._steering and self._steering.follow(groups):
            return self._live
        self._steering = self._plan = None
        settings = settings_of(groups, self.translate)
        self._check_norm(settings)
        if self.in_backward:
            settings.check_in_backward()
        if self._live and not self._live.can_become(settings):
            self.retire()
        if self._live is None:
            engine = Engine(self.device, spec_text(self.translate.rule.name, settings.shared))
            if self.kept_stats:
                engine.set_stats(self.kept_stats)
            self._live = EngineGroups(engine, settings.shared)
        self._live.update(settings)
        self._steering = Steering(self._live, groups, self.translate)
        return self._live

    def _check_norm(self, settings: Settings) -> None:
        if self.sharded and (names := settings.sums_over_all()):
            raise InvalidError(
                f"{names[0]} needs all gradients, and this rank's optimizer has only its shard; "
                "shard the model with fully_shard, or clip and scale outside the optimizer"
            )

    # Parameters

    def _survey(self, groups: ParamGroups, settings: Settings, expected: Expected) -> Joining:
        """Those with a gradient or state that the engine lacks, or has in another layout."""
        found = {}
        for index, (group, setting) in enumerate(zip(groups, settings.groups, strict=True)):
            for place, param in enumerate(group["params"]):
                member = self.keeper.members.get(param)
                has_state = self.keeper.entries.get(param) and tensors.has_values(param)
                if member or has_state or expected(param):
                    old = member.layout if member else None
                    # A step in the backward pass begins before it has seen the gradients.
                    dense = self.in_backward or id(param) in self._dense
                    layout = layout_of(param, index, setting, old, dense)
                    if layout != old:
                        found[param] = layout, place
        return found

    def _add(self, live: EngineGroups, param: torch.Tensor, name: str, layout: Layout) -> Member:
        rule, options = live.settings.groups[layout.group]
        tensors.check_param(param, name, self.offload)
        tensors.check_rule(param, name, rule)
        if _has_gradient(param):
            tensors.check_grad(param, param.grad, name, self.offload)
        fixed, entry, undamped_at = layout.formats(), self.keeper.entries.get(param, {}), None
        if layout.sparse_dim is not None and not options.get("sparse"):
            fixed["sparse"] = True
        # PyTorch's SGD leaves the first gradient of a momentum undamped, at whatever step.
        lacks_momentum = options.get("momentum") and entry.get("momentum_buffer") is None
        if rule.name == "sgd" and lacks_momentum and entries.steps_of(entry):
            fixed["dampening"], undamped_at = 0, entries.steps_of(entry)
        in_place = self.device.shares_memory if self.in_place is None else self.in_place
        group = live.name(layout.group, **fixed)
        tensor = live.engine.add_tensor(name, layout.sizes(), group, in_place)
        return Member(live.engine, tensor, name, rule, layout, undamped_at)

    def _admit(self, live: EngineGroups, groups: ParamGroups, joining: Joining) -> None:
        members, self._plan = self.keeper.members, None
        taken = {member.name for member in members.values()}
        try:
            for param, (layout, place) in joining.items():
                names = groups[layout.group].get("param_names", [])
                name = names[place] if place < len(names) else f"{layout.group}.{place}"
                while name in taken:
                    name += "'"
                taken.add(name)
                self.keeper.admit(param, self._add(live, param, name, layout))
            live.engine.allocate()
        except BaseException:
            self.retire()
            raise
        self._undamped = [member for member in members.values() if member.undamped_at is not None]
        if any(map(cuts_of, members)):
            live.engine.join_sums(ShardedSums(list(members)))

    def _write(self, live: EngineGroups, new: Joining, recounted: bool) -> None:
        self.keeper.write(new)
        # A run is at least as old as its oldest tensor, and goes back when all of them do.
        stats, oldest = live.engine.stats(), self.keeper.oldest()
        if recounted or oldest > stats.step:
            live.engine.set_stats(dataclasses.replace(stats, step=oldest))

    def prepare(
        self, groups: ParamGroups, only_to_step: bool = False, expected: Expected = _has_gradient
    ) -> EngineGroups:
        """Returns an engine that holds the options and all the state."""
        keeper, before = self.keeper, self._live
        keeper.fetch_edited_counts()
        recounted = keeper.all_recounted()
        if keeper.fetched and keeper.needs_new_engine():
            self.retire()
        live = self.configure(groups)
        if self._plan and not self._plan.fits(groups):
            self._plan = None
        if self._plan and only_to_step and not keeper.fetched:
            return live  # the plan vouches for every parameter that the step touches
        joining = self._survey(groups, live.settings, expected)
        if any(param in keeper.members for param in joining):
            self.retire()
            live = self.configure(groups)
            joining = self._survey(groups, live.settings, expected)
        if joining:
            self._admit(live, groups, joining)
        if keeper.fetched or live is not before:
            self._write(live, joining, recounted)
        return live

    # Stepping

    def _in_waves(self, parts: list[Part]) -> list[list[Part]]:
        shards = [local_of(part.param) for part in parts]
        places = [(place_of(shard), shard.stride()) for shard in shards]
        if places != self._waves[0]:
            for param, member, _ in parts:
                tensors.check_param(param, member.name, self.offload)
            self._waves = places, waves(shards) if shards else []
        return [[parts[index] for index in wave] for wave in self._waves[1]]

    def _check_gradient(self, group: Mapping[str, Any], param: torch.Tensor, name: str) -> None:
        tensors.check_grad(param, param.grad, name, self.offload)
        if group.get("differentiable"):
            values = [group[key] for key in group if key != "params"]
            state = list(self.keeper.entries[param].values())
            tensors.check_no_graph([param, param.grad, values, state], name)

    def _parts(self, groups: ParamGroups, settings: Settings) -> list[Part]:
        """Those with a gradient, and those that can rest in the plan until they have one again."""
        parts = []
        for group, (_, options) in zip(groups, settings.groups, strict=True):
            for param in filter(self.keeper.members.__contains__, group["params"]):
                part = Part(param, self.keeper.members[param], bool(options.get("zero_grad")))
                if param.grad is not None:
                    self._check_gradient(group, param, part.member.name)
                    if not param.grad.is_sparse:
                        self._dense.add(id(param))
                if param.grad is not None or is_direct(part):
                    parts.append(part)
        return parts

    def _new_plan(self, groups: ParamGroups, settings: Settings) -> Plan:
        parts = self._parts(groups, settings)
        stepping = [part for part in parts if part.param.grad is not None]
        turns = self._in_waves(parts) if stepping else []
        if len(turns) > 1:
            turns = self._in_waves(stepping)
        if len(turns) > 1 and settings.spans_the_step():
            raise InvalidError(
                f"{turns[1][0].member.name} shares memory with another parameter, so the two "
                "take a step each, which Talweg's sums over tensors and its schedules cannot "
                "span; tie them as one Parameter"
            )
        return Plan(groups, turns, self.keeper.members.values())

    def _check_training(self) -> None:
        if self.keeper.swapped:
            raise InvalidError("the parameters hold their average; call train() before a step")

    def _settle(self) -> None:
        self.keeper.settle()
        if any(member.steps() != member.undamped_at for member in self._undamped):
            self.retire()

    def step(self, groups: ParamGroups) -> None:
        live = self.prepare(groups, only_to_step=True)
        self._check_training()
        plan = self._plan
        if plan is None:
            plan = self._new_plan(groups, live.settings)
            # No plan follows which of a step's inputs want a graph.
            self._plan = None if any(group.get("differentiable") for group in groups) else plan
        plan.step(live.engine)
        try:
            live.engine.wait()
        finally:  # the user's filter can turn a warning into an error
            self._settle()

    # Stepping one parameter at a time

    def is_open_to(self, param: torch.Tensor) -> bool:
        return self._open is not None and param in self.keeper.members

    def open_step(self, groups: ParamGroups, expected: Expected, again: bool) -> None:
        """`again` goes on with the last step, since an open one can admit no parameter."""
        self.close_step()
        self._plan = None
        live = self.prepare(groups, expected=expected)
        self._check_training()
        members = self.keeper.members
        parts = [Part(param, member, clears=False) for param, member in members.items()]
        if len(turns := self._in_waves(parts)) > 1:
            raise InvalidError(
                f"{turns[1][0].member.name} shares memory with another parameter, whose step under "
                "in_backward=True would change it too early; tie them as one Parameter"
            )
        if again:
            for name in live.settings.sums_over_all():
                raise InvalidError(
                    f"{name} needs all gradients from one backward pass under in_backward=True; "
                    "add up the losses, and checkpoint with use_reentrant=False"
                )
            self.report()
            stats = live.engine.stats()
            live.engine.set_stats(dataclasses.replace(stats, step=stats.step - 1))
        for member in members.values():
            member.freeze(False)
        live.engine.begin_step()
        self._open = live

    def step_one(self, group: Mapping[str, Any], param: torch.Tensor) -> None:
        member = self.keeper.members[param]
        self._check_gradient(group, param, member.name)
        tensors.check_foreseen(param, member.layout, member.name)
        Batch([Part(param, member, clears=False)]).step(member.engine)
        torch.autograd.graph.increment_version(param)

    def close_step(self) -> None:
        live, self._open = self._open, None
        if live:
            try:
                live.engine.end_step()
            finally:
                self._settle()

    def report(self) -> None:
        """Warns of what the steps so far have held back."""
        if self._live:
            self._live.engine.wait()
