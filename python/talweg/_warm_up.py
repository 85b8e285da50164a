"""Builds an optimizer's programs in the background, while Python gets to its first step."""

import threading
import weakref
from contextlib import suppress

from ._device import Device
from ._engine import Engine
from ._errors import Error

_started: weakref.WeakSet[Device] = weakref.WeakSet()


def _build_programs(engine: Engine) -> None:
    """It takes no step: PoCL would run the linker, and abort if `os.wait` reaped that process."""
    with suppress(Error):  # the real optimizer will report what is wrong
        engine.add_tensor("warm-up", (2, 2), "default", promised=True)
        engine.allocate()
    engine.handle.close()


def warm_up(device: Device, spec: str) -> None:
    """Once for each device, builds the programs that `spec` needs for fp32 tensors in host memory.

    Other tensors gain too, since PoCL spends half a second of its first build on loading a library.
    """
    if device in _started or not device.shares_memory:
        return
    _started.add(device)
    # Freeing that library takes a tenth of a second. Each optimizer still waits for its own work.
    device._handle.leave_open_at_exit()
    # A process that exits during a build can crash, so the thread is no daemon.
    thread = threading.Thread(
        target=_build_programs, args=[Engine(device, spec)], name="talweg-warm-up", daemon=False
    )
    with suppress(RuntimeError):  # the system has no thread to give
        thread.start()
