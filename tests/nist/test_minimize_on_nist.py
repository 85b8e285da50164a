"""talweg.minimize, with its default settings, on NIST's sums of squares."""

import functools

import numpy as np
import pytest
import strd

import talweg


@functools.cache
def counts(factor=1.0, unknown=0, unit=1.0):
    """Of the 54 runs: those that are right, wrong but a success, and right but no success.

    `factor` multiplies the function, and `unit` one of the unknowns.
    """
    endings = []
    for regression, start in strd.runs():
        units = np.ones_like(start)
        units[unknown] = unit

        @np.errstate(all="ignore")
        def objective(z, regression=regression, units=units):
            residuals = regression.residuals(z / units)
            gradient = 2 * residuals @ regression.jacobian(z / units) / units
            return factor * (residuals @ residuals), factor * gradient

        result = talweg.minimize(objective, start * units, jac=True)
        endings.append((regression.is_right(result.x / units), result.success))
    right, success = np.array(endings).T
    return right.sum(), (success & ~right).sum(), (right & ~success).sum()


def test_nearly_all_are_right_and_say_so():
    right, false_successes, false_failures = counts()
    assert right >= 48 and false_successes <= 3 and false_failures <= 1


@pytest.mark.parametrize("size", [1e6, 1e-6])
@pytest.mark.parametrize("unknown", [None, 0, -1], ids=["function", "first", "last"])
def test_a_unit_changes_the_counts_by_at_most_two(unknown, size):
    scaled = counts(size) if unknown is None else counts(1, unknown, size)
    assert abs(np.subtract(scaled, counts())).max() <= 2
