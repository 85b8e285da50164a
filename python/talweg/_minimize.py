"""Full-batch minimisation, with the arguments and the result of scipy.optimize.minimize."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _c
from ._arrays import Array, device_for, is_on_device
from ._device import Device, DeviceLike
from ._differences import Differences
from ._errors import InvalidError, NoDeviceError, warn
from ._rules import method_options, spec_text
from ._solver import NotFiniteError, Solver

Function = Callable[..., Any]

SCIPY_METHODS = {"lbfgsb": "lbfgs", "trustncg": "newton-cg", "trustexact": "newton"}
SCIPY_OPTIONS = {"maxiter": "max_iterations", "maxcor": "history", "initial_trust_radius": "radius"}
# SciPy's status: 1 is a limit, 2 a loss of precision, and 99 a stop by the callback.
STATUSES = {_c.CONVERGED: 0, _c.ITERATION_LIMIT: 1, _c.PRECISION_LIMIT: 2, _c.UNBOUNDED: 3}
NOT_FINITE = 4
STOPPED_BY_CALLBACK = 99


class OptimizeResult(dict[str, Any]):
    """A dict whose keys are attributes too: x, fun, jac, success, status, message, nit, nfev..."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        return "\n".join(f"{key:>8}: {value}" for key, value in self.items())


def _method_named(name: str) -> str:
    """Our name for a method. The library refuses an unknown one, with the list."""
    bare = name.lower().replace("-", "").replace("_", "")
    ours = {method.replace("-", ""): method for method in method_options()}
    return {**ours, **SCIPY_METHODS}.get(bare, name)


def _spec(method: str, rest: str, start: Array, options: Mapping[str, Any]) -> str:
    given = {SCIPY_OPTIONS.get(key, key): v for key, v in options.items() if v is not None}
    unknown = [key for key in given if key not in method_options().get(method, given)]
    if unknown:
        warn(f"{method} ignores the options {', '.join(unknown)}", RuntimeWarning)
    if "dtype" not in rest.lower():
        given.setdefault("dtype", "fp32" if start.dtype == np.float32 else "fp64")
    return spec_text(f"{method} {rest}", {k: v for k, v in given.items() if k not in unknown})


def _device(start: Array, device: DeviceLike, spec: str) -> Device:
    """Where the user has named no device, the best that has the precision."""
    named = device is not None or is_on_device(start) or os.environ.get("TALWEG_DEVICE", "").strip()
    if named or "fp64" not in spec.lower():
        return device_for(start, device)
    try:
        return device_for(start, "host fp64")
    except NoDeviceError as error:
        raise NoDeviceError(f"{error}. A float32 x0 needs no fp64") from None


def _limits(bounds: Any, start: Array) -> tuple[Array, Array]:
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
    return lower, upper


class _Objective:
    """The user's functions as one that gives the value and the gradient."""

    def __init__(self, fun: Function, jac: Any, args: tuple[Any, ...], limits: Any) -> None:
        self.fun, self.jac, self.args = fun, jac, args
        self.differences = Differences(lambda x: self._scalar(self._call(x)), limits)
        self.calls = 0

    def _call(self, x: Array) -> Any:
        self.calls += 1
        return self.fun(x if self.jac is True else x.copy(), *self.args)

    @staticmethod
    def _scalar(value: Any) -> float:
        array = value.get() if is_on_device(value) else np.asarray(value, dtype=object)
        if array.size != 1:
            raise InvalidError("fun must return one number, or with jac=True (value, gradient)")
        return float(array.item())

    def __call__(self, x: Array) -> tuple[float, Array]:
        if self.jac is True:
            value, gradient = self._call(x)
            return self._scalar(value), gradient
        value = self._scalar(self._call(x))
        if callable(self.jac):
            return value, self.jac(x, *self.args)
        return value, self.differences.gradient(x, value)


def _products_of(hess: Function, args: tuple[Any, ...]) -> Function:
    """For newton-cg, which multiplies many vectors by the Hessian at one point."""
    point, matrix = None, None

    def product(x: Array, vector: Array) -> Array:
        nonlocal point, matrix
        if point is None or not np.array_equal(x, point):
            point, matrix = x.copy(), hess(x, *args)
        return matrix @ vector.ravel()

    return product


