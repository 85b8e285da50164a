"""Writes references.txt: where each recipe's roles stand after 1, 10 and 200 steps, in float64.

Needs PyTorch, optax, timm, prodigyopt, transformers and emerging-optimizers.
The tests run whatever the file lists, so a new rule or option is a new line in RECIPES.
"""

from pathlib import Path

import numpy as np
from peers import Peer

# A spec, after a shape where the default of 8 elements will not do. After a "~", the peer is
# PyTorch's Muon, which rounds to bf16. Rules that pool their sums come last.
RECIPES = """
sgd
sgd lr=0.1 maximize=true
sgd lr=0.1 weight_decay=0.05
sgd lr=0.1 weight_decay=0.05 maximize=true
sgd lr=0.1 weight_decay=0.05 decoupled_weight_decay=true
sgd lr=0.01 l1=0.1
sgd lr=0.1 dampening=0.5
sgd momentum=0.9
sgd momentum=0.8 dampening=0.3 weight_decay=0.1
sgd momentum=0.9 nesterov=true weight_decay=0.1
sgdm
sgdm beta1=0.7 lr=0.1
sgdm lookahead=1
nag
nag lr=0.01 momentum=0.7 weight_decay=0.1 l1=0.05
adagrad
adagrad lr=0.1 lr_decay=0.01 weight_decay=0.1 maximize=true
adagrad initial_accumulator_value=0.1 eps=1e-3
adagrad eps=0 eps_root=1e-8
adadelta
adadelta lr=0.5 rho=0.95 eps=1e-4 weight_decay=0.1 maximize=true
rmsprop
rmsprop alpha=0.9 eps=1e-5 weight_decay=0.1 maximize=true
rmsprop momentum=0.9 lr=1e-3
rmsprop centered=true
rmsprop centered=true momentum=0.5 alpha=0.9
rmsprop eps=0 eps_root=1e-8
adam
adam lr=0.01 beta1=0.8 beta2=0.9 eps=1e-5 maximize=true
adam beta1=0 beta2=0
adam beta2=0.99999
adam weight_decay=0.1
adam weight_decay=0.1 decoupled_weight_decay=true
adam amsgrad=true beta2=0.9
adam l1=0.1
adam bias_correction=false eps=0 eps_root=1e-8
adam bias_correction=false eps=0 eps_root=1e-8 lookahead=1
adamw
adamw lr=0.01 weight_decay=0.5 amsgrad=true maximize=true
adamw lr=0.01 weight_decay=0.5 lookahead=0.5 eps_root=1e-10
amsgrad
amsgrad beta2=0.9 bias_correction=false
nadam
nadam lr=0.01 beta1=0.8 beta2=0.9 eps=1e-5 momentum_decay=0.05 maximize=true
nadam weight_decay=0.1
nadam weight_decay=0.1 decoupled_weight_decay=true
nadam eps=0 eps_root=1e-8
adamax
adamax lr=0.01 beta1=0.8 beta2=0.9 eps=1e-3 weight_decay=0.1 maximize=true
radam
radam lr=0.01 beta1=0.8 beta2=0.9 eps=1e-3 weight_decay=0.1 maximize=true
radam beta2=0.99 weight_decay=0.1 decoupled_weight_decay=true
radam beta2=0.99999
radam beta2=0.6
asgd
asgd lr=0.1 lambd=0.05 alpha=0.6 t0=50 weight_decay=0.1 maximize=true
rprop
rprop lr=0.1 etaminus=0.7 etaplus=1.5 step_size_min=1e-3 step_size_max=2 maximize=true
lion
lion lr=0.01 beta1=0.8 beta2=0.95 weight_decay=0.5
adabelief
adabelief lr=0.01 beta1=0.8 beta2=0.9 eps=1e-5 eps_root=1e-10
ademamix
ademamix lr=0.01 beta1=0.8 beta2=0.9 beta3=0.99 alpha=2 eps=1e-5 eps_root=1e-10 weight_decay=0.1
ademamix beta3_warmup=150 alpha_warmup=100
adam eps_hat=true
adam eps_hat=true lr=0.01 beta1=0.8 beta2=0.9 eps=1e-4 maximize=true
schedule_free_sgd
schedule_free_sgd lr=0.1 beta1=0.7 weight_decay=0.1 weight_lr_power=1 warmup_steps=50
schedule_free_adamw
schedule_free_adamw lr=0.01 beta1=0.95 beta2=0.9 eps=1e-5 weight_decay=0.5 warmup_steps=50
schedule_free_adamw weight_lr_power=0 warmup_steps=50
lamb
20487 lamb lr=0.01 beta1=0.8 beta2=0.9 eps=1e-4 eps_root=1e-10 weight_decay=0.1
lamb trust_ratio=false weight_decay=0.1
lars
20487 lars lr=0.5 momentum=0.7 nesterov=true eps=1 trust_coefficient=0.02 weight_decay=0.1
lars lr=0.01 trust_ratio=false
lars lr=0.5 weight_decay=0.1 trust_coefficient=0.02 sum_of_norms=true
adafactor
adafactor lr=0.2 beta2_decay=-0.5 eps1=1e-4 eps2=2 d=1.5 weight_decay=0.1 maximize=true
150x131 adafactor
3x70x48 adafactor lr=0.2 beta2_decay=-0.5 eps1=1e-4 d=1.5 weight_decay=0.1
4x5x3x3 adafactor
6x7x1x1 adafactor
1x41 adafactor eps1=500
5x11 muon
13x7 muon lr=0.02 momentum=0.8 nesterov=false ns_steps=3 ns_a=2 ns_b=-1.5 ns_c=0.5
6x3x3 muon matrices=flatten eps=1e3 ns_steps=2 adjust_lr_fn=match_rms_adamw weight_decay=0
~13x7 muon lr=0.02
5x11 muon coefficients=polar_express ns_steps=3
2x6x10 muon matrices=stack split=2 split_columns=2 ns_steps=3 cautious_decay=true
13x7 normuon
13x7 normuon lr=0.02 momentum=0.8 beta2=0.8 row_eps=1e-2 nesterov=false weight_decay=0
5x11 normuon ns_steps=3 beta2=0.9
2x6x10 normuon matrices=stack split=2 split_columns=2 ns_steps=3
adafactor lr=0.01 relative_step=false scale_parameter=false
150x131 adafactor lr=0.3 relative_step=false scale_parameter=false weight_decay=0.1
150x131 adafactor lr=0.3 relative_step=false
adamw lr=0.01 weight_decay=0.5 cautious_decay=true
adopt
adopt lr=0.01 beta1=0.8 beta2=0.9 eps=1e-4 clip_exp=0.5 weight_decay=0.1 maximize=true
adopt beta2=0.9 clip_exp=off weight_decay=0.5 decoupled_weight_decay=true
soap
soap lr=0.01 beta1=0.8 beta2=0.9 eps=1e-4 weight_decay=0.1
5x11 soap
6x3x3 soap lr=0.01 beta1=0.8 beta2=0.9 eps=1e-4 precondition_frequency=2 weight_decay=0.1
45x70 soap block_size=32
3x150 soap block_size=32
prodigy
20487 prodigy eps=1e-20 d0=0.25
prodigy lr=0.5 beta1=0.8 beta2=0.9 beta3=0.99 eps=1e-20 d0=0.25 d_coef=2 weight_decay=0.1
prodigy eps=1e-20 d0=0.25 d_coef=3 growth_rate=1.02 bias_correction=true safeguard_warmup=true
"""

