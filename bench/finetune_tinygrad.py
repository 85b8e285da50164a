"""Fine-tunes the model of ./run finetune with tinygrad's AdamW and with Talweg's, and compares.

Each contender has a process of its own, for its peak memory. The losses are held against those of
transformers with torch.optim. Launches are counted in PoCL's trace, so it runs on PoCL. Needs
talweg, torch, transformers and examples/finetune/requirements.txt. It exits with 1 if a target is
missed.
"""

import argparse
import ctypes
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from tinygrad import Context, Device, Tensor, TinyJit, nn

import talweg.tinygrad

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/finetune"))
import inputs
from finetune import trainer
from gpt2 import GPT2, Config

LR, WEIGHT_DECAY = 1e-4, 0.01
JIT_WARM_UP = 2  # TinyJit runs a function once, records it once, and then replays it
OPTIMIZER_ROUNDS = 9
CONTENDERS: dict[str, Callable[..., talweg.tinygrad.Optimizer]] = {
    "tinygrad": nn.optim.AdamW,
    "Talweg": talweg.tinygrad.AdamW,
    "Talweg, q8 state": partial(talweg.tinygrad.AdamW, state_dtype="q8"),
}


@dataclass
class Result:
    losses: list[float]
    launches: int  # in the last step
    step_seconds: float
    optimizer_seconds: float
    peak_gib: float


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    Device.default.synchronize()
    return time.perf_counter() - start


def launches_in(trace: Path) -> int:
    ctypes.CDLL(None).fflush(None)  # PoCL leaves the end of the trace in a buffer
    with trace.open() as lines:
        return sum("ndrange_kernel" in line and "queued" in line for line in lines)


def time_optimizer(optimizer: talweg.tinygrad.Optimizer, loss: Tensor) -> float:
    """The step alone, replayed on gradients that are already in memory."""
    with Context(TRAINING=1):
        optimizer.zero_grad()
        loss.backward()
        Tensor.realize(*(weight.grad for weight in optimizer.params))
        step = TinyJit(optimizer.step)
        times = [seconds(step) for _ in range(JIT_WARM_UP + OPTIMIZER_ROUNDS)]
    return statistics.median(times[JIT_WARM_UP:])


def measure(contender: str, folder: Path, batches: list[inputs.Tokens], trace: Path) -> Result:
    os.environ.update(POCL_TRACING="text", POCL_TRACING_OPT=str(trace))
    with Context(DEV="CL"):
        model = GPT2(folder)
        weights = list(model.weights.values())
        optimizer = CONTENDERS[contender](weights, lr=LR, weight_decay=WEIGHT_DECAY)
        take_step, losses, times = trainer(model, optimizer), [], []
        for batch in batches:
            launched = launches_in(trace)
            times.append(seconds(lambda: losses.append(take_step(batch))))  # noqa: B023
        launches = launches_in(trace) - launched
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        step = statistics.median(times[JIT_WARM_UP:])
        alone = time_optimizer(optimizer, model.loss(Tensor(batches[-1])))
        return Result(losses, launches, step, alone, peak)


def measure_apart(contender: str, folder: Path, batches: list[inputs.Tokens]) -> Result:
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with tempfile.NamedTemporaryFile() as trace, process:
        return process.submit(measure, contender, folder, batches, Path(trace.name)).result()


def pytorch_losses(folder: Path, batches: list[inputs.Tokens]) -> list[float]:
    # Imported here, so that it adds nothing to the contenders' memory.
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()  # no dropout
    optimizer = torch.optim.AdamW(model.parameters(), lr=LR, weight_decay=WEIGHT_DECAY)
    losses = []
    for batch in batches:
        tokens = torch.from_numpy(batch).long()
        logits = model(tokens[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def report(results: dict[str, Result], expected: list[float]) -> bool:
    gaps = {name: np.abs(np.subtract(it.losses, expected)).max() for name, it in results.items()}
    print("| AdamW | Loss against PyTorch's | Launches | Step | Optimizer's part | Peak memory |")
    print("|---" + "|--:" * 5 + "|")
    for name, it in results.items():
        print(
            f"| {name} | {gaps[name]:.1e} | {it.launches} | {it.step_seconds:.2f} s "
            f"| {1e3 * it.optimizer_seconds:.0f} ms | {it.peak_gib:.2f} GiB |"
        )
    theirs, ours, q8 = results.values()
    targets = [
        ("Largest difference in the loss", gaps["Talweg"], 1e-3),
        ("Share of tinygrad's launches", ours.launches / theirs.launches, 1 / 2),
        ("Share of its optimizer's time", ours.optimizer_seconds / theirs.optimizer_seconds, 1 / 3),
        ("Share of its peak memory, with q8", q8.peak_gib / theirs.peak_gib, 0.65),
    ]
    print()
    for what, value, limit in targets:
        print(f"{what}: {value:.3g} (target: under {limit:.3g})")
    return all(value < limit for _, value, limit in targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=inputs.DEFAULT_MODEL, help="a name or a folder")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--length", type=int, default=64, help="tokens in a step")
    args = parser.parse_args()
    if args.steps <= JIT_WARM_UP:
        parser.error(f"give more than {JIT_WARM_UP} steps")

    folder = inputs.find_model(args.model)
    tokenizer = inputs.read_tokenizer(folder, Config(folder / "config.json"))
    tokens = np.array(tokenizer.encode(inputs.read_text(inputs.DEFAULT_TEXT)).ids, np.int32)
    batches = [inputs.batch_at(step + 1, tokens, 1, args.length) for step in range(args.steps)]

    results = {}
    for name in CONTENDERS:
        print(f"{name}...", file=sys.stderr, flush=True)
        # This fills the kernel caches, or the compiler's memory would count in some peaks.
        measure_apart(name, folder, batches[: JIT_WARM_UP + 1])
        results[name] = measure_apart(name, folder, batches)
    sys.exit(0 if report(results, pytorch_losses(folder, batches)) else 1)


if __name__ == "__main__":
    main()
