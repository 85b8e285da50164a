"""The ctypes declarations against the headers, and the rule table as Python sees it."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import talweg
from talweg import _c
from talweg._engine import Engine

INCLUDE = Path(__file__).parents[2] / "include"


def test_structs_and_constants_are_those_of_the_headers(tmp_path):
    facts = {}
    for name, value in vars(_c).items():
        if isinstance(value, type) and issubclass(value, ctypes.Structure):
            struct = value.__name__
            facts[f"sizeof({struct})"] = ctypes.sizeof(value)
            for field, kind in value._fields_:
                facts[f"offsetof({struct}, {field})"] = getattr(value, field).offset
                facts[f"sizeof((({struct} *)0)->{field})"] = ctypes.sizeof(kind)
        elif name.isupper() and isinstance(value, int):
            facts[f"TALWEG_{name}"] = value
    lines = [f"#include <talweg/{header}.h>" for header in ("fit", "host", "shard", "solve")]
    lines += [f'_Static_assert({fact} == {value}, "{fact}");' for fact, value in facts.items()]
    (tmp_path / "facts.c").write_text("\n".join(lines))
    subprocess.run(["cc", "-fsyntax-only", f"-I{INCLUDE}", tmp_path / "facts.c"], check=True)
    assert len(facts) > 100


def kind_of(declaration):
    pointers = "cl_mem", "cl_command", "talweg_callback ", "talweg_address_of "
    if "*" in declaration or declaration.startswith(pointers):
        return ctypes.c_void_p
    kinds = {
        "void": None,
        "size_t": ctypes.c_size_t,
        "uint64_t": ctypes.c_uint64,
        "double": ctypes.c_double,
        "bool": ctypes.c_bool,
        "cl_uint": ctypes.c_uint,
        "talweg_view": _c.View,
    }
    return kinds.get(declaration.split()[0], ctypes.c_int)


def as_plain_pointer(kind):
    is_pointer = kind in (ctypes.c_char_p, _c.Callback) or hasattr(kind, "contents")
    return ctypes.c_void_p if is_pointer else kind


def test_functions_take_what_the_headers_say():
    headers = "".join(path.read_text() for path in INCLUDE.glob("talweg/*.h"))
    for name in [*_c.FALLIBLE, *_c.INFALLIBLE]:
        result, listed = re.search(rf"TALWEG_API ([\w *]+?)\b{name}\(([^)]*)\)", headers).groups()
        arguments = [kind_of(part.strip()) for part in listed.split(",") if part != "void"]
        function = getattr(_c.lib, name)
        assert list(map(as_plain_pointer, function.argtypes)) == arguments, name
        assert as_plain_pointer(function.restype) == kind_of(result), name
        assert (result.strip() == "talweg_status") == (name in _c.FALLIBLE), name


def test_the_rule_table_gives_typed_defaults():
    adamw = talweg.rules()["adamw"]
    defaults = {name: option.default for name, option in adamw.options.items()}
    expected = {"beta2": 0.999, "amsgrad": False, "weight_decay": 0.01, "ema": "off", "seed": 0}
    assert defaults.items() >= (expected | {"schedule": "constant"}).items()
    assert adamw.options["clip_norm"].is_global and not adamw.options["lr"].is_global
    assert talweg.rules()["nadam"].scalars == {"mu_product": 2}


def test_the_rule_table_tells_what_each_rule_and_option_needs():
    rules = talweg.rules()
    storage = {name for name, option in rules["muon"].options.items() if option.is_storage}
    assert storage == {"param_dtype", "grad_dtype", "state_dtype", "master", "row_mask", "sparse"}
    assert rules["rmsprop"].switches == {"momentum", "centered"}
    assert {name for name, rule in rules.items() if rule.pools} == {"prodigy"}
    shaped = {name for name, rule in rules.items() if not rule.ignores_order}
    assert shaped == {"adafactor", "muon", "normuon", "soap"}
    whole = {name for name, rule in rules.items() if not rule.takes_shards}
    assert whole == shaped | {"lamb", "lars"}


@pytest.mark.parametrize(
    "option",
    ["clip_norm=1", "skip_norm=1", "skip_nonfinite=true", "loss_scale=dynamic", "micro_batches=2"],
)
def test_an_option_that_needs_all_gradients_is_named(option):
    engine = Engine(talweg.Device(), "sgd clip_value=1")
    assert engine.needs_all_gradients() is None
    engine.configure(None, option)
    assert engine.needs_all_gradients() == option.split("=")[0]


@pytest.mark.parametrize(
    "spec",
    [
        "sgd",
        "sgd maximize=true clip_value=0.5",
        "sgd momentum=0.9",
        "sgd weight_decay=0.1",
        "sgd l1=0.1",
        "sgd ema=0.9",
        "nag",
        "adagrad lr_decay=0.1",
        "adam",
    ],
)
def test_rows_can_be_skipped_where_a_zero_gradient_changes_nothing(spec):
    def everything():
        return [opt.read("w", role).tolist() for role in opt.roles("w") if role != "grad"]

    opt = talweg.Optimizer(spec, {"w": np.ones(4, np.float32)}, lr=0.1)
    opt.step([np.ones(4)])
    opt.step([np.ones(4)])
    before = everything()
    opt.step([np.zeros(4)])
    assert Engine(talweg.Device(), spec).can_skip_rows("default") == (everything() == before)


@pytest.mark.parametrize("options", ["lower_bound=0", "state_dtype=q8", "row_mask=true"])
def test_bounds_narrow_state_and_masks_need_every_row(options):
    engine = Engine(talweg.Device(), "adagrad")
    engine.add_group("own", options)
    assert engine.can_skip_rows("default") and not engine.can_skip_rows("own")


def test_devices_are_listed_and_chosen():
    assert talweg.Device(0).name in talweg.devices()[0]
    with pytest.raises(talweg.NoDeviceError, match="no such thing"):
        talweg.Device("no such thing")
    with pytest.raises(TypeError, match="names no OpenCL device"):
        talweg.Device(1.5)
