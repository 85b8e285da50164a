"""tinygrad's tensors as memory on an OpenCL device, and back."""

import ctypes
import functools
import sys
from collections.abc import Iterable, Mapping

import tinygrad
from tinygrad import Tensor, dtypes
from tinygrad.device import Buffer, BufferSpec
from tinygrad.dtype import strong_dtype
from tinygrad.engine.realize import capturing
from tinygrad.runtime.autogen import opencl
from tinygrad.tensor import all_tensors
from tinygrad.uop.ops import Ops, UOp

from .._arrays import DeviceArray
from .._device import Device
from .._errors import InvalidError

DTYPES = {dtypes.float32: "float32", dtypes.float16: "float16", dtypes.bfloat16: "bfloat16"}


def _address(handle: ctypes.c_void_p) -> int:
    return int.from_bytes(handle, sys.byteorder)


@functools.cache
def open_device(name: str) -> Device:
    return Device.from_queue(_address(tinygrad.Device[name].queue))


def check(tensors: Mapping[str, Tensor], device: str) -> None:
    for name, tensor in tensors.items():
        place = tensor.device or device  # a constant is on no device yet
        if not isinstance(place, str) or place.partition(":")[0] != "CL":
            raise InvalidError(
                f'tensor "{name}" is on {place}, and Talweg needs one OpenCL device; run with '
                'DEV=CL, or move each parameter with .to_("CL")'
            )
        if place != device:
            raise InvalidError(
                f'tensor "{name}" is on {place}, and the optimizer on {device}; give each device '
                "an optimizer of its own"
            )
        if strong_dtype(tensor.dtype) not in DTYPES:
            raise InvalidError(
                f'tensor "{name}" is {tensor.dtype}; cast it to float32, float16 or bfloat16, or '
                "mark it with .is_param_(False)"
            )


def storage(uop: UOp) -> UOp | None:
    """The buffer that holds just these elements, in row-major order, once pending writes ran."""
    while uop.op in (Ops.RESHAPE, Ops.AFTER):
        uop = uop.src[0]
    return uop if uop.op is Ops.BUFFER else None


def moved(name: str) -> InvalidError:
    return InvalidError(
        f'tensor "{name}" was replaced, as load_state_dict does, but TinyJit still computes with '
        "its old memory; call reset() on the jitted function"
    )


def give_own_buffers(tensors: Mapping[str, Tensor], device: str) -> None:
    """Copies those that are constants, lazy expressions, views, or on another one's buffer."""
    taken: set[UOp | None] = {None}
    for name, tensor in tensors.items():
        if storage(tensor.uop) in taken:
            if capturing:  # each replay would make the copy again, and undo the step
                raise moved(name)
            tensor.uop = tensor.uop.clone(device)
        taken.add(storage(tensor.uop))


def realize(tensors: Iterable[Tensor]) -> None:
    if listed := list(tensors):
        Tensor.realize(*listed)


def _alive() -> list[Tensor]:
    return [tensor for reference in list(all_tensors) if (tensor := reference()) is not None]


def snapshot() -> set[tuple[int, UOp]]:
    """Every tensor's id, and what it stands for now."""
    return {(id(tensor), tensor.uop) for tensor in _alive()}


def computed_since(before: set[tuple[int, UOp]], sources: Iterable[Tensor]) -> list[Tensor]:
    """The tensors that were made or assigned after a snapshot, and have yet to read `sources`."""
    memory = {storage(source.uop) for source in sources}
    return [
        tensor
        for tensor in _alive()
        if (id(tensor), tensor.uop) not in before and tensor.uop.base not in memory
        if not memory.isdisjoint(tensor.uop.toposort())
    ]


def array_of(uop: UOp, shape: tuple[int, ...], known: DeviceArray | None = None) -> DeviceArray:
    """Returns `known` itself if that is still right, which is far quicker than a new array."""
    buffer = uop.buffer.ensure_allocated()
    address = _address(buffer._buf)
    if known and known.owner is buffer and known.buffer == address and known.shape == shape:
        return known
    # The CL back end has no views into buffers, so the offset is 0.
    return DeviceArray(address, 0, shape, DTYPES[buffer.dtype], buffer)


def scalar_at(array: DeviceArray, device: str) -> UOp:
    """A float of Talweg's, with a reference of its own, which stays out of tinygrad's cache."""
    memory = ctypes.cast(array.buffer, opencl.cl_mem)
    opencl.clRetainMemObject(memory)
    buffer = Buffer(device, array.offset + 1, dtypes.float32, memory, BufferSpec(nolru=True))
    return Tensor(UOp.from_buffer(buffer))[array.offset].uop
