"""Groups that name their own rule, beside one of PyTorch's optimizers for each group."""

import copy

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from twins import assert_same, loss_of, new_model, through_a_file, train

import talweg.torch


def train_apart(model, opts, steps, schedule):
    schedulers = [schedule(opt) for opt in opts]
    for step in steps:
        model.zero_grad()
        loss_of(model, step).backward()
        for each in (*opts, *schedulers):
            each.step()


def cosine(opt):
    return lr_scheduler.CosineAnnealingLR(opt, 8)


def train_with_a_resume(model, make):
    train(model, opt := make(), range(3), scheduler := cosine(opt))
    states = through_a_file((opt.state_dict(), scheduler.state_dict()))
    scheduler = cosine(opt := make())
    for each, saved in zip((opt, scheduler), states, strict=True):
        each.load_state_dict(saved)
    train(model, opt, range(3, 6), scheduler)


def test_a_group_has_its_rules_own_options_and_the_optimizers_common_ones():
    def make():
        named = {"params": model[0].parameters(), "rule": "sgd", "lr": 0.1, "momentum": 0.5}
        groups = [named | {"decoupled_weight_decay": False}, {"params": model[2].parameters()}]
        return talweg.torch.AdamW(groups, lr=0.01, eps=0.1, weight_decay=0.3)

    model, twin = new_model(), new_model()
    train_with_a_resume(model, make)
    peers = [
        torch.optim.SGD(twin[0].parameters(), 0.1, 0.5, weight_decay=0.3),
        torch.optim.AdamW(twin[2].parameters(), 0.01, eps=0.1, weight_decay=0.3),
    ]
    train_apart(twin, peers, range(6), cosine)
    assert_same(model, twin)


def test_what_another_rules_group_starts_from():
    def group(kind, rule, **options):
        groups = [{"params": torch.zeros(2, 2), "rule": rule}]
        return copy.deepcopy(kind(groups, lr=0.5, **options)).param_groups[0]

    muon = group(talweg.torch.Adam, "muon", eps=0.1, weight_decay=0.2)
    assert muon.items() >= {"lr": 1e-3, "eps": 1e-7, "weight_decay": 0.2}.items()
    # PyTorch 2.6's Adam has no such key, which leaves Muon its default.
    assert muon.get("decoupled_weight_decay", True)
    assert group(talweg.torch.AdamW, "sgd")["decoupled_weight_decay"]
    assert group(talweg.torch.AdEMAMix, "adam")["betas"] == (0.9, 0.999)
    assert not group(talweg.torch.SparseAdam, "adamw")["sparse"]
    assert group(talweg.torch.AdamW, "adamw")["lr"] == 0.5


@pytest.mark.filterwarnings("error")
def test_one_norm_spans_the_rules_and_a_named_groups_keys_all_count():
    a, b, c = (nn.Parameter(torch.zeros(1)) for _ in range(3))
    a.grad, b.grad, c.grad = torch.tensor([[3.0], [4.0], [0.0]])
    groups = [
        {"params": a, "rule": "sgd", "lr": 1, "warmup_steps": 2},
        {"params": b},
        {"params": c, "rule": "my own note", "talweg": []},
    ]
    talweg.torch.AdamW(groups, lr=1, eps=1.2, clip_norm=1).step()
    assert (a.item(), b.item()) == pytest.approx((-0.6 / 2, -0.8 / (0.8 + 1.2)))


def test_the_state_of_another_split_is_refused():
    model = new_model()
    train(model, other := torch.optim.RMSprop(model.parameters()), [0])
    opt = talweg.torch.RMSprop([{"params": model.parameters(), "rule": "adamw"}])
    with pytest.raises(ValueError, match="which adamw needs"):
        opt.load_state_dict(other.state_dict())


@pytest.mark.exhaustive
@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this PyTorch has no Muon")
def test_muon_and_adamw_in_one_optimizer_follow_pytorchs_two():
    model, twin = new_model(), new_model()
    train_with_a_resume(
        model, lambda: talweg.torch.AdamW(talweg.torch.muon_groups(model, lr=0.02), lr=0.01)
    )
    hidden, *rest = twin.parameters()
    peers = [torch.optim.Muon([hidden], 0.02, weight_decay=0.01), torch.optim.AdamW(rest, 0.01)]
    train_apart(twin, peers, range(6), cosine)
    assert_same(model, twin, tolerance=2e-3)  # PyTorch's Muon orthogonalises in bfloat16


