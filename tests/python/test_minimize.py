"""talweg.minimize beside scipy.optimize.minimize."""

import math
import multiprocessing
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
    assert ours.keys() >= theirs.keys() - {"hess"}
    assert isinstance(ours, scipy.optimize.OptimizeResult)
    assert isinstance(ours, talweg.OptimizeResult)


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


@pytest.mark.parametrize(("start", "unit"), [([-1.2, 1], 1), ([0, 0], 1e-9), ([0, 0], 1e6)])
def test_differences_in_fp32_follow_a_valley_to_its_end(start, unit):
    result = talweg.minimize(lambda x: rosen(x / unit), np.float32(start))
    assert result.success
    np.testing.assert_allclose(result.x / unit, 1, rtol=1e-3)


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


@pytest.mark.parametrize(("centre", "width"), [(2.46e6, 0.1), (1.7e9, 60), (5e-7, 2e-8), (0, 1e-8)])
def test_differences_do_not_jump_over_a_narrow_dip(centre, width):
    def fun(x):
        return 1 - np.exp(-(((x - centre) / width) ** 2) / 2)

    first = talweg.minimize(fun, centre + width, options={"maxiter": 0})
    assert_allclose(first.jac, np.exp(-1 / 2) / width, rtol=1e-3)
    assert abs(talweg.minimize(fun, centre + width).x - centre) < width / 1000


@pytest.mark.parametrize(
    ("fun", "start", "minimum"),
    [
        (lambda x: x**1.5 - x, 0, 4 / 9),
        (lambda x: (x + 3) ** 2 if x <= 0 else np.inf, 0, -3),
        (lambda x: (x - 3) ** 2 if x >= 1 else np.nan, 1, 3),
        (lambda x: x[0] - math.sqrt(x[0]), 1e-6, 1 / 4),
    ],
)
def test_differences_keep_to_the_side_on_which_the_function_is_defined(fun, start, minimum):
    result = talweg.minimize(fun, start)
    assert result.success
    assert_allclose(result.x, minimum, rtol=1e-4)


def bowl(x, height, dtype=np.float32):
    return float(np.sum((x.astype(dtype) - dtype([2, -3])) ** 2) + dtype(height))


@pytest.mark.parametrize("options", [{}, {"eps": 1e-8}])
@pytest.mark.parametrize(
    ("fun", "spacing"),
    [
        (lambda x: bowl(x, 1000), 2**-14),
        (lambda x: bowl(x, 1e5), 2**-7),
        (lambda x: bowl(x, 1000) / 10, 2**-14),
        (lambda x: bowl(x, 1000) - 1000, 2**-14),
        (lambda x: bowl(x, 10, np.float16), 2**-7),
        (lambda x: bowl(x, 1e12, np.float64) - 1e12, 2**-13),
    ],
)
def test_differences_see_through_a_function_that_rounds_more_than_x(fun, spacing, options):
    """The bowl's own rounding hides a point that is less than one spacing above its bottom."""
    result = talweg.minimize(fun, [1.0, 1.0], options=options)
    assert bowl(result.x, 0, np.float64) <= spacing


def test_a_slope_that_rounding_hides_at_any_short_step_is_no_success():
    result = talweg.minimize(bowl, [1.0, 1.0], args=1e8)
    assert not result.success or bowl(result.x, 0) < 1


def test_an_unknown_that_matters_only_later_is_measured_then():
    def fun(x):
        return np.float32((x[0] - 1) ** 2 + (x[0] * (x[1] - 2)) ** 2 + 1000)

    assert_allclose(talweg.minimize(fun, [0.0, 1.0]).x, [1, 2], atol=0.02)


@pytest.mark.parametrize("start", [0.3, 0.95, 0.999])
def test_a_plateau_beside_a_slope_is_a_minimum(start):
    result = talweg.minimize(lambda x: max(0, abs(x[0]) - 1) ** 2 + 1, start)
    assert result.success and result.x == start


def test_bounds_that_bind_nothing_suit_any_method():
    assert talweg.minimize(rosen, START, (), "CG", rosen_der, bounds=[(None, np.inf)] * 4).success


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
    monkeypatch.setenv("OCL_ICD_VENDORS", f"{vendors}/")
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


def test_max_evaluations_is_an_exact_limit():
    result = talweg.minimize(rosen, START, jac=rosen_der, options={"max_evaluations": 5})
    assert (result.status, result.nfev) == (1, 5) and "max_evaluations" in result.message


def test_a_scale_for_each_unknown_serves_a_start_at_zero():
    units = np.logspace(-6, 6, 20)

    def fun(x):
        return rosen(x / units), rosen_der(x / units) / units

    result = talweg.minimize(fun, np.zeros(20), jac=True, options={"scale": units})
    plain = talweg.minimize(rosen, np.zeros(20), jac=rosen_der)
    assert result.success and result.nfev < 1.1 * plain.nfev
    assert_allclose(result.x, units, rtol=1e-4)


