"""talweg.Optimizer keeps no state that nothing uses."""

import os
import sys
from pathlib import Path

import numpy as np
import pyopencl.array as cla
import pytest

import talweg

SIZE = 64
ROLE = 4 * SIZE


def test_a_frozen_array_has_no_state_until_it_is_thawed(place):
    w, b, c = (place.array([0] * SIZE) for _ in range(3))
    opt = talweg.Optimizer("sgd lr=1 momentum=0.5", {"w": w, "b": b}, frozen="w", **place.options)
    opt.add_group("later", {"c": c}, frozen=["c"])
    ones = [place.array([1] * SIZE) for _ in range(3)]
    opt.step(ones)
    assert (opt.memory("momentum_buffer"), opt.roles("w")) == (ROLE, ["param"])
    opt.freeze("w", False)
    opt.step(ones)
    assert opt.memory("momentum_buffer") == 2 * ROLE
    assert [place.values(array)[0] for array in (w, b, c)] == [-1, -2.5, 0]
    with pytest.raises(talweg.InvalidError, match='"x" is to be frozen'):
        opt.add_group("wrong", {"d": place.array([0])}, frozen=["x"])
    with pytest.raises(TypeError, match="cannot be 3; give text"):
        opt.add_group(3, {"d": place.array([0])})
    opt.add_group("none", {"d": place.array([0])}, frozen=None)


def test_a_numpy_array_can_name_what_is_frozen():
    arrays = [np.zeros(SIZE, np.float32) for _ in range(2)]
    talweg.Optimizer("sgd lr=1", arrays, frozen=np.array([0])).step([np.ones(SIZE)] * 2)
    assert [array[0] for array in arrays] == [0, -1]


def test_buffers_are_saved_and_loaded_but_not_trained(place, tmp_path):
    def build(value):
        w, mean = place.array([[0] * 8] * 8), place.array([value] * SIZE)
        opt = talweg.Optimizer("muon ema=0.5", {"w": w}, **place.options)
        opt.add_buffers({"mean": mean})
        return opt, mean

    opt, _ = build(3)
    opt.step([place.array([[1] * 8] * 8)])
    assert (opt.memory("average"), opt.roles("mean")) == (ROLE, ["param"])
    with pytest.raises(talweg.InvalidError, match="takes no gradient"):
        opt.step({"mean": place.array([1] * SIZE)})
    opt.save(tmp_path / "run")
    resumed, mean = build(0)
    resumed.load(tmp_path / "run")
    assert place.values(mean) == [3] * SIZE


def test_an_average_that_is_off_can_be_freed(place):
    w = place.array([0] * SIZE)
    opt = talweg.Optimizer("sgd lr=1 ema=0.5", w, **place.options)
    opt.add_buffers({"mean": place.array([0])})
    with pytest.raises(talweg.InvalidError, match="still uses"):
        opt.free_role("average")
    opt.set("default", ema="off")
    assert opt.memory("average") == ROLE
    opt.free_role("average")
    opt.step(place.array([1] * SIZE))
    assert (opt.memory("average"), place.values(w)[0]) == (0, -1)


def test_wider_gradients_bring_back_no_state():
    w, b, mean = (np.zeros(SIZE, np.float16) for _ in range(3))
    opt = talweg.Optimizer("sgd lr=1 momentum=0.5", {"w": w, "b": b}, frozen="b")
    opt.add_buffers({"mean": mean})
    opt.step([np.ones(SIZE, np.float16), None])
    opt.free_role("master")
    opt.step([np.ones(SIZE, np.float32), None])
    assert (opt.memory("master"), opt.memory("momentum_buffer"), w[0]) == (0, ROLE, -2.5)


def test_rows_can_be_chosen_on_the_device(queue):
    def put(values, dtype=np.float32):
        return cla.to_device(queue, np.array(values, dtype))

    opt = talweg.Optimizer("sgd lr=1 momentum=0.5", put([0, 0]))
    opt.step(put([2, 4]))
    with pytest.raises(talweg.InvalidError, match="int32"):
        opt.select_rows(put([0, 1], np.int64), put([0, 0]))
    with pytest.raises(talweg.InvalidError, match="has 2 rows"):
        opt.select_rows(put([0, 2], np.int32), put([0, 0]))
    opt.select_rows(put([9, 1, talweg.NEW_ROW, 0], np.int32)[1:], put([0, 0, 0]))
    assert opt.read(0, "momentum_buffer").tolist() == [4, 0, 2]


def test_export_takes_an_infinite_buffer_and_raises_for_an_infinite_weight(tmp_path):
    weights, mask = np.ones(2, np.float32), np.float32([0, -np.inf])
    with talweg.Optimizer("sgd", {"w": weights}) as opt:
        opt.add_buffers({"mask": mask})
        opt.export(tmp_path / "good.safetensors")
        mask[:] = 1
        opt.load_weights(tmp_path / "good.safetensors")
        assert mask.tolist() == [0, -np.inf]
        weights[0] = np.inf
        with pytest.raises(talweg.InvalidError, match="NaN or infinite"):
            opt.export(tmp_path / "bad.safetensors")


@pytest.mark.skipif("OPENCL_LAYERS" in os.environ, reason="the stand-in card maps a copy")
def test_large_state_on_a_cpu_asks_for_huge_pages(run_script):
    device = talweg.Device()
    has_pages = Path("/sys/kernel/mm/transparent_hugepage").exists()
    if not (has_pages and device.name.startswith(("pthread-", "cpu-"))):
        pytest.skip("needs PoCL, and Linux's transparent huge pages")
    script = r"""
        import re, numpy as np, talweg
        def show_advised():
            smaps = open("/proc/self/smaps").read()
            mappings = re.findall(r"^Size: *(\d+).*?^VmFlags:([^\n]*)", smaps, re.M | re.S)
            print(sum(1024 * int(kb) for kb, flags in mappings if "hg" in flags.split()))
        w = np.zeros(2**24, np.float32)
        show_advised()
        with talweg.Optimizer("adamw", w):
            show_advised()
        """
    before, after = map(int, run_script(script))
    assert after - before >= 2 * 4 * 2**24


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_state_past_the_limit_of_the_address_space_is_refused(run_script):
    """There is room for one of AdamW's two moments. The refusal gives that back."""
    printed = run_script("""
        import resource
        from pathlib import Path

        import numpy as np
        import talweg

        small, large = np.zeros(4, np.float32), np.ones(1 << 26, np.float32)
        opt = talweg.Optimizer("adamw lr=0.5", small, device="cpu")
        opt.step(np.ones(4, np.float32))
        taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (taken + large.nbytes * 3 // 2, -1))
        try:
            talweg.Optimizer("adamw", large, device="cpu")
        except talweg.NoMemoryError:
            print("refused")
        opt.step(np.ones(4, np.float32))
        print(round(small[0], 2), np.ones_like(large).min(), large.min(), large.max())
    """)
    assert printed == ["refused", "-1.0", "1.0", "1.0", "1.0"]
