"""Runs workloads of this package. ./run bench starts it, and judges its results."""

import argparse
import gc
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from figures import Results, digits, duration

from . import Workload, find_workloads

ROW = "| {:28} | {:20} | {:>9} | {:>6} | {:>8} | {:>6} |"


def print_result(result: Results) -> None:
    for index, entry in enumerate(result["contenders"]):
        goal = result["goals"].get(entry["name"])
        cells = (
            "" if index else result["name"],
            f"{entry['name']} {entry['form']}",
            duration(entry["seconds"]),
            f"{entry['spread']:.1%}",
            f"{digits(entry['time_over_talweg'])}x" if index else "",
            f"{digits(goal)}x" if goal else "",
        )
        print(ROW.format(*cells), flush=True)
    if details := result["contenders"][0].get("table"):
        print(f"\n{details}", flush=True)


def attempt(workload: Workload, part: Results) -> None:
    try:
        entries = workload.run()
    except (ModuleNotFoundError, FileNotFoundError) as error:
        print(f"note: {workload.name} is left out ({error})", file=sys.stderr)
    except Exception:  # a wrong result or a peer's fault: the other workloads go on
        print(f"{traceback.format_exc()}error: {workload.name} has no result", file=sys.stderr)
        part["failed"].append(workload.name)
    else:
        result = {"name": workload.name, "about": workload.about, "goals": workload.goals}
        part["workloads"].append(result | {"contenders": entries})
        print_result(part["workloads"][-1])


def main() -> int:
    parser = argparse.ArgumentParser("python -m races", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["*"], help="names, or patterns")
    parser.add_argument("--after", metavar="NAME", help="begin with the workload after this one")
    parser.add_argument("--output", type=Path, default=os.devnull, help="keep the results as JSON")
    parser.add_argument("--list", action="store_true", help="list the workloads instead")
    arguments = parser.parse_args()
    # LLVM's and Intel's OpenMP threads spin for 200 ms after their work, and each turn waits.
    os.environ.setdefault("KMP_BLOCKTIME", "10")
    chosen = find_workloads(arguments.workloads)
    if arguments.after:
        del chosen[: [workload.name for workload in chosen].index(arguments.after) + 1]
    if arguments.list:
        print("".join(f"{workload.name:20} {workload.about}\n" for workload in chosen), end="")
        return 0

    print("\n" + ROW.format("Workload", "Contender", "Time", "Spread", "/ Talweg", "Goal"))
    print(ROW.format("---", "---", *["--:"] * 4), flush=True)
    gc.freeze()  # so that collecting a workload's objects is quick
    part: dict[str, Any] = {"failed": [], "workloads": []}
    for workload in chosen:
        arguments.output.write_text(json.dumps(part | {"running": workload.name}))
        attempt(workload, part)
        gc.collect()
    arguments.output.write_text(json.dumps(part | {"running": None}))
    return int(bool(part["failed"]))


sys.exit(main())
