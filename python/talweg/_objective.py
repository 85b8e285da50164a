"""The functions that `minimize` is given, as the callbacks that a solver needs."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ._arrays import Array, is_on_device
from ._differences import Differences
from ._errors import InvalidError, warn
from ._solver import Solver

Function = Callable[..., Any]


def _scalar(value: Any) -> float:
    if isinstance(value, float):
        return float(value)
    array = value.get() if is_on_device(value) else np.asarray(value, dtype=object)
    if array.size != 1:
        raise InvalidError("fun must return one number, or with jac=True (value, gradient)")
    return float(array.item())


def _value(fun: Function, args: tuple[Any, ...], x: Array) -> float:
    return _scalar(fun(x.copy(), *args))


def take_differences(options: dict[str, Any], size: int) -> dict[str, Any]:
    """Removes the options for finite differences, and gives them as arguments of Differences."""
    taken = {
        "step": options.pop("eps", 0),
        "relative_step": options.pop("finite_diff_rel_step", 0),
    }
    for steps in taken.values():
        if np.size(steps) not in (1, size) or not np.isfinite(steps).all():
            raise InvalidError(f"eps and finite_diff_rel_step take 1 or {size} finite numbers")
    if callable(options.get("workers")):
        taken["workers"] = options.pop("workers")
    return taken


class Objective:
    """The user's functions as one that gives the value and the gradient."""

    def __init__(
        self, fun: Function, jac: Any, args: tuple[Any, ...], limits: Any, **differences: Any
    ) -> None:
        self.fun, self.jac, self.args = fun, jac, args
        self.differences = Differences(functools.partial(_value, fun, args), limits, **differences)
        self._points = 0

    @property
    def calls(self) -> int:
        return self._points + self.differences.calls

    def __call__(self, x: Array) -> tuple[float, Array]:
        self._points += 1
        if self.jac is True:
            value, gradient = self.fun(x, *self.args)
            return _scalar(value), gradient
        value = _value(self.fun, self.args, x)
        if callable(self.jac):
            return value, self.jac(x, *self.args)
        return value, self.differences.gradient(x, value)

    def mark_unknown(self, gradient: Array) -> None:
        """Differences cannot tell the slope of an unknown that its bounds fix."""
        if self.differences.limits and not (self.jac is True or callable(self.jac)):
            gradient.flat[np.equal(*self.differences.limits)] = np.nan


def _products_of(hess: Function, args: tuple[Any, ...]) -> Function:
    """For newton-cg, which multiplies many vectors by the Hessian at one point."""
    point, matrix = None, None

    def product(x: Array, vector: Array) -> Array:
        nonlocal point, matrix
        if point is None or not np.array_equal(x, point):
            point, matrix = x.copy(), hess(x, *args)
        return matrix @ vector.ravel()

    return product


def set_curvature(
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
