"""Between PyTorch's spelling of options, as arguments and in groups, and the rule table's."""

import math
from collections.abc import Collection, Iterable, Mapping
from inspect import Parameter, Signature, signature
from types import GenericAlias
from typing import Any

from torch.optim.optimizer import ParamsT

from .._custom import CustomRule
from .._device import Device
from .._errors import InvalidError, warn
from .._rules import Rule, Value, describe_row, rules, synonym_among

Group = dict[str, Any]

RULE = "rule"  # the key by which a group names its own
CLAIMS = "talweg"  # the key under which a group lists those of its keys that are options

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
PYTORCH_DEFAULTS: dict[str, dict[str, Any]] = {
    "adafactor": {"eps1": 2.0**-23},
    "lamb": {"trust_ratio": None},  # see choose_trust_ratios
    "lars": {"trust_ratio": None},
    "muon": {"eps": 1e-7},
}
# None leaves any other option at its default, as PyTorch's own arguments have it.
NONE_MEANS = {"master": "none", "clip_exp": "off"}
# The arguments of the classes that only newer versions of PyTorch have.
NEWER_CLASSES = {
    "muon": "lr weight_decay momentum nesterov ns_coefficients eps ns_steps adjust_lr_fn"
}
# The keywords that the best-known class for a rule has and the rule lacks. See _foreign.respell.
BORROWED_KEYWORDS: dict[str, dict[str, Value]] = {
    "prodigy": {"decouple": True, "use_bias_correction": False, "fsdp_in_use": False, "slice_p": 1}
}
# The keywords of every class that are no options.
SETUP = [
    Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
    for name, default, annotation in [
        ("device", None, str | int | Device | None),
        ("in_place", None, bool | None),
        ("offload", False, bool),
        ("in_backward", False, bool),
        ("rules", (), CustomRule | Iterable[CustomRule]),
    ]
]


def tuples_of(rule: Rule) -> dict[str, list[str]]:
    """An option that is a word by default, such as Prodigy's beta3, keeps its own name."""
    numbers = {name for name, option in rule.options.items() if not isinstance(option.default, str)}
    members = {key: [name for name in names if name in numbers] for key, names in TUPLES.items()}
    return {key: names for key, names in members.items() if len(names) > 1}


def keywords_of(rule: Rule) -> Mapping[str, Any]:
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


def own_keywords(rule: Rule) -> list[str]:
    """Those that are not common to all rules."""
    return [key for key in keywords_of(rule) if key in rule.own_options or key not in rule.options]


def keys_of(rule: Rule) -> set[str]:
    """Those under which a group can give the rule's options."""
    return {*rule.options, *tuples_of(rule)} - {*DTYPE_OPTIONS}


def annotation_of(rule: Rule, key: str) -> Any:
    """Any option can be None: see NONE_MEANS."""
    members = tuples_of(rule).get(key)
    return (
        GenericAlias(tuple, (float,) * len(members)) if members else rule.options[key].type
    ) | None


def _parameters(rule: Rule, keys: Iterable[str], kind: Any) -> list[Parameter]:
    defaults = keywords_of(rule)
    return [
        Parameter(key, kind, default=defaults[key], annotation=annotation_of(rule, key))
        for key in keys
    ]


def arguments_of(rule: Rule, namesake: type | None) -> list[Parameter]:
    """Those after `params` that every group holds: the namesake's, or some in its manner."""
    if namesake:
        return list(signature(namesake).parameters.values())[1:]
    first = [*NEWER_CLASSES.get(rule.name, "lr").split(), *own_keywords(rule)]
    last = [key for key in ("weight_decay", "maximize") if key not in first]
    return [
        *_parameters(rule, dict.fromkeys(first), Parameter.POSITIONAL_OR_KEYWORD),
        *_parameters(rule, last, Parameter.KEYWORD_ONLY),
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
            *_parameters(rule, further, Parameter.KEYWORD_ONLY),
            *(
                Parameter(key, Parameter.KEYWORD_ONLY, default=default, annotation=type(default))
                for key, default in BORROWED_KEYWORDS.get(rule.name, {}).items()
            ),
            *SETUP,
        ],
        return_annotation=None,
    )


