"""Following what a scheduler writes into the groups, without translating them again."""

from collections.abc import Mapping
from itertools import repeat
from math import isfinite
from typing import Any

from .._engine import Setter
from .._errors import InvalidError
from ._claims import CLAIMS
from ._groups import EngineGroups, ParamGroups
from ._options import RULE, Translator

# No options, but they change what the other keys mean.
STRUCTURE = (RULE, CLAIMS, "differentiable")
_UNSEEN, _MUTABLE = object(), object()


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return value is None or isinstance(value, float | int | str)


def _only_rescales(name: str, old: Any, new: Any) -> bool:
    """An option that leaves or reaches 0 or infinity turns something on or off."""
    if type(new) is not float or type(old) not in (float, int):
        return False
    return name == "lr" or bool(old and new and isfinite(old) and isfinite(new))


class _Watch:
    """What one group held when the engine last took its options."""

    def __init__(
        self, live: EngineGroups, index: int, group: Mapping[str, Any], translate: Translator
    ) -> None:
        self._translate = translate
        self._options, self._variants = live.settings.groups[index].options, live.variants[index]
        self._counted = translate.claims.options_in(group).keys()
        self._listed = list(group.get(CLAIMS, ()))
        self._seen = {key: self._remembered(key, value) for key, value in group.items()}

    def _remembered(self, key: str, value: Any) -> Any:
        matters = key in self._counted or key in STRUCTURE
        return _MUTABLE if matters and not _is_immutable(value) else value

    def follow(self, group: Mapping[str, Any], setter: Setter) -> bool:
        seen = self._seen.get
        for key, value in group.items():
            if value is not seen(key, _UNSEEN) and not self._follow_key(key, value, setter):
                return False
        return len(group) == len(self._seen)

    def _follow_key(self, key: str, value: Any, setter: Setter) -> bool:
        if key == "lr" and type(value) is float and key in self._options:
            self._set(key, value, setter)
            self._seen[key] = value
            return True
        if key not in self._seen or key in STRUCTURE:
            return key == CLAIMS and key in self._seen and value == self._listed
        for name, new in self._translate.spell(key, value).items() if key in self._counted else ():
            old = self._options.get(name)
            if new is None or (name != key and name in self._counted):
                return False
            if type(new) is not type(old) or new != old:
                if not _only_rescales(name, old, new):
                    return False
                self._set(name, new, setter)
        self._seen[key] = self._remembered(key, value)
        return True

    def _set(self, name: str, value: float, setter: Setter) -> None:
        for variant, fixed in self._variants.items():
            if name not in fixed:
                setter(variant.encode(), name.encode(), value)
        self._options[name] = value


class Steering:
    """For groups that the engine has just taken."""

    def __init__(self, live: EngineGroups, groups: ParamGroups, translate: Translator) -> None:
        self._engine = live.engine
        self._watches = [
            _Watch(live, index, group, translate.of(group)) for index, group in enumerate(groups)
        ]

    def follow(self, groups: ParamGroups) -> bool:
        """Hands changed numbers to the engine. False if more has changed, or one was refused."""
        try:
            with self._engine.setter() as setter:
                return len(groups) == len(self._watches) and all(
                    map(_Watch.follow, self._watches, groups, repeat(setter))
                )
        except InvalidError:  # two bounds, say, may have to move together
            return False
