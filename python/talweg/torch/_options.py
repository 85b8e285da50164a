"""Between PyTorch's spelling of options and the rule table's."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from .._errors import InvalidError
from .._rules import Rule, Value
from ._claims import Claims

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
    members = {
        key: [name for name in names if name in rule.options] for key, names in TUPLES.items()
    }
    return {key: names for key, names in members.items() if len(names) > 1}


def keywords_of(rule: Rule) -> dict[str, Any]:
    """Every option of the rule with its default, in PyTorch's spelling and the table's order."""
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


def arguments_of(rule: Rule, peer: type | None) -> list[inspect.Parameter]:
    """The arguments after `params` that every group holds: the peer's, or some in its manner."""
    if peer:
        return list(inspect.signature(peer).parameters.values())[1:]
    keywords = keywords_of(rule)
    own = [key for key in keywords if key in rule.own_options or key not in rule.options]
    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return [
        *(inspect.Parameter(key, positional, default=keywords[key]) for key in ("lr", *own)),
        *(
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=keywords[key])
            for key in ("weight_decay", "maximize")
        ),
    ]


class Translator:
    """Reads a rule's options out of parameter groups. Other keys are the user's own business."""

    def __init__(
        self, rule: Rule, presets: Mapping[str, Value], arguments: Collection[str]
    ) -> None:
        self.rule, self.presets, self._tuples = rule, presets, tuples_of(rule)
        self.claims = Claims({*rule.options, *self._tuples} - {*DTYPE_OPTIONS}, arguments)

    def __call__(self, group: Mapping[str, Any]) -> dict[str, Value]:
        if group.get("differentiable"):
            raise InvalidError(
                "autograd cannot see through Talweg's step; use torch.optim for that"
            )
        options: dict[str, Any] = {}
        for key, value in self.claims.options_in(group).items():
            if key in self._tuples:
                options.update(self._unpack(key, value))
            else:
                options[key] = value
        plain = {
            key: self._plain(key, value) for key, value in options.items() if value is not None
        }
        return {**PYTORCH_DEFAULTS.get(self.rule.name, {}), **plain, **self.presets}

    def _unpack(self, key: str, values: Any) -> dict[str, Any]:
        names = self._tuples[key]
        if not hasattr(values, "__len__") or len(values) != len(names):
            raise InvalidError(f"{key} cannot be {values!r}; give ({', '.join(names)})")
        return dict(zip(names, values, strict=True))

    def _plain(self, key: str, value: Any) -> Any:
        """A value that later changes to a tensor, such as a scheduler's, leave alone."""
        value = value.item() if hasattr(value, "item") else value
        is_flag = isinstance(self.rule.options[key].default, bool) and isinstance(value, int)
        return bool(value) if is_flag else value
