"""Programs in C that time themselves: the training example, and a sharded step under MPI."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any

from . import Entry, entry, workload

ROOT = Path(__file__).resolve().parents[2]
ROUNDS, BATCH = 3, 128
LEAST_ACCURACY = 0.8  # after one epoch


def built(target: str) -> Path:
    if subprocess.call(
        ["cmake", "--build", ROOT / "build", "-t", target], stdout=subprocess.DEVNULL
    ):
        raise FileNotFoundError(f"{target} does not build here; see docs/building.md")
    return ROOT / "build/bin" / target


def output_of(*command: str | Path) -> Any:
    """The JSON on its last line."""
    return json.loads(subprocess.check_output(command).splitlines()[-1])


@workload(
    "A sharded AdamW step on ResNet-50, two ranks, beside its kernel and collectives", parts=0.8
)
def sharded() -> list[Entry]:
    mpirun, program = ROOT / "scripts/mpirun.sh", built("talweg-bench-sharded")
    step, kernel, collectives, _ = output_of(mpirun, "2", program, "--json", "resnet50")
    parts = entry("parts", [kernel["seconds"] + collectives["seconds"]], [step["seconds"]])
    return [step | {"name": "talweg"}, parts, kernel, collectives]


@workload("An epoch of ./run train, beside the same model in PyTorch with its fused Adam")
def train() -> list[Entry]:
    import torch

    from ._tasks import fashion_mnist, perceptron

    program = built("talweg-train")
    (images, labels), (test_images, test_labels) = (
        (pixels.flatten(1) / 255, labels.long())
        for pixels, labels in map(fashion_mnist, ("train", "t10k"))
    )

    def torch_epoch() -> dict[str, float]:
        model = perceptron(torch.nn.ReLU, 784, 256, 10)
        opt, start = torch.optim.Adam(model.parameters(), fused=True), time.perf_counter()
        for batch in torch.randperm(len(labels)).split(BATCH):
            opt.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            opt.step()
        seconds = time.perf_counter() - start
        right = model(test_images).argmax(1) == test_labels
        return {"seconds_per_epoch": seconds, "test_accuracy": right.float().mean().item()}

    torch.manual_seed(1)
    rounds = [(output_of(program, "--epochs", "1", "--json"), torch_epoch()) for _ in range(ROUNDS)]
    assert all(run["test_accuracy"] > LEAST_ACCURACY for pair in rounds for run in pair), rounds
    ours, theirs = (
        [run["seconds_per_epoch"] for run in runs] for runs in zip(*rounds, strict=True)
    )
    return [entry("talweg", ours, ours), entry("torch", theirs, ours, form="fused")]
