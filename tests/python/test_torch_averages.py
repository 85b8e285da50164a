"""Averages, and state that follows the weights, beside the other things that people do."""

import copy

import pytest
import torch
from torch import nn
from twins import through_a_file

import talweg.torch


def step(opt, times=1, gradient=1.0, only=None):
    params = [param for group in opt.param_groups for param in group["params"]]
    for _ in range(times):
        for param in params:
            takes_part = only is None or param is only
            param.grad = torch.full_like(param, gradient) if takes_part else None
        opt.step()


def replace(opt, old, new):
    opt.state[new] = opt.state.pop(old)
    opt.param_groups[0]["params"][0] = new
    return new


def index_entry(entry, rows):
    entry.update({key: value[rows] for key, value in entry.items() if getattr(value, "ndim", 0)})


def evaluated(opt, param):
    opt.eval()
    values = param.tolist()
    opt.train()
    return values


@pytest.mark.parametrize("cast", [False, True])
def test_a_lookup_during_eval_leaves_the_other_rows_their_training(cast):
    table = nn.Embedding.from_pretrained(torch.zeros(6, 1), freeze=False, max_norm=1)
    step(opt := talweg.torch.SGD(table.parameters(), lr=1.0, ema=0.999), 10, gradient=-1)
    opt.eval()
    average = table.weight[5].item()
    if cast:
        table.bfloat16().float()
    table(torch.tensor([0]))
    opt.train()
    assert table.weight.flatten().tolist() == pytest.approx([1, 10, 10, 10, 10, 10])
    assert evaluated(opt, table.weight) == [[table.weight[0].item()], *[[average]] * 5]


@pytest.mark.parametrize("kind", ["direct", "with_gaps", "in_backward", "shared_memory"])
@pytest.mark.parametrize("average", [{"ema": 0.9}, {"mean": True, "mean_start": 3}])
def test_the_average_of_a_parameter_that_rests_goes_on(kind, average):
    memory = torch.zeros(2)
    resting = nn.Parameter(torch.zeros(4)[::2] if kind == "with_gaps" else torch.zeros(2))
    others = [nn.Parameter(memory) for _ in range(2 if kind == "shared_memory" else 1)]

    def new_optimizer():
        params = [resting, *others]
        return talweg.torch.SGD(params, lr=1.0, in_backward=kind == "in_backward", **average)

    opt, history = new_optimizer(), []
    for index in range(24):
        opt.zero_grad()
        if index < 5 or index >= 20:
            resting.sum().backward()
        sum(other.sum() for other in others).backward()
        opt.step()
        history.append([resting[0].item(), memory[0].item()])
        if index in (12, 16):
            if index == 16 and kind != "shared_memory":
                opt.eval()
            saved = through_a_file(opt.state_dict())
            opt.close()
            (opt := new_optimizer()).load_state_dict(saved)
            opt.train()
        ages = torch.arange(len(history), dtype=torch.float64).flip(0)
        shares = 0.9**ages if "ema" in average else (ages < max(len(history) - 2, 1)).double()
        expected = (shares @ torch.tensor(history, dtype=torch.float64) / shares.sum()).tolist()
        assert opt.state[resting]["average"][0].item() == pytest.approx(expected[0], rel=1e-5)
        if index % 4 == 3:
            assert evaluated(opt, resting)[0] == pytest.approx(expected[0], rel=1e-5)
    if kind != "shared_memory":
        assert evaluated(opt, others[0])[0] == pytest.approx(expected[1], rel=1e-5)


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_load_during_eval_does_not_lose_the_training_weights(is_refused):
    param = nn.Parameter(torch.zeros(1))
    opt = talweg.torch.SGD([param], lr=1, ema=0.5, ema_correction=False)
    step(opt, 2, gradient=-1)
    saved = through_a_file(opt.state_dict())
    opt.eval()
    shown = param.item()
    if is_refused:
        saved["state"][0]["average"] = torch.zeros(2)
        with pytest.raises(talweg.InvalidError, match="shape"):
            opt.load_state_dict(saved)
        assert param.item() == shown
    else:
        opt.load_state_dict(saved)
    opt.train()
    assert param.item() == 2 != shown
    assert evaluated(opt, param) == [shown]


def test_a_call_without_any_gradient_advances_the_average_alone():
    param = nn.Parameter(torch.zeros(1))
    opt = talweg.torch.SGD([param], lr=0.1, ema=0.99, ema_correction=False)
    step(opt, 10, gradient=-1)
    step(opt, 990, only=False)
    assert evaluated(opt, param) == pytest.approx([0.99995], abs=1e-5)
    assert opt.stats().step == 10


def test_two_casts_during_eval_are_no_change():
    torch.manual_seed(0)
    step(opt := talweg.torch.SGD((model := nn.Linear(20, 20)).parameters(), lr=1.0, ema=0.9), 3)
    training = model.weight.tolist()
    opt.eval()
    model.half().bfloat16().float()
    opt.train()
    assert model.weight.tolist() == training


