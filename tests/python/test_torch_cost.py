"""What a steady step costs in Python, counted and never timed."""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from twins import assert_alike, new_model, through_a_file, train

import talweg.torch
from talweg._engine import Engine


def lines_run_by(call):
    lines = 0

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        call()
    finally:
        sys.settrace(before)
    return lines


def lines_in_a_step(count, grouped=False, memory_format=torch.contiguous_format):
    params = [torch.zeros(2, 3, 2, 2).to(memory_format=memory_format) for _ in range(count)]
    opt = talweg.torch.AdamW([{"params": param} for param in params] if grouped else params)
    for step in range(3):
        for param in params:
            param.grad = torch.ones_like(param)
        for group in opt.param_groups:
            group["lr"] = 0.1 / (step + 1)
        lines = lines_run_by(opt.step)
    assert all(param.max() < -0.18 for param in params)
    return lines


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_no_python_runs_for_a_tensor_and_so_none_is_copied(memory_format):
    few, many = (lines_in_a_step(count, memory_format=memory_format) for count in (2, 100))
    assert few == many


def test_only_the_tensors_that_rest_by_turns_cost_python():
    def lines(count):
        params = [torch.zeros(3) for _ in range(count)]
        opt = talweg.torch.SGD(params, lr=1)
        for resting in (None, 0, 1, 2):
            for index, param in enumerate(params):
                param.grad = None if index == resting else torch.ones(3)
            versions = [param._version for param in params]
            lines = lines_run_by(opt.step)
        assert [param[0].item() for param in params[:4]] == [-3, -3, -3, -4]
        assert params[2]._version == versions[2] and params[1]._version > versions[1]
        opt.zero_grad()
        opt.step()
        assert opt.stats().step == 4
        return lines

    assert lines(4) == lines(100)


def test_a_swap_of_the_average_leaves_the_step_steady():
    params = [torch.zeros(3) for _ in range(5)]
    opt = talweg.torch.SGD(params, lr=1, ema=0.5)
    for param in params:
        param.grad = torch.ones(3)
    lines = []
    for step in range(5):
        lines.append(lines_run_by(opt.step))
        if step == 3:
            opt.eval()
            with pytest.raises(talweg.InvalidError, match=r"call train\(\)"):
                opt.step()
            opt.train()
    assert lines[4] < lines[3] + 20 and params[0][0] == -5


@pytest.mark.parametrize(
    "hold", [lambda entry: None, dict, lambda entry: {"exp_avg": entry["exp_avg"][1:]}]
)
def test_a_load_reuses_the_states_memory_and_leaves_what_is_held_alone(hold):
    def scenario(model, kind):
        train(model, opt := kind(model.parameters(), lr=0.01), range(2))
        saved = copy.deepcopy(opt.state_dict())
        opt.param_groups[0]["lr"] = 0.1
        train(model, opt, range(2, 4))
        held = hold(opt.state[model[0].weight])
        values, address = copy.deepcopy(held), opt.state[model[2].weight]["exp_avg"].data_ptr()
        opt.load_state_dict(saved)
        if kind is talweg.torch.AdamW and (held is None or "step" in held):
            assert opt.state[model[2].weight]["exp_avg"].data_ptr() == address
            assert opt.stats().step == 2
        train(model, opt, range(4, 6))
        torch.testing.assert_close(held, values, rtol=0, atol=0)

    assert_alike(scenario)


def test_a_load_that_is_refused_overwrites_nothing():
    model = new_model()
    train(model, opt := talweg.torch.AdamW(model.parameters()), range(2))
    bad = copy.deepcopy(opt.state_dict())
    bad["state"][3]["exp_avg_sq"][-1] = -1
    bad["param_groups"][0]["lr"] = 0.5
    train(model, opt, [2])
    before = copy.deepcopy(opt.state_dict()["state"])
    with pytest.raises(talweg.InvalidError, match="cannot be negative"):
        opt.load_state_dict(bad)
    torch.testing.assert_close(opt.state_dict()["state"], before, rtol=0, atol=0)
    assert opt.stats().lr == pytest.approx(0.001)


def test_a_group_with_a_new_rate_is_not_translated_again():
    assert lines_in_a_step(102, grouped=True) - lines_in_a_step(2, grouped=True) < 100 * 80


