"""The frame of the workloads in Python. No time is asserted."""

import json
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[2] / "bench"
sys.path.insert(0, str(BENCH))
import measure  # noqa: E402
from races import Call, _race, agree, race  # noqa: E402
from races._growth import Size, growth  # noqa: E402


@pytest.fixture
def clock(monkeypatch):
    """Stands still, but for what a test adds to its one element."""
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    monkeypatch.setattr(_race, "_let_threads_rest", lambda: None)
    return now


def test_a_race_takes_rotating_turns_and_leaves_out_what_comes_before(clock):
    order = []

    def take(name, seconds):
        order.append(name)
        clock[0] += seconds

    peer = Call(lambda: take("p", 0.75), before=lambda: take("", 100))
    ours, theirs = race(lambda *_: None, talweg=lambda: take("t", 0.25), peer=peer)
    assert (ours["seconds"], theirs["seconds"], theirs["time_over_talweg"]) == (0.25, 0.75, 3)
    assert "".join(order) == "tp" * 3 + "tp" + "pt" + "tp" + "pt" + "tp"


@pytest.mark.parametrize("wrong", [1.001, float("nan")])
def test_a_wrong_result_gets_no_time(wrong):
    with pytest.raises(AssertionError):
        race(agree, talweg=lambda: [[wrong]], peer=lambda: [[1.0]])


def test_growth_names_the_call_that_is_quadratic(clock):
    def tour(size: Size, path):
        clock[0] += size.rows**3
        yield ""
        clock[0] += size.tensors
        yield "linear"
        clock[0] += size.groups**2
        yield "quadratic"

    (limit,) = growth(tour)[0]["limits"]
    assert limit == {"about": "the growth of `quadratic` with groups", "figure": 100, "goal": 12}


def test_patterns_are_shared_out_between_the_two_programs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(BENCH.parent / "python"))  # which make_plan extends
    plan, listing = measure.make_plan(["MINIMIZE-small", "size-1e[34]"], ["--with", "stream"])
    assert (plan.compiled, plan.python) == (["--with", "stream", "size-1e[34]"], ["minimize-small"])
    assert [line.split()[0] for line in listing] == ["size-1e3", "size-1e4", "minimize-small"]


@pytest.mark.exhaustive
def test_workloads_in_python_pass_their_checks_and_reach_the_report(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(BENCH.parent / "python"))
    monkeypatch.setenv("TALWEG_DEVICE", "cpu")
    plan, _ = measure.make_plan(["numpy-tiny", "minimize-small"], [])
    report = measure.start_report([])
    with (tmp_path / "table").open("w") as table:
        measure.run_workloads(report, plan, [], table)
    assert report["finished"] and not report["failed"], json.dumps(report)
    raced = {
        it["name"]: [entry["name"] for entry in it["contenders"]] for it in report["workloads"]
    }
    assert raced == {"minimize-small": ["talweg", "scipy"], "numpy-tiny": ["talweg", "numpy"]}
