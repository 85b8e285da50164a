"""talweg.fit beside MINPACK on every core, and beside a loop of SciPy's curve_fit.

Talweg's time is the whole call from Python, with its standard errors. The peers work in fp64.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

import talweg
from talweg._c import LIBRARY

from . import Entry, race, workload

FITS = 200_000
SAMPLE = 400  # the loop of curve_fit takes one fit in this many, and its time is scaled up


class Problem(NamedTuple):
    formula: str
    x: dict[str, Any]
    y: Any
    start: Callable[[Any], dict[str, Any]]


def decays() -> Problem:
    random = np.random.default_rng(0)
    a, tau, c = random.uniform([500, 20, 0], [1500, 80, 100], (FITS, 3)).T[..., None]
    x = np.linspace(0, 200, 32)
    y = random.normal(decay(x, a, tau, c), 10)
    return Problem(
        "a * exp(-x / tau) + c", {"x": x}, y, lambda y: {"a": y[:, 0], "tau": 50, "c": 0}
    )


def decay(x: Any, a: Any, tau: Any, c: Any) -> Any:
    return a * np.exp(-x / tau) + c


def spots() -> Problem:
    random = np.random.default_rng(0)
    lowest, highest = [400, 1.5, 1.5, 0.8, 5], [600, 2.5, 2.5, 1.2, 15]
    a, x0, y0, s, c = random.uniform(lowest, highest, (FITS, 5)).T[..., None]
    y, x = np.mgrid[:5.0, :5.0].reshape(2, -1)
    image = random.normal(a * np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / (2 * s**2)) + c, 5)
    return Problem(
        "a * exp(-((x - x0)^2 + (y - y0)^2) / (2 * s^2)) + c",
        {"x": x, "y": y},
        image,
        lambda image: {"a": image[:, 12], "x0": 2, "y0": 2, "s": 1, "c": 0},
    )


def start_rows(problem: Problem) -> Any:
    return np.stack(np.broadcast_arrays(*problem.start(problem.y).values()), -1)


def minpack(problem: Problem) -> Any:
    """Returns the costs."""
    path = next(Path(LIBRARY).parent.glob("libbench_minpack.*"), None)
    if path is None:
        raise FileNotFoundError(f"libbench_minpack is not beside {LIBRARY}")
    fit = ctypes.CDLL(str(path)).minpack_fit
    doubles = np.ctypeslib.ndpointer(np.float64, flags="C")
    fit.argtypes = [ctypes.c_size_t, ctypes.c_int, ctypes.c_int, *[doubles] * 4]
    x, p, costs = np.stack(list(problem.x.values())), start_rows(problem), np.empty(FITS)
    threads = os.cpu_count() or 1

    def fit_share(y: Any, p: Any, costs: Any) -> None:
        fit(*y.shape, p.shape[1], x, y, p, costs)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fit_share, *(np.array_split(a, 8 * threads) for a in (problem.y, p, costs))))
    return costs


def curve_fit_loop(problem: Problem) -> Any:
    """Returns the costs of the sample."""
    x, costs = problem.x["x"], []
    for y, start in zip(problem.y[::SAMPLE], start_rows(problem)[::SAMPLE], strict=True):
        report = scipy.optimize.curve_fit(decay, x, y, start, full_output=True)[2]
        costs.append(report["fvec"] @ report["fvec"] / 2)
    return np.array(costs)


def race_fits(problem: Problem, dtype: Any, **peers: Callable[[Problem], Any]) -> list[Entry]:
    y = problem.y.astype(dtype)

    def check(ours: talweg.FitResult, *costs: Any) -> None:
        assert ours.success.all(), ours.message
        for theirs in costs:
            np.testing.assert_allclose(ours.cost[:: FITS // len(theirs)], theirs, rtol=1e-4)

    entries = race(
        check,
        talweg=lambda: talweg.fit(problem.formula, problem.x, y, problem.start(y)),
        **{name: partial(peer, problem) for name, peer in peers.items()},
    )
    for entry in entries:
        if entry["name"] == "curve_fit":
            entry["seconds"] *= SAMPLE
            entry["time_over_talweg"] *= SAMPLE
    return entries


@workload("200,000 decays of 32 points, in fp32", minpack=15, curve_fit=500)
def decays_fp32() -> list[Entry]:
    return race_fits(decays(), np.float32, minpack=minpack, curve_fit=curve_fit_loop)


@workload("200,000 decays of 32 points, in fp64", minpack=15, curve_fit=500)
def decays_fp64() -> list[Entry]:
    return race_fits(decays(), np.float64, minpack=minpack, curve_fit=curve_fit_loop)


@workload("200,000 Gaussian spots of 5 by 5, in fp32", minpack=10)
def spots_fp32() -> list[Entry]:
    return race_fits(spots(), np.float32, minpack=minpack)


@workload("200,000 Gaussian spots of 5 by 5, in fp64", minpack=10)
def spots_fp64() -> list[Entry]:
    return race_fits(spots(), np.float64, minpack=minpack)
