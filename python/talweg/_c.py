"""The C API as ctypes sees it. Every call releases the GIL, and a failed one raises."""

import ctypes as ct
import itertools
import os
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any

from . import _errors as errors

LIBRARY = os.environ.get("TALWEG_LIBRARY") or str(resources.files("talweg") / "libtalweg.so")

pointer, text, size, number, enum = ct.c_void_p, ct.c_char_p, ct.c_size_t, ct.c_double, ct.c_int
count = ct.c_uint64


def struct(name: str, /, **fields: Any) -> Any:
    return type(name, (ct.Structure,), {"_fields_": list(fields.items())})


View = struct("talweg_view", buffer=pointer, offset=size)
HostTensor = struct(
    "talweg_host_tensor", tensor=pointer, param=pointer, grad=pointer, rows=pointer, row_count=size
)
Stored = struct(
    "talweg_stored",
    format=text,
    count=size,
    codes=pointer,
    side=pointer,
    code_bytes=size,
    side_bytes=size,
)
Stats = struct(
    "talweg_stats",
    step=count,
    skipped=count,
    held_back=count,
    lr=number,
    grad_norm=number,
    loss_scale=number,
    streak=count,
)
TensorStats = struct(
    "talweg_tensor_stats", grad_norm=number, weight_norm=number, update_norm=number
)
MAX_SLOTS = 8
Progress = struct(
    "talweg_progress",
    steps=count,
    average_start=count,
    idle_steps=count,
    scalars=ct.c_float * MAX_SLOTS,
    clip_average=ct.c_float,
    clip_steps=ct.c_uint32,
)
Allocate, Release = ct.CFUNCTYPE(pointer, size, pointer), ct.CFUNCTYPE(None, pointer, pointer)
Allocator = struct("talweg_allocator", allocate=Allocate, release=Release, user=pointer)
Option = struct(
    "talweg_option",
    name=text,
    kind=enum,
    initial=number,
    range=text,
    help=text,
    words=text,
    flags=enum,
)
Slot = struct("talweg_slot", name=text, kind=enum, needs=text, initial=text)
Rule = struct(
    "talweg_rule",
    name=text,
    help=text,
    source=text,
    options=ct.POINTER(Option),
    slots=ct.POINTER(Slot),
    defaults=text,
    driver=enum,
    flags=enum,
)
Method = struct("talweg_method", name=text, help=text)
Call = struct(
    "talweg_call",
    queue=pointer,
    size=size,
    x=View,
    vector=View,
    out=View,
    value=number,
    host_x=pointer,
    host_vector=pointer,
    host_out=pointer,
)
Report = struct(
    "talweg_report",
    outcome=enum,
    iterations=count,
    evaluations=count,
    products=count,
    hessians=count,
    value=number,
    gradient_norm=number,
)
FitModel = struct(
    "talweg_fit_model", formula=text, parameters=text, variables=text, fixed=text, source=text
)
FitArray = struct("talweg_fit_array", host=pointer, device=View, shared=ct.c_bool)
FitData = struct(
    "talweg_fit_data",
    fits=size,
    points=size,
    **dict.fromkeys(["x", "y", "start", "weights", "lower", "upper"], FitArray),
)
FitResults = struct(
    "talweg_fit_results",
    **dict.fromkeys(
        ["parameters", "outcomes", "errors", "covariance", "cost", "iterations"], pointer
    ),
)
# The second argument of a talweg_callback, the user's pointer, goes unread.
Callback = ct.CFUNCTYPE(enum, ct.POINTER(Call))
SumJoiner = ct.CFUNCTYPE(ct.c_bool, ct.POINTER(number), ct.POINTER(number), size, pointer)
TensorJoiner = ct.CFUNCTYPE(ct.c_bool, ct.POINTER(number), size, pointer)