def test_l1_meets_the_conditions_of_the_lasso_with_exact_zeros():
    random = np.random.default_rng(0)
    matrix = random.standard_normal((60, 100)) + 0.5
    y = matrix[:, :5] @ [4, 3, -2, 2, -1] + 0.1 * random.standard_normal(60)
    weights = np.r_[0, np.full(99, 5.0)]

    def fun(x):
        residuals = matrix @ x - y
        return residuals @ residuals / 2, matrix.T @ residuals

    result = talweg.minimize(fun, np.zeros(100), jac=True, options={"l1": weights})
    zeros, (value, gradient) = result.x == 0, fun(result.x)
    assert result.success and zeros.sum() > 80
    assert all(abs(gradient[zeros]) <= 5)
    assert_allclose(gradient[~zeros], -(weights * np.sign(result.x))[~zeros], atol=1e-3)
    assert_allclose(result.fun, value + weights @ abs(result.x))


@pytest.mark.parametrize("unit", [1, 1000])
def test_an_fp32_deblurring_converges_in_any_unit_of_its_data(unit):
    blur = np.exp(-(np.subtract.outer(*[np.arange(200)] * 2) ** 2) / 18).astype(np.float32)
    blur[blur < 1e-6] = 0
    data = np.float32(unit * (blur @ np.sin(np.arange(200) / 9) + np.cos(np.arange(200) ** 2) / 9))

    def fun(x):
        residuals = blur @ x - data
        return (residuals @ residuals + x @ x / 10) / 2, blur @ residuals + x / 10

    result = talweg.minimize(fun, np.zeros(200, np.float32), jac=True)
    solution = np.linalg.solve(np.float64(blur) @ blur + np.eye(200) / 10, blur @ np.float64(data))
    assert result.success and result.nit < 200
    assert_allclose(result.fun, fun(solution)[0], rtol=1e-5)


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


def path_of(method, **options):
    """Every iterate on Rosenbrock's function, and the result."""
    result = talweg.minimize(
        rosen, START, method=method, jac=rosen_der, options={"return_all": True, **options}
    )
    return np.array(result.allvecs), result


def test_return_all_gives_the_start_and_each_iterate():
    path, result = path_of("BFGS")
    assert len(path) == result.nit + 1
    assert list(path[0]) == START and list(path[-1]) == list(result.x)
    assert list(path[3]) == list(path_of("BFGS", maxiter=3)[1].x)


@pytest.mark.parametrize(
    ("method", "option", "measure"),
    [
        ("L-BFGS-B", "ftol", lambda a, b: (rosen(a) - rosen(b)) / max(rosen(a), 1)),
        ("Newton-CG", "xtol", lambda a, b: abs(a - b).max()),
        ("BFGS", "xrtol", lambda a, b: abs(a - b).max() / abs(b).max()),
    ],
)
def test_a_solve_ends_at_the_first_iteration_within_a_tolerance(method, option, measure):
    path, result = path_of(method, gtol=0, **{option: 1e-2})
    *earlier, last = map(measure, path, path[1:])
    assert result.success and last < 1e-2 <= min(earlier)


def test_maxls_limits_each_search():
    def far(x):
        return 2 * (x - 1e9)

    def first_search(**options):
        options = {"maxiter": 1, "gtol": 0, **options}
        return talweg.minimize(lambda x: (x - 1e9) ** 2, 1, jac=far, options=options).nfev - 1

    assert first_search(maxls=2) == 2 < first_search()


def test_trust_radii_are_lengths():
    path, _ = path_of("trust-ncg", initial_trust_radius=0.01, max_trust_radius=0.05, maxiter=9)
    lengths = np.linalg.norm(np.diff(path, axis=0), axis=1)
    assert_allclose([lengths[0], lengths.max()], [0.01, 0.05])


@pytest.mark.parametrize(("maxiter", "nit"), [(-1, 0), (2.5, 3)])
def test_maxiter_is_any_number(maxiter, nit):
    assert path_of("CG", maxiter=maxiter)[1].nit == nit
    assert path_of("BFGS", maxiter=np.inf)[1].success


def test_disp_warns_of_a_failure(capsys):
    with pytest.warns(scipy.optimize.OptimizeWarning, match="iteration limit"):
        path_of("CG", maxiter=1, disp=True)
    assert "success: False" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"eps": 0.25}, [0.25, 0.25]),
        ({"eps": [0.5, 2]}, [0.5, 2]),
        ({"finite_diff_rel_step": 0.125}, [0.5, 1]),
    ],
)
def test_differences_take_the_step_that_is_given(options, steps):
    start = np.array([4.0, -8])
    result = talweg.minimize(lambda x: sum(x**3), start, options={"maxiter": 0, **options})
    assert_allclose(result.jac, 3 * start**2 + np.square(steps))
    assert result.nfev == 5


def test_a_step_that_rounding_swallows_does_not_pass_for_a_minimum():
    result = talweg.minimize(lambda x: (x / 1e9 - 2) ** 2, 1e9, options={"eps": 1e-8})
    assert_allclose(result.x, 2e9)


