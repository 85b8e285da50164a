"""`optimizer.state`, which behaves as PyTorch's dict although the values live on the device."""

from collections import defaultdict
from collections.abc import Iterator, MutableMapping
from typing import Any

from ._runner import Runner


class State(MutableMapping[Any, Any]):
    """An entry is fetched from the device when asked for, and the next step takes it back with
    whatever was changed in it."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self._keeper = runner, runner.keeper

    def __getitem__(self, key: Any) -> Any:
        return self._keeper.hand_out(key)

    def __setitem__(self, key: Any, entry: Any) -> None:
        self._keeper.replace(key, entry)

    def __delitem__(self, key: Any) -> None:
        self._keeper.remove(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keeper.entries

    def get(self, key: Any, default: Any = None) -> Any:
        return self._keeper.hand_out(key) if key in self else default

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Any, *default: Any) -> Any:
        return default[0] if default and key not in self else super().pop(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._keeper.entries))

    def __len__(self) -> int:
        return len(self._keeper.entries)

    def copy(self) -> defaultdict[Any, Any]:
        return defaultdict(dict, self)

    def __reduce__(self) -> Any:
        return self.copy().__reduce__()

    def __repr__(self) -> str:
        return repr(self.copy())