# The values of the headers' enums, under their names there.
NUMBER, DECAY, INTEGER, BOOLEAN, CHOICE = range(5)
SIGNED, NONNEGATIVE, PRECISE, WEIGHTS, SCALAR, ITERATE = range(6)
WIDE_SIGNED, WIDE_NONNEGATIVE, SLOW_SIGNED = range(6, 9)
ELEMENTWISE, TENSOR_NORMS = 0, 2
STORAGE, TAKES_RATIO = 1, 16
TAKES_SHARDS, IGNORES_SHAPE, POOLS = 4, 8, 16
NEW_ROW = -1
"""For `Optimizer.select_rows`: a row that starts with initial state."""
PARTIAL_SUMS, TENSOR_SUMS = 4, 3
OBJECTIVE, PRODUCT, HESSIAN, RESIDUALS, JACOBIAN, JACOBIAN_PRODUCT, TRANSPOSED_PRODUCT = range(7)
CONTINUE, STOP, FAIL = range(3)
RUNNING, CONVERGED, ITERATION_LIMIT, PRECISION_LIMIT, STOPPED, UNBOUNDED, EVALUATION_LIMIT = range(
    7
)
INVALID, NO_DEVICE, NO_MEMORY, DEVICE_ERROR, COMPILE_ERROR, NONFINITE, IO_ERROR, BAD_FILE = range(
    1, 9
)
STALLED = 10
MAX_FIT_POINTS = 65536
FIT_CONVERGED, FIT_ITERATION_LIMIT, FIT_SINGULAR, FIT_STALLED = range(4)
FIT_BAD_START, FIT_BAD_BOUNDS, FIT_BAD_DATA, FIT_TOO_FEW_POINTS = range(4, 8)

EXCEPTIONS: dict[int, type[errors.Error]] = {
    INVALID: errors.InvalidError,
    NO_DEVICE: errors.NoDeviceError,
    NO_MEMORY: errors.NoMemoryError,
    DEVICE_ERROR: errors.DeviceError,
    COMPILE_ERROR: errors.CompileError,
    IO_ERROR: errors.FileError,
    BAD_FILE: errors.BadFileError,
}

WARNINGS: dict[int, type[Warning]] = {
    NONFINITE: errors.HeldBackWarning,
    STALLED: errors.StalledWarning,
}

