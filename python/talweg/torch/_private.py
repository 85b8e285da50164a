"""Every private name of PyTorch's that Talweg uses, for what PyTorch has no public way to do."""

import ctypes
import gc
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import FrameType
from typing import Any, TypeVar, cast

import torch
from torch.amp.grad_scaler import GradScaler
from torch.autograd.graph import get_gradient_edge
from torch.utils._pytree import tree_map_only as tree_map_only

from .._c import arrays_are_at

Function = TypeVar("Function", bound=Callable[..., Any])

# For speed alone


def untraced(function: Function) -> Function:
    """Keeps torch.compile out. Its stand-ins for tensors have no memory to hand to the library.

    As in torch.optim, the first call imports torch._dynamo, so that `warm_up` can run meanwhile.
    """
    return cast(Function, getattr(torch, "_disable_dynamo", torch.compiler.disable)(function))


def traits_of(tensor: Any) -> tuple[Any, ...] | None:
    """All that decides how a step takes a tensor, but for its address."""
    if tensor is None:
        return None
    strides = tensor.stride() if tensor.layout is torch.strided else None
    flags = tensor.is_neg(), tensor.is_conj(), tensor.is_sparse and tensor.sparse_dim()
    return type(tensor), tensor.device, tensor.layout, tensor.dtype, tensor.shape, strides, flags


def guard(tensors: Iterable[torch.Tensor]) -> Callable[..., bool]:
    """A test of whether its arguments have the traits that these tensors have now.

    The guards of torch.compile do that in less time than Python takes to read one attribute.
    """
    try:
        from torch._C._dynamo.guards import TensorGuards
    except ImportError:
        traits = list(map(traits_of, tensors))
        return lambda *others: list(map(traits_of, others)) == traits
    guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guards.check  # type: ignore[no-any-return]


def address_guard(tensors: Sequence[torch.Tensor]) -> Callable[[], bool]:
    """A test of whether the elements of these tensors are where they are now.

    Inductor's kernels get addresses from a C function, which is ten times as fast as `data_ptr`.
    The tensors must stay dense.
    """
    before = list(map(torch.Tensor.data_ptr, tensors))
    try:
        from torch._C._dynamo.guards import _torchinductor_pyobject_tensor_data_ptr as address_of
    except ImportError:
        return lambda: list(map(torch.Tensor.data_ptr, tensors)) == before
    count = len(tensors)
    arrays = (ctypes.c_void_p * count)(*before), (ctypes.py_object * count)(*tensors)
    return partial(arrays_are_at, *arrays, count, address_of)


def versions(dicts: Sequence[dict[Any, Any]]) -> Callable[[], bool]:
    """A test that passes only if nobody has changed these dicts since. It may fail regardless."""
    try:
        from torch._C._dynamo.guards import dict_version
    except ImportError:
        return lambda: False
    before = list(map(dict_version, dicts))
    return lambda: list(map(dict_version, dicts)) == before


# Kinds of tensor


def entries_of(sparse: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The indices and the values. The public methods would first sort and merge them."""
    return sparse._indices(), sparse._values()


def is_zero_without_memory(tensor: torch.Tensor) -> bool:
    return bool(tensor._is_zerotensor())


def is_traced(tensor: torch.Tensor) -> bool:
    """Whether it belongs to a tracing back end, such as lazy or XLA."""
    return bool(torch._is_functional_tensor(tensor))


def is_view(tensor: torch.Tensor) -> bool:
    """Whether it keeps another tensor alive as its base."""
    return bool(tensor._is_view())


def storage_id(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class Wrapper(torch.Tensor):
    """A tensor without memory of its own, whose operations all go to `__torch_dispatch__`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def shaped_as(cls, like: torch.Tensor, device: Any) -> Any:
        place = (like.stride(), like.storage_offset()) if like.layout is torch.strided else ()
        return torch.Tensor._make_wrapper_subclass(
            cls, like.shape, *place, dtype=like.dtype, device=device
        )


def aliased_arguments(op: Any) -> dict[str, bool]:
    """For each argument of an operation, whether it may write it or return a view of it."""
    return {each.name: each.alias_info is not None for each in op._schema.arguments}


# torch.distributed


def shard_of(dtensor: torch.Tensor) -> torch.Tensor:
    """The very tensor that it holds, where `to_local` may give an alias."""
    return dtensor._local_tensor


def set_shard(dtensor: torch.Tensor, shard: torch.Tensor) -> None:
    dtensor._local_tensor = shard


def is_flattened_by_fsdp(param: torch.Tensor) -> bool:
    return bool(getattr(param, "_fsdp_flattened", False))


def is_inside_zero() -> bool:
    """ZeroRedundancyOptimizer makes each rank's optimizer, and leaves no mark on what it passes."""
    module = sys.modules.get("torch.distributed.optim.zero_redundancy_optimizer")
    frame: FrameType | None = sys._getframe(1)  # not this one, which would hold itself
    while module and frame:
        if frame.f_globals is vars(module) and "self" in frame.f_locals:
            return bool(frame.f_locals["self"].world_size > 1)
        frame = frame.f_back
    return False


# The backward pass


def will_get_gradient(param: torch.Tensor) -> bool:
    """From the backward pass that is running, if one is."""
    return bool(
        param.requires_grad
        and torch._C._current_graph_task_id() != -1
        and torch._C._will_engine_execute_node(get_gradient_edge(param).node)
    )


def gradient_hooks_of(param: torch.Tensor) -> list[object]:
    return list((param._post_accumulate_grad_hooks or {}).values())


def count_gradient_hooks(param: torch.Tensor) -> int:
    return len(param._post_accumulate_grad_hooks or ())


def norms_of(tensors: list[torch.Tensor]) -> Sequence[torch.Tensor]:
    """The 2-norm of each, in one call."""
    return torch._foreach_norm(tensors) if tensors else ()


def call_after_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


# GradScaler


class SeesOverflows:
    """GradScaler leaves the unscaling and the skipping to an optimizer that wants overflows."""

    _wants_overflows: Callable[[], bool]

    @property
    def _step_supports_amp_scaling(self) -> bool:
        return self._wants_overflows()


def scalers_in_use() -> list[GradScaler]:
    """Those that have scaled a loss, of any model. This walks the heap.

    Nothing in a backward pass shows that its loss was scaled, and a scaler meets the optimizer only
    after it.
    """
    found = gc.get_referrers(GradScaler, *GradScaler.__subclasses__())
    return [
        each for each in found if issubclass(type(each), GradScaler) and each._scale is not None
    ]


def has_met(scalers: Sequence[GradScaler], optimizer_id: int) -> bool:
    return any(optimizer_id in scaler._per_optimizer_states for scaler in scalers)
