"""The charts of the benchmark's results, and the rules' paths down a valley."""

from pathlib import Path
from typing import Any

import numpy as np

import talweg
from figures import Results, digits, duration

HEADLINES = {
    "adamw": "AdamW",
    "rmsprop": "RMSProp",
    "adamw-bf16": "AdamW in bf16",
    "gpt2-adamw": "AdamW, GPT-2",
    "gpt2-clip": "Clip and AdamW, GPT-2",
    "gpt2-adafactor": "Adafactor, GPT-2",
    "gpt2-muon": "Muon, a GPT-2 block",
    "recipe": "The full recipe",
    "tensors-1024": "1,024 small tensors",
    "lbfgs": "L-BFGS iteration",
}
PEERS = {
    "torch": "PyTorch",
    "compiled": "torch.compile",
    "liblbfgs": "libLBFGS",
    "numpy": "NumPy",
    "safetensors": "safetensors",
    "scipy": "SciPy",
    "tinygrad": "tinygrad",
}
LABELS = PEERS | {
    "talweg": "Talweg",
    "fp32": "Talweg in fp32",
    "stream": "only moving the bytes",
    "per-tensor": "a launch for each tensor",
    "clblast": "CLBlast calls",
}
BLUE, ORANGE, GREY, GREEN = "#0969da", "#d9730d", "#9aa4af", "#1a7f37"
CURVE_STYLES: dict[str, dict[str, Any]] = {
    "talweg": {"color": BLUE, "linewidth": 2.4, "zorder": 3},
    "muon": {"color": GREEN},
    "adamw": {"color": GREY},
    "published": {"color": ORANGE, "linestyle": "--"},
    "torch": {"color": "#24292f", "linestyle": "--"},
}


def pyplot() -> Any:
    """Importing it takes seconds, which a run that draws nothing is spared."""
    import matplotlib.pyplot as plt

    # Text stays text, and the same figures give the same file.
    plt.rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "talweg", "text.parse_math": False}
    )
    return plt


def title(workload: Results) -> str:
    return str(HEADLINES.get(workload["name"], workload["name"]))


def label(entry: Results) -> str:
    return f"{LABELS.get(entry['name'], entry['name'])} {entry['form']}".strip()


def setting(results: Results) -> str:
    peer = f" and PyTorch {results['torch']}" if results["torch"] else ""
    device = f"the {results['device_kind'].upper()} {results['device']}"
    return f"Talweg {results['version']}{peer} on {device}"


def headlines(results: Results) -> list[Results]:
    """All the workloads of a short run, and the headlines of a long one."""
    workloads = {workload["name"]: workload for workload in results["workloads"]}
    chosen = [workloads[name] for name in HEADLINES if name in workloads]
    return chosen if chosen and len(workloads) > len(HEADLINES) else list(workloads.values())


def draw_chart(results: Results, path: Path) -> None:
    shown = headlines(results)
    rows = sum(max(len(workload["contenders"]), 2) + 1 for workload in shown)
    figure, axes = pyplot().subplots(figsize=(9, 0.8 + 0.2 * rows), layout="constrained")
    figure.suptitle("The time of one step: shorter is faster", weight="bold")
    axes.set_title(setting(results), size=9)
    top = 0
    for workload in shown:
        entries = workload["contenders"]
        longest = max(entry["seconds"] for entry in entries)
        axes.text(-0.55, top, title(workload), va="center", weight="bold")
        if elements := workload.get("elements"):
            axes.text(-0.55, top + 1, f"{elements / 1e6:.3g} million values", va="center")
        for index, entry in enumerate(entries):
            colour = BLUE if index == 0 else ORANGE if entry["name"] in PEERS else GREY
            bar = axes.barh(top + index, entry["seconds"] / longest, color=colour)
            ratio = f" ({digits(entry['time_over_talweg'])}x)" if index else ""
            axes.bar_label(bar, [f"{duration(entry['seconds'])}{ratio}  {label(entry)}"], padding=4)
        top += max(len(entries), 2) + 1
    axes.set(xlim=(-0.55, 1.9), ylim=(rows - 1, -1))
    axes.set_axis_off()
    figure.savefig(path, metadata={"Date": None})


def loss_races(results: Results) -> list[Results]:
    return [workload for workload in results["workloads"] if "curve" in workload["contenders"][0]]


