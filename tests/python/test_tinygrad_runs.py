"""Groups, schedules, 16-bit models, averages and checkpoints of talweg.tinygrad."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from test_tinygrad_steps import descend, put
from tinygrad import Tensor, TinyJit, dtypes

import talweg
import talweg.tinygrad as ours

pytestmark = pytest.mark.usefixtures("tinygrad_training")


def test_groups_have_their_own_options_and_share_a_norm_and_a_schedule():
    a, b = put([0, 0]), put([0, 0])
    opt = ours.SGD([a], lr=4, clip_norm=1, warmup_steps=4)
    opt.add_group("fast", [b], lr=8)
    step = TinyJit(lambda: descend(opt, lambda: (a + b).sum()))
    step(), step(), step()
    assert_allclose([a.numpy(), b.numpy()], [[-3, -3], [-6, -6]], rtol=1e-6)


@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.float16], ids=["bf16", "f16"])
def test_a_16_bit_parameter_keeps_steps_below_its_precision(dtype):
    narrow, wide = put([1, 1]).cast(dtype), put([1, 1])
    opt = ours.SGD([wide, narrow], lr=1)
    opt.set("default", lr=2**-13)
    step = TinyJit(lambda: descend(opt, lambda: (narrow.float() + wide).sum()))
    for _ in range(64):
        step()
    assert narrow.dtype == dtype
    assert narrow.float().tolist() == wide.tolist() == [1 - 2**-7] * 2


def test_a_dynamic_loss_scale_is_followed_inside_the_jit():
    w = put([0, 0])
    opt = ours.SGD([w], lr=1, loss_scale="dynamic", initial_scale=8)
    step = TinyJit(lambda x: descend(opt, lambda: (w * x).sum() * opt.loss_scale))
    for x in [1, 2], [1, 2], [float("inf"), 2], [1, 2]:
        step(put(x))
    assert (w.tolist(), opt.stats().skipped) == ([-3, -6], 1)
    scale = opt.loss_scale
    opt.close()
    assert scale.item() == 4


def test_the_average_can_be_evaluated_and_exported(tmp_path):
    w = put([4, 4])
    opt = ours.SGD({"w": w, "seen": put([9, 9]).is_param_(False)}, lr=1, mean=True)
    step = TinyJit(lambda: descend(opt, w.sum))
    step(), step(), step()
    with opt.averaged():
        assert w.tolist() == [2, 2]
    assert w.tolist() == [1, 1]
    opt.export(tmp_path / "weights")
    exported = load_file(tmp_path / "weights")
    assert {name: a.tolist() for name, a in exported.items()} == {"w": [2, 2], "seen": [9, 9]}


def test_a_checkpoint_resumes_weights_buffers_and_state_under_a_recorded_jit(tmp_path):
    def start():
        w, running = put([1, 2]), Tensor.zeros(2).is_param_(False)
        opt = ours.AdamW({"w": w, "running": running}, lr=0.1)

        def loss():
            running.assign(running + w.detach())
            return (w * w).sum()

        return opt, TinyJit(lambda: descend(opt, loss)), [w, running]

    opt, step, tensors = start()
    step()
    opt.set(lr=0.25)
    opt.save(tmp_path / "run")
    step(), step()
    resumed, step, resumed_tensors = start()
    step(), step(), step()
    assert resumed.lr.item() == pytest.approx(0.1)
    resumed.load(tmp_path / "run")
    step(), step()
    assert_array_equal([t.numpy() for t in resumed_tensors], [t.numpy() for t in tensors])
    assert_array_equal(resumed.read("w", "exp_avg"), opt.read("w", "exp_avg"))
    assert resumed.lr.item() == 0.25


def test_a_group_that_is_refused_leaves_the_optimizer_whole():
    a, b = put([0, 0]), put([0, 0])
    opt = ours.SGD([a], lr=1)
    with pytest.raises(talweg.InvalidError, match="unknown option"):
        opt.add_group("more", [b], rate=2)
    opt.add_group("more", [b], lr=2)
    descend(opt, lambda: (a + b).sum())
    assert (a.tolist(), b.tolist()) == ([-1, -1], [-2, -2])
