"""Files that releases wrote with torch.save resume as the runs that they were.

Each torch_released_VERSION.pt holds what that release gave when this file was run as a program. A
run goes on for one step, since later ones depend on random rounding, which may differ by device.
"""

from pathlib import Path

import pytest
import torch

import talweg.torch

# The class, its keywords, the parameter's dtype, and whether it is saved after eval().
RUNS = {
    "bf16_state": ("AdamW", {"state_dtype": "bf16"}, torch.float32, False),
    "q8": ("AdamW", {"state_dtype": "q8"}, torch.float32, False),
    "q4": ("AdamW", {"state_dtype": "q4"}, torch.float32, False),
    "q4_three_slots": ("AdEMAMix", {"state_dtype": "q4"}, torch.float32, False),
    "master": ("AdamW", {"state_dtype": "q8"}, torch.bfloat16, False),
    "master_ema_eval": ("AdamW", {"ema": 0.9}, torch.bfloat16, True),
    "ema": ("AdamW", {"ema": 0.9}, torch.float32, False),
    "lookahead": ("NAG", {}, torch.float32, False),
    "schedule_free": ("ScheduleFreeAdamW", {}, torch.float32, False),
    "schedule_free_eval": ("ScheduleFreeAdamW", {}, torch.float32, True),
    "schedule_free_master": ("ScheduleFreeSGD", {}, torch.bfloat16, False),
    "prodigy": ("Prodigy", {"lr": 1.0, "d0": 0.01}, torch.float32, False),
    "adafactor": ("Adafactor", {}, torch.float32, False),
}
SINCE_0_3 = {
    "soap": ("SOAP", {}, torch.float32, False),
    "adaptive_clip": ("SGD", {"adaptive_clip": 1.01}, torch.float32, False),
}
RECORDED = [*(("0.2.0", run) for run in RUNS), *(("0.3.0", run) for run in RUNS | SINCE_0_3)]
RUNS |= SINCE_0_3


def file_of(release):
    return Path(__file__).with_name(f"torch_released_{release}.pt")


def start(run):
    name, options, dtype, _ = RUNS[run]
    weight = torch.nn.Parameter(torch.linspace(-2, 3, 15).view(3, 5).to(dtype))
    return weight, getattr(talweg.torch, name)([weight], **{"lr": 0.1, **options})


def step(weight, opt):
    weight.grad = weight.detach() - 0.125
    opt.step()


def finish(weight, opt):
    """The weights after one more step, in fp32 where there is a master, and their average."""
    opt.train()
    step(weight, opt)
    trained = opt.state[weight].get("master", weight).tolist()
    opt.eval()
    return torch.tensor([trained, weight.tolist()])


@pytest.mark.parametrize("model_first", [True, False])
@pytest.mark.parametrize(("release", "run"), RECORDED)
def test_a_released_file_resumes(release, run, model_first):
    saved, weights, expected = torch.load(file_of(release), weights_only=True)[run]
    weight, opt = start(run)
    loads = [lambda: opt.load_state_dict(saved), lambda: weight.data.copy_(weights)]
    for load in reversed(loads) if model_first else loads:
        load()
    torch.testing.assert_close(finish(weight, opt), expected, rtol=0, atol=1e-6)


def record(run):
    weight, opt = start(run)
    for _ in range(4):
        step(weight, opt)
    if RUNS[run][3]:
        opt.eval()
    return opt.state_dict(), weight.detach().clone(), finish(weight, opt)


if __name__ == "__main__":
    records = {run: record(run) for run in RUNS}
    with file_of(talweg.__version__).open("xb") as file:
        torch.save(records, file)