def check_keywords(keywords: Iterable[str], known: Collection[str]) -> None:
    """Refuses another library's name for an argument with the name to use."""
    for key in keywords:
        if key not in known and (name := synonym_among(key, known)):
            raise TypeError(f'use {name} in place of "{key}"')


def help_of(rule: Rule, summary: str) -> str:
    lines = (f"    {option.name}: {option.help}." for option in rule.options.values())
    return "\n".join([summary, "", "Args:", *lines])


def rules_with(custom: Iterable[CustomRule]) -> dict[str, Rule]:
    return {**rules(), **{rule.name: describe_row(rule._row()) for rule in custom}}


def rule_named(name: object, known: Mapping[str, Rule]) -> Rule:
    if not isinstance(name, str) or name not in known:
        raise InvalidError(
            f'a group\'s "{RULE}" cannot be {name!r} (rules: {", ".join(known)}); if the key is '
            f'your own, add "{CLAIMS}": [] to the group'
        )
    return known[name]


def choose_trust_ratios(groups: Collection[Group]) -> None:
    """As in timm and Apex, a group that is spared the others' decay is spared the trust ratio."""
    some_decay = any(group.get("weight_decay") for group in groups)
    for group in groups:
        if group.get("trust_ratio", True) is None:
            group["trust_ratio"] = bool(group.get("weight_decay")) or not some_decay


class Claims:
    """Which keys of a parameter group are Talweg's options.

    PyTorch lets users keep anything in a group, under names such as "warmup_steps". So a key counts
    only if it was an argument of the optimizer, or the group lists it under "talweg".
    """

    def __init__(self, options: Collection[str], arguments: Collection[str]) -> None:
        self._options, self._arguments = frozenset(options), frozenset(arguments)
        self._unnamed = self._options - self._arguments
        self._mentioned: set[str] = set()

    def _listed(self, group: Mapping[str, Any]) -> set[str]:
        names = group.get(CLAIMS, ())
        if not isinstance(names, list | tuple) or not self._options.issuperset(names):
            raise InvalidError(
                f'a group\'s "{CLAIMS}" cannot be {names!r}; list the keys of the group that are '
                'Talweg\'s options, as in ["clip_value"]'
            )
        return set(names)

    def _users_own(self, group: Mapping[str, Any]) -> frozenset[str]:
        return self._unnamed.intersection(group) - self._listed(group)

    def options_in(self, group: Mapping[str, Any]) -> Group:
        own = self._users_own(group)
        if CLAIMS not in group:
            for key in sorted(own - self._mentioned):
                self._mentioned.add(key)
                warn(
                    f'the key "{key}" of a parameter group is taken for your own, and has no '
                    f'effect; add "{CLAIMS}": ["{key}"] to the group to make it Talweg\'s option, '
                    f'or "{CLAIMS}": [] to confirm that it is yours',
                    UserWarning,
                )
        return {key: group[key] for key in group if key in self._options and key not in own}

    def claim(self, group: Group, key: str) -> None:
        """Makes the key count as an option in the group."""
        if key in self._unnamed:
            group[CLAIMS] = sorted({*self._listed(group), key})

    def marked(self, group: Group) -> Group:
        """The group as it is saved: with the list, unless every option's name in it counts."""
        own = self._users_own(group)
        if not own and CLAIMS not in group:
            return group
        return {**group, CLAIMS: sorted(self._options.intersection(group) - own)}

    def adopt(self, loaded: Group, before: Mapping[str, Any], ran_here: bool) -> None:
        """Completes a loaded group from the one that it replaces.

        Without a list, the names in a group that Talweg saved all counted in its run. `ran_here`
        says that the state looks like that of such a run.
        """
        names = self._listed(loaded)
        if CLAIMS not in loaded:
            names = set(self._unnamed.intersection(loaded))
            disputed = names & self._users_own(before)
            if CLAIMS in before or not ran_here:
                names -= disputed
            elif disputed:
                warn(
                    f"the loaded {sorted(disputed)} count as Talweg's options, as in a run that "
                    f'Talweg saved; if they are your own keys, give the group "{CLAIMS}": []',
                    UserWarning,
                )
        names |= self._listed(before)
        loaded.update({key: value for key, value in before.items() if key not in loaded})
        if names:
            loaded[CLAIMS] = sorted(names)


