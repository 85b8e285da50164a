"""offload=True, on the devices that OFFLOAD_DEVICES names. test_torch_offload.py runs these."""

import copy
import os
from functools import partial

import pytest
import torch
import torch._lazy.ts_backend
from torch import nn
from twins import CLASSES, assert_same, new_model, through_a_file

import talweg.torch
from talweg.torch import _placement

DEVICES = os.environ.get("OFFLOAD_DEVICES", "toy lazy").split()
if "lazy" in DEVICES:
    torch._lazy.ts_backend.init()
if "toy" in DEVICES and hasattr(torch._C, "_acc"):  # older versions take no device in Python
    import toy_device
elif "toy" in DEVICES:
    DEVICES.remove("toy")

slow = partial(pytest.param, marks=pytest.mark.exhaustive)


OPENCL = talweg.Device("host")


@pytest.fixture(autouse=True)
def card_by_choice(monkeypatch):
    """Where the only OpenCL device is a card, each optimizer would have to name it."""
    if not OPENCL.shares_memory:
        monkeypatch.setattr("talweg.torch._optimizer._open", lambda choice, offload: OPENCL)


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def meter():
    if "toy" not in DEVICES:
        pytest.skip("only the toy device keeps count")
    return toy_device.meter


def on_host(model):
    return nn.ParameterList(param.detach().cpu().clone() for param in model.parameters())


def loss_of(model, step):
    values = torch.randn(8, 5, generator=torch.Generator().manual_seed(step))
    for layer in model:
        values = layer(values.to(next(layer.parameters(), values).device))
    return (values - 1).square().mean()


def train(model, opt, steps, before_step=lambda: None):
    for step in steps:
        opt.zero_grad()
        loss_of(model, step).backward()
        before_step()
        opt.step()
        if "lazy" in DEVICES:
            torch._lazy.mark_step()


def feed(model, opt, steps):
    """Steps with gradients that have the same bits on every device."""
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for param in model.parameters():
            param.grad = torch.randn(param.shape, generator=generator).to(param)
        opt.step()


def test_without_the_keyword_a_tensor_is_refused_whenever_it_comes(device):
    refused = partial(pytest.raises, talweg.InvalidError, match=f"is on {device}.*offload=True")
    with refused():
        talweg.torch.SGD(new_model().to(device).parameters())
    model = new_model()
    opt = talweg.torch.SGD(model.parameters())
    feed(model, opt, [0])
    with refused():
        opt.add_param_group({"params": new_model().to(device).parameters()})
    opt.param_groups[0]["params"] = list(model.to(device).parameters())
    with refused():
        feed(model, opt, [1])


def test_a_run_follows_pytorch_through_a_checkpoint_and_pytorchs_own_state(device):
    ours = partial(talweg.torch.AdamW, offload=True)
    model, twin = new_model().to(device), new_model().to(device)
    train(twin, torch.optim.AdamW(twin.parameters(), lr=0.01), range(8))

    opt = ours(model.parameters(), lr=0.01)
    train(model, opt, range(2))
    weights = {name: values.cpu() for name, values in model.state_dict().items()}
    weights, saved = through_a_file((weights, opt.state_dict()))
    train(model, opt, [99])
    opt.load_state_dict(saved)
    model.load_state_dict(weights)
    train(model, opt, range(2, 4))
    for kind, steps in ((torch.optim.AdamW, range(4, 6)), (ours, range(6, 8))):
        saved, opt = opt.state_dict(), kind(model.parameters())
        opt.load_state_dict(saved)
        train(model, opt, steps)
    assert_same(on_host(model), on_host(twin))
    assert all(value.is_cpu for entry in opt.state.values() for value in entry.values())


def test_clipping_spans_a_model_that_is_partly_on_the_host(device, in_place):
    model, twin = new_model(), new_model()
    model[2].to(device)
    opt = talweg.torch.SGD(model.parameters(), 0.5, clip_norm=0.1, offload=True, in_place=in_place)
    train(model, opt, range(3))
    clip = partial(nn.utils.clip_grad_norm_, list(twin.parameters()), 0.1)
    train(twin, torch.optim.SGD(twin.parameters(), 0.5), range(3), clip)
    assert_same(on_host(model), twin)


