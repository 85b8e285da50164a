"""A PyTorch device named "toy", which stands in for a card and keeps count.

Its memory is the host's under another name, and the CPU's kernels compute on it. As with a card,
no operation but a copy mixes its tensors with the host's. Importing this makes it the accelerator
of the whole process, for good.
"""

import dataclasses

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("toy")
aten = torch.ops.aten
HOST = torch.device("cpu")


@dataclasses.dataclass
class Meter:
    """In bytes."""

    down: int = 0
    up: int = 0
    largest_copy: int = 0
    allocated: int = 0  # since the reset, whether or not it was freed again

    def reset(self):
        self.down = self.up = self.largest_copy = self.allocated = 0


meter = Meter()
_queue = []


def _kernel_of(key, op):
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
    return lambda *args, **kwargs: op.redispatch(keys, *args, **kwargs)


_point_at = _kernel_of("CPU", aten.set_.source_Storage_storage_offset)


def _relabel(tensor, blank):
    """Makes `blank` a tensor on the same bytes, which it keeps alive."""
    owner = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        owner.data_ptr(), blank.device, owner.nbytes()
    )
    storage.owner = owner
    return _point_at(blank, storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _behind(tensor):
    if tensor.is_cpu:
        return tensor
    return _relabel(tensor, torch.empty(0, dtype=tensor.dtype, device=HOST))


def _adopt(result):
    tensor = _relabel(result, torch._C._acc.create_empty_tensor((0,), result.dtype))
    meter.allocated += tensor.untyped_storage().nbytes()
    return tensor


def _compute(op, *args, **kwargs):
    operands = []
    wait()  # a card works in order

    def lower(value):
        if isinstance(value, torch.device):
            return HOST
        if value.is_cpu and value.ndim:
            raise RuntimeError(f"{op} mixes tensors of the toy device and of the host")
        operands.append((value, _behind(value)))
        return operands[-1][1]

    def lift(result):
        given = next((outer for outer, inner in operands if inner is result), None)
        return _adopt(result) if given is None else given

    args, kwargs = tree_map_only((torch.Tensor, torch.device), lower, (args, kwargs))
    return tree_map_only(torch.Tensor, lift, op(*args, **kwargs))


def _copy(source, target, non_blocking=False):
    if source.device != target.device:
        meter.down += source.nbytes * target.is_cpu
        meter.up += source.nbytes * source.is_cpu
        meter.largest_copy = max(meter.largest_copy, source.nbytes)
    _queue.append((target, source))
    if not non_blocking:
        wait()
    return target


def wait():
    """Makes the copies that were only started, and returns how many they were."""
    started, _queue[:] = list(_queue), []
    for target, source in started:
        _behind(target).copy_(_behind(source))
    return len(started)


def _move_sparse(tensor, *, device, **unchanged):
    parts = tensor._indices().to(device), tensor._values().to(device)
    return torch.sparse_coo_tensor(*parts, tensor.shape, check_invariants=False)


def _register():
    everything, kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(_compute, "PrivateUse1")
    kernels.impl("_copy_from", _copy, "PrivateUse1")
    kernels.impl("_to_copy", _move_sparse, "SparsePrivateUse1")
    # These only describe memory, so the CPU's kernels serve as they are.
    for name in ("as_strided", "view", "_reshape_alias"):
        kernels.impl(name, _kernel_of("CPU", getattr(aten, name).default), "PrivateUse1")
    for name in (
        "_sparse_coo_tensor_with_dims_and_tensors",
        "_indices",
        "_values",
        "sparse_dim",
        "dense_dim",
        "_nnz",
        "is_coalesced",
    ):
        kernels.impl(
            name, _kernel_of("SparseCPU", getattr(aten, name).default), "SparsePrivateUse1"
        )
    return everything, kernels


_libraries = _register()  # a library's kernels last as long as it does
