"""talweg.Optimizer on NumPy arrays."""

import cProfile
import pstats
import tempfile
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import talweg


def floats(*values):
    return np.array(values, np.float32)


def adamw_by_the_book(w, grads, lr, decay):
    w, m, v = w.astype(np.float64), 0, 0
    for t, g in enumerate(grads, 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        w = w * (1 - lr * decay) - lr * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return w, m


def test_adamw_follows_its_formula(in_place):
    random = np.random.default_rng(0)
    w, grads = random.normal(size=(5, 7)).astype(np.float32), random.normal(size=(6, 5, 7))
    expected, exp_avg = adamw_by_the_book(w, grads, 0.1, 0.2)
    opt = talweg.Optimizer("adamw lr=0.1", {"w": w}, weight_decay=0.2, in_place=in_place)
    for grad in grads:
        opt.step({"w": grad})
    assert_allclose(w, expected, atol=1e-6)
    assert_allclose(opt.read("w", "exp_avg"), exp_avg, atol=1e-6)
    assert opt.stats().step == 6
    assert opt.roles("w") == ["param", "exp_avg", "exp_avg_sq"]


def test_any_layout_is_updated_where_it_lies(in_place):
    table, odd = np.zeros((3, 4), np.float32), np.zeros(4 * 40 + 1, np.uint8)[1:].view(np.float32)
    params = [table[:, ::2], table[:, 1], np.zeros((3, 2), np.float32).T, odd]
    params += [np.zeros((), np.float32), np.zeros((0, 3), np.float32)]
    grads = [np.arange(p.size, dtype=np.float32).reshape(p.shape[::-1]).T + 1 for p in params]
    talweg.Optimizer("sgd lr=1", params, in_place=in_place).step(grads)
    for param, grad in zip(params, grads, strict=True):
        assert_array_equal(param, -grad)
    assert not table[:, 3].any()


def test_contiguous_arrays_are_not_copied():
    w, grad = np.zeros(2**20, np.float32), np.ones(2**20, np.float32)
    opt = talweg.Optimizer("sgd lr=1", w)
    tracemalloc.start()
    opt.step(grad)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < w.nbytes / 10 and (w == -1).all()


def test_groups_options_and_rests(in_place):
    a, b, c = floats(0), floats(0), floats(0)
    opt = talweg.Optimizer("sgd lr=1", [a, b], in_place=in_place)
    opt.add_group("slow", {"c": c}, lr=0.25)
    opt.step([floats(1), None, floats(1)])
    opt.set(lr=2, maximize=True)
    opt.set("slow", lr=8)
    opt.freeze(0)
    opt.step({0: floats(1), 1: floats(1), "c": floats(1)})
    assert (a, b, c) == (-1, 2, 7.75)
    assert (opt.get("lr", "slow"), opt.get("maximize"), opt.get("ema")) == (8, True, "off")
    assert opt.spec().startswith("sgd ")


def test_a_refused_group_is_not_added_in_part():
    opt = talweg.Optimizer("sgd", floats(0))
    with pytest.raises(talweg.InvalidError, match="bias"):
        opt.add_group("more", {"weight": np.eye(2, dtype=np.float32), "bias": floats(0)}, "muon")
    opt.add_group("more", {"weight": floats(0)})
    assert list(opt.params) == ["0", "weight"]


def test_zero_grad_reaches_the_callers_gradients(in_place):
    w, grads = [floats(0, 0), floats(0, 0)], [floats(1, 2), np.array([3.0, 4.0])]
    opt = talweg.Optimizer("sgd lr=1 zero_grad=true", w, in_place=in_place)
    opt.step(grads)
    assert_array_equal(w, [[-1, -2], [-3, -4]])
    assert not np.any(grads)
    with pytest.raises(talweg.InvalidError, match="cannot write"):
        opt.step([np.broadcast_to(floats(1), 2), None])


def test_half_precision_keeps_small_updates():
    w = np.ones(3, np.float16)
    opt = talweg.Optimizer("sgd", w, lr=2**-13)
    for _ in range(8):
        opt.step(np.ones(3))
    assert_array_equal(w, 1 - 2**-10)


@pytest.mark.parametrize("options", [{}, {"grad_dtype": "f32"}])
def test_a_small_gradient_of_half_precision_arrays_does_not_vanish(options):
    a, b = np.zeros(1, np.float16), np.zeros(1, np.float16)
    opt = talweg.Optimizer("sgd lr=1e8", a, **options)
    opt.add_group("more", b)
    opt.step([floats(1e-8), floats(1e-8)])
    assert (a, b) == (-1, -1)


def test_half_precision_gradients_are_not_converted():
    w = np.zeros(100_000, np.float16)
    opt, grad = talweg.Optimizer("sgd lr=1", w), np.ones_like(w)
    opt.step(grad)
    tracemalloc.start()
    opt.step(grad)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < grad.nbytes / 2
    assert_array_equal(w, -2)


def test_a_wider_gradient_in_mid_run_loses_nothing(in_place, tmp_path):
    def start(**options):
        arrays = [np.zeros(1, np.float16) for _ in range(3)]
        opt = talweg.Optimizer("sgd lr=1 momentum=0.5", arrays[:2], in_place=in_place, **options)
        opt.add_group("more", arrays[2], lr=1e8, momentum=0)
        return opt

    def run(**options):
        opt = start(**options)
        opt.step([np.ones(1, np.float16), np.ones(1, np.float16), None])
        opt.set("default", lr=0.3)
        opt.set(micro_batches=2)
        opt.freeze(1)
        opt.step([floats(1), None, None])
        opt.step([floats(1), floats(1), floats(2e-8)])
        opt.save(tmp_path / "run")
        resumed = start(**options)
        resumed.load(tmp_path / "run")
        resumed.step([floats(1), floats(1), floats(2e-8)])
        return [resumed.read(i, "master")[0] for i in range(3)], resumed.stats().step

    assert run() == run(grad_dtype="f32")
    assert_allclose(run()[0], [-1.9, -1, -2], rtol=1e-6)


def test_an_inherited_average_outlasts_a_wider_gradient():
    opt = talweg.Optimizer("sgd lr=1", np.zeros(1, np.float16))
    opt.set(mean=True)
    opt.add_group("more", np.zeros(1, np.float16))
    for dtype in (np.float16, np.float16, np.float32):
        opt.step([None, np.ones(1, dtype)])
    assert opt.read(1, "average") == pytest.approx(-2)


def test_options_from_before_the_first_wide_gradient_hold():
    a, b = np.zeros(1, np.float16), np.zeros(1, np.float16)
    opt = talweg.Optimizer("sgd", [a, b])
    opt.set(lr=2e8, micro_batches=2)
    opt.freeze(1)
    opt.step([floats(1e-8), floats(1e-8)])
    assert (a, b) == (-1, 0)


def test_a_wider_gradient_needs_no_file_and_moves_no_state(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")
    w = np.zeros(1, np.float16)
    opt = talweg.Optimizer("sgd lr=1 momentum=0.5", w)
    for dtype in (np.float16, np.float32):
        opt.step(np.ones(1, dtype))
    assert w == -2.5


def test_one_group_holds_several_dtypes(in_place):
    arrays = [np.ones(2, np.float16), np.ones(2, np.float32)]
    opt = talweg.Optimizer("sgd lr=1", arrays, in_place=in_place)
    opt.step([np.full(2, 2**-13, array.dtype) for array in arrays])
    assert (arrays[0][0], opt.read(0, "master")[0], arrays[1][0]) == (1, 1 - 2**-13, 1 - 2**-13)
    assert (opt.groups, opt.roles(1)) == (["default"], ["param"])


def test_a_removed_array_gives_up_its_state_its_name_and_its_group(in_place):
    a, b, c = (np.zeros(32, np.float32) for _ in range(3))
    opt = talweg.Optimizer("sgd lr=1 momentum=0.5", [a, b], in_place=in_place)
    opt.add_group("more", c)
    opt.step([np.ones(32)] * 3)
    with pytest.raises(talweg.InvalidError, match='no tensor "7"'):
        opt.remove([0, 7])
    opt.remove([0, 2])
    assert (opt.groups, opt.memory("momentum_buffer")) == (["default"], 4 * 32)
    opt.add_group("more", a)
    opt.step([np.ones(32)] * 2)
    assert (list(opt.params), a[0], b[0], c[0]) == (["1", "3"], -2, -2.5, -1)


def test_a_reset_array_starts_again_from_its_values(in_place):
    a, b = floats(0), floats(0)
    opt = talweg.Optimizer("sgd lr=1 momentum=0.5", {"a": a, "b": b}, in_place=in_place)
    opt.step([floats(1), floats(1)])
    opt.reset("a")
    opt.step([floats(1), floats(1)])
    assert (a, b) == (-2, -2.5)


def test_a_later_group_may_lie_between_the_elements_of_others_but_not_on_them():
    memory = np.zeros(12, np.float32)
    opt = talweg.Optimizer("sgd", {"even": memory[0:6:2], "end": memory[9:]})
    opt.add_group("between", {"odd": memory[1:8:2], "none": memory[4:4]})
    for at, owner in [(0, "even"), (4, "even"), (7, "odd"), (9, "end"), (11, "end")]:
        with pytest.raises(talweg.InvalidError, match=f'"{owner}" and "new" share memory'):
            opt.add_group("more", {"new": memory[at : at + 1]})
    opt.add_group("more", {"new": memory[6:9:2]})


def test_adding_a_group_costs_the_same_however_many_there_are():
    def calls_to_add_one_to(count):
        opt = talweg.Optimizer("sgd lr=1", floats(0))
        for i in range(count):
            opt.add_group(str(i), floats(0))
        with cProfile.Profile() as profile:
            opt.add_group("last", floats(0))
        opt.step([floats(1)] * (count + 2))
        assert_array_equal(list(opt.params.values()), -1)
        return pstats.Stats(profile).total_calls

    assert calls_to_add_one_to(200) < 1.1 * calls_to_add_one_to(20)


def test_an_array_that_has_shrunk_is_refused():
    w = np.zeros(64, np.float32)
    opt = talweg.Optimizer("sgd", w)
    w.resize(32, refcheck=False)
    with pytest.raises(talweg.InvalidError, match=r"shape \(64,\), and has changed"):
        opt.step(np.ones(32))


def test_sparse_rows_add_up():
    table = np.zeros((4, 2), np.float32)
    opt = talweg.Optimizer("sgd lr=1 sparse=true", table)
    opt.step(talweg.Rows([3, 0, 3], [[1, 2], [3, 4], [5, 6]]))
    assert_array_equal(table, [[-3, -4], [0, 0], [0, 0], [-6, -8]])
    with pytest.raises(talweg.InvalidError, match=r"integers in \[0, 4\)"):
        opt.step(talweg.Rows([2**32], [[1, 2]]))
    with pytest.raises(talweg.InvalidError, match=r"takes talweg\.Rows"):
        opt.step(table.copy())


def test_a_streamed_step_copies_only_the_rows_that_it_names(run_script):
    """All other rows are on pages that it would crash to touch."""
    script = """
        import ctypes, mmap, numpy as np, talweg
        table = np.frombuffer(mmap.mmap(-1, 100 * mmap.PAGESIZE), np.float32).reshape(100, -1)
        opt = talweg.Optimizer("sgd lr=1 sparse=true", table, in_place=False)
        others = table[1:99]
        print(ctypes.CDLL(None).mprotect(others.ctypes, ctypes.c_size_t(others.nbytes), 0))
        opt.step(talweg.Rows([0, 99, 0], np.ones_like(table[:3])))
        print(table[0].mean(), table[99].mean())
    """
    assert run_script(script) == ["0", "-2.0", "-1.0"]


def test_the_average_is_shown_and_put_back():
    w = floats(4)
    with talweg.Optimizer("sgd lr=1 mean=true", w) as opt:
        opt.step(floats(1))
        opt.step(floats(1))
        with opt.averaged():
            assert w == 2.5
            with pytest.raises(talweg.InvalidError, match="inside averaged"):
                opt.step(floats(1))
        assert w == 2
        with opt.averaged():
            opt.close()
    assert w == 2


def test_a_checkpoint_resumes_the_run(tmp_path, in_place):
    w, resumed, grad = floats(1, 2), floats(0, 0), floats(3, -1)
    first = talweg.Optimizer("adamw lr=0.1", w)
    first.step(grad)
    first.save(tmp_path / "run.safetensors")
    second = talweg.Optimizer("adamw lr=0.1", resumed, in_place=in_place)
    second.load(tmp_path / "run.safetensors")
    for opt in (first, second):
        opt.step(-grad)
    assert_array_equal(resumed, w)
    with pytest.raises(OSError, match="missing"):
        second.load(tmp_path / "missing")


def test_a_load_lists_what_it_changed(tmp_path):
    first = talweg.Optimizer("sgd lr=1", {"w": floats(0)})
    first.step(floats(1))
    first.save(tmp_path / "plain")
    first.set(lr=0.5)
    first.freeze("w")
    first.save(tmp_path / "changed")
    second = talweg.Optimizer("sgd lr=1", {"w": floats(0)})
    assert second.load(tmp_path / "plain") == []
    rate, frozen = second.load(tmp_path / "changed")
    assert "lr" in rate and "0.5" in rate and '"w"' in frozen


def test_an_export_holds_the_average_and_loads_as_weights(tmp_path, in_place):
    w = np.full((2, 3), 4, np.float32, order="F")
    opt = talweg.Optimizer("sgd lr=1 mean=true", {"w": w, "b": floats(1)}, in_place=in_place)
    opt.step({"w": np.ones((2, 3))})
    opt.step({"w": np.ones((2, 3))})
    opt.export(tmp_path / "model")
    assert_array_equal(w, 2)

    head = floats(9)
    other = talweg.Optimizer("sgd lr=1", {"w": w, "head": head}, in_place=in_place)
    with pytest.raises(talweg.BadFileError, match=r'"head".*partial=True'):
        other.load_weights(tmp_path / "model")
    assert other.load_weights(tmp_path / "model", partial=True) == (["head"], ["b"])
    other.step({"w": np.ones((2, 3))})
    assert (w == 1.5).all() and head == 9


def test_errors_name_the_methods_of_python(tmp_path):
    opt = talweg.Optimizer("sgd mean=true", {"w": floats(1)})
    run, weights = tmp_path / "talweg_save", tmp_path / "weights"
    opt.save(run)
    opt.export(weights)

    def save_the_average():
        with opt.averaged():
            opt.save(run)

    mistakes = {
        r"load_weights\(\)$": lambda: opt.load(weights),
        r"talweg_save: .* load_weights\(\)$": lambda: talweg.Optimizer("sgd", floats(1)).load(run),
        r"load_weights\(\)": lambda: talweg.Optimizer("lion", {"w": floats(1)}).load(run),
        "the file's shape$": lambda: talweg.Optimizer("sgd", {"w": floats(1, 2)}).load(run),
        r"add_group\(\)": lambda: opt.set("unknown", lr=1),
        r"with set\(\)$": lambda: opt.add_group("default", floats(1)),
        r"leave averaged\(\)": save_the_average,
    }
    for words, mistake in mistakes.items():
        with pytest.raises(talweg.Error, match=words) as caught:
            mistake()
        assert "talweg_" not in str(caught.value).replace(str(run), "")


W = floats(1, 2, 3)


@pytest.mark.parametrize(
    ("spec", "params", "options", "words"),
    [
        ("adamw beta_1=0.5", W, {}, 'use beta1 in place of "beta_1"'),
        ("sgd", W, {"lr": -1}, "lr cannot be"),
        ("sgd", W, {"lr": None}, 'lr cannot be "None"'),
        ("sgd", W, {"schedule": "constant lr=5"}, "give one number"),
        ("sgd\0 lr=5", W, {}, "NUL"),
        ("sgd", W.astype(np.float64), {}, "convert it to float32"),
        ("sgd", W.astype(">f4"), {}, "convert it to float32"),
        ("sgd", [], {}, "one or more arrays"),
        ("sgd", [], {}, "one or more arrays"),
        ("sgd", [[1.0, 2.0]], {}, "must be a NumPy array"),
        ("sgd", np.broadcast_to(W, 3), {}, "can be written to"),
        ("sgd", [W, W[::2]], {}, "share memory"),
    ],
)
def test_mistaken_optimizers_are_refused(spec, params, options, words):
    with pytest.raises(ValueError, match=words):
        talweg.Optimizer(spec, params, **options)


@pytest.mark.parametrize(
    ("grads", "words"),
    [
        ([W], "1 gradients for 2 arrays"),
        ([W, W[:2]], r"shape \(2,\), and needs \(3,\)"),
        ({"a": W, "c": W}, 'no tensor "c"'),
    ],
)
def test_a_refused_step_changes_nothing(grads, words):
    opt = talweg.Optimizer("sgd lr=1", {"a": W.copy(), "b": W.copy()})
    with pytest.raises(talweg.InvalidError, match=words):
        opt.step(grads)
    opt.step([W, W])
    assert not np.any(list(opt.params.values()))


def test_tensor_stats_follow_the_list_of_gradients():
    arrays = {"w": np.zeros(2, np.float32), "idle": np.ones(3, np.float32)}
    opt = talweg.Optimizer("sgd lr=0.5", arrays, monitor=True)
    opt.add_buffers({"count": np.ones(1, np.float32)})
    opt.step([np.float32([3, 4]), None])
    w, idle = opt.tensor_stats()
    assert w == talweg.TensorStats("w", grad_norm=5, weight_norm=2.5, update_norm=2.5)
    assert (idle.name, idle.grad_norm, idle.update_norm) == ("idle", 0, 0)


def test_a_ratio_reads_back_in_its_lowest_terms():
    opt = talweg.Optimizer("muon", np.zeros((12, 2), np.float32), split=(32, 8, 8), frozen=0)
    assert opt.get("split") == "4:1:1"
