"""The state_dicts and keywords of other packages' optimizers: converted, or refused by name.

A state_dict does not name its class, so a package is known by its keys. None of them is imported.
A conversion removes the keys that it has read, so that a later save is Talweg's own.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch

from .._errors import InvalidError
from .._handle import uninterrupted
from .._rules import Rule
from ._narrow import Content, showing
from ._options import Group, Translator, keys_of
from ._placement import local_of, with_local
from ._state import AT_AVERAGE, STEP, Entry, State, copy_of, steps_of

Entries = dict[torch.Tensor, Entry]  # of one group's parameters
Conversion = Callable[[Rule, Group, Entries], None]

DECOUPLED = "decoupled_weight_decay"
# Other packages' names for Talweg's options.
SYNONYMS = {
    "decouple": DECOUPLED,
    "decouple_wd": DECOUPLED,
    "decoupled": DECOUPLED,
    "decoupled_decay": DECOUPLED,
    "weight_decouple": DECOUPLED,
    "use_bias_correction": "bias_correction",
}
# Options that a rule may lack, and the value at which each does nothing.
OFF = {
    "amsgrad": False,
    "caution": False,
    "corrected_weight_decay": False,
    "decay_at_z": False,
    "decouple_lr": False,
    "fixed_decay": False,
    "rectify": False,
    "slice_p": 1,
}
# Keys that change no arithmetic: how a step is carried out, and the notes of schedulers.
HARMLESS = """foreach fused capturable differentiable maximize degenerated_to_sgd max_lr_snapshot
    initial_lr min_lr max_lr swa_lr lr_scale initial_momentum base_momentum max_momentum""".split()  # noqa: SIM905
# State of methods that Talweg lacks, whose other state looks like that of one of its rules.
OTHER_METHODS = {
    "eps_sq": "StableAdamW",
    "exp_avg_diff": "Adan",
    "exp_avg_lr_1": "LaProp",
    "GG": "the published form of SOAP",
    "la_param": "Ranger",
    "max1": "8-bit state without blocks",
    "unorm_vec": "bitsandbytes' max_unorm",
}
BITSANDBYTES = "__bnb_optimizer_quant_state__"  # under which newer versions nest their tensors


def _refusal(rule: Rule, key: str, value: Any, advice: str = "") -> InvalidError:
    return InvalidError(f"Talweg's {rule.name} has nothing like {key}={value!r}{advice}")


def _need_rule(rule: Rule, package: str, names: Sequence[str]) -> None:
    if rule.name not in names:
        raise InvalidError(
            f"this state of {package} cannot go on under {rule.name}; it needs {' or '.join(names)}"
        )


def _drop(mapping: dict[str, Any], keys: str) -> None:
    for key in keys.split():
        mapping.pop(key, None)


def respell(rule: Rule, options: Group, own: Collection[str] = ()) -> None:
    """Gives another package's options Talweg's names. `own` are keys of the user's."""
    for key in sorted(options.keys() - keys_of(rule) - {*own}):
        if key in OFF and (value := options.pop(key)) != OFF[key]:
            raise _refusal(rule, key, value, f", only like {key}={OFF[key]}")
        if SYNONYMS.get(key) in rule.options:
            value = options.pop(key)
            if options.setdefault(SYNONYMS[key], value) != value:
                raise InvalidError(f"{key} is another name for {SYNONYMS[key]}; give one of them")
        if key == "fsdp_in_use":  # Talweg sees for itself whether a model is sharded
            del options[key]


def _decoded(param: torch.Tensor, decode: Callable[[], torch.Tensor]) -> torch.Tensor:
    """A tensor that is decoded when it is read, so that a load holds only one in fp32."""
    like = torch.empty(local_of(param).shape, dtype=torch.float32, device="meta")
    return with_local(param, showing(Content(lambda: decode().cpu(), like)))


def _check_size(key: str, value: torch.Tensor, param: torch.Tensor) -> None:
    if local_of(value).numel() != local_of(param).numel():
        raise InvalidError(
            f'"{key}" has the shape {tuple(value.shape)}, and its parameter {tuple(param.shape)}'
        )


# The packages


def _from_schedulefree(rule: Rule, group: Group, entries: Entries) -> None:
    is_adamw = "betas" in group
    _need_rule(rule, "schedulefree", ["schedule_free_adamw" if is_adamw else "schedule_free_sgd"])
    if "silent_sgd_phase" in group:  # RAdamScheduleFree
        raise _refusal(rule, "silent_sgd_phase", group["silent_sgd_phase"])
    if power := group.pop("r", 0):
        raise _refusal(rule, "r", power, ", only like r=0")
    group |= {DECOUPLED: True} if is_adamw else {"beta1": group.pop("momentum")}
    steps, lr_max, weight_sum = (float(group.pop(key)) for key in ("k", "lr_max", "weight_sum"))
    # Talweg counts the sum in units of the latest weight.
    total = weight_sum / lr_max ** group["weight_lr_power"] if lr_max > 0 else steps
    # The classes that take a closure have no modes, and rest at the average.
    mode = {} if group.pop("train_mode", False) else {AT_AVERAGE: True}
    for entry in entries.values():
        if "z" in entry:
            entry.update({STEP: int(steps), "lr_max": lr_max, "total_weight": total, **mode})


