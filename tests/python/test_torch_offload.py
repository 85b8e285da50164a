"""Runs offload_cases.py in a process of its own, since PyTorch cannot forget a device."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import talweg.torch

CASES = Path(__file__).with_name("offload_cases.py")
CARD = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None


@pytest.mark.parametrize("devices", ["toy lazy", *([CARD.type] if CARD else [])])
@pytest.mark.parametrize(
    "marks", ["not exhaustive", pytest.param("exhaustive", marks=pytest.mark.exhaustive)]
)
def test_a_model_on_another_device(devices, marks):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", marks, CASES],
        env={**os.environ, "OFFLOAD_DEVICES": devices, "TALWEG_DEVICE": "host"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_state_goes_to_a_card_only_by_choice(monkeypatch):
    card = talweg.Device()
    card.shares_memory = False
    monkeypatch.setattr("talweg.torch._optimizer.for_host", lambda choice: card)
    params = [torch.ones(2, requires_grad=True)]
    with pytest.raises(talweg.InvalidError, match="install an OpenCL driver for the CPU"):
        talweg.torch.SGD(params, offload=True)
    talweg.torch.SGD(params, offload=True, device=card)
