# Written by scripts/torch_stub.py.

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias, TypedDict

import torch
from torch.optim.optimizer import ParamsT
from typing_extensions import Unpack

from .._custom import CustomRule
from .._device import DeviceLike
from ._optimizer import Optimizer

_Number: TypeAlias = float | torch.Tensor

__all__ = [  # noqa: RUF022
    "SGD",
    "SGDM",
    "NAG",
    "Adagrad",
    "Adadelta",
    "RMSprop",
    "Adam",
    "AdamW",
    "AMSGrad",
    "NAdam",
    "Adamax",
    "RAdam",
    "ASGD",
    "Rprop",
    "Lion",
    "AdaBelief",
    "AdEMAMix",
    "ScheduleFreeSGD",
    "ScheduleFreeAdamW",
    "LAMB",
    "LARS",
    "Adafactor",
    "Muon",
    "NorMuon",
    "ADOPT",
    "Prodigy",
    "SOAP",
    "SparseAdam",
]

class _Options(TypedDict, total=False):
    cautious_decay: bool | None
    l1: _Number | None
    lookahead: _Number | Literal["momentum"] | None
    adaptive_clip: _Number | Literal["off"] | None
    clip_value: _Number | Literal["off"] | None
    lower_bound: _Number | None
    upper_bound: _Number | None
    zero_grad: bool | None
    ema: _Number | Literal["off"] | None
    ema_correction: bool | None
    mean: bool | None
    mean_start: int | None
    schedule: (
        Literal[
            "constant",
            "step",
            "exponential",
            "linear",
            "cosine",
            "inverse_sqrt",
            "wsd",
            "one_cycle",
        ]
        | None
    )
    warmup_steps: int | None
    total_steps: int | None
    end_factor: _Number | None
    gamma: _Number | None
    step_size: int | None
    restart_steps: int | None
    restart_growth: int | None
    decay_steps: int | None
    pct_start: _Number | None
    div_factor: _Number | None
    final_div_factor: _Number | None
    state_dtype: Literal["f32", "bf16", "q8", "q4"] | None
    master: Literal["split", "none"] | None
    row_mask: bool | None
    sparse: bool | None
    clip_norm: _Number | Literal["off"] | None
    skip_nonfinite: bool | None
    skip_norm: _Number | Literal["off"] | None
    loss_scale: _Number | Literal["off", "dynamic"] | None
    initial_scale: _Number | None
    growth_interval: int | None
    growth_factor: _Number | None
    backoff_factor: _Number | None
    micro_batches: int | None
    seed: int | None
    monitor: bool | None
    device: DeviceLike
    in_place: bool | None
    offload: bool
    in_backward: bool
    rules: CustomRule | Iterable[CustomRule]

class SGD(Optimizer, torch.optim.SGD):
    """Gradient descent, with optional momentum."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        momentum: _Number | None = 0,
        dampening: _Number | None = 0,
        weight_decay: _Number | None = 0,
        nesterov: bool | None = False,
        *,
        maximize: bool | None = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class SGDM(Optimizer):
    """Momentum as a moving average."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.01,
        beta1: _Number | None = 0.9,
        *,
        weight_decay: _Number | None = 0.0,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class NAG(Optimizer):
    """Nesterov's method, with the gradient taken ahead."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        momentum: _Number | None = 0.9,
        dampening: _Number | None = 0.0,
        nesterov: bool | None = False,
        *,
        weight_decay: _Number | None = 0.0,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class Adagrad(Optimizer, torch.optim.Adagrad):
    """Rates that fall with each element's gradients so far."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.01,
        lr_decay: _Number | None = 0,
        weight_decay: _Number | None = 0,
        initial_accumulator_value: _Number | None = 0,
        eps: _Number | None = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool | None = False,
        differentiable: bool = False,
        fused: bool | None = None,
        eps_root: _Number | None = 0.0,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class Adadelta(Optimizer, torch.optim.Adadelta):
    """Rates from the ratio of recent updates to gradients."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 1.0,
        rho: _Number | None = 0.9,
        eps: _Number | None = 1e-06,
        weight_decay: _Number | None = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool | None = False,
        differentiable: bool = False,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class RMSprop(Optimizer, torch.optim.RMSprop):
    """Rates from each element's recent gradients."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.01,
        alpha: _Number | None = 0.99,
        eps: _Number | None = 1e-08,
        weight_decay: _Number | None = 0,
        momentum: _Number | None = 0,
        centered: bool | None = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool | None = False,
        differentiable: bool = False,
        *,
        eps_root: _Number | None = 0.0,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class Adam(Optimizer, torch.optim.Adam):
    """Momentum over a running root mean square."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.999),
        eps: _Number | None = 1e-08,
        weight_decay: _Number | None = 0,
        amsgrad: bool | None = False,
        *,
        foreach: bool | None = None,
        maximize: bool | None = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool | None = False,
        eps_root: _Number | None = 0.0,
        bias_correction: bool | None = True,
        eps_hat: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class AdamW(Optimizer, torch.optim.AdamW):
    """Adam with decoupled weight decay."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.999),
        eps: _Number | None = 1e-08,
        weight_decay: _Number | None = 0.01,
        amsgrad: bool | None = False,
        *,
        maximize: bool | None = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        eps_root: _Number | None = 0.0,
        bias_correction: bool | None = True,
        eps_hat: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class AMSGrad(Optimizer):
    """Adam with rates that never rise."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.999),
        eps: _Number | None = 1e-08,
        eps_root: _Number | None = 0.0,
        amsgrad: bool | None = True,
        bias_correction: bool | None = True,
        eps_hat: bool | None = False,
        *,
        weight_decay: _Number | None = 0.0,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class NAdam(Optimizer, torch.optim.NAdam):
    """Adam with Nesterov's momentum."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.002,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.999),
        eps: _Number | None = 1e-08,
        weight_decay: _Number | None = 0,
        momentum_decay: _Number | None = 0.004,
        decoupled_weight_decay: bool | None = False,
        *,
        foreach: bool | None = None,
        maximize: bool | None = False,
        capturable: bool = False,
        differentiable: bool = False,
        eps_root: _Number | None = 0.0,
        **options: Unpack[_Options],
    ) -> None: ...

