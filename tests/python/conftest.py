"""Each kernel configuration costs a compile, so the quick tests keep to a few of them."""

import importlib.util
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
os.environ.setdefault("TALWEG_LIBRARY", str(ROOT / "build/lib/libtalweg.so"))

if importlib.util.find_spec("torch") is None:
    collect_ignore_glob = ["test_torch_*"]


def pytest_report_header():
    if "collect_ignore_glob" in globals():
        return "PyTorch is not installed, so its tests are left out"


@pytest.fixture(params=[True, False], ids=["in_place", "streamed"])
def in_place(request):
    return request.param


@pytest.fixture(scope="session")
def queue():
    """A queue on the device that Talweg would choose."""
    import pyopencl

    import talweg

    name = talweg.Device().name
    devices = [device for platform in pyopencl.get_platforms() for device in platform.get_devices()]
    device = next(device for device in devices if device.name.strip() == name)
    return pyopencl.CommandQueue(pyopencl.Context([device]))


class Place:
    def __init__(self, kind, queue):
        self.queue = queue if kind == "device" else None
        self.options = {} if self.queue else {"in_place": kind == "in_place"}

    def array(self, values):
        import pyopencl.array

        array = np.array(values, np.float32)
        return pyopencl.array.to_device(self.queue, array) if self.queue else array

    def values(self, array):
        return (array.get() if self.queue else array).tolist()


@pytest.fixture(params=["in_place", "streamed", "device"])
def place(request, queue):
    return Place(request.param, queue)


@pytest.fixture
def tinygrad_training():
    """Small kernels compile soonest untuned, and without a pool of workers."""
    from tinygrad import Context

    with Context(DEV="CL", TRAINING=1, NOOPT=1, PARALLEL=0):
        yield


@pytest.fixture
def follow_tutorial(capsys, monkeypatch, tmp_path):
    """Runs a tutorial's Python. It must print the page's text blocks, with numbers within 5%."""

    def follow(page):
        text = (ROOT / "docs/tutorials" / page).read_text()
        monkeypatch.chdir(tmp_path)
        exec("".join(re.findall(r"(?ms)^```python\n(.*?)^```", text)), {})
        shown = "".join(re.findall(r"(?ms)^```text\n(.*?)^```", text))
        printed, expected = (re.split(r"(\d+\.\d+)", x) for x in (capsys.readouterr().out, shown))
        assert len(expected) > 1
        assert printed[::2] == expected[::2], "".join(printed)
        numbers = [list(map(float, parts[1::2])) for parts in (printed, expected)]
        np.testing.assert_allclose(*numbers, rtol=0.05)

    return follow


@pytest.fixture
def run_script():
    """Runs Python in a process of its own, where a crash or a hang is a failure."""

    def run(script):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            env={**os.environ, "PYTHONPATH": str(ROOT / "python")},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        assert "Exception ignored" not in done.stderr
        return done.stdout.split()

    return run
