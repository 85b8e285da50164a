"""One nonlinear fit, with the arguments and result of scipy.optimize.least_squares."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _c
from ._arrays import Array, is_on_device
from ._device import DeviceLike
from ._errors import InvalidError, warn
from ._minimize import STOP, OptimizeResult, call_back, choose_device, new_result
from ._objective import Function
from ._rules import spec_text
from ._solver import NotFiniteError, Solver

# SciPy's status: above 0 is a success, 0 a limit, and -2 a stop by the callback.
STATUSES = {_c.CONVERGED: 1, _c.ITERATION_LIMIT: 0, _c.EVALUATION_LIMIT: 0}
FAILED, STOPPED_BY_CALLBACK = -1, -2
DIFFERENCES = {"2-point": "forward", "3-point": "central"}
# A sparse Jacobian with up to this many elements, zeros included, is solved faster as a dense one.
MAX_DENSE = 2**20


class _Latest:
    """A function that keeps its latest result, and is not called again for the same point."""

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self.function, self.calls = function, 0
        self._point: bytes | None = None

    def __call__(self, x: Array) -> Any:
        if (point := x.tobytes()) != self._point:
            self._point = None
            self._result, self._point = self.function(x.copy()), point
            self.calls += 1
        return self._result


def _residuals(values: Any) -> Array:
    residuals = np.atleast_1d(values)
    if residuals.ndim > 1 or residuals.dtype.kind not in "biuf" or residuals.size == 0:
        raise InvalidError(
            "fun must return real residuals in at most one dimension, "
            f"not {residuals.dtype} of the shape {residuals.shape}"
        )
    if np.ma.is_masked(residuals):
        raise InvalidError("fun returns masked residuals; return their .compressed() instead")
    return residuals


def _epsilon(residuals: Array) -> float | None:
    return float(np.finfo(residuals.dtype).eps) if residuals.dtype.kind == "f" else None


def _is_dense(matrix: Any) -> bool:
    return not (hasattr(matrix, "toarray") or hasattr(matrix, "matvec"))


def _jacobian(matrix: Any, shape: tuple[int, int]) -> Any:
    matrix = np.atleast_2d(matrix) if _is_dense(matrix) else matrix
    if matrix.shape != shape:
        raise InvalidError(f"jac returns the shape {matrix.shape}, and needs {shape}")
    return matrix


def _by_complex_step(fun: Callable[[Array], Any]) -> Callable[[Array], Array]:
    def jacobian(x: Array) -> Array:
        steps = np.finfo(x.dtype).eps * np.where(x == 0, 1, abs(x))
        columns = [np.imag(np.atleast_1d(fun(x + 1j * move))) for move in np.diag(steps)]
        return np.transpose(columns) / steps

    return jacobian


def _for_each_unknown(values: Any, name: str, start: Array) -> Array:
    if np.size(values) not in (1, start.size) or np.ndim(values) > 1:
        raise InvalidError(f"{name} needs one number, or {start.size}")
    return np.broadcast_to(np.asarray(values, np.float64), start.shape)


def _roles(start: Array, bounds: Any, x_scale: Any) -> dict[str, Array]:
    sides = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else tuple(bounds)
    if len(sides) != 2:
        raise InvalidError("bounds takes all the lower bounds and all the upper: (lower, upper)")
    lower, upper = (_for_each_unknown(side, "each side of bounds", start) for side in sides)
    if not (lower <= upper).all():
        raise InvalidError("a lower bound is above its upper bound, or one of them is None or NaN")
    if ((start < lower.astype(start.dtype)) | (start > upper.astype(start.dtype))).any():
        raise InvalidError("x0 is outside the bounds")
    roles = {"lower": lower, "upper": upper} if np.isfinite([lower, upper]).any() else {}
    if isinstance(x_scale, str) and x_scale != "jac":
        raise InvalidError(f'x_scale cannot be "{x_scale}"; give "jac" or positive numbers')
    if x_scale is not None and not isinstance(x_scale, str):
        roles["scale"] = _for_each_unknown(x_scale, "x_scale", start)
    return roles


def _start(x0: Any) -> Array:
    if is_on_device(x0):
        raise InvalidError("least_squares takes NumPy arrays; from C, lm works on device buffers")
    start = np.atleast_1d(x0)
    if start.ndim > 1 or start.dtype.kind == "c":
        raise InvalidError("x0 must be real, and have at most one dimension")
    return start.astype(np.float32 if start.dtype == np.float32 else np.float64)


def _takes_products(matrix: Any, tr_solver: str | None) -> bool:
    if hasattr(matrix, "matvec"):
        return True
    if tr_solver is not None:
        return tr_solver == "lsmr"
    return not _is_dense(matrix) and math.prod(matrix.shape) > MAX_DENSE


def _weighted(matrix: Any, weights: Array) -> Any:
    """The result's J'J is the Gauss-Newton matrix. Outliers weigh more in it than in SciPy's."""
    roots = np.sqrt(weights)
    if _is_dense(matrix):
        return roots[:, None] * matrix
    from scipy.sparse import diags_array, linalg

    rows = diags_array(roots)
    return (linalg.aslinearoperator(rows) if hasattr(matrix, "matvec") else rows) @ matrix


