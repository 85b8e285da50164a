"""Keeps an engine in step with a PyTorch optimizer's groups, which may change at any time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .._device import Device
from .._engine import Engine, Lent, Stats, Tensor
from .._errors import InvalidError
from .._rules import Value, spec_text
from . import _entries as entries
from . import _tensors as tensors
from ._entries import STASH, Entry
from ._options import Translator

Groups = Sequence[Mapping[str, Any]]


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


def _group_name(
    index: int, dtype: torch.dtype = torch.float32, grad: torch.dtype | None = None
) -> str:
    return f"{index} {tensors.DTYPES[dtype]} {tensors.DTYPES[grad or dtype]}"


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
        self._engine: Engine | None = None
        self._closed = False
        self._shared: dict[str, Value] = {}
        self._options: list[dict[str, Value]] = []
        self._engine_groups: list[set[str]] = []  # one for each dtype in a group
        self._waves: tuple[list[int], list[list[int]]] = ([], [])

    # State

    def fetch(self, param: torch.Tensor) -> Entry:
        self._check_open()
        entry = self.entries.setdefault(param, {})
        member = self.members.get(param)
        if member and not member.fetched and self._engine:
            resized = param.shape != member.layout.shape or param.dtype != member.layout.dtype
            like = torch.zeros(member.layout.shape, dtype=member.layout.dtype) if resized else param
            entries.read(self._engine, self.translate.rule, member.tensor, like, entry)
            member.fetched = True
        return entry

    def replace(self, param: torch.Tensor, entry: Entry | None) -> None:
        self.entries.pop(param, None)
        if entry is not None:
            self.entries[param] = entry
        if param in self.members:
            self.members[param].fetched = True

    def stats(self, group: int = 0) -> Stats | None:
        return self._engine.stats(_group_name(group)) if self._engine else self.kept_stats

    def retire(self) -> None:
        if self._engine is None:
            return
        for param, member in self.members.items():
            if not member.fetched:
                self.fetch(param)
        self.kept_stats = self._engine.stats()
        self._engine.handle.close()
        self._engine, self.members, self._options, self._engine_groups = None, {}, [], []

    def close(self) -> None:
        self._closed = True
        if self._engine:
            self._engine.handle.close()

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

    def _split(self, groups: Groups) -> tuple[dict[str, Value], list[dict[str, Value]]]:
        """The options of the whole optimizer, and each group's own."""
        known = self.translate.rule.options
        options = [self.translate(group) for group in groups]
        shared = {
            key: value for own in options for key, value in own.items() if known[key].is_global
        }
        for own in options:
            for key, value in shared.items():
                if own.pop(key, known[key].default) != value:
                    raise InvalidError(
                        f"{key} holds for the whole optimizer; give every group the same value"
                    )
        return shared, options

    def configure(self, groups: Groups) -> Engine:
        """Brings the groups' options to the engine, which checks them."""
        self._check_open()
        shared, options = self._split(groups)
        pairs = zip([self._shared, *self._options], [shared, *options], strict=False)
        if len(options) < len(self._options) or any(old.keys() - new.keys() for old, new in pairs):
            self.retire()
        if self._engine is None:
            engine = Engine(self.device, spec_text(self.translate.rule.name, shared))
            self._engine, self._shared = engine, shared
            self._resume(engine)
        engine = self._engine
        if shared != self._shared:
            engine.configure(None, spec_text("", shared))
            self._shared = shared
        for index, own in enumerate(options):
            if index == len(self._options):
                engine.add_group(_group_name(index), spec_text("", own))
                self._options.append(own)
                self._engine_groups.append({_group_name(index)})
            elif own != self._options[index]:
                old = self._options[index]
                changes = spec_text("", {k: v for k, v in own.items() if old.get(k) != v})
                for name in self._engine_groups[index]:
                    engine.configure(name, changes)
                self._options[index] = own
        return engine

    def _resume(self, engine: Engine) -> None:
        """Without statistics of ours, the run is as old as its oldest tensor."""
        oldest = max(map(entries.steps_of, self.entries.values()), default=0)
        engine.set_stats(self.kept_stats or Stats(oldest, loss_scale=engine.stats().loss_scale))

    # Parameters

    def _taking_part(self, groups: Groups) -> Iterator[tuple[torch.Tensor, Layout, int]]:
        """The parameters that have a gradient or state, each with its place in its group."""
        for index, group in enumerate(groups):
            for place, param in enumerate(group["params"]):
                grad, member = param.grad, self.members.get(param)
                if grad is not None:
                    yield param, Layout(index, param.dtype, grad.dtype, param.shape), place
                elif member:
                    yield (
                        param,
                        Layout(index, param.dtype, member.layout.grad_dtype, param.shape),
                        place,
                    )
                elif self.entries.get(param):
                    yield param, Layout(index, param.dtype, param.dtype, param.shape), place

    def _add(self, engine: Engine, name: str, layout: Layout) -> Member:
        group = _group_name(layout.group, layout.dtype, layout.grad_dtype)
        if group not in self._engine_groups[layout.group]:
            _, param_dtype, grad_dtype = group.split()
            formats = {"param_dtype": param_dtype, "grad_dtype": grad_dtype}
            engine.add_group(group, spec_text("", self._options[layout.group] | formats))
            self._engine_groups[layout.group].add(group)
        in_place = self.device.shares_memory if self.in_place is None else self.in_place
        tensor = engine.add_tensor(name, layout.shape, group, in_place)
        return Member(tensor, name, layout, fetched=True)

    def _admit(self, engine: Engine, groups: Groups, joining: Mapping[torch.Tensor, Any]) -> None:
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
                self.members[param] = self._add(engine, name, layout)
            engine.allocate()
        except BaseException:
            self.retire()
            raise

    def prepare(self, groups: Groups) -> Engine:
        """Returns an engine that holds the options and all the state."""
        self._check_open()
        present = list(self._taking_part(groups))
        moved = any(
            param in self.members and self.members[param].layout != layout
            for param, layout, _ in present
        )
        fetched = [(param, member) for param, member in self.members.items() if member.fetched]
        if moved or (self._engine and any(self._was_cut(self._engine, *pair) for pair in fetched)):
            self.retire()
        engine = self.configure(groups)
        joining = {param: rest for param, *rest in present if param not in self.members}
        if joining:
            self._admit(engine, groups, joining)
        for param, member in self.members.items():
            if member.fetched:
                self._write_back(engine, param, member)
        return engine

    # Stepping

    def _waves_of(self, params: list[torch.Tensor]) -> list[list[int]]:
        addresses = [param.data_ptr() for param in params]
        if addresses != self._waves[0]:
            for param in params:
                tensors.check(param, self.members[param].name)
            self._waves = addresses, tensors.waves(params)
        waves = self._waves[1]
        scheduled = any("schedule" in own or "warmup_steps" in own for own in self._options)
        if len(waves) > 1 and (scheduled or self._shared.keys() - {"seed", "micro_batches"}):
            name = self.members[params[waves[1][0]]].name
            raise InvalidError(
                f"{name} shares memory with another parameter, so the two take a step each, which "
                "Talweg's gradient norm and schedules cannot span; tie them as one Parameter"
            )
        return waves

    def step(self, groups: Groups) -> None:
        if any(STASH in entry for entry in self.entries.values()):
            raise InvalidError("the parameters hold their average; call train() before a step")
        engine = self.prepare(groups)
        params = [param for group in groups for param in group["params"] if param.grad is not None]
        for wave in self._waves_of(params) if params else []:
            batch, stepping = tensors.Batch(), set()
            for index in wave:
                member = self.members[params[index]]
                own = self._options[member.layout.group]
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

    def show_average(self, groups: Groups) -> None:
        """The engine is never left swapped: the way back lies in the entries."""
        if any(STASH in entry for entry in self.entries.values()):
            return
        engine = self.prepare(groups)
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
