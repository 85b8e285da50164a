"""Finding a GradScaler before its scaled gradients are stepped in a backward pass.

Nothing in a pass shows that its loss was scaled, and a scaler meets the optimizer only after it.
"""

import gc

from torch.amp.grad_scaler import GradScaler

from ._tensors import UnsupportedError


def scalers_in_use() -> list[GradScaler]:
    """Those that have scaled a loss, of any model. This walks the heap, so it is done once."""
    found = gc.get_referrers(GradScaler, *GradScaler.__subclasses__())
    return [
        each for each in found if issubclass(type(each), GradScaler) and each._scale is not None
    ]


def check_not_scaled(optimizer_id: int, scalers: list[GradScaler]) -> None:
    if any(optimizer_id in scaler._per_optimizer_states for scaler in scalers):
        raise UnsupportedError(
            "GradScaler needs all gradients before the first update, so it cannot go with "
            "in_backward=True; train in bfloat16, or turn in_backward off"
        )
