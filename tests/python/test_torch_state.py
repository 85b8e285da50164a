"""optimizer.state, state_dict, copies and the average."""

import copy
import gc
import pickle
import weakref
from collections import defaultdict

import pytest
import torch
from torch import nn
from twins import assert_alike, assert_same, new_model, through_a_file, train

import talweg.torch


def test_the_state_dict_is_pytorchs():
    saved = []
    for kind in (talweg.torch.AdamW, torch.optim.AdamW):
        model = new_model()
        train(model, opt := kind(model.named_parameters()), range(3))
        saved.append(through_a_file(opt.state_dict()))
    assert saved[0].keys() == saved[1].keys()
    saved[1]["param_groups"][0].setdefault("decoupled_weight_decay", True)  # 2.6 has no such key
    assert saved[0]["param_groups"] == saved[1]["param_groups"]
    torch.testing.assert_close(saved[0]["state"], saved[1]["state"])


def scale_a_moment(model, opt):
    opt.state[model[0].weight]["exp_avg"].mul_(-3)
    opt.state[model[0].bias]["exp_avg_sq"] = torch.ones(19)


def forget_one(model, opt):
    del opt.state[model[0].weight]


def forget_all(model, opt):
    opt.state = defaultdict(dict)


def prune_rows(model, opt):
    """As Gaussian splatting does: a new Parameter takes the old one's place and state."""
    for layer, name, kept in ((0, "weight", 0), (0, "bias", 0), (2, "weight", 1)):
        old = getattr(model[layer], name)
        new, entry = nn.Parameter(old.detach().narrow(kept, 0, 7).clone()), opt.state.pop(old)
        for key in ("exp_avg", "exp_avg_sq"):
            entry[key] = entry[key].narrow(kept, 0, 7).clone()
        params = opt.param_groups[0]["params"]
        params[[p is old for p in params].index(True)] = new
        opt.state[new] = entry
        setattr(model[layer], name, new)


def drop_an_option(model, opt):
    opt.param_groups[0].pop("clip_value", None)


@pytest.mark.parametrize(
    "edit", [scale_a_moment, forget_one, forget_all, prune_rows, drop_an_option]
)
def test_edits_to_the_state_take_effect(edit):
    def scenario(model, kind):
        opt = kind(
            [{"params": model.parameters(), "clip_value": 100, "talweg": ["clip_value"]}], lr=0.01
        )
        train(model, opt, range(3))
        edit(model, opt)
        train(model, opt, range(3, 6))

    assert_alike(scenario)


@pytest.mark.parametrize("hands_state_on", [True, False])
def test_a_parameter_that_is_replaced_leaves_no_trace(hands_state_on):
    def scenario(model, kind):
        opt = kind(model.parameters())
        train(model, opt, range(2))
        old, entry = weakref.ref(model[0].weight), opt.state.pop(model[0].weight)
        model[0].weight = opt.param_groups[0]["params"][0] = nn.Parameter(old().detach().clone())
        if hands_state_on:
            opt.state[model[0].weight] = entry
        train(model, opt, range(2))
        gc.collect()
        assert old() is None and len(opt.state_dict()["state"]) == 4

    assert_alike(scenario)


@pytest.mark.parametrize(
    "alias", [torch.Tensor.detach, torch.Tensor.numpy, torch.Tensor.t, lambda tensor: tensor.data]
)
def test_an_alias_of_a_moment_follows_the_steps_and_takes_edits(alias):
    def scenario(model, kind):
        opt = kind(model.parameters())
        train(model, opt, [0])
        with torch.inference_mode():
            opt.state[model[0].weight]["exp_avg"].norm()
        kept = alias(opt.state[model[0].weight]["exp_avg"])
        train(model, opt, [1])
        kept *= -2
        train(model, opt, [2])

    assert_alike(scenario)


def test_narrow_state_takes_new_data_and_edits_to_an_alias():
    model = new_model()
    opt = talweg.torch.AdamW(model.parameters(), state_dtype="q8")
    train(model, opt, [0])
    kept = opt.state[model[2].bias]["exp_avg"].detach()
    train(model, opt, [1])
    kept.zero_()
    opt.state[model[0].bias]["exp_avg"].data = torch.zeros(19)
    opt.zero_grad(set_to_none=False)
    opt.step()
    moving = [bool(opt.state[param]["exp_avg"].any()) for param in model.parameters()]
    assert moving == [True, False, True, False]


@pytest.mark.skipif(torch.__version__ < "2.7", reason="PyTorch's AdamW cannot couple its decay")
def test_adamw_couples_its_decay_for_a_group_but_not_for_a_load():
    def scenario(model, kind):
        group = {"params": model.parameters(), "decoupled_weight_decay": False}
        opt = kind([group], weight_decay=0.5)
        train(model, opt, range(2))
        opt.load_state_dict(opt.state_dict())
        train(model, opt, range(2))
        assert opt.param_groups[0]["decoupled_weight_decay"]

    assert_alike(scenario)


