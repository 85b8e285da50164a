"""An engine's groups, kept equal to a PyTorch optimizer's."""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain
from math import isfinite
from operator import is_
from typing import Any

from .._engine import Engine
from .._errors import InvalidError
from .._rules import Value, spec_text
from ._options import CLAIMS, RULE, Group, Translator

ParamGroups = Sequence[Mapping[str, Any]]
Options = dict[str, Value]
Factors = dict[tuple[tuple[str, Value], ...], float]  # shares of the rate, by a group's options

# No options, but they change what the other keys mean.
STRUCTURE = (RULE, CLAIMS, "differentiable")
SCHEDULED_LR = "scheduled_lr"
_UNSEEN, _MUTABLE = object(), object()


def at_rest(groups: ParamGroups) -> ParamGroups:
    """The groups for any call but a step. A finished scheduler can leave a rate just below 0."""
    return [{**group, "lr": max(group["lr"] or 0, 0)} for group in groups]


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "'"
    return name


def _changes(old: Options, new: Options) -> str:
    changed = {key: value for key, value in new.items() if old.get(key) != value}
    return spec_text("", dict.fromkeys(old.keys() - new.keys(), "default") | changed)


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return value is None or isinstance(value, float | int | str)


def _only_rescales(name: str, old: Any, new: Any) -> bool:
    """An option that leaves or reaches 0 or infinity turns something on or off."""
    if type(new) is not float or type(old) not in (float, int):
        return False
    return name == "lr" or bool(old and new and isfinite(old) and isfinite(new))


class Reading:
    """A parameter group's options, and what the group held when they were read."""

    def __init__(self, group: Mapping[str, Any], translate: Translator) -> None:
        self.translate, self.rule, options = translate, translate.rule, translate(group)
        self.shared = {key: options[key] for key in options if self.rule.options[key].is_global}
        self.own = {key: options[key] for key in options if key not in self.shared}
        self.counted = translate.counted(group).keys()
        self.listed = list(group.get(CLAIMS, ()))
        self.seen = {key: self.remembered(key, value) for key, value in group.items()}

    def remembered(self, key: str, value: Any) -> Any:
        matters = key in self.counted or key in STRUCTURE
        return _MUTABLE if matters and not _is_immutable(value) else value


