"""NIST's files are read correctly."""

import numpy as np
import pytest
import strd


def test_there_are_54_runs_and_none_starts_at_the_solution():
    assert [regression.is_right(start) for regression, start in strd.runs()] == [False] * 54


@pytest.mark.parametrize("regression", strd.regressions(), ids=lambda regression: regression.name)
def test_the_model_and_its_jacobian_give_the_certified_values(regression):
    residuals = regression.residuals(regression.certified)
    # The parameters have 11 digits, which leaves Lanczos1's sum at 4e-21.
    assert residuals @ residuals == pytest.approx(regression.sum_of_squares, rel=1e-9, abs=1e-20)

    jacobian = regression.jacobian(regression.certified)
    variance = regression.sum_of_squares / (len(residuals) - len(regression.parameters))
    sizes = np.linalg.norm(jacobian, axis=0)
    deviations = (
        np.sqrt(variance) * np.linalg.norm(np.linalg.pinv(jacobian / sizes), axis=1) / sizes
    )
    np.testing.assert_allclose(deviations, regression.standard_deviations, rtol=1e-6)
