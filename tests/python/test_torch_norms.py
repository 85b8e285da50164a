"""monitor and adaptive_clip in talweg.torch."""

import copy
import math

import pytest
import torch
from torch import nn
from twins import assert_same, loss_of, new_model, through_a_file, train

import talweg
import talweg.torch


@pytest.mark.parametrize("in_backward", [False, True])
def test_tensor_stats_are_in_the_order_of_the_parameters(in_backward):
    model = new_model()
    opt = talweg.torch.SGD(model.named_parameters(), lr=0.1, monitor=True, in_backward=in_backward)
    model[0].weight.requires_grad_(False)  # so that it joins last
    train(model, opt, [0])
    model[0].weight.requires_grad_(True)
    model[2].weight.requires_grad_(False)
    before = copy.deepcopy(model)
    before.zero_grad()
    loss_of(before, 1).backward()
    train(model, opt, [1])

    stats = opt.tensor_stats()
    assert [each.name for each in stats] == ["0.weight", "0.bias", "2.weight", "2.bias"]
    for each, old, new in zip(stats, before.parameters(), model.parameters(), strict=True):
        norms = (old.grad, new, new - old) if new.requires_grad else ()
        expected = [tensor.norm().item() for tensor in norms] or [0, math.nan, 0]
        assert list(each[1:]) == pytest.approx(expected, rel=1e-5, nan_ok=True)


def test_tensor_stats_need_the_monitor():
    model = new_model()
    train(model, opt := talweg.torch.SGD(model.parameters()), [0])
    with pytest.raises(talweg.InvalidError, match="monitor=True"):
        opt.tensor_stats()
    opt.param_groups[0] |= {"monitor": True, "talweg": ["monitor"]}
    train(model, opt, [1])
    assert all(each.update_norm > 0 for each in opt.tensor_stats())


def spiky_step(model, opt, step, factor):
    opt.zero_grad()
    (loss_of(model, step) * factor).backward()
    opt.step()


def test_the_clipping_average_is_in_the_state_and_resumes():
    model = new_model()
    opt = talweg.torch.SGD(model.parameters(), lr=0.01, adaptive_clip=2)
    train(model, opt, [0])
    entry = opt.state[model[0].weight]
    assert entry["clip_average"] == pytest.approx(model[0].weight.grad.norm().item(), rel=1e-5)
    train(model, opt, [1])

    twin = copy.deepcopy(model)
    peer = talweg.torch.SGD(twin.parameters())
    peer.load_state_dict(through_a_file(opt.state_dict()))
    before, limit = model[0].weight.detach().clone(), 2 * entry["clip_average"].item()
    for pair in (model, opt), (twin, peer):
        spiky_step(*pair, 2, 1000)
    assert (model[0].weight - before).norm().item() == pytest.approx(0.01 * limit, rel=1e-4)
    assert_same(model, twin, 0)
    assert entry["clip_steps"] == 3

    saved = copy.deepcopy(opt.state_dict())
    spiky_step(model, opt, 3, 1000)
    opt.load_state_dict(saved)  # into the memory of the running state
    spiky_step(model, opt, 3, 1000)
    spiky_step(twin, peer, 3, 1000)
    entry = opt.state[model[0].weight]
    assert entry["clip_average"] == peer.state[twin[0].weight]["clip_average"]

    entry["clip_average"].fill_(0.5)
    spiky_step(model, opt, 3, 1000)
    assert entry["clip_average"] == pytest.approx(0.5 + 0.5 * 3 / 7)  # the fifth norm, of 1
    opt.param_groups[0]["adaptive_clip"] = "off"
    train(model, opt, [4, 5])
    assert entry["clip_steps"] == 0


def held_out_loss(spikes, **options):
    """AdamW learns a noisy function. In the steps `spikes`, its gradient is 1,000 times larger."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
    inputs = torch.randn(500, 64, 8)
    targets = (inputs[..., :1] * inputs[..., 1:2]).tanh() + 0.2 * torch.randn(500, 64, 1)
    schedule = {"schedule": "linear", "warmup_steps": 40, "total_steps": 400}
    opt = talweg.torch.AdamW(model.parameters(), lr=0.02, in_backward=True, **schedule, **options)
    for step in range(400):
        loss = nn.functional.mse_loss(model(inputs[step]), targets[step])
        (loss * (1000 if step in spikes else 1)).backward()
        opt.step()
    return nn.functional.mse_loss(model(inputs[400:]), targets[400:]).item()


def test_spikes_in_the_backward_pass_cost_under_two_percent_of_the_loss():
    clean, spikes = held_out_loss(()), range(0, 400, 25)
    assert held_out_loss(spikes) > 2 * clean
    assert held_out_loss(spikes, adaptive_clip=2) < 1.02 * clean
