"""bench/report.py, run on results that are made up so that each verdict is known."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

REPORT = Path(__file__).parents[2] / "bench/report.py"
HEADLINES = """adamw rmsprop adamw-bf16 gpt2-adamw gpt2-clip gpt2-adafactor gpt2-muon recipe
    tensors-1024 lbfgs"""
PAGE = """before
<!-- losses -->
<!-- end of losses -->
<!-- summary -->
stale
<!-- end of summary -->
after
"""


def entry(name: str, ratio: float) -> dict[str, object]:
    unknown = dict.fromkeys(["gb_per_second", "share_of_stream", "launches", "bytes_per_parameter"])
    known = {"name": name, "form": "", "seconds": 0.02 * ratio, "spread": 0.1}
    return unknown | known | {"time_over_talweg": ratio}


def report(folder: Path, **changes: object) -> subprocess.CompletedProcess[str]:
    ratios = dict.fromkeys(HEADLINES.split(), 1.25) | {"gpt2-muon": 0.5, "gpt2-nadam": 1.1}
    workloads = [
        {"name": name, "elements": 1000, "contenders": [entry("talweg", 1), entry("torch", ratio)]}
        for name, ratio in ratios.items()
    ]
    results = {"version": "1", "device": "<A & $B$>", "device_kind": "cpu", "tuning": "cpu"}
    results |= {"torch": "2", "quick": False, "elements": 2**26, "failures": 0}
    (folder / "run.json").write_text(json.dumps(results | {"workloads": workloads} | changes))
    (folder / "performance.md").write_text(PAGE)
    command = [sys.executable, REPORT, "--input", folder / "run.json", "--docs", folder]
    command += ["--output", folder / "report.json"]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_manual_shows_losses_and_missed_targets(tmp_path: Path) -> None:
    run = report(tmp_path)
    assert run.returncode == 0, run.stderr
    assert "| AdamW, against PyTorch | 1.00x | 1.25x (adamw) | yes |" in run.stdout
    results = (tmp_path / "benchmark-results.md").read_text()
    assert "| 4.00x | 1.10x (gpt2-nadam) | no |" in results
    page = (tmp_path / "performance.md").read_text()
    assert "| Muon, a GPT-2 block | 20.0 ms |  | PyTorch | 10.0 ms | 0.50x |" in page
    assert page.startswith("before") and page.endswith("after\n") and "stale" not in page
    chart = " ".join(ElementTree.parse(tmp_path / "performance.svg").getroot().itertext())
    assert "Muon" in chart and "10.0 ms (0.50x)" in chart and "<A & $B$>" in chart


def test_a_gpu_has_targets_of_its_own(tmp_path: Path) -> None:
    assert "| 1.20x | 1.25x (gpt2-clip) | yes |" in report(tmp_path, device_kind="gpu").stdout


def test_the_report_names_the_targets_missed_and_those_not_measured(tmp_path: Path) -> None:
    report(tmp_path, device_kind="gpu")
    written = json.loads((tmp_path / "report.json").read_text())
    assert written["targets_missed"] == [
        "RMSProp, AdaDelta and Nadam on GPT-2, against PyTorch: 1.10x (gpt2-nadam), "
        "for a goal of 2.00x",
        "1,024 tensors of 1,024, against PyTorch: 1.25x (tensors-1024), for a goal of 10.0x",
    ]
    assert written["targets_not_measured"] == [
        "Elementwise rules, share of the streaming limit",
        "The host's time in a step",
    ]


def test_a_partial_run_leaves_the_manual_alone(tmp_path: Path) -> None:
    for change in (
        {"failures": 1},
        {"quick": True},
        {"workloads": []},
        {"check": "failed"},
        {"finished": False},
    ):
        assert "needs a full run" in report(tmp_path, **change).stderr
        assert (tmp_path / "performance.md").read_text() == PAGE


def test_a_workload_in_python_brings_its_own_targets(tmp_path: Path) -> None:
    ours = entry("talweg", 1) | {"limits": [{"about": "growth", "figure": 13, "goal": 12}]}
    workload = {"name": "a-b", "about": "A call", "goals": {"scipy": 0.8}}
    run = report(tmp_path, workloads=[workload | {"contenders": [ours, entry("scipy", 0.9)]}])
    assert "| A call | 0.80x | 0.90x (a-b) | yes |" in run.stdout
    assert "| A call: growth | at most 12.0 | 13.0 (a-b) | no |" in run.stdout


def test_races_to_a_loss_rewrite_their_own_part_of_the_manual(tmp_path: Path) -> None:
    more = {"curve": {"steps": [1, 2], "seconds": [1, 2], "losses": [3, 2]}, "target": 2}
    contenders = [
        entry("talweg", 50) | more | {"label": "SOAP", "steps": 1250},
        entry("muon", 99) | more | {"label": "Muon", "steps": None},
    ]
    run = report(
        tmp_path, workloads=[{"name": "loss-a", "about": "A task", "contenders": contenders}]
    )
    assert run.returncode == 0, run.stderr
    page = (tmp_path / "performance.md").read_text()
    assert "| SOAP | 1,250 steps, 1.00 s |\n| Muon | not reached |" in page and "stale" in page
    assert "A task" in " ".join(ElementTree.parse(tmp_path / "loss.svg").getroot().itertext())
