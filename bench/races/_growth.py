"""How the time of each public call grows with ten times the tensors, groups, rows or steps."""

import gc
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from figures import digits, duration, table

from ._race import Entry, at_most, entry

MOST_GROWTH = 12
ROUNDS = 5
COLUMNS = 8
FIRST_STEP = 1 - 1e-5 - 1e-3  # where AdamW's defaults take a weight of 1 with a positive gradient


class Size(NamedTuple):
    tensors: int = 4
    groups: int = 1
    rows: int = 8  # of each tensor, which has COLUMNS values in a row
    steps: int = 3


# A tour goes through a front end's calls, and yields the name of each when it has made it. It
# yields "" after work that is not to be timed. It gets a size, and the path for a file.
Tour = Callable[[Size, Path], Iterator[str]]
Axes = Mapping[str, Callable[[int], Size]]

AXES: dict[str, Callable[[int], Size]] = {
    "tensors": lambda scale: Size(tensors=50 * scale),
    "groups": lambda scale: Size(tensors=20 * scale, groups=20 * scale),
    "rows": lambda scale: Size(rows=500 * scale),
    "steps": lambda scale: Size(steps=20 * scale),
}


def time_tour(tour: Tour, size: Size) -> dict[str, float]:
    """As in timeit, the collector is off: a whole collection would fall on one call by chance."""
    gc.collect()
    seconds = {}
    with TemporaryDirectory() as folder, ExitStack() as stack:
        gc.disable()
        stack.callback(gc.enable)
        start = time.perf_counter()
        for call in tour(size, Path(folder, "run")):
            seconds[call] = time.perf_counter() - start
            start = time.perf_counter()
    seconds.pop("", None)
    return seconds


def least_times(runs: list[tuple[Tour, Size]]) -> list[dict[str, float]]:
    """Each call's least time over the rounds. The first of them also compiles the kernels."""
    rounds = [[time_tour(*run) for run in runs] for _ in range(ROUNDS)]
    return [
        {call: min(seconds[call] for seconds in repeats) for call in repeats[0]}
        for repeats in zip(*rounds, strict=True)
    ]


def growth(ours: Tour, peer: Tour | None = None, axes: Axes = AXES) -> list[Entry]:
    """Times a tour at two sizes along each axis. The peer's tour may lack some calls.

    The table shows each call on the axis where it grows most.
    """
    worst: dict[str, tuple[float, list[str]]] = {}
    totals = [0.0, 0.0]
    for axis, size_at in axes.items():
        runs = [(tour, size_at(scale)) for tour in (ours, peer) if tour for scale in (1, 10)]
        small, large, *peers = least_times(runs)
        totals = [totals[0] + sum(small.values()), totals[1] + sum(large.values())]
        for call in small:
            factor = large[call] / small[call]
            row = [f"`{call}`", axis, duration(small[call]), duration(large[call]), digits(factor)]
            for mine, theirs in zip((small, large), peers or ({}, {}), strict=True):
                row.append(digits(theirs[call] / mine[call]) + "x" if call in theirs else "")
            worst[call] = max(worst.get(call, (0, [])), (factor, row))
    factor, (call, axis, *_) = max(worst.values())
    heading = (
        "Call | Grows most with | Small | Ten times | Growth | Peer / Talweg, small | Ten times"
    )
    details = {
        "limits": [at_most(f"the growth of {call} with {axis}", factor, MOST_GROWTH)],
        "table": table(heading, "--- | ---" + " | --:" * 5, [row for _, row in worst.values()]),
    }
    return [
        entry("talweg", totals[:1], totals[:1], **details),
        entry("tenfold", totals[1:], totals[:1]),
    ]
