"""Trains talweg-train's default model in PyTorch on the CPU, and prints the same JSON line."""

import argparse
import gzip
import json
import os
import time
from pathlib import Path

import torch
from torch import Tensor, nn

BATCH = 128


def read_idx(path: Path, header_bytes: int) -> Tensor:
    """Returns the bytes that follow the header of a gzipped IDX file."""
    return torch.frombuffer(bytearray(gzip.decompress(path.read_bytes())), dtype=torch.uint8)[
        header_bytes:
    ]


def load(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    """Returns a split's images, with pixels from 0 to 1, and its labels."""
    labels = read_idx(folder / f"{split}-labels-idx1-ubyte.gz", 8).long()
    images = read_idx(folder / f"{split}-images-idx3-ubyte.gz", 16)
    return images.view(len(labels), -1) / 255, labels


def main() -> None:
    folder = os.environ.get("FASHION_MNIST") or "/usr/share/datasets/fashion-mnist"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=folder, help="gzipped MNIST-format files")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fused", action="store_true", help="use PyTorch's fused Adam")
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    images, labels = load(args.data, "train")
    model = nn.Sequential(nn.Linear(images.shape[1], 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.Adam(model.parameters(), fused=args.fused)

    start = time.perf_counter()
    for _ in range(args.epochs):
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    seconds = time.perf_counter() - start

    images, labels = load(args.data, "t10k")
    accuracy = int((model(images).argmax(dim=1) == labels).sum()) / len(labels)
    print(json.dumps({"test_accuracy": accuracy, "seconds_per_epoch": seconds / args.epochs}))


if __name__ == "__main__":
    main()
