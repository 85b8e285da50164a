"""Choosing an OpenCL device."""

from __future__ import annotations

import copy
import ctypes
import functools
from typing import TYPE_CHECKING, TypeAlias

from . import _c
from ._c import lib
from ._custom import CustomRule
from ._errors import InvalidError, warn
from ._handle import Handle, claim_driver

if TYPE_CHECKING:
    import pyopencl

Selector: TypeAlias = "str | int | pyopencl.CommandQueue | None"
DeviceLike: TypeAlias = "Device | Selector"


def devices() -> list[str]:
    """Returns a description of each OpenCL device, in the order of their indices.

    It warns of a GPU that is installed but has no OpenCL driver, and says what to do.

    Raises:
        NoDeviceError: There is no device.
    """
    claim_driver()
    description = ctypes.create_string_buffer(1024)
    count = _c.output(_c.size, lib.talweg_device_count)
    lib.talweg_device_advice(description, len(description))
    if description.value:
        warn(description.value.decode(), UserWarning)

    def describe(index: int) -> str:
        lib.talweg_device_describe(description, len(description), index)
        return description.value.decode(errors="replace")

    return [describe(index) for index in range(count)]


class Device:
    """An open OpenCL device, which optimizers can share.

    Args:
        selector: "gpu", "cpu", an index, part of a name, or an in-order PyOpenCL queue. None takes
            the environment variable TALWEG_DEVICE if it is set, else the best GPU, else a CPU.
            "host" is like None, but prefers a CPU and then a built-in GPU.

    Attributes:
        name: The device's name.
        shares_memory: Whether it works on the host's own memory.

    Raises:
        NoDeviceError: No device matches.
    """

    def __init__(self, selector: Selector = None) -> None:
        claim_driver()
        if selector is None or isinstance(selector, str | int):
            text = None if selector is None else str(selector)
            self._own(_c.output(_c.pointer, lib.talweg_device_open, _c.encode(text)))
            self._selector = text
        elif type(selector).__name__ == "CommandQueue":
            self._join(selector.int_ptr)
        else:
            raise TypeError(
                f'{selector!r} names no OpenCL device; give "gpu", "cpu", an index, part of a '
                "name or a pyopencl.CommandQueue"
            )

    @classmethod
    def from_queue(cls, queue: int) -> Device:
        """Returns the device behind a `cl_command_queue`, which is retained and gets all work.

        Raises:
            InvalidError: `queue` is not an integer, or the queue is out-of-order.
        """
        if not isinstance(queue, int):
            raise InvalidError(f"the queue is {queue!r}; give its cl_command_queue as an int")
        claim_driver()
        device = cls.__new__(cls)
        device._join(queue)
        return device

    def _join(self, queue: int) -> None:
        self._own(_c.output(_c.pointer, lib.talweg_device_from_queue, queue))
        self._selector = self.name

    def _own(self, pointer: int) -> None:
        self._handle = Handle("device", pointer, lib.talweg_device_close)
        self.name: str = lib.talweg_device_name(pointer).decode(errors="replace")
        self.shares_memory: bool = lib.talweg_device_shares_memory(pointer)
        self._custom_rules: dict[str, CustomRule] = {}

    @functools.cached_property
    def queue(self) -> int:
        """Its `cl_command_queue`, as an integer. It is not retained for you."""
        with self._handle as device:
            return int(lib.talweg_device_queue(device))

    def _learn(self, rule: CustomRule) -> None:
        """Optimizers share a device, and another may have given the rule's name to its own."""
        if self._custom_rules.get(rule.name) != rule:
            with self._handle as device:
                lib.talweg_register_rule(device, ctypes.byref(rule._row()))
            self._custom_rules[rule.name] = copy.deepcopy(rule)

    def tune(self, tuning: str) -> None:
        """Sets how the kernels of later optimizers walk through memory, as in "gpu vectors=8"."""
        with self._handle as device:
            lib.talweg_device_tune(device, _c.encode(tuning))

    def close(self) -> None:
        """Releases the device. Its optimizers keep working."""
        self._handle.close()

    def __repr__(self) -> str:
        return f"Device({self.name!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return as_device, (self._selector,)


# A device holds its compiled kernels, so those who name the same one share it.
_open_shared = functools.lru_cache(maxsize=8)(Device)


def as_device(device: DeviceLike) -> Device:
    return device if isinstance(device, Device) else _open_shared(device)


def for_host(device: DeviceLike) -> Device:
    """The device for arrays in host memory, which a card would move over its bus at each step."""
    return as_device("host" if device is None else device)