def _set_curvature(
    solver: Solver, method: str, hess: Any, hessp: Any, args: tuple[Any, ...]
) -> None:
    if not method.startswith("newton"):
        if hess is not None or hessp is not None:
            warn(f"{method} does not use hess or hessp", RuntimeWarning)
    elif callable(hess) and method == "newton":
        solver.set_hessian(lambda x: hess(x, *args))
    elif hessp is not None:
        solver.set_product(lambda x, vector: hessp(x, vector, *args))
    elif callable(hess):
        solver.set_product(_products_of(hess, args))


def _wants_to_stop(callback: Function, x: Array, value: float) -> bool:
    try:
        names = set(inspect.signature(callback).parameters)
    except ValueError:  # some built-in functions have no signature
        names = set()
    try:
        if names == {"intermediate_result"}:
            callback(intermediate_result=OptimizeResult(x=x, fun=value))
        else:
            callback(x)
    except StopIteration:
        return True
    return False


def _run(
    solver: Solver, objective: _Objective, callback: Function | None, max_calls: float
) -> tuple[int, str]:
    """Returns the status and the message."""
    report = solver.report
    while True:
        iterations = report.iterations
        try:
            solver.iterate()
        except NotFiniteError as error:
            return NOT_FINITE, str(error)
        advanced = report.iterations > iterations
        if callback and advanced and _wants_to_stop(callback, solver.read("x"), report.value):
            return STOPPED_BY_CALLBACK, "the callback raised StopIteration"
        if report.outcome != _c.RUNNING:
            return STATUSES[report.outcome], _c.lib.talweg_outcome_text(report.outcome).decode()
        if objective.calls >= max_calls:
            return STATUSES[_c.ITERATION_LIMIT], "evaluation limit: raise maxfun to go on"


def _result(solver: Solver, objective: _Objective, status: int, message: str) -> OptimizeResult:
    report, x = solver.report, solver.read("x")
    return OptimizeResult(
        message=message,
        success=status == 0,
        status=status,
        fun=report.value,
        x=x,
        nit=report.iterations,
        jac=x + np.nan if np.isnan(report.value) else solver.read("gradient"),
        nfev=objective.calls,
        njev=report.evaluations,
        nhev=report.products + report.hessians,
    )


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
    """Minimises a smooth `fun(x, *args)` from `x0`, as scipy.optimize.minimize does.

    `method` is lbfgs (the default), bfgs, cg, gd, newton or newton-cg, or SciPy's name for one, and
    may carry options: "lbfgs history=20". A float32 `x0` is solved in fp32, any other in fp64.

    If `x0` is a PyOpenCL array, so is every vector, on its queue.
    """
    args = args if isinstance(args, tuple) else (args,)
    on_device = is_on_device(x0)
    start = x0 if on_device else np.atleast_1d(x0)
    name, _, rest = (method or "lbfgs").strip().partition(" ")
    name = _method_named(name)
    if constraints:
        raise InvalidError("Talweg's solvers take bounds, but no other constraints")
    if start.dtype.kind == "c":
        raise InvalidError("x0 is complex; give its real and imaginary parts as real unknowns")
    if on_device and not (jac is True or callable(jac)):
        raise InvalidError("with PyOpenCL arrays, give the gradient as jac")
    if on_device and name == "newton-cg" and callable(hess) and hessp is None:
        raise InvalidError("with PyOpenCL arrays, newton-cg takes hessp and not hess")

    options = {"gtol": tol, **(options or {})}
    show, max_calls = options.pop("disp", False), options.pop("maxfun", None)
    limits = () if bounds is None else _limits(bounds, start)
    objective = _Objective(fun, jac, args, limits)
    spec = _spec(name, rest, start, options)
    solver = Solver(_device(start, device, spec), spec, start)
    try:
        for role, side in zip(("lower", "upper"), limits, strict=False):
            solver.write(role, side)
        solver.set_objective(objective)
        _set_curvature(solver, name, hess, hessp, args)
        ending = _run(solver, objective, callback, np.inf if max_calls is None else max_calls)
        result = _result(solver, objective, *ending)
    finally:
        solver.handle.close()
    if show:
        print(result)
    return result
