"""Runs SciPy on the solvers' test problems, and writes the results that the tests compare with.

Both sides call the same C functions, and stop at the same test on the gradient's largest element.
"""

import argparse
import ctypes
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import scipy
from scipy.optimize import Bounds, OptimizeResult, minimize

ROOT = Path(__file__).resolve().parents[2]
GTOL = 1e-6
MAX_ITERATIONS = 2000
LBFGSB = {"gtol": GTOL, "ftol": 0, "maxcor": 10}
# The trust-region methods test the 2-norm, so the callback stops them instead.
COUNTERPARTS: dict[str, tuple[str, dict[str, float]]] = {
    "lbfgs": ("L-BFGS-B", LBFGSB),
    "bfgs": ("BFGS", {"gtol": GTOL}),
    "cg": ("CG", {"gtol": GTOL}),
    "newton-cg": ("trust-ncg", {"gtol": GTOL, "max_trust_radius": 1e12}),
    "newton": ("trust-exact", {"gtol": GTOL, "max_trust_radius": 1e12}),
}

Function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p)


class Head(ctypes.Structure):
    """What mgh_problem and boxed_problem begin with."""

    _fields_: ClassVar[Any] = (("name", ctypes.c_char_p), ("n", ctypes.c_int))


class Boxed(Head):
    _fields_ = (("value", Function),)


def problems(at: Any, kind: type[Head]) -> Iterator[Any]:
    at.argtypes, at.restype = [ctypes.c_size_t], ctypes.POINTER(kind)
    return (found.contents for found in itertools.takewhile(bool, map(at, itertools.count())))


class Counted:
    """One problem of the MGH set, which counts the calls that it gets."""

    def __init__(self, library: ctypes.CDLL, problem: Head) -> None:
        self.library, self.problem, self.n = library, ctypes.byref(problem), problem.n
        self.evaluations = self.hessians = 0

    def measure(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = np.empty(self.n)
        return self.library.mgh_value(self.problem, x.ctypes, gradient.ctypes), gradient

    def value(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        self.evaluations += 1
        return self.measure(x)

    def hessian(self, x: np.ndarray) -> np.ndarray:
        self.hessians += 1
        hessian = np.empty((self.n, self.n))
        self.library.mgh_hessian(self.problem, x.ctypes, hessian.ctypes)
        return hessian

    def stop_if_flat(self, intermediate_result: OptimizeResult) -> None:
        if np.abs(self.measure(intermediate_result.x)[1]).max() <= GTOL:
            raise StopIteration

    def solve(self, method: str, options: dict[str, float]) -> float:
        start = np.empty(self.n)
        self.library.mgh_start(self.problem, start.ctypes)
        second_order: dict[str, dict[str, Any]] = {
            "trust-ncg": {"hessp": lambda x, vector: self.hessian(x) @ vector},
            "trust-exact": {"hess": self.hessian},
        }
        result = minimize(
            self.value,
            start,
            jac=True,
            method=method,
            callback=self.stop_if_flat,
            options={"maxiter": MAX_ITERATIONS, **options},
            **second_order.get(method, {}),
        )
        return float(result.fun)


def mgh_rows(library: ctypes.CDLL) -> Iterator[str]:
    library.mgh_value.restype = ctypes.c_double
    yield "method,problem,value,evaluations,products or Hessians"
    for ours, (method, options) in COUNTERPARTS.items():
        for problem in problems(library.mgh_at, Head):
            run = Counted(library, problem)
            value = run.solve(method, options)
            yield f"{ours},{problem.name.decode()},{value:.8g},{run.evaluations},{run.hessians}"


def solve_boxed(library: ctypes.CDLL, problem: Boxed) -> OptimizeResult:
    def value(x: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = np.empty(problem.n)
        return problem.value(x.ctypes, gradient.ctypes), gradient

    start, lower, upper = np.empty((3, problem.n))
    library.boxed_start(ctypes.byref(problem), start.ctypes, lower.ctypes, upper.ctypes)
    return minimize(
        value, start, jac=True, method="L-BFGS-B", bounds=Bounds(lower, upper), options=LBFGSB
    )


def boxed_rows(library: ctypes.CDLL) -> Iterator[str]:
    yield "problem,value,evaluations"
    for problem in problems(library.boxed_at, Boxed):
        result = solve_boxed(library, problem)
        yield f"{problem.name.decode()},{result.fun:.12g},{result.nfev}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    library = ctypes.CDLL(str(parser.parse_args().build / "tests" / "libsolve_problems.so"))
    credit = f"# SciPy {scipy.__version__}, written by record_scipy.py"
    for name, rows in ("scipy_mgh.csv", mgh_rows), ("scipy_boxed.csv", boxed_rows):
        (ROOT / "tests" / "solve" / name).write_text("\n".join([credit, *rows(library), ""]))


if __name__ == "__main__":
    main()
