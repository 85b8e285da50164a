"""bench/step/pytorch.py beside stand-ins for PyTorch's builds for each vendor's GPUs."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace as Card
from unittest.mock import MagicMock

import pytest

GEFORCES = [Card(name="NVIDIA GeForce RTX 4060"), Card(name="NVIDIA GeForce RTX 4060 Ti")]
RADEONS = [
    Card(name="AMD Radeon Graphics", gcnArchName="gfx1103"),
    Card(name="AMD Radeon RX 7900 XTX", gcnArchName="gfx1100"),
    Card(name="AMD Instinct MI300X", gcnArchName="gfx942:sramecc+:xnack-"),
]
INTELS = [Card(name="Intel(R) Graphics [0x56a1]"), Card(name="Intel(R) Arc(TM) A770 Graphics")]


@pytest.fixture
def start(monkeypatch):
    def start(opencl_name, kind, cards):
        torch = MagicMock(device=lambda type, index=None: Card(type=type, index=index))
        for name in ("cuda", "xpu"):
            getattr(torch, name).device_count.return_value = len(cards) if name == kind else 0
            getattr(torch, name).get_device_properties = cards.__getitem__
        torch.backends.mps.is_available.return_value = kind == "mps"
        torch.__version__ = "2"
        monkeypatch.setitem(sys.modules, "torch", torch)
        script = runpy.run_path(str(Path(__file__).parents[2] / "bench/step/pytorch.py"))
        server = script["Server"]()
        server.start(opencl_name, [], [])
        server.loops["torch"] = script["Loop"](torch.step)
        return server, torch

    return start


@pytest.mark.parametrize(
    ("opencl_name", "kind", "cards", "index"),
    [
        ("NVIDIA GeForce RTX 4060 Ti", "cuda", GEFORCES, 1),
        ("gfx1100", "cuda", RADEONS, 1),
        ("gfx942:sramecc+:xnack-", "cuda", RADEONS, 2),
        ("AMD Radeon RX 7900 XTX (radeonsi, navi31, LLVM 17.0.6, DRM 3.57)", "cuda", RADEONS, 1),
        ("Intel(R) Graphics [0x56a1]", "xpu", INTELS, 0),
        ("Mesa Intel(R) Arc(tm) A770 Graphics (DG2)", "xpu", INTELS, 1),
        ("Apple M2 Pro", "mps", [], None),
    ],
)
def test_the_same_gpu_is_found_and_each_turn_waits_for_it(opencl_name, kind, cards, index, start):
    server, torch = start(opencl_name, kind, cards)
    assert (server.device.type, server.device.index) == (kind, index)
    if index is not None:
        getattr(torch, kind).set_device.assert_called_once_with(index)
    server.run("torch", 2)
    server.close("torch")
    calls = [name for name, _, _ in torch.method_calls[-4:]]
    assert calls == ["step", "step", f"{kind}.synchronize", f"{kind}.empty_cache"]


@pytest.mark.parametrize(
    ("opencl_name", "kind", "cards"),
    [("Intel(R) Graphics [0x46a6]", "xpu", INTELS), ("gfx1100", "cuda", GEFORCES)],
)
def test_another_gpu_is_never_timed_in_its_place(opencl_name, kind, cards, start):
    with pytest.raises(LookupError, match="is not among PyTorch's GPUs"):
        start(opencl_name, kind, cards)
