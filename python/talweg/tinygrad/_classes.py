"""The optimizers by name. Those that tinygrad has take its arguments and defaults.

`fused` is accepted and unused, since every step is fused.
"""

from typing import Any, ClassVar

from .._errors import InvalidError
from ._optimizer import Optimizer, Params


class SGD(Optimizer):
    """Gradient descent. `classic` puts the rate inside the momentum."""

    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        classic: bool = False,
        device: str | None = None,
        fused: bool = True,
        **options: Any,
    ) -> None:
        own = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        own["nesterov"] = nesterov and momentum > 0
        rule = "lars trust_ratio=false" if classic else "sgd"
        super().__init__(params, rule, device=device, **own | options)


class LARS(Optimizer):
    """Momentum with a rate for each tensor."""

    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        momentum: float = 0.9,
        weight_decay: float = 1e-4,
        ns_steps: int = 0,
        ns_coefficients: None = None,
        nesterov: bool = False,
        classic: bool = True,
        pre_wd: bool = True,
        tcoef: float = 0.001,
        device: str | None = None,
        fused: bool = True,
        **options: Any,
    ) -> None:
        if ns_coefficients or not classic or not pre_wd:
            raise InvalidError(
                "LARS has only its classic form; use Muon for ns_coefficients, SGD for "
                "classic=False, and decoupled_weight_decay=True for pre_wd=False"
            )
        own = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        own["nesterov"] = nesterov and momentum > 0
        own |= {"trust_coefficient": tcoef} if tcoef else {"trust_ratio": False}
        super().__init__(params, "lars sum_of_norms=true", device=device, **own | options)


class Muon(Optimizer):
    """Orthogonal momentum. As in tinygrad, a bias counts as a matrix too."""

    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        momentum: float = 0.95,
        weight_decay: float = 0.1,
        ns_steps: int = 5,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        nesterov: bool = True,
        device: str | None = None,
        fused: bool = True,
        **options: Any,
    ) -> None:
        if len(ns_coefficients) != 3:
            raise InvalidError(f"ns_coefficients is {ns_coefficients}; give three numbers")
        own: dict[str, Any] = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        own["nesterov"] = nesterov
        own |= dict(zip(("ns_a", "ns_b", "ns_c"), ns_coefficients, strict=True), ns_steps=ns_steps)
        own |= {"adjust_lr_fn": "none", "matrices": "any"}
        super().__init__(params, "muon", device=device, **own | options)


class Adam(Optimizer):
    """Momentum over a running root mean square."""

    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
        device: str | None = None,
        fused: bool = True,
        **options: Any,
    ) -> None:
        own = {"lr": lr, "beta1": b1, "beta2": b2, "eps": eps}
        super().__init__(params, "adam", device=device, **own | options)


class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        device: str | None = None,
        fused: bool = True,
        **options: Any,
    ) -> None:
        own = {"lr": lr, "beta1": b1, "beta2": b2, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, "adamw", device=device, **own | options)


class LAMB(Optimizer):
    """AdamW with a rate for each tensor, which `adam` turns off."""

    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        adam: bool = False,
        device: str | None = None,
        fused: bool = True,
        **options: Any,
    ) -> None:
        own = {"lr": lr, "beta1": b1, "beta2": b2, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, "adamw" if adam else "lamb", device=device, **own | options)


class _ByRule(Optimizer):
    """A rule that tinygrad lacks, with the names and defaults of its options in Talweg."""

    rule: ClassVar[str]

    def __init_subclass__(cls, rule: str | None = None) -> None:
        cls.rule = rule or cls.rule

    def __init__(self, params: Params, lr: float | None = None, **options: Any) -> None:
        super().__init__(params, self.rule, **options if lr is None else {"lr": lr, **options})


# fmt: off
class SGDM(_ByRule, rule="sgdm"): ...
class NAG(_ByRule, rule="nag"): ...
class Adagrad(_ByRule, rule="adagrad"): ...
class Adadelta(_ByRule, rule="adadelta"): ...
class RMSprop(_ByRule, rule="rmsprop"): ...
class AMSGrad(_ByRule, rule="amsgrad"): ...
class NAdam(_ByRule, rule="nadam"): ...
class Adamax(_ByRule, rule="adamax"): ...
class RAdam(_ByRule, rule="radam"): ...
class ASGD(_ByRule, rule="asgd"): ...
class Rprop(_ByRule, rule="rprop"): ...
class Lion(_ByRule, rule="lion"): ...
class AdaBelief(_ByRule, rule="adabelief"): ...
class AdEMAMix(_ByRule, rule="ademamix"): ...
class ScheduleFreeSGD(_ByRule, rule="schedule_free_sgd"): ...
class ScheduleFreeAdamW(_ByRule, rule="schedule_free_adamw"): ...
class Adafactor(_ByRule, rule="adafactor"): ...
class NorMuon(_ByRule, rule="normuon"): ...
class ADOPT(_ByRule, rule="adopt"): ...
class Prodigy(_ByRule, rule="prodigy"): ...
class SOAP(_ByRule, rule="soap"): ...
