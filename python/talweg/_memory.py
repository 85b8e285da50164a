"""The calls that decide what an engine keeps on the device."""

from collections.abc import Sequence

from . import _c
from ._arrays import Array, DeviceArray, view_of
from ._c import encode, lib
from ._engine import Engine, Tensor
from ._errors import InvalidError


def count_bytes(engine: Engine, role: str | None) -> int:
    with engine.handle as opt:
        return int(_c.output(_c.count, lib.talweg_memory, opt, encode(role)))


def free_role(engine: Engine, group: str | None, role: str) -> None:
    with engine.handle as opt:
        lib.talweg_free_role(opt, encode(group), encode(role))


def select_rows_on_device(engine: Engine, tensors: Sequence[Tensor], rows: Array) -> None:
    """`rows` is a PyOpenCL array or a DeviceArray."""
    if str(rows.dtype) != "int32" or len(rows.shape) != 1:
        raise InvalidError("rows on the device must be a vector of int32")
    if isinstance(rows, DeviceArray):
        view = _c.View(rows.buffer, rows.offset)
    else:
        rows.finish()  # another queue may be writing them, and the selection waits in any case
        view = view_of(rows, "rows")
    table = (_c.pointer * len(tensors))(*tensors)
    with engine.handle:
        lib.talweg_select_rows_on_device(table, len(table), view, rows.size, None)
