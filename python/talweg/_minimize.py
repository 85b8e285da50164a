"""Full-batch minimisation, with the arguments and the result of scipy.optimize.minimize."""

import functools
import inspect
import math
import os
import re
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from . import _c
from ._arrays import Array, device_for, is_on_device
from ._device import Device, DeviceLike
from ._errors import InvalidError, NoDeviceError, warn
from ._objective import Function, Objective, set_curvature, take_differences
from ._rules import method_options, spec_text, synonym_among
from ._solver import NotFiniteError, Solver

SCIPY_METHODS = {"lbfgsb": "lbfgs", "trustncg": "newton-cg", "trustexact": "newton"}
SCIPY_OPTIONS = {"maxiter": "max_iterations", "maxcor": "history", "maxls": "max_trials"}
# These are lengths, where ours are root mean squares.
SCIPY_RADII = {"initial_trust_radius": "radius", "max_trust_radius": "max_radius"}
# SciPy's status: 1 is a limit, 2 a loss of precision, and 99 a stop by the callback.
STATUSES = {
    _c.CONVERGED: 0,
    _c.ITERATION_LIMIT: 1,
    _c.PRECISION_LIMIT: 2,
    _c.UNBOUNDED: 3,
    _c.EVALUATION_LIMIT: 1,
}
ROLES = ("scale", "l1")
STOP = object()
NOT_FINITE = 4
STOPPED_BY_CALLBACK = 99
MAX_ITERATIONS = 9e15


class OptimizeResult(dict[str, Any]):
    """The result of a solve: a dict whose keys are attributes too.

    Where SciPy is installed, a result is also SciPy's OptimizeResult.

    Attributes:
        x: The best point seen.
        fun: The function's value there.
        jac: Its gradient there.
        success: Whether the solve converged.
        status: 0 if it did. 1: a limit on iterations or calls was reached. 2: no lower point was
            found. 3: the function falls without end. 4: the function or its gradient is not finite
            at the start, or its Hessian at x. 99: the callback stopped it.
        message: Why it ended, and what to do about it.
        nit: The number of iterations. `nfev`, `njev` and `nhev` count the calls.
        hess_inv: With NumPy arrays only: a matrix from bfgs, or an operator from lbfgs with SciPy.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        return "\n".join(f"{key:>8}: {value}" for key, value in self.items())


@functools.cache
def _scipy_types() -> ModuleType | None:
    try:
        from . import _scipy
    except ImportError:
        return None
    return _scipy


def new_result(**fields: Any) -> OptimizeResult:
    scipy = _scipy_types()
    kind: type[OptimizeResult] = scipy.OptimizeResult if scipy else OptimizeResult
    return kind(**fields)


def _method_named(name: str) -> str:
    """Our name for a method. The library refuses an unknown one, with the list."""
    bare = name.lower().replace("-", "").replace("_", "")
    ours = {method.replace("-", ""): method for method in method_options()}
    return {**ours, **SCIPY_METHODS}.get(bare, name)


def _in_our_terms(key: str, value: Any, size: int) -> tuple[str, Any]:
    if key == "maxiter":  # SciPy takes any number
        value = math.ceil(min(max(value, 0), MAX_ITERATIONS))
    if key in SCIPY_RADII:
        return SCIPY_RADII[key], value / math.sqrt(max(size, 1))
    return SCIPY_OPTIONS.get(key, key), value


def _spec(method: str, rest: str, start: Array, options: Mapping[str, Any]) -> str:
    ours = {key: _in_our_terms(key, value, start.size) for key, value in options.items()}
    known = method_options().get(method)
    unknown = [key for key in ours if known and ours[key][0] not in known]
    if unknown:
        names = {key: synonym_among(key, known or ()) for key in unknown}
        advice = "".join(f'use {name} in place of "{key}"; ' for key, name in names.items() if name)
        warn(f"{advice}{method} ignores the options {', '.join(unknown)}", RuntimeWarning)
    given = dict(option for key, option in ours.items() if key not in unknown)
    if "dtype" not in rest.lower():
        given.setdefault("dtype", "fp32" if start.dtype == np.float32 else "fp64")
    return spec_text(f"{method} {rest}", given)


def choose_device(start: Array, device: DeviceLike, spec: str) -> Device:
    """Where the user has named no device, the best that has the precision."""
    named = device is not None or is_on_device(start) or os.environ.get("TALWEG_DEVICE", "").strip()
    if named or not synonym_among("fp64", re.split(r"[\s,=]+", spec)):
        return device_for(start, device)
    try:
        return device_for(start, "host fp64")
    except NoDeviceError as error:
        raise NoDeviceError(f"{error}. Unknowns in float32 need no fp64") from None


def _limits(bounds: Any, start: Array) -> tuple[Array, ...]:
    """Takes a scipy.optimize.Bounds, or a (lower, upper) for each element; None is no bound."""
    if hasattr(bounds, "lb"):
        sides = [bounds.lb, bounds.ub]
    else:
        pairs = list(bounds)
        sides = [
            [-np.inf if lower is None else lower for lower, _ in pairs],
            [np.inf if upper is None else upper for _, upper in pairs],
        ]
    for side in sides:
        if not is_on_device(side) and np.size(side) not in (1, start.size):
            raise InvalidError(f"there are {np.size(side)} bounds for {start.size} unknowns")
    lower, upper = (
        side if is_on_device(side) else np.broadcast_to(np.ravel(side), start.size)
        for side in sides
    )
    on_host = not (is_on_device(lower) or is_on_device(upper))
    return (
        () if on_host and (lower == -np.inf).all() and (upper == np.inf).all() else (lower, upper)
    )


def _is_vector(value: Any) -> bool:
    return value is not None and (is_on_device(value) or np.ndim(value) > 0)


def _first_inverse(matrix: Any, size: int) -> Array:
    matrix = np.asarray(matrix, np.float64)
    if matrix.shape != (size, size):
        raise InvalidError(f"hess_inv0 has the shape {matrix.shape}, and needs {(size, size)}")
    matrix = (matrix + matrix.T) / 2
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise InvalidError("the 'hess_inv0' matrix isn't positive definite.") from None
    return matrix


def call_back(callback: Function, x: Array, **progress: Any) -> Any:
    """Gives the user's callback what it asks for. StopIteration is returned as STOP."""
    try:
        names = set(inspect.signature(callback).parameters)
    except ValueError:  # some built-in functions have no signature
        names = set()
    try:
        if names == {"intermediate_result"}:
            return callback(intermediate_result=new_result(x=x, **progress))
        return callback(x)
    except StopIteration:
        return STOP


