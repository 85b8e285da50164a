"""Runs that another package began: they go on beside that package, or are refused by name."""

import copy
import importlib
import importlib.util
import inspect
import math
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch
from torch import nn
from twins import assert_same, loss_of, new_model, through_a_file, train

import talweg.torch
from talweg import InvalidError
from talweg.torch._runner import Runner


@pytest.fixture(autouse=True)
def _plain_and_offline(monkeypatch):
    """torchao compiles its step, and bitsandbytes may look for kernels as it is imported."""
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def their_class(path):
    module, name = path.rsplit(".", 1)
    if module.startswith("timm."):  # importing timm itself would need torchvision
        if not (timm := importlib.util.find_spec("timm")):
            pytest.skip("timm is not installed")
        folder = sys.modules.setdefault("timm_optim", ModuleType("timm_optim"))
        folder.__path__ = [str(Path(timm.origin).parent / "optim")]
        return getattr(importlib.import_module(module.replace("timm.", "timm_optim.")), name)
    return getattr(pytest.importorskip(module), name)


def two_groups(model):
    weights = [param for param in model.parameters() if param.ndim > 1]
    biases = [param for param in model.parameters() if param.ndim == 1]
    return [{"params": weights}, {"params": biases, "weight_decay": 0.0}]


def begun(path, steps=20, model=None, **options):
    model = model or new_model()
    opt = their_class(path)(two_groups(model), **options)
    if hasattr(opt, "train"):
        opt.train()
    train(model, opt, range(steps))
    return model, opt


def taken_over(model, theirs, name, **options):
    twin = copy.deepcopy(model)
    ours = getattr(talweg.torch, name)(two_groups(twin), **options)
    ours.load_state_dict(through_a_file(theirs.state_dict()))
    return twin, ours


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach().float()


def assert_go_on_alike(model, theirs, twin, ours, share=1e-4, steps=10):
    """The two may differ by `share` of the way that they go."""
    start = flat(model)
    train(model, theirs, range(1000, 1000 + steps))
    train(twin, ours, range(1000, 1000 + steps))
    assert (flat(twin) - flat(model)).norm() < share * (flat(model) - start).norm()


def assert_refused(saved, name, message):
    """The refused optimizer goes on as its twin does, and the state_dict is as it was."""
    models = new_model(), new_model()
    opts = [getattr(talweg.torch, name)(two_groups(model)) for model in models]
    for model, opt in zip(models, opts, strict=True):
        train(model, opt, range(2))
    before = repr(saved)
    with pytest.raises(InvalidError, match=message):
        opts[0].load_state_dict(saved)
    assert repr(saved) == before
    assert opts[0].state_dict()["param_groups"] == opts[1].state_dict()["param_groups"]
    for model, opt in zip(models, opts, strict=True):
        train(model, opt, range(2, 4))
    assert_same(*models, tolerance=0)


DECAY = {"lr": 0.01, "weight_decay": 0.1}
WARM = {"warmup_steps": 25, "weight_decay": 0.1}
SCHEDULE_FREE = [
    ("schedulefree.AdamWScheduleFree", "ScheduleFreeAdamW", {"betas": (0.8, 0.99), **WARM}),
    ("schedulefree.SGDScheduleFree", "ScheduleFreeSGD", {"lr": 0.1, "momentum": 0.7, **WARM}),
]
GOING_ON = [
    *SCHEDULE_FREE,
    ("schedulefree.AdamWScheduleFree", "ScheduleFreeAdamW", {"steps": 100}),
    ("schedulefree.AdamWScheduleFree", "ScheduleFreeAdamW", {"steps": 0, **WARM}),
    ("schedulefree.AdamWScheduleFree", "ScheduleFreeAdamW", {"weight_lr_power": 0, **WARM}),
    ("schedulefree.AdamWScheduleFreeReference", "ScheduleFreeAdamW", WARM),
    ("prodigyopt.Prodigy", "Prodigy", {"weight_decay": 0.1}),
    ("prodigyopt.Prodigy", "Prodigy", {"steps": 5, "d0": 1e-3, "growth_rate": 1.1}),
    ("prodigyopt.Prodigy", "Prodigy", {"use_bias_correction": True, "safeguard_warmup": True}),
    ("prodigyopt.Prodigy", "Prodigy", {"betas": (0, 0.99), "decouple": False, "weight_decay": 0.1}),
    ("bitsandbytes.optim.AdamW32bit", "AdamW", DECAY),
    ("bitsandbytes.optim.AdamW8bit", "AdamW", {"steps": 0, **DECAY}),
    ("bitsandbytes.optim.Adam", "Adam", DECAY),
    ("bitsandbytes.optim.Lion", "Lion", DECAY),
    ("optimi.AdamW", "AdamW", DECAY),
    ("optimi.Adam", "Adam", DECAY),
    ("optimi.Adam", "Adam", {"decouple_wd": True, **DECAY}),
    ("optimi.Lion", "Lion", DECAY),
    ("optimi.SGD", "SGD", {"momentum": 0.9, **DECAY}),
    ("optimi.SGD", "SGD", {"momentum": 0.9, "dampening": True, "decouple_wd": True, **DECAY}),
    ("timm.adopt.Adopt", "ADOPT", {"decoupled": True, **DECAY}),
    ("timm.adopt.Adopt", "ADOPT", {"steps": 2, "clip_exp": None, **DECAY}),
    ("timm.adabelief.AdaBelief", "AdaBelief", {"rectify": False, "eps": 1e-6, **DECAY}),
    ("timm.adamw.AdamWLegacy", "AdamW", DECAY),
    ("timm.lion.Lion", "Lion", DECAY),
    ("timm.sgdw.SGDW", "SGD", {"momentum": 0.9, **DECAY}),
]