class EngineGroup:
    """A parameter group in the engine. Tensors that need other options get a variant of it."""

    def __init__(self, engine: Engine, name: str, reading: Reading) -> None:
        engine.add_group(name, spec_text(reading.rule.name, reading.own))
        self._engine, self.name, self.rule = engine, name, reading.rule
        self.reading, self.options = reading, reading.own
        self.variants: dict[str, Options] = {name: {}}  # what each differs in, by its name

    def has_schedule(self) -> bool:
        """A schedule-free rule counts, since schedulefree's classes always report their rate."""
        varies = self.options.get("schedule", "constant") != "constant"
        return bool(varies or self.options.get("warmup_steps") or "lr_max" in self.rule.scalars)

    def scheduled_lr(self, factors: Factors) -> float:
        """Asking waits for the device, so groups with one schedule share an answer in `factors`."""
        if not (lr := float(self.options.get("lr", self.rule.options["lr"].default))):
            return 0.0
        schedule = tuple({**self.options, "lr": 1, "weight_decay": 0}.items())
        if schedule not in factors:
            factors[schedule] = self._engine.stats(self.name).lr / lr
        return factors[schedule] * lr

    def can_skip_rows(self) -> bool:
        return self._engine.can_skip_rows(self.name)

    def ignores_order(self) -> bool:
        """Whether the elements' order changes no bit. Blocks and random rounding go by it."""
        state, master = (self._engine.get(key, self.name) for key in ("state_dtype", "master"))
        return self.rule.ignores_order and state == "f32" and master != "none"

    def can_become(self, reading: Reading) -> bool:
        """While a switch is off, PyTorch leaves its state alone, and an engine goes on with it."""
        known = self.rule.options

        def fixed(options: Options) -> list[Value]:
            values = {key: options.get(key, known[key].default) for key in known}
            storage = [values[key] for key in known if known[key].is_storage]
            return [*storage, *(bool(values[key]) for key in self.rule.switches)]

        return self.rule is reading.rule and fixed(self.options) == fixed(reading.own)

    def update(self, reading: Reading) -> None:
        """The base comes first, so that options which the engine refuses change nothing."""
        for name, fixed in list(self.variants.items()):
            if "sparse" in fixed and not self.can_skip_rows():
                del self.variants[name]
            elif changes := _changes(self.options | fixed, reading.own | fixed):
                self._engine.configure(name, changes)
        self.reading, self.options = reading, reading.own

    def variant(self, fixed: Options, taken: Container[str]) -> str:
        """The name of the engine's group that has these options in place of the group's own."""
        name = next((name for name, own in self.variants.items() if own == fixed), None)
        if name is None:
            name = unused_name(spec_text(self.name, fixed), taken)
            self._engine.add_group(name, spec_text(self.rule.name, self.options | fixed))
            self.variants[name] = fixed
        return name

    def follow(self, group: Mapping[str, Any]) -> bool:
        """Hands on the numbers that a scheduler has changed. False if more than that has."""
        seen, rate = self.reading.seen.get, group.get("lr")
        try:
            if rate is not seen("lr") and type(rate) is float and "lr" in self.options:
                for variant in self.variants:
                    self._engine.set(variant.encode(), b"lr", rate)
                self.options["lr"] = self.reading.seen["lr"] = rate
            known = self.reading.seen
            if not (all(map(is_, group.values(), known.values())) and [*group] == [*known]):
                for key, value in group.items():
                    if value is not seen(key, _UNSEEN) and not self._follow_key(key, value):
                        return False
        except InvalidError:  # two bounds, say, may have to move together
            return False
        return len(group) == len(self.reading.seen)

    def _follow_key(self, key: str, value: Any) -> bool:
        reading = self.reading
        if key not in reading.seen or key in STRUCTURE:
            return key == CLAIMS and key in reading.seen and value == reading.listed
        spelled = reading.translate.spell(key, value) if key in reading.counted else {}
        for name, new in spelled.items():
            old = self.options.get(name)
            if new is None or (name != key and name in reading.counted):
                return False
            if type(new) is not type(old) or new != old:
                if not _only_rescales(name, old, new):
                    return False
                self._set(name, new)
        reading.seen[key] = reading.remembered(key, value)
        return True

    def _set(self, name: str, value: float) -> None:
        for variant, fixed in self.variants.items():
            if name not in fixed:
                self._engine.set(variant.encode(), name.encode(), value)
        self.options[name] = value


