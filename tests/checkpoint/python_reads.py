"""python_reads.py LIBRARY: the safetensors package opens format 1, and what is saved today."""

import ctypes
import json
import struct
import sys
import tempfile
from pathlib import Path

import safetensors


def arrays_of(path):
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + length])
    arrays = dict(safetensors.deserialize(data))
    for key, array in arrays.items():
        width = {"F32": 4, "U8": 1}.get(array["dtype"], 2)
        assert (8 + length + header[key]["data_offsets"][0]) % width == 0, key
    return arrays


def floats(array):
    assert array["dtype"] == "F32"
    return [value for (value,) in struct.iter_unpack("<f", array["data"])]


def save_a_run(library, path):
    def call(name, *arguments):
        assert getattr(library, "talweg_" + name)(*arguments) == 0, name

    device, opt, tensor = (ctypes.c_void_p() for _ in range(3))
    out, size = ctypes.byref, ctypes.c_size_t
    call("device_open", out(device), None)
    call("optimizer_create", out(opt), device, b"sgd lr=1 lookahead=1")
    call("add_tensor", out(tensor), opt, b"fc.weight", size(2), (size * 2)(1, 3), None)
    call("allocate", opt)
    call("write", tensor, b"grad", (ctypes.c_float * 3)(1, 2, 3), size(3))
    call("step", opt)
    call("save", opt, bytes(path))
    call("export", opt, bytes(path.with_name("model.safetensors")))


old = arrays_of(Path(__file__).with_name("format1.safetensors"))
assert floats(old["w"])[:3] == [1, 1.125, 1.25] and old["w"]["shape"] == [3, 5]
assert [old[name]["dtype"] for name in "bhn"] == ["BF16", "F16", "F32"]

with tempfile.TemporaryDirectory() as folder:
    saved = Path(folder, "run.safetensors")
    save_a_run(ctypes.CDLL(sys.argv[1]), saved)
    new = arrays_of(saved)
    exported = arrays_of(saved.with_name("model.safetensors"))
assert exported == {"fc.weight": new["fc.weight"]}
assert floats(new["fc.weight"]) == [-1, -2, -3] and new["fc.weight"]["shape"] == [1, 3]
assert floats(new["talweg/state/param/fc.weight"]) == [-2, -4, -6]