STEPS = 200
# These gradients have no minimum, so Prodigy's d grows exponentially, and so does any rounding.
PRODIGY_STEPS = 50
# So does rounding in SOAP's bases, which turn freely where two variances tie.
SOAP_STEPS = 10
SAMPLES = 8


def uniform(seed, count):
    """The numbers of random_floats in tests/support/fixture.c."""
    values = np.empty(count)
    for i in range(count):
        seed = (seed * 6364136223846793005 + 1442695040888963407) % 2**64
        values[i] = (seed >> 40) * 2.0**-23 - 1
    return values


def start(count):
    """As in recipes.c. Weights that start at 0 show an error in the update most clearly."""
    return uniform(1000, count) * np.resize([1, 0, 0, 0, 1, 0, 1, 0], count)


def gradient(step, count):
    """As in recipes.c: of every size from below eps up, one-sided, and mostly absent."""
    g = uniform(step * step, count) * np.resize([1, 1, 2**-7, 2**-20, 64, 1, 1, 2**-27], count)
    g[5::8] = abs(g[5::8])
    g[6::8] *= g[6::8] > 0.5
    return g


def sample(values):
    count = min(values.size, SAMPLES)
    return values.flat[[i * (values.size - 1) // max(count - 1, 1) for i in range(count)]]


def record(recipe):
    rough, recipe = recipe.startswith("~"), recipe.lstrip("~")
    size, spec = recipe.split(" ", 1) if recipe[0].isdigit() else (str(SAMPLES), recipe)
    shape = [int(length) for length in size.split("x")]
    count = int(np.prod(shape))
    peer = Peer(spec, np.zeros(shape) if spec == "prodigy" else start(count).reshape(shape), rough)
    yield f"{peer.source} {size} {spec}"
    peaks = {"param": abs(peer.roles()["param"])}
    steps = PRODIGY_STEPS if spec.startswith("prodigy") else STEPS
    steps = SOAP_STEPS if spec.startswith("soap") and len(shape) > 1 else steps
    for step in range(1, steps + 1):
        peer.step(gradient(step, count).reshape(shape))
        for role, values in peer.roles().items():
            peaks[role] = np.maximum(peaks.get(role, 0), abs(values))
            if step == steps != SOAP_STEPS or (role == "param" and step in (1, 10)):
                pairs = zip(sample(values), sample(peaks[role]), strict=True)
                yield f"  {step} {role} " + " ".join(f"{v:.9g}/{p:.2g}" for v, p in pairs)


def main():
    lines = [
        "# Made by make_references.py. A recipe is its source, a shape and a spec. Under it stand",
        "# a step, a role, and up to 8 evenly spaced elements as value/largest size until then.",
    ]
    for recipe in RECIPES.strip().splitlines():
        lines += record(recipe)
    Path(__file__).with_name("references.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
