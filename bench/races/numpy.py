"""talweg.Optimizer on NumPy arrays, beside NumPy and safetensors."""

import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import safetensors.numpy

import talweg

from . import Entry, agree, race, workload
from ._growth import COLUMNS, FIRST_STEP, Size, growth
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


def save_and_sync(arrays: dict[str, Any], path: Path) -> None:
    safetensors.numpy.save_file(arrays, path)
    with path.open("rb") as file:
        os.fsync(file.fileno())


def check_restored(opt: talweg.Optimizer, loaded: dict[str, Any], saved: dict[str, Any]) -> None:
    for arrays in (contents(opt), loaded):
        assert all(np.array_equal(arrays[key], saved[key]) for key in saved)


@workload("opt.save of the encoder, beside safetensors with fsync", safetensors=0.9)
def save() -> list[Entry]:
    opt, arrays = trained_encoder()
    with TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")

        def check(*_: None) -> None:
            opt.reset(list(opt.params))
            opt.load(ours)
            check_restored(opt, safetensors.numpy.load_file(theirs), arrays)

        return race(
            check, talweg=lambda: opt.save(ours), safetensors=lambda: save_and_sync(arrays, theirs)
        )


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


def tour(size: Size, path: Path) -> Iterator[str]:
    weights = {f"w{i}": np.ones((size.rows, COLUMNS), np.float32) for i in range(size.tensors)}
    grads, names = {name: w.copy() for name, w in weights.items()}, list(weights)
    first, *others = ({n: weights[n] for n in names[i :: size.groups]} for i in range(size.groups))
    halves = {name: w[::2].copy() for name, w in weights.items()}
    yield ""
    opt = talweg.Optimizer("adamw ema=0.9", first)
    for index, group in enumerate(others):
        opt.add_group(f"group{index}", group)
    opt.step(grads)
    yield "Optimizer, add_group, step"
    np.testing.assert_allclose(weights[names[-1]], FIRST_STEP, rtol=1e-6)
    yield ""
    for _ in range(size.steps):
        opt.step(grads)
    yield "step"
    opt.step({name: grads[name] for name in names[::2]})
    yield "step, on half"
    for method, arguments in (("get", ["lr"]), ("spec", []), ("stats", [])):
        for group_name in opt.groups:
            getattr(opt, method)(*arguments, group_name)
        yield method
    for group_name in opt.groups:
        opt.set(group_name, lr=0.01)
    yield "set"
    states = [opt.read(name, "exp_avg") for name in names]
    yield "read"
    for name, state in zip(names, states, strict=True):
        opt.write(name, "exp_avg", state)
    yield "write"
    for name in names:
        opt.freeze(name, False)
    yield "freeze"
    with opt.averaged():
        pass
    yield "averaged"
    opt.ascend(grads, 0.05)
    opt.step(grads)
    yield "ascend, step"
    for method in ("save", "load", "export", "load_weights"):
        getattr(opt, method)(path)
        yield method
    opt.select_rows(np.arange(0, size.rows, 2), halves)
    yield "select_rows"
    opt.reset(names)
    yield "reset"
    opt.remove(names[1:])
    yield "remove"
    opt.close()
    yield "close"


def plain_tour(size: Size, path: Path) -> Iterator[str]:
    weights = [np.ones((size.rows, COLUMNS), np.float32) for _ in range(size.tensors)]
    grads, averages = [w.copy() for w in weights], [w.copy() for w in weights]
    yield ""
    (opt := PlainAdamW(weights)).step(grads)
    yield "Optimizer, add_group, step"
    for _ in range(size.steps):
        opt.step(grads)
        for average, w in zip(averages, weights, strict=True):
            average += 0.1 * (w - average)
    yield "step"
    for w, average in zip(weights, averages, strict=True):
        stash = w.copy()
        w[...] = average
        w[...] = stash
    yield "averaged"
    arrays = [*averages, *(array for entry in opt.state for array in entry)]
    save_and_sync({str(i): array for i, array in enumerate(arrays)}, path)
    yield "save"
    safetensors.numpy.load_file(path)
    yield "load"
    kept = np.arange(0, size.rows, 2)
    arrays = [array[kept] for array in arrays]
    yield "select_rows"


@workload("Each call of talweg.Optimizer, at ten times the size", "growth")
def calls() -> list[Entry]:
    return growth(tour, plain_tour)