@pytest.mark.parametrize(("path", "name", "options"), GOING_ON)
def test_a_run_goes_on_as_in_its_own_package_and_saves_as_ours(path, name, options):
    model, theirs = begun(path, **options)
    twin, ours = taken_over(model, theirs, name)
    assert_go_on_alike(model, theirs, twin, ours)
    assert_go_on_alike(model, theirs, *taken_over(twin, ours, name))


def test_a_load_leaves_the_other_optimizer_as_it_was():
    model, theirs = begun("optimi.AdamW", **DECAY)
    before, twin = copy.deepcopy(theirs.state_dict()), copy.deepcopy(model)
    ours = talweg.torch.AdamW(two_groups(twin))
    ours.load_state_dict(theirs.state_dict())
    train(twin, ours, range(2))
    assert repr(theirs.state_dict()) == repr(before)


# schedulefree


@pytest.mark.parametrize(("path", "name", "options"), SCHEDULE_FREE)
@pytest.mark.parametrize("model_first", [True, False])
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_schedulefree_goes_on_from_either_mode(path, name, options, model_first, mode):
    model, theirs = begun(path, **options)
    getattr(theirs, mode)()
    twin = copy.deepcopy(model) if model_first else new_model()
    ours = getattr(talweg.torch, name)(two_groups(twin))
    ours.load_state_dict(through_a_file(theirs.state_dict()))
    twin.load_state_dict(model.state_dict())
    for call in ("eval", "train"):
        getattr(theirs, call)()
        getattr(ours, call)()
        assert_same(twin, model, tolerance=0 if call == mode == "eval" else 2e-6)
    assert_go_on_alike(model, theirs, twin, ours)
    theirs.eval()
    ours.eval()
    assert_same(twin, model)


@pytest.mark.parametrize("in_backward", [False, True])
def test_a_state_from_eval_mode_waits_for_train_through_saves_and_refusals(in_backward):
    model, theirs = begun("schedulefree.AdamWScheduleFree", lr=0.01)
    theirs.eval()
    name = "ScheduleFreeAdamW"
    twin, ours = taken_over(*taken_over(model, theirs, name), name, in_backward=in_backward)
    with pytest.raises(InvalidError, match=r"call train\(\)"):
        train(twin, ours, range(1))
    broken = ours.state_dict()
    broken["state"][0]["z"] = torch.zeros(1)
    with pytest.raises(InvalidError, match="shape"):
        ours.load_state_dict(broken)
    assert_same(twin, model, tolerance=0)
    theirs.train()
    ours.train()
    assert_go_on_alike(model, theirs, twin, ours)


def test_schedulefrees_class_with_a_closure_rests_at_the_average():
    model = new_model()
    theirs = their_class("schedulefree.AdamWScheduleFreeClosure")(two_groups(model), lr=0.01)

    def run(steps):
        for step in steps:
            theirs.zero_grad()
            theirs.step(lambda step=step: loss_of(model, step).backward())

    run(range(20))
    twin, ours = taken_over(model, theirs, "ScheduleFreeAdamW")
    run(range(20, 30))
    ours.train()
    train(twin, ours, range(20, 30))
    ours.eval()
    assert_same(twin, model)


# prodigyopt


