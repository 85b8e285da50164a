"""The arguments of a class, from its namesake in torch.optim and its row in the rule table."""

from collections.abc import Collection
from inspect import Parameter, Signature, signature
from types import GenericAlias
from typing import Any

from torch.optim.optimizer import ParamsT

from .._device import Device
from .._rules import Rule
from ._options import keywords_of, own_keywords, tuples_of

PLACEMENT = [
    Parameter("device", Parameter.KEYWORD_ONLY, default=None, annotation=str | int | Device | None),
    Parameter("in_place", Parameter.KEYWORD_ONLY, default=None, annotation=bool | None),
    Parameter("offload", Parameter.KEYWORD_ONLY, default=False, annotation=bool),
    Parameter("in_backward", Parameter.KEYWORD_ONLY, default=False, annotation=bool),
]


def annotation_of(rule: Rule, key: str) -> Any:
    """Any option can be None, which leaves it at its default."""
    members = tuples_of(rule).get(key)
    return (
        GenericAlias(tuple, (float,) * len(members)) if members else rule.options[key].type
    ) | None


def _parameter(rule: Rule, key: str, kind: Any) -> Parameter:
    return Parameter(key, kind, default=keywords_of(rule)[key], annotation=annotation_of(rule, key))


def arguments_of(rule: Rule, namesake: type | None) -> list[Parameter]:
    """Those after `params` that every group holds: the namesake's, or some in its manner."""
    if namesake:
        return list(signature(namesake).parameters.values())[1:]
    first, last = ("lr", *own_keywords(rule)), ("weight_decay", "maximize")
    return [
        *(_parameter(rule, key, Parameter.POSITIONAL_OR_KEYWORD) for key in first),
        *(_parameter(rule, key, Parameter.KEYWORD_ONLY) for key in last),
    ]


def signature_of(rule: Rule, arguments: list[Parameter], presets: Collection[str]) -> Signature:
    """Of `__init__`: the arguments, and then every other option as a keyword."""
    taken = {argument.name for argument in arguments}.union(presets)
    further = [key for key in keywords_of(rule) if key not in taken]
    return Signature(
        [
            Parameter("self", Parameter.POSITIONAL_OR_KEYWORD),
            Parameter("params", Parameter.POSITIONAL_OR_KEYWORD, annotation=ParamsT),
            *arguments,
            *(_parameter(rule, key, Parameter.KEYWORD_ONLY) for key in further),
            *PLACEMENT,
        ],
        return_annotation=None,
    )


def help_of(rule: Rule, summary: str) -> str:
    lines = (f"    {option.name}: {option.help}." for option in rule.options.values())
    return "\n".join([summary, "", "Args:", *lines])