class Adamax(Optimizer, torch.optim.Adamax):
    """Momentum over a fading maximum."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.002,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.999),
        eps: _Number | None = 1e-08,
        weight_decay: _Number | None = 0,
        foreach: bool | None = None,
        *,
        maximize: bool | None = False,
        differentiable: bool = False,
        capturable: bool = False,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class RAdam(Optimizer, torch.optim.RAdam):
    """Adam with a warm-up of its own."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.999),
        eps: _Number | None = 1e-08,
        weight_decay: _Number | None = 0,
        decoupled_weight_decay: bool | None = False,
        *,
        foreach: bool | None = None,
        maximize: bool | None = False,
        capturable: bool = False,
        differentiable: bool = False,
        **options: Unpack[_Options],
    ) -> None: ...

class ASGD(Optimizer, torch.optim.ASGD):
    """Gradient descent at a falling rate, with the mean iterate."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.01,
        lambd: _Number | None = 0.0001,
        alpha: _Number | None = 0.75,
        t0: _Number | None = 1000000.0,
        weight_decay: _Number | None = 0,
        foreach: bool | None = None,
        maximize: bool | None = False,
        differentiable: bool = False,
        capturable: bool = False,
        *,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class Rprop(Optimizer, torch.optim.Rprop):
    """Steps sized by the signs of full-batch gradients."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.01,
        etas: tuple[_Number | None, _Number | None] | None = (0.5, 1.2),
        step_sizes: tuple[_Number | None, _Number | None] | None = (1e-06, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool | None = False,
        differentiable: bool = False,
        weight_decay: _Number | None = 0.0,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class Lion(Optimizer):
    """The sign of momentum, in half of Adam's state."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.0001,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.99),
        *,
        weight_decay: _Number | None = 0.0,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = True,
        **options: Unpack[_Options],
    ) -> None: ...

class AdaBelief(Optimizer):
    """Momentum over the gradient's deviation from it."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.999),
        eps: _Number | None = 1e-16,
        eps_root: _Number | None = 1e-16,
        *,
        weight_decay: _Number | None = 0.0,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = True,
        **options: Unpack[_Options],
    ) -> None: ...

class AdEMAMix(Optimizer):
    """Adam with a second, slow momentum."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        betas: tuple[_Number | None, _Number | None, _Number | None] | None = (0.9, 0.999, 0.9999),
        alpha: _Number | None = 5.0,
        beta3_warmup: int | None = 0,
        alpha_warmup: int | None = 0,
        eps: _Number | None = 1e-08,
        eps_root: _Number | None = 0.0,
        *,
        weight_decay: _Number | None = 0.0,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = True,
        **options: Unpack[_Options],
    ) -> None: ...

class ScheduleFreeSGD(Optimizer):
    """Gradient descent whose average needs no schedule."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 1.0,
        beta1: _Number | None = 0.9,
        weight_lr_power: _Number | None = 2.0,
        *,
        weight_decay: _Number | None = 0.0,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class ScheduleFreeAdamW(Optimizer):
    """AdamW whose average needs no schedule."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.0025,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.999),
        weight_lr_power: _Number | None = 2.0,
        eps: _Number | None = 1e-08,
        *,
        weight_decay: _Number | None = 0.0,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = True,
        **options: Unpack[_Options],
    ) -> None: ...

class LAMB(Optimizer):
    """AdamW with a rate for each tensor, for large batches."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.999),
        eps: _Number | None = 1e-06,
        eps_root: _Number | None = 0.0,
        trust_ratio: bool | None = None,
        *,
        weight_decay: _Number | None = 0.0,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = True,
        **options: Unpack[_Options],
    ) -> None: ...

