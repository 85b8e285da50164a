"""What lazy tensors, TinyJit and tinygrad's cache of buffers could do to a step."""

import gc
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tinygrad import Context, Tensor, TinyJit, nn
from tinygrad.nn.state import load_state_dict

import talweg
import talweg.tinygrad as ours

pytestmark = pytest.mark.usefixtures("tinygrad_training")

MATRIX = np.array([[1, 2, -3], [0.5, -1, 4]], np.float32)


def put(values):
    return Tensor(np.array(values, np.float32)).realize()


def descend(opt, loss):
    opt.zero_grad()
    value = loss().backward()
    opt.step()
    return value


@pytest.mark.parametrize("name", ["SGD", "LARS", "Muon", "Adam", "AdamW", "LAMB"])
def test_the_arguments_and_defaults_are_tinygrads(name):
    def arguments(module):
        found = inspect.signature(getattr(module, name)).parameters
        return [(key, p.default) for key, p in found.items() if key not in ("fused", "options")]

    assert arguments(ours) == arguments(nn.optim)


def test_every_rule_has_a_class():
    rules = {rule.replace("_", "") for rule in talweg.rules()}
    assert rules <= {name.lower() for name in ours.__all__}


slow = pytest.mark.exhaustive


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
        ("Adam", {"b1": 0.8, "b2": 0.9, "eps": 0.1}),
        pytest.param("SGD", {"momentum": 0.9, "weight_decay": 0.1, "classic": True}, marks=slow),
        pytest.param("LAMB", {"weight_decay": 0.1}, marks=slow),
        pytest.param("LAMB", {"weight_decay": 0.1, "adam": True}, marks=slow),
        pytest.param("LARS", {"weight_decay": 0.5, "tcoef": 0.1, "nesterov": True}, marks=slow),
        pytest.param("Muon", {"ns_steps": 3}, marks=slow),
    ],
)
def test_a_rule_follows_tinygrads_under_a_scheduler_that_assigns_to_lr(name, options):
    def train(module):
        w = put(MATRIX.T)
        opt = getattr(module, name)([w], 0.1, **options)
        step = TinyJit(lambda: descend(opt, lambda: (w - 1).square().sum()))
        for rate in 0.1, 0.05, 0.2, 0.01:
            opt.lr.assign(put([rate])).realize()
            step()
        return w.numpy()

    assert_allclose(train(ours), train(nn.optim), rtol=0, atol=1e-5)


@slow
def test_muon_steps_a_bias_as_tinygrads_does():
    def train(module):
        w, bias = put(MATRIX), put([1, -2, 0.5])
        opt = module.Muon([w, bias], 0.1, ns_steps=3)
        for _ in range(3):
            descend(opt, lambda: (w + bias - 1).square().sum())
        return np.vstack([w.numpy(), bias.numpy()])

    assert_allclose(train(ours), train(nn.optim), rtol=0, atol=1e-5)


def test_each_replay_takes_one_step_with_the_options_of_the_moment():
    w = put([0, 0])
    opt = ours.SGD([w], lr=1)
    step = TinyJit(lambda: descend(opt, w.sum))
    for _ in range(4):
        step()
    opt.set(lr=10)
    step()
    assert (w.tolist(), opt.stats().step, opt.lr.item()) == ([-14, -14], 5, 10)
    opt.lr.assign(put([100]))
    step()
    assert w.tolist() == [-114, -114]


def test_a_schedule_inside_the_jit_is_replayed():
    w = put([0, 0])
    opt = ours.SGD([w], lr=16)

    @TinyJit
    def step():
        opt.lr *= 0.5
        descend(opt, w.sum)

    for _ in range(4):
        step()
    assert w.tolist() == [-15, -15]


def test_a_rate_that_is_first_assigned_after_schedule_step_is_the_next_steps():
    w = put([0, 0])
    opt = ours.SGD([w], lr=16)

    @TinyJit
    def step():
        opt.zero_grad()
        w.sum().backward()
        scheduled = opt.schedule_step()
        opt.lr.assign(opt.lr * 0.5).realize(*scheduled)

    step(), step(), step()
    assert w.tolist() == [-28, -28]


def test_what_does_not_fit_its_parameter_is_refused_before_the_step():
    w, frozen = put(MATRIX), put([1, 2]).is_param_(False)
    opt = ours.SGD({"w": w, "frozen": frozen})
    for w.grad in put(MATRIX.T), put([MATRIX, MATRIX]), Tensor(MATRIX, device="PYTHON"):
        with pytest.raises(talweg.InvalidError, match=r'gradient of "w".*needs \(2, 3\) on CL'):
            opt.step()
    assert_array_equal(w.numpy(), MATRIX)
    w.uop = put([MATRIX, MATRIX]).uop
    with pytest.raises(talweg.InvalidError, match="create another optimizer"):
        descend(opt, w.sum)
    with pytest.raises(talweg.InvalidError, match="leave it out"):
        opt.add_group("thawed", [frozen.is_param_(True)])


def test_a_loss_that_is_read_after_the_step_is_of_the_weights_before_it():
    w = put([1, 2])
    assert descend(ours.SGD([w], lr=1), w.sum).item() == 3
    assert w.tolist() == [0, 1]


