"""A tensor is its values, whatever its memory holds, and may change between any two calls."""

import pytest
import torch
from torch import nn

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
@pytest.mark.parametrize("steps", [0, 1])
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


def test_views_that_come_to_overlap_at_the_same_addresses_take_a_step_each():
    memory = torch.zeros(8)
    a, b = nn.Parameter(memory[0:4:2]), nn.Parameter(memory[1:5:2])
    a.grad, b.grad = torch.ones(2), torch.ones(2)
    opt = talweg.torch.SGD([a, b], lr=1)
    opt.step()
    a.data = memory[0:6:3]
    opt.step()
    assert memory[:4].tolist() == [-2, -2, -1, -3]


def test_a_tensor_that_wraps_others_is_refused():
    from torch.testing._internal.two_tensor import TwoTensor

    with pytest.raises(talweg.InvalidError, match="is a TwoTensor"):
        talweg.torch.SGD([TwoTensor(torch.ones(2), torch.ones(2)).requires_grad_()])
