"""Three small learning tasks: a model, its batches and its loss."""

import gzip
import math
import os
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Task(NamedTuple):
    new_model: Callable[[], nn.Module]
    batch: Callable[[], Tensor]  # drawn with PyTorch's generator
    held_out: Callable[[], Tensor]
    loss: Callable[[nn.Module, Tensor], Tensor]


def perceptron(activation: type[nn.Module], *widths: int) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def draw(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randint(len(rows), (count,))]


# Poisson's equation on the unit square, by a physics-informed network.


def poisson_residual(model: nn.Module, points: Tensor) -> Tensor:
    """The mean square of the equation's residual. The solution is sin(2 pi x) sin(2 pi y)."""

    def derivatives(values: Tensor) -> Tensor:
        return torch.autograd.grad(values.sum(), points, create_graph=True)[0]

    source = torch.sin(2 * math.pi * points).prod(1)
    points = points.clone().requires_grad_()
    x, y = points.unbind(1)
    # The factor makes the solution 0 on the boundary.
    slopes = derivatives(x * (1 - x) * y * (1 - y) * model(2 * points - 1).squeeze(1))
    laplacian = derivatives(slopes[:, 0])[:, 0] + derivatives(slopes[:, 1])[:, 1]
    return (laplacian + 8 * math.pi**2 * source).square().mean()


POISSON = Task(
    new_model=lambda: perceptron(nn.Tanh, 2, 32, 32, 32, 1),
    batch=lambda: torch.rand(128, 2),
    held_out=lambda: torch.cartesian_prod(*[(torch.arange(32) + 0.5) / 32] * 2),
    loss=poisson_residual,
)


# An autoencoder of Fashion-MNIST, at 12 by 12 pixels.


def fashion_mnist(split: str) -> tuple[Tensor, Tensor]:
    """The pixels and the labels of "train" or "t10k", as bytes."""
    folder = Path(os.environ.get("FASHION_MNIST") or "/usr/share/datasets/fashion-mnist")

    def read(name: str, header_bytes: int) -> Tensor:
        idx = bytearray(gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(idx, dtype=torch.uint8, offset=header_bytes)

    return read("images-idx3", 16).view(-1, 28, 28), read("labels-idx1", 8)


@cache
def pictures(split: str) -> Tensor:
    pixels, _ = fashion_mnist(split)
    return functional.avg_pool2d(pixels[:, 2:26, 2:26] / 255, 2).flatten(1)


AUTOENCODER = Task(
    new_model=lambda: perceptron(nn.GELU, 144, 64, 32, 16, 32, 64, 144),
    batch=lambda: draw(pictures("train"), 128),
    held_out=lambda: pictures("t10k")[:2000],
    loss=lambda model, batch: (model(batch) - batch).square().sum(1).mean(),
)


# A transformer that predicts the next byte of the language reference that comes with Python.

CONTEXT, WIDTH = 32, 32


@cache
def passages() -> tuple[Tensor, Tensor]:
    """To train on, and held out. Topics repeat each other, so each paragraph is kept once."""
    paragraphs = list(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    held_out = paragraphs[::10]
    del paragraphs[::10]
    train, test = (
        torch.tensor(list(" ".join(" ".join(part).split()).encode()))
        for part in (paragraphs, held_out)
    )
    return train.unfold(0, CONTEXT + 1, 1), test.unfold(0, CONTEXT + 1, 4 * CONTEXT)


class ByteTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bytes, self.places = nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))
        self.mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)

    def forward(self, text: Tensor) -> Tensor:
        hidden = self.bytes(text) + self.places.weight
        for block in self.blocks:
            hidden = block(hidden, self.mask, is_causal=True)
        return self.head(hidden)


def next_byte_loss(model: nn.Module, batch: Tensor) -> Tensor:
    return functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())


TRANSFORMER = Task(
    new_model=ByteTransformer,
    batch=lambda: draw(passages()[0], 32),
    held_out=lambda: passages()[1],
    loss=next_byte_loss,
)