# The arguments of the functions that return a status.
FALLIBLE: dict[str, list[Any]] = {
    "talweg_device_count": [pointer],
    "talweg_device_describe": [pointer, size, size],
    "talweg_device_advice": [pointer, size],
    "talweg_device_open": [pointer, text],
    "talweg_device_from_queue": [pointer, pointer],
    "talweg_device_tune": [pointer, text],
    "talweg_optimizer_create": [pointer, pointer, text],
    "talweg_optimizer_destroy": [pointer],
    "talweg_add_group": [pointer, text, text],
    "talweg_add_tensor": [pointer, pointer, text, size, pointer, text],
    "talweg_add_buffer": [pointer, pointer, text, size, pointer, text],
    "talweg_memory": [pointer, pointer, text],
    "talweg_allocate": [pointer],
    "talweg_free_role": [pointer, text, text],
    "talweg_keep_role": [pointer, text, text],
    "talweg_remove_tensors": [pointer, size],
    "talweg_remove_group": [pointer, text],
    "talweg_reset_tensor": [pointer],
    "talweg_reformat": [pointer, text],
    "talweg_register_rule": [pointer, pointer],
    "talweg_select_rows": [pointer, size, pointer, size, pointer],
    "talweg_select_rows_on_device": [pointer, size, View, size, pointer],
    "talweg_ascend": [pointer, number],
    "talweg_bind": [pointer, text, pointer, size],
    "talweg_get_loss_scale_view": [pointer, pointer],
    "talweg_set_rows": [pointer, View, View, size],
    "talweg_lend": [pointer, pointer, pointer, size],
    "talweg_reclaim": [pointer],
    "talweg_step_host_with_progress": [pointer, pointer, size, pointer],
    "talweg_role_size": [pointer, pointer, text],
    "talweg_read": [pointer, text, pointer, size],
    "talweg_write": [pointer, text, pointer, size],
    "talweg_set_allocator": [pointer, pointer],
    "talweg_locate": [pointer, pointer, pointer, text],
    "talweg_get_progress": [pointer, pointer, size],
    "talweg_write_stored": [pointer, text, pointer],
    "talweg_decode": [pointer, pointer],
    "talweg_get_steps": [pointer, pointer],
    "talweg_set_steps": [pointer, count],
    "talweg_get_average_start": [pointer, pointer],
    "talweg_set_average_start": [pointer, count],
    "talweg_get_idle_steps": [pointer, pointer],
    "talweg_set_idle_steps": [pointer, count],
    "talweg_set_clip_average": [pointer, number, count],
    "talweg_get": [pointer, pointer, text, text],
    "talweg_set": [pointer, text, text, number],
    "talweg_join_sums": [pointer, pointer, pointer],
    "talweg_join_tensor_sums": [pointer, pointer, pointer],
    "talweg_configure": [pointer, text, text],
    "talweg_get_spec": [pointer, pointer, text],
    "talweg_step_after": [pointer, ct.c_uint, pointer, pointer],
    "talweg_step_begin": [pointer],
    "talweg_step_end": [pointer],
    "talweg_set_grad_scale": [pointer, ct.c_double],
    "talweg_step_pause": [pointer],
    "talweg_step_resume": [pointer],
    "talweg_can_skip_rows": [pointer, pointer, text],
    "talweg_wait": [pointer],
    "talweg_freeze": [pointer, ct.c_bool],
    "talweg_sit_out": [pointer],
    "talweg_cancel_sit_out": [pointer],
    "talweg_swap_in_average": [pointer],
    "talweg_swap_out_average": [pointer],
    "talweg_stats_read": [pointer, pointer, text],
    "talweg_stats_write": [pointer, pointer],
    "talweg_tensor_stats_read": [pointer, pointer, size],
    "talweg_save": [pointer, text],
    "talweg_export": [pointer, text],
    "talweg_checkpoint_open": [pointer, text],
    "talweg_load_from": [pointer, pointer],
    "talweg_load_weights": [pointer, pointer, ct.c_bool],
    "talweg_fit": [pointer, pointer, pointer, pointer, text],
    "talweg_solver_create": [pointer, pointer, text, size],
    "talweg_solver_get": [pointer, pointer, text],
    "talweg_solver_set_callback": [pointer, enum, Callback, pointer],
    "talweg_solver_set_host_callback": [pointer, enum, Callback, pointer],
    "talweg_solver_write": [pointer, text, pointer, size],
    "talweg_solver_read": [pointer, text, pointer, size],
    "talweg_solver_copy": [pointer, text, View],
    "talweg_solver_get_view": [pointer, pointer, text],
    "talweg_solver_iterate": [pointer, pointer],
    "talweg_solver_run": [pointer, pointer],
    "talweg_solver_set": [pointer, text, number],
    "talweg_solver_read_pair": [pointer, size, pointer, pointer, size],
    "talweg_solver_add_pair": [pointer, pointer, pointer, size],
    "talweg_solver_direction": [pointer, pointer, pointer, size],
    "talweg_solver_read_inverse": [pointer, pointer, size],
    "talweg_solver_read_covariance": [pointer, pointer, size],
    "talweg_solver_write_inverse": [pointer, pointer, size],
}

