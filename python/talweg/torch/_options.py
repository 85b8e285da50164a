"""Between PyTorch's spelling of options and the rule table's."""

import functools
import math
from collections.abc import Collection, Mapping
from typing import Any

from .._errors import InvalidError
from .._rules import Rule, Value, rules
from ._claims import CLAIMS, Claims, Group

RULE = "rule"  # the key by which a group names its own

# What PyTorch gives as a tuple, for the rules that have these options and none of that name.
TUPLES = {
    "betas": ("beta1", "beta2", "beta3"),
    "etas": ("etaminus", "etaplus"),
    "step_sizes": ("step_size_min", "step_size_max"),
    "eps": ("eps1", "eps2"),
    "ns_coefficients": ("ns_a", "ns_b", "ns_c"),
}
# These follow each tensor.
DTYPE_OPTIONS = ("param_dtype", "grad_dtype")
# Where PyTorch's defaults are not the rule's. Adafactor's None stands for the spacing of float32.
PYTORCH_DEFAULTS: dict[str, dict[str, Value]] = {
    "adafactor": {"eps1": 2.0**-23},
    "muon": {"eps": 1e-7},
}


def tuples_of(rule: Rule) -> dict[str, list[str]]:
    """An option that is a word by default, such as Prodigy's beta3, keeps its own name."""
    numbers = {name for name, option in rule.options.items() if not isinstance(option.default, str)}
    members = {key: [name for name in names if name in numbers] for key, names in TUPLES.items()}
    return {key: names for key, names in members.items() if len(names) > 1}


def keywords_of(rule: Rule) -> Mapping[str, Any]:
    """Every option of the rule with its default, in PyTorch's spelling and the table's order."""
    return _keywords_of(rule.name)


@functools.cache
def _keywords_of(rule_name: str) -> Mapping[str, Any]:
    rule = rules()[rule_name]
    spelled = {name: (key, names) for key, names in tuples_of(rule).items() for name in names}
    defaults = {name: option.default for name, option in rule.options.items()}
    defaults |= PYTORCH_DEFAULTS.get(rule.name, {})
    keywords: dict[str, Any] = {}
    for name, default in defaults.items():
        if name in spelled:
            key, names = spelled[name]
            keywords[key] = tuple(defaults[member] for member in names)
        elif name not in DTYPE_OPTIONS:
            keywords[name] = default
    return keywords


def own_keywords(rule: Rule) -> list[str]:
    """Those that are not common to all rules."""
    return [key for key in keywords_of(rule) if key in rule.own_options or key not in rule.options]


def _is_rule(name: object) -> bool:
    return isinstance(name, str) and name in rules()


class Translator:
    """Reads a rule's options out of parameter groups. Other keys are the user's own business."""

    def __init__(
        self, rule: Rule, presets: Mapping[str, Value], arguments: Collection[str]
    ) -> None:
        self.rule, self.presets, self._tuples = rule, presets, tuples_of(rule)
        self.keys = {*rule.options, *self._tuples} - {*DTYPE_OPTIONS}
        self.claims = Claims(self.keys, arguments)

    def of(self, group: Mapping[str, Any]) -> "Translator":
        """This one, unless the group names a rule."""
        return translator_for(group[RULE]) if _is_rule(group.get(RULE)) else self

    def complete(self, group: Group, defaults: Mapping[str, Any]) -> None:
        """Keeps the defaults that would mean something else from a new group of another rule."""
        if RULE not in group or (CLAIMS in group and not _is_rule(group[RULE])):
            return
        rule = translator_for(group[RULE]).rule
        if rule is self.rule:
            return
        # A decay that was chosen as decoupled would be far too strong as an L2 penalty.
        decoupled = "decoupled_weight_decay"
        if "weight_decay" not in group and defaults.get(
            decoupled, keywords_of(self.rule)[decoupled]
        ):
            group.setdefault(decoupled, True)
        keywords = keywords_of(rule)
        apart = {"lookahead", decoupled, *self.presets} & defaults.keys() & keywords.keys()
        for key in ("lr", *own_keywords(rule), *sorted(apart)):
            group.setdefault(key, keywords[key])

    def __call__(self, group: Mapping[str, Any]) -> dict[str, Value]:
        counted = self.claims.options_in(group)
        options = dict(PYTORCH_DEFAULTS.get(self.rule.name, {}))
        # Tuples come first, so that "beta1" overrides "betas".
        for key in sorted(counted, key=self._tuples.__contains__, reverse=True):
            spelled = self.spell(key, counted[key])
            options |= {name: value for name, value in spelled.items() if value is not None}
        return {**self.presets, **options}

    def spell(self, key: str, value: Any) -> dict[str, Any]:
        """The options that one key of a group stands for."""
        if key not in self._tuples:
            return {key: self._plain(key, value)}
        names = self._tuples[key]
        if not hasattr(value, "__len__") or len(value) != len(names):
            raise InvalidError(f"{key} cannot be {value!r}; give ({', '.join(names)})")
        return {name: self._plain(name, part) for name, part in zip(names, value, strict=True)}

    def _plain(self, key: str, value: Any) -> Any:
        """A value that later changes to a tensor, such as a scheduler's, leave alone."""
        if hasattr(value, "item"):
            if math.prod(value.shape) != 1:
                raise InvalidError(
                    f"{key} cannot have the shape {tuple(value.shape)}; give one number"
                )
            value = value.item()
        is_flag = isinstance(value, int) and isinstance(self.rule.options[key].default, bool)
        return bool(value) if is_flag else value


@functools.cache
def _translator_for(name: str) -> Translator:
    rule = rules()[name]
    return Translator(rule, {}, {*rule.options, *TUPLES})


def translator_for(name: Any) -> Translator:
    """A group that names its rule was written for Talweg, so every option's name in it counts."""
    if not _is_rule(name):
        raise InvalidError(
            f'a group\'s "{RULE}" cannot be {name!r} (rules: {", ".join(rules())}); if the key is '
            f'your own, add "{CLAIMS}": [] to the group'
        )
    return _translator_for(name)
