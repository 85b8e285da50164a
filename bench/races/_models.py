"""The shapes of the models that several families step, and random numbers to fill them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Shapes = Sequence[tuple[int, ...]]
Arrays = list[NDArray[np.float32]]


def dense(*widths: int) -> list[tuple[int, ...]]:
    """The weights and biases of linear layers between these widths."""
    pairs = pairwise(widths)
    return [shape for inputs, outputs in pairs for shape in ((outputs, inputs), (outputs,))]


def transformer(layers: int, width: int) -> list[tuple[int, ...]]:
    attention = dense(width, 3 * width) + dense(width, width)
    return (attention + dense(width, 4 * width, width) + [(width,)] * 4) * layers


TINY = dense(12, 48, 24, 3)
SMALL_TENSORS = transformer(layers=40, width=16)  # 480 tensors
ENCODER = [(32000, 256), *transformer(layers=8, width=256)]  # 15 million values in 97 tensors


def random_arrays(shapes: Shapes, seed: int) -> Arrays:
    generator = np.random.default_rng(seed)
    return [generator.random(shape, np.float32) - np.float32(0.5) for shape in shapes]
