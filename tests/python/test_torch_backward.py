"""in_backward=True: the user's loop gives the bits of ordinary steps, or is refused by name."""

import copy
import ctypes
import gc
import warnings

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint
from twins import assert_same, loss_of, new_model, through_a_file, train

import talweg.torch
from talweg import _c
from talweg._engine import Engine, Lent

exhaustive = pytest.mark.exhaustive


def both_ways(scenario, name="AdamW", start=None, **options):
    """Runs `scenario(model, make_optimizer)` with and without in_backward."""
    start = start or new_model()
    models, states = (copy.deepcopy(start), copy.deepcopy(start)), []
    for model, in_backward in zip(models, (True, False), strict=True):

        def make(params, in_backward=in_backward):
            return getattr(talweg.torch, name)(params, **options, in_backward=in_backward)

        opt = scenario(model, make)
        states.append([opt.state_dict()["state"], opt.stats().step, opt.stats().lr])
    assert_same(*models, tolerance=0)
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert not all(map(torch.equal, models[0].parameters(), start.parameters()))


def scheduled(model, make):
    opt = make(model.parameters())
    train(model, opt, range(4), torch.optim.lr_scheduler.ExponentialLR(opt, 0.5))
    return opt


def stepping():
    model = new_model()
    return model, talweg.torch.AdamW(model.parameters(), in_backward=True)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("AdamW", torch.float32, {"warmup_steps": 6}),
        ("AdamW", torch.bfloat16, {"state_dtype": "q4", "master": "none"}),
        pytest.param("AdamW", torch.float32, {"in_place": False, "ema": 0.9}, marks=exhaustive),
        pytest.param("Prodigy", torch.float32, {}, marks=exhaustive),
        pytest.param("Adafactor", torch.float32, {}, marks=exhaustive),
    ],
)
def test_a_loop_with_a_scheduler_has_the_bits_of_ordinary_steps(name, dtype, options):
    both_ways(scheduled, name, new_model().to(dtype), **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("AdamW", {"adaptive_clip": 1.01}),
        ("LAMB", {}),
        *(pytest.param(name, {}, marks=exhaustive) for name in ("Adafactor", "SOAP", "Prodigy")),
    ],
)
def test_small_gradients_are_gathered_up_to_a_bound(name, options, monkeypatch):
    start = nn.Sequential(*(nn.Linear(200, 200) for _ in range(16)))
    start[5].requires_grad_(False)
    sizes, step_host = [], Engine.step_host

    def counting(engine, table, progress=None):
        sizes.append(len(table) // len(Lent._fields))
        step_host(engine, table, progress)

    def scenario(model, make):
        opt = make(model.parameters())
        for step in range(3):
            model[9].bias.requires_grad_(step != 1)
            model(torch.ones(1, 200)).square().sum().backward()
            opt.step()
            opt.zero_grad()
        return opt

    monkeypatch.setattr(Engine, "step_host", counting)
    both_ways(scenario, name, start, **options)
    assert sizes[:3] == [14, 14, 2]  # seven layers are the first to pass 1 MiB


def test_a_later_hook_sees_the_stepped_weights():
    model, opt = stepping()
    seen = []
    model[2].bias.register_post_accumulate_grad_hook(lambda param: seen.append(param.clone()))
    train(model, opt, [0])
    assert torch.equal(seen[0], model[2].bias)


def test_closures_and_gradients_that_are_assigned():
    def scenario(model, make):
        extra = nn.Parameter(torch.ones(3))
        opt = make([*model.parameters(), extra])

        def closure():
            opt.zero_grad()
            loss_of(model, 0).backward()
            extra.grad = torch.ones(3)

        opt.step(closure)
        opt.zero_grad()
        model[2].bias.grad = torch.ones(3)
        opt.step()
        opt.step(closure)
        return opt

    both_ways(scenario, warmup_steps=6)


def test_tied_weights_and_a_sparse_gradient():
    start = nn.Sequential(nn.Embedding(7, 4, sparse=True), *(nn.Linear(4, 4) for _ in range(2)))
    start[2].weight = start[1].weight

    def scenario(model, make):
        opt = make(model.parameters())
        for step in range(3):
            model(torch.tensor([step, 5])).square().sum().backward()
            opt.step()
            model.zero_grad()
        return opt

    both_ways(scenario, start=start)


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("layer", [0, 2])
def test_checkpointed_layers_share_one_step(reentrant, layer):
    def scenario(model, make):
        opt = make(model.parameters())
        for _ in range(3):
            values = torch.ones(2, 5, requires_grad=True)
            for each in model:
                inside = each is model[layer]
                values = (
                    checkpoint(each, values, use_reentrant=reentrant) if inside else each(values)
                )
            opt.zero_grad()
            values.sum().backward()
            opt.step()
        return opt

    both_ways(scenario, warmup_steps=6)


def test_only_what_gets_a_gradient_has_state_and_it_may_come_later():
    def scenario(model, make):
        model[0].requires_grad_(False)
        opt = make([*model[0].parameters(), model[2].weight, nn.Parameter(torch.ones(9))])
        train(model, opt, range(2))
        assert len(opt.state) == 1
        assert state_bytes(opt, b"exp_avg") < 2 * model[2].weight.nbytes
        model[0].requires_grad_(True)
        train(model, opt, range(2))
        model.zero_grad()
        opt.add_param_group({"params": model[2].bias, "lr": 0.1})
        model[0].bias.requires_grad_(False)
        train(model, opt, range(2))
        assert [int(entry["step"]) for entry in opt.state.values()] == [6, 4, 2, 2]
        return opt

    both_ways(scenario)


def test_adagrad_keeps_no_state_that_it_only_saved_for_pytorch():
    model = new_model()
    model[0].requires_grad_(False)
    opt = talweg.torch.Adagrad(model.parameters())
    assert len(opt.state_dict()["state"]) == 4
    assert list(map(id, opt.state)) == list(map(id, model[2].parameters()))


def test_it_resumes_from_a_state_dict_and_as_a_copy():
    def scenario(model, make):
        train(model, first := make(model.parameters()), range(2))
        second = make(model.parameters())
        second.load_state_dict(through_a_file(first.state_dict()))
        train(model, second, range(2))
        twin, third = copy.deepcopy((model, second))
        train(twin, third, range(2))
        assert (twin[0].bias.grad is None) == (model[0].bias.grad is None)
        return third

    both_ways(scenario, warmup_steps=9)


def state_bytes(opt, role=None):
    with opt._runner.engine.handle as pointer:
        return _c.output(ctypes.c_uint64, _c.lib.talweg_memory, pointer, role)


def test_adamw_takes_3_3_bytes_a_parameter_and_one_gradient():
    model = nn.Sequential(*(nn.Linear(768, 768, bias=False) for _ in range(4))).bfloat16()
    seen, alive = [], []

    def count(grad):
        alive.append(sum(not storage.expired() for storage in seen))

    for param in model.parameters():
        param.register_hook(count)
        param.register_post_accumulate_grad_hook(
            lambda param: seen.append(StorageWeakRef(param.grad.untyped_storage()))
        )
    opt = talweg.torch.AdamW(model.parameters(), state_dtype="q4", master="none", in_backward=True)
    model(torch.ones(1, 768).bfloat16()).sum().backward()
    assert alive == [0] * 4
    assert [storage.expired() for storage in seen] == [True] * 4
    copies = 0 if talweg.Device("host").shares_memory else 4  # of the weights and the gradients
    assert 3.25 <= 2 + state_bytes(opt) / (4 * 768**2) - copies <= 3.3


@pytest.mark.parametrize(
    "option",
    [
        {"clip_norm": 1.0},
        {"skip_norm": 1.0},
        {"skip_nonfinite": True},
        {"loss_scale": "dynamic"},
        {"micro_batches": 2},
        {"zero_grad": True},
    ],
)
def test_an_option_that_needs_the_gradients_is_refused_at_once(option):
    with pytest.raises(talweg.InvalidError, match=next(iter(option))):
        talweg.torch.AdamW(new_model().parameters(), in_backward=True, **option)


LATE = {
    "accumulation": lambda model, opt: loss_of(model, 1).backward(),
    "accumulation needs": lambda model, opt: (model.zero_grad(), loss_of(model, 1).backward()),
    "clip_grad_norm_": lambda model, opt: nn.utils.clip_grad_norm_(model.parameters(), 1e9),
    "clip_grad_value_": lambda model, opt: nn.utils.clip_grad_value_(model.parameters(), 1),
    "div_": lambda model, opt: model[0].bias.grad.data.div_(2),
    "zero_grad": lambda model, opt: opt.zero_grad(),
    "replacing": lambda model, opt: setattr(model[0].bias.grad, "data", torch.zeros(19)),
    "cancelling": lambda model, opt: (setattr(model[0].bias, "grad", None), opt.step()),
}


@pytest.mark.parametrize("use", LATE)
def test_a_use_of_the_freed_gradients_is_refused_and_the_run_can_go_on(use):
    (model, opt), twin = stepping(), new_model()
    loss_of(model, 0).backward()
    with pytest.raises(talweg.InvalidError, match=use):
        LATE[use](model, opt)
    opt.step()
    train(model, opt, [1])
    train(twin, talweg.torch.AdamW(twin.parameters()), range(2))
    assert_same(model, twin, tolerance=0)


@pytest.fixture
def new_scaler():
    """A scaler that an exception keeps alive would make later tests' first steps ordinary ones."""
    scaler = torch.amp.GradScaler("cpu")
    yield scaler
    scaler._scale = None


def test_a_grad_scaler_is_refused_before_any_weight_changes(new_scaler):
    model, opt = stepping()
    new_scaler.scale(loss_of(model, 0)).backward()
    with pytest.raises(talweg.InvalidError, match="GradScaler"):
        new_scaler.step(opt)
    assert_same(model, new_model(), tolerance=0)


def test_a_grad_scaler_that_comes_late_is_refused(new_scaler):
    model, opt = stepping()
    train(model, opt, [0])
    new_scaler.scale(loss_of(model, 1)).backward()
    with pytest.raises(talweg.InvalidError, match="GradScaler"):
        new_scaler.step(opt)


def test_another_models_grad_scaler_does_no_harm(new_scaler):
    new_scaler.scale(torch.ones(1))
    both_ways(scheduled)
    model, opt = stepping()
    train(model, opt, [0])
    before = model[0].bias.clone()
    loss_of(model, 1).backward()
    assert not torch.equal(model[0].bias, before)


def test_the_norm_can_be_logged():
    models = (stepped := stepping())[0], new_model()
    for model in models:
        loss_of(model, 0).backward()
    ours, theirs = (nn.utils.clip_grad_norm_(each.parameters(), torch.inf) for each in models)
    assert ours.item() == pytest.approx(theirs.item())
    assert stepped[1].state[models[0][0].bias]["exp_avg"].any()


def test_a_rate_that_is_set_too_late_brings_a_warning():
    model, opt = stepping()
    loss_of(model, 0).backward()
    opt.param_groups[0]["lr"] = 0.5
    with pytest.warns(UserWarning, match="before backward"):
        opt.step()


def test_parameters_on_the_same_memory_are_refused_before_any_step():
    first = nn.Parameter(torch.ones(3))
    second = nn.Parameter(first.data)
    opt = talweg.torch.AdamW([first, second], in_backward=True)
    with pytest.raises(talweg.InvalidError, match="shares memory"):
        (first * second).sum().backward()
    assert (first.tolist(), opt.stats().step) == ([1, 1, 1], 0)


@pytest.mark.parametrize("clears", [True, False])
def test_a_pass_that_raises_has_stepped_what_it_reached(clears):
    def fail(grad):
        raise MemoryError

    def scenario(model, make):
        train(model, opt := make(model.parameters()), [0])
        opt.zero_grad()
        hidden = model[:2](torch.ones(1, 5))
        hidden.register_hook(fail)
        with pytest.raises(MemoryError):
            model[2](hidden).sum().backward()
        if not opt._runner.setup.in_backward:
            opt.step()
        assert int(opt.state[model[2].bias]["step"]) == 2
        (opt if clears else model).zero_grad()
        loss_of(model, 1).backward()
        opt.step()
        return opt

    both_ways(scenario, warmup_steps=6)


@pytest.mark.parametrize("closes", [True, False])
def test_the_hooks_go_with_the_optimizer(closes):
    model, opt = stepping()
    train(model, opt, [0])
    gc.disable()
    try:
        opt = opt.close() or opt if closes else None
        assert not any(param._post_accumulate_grad_hooks for param in model.parameters())
    finally:
        gc.enable()


def test_a_newer_optimizer_takes_over():
    model, older = stepping()
    newer = talweg.torch.AdamW(model.parameters(), in_backward=True)
    with warnings.catch_warnings(action="error"):
        train(model, newer, range(2))
    assert (older.stats().step, newer.stats().step) == (0, 2)
    with pytest.raises(talweg.InvalidError, match="newer optimizer"):
        older.step()


@pytest.mark.filterwarnings("ignore:::torch")
def test_a_compiled_backward_pass_traces_nothing_of_the_optimizer():
    weight, traces = torch.ones(4, requires_grad=True), []
    opt = talweg.torch.SGD([weight], lr=0.25, momentum=0.5, in_backward=True)

    def backend(graph, _):
        traces.extend(node.meta.get("stack_trace") or "" for node in graph.graph.nodes)
        return graph

    @torch.compile(backend=backend)
    def train_once():
        (2 * weight).sum().backward()
        opt.step()

    train_once()
    train_once()
    assert weight.tolist() == [-0.25] * 4
    assert traces and not any(talweg.torch.__path__[0] in trace for trace in traces)