def _run(
    solver: Solver, objective: Objective, callbacks: list[Function], max_calls: float
) -> tuple[int, str]:
    """Returns the status and the message."""
    report = solver.report
    while True:
        iterations = report.iterations
        try:
            solver.iterate(to_the_end=not callbacks and max_calls == math.inf)
        except NotFiniteError as error:
            return NOT_FINITE, str(error)
        if report.iterations > iterations and any(
            call_back(callback, solver.read("x"), fun=report.value) is STOP
            for callback in callbacks
        ):
            return STOPPED_BY_CALLBACK, "`callback` raised `StopIteration`."
        if report.outcome != _c.RUNNING:
            return STATUSES[report.outcome], solver.message()
        if objective.calls >= max_calls:
            return STATUSES[_c.ITERATION_LIMIT], "evaluation limit: raise maxfun to go on"


def _result(solver: Solver, objective: Objective, status: int, message: str) -> OptimizeResult:
    report, x = solver.report, solver.read("x")
    gradient = x + np.nan if np.isnan(report.value) else solver.read("gradient")
    objective.mark_unknown(gradient)
    return new_result(
        message=message,
        success=status == 0,
        status=status,
        fun=report.value,
        x=x,
        nit=report.iterations,
        jac=gradient,
        nfev=objective.calls,
        njev=report.evaluations,
        nhev=report.products + report.hessians,
    )


def _inverse_hessian(solver: Solver, method: str) -> dict[str, Any]:
    if method == "bfgs":
        return {"hess_inv": solver.inverse()}
    if method == "lbfgs" and (scipy := _scipy_types()):
        return {"hess_inv": scipy.InverseHessian(*solver.pairs())}
    return {}


def _show(result: OptimizeResult) -> None:
    print(result)
    if not result.success:
        scipy = _scipy_types()
        warn(result.message, scipy.OptimizeWarning if scipy else UserWarning)


