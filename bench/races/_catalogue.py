"""Declaring the workloads, and finding them by name."""

import importlib
import pkgutil
import re
import sys
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ._race import Entry

Run = Callable[[], list[Entry]]


class Workload(NamedTuple):
    name: str
    about: str
    run: Run
    goals: dict[str, float]  # for some contenders, the least that their time over Talweg's may be


_families: dict[str, list[Workload]] = {}


def workload(about: str, name: str = "", **goals: float) -> Callable[[Run], Run]:
    """Declares a function as a workload of its module's family, by default under its own name.

    The function returns what `race` does. `scipy=1.5` sets the target that the contender "scipy"
    takes at least 1.5 times as long as Talweg.
    """

    def declare(run: Run) -> Run:
        family = run.__module__.rpartition(".")[2]
        full_name = f"{family}-{name or run.__name__}".replace("_", "-")
        _families.setdefault(family, []).append(Workload(full_name, about, run, goals))
        return run

    return declare


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern.lower()) for pattern in patterns)


def _may_match(family: str, pattern: str) -> bool:
    start = re.split(r"[*?[]", pattern.lower())[0]
    prefix = f"{family}-".replace("_", "-")
    return start.startswith(prefix) or prefix.startswith(start)


def find_workloads(patterns: list[str]) -> list[Workload]:
    """Imports only the families that a pattern may match, since PyTorch takes seconds to load.

    A family that needs a missing package is left out, with a note.
    """
    found = []
    for _, family, _ in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if family.startswith("_") or not any(_may_match(family, text) for text in patterns):
            continue
        try:
            importlib.import_module(f"{__package__}.{family}")
        except ModuleNotFoundError as error:
            print(f"note: {family}-* is left out ({error})", file=sys.stderr)
            continue
        found += [each for each in _families[family] if matches(each.name, patterns)]
    return found