@pytest.mark.parametrize(
    ("old", "new"), [("adamw", "lion"), ("schedule_free_adamw", "adamw"), ("soap", "adamw")]
)
def test_a_save_just_after_a_change_of_rule_has_none_of_the_old_state(old, new):
    param = nn.Parameter(torch.zeros(2))
    step(opt := talweg.torch.AdamW([{"params": [param], "rule": old}]), 5)
    opt.param_groups[0]["rule"] = new
    opt.load_state_dict(through_a_file(opt.state_dict()))
    before = param[0].item()
    step(opt, gradient=-1)
    assert opt.state[param]["step"] == 1 and param[0] > before and "z" not in opt.state[param]


def test_a_backward_pass_during_eval_takes_no_step():
    param = nn.Parameter(torch.zeros(2))
    opt = talweg.torch.SGD([param], lr=1.0, in_backward=True)
    opt.eval()
    param.sum().backward()
    assert (param.tolist(), param.grad.tolist()) == ([0, 0], [1, 1])
    opt.train()
    opt.zero_grad()
    param.sum().backward()
    assert param.tolist() == [-1, -1]


@pytest.mark.parametrize("name", ["AdamW", "ScheduleFreeAdamW"])
@pytest.mark.parametrize("where", ["pruned", "another_optimizer"])
def test_an_entry_that_moves_during_eval_takes_the_training_weights_along(name, where):
    param = nn.Parameter(torch.arange(4.0))
    kind, options = getattr(talweg.torch, name), {"ema": 0.9} if name == "AdamW" else {}
    step(opt := kind([param], lr=0.1, **options), 10)
    training = param.tolist()
    opt.eval()
    if where == "pruned":
        index_entry(opt.state[param], [0, 1])
        param = replace(opt, param, nn.Parameter(param.data[:2].clone()))
    else:
        entry, opt = opt.state[param], kind([param], lr=0.1, **options)
        opt.state[param] = entry
    opt.train()
    assert param.tolist() == training[: len(param)]
    step(opt)


@pytest.mark.parametrize("name", ["ScheduleFreeAdamW", "Prodigy", "NAG"])
def test_a_new_parameter_with_an_old_entry_is_like_a_write_in_place(name):
    def run(in_place):
        param = nn.Parameter(torch.zeros(4))
        step(opt := getattr(talweg.torch, name)([param]), 3)
        if in_place:
            param.data.fill_(5)
        else:
            param = replace(opt, param, nn.Parameter(torch.full((4,), 5.0)))
        step(opt, 3)
        return param.tolist(), float(opt.state[param].get("d", 0))

    assert run(in_place=False) == run(in_place=True)


@pytest.mark.parametrize("weights_first", [False, True])
def test_rows_that_are_reordered_keep_their_offsets(weights_first):
    param, twin = (nn.Parameter(torch.tensor([0.0, 10, 20])) for _ in range(2))
    opt, other = (talweg.torch.ScheduleFreeAdamW([each]) for each in (param, twin))
    step(opt, 5)
    if weights_first:
        param.data = param.data[[2, 1, 0]]
    index_entry(opt.state[param], [2, 1, 0])
    if not weights_first:
        param.data = param.data[[2, 1, 0]]
    step(opt, 5)
    step(other, 10)
    torch.testing.assert_close(param, twin.flip(0))


def test_an_edit_of_a_master_changes_the_weights():
    param = nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
    step(opt := talweg.torch.SGD([param], lr=2**-10))
    opt.state[param]["master"][0] = tie = 3 + 2**-7
    step(opt)
    assert opt.state[param]["master"].tolist() == [tie - 2**-10, 1 - 2**-9]


def test_a_new_rule_starts_its_own_state_and_keeps_the_average():
    param = nn.Parameter(torch.zeros(2))
    step(opt := talweg.torch.SGD([{"params": [param], "rule": "sgd"}], lr=1.0, ema=0.5), 3)
    opt.param_groups[0]["rule"] = "adam"
    step(opt, gradient=7)
    assert param.tolist() == pytest.approx([-4, -4])
    assert evaluated(opt, param) == pytest.approx([-(1 + 2 * 2 + 4 * 3 + 8 * 4) / 15] * 2)


@pytest.mark.parametrize("change", ["deleted", "loaded", "regrouped"])
def test_prodigy_has_one_estimate_for_the_whole_model(change):
    params = first, second, late = [nn.Parameter(torch.zeros(3)) for _ in range(3)]
    opt = talweg.torch.Prodigy([{"params": [first, late]}, {"params": [second]}])
    for _ in range(20):
        first.grad, second.grad = first.detach() - 1, second.detach() - 1
        opt.step()
    d = float(opt.state[second]["d"])
    assert d > 0.01
    late.grad = torch.ones(3)
    if change == "deleted":
        del opt.state[first]
    elif change == "loaded":
        opt.load_state_dict(copy.deepcopy(opt.state_dict()))
    else:
        opt.param_groups[1]["params"].append(opt.param_groups[0]["params"].pop(0))
    opt.step()
    (estimate,) = {float(opt.state[param]["d"]) for param in params}
    assert estimate >= d and late[0].item() < -d
    opt.state.clear()
    opt.step()
    assert float(opt.state[first]["d"]) == pytest.approx(1e-6)
