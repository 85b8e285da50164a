"""talweg.least_squares beside scipy.optimize.least_squares."""

import inspect

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import talweg

T = np.linspace(0, 4, 40)
Y = 2.5 * np.exp(-1.3 * T) + 0.5 + 0.05 * np.cos(7 * T * T) + 2 * (np.arange(40) % 13 == 5)
START = [1.0, 1.0, 0.0]
TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}


def decay(p, y=Y):
    return p[0] * np.exp(-p[1] * T) + p[2] - y


def slopes(p, y=Y):
    return np.transpose([np.exp(-p[1] * T), -p[0] * T * np.exp(-p[1] * T), np.ones_like(T)])


def as_operator(p):
    return scipy.sparse.linalg.aslinearoperator(slopes(p))


def test_it_has_the_arguments_of_scipy_in_their_order():
    theirs = list(inspect.signature(scipy.optimize.least_squares).parameters)
    assert list(inspect.signature(talweg.least_squares).parameters)[: len(theirs)] == theirs


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"jac": "3-point", "method": "dogbox"},
        {"jac": "cs", "method": "lm"},
        {"jac": slopes, "args": (2 * Y,), "x_scale": [1, 2, 0.1]},
        {"jac": slopes, "kwargs": {"y": -Y}, "x_scale": "jac"},
        {"jac": lambda p: scipy.sparse.csr_array(slopes(p))},
        {"jac": as_operator},
        {"bounds": ([0, 0, 0], [2, np.inf, np.inf])},
        {"jac": as_operator, "bounds": scipy.optimize.Bounds(0, [9, 1.1, 0.4]), "method": "dogbox"},
        {"jac": as_operator, "loss": "cauchy", "f_scale": 0.1},
        *({"loss": loss, "f_scale": 0.1} for loss in ("soft_l1", "huber", "cauchy", "arctan")),
    ],
    ids=lambda arguments: "-".join(map(str, [*arguments, arguments.get("loss", "")])),
)
def test_the_same_call_finds_what_scipy_finds(arguments):
    ours = talweg.least_squares(decay, START, **arguments)
    theirs = scipy.optimize.least_squares(decay, START, **arguments, **TIGHT)
    assert ours.success and ours.status > 0 and ours.keys() >= theirs.keys()
    assert_allclose(ours.x, theirs.x, rtol=1e-5)
    assert_allclose(ours.cost, theirs.cost, rtol=1e-10)
    assert_allclose(ours.fun, theirs.fun, atol=1e-5)
    assert_allclose(ours.grad, theirs.grad, atol=1e-4)
    assert list(ours.active_mask) == list(theirs.active_mask)
    if arguments.get("loss", "linear") == "linear":
        assert_allclose(ours.jac @ np.eye(3), theirs.jac @ np.eye(3), atol=1e-4)


def test_the_covariance_is_that_of_curve_fit():
    _, theirs = scipy.optimize.curve_fit(lambda _, *p: decay(p, 0), T, Y, START, **TIGHT)
    assert_allclose(talweg.least_squares(decay, START, covariance=True).cov, theirs, rtol=1e-4)


@pytest.mark.parametrize(
    "fun",
    [
        lambda p: (p[0] + 2 * p[1]) * T - Y,
        lambda p: p[0] * T - Y,
        lambda p: p[0] ** 2 + p[1] ** 2 - 1,
    ],
    ids=["collinear", "unused", "underdetermined"],
)
def test_unknowns_that_the_data_do_not_determine_have_no_covariance(fun):
    result = talweg.least_squares(fun, [1.0, 2.0], "cs", covariance=True)
    assert result.success and np.isposinf(result.cov).all()
    assert_allclose(result.cost, scipy.optimize.least_squares(fun, [1.0, 2.0]).cost, atol=1e-12)


def test_an_unknown_that_its_bounds_fix_has_no_variance():
    bounds = ([-9, 1, -9], [9, 1, 9])
    result = talweg.least_squares(decay, START, bounds=bounds, covariance=True)
    assert_allclose(result.x[::2], np.linalg.lstsq(slopes(START)[:, ::2], Y)[0], rtol=1e-6)
    assert result.x[1] == 1 and not result.cov[1].any() and 0 < result.cov[0, 0] < 1


