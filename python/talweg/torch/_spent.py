"""What stands in a gradient's place from the backward pass that stepped it until `step()`.

With None there, clip_grad_norm_ and its kin would do nothing, and say nothing.
"""

from math import inf
from typing import Any

import torch

from ._tensors import UnsupportedError

aten = torch.ops.aten

# What the user wanted of a gradient, and what to do instead.
ACCUMULATION = (
    "accumulation",
    "call step() after each backward(), checkpoint with use_reentrant=False, and close() an "
    "optimizer that you no longer use",
)
CLIP_NORM = (
    "clip_grad_norm_",
    "give clip_value= instead (and max_grad_norm=0 to Hugging Face's Trainer)",
)
CLIP_VALUE = "clip_grad_value_", "give clip_value= to the optimizer instead"
LOSS_SCALE = "GradScaler", "train in bfloat16, which needs no loss scale"
CANCELLING = "cancelling a gradient", "set requires_grad=False before the forward pass"
USES = {
    "add_": ACCUMULATION,
    "add": ACCUMULATION,
    "clamp_": CLIP_VALUE,
    "_foreach_norm": CLIP_NORM,
    "_amp_foreach_non_finite_check_and_unscale_": LOSS_SCALE,
}


def too_late(use: str, remedy: str) -> UnsupportedError:
    return UnsupportedError(
        f"{use} needs gradients that in_backward=True has already stepped and freed; {remedy}, "
        "or turn in_backward off"
    )


class _Norm(torch.Tensor):
    """Clipping divides its bound by this. It is refused even if this step's norm is below that."""

    def __rtruediv__(self, bound: Any) -> Any:
        if bound != inf:  # which is how trainers measure the norm for their logs
            raise too_late(*CLIP_NORM)
        return torch.tensor(inf)


def norm_of(grad: torch.Tensor) -> torch.Tensor:
    values = grad.coalesce().values() if grad.is_sparse else grad.to_dense()
    norm: torch.Tensor = torch.linalg.vector_norm(values)
    return norm


class SpentGradient(torch.Tensor):
    """It has no memory. It knows its 2-norm, and refuses every other use."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    _norm: torch.Tensor

    @staticmethod
    def __new__(cls: Any, grad: torch.Tensor) -> Any:
        spent = torch.Tensor._make_wrapper_subclass(
            cls, grad.shape, dtype=grad.dtype, device=grad.device
        )
        spent._norm = norm_of(grad)
        return spent

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        first, rest = args[0], tuple(args[1:])
        if op is aten.detach.default:
            alias = torch.Tensor._make_wrapper_subclass(
                cls, first.shape, dtype=first.dtype, device=first.device
            )
            alias._norm = first._norm
            return alias
        if op is aten.linalg_vector_norm.default and rest in ((), (2,)) and not kwargs:
            return first._norm.clone().as_subclass(_Norm)
        if op is aten.mul_.Tensor and bool(torch.as_tensor(rest[0] == 1).all()):
            return first
        name = op.overloadpacket.__name__
        remedy = "see them on their way with Tensor.register_hook"
        raise too_late(*USES.get(name, (f"{name}()", remedy)))

    @property
    def data(self) -> Any:
        return self.detach()

    @data.setter
    def data(self, _: torch.Tensor) -> None:
        raise too_late("replacing a gradient", "change it on its way with Tensor.register_hook")

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"SpentGradient(norm={float(self._norm):.4g})"