@pytest.mark.parametrize("clears", [False, True])
def test_grad_scaler_skips_an_overflow(device, clears):
    if device == "lazy" and not clears:
        pytest.skip("GradScaler.unscale_ leaves lazy's gradients as they are, for any optimizer")
    model, twin = new_model().to(device), new_model()
    opt = talweg.torch.SGD(model.parameters(), lr=0.1, zero_grad=clears, offload=True)
    scaler = torch.amp.GradScaler(device)
    for step in range(3):
        factor = torch.tensor([torch.inf if step == 1 else 1.0]).to(device)
        scaler.scale(loss_of(model, step) * factor).backward()
        scaler.step(opt)
        scaler.update()
        if not clears:
            opt.zero_grad()
    train(twin, torch.optim.SGD(twin.parameters(), lr=0.1), [0, 2])
    assert_same(on_host(model), twin)
    assert scaler.get_scale() == 2**15


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("AdamW", torch.bfloat16, {}),
        ("AdamW", torch.float32, {"state_dtype": "q8"}),
        ("SGD", torch.float32, {"mean": True}),
        ("ScheduleFreeAdamW", torch.float32, {}),
        slow("AdamW", torch.float16, {"ema": 0.5, "loss_scale": "dynamic", "initial_scale": 2}),
        *(slow(name, torch.float32, {}) for name in CLASSES if name != "SparseAdam"),
    ],
)
def test_a_run_has_the_bits_that_it_has_on_the_host(device, name, dtype, options):
    def run(place):
        model = new_model(bias=False).to(place, dtype)
        kind = partial(getattr(talweg.torch, name), lr=0.01, offload=place != "cpu", **options)
        opt = kind(model.parameters())
        feed(model, opt, range(2))
        held = opt.state[model[0].weight]
        model[0].weight.data.clamp_(max=0.1)
        feed(model, opt, [2])
        opt.eval()
        average = on_host(model)
        saved, opt = through_a_file(opt.state_dict()), kind(model.parameters())
        opt.load_state_dict(saved)
        model[2].weight.data.fill_(0.5)
        opt.train()
        feed(model, opt, range(3, 5))
        return [*average, *on_host(model)], held, opt.state_dict()["state"]

    torch.testing.assert_close(run(device), run("cpu"), rtol=0, atol=0)


@pytest.mark.parametrize(
    "write",
    [
        lambda weight: weight.detach().fill_(5),
        lambda weight: weight.data.fill_(5),
        lambda weight: setattr(weight, "data", torch.full_like(weight, 5)),
    ],
    ids=["in_place", "through_data", "new_data"],
)
def test_weights_that_are_changed_on_the_device_hold(device, write):
    weight = nn.Parameter(torch.zeros(3).to(device))
    weight.grad = torch.ones(3).to(device)
    opt = talweg.torch.SGD([weight], lr=1, offload=True)
    with torch.inference_mode(device != "lazy"):  # which has no such mode
        opt.step()
    write(weight)
    opt.step()
    assert weight.cpu().tolist() == [4, 4, 4]


def test_parameters_on_the_same_memory_take_a_step_each(meter):
    memory = torch.zeros(6).to("toy")
    params = [nn.Parameter(view) for view in (memory[:3], memory[2:4], memory[4:])]
    for param in params:
        param.grad = torch.ones_like(param)
    talweg.torch.SGD(params, lr=1, offload=True).step()
    assert memory.cpu().tolist() == [-1, -1, -2, -1, -1, -1]


def test_a_model_may_move_and_an_optimizer_be_copied(meter, monkeypatch):
    # Then to() keeps the Parameter objects, as it does by itself between the CPU and a card.
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    model, twin = new_model(), new_model()
    opt = talweg.torch.AdamW(model.parameters(), offload=True)
    for step, place in enumerate(["cpu", "toy", "toy", "cpu"]):
        model, opt = copy.deepcopy((model, opt)) if step == 2 else (model, opt)
        train(model.to(place), opt, [step])
    train(twin, torch.optim.AdamW(twin.parameters()), range(4))
    assert_same(model, twin)


def test_state_stays_on_the_host_whatever_the_default_device(meter):
    model = new_model().to("toy")
    opt = talweg.torch.NAG(model.parameters(), lr=0.1, offload=True)
    train(model, opt, [0])
    meter.reset()
    with torch.device("toy"):
        opt.step()
        opt.eval()
        opt.load_state_dict(opt.state_dict())
        opt.train()
        talweg.torch.Adagrad(model.parameters(), offload=True).state_dict()
    assert meter.allocated == 0