def test_prodigy_goes_on_with_weights_that_began_as_zeros_and_are_loaded_last():
    model = new_model()
    nn.init.zeros_(model[0].bias)
    model, theirs = begun("prodigyopt.Prodigy", model=model, steps=8)
    twin = new_model()
    ours = talweg.torch.Prodigy(two_groups(twin))
    ours.load_state_dict(theirs.state_dict())
    twin.load_state_dict(model.state_dict())
    d = theirs.param_groups[0]["d"]
    assert ours.param_groups[1]["d"] == pytest.approx(d)
    assert_go_on_alike(model, theirs, twin, ours)
    assert ours.param_groups[1]["d"] == pytest.approx(theirs.param_groups[1]["d"], rel=1e-4)
    assert ours.param_groups[1]["d"] > 2 * d


def test_prodigy_takes_the_keywords_of_its_namesake():
    kind = their_class("prodigyopt.Prodigy")
    arguments = list(inspect.signature(kind).parameters.values())[1:]
    keywords = {argument.name: argument.default for argument in arguments}
    keywords |= {"decouple": False, "use_bias_correction": True, "weight_decay": 0.1, "d0": 1e-3}
    model, twin = new_model(), new_model()
    theirs = kind(model.parameters(), **keywords)
    assert_go_on_alike(model, theirs, twin, talweg.torch.Prodigy(twin.parameters(), **keywords))


def test_prodigy_refuses_by_name_what_it_cannot_do():
    with pytest.raises(InvalidError, match="slice_p=11"):
        talweg.torch.Prodigy(new_model().parameters(), slice_p=11)
    with pytest.raises(InvalidError, match="decouple is another name for decoupled_weight_decay"):
        talweg.torch.Prodigy(new_model().parameters(), decouple=False, decoupled_weight_decay=True)


# Quantised state


def wide_model(width):
    """Both packages quantise only tensors of 4,096 elements and more."""
    torch.manual_seed(0)
    layers = nn.Linear(5, 64), nn.Tanh(), nn.Linear(64, width), nn.Tanh(), nn.Linear(width, 3)
    return nn.Sequential(*layers)


QUANTISED = [
    ("bitsandbytes.optim.AdamW8bit", "AdamW", 67, 0.05),  # its last block is not full
    ("bitsandbytes.optim.Lion8bit", "Lion", 64, 0.1),
    ("torchao.optim.AdamW8bit", "AdamW", 64, 0.05),
    ("torchao.optim.AdamW4bit", "AdamW", 64, 0.3),
    ("torchao.optim.AdamWFp8", "AdamW", 64, 0.1),
]


@pytest.mark.parametrize(("path", "name", "width", "rounding"), QUANTISED)
def test_quantised_state_goes_on_within_its_rounding(path, name, width, rounding):
    model, theirs = begun(path, model=wide_model(width), lr=1e-3, weight_decay=0.1)
    twin, ours = taken_over(model, theirs, name)
    assert all(type(value) is torch.Tensor for value in ours.state[twin[2].weight].values())
    # Each package rounds after its update, so the first step is alike in full.
    assert_go_on_alike(model, theirs, twin, ours, steps=1)
    assert_go_on_alike(model, theirs, twin, ours, share=rounding)


@pytest.mark.parametrize("path", ["bitsandbytes.optim.AdamW8bit", "torchao.optim.AdamW8bit"])
def test_eight_bits_can_stay_eight_bits(path):
    model, theirs = begun(path, model=wide_model(64), lr=1e-3)
    twin, ours = taken_over(model, theirs, "AdamW", state_dtype="q8")
    assert ours.state[twin[2].weight]["exp_avg"].stored().format == "q8"
    _, wide = taken_over(model, theirs, "AdamW")
    assert_go_on_alike(*taken_over(model, wide, "AdamW", state_dtype="q8"), twin, ours, share=1e-9)


def test_the_flat_entries_and_long_blocks_of_an_older_bitsandbytes_load():
    model, theirs = begun("bitsandbytes.optim.AdamW8bit", model=wide_model(67), steps=3)
    functional = importlib.import_module("bitsandbytes.functional")
    saved, entry = theirs.state_dict(), theirs.state[model[2].weight]
    codes, side = functional.quantize_blockwise(model[2].weight.grad, blocksize=2048)
    saved["state"][1] = entry | {"state1": codes, "absmax1": side.absmax, "qmap1": side.code}
    ours = talweg.torch.AdamW(two_groups(model))
    ours.load_state_dict(saved)
    expected = functional.dequantize_blockwise(codes, side)
    torch.testing.assert_close(ours.state[model[2].weight]["exp_avg"], expected, rtol=1e-6, atol=0)


# Refusals