@pytest.mark.parametrize("zero_grad", [False, True])
def test_two_parameters_with_one_gradient(zero_grad):
    a, b, x = put([1, 2]), put([3, 4]), put([1, 2])
    descend(ours.SGD([a, b], lr=1, zero_grad=zero_grad), lambda: ((a + b) * x).sum())
    assert (a.tolist(), b.tolist(), x.tolist()) == ([0, 0], [2, 2], [1, 2])


def test_a_gradient_that_is_another_parameter():
    a, b = put([1, 2]), put([3, 5])
    opt = ours.SGD([a, b], lr=1)
    a.grad, b.grad = b, a
    opt.step()
    assert (a.tolist(), b.tolist()) == ([-2, -3], [2, 3])


def test_a_buffer_that_the_cache_hands_out_again_is_not_cleared():
    a, b = put([1, 2]), put([3, 4])
    opt = ours.SGD([a, b], lr=1, zero_grad=True)
    descend(opt, lambda: (a * b).sum())
    opt.zero_grad()
    gc.collect()
    others = [put([7, 7]) for _ in range(8)]
    descend(opt, a.sum)
    assert all(other.tolist() == [7, 7] for other in others)
    assert (a.tolist(), b.tolist()) == ([-3, -3], [2, 2])


def test_gradients_that_move_are_followed_and_can_be_read_after_the_step():
    w, kept = put([1, 2]), []
    opt = ours.SGD([w], lr=1)
    for _ in range(3):
        descend(opt, lambda: (w * w).sum())
        kept.append(w.grad)
    assert [grad.tolist() for grad in kept] == [[2, 4], [-2, -4], [2, 4]]
    assert w.tolist() == [-1, -2]


def test_load_state_dict_may_leave_a_transposed_view():
    model, source, slope = {"w": put(MATRIX * 0)}, put(MATRIX.T), put([[1, 2, 3], [4, 5, 6]])
    opt = ours.SGD(model, lr=1, momentum=0.5)
    descend(opt, lambda: (model["w"] * slope).sum())
    load_state_dict(model, {"w": source.T}, verbose=False)
    descend(opt, lambda: (model["w"] * slope).sum())
    assert_array_equal(model["w"].numpy(), MATRIX - 1.5 * slope.numpy())
    assert_array_equal(source.numpy(), MATRIX.T)


def test_a_jit_that_load_state_dict_has_left_behind_says_so():
    w = put([0, 0])
    opt = ours.SGD({"w": w}, lr=1)
    step = TinyJit(lambda: descend(opt, w.sum))
    step(), step()
    load_state_dict({"w": w}, {"w": put([5, 6])}, verbose=False)
    with pytest.raises(talweg.InvalidError, match=r'"w" was replaced.*reset\(\)'):
        step()
    step.reset()
    step(), step(), step()
    assert w.tolist() == [2, 3]


def test_constants_and_twins_get_buffers_of_their_own():
    a = put([1, 2])
    twin, constant, empty = Tensor(a.uop), Tensor(3.0), Tensor.empty(0)
    opt = ours.SGD([a, twin, a, constant, empty], lr=1)
    descend(opt, lambda: a.sum() + 2 * twin.sum() + 3 * constant)
    assert (a.tolist(), twin.tolist(), constant.item()) == ([0, 1], [-1, 0], 0)


@pytest.mark.parametrize("modules", [(ours, ours), (ours, nn.optim), (nn.optim, ours)])
def test_optimizers_in_a_group_all_see_the_weights_before_the_step(modules):
    a, b = put([1, 2]), put([3, 5])
    group = ours.OptimizerGroup(modules[0].SGD([a], lr=1), modules[1].SGD([b], lr=2))
    descend(group, lambda: (a * b).sum())
    assert (a.tolist(), b.tolist()) == ([-2, -3], [1, 1])


def test_tinygrads_own_log_names_the_step(capsys):
    w = put([1, 2])
    with Context(DEBUG=2):
        descend(ours.SGD([w]), w.sum)
    assert "talweg_step" in capsys.readouterr().out


def test_mistakes_are_told_their_remedy():
    w = put([1, 2])
    opt = ours.SGD([w])
    mistakes = {
        "run with DEV=CL": lambda: ours.Adam([Tensor([1.0], device="PYTHON")]),
        "cast it to float32": lambda: ours.Adam([Tensor([1])]),
        "nothing to train": lambda: ours.Adam([]),
        "call backward": opt.step,
        "TRAINING=1": Context(TRAINING=0)(opt.step),
        "add it once": lambda: opt.add_group("again", [w]),
        "use Muon": lambda: ours.LARS([w], ns_coefficients=(1, 2, 3)),
        r"use save\(path\)": lambda: nn.state.get_state_dict(opt),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(talweg.InvalidError, match=words):
            mistake()


def test_an_unknown_tinygrad_is_refused(run_script):
    script = """
        from importlib import metadata
        metadata.version = lambda name: "0.13.0"
        try:
            import talweg.tinygrad
        except ImportError as error:
            print(error)
    """
    assert "0.13.0; run: pip install tinygrad==" in " ".join(run_script(script))


def test_tensor_stats_show_a_spike_and_its_clipped_update():
    weight = put([0, 0])
    opt = ours.SGD({"weight": weight}, lr=1, monitor=True, adaptive_clip=2)
    for slope in ([3, 4], [3000, 4000]):
        descend(opt, lambda slope=slope: (weight * put(slope)).sum())
    (stats,) = opt.tensor_stats()
    assert stats.name == "weight" and stats[1:] == pytest.approx((5000, 11, 10))
