"""Whether torch.distributed has given an optimizer only a share of the model."""

import sys
from types import FrameType

import torch


def is_inside_zero() -> bool:
    """ZeroRedundancyOptimizer makes each rank's optimizer, and leaves no mark on what it passes."""
    module = sys.modules.get("torch.distributed.optim.zero_redundancy_optimizer")
    frame: FrameType | None = sys._getframe()
    while module and frame:
        if frame.f_globals is vars(module) and "self" in frame.f_locals:
            return bool(frame.f_locals["self"].world_size > 1)
        frame = frame.f_back
    return False


def is_fsdp_shard(param: torch.Tensor) -> bool:
    return getattr(param, "_fsdp_flattened", False) and torch.distributed.get_world_size() > 1
