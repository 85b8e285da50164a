"""What a steady step does for the state: it notices any change, and shows the new counts."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from operator import attrgetter, is_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _c
from .._engine import Engine
from ._member import Member
from ._narrow import Content, NarrowTensor
from ._placement import local_of
from ._private import address_guard, guard, versions
from ._state import (
    AVERAGE_START,
    CLIP_KEYS,
    NUMBERS,
    State,
)


class Progress:
    """Keeps the members' cells equal to the engine's counts and scalars."""

    def __init__(self, engine: Engine, members: Sequence[Member]) -> None:
        self._engine = engine
        self._table = table = np.zeros(len(members), np.dtype(_c.Progress))
        self.address: int = table.ctypes.data
        self.steps: NDArray[np.uint64] = table["steps"]
        starts, idle_steps = (table[name].view(np.int64) for name in (AVERAGE_START, "idle_steps"))
        has_average = any(AVERAGE_START in member.keys for member in members)
        has_scalars = any(member.group.rule.scalars for member in members)
        clips = any(CLIP_KEYS[0] in member.keys for member in members)
        self._copies: list[Callable[[], object]] = []
        self._shown: list[NDArray[np.float32]] = []
        self._fetched: list[NDArray[np.float32]] = []

        def run_of(index: int) -> tuple[int, int]:
            return id(members[index].cells.block), members[index].cells.row - index

        # Members that joined together have neighbouring rows, which one assignment serves.
        for _, run in groupby(range(len(members)), run_of):
            indices = list(run)
            part, (block, row) = slice(indices[0], indices[-1] + 1), members[indices[0]].cells
            cells = block[:, row : row + len(indices)]
            self._shown.append(cells[0])
            self._fetched.append(cells[1])
            self._copies.append(partial(np.copyto, cells[..., 0], self.steps[part]))
            if has_average:
                difference = partial(np.subtract, starts[part], idle_steps[part], cells[..., 1])
                self._copies.append(difference)
            for key in CLIP_KEYS if clips else ():
                column = cells[..., NUMBERS.index(key)]
                self._copies.append(partial(np.copyto, column, table[key][part]))
            if has_scalars:
                scalars = cells[..., len(NUMBERS) :]
                self._copies.append(partial(np.copyto, scalars, table["scalars"][part]))
        self.fetch()

    def fetch(self) -> None:
        self._engine.progress(self._table)
        self.show()

    def show(self) -> None:
        """For when a step has filled in the table at `address`."""
        for copy in self._copies:
            copy()

    def is_unedited(self) -> bool:
        return list(map(np.ndarray.tobytes, self._shown)) == list(
            map(np.ndarray.tobytes, self._fetched)
        )


def _are_same(found: Any, expected: Sequence[object]) -> bool:
    return all(map(is_, found, expected))


def _sources_of(contents: Sequence[Content]) -> Iterator[object]:
    return chain.from_iterable(map(attrgetter("source", "edited"), contents))


class Watch:
    """Tells whether the state is as the engine last saw it, with no bytecode for an entry."""

    def __init__(self, state: State, members: Sequence[Member], progress: Progress) -> None:
        self.progress = progress
        self._state, self._size = state, len(state)
        self._top = [*state, *state.values()]
        self._keys = list(chain.from_iterable(member.keys for member in members))
        entries = [state.get(member.param, {}) for member in members]
        self._entries = [e for e, member in zip(entries, members, strict=True) for _ in member.keys]
        self._dicts = [state, *entries]
        self._are_untouched = versions(self._dicts)
        self._values = list(map(dict.get, self._entries, self._keys))
        tensors = [local_of(value) for value in self._values if value is not None]
        plain = [each for each in tensors if not isinstance(each, NarrowTensor)]
        self._are_unmoved = address_guard(plain)
        # These can be transposed where they lie, which changes what each of their elements means.
        matrices = [each for each in plain if each.ndim > 1]
        self._are_unturned = partial(guard(matrices), *matrices)
        self._contents = [each.content for each in tensors if isinstance(each, NarrowTensor)]
        self._sources = list(_sources_of(self._contents))
        # As in PyTorch, a key joins the entry with the first step that gives it a value.
        self.incomplete = [
            (index, member, progress.steps[index])
            for index, member in enumerate(members)
            if len(member.windows) < len(member.keys)
        ]

    def completed(self) -> list[Member]:
        """The members that lack keys, and have stepped since this was made."""
        steps = self.progress.steps
        return [member for index, member, before in self.incomplete if steps[index] != before]

    def _has_the_same_values(self, state: State) -> bool:
        """Other keys may have changed, as the stash does."""
        are_untouched = versions(self._dicts)
        if are_same := (
            len(state) == self._size
            and _are_same([*state, *state.values()], self._top)
            and _are_same(map(dict.get, self._entries, self._keys), self._values)
        ):
            self._are_untouched = are_untouched
        return are_same

    def holds(self, state: State) -> bool:
        return (
            state is self._state
            and (self._are_untouched() or self._has_the_same_values(state))
            and self._are_unmoved()
            and self._are_unturned()
            and (not self._contents or _are_same(_sources_of(self._contents), self._sources))
            and self.progress.is_unedited()
        )
