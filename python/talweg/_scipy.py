"""What `minimize` returns where SciPy is installed. SciPy is slow to import, so this is late."""

from typing import Any

import scipy.optimize

from . import _minimize
from ._arrays import Array

OptimizeWarning: type[Warning] = scipy.optimize.OptimizeWarning


class OptimizeResult(scipy.optimize.OptimizeResult, _minimize.OptimizeResult):
    """Both SciPy's and talweg.OptimizeResult."""


class InverseHessian(scipy.optimize.LbfgsInvHessProduct):
    """SciPy's default method gives a matrix and ours this, so NumPy can take it for one."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.todense()
