"""The C library's tables of rules and options, and options as the text that it reads."""

import ctypes
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _c
from ._c import lib
from ._errors import InvalidError

Value: TypeAlias = bool | int | float | str


@dataclass(frozen=True)
class Option:
    """An option of a `Rule`.

    Attributes:
        name: Its key in a spec, or its keyword.
        default: Its default under this rule.
        help: A line that describes it.
        is_global: Whether it applies to the whole optimizer, and so cannot differ between groups.
        type: The type of its values, as an annotation.
        is_storage: Whether it sets a storage format, and so is fixed once a group has tensors.
    """

    name: str
    default: Value
    help: str
    is_global: bool
    type: Any
    is_storage: bool


@dataclass(frozen=True)
class Rule:
    """The description of an update rule, as `rules` gives it.

    Attributes:
        name: The first word of a spec.
        help: A line that describes it.
        options: All options that it takes, with its own first.
        own_options: The names of its own options.
        slots: The state that it keeps whatever its options.
        nonnegative: The slots that take no negative value.
        scalars: The roles that have one value for a whole tensor, with the indices of their slots.
        driver: Its `talweg_driver`.
        switches: The options that give it more state when they are not 0.
        pools: Whether its step ends with sums over all tensors.
        takes_shards: Whether a part of a tensor is updated as it would be in the whole.
        ignores_order: Whether a tensor's elements may come in any order.
    """

    name: str
    help: str
    options: Mapping[str, Option]
    own_options: tuple[str, ...]
    slots: frozenset[str]
    nonnegative: frozenset[str]
    scalars: Mapping[str, int]
    driver: int
    switches: frozenset[str]
    pools: bool
    takes_shards: bool
    ignores_order: bool


def value_of(option: Any, number: float) -> Value:
    """A number of the C API, as what it stands for in a talweg_option."""
    words: list[str] = (option.words or b"").decode().split()
    if option.kind == _c.BOOLEAN:
        return bool(number)
    if option.kind == _c.CHOICE:
        return words[int(number)]
    if -len(words) <= number < 0:
        return words[-1 - int(number)]
    if option.flags & _c.TAKES_RATIO and number < 0:  # which has three digits for each part
        return ":".join(str(int(part)) for part in f"{-int(number):,}".split(","))
    return int(number) if option.kind == _c.INTEGER else number


def _type_of(option: Any) -> Any:
    number = {_c.BOOLEAN: bool, _c.INTEGER: int}.get(option.kind, float)
    if option.flags & _c.TAKES_RATIO:
        return number | str | Sequence[int]
    if not option.words:
        return number
    words = Literal.__getitem__(tuple(option.words.decode().split()))
    return words if option.kind == _c.CHOICE else number | words


def _options_of(owner: object, option_at: Callable[..., bool]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    while option_at(ctypes.byref(option := _c.Option()), owner, len(options)):
        options[option.name.decode()] = option
    return options


@functools.cache
def _rows() -> dict[str, Any]:
    rows = _c.listed(lambda index: lib.talweg_rule_at(None, index))
    return {row.contents.name.decode(): row for row in rows}


@functools.cache
def rule_options(rule: str) -> dict[str, Any]:
    return _options_of(_rows()[rule], lib.talweg_option_at)


@functools.cache
def method_options() -> dict[str, dict[str, Any]]:
    return {
        row.contents.name.decode(): _options_of(row, lib.talweg_method_option_at)
        for row in _c.listed(lib.talweg_method_at)
    }


def _named(table: Any) -> list[Any]:
    """The entries of a table that ends at a NULL name, or is NULL itself."""
    return list(_c.listed(lambda index: table and table[index].name and table[index]))


def _describe(name: str, row: Any, listed: Mapping[str, Any]) -> Rule:
    slots = {slot.name.decode(): slot for slot in _named(row.slots)}
    options = {
        key: Option(
            key,
            value_of(option, option.initial),
            option.help.decode(),
            lib.talweg_option_is_global(option.name),
            _type_of(option),
            bool(option.flags & _c.STORAGE),
        )
        for key, option in listed.items()
    }
    flags = lib.talweg_rule_flags(ctypes.byref(row))
    return Rule(
        name,
        row.help.decode(),
        MappingProxyType(options),
        tuple(option.name.decode() for option in _named(row.options)),
        frozenset(key for key, slot in slots.items() if not slot.needs),
        frozenset(key for key in slots if slots[key].kind in (_c.NONNEGATIVE, _c.WIDE_NONNEGATIVE)),
        MappingProxyType({key: i for i, key in enumerate(slots) if slots[key].kind == _c.SCALAR}),
        row.driver,
        frozenset(slot.needs.decode() for slot in slots.values() if slot.needs),
        pools=bool(flags & _c.POOLS),
        takes_shards=bool(flags & _c.TAKES_SHARDS),
        ignores_order=bool(flags & _c.IGNORES_SHAPE),
    )


@functools.cache
def rules() -> Mapping[str, Rule]:
    """Returns the built-in rules, by name."""
    return MappingProxyType(
        {name: _describe(name, row.contents, rule_options(name)) for name, row in _rows().items()}
    )


def find_rule(name: str, device: int) -> tuple[Rule, Mapping[str, Any]]:
    """What a name now stands for on a talweg_device, and its talweg_options."""
    if name in _rows():
        return rules()[name], rule_options(name)
    rows = _c.listed(lambda index: lib.talweg_rule_at(device, index))
    row = next(row for row in rows if row.contents.name.decode() == name)
    listed = _options_of(row, lib.talweg_option_at)
    return _describe(name, row.contents, listed), listed


def describe_row(row: Any) -> Rule:
    """For a talweg_rule that no device has seen yet."""
    listed = _options_of(ctypes.byref(row), lib.talweg_option_at)
    if not listed:
        _c.check_status(_c.INVALID)
    return _describe(row.name.decode(), row, listed)


def synonym_among(word: str, names: Iterable[str]) -> str | None:
    """The first of `names` that means what `word` does, as "lr" does for "learning_rate"."""
    typed = word.encode(errors="replace")
    return next((name for name in names if lib.talweg_are_synonyms(typed, name.encode())), None)


def _word(key: str, value: Any) -> str:
    """None and the dtypes of any library go by their names, which the C library knows."""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    parts = value if isinstance(value, tuple | list) else ()
    if len(parts) > 1 and all(isinstance(part, int | np.integer) for part in parts):
        return ":".join(map(str, parts))
    try:
        word = value if isinstance(value, str) else repr(float(value)).removesuffix(".0")
    except (TypeError, ValueError):
        name = value.__name__ if isinstance(value, type) else str(value)
        word = name if re.fullmatch(r"[\w.]+", name) else ""
    if not re.fullmatch(r"\s*[^\s,=]+\s*", word):
        advice = "beta1= and beta2=" if key == "betas" else "one number, boolean or word"
        raise InvalidError(f"{key} cannot be {value!r}; give {advice}")
    return word


def spec_text(spec: str, options: Mapping[str, object]) -> str:
    """A spec, with more options after it."""
    if not isinstance(spec, str):
        raise TypeError(f'a spec is text, such as "adamw lr=3e-4", and no {type(spec).__name__}')
    return " ".join([spec, *(f"{key}={_word(key, value)}" for key, value in options.items())])
