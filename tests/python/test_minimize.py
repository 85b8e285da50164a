"""talweg.minimize beside scipy.optimize.minimize."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der, rosen_hess, rosen_hess_prod

import talweg

START = [-1.2, 1, 0.5, 2]
exhaustive = pytest.mark.exhaustive


@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "L-BFGS-B", "jac": rosen_der, "options": {"maxcor": 10, "maxiter": 500}},
        {"method": "L-BFGS-B", "jac": rosen_der, "bounds": [(None, 0.5)] + [(-1, None)] * 3},
        {"method": "L-BFGS-B", "bounds": scipy.optimize.Bounds(0, 0.8)},
        {"method": "CG", "jac": rosen_der},
        {"method": "Newton-CG", "jac": rosen_der, "hessp": rosen_hess_prod},
        {"method": "trust-ncg", "jac": rosen_der, "hess": rosen_hess},
        pytest.param({"method": "BFGS", "jac": "3-point"}, marks=exhaustive),
        pytest.param(
            {"method": "trust-exact", "jac": rosen_der, "hess": rosen_hess}, marks=exhaustive
        ),
    ],
    ids=lambda arguments: arguments["method"],
)
def test_the_same_call_finds_what_scipy_finds(arguments):
    start = [0.3, 0.2, 0.5, 0.1]
    ours = talweg.minimize(rosen, start, tol=1e-7, **arguments)
    theirs = scipy.optimize.minimize(rosen, start, tol=1e-12, **arguments)
    assert ours.success and ours.status == 0
    assert_allclose(ours.x, theirs.x, atol=1e-5)
    assert ours.fun == rosen(ours.x)
    assert_allclose(ours.jac, rosen_der(ours.x), atol=1e-3)
    assert ours.keys() >= theirs.keys() - {"hess", "hess_inv"}


def test_arguments_counts_and_a_gradient_from_fun():
    points = []

    def fun(x, centre):
        points.append(x)
        x -= centre  # as in SciPy, the function may use its argument up
        return x @ x, 2 * x

    result = talweg.minimize(fun, 5, args=3.0, jac=True)
    assert_allclose(result.x, [3])
    assert result.nfev == result.njev == len(points)
    assert pickle.loads(pickle.dumps(result)).nit == result["nit"] > 0


def test_a_function_of_pyopencl_arrays_may_change_and_keep_them(queue):
    import pyopencl.array

    points = []

    def fun(x):
        points.append(x)
        x -= 3
        gap = x.get()
        return gap @ gap, 2 * gap

    result = talweg.minimize(fun, pyopencl.array.zeros(queue, 2, np.float32), jac=True)
    assert_allclose(result.x.get(), 3, rtol=1e-6)
    assert list(points[0].get()) == [-3, -3]


@exhaustive
def test_float32_is_solved_in_fp32():
    result = talweg.minimize(lambda x: ((x - 2) ** 2).sum(), np.zeros(3, np.float32), tol=1e-3)
    assert result.x.dtype == np.float32
    assert_allclose(result.x, 2, atol=1e-3)


def test_differences_stay_within_the_bounds():
    def fun(x):
        assert x[0] >= 0 and x[1] == 1
        return x[0] + x[1]

    assert list(talweg.minimize(fun, [3, 1], bounds=[(0, None), (1, 1)]).x) == [0, 1]


@pytest.mark.parametrize(
    ("fun", "start", "bounds", "minimum"),
    [
        (lambda x: 1e5 * x - np.log(x), 3e-5, [(1e-12, None)], 1e-5),
        (lambda x: 1e9 * x - np.log(x), 3e-9, None, 1e-9),
        (lambda x: np.exp(2e5 * x) - 4e5 * x, 1e-5, [(0, 1e-4)], np.log(2) / 2e5),
        (lambda x: np.exp(2e5 * x) - 4e5 * x, 0, [(0, 1e-4)], np.log(2) / 2e5),
        (lambda x: np.exp(x / 1e12) - 2 * x / 1e12, 0, None, np.log(2) * 1e12),
        (lambda x: np.cosh(1e3 * (x - 1e3)) + x, 1000.001, None, 1e3 - np.arcsinh(1e-3) / 1e3),
    ],
)
@np.errstate(all="ignore")
def test_differences_fit_the_scale_of_the_unknown(fun, start, bounds, minimum):
    result = talweg.minimize(fun, start, bounds=bounds)
    assert result.success
    assert_allclose(result.x - start, minimum - start, rtol=1e-5)


def test_differences_cost_about_two_calls_an_unknown():
    result = talweg.minimize(rosen, np.zeros(10))
    assert result.success and result.nfev < 2.4 * 10 * result.njev


@pytest.mark.parametrize("unit", [1e6, 1e-6, 1e-12])
def test_unknowns_of_unlike_units_are_all_solved(unit):
    result = talweg.minimize(lambda x: ((x / [unit, 1] - 3) ** 2).sum(), [0, 0])
    assert result.success and result.fun < 1e-9


def test_a_gradient_that_is_lost_beside_another_does_not_pass_for_converged():
    result = talweg.minimize(lambda x: ((x / [1e12, 1] - 3) ** 2).sum(), [0, 0])
    assert result.fun < (1e-9 if result.success else 1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "arguments",
    [
        {"fun": lambda x: x - np.log(x)},
        {"fun": lambda x: np.inf},
        {"fun": np.square, "jac": np.sqrt},
        {"fun": np.square, "hess": np.sqrt, "method": "newton"},
        {"fun": np.square, "hessp": lambda x, vector: np.sqrt(x), "method": "newton-cg"},
    ],
)
@np.errstate(invalid="ignore")
def test_what_is_not_finite_ends_the_solve_without_success(arguments):
    result = talweg.minimize(x0=-1, options={"maxiter": 5}, **arguments)
    assert (result.success, result.status, list(result.x)) == (False, 4, [-1])
    assert "not finite" in result.message and result.jac.shape == (1,)


def test_fp64_passes_over_a_better_device_that_lacks_it(run_script, monkeypatch):
    vendors = Path(os.environ["TALWEG_LIBRARY"]).parents[1] / "tests/vendors"
    if not (vendors / "pocl.icd").exists():
        pytest.skip("needs PoCL, and the mock GPU of tests/device")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(vendors))
    monkeypatch.delenv("TALWEG_DEVICE", raising=False)
    script = """
        import talweg
        print(any("Mock (gpu" in device for device in talweg.devices()))
        print(talweg.minimize(lambda x: x @ x, [1.0, 2.0]).success)
    """
    assert run_script(script) == ["True", "True"]


def test_limits_end_the_solve_without_success():
    result = talweg.minimize(rosen, START, jac=rosen_der, options={"maxiter": 3})
    assert (result.success, result.status, result.nit) == (False, 1, 3)
    result = talweg.minimize(rosen, START, jac=rosen_der, options={"maxfun": 5})
    assert (result.success, result.status) == (False, 1) and 5 <= result.nfev < 15


def test_callbacks_see_each_iterate_and_can_stop():
    iterates = []
    result = talweg.minimize(rosen, START, jac=rosen_der, callback=iterates.append)
    assert len(iterates) == result.nit and list(iterates[-1]) == list(result.x)

    def stop_below_ten(intermediate_result):
        if intermediate_result.fun < 10:
            raise StopIteration

    result = talweg.minimize(rosen, START, jac=rosen_der, callback=stop_below_ten)
    assert (result.success, result.status) == (False, 99) and 1 < result.fun < 10


@pytest.mark.parametrize("raised", [ZeroDivisionError, KeyboardInterrupt, StopIteration])
def test_an_exception_in_fun_comes_through(raised):
    def fun(x):
        raise raised("mine")

    with pytest.raises(raised, match="mine"):
        talweg.minimize(fun, START, jac=True)


def test_ctrl_c_ends_a_solve_wherever_it_falls(run_script):
    script = """
        import itertools, signal, numpy as np, talweg
        signal.signal(signal.SIGALRM, signal.default_int_handler)

        def endless(x):
            if next(calls) == 0:
                signal.setitimer(signal.ITIMER_REAL, 0.003)
            return scales @ x**2, 2 * scales * x

        scales = np.logspace(0, 9, 1000)
        for _ in range(20):
            calls = itertools.count()
            try:
                talweg.minimize(endless, np.ones(1000), jac=True)
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert run_script(script) == ["interrupted"] * 20


def test_options_of_other_methods_warn_as_in_scipy():
    with pytest.warns(RuntimeWarning, match="ignores the options ftol"):
        assert talweg.minimize(rosen, START, jac=rosen_der, options={"ftol": 1e-9}).success


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"method": "Nelder-Mead"}, "unknown method .*lbfgs"),
        ({"constraints": {"type": "eq"}}, "no other constraints"),
        ({"bounds": [(0, 1)] * 3}, "3 bounds for 4 unknowns"),
        ({"bounds": [(1, 0)] * 4}, "lower"),
        ({"bounds": [(0, 1)] * 4, "method": "cg"}, "use lbfgs"),
        ({"jac": lambda x: x[:2]}, "2 elements, and needs 4"),
        ({"fun": lambda x: x}, "one number"),
        ({"x0": []}, "at least one unknown"),
    ],
)
def test_mistakes_are_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        talweg.minimize(**{"fun": rosen, "x0": START, "jac": rosen_der, **arguments})
