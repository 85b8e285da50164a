"""Gradients by finite differences, with a step for each unknown that fits its scale."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ._arrays import Array

RATIO = 8  # between one step and the next that is tried
MAX_TRIALS = 24


class Parabola(NamedTuple):
    """Through a point and two of its neighbours along one unknown."""

    step: float
    slope: float
    bend: float  # how much the slope changes over one step
    noise: float  # how far the rounding of the values may have moved either

    @property
    def signal(self) -> float:
        """What an error of the slope is measured by. The slope alone is 0 at a minimum."""
        return abs(self.slope) + abs(self.bend)


def _gap(longer: Parabola, shorter: Parabola) -> float:
    """Steps that both jump over a narrow dip agree on its slope, but the shorter bends more."""
    excess = abs(shorter.bend) - abs(longer.bend) - 4 * shorter.noise
    return abs(longer.slope - shorter.slope) + max(0, excess)


class Trial(NamedTuple):
    """A parabola, beside one with a shorter step."""

    parabola: Parabola
    gap: float  # how far the two disagree

    @property
    def error(self) -> float:
        return self.gap + self.parabola.noise

    @property
    def relative_error(self) -> float:
        signal = self.parabola.signal
        return self.error / signal if 0 < signal < math.inf and self.error >= 0 else math.inf


class Axis:
    """The function along one unknown, within its bounds."""

    def __init__(
        self, fun: Callable[[Array], float], x: Array, value: float, index: int, room: list[float]
    ) -> None:
        self.fun, self.x, self.value, self.index = fun, x, value, index
        self.below, self.above = room
        self.at = float(x.flat[index])
        self.epsilon = float(np.finfo(x.dtype).eps)
        self.accuracy: float = self.epsilon ** (1 / 3)
        self.longest = max(room) / 4
        self.calls = 0

    def _value_after(self, move: float) -> float:
        neighbour = self.x.copy()
        neighbour.flat[self.index] += move
        self.calls += 1
        return self.fun(neighbour)

    def _stencils(self, step: float) -> Iterator[tuple[float, float]]:
        """The best first. Many domains end at 0, so that is crossed only where all else fails."""
        if min(self.below, self.above) > 2 * step and abs(self.at) > step:
            yield -step, step
        for move in (step, -step) if self.at >= 0 else (-step, step):
            if (self.above if move > 0 else self.below) > 2 * step:
                yield move, 2 * move

    def fit(self, step: float) -> Parabola:
        step, value_after = min(step, self.longest), functools.cache(self._value_after)
        for stencil in self._stencils(step):
            moves = [float(self.x.flat[self.index] + move) - self.at for move in stencil]
            if len({0, *moves}) < 3:
                return Parabola(step, 0, 0, math.inf)  # rounding swallows the step
            if all(math.isfinite(value_after(move)) for move in stencil):
                return self._through(step, moves, list(map(value_after, stencil)))
        return Parabola(step, math.nan, math.nan, math.nan)

    def _through(self, step: float, moves: list[float], values: list[float]) -> Parabola:
        first, second = ((v - self.value) / move for v, move in zip(values, moves, strict=True))
        half_curvature = (second - first) / (moves[1] - moves[0])
        noise = self.epsilon * max(map(abs, [self.value, *values])) / step
        return Parabola(step, first - half_curvature * moves[0], 2 * half_curvature * step, noise)

    def choose(self) -> Trial:
        """Begins with the step that suits an unknown near 1, and goes on until two agree."""
        parabola = self.fit(self.accuracy * max(1, abs(self.at)))
        shorter = self.fit(parabola.step / RATIO)
        first = Trial(parabola, _gap(parabola, shorter))
        if first.gap <= 4 * shorter.noise < math.inf:
            return self._lengthen(first)
        return self._shorten(first, shorter)

    def _lengthen(self, best: Trial) -> Trial:
        """Rounding hides the slope. Where no step shows one, the first stands."""
        last = best
        for _ in range(MAX_TRIALS):
            if last.relative_error <= self.accuracy or last.parabola.step >= self.longest:
                break
            parabola = self.fit(last.parabola.step * RATIO)
            trial = Trial(parabola, abs(parabola.slope - last.parabola.slope))
            if not trial.error < RATIO * last.parabola.noise:
                break
            last = trial
            best = min(best, trial, key=lambda t: t.relative_error)
        return best

    def _shorten(self, best: Trial, parabola: Parabola) -> Trial:
        """The function bends, or leaves its domain, within the step."""
        for _ in range(MAX_TRIALS):
            if best.relative_error <= self.accuracy or parabola.signal == 0:
                break
            shorter = self.fit(parabola.step / RATIO)
            trial = Trial(parabola, _gap(parabola, shorter))
            if trial.relative_error < best.relative_error:
                best = trial
            elif best.relative_error < math.sqrt(self.accuracy):
                break  # the function has more noise than rounding explains
            parabola = shorter
        return best

    def still_suits(self, chosen: Trial, parabola: Parabola) -> bool:
        """Whether a step that was chosen elsewhere needs no new look."""
        old = chosen.parabola
        alike = abs(parabola.bend - old.bend) <= abs(old.bend) / 2 + RATIO * parabola.noise
        if old.signal == 0:
            return parabola.signal == 0
        error = Trial(parabola, chosen.gap).relative_error
        return alike and error <= 4 * max(self.accuracy, chosen.relative_error)


class Slope(NamedTuple):
    value: float
    chosen: Trial | None  # the step to begin with next time
    calls: int


class Task(NamedTuple):
    """The slope along one unknown. It can be sent to another process."""

    axis: Axis
    chosen: Trial | None
    given_step: float  # the user's, or 0

    def run(self) -> Slope:
        axis, chosen = self.axis, self.chosen
        if axis.longest == 0:
            return Slope(0, None, 0)
        if self.given_step and (parabola := axis.fit(self.given_step)).noise != math.inf:
            return Slope(parabola.slope, None, axis.calls)
        if not chosen or not axis.still_suits(chosen, parabola := axis.fit(chosen.parabola.step)):
            chosen = axis.choose()
            parabola = chosen.parabola
        return Slope(parabola.slope, chosen, axis.calls)


class Differences:
    """Costs two calls of `fun` for each unknown, and more while its curvature changes.

    A `step`, or else a `relative_step`, is used as it is, unless rounding swallows it. Each is one
    number, or one for each unknown. `workers` is like `map`.
    """

    def __init__(
        self,
        fun: Callable[[Array], float],
        limits: tuple[Array, ...],
        step: Array = 0,
        relative_step: Array = 0,
        workers: Callable[..., Iterable[Slope]] = map,
    ) -> None:
        self.fun, self.limits, self.workers = fun, limits, workers
        self.step, self.relative_step = np.abs(step).ravel(), np.abs(relative_step).ravel()
        self.chosen: list[Trial | None] = []
        self.calls = 0

    def gradient(self, x: Array, value: float) -> list[float]:
        if not math.isfinite(value):
            return [math.nan] * x.size
        steps = np.where(self.step, self.step, self.relative_step * abs(x.ravel()))
        tasks = (
            Task(self._axis(x, value, index), chosen, float(steps[index]))
            for index, chosen in enumerate(self.chosen or [None] * x.size)
        )
        slopes = list(self.workers(Task.run, tasks))
        self.chosen = [slope.chosen for slope in slopes]
        self.calls += sum(slope.calls for slope in slopes)
        return [slope.value for slope in slopes]

    def _axis(self, x: Array, value: float, index: int) -> Axis:
        at = float(x.flat[index])
        room = [abs(float(side[index]) - at) for side in self.limits] or [math.inf, math.inf]
        return Axis(self.fun, x, value, index, room)
