"""talweg.Optimizer and talweg.minimize on PyOpenCL arrays."""

import gc
import threading

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import talweg


def put(queue, values, dtype=np.float32):
    return cla.to_device(queue, np.array(values, dtype))


def test_slices_of_a_buffer_are_updated_in_place(queue):
    flat = put(queue, range(8))
    opt = talweg.Optimizer("sgd lr=1", {"a": flat[1:3], "b": flat[5:8], "none": flat[:0]})
    opt.step({"a": put(queue, [1, 1]), "b": put(queue, [9, 2, 2, 2])[1:]})
    opt.step({"b": put(queue, [1, 1, 1])})
    assert_array_equal(flat.get(), [0, 0, 1, 3, 4, 2, 3, 4])
    assert_array_equal(opt.read("a", "param"), [0, 1])


def test_a_step_waits_for_its_gradient_without_blocking_the_host(queue):
    other = cl.CommandQueue(queue.context)
    w, grad, late = put(queue, [0, 0]), put(other, [0, 0]), put(other, [1, 2])
    opt = talweg.Optimizer("sgd lr=1", w)
    gate = cl.UserEvent(queue.context)
    grad.add_event(cl.enqueue_copy(other, grad.data, late.data, wait_for=[gate]))
    other.flush()
    opt.step(grad)
    assert w.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert_array_equal(w.get(other), [-1, -2])


@pytest.mark.parametrize("use", ["step", "read"])
def test_the_queue_of_a_pending_array_is_flushed(queue, monkeypatch, use):
    """Some drivers start nothing until a flush, so the step would wait for ever."""
    other, flushed = cl.CommandQueue(queue.context), []
    w, grad = put(queue, [0]), put(queue, [1])
    opt = talweg.Optimizer("sgd lr=1", w)
    gate = cl.UserEvent(queue.context)
    w.add_event(gate)
    w.add_event(cl.enqueue_marker(other, [gate]))

    def flush(queue, flush=cl.CommandQueue.flush):
        flushed.append(queue)
        flush(queue)

    monkeypatch.setattr(cl.CommandQueue, "flush", flush)
    opener = threading.Timer(0.1, gate.set_status, [cl.command_execution_status.COMPLETE])
    opener.start()
    opt.step(grad) if use == "step" else opt.read(0, "param")
    opener.join()
    assert other in flushed


def test_a_later_group_inherits_the_dtype_of_gradients(queue):
    a, b = put(queue, [0], np.float16), put(queue, [0], np.float16)
    opt = talweg.Optimizer("sgd lr=1e8 grad_dtype=f32", a)
    opt.add_group("more", b)
    opt.step([put(queue, [1e-8]), put(queue, [1e-8])])
    assert (a.get(), b.get()) == (-1, -1)


def test_an_old_gradient_is_not_zeroed_again(queue):
    w, grad = put(queue, [0]), put(queue, [1])
    opt = talweg.Optimizer("sgd lr=1 zero_grad=true", w)
    opt.step(grad)
    assert grad.get() == 0
    grad.set(np.ones(1, np.float32))
    opt.step([None])
    opt.wait()
    assert (w.get(), grad.get()) == (-1, 1)


def test_averages_and_checkpoints(queue, tmp_path):
    w = put(queue, [4])
    opt = talweg.Optimizer("sgd lr=1 mean=true", w)
    opt.step(put(queue, [1]))
    opt.save(tmp_path / "run")
    opt.step(put(queue, [1]))
    with opt.averaged():
        assert w.get() == 2.5
    assert w.get() == 2
    opt.load(tmp_path / "run")
    assert w.get() == 3


def test_sparse_rows(queue):
    table = put(queue, np.zeros((3, 2)))
    opt = talweg.Optimizer("sgd lr=1 sparse=true", table)
    opt.step(talweg.Rows(put(queue, [2, 2], np.int32), put(queue, [[1, 2], [3, 4]])))
    opt.step([None])
    assert_array_equal(table.get(), [[0, 0], [0, 0], [-4, -6]])


def test_arrays_that_cannot_be_used_in_place_are_refused(queue):
    w = put(queue, np.zeros((2, 2)))
    opt = talweg.Optimizer("sgd", w)
    foreign = cl.CommandQueue(cl.Context([queue.device]))
    mistakes = {
        "not C-contiguous": put(queue, np.ones((2, 2))).T,
        "is float16, but grad_dtype=f32": put(queue, np.ones((2, 2)), np.float16),
        "another OpenCL context": put(foreign, np.ones((2, 2))),
        "must be a PyOpenCL array": np.ones((2, 2), np.float32),
        "needs": put(queue, np.ones(4)),
        "overlaps": w,
    }
    for words, grad in mistakes.items():
        with pytest.raises(talweg.InvalidError, match=words):
            opt.step(grad)
    with pytest.raises(talweg.InvalidError, match="has no queue"):
        talweg.Optimizer("sgd", w.with_queue(None))
    with pytest.raises(talweg.InvalidError, match="its gradient must be one"):
        talweg.Optimizer("sgd", w.get()).step(w)
    assert not w.get().any()


def test_a_refused_step_sits_no_array_out_of_the_next(queue):
    a, b = put(queue, [0]), put(queue, [0])
    opt = talweg.Optimizer("sgd lr=1", [a, b])
    with pytest.raises(talweg.InvalidError, match="overlaps"):
        opt.step([a, None])
    opt.step([put(queue, [1]), put(queue, [1])])
    assert (a.get(), b.get()) == (-1, -1)


def test_the_optimizer_outlives_the_callers_handles(queue):
    own = cl.CommandQueue(queue.context)
    opt = talweg.Optimizer("sgd lr=1", put(own, [5]), device=talweg.Device(own))
    opt.step(put(own, [2]))
    del own
    gc.collect()
    assert opt.read(0, "param") == 3


def test_minimize_keeps_its_vectors_on_the_device(queue):
    source = """kernel void bowl(global const double *x, global double *g, global double *f) {
        *f = 0;
        for (int i = 0; i < 4; i++) {
            g[i] = 2 * (i + 1) * (x[i] - i);
            *f += (i + 1) * (x[i] - i) * (x[i] - i);
        }
    }"""
    bowl = cl.Program(queue.context, source).build().bowl

    def value_and_gradient(x):
        gradient, value = cla.empty_like(x), cla.empty(queue, (), np.float64)
        bowl(queue, (1,), (1,), x.data, gradient.data, value.data)
        return value, gradient

    start, seen = put(queue, np.zeros((2, 2)), np.float64), []
    result = talweg.minimize(
        value_and_gradient, start, jac=True, bounds=[(None, 2.5)] * 4, callback=seen.append
    )
    assert result.success and isinstance(result.jac, cla.Array)
    assert_allclose(result.x.get(), [[0, 1], [2, 2.5]], atol=1e-5)
    assert_array_equal(seen[-1].get(), result.x.get())
    assert not start.get().any()
