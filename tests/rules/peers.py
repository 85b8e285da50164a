"""Runs a Talweg spec in float64: on a library that has the form, else on formulas."""

import inspect

import formulas
import jax
import numpy as np
import optax
import prodigyopt
import timm.optim
import torch
import transformers
from emerging_optimizers.orthogonalized_optimizers import adaptive_muon, muon_utils

torch.set_default_dtype(torch.float64)
jax.config.update("jax_enable_x64", True)

# Rules that are other rules with other defaults.
ALIASES = {
    "nag": ("sgd", {"momentum": 0.9, "lookahead": "momentum"}),
    "amsgrad": ("adam", {"amsgrad": True}),
    "adafactor": ("adafactor", {"eps1": 1e-30}),
}
TORCH_RULES = {name.lower(): rule for name, rule in vars(torch.optim).items() if name[0].isupper()}
TORCH_TUPLES = {
    "betas": ("beta1", "beta2"),
    "etas": ("etaminus", "etaplus"),
    "step_sizes": ("step_size_min", "step_size_max"),
}


def ademamix(beta3_warmup=0, alpha_warmup=0, **arguments):
    """The paper's two schedules, which optax leaves to its caller."""

    def half_life(beta):
        return np.log(0.5) / np.log(beta) - 1

    def beta3(count):
        life = np.interp(count + 1, [0, beta3_warmup], [half_life(0.9), half_life(0.9999)])
        return 0.5 ** (1 / (life + 1))

    if beta3_warmup:
        arguments["b3"] = beta3
    if alpha_warmup:
        arguments["alpha"] = lambda count: 5 * min((int(count) + 1) / alpha_warmup, 1)
    return optax.contrib.ademamix(**arguments)


def schedule_free(make):
    """optax's own warm-up gives the weights of the average the next step's rate."""

    def with_warmup(learning_rate, warmup_steps=1, b1=0.9, weight_lr_power=2, **arguments):
        def rate(step):
            return learning_rate * min(int(step) / warmup_steps, 1)

        inner = make(lambda count: rate(count + 1), **arguments)
        return optax.contrib.schedule_free(inner, rate, b1, weight_lr_power)

    return with_warmup


def decayed_sgd(rate, weight_decay=0):
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(rate))


def adamw_without_momentum(rate, weight_decay=0, **arguments):
    return optax.adamw(rate, b1=0, weight_decay=weight_decay, **arguments)


def lamb(trust_ratio=True, **arguments):
    return optax.lamb(**arguments) if trust_ratio else optax.adamw(eps=1e-6, **arguments)


def lars(trust_ratio=True, **arguments):
    return optax.lars(trust_ratio_mask=trust_ratio, **arguments)


# The transformation, the defaults that it lacks or that differ, and its names for our slots.
OPTAX_RULES = {
    "lion": (optax.lion, {"lr": 1e-4, "weight_decay": 0}, {"exp_avg": "mu"}),
    "adabelief": (optax.adabelief, {}, {"exp_avg": "mu", "exp_avg_var": "nu"}),
    "ademamix": (ademamix, {}, {"exp_avg_fast": "m1", "exp_avg_slow": "m2", "exp_avg_sq": "nu"}),
    "schedule_free_sgd": (schedule_free(decayed_sgd), {"lr": 1}, {"z": "z"}),
    "schedule_free_adamw": (
        schedule_free(adamw_without_momentum),
        {"lr": 2.5e-3},
        {"z": "z", "exp_avg_sq": "nu"},
    ),
    "lamb": (lamb, {}, {"exp_avg": "mu", "exp_avg_sq": "nu"}),
    "lars": (lars, {"lr": 1}, {}),
}
OPTAX_OPTIONS = {"lr": "learning_rate", "beta1": "b1", "beta2": "b2", "beta3": "b3"}


def parse(spec):
    name, *pairs = spec.split()
    name, defaults = ALIASES.get(name, (name, {}))
    options = dict(defaults)
    for key, text in (pair.split("=") for pair in pairs):
        words = {"true": True, "false": False}
        options[key] = words.get(text, text) if text[0].isalpha() else float(text)
    return name, options


class Torch:
    source = "torch"

    @staticmethod
    def arguments(name, options):
        """The constructor's arguments, or None if PyTorch lacks the form."""
        if name not in TORCH_RULES:
            return None
        accepted = inspect.signature(TORCH_RULES[name]).parameters
        arguments = dict(options)
        for whole, parts in TORCH_TUPLES.items():
            if whole in accepted:
                arguments[whole] = tuple(map(arguments.pop, parts, accepted[whole].default))
        if name == "adafactor":
            arguments["eps"] = tuple(map(arguments.pop, ("eps1", "eps2"), accepted["eps"].default))
        return arguments if arguments.keys() <= accepted.keys() else None

    def __init__(self, name, options, w):
        self.param = torch.from_numpy(w)
        self.optimizer = TORCH_RULES[name]([self.param], **self.arguments(name, options))

    def step(self, g):
        self.param.grad = torch.from_numpy(g)
        self.optimizer.step()

    def slots(self):
        state = self.optimizer.state[self.param]
        return {name: value.numpy() for name, value in state.items() if name != "step"}