def _from_prodigyopt(rule: Rule, group: Group, entries: Entries) -> None:
    _need_rule(rule, "prodigyopt", ["prodigy"])
    respell(rule, group)
    scalars = {key: float(group.pop(key)) for key in rule.scalars} | {STEP: group.pop("k")}
    _drop(group, "d_denom d_hat")
    for param, entry in entries.items():
        if "p0" in entry:
            if entry["p0"].ndim == 0:  # it stands for weights that started as zeros
                entry["p0"] = entry["p0"].expand(param.shape)
            for key in ("s", "p0"):
                _check_size(key, entry[key], param)
                entry[key] = entry[key].reshape(param.shape)
            if group["betas"][0] == 0:
                entry.setdefault("exp_avg", torch.zeros_like(entry["exp_avg_sq"]))
            entry.update(scalars)


def _decode_blocks(codes: torch.Tensor, table: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """Blocks have had 256 elements since bitsandbytes 0.44, and 2,048 before."""
    size = codes.numel()
    block = 256 if len(scales) == math.ceil(size / 256) else 2048
    values = table.cpu()[codes.cpu().flatten().int()]
    return values.mul_(scales.cpu().repeat_interleave(block)[:size])


def _from_bitsandbytes(rule: Rule, group: Group, entries: Entries) -> None:
    betas = group["betas"]
    if len(betas) != 2 or not betas[1]:  # AdEMAMix; SGD, RMSprop, Adagrad and LARS
        raise InvalidError(
            f"from bitsandbytes only Adam, AdamW and Lion can go on, and this one has {betas=}"
        )
    is_adam = "t_alpha" in group or any("state2" in entry for entry in entries.values())
    if is_adam or any("state1" in entry for entry in entries.values()):
        _need_rule(rule, "bitsandbytes", ["adam", "adamw"] if is_adam else ["lion"])
    _drop(group, "alpha t_alpha t_beta3")
    group[DECOUPLED] = True  # its Adam's too
    for param, entry in entries.items():
        for number, role in enumerate(("exp_avg", "exp_avg_sq"), 1):
            if f"state{number}" in entry:
                entry[role] = codes = entry.pop(f"state{number}")
                if not codes.is_contiguous():
                    raise InvalidError(
                        f'bitsandbytes\' "state{number}" has the strides {codes.stride()}, which '
                        "its CPU kernels follow and its GPU kernels ignore; make it contiguous(), "
                        "or for a run on a GPU, view its memory as contiguous with as_strided()"
                    )
                if codes.dtype == torch.uint8:
                    _check_size(f"state{number}", codes, param)
                    side = entry.pop(f"qmap{number}"), entry.pop(f"absmax{number}")
                    entry[role] = _decoded(param, functools.partial(_decode_blocks, codes, *side))


def _is_torchaos(value: Any) -> bool:
    return torch.is_tensor(value) and type(local_of(value)).__module__.startswith("torchao.")


def _from_torchao(rule: Rule, group: Group, entries: Entries) -> None:
    for param, entry in entries.items():
        for key in [key for key, value in entry.items() if _is_torchaos(value)]:
            _check_size(key, entry[key], param)
            entry[key] = _decoded(param, local_of(entry[key]).dequantize)


def _from_optimi(rule: Rule, group: Group, entries: Entries) -> None:
    kinds = {"eps": ["adam", "adamw"], "momentum": ["sgd"], "beta1": ["lion"]}
    _need_rule(rule, "optimi", next(names for key, names in kinds.items() if key in group))
    steps = group.pop(STEP, 0)
    _drop(group, "kahan_sum triton gradient_release setup torch_init")
    if rule.name == "sgd":
        group["dampening"] = group["momentum"] if group["dampening"] else 0
    else:
        group["betas"] = group.pop("beta1"), group.pop("beta2")
    for entry in entries.values():
        _drop(entry, "kahan_comp group")
        if rule.name == "sgd" and "exp_avg" in entry:
            entry["momentum_buffer"] = entry.pop("exp_avg")
        if "exp_avg_sq" in entry:  # its moments include their bias correction
            entry.setdefault(STEP, steps)
            for role, beta in zip(("exp_avg", "exp_avg_sq"), group["betas"], strict=True):
                entry[role] = entry[role].float() * (1 - beta ** steps_of(entry))


def _from_elsewhere(rule: Rule, group: Group, entries: Entries) -> None:
    """Where timm's optimizers, and others like them, mean something else by Talweg's names."""
    if "lr_in_momentum" in group:  # RMSpropTF, at either value
        raise _refusal(rule, "lr_in_momentum", group["lr_in_momentum"])
    if rule.name == "sgd" and {"caution", "nesterov"} <= group.keys():  # SGDW
        group[DECOUPLED] = True
    if rule.name == "adabelief" and "eps" in group:
        group.setdefault("eps_root", group["eps"])


def _conversion_for(group: Group, entries: Iterable[Entry]) -> Conversion:
    if {"k", "weight_sum", "lr_max"} <= group.keys():
        return _from_schedulefree
    if {"k", "d", "d_max", "d_numerator"} <= group.keys():
        return _from_prodigyopt
    if {"kahan_sum", "decouple_lr", "gradient_release"} <= group.keys():
        return _from_optimi
    if {"t_alpha", "t_beta3"} <= group.keys():
        return _from_bitsandbytes
    for entry in entries:
        if "state1" in entry:
            return _from_bitsandbytes
        if any(map(_is_torchaos, entry.values())):
            return _from_torchao
    return _from_elsewhere


# Loading


def _is_foreign(group: Group, arguments: Collection[str], own: Collection[str]) -> bool:
    """Talweg's groups have "maximize", as do PyTorch's since 1.13, and some of timm's."""
    is_pytorchs = "foreach" in arguments and group.keys() >= {*arguments}
    has_others_keys = not {"caution", *SYNONYMS}.isdisjoint(group.keys() - {*own})
    return "maximize" not in group or (has_others_keys and not is_pytorchs)


def _flat_copy(entry: Entry) -> Entry:
    flat = {**entry, **entry.get(BITSANDBYTES, {})}
    _drop(flat, BITSANDBYTES)
    for key in sorted(OTHER_METHODS.keys() & flat.keys()):
        raise InvalidError(f'the loaded "{key}" is for {OTHER_METHODS[key]}, which Talweg lacks')
    return flat


def _check_counts(rule: Rule, entries: Iterable[Entry]) -> None:
    if rule.name in ("lion", "sgdm"):  # whose steps are all alike
        return
    for entry in entries:
        roles = sorted(role for role in rule.slots if entry.get(role) is not None)
        if roles and STEP not in entry and not steps_of(entry):
            raise InvalidError(
                f'the loaded state has "{roles[0]}" without "{STEP}", and {rule.name} cannot go on '
                "without knowing how many steps were taken; put that count in each entry"
            )


def _check_bases(rule: Rule, entries: Iterable[Entry]) -> None:
    """SOAP's moments have the names of Adam's, but mean nothing without its bases."""
    if any(entry.keys() - rule.slots >= {"basis", "covariance"} for entry in entries):
        _need_rule(rule, "SOAP", ["soap"])


def _check_keys(rule: Rule, group: Group, suspects: Collection[str]) -> None:
    for key in sorted({*suspects} & group.keys() - keys_of(rule) - {*HARMLESS}):
        if isinstance(group[key], bool | int | float):
            advice = (
                ", which the loaded groups have; if it is a key of your own, give it to this "
                "optimizer's groups before the load, or delete it from the state_dict"
            )
            raise _refusal(rule, key, group[key], advice)


def convert(
    groups: Sequence[Group],
    state: State,
    before: Sequence[Group],
    translate: Translator,
    arguments: Collection[str],
) -> None:
    """Rewrites loaded groups, and replaces their entries in `state`, if another package saved them.

    `before` are the optimizer's groups until now, and `arguments` those of its class.
    """
    own = {key for group in before for key in group}
    rules = [translate.of(old | group).rule for old, group in zip(before, groups, strict=True)]
    entries: list[Entries] = [
        {param: state[param] for param in group["params"] if isinstance(state.get(param), dict)}
        for group in groups
    ]
    if not any(_is_foreign(group, arguments, own) for group in groups):
        for rule, each in zip(rules, entries, strict=True):
            _check_counts(rule, each.values())
            _check_bases(rule, each.values())
        return
    entries = [{param: _flat_copy(each[param]) for param in each} for each in entries]
    conversion = _conversion_for(groups[0], (entry for each in entries for entry in each.values()))
    is_known = conversion is not _from_elsewhere
    suspects = set(groups[0]).intersection(*groups) - own  # every group gets an optimizer's options
    for rule, group, each in zip(rules, groups, entries, strict=True):
        conversion(rule, group, each)
        respell(rule, group, () if is_known else own)
        _check_counts(rule, each.values())
        _check_keys(rule, group, () if is_known else suspects)
        state.update(each)


def resting_at_average(groups: Sequence[Group], state: State) -> list[tuple[Group, torch.Tensor]]:
    """The parameters whose state schedulefree saved in eval mode, until `leave_average`."""
    return [
        (group, param)
        for group in groups
        if "weight_lr_power" in group
        for param in group["params"]
        if AT_AVERAGE in state.get(param, ())
    ]


def leave_average(groups: Sequence[Group], state: State, translate: Translator) -> None:
    """Works the training weights out. A load cannot, since the model may be loaded after it."""
    if not (resting := resting_at_average(groups, state)):
        return
    with uninterrupted():
        for group, param in resting:
            entry, read = state[param], translate.of(group)
            beta1 = read(group).get("beta1", read.rule.options["beta1"].default)
            entry["z"] = copy_of(entry["z"])  # or it might move along with the weights
            param.detach().lerp_(entry["z"].to(param), 1 - float(beta1))
            del entry[AT_AVERAGE]
