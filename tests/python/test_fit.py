"""talweg.fit against SciPy. Each model costs a compile, so the quick tests share a few."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
import scipy.special

import talweg
from talweg import FitOutcome, _fit

DECAY = "a * exp(-x / tau) + c"
SPOT = "a * exp(-((x - x0)^2 + (y - y0)^2) / (2 * s**2)) + c"
X = np.linspace(0, 200, 32)
START = {"a": 900, "tau": 50, "c": 10}
TIGHT = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}
slow = pytest.mark.exhaustive


def decay(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def spot(grid, a, x0, y0, s, c):
    return a * np.exp(-((grid[0] - x0) ** 2 + (grid[1] - y0) ** 2) / (2 * s**2)) + c


def decays(*shape):
    random = np.random.default_rng(0)
    truth = random.uniform([500, 20, 5], [1500, 80, 100], (*shape, 3))
    return random.normal(decay(X, *np.moveaxis(truth, -1, 0)[..., None]), 10)


def table(values):
    return np.stack(list(values.values()), -1)


def assert_agrees(result, references, in_errors=2e-3):
    """Parameters agree to a share of their standard errors, and those to the same share."""
    params, covariances = map(np.array, zip(*references, strict=True))
    errors = np.sqrt(np.einsum("fkk->fk", covariances))
    assert result.success.all(), result.message
    assert np.all(np.abs(table(result.params) - params) <= in_errors * errors)
    np.testing.assert_allclose(table(result.stderr), errors, rtol=in_errors)
    if result.covariance is not None:
        scale = errors[:, None] * errors[..., None]
        assert np.all(np.abs(result.covariance - covariances) <= in_errors * scale)


def assert_same(result, expected):
    for field in ("params", "stderr", "cost", "outcome", "nit"):
        np.testing.assert_equal(getattr(result, field), getattr(expected, field))


@pytest.mark.parametrize(("dtype", "in_errors"), [(np.float64, 2e-3), (np.float32, 2e-2)])
def test_noisy_decays_agree_with_scipy(dtype, in_errors):
    y = decays(40).astype(dtype)
    result = talweg.fit(DECAY, X, y, {"a": y[:, 0], "tau": 50, "c": 0}, covariance=True)
    assert result.params["tau"].dtype == dtype
    references = [scipy.optimize.curve_fit(decay, X, row, [row[0], 50, 1], **TIGHT) for row in y]
    assert_agrees(result, references, in_errors)
    residuals = np.array([decay(X, *params) for params, _ in references]) - y
    np.testing.assert_allclose(result.cost, (residuals**2).sum(1) / 2, rtol=1e-4)


@slow
@pytest.mark.parametrize(("dtype", "in_errors"), [(np.float64, 2e-3), (np.float32, 2e-2)])
def test_gaussian_spots_agree_with_scipy(dtype, in_errors):
    random, grid = np.random.default_rng(0), np.mgrid[:5, :5][::-1]
    truth = random.uniform([400, 1.5, 1.5, 0.8, 5], [600, 2.5, 2.5, 1.2, 15], (30, 5))
    images = random.normal(spot(grid, *truth.T[..., None, None]), 5).astype(dtype)
    start = {"a": 500, "x0": 2, "y0": 2, "s": 1, "c": 1}
    result = talweg.fit(SPOT, {"x": grid[0], "y": grid[1]}, images, start)
    flat, p0 = grid.reshape(2, -1), list(start.values())
    references = [scipy.optimize.curve_fit(spot, flat, y.ravel(), p0, **TIGHT) for y in images]
    assert_agrees(result, references, in_errors)


@pytest.mark.parametrize("absolute", [False, True])
def test_weights_bounds_missing_points_and_an_x_for_each_fit_agree_with_scipy(absolute):
    random, y = np.random.default_rng(1), decays(20)
    x, sigma = X + random.uniform(0, 1, y.shape), random.uniform(5, 20, y.shape)
    y[random.uniform(size=y.shape) < 0.2] = np.nan
    least_c = random.uniform(0, 60, 20)
    result = talweg.fit(
        DECAY,
        x,
        y,
        {**START, "c": 70},
        weights=sigma**-2,
        bounds={"tau": (0, 60), "c": (least_c, None)},
        absolute_weights=absolute,
        covariance=True,
    )
    assert (result.params["tau"] == 60).any() and (result.params["c"] == least_c).any()

    def reference(i):
        kept, bounds = ~np.isnan(y[i]), ([-np.inf, 0, least_c[i]], [np.inf, 60, np.inf])
        given = x[i, kept], y[i, kept], [900, 50, 70], sigma[i, kept]
        return scipy.optimize.curve_fit(decay, *given, absolute, bounds=bounds, **TIGHT)

    assert_agrees(result, map(reference, range(len(y))))


@slow
def test_poisson_maximises_the_likelihood_of_low_counts():
    counts = np.random.default_rng(0).poisson(decay(X, 30, 40, 1.5), (20, 32)).astype(np.uint16)
    result = talweg.fit(DECAY, X, counts, {"a": 20, "tau": 50, "c": 1}, likelihood="poisson")
    assert result.cost.dtype == np.float32 and (counts == 0).any()

    def reference(y):
        def cost(p):
            return scipy.special.kl_div(y.astype(float), decay(X, *p)).sum()

        options = {"xatol": 1e-7, "fatol": 1e-12}
        p = scipy.optimize.minimize(cost, [30, 40, 1.5], method="Nelder-Mead", options=options).x
        jacobian = decay(X, *(p + 1e-30j * np.eye(3)).T[..., None]).imag / 1e-30
        return p, np.linalg.inv(jacobian / decay(X, *p) @ jacobian.T), cost(p)

    references = [reference(y) for y in counts]
    assert_agrees(result, [each[:2] for each in references], 2e-2)
    np.testing.assert_allclose(result.cost, [each[2] for each in references], rtol=1e-4)


VALUE_ALONE = """
#define FIT_UNKNOWNS 1 /* a user's macros are the user's own */
real model(const real *x, const real *p) { return p[1] * exp(-x[0] / p[2]) + p[0] * FIT_UNKNOWNS; }
"""
WITH_GRADIENT = """
real model_with_gradient(const real *x, const real *p, real *gradient)
{
    gradient[0] = NAN; /* of a fixed parameter */
    gradient[1] = exp(-x[0] / p[2]);
    gradient[2] = p[1] * gradient[1] * x[0] / (p[2] * p[2]);
    return p[1] * gradient[1] + p[0];
}
"""


@pytest.mark.parametrize(
    ("source", "dtype", "in_errors"),
    [(VALUE_ALONE, np.float32, 2e-2), pytest.param(WITH_GRADIENT, np.float64, 2e-3, marks=slow)],
    ids=["differences", "gradient"],
)
def test_a_model_in_opencl_c_with_a_fixed_parameter_agrees_with_scipy(source, dtype, in_errors):
    y, model = decays(10), talweg.CustomModel(source, ["c", "a", "tau"])
    offsets = y[:, -1] - 20
    start = {"tau": 50, "a": 900}
    result = talweg.fit(model, X, y, start, fixed={"c": offsets}, dtype=dtype, covariance=True)

    def reference(row, c):
        p, covariance = scipy.optimize.curve_fit(lambda x, *p: decay(x, *p, c), X, row, [900, 50])
        return [dtype(c), *p], np.pad(covariance, (1, 0))

    assert_agrees(result, map(reference, y, offsets), in_errors)


@pytest.mark.parametrize(("unit", "a", "c"), [(1e12, 9e14, 0), (1e12, 9e14, 1), (1e-25, 1e-15, 0)])
def test_differences_suit_data_far_from_the_size_of_the_start(unit, a, c):
    y, model = decays(10), talweg.CustomModel(VALUE_ALONE, ["c", "a", "tau"])
    result = talweg.fit(model, X, np.float32(y * unit), {"a": a, "tau": 50, "c": c})

    def reference(row):
        p, covariance = scipy.optimize.curve_fit(
            lambda x, c, a, tau: decay(x, a, tau, c), X, row, [10, 900, 50]
        )
        units = np.array([unit, unit, 1])
        return p * units, covariance * np.outer(units, units)

    assert_agrees(result, map(reference, y), 2e-2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_flat_data_do_not_determine_a_decay_time(dtype):
    result = talweg.fit(DECAY, X, np.outer([5, 0.1, 0], np.ones(32)).astype(dtype), START)
    assert (result.outcome == FitOutcome.SINGULAR).all() and np.isposinf(result.stderr["tau"]).all()


def test_a_mistake_in_opencl_c_names_its_line():
    model = talweg.CustomModel("real model(const real *x, const real *p)\n{ return q; }", ["a"])
    with pytest.raises(talweg.CompileError, match=r"model:2:.*'q'"):
        talweg.fit(model, X, X, {"a": 1})


# Each is a formula in x and a, and the same in NumPy.
TERMS = {
    "exp(a * x * 100) * 1e-10": lambda x, a: np.exp(a * x * 100) * 1e-10,
    "np.expm1(a * x) + exp(-3000 * a)": lambda x, a: np.expm1(a * x),
    "ln(a * x * 1e30) + log1p(a)": lambda x, a: np.log(a * x * 1e30) + np.log1p(a),
    "log2(a) + log10(a * x)": lambda x, a: np.log2(a) + np.log10(a * x),
    "sin(a * x) - cos(a) + tan(a)": lambda x, a: np.sin(a * x) - np.cos(a) + np.tan(a),
    "asin(a * x) - 2 * arccos(a)": lambda x, a: np.arcsin(a * x) - 2 * np.arccos(a),
    "atan(a) + atan2(a, x - a)": lambda x, a: np.arctan(a) + np.arctan2(a, x - a),
    "sinh(a) + cosh(a * x) + tanh(a)": lambda x, a: np.sinh(a) + np.cosh(a * x) + np.tanh(a),
    "erf(a * x) - erfc(a)": lambda x, a: scipy.special.erf(a * x) - scipy.special.erfc(a),
    "abs(x - a) + 3 * a * step(a - x)": lambda x, a: abs(x - a) + 3 * a * (a >= x),
    "min(a, x) + 2 * max(x, a^2) + a": lambda x, a: np.minimum(a, x) + 2 * np.maximum(x, a**2) + a,
    "sqrt(a * x) + pow(a, x) - x^a": lambda x, a: np.sqrt(a * x) + a**x - x**a,
    "-a^2 + 2^-a^2 + a**-3 + a^(1/2)": lambda x, a: -(a**2) + 2 ** -(a**2) + a**-3 + a**0.5,
    "(-a)^33 + (x - 1)^40 * a + a": lambda x, a: (-a) ** 33 + (x - 1) ** 40 * a + a,
    "x / a / pi - a / (x + a) - -a": lambda x, a: x / a / np.pi - a / (x + a) + a,
    # The chain rule meets 0 times infinity in these.
    "a + ((x - x) / a)^a + sqrt(a * (x - x))": lambda x, a: a + 0 * x,
    "a + 1 / (1 + exp(1e5 * a * x))": lambda x, a: a + 0 * x,
}


@slow
def test_every_function_has_its_value_and_its_derivative():
    """Fit k has one point, and sees term k alone. Its error is 1 over the derivative."""
    formula = " + ".join(f"s{k} * ({term})" for k, term in enumerate(TERMS))
    x, a, h = np.array([[0.2], [0.3], [0.9]]), 0.5, 1e-7
    y, above, below = (
        np.array([f(x, np.full_like(x, at)) for f in TERMS.values()]) for at in (a, a + h, a - h)
    )
    switches = {f"s{k}": row[:, None] for k, row in enumerate(np.eye(len(TERMS)))}
    result = talweg.fit(formula, x[None], y, {"a": 0.501}, fixed=switches, absolute_weights=True)
    assert result.success.all(), result.message
    np.testing.assert_allclose(result.params["a"], a, rtol=1e-12)
    np.testing.assert_allclose(1 / result.stderr["a"], abs(above - below)[..., 0] / (2 * h), 1e-6)


@slow
def test_sixteen_unknowns_agree_with_scipy():
    formula = " + ".join(f"a{k} / (1 + ((x - m{k}) / w{k})^2)" for k in range(5)) + " + c"
    start = {f"{name}{k}": v for k in range(5) for name, v in (("a", 9), ("m", 2 * k), ("w", 0.5))}
    start["c"] = 1

    def peaks(x, *p):
        return sum(a / (1 + ((x - m) / w) ** 2) for a, m, w in np.reshape(p[:-1], (5, 3))) + p[-1]

    random, x, p0 = np.random.default_rng(0), np.linspace(-2, 10, 150), list(start.values())
    y = np.array([random.normal(peaks(x, *random.normal(p0, 0.1)), 0.1) for _ in range(6)])
    result = talweg.fit(formula, x, y, start, covariance=True)
    p0[1] = 0.01  # SciPy's differences need a size
    assert_agrees(result, [scipy.optimize.curve_fit(peaks, x, row, p0, **TIGHT) for row in y])


def test_y_has_any_leading_shape_and_layout(monkeypatch):
    y = decays(3, 5)
    flat = talweg.fit(DECAY, X, y.reshape(-1, 32), {**START, "a": y[..., 0].ravel()})
    monkeypatch.setattr(_fit, "BLOCK_SIZE", 4 * 32)
    for same in (y, np.asfortranarray(y), y.astype(">f8"), y.tolist()):
        result = talweg.fit("a * np.exp(-t / tau) + c", list(X), same, {**START, "a": y[..., 0]})
        np.testing.assert_equal(result.params["tau"], flat.params["tau"].reshape(3, 5))
    one = talweg.fit(DECAY, X, y[0, 1], {**START, "a": y[0, 1, 0]})
    assert one.params["tau"].shape == () and one.params["tau"] == flat.params["tau"][1]
    assert one.success and one.message == "1 of 1: converged"
    assert talweg.fit(DECAY, X, y[:0], START).cost.shape == (0, 5)


def test_a_masked_value_is_missing_and_the_data_are_left_alone(tmp_path):
    np.save(tmp_path / "y.npy", decays(4))
    y = np.load(tmp_path / "y.npy", mmap_mode="r")
    mask = np.arange(y.size).reshape(y.shape) % 5 == 0
    masked = talweg.fit(DECAY, X, np.ma.array(y, mask=mask), START)
    assert_same(masked, talweg.fit(DECAY, X, np.where(mask, np.nan, y), START))
    assert_same(masked, talweg.fit(DECAY, X, list(np.ma.array(y, mask=mask)), START))
    assert np.all(masked.cost < talweg.fit(DECAY, X, y, START).cost)


def test_data_on_the_device_give_the_same_results(queue, monkeypatch):
    import pyopencl.array

    y = decays(7)
    expected = talweg.fit(DECAY, X, y[1:], {**START, "a": y[1:, 0]}, device=queue)
    monkeypatch.setattr(_fit, "BLOCK_SIZE", 4 * 32)
    x, on_device = (pyopencl.array.to_device(queue, array) for array in (X, y))
    assert_same(talweg.fit(DECAY, x, on_device[1:], {**START, "a": on_device[1:, 0]}), expected)
    plain = talweg.DeviceArray(on_device.data.int_ptr, 32, (6, 32), "float64")
    assert_same(talweg.fit(DECAY, X, plain, {**START, "a": y[1:, 0]}, device=queue), expected)


def test_an_x_that_fp32_would_blur_is_fitted_in_fp64():
    result = talweg.fit(DECAY, 1e9 + X, decays(1).astype(np.float32), START, max_iterations=0)
    assert result.cost.dtype == np.float64


@pytest.mark.parametrize("dtype", [np.float32, "f4", "fp32"])
def test_dtype_overrides_that_of_y(dtype):
    assert talweg.fit(DECAY, X, decays(1), START, dtype=dtype).cost.dtype == np.float32


def test_the_message_counts_the_outcomes():
    y = decays(4)
    y[0], y[1, 3] = np.nan, np.inf
    result = talweg.fit(DECAY, X, y, START)
    assert list(result.outcome[:2]) == [FitOutcome.TOO_FEW_POINTS, FitOutcome.BAD_DATA]
    assert list(result.success) == [False, False, True, True]
    assert result.message.splitlines()[:2] == [
        "2 of 4: converged",
        "1 of 4: the data have an infinite value, or a negative weight or count",
    ]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": "a * exp(-x / tau + c"}, r"never closed\n.*\n {11}\^$"),
        ({"model": decay}, "give a formula as text"),
        ({"start": [900, 50, 10]}, "must map names"),
        ({"start": {"a": 1, "tau": 1}}, '"c" is neither a variable nor a parameter with a start'),
        ({"start": {**START, "a b": 1}}, "'a b' is not a name"),
        ({"start": {**START, "a": [1, 2]}}, r'start of "a" has the shape \(2,\), and needs \(3,\)'),
        ({"start": {**START, "a": None}}, "give real numbers"),
        ({"x": X[1:]}, r"x has the shape \(31,\), and needs \(3, 32\)"),
        ({"y": np.ones((3, 32), complex)}, "give real numbers"),
        ({"y": 1.0}, "its points cannot have"),
        ({"x": [], "y": np.ones((3, 0))}, "from 1 to 65536 points"),
        ({"weights": np.ones(3)}, "weights has the shape"),
        ({"bounds": {"tau": (9, 1)}}, "the lower one first"),
        ({"bounds": {"tau": 0}}, "must be a pair"),
        ({"bounds": {"k": (0, 1)}}, '"k" has bounds, but no start'),
        ({"fixed": "offset"}, '"offset" is fixed, but is not a parameter'),
        ({"likelihood": "mle"}, "poisson"),
        ({"max_iterations": -1}, "max_iterations"),
        ({"dtype": np.float16}, "give float32 or float64"),
    ],
)
def test_a_mistake_is_named(change, words):
    with pytest.raises((talweg.InvalidError, TypeError), match=words):
        talweg.fit(**{"model": DECAY, "x": X, "y": np.ones((3, 32)), "start": START} | change)


@slow
def test_the_example_finds_the_decay_times_and_their_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(Path(__file__).parents[2] / "examples/decay_map.py")
    result = example["result"]
    misses = (result.params["tau"] - example["true_tau"]) / result.stderr["tau"]
    assert result.success.mean() > 0.999
    assert np.std(misses[result.success]) == pytest.approx(1, abs=0.05)
    assert (tmp_path / "decay_map.png").exists()


def test_the_tutorial_prints_what_it_shows(follow_tutorial):
    follow_tutorial("fit.md")