def test_a_step_in_the_backward_pass_has_the_bits_of_an_ordinary_one(meter):
    def run(in_backward):
        model = new_model().to("toy")
        opt = talweg.torch.AdamW(model.parameters(), offload=True, in_backward=in_backward)
        for _ in range(3):
            opt.zero_grad()
            sum((param * param).sum() for param in model.parameters()).backward()
            opt.step()
        return on_host(model)

    assert_same(run(True), run(False), tolerance=0)


def test_a_step_moves_three_copies_and_takes_none_of_the_devices_memory(meter):
    model = new_model()
    model[0].to("toy").bias.requires_grad_(False)
    opt = talweg.torch.AdamW(model.parameters(), offload=True)
    size = 19 * 5 * 4
    for step in range(2):
        train(model, opt, [step], meter.reset)
        assert (meter.down, meter.up, meter.allocated) == (2 * size, size, 0)


def test_a_card_that_copies_in_the_background_is_waited_for_once_each_way(meter, monkeypatch):
    pinned, waits, empty = [], [], torch.empty

    def pinning_empty(*args, pin_memory=False, **kwargs):
        tensor = empty(*args, **kwargs)
        pinned.extend([tensor.nbytes] * pin_memory)
        return tensor

    model, twin = new_model().to("toy"), new_model()
    opt = talweg.torch.AdamW(model.parameters(), offload=True)
    monkeypatch.setattr(_placement, "ASYNCHRONOUS", {"toy"})
    monkeypatch.setattr(torch, "empty", pinning_empty)
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda _: waits.append(toy_device.wait()))
    feed(model, opt, range(2))
    assert waits == [8, 4] * 2  # four tensors and their gradients come, and the tensors go back
    assert sum(pinned) == 2 * sum(param.nbytes for param in model.parameters())
    feed(twin, torch.optim.AdamW(twin.parameters()), range(2))
    assert_same(on_host(model), twin)


def test_a_sparse_gradient_for_a_dense_rule_is_filled_out_on_the_host(meter):
    table = nn.Parameter(torch.zeros(4, 1).to("toy"))
    parts = torch.tensor([[3, 1, 3]]).to("toy"), torch.ones(3, 1).to("toy")
    table.grad = torch.sparse_coo_tensor(*parts, table.shape, check_invariants=False)
    meter.reset()
    talweg.torch.SGD([table], lr=1, momentum=0.5, offload=True).step()
    assert meter.allocated == 0 and table.cpu().tolist() == [[0], [-1], [0], [-2]]


def test_a_strided_tensor_crosses_in_chunks(device, monkeypatch):
    limit = 8 if device == "toy" else 100  # lazy compiles each chunk
    monkeypatch.setattr(_placement, "CHUNK_BYTES", limit)
    start = torch.arange(60.0).view(1, 4, 3, 5).contiguous(memory_format=torch.channels_last)
    weight = nn.Parameter(start.to(device))
    weight.grad = (3 * start).to(device)
    opt = talweg.torch.SGD([weight], lr=1, momentum=0.5, offload=True)
    if device == "toy":
        toy_device.meter.reset()
    opt.step()
    if device == "toy":
        assert toy_device.meter.largest_copy <= limit and toy_device.meter.up == 240
    assert weight.cpu().equal(-2 * start)
    assert opt.state[weight]["momentum_buffer"].equal(3 * start)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("SparseAdam", torch.float32, {}),
        slow("Adagrad", torch.float32, {}),
        slow("SparseAdam", torch.float16, {}),
        slow("SparseAdam", torch.float32, {"in_place": False}),
    ],
)
def test_only_the_named_rows_of_a_table_cross(meter, name, dtype, options):
    def run(place):
        table = nn.Parameter(torch.linspace(1, 2, 300).view(100, 3).to(place, dtype))
        opt = getattr(talweg.torch, name)([table], lr=0.1, offload=True, **options)
        for rows in ([1, 4, 1], [7, 7, 4], [1, 9, 9]):
            table.data.mul_(2)
            parts = torch.tensor([rows]).to(place), torch.ones(3, 3).to(table)
            table.grad = torch.sparse_coo_tensor(*parts, table.shape, check_invariants=False)
            meter.reset()
            opt.step()
        return table, opt

    table, opt = run("toy")
    row, index = 3 * dtype.itemsize, 8
    assert (meter.down, meter.up) == (3 * (row + index) + 2 * row, 2 * (row + 2 * index))
    twin, peer = run("cpu")
    torch.testing.assert_close(
        (table.cpu(), opt.state[table]), (twin, peer.state[twin]), rtol=0, atol=0
    )
