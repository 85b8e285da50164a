"""Keeps an engine in step with a PyTorch optimizer's groups, which may change at any time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .._device import Device
from .._engine import Engine, Lent, Stats, Tensor
from .._errors import InvalidError
from .._rules import spec_text
from . import _entries as entries
from . import _tensors as tensors
from ._entries import STASH, Entry
from ._groups import EngineGroups, ParamGroups, Settings, settings_of
from ._options import Translator


class Layout(NamedTuple):
    """What the engine fixes about a tensor."""

    group: int
    dtype: torch.dtype
    grad_dtype: torch.dtype
    shape: torch.Size


@dataclass
class Member:
    """A parameter that has state on the device."""

    tensor: Tensor
    name: str
    layout: Layout
    frozen: bool = False
    fetched: bool = False  # its entry has been handed out, and is the truth until the next step


class Runner:
    """A parameter joins the engine at its first gradient, as it gets its state in PyTorch.

    Whatever the engine cannot change in place, such as a dtype, retires it: all state moves into
    `entries`, from which the next step builds another.
    """

    def __init__(self, translate: Translator, device: Device, in_place: bool | None) -> None:
        self.translate, self.device, self.in_place = translate, device, in_place
        self.entries: dict[torch.Tensor, Entry] = {}
        self.members: dict[torch.Tensor, Member] = {}
        self.kept_stats: Stats | None = None  # for the next engine
        self._live: EngineGroups | None = None
        self._closed = False
        self._waves: tuple[list[int], list[list[int]]] = ([], [])

    # State

    def fetch(self, param: torch.Tensor) -> Entry:
        self._check_open()
        entry = self.entries.setdefault(param, {})
        member = self.members.get(param)
        if member and not member.fetched and self._live:
            resized = param.shape != member.layout.shape or param.dtype != member.layout.dtype
            like = torch.zeros(member.layout.shape, dtype=member.layout.dtype) if resized else param
            entries.read(self._live.engine, self.translate.rule, member.tensor, like, entry)
            member.fetched = True
        return entry

    def replace(self, param: torch.Tensor, entry: Entry | None) -> None:
        self.entries.pop(param, None)
        if entry is not None:
            self.entries[param] = entry
        if param in self.members:
            self.members[param].fetched = True

    def retire(self) -> None:
        if self._live is None:
            return
        for param, member in self.members.items():
            if not member.fetched:
                self.fetch(param)
        self.kept_stats = self._live.engine.stats()
        self._live.engine.handle.close()
        self._live, self.members = None, {}

    def close(self) -> None:
        self._closed = True
        if self._live:
            self._live.engine.handle.close()

    def _check_open(self) -> None:
        if self._closed:
            raise InvalidError("the optimizer is closed")

    def _write_back(self, engine: Engine, param: torch.Tensor, member: Member) -> None:
        entry = self.entries.setdefault(param, {})
        if entry:
            entries.write(engine, self.translate.rule, member.tensor, param, entry, member.name)
        # The dict may be part of a state_dict by now, so it keeps its values.
        owned = {"step", *entries.state_roles(engine, member.tensor)}
        self.entries[param] = {key: value for key, value in entry.items() if key not in owned}
        member.fetched = False

    def _was_cut(self, engine: Engine, param: torch.Tensor, member: Member) -> bool:
        """Whether the user has removed state, which only a new engine can start afresh."""
        entry = self.entries.get(param, {})
        roles = entries.state_roles(engine, member.tensor)
        return any(entry.get(key) is None for key in ("step", *roles))

    # Options

    def configure(self, groups: ParamGroups) -> EngineGroups:
        """Brings the groups' options to the engine, which checks them."""
        self._check_open()
        settings = settings_of(groups, self.translate)
        if self._live and not self._live.settings.can_become(settings):
            self.retire()
        if self._live is None:
            engine = Engine(self.device, spec_text(self.translate.rule.name, settings.shared))
            self._resume(engine)
            self._live = EngineGroups(engine, settings.shared)
        self._live.update(settings)
        return self._live

    def _resume(self, engine: Engine) -> None:
        """Without statistics of ours, the run is as old as its oldest tensor."""
        oldest = max(map(entries.steps_of, self.entries.values()), default=0)
        engine.set_stats(self.kept_stats or Stats(oldest, loss_scale=engine.stats().loss_scale))

    # Parameters

    def _taking_part(self, groups: ParamGroups) -> Iterator[tuple[torch.Tensor, Layout, int]]:
        """The parameters that have a gradient or state, each with its place in its group."""
        for index, group in enumerate(groups):
            for place, param in enumerate(group["params"]):
                grad, member = param.grad, self.members.get(param)
                if grad is not None:
                    grad_dtype = grad.dtype
                elif member or self.entries.get(param):
                    grad_dtype = member.layout.grad_dtype if member else param.dtype
                else:
                    continue
                yield param, Layout(index, param.dtype, grad_dtype, param.shape), place

    def _add(self, live: EngineGroups, name: str, layout: Layout) -> Member:
        formats = (tensors.DTYPES[dtype] for dtype in (layout.dtype, layout.grad_dtype))
        in_place = self.device.shares_memory if self.in_place is None else self.in_place
        tensor = live.engine.add_tensor(
            name, layout.shape, live.name(layout.group, *formats), in_place
        )
        return Member(tensor, name, layout, fetched=True)

    def _admit(
        self, live: EngineGroups, groups: ParamGroups, joining: Mapping[torch.Tensor, Any]
    ) -> None:
        taken = {member.name for member in self.members.values()}
        try:
            for param, (layout, place) in joining.items():
                names = groups[layout.group].get("param_names", [])
                name = names[place] if place < len(names) else f"{layout.group}.{place}"
                while name in taken:
                    name += "'"
                taken.add(name)
                tensors.check(param, name)
                if param.grad is not None:
                    tensors.check(param.grad, f"the gradient of {name}")
                self.members[param] = self._add(live, name, layout)
            live.engine.allocate()
        except BaseException:
            self.retire()
            raise

    def prepare(self, groups: ParamGroups) -> EngineGroups:
        """Returns an engine that holds the options and all the state."""
        self._check_open()
        present = list(self._taking_part(groups))
        moved = any(
            param in self.members and self.members[param].layout != layout
            for param, layout, _ in present
        )
        fetched = [(param, member) for param, member in self.members.items() if member.fetched]
        if moved or (
            self._live and any(self._was_cut(self._live.engine, *pair) for pair in fetched)
        ):
            self.retire()
        live = self.configure(groups)
        joining = {param: rest for param, *rest in present if param not in self.members}
        if joining:
            self._admit(live, groups, joining)
        for param, member in self.members.items():
            if member.fetched:
                self._write_back(live.engine, param, member)
        return live

    # Stepping

    def _waves_of(self, params: list[torch.Tensor], settings: Settings) -> list[list[int]]:
        addresses = [param.data_ptr() for param in params]
        if addresses != self._waves[0]:
            for param in params:
                tensors.check(param, self.members[param].name)
            self._waves = addresses, tensors.waves(params)
        waves = self._waves[1]
        if len(waves) > 1 and settings.spans_the_step():
            name = self.members[params[waves[1][0]]].name
            raise InvalidError(
                f"{name} shares memory with another parameter, so the two take a step each, which "
                "Talweg's gradient norm and schedules cannot span; tie them as one Parameter"
            )
        return waves

    def step(self, groups: ParamGroups) -> None:
        if any(STASH in entry for entry in self.entries.values()):
            raise InvalidError("the parameters hold their average; call train() before a step")
        live = self.prepare(groups)
        engine = live.engine
        params = [param for group in groups for param in group["params"] if param.grad is not None]
        for wave in self._waves_of(params, live.settings) if params else []:
            batch, stepping = tensors.Batch(), set()
            for index in wave:
                member = self.members[params[index]]
                own = live.settings.own[member.layout.group]
                sparse, zero_grad = bool(own.get("sparse")), bool(own.get("zero_grad"))
                batch.add(member.tensor, params[index], sparse, zero_grad)
                stepping.add(member.tensor)
            for member in self.members.values():
                if member.frozen == (member.tensor in stepping):
                    member.frozen = not member.frozen
                    engine.freeze(member.tensor, member.frozen)
            batch.step(engine)
        torch.autograd.graph.increment_version(params)
        engine.wait()

    def show_average(self, groups: ParamGroups) -> None:
        """The engine is never left swapped: the way back lies in the entries."""
        if any(STASH in entry for entry in self.entries.values()):
            return
        engine = self.prepare(groups).engine
        roles = {role for member in self.members.values() for role in engine.roles(member.tensor)}
        if roles.isdisjoint({"average", "iterate"}):
            return
        copies = {
            param: param.clone(memory_format=torch.contiguous_format) for param in self.members
        }
        lent = [Lent(self.members[param].tensor, copy.data_ptr()) for param, copy in copies.items()]
        with engine.loan(lent):
            engine.swap_in_average()
        try:
            for param, copy in copies.items():
                param.copy_(copy)
        finally:
            with engine.loan(lent):
                engine.swap_out_average()
        for param, copy in copies.items():
            self.entries[param][STASH] = copy

    def hide_average(self) -> None:
        for param, entry in self.entries.items():
            if STASH in entry:
                param.copy_(entry[STASH])
                self.entries[param] = {key: value for key, value in entry.items() if key != STASH}
