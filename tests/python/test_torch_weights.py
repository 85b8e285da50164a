"""The weights that the user sees are the truth, under rules that keep a second copy of them."""

import copy

import pytest
import torch
from torch import nn
from twins import assert_same, new_model, train

import talweg.torch

AHEAD = [
    pytest.param("NAG", {"lr": 0.1}, id="nag"),
    pytest.param("ScheduleFreeAdamW", {"lr": 0.1}, id="schedule_free"),
]
AVERAGING = [*AHEAD, pytest.param("SGD", {"lr": 0.1, "mean": True}, id="mean")]


def started(name, options, steps=3, **more):
    model = new_model()
    opt = getattr(talweg.torch, name)(model.parameters(), **options, **more)
    train(model, opt, range(steps))
    return model, opt


def rest(model, opt, steps):
    for param in model.parameters():
        param.grad = torch.zeros_like(param)
    for _ in range(steps):
        opt.step()


def filled(value):
    model = new_model()
    for param in model.parameters():
        nn.init.constant_(param, value)
    return model


def nothing(opt):
    return None


def reload(opt):
    opt.load_state_dict(opt.state_dict())


@pytest.mark.parametrize(
    "before",
    [nothing, reload, lambda opt: opt.state_dict(), lambda opt: list(opt.state.values())],
    ids=["plain", "loaded", "saved", "held"],
)
@pytest.mark.parametrize(("name", "options"), AHEAD)
def test_loaded_and_clamped_weights_hold(name, options, before, in_place):
    model, opt = started(name, options, steps=0, in_place=in_place)
    rest(model, opt, 1)
    kept = before(opt)
    model.load_state_dict(filled(5).state_dict())
    rest(model, opt, 20)
    assert_same(model, filled(5), tolerance=1e-5)
    for param in model.parameters():
        param.data.clamp_(max=2)
    rest(model, opt, 20)
    opt.eval()
    assert_same(model, filled(2), tolerance=1e-5)
    del kept


@pytest.mark.parametrize(("name", "options"), AHEAD)
def test_a_copy_that_is_written_along_with_the_weights_moves_once(name, options):
    model, opt = started(name, options, steps=0)
    rest(model, opt, 1)
    for param in model.parameters():
        opt.state[param]["iterate" if name == "NAG" else "z"].fill_(5)
        param.data.fill_(5)
    rest(model, opt, 3)
    assert_same(model, filled(5), tolerance=1e-5)


@pytest.mark.parametrize(("name", "options"), AVERAGING)
def test_weights_that_are_loaded_over_the_average_stay(name, options, in_place):
    model, opt = started(name, options, in_place=in_place)
    expected = copy.deepcopy(model)
    expected[0].load_state_dict(filled(5)[0].state_dict())
    opt.eval()
    model[0].load_state_dict(expected[0].state_dict())
    opt.train()
    assert_same(model, expected, tolerance=0)
    opt.eval()
    assert_same(model[0], expected[0], tolerance=0)


@pytest.mark.parametrize("evaluating", [False, True])
@pytest.mark.parametrize(("name", "options"), AVERAGING)
def test_the_optimizer_may_be_loaded_before_the_model(name, options, evaluating):
    model, opt = started(name, options)
    if evaluating:
        opt.eval()
    twin = filled(5)
    resumed = type(opt)(twin.parameters())
    resumed.load_state_dict(opt.state_dict())
    twin.load_state_dict(model.state_dict())
    for each_model, each in ((model, opt), (twin, resumed)):
        each.train()
        train(each_model, each, range(3, 6))
    assert_same(model, twin, tolerance=0)


def rebuild(opt):
    opt.state = dict(opt.state)


def descend(param, opt, steps):
    param.grad = torch.ones(1)
    for _ in range(steps):
        opt.step()


@pytest.mark.parametrize("move", [nothing, reload, rebuild])
@pytest.mark.parametrize(
    ("options", "average"),
    [({"mean": True}, (6 + 5 + 4) / 3), ({"ema": 0.5}, (6 + 2 * 5 + 4 * 4) / 7)],
)
def test_an_average_that_started_again_is_resumed(options, average, move):
    param = nn.Parameter(torch.zeros(1))
    opt = talweg.torch.SGD([param], lr=1, **options)
    descend(param, opt, 10)
    opt.eval()
    param.data.fill_(7)
    opt.train()
    move(opt)
    descend(param, opt, 2)
    move(opt)
    descend(param, opt, 1)
    opt.eval()
    assert param.item() == pytest.approx(average)


@pytest.mark.parametrize("moves", [(nothing, reload), (reload, nothing), (rebuild, rebuild)])
def test_a_mean_that_was_turned_on_late_is_resumed(moves):
    param = nn.Parameter(torch.zeros(1))
    opt = talweg.torch.SGD([param], lr=1, mean=False)
    descend(param, opt, 10)
    opt.param_groups[0]["mean"] = True
    for move in moves:
        move(opt)
        descend(param, opt, 2)
    opt.eval()
    assert param.item() == pytest.approx(-12.5)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "options"), AHEAD)
def test_a_new_dtype_keeps_the_weights(name, options):
    model, opt = started(name, options, steps=0)
    rest(model, opt, 1)
    rest(model.bfloat16(), opt, 5)
    assert_same(model.float(), new_model(), tolerance=4e-3)