@pytest.mark.parametrize("start", [START, [1, 1, 1e-14], [1e-12, 1e-12, 1e-12]])
@pytest.mark.parametrize(("factor", "units"), [(1e-9, [1, 1, 1]), (1e9, [1e-7, 1e7, 1])])
def test_neither_units_nor_a_start_near_zero_change_the_answer(factor, units, start):
    result = talweg.least_squares(lambda p: factor * decay(p / units), np.multiply(start, units))
    expected = scipy.optimize.least_squares(decay, START, **TIGHT).x
    assert result.success
    assert_allclose(result.x / units, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("unit", "amplitude", "dtype"),
    [(unit, 0, np.float64) for unit in (1e-17, 1e-60, 1e3, 1e12)]
    + [(1e-17, 1, np.float64), (1e-40, 1, np.float64), (1e-9, 0, np.float32), (1e9, 0, np.float32)],
)
@pytest.mark.parametrize("jac", ["2-point", slopes])
def test_data_far_from_the_size_of_the_start_are_fitted(unit, amplitude, dtype, jac):
    result = talweg.least_squares(decay, dtype([amplitude, 1, 0]), jac, args=(Y * unit,))
    expected = scipy.optimize.least_squares(decay, START, **TIGHT).x
    assert result.success
    assert_allclose(result.x / [unit, 1, unit], expected, rtol=100 * np.finfo(dtype).eps ** 0.5)


def test_differences_find_an_unknown_that_has_almost_no_effect_at_0():
    result = talweg.least_squares(lambda p: 1e-15 * p * T - Y, 0)
    assert result.success
    assert_allclose(result.x, 1e15 * (T @ Y) / (T @ T), rtol=1e-6)


def test_differences_fit_a_line_to_timestamps():
    seconds = 16 * T
    result = talweg.least_squares(lambda p: p[0] * (seconds + 1.7e9) + p[1] - Y, [0, 0])
    assert result.success
    assert_allclose(result.x[0], np.polyfit(seconds, Y, 1)[0], rtol=1e-3)


@pytest.mark.parametrize("jac", ["2-point", "3-point"])
def test_differences_fit_a_narrow_peak_far_from_0(jac):
    def peak(p, origin):
        return p[0] * np.exp(-(((T + origin - p[1]) / p[2]) ** 2)) - 9 * np.exp(-((T - 2) ** 2)) - Y

    result = talweg.least_squares(peak, [8, 1.7e9 + 1.5, 1], jac, args=(1.7e9,))
    expected = scipy.optimize.least_squares(peak, [8, 1.5, 1], args=(0,), **TIGHT).x
    assert result.success and result.nit < 100
    assert_allclose(result.x - [0, 1.7e9, 0], expected, rtol=1e-4)


def powell(x):
    return [x[0] + 10 * x[1], 5**0.5 * (x[2] - x[3]), (x[1] - 2 * x[2]) ** 2, (x[0] - x[3]) ** 2]


def freudenstein_roth(x):
    return [x[0] - 13 + ((5 - x[1]) * x[1] - 2) * x[1], x[0] - 29 + ((x[1] + 1) * x[1] - 14) * x[1]]


@pytest.mark.parametrize(
    ("fun", "start", "cost"), [(powell, [3, -1, 0, 1], 0), (freudenstein_roth, [0.5, -2], 24.4921)]
)
@pytest.mark.parametrize("jac", ["cs", "2-point"])
def test_a_jacobian_that_is_singular_at_the_minimum_converges(fun, start, cost, jac):
    result = talweg.least_squares(fun, start, jac)
    assert result.success and result.nfev < 200
    assert_allclose(result.cost, cost, rtol=1e-5, atol=1e-20)


@np.errstate(invalid="ignore")
def test_a_fit_steps_back_into_the_domain_and_differences_stay_in_it():
    assert_allclose(talweg.least_squares(lambda x: np.sqrt(x) - 0.01, 9).x, 1e-4)
    assert_allclose(
        talweg.least_squares(lambda x: (1 - x) ** 1.5 + x + 3, 1, "3-point").cost, 7.42, 1e-3
    )


def test_a_wrong_jacobian_is_no_success():
    result = talweg.least_squares(decay, START, lambda p: -slopes(p))
    assert not result.success and "derivatives" in result.message and list(result.x) == START


