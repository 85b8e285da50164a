"""An engine's groups, kept equal to a PyTorch optimizer's."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from .._engine import Engine
from .._errors import InvalidError
from .._rules import Rule, Value, spec_text
from ._options import Translator

ParamGroups = Sequence[Mapping[str, Any]]

# While one of these is off, PyTorch leaves its state alone, and an engine would go on writing it.
SWITCHES = {
    "sgd": "momentum",
    "rmsprop": "momentum centered",
    "adam": "amsgrad",
    "adamw": "amsgrad",
}
# Under these rules a row with a zero gradient stays as it is, unless one of these options is on.
ROW_RULES = ("sgd", "adagrad")
EVERY_ROW = """momentum weight_decay l1 lookahead ema mean row_mask lower_bound upper_bound
    state_dtype"""
NORM_OPTIONS = ("clip_norm", "skip_norm", "skip_nonfinite", "loss_scale")


class Setting(NamedTuple):
    """A group's rule, and the options that are the group's own."""

    rule: Rule
    options: dict[str, Value]

    def can_skip_rows(self) -> bool:
        """Whether a step of a sparse gradient's rows alone gives what the whole step would."""
        known = self.rule.options
        return self.rule.name in ROW_RULES and all(
            self.options[key] == known[key].default
            for key in self.options.keys() & EVERY_ROW.split()
        )

    def ignores_order(self) -> bool:
        """Whether the elements' order changes no bit. Blocks and random rounding go by it."""
        state, master = self.options.get("state_dtype", "f32"), self.options.get("master")
        return self.rule.ignores_order and state == "f32" and master != "none"

    def can_become(self, new: "Setting") -> bool:
        """An engine can change an option, but cannot forget one."""
        before, after = self.options, new.options
        switches = SWITCHES.get(self.rule.name, "").split()
        return (
            self.rule is new.rule
            and before.keys() <= after.keys()
            and all(bool(before.get(key)) == bool(after.get(key)) for key in switches)
        )


class Settings(NamedTuple):
    shared: dict[str, Value]  # the options of the whole optimizer
    groups: list[Setting]

    def norm_options(self) -> list[str]:
        """Those that are on."""
        off = (None, False, "off", inf)
        return [key for key in NORM_OPTIONS if self.shared.get(key) not in off]

    def sums_over_all(self) -> list[str]:
        """The options that are on, and the rules, that need a sum over all gradients."""
        return self.norm_options() + [rule.name for rule, _ in self.groups if rule.pools]

    def check_in_backward(self) -> None:
        accumulates = ["micro_batches"] if self.shared.get("micro_batches", 1) != 1 else []
        for name in self.norm_options() + accumulates:
            raise InvalidError(
                f"{name} needs all gradients before the first update, and in_backward=True frees "
                "each at once; turn one of them off (clip_value needs no other gradient)"
            )
        if any(options.get("zero_grad") for _, options in self.groups):
            raise InvalidError("in_backward=True leaves no gradient to clear; drop zero_grad=True")

    def begins(self, later: "Settings") -> bool:
        """Whether `later` differs only by further groups."""
        return self == (later.shared, later.groups[: len(self.groups)])

    def spans_the_step(self) -> bool:
        """Whether such a sum or a schedule is on, which need all parameters in one step."""
        scheduled = any("schedule" in own or "warmup_steps" in own for _, own in self.groups)
        return scheduled or bool(self.sums_over_all())


def at_rest(groups: ParamGroups) -> ParamGroups:
    """The groups for any call but a step. A finished scheduler can leave a rate just below 0."""
    return [{**group, "lr": max(group["lr"] or 0, 0)} for group in groups]


def settings_of(groups: ParamGroups, translate: Translator) -> Settings:
    known = translate.rule.options
    own = [Setting(translate.of(group).rule, translate.of(group)(group)) for group in groups]
    shared = {
        key: value
        for rule, options in own
        for key, value in options.items()
        if rule.options[key].is_global
    }
    for _, options in own:
        for key, value in shared.items():
            if options.pop(key, known[key].default) != value:
                raise InvalidError(
                    f"{key} holds for the whole optimizer; give every group the same value"
                )
    return Settings(shared, own)


def _changes(old: Mapping[str, Value], new: Mapping[str, Value]) -> str:
    return spec_text("", {key: value for key, value in new.items() if old.get(key) != value})


class EngineGroups:
    """An engine's group has one dtype, so a parameter group gets one for each of its dtypes."""

    def __init__(self, engine: Engine, shared: Mapping[str, Value]) -> None:
        self.engine = engine
        self.settings = Settings(dict(shared), [])
        self.variants: list[dict[str, dict[str, Value]]] = []  # what each differs in, by its name

    def can_become(self, new: Settings) -> bool:
        shared, groups = self.settings
        return (
            len(groups) <= len(new.groups)
            and shared.keys() <= new.shared.keys()
            and all(map(Setting.can_become, groups, new.groups))
            and all(
                setting.can_skip_rows()
                for setting, variants in zip(new.groups, self.variants, strict=False)
                if any("sparse" in fixed for fixed in variants.values())
            )
        )

    def update(self, new: Settings) -> None:
        """`settings` follows each change that the engine accepts."""
        shared, groups = self.settings
        if new.shared != shared:
            self.engine.configure(None, _changes(shared, new.shared))
            shared.update(new.shared)
        for index, (rule, options) in enumerate(new.groups):
            if index == len(groups):
                self.engine.add_group(f"{index}", spec_text(rule.name, options))
                self.variants.append({f"{index}": {}})
                groups.append(new.groups[index])
            elif options != (old := groups[index].options):
                for name, fixed in self.variants[index].items():
                    self.engine.configure(name, _changes(old | fixed, options | fixed))
                groups[index] = new.groups[index]

    def name(self, index: int, **fixed: Value) -> str:
        """Of the engine's group that has these options in place of the parameter group's."""
        name = spec_text(f"{index}", fixed)
        if name not in self.variants[index]:
            rule, options = self.settings.groups[index]
            self.engine.add_group(name, spec_text(rule.name, options | fixed))
            self.variants[index][name] = fixed
        return name
