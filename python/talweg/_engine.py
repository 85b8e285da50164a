"""One C optimizer, with a method for each call. The front ends drive it."""

import ctypes
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, KeysView, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _c
from ._arrays import Array, view_of
from ._c import encode, lib
from ._custom import CustomRule
from ._device import Device
from ._handle import Handle
from ._rules import Rule, Value, find_rule, value_of
from ._stored import Stored

Tensor: TypeAlias = int  # a talweg_tensor, valid while its engine is open
Joiner: TypeAlias = Callable[[NDArray[np.float64]], NDArray[np.float64]]
Path: TypeAlias = str | os.PathLike[str]

# The storage formats, by the name that NumPy and PyTorch both give their dtypes.
FORMATS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


class Lent(NamedTuple):
    """A talweg_host_tensor: addresses in the host's memory."""

    tensor: Tensor
    param: int
    grad: int = 0
    rows: int = 0
    row_count: int = 0


@dataclass(frozen=True)
class Stats:
    """The numbers to log about a run.

    Attributes:
        step: Steps taken, not counting the skipped ones.
        skipped: Steps skipped.
        held_back: Element updates dropped so far, for a NaN or infinity.
        lr: The group's scheduled rate at the last step.
        grad_norm: Of the last step, unscaled and unclipped. NaN if it was not measured.
        loss_scale: The loss scale for the next backward pass.
        streak: Finite steps since a dynamic loss scale last changed.
    """

    step: int
    skipped: int = 0
    held_back: int = 0
    lr: float = float("nan")
    grad_norm: float = float("nan")
    loss_scale: float = 1.0
    streak: int = 0


class TensorStats(NamedTuple):
    """A tensor's L2 norms in the last step. The defaults are those of one that was left out.

    Attributes:
        name: The tensor's name.
        grad_norm: Of its gradient, unscaled and unclipped.
        weight_norm: Of its weights after the step.
        update_norm: Of the change to its weights.
    """

    name: str
    grad_norm: float = 0.0
    weight_norm: float = float("nan")
    update_norm: float = 0.0


class Unmatched(NamedTuple):
    """The names that a file of weights and an optimizer do not share.

    Attributes:
        missing: Those that the file lacks.
        unused: Those that only the file has.
    """

    missing: list[str]
    unused: list[str]


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    file = _c.output(_c.pointer, lib.talweg_checkpoint_open, encode(path))
    try:
        yield file
    finally:
        lib.talweg_checkpoint_close(file)


def _texts(text_at: Callable[[int, int], bytes | None], owner: int) -> list[str]:
    """A list that ends at a NULL. A name in a file may be empty."""
    texts: list[str] = []
    while (text := text_at(owner, len(texts))) is not None:
        texts.append(os.fsdecode(text))
    return texts


# Loans, as an array of talweg_host_tensor. It is quicker to make and to pass than NumPy's.
Table: TypeAlias = "array[int]"


def table_of(tensors: Iterable[tuple[int, ...]]) -> Table:
    return array("Q", chain.from_iterable(tensors))


def _extent(table: Table) -> tuple[int, int]:
    address, words = table.buffer_info()
    return address, words // len(Lent._fields)


