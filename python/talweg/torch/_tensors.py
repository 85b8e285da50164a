"""PyTorch's tensors as host memory that an engine can borrow."""

from collections.abc import Sequence

import torch

from .._arrays import overlapping_pairs
from .._engine import FORMATS, Engine, Lent, Tensor
from .._errors import InvalidError

DTYPES = {getattr(torch, name): stored for name, stored in FORMATS.items()}


def check(tensor: torch.Tensor, what: str) -> None:
    if not tensor.is_cpu:
        raise InvalidError(
            f"{what} is on {tensor.device}, and OpenCL cannot share memory with "
            f"{tensor.device.type.upper()}; keep the model on the CPU, or use torch.optim"
        )
    if tensor.dtype not in DTYPES:
        raise InvalidError(f"{what} is {tensor.dtype}; Talweg takes float32, bfloat16 and float16")


def waves(params: Sequence[torch.Tensor]) -> list[list[int]]:
    """Indices in turns, so that parameters on the same memory are updated one after another."""
    alike = {2: torch.int16, 4: torch.int32}  # NumPy has no bfloat16
    arrays = [param.detach().view(alike[param.itemsize]).numpy() for param in params]
    turns = [0] * len(params)
    for earlier, later in sorted(overlapping_pairs(arrays)):
        turns[later] = max(turns[later], turns[earlier] + 1)
    return [[i for i, own in enumerate(turns) if own == turn] for turn in range(max(turns) + 1)]


class Batch:
    """The tensors of one step. Only what is not contiguous is copied."""

    def __init__(self) -> None:
        self._lent: list[Lent] = []
        self._kept: list[torch.Tensor] = []
        self._copied: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._to_zero: list[torch.Tensor] = []

    def add(self, tensor: Tensor, param: torch.Tensor, sparse: bool, zero_grad: bool) -> None:
        grad = param.grad
        assert grad is not None
        if not sparse:
            parts = [(grad if grad.layout is torch.strided else grad.to_dense()).contiguous()]
        elif grad.is_sparse and grad.sparse_dim() == 1:
            parts = [grad._values().contiguous(), grad._indices()[0].int()]
        else:
            raise InvalidError(
                "a sparse group needs gradients that are sparse in their rows, as those of "
                "Embedding(sparse=True) are; give dense ones to a dense optimizer, such as Adam"
            )
        if zero_grad and parts[0] is not grad:
            self._to_zero.append(grad)
        values = param.contiguous()
        if values is not param:
            self._copied.append((param, values))
        self._kept += [values, *parts]
        addresses = [part.data_ptr() for part in (values, *parts)]
        self._lent.append(Lent(tensor, *addresses, *map(len, parts[1:])))

    def step(self, engine: Engine) -> None:
        with engine.loan(self._lent):
            engine.step()
        for param, values in self._copied:
            param.copy_(values)
        for grad in self._to_zero:
            grad.zero_()