# The others: the result, then the arguments.
INFALLIBLE: dict[str, list[Any]] = {
    "talweg_last_error": [text],
    "talweg_version": [text],
    "talweg_device_close": [None, pointer],
    "talweg_device_name": [text, pointer],
    "talweg_device_queue": [pointer, pointer],
    "talweg_device_shares_memory": [ct.c_bool, pointer],
    "talweg_arrays_are_at": [ct.c_bool, pointer, pointer, size, pointer],
    "talweg_checkpoint_close": [None, pointer],
    "talweg_checkpoint_change_at": [text, pointer, size],
    "talweg_checkpoint_missing_at": [text, pointer, size],
    "talweg_checkpoint_unused_at": [text, pointer, size],
    "talweg_is_swapped": [ct.c_bool, pointer],
    "talweg_role_at": [text, pointer, size],
    "talweg_rule_at": [ct.POINTER(Rule), pointer, size],
    "talweg_rule_flags": [enum, pointer],
    "talweg_needs_all_gradients": [text, pointer],
    "talweg_option_at": [ct.c_bool, pointer, pointer, size],
    "talweg_option_is_global": [ct.c_bool, text],
    "talweg_are_synonyms": [ct.c_bool, text, text],
    "talweg_fit_outcome_text": [text, enum],
    "talweg_solver_destroy": [None, pointer],
    "talweg_solver_pair_count": [size, pointer],
    "talweg_method_at": [ct.POINTER(Method), size],
    "talweg_method_option_at": [ct.c_bool, pointer, pointer, size],
    "talweg_solver_message": [text, pointer],
}


def check_status(status: Any, *_: object) -> Any:
    if status:
        message = errors.in_python_terms(lib.talweg_last_error().decode(errors="replace"))
        if status not in WARNINGS:
            raise EXCEPTIONS.get(status, errors.Error)(message)
        errors.warn(message, WARNINGS[status])


def check_done(status: Any, *_: object) -> Any:
    """For a call that a value which is not finite keeps from doing its work."""
    check_status(INVALID if status == NONFINITE else status)


def check_report(status: Any, *_: object) -> Any:
    """For a call that has done its work, where INVALID tells of an earlier step's row index."""
    check_status(NONFINITE if status == INVALID else status)


def check_opencl(code: Any, function: Any, _: object) -> Any:
    if code:
        raise errors.DeviceError(f"{function.__name__} failed with OpenCL error {code}")


def load() -> ct.CDLL:
    library = ct.CDLL(LIBRARY)
    for name, arguments in FALLIBLE.items():
        function = getattr(library, name)
        function.argtypes, function.errcheck = arguments, check_status
    library.talweg_wait.errcheck = library.talweg_optimizer_destroy.errcheck = check_report
    library.talweg_export.errcheck = check_done
    del library.talweg_step_after.errcheck  # only its event says whether the step was taken
    for name, (result, *arguments) in INFALLIBLE.items():
        function = getattr(library, name)
        function.argtypes, function.restype = arguments, result
    read = library.clEnqueueReadBuffer
    read.argtypes = [pointer, pointer, ct.c_uint, size, size, pointer, ct.c_uint, pointer, pointer]
    read.errcheck = check_opencl
    library.clReleaseEvent.argtypes, library.clReleaseEvent.errcheck = [pointer], check_opencl
    return library


lib = load()
# This one keeps the GIL, since it looks at Python's objects.
arrays_are_at = ct.PYFUNCTYPE(*INFALLIBLE["talweg_arrays_are_at"])(("talweg_arrays_are_at", lib))


def output(kind: Any, function: Callable[..., object], *arguments: object) -> Any:
    """The value that a function leaves in its first argument."""
    out = kind()
    function(ct.byref(out), *arguments)
    return out if isinstance(out, ct.Structure) else out.value


def listed(item_at: Callable[[int], Any]) -> Iterator[Any]:
    """The items of a list that ends at a NULL."""
    return itertools.takewhile(bool, map(item_at, itertools.count()))


def encode(string: str | os.PathLike[str] | None) -> bytes | None:
    if type(string) is str and string.isascii() and "\0" not in string:
        return string.encode()
    if string is None:
        return None
    if not isinstance(string, str | bytes | os.PathLike):
        raise TypeError(f"a name or a path cannot be {string!r}; give text")
    encoded = os.fsencode(string)
    if b"\0" in encoded:
        raise errors.InvalidError(f"{string!r} holds a NUL character; remove it")
    return encoded
