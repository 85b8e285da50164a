"""talweg.torch beside PyTorch's fused AdamW, through the calls that a training script makes."""

import copy
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import nn

import talweg.torch

from . import Entry, agree, race, workload
from ._growth import COLUMNS, FIRST_STEP, Size, growth
from ._models import ENCODER, SMALL_TENSORS, TINY, Shapes, random_arrays

FusedAdamW = partial(torch.optim.AdamW, fused=True)


def parameters(shapes: Shapes, dtype: torch.dtype = torch.float32) -> list[nn.Parameter]:
    """The same weights and gradients at each call, in memory that PyTorch has allocated."""
    params = [nn.Parameter(torch.tensor(w, dtype=dtype)) for w in random_arrays(shapes, 0)]
    for param, grad in zip(params, random_arrays(shapes, 1), strict=True):
        param.grad = torch.tensor(grad, dtype=dtype)
    return params


def values(tensors: Any) -> list[Any]:
    return [tensor.detach().float().numpy() for tensor in tensors]


def on_both(shapes: Shapes, contender: Callable[[Any, list[nn.Parameter]], Any]) -> list[Entry]:
    """Races what `contender` makes of each AdamW class and a model. The weights must agree."""
    ours, theirs = parameters(shapes), parameters(shapes)
    return race(
        lambda *_: agree(values(ours), values(theirs)),
        talweg=contender(talweg.torch.AdamW, ours),
        torch=contender(FusedAdamW, theirs),
    )


@workload("AdamW on a tiny model, 6 tensors", torch=1.2)
def tiny() -> list[Entry]:
    return on_both(TINY, lambda adamw, params: adamw(params).step)


@workload("AdamW on 480 small tensors", torch=4)
def small_tensors() -> list[Entry]:
    return on_both(SMALL_TENSORS, lambda adamw, params: adamw(params).step)


@workload("AdamW on the encoder with monitor=True, beside the same without", plain=1 / 1.05)
def monitor() -> list[Entry]:
    ours, theirs = parameters(ENCODER), parameters(ENCODER)
    return race(
        lambda *_: agree(values(ours), values(theirs), atol=0),
        talweg=talweg.torch.AdamW(ours, monitor=True).step,
        plain=talweg.torch.AdamW(theirs).step,
    )


def training_loop(layers: int, **options: Any) -> list[Entry]:
    torch.manual_seed(0)
    ours = nn.Sequential(*(it for _ in range(layers) for it in (nn.Linear(32, 32), nn.Tanh())))
    for layer in ours[::2]:
        nn.init.orthogonal_(layer.weight)  # so that a gradient reaches the first layer
    theirs, inputs = copy.deepcopy(ours), torch.randn(16, 32)

    def train(model: nn.Module, opt: torch.optim.Optimizer) -> None:
        nn.functional.mse_loss(model(inputs), inputs).backward()
        opt.step()
        opt.zero_grad()

    return race(
        lambda *_: agree(values(ours.parameters()), values(theirs.parameters()), atol=1e-4),
        talweg=partial(train, ours, talweg.torch.AdamW(ours.parameters(), **options)),
        torch=partial(train, theirs, FusedAdamW(theirs.parameters())),
    )


@workload("A training loop on a tiny model, 6 tensors")
def tiny_loop() -> list[Entry]:
    return training_loop(3)


@workload("A training loop on 120 small tensors, with in_backward=True", torch=0.8)
def in_backward() -> list[Entry]:
    return training_loop(60, in_backward=True)


@workload("AdamW on the encoder, while a logger holds the state", torch=0.95)
def logger() -> list[Entry]:
    def logged(adamw: Any, params: list[nn.Parameter]) -> Callable[[], None]:
        opt = adamw(params)
        held: list[object] = []

        def step() -> None:
            opt.step()
            held[:] = [(entry["exp_avg"], entry["exp_avg_sq"]) for entry in opt.state.values()]

        return step

    return on_both(ENCODER, logged)


@workload("AdamW on the encoder in bf16, with q4 state", torch=1)
def bf16_q4() -> list[Entry]:
    start, ours, theirs = (parameters(ENCODER, torch.bfloat16) for _ in range(3))

    def check(*_: None) -> None:
        """Rounding hides each element's move, so this compares the mean moves downhill."""
        for before, *after in zip(start, ours, theirs, strict=True):
            moves = [((before - it) * before.grad.sign()).float().mean().item() for it in after]
            assert abs(moves[0] / moves[1] - 1) < 0.25, moves

    opt = talweg.torch.AdamW(ours, lr=0.01, state_dtype="q4", master="none")
    return race(check, talweg=opt.step, torch=FusedAdamW(theirs, lr=0.01).step)


