"""Closing, collecting, threads, forks and exit."""

import gc
import itertools
import threading
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import talweg

ONE = np.ones(1, np.float32)


def test_use_after_close_raises(tmp_path):
    opt = talweg.Optimizer("sgd", ONE.copy())
    opt.close()
    opt.close()
    uses = [
        lambda: opt.step(ONE),
        lambda: opt.read(0, "param"),
        lambda: opt.write(0, "param", ONE),
        lambda: opt.freeze(0),
        lambda: opt.roles(0),
        lambda: opt.get("lr"),
        lambda: opt.set(lr=1),
        lambda: opt.add_group("more", ONE.copy()),
        lambda: opt.save(tmp_path / "run"),
        lambda: opt.averaged().__enter__(),
        opt.stats,
        opt.wait,
    ]
    for use in uses:
        with pytest.raises(talweg.InvalidError, match="optimizer is closed"):
            use()


def test_an_optimizer_outlives_its_closed_device():
    device, w = talweg.Device(), ONE.copy()
    opt = talweg.Optimizer("sgd lr=1", w, device=device)
    device.close()
    opt.step(ONE)
    assert w == 0
    with pytest.raises(talweg.InvalidError, match="device is closed"):
        talweg.Optimizer("sgd", w, device=device)


@pytest.mark.exhaustive
@pytest.mark.parametrize("order", [*itertools.permutations(["queue", "device", "array", "opt"])])
def test_objects_may_be_collected_in_any_order(queue, order):
    held = {"queue": cl.CommandQueue(queue.context)}
    held["device"], held["array"] = talweg.Device(held["queue"]), cla.to_device(held["queue"], ONE)
    held["opt"] = talweg.Optimizer("sgd lr=1", held["array"], device=held["device"])
    held["opt"].step(cla.to_device(held["queue"], ONE))
    handle = weakref.ref(held["opt"]._engine.handle)
    for name in order:
        del held[name]
        gc.collect()
        assert "array" not in held or held["array"].get() == 0
        assert "opt" not in held or held["opt"].read(0, "param") == 0
    assert handle() is None


def test_threads_take_turns_and_one_may_close():
    w = np.zeros(1000, np.float32)
    opt, steps, enough = talweg.Optimizer("sgd lr=1", w), [], threading.Event()

    def work():
        with pytest.raises(talweg.InvalidError, match="closed"):
            while True:
                opt.step(np.ones_like(w))
                steps.append(1)
                if len(steps) > 50:
                    enough.set()

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    assert enough.wait(60)
    opt.close()
    for thread in threads:
        thread.join()
    assert (w == -len(steps)).all()


def test_a_save_in_another_thread_undoes_no_step(tmp_path, in_place):
    """An array in Fortran order is saved from a copy, which then goes back into it."""

    class SlowCopy(np.ndarray):
        def __setitem__(self, key, values):
            if threading.current_thread() is saver:
                copying.set()
                stepped.wait(0.2)
            super().__setitem__(key, values)

    w = np.zeros((2, 3), np.float32, order="F").view(SlowCopy)
    opt = talweg.Optimizer("sgd lr=1", w, in_place=in_place)
    copying, stepped = threading.Event(), threading.Event()
    saver = threading.Thread(target=opt.save, args=[tmp_path / "run"])
    saver.start()
    assert copying.wait(60)
    opt.step(np.ones((2, 3)))
    stepped.set()
    saver.join()
    assert (w == -1).all()


def test_close_lets_a_step_in_another_thread_finish():
    w = ONE.copy()
    opt = talweg.Optimizer("sgd lr=1", w)
    closer = threading.Thread(target=opt.close)

    def gradients():
        closer.start()
        closer.join(0.1)
        yield ONE

    opt.step(gradients())
    closer.join()
    assert w == 0


def test_other_threads_run_while_one_waits(run_script):
    """The wait ends only when a second thread gets the GIL."""
    script = """
        import threading, numpy as np, pyopencl as cl, talweg
        device = talweg.Device()
        queue = cl.CommandQueue.from_int_ptr(device.queue)
        w = np.ones(1, np.float32)
        opt = talweg.Optimizer("sgd lr=1", w, device=device)
        gate = cl.UserEvent(queue.context)
        barrier = cl.enqueue_barrier(queue, [gate])
        threading.Timer(0.2, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
        opt.step(np.ones(1))
        print(w[0])
    """
    assert run_script(script) == ["0.0"]


def test_a_fork_neither_hangs_nor_disturbs_its_parent(run_script):
    script = """
        import gc, os, sys, numpy as np, talweg
        w = np.zeros(1, np.float32)
        opt, spare = talweg.Optimizer("sgd lr=1", w), talweg.Optimizer("sgd", w.copy())
        opt.step(np.ones(1))
        if os.fork() == 0:
            for use in (lambda: opt.step(w), talweg.Device, lambda: talweg.Optimizer("sgd", w)):
                try:
                    use()
                except talweg.DeviceError as error:
                    print("forked" in str(error))
            spare.close()
            del opt
            gc.collect()
            sys.exit(0)
        print(os.wait()[1])
        opt.step(np.ones(1))
        print(w[0], "torch" in sys.modules or "pyopencl" in sys.modules)
    """
    assert run_script(script) == ["True", "True", "True", "0", "-2.0", "False"]
