"""Where the truth about each parameter's state lies: on the device, or in an entry on the host."""

import copy
import sys
import weakref
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from .._errors import InvalidError
from . import _entries as entries
from ._entries import POINTS, Entry
from ._lazy import LazyEntry
from ._member import Member
from ._narrow import NarrowTensor
from ._sharding import local_of


def _references(holder: Mapping[Any, Any], key: Any) -> int:
    return sys.getrefcount(holder[key])


_UNSHARED = _references({0: object()}, 0)


def _has_aliases(tensor: torch.Tensor) -> bool:
    """Whether a view, detach() or numpy() shows its values too."""
    local = local_of(tensor)
    if isinstance(local, NarrowTensor):
        return _references(vars(local), "_content") > _UNSHARED
    if type(local) is not torch.Tensor or local.layout is not torch.strided:
        return False
    storage = local.untyped_storage()  # which is a user of the memory itself
    return bool(torch._C._storage_Use_Count(storage._cdata) > 2)


class Keeper:
    """An entry is fetched when it is asked for, and the engine takes it back with its changes."""

    def __init__(self) -> None:
        self.entries: dict[Any, Any] = {}  # by parameter, with whatever else the user keeps there
        self.members: dict[torch.Tensor, Member] = {}
        # The members whose entry is whole, and is the truth until the engine next changes.
        self.fetched: dict[torch.Tensor, Member] = {}
        self.swapped = False  # the parameters hold their average
        self._recounted: set[torch.Tensor] = set()  # their entry is from another point of the run
        self._saved: set[torch.Tensor] = set()  # their entry is part of a state_dict
        # What the user has been given of members that are not fetched.
        self._lazy = weakref.WeakValueDictionary[int, LazyEntry]()
        self._counts: dict[torch.Tensor, torch.Tensor] = {}
        self._saving = self._closed = False

    def param_entries(self) -> list[Entry]:
        pairs = self.entries.items()
        return [entry for key, entry in pairs if torch.is_tensor(key) and isinstance(entry, dict)]

    def oldest(self) -> int:
        """The most steps that an entry on the host has taken."""
        return max(map(entries.steps_of, self.param_entries()), default=0)

    def check_open(self) -> None:
        if self._closed:
            raise InvalidError("the optimizer is closed")

    # For the user

    def count(self, param: torch.Tensor) -> torch.Tensor:
        if param not in self._counts:
            self._counts[param] = entries.count_of(self.members[param].steps())
        return self._counts[param]

    def fetch(self, param: Any) -> None:
        entry = self.entries.setdefault(param, {})
        if param not in self.members or param in self.fetched:
            return
        with torch.inference_mode(False), torch.no_grad():  # or its tensors could not be edited
            entry.update(entries.read(self.members[param], param, entry))
        entry["step"] = self._counts.pop(param, entry["step"])
        if (lazy := self._lazy.pop(id(param), None)) is not None:
            lazy.source = lazy.param = None
            lazy.update(entry)
            self.entries[param] = lazy
        self.fetched[param] = self.members[param]

    def _is_held(self, param: torch.Tensor) -> bool:
        """Whether the user still has the entry, a tensor's memory, or the dict of all entries."""
        return (
            _references(vars(self), "entries") > _UNSHARED
            or _references(self.entries, param) > _UNSHARED
            or any(
                _references(self.entries[param], key) > _UNSHARED
                or _has_aliases(self.entries[param][key])
                for key in self.entries[param]
                if torch.is_tensor(self.entries[param][key])
            )
        )

    def hand_out(self, key: Any) -> Any:
        """An entry that the user holds follows the steps. One in a state_dict stays as it was."""
        self.check_open()
        if not self._saving and key in self.members and key not in self.fetched:
            lazy = self._lazy.setdefault(id(key), LazyEntry())
            lazy.source, lazy.param = self, key
            return lazy
        self.fetch(key)
        if not torch.is_tensor(key) or not isinstance(self.entries[key], dict):
            return self.entries[key]
        if self._saving and key not in self._saved:
            if self._is_held(key):
                return copy.deepcopy(self.entries[key])
            self._saved.add(key)
            self.entries[key] = copy.copy(self.entries[key])  # which is never lazy
        elif not self._saving and key in self._saved:
            if self._is_held(key):
                return self.edit(key)
            self._saved.remove(key)
        return self.entries[key]

    @contextmanager
    def saving(self) -> Iterator[None]:
        self._saving = True
        try:
            yield
        finally:
            self._saving = False

    def _let_go(self, key: Any) -> None:
        """The device's state for it no longer counts. An entry that the user holds keeps that."""
        if id(key) in self._lazy:
            self.fetch(key)
        if key in self.members:
            self.fetched[key] = self.members[key]
        self._counts.pop(key, None)
        self._saved.discard(key)
        self._recounted.discard(key)

    def replace(self, key: Any, entry: Any) -> None:
        self.check_open()
        self._let_go(key)
        if key in self.members and entries.steps_of(entry) not in (0, self.members[key].steps()):
            self._recounted.add(key)
        self.entries[key] = entry

    def remove(self, key: Any) -> None:
        self._let_go(key)
        del self.entries[key]

    def edit(self, param: torch.Tensor) -> Entry:
        """The entry to change, which is not one that a state_dict has."""
        if param in self._saved:
            self._saved.remove(param)
            self.entries[param] = copy.deepcopy(self.entries[param])
        entry: Entry = self.entries[param]
        return entry

    # For the engine

    def admit(self, param: torch.Tensor, member: Member) -> None:
        self.members[param] = self.fetched[param] = member

    def fetch_edited_counts(self) -> None:
        for param, count in list(self._counts.items()):
            if count.item() != self.members[param].steps():
                self.fetch(param)

    def all_recounted(self) -> bool:
        return bool(self.members) and len(self._recounted) == len(self.members)

    def needs_new_engine(self) -> bool:
        """Only a new one can start afresh the state that the user has removed."""
        return any(
            member.undamped_at is not None
            or any(
                self.entries.get(param, {}).get(key) is None for key in ("step", *member.roles())
            )
            for param, member in self.fetched.items()
        )

    def write(self, new: Container[torch.Tensor]) -> None:
        """Gives the engine the fetched entries."""
        for param, member in self.fetched.items():
            if entry := self.entries.setdefault(param, {}):
                if param not in new and param not in self._recounted:
                    entry = entries.keep_edited_points(member, param, entry)
                entries.write(member, param, entry)
        self._recounted.clear()
        self.swapped = any(entries.is_swapped(self.entries[param]) for param in self.members)

    def _release(self, param: torch.Tensor) -> None:
        """The old dict may be part of a state_dict, so it keeps its values."""
        self.entries[param] = entries.remainder(
            self.entries[param], self.fetched.pop(param).roles()
        )
        self._saved.discard(param)

    def settle(self) -> None:
        """Brings what the user holds up to date with the engine, and lets the rest go."""
        for param, member in list(self.fetched.items()):
            if param not in self._saved and self._is_held(param):
                entries.refresh(
                    self.entries[param], entries.read(member, param, self.entries[param])
                )
            else:
                self._release(param)
        for param in list(self._counts):
            if _references(self._counts, param) > _UNSHARED:
                self._counts[param].data = entries.count_of(self.members[param].steps())
            else:
                del self._counts[param]

    def take_loaded(self) -> None:
        """Keeps a copy of those loaded entries that the engine cannot take over yet."""
        for param, member in self.members.items():
            # Points without their weights wait for the next step, since the model may be loaded
            # later. Those of a swapped entry wait for train(), which compares them.
            entry = self.entries[param]
            if POINTS.isdisjoint(entry) or (
                entries.has_weights(entry) and not entries.is_swapped(entry)
            ):
                self._release(param)
            self.entries[param] = entries.on_host(self.entries[param], member.roles())
        self.entries = {key: copy.deepcopy(rest) for key, rest in self.entries.items()}

    def dismiss_all(self) -> None:
        """Moves all state into the entries."""
        for param in self.members:
            if param not in self.fetched:  # or an entry that the user has removed would come back
                self.fetch(param)
        self.members, self.fetched, self._recounted = {}, {}, set()

    def close(self) -> None:
        for lazy in list(self._lazy.values()):
            self.fetch(lazy.param)
        self._closed = True
        self.members, self.fetched, self._counts = {}, {}, {}
