"""Runs the device's check and then the workloads, and records how each went. Both run in child
processes, so a driver that crashes costs one workload and not the report."""

import json
import platform
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TextIO

from pictures import Results

PROGRAM = str(Path(__file__).resolve().parent.parent / "build/bin/talweg-bench")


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
    """`part` is the file of one talweg-bench, which names the workload that it never finished."""
    failed = report["failed"] + part["failed"] + ([part["running"]] if part["running"] else [])
    workloads = report.pop("workloads", []) + part["workloads"]
    report |= {key: report.get(key) or value for key, value in part.items() if key != "running"}
    report |= {"failed": failed, "failures": len(failed), "workloads": workloads}


def run_workloads(report: Results, arguments: list[str], table: TextIO) -> None:
    """After a workload that dies, a new process goes on with the next."""
    rest: list[str] = []
    while True:
        with tempfile.NamedTemporaryFile() as file:
            command = [PROGRAM, "--output", file.name, *rest, *arguments]
            try:
                status = relay(report["messages"], command, table, with_stdout=False)
            finally:
                part = json.loads(file.read() or "null")
                if part:
                    add_part(report, part)
        running = part and part["running"]
        if status < 0 or running:
            report["messages"].append(f"error: {running or 'talweg-bench'} {ending(status)}")
            print(report["messages"][-1], file=sys.stderr)
        if not running:
            report["finished"] = bool(part) and status >= 0
            return
        rest = ["--after", running]
