"""Checks the device, runs the workloads, judges the speed targets, and writes a report and a chart.

Arguments that are not listed here go to talweg-bench.
"""

import argparse
import json
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import measure
import pictures
from figures import Results, digits, duration, table
from pictures import HEADLINES, label

ROOT = Path(__file__).resolve().parent.parent
SHARE, FASTER, SLOWER, SECONDS = "share", "faster", "slower", "seconds"
ELEMENTWISE = """sgd sgdm nag adagrad adadelta rmsprop adam adamw amsgrad nadam adamax radam asgd
    rprop lion adabelief ademamix"""
# What, on which workloads (the worst counts), how, against whom, and the goals on a CPU and a GPU.
# fmt: off
TARGETS = [
    ("Elementwise rules, share of the streaming limit",
     ELEMENTWISE, SHARE, "talweg", 0.95, 0.9),
    ("Schedule-free rules, the same",
     "schedule_free_sgd schedule_free_adamw", SHARE, "talweg", 0.95, None),
    ("LAMB, LARS and Adafactor, the same", "lamb lars adafactor", SHARE, "talweg", 0.75, None),
    ("AdamW, against PyTorch", "adamw", FASTER, "torch", 1, None),
    ("AdamW on GPT-2, against PyTorch", "gpt2-adamw", FASTER, "torch", 1, 1.1),
    ("Clip and AdamW, against PyTorch", "clip", FASTER, "torch", 1.4, None),
    ("Clip and AdamW on GPT-2, against PyTorch", "gpt2-clip", FASTER, "torch", 1.4, 1.2),
    ("RMSProp, AdaDelta and Nadam on GPT-2, against PyTorch",
     "gpt2-rmsprop gpt2-adadelta gpt2-nadam", FASTER, "torch", 4, 2),
    ("Adamax, RAdam, Rprop, Adafactor on GPT-2, against PyTorch",
     "gpt2-adamax gpt2-radam gpt2-rprop gpt2-adafactor", FASTER, "torch", 3, None),
    ("ASGD on GPT-2, against PyTorch", "gpt2-asgd", FASTER, "torch", 2, None),
    ("1,024 tensors of 1,024, against PyTorch", "tensors-1024", FASTER, "torch", 10, 10),
    ("bf16 AdamW, against PyTorch's", "adamw-bf16", FASTER, "torch", 1.4, None),
    ("bf16 AdamW, against fp32", "adamw-bf16", FASTER, "fp32", 1.6, None),
    ("AdamW with q8 state, against fp32", "adamw-q8", FASTER, "fp32", 1, None),
    ("bf16 AdamW with q8 or q4 state, against fp32",
     "adamw-bf16-q8 adamw-bf16-q4", FASTER, "fp32", 1.2, None),
    ("Through Python: 1,024 tensors, new gradients", "python-tensors", FASTER, "torch", 4, None),
    ("Through Python: 300 groups and a scheduler", "python-groups", FASTER, "torch", 2, None),
    ("Through Python: ResNet-50 in channels_last", "python-resnet50", FASTER, "torch", 1, None),
    ("Through Python: AdamW on distilgpt2", "python-distilgpt2", FASTER, "torch", 1.1, None),
    ("Through Python: the same with clipping", "python-clip", FASTER, "torch", 1.4, None),
    ("Through Python: Muon on a GPT-2 block", "python-muon", FASTER, "torch", 1, None),
    ("Through Python: 1,000 sparse rows of a million",
     "python-rows-adam python-rows-adagrad", FASTER, "torch", 1, None),
    ("Muon on a GPT-2 block, against PyTorch", "gpt2-muon", FASTER, "torch", 1, None),
    ("The same, against the fp32 peak", "gpt2-muon", FASTER, "peak", 0.7, None),
    ("SOAP on a GPT-2 block, against Muon", "gpt2-soap", FASTER, "muon", 1, None),
    ("An L-BFGS iteration, against libLBFGS", "lbfgs", FASTER, "liblbfgs", 3, None),
    ("The host's time in a step", "host-10 host-10000", SECONDS, "talweg", 20e-6, 20e-6),
    ("Time after zero gradients, over that after random ones",
     "zero-gradients", SLOWER, "random", 1.1, None),
    ("Time in a long sparse table, over that in a short one",
     "sparse", SLOWER, "short", 1.5, None),
]
# fmt: on


