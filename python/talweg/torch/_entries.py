"""A parameter's state on the device, to and from the dict that PyTorch's optimizers keep."""

from collections.abc import Mapping
from typing import Any

import torch

from .._engine import Engine, Lent, Tensor
from .._errors import InvalidError
from .._rules import Rule

Entry = dict[str, Any]

# Where eval() leaves the training parameters, so that they travel with a state_dict.
STASH = "stash"


def state_roles(engine: Engine, tensor: Tensor) -> list[str]:
    return [role for role in engine.roles(tensor) if role not in ("param", "grad")]


def _shape(rule: Rule, role: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    if role in rule.scalars:
        return ()
    special = {
        "row_var": (*shape[:-1], 1),
        "col_var": (*shape[:-2], 1, *shape[-1:]),
        "row_mask": shape[:1],
    }
    return special.get(role, shape)


def _stand_in(param: torch.Tensor, entry: Mapping[str, Any]) -> torch.Tensor:
    """A copy of the parameters, since roles such as "master" are read and written through them."""
    values: torch.Tensor = entry.get(STASH, param)
    return values.detach().to(param.dtype, memory_format=torch.contiguous_format, copy=True)


def read(engine: Engine, rule: Rule, tensor: Tensor, param: torch.Tensor, entry: Entry) -> None:
    steps = engine.steps(tensor)
    entry["step"] = torch.tensor(steps, dtype=torch.float32 if steps < 2**24 else torch.float64)
    values = _stand_in(param, entry)
    with engine.loan([Lent(tensor, values.data_ptr())]):
        for role in state_roles(engine, tensor):
            shape = _shape(rule, role, tuple(param.shape))
            entry[role] = torch.from_numpy(engine.read(tensor, role).reshape(shape))


def steps_of(entry: Mapping[str, Any]) -> int:
    """PyTorch's SGD and Muon keep no count. Their momentum says that a step was taken."""
    return int(entry.get("step", entry.get("momentum_buffer") is not None))


def write(
    engine: Engine, rule: Rule, tensor: Tensor, param: torch.Tensor, entry: Entry, name: str
) -> None:
    """Leaves `entry` as it is. An optional role that it lacks keeps its values."""
    values = _stand_in(param, entry)
    with engine.loan([Lent(tensor, values.data_ptr())]):
        for role in state_roles(engine, tensor):
            if entry.get(role) is None:
                if role in rule.slots and steps_of(entry):
                    raise InvalidError(
                        f'the state of {name} has no "{role}", which {rule.name} needs'
                    )
                continue
            given = torch.as_tensor(entry[role]).detach().to("cpu", torch.float32).to_dense()
            shape = _shape(rule, role, tuple(param.shape))
            if shape and given.shape != shape:
                raise InvalidError(
                    f'"{role}" of {name} has the shape {tuple(given.shape)}, and needs {shape}'
                )
            engine.write(tensor, role, given.numpy())
    engine.set_steps(tensor, steps_of(entry))
