"""Times Python calls side by side, by the method of harness/race.c."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Entry = dict[str, Any]  # a contender's row of the report

CHECKED_CALLS = 3
MOST_ROUNDS, LEAST_ROUNDS = 31, 5
TURN_SECONDS = 0.01
RACE_SECONDS = 2  # a race of slow calls has fewer rounds


class Call(NamedTuple):
    """A contender whose `before` precedes each `run`, and is not timed."""

    run: Callable[[], Any]
    before: Callable[[], object] | None = None


def agree(*results: Sequence[Any], atol: float = 1e-6) -> None:
    """A check: the contenders return equal lists of arrays, to `atol` and fp32's rounding."""
    for others in results[1:]:
        for ours, theirs in zip(results[0], others, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=atol, equal_nan=False)


def entry(name: str, seconds: Sequence[float], talwegs: Sequence[float], **more: Any) -> Entry:
    """Sums up a contender's times, given Talweg's in the same rounds.

    `more` goes into the report. Talweg's entry may have `limits`, and a `table` in Markdown.
    """
    low, median, high = np.quantile(seconds, [0.25, 0.5, 0.75])
    return {
        "name": name,
        "form": "",
        "turns": len(seconds),
        "seconds": median,
        "spread": (high - low) / median,
        **dict.fromkeys(["gb_per_second", "share_of_stream", "launches", "bytes_per_parameter"]),
        "time_over_talweg": np.median(np.divide(seconds, talwegs)),
        **more,
    }


def at_most(about: str, figure: float, goal: float) -> dict[str, Any]:
    """A target that is no ratio of two contenders' times, for the `limits` of Talweg's entry."""
    return {"about": about, "figure": figure, "goal": goal}


def _let_threads_rest() -> None:
    """The threads of OpenMP and BLAS spin after their work, and would slow the next contender."""
    deadline, busy = time.perf_counter() + 1, True
    while busy and time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(0.011)  # Linux counts the time of a running thread at ticks, up to 10 ms apart
        busy = time.process_time() - before > 0.0005


def _take_turn(call: Call, least_seconds: float) -> tuple[float, Any]:
    """Returns the mean time of a call, and the last result."""
    _let_threads_rest()
    seconds, calls, result = 0.0, 0, None
    while calls == 0 or seconds < least_seconds:
        if call.before:
            call.before()
        start = time.perf_counter()
        result = call.run()
        seconds += time.perf_counter() - start
        calls += 1
    return seconds / calls, result


def race(check: Callable[..., object], **contenders: Call | Callable[[], Any]) -> list[Entry]:
    """Times the contenders in rotating turns. The first is `talweg`.

    Each is first called three times. `check` gets their third results, in order, and raises an
    AssertionError if one is wrong. The workload then has no time, and the run fails.
    """
    calls = {name: it if isinstance(it, Call) else Call(it) for name, it in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in calls}
    results = {}
    for _ in range(CHECKED_CALLS):
        for name, call in calls.items():
            seconds, results[name] = _take_turn(call, 0)
            times[name].append(seconds)
    check(*results.values())
    results.clear()

    # Calls that take seconds need no warm-up, so the checked ones are their turns.
    round_seconds = sum(max(min(seconds), TURN_SECONDS) for seconds in times.values())
    if round_seconds < RACE_SECONDS:
        times, order = {name: [] for name in calls}, list(calls)
        for _ in range(min(max(int(RACE_SECONDS / round_seconds), LEAST_ROUNDS), MOST_ROUNDS)):
            for name in order:
                times[name].append(_take_turn(calls[name], TURN_SECONDS)[0])
            order.append(order.pop(0))
    return [entry(name, seconds, times["talweg"]) for name, seconds in times.items()]