class Translator:
    """Reads a rule's options out of parameter groups. Other keys are the user's own business."""

    def __init__(
        self,
        rule: Rule,
        presets: Mapping[str, Value],
        arguments: Collection[str],
        known: Mapping[str, Rule],  # the rules that a group can name
        cycled: str | None = None,  # the key in which a scheduler cycles the optimizer's momentum
    ) -> None:
        self.rule, self.presets, self._tuples, self._known = rule, presets, tuples_of(rule), known
        self.claims = Claims(keys_of(rule), arguments)
        self._others: dict[str, Translator] = {}
        self._cycled_for_others = "betas" if "betas" in arguments else "momentum"
        self._momentum = next((key for key in ("momentum", "beta1") if key in rule.options), "")
        self._cycled = cycled if self._momentum and cycled not in keys_of(rule) else None

    def _names_a_rule(self, group: Mapping[str, Any]) -> bool:
        return isinstance(group.get(RULE), str) and group[RULE] in self._known

    def of(self, group: Mapping[str, Any]) -> "Translator":
        """A group that names its rule was written for Talweg, so all options in it count."""
        if not self._names_a_rule(group):
            return self
        if group[RULE] not in self._others:
            rule = self._known[group[RULE]]
            self._others[rule.name] = Translator(
                rule, {}, keys_of(rule), {}, self._cycled_for_others
            )
        return self._others[group[RULE]]

    def complete(self, group: Group, defaults: Mapping[str, Any]) -> None:
        """Keeps the defaults that would mean something else from a new group of another rule."""
        if RULE not in group or (CLAIMS in group and not self._names_a_rule(group)):
            return
        rule = rule_named(group[RULE], self._known)
        if rule.name == self.rule.name:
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

    def inherit_shared(self, group: Group, other: Mapping[str, Any]) -> None:
        """Gives a new group the whole optimizer's options, which may have left their defaults."""
        for key, value in self.of(other).counted(other).items():
            option = self.rule.options.get(key)
            if option and option.is_global and key not in group:
                group[key] = value
                self.of(group).claims.claim(group, key)

    def counted(self, group: Mapping[str, Any]) -> Group:
        """The keys that are options. OneCycleLR and CyclicLR mark the groups that they cycle."""
        counted = self.claims.options_in(group)
        if self._cycled and self._cycled in group and "base_momentum" in group:
            counted.pop(self._momentum, None)
            counted[self._cycled] = group[self._cycled]
        return counted

    def __call__(self, group: Mapping[str, Any]) -> dict[str, Value]:
        counted, defaults = self.counted(group), PYTORCH_DEFAULTS.get(self.rule.name, {})
        options = {name: value for name, value in defaults.items() if value is not None}
        # Tuples come first, so that "beta1" overrides "betas".
        for key in sorted(counted, key=self._tuples.__contains__, reverse=True):
            spelled = self.spell(key, counted[key])
            options |= {name: value for name, value in spelled.items() if value is not None}
        return {**self.presets, **options}

    def spell(self, key: str, value: Any) -> dict[str, Any]:
        """The options that one key of a group stands for."""
        if key == self._cycled:
            key, value = self._momentum, value[0] if key == "betas" else value
        if key not in self._tuples:
            return {key: self._plain(key, value)}
        names = self._tuples[key]
        if not hasattr(value, "__len__") or len(value) != len(names):
            raise InvalidError(f"{key} cannot be {value!r}; give ({', '.join(names)})")
        return {name: self._plain(name, part) for name, part in zip(names, value, strict=True)}

    def _plain(self, key: str, value: Any) -> Any:
        """A value that later changes to a tensor, such as a scheduler's, leave alone."""
        if value is None:
            return NONE_MEANS.get(key)
        if hasattr(value, "item") and not isinstance(value, type):
            if math.prod(value.shape) != 1:
                raise InvalidError(
                    f"{key} cannot have the shape {tuple(value.shape)}; give one number"
                )
            value = value.item()
        if isinstance(value, list):  # a ratio
            return tuple(value)
        is_flag = isinstance(value, int) and isinstance(self.rule.options[key].default, bool)
        return bool(value) if is_flag else value
