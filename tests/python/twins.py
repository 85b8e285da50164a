"""A small model, trained twice: by an optimizer of ours, and by its namesake in torch.optim."""

import copy
import io

import torch
from torch import nn

import talweg.torch

CLASSES = talweg.torch._classes.__all__  # those that run a rule


def new_model(bias=True):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 19, bias=bias), nn.Tanh(), nn.Linear(19, 3, bias=bias))


def loss_of(model, step):
    inputs = torch.randn(8, 5, generator=torch.Generator().manual_seed(step))
    dtype = next(model.parameters()).dtype
    return (model(inputs.to(dtype)) - inputs[:, :3]).square().mean()


def train(model, opt, steps, scheduler=None):
    for step in steps:
        opt.zero_grad()
        loss_of(model, step).backward()
        opt.step()
        if scheduler:
            scheduler.step()


def through_a_file(saved):
    file = io.BytesIO()
    torch.save(saved, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def assert_same(model, other, tolerance=2e-6):
    for ours, theirs in zip(model.parameters(), other.parameters(), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


def assert_alike(scenario, name="AdamW", model=None, tolerance=2e-6):
    """Runs `scenario(model, optimizer_class)` with both classes. The model must have moved."""
    start = model or new_model()
    ours, theirs = copy.deepcopy(start), copy.deepcopy(start)
    scenario(ours, getattr(talweg.torch, name))
    scenario(theirs, getattr(torch.optim, name))
    assert_same(ours, theirs, tolerance)
    assert any(not p.equal(q) for p, q in zip(ours.parameters(), start.parameters(), strict=True))
