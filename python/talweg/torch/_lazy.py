"""An entry of `optimizer.state` whose count can be read without fetching the rest."""

import copy
import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Protocol


class Source(Protocol):
    def count(self, param: Any) -> Any: ...
    def fetch(self, param: Any) -> None: ...


class LazyEntry(dict[str, Any]):
    """Any use but that of "step" has its source fill it. From then on it is an ordinary dict."""

    source: Source | None = None
    param: Any = None

    def _fill(self) -> None:
        if self.source:
            self.source.fetch(self.param)

    def __getitem__(self, key: str) -> Any:
        if self.source and key == "step":
            return self.source.count(self.param)
        self._fill()
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        if key != "step":
            self._fill()
        return bool(self.source) or super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __bool__(self) -> bool:
        return bool(self.source) or len(self) > 0

    def __copy__(self) -> dict[str, Any]:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        return copy.deepcopy(self.copy(), memo)

    def __reduce__(self) -> Any:
        """torch.load takes no call of `dict` itself."""
        return OrderedDict, (), None, None, iter(self.items())


def _filling(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def filled(*args: Any, **kwargs: Any) -> Any:
        for entry in args:
            if isinstance(entry, LazyEntry):
                entry._fill()
        return method(*args, **kwargs)

    return filled


_SPECIAL = "setitem delitem iter reversed len repr eq ne or ror ior"
_ORDINARY = "keys values items copy pop popitem setdefault update clear"
for _name in (*(f"__{name}__" for name in _SPECIAL.split()), *_ORDINARY.split()):
    setattr(LazyEntry, _name, _filling(getattr(dict, _name)))
