"""Giving each of PoCL's threads a core. Left alone, two often share one, and halve its speed."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

PIN = "POCL_AFFINITY"
_CHOSEN_BY_USER = re.compile(r"POCL_.*(AFFINITY|THREAD|CU_COUNT)")


def _has_every_core() -> bool:
    """PoCL pins its nth thread to the nth core, and aborts if the process may not use that."""
    every = set(range(os.cpu_count() or 0))
    return hasattr(os, "sched_getaffinity") and os.sched_getaffinity(0) == every


@contextmanager
def pinning_threads() -> Iterator[None]:
    """For a call that may start the drivers. Child processes are left to decide for themselves."""
    pins = _has_every_core() and not any(map(_CHOSEN_BY_USER.match, os.environ))
    if pins:
        os.environ[PIN] = "1"
    try:
        yield
    finally:
        if pins:
            os.environ.pop(PIN, None)