def test_the_users_own_keys_stay_in_the_state():
    model = new_model()
    opt = talweg.torch.AdamW(model.parameters())
    assert opt.state.pop(model[0].weight, None) is None
    opt.state.setdefault(model[0].weight, {"mine": 5})
    train(model, opt, range(2))
    assert opt.state[model[0].weight].keys() == {"mine", "step", "exp_avg", "exp_avg_sq"}


def put_the_state_aside(model, opt):
    keep = opt.state
    opt.state = defaultdict(dict)
    train(model, opt, [7])
    opt.state = keep
    assert opt.state is keep


def alternate_two_dicts(model, opt):
    states = [defaultdict(dict), defaultdict(dict)]
    for step in range(4):
        opt.state = states[step % 2]
        train(model, opt, [step])
    assert [state[model[0].bias]["step"] for state in states] == [2, 2]


def keep_a_number(model, opt):
    opt.state["n"] = 3
    train(model, opt, [7])
    opt.load_state_dict(through_a_file(opt.state_dict()))
    assert opt.state["n"] == copy.deepcopy(opt).state["n"] == 3


def hold_an_entry(model, opt):
    held = opt.state[model[0].weight]
    train(model, opt, [7, 8])
    assert held is opt.state[model[0].weight] and held["step"] == 5
    held["exp_avg"] = -held["exp_avg"]


def hold_a_moment(model, opt):
    moment = opt.state[model[0].weight]["exp_avg"]
    train(model, opt, [7, 8])
    moment.mul_(-3)


def share_the_state(model, opt):
    other = type(opt)(model.parameters(), lr=0.02)
    other.state = opt.state
    for step in range(2):
        train(model, other, [step])
        train(model, opt, [step])


def copy_the_state(model, opt):
    assert len(pickle.loads(pickle.dumps(opt.state))) == 4
    opt.state = opt.state.copy()


@pytest.mark.parametrize(
    "use",
    [
        put_the_state_aside,
        alternate_two_dicts,
        keep_a_number,
        hold_an_entry,
        hold_a_moment,
        share_the_state,
        copy_the_state,
    ],
)
def test_the_state_behaves_as_pytorchs_dict(use):
    def scenario(model, kind):
        train(model, opt := kind(model.parameters(), lr=0.01), range(3))
        use(model, opt)
        train(model, opt, range(3, 6))

    assert_alike(scenario)


def test_a_held_entry_follows_the_steps_and_a_state_dict_stays_as_it_was():
    model = new_model()
    train(model, opt := talweg.torch.AdamW(model.parameters()), [0])
    early = opt.state[model[0].bias]
    saved = opt.state_dict()
    expected = copy.deepcopy(saved["state"])
    late = opt.state[model[2].bias]
    assert opt.state[model[0].weight]["step"] == 1
    train(model, opt, [1])
    assert early["step"] == late["step"] == 2
    del early, late
    train(model, opt, [2])
    torch.testing.assert_close(saved["state"], expected, rtol=0, atol=0)


def test_a_rate_that_no_step_uses_is_saved_and_loaded():
    model = new_model()
    opt = talweg.torch.AdamW(model.parameters())
    cycle = torch.optim.lr_scheduler.OneCycleLR(opt, 0.01, total_steps=8, anneal_strategy="linear")
    train(model, opt, range(8), cycle)
    rate = opt.param_groups[0]["lr"]
    assert rate < 0
    opt.eval()
    opt.load_state_dict(copy.deepcopy(opt).state_dict())
    assert (opt.param_groups[0]["lr"], opt.stats().step) == (rate, 8)
    with pytest.raises(talweg.InvalidError, match="lr cannot be"):
        opt.step()


def test_the_state_of_a_channels_last_weight_goes_into_a_fused_step():
    def scenario(conv, kind):
        saved, draws = None, torch.Generator().manual_seed(0)
        for each in (kind, torch.optim.AdamW):
            opt = each(conv.parameters(), lr=0.1, fused=True)
            if saved:
                opt.load_state_dict(saved)
            conv.weight.grad = torch.empty_like(conv.weight).normal_(generator=draws)
            opt.step()
            saved = opt.state_dict()

    assert_alike(scenario, model=nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last))


@pytest.mark.filterwarnings("ignore:the key")
@pytest.mark.parametrize("saver", [talweg.torch.SGD, torch.optim.SGD])
def test_a_load_leaves_the_users_own_key_their_own(saver):
    def scenario(model, kind):
        first, second = (
            each([{"params": model.parameters(), "warmup_steps": 100}], lr=0.1, momentum=0.9)
            for each in (saver, kind)
        )
        train(model, first, range(2))
        second.load_state_dict(through_a_file(first.state_dict()))
        train(model, copy.copy(second), range(2, 4))

    assert_alike(scenario, "SGD")


def resume_from_a_file(model, opt, options):
    twin = copy.deepcopy(model)
    resumed = type(opt)(twin.parameters(), **options)
    resumed.load_state_dict(through_a_file(opt.state_dict()))
    return twin, resumed


