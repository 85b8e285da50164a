"""The state has one owner: the kernel updates the very memory that optimizer.state shows."""

import ast
import copy
import ctypes
import itertools
import os
import signal
import sys
import threading
from collections import defaultdict
from pathlib import Path

import pytest
import torch
from torch import nn
from twins import assert_alike, assert_same, new_model, through_a_file, train

import talweg.torch
from talweg._engine import Engine


def test_the_state_is_a_plain_dict_of_plain_dicts_of_tensors():
    model = new_model()
    train(model, opt := talweg.torch.NAdam(model.parameters()), [0])
    assert type(opt.state) is defaultdict and set(map(type, opt.state.values())) == {dict}
    kinds = {type(value) for entry in opt.state.values() for value in entry.values()}
    assert kinds == {torch.Tensor}


@pytest.mark.parametrize(
    "read", [lambda opt, p: dict(opt.state[p]), lambda opt, _: opt.state_dict()]
)
def test_a_thread_that_reads_the_state_changes_nothing(read):
    def scenario(model, kind):
        opt, done, errors = kind(model.parameters()), threading.Event(), []
        train(model, opt, [0])

        def keep_reading():
            try:
                while not done.wait(1e-4):
                    read(opt, model[0].weight)
            except Exception as error:
                errors.append(error)

        reader = threading.Thread(target=keep_reading)
        reader.start()
        try:
            train(model, opt, range(1, 100))
        finally:
            done.set()
            reader.join()
        assert not errors and [entry["step"] for entry in opt.state.values()] == [100] * 4

    assert_alike(scenario)


@pytest.mark.parametrize("state_dtype", ["f32", pytest.param("q8", marks=pytest.mark.exhaustive)])
def test_a_save_and_a_step_raise_the_peak_by_under_a_tenth_of_the_state(run_script, state_dtype):
    grown, size = run_script(f"""
        import os, tempfile, torch, talweg.torch
        def kilobytes(field):
            return next(int(l.split()[1]) for l in open("/proc/self/status") if field in l)
        params = [torch.ones(1 << 21) for _ in range(8)]
        opt = talweg.torch.AdamW(params, state_dtype="{state_dtype}", device="cpu")
        for param in params:
            param.grad = torch.ones_like(param)
        with tempfile.NamedTemporaryFile() as file:
            torch.save(torch.ones(1), file.name)
            for _ in range(3):
                opt.step()
            open("/proc/self/clear_refs", "w").write("5")  # the peak starts again
            before = kilobytes("VmHWM")
            torch.save(opt.state_dict(), file.name)
            opt.step()
            print(kilobytes("VmHWM") - before, os.path.getsize(file.name) // 1024)
    """)
    assert int(grown) < int(size) / 10


def test_reading_holding_and_editing_the_state_copies_nothing(monkeypatch):
    def scenario(model, kind):
        train(model, opt := kind(model.parameters(), lr=0.01), range(2))
        held = [value for entry in opt.state.values() for value in entry.values()]
        addresses = [value.data_ptr() for value in held]
        for name in ("read", "write", "write_stored", "add_tensor"):
            monkeypatch.setattr(Engine, name, None)
        for step in range(3):
            opt.state[model[0].weight]["exp_avg"].mul_(-2)
            assert opt.state_dict()["state"][0]["exp_avg"].data_ptr() in addresses
            train(model, opt, [step])
        assert [value.data_ptr() for value in held] == addresses

    assert_alike(scenario)


def test_a_replaced_tensor_is_copied_in_once_and_the_old_one_keeps_its_values(monkeypatch):
    writes, write = [], Engine.write
    monkeypatch.setattr(Engine, "write", lambda *args: writes.append(args[2]) or write(*args))

    def scenario(model, kind):
        train(model, opt := kind(model.parameters(), lr=0.01), range(2))
        entry = opt.state[model[0].bias]
        old, new = entry["exp_avg"], torch.ones(19)
        entry["exp_avg"], values = new, old.clone()
        train(model, opt, range(3))
        assert old.equal(values) and entry["exp_avg"] is new
        new.neg_()
        train(model, opt, [3])

    assert_alike(scenario)
    assert writes == ["exp_avg"]


@pytest.mark.parametrize("options", [{}, {"state_dtype": "q4"}])
def test_a_view_of_a_state_dict_stays_as_it_was(options):
    model, twin = new_model(), new_model()
    train(model, opt := talweg.torch.AdamW(model.parameters(), **options), [0])
    view = opt.state_dict()["state"][0]["exp_avg"][1]
    values = view.tolist()
    train(model, opt, [1, 2])
    train(twin, talweg.torch.AdamW(twin.parameters(), **options), range(3))
    assert view.tolist() == values
    assert_same(model, twin, tolerance=0)


