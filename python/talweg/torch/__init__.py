"""Drop-in replacements for the optimizers of torch.optim: `talweg.torch.AdamW(params, lr=3e-4)`.

Each class takes its options, defaults and help from its row in the library's rule table.
"""

from . import _classes
from ._classes import *  # noqa: F403
from ._lbfgs import LBFGS
from ._muon import muon_groups
from ._narrow import NarrowTensor, widen
from ._optimizer import Optimizer

__all__ = ["LBFGS", "NarrowTensor", "Optimizer", "muon_groups", "widen"]
__all__ += _classes.__all__
