"""The workloads that run in Python, each a call of Talweg's beside what a user would call instead.

A module without a leading underscore is a family, and its workloads are named after it:
`small` in minimize.py is minimize-small. docs/benchmark.md shows how to add one.
"""

from ._catalogue import Workload, find_workloads, matches, workload
from ._race import Call, Entry, agree, at_most, entry, race

__all__ = [
    "Call",
    "Entry",
    "Workload",
    "agree",
    "at_most",
    "entry",
    "find_workloads",
    "matches",
    "race",
    "workload",
]