def test_a_view_of_narrow_state_follows_the_steps_and_takes_edits():
    param = nn.Parameter(torch.ones(2, 32))
    param.grad = torch.ones(2, 32)
    (opt := talweg.torch.AdamW([param], state_dtype="q4", betas=(0.5, 0.5))).step()
    row = opt.state[param]["exp_avg"][1]
    opt.step()
    assert row.tolist() == [0.75] * 32
    row.zero_()
    opt.step()
    assert row.tolist() == [0.5] * 32


@pytest.mark.parametrize("compiled", ["step", "model"])
def test_training_under_torch_compile(compiled):
    def scenario(model, kind):
        torch.compiler.reset()
        opt = kind(model.parameters(), lr=0.01)
        forward = torch.compile(model, backend="aot_eager") if compiled == "model" else model

        def step(inputs):
            opt.zero_grad()
            forward(inputs).square().mean().backward()
            opt.step()

        if compiled == "step" and kind is talweg.torch.AdamW:
            step = torch.compile(step, backend="aot_eager")
        for seed in range(4):
            step(torch.randn(8, 5, generator=torch.Generator().manual_seed(seed)))

    assert_alike(scenario)


def interrupt(call, at):
    """Presses Ctrl-C at that line of Talweg's, counted as they run. False if there are fewer."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_globals["__name__"].startswith("talweg"):
            return None
        if event == "line" and next(lines) == at:
            signal.raise_signal(signal.SIGINT)
        return trace

    # A job in the background starts with the signal ignored.
    before, handler = sys.gettrace(), signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
        signal.signal(signal.SIGINT, handler)
    return False


@pytest.mark.parametrize("call", ["eval", "train", "admitting", "steady"])
def test_a_call_that_is_interrupted_has_happened_or_has_not(call):
    def run(at):
        first, late = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.zeros(4)[::2])
        first.grad = torch.ones(2)
        opt = talweg.torch.SGD([first, late], lr=1, mean=True)
        for _ in range(3):
            late.grad = torch.ones(2) if call in ("eval", "train") else None
            opt.step()
        if call == "train":
            opt.eval()
        if call == "admitting":
            late.grad = torch.ones(2)
        was_cut = interrupt(getattr(opt, call, opt.step), at)
        opt.train()
        opt.step()
        steps = [int(opt.state[param].get("step", 0)) for param in (first, late)]
        assert [-first[0].item(), -late[0].item()] == steps
        opt.eval()
        assert first[0].item() == pytest.approx(-(steps[0] + 1) / 2)
        return was_cut, tuple(steps)

    outcomes, at, was_cut = set(), 0, True
    while was_cut:
        was_cut, steps = run(at)
        outcomes.add(steps)
        at += 1 + at // 25
    expected = {"admitting": {(4, 1), (5, 2)}, "steady": {(4, 0), (5, 0)}}
    assert outcomes == expected.get(call, {(4, 4)})


def test_an_average_that_was_turned_off_survives_a_load():
    model = new_model()
    train(model, opt := talweg.torch.SGD(model.parameters(), lr=0.1, ema=0.9), range(5))
    training = copy.deepcopy(model)
    opt.param_groups[0]["ema"] = "off"
    opt.eval()
    average = copy.deepcopy(model)
    opt.train()
    opt.load_state_dict(through_a_file(opt.state_dict()))
    opt.eval()
    assert_same(model, average, tolerance=0)
    assert not model[0].weight.equal(training[0].weight)


@pytest.mark.parametrize("key", ["master", "iterate", "swapped", "stash", "average"])
def test_the_users_own_key_may_have_a_name_that_other_runs_use(key):
    def scenario(model, kind):
        train(model, opt := kind(model.parameters()), [0])
        opt.state[model[0].bias][key] = torch.ones(19)
        train(model, opt, [1])
        opt.load_state_dict(through_a_file(opt.state_dict()))
        getattr(opt, "train", list)()
        train(model, opt, [2])
        assert opt.state[model[0].bias][key].tolist() == [1] * 19

    assert_alike(scenario)


def test_late_parameters_are_admitted_alone_and_share_a_few_launches(monkeypatch):
    added, add = [], Engine.add_tensor
    monkeypatch.setattr(Engine, "add_tensor", lambda *args: added.append(1) or add(*args))
    params = [nn.Parameter(torch.zeros(64)) for _ in range(100)]
    opt = talweg.torch.SGD(params, lr=1, momentum=1e-30)
    for param in params:
        param.grad = torch.ones(64)
        opt.step()
    assert [-param[0].item() for param in params] == list(range(100, 0, -1))
    assert len(added) == 100


@pytest.mark.skipif("OPENCL_LAYERS" in os.environ, reason="a card copies whole slabs back")
def test_state_that_is_deleted_gives_its_memory_back():
    kept, gone = nn.Parameter(torch.zeros(8)), nn.Parameter(torch.zeros(1 << 20))
    kept.grad, gone.grad = torch.ones(8), torch.ones(1 << 20)
    (opt := talweg.torch.AdamW([kept, gone])).step()
    address, pages = opt.state[gone]["exp_avg"].data_ptr(), ctypes.create_string_buffer(1)

    def is_resident():
        middle = ctypes.c_void_p((address + (1 << 20)) & -(1 << 16))
        return ctypes.CDLL(None).mincore(middle, 1, pages) == 0 and pages.raw[0] & 1

    assert is_resident()
    del opt.state[gone]
    gone.grad = None
    opt.step()
    assert not is_resident()


def test_new_dtypes_move_no_state():
    model = new_model()
    train(model, opt := talweg.torch.AdamW(model.parameters()), [0])
    moment = opt.state[model[0].bias]["exp_avg"]
    address = moment.data_ptr()
    for dtype in (torch.bfloat16, torch.float32):
        train(model.to(dtype), opt, [1])
        assert ("master" in opt.state[model[0].bias]) == (dtype != torch.float32)
    assert moment is opt.state[model[0].bias]["exp_avg"] and moment.data_ptr() == address


QHM = talweg.CustomRule(
    "qhm",
    """
    vec rule_update(vec w, vec g, State *s, Options o)
    {
        s->exp_avg = o.beta * s->exp_avg + o.one_minus_beta * g;
        return w - o.lr * (o.nu * s->exp_avg + (1 - o.nu) * g);
    }
    """,
    options=[talweg.CustomOption("beta", 0.5, "[0, 1)", "decay"), talweg.CustomOption("nu", 0.5)],
    slots=[talweg.Slot("exp_avg")],
    defaults="lr=0.1",
)


class Qhm(talweg.torch.Optimizer, rule=QHM):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda param: Qhm([param], 1.0, nu=0.25),
        lambda param: talweg.torch.SGD(
            [{"params": [param], "rule": "qhm", "lr": 1.0, "nu": 0.25}], rules=[QHM]
        ),
    ],
)
def test_a_rule_of_ones_own(make):
    param = nn.Parameter(torch.zeros(1))
    param.grad = torch.ones(1)
    (opt := make(param)).step()
    opt.load_state_dict(through_a_file(opt.state_dict()))
    twin, other = copy.deepcopy((param, opt))
    twin.grad = torch.ones(1)
    other.step()
    assert other.state[twin]["exp_avg"].item() == 0.75
    assert twin.item() == -(0.25 * (0.5 + 0.75) + 0.75 * 2)


def test_it_works_without_the_private_names_that_serve_only_speed(monkeypatch):
    def scenario(model, kind):
        train(model, opt := kind(model.parameters(), lr=0.01), range(3))
        model[0].weight.data = model[0].weight.data.t().contiguous().t()
        model[2].bias.requires_grad_(False)
        train(model, opt, range(3))

    talweg.torch.SGD(new_model().parameters())  # PyTorch itself imports the guards by then
    monkeypatch.setitem(sys.modules, "torch._C._dynamo.guards", None)
    assert_alike(scenario)


def test_a_process_can_fork_and_exit_while_its_first_optimizer_compiles(run_script, tmp_path):
    script = f"""
        import os, sys, threading, torch, talweg.torch
        print("torch._dynamo" in sys.modules)
        import torch._dynamo
        os.environ["POCL_CACHE_DIR"] = {str(tmp_path)!r}
        for _ in range(2):
            talweg.torch.SGD([torch.zeros(1)])
        print(threading.active_count() <= 2, flush=True)
        if os.fork() == 0:
            sys.exit(0)
        print(os.wait()[1])
    """
    assert run_script(script) == ["False", "True", "0"]


def test_pytorchs_private_names_lie_in_one_file():
    folder = Path(talweg.__file__).parent
    nodes = {path: list(ast.walk(ast.parse(path.read_text()))) for path in folder.rglob("*.py")}
    ours = {path.stem for path in nodes}
    for node in itertools.chain(*nodes.values()):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            ours.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            ours.add(getattr(node, "attr", getattr(node, "id", None)))
    ours |= {"_replace", "_fields"}  # of a NamedTuple

    def names_in(node):
        if isinstance(node, ast.ImportFrom) and not node.level:
            return [*node.module.split("."), *(each.name for each in node.names)]
        return [node.attr] if isinstance(node, ast.Attribute) else []

    def has_private_names(path):
        names = {name for node in nodes[path] for name in names_in(node)} - ours
        return any(name.startswith("_") and not name.endswith("__") for name in names)

    users = [path.name for path in (folder / "torch").glob("*.py") if has_private_names(path)]
    assert users == ["_private.py"]