def minimize(
    fun: Function,
    x0: Any,
    args: Any = (),
    method: str | None = None,
    jac: Function | bool | str | None = None,
    hess: Function | str | None = None,
    hessp: Function | None = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Function | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    device: DeviceLike = None,
) -> OptimizeResult:
    """Minimises a smooth function, as scipy.optimize.minimize does.

    Args:
        fun: The function, called as `fun(x, *args)`. It may change or keep `x`.
        x0: The start, of any shape. float32 is solved in fp32, and anything else in fp64. If it is
            a PyOpenCL array, so is every vector, and `jac` is required.
        args: More arguments for the functions.
        method: lbfgs (the default), bfgs, cg, gd, newton or newton-cg, with any options, as in
            "lbfgs history=20". L-BFGS-B, BFGS, CG, Newton-CG, trust-ncg and trust-exact work too.
        jac: The gradient as a function, or True if `fun` returns it with the value. By default it
            comes from central differences, at about two calls of `fun` for each unknown. Their
            steps stay within the bounds, and fit each unknown's scale and the function's rounding.
        hess: For the Newton methods: the Hessian as a function. The default is finite differences.
        hessp: Or its product with a vector, called as `hessp(x, vector, *args)`.
        bounds: For lbfgs: a (lower, upper) pair for each unknown, or a scipy.optimize.Bounds.
        constraints: Must be empty.
        tol: The option gtol.
        callback: Called after each iteration, as `callback(x)` or `callback(intermediate_result)`.
            Raising StopIteration ends the solve.
        options: The solver's own, of which `scale` and `l1` may have a value for each unknown. Also
            SciPy's `maxiter`, `maxfun`, `maxcor`, `maxls`, `initial_trust_radius`,
            `max_trust_radius`, `eps`, `finite_diff_rel_step`, `workers`, `hess_inv0`, `return_all`
            and `disp`. Any other brings a warning.
        device: By default TALWEG_DEVICE, or else one that has the precision, preferably a CPU.

    Returns:
        The result. A solve that does not converge raises nothing, so check its `success`.

    Raises:
        InvalidError: The method, an option or a shape is wrong, or the method takes no bounds.
    """
    args = args if isinstance(args, tuple) else (args,)
    on_device = is_on_device(x0)
    start = x0 if on_device else np.atleast_1d(x0)
    name, _, rest = (method or "lbfgs").strip().partition(" ")
    name = _method_named(name)
    if constraints:
        raise InvalidError("Talweg's solvers take bounds, but no other constraints")
    if name == "linear-cg":
        raise InvalidError("linear-cg solves a linear system, from C; to minimise, use cg")
    if name == "lm":
        raise InvalidError("lm needs residuals; call talweg.least_squares")
    if start.dtype.kind == "c":
        raise InvalidError("x0 is complex; give its real and imaginary parts as real unknowns")
    if on_device and not (jac is True or callable(jac)):
        raise InvalidError("with PyOpenCL arrays, give the gradient as jac")
    if on_device and name == "newton-cg" and callable(hess) and hessp is None:
        raise InvalidError("with PyOpenCL arrays, newton-cg takes hessp and not hess")

    given = {key: value for key, value in (options or {}).items() if value is not None}
    if tol is not None:
        given.setdefault("gtol", tol)
    show, max_calls = given.pop("disp", False), given.pop("maxfun", np.inf)
    keeps_all = given.pop("return_all", False)
    first_inverse = given.pop("hess_inv0", None) if name == "bfgs" else None
    # These options may have a value for each unknown.
    roles = {key: given.pop(key) for key in ROLES if _is_vector(given.get(key))}
    limits = () if bounds is None else _limits(bounds, start)
    if limits and name != "lbfgs" and name in method_options():
        raise InvalidError(f"{name} takes no bounds; use lbfgs")
    if ("l1" in roles or given.get("l1")) and name != "lbfgs" and name in method_options():
        raise InvalidError(f"{name} takes no l1; use lbfgs")
    objective = Objective(fun, jac, args, limits, **take_differences(given, start.size))
    spec = _spec(name, rest, start, given)
    solver = Solver(choose_device(start, device, spec), spec, start)
    try:
        for role, side in zip(("lower", "upper"), limits, strict=False):
            solver.write(role, side)
        for role, values in roles.items():
            solver.write(role, values)
        solver.set_objective(objective)
        set_curvature(solver, name, hess, hessp, args)
        if first_inverse is not None:
            solver.set_inverse(_first_inverse(first_inverse, start.size))
        iterates = [solver.read("x")] if keeps_all else []
        callbacks: list[Function] = [iterates.append] if keeps_all else []
        callbacks += [] if callback is None else [callback]
        result = _result(solver, objective, *_run(solver, objective, callbacks, max_calls))
        if keeps_all:
            result["allvecs"] = iterates
        if not on_device:  # there it would be the only thing to cross to the host
            result.update(_inverse_hessian(solver, name))
    finally:
        solver.handle.close()
    if show:
        _show(result)
    return result


def _for_scipy(
    method: str | None,
    device: DeviceLike,
    fun: Function,
    x0: Any,
    **given: Any,
) -> OptimizeResult:
    """SciPy gives a method its arguments and its options as keywords alike."""
    names = given.keys() & inspect.signature(minimize).parameters.keys()
    arguments: dict[str, Any] = {"device": device} | {name: given.pop(name) for name in names}
    return minimize(fun, x0, method=method, options=given, **arguments)


def scipy_method(
    method: str | None = None, *, device: DeviceLike = None
) -> Callable[..., OptimizeResult]:
    """Returns a solver for the `method` argument of scipy.optimize.minimize.

    So it also works in what is built on that, such as basinhopping. `method` and `device` are as in
    `minimize`.
    """
    return functools.partial(_for_scipy, method, device)
