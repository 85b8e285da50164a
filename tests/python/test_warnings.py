"""A run that has stopped learning says so, at the caller's line. Any other warning is an error."""

import warnings
from contextlib import contextmanager

import numpy as np
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal

import talweg

ONES, WITH_NAN = np.ones(2, np.float32), np.array([np.nan, 1], np.float32)

# A spec, the gradient of every step, the step that has something to report, and the report.
TROUBLES = [
    ("sgd", WITH_NAN, 1, talweg.HeldBackWarning, 'element.* "w"'),
    ("sgd clip_norm=1", WITH_NAN, 1, talweg.HeldBackWarning, '"w"'),
    ("sgd skip_nonfinite=true", WITH_NAN, 100, talweg.StalledWarning, "skipped"),
    ("sgd schedule=cosine total_steps=4", ONES, 104, talweg.StalledWarning, "schedule"),
]
each_trouble = pytest.mark.parametrize(("spec", "grad", "due", "category", "words"), TROUBLES)


@contextmanager
def warns_here(category, words):
    with pytest.warns(category, match=words) as caught:
        yield
    assert {warning.filename for warning in caught} == {__file__}


@each_trouble
def test_a_step_on_numpy_arrays_warns_at_once(spec, grad, due, category, words):
    opt = talweg.Optimizer(spec, {"w": ONES.copy()})
    for _ in range(due - 1):
        opt.step(grad)
    with warns_here(category, words):
        opt.step(grad)


@each_trouble
@pytest.mark.parametrize("end", ["wait", "close", "del"])
def test_steps_on_pyopencl_arrays_warn_in_the_end(queue, spec, grad, due, category, words, end):
    opt = talweg.Optimizer(spec, {"w": cla.to_device(queue, ONES)})
    grad = cla.to_device(queue, grad)
    for _ in range(due):
        opt.step(grad)
    with warns_here(category, words):
        if end == "del":
            del opt
        else:
            getattr(opt, end)()


@each_trouble
def test_a_run_that_never_waits_warns_within_1000_steps(queue, spec, grad, due, category, words):
    opt = talweg.Optimizer(spec, {"w": cla.to_device(queue, ONES)})
    grad = cla.to_device(queue, grad)
    with warns_here(category, words):
        for _ in range(1000):
            opt.step(grad)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", category)
        opt.close()


def test_a_step_is_whole_even_if_its_warning_raises():
    w, grad = np.ones(4, np.float32)[::2], WITH_NAN.astype(np.float64)
    with pytest.raises(talweg.HeldBackWarning):
        talweg.Optimizer("sgd lr=1 zero_grad=true", w).step(grad)
    assert_array_equal([w, grad], [[1, 0], [0, 0]])


def test_a_stray_row_is_reported_by_a_step_that_is_taken(queue):
    table = cla.zeros(queue, 2, np.float32)
    opt = talweg.Optimizer("sgd lr=1 sparse=true", table)
    rows = talweg.Rows(cla.to_device(queue, np.int32([0, 2])), cla.to_device(queue, ONES))
    steps = 0
    with pytest.raises(talweg.HeldBackWarning, match="row index"):
        while (steps := steps + 1) <= 1000:
            last = table.events[-1:]
            opt.step(rows)
    assert table.events[-1:] != last
    assert_array_equal(table.get(), [-steps, 0])
    opt.step(rows)
    with warns_here(talweg.HeldBackWarning, "row index"):
        opt.close()