class LARS(Optimizer):
    """Momentum with a rate for each tensor, for large batches."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 1.0,
        momentum: _Number | None = 0.9,
        nesterov: bool | None = False,
        eps: _Number | None = 0.0,
        trust_ratio: bool | None = None,
        trust_coefficient: _Number | None = 0.001,
        sum_of_norms: bool | None = False,
        *,
        weight_decay: _Number | None = 0.0,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class Adafactor(Optimizer, torch.optim.Adafactor):
    """Adaptive rates from a row and a column of state."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.01,
        beta2_decay: _Number | None = -0.8,
        eps: tuple[_Number | None, _Number | None] | None = (None, 0.001),
        d: _Number | None = 1.0,
        weight_decay: _Number | None = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool | None = False,
        relative_step: bool | None = True,
        scale_parameter: bool | None = True,
        decoupled_weight_decay: bool | None = True,
        **options: Unpack[_Options],
    ) -> None: ...

class Muon(Optimizer, torch.optim.Muon):
    """Orthogonal momentum, for matrices."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        weight_decay: _Number | None = 0.1,
        momentum: _Number | None = 0.95,
        nesterov: bool | None = True,
        ns_coefficients: tuple[_Number | None, _Number | None, _Number | None] | None = (
            3.4445,
            -4.775,
            2.0315,
        ),
        eps: _Number | None = 1e-07,
        ns_steps: int | None = 5,
        adjust_lr_fn: Literal["original", "match_rms_adamw", "none", "spectral_unclamped"]
        | None = None,
        *,
        coefficients: Literal["triple", "polar_express"] | None = "triple",
        matrices: Literal["auto", "flatten", "stack", "any"] | None = "auto",
        split: int | str | Sequence[int] | None = 1,
        split_columns: int | str | Sequence[int] | None = 1,
        decoupled_weight_decay: bool | None = True,
        maximize: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class NorMuon(Optimizer):
    """Muon that moves all rows alike."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        momentum: _Number | None = 0.95,
        nesterov: bool | None = True,
        eps: _Number | None = 1e-30,
        ns_steps: int | None = 5,
        coefficients: Literal["triple", "polar_express"] | None = "triple",
        ns_coefficients: tuple[_Number | None, _Number | None, _Number | None] | None = (
            3.4445,
            -4.775,
            2.0315,
        ),
        adjust_lr_fn: Literal["original", "match_rms_adamw", "none", "spectral_unclamped"]
        | None = "original",
        matrices: Literal["auto", "flatten", "stack", "any"] | None = "auto",
        split: int | str | Sequence[int] | None = 1,
        split_columns: int | str | Sequence[int] | None = 1,
        beta2: _Number | None = 0.95,
        row_eps: _Number | None = 1e-08,
        *,
        weight_decay: _Number | None = 0.1,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = True,
        **options: Unpack[_Options],
    ) -> None: ...

class ADOPT(Optimizer):
    """Adam that converges at any beta2."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.9999),
        eps: _Number | None = 1e-06,
        clip_exp: _Number | Literal["off"] | None = 0.25,
        *,
        weight_decay: _Number | None = 0.0,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...

class Prodigy(Optimizer):
    """Adam that finds its own rate."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 1.0,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.999),
        beta3: _Number | Literal["auto"] | None = "auto",
        eps: _Number | None = 1e-08,
        d0: _Number | None = 1e-06,
        d_coef: _Number | None = 1.0,
        growth_rate: _Number | None = ...,
        bias_correction: bool | None = False,
        safeguard_warmup: bool | None = False,
        *,
        weight_decay: _Number | None = 0.0,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = True,
        decouple: bool = True,
        use_bias_correction: bool = False,
        fsdp_in_use: bool = False,
        slice_p: int = 1,
        **options: Unpack[_Options],
    ) -> None: ...

class SOAP(Optimizer):
    """Adam in the eigenbasis of each matrix's gradients."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.003,
        betas: tuple[_Number | None, _Number | None] | None = (0.95, 0.95),
        eps: _Number | None = 1e-08,
        precondition_frequency: int | None = 5,
        block_size: int | None = 256,
        *,
        weight_decay: _Number | None = 0.01,
        maximize: bool | None = False,
        decoupled_weight_decay: bool | None = True,
        **options: Unpack[_Options],
    ) -> None: ...

class SparseAdam(Optimizer, torch.optim.SparseAdam):
    """Adam for the rows that a sparse gradient names, and no others."""
    def __init__(
        self,
        params: ParamsT,
        lr: _Number | None = 0.001,
        betas: tuple[_Number | None, _Number | None] | None = (0.9, 0.999),
        eps: _Number | None = 1e-08,
        maximize: bool | None = False,
        *,
        eps_root: _Number | None = 0.0,
        amsgrad: bool | None = False,
        bias_correction: bool | None = True,
        weight_decay: _Number | None = 0.0,
        decoupled_weight_decay: bool | None = False,
        **options: Unpack[_Options],
    ) -> None: ...
