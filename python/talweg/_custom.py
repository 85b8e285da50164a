"""Rules of the user's own, as the C library takes them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import _c
from ._c import encode
from ._errors import InvalidError
from ._rules import Value

OPTION_KINDS = {"number": _c.NUMBER, "decay": _c.DECAY, "integer": _c.INTEGER}
SLOT_KINDS = {
    "signed": _c.SIGNED,
    "nonnegative": _c.NONNEGATIVE,
    "wide_signed": _c.WIDE_SIGNED,
    "wide_nonnegative": _c.WIDE_NONNEGATIVE,
    "slow_signed": _c.SLOW_SIGNED,
    "precise": _c.PRECISE,
    "weights": _c.WEIGHTS,
    "scalar": _c.SCALAR,
    "iterate": _c.ITERATE,
}


def _kind(kinds: Mapping[str, int], kind: str, owner: str) -> int:
    if kind not in kinds:
        raise InvalidError(f'"{owner}" cannot be of the kind {kind!r} (kinds: {", ".join(kinds)})')
    return kinds[kind]


@dataclass(frozen=True)
class CustomOption:
    """An option of a `CustomRule`. It is a number, unless its default is a boolean or a word.

    Attributes:
        name: Its key in a spec, and its field of `Options` in the source.
        default: Its default value.
        range: An interval, such as "[0, 1)". None allows any finite number.
        kind: For "decay", the source also gets `one_minus_NAME` and `log_NAME`. An "integer" must
            be whole.
        choices: The words that it can be. The source gets the word's index.
        help: A line that describes it.
    """

    name: str
    default: Value
    range: str | None = None
    kind: Literal["number", "decay", "integer"] = "number"
    choices: Sequence[str] = ()
    help: str = ""

    def _row(self) -> Any:
        if not isinstance(self.range, str | None):
            raise InvalidError(f'the range of "{self.name}" must be text, such as "[0, 1)"')
        kind, initial, words = _kind(OPTION_KINDS, self.kind, self.name), self.default, None
        if self.choices or isinstance(initial, str):
            if not isinstance(initial, str) or initial not in list(self.choices):
                raise InvalidError(f'the default of "{self.name}" must be among its choices')
            kind, initial = _c.CHOICE, self.choices.index(initial)
            words = " ".join(self.choices)
        elif isinstance(initial, bool):
            kind = _c.BOOLEAN
        texts = map(encode, (self.range, self.help, words))
        return _c.Option(encode(self.name), kind, float(initial), *texts)


@dataclass(frozen=True)
class Slot:
    """An array of state that a `CustomRule` keeps for each tensor, such as a momentum.

    Attributes:
        name: The name of its role, and of its field of `State` in the source.
        kind: How it is stored: a name from `talweg_slot_kind`, in lower case and without its
            prefix.
        needs: One of the rule's options. The slot then exists only once that is not 0.
        initial: The number, or the name of the option, that it starts as.
    """

    name: str
    kind: Literal[
        "signed",
        "nonnegative",
        "wide_signed",
        "wide_nonnegative",
        "slow_signed",
        "precise",
        "weights",
        "scalar",
        "iterate",
    ] = "signed"
    needs: str | None = None
    initial: float | str = 0

    def _row(self) -> Any:
        initial = encode(str(self.initial)) if self.initial else None
        kind = _kind(SLOT_KINDS, self.kind, self.name)
        return _c.Slot(encode(self.name), kind, encode(self.needs), initial)


@dataclass(frozen=True)
class CustomRule:
    """An update rule of your own. The optimizer that takes it checks and compiles it.

    Attributes:
        name: The first word of a spec.
        source: OpenCL C that defines `rule_update`.
        options: Its own options.
        slots: Its state.
        defaults: Other defaults for the options that every rule takes, as in "lr=0.1".
        tensor_norms: Whether the source also defines `rule_survey` and `rule_adapt`.
        help: A line that describes it.
    """

    name: str
    source: str
    options: Sequence[CustomOption] = ()
    slots: Sequence[Slot] = ()
    defaults: str = ""
    tensor_norms: bool = False
    help: str = ""

    def _row(self) -> Any:
        for given, kind in ((self.options, CustomOption), (self.slots, Slot)):
            if isinstance(given, kind) or not all(isinstance(item, kind) for item in given):
                raise InvalidError(f"{self.name}: {given!r} is no list of talweg.{kind.__name__}")
        if not isinstance(self.defaults, str):
            raise InvalidError(f'{self.name}: the defaults must be text, such as "lr=0.1"')
        # Each table ends at a row of zeros.
        options = (_c.Option * (len(self.options) + 1))(*(item._row() for item in self.options))
        slots = (_c.Slot * (len(self.slots) + 1))(*(item._row() for item in self.slots))
        texts = map(encode, (self.name, self.help, self.source))
        driver = _c.TENSOR_NORMS if self.tensor_norms else _c.ELEMENTWISE
        return _c.Rule(*texts, options, slots, encode(self.defaults), driver)


def custom_rules(rules: CustomRule | Iterable[CustomRule]) -> tuple[CustomRule, ...]:
    """What the keyword `rules` stands for."""
    listed = tuple(rules) if isinstance(rules, Iterable) else (rules,)
    if not all(isinstance(rule, CustomRule) for rule in listed):
        raise TypeError(f"rules cannot be {rules!r}; give a talweg.CustomRule, or a list of them")
    return listed
