"""Gradients by finite differences, with a step for each unknown that fits its scale."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ._arrays import Array

RATIO = 8  # between one step and the next that is tried
MAX_TRIALS = 24
# What a function may be computed in, whatever the dtype of its argument.
NARROW_DTYPES = (np.float32, np.float16)
ROUGHEST = 1e-4  # a step is shortened for a larger relative error, which a valley would magnify
AGREEMENT = 0.05  # within this relative error, two steps have measured the same slope


def _accuracy(epsilon: float) -> float:
    """The relative error that counts as small, where values round by `epsilon`."""
    return float(epsilon ** (1 / 3))


class Parabola(NamedTuple):
    """Through a point and two of its neighbours along one unknown."""

    step: float
    slope: float
    bend: float  # how much the slope changes over one step
    noise: float  # how far the rounding of the values may have moved either
    epsilon: float  # the relative rounding that `noise` assumes
    reach: float = math.inf  # the longest step whose bend is still typical of this point

    @property
    def signal(self) -> float:
        """What an error of the slope is measured by. The slope alone is 0 at a minimum."""
        return abs(self.slope) + abs(self.bend) * min(1, self.reach / self.step)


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

    @property
    def is_measured(self) -> bool:
        return self.relative_error < math.sqrt(_accuracy(self.parabola.epsilon))


class Axis:
    """The function along one unknown, within its bounds."""

    def __init__(
        self, fun: Callable[[Array], float], x: Array, value: float, index: int, room: list[float]
    ) -> None:
        self.fun, self.x, self.value, self.index = fun, x, value, index
        self.below, self.above = room
        self.at = float(x.flat[index])
        self.epsilon = float(np.finfo(x.dtype).eps)
        self.accuracy = min(_accuracy(self.epsilon), ROUGHEST)
        self.longest = max(room) / 4
        self.values: dict[float, float] = {}  # by their move, one for each call of `fun`

    def _value_after(self, move: float) -> float:
        if move not in self.values:
            neighbour = self.x.copy()
            neighbour.flat[self.index] += move
            self.values[move] = self.fun(neighbour)
        return self.values[move]

    def _stencils(self, step: float) -> Iterator[tuple[float, float]]:
        """The best first. Many domains end at 0, so that is crossed only where all else fails."""
        if min(self.below, self.above) > 2 * step and abs(self.at) > step:
            yield -step, step
        for move in (step, -step) if self.at >= 0 else (-step, step):
            if (self.above if move > 0 else self.below) > 2 * step:
                yield move, 2 * move

    def fit(self, step: float, epsilon: float) -> Parabola:
        step = min(step, self.longest)
        for stencil in self._stencils(step):
            moves = [float(self.x.flat[self.index] + move) - self.at for move in stencil]
            if len({0, *moves}) < 3:
                return Parabola(step, 0, 0, math.inf, epsilon)  # rounding swallows the step
            if all(math.isfinite(self._value_after(move)) for move in stencil):
                return self._through(step, moves, list(map(self._value_after, stencil)), epsilon)
        return Parabola(step, math.nan, math.nan, math.nan, epsilon)

    def _through(
        self, step: float, moves: list[float], values: list[float], epsilon: float
    ) -> Parabola:
        first, second = ((v - self.value) / move for v, move in zip(values, moves, strict=True))
        half_curvature = (second - first) / (moves[1] - moves[0])
        noise = epsilon * max(map(abs, [self.value, *values])) / step
        slope, bend = first - half_curvature * moves[0], 2 * half_curvature * step
        # Over this distance, the curvature alone changes the value by its own size.
        width = math.sqrt(abs(self.value / half_curvature)) if half_curvature else math.inf
        reach = max(width, _accuracy(epsilon) * abs(self.at)) or math.inf
        return Parabola(step, slope, bend, noise, epsilon, reach)

    def choose(self) -> Trial:
        """Where no step measures the slope, the function may round more than `x` does.

        The steps for a narrower dtype are longer, and could reach past a kink. So they count only
        if two of them agree, or if the values show that the function has that dtype.
        """
        best = self._search(self.epsilon)
        for dtype in NARROW_DTYPES:
            epsilon = float(np.finfo(dtype).eps)
            if epsilon <= self.epsilon or best.is_measured:
                continue
            if {*self.values.values()} <= {self.value}:
                # Nothing shows a slope. Should one appear later, the longer step will see it.
                parabola = self.fit(self._first_step(epsilon), epsilon)
                if parabola.signal == 0:
                    return Trial(parabola, 0)
            trial = self._search(epsilon)
            if trial.relative_error < best.relative_error and (
                trial.relative_error <= AGREEMENT or self._has_only_values_of(dtype)
            ):
                best = trial
        return best

    def _has_only_values_of(self, dtype: type[np.floating[Any]]) -> bool:
        values = np.array([self.value, *self.values.values()])
        with np.errstate(over="ignore"):
            return np.array_equal(values.astype(dtype), values, equal_nan=True)

    def _first_step(self, epsilon: float) -> float:
        """The one that suits an unknown near 1."""
        return _accuracy(epsilon) * max(1, abs(self.at))

    def _search(self, epsilon: float) -> Trial:
        """Tries steps until two agree."""
        parabola = self.fit(self._first_step(epsilon), epsilon)
        shorter = self.fit(parabola.step / RATIO, epsilon)
        first = Trial(parabola, _gap(parabola, shorter))
        is_too_long = parabola.step > RATIO * parabola.reach  # then its own values make the noise
        if first.gap <= 4 * shorter.noise < math.inf and not is_too_long:
            return self._lengthen(first)
        return self._shorten(first, shorter)

    def _lengthen(self, best: Trial) -> Trial:
        """Rounding hides the slope. Where no step shows one, the first stands."""
        last, epsilon = best, best.parabola.epsilon
        for _ in range(MAX_TRIALS):
            if last.relative_error <= _accuracy(epsilon) or last.parabola.step >= self.longest:
                break
            parabola = self.fit(last.parabola.step * RATIO, epsilon)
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
            shorter = self.fit(parabola.step / RATIO, parabola.epsilon)
            trial = Trial(parabola, _gap(parabola, shorter))
            if trial.relative_error < best.relative_error:
                best = trial
            elif best.is_measured:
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
        if self.given_step and (parabola := axis.fit(self.given_step, axis.epsilon)).signal != 0:
            return Slope(parabola.slope, None, len(axis.values))
        if chosen:
            parabola = axis.fit(chosen.parabola.step, chosen.parabola.epsilon)
        if not chosen or not axis.still_suits(chosen, parabola):
            chosen = axis.choose()
            parabola = chosen.parabola
        return Slope(parabola.slope, chosen, len(axis.values))


class Differences:
    """Costs two calls of `fun` for each unknown, and more while its curvature changes.

    A `step`, or else a `relative_step`, is used as it is, unless it changes no value. Each is one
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
