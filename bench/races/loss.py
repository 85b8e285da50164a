"""Races of AdamW, Muon and SOAP to one held-out loss: the one that a tuned AdamW ends on.

Every run warms its rate up for a tenth of its steps, lets it fall in a line to 0, and clips the
gradient's norm at 1. So a shorter run is a new run, and the fewest steps are found by a search.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pytorch_optimizer
import torch
from torch import nn

import talweg.torch
from figures import digits, duration, table

from . import Entry, at_most, entry, workload
from ._tasks import AUTOENCODER, POISSON, TRANSFORMER, Task

SEEDS = (1, 2, 3)
RUNGS = 4  # the search tries this many lengths of a run for each halving
CURVE_POINTS = 16
BETAS = (0.9, 0.95)


def clipped(opt: torch.optim.Optimizer) -> torch.optim.Optimizer:
    def clip(*_: object) -> None:
        nn.utils.clip_grad_norm_(opt.param_groups[0]["params"], 1, foreach=True)

    opt.register_step_pre_hook(clip)
    return opt


def muon(model: nn.Module, **options: Any) -> torch.optim.Optimizer:
    """On the hidden matrices, scaled so that AdamW on the rest can share its rate."""
    groups = talweg.torch.muon_groups(model, adjust_lr_fn="match_rms_adamw", **options)
    return talweg.torch.AdamW(groups, betas=BETAS, clip_norm=1, **options)


def soap(model: nn.Module, **options: Any) -> torch.optim.Optimizer:
    return talweg.torch.SOAP(model.parameters(), clip_norm=1, **options)


def adamw(model: nn.Module, **options: Any) -> torch.optim.Optimizer:
    return talweg.torch.AdamW(model.parameters(), betas=BETAS, clip_norm=1, **options)


def published_soap(model: nn.Module, **options: Any) -> torch.optim.Optimizer:
    return clipped(pytorch_optimizer.SOAP(model.parameters(), **options))


def fused_adamw(model: nn.Module, **options: Any) -> torch.optim.Optimizer:
    return clipped(torch.optim.AdamW(model.parameters(), betas=BETAS, fused=True, **options))


# Each contender's label, and its optimizer for a model.
CONTENDERS = {
    "talweg": ("Talweg's SOAP", soap),
    "muon": ("Talweg's Muon", muon),
    "adamw": ("Talweg's AdamW", adamw),
    "published": ("pytorch_optimizer's SOAP", published_soap),
    "torch": ("PyTorch's fused AdamW", fused_adamw),
}


class Run(NamedTuple):
    steps: list[int]  # after which the loss was measured
    seconds: list[float]  # of training until then
    losses: list[float]


def train(task: Task, contender: str, rate: float, steps: int, seed: int) -> Run:
    torch.manual_seed(seed)
    model, held_out = task.new_model(), task.held_out()
    run, stops = Run([], [], []), np.linspace(0, steps, CURVE_POINTS + 1).round()
    start = time.perf_counter()
    opt = CONTENDERS[contender][1](model, lr=rate, weight_decay=0)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        opt, lambda done: min((done + 1) / (0.1 * steps), (steps - done) / (0.9 * steps), 1)
    )
    for step in range(1, steps + 1):
        task.loss(model, task.batch()).backward()
        opt.step()
        opt.zero_grad()
        schedule.step()
        if step in stops:
            paused = time.perf_counter()
            run.steps.append(step)
            run.seconds.append(paused - start)
            run.losses.append(task.loss(model, held_out).item())
            start += time.perf_counter() - paused
    return run


def final_loss(task: Task, contender: str, rate: float, steps: int) -> float:
    """The geometric mean over the seeds."""
    return geometric_mean(train(task, contender, rate, steps, seed).losses[-1] for seed in SEEDS)


def fewest_steps(reaches: Callable[[int], bool], most: int, guess: int) -> int | None:
    """Walks from `guess` along lengths that differ by a constant factor, down from `most`.

    Returns a length that reaches the loss while the next shorter one does not, or None.
    """

    def length(rung: int) -> int:
        return round(most * 2 ** (-rung / RUNGS))

    rung = round(RUNGS * math.log2(most / guess))
    if not reaches(length(rung)):
        return next(filter(reaches, map(length, range(rung - 1, -1, -1))), None)
    while length(rung + 1) >= CURVE_POINTS and reaches(length(rung + 1)):
        rung += 1
    return length(rung)


def race_to_loss(task: Task, most_share: float, **tuned: tuple[float, int]) -> list[Entry]:
    """`tuned` has each contender's best rate among doublings of 0.01, and the steps at which its
    search begins.

    Those of "torch" define the loss to reach. SOAP should need `most_share` of them at most.
    """
    tuned["adamw"] = tuned["torch"]
    most = tuned["torch"][1]
    target = final_loss(task, "torch", *tuned["torch"])

    def reaches(name: str, steps: int) -> bool:
        return final_loss(task, name, tuned[name][0], steps) <= target

    needed = {
        name: most
        if name in ("torch", "adamw")
        else fewest_steps(partial(reaches, name), most, tuned[name][1])
        for name in CONTENDERS
    }
    # A few steps compile the kernels, and show that the two AdamWs are the same rule.
    brief = {name: train(task, name, tuned[name][0], CURVE_POINTS, SEEDS[0]) for name in needed}
    np.testing.assert_allclose(brief["adamw"].losses, brief["torch"].losses, rtol=1e-2)
    runs = {
        name: train(task, name, tuned[name][0], needed[name] or most, SEEDS[0]) for name in needed
    }

    entries = [
        entry(
            name,
            run.seconds[-1:],
            runs["talweg"].seconds[-1:],
            label=CONTENDERS[name][0],
            rate=tuned[name][0],
            steps=needed[name],
            curve=run._asdict(),
        )
        for name, run in runs.items()
    ]
    entries[0] |= {
        "target": target,
        "limits": [
            at_most("SOAP's steps over AdamW's", (needed["talweg"] or most) / most, most_share)
        ],
        "table": standings(entries),
    }
    return entries


def standings(entries: list[Entry]) -> str:
    *_, baseline = entries
    rows = [
        [
            it["label"],
            f"{it['rate']:g}",
            f"{it['steps']:,}" if it["steps"] else f"over {baseline['steps']:,}",
            f"{baseline['steps'] / it['steps']:.1f}x" if it["steps"] else "",
            duration(it["seconds"]),
            digits(baseline["seconds"] / it["seconds"]) + "x",
        ]
        for it in entries
    ]
    return table(
        "Optimizer | Rate | Steps | Fewer steps | Time | Faster", "---" + " | --:" * 5, rows
    )


@contextmanager
def one_thread() -> Iterator[None]:
    """The models are too small to gain from more, and the losses then repeat to the bit."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@workload("Poisson's equation, by a network of 2-32-32-32-1", torch=2)
@one_thread()
def poisson() -> list[Entry]:
    return race_to_loss(
        POISSON,
        1 / 4,
        torch=(0.04, 2000),
        talweg=(0.08, 420),
        muon=(0.08, 250),
        published=(0.08, 354),
    )


@workload("An autoencoder of Fashion-MNIST, 144-64-32-16 and back")
@one_thread()
def autoencoder() -> list[Entry]:
    return race_to_loss(
        AUTOENCODER,
        1 / 4,
        torch=(0.02, 1500),
        talweg=(0.02, 265),
        muon=(0.04, 375),
        published=(0.01, 315),
    )


@workload("A transformer of bytes, 2 layers of 32")
@one_thread()
def transformer() -> list[Entry]:
    return race_to_loss(
        TRANSFORMER,
        1 / 2,
        torch=(0.04, 600),
        talweg=(0.04, 424),
        muon=(0.04, 424),
        published=(0.04, 424),
    )
