"""talweg.tinygrad beside tinygrad's own AdamW, both on tinygrad's CL device."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tinygrad import Context, Device, Tensor, TinyJit, nn

import talweg.tinygrad

from . import Entry, agree, race, workload
from ._growth import AXES, COLUMNS, FIRST_STEP, Size, growth
from ._models import TINY, Shapes, random_arrays, transformer


def parameters(shapes: Shapes) -> list[Tensor]:
    """The same weights and gradients at each call."""
    params = [Tensor(w).realize() for w in random_arrays(shapes, 0)]
    for param, grad in zip(params, random_arrays(shapes, 1), strict=True):
        param.grad = Tensor(grad).realize()
    return params


def and_wait(step: Callable[[], object]) -> Callable[[], object]:
    return lambda: (step(), Device["CL"].synchronize())


def replayed_steps(shapes: Shapes) -> list[Entry]:
    with Context(DEV="CL", TRAINING=1):
        ours, theirs = parameters(shapes), parameters(shapes)
        return race(
            lambda *_: agree(*([param.numpy() for param in params] for params in (ours, theirs))),
            talweg=and_wait(TinyJit(talweg.tinygrad.AdamW(ours).step)),
            tinygrad=and_wait(TinyJit(nn.optim.AdamW(theirs).step)),
        )


@workload("AdamW under TinyJit on a tiny model, 6 tensors", tinygrad=1)
def tiny() -> list[Entry]:
    return replayed_steps(TINY)


@workload("AdamW under TinyJit on a transformer of 6 million values", tinygrad=3)
def blocks() -> list[Entry]:
    return replayed_steps(transformer(layers=2, width=512))


def tour(adamw: Any, size: Size, path: Path) -> Iterator[str]:
    ones = np.ones((size.rows, COLUMNS), np.float32)
    params = [Tensor(ones).realize() for _ in range(size.tensors)]
    for param in params:
        param.grad = Tensor(ones).realize()
    yield ""
    opt = adamw(params)
    yield "AdamW"
    and_wait(opt.step)()
    yield "the first step"
    np.testing.assert_allclose(params[-1].numpy(), FIRST_STEP, rtol=1e-6)
    yield ""
    and_wait(opt.step)()
    yield "step"
    step = and_wait(TinyJit(opt.step))
    step(), step()
    yield "TinyJit's first two steps"
    for _ in range(size.steps):
        step()
    yield "step, replayed"
    opt.zero_grad()
    yield "zero_grad"
    if isinstance(opt, talweg.tinygrad.Optimizer):
        for index in range(size.tensors):
            opt.read(index, "exp_avg")
        yield "read"
        for method in ("save", "load", "export", "load_weights"):
            getattr(opt, method)(path)
            yield method
        for method in ("reset", "remove"):
            getattr(opt, method)(params[1:])
            yield method


@workload("Each call of talweg.tinygrad, at ten times the size", "growth")
def calls() -> list[Entry]:
    """tinygrad's own AdamW takes seconds to schedule, so only the races above have it."""
    axes = AXES | {"tensors": lambda scale: Size(tensors=10 * scale)}
    del axes["groups"]
    with Context(DEV="CL", TRAINING=1):
        return growth(partial(tour, talweg.tinygrad.AdamW), axes=axes)
