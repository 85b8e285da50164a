"""A tensor is its values, whatever its memory holds, and may change between any two calls."""

import functools

import pytest
import torch
from torch import nn
from twins import assert_alike, train

import talweg.torch


def test_a_gradient_that_autograd_negates_by_a_flag(in_place):
    a, b = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1))
    (abs(torch.complex(a, b).conj() - 3j) ** 2).backward()
    assert b.grad.is_neg()
    talweg.torch.SGD([a, b], lr=0.1, in_place=in_place).step()
    assert (a.item(), b.item()) == pytest.approx((0.8, 0.2), abs=1e-6)


def test_a_weight_and_its_state_that_are_negated_by_a_flag():
    weight = nn.Parameter(torch._neg_view(torch.ones(2)))
    opt = talweg.torch.SGD([weight], lr=1, momentum=0.5)
    opt.state[weight] = {"momentum_buffer": torch._neg_view(torch.ones(2))}
    weight.grad = torch.full((2,), 2.0)
    opt.step()
    assert weight.tolist() == [-2.5, -2.5]


def test_a_gradient_of_zeros_that_has_no_memory_still_decays():
    weight = nn.Parameter(torch.ones(2))
    weight.grad = torch._efficientzerotensor(2)
    talweg.torch.SGD([weight], lr=1, weight_decay=0.25).step()
    assert weight.tolist() == [0.75, 0.75]


def grow(weight):
    weight.data = torch.zeros(4000)


def shrink_the_gradient(weight):
    weight.grad.data = torch.ones(2)


def fold_the_gradient(weight):
    weight.grad.data = torch.ones(2, 2)


def expand(weight):
    weight.data = weight.data[:1].expand(4)


def free_the_gradient(weight):
    weight.grad.untyped_storage().resize_(0)


def free(weight):
    weight.untyped_storage().resize_(0)


def widen(weight):
    weight.data = weight.data.double()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (grow, r"shape \(4000,\) and its gradient \(4,\)"),
        (shrink_the_gradient, r"its gradient \(2,\)"),
        (fold_the_gradient, r"its gradient \(2, 2\)"),
        (expand, "share memory"),
        (free_the_gradient, "freed"),
        (free, "freed"),
        (widen, "takes float32"),
    ],
)
@pytest.mark.parametrize("steps", [0, 2])
def test_a_tensor_that_no_longer_fits_is_refused_before_anything_moves(change, words, steps):
    other, weight = nn.Parameter(torch.zeros(4)), nn.Parameter(torch.zeros(4))
    other.grad, weight.grad = torch.ones(4), torch.ones(4)
    opt = talweg.torch.SGD([other, weight], lr=1)
    for _ in range(steps):
        opt.step()
    change(weight)
    with pytest.raises(talweg.InvalidError, match=words):
        opt.step()
    assert other.tolist() == [-steps] * 4 and opt.stats().step == steps


def new_gradient(make):
    return lambda weight: setattr(weight, "grad", make(torch.arange(4.0).view(2, 2)))


def new_data(make):
    return lambda weight: setattr(weight, "data", make(weight.data))


@pytest.mark.parametrize(
    "change",
    [
        new_gradient(torch.clone),
        new_gradient(torch.t),
        new_gradient(torch._neg_view),
        new_gradient(torch.Tensor.to_sparse),
        new_gradient(lambda grad: grad[:1].expand(2, 2)),
        new_gradient(lambda grad: None),
        new_data(torch.clone),
        new_data(torch.t),
        new_data(torch._neg_view),
    ],
)
def test_a_steady_step_sees_a_tensor_change(change):
    def scenario(model, kind):
        opt = kind(model.parameters(), lr=0.1)
        model.weight.grad, model.bias.grad = torch.tensor([[1.0, 2], [4, 8]]), torch.ones(2)
        for step in range(4):
            if step == 2:
                change(model.weight)
            opt.step()

    assert_alike(scenario, "SGD", nn.Linear(2, 2))


@pytest.mark.parametrize("in_a_group", [True, False])
def test_a_resting_parameter_that_was_resized_is_never_lent(in_a_group):
    other, resting = nn.Parameter(torch.zeros(4)), nn.Parameter(torch.zeros(4000))
    other.grad, resting.grad = torch.ones(4), torch.ones(4000)
    opt = talweg.torch.SGD([other, resting], lr=1, mean=True)
    for _ in range(3):
        opt.step()
        resting.grad = None
    resting.data = torch.zeros(2)
    del opt.param_groups[0]["params"][1 + in_a_group :]
    if in_a_group:
        with pytest.raises(talweg.InvalidError, match=r"shape \(4000,\), and needs \(2,\)"):
            opt.eval()
        del opt.state[resting]
    opt.eval()
    assert other.tolist() == [-2] * 4 and resting.tolist() == [0, 0]


def test_views_that_come_to_overlap_at_the_same_addresses_take_a_step_each():
    memory = torch.zeros(8)
    a, b = nn.Parameter(memory[0:4:2]), nn.Parameter(memory[1:5:2])
    a.grad, b.grad = torch.ones(2), torch.ones(2)
    opt = talweg.torch.SGD([a, b], lr=1)
    opt.step()
    a.data = memory[0:6:3]
    opt.step()
    assert memory[:4].tolist() == [-2, -2, -1, -3]


