"""What the C library's statuses and messages become."""

import re
import sys
import warnings
from types import FrameType


class Error(Exception):
    """The base of Talweg's exceptions. They carry the C library's message."""


class InvalidError(Error, ValueError):
    """An argument, a spec or the order of calls is wrong."""


class NoDeviceError(Error, RuntimeError):
    """There is no OpenCL platform, or no device that fits the selector."""


class NoMemoryError(Error, MemoryError):
    """The host or the device is out of memory."""


class DeviceError(Error, RuntimeError):
    """The OpenCL driver failed a call."""


class CompileError(Error, RuntimeError):
    """A kernel did not compile."""


class FileError(Error, OSError):
    """The system could not read or write."""


class BadFileError(Error, ValueError):
    """A file is damaged, or does not fit the optimizer."""


class HeldBackWarning(RuntimeWarning):
    """A NaN, an infinity or a row index out of range kept a step from updating some elements.

    It also tells of a step that clip_norm had to skip.
    """


class StalledWarning(RuntimeWarning):
    """100 steps in a row were skipped, or came after the learning rate's schedule reached 0."""


# The advice in the library's messages, and what it is in Python. Each pattern spans several words,
# so that a name or a path of the user's is left alone.
ADVICE = {
    r"talweg_set or talweg_configure": "set()",
    r"call talweg_swap_out_average first": "leave averaged() first",
    r"talweg_ascend has moved the parameters; call talweg_step": "ascend() has moved them; step",
    r", which talweg_checkpoint_shape reads": "",
    r"norms; give monitor=true": "norms; give monitor=True",
    r"ask for a partial load": "give partial=True",
    r"\b(with|use|call|or) talweg_(add_group|export|load|load_weights|save)\b": r"\1 \2()",
}

# A warning is never the fault of a line in these.
WRAPPERS = ("talweg", "torch", "tinygrad", "contextlib", "weakref")


def in_python_terms(message: str) -> str:
    for pattern, advice in ADVICE.items():
        message = re.sub(pattern, advice, message)
    return message


def warn(message: str, category: type[Warning]) -> None:
    """Warns at the user's line, past our frames and the frameworks'."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in WRAPPERS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
