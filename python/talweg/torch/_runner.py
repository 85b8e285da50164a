"""Keeps an engine in step with a PyTorch optimizer's groups, which may change at any time."""

import copy
import dataclasses
import sys
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from .._device import Device
from .._engine import Engine, Stats, Tensor
from .._errors import InvalidError
from .._rules import spec_text
from . import _entries as entries
from . import _tensors as tensors
from ._entries import POINTS, Entry
from ._groups import EngineGroups, ParamGroups, Settings, at_rest, settings_of
from ._options import Translator
from ._transfer import Stages


class Layout(NamedTuple):
    """What the engine fixes about a tensor."""

    group: int
    dtype: torch.dtype
    grad_dtype: torch.dtype
    shape: torch.Size


@dataclasses.dataclass
class Member:
    """A parameter that has state on the device."""

    tensor: Tensor
    name: str
    layout: Layout
    stages: Stages = dataclasses.field(default_factory=Stages)
    frozen: bool = False
    fetched: bool = True  # its entry is whole, and is the truth until the engine next changes
    recounted: bool = False  # the user has put in an entry from another point of the run


def _references(holder: Mapping[Any, Any], key: Any) -> int:
    return sys.getrefcount(holder[key])


_UNSHARED = _references({0: object()}, 0)


class Runner:
    """A parameter joins the engine at its first gradient, as it gets its state in PyTorch.

    Whatever the engine cannot change in place, such as a dtype, retires it: all state moves into
    `entries`, from which the next step builds another.
    """

    def __init__(
        self, translate: Translator, device: Device, in_place: bool | None, offload: bool = False
    ) -> None:
        self.translate, self.device, self.in_place = translate, device, in_place
        self.offload = offload  # parameters may be on any of PyTorch's devices
        self.entries: dict[Any, Any] = {}  # by parameter, with whatever else the user keeps there
        self.members: dict[torch.Tensor, Member] = {}
        self.kept_stats: Stats | None = None  # for the next engine
        self.sharded = False  # other ranks step the rest of the model
        self._live: EngineGroups | None = None
        self._closed = False
        self.swapped = False  # the parameters hold their average
        self._saving = False
        self._saved: set[torch.Tensor] = set()  # whose entries are part of a state_dict
        self._undamped: dict[torch.Tensor, int] = {}  # their counts when momentum came on
        self._waves: tuple[list[Any], list[list[int]]] = ([], [])

    def successor(self) -> "Runner":
        """One in the same place and at the same point of the run, with no entries."""
        self.check_open()
        runner = Runner(self.translate, self.device, self.in_place, self.offload)
        runner.sharded, runner.kept_stats = self.sharded, self._stats()
        return runner

    # State

    def param_entries(self) -> list[Entry]:
        pairs = self.entries.items()
        return [entry for key, entry in pairs if torch.is_tensor(key) and isinstance(entry, dict)]

    def oldest(self) -> int:
        """The most steps that an entry on the host has taken."""
        return max(map(entries.steps_of, self.param_entries()), default=0)

    def _read(self, live: EngineGroups, param: torch.Tensor, member: Member) -> Entry:
        shape, dtype = member.layout.shape, member.layout.dtype
        # After a resize the old weights are gone. Zeros keep the state's distance from them.
        like = (
            param.detach().to(dtype)
            if param.shape == shape
            else torch.zeros(shape, dtype=dtype, device="cpu")
        )
        rest = self.entries.setdefault(param, {})
        news = entries.read(live.engine, self.translate.rule, member.tensor, like, rest)
        if self._undamped.get(param) == entries.steps_of(news):
            del news["momentum_buffer"]
        if live.settings.shared.get("loss_scale") == "dynamic":
            stats = live.engine.stats()
            news |= {key: getattr(stats, name) for key, name in entries.RUN_KEYS.items()}
        return news

    def _fetch(self, key: Any) -> None:
        self.entries.setdefault(key, {})
        member = self.members.get(key)
        if member and not member.fetched and self._live:
            self.entries[key].update(self._read(self._live, key, member))
            member.fetched = True

    def _is_held(self, param: torch.Tensor) -> bool:
        """Whether the user still has the entry, one of its tensors, or the dict of all entries."""
        return (
            _references(vars(self), "entries") > _UNSHARED
            or _references(self.entries, param) > _UNSHARED
            or any(
                _references(self.entries[param], key) > _UNSHARED
                for key in self.entries[param]
                if torch.is_tensor(self.entries[param][key])
            )
        )

    def hand_out(self, key: Any) -> Any:
        """An entry that the user holds follows the steps. One in a state_dict stays as it was."""
        self.check_open()
        self._fetch(key)
        if not torch.is_tensor(key) or not isinstance(self.entries[key], dict):
            return self.entries[key]
        if self._saving and key not in self._saved:
            if self._is_held(key):
                return copy.deepcopy(self.entries[key])
            self._saved.add(key)
        elif not self._saving and key in self._saved:
            if self._is_held(key):
                return self.edit(key)
            self._saved.remove(key)
        return self.entries[key]

    @contextmanager
    def saving(self) -> Iterator[None]:
        self._saving = True
        try:
            yield
        finally:
            self._saving = False

    def replace(self, key: Any, entry: Any) -> None:
        self.check_open()
        if (member := self.members.get(key)) and self._live:
            member.recounted = entries.steps_of(entry) not in (
                0,
                self._live.engine.steps(member.tensor),
            )
            member.fetched = True
        self.entries[key] = entry
        self._saved.discard(key)

    def remove(self, key: Any) -> None:
        del self.entries[key]
        if key in self.members:
            self.members[key].fetched = True

    def load(self, groups: ParamGroups, state: dict[Any, Any], stats: Stats | None) -> None:
        """Takes a copy of `state`, and raises if it does not fit."""
        self.entries = state
        self.kept_stats = stats or entries.stats_in(self.param_entries())
        live = self.prepare(at_rest(groups))
        for param, member in self.members.items():
            # Points without their weights wait for the next step, since the model may be loaded
            # later. Those of a swapped entry wait for train(), which compares them.
            entry = state[param]
            if POINTS.isdisjoint(entry) or (
                entries.has_weights(entry) and not entries.is_swapped(entry)
            ):
                self._release(live, param, member)
            roles = entries.state_roles(live.engine, member.tensor)
            state[param] = entries.on_host(state[param], roles)
        self.entries = {key: copy.deepcopy(rest) for key, rest in state.items()}

    def _stats(self) -> Stats | None:
        return self._live.engine.stats() if self._live else self.kept_stats

    def stats(self) -> Stats:
        """Needs no valid options, so that a run can be saved whatever its groups hold."""
        self.check_open()
        return self._stats() or Stats(0)

    def retire(self) -> None:
        if self._live is None:
            return
        for param, member in self.members.items():
            if not member.fetched:
                self._fetch(param)
        self.kept_stats = self._live.engine.stats()
        self._live.engine.handle.close()
        self._live, self.members, self._undamped, self._waves = None, {}, {}, ([], [])

    def close(self) -> None:
        self._closed = True
        self.members = {}
        if self._live:
            self._live.engine.handle.close()

    def check_open(self) -> None:
        if self._closed:
            raise InvalidError("the optimizer is closed")

    def _release(self, live: EngineGroups, param: torch.Tensor, member: Member) -> None:
        """The old dict may be part of a state_dict, so it keeps its values."""
        roles = entries.state_roles(live.engine, member.tensor)
        self.entries[param] = entries.remainder(self.entries[param], roles)
        self._saved.discard(param)
        member.fetched = False

    def edit(self, param: torch.Tensor) -> Entry:
        """The entry to change, which is not one that a state_dict has."""
        if param in self._saved:
            self._saved.remove(param)
            self.entries[param] = copy.deepcopy(self.entries[param])
        entry: Entry = self.entries[param]
        return entry

    def settle(self, live: EngineGroups) -> None:
        """Brings the fetched entries up to date with the engine, or lets them go."""
        for param, member in self.members.items():
            if not member.fetched:
                continue
            if param not in self._saved and self._is_held(param):
                entries.refresh(self.entries[param], self._read(live, param, member))
            else:
                self._release(live, param, member)

    def _was_cut(self, engine: Engine, param: torch.Tensor, member: Member) -> bool:
        """Whether the user has removed state, which only a new engine can start afresh."""
        entry = self.entries.get(param, {})
        roles = entries.state_roles(engine, member.tensor)
        return any(entry.get(key) is None for key in ("step", *roles))

    # Options

    def configure(self, groups: ParamGroups) -> EngineGroups:
        """Brings the groups' options to the engine, which checks them."""
        self.check_open()
        settings = settings_of(groups, self.translate)
        self._check_norm(settings)
        if self._live and not self._can_follow(self._live.settings, settings):
            self.retire()
        if self._live is None:
            engine = Engine(self.device, spec_text(self.translate.rule.name, settings.shared))
            if self.kept_stats:
                engine.set_stats(self.kept_stats)
            self._live = EngineGroups(engine, settings.shared)
        self._live.update(settings)
        return self._live

    def _can_follow(self, old: Settings, new: Settings) -> bool:
        in_pytorch = self.translate.rule.name in ("sgd", "rmsprop", "adam", "adamw")
        return old.can_become(new) and not (in_pytorch and old.flips_a_switch(new))

    def _check_norm(self, settings: Settings) -> None:
        if self.sharded and (options := settings.norm_options()):
            raise InvalidError(
                f"{options[0]} needs all gradients, and this rank's optimizer has only its shard; "
                "use clip_grad_norm_ or a GradScaler on the whole model instead"
            )

    # Parameters

    def _survey(self, groups: ParamGroups) -> dict[torch.Tensor, tuple[Layout, int]]:
        """The parameters with a gradient or state that the engine lacks, or has in another layout.

        Each comes with its place in its group.
        """
        found = {}
        for index, group in enumerate(groups):
            for place, param in enumerate(group["params"]):
                grad, member = param.grad, self.members.get(param)
                if grad is not None:
                    grad_dtype = grad.dtype
                elif member or self.entries.get(param):
                    grad_dtype = member.layout.grad_dtype if member else param.dtype
                else:
                    continue
                layout = (index, param.dtype, grad_dtype, param.shape)
                if not member or member.layout != layout:
                    found[param] = Layout(*layout), place
        return found

    def _add(self, live: EngineGroups, param: torch.Tensor, name: str, layout: Layout) -> Member:
        entry = self.entries.get(param, {})
        # PyTorch's SGD leaves the first gradient of a momentum undamped, at whatever step.
        if (
            self.translate.rule.name == "sgd"
            and live.settings.own[layout.group].get("momentum")
            and entry.get("momentum_buffer") is None
            and entries.steps_of(entry)
        ):
            self._undamped[param] = entries.steps_of(entry)
        formats = tensors.DTYPES[layout.dtype], tensors.DTYPES[layout.grad_dtype]
        group = live.name(layout.group, *formats, undamped=param in self._undamped)
        in_place = self.device.shares_memory if self.in_place is None else self.in_place
        return Member(live.engine.add_tensor(name, layout.shape, group, in_place), name, layout)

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
                tensors.check_param(param, name, self.offload)
                if param.grad is not None:
                    tensors.check(param.grad, f"the gradient of {name}", self.offload)
                self.members[param] = self._add(live, param, name, layout)
            live.engine.allocate()
        except BaseException:
            self.retire()
            raise

    def _write(self, live: EngineGroups, new: Container[torch.Tensor], recounted: bool) -> None:
        engine, rule = live.engine, self.translate.rule
        for param, member in self.members.items():
            if member.fetched and (entry := self.entries.setdefault(param, {})):
                if param not in new and not member.recounted:
                    entry = entries.keep_edited_points(engine, member.tensor, param, entry)
                entries.write(engine, rule, member.tensor, param, entry, member.name)
            member.recounted = False
        self.swapped = any(entries.is_swapped(self.entries[param]) for param in self.members)
        # A run is at least as old as its oldest tensor, and goes back when all of them do.
        stats, oldest = engine.stats(), self.oldest()
        if recounted or oldest > stats.step:
            engine.set_stats(dataclasses.replace(stats, step=oldest))

    def prepare(self, groups: ParamGroups) -> EngineGroups:
        """Returns an engine that holds the options and all the state."""
        self.check_open()
        joining, before = self._survey(groups), self._live
        fetched = [(param, member) for param, member in self.members.items() if member.fetched]
        recounted = bool(fetched) and all(member.recounted for member in self.members.values())
        if before and (
            any(param in self.members for param in joining)
            or any(param in self._undamped for param, _ in fetched)
            or any(self._was_cut(before.engine, *pair) for pair in fetched)
        ):
            self.retire()
        live = self.configure(groups)
        if live is not before:
            joining = self._survey(groups)
        if joining:
            self._admit(live, groups, joining)
        if joining or fetched or live is not before:
            self._write(live, joining, recounted)
        return live

    # Stepping

    def _waves_of(self, params: list[torch.Tensor], settings: Settings) -> list[list[int]]:
        place_of = tensors.place_of if self.offload else torch.Tensor.data_ptr
        places = [(place_of(param), param.stride()) for param in params]
        if places != self._waves[0]:
            for param in params:
                tensors.check_param(param, self.members[param].name, self.offload)
            self._waves = places, tensors.waves(params)
        waves = self._waves[1]
        if len(waves) > 1 and settings.spans_the_step():
            name = self.members[params[waves[1][0]]].name
            raise InvalidError(
                f"{name} shares memory with another parameter, so the two take a step each, which "
                "Talweg's gradient norm and schedules cannot span; tie them as one Parameter"
            )
        return waves

    def step(self, groups: ParamGroups) -> None:
        live = self.prepare(groups)
        if self.swapped:
            raise InvalidError("the parameters hold their average; call train() before a step")
        engine, params, members = live.engine, [], []
        for group in groups:
            for param in group["params"]:
                if (grad := param.grad) is not None:
                    params.append(param)
                    members.append(member := self.members[param])
                    tensors.check_grad(grad, member.layout.shape, member.name, self.offload)
        flags = [(bool(own.get("sparse")), bool(own.get("zero_grad"))) for own in live.settings.own]
        for wave in self._waves_of(params, live.settings) if params else []:
            batch, stepping = tensors.Batch(), set()
            for index in wave:
                member = members[index]
                sparse, zero_grad = flags[member.layout.group]
                batch.add(member.tensor, params[index], member.stages, sparse, zero_grad)
                stepping.add(member.tensor)
            for member in self.members.values():
                if member.frozen == (member.tensor in stepping):
                    member.frozen = not member.frozen
                    engine.freeze(member.tensor, member.frozen)
            batch.step(engine)
        torch.autograd.graph.increment_version(params)
        try:
            engine.wait()
        finally:  # the user's filter can turn a warning into an error
            self.settle(live)
            if any(engine.steps(self.members[p].tensor) != n for p, n in self._undamped.items()):
                self.retire()