@pytest.mark.exhaustive
@pytest.mark.parametrize("rule", ["muon", "normuon"])
@pytest.mark.parametrize(
    ("shape", "options", "cut"),
    [
        ((3, 4, 6), {"matrices": "stack"}, lambda tensor: tensor.unbind()),
        ((4, 3, 2), {"matrices": "flatten"}, lambda tensor: [tensor.flatten(1)]),
        ((12, 6), {"split": 3}, lambda tensor: tensor.chunk(3)),
        ((12, 6), {"split": (32, 8, 8)}, lambda tensor: tensor.split([8, 2, 2])),
        ((12, 6), {"split_columns": [1, 2]}, lambda tensor: tensor.split([2, 4], 1)),
        ((4, 18), {"split_columns": 3}, lambda tensor: tensor.chunk(3, 1)),
    ],
)
def test_a_tensor_steps_and_resumes_as_the_matrices_in_it(rule, shape, options, cut):
    def make(params, **more):
        return talweg.torch.AdamW([{"params": params, "rule": rule, "lr": 0.1, **more}])

    whole, draws = torch.zeros(shape), torch.Generator().manual_seed(0)
    parts = [part.contiguous().clone() for part in cut(whole)]
    opt, peer = make([whole], **options), make(parts)
    for _ in range(3):
        whole.grad = torch.randn(shape, generator=draws)
        for part, grad in zip(parts, cut(whole.grad), strict=True):
            part.grad = grad.clone()
        opt.step()
        peer.step()
        saved, opt = through_a_file(opt.state_dict()), make([whole], **options)
        opt.load_state_dict(saved)
    torch.testing.assert_close(list(cut(whole)), parts, rtol=0, atol=1e-5)


def hidden_names(model, **options):
    hidden, rest = talweg.torch.muon_groups(model, **options)
    assert len(hidden["params"]) + len(rest["params"]) == len(list(model.parameters()))
    return [name for name, _ in hidden["params"]]


def test_the_usual_split_leaves_muon_the_hidden_matrices():
    layers = {"table": nn.Embedding(4, 4), "conv": nn.Conv2d(4, 4, 1), "line": nn.Conv1d(4, 4, 1)}
    model = nn.ModuleDict(layers | {name: nn.Linear(4, 4) for name in ("tied", "inner", "last")})
    model.tied.weight = model.table.weight
    assert hidden_names(model) == ["conv.weight", "inner.weight"]
    assert hidden_names(model, exclude=["co*"]) == ["inner.weight"]
    assert "line.weight" in hidden_names(model, matrices="flatten")
    model.get_output_embeddings = lambda: model.inner
    assert hidden_names(model) == ["conv.weight", "last.weight"]
    with pytest.raises(talweg.InvalidError, match='"head" matches no parameter'):
        hidden_names(model, exclude=["head"])
    with pytest.raises(TypeError, match="muon has no option 'betas'"):
        hidden_names(model, betas=(0.9, 0.99))
    with pytest.raises(talweg.InvalidError, match="no hidden matrix"):
        hidden_names(model.last)


def test_a_dtype_is_a_value_and_none_drops_the_master():
    def run(**options):
        weight = nn.Parameter(torch.ones(4, 8, dtype=torch.bfloat16))
        opt = talweg.torch.AdamW([weight], lr=0.1, **options)
        for step in range(3):
            weight.grad = torch.arange(32.0).reshape(4, 8).bfloat16() - step
            opt.step()
        return weight.tolist(), sorted(opt.state[weight]), opt.state[weight]["exp_avg"].tolist()

    spelled = run(state_dtype=torch.bfloat16, master=None)
    assert spelled == run(state_dtype="bf16", master="none")
    assert "master" not in spelled[1]


def test_another_librarys_keyword_is_refused_with_the_name_to_use():
    with pytest.raises(TypeError, match=r'^use clip_norm in place of "max_grad_norm"'):
        talweg.torch.AdamW(new_model().parameters(), max_grad_norm=1)


def test_none_turns_adopts_clipping_off():
    """The second gradient is 100 times the first one's size, which clipping would limit to 1."""
    weight = nn.Parameter(torch.zeros(1))
    opt = talweg.torch.ADOPT([weight], lr=1, betas=(0, 0.5), clip_exp=None)
    for gradient in 1.0, 100.0:
        weight.grad = torch.tensor([gradient])
        opt.step()
    assert weight.item() == pytest.approx(-100)
