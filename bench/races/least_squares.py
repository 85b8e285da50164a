"""talweg.least_squares beside SciPy's, each with its default settings and the exact Jacobian."""

from typing import Any

import numpy as np
import scipy.optimize

import talweg

from . import Entry, race, workload


def peaks(count: int, points: int) -> list[Entry]:
    """A noisy spectrum of Lorentzian peaks, each with a height, a place and a width."""
    t = np.linspace(0, count, points)[:, None]
    truth = np.concatenate([2 + np.sin(np.arange(count)), np.arange(count) + 0.5, [0.2] * count])

    def model(p: Any) -> Any:
        heights, places, widths = p.reshape(3, count)
        return 1 / (1 + ((t - places) / widths) ** 2) @ heights

    def jacobian(p: Any) -> Any:
        heights, places, widths = p.reshape(3, count)
        offsets = (t - places) / widths
        shapes = 1 / (1 + offsets**2)
        by_place = 2 * heights / widths * shapes**2 * offsets
        return np.hstack([shapes, by_place, by_place * offsets])

    y = model(truth) + 0.05 * np.random.default_rng(0).standard_normal(points)
    start = np.concatenate([[1.5] * count, np.arange(count) + 0.55, [0.3] * count])

    def residuals(p: Any) -> Any:
        return model(p) - y

    def check(*results: Any) -> None:
        sums = [np.sum(residuals(result.x) ** 2) for result in results]
        assert all(result.success for result in results) and max(sums) < 1.0001 * min(sums), sums

    return race(
        check,
        talweg=lambda: talweg.least_squares(residuals, start, jacobian),
        scipy=lambda: scipy.optimize.least_squares(residuals, start, jacobian),
    )


@workload("A fit of 3 to 50 points")
def small() -> list[Entry]:
    return peaks(1, 50)


@workload("A fit of 90 to 20,000 points", scipy=1.5)
def large() -> list[Entry]:
    return peaks(30, 20_000)