class Engine:
    def __init__(self, device: Device, spec: str, custom_rules: Sequence[CustomRule] = ()) -> None:
        self.custom_rules = custom_rules
        self._device = device
        with device._handle as pointer:
            for rule in custom_rules:
                device._learn(rule)
            self._device_pointer = pointer  # the optimizer keeps it alive
            optimizer = _c.output(_c.pointer, lib.talweg_optimizer_create, pointer, encode(spec))
        self.handle = Handle("optimizer", optimizer, lib.talweg_optimizer_destroy)
        self._pointer = optimizer
        self._rules = {"default": find_rule(self.rule(None), pointer)}
        self._allocated = True
        self._joiners: tuple[object, ...] = ()  # kept alive for the library
        self._failures: list[BaseException] = []  # of the joiners, until the step can raise them

    # Building

    @property
    def groups(self) -> KeysView[str]:
        return self._rules.keys()

    def add_group(self, name: str, options: str) -> None:
        with self.handle as opt:
            for rule in self.custom_rules:
                self._device._learn(rule)
            lib.talweg_add_group(opt, encode(name), encode(options))
            self._rules[name] = find_rule(self.rule(name), self._device_pointer)

    def add_tensor(
        self, name: str, shape: Sequence[int], group: str, promised: bool, is_buffer: bool = False
    ) -> Tensor:
        """A `promised` tensor keeps its parameters and gradient in the caller's memory."""
        add = lib.talweg_add_buffer if is_buffer else lib.talweg_add_tensor
        sizes = (_c.size * len(shape))(*shape)
        with self.handle as opt:
            tensor: Tensor = _c.output(
                _c.pointer, add, opt, encode(name), len(sizes), sizes, encode(group)
            )
            self._allocated = False
            if promised:
                self.bind(tensor, "param")
            if promised and not is_buffer and not self.get("sparse", group):
                self.bind(tensor, "grad")
        return tensor

    def bind(self, tensor: Tensor, role: str, buffer: int | None = None, offset: int = 0) -> None:
        with self.handle:
            lib.talweg_bind(tensor, encode(role), buffer, offset)

    def allocate(self) -> None:
        """Free unless there are new tensors. Those allocated together share their launches."""
        with self.handle as opt:
            if not self._allocated:
                lib.talweg_allocate(opt)
                self._allocated = True

    def remove(self, tensors: Sequence[Tensor]) -> None:
        with self.handle:
            lib.talweg_remove_tensors((_c.pointer * len(tensors))(*tensors), len(tensors))

    def remove_group(self, name: str) -> None:
        with self.handle as opt:
            lib.talweg_remove_group(opt, encode(name))
            del self._rules[name]

    def reset(self, tensor: Tensor) -> None:
        with self.handle:
            lib.talweg_reset_tensor(tensor)

    def reformat(self, tensor: Tensor, dtypes: str) -> None:
        with self.handle:
            lib.talweg_reformat(tensor, encode(dtypes))

    def keep_role(self, group: str | None, role: str) -> None:
        with self.handle as opt:
            lib.talweg_keep_role(opt, encode(group), encode(role))

    def free_role(self, group: str | None, role: str) -> None:
        with self.handle as opt:
            lib.talweg_free_role(opt, encode(group), encode(role))

    def memory(self, role: str | None) -> int:
        with self.handle as opt:
            return int(_c.output(_c.count, lib.talweg_memory, opt, encode(role)))

    # Options

    def configure(self, group: str | None, options: str) -> None:
        with self.handle as opt:
            lib.talweg_configure(opt, encode(group), encode(options))

    def set(self, group: bytes, key: bytes, value: float) -> None:
        """The caller holds the handle, which would double the cost of each of many numbers."""
        lib.talweg_set(self._pointer, group, key, value)

    def spec(self, group: str | None) -> str:
        with self.handle as opt:
            return str(_c.output(_c.text, lib.talweg_get_spec, opt, encode(group)).decode())

    def rule(self, group: str | None) -> str:
        return self.spec(group).split()[0]

    def describe(self, group: str) -> Rule:
        return self._rules[group][0]

    def get(self, key: str, group: str | None) -> Value:
        with self.handle as opt:
            number = _c.output(_c.number, lib.talweg_get, opt, encode(group), encode(key))
            return value_of(self._rules[group or "default"][1][key.lower()], number)

    def needs_all_gradients(self) -> str | None:
        """The name of an option that is on and needs all gradients before the first update."""
        with self.handle as opt:
            name = lib.talweg_needs_all_gradients(opt)
        return name.decode() if name else None

    def can_skip_rows(self, group: str | None) -> bool:
        """Whether a step over a sparse gradient's rows alone gives what a dense step would."""
        with self.handle as opt:
            return bool(_c.output(ctypes.c_bool, lib.talweg_can_skip_rows, opt, encode(group)))

    # Stepping

    @contextmanager
    def loan(self, tensors: Iterable[tuple[int, ...]]) -> Iterator[None]:
        """Lets the device use host memory, which is up to date again when the block ends."""
        table = table_of(tensors)
        loan = _c.pointer()
        with self.handle as opt:
            try:
                lib.talweg_lend(ctypes.byref(loan), opt, *_extent(table))
                yield
            finally:
                lib.talweg_reclaim(loan)

    def step_host(self, table: Table, progress: int | None = None) -> None:
        """A step in a loan of its own, which copies only what the step touches.

        `progress` is the address of a talweg_progress for each tensor, which it then fills in.
        """
        with self.handle as opt:
            try:
                lib.talweg_step_host_with_progress(opt, *_extent(table), progress)
            finally:
                if self._failures:
                    raise self._failures.pop() from None

    def set_grad_scale(self, scale: float) -> None:
        with self.handle as opt:
            lib.talweg_set_grad_scale(opt, scale)

    def begin_step(self, resumes: bool = False) -> None:
        """Until `end_step`, `step_host` updates the tensors that it is given, within one step."""
        with self.handle as opt:
            (lib.talweg_step_resume if resumes else lib.talweg_step_begin)(opt)

    def end_step(self, pauses: bool = False) -> None:
        with self.handle as opt:
            (lib.talweg_step_pause if pauses else lib.talweg_step_end)(opt)

    def join_sums(self, of_model: Joiner, of_tensors: Joiner) -> None:
        """For `step_host`, where other processes hold shards. Both get a row for each tensor.

        The first gives one row for the whole model, and the second one for each whole tensor.
        """
        failures, array = self._failures, np.ctypeslib.as_array

        def join(joiner: Joiner, out: NDArray[np.float64], rows: NDArray[np.float64]) -> bool:
            try:
                out[:] = joiner(rows)
            except BaseException as error:
                failures.append(error)
            return not failures

        def join_model(totals: Any, partials: Any, count: int, _: object) -> bool:
            width = _c.PARTIAL_SUMS
            return join(of_model, array(totals, (width,)), array(partials, (count, width)))

        def join_tensors(sums: Any, count: int, _: object) -> bool:
            return join(of_tensors, rows := array(sums, (count, _c.TENSOR_SUMS)), rows)

        with self.handle as opt:
            self._joiners = _c.SumJoiner(join_model), _c.TensorJoiner(join_tensors)
            lib.talweg_join_sums(opt, self._joiners[0], None)
            lib.talweg_join_tensor_sums(opt, self._joiners[1], None)

    @contextmanager
    def step_after(self, events: Sequence[int]) -> Iterator[int]:
        """Yields an event for the caller to release. A warning, which may raise, comes after."""
        done = _c.pointer()
        with self.handle as opt:
            wait_list = (_c.pointer * len(events))(*events)
            status = lib.talweg_step_after(opt, len(events), wait_list, ctypes.byref(done))
        if not done:
            _c.check_status(status)
        yield done.value or 0
        _c.check_report(status)

    def ascend(self, radius: float) -> None:
        with self.handle as opt:
            lib.talweg_ascend(opt, radius)

    def select_rows(self, tensors: Sequence[Tensor], rows: Array) -> None:
        """`rows` are int32, on the host or on the device."""
        table = (_c.pointer * len(tensors))(*tensors)
        with self.handle:
            if isinstance(rows, np.ndarray):
                lib.talweg_select_rows(table, len(table), rows.ctypes.data, rows.size, None)
            else:
                view = view_of(rows, "rows")
                lib.talweg_select_rows_on_device(table, len(table), view, rows.size, None)

    def set_rows(self, tensor: Tensor, indices: object, values: object, count: int) -> None:
        with self.handle:
            lib.talweg_set_rows(tensor, indices, values, count)

    def wait(self) -> None:
        with self.handle as opt:
            lib.talweg_wait(opt)

    def freeze(self, tensor: Tensor, frozen: bool) -> None:
        with self.handle:
            lib.talweg_freeze(tensor, frozen)

    def sit_out(self, tensor: Tensor) -> None:
        with self.handle:
            lib.talweg_sit_out(tensor)

    def cancel_sit_out(self, tensor: Tensor) -> None:
        with self.handle:
            lib.talweg_cancel_sit_out(tensor)

    def swap_in_average(self) -> None:
        with self.handle as opt:
            lib.talweg_swap_in_average(opt)

    def swap_out_average(self) -> None:
        with self.handle as opt:
            lib.talweg_swap_out_average(opt)

    def is_swapped(self) -> bool:
        with self.handle as opt:
            return bool(lib.talweg_is_swapped(opt))

    # State

    def progress(self, out: NDArray[Any]) -> None:
        """Fills in a talweg_progress for each tensor, in the order in which they were added."""
        with self.handle as opt:
            lib.talweg_get_progress(out.ctypes.data, opt, len(out))

    def roles(self, tensor: Tensor) -> list[str]:
        with self.handle:
            return _texts(lib.talweg_role_at, tensor)

    def size(self, tensor: Tensor, role: str) -> int:
        with self.handle:
            return int(_c.output(_c.size, lib.talweg_role_size, tensor, encode(role)))

    def read(self, tensor: Tensor, role: str) -> NDArray[np.float32]:
        with self.handle:
            size = self.size(tensor, role)
            values = np.empty(size, np.float32)
            lib.talweg_read(tensor, encode(role), values.ctypes.data, size)
        return values

    def write(self, tensor: Tensor, role: str, values: NDArray[np.generic]) -> None:
        floats = np.require(values, np.float32, ["C", "A"])
        with self.handle:
            lib.talweg_write(tensor, encode(role), floats.ctypes.data, floats.size)

    def write_stored(self, tensor: Tensor, role: str, stored: Stored) -> None:
        with self.handle:
            lib.talweg_write_stored(tensor, encode(role), stored.pointer())

    def steps(self, tensor: Tensor) -> int:
        with self.handle:
            return int(_c.output(_c.count, lib.talweg_get_steps, tensor))

    def set_steps(self, tensor: Tensor, steps: int) -> None:
        with self.handle:
            lib.talweg_set_steps(tensor, steps)

    def average_start(self, tensor: Tensor) -> tuple[int, int]:
        """The count at which its average started, and its idle steps since."""
        with self.handle:
            start = _c.output(_c.count, lib.talweg_get_average_start, tensor)
            return int(start), int(_c.output(_c.count, lib.talweg_get_idle_steps, tensor))

    def set_average_start(self, tensor: Tensor, steps: int, idle_steps: int) -> None:
        with self.handle:
            lib.talweg_set_average_start(tensor, steps)
            lib.talweg_set_idle_steps(tensor, idle_steps)

    def set_clip_average(self, tensor: Tensor, average: float, steps: int) -> None:
        with self.handle:
            lib.talweg_set_clip_average(tensor, average, steps)

    def tensor_stats(self, names: Sequence[str]) -> list[TensorStats]:
        """`names` are for all the tensors, in the order in which they were added."""
        table = np.empty(len(names), np.dtype(_c.TensorStats))
        with self.handle as opt:
            lib.talweg_tensor_stats_read(table.ctypes.data, opt, len(table))
        return [TensorStats(name, *row) for name, row in zip(names, table.tolist(), strict=True)]

    def stats(self, group: str | None = None) -> Stats:
        with self.handle as opt:
            stats = _c.output(_c.Stats, lib.talweg_stats_read, opt, encode(group))
        return Stats(**{name: getattr(stats, name) for name, _ in _c.Stats._fields_})

    def loss_scale_view(self) -> tuple[int, int]:
        with self.handle as opt:
            view = _c.output(_c.View, lib.talweg_get_loss_scale_view, opt)
        return view.buffer, view.offset

    def set_stats(self, stats: Stats) -> None:
        with self.handle as opt:
            lib.talweg_stats_write(opt, ctypes.byref(_c.Stats(**vars(stats))))

    # Files

    def save(self, path: Path) -> None:
        with self.handle as opt:
            lib.talweg_save(opt, encode(path))

    def export(self, path: Path) -> None:
        with self.handle as opt:
            lib.talweg_export(opt, encode(path))

    def load(self, path: Path) -> list[str]:
        with self.handle as opt, _opened(path) as file:
            lib.talweg_load_from(opt, file)
            return _texts(lib.talweg_checkpoint_change_at, file)

    def load_weights(self, path: Path, partial: bool) -> Unmatched:
        with self.handle as opt, _opened(path) as file:
            lib.talweg_load_weights(opt, file, partial)
            return Unmatched(
                _texts(lib.talweg_checkpoint_missing_at, file),
                _texts(lib.talweg_checkpoint_unused_at, file),
            )