@pytest.mark.parametrize(
    ("path", "options", "name", "message"),
    [
        ("schedulefree.AdamWScheduleFree", {"r": 1.0}, "ScheduleFreeAdamW", "r=1.0"),
        ("schedulefree.AdamWScheduleFree", {}, "ScheduleFreeSGD", "needs schedule_free_adamw"),
        ("schedulefree.SGDScheduleFree", {}, "SGD", "needs schedule_free_sgd"),
        ("schedulefree.RAdamScheduleFree", {}, "ScheduleFreeAdamW", "silent_sgd_phase"),
        ("prodigyopt.Prodigy", {"slice_p": 3}, "Prodigy", "slice_p=3"),
        ("prodigyopt.Prodigy", {}, "AdamW", "needs prodigy"),
        ("bitsandbytes.optim.AdamW8bit", {}, "Lion", "needs adam or adamw"),
        ("bitsandbytes.optim.AdEMAMix8bit", {}, "AdamW", "only Adam, AdamW and Lion"),
        ("bitsandbytes.optim.SGD8bit", {"momentum": 0.9}, "SGD", "only Adam, AdamW and Lion"),
        ("bitsandbytes.optim.LAMB", {}, "AdamW", "unorm_vec"),
        ("optimi.AdamW", {"decouple_lr": True, "weight_decay": 0}, "AdamW", "decouple_lr=True"),
        ("optimi.StableAdamW", {}, "AdamW", "StableAdamW"),
        ("optimi.Ranger", {}, "AdamW", "Ranger"),
        ("optimi.Adan", {}, "AdamW", "Adan"),
        ("timm.adopt.Adopt", {"caution": True}, "ADOPT", "caution=True"),
        ("timm.adopt.Adopt", {"corrected_weight_decay": True}, "ADOPT", "corrected_weight_decay"),
        ("timm.adabelief.AdaBelief", {}, "AdaBelief", "rectify=True"),
        ("timm.adamw.AdamWLegacy", {"clipping_threshold": 1.0}, "AdamW", "clipping_threshold"),
        ("timm.adamp.AdamP", {}, "AdamW", "delta=0.1"),
        ("timm.lamb.Lamb", {}, "LAMB", '"exp_avg" without "step"'),
        ("timm.laprop.LaProp", {}, "AdamW", "LaProp"),
        ("timm.lars.Lars", {"momentum": 0.9}, "LARS", "always_adapt"),
        ("timm.nadam.NAdamLegacy", {}, "NAdam", "schedule_decay"),
        ("timm.rmsprop_tf.RMSpropTF", {}, "RMSprop", "lr_in_momentum"),
    ],
)
def test_what_would_be_misread_is_refused_by_name(path, options, name, message):
    _, theirs = begun(path, steps=2, lr=0.01, **options)
    assert_refused(theirs.state_dict(), name, message)


def test_state_of_bitsandbytes_whose_order_depends_on_its_device_is_refused():
    model = new_model()
    model[0].weight.data = model[0].weight.data.T.contiguous().T
    _, theirs = begun("bitsandbytes.optim.AdamW8bit", steps=2, model=model)
    assert_refused(theirs.state_dict(), "AdamW", '"state1" has the strides')


@pytest.mark.parametrize("path", ["schedulefree.AdamWScheduleFree", "optimi.AdamW"])
def test_a_bfloat16_run_goes_on_within_its_rounding(path):
    model, theirs = begun(path, model=new_model().bfloat16(), lr=0.03)
    name = "AdamW" if "optimi" in path else "ScheduleFreeAdamW"
    assert_go_on_alike(model, theirs, *taken_over(model, theirs, name), share=0.1)


def test_moments_without_a_count_are_refused():
    _, theirs = begun("torch.optim.AdamW", steps=2)
    saved = copy.deepcopy(theirs.state_dict())
    del saved["state"][3]["step"]
    assert_refused(saved, "AdamW", '"exp_avg" without "step"')


@pytest.mark.parametrize("path", ["torch.optim.AdamW", "talweg.torch.AdamW"])
def test_the_users_keys_stay_though_other_packages_have_such_names(path):
    model, theirs = begun(path, **DECAY)
    keys = {"caution": True, "decoupled": False, "k": 3, "r": 2, "step": 7, "scheduled_lr": 5}
    for group in theirs.param_groups:
        group.update(keys)
    theirs.state[model[0].bias].update(state1=1, la_param=2)
    twin, ours = taken_over(model, theirs, "AdamW")
    assert_go_on_alike(model, theirs, twin, ours)
    assert keys.items() <= ours.param_groups[0].items()
    assert (ours.state[twin[0].bias]["state1"], ours.state[twin[0].bias]["la_param"]) == (1, 2)


