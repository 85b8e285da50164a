"""What a training recipe asks for reaches the kernel."""

import copy

import pytest
import torch
from torch import nn
from twins import assert_alike, assert_same, new_model, train

import talweg.torch


@pytest.mark.parametrize(("name", "rule"), [("AdamW", "SGD"), ("SGD", "AdamW")])
def test_a_scheduler_cycles_the_momentum_of_a_group_with_another_rule(name, rule):
    ours, theirs = new_model(), new_model()
    group = {"params": list(ours.parameters()), "rule": rule.lower()}
    pairs = [
        (ours, getattr(talweg.torch, name)([group], weight_decay=0)),
        (theirs, getattr(torch.optim, rule)(theirs.parameters(), weight_decay=0)),
    ]
    for model, opt in pairs:
        cycle = torch.optim.lr_scheduler.OneCycleLR(opt, 0.05, total_steps=12, base_momentum=0.5)
        train(model, opt, range(10), cycle)
    assert_same(ours, theirs)


@pytest.mark.parametrize("options", [{}, {"zero_grad": True}, {"fused": True}, {"clip_norm": 1}])
def test_a_grad_scaler_keeps_gradients_that_float16_could_not_hold_unscaled(options):
    param = nn.Parameter(torch.ones(2, dtype=torch.float16))
    opt = talweg.torch.AdamW([param], lr=0.01, eps=1e-12, weight_decay=0, **options)
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(param.float().sum() * 1e-8).backward()
    scaler.step(opt)
    assert opt.state[param]["master"].tolist() == pytest.approx([0.99, 0.99], abs=1e-5)
    assert opt.state[param]["exp_avg"].tolist() == pytest.approx([1e-9, 1e-9], rel=1e-3)


def test_muon_takes_only_the_weights_of_linear_modules_unless_told():
    model = nn.ModuleDict({"mix": nn.MultiheadAttention(4, 1), "head": nn.Linear(4, 2)})
    model.positions = nn.Parameter(torch.zeros(1, 3, 3, 4))
    model["mix"].table = nn.Parameter(torch.zeros(5, 4))

    def hidden(**keywords):
        return [name for name, _ in talweg.torch.muon_groups(model, **keywords)[0]["params"]]

    assert hidden() == ["mix.in_proj_weight", "mix.out_proj.weight"]
    assert hidden(include="*.table", exclude="*.out_proj.*") == ["mix.in_proj_weight", "mix.table"]


@pytest.mark.parametrize(
    ("name", "plain", "options"),
    [("LAMB", "Adam", {"eps": 1e-6}), ("LARS", "SGD", {"momentum": 0.9})],
)
def test_a_group_that_is_spared_decay_is_spared_the_trust_ratio(name, plain, options):
    weight, bias, twin = (nn.Parameter(torch.full((3,), start)) for start in (1.0, 0.0, 0.0))
    kind, groups = getattr(talweg.torch, name), [{"params": [weight]}, {"params": [bias]}]
    assert kind(copy.deepcopy(groups)).param_groups[1]["trust_ratio"]
    groups[1]["weight_decay"] = 0
    opt = kind(groups, lr=1e-3, weight_decay=0.01)
    other = getattr(torch.optim, plain)([twin], lr=1e-3, **options)
    weight.grad, bias.grad, twin.grad = torch.ones(3, 3)
    for _ in range(20):
        opt.step()
        other.step()
    torch.testing.assert_close(bias, twin)
    assert [group["trust_ratio"] for group in opt.param_groups] == [True, False]


def test_the_first_line_search_keeps_to_max_eval():
    x, calls = nn.Parameter(torch.zeros((), dtype=torch.float64)), []
    opt = talweg.torch.LBFGS([x], max_eval=3, line_search_fn="strong_wolfe")

    def closure():
        opt.zero_grad()
        calls.append((1 + (x - 1e6) ** 2).sqrt())
        calls[-1].backward()
        return calls[-1].detach()

    opt.step(closure)
    assert len(calls) == 3 and x > 0


def test_muon_can_scale_its_rate_by_the_root_of_a_matrixs_aspect():
    def move(adjust_lr_fn):
        param = nn.Parameter(torch.zeros(2, 8))
        param.grad = torch.eye(2, 8)
        talweg.torch.Muon([param], adjust_lr_fn=adjust_lr_fn).step()
        return param[0, 0].item()

    assert move("spectral_unclamped") == pytest.approx(move("original") / 2)


def test_a_shallow_copy_shares_the_state():
    def scenario(model, kind):
        train(model, opt := kind(model.parameters(), lr=0.01), range(2))
        train(model, copy.copy(opt), range(2))
        train(model, opt, range(2))

    assert_alike(scenario)


def test_state_can_be_transposed_in_place_with_its_parameter():
    def scenario(model, kind):
        train(model, opt := kind(model.parameters(), lr=0.01), range(2))
        for tensor in opt.state[model.weight].values():
            tensor.t_()
        model.weight.data = model.weight.data.t()
        train(model, opt, range(2))

    model = nn.Linear(5, 5)
    model.register_forward_hook(lambda _, inputs, output: output[:, :3] + output[:, 2:])
    assert_alike(scenario, model=model)


def test_narrow_state_goes_through_dlpack_and_set():
    param = nn.Parameter(torch.zeros(2))
    param.grad = torch.ones(2)
    (opt := talweg.torch.AdamW([param], state_dtype="bf16", betas=(0.5, 0.5))).step()
    moment = opt.state[param]["exp_avg"]
    assert torch.from_dlpack(moment).tolist() == [0.5, 0.5]
    moment.set_(torch.full((2,), 9.0))
    opt.step()
    assert moment.tolist() == [5, 5]


def test_a_slot_cannot_have_the_name_of_the_count():
    rule = talweg.CustomRule(
        "summing",
        "vec rule_update(vec w, vec g, State *s, Options o) { return w - (s->step += g); }",
        slots=[talweg.Slot("step")],
    )
    with pytest.raises(ValueError, match="rename that slot of summing"):
        talweg.torch.SGD(new_model().parameters(), rules=[rule])
