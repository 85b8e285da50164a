"""talweg.Optimizer on NumPy arrays, beside NumPy and safetensors."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import safetensors.numpy

import talweg

from . import Entry, agree, race, workload
from ._models import ENCODER, TINY, Arrays, random_arrays


class PlainAdamW:
    """AdamW with its usual defaults, in three lines of NumPy for each tensor."""

    def __init__(self, weights: Arrays) -> None:
        self.state = [(w, np.zeros_like(w), np.zeros_like(w)) for w in weights]
        self.steps = 0

    def step(self, grads: Arrays) -> None:
        self.steps += 1
        rate, correction = 1e-3 / (1 - 0.9**self.steps), 1 - 0.999**self.steps
        for (w, m, v), g in zip(self.state, grads, strict=True):
            m += 0.1 * (g - m)
            v += 0.001 * (g * g - v)
            w -= rate * m / (np.sqrt(v / correction) + 1e-8) + 1e-5 * w


@workload("talweg.Optimizer's AdamW on a tiny model, 6 tensors", numpy=1)
def tiny() -> list[Entry]:
    ours, theirs, grads = random_arrays(TINY, 0), random_arrays(TINY, 0), random_arrays(TINY, 1)
    opt, plain = talweg.Optimizer("adamw", ours), PlainAdamW(theirs)
    return race(
        lambda *_: agree(ours, theirs),
        talweg=lambda: opt.step(grads),
        numpy=lambda: plain.step(grads),
    )


def trained_encoder() -> tuple[talweg.Optimizer, dict[str, Any]]:
    """An optimizer after a step, and a copy of what its checkpoint holds."""
    opt = talweg.Optimizer("adamw", random_arrays(ENCODER, 0))
    opt.step(random_arrays(ENCODER, 1))
    return opt, contents(opt)


def contents(opt: talweg.Optimizer) -> dict[str, Any]:
    roles = ("param", "exp_avg", "exp_avg_sq")
    return {f"{name}.{role}": opt.read(name, role) for name in opt.params for role in roles}


def check_restored(opt: talweg.Optimizer, loaded: dict[str, Any], saved: dict[str, Any]) -> None:
    for arrays in (contents(opt), loaded):
        assert all(np.array_equal(arrays[key], saved[key]) for key in saved)


@workload("opt.save of the encoder, beside safetensors with fsync", safetensors=0.9)
def save() -> list[Entry]:
    opt, arrays = trained_encoder()
    with TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")

        def save_and_sync() -> None:
            safetensors.numpy.save_file(arrays, theirs)
            with theirs.open("rb") as file:
                os.fsync(file.fileno())

        def check(*_: None) -> None:
            opt.reset(list(opt.params))
            opt.load(ours)
            check_restored(opt, safetensors.numpy.load_file(theirs), arrays)

        return race(check, talweg=lambda: opt.save(ours), safetensors=save_and_sync)


@workload("opt.load of the encoder, beside safetensors, which has no checksum", safetensors=0.6)
def load() -> list[Entry]:
    # Its quickest way into arrays that exist is PyTorch's mapping of the file.
    import torch
    from safetensors.torch import load_file

    opt, arrays = trained_encoder()
    tensors = {key: torch.zeros(array.shape) for key, array in arrays.items()}
    with TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        opt.save(ours)
        opt.reset(list(opt.params))
        safetensors.numpy.save_file(arrays, theirs)

        def load_in_place() -> None:
            for key, mapped in load_file(theirs).items():
                tensors[key].copy_(mapped)

        return race(
            lambda *_: check_restored(opt, tensors, arrays),
            talweg=lambda: opt.load(ours),
            safetensors=load_in_place,
        )