@workload("eval() and train() on the encoder, beside a clone and two _foreach_copy_", torch=1)
def eval_train() -> list[Entry]:
    params = parameters(ENCODER)
    opt = talweg.torch.AdamW(params, ema=0.9)
    opt.step()
    opt.step()
    weights = [param.detach().clone() for param in params]
    averages = [opt.state[param]["average"].clone() for param in params]

    def swap() -> torch.Tensor:
        opt.eval()
        seen = params[-1].detach().clone()
        opt.train()
        return seen

    def copy_in_and_out() -> torch.Tensor:
        stash = [weight.clone() for weight in weights]
        torch._foreach_copy_(weights, averages)
        seen = weights[-1].clone()
        torch._foreach_copy_(weights, stash)
        return seen

    return race(
        lambda ours, theirs: agree(values([ours, *params]), values([theirs, *weights])),
        talweg=swap,
        torch=copy_in_and_out,
    )


@workload("load_state_dict of a fresh copy and a step, on the encoder", torch=0.8)
def load_state() -> list[Entry]:
    def resume(adamw: Any, params: list[nn.Parameter]) -> Callable[[], object]:
        opt = adamw(params)
        opt.step()
        saved = copy.deepcopy(opt.state_dict())
        # Each load gets tensors of its own, as from a file: PyTorch goes on in those it is given.
        return lambda: (opt.load_state_dict(copy.deepcopy(saved)), opt.step())

    return on_both(ENCODER, resume)


@workload("A new optimizer and its first step, on the encoder", torch=0.5)
def first_step() -> list[Entry]:
    return on_both(ENCODER, lambda adamw, params: lambda: adamw(params).step())


COLD_SCRIPT = """
import numpy as np
import torch
w = torch.nn.Parameter(torch.linspace(-1, 1, 4096))
w.square().sum().backward()
{}
print(*w.tolist())
"""


@workload("A process that imports PyTorch and takes a clipped step, with no cache", torch=0.7)
def cold_start() -> list[Entry]:
    def process(step: str) -> list[list[float]]:
        with TemporaryDirectory() as empty:
            caches = dict.fromkeys(["XDG_CACHE_HOME", "POCL_CACHE_DIR"], empty)
            command = [sys.executable, "-c", COLD_SCRIPT.format(step)]
            printed = subprocess.check_output(command, env=os.environ | caches)
        return [[float(word) for word in printed.split()]]

    ours = "import talweg.torch; talweg.torch.AdamW([w], clip_norm=1).step()"
    theirs = "torch.nn.utils.clip_grad_norm_([w], 1); torch.optim.AdamW([w], fused=True).step()"
    return race(agree, talweg=partial(process, ours), torch=partial(process, theirs))


def tour(adamw: Any, size: Size, path: Path) -> Iterator[str]:
    def new_model() -> list[nn.Parameter]:
        params = [nn.Parameter(torch.ones(size.rows, COLUMNS)) for _ in range(size.tensors)]
        for param in params:
            param.grad = torch.ones_like(param)
        return params

    def grouped(params: list[nn.Parameter]) -> list[dict[str, Any]]:
        return [{"params": params[i :: size.groups]} for i in range(size.groups)]

    params, newcomers = new_model(), new_model()
    yield ""
    opt = adamw(grouped(params))
    yield "AdamW"
    opt.step()
    yield "the first step"
    np.testing.assert_allclose(values(params[-1:]), FIRST_STEP, rtol=1e-6)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(opt, 0.999)
    yield ""
    for _ in range(size.steps):
        opt.step()
    yield "step"
    for _ in range(size.steps):
        scheduler.step()
        opt.step()
    yield "step, with a scheduler"
    grads = [param.grad for param in params]
    for step in range(size.steps):
        for index, param in enumerate(params):
            param.grad = grads[index] if (index + step) % 2 else None
        opt.step()
    yield "step, on changing halves"
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad
    state = opt.state_dict()
    yield "state_dict"
    opt.step()
    yield "step, with that alive"
    torch.save(state, path)
    yield "torch.save"
    state = torch.load(path)
    yield ""
    opt.load_state_dict(state)
    opt.step()
    yield "load_state_dict, step"
    copy.deepcopy(opt)
    yield "copy.deepcopy"
    for group in grouped(newcomers):
        opt.add_param_group(group)
    opt.step()
    yield "add_param_group, step"
    opt.state.clear()
    opt.step()
    yield "state.clear, step"
    opt.zero_grad(set_to_none=False)
    yield "zero_grad, in place"
    opt.zero_grad()
    yield "zero_grad"
    del opt, scheduler
    yield "del"

    is_ours = adamw is talweg.torch.AdamW
    opt = adamw(grouped(params), **({"in_backward": True} if is_ours else {}))
    for step in range(size.steps + 1):
        torch.autograd.backward(params, grads)
        opt.step()
        opt.zero_grad()
        if step == 0:
            yield ""
    yield "backward, step, with in_backward"
    if is_ours:
        opt = adamw(grouped(new_model()), ema=0.9)
        opt.step()
        yield ""
        for method in ("eval", "train", "stats", "close"):
            getattr(opt, method)()
            yield method


@workload("Each call of talweg.torch, at ten times the size", "growth")
def calls() -> list[Entry]:
    return growth(partial(tour, talweg.torch.AdamW), partial(tour, FusedAdamW))
