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
    """A number, unless its default is a boolean or one of its `choices`."""

    name: str
    default: Value
    range: str | None = None  # an interval, such as "[0, 1)"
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
    """State that a rule keeps."""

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
    needs: str | None = None  # an option: the slot exists once that is not 0
    initial: float | str = 0  # a number, or an option's name

    def _row(self) -> Any:
        initial = encode(str(self.initial)) if self.initial else None
        kind = _kind(SLOT_KINDS, self.kind, self.name)
        return _c.Slot(encode(self.name), kind, encode(self.needs), initial)


@dataclass(frozen=True)
class CustomRule:
    """OpenCL C that defines `rule_update`, with the options and the state that it uses."""

    name: str
    source: str
    options: Sequence[CustomOption] = ()
    slots: Sequence[Slot] = ()
    defaults: str = ""  # of the common options, as in "lr=0.1"
    tensor_norms: bool = False  # it defines rule_survey and rule_adapt too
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
