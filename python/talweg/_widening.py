"""float16 arrays take float16 gradients as they are, until one comes that has more range."""

import os
import tempfile
from collections.abc import Collection, Mapping, Set

import numpy as np

from . import _memory as memory
from ._device import Device
from ._engine import Engine, Lent, Tensor
from ._placement import Gradients, OnHost, Parameter, Rows
from ._rules import spec_text


def outgrown(groups: Set[str], grads: Gradients) -> set[str]:
    """Those of the groups that have a gradient which float16 could turn into 0 or infinity."""
    found = set()
    for parameter, grad in grads.items():
        values = grad.values if isinstance(grad, Rows) else grad
        if parameter.group in groups and getattr(values, "dtype", None) != np.dtype(np.float16):
            found.add(parameter.group)
    return found


def _copy_state(old: OnHost, new: Engine, tensors: Mapping[Parameter, int]) -> None:
    """Only a checkpoint carries everything, bit for bit."""
    copies = {tensor: np.array(p.array, order="C") for p, tensor in tensors.items()}
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "run.safetensors")
        with old.reach(list(tensors)):
            old.engine.save(path)
        with new.loan([Lent(tensor, copy.ctypes.data) for tensor, copy in copies.items()]):
            new.load(path)


def _copy_options(old: Engine, new: Engine, group: str) -> None:
    known = new.describe(group).options
    changes = dict(old.options(group).items() - new.options(group).items())
    changes.pop("grad_dtype", None)
    shared = {key: changes.pop(key) for key in list(changes) if known[key].is_global}
    if shared:
        new.configure(None, spec_text("", shared))
    if changes:
        new.configure(group, spec_text("", changes))


def _add_like(old: OnHost, new: Engine, parameter: Parameter) -> Tensor:
    add = memory.add_buffer if parameter.is_buffer else Engine.add_tensor
    tensor = add(new, parameter.name, parameter.layout[0], parameter.group, old.promises)
    state = set(old.engine.roles(parameter.tensor)) - {"param", "grad", "row_mask"}
    if old.engine.is_frozen(parameter.tensor) and not state:
        new.freeze(tensor, True)
    return tensor


def widen(
    host: OnHost,
    device: Device,
    specs: Mapping[str, str],
    parameters: Collection[Parameter],
    groups: Set[str],
    begun: bool,
) -> None:
    """Gives `groups` f32 gradients. A tensor's formats are fixed, so the run moves to a new engine.

    That is set up from the user's own `specs`, against which a later load judges a file's options.
    """
    old, new = host.engine, Engine(device, specs["default"], host.engine.custom_rules)
    for group, spec in specs.items():
        if group != "default":
            new.add_group(group, spec)
        formats = {key: old.get(key, group) for key in ("param_dtype", "grad_dtype", "master")}
        if group in groups:
            formats["grad_dtype"] = "f32"
        new.configure(group, spec_text("", formats))
    tensors = {parameter: _add_like(host, new, parameter) for parameter in parameters}
    new.allocate()
    for group in specs:
        _copy_options(old, new, group)
    if begun:
        _copy_state(host, new, tensors)
    for parameter, tensor in tensors.items():
        if old.is_frozen(parameter.tensor) != new.is_frozen(tensor):
            new.freeze(tensor, old.is_frozen(parameter.tensor))
    for parameter, tensor in tensors.items():
        parameter.tensor = tensor
        if parameter.group in groups:
            parameter.grad_format = "f32"
    old.become(new)
