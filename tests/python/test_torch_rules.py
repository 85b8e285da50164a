"""Every class of talweg.torch: its signature, its updates and its state_dict."""

import ast
import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from twins import CLASSES, assert_alike, assert_same, loss_of, new_model, train

import talweg.torch

IN_PYTORCH = [name for name in CLASSES if hasattr(torch.optim, name)]


def quick_for(names, cases):
    """The cases whose class is not among `names` are left to the slower checks."""
    return [
        pytest.param(*case, id=case[0], marks=[] if case[0] in names else pytest.mark.exhaustive)
        for case in cases
    ]


RECIPES = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("NAdam", {"lr": 0.01, "betas": (0.8, 0.9), "momentum_decay": 0.1}),
    ("AdamW", {"lr": 0.01, "betas": (0.8, 0.9), "weight_decay": 0.1, "maximize": True}),
    ("Adam", {"lr": 0.01, "amsgrad": True, "weight_decay": 0.1}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "alpha": 0.9}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.2}),
    ("Adadelta", {"rho": 0.8}),
    ("Adamax", {"betas": (0.8, 0.9)}),
    ("RAdam", {"lr": 0.01, "betas": (0.8, 0.9)}),
    ("ASGD", {"lr": 0.1, "t0": 2, "lambd": 0.01}),
    ("Rprop", {"etas": (0.4, 1.3), "step_sizes": (1e-3, 0.02)}),
    ("Rprop", {"step_sizes": (0, 0.02)}),
    ("Adafactor", {"eps": (1e-6, 0.5), "weight_decay": 0.1}),
    ("Muon", {"lr": 0.01, "adjust_lr_fn": "match_rms_adamw", "ns_coefficients": (3.2, -4.4, 1.9)}),
]
# PyTorch's Muon orthogonalises in bfloat16.
TOLERANCES = {"Muon": 2e-3}


def test_every_rule_and_every_optimizer_of_pytorch_has_a_class():
    assert {getattr(talweg.torch, name).rule.name for name in CLASSES} == set(talweg.rules())
    assert {name for name, _ in RECIPES} | {"SparseAdam"} >= set(IN_PYTORCH)
    assert len(IN_PYTORCH) >= 12


@pytest.mark.parametrize("name", IN_PYTORCH)
def test_signatures_and_groups_begin_as_pytorchs(name):
    ours, theirs = getattr(talweg.torch, name), getattr(torch.optim, name)
    expected = list(inspect.signature(theirs).parameters.values())[1:]
    assert list(inspect.signature(ours).parameters.values())[1:][: len(expected)] == expected
    params = list(new_model(bias=False).parameters())
    assert isinstance(ours(params), theirs)
    assert ours(params).defaults.items() >= theirs(params).defaults.items()


def options_in_stub(text):
    """What does not depend on PyTorch's version: "class.option: type", for the table's options."""
    options = set()
    for kind in ast.parse(text).body:
        for node in ast.walk(kind) if isinstance(kind, ast.ClassDef) else ():
            if isinstance(node, ast.arg | ast.AnnAssign) and node.annotation:
                name = node.arg if isinstance(node, ast.arg) else node.target.id
                if name not in ("foreach", "fused", "capturable", "differentiable"):
                    options.add(f"{kind.name}.{name}: {ast.unparse(node.annotation)}")
    return options


def test_the_stub_for_editors_has_every_class_and_option():
    script = runpy.run_path(Path(__file__).parents[2] / "scripts/torch_stub.py")
    written, needed = (
        options_in_stub(text) for text in (script["STUB"].read_text(), script["text"]())
    )
    assert "Lion.betas: tuple[_Number | None, _Number | None] | None" in written
    assert written == needed, (
        f"it lacks {sorted(needed - written)}, and has {sorted(written - needed)} too many. "
        + script["__doc__"]
    )


def test_a_constructor_shows_typed_arguments_and_a_subclass_shows_its_own():
    class Mine(talweg.torch.Lion):
        def __init__(self, params, rate):
            super().__init__(params, rate)

    arguments = inspect.signature(talweg.torch.Lion.__init__).parameters
    assert (arguments["lr"].default, arguments["lr"].annotation) == (1e-4, float | None)
    assert "'cosine'" in str(arguments["schedule"].annotation)
    assert list(inspect.signature(Mine).parameters) == ["params", "rate"]
    assert Mine(new_model().parameters(), 0.5).defaults["lr"] == 0.5


def test_rules_that_pytorch_lacks_are_spelled_in_its_manner():
    params = list(new_model().parameters())
    lion = talweg.torch.Lion(params, 0.5, (0.1, 0.2), weight_decay=0.3)
    assert lion.defaults == {"lr": 0.5, "betas": (0.1, 0.2), "weight_decay": 0.3, "maximize": False}
    assert talweg.torch.AdEMAMix(params).defaults["betas"] == (0.9, 0.999, 0.9999)
    assert talweg.torch.Prodigy(params, betas=(0.8, 0.9)).defaults["beta3"] == "auto"
    assert "clip_norm: " in talweg.torch.Lion.__doc__


@pytest.mark.parametrize(("name", "options"), quick_for({"SGD", "AdamW", "NAdam"}, RECIPES))
def test_a_run_follows_pytorch_while_its_state_goes_there_and_back(name, options):
    if not hasattr(torch.optim, name):
        pytest.skip(f"this PyTorch has no {name}")

    def scenario(model, first):
        saved = None
        for turn, kind in enumerate([first, getattr(torch.optim, name), first]):
            opt = kind(model.parameters(), **({} if saved else options))
            if saved:
                opt.load_state_dict(saved)
            train(model, opt, range(4 * turn, 4 * turn + 4))
            saved = opt.state_dict()

    assert_alike(scenario, name, new_model(bias=name != "Muon"), TOLERANCES.get(name, 5e-6))


@pytest.mark.parametrize("name", quick_for(set(), [(n,) for n in CLASSES if n != "SparseAdam"]))
def test_a_class_is_its_rule_and_resumes_bit_for_bit(name):
    kind, model, twin = getattr(talweg.torch, name), new_model(bias=False), new_model(bias=False)
    arrays = talweg.Optimizer(kind.rule.name, [p.detach().numpy() for p in twin.parameters()])
    opt = kind(model.parameters())
    for step in range(6):
        train(model, opt, [step])
        twin.zero_grad()
        loss_of(twin, step).backward()
        arrays.step([p.grad.numpy() for p in twin.parameters()])
        if step == 2:
            saved, opt = opt.state_dict(), kind(model.parameters())
            opt.load_state_dict(saved)
    assert_same(model, twin, tolerance=0)
    assert not np.array_equal(arrays.params["0"], new_model(bias=False)[0].weight.detach())


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [name for name in ("Adafactor", "Muon") if name in IN_PYTORCH])
def test_tiny_gradients_meet_pytorchs_eps_and_not_the_rules(name):
    def scenario(model, kind):
        opt = kind(model.parameters(), lr=0.01)
        for step in range(2):
            opt.zero_grad()
            (loss_of(model, step) * 1e-8).backward()
            opt.step()

    assert_alike(scenario, name, new_model(bias=False), 2e-4 if name == "Muon" else 2e-6)


@pytest.mark.exhaustive
def test_adagrad_gives_pytorch_state_for_parameters_that_have_not_moved():
    def scenario(model, kind):
        opt = torch.optim.Adagrad(model.parameters())
        opt.load_state_dict(kind(model.parameters(), initial_accumulator_value=2).state_dict())
        train(model, opt, range(2))

    assert_alike(scenario, "Adagrad")