def number(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


class Target(NamedTuple):
    about: str
    goal: str
    measured: str | None = None  # the worst figure, and its workload
    met: bool = False


def is_full_size(results: Results) -> bool:
    return results.get("elements") == 2**26 and not results["quick"]


def judge(results: Results) -> list[Target]:
    def show(kind: str, figure: float) -> str:
        if kind == SHARE:
            return f"{figure:.1%}"
        return duration(figure) if kind == SECONDS else digits(figure) + "x"

    # A workload of races/ brings its own targets.
    brought = [
        (
            it["about"] + f", against {peer}" * (len(it["goals"]) > 1),
            it["name"],
            FASTER,
            peer,
            goal,
            None,
        )
        for it in results["workloads"]
        for peer, goal in it.get("goals", {}).items()
    ]
    targets = []
    for about, names, kind, contender, on_cpu, on_gpu in [*TARGETS, *brought]:
        goal = on_gpu if results["device_kind"] == "gpu" else on_cpu
        key = {SHARE: "share_of_stream", SECONDS: "seconds"}.get(kind, "time_over_talweg")
        figures = [
            (1 / entry[key] if kind == SLOWER else entry[key], workload["name"])
            for workload in results["workloads"]
            for entry in workload["contenders"]
            if workload["name"] in names.split() and entry["name"] == contender and entry[key]
        ]
        if goal and figures:
            at_least = kind in (SHARE, FASTER)
            worst, where = min(figures) if at_least else max(figures)
            met = worst >= goal if at_least else worst <= goal
            targets.append(Target(about, show(kind, goal), f"{show(kind, worst)} ({where})", met))
        elif goal:
            targets.append(Target(about, show(kind, goal)))
    for workload in results["workloads"]:
        for limit in workload["contenders"][0].get("limits", ()):
            about, figure, goal = (
                f"{workload['about']}: {limit['about']}",
                limit["figure"],
                limit["goal"],
            )
            measured = f"{digits(figure)} ({workload['name']})"
            targets.append(Target(about, f"at most {digits(goal)}", measured, figure <= goal))
    return targets


def targets_table(results: Results) -> str:
    rows = [
        [target.about, target.goal, target.measured, "yes" if target.met else "no"]
        for target in judge(results)
        if target.measured
    ]
    return table("Target | Goal | Measured, at worst | Met", "--- | --: | --- | ---", rows)


def summary_table(results: Results) -> str:
    rows = []
    for workload in pictures.headlines(results):
        ours, *others = workload["contenders"]
        row = [pictures.title(workload), duration(ours["seconds"])]
        row.append(number(ours["share_of_stream"], ".0%"))
        if peers := [entry for entry in others if entry["name"] in pictures.PEERS]:
            peer = min(peers, key=lambda entry: entry["time_over_talweg"])
            row += [label(peer), duration(peer["seconds"]), digits(peer["time_over_talweg"]) + "x"]
        rows.append(row)
    heading = "One step | Talweg | Of the streaming limit | Fastest peer | Its time | Speed-up"
    return table(heading, "--- | --: | --: | --- | --: | --:", rows)


def full_table(results: Results) -> str:
    def row(name: str, entry: dict[str, Any]) -> list[str]:
        return [
            name,
            f"{entry['name']} {entry['form']}".strip(),
            duration(entry["seconds"]),
            number(entry["spread"], ".1%"),
            digits(entry["gb_per_second"]) if entry["gb_per_second"] else "",
            number(entry["share_of_stream"], ".0%"),
            number(entry["launches"], ".0f"),
            number(entry["bytes_per_parameter"], ".2f"),
            "" if name else digits(entry["time_over_talweg"]) + "x",
        ]

    rows = [
        row("" if index else workload["name"], entry)
        for workload in results["workloads"]
        for index, entry in enumerate(workload["contenders"])
    ]
    heading = "Workload | Contender | Time | Spread | GB/s | Of stream | Launches | B/param"
    return table(heading + " | / Talweg", "--- | ---" + " | --:" * 7, rows)


def standing(entry: dict[str, Any]) -> str:
    if not entry["steps"]:
        return "not reached"
    return f"{entry['steps']:,} steps, {entry['seconds']:.2f} s"


def replace_section(page: Path, name: str, text: str) -> None:
    section = re.compile(rf"(?<=<!-- {name} -->\n).*(?=<!-- end of {name} -->)", re.DOTALL)
    page.write_text(section.sub(lambda _: f"\n{text}\n", page.read_text()))


def write_docs(results: Results, folder: Path) -> None:
    (folder / "benchmark-results.md").write_text(
        "# Benchmark results\n\n"
        "`./run bench --docs` writes this page. [The benchmark](benchmark.md) explains its "
        "columns, and\n[Performance](performance.md) its figures.\n\n"
        f"{pictures.setting(results)}, tuned as `{results['tuning']}`.\n\n"
        f"## Targets\n\n{targets_table(results)}\n## Every workload\n\n{full_table(results)}"
        + "".join(
            f"\n## {workload['name']}\n\n{workload['about']}.\n\n{details}"
            for workload in results["workloads"]
            if (details := workload["contenders"][0].get("table"))
        )
    )
    replace_section(folder / "performance.md", "summary", summary_table(results))
    pictures.draw_chart(results, folder / "performance.svg")


def write_losses(results: Results, folder: Path) -> None:
    races = pictures.loss_races(results)
    rows = [
        [entries[0]["label"], *map(standing, entries)]
        for entries in zip(*(workload["contenders"] for workload in races), strict=True)
    ]
    heading = " | ".join(["To one loss", *(f"`{workload['name']}`" for workload in races)])
    losses = table(heading, "---" + " | --:" * len(races), rows)
    replace_section(folder / "performance.md", "losses", losses)
    pictures.draw_losses(results, folder / "loss.svg")


def write_report(results: Results, path: Path) -> None:
    if is_full_size(results):
        targets = judge(results)
        results["targets_missed"] = [
            f"{x.about}: {x.measured}, for a goal of {x.goal}"
            for x in targets
            if x.measured and not x.met
        ]
        results["targets_not_measured"] = [x.about for x in targets if not x.measured]
    path.write_text(json.dumps(results, indent=1) + "\n")


def run_on_device(plan: measure.Plan, device: list[str], path: Path, table: TextIO) -> Results:
    """The report is written however the run ends, and also before each part that may hang."""
    results = measure.start_report(sys.argv[1:])
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(ending, signal.default_int_handler)
    write_report(results, path)
    try:
        measure.check_device(results, device, table)
        write_report(results, path)
        measure.run_workloads(results, plan, device, table)
    except KeyboardInterrupt:
        results["messages"].append("error: the run was interrupted")
    finally:
        write_report(results, path)
    return results


class PassOn(argparse.Action):
    """Keeps an option of talweg-bench's together with its value."""

    def __call__(self, _: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        namespace.passed_on = [*namespace.passed_on, option, value]


def main() -> int:
    parser = argparse.ArgumentParser(
        "./run bench", description=__doc__, allow_abbrev=False, add_help=False
    )
    add = parser.add_argument
    add("--chart", type=Path, metavar="FILE", help="where the chart goes (talweg-bench.svg)")
    add("--docs", nargs="?", const=ROOT / "docs", type=Path, help="rewrite the manual's figures")
    add("--input", type=Path, metavar="FILE", help="take the JSON of an earlier run instead")
    add("--output", type=Path, metavar="FILE", help="the report (build/talweg-bench.json)")
    add("--json", action="store_true", help=argparse.SUPPRESS)
    add("--valley", type=Path, metavar="FILE", help="draw the rules' paths down a valley instead")
    add("--device", help=argparse.SUPPRESS)
    add("--list", action="store_true", help=argparse.SUPPRESS)
    for option in ("--with", "--after", "--elements"):  # so that a value is taken for no workload
        add(option, dest="passed_on", action=PassOn, default=[], help=argparse.SUPPRESS)
    add("workloads", nargs="*", help=argparse.SUPPRESS)
    ours, unknown = parser.parse_known_intermixed_args()
    theirs = [*ours.passed_on, *unknown]
    for path in (ours.chart, ours.output, ours.valley, ours.docs and ours.docs / "performance.md"):
        if path and not path.parent.is_dir():
            parser.error(f"cannot write {path}: there is no such folder")
    if ours.valley:
        pictures.draw_valley(ours.device, ours.valley)
        return 0
    device = ["--device", ours.device] if ours.device else []
    if any(re.match("-h|--(help|list-|check|tune)", word) for word in theirs):
        if {"-h", "--help"} & set(theirs):
            print(parser.format_help(), flush=True)
        theirs += ["--json"] if ours.json else []
        return subprocess.call([measure.PROGRAM, *device, *theirs, *ours.workloads])

    stream = sys.stderr if ours.json else sys.stdout
    if ours.input:
        results = json.loads(ours.input.read_text())
        if ours.output:
            write_report(results, ours.output)
    else:
        # A mistyped argument costs no check, and leaves the last report alone.
        try:
            plan, listing = measure.make_plan(ours.workloads, theirs)
        except subprocess.CalledProcessError as refusal:
            return refusal.returncode
        except LookupError as error:
            sys.exit(f"error: {error}")
        if ours.list:
            print(*listing, sep="\n")
            return 0
        ours.output = ours.output or ROOT / "build/talweg-bench.json"
        results = run_on_device(plan, device, ours.output, stream)
    # talweg-bench's own files have neither a check nor "finished".
    sound = results.get("check", "passed") == "passed" and not results["failures"]
    sound = sound and results.get("finished", not results.get("running"))
    if is_full_size(results):
        print("\n" + targets_table(results), file=stream)
    if ours.json:
        print(json.dumps(results))
    if ours.output:
        print(f"note: the report is in {ours.output}", file=sys.stderr)
    workloads = results.get("workloads", [])
    only_losses = workloads and workloads == pictures.loss_races(results)
    if ours.docs:
        is_whole = is_full_size(results) and HEADLINES.keys() <= {it["name"] for it in workloads}
        if not (sound and (is_whole or only_losses)):
            sys.exit("--docs needs a full run without failures; the manual is unchanged")
        (write_losses if only_losses else write_docs)(results, ours.docs)
    if workloads and (ours.chart or not ours.docs):
        draw = pictures.draw_losses if only_losses else pictures.draw_chart
        draw(results, chart := ours.chart or Path("talweg-bench.svg"))
        print(f"note: the chart is in {chart}", file=sys.stderr)
    return int(not sound and not ours.input)


if __name__ == "__main__":
    sys.exit(main())
