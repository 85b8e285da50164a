"""The C library's calls, through ctypes, which adds about a microsecond to each."""

import ctypes
import os
from collections.abc import Iterator
from ctypes import byref, c_double, c_size_t, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from . import Entry, workload
from ._growth import COLUMNS, FIRST_STEP, Size, growth

library = ctypes.CDLL(os.environ["TALWEG_LIBRARY"])
library.talweg_last_error.restype = ctypes.c_char_p


def call(name: str, *arguments: Any) -> None:
    if getattr(library, f"talweg_{name}")(*arguments):
        raise RuntimeError(library.talweg_last_error().decode())


def create(name: str, *arguments: Any) -> c_void_p:
    call(name, byref(handle := c_void_p()), *arguments)
    return handle


@cache
def device() -> c_void_p:
    return create("device_open", None)


def tour(size: Size, path: Path) -> Iterator[str]:
    """A call on one tensor or group is made for every one of them."""
    opt = create("optimizer_create", device(), b"adamw ema=0.9")
    groups = [b"group%d" % i for i in range(size.groups)]
    names = [b"tensor%d" % i for i in range(size.tensors)]
    shape, file = (c_size_t * 2)(size.rows, COLUMNS), bytes(path)
    array, rows = np.ones(size.rows * COLUMNS, np.float32), np.arange(size.rows, dtype=np.int32)
    values = c_void_p(array.ctypes.data), c_size_t(array.size)
    out = ctypes.create_string_buffer(256 * size.tensors)  # has room for any call's result

    def once(name: str, *arguments: Any) -> str:
        call(name, *arguments)
        call("wait", opt)
        return name

    def for_each(items: list[Any], name: str, *arguments: Any) -> str:
        """`...` stands for the item."""
        at = arguments.index(...)
        for item in items:
            call(name, *arguments[:at], item, *arguments[at + 1 :])
        return name

    yield ""
    yield for_each(groups, "add_group", opt, ..., b"lr=1e-3")
    tensors = [
        create("add_tensor", opt, name, c_size_t(2), shape, groups[i % size.groups])
        for i, name in enumerate(names)
    ]
    every = (c_void_p * size.tensors)(*tensors), c_size_t(size.tensors)
    yield "add_tensor"
    yield once("memory", out, opt, None)
    yield once("allocate", opt)
    yield for_each(tensors, "write", ..., b"param", *values)
    for_each(tensors, "write", ..., b"grad", *values)
    once("step", opt)
    yield ""
    yield for_each(tensors, "read", ..., b"param", *values)
    np.testing.assert_allclose(array, FIRST_STEP, rtol=1e-6)
    yield ""
    for _ in range(size.steps - 1):
        call("step", opt)
    yield once("step", opt)
    call("step_begin", opt)
    for_each(tensors, "step_tensor", ...)
    once("step_end", opt)
    yield "step_tensor"
    yield for_each(groups, "set", opt, ..., b"lr", c_double(0.01))
    yield for_each(groups, "configure", opt, ..., b"beta1=0.8 eps=1e-6")
    yield for_each(groups, "get", out, opt, ..., b"lr")
    yield for_each(groups, "get_spec", out, opt, ...)
    yield for_each(groups, "stats_read", out, opt, ...)
    yield for_each(names, "find_tensor", out, opt, ...)
    yield for_each(tensors, "get_steps", out, ...)
    yield for_each(tensors, "set_steps", ..., c_uint64(5))
    yield once("get_progress", out, opt, every[1])
    yield for_each(tensors, "get_view", out, ..., b"exp_avg")
    yield once("release_views", opt)
    yield for_each(tensors[1:], "sit_out", ...)
    yield for_each(tensors[::2], "freeze", ..., True)
    once("step", opt)
    for_each(tensors[::2], "freeze", ..., False)
    yield ""
    yield once("swap_in_average", opt)
    yield once("swap_out_average", opt)
    yield once("ascend", opt, c_double(0.05))
    once("step", opt)
    yield ""
    yield once("zero_grad", opt)
    yield once("save", opt, file)
    yield once("load", opt, file)
    yield once("export", opt, file)
    weights = create("checkpoint_open", file)
    yield once("load_weights", opt, weights, False)
    library.talweg_checkpoint_close(weights)
    yield ""
    yield once("select_rows", *every, c_void_p(rows.ctypes.data), c_size_t(size.rows // 2), None)
    yield for_each(tensors, "reset_tensor", ...)
    call("configure", opt, None, b"ema=off")
    yield once("free_role", opt, None, b"average")
    yield once("remove_tensors", *every)
    yield for_each(groups[::-1], "remove_group", opt, ...)
    call("optimizer_destroy", opt)
    yield "optimizer_destroy"


@workload("Each call from C, at ten times the size", "growth")
def calls() -> list[Entry]:
    return growth(tour)
