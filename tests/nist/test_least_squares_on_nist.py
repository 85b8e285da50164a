"""talweg.least_squares, with its default settings, on NIST's regressions."""

import numpy as np
import pytest
import strd

import talweg


@pytest.mark.parametrize("exact", [True, False], ids=["jacobian", "differences"])
def test_nearly_all_are_right_and_no_success_is_false(exact):
    right = 0
    for regression, start in strd.runs():
        jac = regression.jacobian if exact else "2-point"
        result = talweg.least_squares(regression.residuals, start, jac)
        assert result.success == regression.is_right(result.x), regression.name
        right += result.success
    assert right >= 53


@pytest.mark.parametrize("regression", strd.regressions(), ids=lambda regression: regression.name)
def test_the_parameters_and_their_deviations_are_the_certified_ones(regression):
    result = talweg.least_squares(
        regression.residuals, regression.starts[1], regression.jacobian, covariance=True
    )
    np.testing.assert_allclose(result.x, regression.certified, rtol=1e-5)
    # Lanczos1's residuals are mostly rounding, and so is their variance.
    rtol = 1e-2 if regression.name == "Lanczos1" else 1e-5
    np.testing.assert_allclose(result.cov.diagonal() ** 0.5, regression.standard_deviations, rtol)