@pytest.mark.parametrize(
    "duplicate",
    [
        resume_from_a_file,
        lambda model, opt, _: copy.deepcopy((model, opt)),
        lambda model, opt, _: pickle.loads(pickle.dumps((model, opt))),
    ],
    ids=["state_dict", "deepcopy", "pickle"],
)
def test_a_copy_goes_on_bit_for_bit_with_its_schedule_and_loss_scale(duplicate):
    options = {"schedule": "cosine", "total_steps": 8, "loss_scale": "dynamic"}
    options |= {"growth_interval": 3, "initial_scale": 4}
    model = new_model()
    opt = talweg.torch.AdamW(model.parameters(), **options)
    model[2].bias.grad = torch.full((3,), torch.inf)
    opt.step()
    train(model, opt, range(2))
    twin, other = duplicate(model, opt, options)
    train(model, opt, range(2, 6))
    train(twin, other, range(2, 6))
    assert_same(model, twin, tolerance=0)
    assert other.stats() == opt.stats() and (opt.stats().skipped, opt.stats().loss_scale) == (1, 8)


def test_our_options_and_the_schedules_place_survive_a_load_from_pytorch():
    model = new_model()
    train(model, theirs := torch.optim.AdamW(model.parameters(), lr=0.01), range(3))
    opt = talweg.torch.AdamW(model.parameters(), warmup_steps=10)
    opt.load_state_dict(theirs.state_dict())
    train(model, opt, [3])
    assert opt.stats().lr == pytest.approx(0.004)


def test_a_refused_state_dict_changes_nothing():
    def scenario(model, kind):
        train(model, opt := kind(model.parameters(), lr=0.01), range(2))
        saved = copy.deepcopy(opt.state_dict())
        saved["param_groups"][0]["lr"] = 1
        saved["state"][2]["exp_avg"] = torch.zeros(19, 3)
        if kind is talweg.torch.AdamW:
            with pytest.raises(ValueError, match=r"shape \(19, 3\), and needs \(3, 19\)"):
                opt.load_state_dict(saved)
        train(model, opt, range(2, 4))

    assert_alike(scenario)


@pytest.mark.parametrize("count", [-3, 1e30, float("nan"), float("inf"), "many"])
def test_a_count_that_is_none_is_refused_by_name(count):
    def scenario(model, kind):
        train(model, opt := kind(model.parameters()), range(2))
        saved = copy.deepcopy(opt.state_dict())
        saved["state"][1]["step"] = count if isinstance(count, str) else torch.tensor(count)
        if kind is talweg.torch.AdamW:
            with pytest.raises(ValueError, match='"step" in the state cannot be'):
                opt.load_state_dict(saved)
        train(model, opt, range(2, 4))

    assert_alike(scenario)


@pytest.mark.parametrize("turn", [torch.Tensor.t_, lambda moment: moment.set_(moment.t())])
def test_a_moment_that_is_transposed_where_it_lies_counts_as_transposed(turn):
    def run(kind):
        weight = torch.zeros(3, 3)
        opt = kind([weight], lr=0.1)
        for step in range(5):
            weight.grad = torch.arange(9.0).view(3, 3) - step
            opt.step()
            if step == 2:
                turn(opt.state[weight]["exp_avg"])
        return weight

    torch.testing.assert_close(run(talweg.torch.AdamW), run(torch.optim.AdamW))


def test_the_state_of_another_rule_is_refused():
    model = new_model()
    train(model, other := torch.optim.RMSprop(model.parameters()), [0])
    with pytest.raises(ValueError, match='no "exp_avg", which adamw needs'):
        talweg.torch.AdamW(model.parameters()).load_state_dict(other.state_dict())


def test_eval_does_nothing_without_an_average():
    def scenario(model, kind):
        opt = kind(model.parameters())
        for step in range(2):
            getattr(opt, "eval", list)()
            train(model, opt, [step])

    assert_alike(scenario)


def test_eval_shows_the_average_and_train_undoes_it_even_after_a_resume():
    model, iterates = new_model(), []
    opt = talweg.torch.SGD(model.parameters(), lr=0.1, mean=True)
    for step in range(3):
        train(model, opt, [step])
        iterates.append(copy.deepcopy(model))
    opt.eval()
    opt.eval()
    mean = sum(iterate[0].weight for iterate in iterates) / 3
    torch.testing.assert_close(model[0].weight, mean)
    with pytest.raises(talweg.InvalidError, match=r"call train\(\)"):
        opt.step()
    twin, resumed = resume_from_a_file(model, opt, {})
    for each_model, each in ((model, opt), (twin, resumed)):
        each.train()
        assert_same(each_model, iterates[-1], tolerance=0)
        train(each_model, each, [3])
    assert_same(model, twin, tolerance=0)


def test_closing_and_dropping_free_the_engine():
    model = new_model()
    closed, dropped = (talweg.torch.AdamW(model.parameters()) for _ in range(2))
    train(model, closed, [0])
    closed.close()
    for use in (closed.step, closed.state_dict, closed.stats, closed.eval):
        with pytest.raises(talweg.InvalidError, match="closed"):
            use()
    train(model, dropped, range(2))
    assert dropped.state[model[0].bias]["step"] == 2
    handle = weakref.ref(dropped._runner.engine.handle)
    gc.disable()  # the memory must not wait for a collection
    try:
        del dropped
        assert handle() is None
    finally:
        gc.enable()
