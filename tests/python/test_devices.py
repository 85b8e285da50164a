"""Which device is the default, and `python -m talweg`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import talweg
from talweg._c import LIBRARY

BUILT_TESTS = Path(LIBRARY).parents[1] / "tests"

ENTRY_POINTS = {
    "numpy": "talweg.Optimizer('sgd', np.ones(2, np.float32), device=device)",
    "fp32": "talweg.minimize(lambda x: x @ x, np.ones(2, np.float32), device=device)",
    "fp64": "talweg.minimize(lambda x: x @ x, np.ones(2), device=device)",
    "torch": "importlib.import_module('talweg.torch').SGD([torch.ones(2)], device=device)",
}


@pytest.mark.parametrize("kind", ENTRY_POINTS)
def test_host_arrays_pass_over_a_card_unless_it_is_named(kind, run_script, monkeypatch):
    """The mock card gives no context, so choosing it is an error."""
    vendors = BUILT_TESTS / "vendors"
    if not (vendors / "pocl.icd").exists():
        pytest.skip("needs PoCL and the mock GPU")
    if kind == "torch":
        pytest.importorskip("torch")
    monkeypatch.setenv("OCL_ICD_VENDORS", f"{vendors}/")
    monkeypatch.setenv("MOCK_GPU", "has fp64")
    monkeypatch.delenv("TALWEG_DEVICE", raising=False)
    monkeypatch.delenv("OPENCL_LAYERS", raising=False)
    script = f"""
        import importlib, numpy as np, talweg{", torch" if kind == "torch" else ""}
        for device in None, "gpu":
            try:
                {ENTRY_POINTS[kind]}
                print("cpu")
            except talweg.DeviceError as error:
                print("card" if "clCreateContext" in str(error) else error)
        """
    assert run_script(script) == ["cpu", "card"]
    if kind != "torch":  # which takes seconds to import
        monkeypatch.setenv("TALWEG_DEVICE", "mock")
        assert run_script(script) == ["card", "card"]


def test_the_list_warns_of_a_card_that_no_platform_shows(monkeypatch):
    def advise(text, size):
        text.value = b"An AMD GPU is present"

    monkeypatch.setattr(talweg._c.lib, "talweg_device_advice", advise)
    with pytest.warns(UserWarning, match="An AMD GPU is present"):
        assert talweg.devices()


def run_check(*arguments, **environment):
    package = str(Path(talweg.__file__).parents[1])
    done = subprocess.run(
        [sys.executable, "-m", "talweg", *arguments],
        env={**os.environ, "PYTHONPATH": package, **environment},
        stdout=subprocess.PIPE,
        text=True,
    )
    return done.returncode, done.stdout


def test_the_report_lists_the_devices_and_says_why_none_was_checked():
    status, report = run_check("--device", "no such card")
    assert status == 1
    assert report.startswith(f"Python {sys.version_info.major}.")
    assert f"0: {talweg.Device(0).name}" in report
    assert 'no OpenCL device matches "no such card"' in report


@pytest.mark.exhaustive
def test_the_check_passes_every_rule_and_format():
    status, report = run_check()
    assert status == 0, report
    for rule in talweg.rules():
        assert f"ok     {rule} in fp32\n" in report
    for storage in "bf16", "bf16-split", "f16", "bf16-state", "q8":
        assert f"ok     adamw in {storage}\n" in report


@pytest.mark.exhaustive
def test_the_check_fails_on_a_device_that_loses_launches():
    status, report = run_check(LD_PRELOAD=str(BUILT_TESTS / "liblost_launches.so"))
    assert status == 1
    assert "FAILED adamw in q8" in report and "\nok " not in report
