"""State in bf16, q8 and q4 stays that small in a state_dict, and still reads as its values."""

import copy
import io
import tracemalloc

import pytest
import torch
from torch import nn
from twins import assert_same, new_model, through_a_file, train

import talweg.torch

BYTES = {"bf16": 4, "q8": 2.25, "q4": 1.25}  # of AdamW's two moments
FORMATS = ["q4", *(pytest.param(each, marks=pytest.mark.exhaustive) for each in ("q8", "bf16"))]


def trained(state_dtype="q4"):
    model = new_model()
    train(model, opt := talweg.torch.AdamW(model.parameters(), state_dtype=state_dtype), range(3))
    return model, opt


def stepped(values, **options):
    param = nn.Parameter(values)
    param.grad = values.detach().clone()
    opt = talweg.torch.AdamW([param], **options)
    opt.step()
    return param, opt


def assert_equal(first, second):
    torch.testing.assert_close(first["state"], second["state"], rtol=0, atol=0)


@pytest.mark.parametrize("state_dtype", FORMATS)
def test_a_resumed_run_has_the_same_bits(state_dtype):
    model, opt = trained(state_dtype)
    twin = copy.deepcopy(model)
    resumed = talweg.torch.AdamW(twin.parameters())
    resumed.load_state_dict(through_a_file(opt.state_dict()))
    train(model, opt, range(3))
    train(twin, resumed, range(3))
    assert_same(model, twin, tolerance=0)
    assert_equal(opt.state_dict(), resumed.state_dict())


@pytest.mark.parametrize("state_dtype", FORMATS)
def test_the_file_and_the_peak_are_narrow(state_dtype):
    """tracemalloc sees NumPy's arrays, which is where state is read and decoded to."""
    size, file = 1 << 18, io.BytesIO()
    param, opt = stepped(torch.randn(size), state_dtype=state_dtype)
    assert opt.state[param]["exp_avg"].abs().max() > 0  # looking leaves it narrow
    opt.step()
    tracemalloc.start()
    try:
        torch.save(opt.state_dict(), file)
        saving = tracemalloc.get_traced_memory()[1] - file.getbuffer().nbytes
        saved = through_a_file(opt.state_dict())
        before = tracemalloc.reset_peak() or tracemalloc.get_traced_memory()[0]
        opt.load_state_dict(saved)
        loading = tracemalloc.get_traced_memory()[1] - before
    finally:
        tracemalloc.stop()
    assert file.tell() / size == pytest.approx(BYTES[state_dtype], abs=0.02)
    assert saving / size < BYTES[state_dtype] + 1
    assert loading / size < 1


@pytest.mark.parametrize("shaped", ["channels_last", "complex"])
def test_the_values_are_those_of_fp32_to_the_formats_precision(shaped):
    values = torch.linspace(1, 2, 120).view(2, 3, 4, 5).to(memory_format=torch.channels_last)
    values = values if shaped == "channels_last" else values * (1 + 1.5j)
    saved = through_a_file(stepped(values.clone(), state_dtype="q4")[1].state_dict())
    torch.testing.assert_close(saved["state"][0]["exp_avg"], 0.1 * values, rtol=0.5, atol=0)
    assert talweg.torch.widen(saved)["state"][0]["exp_avg"].stride() == values.stride()
    for target in (values.clone(), values.contiguous()):
        opt = talweg.torch.AdamW([nn.Parameter(target)])
        opt.load_state_dict(saved)
        assert_equal(opt.state_dict(), saved)


def test_it_loads_into_the_format_that_the_optimizer_was_given():
    model, opt = trained()
    wide = talweg.torch.AdamW(model.parameters(), state_dtype="f32")
    wide.load_state_dict(opt.state_dict())
    assert type(wide.state[model[0].bias]["exp_avg"]) is torch.Tensor
    assert_equal(wide.state_dict(), opt.state_dict())
    expected = opt.state_dict()
    opt.load_state_dict(wide.state_dict())
    assert "q4" in repr(opt.state[model[0].bias]["exp_avg"])
    assert_equal(opt.state_dict(), expected)


def test_torch_optim_takes_it_widened_or_not():
    model, opt = trained()
    twins = []
    for saved in (opt.state_dict(), talweg.torch.widen(opt.state_dict())):
        twins.append(twin := copy.deepcopy(model))
        theirs = torch.optim.AdamW(twin.parameters())
        theirs.load_state_dict(through_a_file(saved))
        assert type(theirs.state[twin[0].bias]["exp_avg"]) is torch.Tensor
        train(twin, theirs, [3])
    torch.save(saved, file := io.BytesIO())
    assert b"talweg.torch" not in file.getvalue()
    train(model, opt, [3])
    for twin in twins:
        assert_same(model, twin)


def test_edits_reach_the_step_and_a_held_tensor_follows_it():
    param, opt = stepped(torch.ones(32), state_dtype="q4", betas=(0.5, 0.5))
    saved, moment = opt.state_dict(), opt.state[param]["exp_avg"]
    opt.step()
    assert moment.tolist() == [0.75] * 32
    moment[:16] = 0
    opt.state[param]["exp_avg_sq"].data.mul_(4)
    with torch.inference_mode():
        opt.step()
    assert moment[:16].tolist() == [0.5] * 16
    assert opt.state[param]["exp_avg_sq"].numpy().tolist() == [2] * 32
    assert saved["state"][0]["exp_avg"].tolist() == [0.5] * 32


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_a_scalar_or_an_empty_tensor(shape, dtype):
    _, opt = stepped(torch.ones(shape, dtype=dtype), state_dtype="q4", betas=(0.5, 0.5))
    opt.load_state_dict(through_a_file(opt.state_dict()))
    assert opt.state_dict()["state"][0]["exp_avg"].equal(torch.full(shape, 0.5, dtype=dtype))


def test_it_can_go_to_shared_memory():
    entry = stepped(torch.ones(2), state_dtype="q4", betas=(0.5, 0.75))[1].state_dict()["state"][0]
    assert entry["exp_avg_sq"].share_memory_().tolist() == [0.25, 0.25]


def test_codes_that_are_cut_short_are_refused():
    param, opt = stepped(torch.ones(32), state_dtype="q4")
    saved = opt.state_dict()
    rebuild, (*first, codes, side) = saved["state"][0]["exp_avg"].__reduce_ex__(2)
    with pytest.raises(talweg.InvalidError, match="cannot be 3 bytes"):
        entry = {**saved["state"][0], "exp_avg": rebuild(*first, codes[:3], side)}
        opt.load_state_dict({**saved, "state": {0: entry}})
    assert opt.state[param]["exp_avg"].all()