def test_float32_is_solved_in_fp32():
    result = talweg.least_squares(decay, np.float32(START), slopes)
    assert result.success and result.x.dtype == result.fun.dtype == np.float32
    assert_allclose(result.x, scipy.optimize.least_squares(decay, START).x, rtol=2e-3)


@pytest.mark.parametrize("jac", ["2-point", "3-point"])
def test_differences_suit_residuals_that_round_more_than_the_unknowns(jac):
    result = talweg.least_squares(lambda p: np.float32(decay(np.float32(p))), START, jac)
    assert_allclose(result.x, scipy.optimize.least_squares(decay, START, **TIGHT).x, rtol=1e-3)


@pytest.mark.parametrize("noise", [1e-1, 1e-2, 1e-3, 1e-4, 0])
def test_a_model_in_float32_converges_from_a_start_in_float64(noise):
    t, y = np.float32(T), np.float32(decay([2.5, 1.3, 0.5], noise * np.cos(7 * T * T)))

    def residuals(p):
        a, rate, c = np.float32(p)
        return a * np.exp(-rate * t) + c - y

    result = talweg.least_squares(residuals, START)
    assert result.success
    assert_allclose(result.x, scipy.optimize.least_squares(decay, START, args=(y,)).x, rtol=1e-3)


def test_masked_residuals_are_refused():
    with pytest.raises(talweg.InvalidError, match="masked residuals"):
        talweg.least_squares(decay, START, args=(np.ma.masked_greater(Y, 3),))


def test_limits_tolerances_and_callbacks_end_a_fit_early():
    whole = talweg.least_squares(decay, START)
    limited = talweg.least_squares(decay, START, max_nfev=2)
    assert (limited.success, limited.status, limited.nfev) == (False, 0, 2)
    assert "max_nfev" in limited.message and list(limited.fun) == list(decay(limited.x))
    for tolerance in ("ftol", "xtol", "gtol"):
        rough = talweg.least_squares(decay, START, **{tolerance: 1e-2})
        assert rough.success and 1 < rough.nfev < whole.nfev

    def stop(intermediate_result):
        assert_allclose(intermediate_result.cost, sum(intermediate_result.fun**2) / 2)
        if intermediate_result.nit == 2:
            raise StopIteration

    stopped = talweg.least_squares(decay, START, callback=stop)
    assert (stopped.success, stopped.status, stopped.nit) == (False, -2, 2)


def test_each_point_costs_one_call_of_each_function():
    calls = []
    result = talweg.least_squares(
        lambda p: calls.append("fun") or decay(p), START, lambda p: calls.append("jac") or slopes(p)
    )
    assert (calls.count("fun"), calls.count("jac")) == (result.nfev, result.njev)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"bounds": (2, 3)}, "outside the bounds"),
        ({"bounds": (3, 2)}, "above its upper"),
        ({"bounds": [(0, 1)] * 3}, r"\(lower, upper\)"),
        ({"bounds": ([0, 0], 9)}, "one number, or 3"),
        ({"x_scale": [1, 0, 1]}, "element 1"),
        ({"x0": np.ones((3, 1))}, "one dimension"),
        ({"loss": np.sqrt}, "soft_l1"),
        ({"jac": "4-point"}, "2-point"),
        ({"jac": lambda p: slopes(p).T}, r"needs \(40, 3\)"),
        ({"jac": lambda p: slopes(p) * np.nan}, "not finite at the start"),
        ({"fun": lambda p: decay(p) * np.nan}, "not finite at the start"),
        ({"fun": lambda p: decay(p) * 1e-170}, "too small to square"),
        ({"fun": lambda p: decay(p) * 1e-25, "x0": np.float32(START)}, "too small.*use fp64"),
        ({"fun": lambda p: decay(p) * 1e17, "x0": np.float32(START)}, "too large to square"),
        ({"fun": lambda p: decay(p) * 1j}, "real residuals"),
        ({"fun": lambda p: decay(p)[: 40 if p[0] == 1 else 39]}, "39 elements, and needs 40"),
        ({"jac": as_operator, "covariance": True}, "needs a matrix"),
    ],
)
def test_mistakes_are_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        talweg.least_squares(**{"fun": decay, "x0": START, **arguments})
