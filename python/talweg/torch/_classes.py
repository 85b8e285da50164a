"""A class for each rule of the library. Editors and type checkers read `_classes.pyi` instead."""

import types
from typing import Any

import torch

from .._rules import rules
from ._optimizer import Optimizer

# Any other name follows from the rule's: "my_rule" becomes MyRule.
SPELLINGS = """SGD SGDM NAG RMSprop AdamW AMSGrad NAdam RAdam ASGD AdaBelief AdEMAMix ADOPT
    ScheduleFreeSGD ScheduleFreeAdamW LAMB LARS NorMuon SOAP""".split()  # noqa: SIM905


def _name_of(rule: str) -> str:
    name = rule.title().replace("_", "")
    return next((known for known in SPELLINGS if known.lower() == name.lower()), name)


def _define(name: str, body: dict[str, Any], **keywords: Any) -> None:
    namesakes = [getattr(torch.optim, name)] if hasattr(torch.optim, name) else []
    body = {"__module__": __package__, **body}
    globals()[name] = types.new_class(
        name, (Optimizer, *namesakes), keywords, lambda namespace: namespace.update(body)
    )
    __all__.append(name)


def _adagrads_state_dict(self: Optimizer) -> dict[str, Any]:
    """PyTorch's Adagrad cannot start a parameter's state later, so all get theirs now.

    A frozen one has it only in the result.
    """
    frozen = []
    for group in self.param_groups:
        for param in group["params"] if self._runner.translate.of(group).rule is self.rule else ():
            if (param.is_floating_point() or param.is_complex()) and not self.state.get(param):
                start = group["initial_accumulator_value"] * (1 + 1j if param.is_complex() else 1)
                dtype = torch.promote_types(param.dtype, torch.float32)
                self.state[param] = {
                    "step": torch.zeros((), dtype=torch.float32, device="cpu"),
                    "sum": torch.full_like(param, start, dtype=dtype, device="cpu"),
                }
                frozen += [] if param.requires_grad else [param]
    saved = Optimizer.state_dict(self)
    for param in frozen:
        del self.state[param]
    return saved


__all__: list[str] = []
for rule in rules():
    _define(
        _name_of(rule),
        {"state_dict": _adagrads_state_dict} if rule == "adagrad" else {},
        rule=rule,
        **({"decoupled_weight_decay": True} if rule == "adamw" else {}),
    )
_define(
    "SparseAdam",
    {"__doc__": "Adam for the rows that a sparse gradient names, and no others."},
    rule="adam",
    sparse=True,
    eps_hat=True,
)
