"""talweg.fit on NIST's regressions. Each formula costs a compile."""

import numpy as np
import strd

import talweg


def test_at_least_50_of_the_54_runs_are_right_and_none_is_a_false_success():
    right = 0
    for regression in strd.regressions():
        starts = dict(zip(regression.parameters, regression.starts.T, strict=True))
        y = np.stack([regression.y] * 2)
        result = talweg.fit(regression.formula, regression.variables, y, starts)
        for run, success in enumerate(result.success):
            is_right = regression.is_right(np.array([p[run] for p in result.params.values()]))
            assert success == is_right, (regression.name, run, result.message)
            right += is_right
            if is_right:
                errors = [error[run] for error in result.stderr.values()]
                np.testing.assert_allclose(errors, regression.standard_deviations, rtol=1e-2)
    assert right >= 50
