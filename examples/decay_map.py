"""Fits a decay time to each pixel of a simulated fluorescence image, and draws decay_map.png."""

import numpy as np
from matplotlib.figure import Figure

import talweg

# Two cells with long decay times, on a background whose decay time rises from left to right.
rows, columns = np.mgrid[-1:1:256j, -1:1:256j]
true_tau = 1.5 + 0.5 * columns
true_tau[np.hypot(columns + 0.4, rows + 0.3) < 0.35] = 2.8
true_tau[np.hypot(columns - 0.4, (rows - 0.3) / 1.5) < 0.25] = 3.6
brightness = 100 + 900 * np.exp(-2 * (rows**2 + columns**2))

t = np.linspace(0, 16, 48)  # nanoseconds
mean = brightness[..., None] * np.exp(-t / true_tau[..., None]) + 5
photons = np.random.default_rng(0).poisson(mean).astype(np.uint16)

result = talweg.fit(
    "a * exp(-t / tau) + c",
    t,
    photons,
    start={"a": photons[..., 0], "tau": 2, "c": 1},
    likelihood="poisson",
)
print(result.message)

maps = {
    "Photons": photons.sum(axis=-1),
    "Decay time (ns)": np.where(result.success, result.params["tau"], np.nan),
    "Its standard error (ns)": np.where(result.success, result.stderr["tau"], np.nan),
}
figure = Figure(figsize=(12, 3.5), layout="constrained")
for axes, (title, values) in zip(figure.subplots(1, 3), maps.items(), strict=True):
    figure.colorbar(axes.imshow(values))
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig("decay_map.png")
print("wrote decay_map.png")
