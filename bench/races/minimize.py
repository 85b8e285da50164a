"""talweg.minimize beside SciPy, each with its default settings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

import talweg

from . import Entry, race, workload

Objective = Callable[[Any], tuple[float, Any]]


def chain(unknowns: int) -> Objective:
    """Masses on stiffening springs, each tied to the next. The least energy is 0, at rest."""
    rest, stiffness = np.sin(np.arange(unknowns)), np.geomspace(1, 100, unknowns)

    def energy_and_gradient(x: Any) -> tuple[float, Any]:
        shift = x - rest
        stretch = np.diff(shift)
        gradient = stiffness * shift + 4 * shift**2 * shift
        gradient[1:] += stretch
        gradient[:-1] -= stretch
        return np.sum(shift**2 * (stiffness / 2 + shift**2)) + np.sum(stretch**2) / 2, gradient

    return energy_and_gradient


def lbfgs(unknowns: int) -> list[Entry]:
    objective, start = chain(unknowns), np.full(unknowns, 2.0)

    def check(*results: Any) -> None:
        for result in results:
            assert result.success and objective(result.x)[0] < 1e-6, result

    return race(
        check,
        talweg=lambda: talweg.minimize(objective, start, jac=True, method="lbfgs"),
        scipy=lambda: scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B"),
    )


@workload("L-BFGS on 5 unknowns", scipy=0.8)
def small() -> list[Entry]:
    return lbfgs(5)


@workload("L-BFGS on 3,000 unknowns", scipy=1.5)
def medium() -> list[Entry]:
    return lbfgs(3000)