@pytest.mark.parametrize(
    "change",
    [
        lambda group: group.update(betas=(0.5, 0.6), eps=0.1),
        lambda group: group["betas"].__setitem__(0, 0.1),
        lambda group: group["weight_decay"].mul_(50),
        lambda group: group.update(weight_decay=0.0),
        lambda group: group.update(maximize=True),
        lambda group: group.update(note=torch.ones(3)),
        lambda group: group["params"].pop(),
        lambda group: group["params"].reverse(),
    ],
)
def test_a_steady_step_sees_a_group_change(change):
    def scenario(model, kind):
        opt = kind(model.parameters(), lr=0.01)
        opt.param_groups[0].update(betas=[0.9, 0.99], weight_decay=torch.tensor(0.1))
        train(model, opt, range(3))
        change(opt.param_groups[0])
        train(model, opt, range(3, 5))

    assert_alike(scenario)


def test_a_steady_step_sees_an_option_go_or_move_with_another():
    weight = nn.Parameter(torch.zeros(1))
    weight.grad = torch.ones(1)
    opt = talweg.torch.SGD([weight], lr=1.0, lower_bound=1.0, upper_bound=2.0, clip_value=0.25)
    group, seen = opt.param_groups[0], []
    for news in ({}, {"lower_bound": 3.0, "upper_bound": 4.0}, {"lower_bound": None}, {}):
        group.update(news)
        opt.step()
        seen.append(weight.item())
    group["mine"] = group.pop("clip_value")
    opt.step()
    assert [*seen, weight.item()] == [1, 3, 2.75, 2.5, 1.5]


def test_reading_a_count_moves_no_state(monkeypatch):
    model = new_model()
    train(model, opt := talweg.torch.AdamW(model.parameters()), [0])
    entry, count = opt.state[model[0].weight], opt.state[model[0].bias]["step"]
    for moving in ("read", "write"):
        monkeypatch.setattr(Engine, moving, None)
    for step in range(1, 3):
        train(model, opt, [step])
        assert entry and "step" in entry and entry.get("step") == count == step + 1
        assert [each["step"] for each in opt.state.values()] == [step + 1] * 4


@pytest.mark.parametrize(
    "use",
    [
        lambda entry: entry["step"].zero_(),
        lambda entry: entry.update(step=entry["step"] + 5),
        lambda entry: (entry["step"].add_(5), entry["exp_avg"].neg_()),
        lambda entry: entry.clear(),
        lambda entry: {**entry}["exp_avg"].neg_(),
        lambda entry: ({} | entry)["exp_avg"].neg_(),
        lambda entry: copy.deepcopy(entry)["exp_avg"].neg_(),
        lambda entry: copy.copy(entry)["exp_avg"].neg_(),
        lambda entry: through_a_file(entry)["exp_avg"].neg_(),
    ],
)
def test_an_entry_is_pytorchs_dict(use):
    def scenario(model, kind):
        train(model, opt := kind(model.parameters(), lr=0.01), range(3))
        use(opt.state[model[0].weight])
        train(model, opt, range(3, 5))
        assert {type(entry) for entry in opt.state_dict()["state"].values()} == {dict}

    assert_alike(scenario)


@pytest.mark.parametrize(
    "end",
    [
        lambda opt, param: opt.close(),
        lambda opt, param: opt.state.__delitem__(param),
        lambda opt, param: opt.state.__setitem__(param, {}),
    ],
)
def test_an_entry_outlives_its_place_in_the_optimizer(end):
    weight = nn.Parameter(torch.zeros(1))
    weight.grad = torch.ones(1)
    (opt := talweg.torch.AdamW([weight], betas=(0.5, 0.5))).step()
    entry = opt.state[weight]
    end(opt, weight)
    assert entry == {"step": 1, "exp_avg": 0.5, "exp_avg_sq": 0.5}


@pytest.mark.exhaustive
def test_the_benchmarks_loops_pass_its_check_under_both_optimizers():
    bench = Path(os.environ["TALWEG_LIBRARY"]).parents[1] / "bin/talweg-bench"
    names = ["python-tensors", "python-groups", "python-resnet50", "python-rows-adagrad"]
    package = str(Path(talweg.__file__).parents[1])
    done = subprocess.run(
        [bench, "--quick", "--json", "--device", "cpu", *names],
        env={**os.environ, "TALWEG_PYTHON": sys.executable, "PYTHONPATH": package},
        stdout=subprocess.PIPE,
        check=True,
    )
    raced = {
        workload["name"]: [contender["name"] for contender in workload["contenders"]]
        for workload in json.loads(done.stdout)["workloads"]
    }
    assert raced == {name: ["talweg", "torch"] for name in names}
