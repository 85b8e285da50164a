"""Fused optimizers on OpenCL devices, for arrays on the host or the device.

See also `talweg.torch` and `talweg.tinygrad`.
"""

from ._arrays import DeviceArray
from ._c import NEW_ROW
from ._c import lib as _lib
from ._custom import CustomOption, CustomRule, Slot
from ._device import Device, devices
from ._engine import Stats, TensorStats, Unmatched
from ._errors import (
    BadFileError,
    CompileError,
    DeviceError,
    Error,
    FileError,
    HeldBackWarning,
    InvalidError,
    NoDeviceError,
    NoMemoryError,
    StalledWarning,
)
from ._fit import CustomModel, FitOutcome, FitResult, fit
from ._least_squares import least_squares
from ._minimize import OptimizeResult, minimize, scipy_method
from ._optimizer import Optimizer
from ._placement import Rows
from ._rules import Option, Rule, rules

__version__: str = _lib.talweg_version().decode()

__all__ = [
    "NEW_ROW",
    "BadFileError",
    "CompileError",
    "CustomModel",
    "CustomOption",
    "CustomRule",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Error",
    "FileError",
    "FitOutcome",
    "FitResult",
    "HeldBackWarning",
    "InvalidError",
    "NoDeviceError",
    "NoMemoryError",
    "OptimizeResult",
    "Optimizer",
    "Option",
    "Rows",
    "Rule",
    "Slot",
    "StalledWarning",
    "Stats",
    "TensorStats",
    "Unmatched",
    "devices",
    "fit",
    "least_squares",
    "minimize",
    "rules",
    "scipy_method",
]
