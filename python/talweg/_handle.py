"""The life of a C object among threads, forks, Ctrl-C and the garbage collector."""

import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ._errors import DeviceError, InvalidError

_driver_process: int | None = None


def claim_driver() -> None:
    """Refuses OpenCL in a fork of the process that started it, where its threads are gone."""
    global _driver_process
    _driver_process = _driver_process or os.getpid()
    if _driver_process != os.getpid():
        raise DeviceError(
            "OpenCL was started before this process forked, and would hang here; use Talweg in the "
            'parent only, or start processes with "spawn"'
        )


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back until the block ends, for a change that takes several calls."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    arrived: list[Any] = []
    signal.signal(signal.SIGINT, lambda *signalled: arrived.append(signalled))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(*arrived.pop())


def _release(
    destroy: Callable[[int], None], pointer: int, lock: AbstractContextManager[bool], *_: object
) -> None:
    if _driver_process == os.getpid():
        with lock:
            destroy(pointer)


class Handle:
    """Owns a pointer. `with handle as pointer:` keeps it alive, and other threads out."""

    def __init__(self, what: str, pointer: int, destroy: Callable[[int], None]) -> None:
        self._what = what
        self._pointer = pointer
        self._lock = threading.RLock()
        self.needs: list[object] = []  # what the C object calls, even as it is destroyed
        self._finalizer = weakref.finalize(self, _release, destroy, pointer, self._lock, self.needs)

    def close(self) -> None:
        """Lets a block in another thread finish first. A fork has no such thread to wait for."""
        with self._lock if _driver_process == os.getpid() else nullcontext():
            self._finalizer()

    def leave_open_at_exit(self) -> None:
        self._finalizer.atexit = False

    def __enter__(self) -> int:
        if _driver_process != os.getpid():
            claim_driver()
        self._lock.acquire()
        if not self._finalizer.alive:
            self._lock.release()
            raise InvalidError(f"the {self._what} is closed")
        return self._pointer

    def __exit__(self, *_: object) -> None:
        self._lock.release()
