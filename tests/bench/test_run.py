"""`./run bench` from end to end, on drivers that work, crash and hang."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CRASHES_ON_SGD = {
    "LD_PRELOAD": str(ROOT / "build/tests/libcrashing_driver.so"),
    "CRASH_ON": "float intake;",
}


def start(folder: Path, *arguments: str, **environment: str) -> subprocess.Popen[str]:
    command = [sys.executable, ROOT / "bench/report.py", "--output", "report.json", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=folder, env=os.environ | environment, **pipes)


def finish(folder: Path, process: subprocess.Popen[str], status: int) -> tuple[dict, str]:
    stdout, stderr = process.communicate()
    assert process.returncode == status and "Traceback" not in stderr, stdout + stderr
    return json.loads((folder / "report.json").read_text()), stdout


@pytest.mark.exhaustive
def test_a_sound_device_is_checked_first_and_then_timed(tmp_path):
    report, output = finish(tmp_path, start(tmp_path, "--with", "stream", "size-1e3"), 0)
    assert output.index("ok     muon in fp32") < output.index("| size-1e3")
    assert (report["check"], report["failed"], report["finished"]) == ("passed", [], True)
    assert f"Checking {report['device']} (driver {report['driver']};" in output
    assert report["platform"].startswith("OpenCL ")
    assert "Checks that failed: 0" in report["check_output"]


def test_a_crash_in_the_check_and_in_a_workload_loses_no_other_figure(tmp_path):
    arguments = ["--json", "--with", "fp32", "--elements", "4096", "adagrad", "sgd", "size-1e3"]
    report, output = finish(tmp_path, start(tmp_path, *arguments, **CRASHES_ON_SGD), 1)
    assert json.loads(output) == report
    assert report["device"] and report["driver"] and report["finished"]
    assert report["check"] == "died of SIGSEGV"
    assert any(line.startswith("Checking ") for line in report["check_output"])
    assert report["failed"] == ["sgd"] and "error: sgd died of SIGSEGV" in report["messages"]
    assert [workload["name"] for workload in report["workloads"]] == ["adagrad", "size-1e3"]


def test_a_run_that_is_stopped_in_a_hang_leaves_its_report(tmp_path):
    process = start(tmp_path, "--json", "size-1e3", HANG="1", **CRASHES_ON_SGD)
    assert "the driver hangs\n" in iter(process.stderr.readline, "")
    process.terminate()
    report, _ = finish(tmp_path, process, 1)
    assert (report["check"], report["finished"]) == ("did not finish", False)
    assert report["check_output"][-1] == "the driver hangs"


def test_the_report_says_why_no_device_was_opened(tmp_path):
    report, _ = finish(tmp_path, start(tmp_path, "--device", "no such card"), 1)
    assert (report["check"], report["finished"]) == ("failed", False)
    assert any('no OpenCL device matches "no such card"' in line for line in report["messages"])


def test_a_mistyped_argument_leaves_the_last_report_alone(tmp_path):
    (tmp_path / "report.json").write_text('{"old": true}')
    assert finish(tmp_path, start(tmp_path, "adamx"), 1) == ({"old": True}, "")


@pytest.mark.exhaustive
def test_the_peak_has_a_kernel_that_fits_the_registers_of_avx2(tmp_path):
    """Two units with a latency of five cycles need ten chains, with no operand in memory."""
    if not {"avx2", "fma"} <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip("needs AVX2")
    haswell = {"POCL_LLVM_CPU_NAME": "haswell", "POCL_KERNELLIB_NAME": "avx2"}
    subprocess.run(
        [ROOT / "build/bin/talweg-bench", "--quick", "--device", "cpu", "--with", "peak", "muon"],
        env=os.environ | haswell | {"POCL_CACHE_DIR": str(tmp_path)},
        check=True,
    )
    chains = []
    for kernel in tmp_path.rglob("peak.so"):
        code = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", kernel], text=True)
        for run in re.findall(r"(?:.*\tvfmadd\w+ps +(?:%ymm\d+,?){3}\n){48,}", code):
            chains.append(len(set(re.findall(r"%ymm\d+$", run, re.MULTILINE))))
    assert max(chains, default=0) >= 10
