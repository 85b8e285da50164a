"""Minimises the objective of talweg-logistic with SciPy's L-BFGS-B, for comparison."""

import argparse
import gzip
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

PIXELS = 784
CLASSES = 10


def read_bytes(path: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def objective(
    x: np.ndarray, images: np.ndarray, labels: np.ndarray, l2: float
) -> tuple[float, np.ndarray]:
    weights, bias = x[:-CLASSES].reshape(PIXELS, CLASSES), x[-CLASSES:]
    log_odds = log_softmax(images @ weights + bias, axis=1)
    truth = np.arange(len(labels)), labels
    errors = np.exp(log_odds)
    errors[truth] -= 1
    errors /= len(labels)
    value = -log_odds[truth].mean() + l2 / 2 * (weights**2).sum()
    return value, np.append((errors.T @ images).T + l2 * weights, errors.sum(axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--images", type=int, default=60000)
    parser.add_argument("--l2", type=float, default=1e-3)
    args = parser.parse_args()
    images = read_bytes(args.data / "train-images-idx3-ubyte.gz", 16).reshape(-1, PIXELS)
    labels = read_bytes(args.data / "train-labels-idx1-ubyte.gz", 8)
    result = minimize(
        objective,
        np.zeros((PIXELS + 1) * CLASSES),
        args=(images[: args.images] / 255, labels[: args.images], args.l2),
        jac=True,
        method="L-BFGS-B",
    )
    print(f"objective {result.fun:.9f} after {result.nfev} evaluations: {result.message}")


if __name__ == "__main__":
    main()