class EngineGroups:
    def __init__(self, engine: Engine, translate: Translator, in_backward: bool) -> None:
        self._engine, self._translate, self._in_backward = engine, translate, in_backward
        self.current: list[EngineGroup] = []  # one for each parameter group
        self.sharded = False  # other ranks step the rest of the model, in tensors of their own
        self._shared: Options = {}  # the options of the whole optimizer
        self._is_valid = False
        self._scheduled: list[int] = []  # the groups that report their rate
        self._prodigies: list[int] = []  # and those that report d

    def follow(self, groups: ParamGroups) -> bool:
        """Hands changed numbers to the engine. False if the groups need an `update`."""
        return (
            self._is_valid
            and len(groups) == len(self.current)
            and all(map(EngineGroup.follow, self.current, groups))
        )

    def update(self, groups: ParamGroups) -> None:
        """Brings the groups' options to the engine, which checks them."""
        self._is_valid = False
        with self._engine.handle:
            readings = [
                own.reading
                if own and own.follow(group)
                else Reading(group, self._translate.of(group))
                for group, own in zip(groups, [*self.current, *[None] * len(groups)], strict=False)
            ]
        self._share(readings)
        del self.current[len(groups) :]
        for index, reading in enumerate(readings):
            own = self.current[index] if index < len(self.current) else None
            if own and own.reading is reading:
                continue
            if own and own.can_become(reading):
                own.update(reading)
            else:
                name = unused_name(f"{index}", self._engine.groups)
                self.current[index : index + 1] = [EngineGroup(self._engine, name, reading)]
        self._check()
        # A group whose schedule is turned off goes on reporting, or it would show a stale rate.
        reporting = {i for i in self._scheduled if i < len(groups) and SCHEDULED_LR in groups[i]}
        self._scheduled = [
            i for i, own in enumerate(self.current) if own.has_schedule() or i in reporting
        ]
        self._prodigies = [i for i, own in enumerate(self.current) if own.rule.name == "prodigy"]
        self._is_valid = True

    def append(self, groups: ParamGroups) -> bool:
        """Takes the last group without a look at the others. False if they need an `update`."""
        index = len(self.current)
        if not self._is_valid or len(groups) != index + 1:
            return False
        reading = Reading(groups[index], self._translate.of(groups[index]))
        if reading.shared != self._shared:
            return False
        self._is_valid = False
        own = EngineGroup(self._engine, unused_name(f"{index}", self._engine.groups), reading)
        self.current.append(own)
        self._check()
        self._scheduled += [index] * own.has_schedule()
        self._prodigies += [index] * (own.rule.name == "prodigy")
        self._is_valid = True
        return True

    def report(self, groups: Sequence[Group], state: Mapping[Any, Any]) -> None:
        """Puts in the groups what trainers log from them. `follow` takes it for the user's keys."""
        if not (self._scheduled or self._prodigies):
            return
        if not self._is_valid or len(groups) != len(self.current):  # after a skipped step
            return
        factors: Factors = {}
        for index in self._scheduled:
            groups[index][SCHEDULED_LR] = self.current[index].scheduled_lr(factors)
        params = chain.from_iterable(groups[index]["params"] for index in self._prodigies)
        d = next((entry["d"] for entry in filter(None, map(state.get, params)) if "d" in entry), 0)
        for index in self._prodigies:
            groups[index]["d"] = float(d or self._engine.get("d0", self.current[index].name))

    def _share(self, readings: Sequence[Reading]) -> None:
        shared = {key: value for reading in readings for key, value in reading.shared.items()}
        for key, value in shared.items():
            default = self._translate.rule.options[key].default
            if any(reading.shared.get(key, default) != value for reading in readings):
                raise InvalidError(
                    f"{key} holds for the whole optimizer; give every group the same value"
                )
        if changes := _changes(self._shared, shared):
            self._engine.configure(None, changes)
            self._shared = shared

    def _check(self) -> None:
        if self.sharded and (name := self.sum_over_all()):
            raise InvalidError(
                f"{name} needs all gradients, and this rank's optimizer has only its shard; "
                "shard the model with fully_shard, or clip and scale outside the optimizer"
            )
        if self._in_backward and (name := self._engine.needs_all_gradients()):
            raise InvalidError(
                f"{name} needs all gradients before the first update, and in_backward=True frees "
                "each at once; turn one of them off (adaptive_clip needs no other gradient)"
            )
        if self._in_backward and any(own.options.get("zero_grad") for own in self.current):
            raise InvalidError("in_backward=True leaves no gradient to clear; drop zero_grad=True")

    def remove_unused(self, occupied: Iterable[str]) -> None:
        used = {"default", *occupied}.union(*(own.variants for own in self.current))
        for name in reversed([name for name in self._engine.groups if name not in used]):
            self._engine.remove_group(name)  # the last first, so that no other has to move

    def sum_over_all(self) -> str | None:
        """An option that is on, or a rule, that needs a sum over all gradients."""
        option = self._engine.needs_all_gradients()
        if option and option != "micro_batches":  # which the library names only if no other is on
            return option
        return next((own.rule.name for own in self.current if own.rule.pools), None)
