"""Other people's device memory, by its raw handles. PyOpenCL only plays the owner here."""

import gc
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal

import talweg


@pytest.fixture(scope="module")
def device(queue):
    return talweg.Device.from_queue(queue.int_ptr)


@pytest.fixture
def put(queue):
    def put(values, offset=0, dtype=np.float32):
        owner = cla.to_device(queue, np.array(values, dtype))
        return talweg.DeviceArray(owner.data.int_ptr, offset, [owner.size - offset], dtype, owner)

    return put


def test_a_step_works_in_place_on_the_owners_queue(queue, device, put):
    w = put([7, 1, 2], offset=1)
    talweg.Optimizer("sgd lr=1", w, device=device).step(put([9, 9, 1, 3], offset=2))
    assert device.queue == queue.int_ptr
    assert_array_equal(w.owner.get(), [7, 0, -1])


def test_a_selection_into_a_buffer_that_is_too_short_changes_nothing(device, put):
    w, new = put([0, 0]), put([0, 0])
    opt = talweg.Optimizer("sgd lr=1 momentum=0.5", w, device=device)
    opt.step(put([2, 4]))
    with pytest.raises(talweg.InvalidError, match="too short"):
        opt.select_rows([1, 1, 1], talweg.DeviceArray(new.buffer, 0, (3,), "float32"))
    opt.step(put([0, 0]))
    assert_array_equal(w.owner.get(), [-3, -6])


def test_an_object_in_place_of_its_handle_is_named(queue, put):
    with pytest.raises(talweg.InvalidError, match="cl_command_queue as an int"):
        talweg.Device.from_queue(queue)
    with pytest.raises(talweg.InvalidError, match="cl_mem as an int"):
        talweg.DeviceArray(put([0]).owner.data, 0, (1,), "float32")


def test_a_parameter_that_moves_keeps_its_state(device, put):
    old, new = put([0]), put([10])
    opt = talweg.Optimizer("sgd lr=1 momentum=0.5", {"w": old}, device=device)
    opt.step(put([2]))
    opt.bind("w", new)
    opt.step(put([2]))
    assert (old.owner.get(), new.owner.get(), opt.params["w"]) == (-2, 7, new)


def test_two_parameters_may_have_one_gradient(device, put):
    a, b, grad = put([1]), put([5]), put([2])
    opt = talweg.Optimizer("sgd lr=1", [a, b], device=device)
    opt.step([grad, grad])
    opt.set(zero_grad=True)
    with pytest.raises(talweg.InvalidError, match="overlaps"):
        opt.step([grad, grad])
    assert (a.owner.get(), b.owner.get(), grad.owner.get()) == (-1, 3, 2)


def test_an_owner_is_held_while_its_buffer_is_bound(device, put):
    opt, grad = talweg.Optimizer("sgd lr=1", put([0]), device=device), put([1])
    owner = weakref.ref(grad.owner)
    opt.step(grad)
    del grad
    gc.collect()
    assert owner() is not None
    opt.release_grads()
    assert owner() is None
    opt.step(put([1]))
    assert opt.read(0, "param") == -2


def test_the_loss_scale_can_be_read_on_the_device(queue, device, put):
    opt = talweg.Optimizer("sgd loss_scale=dynamic initial_scale=8", put([0]), device=device)
    scale, seen = opt.loss_scale_array(), np.zeros(2, np.float32)
    buffer = cl.Buffer.from_int_ptr(scale.buffer)
    cl.enqueue_copy(queue, seen[:1], buffer, src_offset=4 * scale.offset)
    opt.step(put([np.inf]))
    cl.enqueue_copy(queue, seen[1:], buffer, src_offset=4 * scale.offset)
    assert_array_equal(seen, [8, 4])


def test_mistakes_are_refused_and_change_nothing(device, put):
    w = put([1, 2])
    opt = talweg.Optimizer("sgd lr=1", w, device=device)
    mistakes = {
        "Device.from_queue": lambda: talweg.Optimizer("sgd", w),
        "needs a buffer": lambda: talweg.DeviceArray(0, 0, (2,), "float32"),
        "cannot become float32 of the shape": lambda: opt.bind(0, put([1, 2, 3])),
        "cannot become float16": lambda: opt.bind(0, put([1, 2], dtype=np.float16)),
        'role "param"': lambda: opt.bind(0, talweg.DeviceArray(w.buffer, 1, (2,), "float32")),
        "must be a talweg.DeviceArray": lambda: opt.step(np.ones(2, np.float32)),
        "cannot be replaced": lambda: talweg.Optimizer("sgd", np.ones(2, np.float32)).bind(0, w),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(talweg.InvalidError, match=words):
            mistake()
    opt.step(put([1, 1]))
    assert_array_equal(w.owner.get(), [0, 1])