def draw_losses(results: Results, path: Path) -> None:
    """A column for each race, with the held-out loss by steps and by seconds."""
    races = loss_races(results)
    size = (max(3.3 * len(races), 7), 5.8)
    figure, panels = pyplot().subplots(
        2, len(races), figsize=size, squeeze=False, sharey="col", layout="constrained"
    )
    figure.suptitle(
        "Training to the loss that a tuned AdamW ends on: further left is faster", weight="bold"
    )
    for workload, column in zip(races, panels.T, strict=True):
        entries = workload["contenders"]
        column[0].set_title(workload["about"].replace(", ", ",\n", 1), size=10)
        for axes, unit in zip(column, ("steps", "seconds"), strict=True):
            axes.axhline(entries[0]["target"], color="#d1d9e0", linewidth=1)
            for entry in entries:
                curve, style = entry["curve"], CURVE_STYLES[entry["name"]]
                axes.plot(
                    curve[unit],
                    curve["losses"],
                    marker="o",
                    markersize=4,
                    markevery=[-1],
                    label=entry["label"],
                    **style,
                )
            axes.set(xlabel=unit.capitalize(), xlim=(0, None))
            axes.spines[["top", "right"]].set_visible(False)
        # The first steps' losses would flatten the rest.
        lowest = min(min(entry["curve"]["losses"]) for entry in entries)
        highest = max(entries[-1]["curve"]["losses"])
        if highest > 100 * lowest:
            column[0].set(yscale="log", ylim=(lowest / 2, highest))
            column[0].yaxis.set_major_formatter("{x:g}")
        else:
            column[0].set_ylim(lowest - (highest - lowest) / 15, highest)
    for axes in panels[:, 0]:
        axes.set_ylabel("Held-out loss")
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3 if len(races) < 3 else 5,
        frameon=False,
        fontsize=9,
    )
    figure.savefig(path, metadata={"Date": None})


def valley(x: Any, y: Any) -> tuple[Any, Any]:
    """The height and the gradient of a winding valley, whose minimum is at the origin."""
    across = y - 0.5 * np.sin(0.6 * x)
    gradient = [x / 100 - across * 0.3 * np.cos(0.6 * x), across]
    return (x * x / 100 + across * across) / 2, np.array(gradient)


def descend(device: talweg.Device, spec: str, lr: float) -> tuple[float, float, Any]:
    """Gives the highest of the last ten values, so that a lucky pass does not count."""
    point, points = np.array([-8.5, 1.5], np.float32), []
    with talweg.Optimizer(spec, {"point": point}, device=device, lr=lr) as optimizer:
        for _ in range(81):
            points.append(optimizer.read("point", "iterate"))
            if abs(point).max() < 1e6:  # else this rate has diverged
                optimizer.step({"point": valley(*point)[1]})
    track = np.array(points, float).T
    return valley(*track[:, -10:])[0].max(), lr, track


def draw_valley(selector: str | None, path: Path) -> None:
    specs = ["sgd", "sgd momentum=0.9", "nag", "adagrad", "rmsprop", "adam"]
    rates = [0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 1.8, 3]
    device = talweg.Device(selector)
    figure, panels = pyplot().subplots(3, 2, figsize=(9, 6), layout="constrained")
    figure.suptitle(
        "Down one valley: 80 steps of each rule at its best rate\n"
        "The valley curves 100 times as sharply across as along"
    )
    # A column for each contour, cut off outside the picture.
    angle, across = np.linspace(0, 2 * np.pi, 49)[:, None], np.arange(0.1, 2.4, 0.2)
    x = np.minimum(10 * across, 10) * np.cos(angle)
    y = 0.5 * np.sin(0.6 * x) + np.sign(np.sin(angle)) * np.sqrt(abs(across**2 - x * x / 100))
    for spec, axes in zip(specs, panels.flat, strict=True):
        value, lr, track = min(descend(device, spec, lr) for lr in rates)
        axes.set(xlim=(-9.4, 2.4), ylim=(-2.1, 2.1))
        axes.plot(x, y, color="#d1d9e0", linewidth=0.8)
        axes.plot(*track, ".-", color=BLUE, linewidth=0.8, markersize=3)
        axes.plot(0, 0, "o", color=ORANGE)
        axes.set_title(f"{spec} lr={lr:g}: f ≤ {value:.1e}", loc="left", size=10)
        axes.set_axis_off()
    figure.savefig(path, metadata={"Date": None})
