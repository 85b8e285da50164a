"""What a training loop does with an optimizer, done with ours and with PyTorch's."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from twins import assert_alike, assert_same, loss_of, new_model, train

import talweg.torch


def placed(kind, in_place):
    ours = issubclass(kind, talweg.torch.Optimizer)
    return functools.partial(kind, in_place=in_place) if ours else kind


def test_groups_keep_their_options_and_can_be_added_late(in_place):
    def scenario(model, kind):
        groups = [
            {"params": model[0].weight, "lr": 0.05, "name": "mine"},
            {"params": model[0].bias},
        ]
        opt = placed(kind, in_place)(groups, 0.01, (0.5, 0.9))
        train(model, opt, range(3))
        opt.add_param_group({"params": model[2].parameters(), "weight_decay": 0.5})
        opt.param_groups[0]["betas"] = (0.1, 0.2)
        train(model, opt, range(3, 6))

    assert_alike(scenario)


@pytest.mark.parametrize(
    ("lr", "schedule"),
    [
        (0.01, lambda opt: lr_scheduler.OneCycleLR(opt, 0.05, total_steps=8)),
        (0.01, lambda opt: lr_scheduler.LambdaLR(opt, lambda step: step / 4)),
        (torch.tensor(0.01), lambda opt: lr_scheduler.CosineAnnealingLR(opt, 6)),
    ],
    ids=["one_cycle", "warm_up_from_0", "tensor_rate"],
)
@pytest.mark.filterwarnings("error")
def test_schedulers_steer_it(lr, schedule):
    def scenario(model, kind):
        opt = kind(model.parameters(), copy.copy(lr) * 1)
        train(model, opt, range(6), schedule(opt))

    assert_alike(scenario)


def test_closures_hooks_and_zeroing_in_place():
    def scenario(model, kind):
        opt, calls = kind(model.named_parameters(), lr=0.01), []
        opt.register_step_post_hook(lambda *_: calls.append("hook"))

        def closure():
            opt.zero_grad(set_to_none=False)
            (loss := loss_of(model, 0)).backward()
            return loss

        with torch.no_grad():
            losses = [opt.step(closure) for _ in range(3)]
        assert losses[2] < losses[0] and calls == ["hook"] * 3

    assert_alike(scenario)


def test_a_parameter_without_a_gradient_rests_and_has_no_state(in_place):
    def scenario(model, kind):
        model[0].bias.requires_grad = False
        opt = placed(kind, in_place)(model.parameters(), lr=0.01, weight_decay=0.5)
        opt.step()
        for step in range(6):
            opt.zero_grad()
            loss_of(model, step).backward()
            if step % 3 != 1:
                model[2].weight.grad = None
            opt.step()
        assert model[0].bias not in opt.state
        assert opt.state[model[2].weight]["step"] == 2

    assert_alike(scenario)


def shifted(tensor, offset):
    """The same values from an odd byte, as safetensors maps them."""
    memory = bytearray(offset + tensor.nbytes)
    moved = torch.frombuffer(memory, dtype=tensor.dtype, offset=offset).view(tensor.shape)
    return moved.copy_(tensor)


def test_strided_and_misaligned_weights_stay_where_they_are(in_place):
    def scenario(model, kind):
        model[0].weight.data = model[0].weight.data.T.contiguous().T
        model[0].bias.data = model[0].bias.data.repeat_interleave(2)[::2]
        model[2].weight.data = shifted(model[2].weight.data, 29)
        places = [(p.data_ptr(), p.stride()) for p in model.parameters()]
        train(model, placed(kind, in_place)(model.parameters(), lr=0.01), range(4))
        assert places == [(p.data_ptr(), p.stride()) for p in model.parameters()]

    assert_alike(scenario)


def tie_as_one(model):
    model[2].weight = model[0].weight


def tie_by_memory(model):
    model[2].weight = nn.Parameter(model[0].weight.detach())


def tie_transposed(model):
    model[2].weight = nn.Parameter(model[0].weight.detach().T)


def tied_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5), nn.Linear(5, 3))


@pytest.mark.parametrize("tie", [tie_as_one, tie_by_memory, tie_transposed])
def test_tied_weights(tie, in_place):
    def scenario(model, kind):
        tie(model)
        train(model, placed(kind, in_place)(model.parameters(), lr=0.01, weight_decay=1), range(4))

    assert_alike(scenario, model=tied_model())


def test_a_norm_cannot_span_weights_tied_by_memory():
    tie_by_memory(model := tied_model())
    with pytest.raises(talweg.InvalidError, match="tie them as one Parameter"):
        train(model, talweg.torch.AdamW(model.parameters(), clip_norm=1), [0])


def test_gradients_may_be_shared_or_expanded(in_place):
    a, b, c = (nn.Parameter(torch.zeros(4)) for _ in range(3))
    a.grad = b.grad = torch.arange(4.0)
    c.grad = torch.ones(1).expand(4)
    talweg.torch.SGD([a, b, c], lr=1, in_place=in_place).step()
    assert a.tolist() == b.tolist() == [0, -1, -2, -3] and c.tolist() == [-1] * 4


def test_weights_that_the_user_overwrites_or_replaces_are_taken(in_place):
    def scenario(model, kind):
        opt = placed(kind, in_place)(model.parameters(), lr=0.01)
        train(model, opt, range(2))
        model.load_state_dict(new_model().state_dict())
        model[0].weight.data = model[0].weight.data * 2
        train(model, opt, range(2, 4))

    assert_alike(scenario)


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, pytest.param(torch.float16, marks=pytest.mark.exhaustive)]
)
def test_a_16_bit_model_follows_pytorchs_fp32_run(dtype):
    model = new_model()
    opt = talweg.torch.AdamW(model.parameters())
    model[0].to(dtype)  # after the optimizer was made, and only in part
    masters = [p.detach().float().clone() for p in model.parameters()]
    peer = torch.optim.AdamW(masters)
    for _ in range(10):
        for param, master in zip(model.parameters(), masters, strict=True):
            param.grad = torch.randn_like(param)
            master.grad = param.grad.float()
        opt.step()
        peer.step()
        opt.load_state_dict(opt.state_dict())
    for param, master in zip(model.parameters(), masters, strict=True):
        torch.testing.assert_close(opt.state[param].get("master", param), master, rtol=0, atol=1e-6)
        torch.testing.assert_close(param, master.to(param.dtype))

    theirs = torch.optim.AdamW(model.parameters())
    theirs.load_state_dict(opt.state_dict())
    theirs.step()
    before = copy.deepcopy(model)
    opt.load_state_dict(theirs.state_dict())
    assert_same(model, before, tolerance=0)


def test_clip_norm_is_clip_grad_norm_in_the_step():
    model, twin = new_model(), new_model()
    opt = talweg.torch.SGD([{"params": layer.parameters()} for layer in model], 0.5, clip_norm=9)
    peer = torch.optim.SGD(twin.parameters(), 0.5)
    for group in opt.param_groups:
        group["clip_norm"] = 0.1
    for step in range(3):
        train(model, opt, [step])
        peer.zero_grad()
        loss_of(twin, step).backward()
        norm = nn.utils.clip_grad_norm_(twin.parameters(), 0.1)
        peer.step()
    assert_same(model, twin)
    assert opt.stats().grad_norm == pytest.approx(norm.item(), rel=1e-5)


def test_zero_grad_as_an_option_reaches_every_gradient(in_place):
    model = new_model()
    model[0].weight.data = model[0].weight.data.T.contiguous().T
    train(model, talweg.torch.SGD(model.parameters(), zero_grad=True, in_place=in_place), [0])
    assert not any(p.grad.any() for p in model.parameters())


@pytest.mark.parametrize("unscale_first", [False, True])
def test_zero_grad_as_an_option_goes_on_after_an_overflow_under_grad_scaler(unscale_first):
    def scenario(model, kind):
        ours = kind is talweg.torch.SGD
        opt = kind(model.parameters(), lr=0.1, **({"zero_grad": True} if ours else {}))
        scaler = torch.amp.GradScaler("cpu")
        for step in range(4):
            scaler.scale(loss_of(model, step) * (torch.inf if step == 1 else 1)).backward()
            if unscale_first:
                scaler.unscale_(opt)
            scaler.step(opt)
            scaler.update()
            if not ours:
                opt.zero_grad()
        assert scaler.get_scale() == 2**15

    assert_alike(scenario, "SGD")


@pytest.mark.parametrize(
    ("name", "key", "values"),
    [
        ("SGD", "momentum", [0.9, 0.9, 0, 0, 0.9, 0.9]),
        ("SGD", "momentum", [0, 0, 0.9, 0.9, 0.5, 0.9]),
        pytest.param("RMSprop", "momentum", [0.9, 0.9, 0, 0, 0.9], marks=pytest.mark.exhaustive),
        pytest.param(
            "RMSprop", "centered", [True, False, False, True], marks=pytest.mark.exhaustive
        ),
        pytest.param("Adam", "amsgrad", [True, False, False, True], marks=pytest.mark.exhaustive),
    ],
)
def test_state_rests_while_its_option_is_off(name, key, values):
    def scenario(model, kind):
        more = {"SGD": {"lr": 0.1, "dampening": 0.5}, "Adam": {"betas": (0.9, 0.1)}}
        opt = kind(model.parameters(), **more.get(name, {}))
        for step, value in enumerate(values):
            opt.param_groups[0][key] = value
            opt.zero_grad()
            loss_of(model, step).backward()
            if step == 2:
                model[0].bias.grad = None
            opt.step()

    assert_alike(scenario, name)


def one_step_down(group, **options):
    weight = nn.Parameter(torch.zeros(1))
    weight.grad = torch.ones(1)
    talweg.torch.SGD([{"params": weight, **group}], lr=1, **options).step()
    return -weight.item()


@pytest.mark.filterwarnings("error")
def test_a_groups_key_is_our_option_only_where_the_user_says_so():
    with pytest.warns(UserWarning, match='"warmup_steps" .* your own') as caught:
        assert one_step_down({"warmup_steps": 100}) == 1
    assert len(caught) == 1
    assert one_step_down({"warmup_steps": 100, "schedule": print, "talweg": []}) == 1
    assert one_step_down({"warmup_steps": 4, "talweg": ["warmup_steps"]}) == 0.25
    assert one_step_down({"warmup_steps": 4}, warmup_steps=None) == 0.25
    with pytest.raises(talweg.InvalidError, match="list the keys"):
        one_step_down({"talweg": ["warm_up"]})


def test_autograd_notices_a_step_before_the_backward_pass():
    model = new_model()
    opt = talweg.torch.SGD(model.parameters())
    train(model, opt, [0])
    loss = loss_of(model, 1)
    opt.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_held_back_elements_warn_with_the_parameters_name():
    model = new_model()
    model[2].bias.grad = torch.tensor([0, torch.nan, 0])
    with pytest.warns(talweg.HeldBackWarning, match='"2.bias"') as caught:
        talweg.torch.SGD(model.named_parameters()).step()
    assert caught[0].filename == __file__
    assert_same(model, new_model(), tolerance=0)


def test_a_step_that_clip_norm_skips_warns_and_off_is_accepted():
    model = new_model()
    model[2].bias.grad = torch.tensor([0, torch.nan, 0])
    with pytest.warns(RuntimeWarning, match='"2.bias"'):
        talweg.torch.SGD(model.named_parameters(), clip_norm=1).step()
    with pytest.raises(talweg.InvalidError, match="off"):
        talweg.torch.SGD(model.parameters(), clip_norm=0)
    tie_by_memory(tied := tied_model())
    train(tied, talweg.torch.SGD(tied.parameters(), clip_norm="off"), [0])


def test_cuda_tensors_are_refused_with_the_remedy():
    from torch._subclasses import FakeTensorMode

    with FakeTensorMode():
        on_gpu = torch.zeros(3, device="cuda")
    with pytest.raises(talweg.InvalidError, match=r"is on cuda.*give offload=True"):
        talweg.torch.AdamW([on_gpu])


@pytest.mark.parametrize(
    ("options", "raised", "words"),
    [
        ({"lr": -1}, ValueError, "lr cannot be"),
        ({"betas": (0.9, 1)}, ValueError, "beta2 cannot be"),
        ({"betas": 0.9}, ValueError, r"give \(beta1, beta2\)"),
        ({"schedule": "cosine"}, ValueError, "total_steps"),
        ({"lr": torch.ones(2)}, ValueError, "give one number"),
        ({"clipnorm": 1}, TypeError, "clipnorm"),
    ],
)
def test_mistaken_options_are_refused_at_once(options, raised, words):
    with pytest.raises(raised, match=words):
        talweg.torch.AdamW(new_model().parameters(), **options)


def test_a_bad_argument_is_refused_before_the_parameters_are_looked_at():
    with pytest.raises(ValueError, match="lr cannot be"):
        talweg.torch.AdamW(None, lr=-1)


@pytest.mark.parametrize("module", [torch.optim, talweg.torch])
def test_arguments_that_would_not_do_what_they_say_are_refused(module):
    with pytest.raises(TypeError):
        module.AdamW(new_model().parameters(), weight_decay=None)
    with pytest.raises(ValueError, match="momentum"):
        module.SGD(new_model().parameters(), nesterov=True)


def test_none_is_no_decay_where_that_is_the_default():
    for name in ("Adam", "Rprop"):
        assert getattr(talweg.torch, name)(new_model().parameters(), weight_decay=None).stats()


@pytest.mark.parametrize("options", [{}, {"clip_norm": 2.0}])
@pytest.mark.parametrize("keys", [{}, {"rule": "sgd"}])
def test_a_late_group_gets_the_clip_norm_that_a_load_brought(options, keys):
    first, late = (torch.nn.Parameter(torch.zeros(1)) for _ in range(2))
    opt = talweg.torch.SGD([first], lr=1.0, **options)
    opt.load_state_dict(talweg.torch.SGD([first], lr=1.0, clip_norm=1.0).state_dict())
    opt.add_param_group({"params": [late], **keys})
    first.grad, late.grad = torch.tensor([3.0]), torch.tensor([4.0])
    opt.step()
    assert [first.item(), late.item()] == pytest.approx([-0.6, -0.8])


def test_a_refused_group_is_not_added():
    def scenario(model, kind):
        opt = kind(model[0].parameters(), lr=0.01)
        mistakes = {
            "lr cannot be": {"params": model[2].weight, "lr": -1},
            "every group the same": {
                "params": model[2].weight,
                "clip_norm": 1,
                "talweg": ["clip_norm"],
            },
            "rules: sgd": {"params": model[2].weight, "rule": "moun"},
        }
        for words, group in mistakes.items() if kind is talweg.torch.AdamW else ():
            with pytest.raises(ValueError, match=words):
                opt.add_param_group(group)
        train(model, opt, range(2))

    assert_alike(scenario)


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_dataloader_workers_fork_after_the_device_is_open():
    class Steps(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            optimizers.clear()  # the worker's copy is collected there
            return index

    model = new_model()
    optimizers = [talweg.torch.AdamW(model.parameters()), talweg.torch.AdamW(model.parameters())]
    loader = torch.utils.data.DataLoader(
        Steps(), None, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    for _ in range(2):
        train(model, optimizers[0], loader)
    assert optimizers[0].stats().step == 8


def test_the_tutorial_prints_what_it_shows(follow_tutorial):
    follow_tutorial("pytorch.md")