def test_workers_share_the_differences():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        shared = talweg.minimize(rosen, START, options={"maxiter": 2, "workers": pool.map})
    alone = talweg.minimize(rosen, START, options={"maxiter": 2})
    assert (list(shared.x), shared.nfev) == (list(alone.x), alone.nfev)


def test_differences_claim_no_slope_for_a_fixed_unknown():
    result = talweg.minimize(sum, [3, 1], bounds=[(0, None), (1, 1)])
    assert_allclose(result.jac, [1, np.nan])


def test_the_hess_inv_of_lbfgs_holds_its_last_steps():
    path, result = path_of("L-BFGS-B", maxcor=3, maxiter=7)
    assert isinstance(result.hess_inv, scipy.optimize.LbfgsInvHessProduct)
    assert_allclose(result.hess_inv.sk, np.diff(path[-4:], axis=0))
    assert_allclose(result.hess_inv.yk, np.diff([rosen_der(x) for x in path[-4:]], axis=0))
    assert_allclose(np.diag(result.hess_inv), result.hess_inv.todense().diagonal())


def test_bfgs_estimates_the_inverse_hessian_and_starts_from_one():
    hessian = np.array([[4.0, 1, 0], [1, 3, -1], [0, -1, 2]])

    def solve(**options):
        return talweg.minimize(
            lambda x: (x @ hessian @ x / 2, hessian @ x),
            [1, 2, 3],
            (),
            "BFGS",
            True,
            options=options,
        )

    assert_allclose(solve(maxiter=0).hess_inv, np.eye(3))
    result = solve(maxiter=3, return_all=True)
    step = result.allvecs[3] - result.allvecs[2]
    assert_allclose(result.hess_inv @ hessian @ step, step)  # the secant equation
    assert_allclose(result.hess_inv, result.hess_inv.T)
    informed = solve(hess_inv0=np.linalg.inv(hessian), gtol=1e-12)
    assert (informed.success, informed.nit, informed.nfev) == (True, 1, 2)


@pytest.mark.parametrize("name", ["lbfgs history=3", "bfgs", "cg", "gd", "newton", "newton-cg"])
def test_each_solver_is_a_method_for_scipy(name):
    seen = []
    arguments = {"args": 2.0, "jac": True, "tol": 1e-3, "options": {"maxiter": 12}}
    arguments["bounds"] = [(None, 0.5)] * 4 if name.startswith("lbfgs") else None

    def fun(x, scale):
        return scale * rosen(x), scale * rosen_der(x)

    method = pickle.loads(pickle.dumps(talweg.scipy_method(name)))
    through = scipy.optimize.minimize(fun, START, method=method, callback=seen.append, **arguments)
    direct = talweg.minimize(fun, START, method=name, **arguments)
    assert list(through.x) == list(direct.x) and len(seen) == through.nit == direct.nit > 0


def test_scipy_is_optional_and_imported_late(run_script):
    script = """
        import sys, talweg
        print("scipy" in sys.modules)
        sys.modules["scipy"] = None
        result = talweg.minimize(lambda x: x @ x, [1.0, 2.0])
        print(result.success, type(result) is talweg.OptimizeResult)
    """
    assert run_script(script) == ["False", "True", "True"]


def test_options_of_other_methods_warn_as_in_scipy():
    with pytest.warns(RuntimeWarning, match="ignores the options maxcor"):
        assert talweg.minimize(rosen, START, (), "CG", rosen_der, options={"maxcor": 3}).success


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"method": "Nelder-Mead"}, "unknown method .*lbfgs"),
        ({"constraints": {"type": "eq"}}, "no other constraints"),
        ({"bounds": [(0, 1)] * 3}, "3 bounds for 4 unknowns"),
        ({"bounds": [(1, 0)] * 4}, "lower"),
        ({"bounds": [(0, 1)] * 4, "method": "cg"}, "cg takes no bounds; use lbfgs"),
        ({"options": {"l1": 1}, "method": "BFGS"}, "bfgs takes no l1; use lbfgs"),
        ({"method": "linear-cg"}, "use cg"),
        ({"options": {"maxcor": 200}}, 'cannot be "200"'),
        ({"x0": np.ones((2, 3)), "fun": np.sum, "jac": np.transpose}, r"shape \(3, 2\)"),
        ({"jac": lambda x: x[:2]}, "2 elements, and needs 4"),
        ({"fun": lambda x: x}, "one number"),
        ({"options": {"eps": [1, 2]}}, "1 or 4 finite numbers"),
        ({"method": "BFGS", "options": {"hess_inv0": -np.eye(4)}}, "positive definite"),
        ({"method": "BFGS", "options": {"hess_inv0": np.eye(3)}}, r"needs \(4, 4\)"),
        ({"x0": []}, "at least one unknown"),
    ],
)
def test_mistakes_are_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        talweg.minimize(**{"fun": rosen, "x0": START, "jac": rosen_der, **arguments})
