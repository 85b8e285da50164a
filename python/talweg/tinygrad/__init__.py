"""Drop-in replacements for the optimizers of tinygrad.nn.optim: `talweg.tinygrad.AdamW(params)`.

They work on tinygrad's own OpenCL buffers and queue, so the model must be on its CL device.
"""

from . import _version  # noqa: F401  (first, since the others need names that come and go)

# isort: split
from tinygrad.nn.optim import OptimizerGroup

from ._classes import (
    ADOPT,
    ASGD,
    LAMB,
    LARS,
    NAG,
    SGD,
    SGDM,
    SOAP,
    AdaBelief,
    Adadelta,
    Adafactor,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    AdEMAMix,
    AMSGrad,
    Lion,
    Muon,
    NAdam,
    NorMuon,
    Prodigy,
    RAdam,
    RMSprop,
    Rprop,
    ScheduleFreeAdamW,
    ScheduleFreeSGD,
)
from ._optimizer import Optimizer

# fmt: off
__all__ = [
    "ADOPT", "ASGD", "LAMB", "LARS", "NAG", "SGD", "SGDM", "SOAP", "AMSGrad", "AdEMAMix",
    "AdaBelief", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Lion", "Muon",
    "NAdam", "NorMuon", "Optimizer", "OptimizerGroup", "Prodigy", "RAdam", "RMSprop", "Rprop",
    "ScheduleFreeAdamW", "ScheduleFreeSGD",
]
