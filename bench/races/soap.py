"""SOAP's step beside that of the published form. The races loss-* show what the steps achieve."""

import time
from collections.abc import Sequence

import pytorch_optimizer
import torch

import talweg.torch

from . import Entry, at_most, entry, workload
from ._models import Shapes
from .torch import parameters

WIDTH = 768
GPT_2_BLOCK = [(3 * WIDTH, WIDTH), (WIDTH, WIDTH), (4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)]
LORA = [(8, WIDTH), (WIDTH, 8)]
TIMED_STEPS = 10  # a whole number of both contenders' periods


def mean_step(opt: torch.optim.Optimizer, untimed_steps: int) -> float:
    """Seconds, once the first steps, which do more work, are over."""
    params: Sequence[torch.Tensor] = opt.param_groups[0]["params"]
    starts = [param.detach().clone() for param in params]
    slopes = [torch.rand_like(param) - 0.5 for param in params]
    seconds = []
    for _ in range(untimed_steps + TIMED_STEPS):
        for param, slope in zip(params, slopes, strict=True):
            param.grad = slope + torch.rand_like(slope) - 0.5
        start = time.perf_counter()
        opt.step()
        seconds.append(time.perf_counter() - start)
    # The two forms take different steps, but both go downhill.
    for old, param, slope in zip(starts, params, slopes, strict=True):
        cosine = torch.cosine_similarity((old - param).flatten(), slope.flatten(), 0)
        assert cosine > 0.25, cosine
    return sum(seconds[untimed_steps:]) / TIMED_STEPS


def state_bytes(shapes: Shapes) -> float:
    """For each parameter."""
    params = parameters(shapes)
    opt = talweg.torch.SOAP(params)
    opt.step()
    arrays = [value for state in opt.state.values() for value in state.values() if value.ndim]
    return float(sum(array.nbytes for array in arrays) / sum(param.numel() for param in params))


@workload("SOAP's mean step on the matrices of one of GPT-2's blocks", published=3)
def block() -> list[Entry]:
    ours = [mean_step(talweg.torch.SOAP(parameters(GPT_2_BLOCK)), untimed_steps=20)]
    theirs = [mean_step(pytorch_optimizer.SOAP(parameters(GPT_2_BLOCK)), untimed_steps=1)]
    limits = [
        at_most("SOAP's bytes of state for a parameter there", state_bytes(GPT_2_BLOCK), 24),
        at_most("The same for a LoRA of rank 8", state_bytes(LORA), 32),
    ]
    return [entry("talweg", ours, ours, limits=limits), entry("published", theirs, ours)]