@pytest.mark.parametrize(
    ("path", "name", "is_known"),
    [
        ("schedulefree.AdamWScheduleFree", "ScheduleFreeAdamW", True),
        ("timm.lion.Lion", "Lion", False),
    ],
)
def test_the_users_keys_stay_in_another_packages_state(path, name, is_known):
    model, theirs = begun(path)
    torch.optim.lr_scheduler.StepLR(theirs, 100)
    for index, group in enumerate(theirs.param_groups):
        group.update(name=f"part {index}", depth=index)
    theirs.param_groups[0]["boost"] = 2.0
    theirs.state[model[0].bias]["seen"] = torch.ones(19)
    twin = copy.deepcopy(model)
    # An unknown number in all groups of an unknown package could be an option, unless ours have it.
    groups = [group | ({} if is_known else {"depth": 9}) for group in two_groups(twin)]
    ours = getattr(talweg.torch, name)(groups)
    ours.load_state_dict(theirs.state_dict())
    assert_go_on_alike(model, theirs, twin, ours)
    assert {"name": "part 0", "depth": 0, "boost": 2.0}.items() <= ours.param_groups[0].items()
    assert ours.state[twin[0].bias]["seen"].equal(torch.ones(19))


# What trainers log from a group


@pytest.mark.parametrize("in_backward", [False, True])
def test_groups_show_the_d_that_prodigyopt_shows(in_backward):
    model, theirs = begun("prodigyopt.Prodigy", steps=0, d0=1e-4)
    twin = new_model()
    ours = talweg.torch.Prodigy(two_groups(twin), d0=1e-4, in_backward=in_backward)
    for step in range(12):
        d = pytest.approx(theirs.param_groups[0]["d"], rel=1e-3)
        assert [group["d"] for group in ours.param_groups] == [d, d]
        train(model, theirs, [step])
        train(twin, ours, [step])
    assert ours.param_groups[0]["d"] > 1e-3


def test_a_group_shows_the_rate_of_its_last_step_if_it_has_a_schedule():
    model = new_model()
    first, second = two_groups(model)
    plain = {"schedule": "constant", "warmup_steps": 0}
    opt = talweg.torch.AdamW(
        [first, second | plain], lr=0.1, schedule="cosine", warmup_steps=2, total_steps=6
    )
    rates = [0.05, 0.1, *(0.05 * (1 + math.cos(math.pi * step / 4)) for step in range(3))]
    for step, rate in enumerate(rates):
        train(model, opt, [step])
        assert opt.param_groups[0]["scheduled_lr"] == pytest.approx(rate)
    assert opt.param_groups[0]["lr"] == 0.1 and "scheduled_lr" not in opt.param_groups[1]
    opt.param_groups[0].update(plain)
    train(model, opt, [5])
    assert opt.param_groups[0]["scheduled_lr"] == pytest.approx(0.1)


def test_groups_with_one_schedule_show_rates_of_their_own():
    model = new_model()
    changes = [{"lr": 0.0}, {"lr": 0.1}, {"lr": 0.2, "weight_decay": 0}, {"warmup_steps": 10}]
    groups = [{"params": p, **own} for p, own in zip(model.parameters(), changes, strict=True)]
    opt = talweg.torch.AdamW(groups, lr=0.1, warmup_steps=4)
    train(model, opt, range(2))
    rates = [group["scheduled_lr"] for group in opt.param_groups]
    assert rates == pytest.approx([0, 0.05, 0.1, 0.02])


def test_reporting_makes_no_step_plan_again(monkeypatch):
    model = new_model()
    opt = talweg.torch.Prodigy(two_groups(model), warmup_steps=20)
    train(model, opt, range(2))
    before = dict(opt.param_groups[0])
    monkeypatch.setattr(Runner, "_new_plan", None)
    train(model, opt, range(2, 20))
    assert all(opt.param_groups[0][key] > before[key] for key in ("d", "scheduled_lr"))


def test_adamw_refuses_the_moments_that_soap_keeps_in_its_bases():
    param = torch.nn.Parameter(torch.zeros(2, 2))
    param.grad = torch.ones(2, 2)
    (soap := talweg.torch.SOAP([param])).step()
    opt = talweg.torch.AdamW([param])
    with pytest.raises(talweg.InvalidError, match="SOAP cannot go on under adamw"):
        opt.load_state_dict(soap.state_dict())
    assert not opt.state
