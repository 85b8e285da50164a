"""Runs the device's check and then the workloads, and records how each went. Both run in child
processes, so a driver that crashes costs one workload and not the report."""

import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple, TextIO

from figures import Results
from races import matches

FOLDER = Path(__file__).resolve().parent
PROGRAM = str(FOLDER.parent / "build/bin/talweg-bench")
RACES = [sys.executable, "-m", "races"]
ON_REQUEST = ["loss-*"]  # these take minutes, so they run only when a pattern names them


class Plan(NamedTuple):
    """The arguments of the two programs that have workloads."""

    compiled: list[str]  # talweg-bench always runs, since it describes the device
    python: list[str]  # the names of workloads in races/
    named: bool  # whether the user chose them


def list_workloads(command: list[str]) -> dict[str, str]:
    """Each workload's line, by its name. Raises CalledProcessError for a mistyped option."""
    lines = subprocess.check_output([*command, "--list"], text=True).splitlines()
    return {line.split()[0]: line for line in lines}


def make_plan(patterns: list[str], options: list[str]) -> tuple[Plan, list[str]]:
    """Shares the patterns out, and also returns a line about each workload that they name.

    Raises LookupError for a pattern that names nothing. A run that options narrow, as --quick
    does, has only those of Python's workloads that it names.
    """
    os.environ["PYTHONPATH"] = os.pathsep.join([str(FOLDER), os.environ.get("PYTHONPATH", "")])
    every = list_workloads([PROGRAM])
    ours = [text for text in patterns if any(matches(name, [text]) for name in every)]
    # Nothing follows the last workload.
    compiled = [*options, *ours] if ours or not patterns else [*options, "--after", [*every][-1]]
    lines = list_workloads([PROGRAM, *compiled])
    python = list_workloads([*RACES, *patterns]) if patterns or not options else {}
    for text in patterns:
        if not any(matches(name, [text]) for name in [*every, *python]):
            raise LookupError(f'no workload is named "{text}"; --list shows them')
    chosen = [name for name in python if patterns or not matches(name, ON_REQUEST)]
    return Plan(compiled, chosen, bool(patterns)), [*lines.values(), *python.values()]


def start_report(arguments: list[str]) -> Results:
    """What a reader looks for first comes first. Later steps fill it in."""
    return {
        **dict.fromkeys(["version", "device", "platform", "driver"]),
        "system": platform.platform(),
        "arguments": arguments,
        "check": "did not finish",
        "finished": False,
        "failures": 0,
        "failed": [],
        **dict.fromkeys(["targets_missed", "targets_not_measured"]),
        "messages": [],
        "check_output": [],
    }


def relay(lines: list[str], command: list[str], table: TextIO, with_stdout: bool) -> int:
    """Shows the command's output as it comes, and adds its stderr, or all of it, to `lines`."""
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE if with_stdout else table,
        stderr=subprocess.STDOUT if with_stdout else subprocess.PIPE,
        text=True,
        errors="replace",
    ) as child:
        try:
            for line in child.stdout or child.stderr or ():
                lines.append(line.rstrip())
                print(line, end="", file=table if with_stdout else sys.stderr, flush=True)
        except KeyboardInterrupt:
            child.kill()
            raise
    return child.returncode


def ending(status: int) -> str:
    return f"died of {signal.Signals(-status).name}" if status < 0 else "failed"


def check_device(report: Results, device: list[str], table: TextIO) -> None:
    status = relay(report["check_output"], [PROGRAM, "--check", *device], table, with_stdout=True)
    report["check"] = ending(status) if status else "passed"
    print(f"The check {report['check']}.\n", file=table, flush=True)


def add_part(report: Results, part: Results) -> None:
    """`part` is the file of one process, which names the workload that it never finished."""
    failed = report["failed"] + part["failed"] + ([part["running"]] if part["running"] else [])
    workloads = report.pop("workloads", []) + part["workloads"]
    report |= {key: report.get(key) or value for key, value in part.items() if key != "running"}
    report |= {"failed": failed, "failures": len(failed), "workloads": workloads}


def run_program(report: Results, command: list[str], table: TextIO) -> bool:
    """Returns whether it came to its end. After a workload that dies, a new process goes on."""
    rest: list[str] = []
    while True:
        with tempfile.NamedTemporaryFile() as file:
            try:
                this = [*command, "--output", file.name, *rest]
                status = relay(report["messages"], this, table, with_stdout=False)
            finally:
                part = json.loads(file.read() or "null")
                if part:
                    add_part(report, part)
        running = part and part["running"]
        if status < 0 or running:
            report["messages"].append(f"error: {running or 'the benchmark'} {ending(status)}")
            print(report["messages"][-1], file=sys.stderr)
        if not running:
            return bool(part) and status >= 0
        rest = ["--after", running]


def run_workloads(report: Results, plan: Plan, device: list[str], table: TextIO) -> None:
    finished = run_program(report, [PROGRAM, *device, *plan.compiled], table)
    # Python's workloads have their arrays on the host, which a card would copy at each call.
    if finished and plan.python and (plan.named or report["device_kind"] == "cpu"):
        os.environ["TALWEG_DEVICE"] = device[1] if device else report["device"]
        finished = run_program(report, [*RACES, *plan.python], table)
    report["finished"] = finished