class SparseAdam(Torch):
    """Given every row, it is Adam with eps_hat."""

    def __init__(self, name, options, w):
        del options["eps_hat"]
        super().__init__("sparseadam", options, w)

    def step(self, g):
        rows = torch.arange(len(g))[None]
        self.param.grad = torch.sparse_coo_tensor(rows, torch.from_numpy(g))
        self.optimizer.step()


class RoughMuon(Torch):
    source = "bf16"


class Library(Torch):
    """An optimizer that is built on PyTorch. `names` has its names for our slots."""

    def __init__(self, name, options, w):
        self.param = torch.from_numpy(w)
        self.optimizer = self.create([self.param], **options)

    def slots(self):
        state = self.optimizer.param_groups[0] | self.optimizer.state[self.param]
        return {ours: np.asarray(state[key]) for ours, key in self.names if key in state}


class Adopt(Library):
    source, names = "timm", (("exp_avg",) * 2, ("exp_avg_sq",) * 2)

    def create(self, params, beta1=0.9, beta2=0.9999, clip_exp=0.25, **options):
        decoupled = options.pop("decoupled_weight_decay", False)
        clip_exp = None if clip_exp == "off" else clip_exp
        return timm.optim.Adopt(
            params, betas=(beta1, beta2), clip_exp=clip_exp, decoupled=decoupled, **options
        )


class Prodigy(Library):
    source = "prodigyopt"
    names = tuple((name, name) for name in ("exp_avg", "exp_avg_sq", "s", "d", "d_max"))

    def create(self, params, beta1=0.9, beta2=0.999, bias_correction=False, **options):
        return prodigyopt.Prodigy(
            params, betas=(beta1, beta2), use_bias_correction=bias_correction, **options
        )


class HuggingFace(Library):
    source = "transformers"
    names = (
        ("variance", "exp_avg_sq"),
        ("row_var", "exp_avg_sq_row"),
        ("col_var", "exp_avg_sq_col"),
    )

    def create(self, params, eps1, **options):
        return transformers.Adafactor(params, eps=(eps1, 1e-3), **options)


class NorMuon(Library):
    source = "emerging"
    names = (("momentum_buffer",) * 2, ("row_var", "moment2_buffer"))

    def create(self, params, lr=1e-3, momentum=0.95, weight_decay=0.1, row_eps=1e-8, **options):
        # Its own iteration takes only fp32.
        muon_utils.newton_schulz = lambda x, **_: torch.from_numpy(
            formulas.newton_schulz((x / x.norm()).numpy())
        )
        options = {"nesterov": True, "scale_mode": "shape_scaling", "eps": row_eps} | options
        return adaptive_muon.AdaptiveMuon(
            params, lr, momentum, weight_decay, moment2_method="normuon", **options
        )


class Optax:
    source = "optax"

    def __init__(self, name, options, w):
        make, defaults, self.names = OPTAX_RULES[name]
        options = {"lr": 1e-3} | defaults | options
        self.rule = make(**{OPTAX_OPTIONS.get(key, key): value for key, value in options.items()})
        self.w, self.state = w, self.rule.init(jax.numpy.array(w))

    def step(self, g):
        update, self.state = self.rule.update(g, self.state, jax.numpy.array(self.w))
        self.w += np.asarray(update)

    def slots(self):
        slots = {ours: optax.tree.get(self.state, theirs) for ours, theirs in self.names.items()}
        if "z" in slots:
            slots["average"] = optax.contrib.schedule_free_eval_params(self.state, self.w)
        return {name: np.asarray(values) for name, values in slots.items()}


class Formula:
    source = "formula"

    def __init__(self, name, options, w):
        self.state = formulas.State()
        self.rule, self.options, self.w, self.t = getattr(formulas, name), options, w, 0

    def step(self, g):
        self.t += 1
        self.w -= self.rule(self.w, g, self.state, self.t, **self.options)

    def slots(self):
        return {name: value for name, value in vars(self.state).items() if name[0] != "_"}


def choose_kind(name, options, shape, rough):
    if name == "adopt":
        return Adopt
    if name == "prodigy" and options:
        return Prodigy
    if name == "normuon" and len(shape) == 2 and shape[0] >= shape[1]:
        return NorMuon
    if "relative_step" in options:
        return HuggingFace
    if name in OPTAX_RULES and "sum_of_norms" not in options:
        return Optax
    if name == "muon":
        return RoughMuon if rough else Formula
    if name == "soap":
        return Formula
    if options.get("eps_hat"):
        return SparseAdam
    return Formula if Torch.arguments(name, options) is None else Torch


class Peer:
    """Adds L1 and look-ahead, which no peer has, around one that updates `w` in place."""

    def __init__(self, spec, w, rough):
        name, options = parse(spec)
        self.threshold = options.pop("l1", 0) * options.get("lr", 1e-3)
        lookahead = options.pop("lookahead", 0)
        self.lookahead = options.get(lookahead, lookahead)
        self.w, self.last = w, w.copy()
        kind = choose_kind(name, options, w.shape, rough)
        self.inner = kind(name, options, w)
        self.source = kind.source

    def step(self, g):
        self.last = self.w.copy()
        self.inner.step(g)
        self.w -= np.clip(self.w, -self.threshold, self.threshold)

    def roles(self):
        roles = {"param": self.w + self.lookahead * (self.w - self.last)}
        if self.lookahead:
            roles["iterate"] = self.w
        return roles | self.inner.slots()
