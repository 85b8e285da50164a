"""Runs a Talweg spec in float64: on PyTorch or optax where they have the form, else on formulas."""

import inspect

import formulas
import numpy as np
import torch

torch.set_default_dtype(torch.float64)

# Rules that are other rules with other defaults.
ALIASES = {
    "nag": ("sgd", {"momentum": 0.9, "lookahead": "momentum"}),
    "amsgrad": ("adam", {"amsgrad": True}),
}
TORCH_RULES = {name.lower(): rule for name, rule in vars(torch.optim).items() if name[0].isupper()}
TORCH_TUPLES = {"betas": ("beta1", "beta2")}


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


class Formula:
    source = "formula"

    def __init__(self, name, options, w):
        self.state = formulas.State()
        self.rule, self.options, self.w, self.t = getattr(formulas, name), options, w, 0

    def step(self, g):
        self.t += 1
        self.w -= self.rule(self.w, g, self.state, self.t, **self.options)

    def slots(self):
        return vars(self.state)


class Peer:
    """Adds L1 and look-ahead, which no peer has, around one that updates `w` in place."""

    def __init__(self, spec, w):
        name, options = parse(spec)
        self.threshold = options.pop("l1", 0) * options.get("lr", 1e-3)
        lookahead = options.pop("lookahead", 0)
        self.lookahead = options.get(lookahead, lookahead)
        self.w, self.last = w, w.copy()
        kind = Formula if Torch.arguments(name, options) is None else Torch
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
