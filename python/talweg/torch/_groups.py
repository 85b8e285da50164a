"""An engine's groups, kept equal to a PyTorch optimizer's."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from .._engine import Engine
from .._errors import InvalidError
from .._rules import Value, spec_text
from ._options import Translator

ParamGroups = Sequence[Mapping[str, Any]]

# While one of these is off, PyTorch leaves its state alone, and an engine would go on writing it.
SWITCHES = ("momentum", "amsgrad", "centered")
NORM_OPTIONS = ("clip_norm", "skip_norm", "skip_nonfinite", "loss_scale")


class Settings(NamedTuple):
    shared: dict[str, Value]  # the options of the whole optimizer
    own: list[dict[str, Value]]  # each group's

    def can_become(self, new: "Settings") -> bool:
        """An engine can change an option, but cannot forget one, or a group."""
        pairs = zip([self.shared, *self.own], [new.shared, *new.own], strict=False)
        return len(self.own) <= len(new.own) and all(a.keys() <= b.keys() for a, b in pairs)

    def flips_a_switch(self, new: "Settings") -> bool:
        return any(
            bool(before.get(key)) != bool(after.get(key))
            for before, after in zip(self.own, new.own, strict=False)
            if before != after
            for key in SWITCHES
        )

    def norm_options(self) -> list[str]:
        """The options that are on and need the norm of all gradients."""
        return [
            key for key in NORM_OPTIONS if self.shared.get(key) not in (None, False, "off", inf)
        ]

    def spans_the_step(self) -> bool:
        """Whether a norm or a schedule is on, which need all parameters in one step."""
        scheduled = any("schedule" in own or "warmup_steps" in own for own in self.own)
        return scheduled or bool(self.norm_options())


def at_rest(groups: ParamGroups) -> ParamGroups:
    """The groups for any call but a step. A finished scheduler can leave a rate just below 0."""
    return [{**group, "lr": max(group["lr"] or 0, 0)} for group in groups]


def settings_of(groups: ParamGroups, translate: Translator) -> Settings:
    known = translate.rule.options
    options = [translate(group) for group in groups]
    shared = {key: value for own in options for key, value in own.items() if known[key].is_global}
    for own in options:
        for key, value in shared.items():
            if own.pop(key, known[key].default) != value:
                raise InvalidError(
                    f"{key} holds for the whole optimizer; give every group the same value"
                )
    return Settings(shared, options)


def _changes(old: Mapping[str, Value], new: Mapping[str, Value]) -> str:
    return spec_text("", {key: value for key, value in new.items() if old.get(key) != value})


class EngineGroups:
    """An engine's group has one dtype, so a parameter group gets one for each of its dtypes."""

    def __init__(self, engine: Engine, shared: Mapping[str, Value]) -> None:
        self.engine = engine
        self.settings = Settings(dict(shared), [])
        self._fixed: list[dict[str, dict[str, Value]]] = []  # what each differs in, by its name

    def update(self, new: Settings) -> None:
        """`settings` follows each change that the engine accepts."""
        shared, own = self.settings
        if new.shared != shared:
            self.engine.configure(None, _changes(shared, new.shared))
            shared.update(new.shared)
        for index, options in enumerate(new.own):
            if index == len(own):
                self.engine.add_group(f"{index} f32 f32", spec_text("", options))
                self._fixed.append({f"{index} f32 f32": {}})
                own.append(options)
            elif options != own[index]:
                for name, fixed in self._fixed[index].items():
                    self.engine.configure(name, _changes(own[index] | fixed, options | fixed))
                own[index] = options

    def name(
        self, index: int, param_dtype: str = "f32", grad_dtype: str = "f32", undamped: bool = False
    ) -> str:
        name = f"{index} {param_dtype} {grad_dtype}" + " undamped" * undamped
        if name not in self._fixed[index]:
            fixed: dict[str, Value] = {"param_dtype": param_dtype, "grad_dtype": grad_dtype}
            if undamped:
                fixed["dampening"] = 0
            self.engine.add_group(name, spec_text("", self.settings.own[index] | fixed))
            self._fixed[index][name] = fixed
        return name