def wrapped():
    from torch.testing._internal.two_tensor import TwoTensor

    return TwoTensor(torch.ones(2), torch.ones(2))


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (wrapped, {}, "odd is a TwoTensor"),
        (lambda: torch.ones(2, dtype=torch.float64), {}, "odd is torch.float64"),
        (lambda: torch.ones(2, device="meta"), {}, "odd is on meta"),
        (
            lambda: torch.ones(2),
            {"differentiable": True},
            "cannot see through Talweg's step of odd",
        ),
    ],
    ids=["wrapper", "float64", "meta", "differentiable"],
)
def test_what_cannot_be_done_is_refused_by_name_at_the_step_that_needs_it(make, options, words):
    other, odd = torch.zeros(4), make().requires_grad_()
    other.grad = torch.ones(4)
    opt = talweg.torch.SGD([("other", other), ("odd", odd)], lr=1, **options)
    opt.step()
    opt.load_state_dict(opt.state_dict())
    odd.grad = make()
    with pytest.raises(RuntimeError, match=words) as caught:
        opt.step()
    assert isinstance(caught.value, talweg.InvalidError) and other.tolist() == [-1] * 4


def test_an_optimizer_may_be_made_and_loaded_while_the_model_is_on_meta():
    def scenario(model, kind):
        train(model, first := torch.optim.AdamW(model.parameters(), lr=0.01), range(2))
        if kind is talweg.torch.AdamW:
            real = [param.detach().clone() for param in model.parameters()]
            for param in model.parameters():
                param.grad = None
                torch.utils.swap_tensors(param, nn.Parameter(param.detach().to("meta")))
            opt = kind(model.parameters())
            opt.load_state_dict(first.state_dict())
            for param, values in zip(model.parameters(), real, strict=True):
                torch.utils.swap_tensors(param, nn.Parameter(values))
        else:
            opt = first
        train(model, opt, range(2, 4))

    assert_alike(scenario)


def feed(model, opt, steps):
    """Odd steps have gradients with the parameters' strides, and even ones have not."""
    for step in steps:
        draws = torch.Generator().manual_seed(step)
        for param in model.parameters():
            grad = torch.randn(param.shape, dtype=param.dtype, generator=draws)
            param.grad = torch.empty_like(param).copy_(grad) if step % 2 else grad
        opt.step()


def there_and_back(model, kind, name):
    saved = None
    for turn, each in enumerate([kind, getattr(torch.optim, name), kind]):
        opt = each(model.parameters(), lr=0.01)
        if saved:
            opt.load_state_dict(saved)
        feed(model, opt, range(3 * turn, 3 * turn + 3))
        saved = opt.state_dict()


def new_convolution(dtype=torch.float32):
    torch.manual_seed(0)
    return nn.Conv2d(3, 4, 2, dtype=dtype).to(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("AdamW", torch.float32),
        ("AdamW", torch.complex64),
        pytest.param("Adagrad", torch.complex64, marks=pytest.mark.exhaustive),
        pytest.param("ASGD", torch.complex64, marks=pytest.mark.exhaustive),
        pytest.param("Adafactor", torch.float32, marks=pytest.mark.exhaustive),
    ],
)
def test_strided_and_complex_weights_follow_pytorch_with_their_state(name, dtype):
    assert_alike(functools.partial(there_and_back, name=name), name, new_convolution(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_strides_change_nothing_about_an_average(dtype):
    def run(model):
        opt = talweg.torch.NAG(model.parameters(), lr=0.1)
        feed(model, opt, range(2))
        opt.eval()
        average = model.weight.detach().clone()
        opt.load_state_dict(opt.state_dict())
        opt.train()
        held = opt.state[model.weight]["iterate"]
        feed(model, opt, [2])
        model.to(memory_format=torch.contiguous_format)
        feed(model, opt, [3])
        return average, held, model.weight

    plain = new_convolution(dtype).to(memory_format=torch.contiguous_format)
    torch.testing.assert_close(run(new_convolution(dtype)), run(plain), rtol=0, atol=1e-6)


def test_a_gradient_that_is_conjugated_by_a_flag():
    weight = nn.Parameter(torch.zeros(1, dtype=torch.complex64))
    weight.grad = torch.tensor([1 + 2j]).conj()
    talweg.torch.SGD([weight], lr=1).step()
    assert weight.item() == -1 + 2j


def test_a_rule_for_matrices_refuses_complex_ones():
    model = new_convolution(torch.complex64)
    with pytest.raises(RuntimeError, match="does not support complex parameters, such as weight"):
        feed(model, talweg.torch.Adafactor(model.named_parameters()), [0])


def test_an_empty_parameter_counts_its_steps():
    model = nn.ParameterList([torch.zeros(0), torch.zeros(2)])
    feed(model, opt := talweg.torch.AdamW(model.parameters()), range(3))
    assert opt.state[model[0]]["step"] == 3
