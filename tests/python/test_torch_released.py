"""States that the first release saved resume as the runs that they were.

torch_released.json holds what commit 5370828 gave when this file was run as a program.
"""

import json
from pathlib import Path

import pytest
import torch

import talweg.torch

FILE = Path(__file__).with_name("torch_released.json")
# The class, its keywords, the group's own keys, and whether it is saved after eval().
RUNS = {
    "group_key": ("AdamW", {"lr": 0.1}, {"warmup_steps": 10}, False),
    "loss_scale": ("Adam", {"lr": 0.1, "loss_scale": "dynamic", "growth_interval": 2}, {}, False),
    "nag": ("NAG", {"lr": 0.1}, {}, False),
    "nag_eval": ("NAG", {"lr": 0.1}, {}, True),
    "mean_eval": ("SGD", {"lr": 0.1, "mean": True}, {}, True),
    "schedule_free": ("ScheduleFreeAdamW", {"lr": 0.1}, {}, False),
    "schedule_free_eval": ("ScheduleFreeAdamW", {"lr": 0.1}, {}, True),
    "muon_rank_3": ("Muon", {"lr": 0.1}, {}, False),
    "transposed": ("AdamW", {"lr": 0.1}, {}, False),
    "q8": ("AdamW", {"lr": 0.1, "state_dtype": "q8"}, {}, False),
    "q8_channels_last": ("AdamW", {"lr": 0.1, "state_dtype": "q8"}, {}, False),
}
SHAPED = {
    "muon_rank_3": lambda flat: flat.view(2, 1, 2),
    "transposed": lambda flat: flat.view(2, 2).T,
    "q8_channels_last": lambda flat: flat.view(1, 2, 2, 1).to(memory_format=torch.channels_last),
}


def start(run):
    name, options, keys, _ = RUNS[run]
    weight = torch.nn.Parameter(SHAPED.get(run, torch.clone)(torch.tensor([1.0, -2.0, 0.3, 0.01])))
    return weight, getattr(talweg.torch, name)([{"params": weight, **keys}], **options)


def three_steps(weight, opt):
    for _ in range(3):
        weight.grad = (weight.detach() - 0.1) * opt.stats().loss_scale
        opt.step()


def finish(weight, opt):
    opt.train()
    three_steps(weight, opt)
    trained = weight.flatten().tolist()
    opt.eval()
    return [*trained, *weight.flatten().tolist(), opt.stats().loss_scale]


@pytest.mark.filterwarnings("ignore:.*your own")
@pytest.mark.parametrize(
    "run", [pytest.param(run, marks=[pytest.mark.exhaustive] * ("muon" in run)) for run in RUNS]
)
def test_a_released_state_dict_resumes(run):
    saved, weights, expected = json.loads(FILE.read_text())[run]
    saved["state"] = {0: {key: torch.tensor(value) for key, value in saved["state"]["0"].items()}}
    weight, opt = start(run)
    opt.load_state_dict(saved)
    weight.data.copy_(torch.tensor(weights))
    assert finish(weight, opt) == pytest.approx(expected, abs=1e-6)


def test_train_restores_weights_that_are_far_from_their_saved_average():
    training = torch.linspace(1, 2, 100)
    weight = torch.nn.Parameter(training / 1000)
    opt = talweg.torch.NAG([weight])
    entry = {"step": torch.ones(()), "iterate": training / 1000, "stash": training}
    opt.load_state_dict({**opt.state_dict(), "state": {0: entry}})
    opt.train()
    assert weight.equal(training)


def record(run):
    weight, opt = start(run)
    three_steps(weight, opt)
    if RUNS[run][3]:
        opt.eval()
    text = json.dumps([opt.state_dict(), weight], default=torch.Tensor.tolist)
    return f'"{run}": {json.dumps([*json.loads(text), finish(weight, opt)])}'


if __name__ == "__main__":
    FILE.write_text("{\n" + ",\n".join(map(record, RUNS)) + "\n}\n")
