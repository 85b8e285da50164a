"""Groups, schedules, 16-bit models, averages and checkpoints of talweg.tinygrad."""

from pathlib import Path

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


def test_lazy_results_of_the_average_are_those_of_the_average():
    w, total = put([4, 4]), put([10])
    opt = ours.SGD([w], lr=1, mean=True)
    for _ in range(3):
        descend(opt, w.sum)
    earlier = (w * w).sum()
    with opt.averaged():
        doubled, copied, view = w * 2, w.clone(), w[:1]
        total += w.sum()
    assert (doubled.tolist(), copied.tolist(), total.tolist()) == ([4, 4], [2, 2], [14])
    assert w.tolist() == [1, 1] and view.tolist() == [1]
    assert earlier.gradient(w)[0].tolist() == [2, 2]


def test_a_group_without_a_rate_of_its_own_follows_lr():
    tensors = first, plain, own, later = [put([0]) for _ in range(4)]
    opt = ours.SGD([first], lr=0.1)
    opt.add_group("plain", [plain], weight_decay=0)
    opt.add_group("own", [own], "lr=0.1")
    opt.add_group("later", [later])
    opt.set("later", lr=0.2)
    for rate in 0.1, put([0.01]), 0.001:
        opt.lr = rate
        descend(opt, lambda: sum(tensors).sum())
    assert_allclose([t.item() for t in tensors], [-0.111, -0.111, -0.3, -0.6], rtol=1e-6)
    opt.remove(plain)
    opt.lr = 1
    assert opt.get("lr") == 1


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


def test_untrained_tensors_do_not_get_in_the_way():
    w = put([1, 2])
    view, running = w.flip(0).is_param_(False), put([5, 5]).is_param_(False)
    opt = ours.AdamW([w, view, running], lr=1, weight_decay=0.5, eps=0)
    opt.set(beta1=0.5, micro_batches=2)
    descend(opt, lambda: (w * running).sum())
    assert_allclose([w.numpy(), view.numpy()], [[-0.5, 0], [0, -0.5]], atol=1e-6)
    assert (running.tolist(), opt.get("beta1"), opt.get("micro_batches")) == ([5, 5], 0.5, 2)


def test_a_recorded_step_leaves_a_removed_tensor_alone_and_follows_a_reset():
    a, b, c = put([0]), put([0]), put([0])
    opt = ours.SGD([a, b, c], lr=1, momentum=0.5)
    step = TinyJit(lambda: descend(opt, lambda: (a + b + c).sum()))
    for _ in range(2):
        step()
    opt.remove(a)
    opt.reset([b])
    step()
    assert (a.item(), b.item(), c.item()) == (-2.5, -3.5, -4.25)
    assert (len(opt.params), opt.memory("momentum_buffer")) == (2, 2 * 4 * 32)
    with pytest.raises(talweg.InvalidError, match="tensors of this optimizer"):
        opt.reset(a)


def test_a_file_of_0_2_0_with_a_group_for_each_dtype_resumes():
    """Saved after one step of this model with a gradient of 1, where `mean` was 5."""
    w, half, mean = put([9]), put([9]).half().realize(), put([9]).is_param_(False)
    opt = ours.Adam({"w": w, "half": half, "mean": mean}, lr=0.5, eps=0)
    opt.load(Path(__file__).parent / "tinygrad_released.safetensors")
    assert opt.read("half", "exp_avg") == pytest.approx(0.1)
    descend(opt, lambda: (w + half).sum())
    assert_allclose([w.item(), half.float().item(), mean.item()], [-1, -1, 5], rtol=1e-6)


def test_a_warning_names_the_users_line():
    w = put([1, 2])
    opt = ours.SGD([w])
    with pytest.warns(talweg.HeldBackWarning) as caught:
        descend(opt, lambda: (w * put([float("nan"), 1])).sum())
        opt.wait()
    assert caught[0].filename == __file__


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "spec", ["lion", "adamw state_dtype=q8", "schedule_free_adamw", "nag", "adafactor", "asgd"]
)
def test_other_rules_do_what_they_do_on_numpy_arrays(spec, tmp_path):
    w, running = put([[1, 2], [3, 4]]), put([5, 5]).is_param_(False)
    twin = w.numpy().copy()
    opt, reference = ours.Optimizer([w, running], spec), talweg.Optimizer(spec, twin)
    step = TinyJit(lambda: descend(opt, lambda: (w * w).sum()))
    for _ in range(4):
        step()
        reference.step(2 * twin)
        opt.save(tmp_path / "run")
        opt.load(tmp_path / "run")
    assert_allclose(w.numpy(), twin, rtol=1e-6)


@pytest.mark.exhaustive
def test_the_tutorial_prints_what_it_shows(follow_tutorial):
    follow_tutorial("tinygrad.md")


def test_micro_batches_add_up_in_a_gradient_that_the_step_clears():
    w = put([0, 0])
    w.grad = put([0, 0])
    opt = ours.SGD([w], lr=1, micro_batches=2, zero_grad=True)
    accumulate, step = (
        TinyJit(lambda x: (w * x).sum().backward().realize(w.grad)),
        TinyJit(opt.step),
    )
    for _ in range(3):
        accumulate(put([1, 2])), accumulate(put([3, 6])), step()
    assert (w.tolist(), w.grad.tolist()) == ([-6, -12], [0, 0])


def test_untrained_tensors_cost_nothing_and_an_average_can_be_freed():
    w, mean = put([0] * 32), put([0] * 1024).is_param_(False)
    opt = ours.SGD([w, mean], lr=1, ema=0.5)
    descend(opt, w.sum)
    with opt.averaged():
        assert opt.memory("stash") == opt.memory("average") == 4 * 32
    opt.set(ema="off")
    opt.free_role("average")
    assert opt.memory("average") == 0