def _run(solver: Solver, count: int, callback: Function | None) -> tuple[int, str]:
    """Returns the status and the message."""
    report = solver.report
    while True:
        iterations = report.iterations
        try:
            solver.iterate(to_the_end=callback is None)
        except NotFiniteError as error:
            raise InvalidError(str(error)) from None
        if callback is not None and report.iterations > iterations:
            progress = {"cost": report.value, "nit": report.iterations, "nfev": report.evaluations}
            residuals = solver.read("residuals", (count,))
            answer = call_back(callback, solver.read("x"), fun=residuals, **progress)
            if answer is STOP or answer is True:
                return STOPPED_BY_CALLBACK, "stopped by the callback"
        if report.outcome != _c.RUNNING:
            message = re.sub("max_evaluations|max_iterations", "max_nfev", solver.message())
            return STATUSES.get(report.outcome, FAILED), message


def least_squares(
    fun: Function,
    x0: Any,
    jac: Function | str = "2-point",
    bounds: Any = (-np.inf, np.inf),
    method: str = "trf",
    ftol: float | None = None,
    xtol: float | None = None,
    gtol: float | None = None,
    x_scale: Any = None,
    loss: str = "linear",
    f_scale: float = 1.0,
    diff_step: Any = None,
    tr_solver: str | None = None,
    tr_options: Mapping[str, Any] | None = None,
    jac_sparsity: Any = None,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    callback: Function | None = None,
    workers: Function | None = None,
    *,
    covariance: bool = False,
    device: DeviceLike = None,
) -> OptimizeResult:
    """Minimises half the sum of the squared residuals, as scipy.optimize.least_squares does.

    Args:
        fun: The residuals, as a vector. It is called as `fun(x, *args, **kwargs)`.
        x0: The start, within the bounds. float32 is solved in fp32, and anything else in fp64.
        jac: The Jacobian, as a function that returns an array, a sparse matrix or a LinearOperator.
            Or how to estimate it: "2-point", "3-point" or "cs", the complex step.
        bounds: (lower, upper), each a number or one for each unknown, or a scipy.optimize.Bounds.
        method: "trf", "dogbox" or "lm". All three are Levenberg-Marquardt in a trust region.
        ftol: Ends the fit sooner, once a step lowers the cost by less than this share.
        xtol: The same, once a step is shorter than this share of the largest unknown.
        gtol: The same, once no element of the gradient is larger.
        x_scale: The typical size of each unknown. By default, and for "jac", the solver chooses.
        loss: "linear", "soft_l1", "huber", "cauchy" or "arctan".
        f_scale: The size from which that loss takes a residual for an outlier.
        diff_step: The step of differences, as a share of each unknown. Of several, the largest.
        tr_solver: "exact" factors a dense matrix. "lsmr" only multiplies by what `jac` returns, and
            is the default for a LinearOperator or a sparse matrix of over a million elements.
        tr_options: Ignored, with a warning.
        jac_sparsity: Likewise.
        max_nfev: The most calls of `fun`, apart from those for differences.
        verbose: Prints the result, unless it is 0.
        args: More arguments for the functions.
        kwargs: Keyword arguments for them.
        callback: Called after each iteration, as `callback(x)` or `callback(intermediate_result)`.
            Raising StopIteration or returning True ends the fit.
        workers: Ignored, with a warning.
        covariance: Adds the covariance of `x` to the result, as `cov`. It is infinite if the data
            do not determine `x`.
        device: By default TALWEG_DEVICE, or else one that has the precision, preferably a CPU.

    Returns:
        SciPy's fields, and `nit`. `status` is 1 for a success, 0 at a limit, -1 if no lower point
        can be found though the gradient is not small, and -2 after a stop by the callback.

    Raises:
        InvalidError: An argument is wrong, or at `x0` the residuals or the Jacobian are not finite,
            or the residuals are too small or too large to square.
    """
    start = _start(x0)
    roles = _roles(start, bounds, x_scale)
    for name, value, choices in (
        ("method", method, ["trf", "dogbox", "lm"]),
        ("jac", "cs" if callable(jac) else jac, [*DIFFERENCES, "cs"]),
        ("loss", loss, ["linear", "soft_l1", "huber", "cauchy", "arctan"]),
        ("tr_solver", tr_solver, [None, "exact", "lsmr"]),
    ):
        if not isinstance(value, str | None) or value not in choices:
            raise InvalidError(f"{name} cannot be {value!r}; give one of {choices}")
    unused = {"tr_options": tr_options or None, "jac_sparsity": jac_sparsity, "workers": workers}
    if names := [name for name, value in unused.items() if value is not None]:
        warn(f"least_squares ignores {', '.join(names)}", RuntimeWarning)

    def bind(function: Function) -> Callable[[Array], Any]:
        return lambda x: function(x, *args, **(kwargs or {}))

    residuals = _Latest(lambda x: _residuals(bind(fun)(x)))
    shape = (residuals(start).size, start.size)
    derive = bind(jac) if callable(jac) else _by_complex_step(bind(fun))
    jacobian = _Latest(lambda x: _jacobian(derive(x), shape))
    is_estimated = isinstance(jac, str) and jac in DIFFERENCES
    takes_products = not is_estimated and _takes_products(jacobian(start), tr_solver)
    if covariance and takes_products:
        raise InvalidError('the covariance needs a matrix from jac, and tr_solver="exact"')

    options = {
        "residuals": shape[0],
        "dtype": "fp32" if start.dtype == np.float32 else "fp64",
        "jacobian": "products" if takes_products else None,
        "loss": loss,
        "loss_scale": None if loss == "linear" else f_scale,
        "differences": DIFFERENCES[str(jac)] if is_estimated else None,
        "difference_step": None if diff_step is None else float(np.max(diff_step)),
        "residual_epsilon": _epsilon(residuals(start)),
        "ftol": ftol,
        "xrtol": xtol,
        "gtol": gtol,
        "max_evaluations": max_nfev,
        "max_iterations": max_nfev,
    }
    spec = spec_text("lm", {key: value for key, value in options.items() if value is not None})
    solver = Solver(choose_device(start, device, spec), spec, start)
    try:
        for role, values in roles.items():
            solver.write(role, values)
        solver.set_function(_c.RESIDUALS, residuals, shape[:1], "fun's result")
        if takes_products:
            solver.set_jacobian_products(jacobian, shape[0])
        elif not is_estimated:
            solver.set_function(_c.JACOBIAN, jacobian, shape, "the Jacobian")
        status, message = _run(solver, shape[0], callback)

        x, report = solver.read("x"), solver.report
        matrix = solver.read("jacobian", shape) if is_estimated else jacobian(x)
        sides = [roles.get(side, np.nan) for side in ("lower", "upper")]
        at_lower, at_upper = (np.isclose(x, side, np.finfo(x.dtype).eps, 0) for side in sides)
        result = new_result(
            message=message,
            success=status > 0,
            status=status,
            fun=solver.read("residuals", shape[:1]),
            x=x,
            cost=report.value,
            jac=matrix
            if loss == "linear"
            else _weighted(matrix, solver.read("weights", shape[:1])),
            grad=solver.read("gradient"),
            optimality=report.gradient_norm,
            active_mask=np.where(at_lower, -1, at_upper.astype(int)),
            nit=report.iterations,
            nfev=report.evaluations,
            njev=report.hessians if is_estimated else jacobian.calls,
        )
        if covariance:
            result["cov"] = solver.covariance()
    finally:
        solver.handle.close()
    if verbose:
        print(result)
    return result
