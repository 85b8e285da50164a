"""The forms that neither PyTorch nor optax has. Each returns what to subtract from the weights."""

import numpy as np


class State:
    def __getattr__(self, slot):
        return 0


def sgd(w, g, s, t, *, lr, weight_decay, decoupled_weight_decay):
    assert decoupled_weight_decay
    return lr * (g + weight_decay * w)


def sgdm(w, g, s, t, *, lr=0.01, beta1=0.9):
    s.exp_avg = beta1 * s.exp_avg + (1 - beta1) * g
    return lr * s.exp_avg


def adagrad(w, g, s, t, *, eps, eps_root, lr=0.01):
    s.sum = s.sum + g**2
    return lr * g / (np.sqrt(s.sum + eps_root) + eps)


def rmsprop(w, g, s, t, *, eps, eps_root, lr=0.01, alpha=0.99):
    s.square_avg = alpha * s.square_avg + (1 - alpha) * g**2
    return lr * g / (np.sqrt(s.square_avg + eps_root) + eps)


def adam(
    w, g, s, t, *, lr=1e-3, beta2=0.999, eps=1e-8, eps_root=0, amsgrad=False, bias_correction=True
):
    m = s.exp_avg = 0.9 * s.exp_avg + 0.1 * g
    v = s.exp_avg_sq = beta2 * s.exp_avg_sq + (1 - beta2) * g**2
    if amsgrad:
        v = s.max_exp_avg_sq = np.maximum(s.max_exp_avg_sq, v)
    if bias_correction:
        m, v = m / (1 - 0.9**t), v / (1 - beta2**t)
    return lr * m / (np.sqrt(v + eps_root) + eps)


def lars(w, g, s, t, *, lr, weight_decay, trust_coefficient, sum_of_norms):
    assert sum_of_norms
    size = np.linalg.norm(w)
    ratio = trust_coefficient * size / (np.linalg.norm(g) + weight_decay * size)
    s.momentum_buffer = 0.9 * s.momentum_buffer + lr * ratio * (g + weight_decay * w)
    return s.momentum_buffer


def adamw(w, g, s, t, *, lr, weight_decay, cautious_decay=False, **options):
    update = adam(w, g, s, t, lr=lr, **options)
    return update + lr * weight_decay * decaying(w, update, cautious_decay)


def decaying(w, update, cautious):
    return w * (update * w >= 0) if cautious else w


def prodigy(w, g, s, t):
    """The paper's, which scales eps by the d that the step began with."""
    if t == 1:
        s.p0, s.d = w.copy(), 1e-6
    d, beta3 = s.d, 0.999**0.5
    s.exp_avg = 0.9 * s.exp_avg + 0.1 * d * g
    s.exp_avg_sq = 0.999 * s.exp_avg_sq + 0.001 * (d * g) ** 2
    s.s = beta3 * s.s + d * d / 1e-6 * g
    s.d_numerator = np.array(beta3 * s.d_numerator + d * d / 1e-6 * np.vdot(g, s.p0 - w))
    s.d = np.array(max(d, s.d_numerator / abs(s.s).sum()))
    return d * s.exp_avg / (np.sqrt(s.exp_avg_sq) + d * 1e-8)


def nadam(w, g, s, t, *, eps, eps_root, lr=2e-3):
    mu, next_mu = (0.9 * (1 - 0.5 * 0.96 ** (4e-3 * step)) for step in (t, t + 1))
    s.mu_product = np.array(mu * (s.mu_product if t > 1 else 1))
    s.exp_avg = 0.9 * s.exp_avg + 0.1 * g
    s.exp_avg_sq = 0.999 * s.exp_avg_sq + 0.001 * g**2
    m = (1 - mu) * g / (1 - s.mu_product) + next_mu * s.exp_avg / (1 - s.mu_product * next_mu)
    return lr * m / (np.sqrt(s.exp_avg_sq / (1 - 0.999**t) + eps_root) + eps)


POLAR_EXPRESS = [
    (8.287212, -23.595887, 17.300387),
    (4.107059, -2.947850, 0.544843),
    (3.948691, -2.908902, 0.551819),
]


def newton_schulz(x, ns_steps=5, ns_a=3.4445, ns_b=-4.775, ns_c=2.0315, coefficients=None):
    """On the singular values themselves, with no matrix iteration."""
    left, values, right = np.linalg.svd(x, full_matrices=False)
    for step in range(int(ns_steps)):
        if coefficients:
            values, (ns_a, ns_b, ns_c) = values / 1.01, POLAR_EXPRESS[step]
        values = ns_a * values + ns_b * values**3 + ns_c * values**5
    return left * values[..., None, :] @ right


def norms(matrices):
    return np.linalg.norm(matrices, axis=(-2, -1), keepdims=True)


def muon(
    w, g, s, t, *, lr=1e-3, weight_decay=0.1, momentum=0.95, nesterov=True, eps=1e-7,
    adjust_lr_fn="original", matrices="flatten", split=1, split_columns=1, cautious_decay=False,
    beta2=None, **iteration,
):  # fmt: skip
    m = s.momentum_buffer = momentum * s.momentum_buffer + (1 - momentum) * g
    rows, columns = g.shape[-2:] if matrices == "stack" else (len(g), g[0].size)
    rows, columns = rows // int(split), columns // int(split_columns)
    x = momentum * m + (1 - momentum) * g if nesterov else m
    x = x.reshape(-1, rows, int(split_columns), columns).swapaxes(1, 2)
    x = newton_schulz(x / np.maximum(norms(x), eps), **iteration)
    if beta2:
        s.row_var = beta2 * s.row_var + (1 - beta2) * (x**2).mean(-1).swapaxes(1, 2)
        balanced = x / np.sqrt(np.maximum(s.row_var, 1e-8)).swapaxes(1, 2)[..., None]
        x = balanced * norms(x) / norms(balanced)
    size = max(1, rows / columns) if adjust_lr_fn == "original" else 0.04 * max(rows, columns)
    update = np.sqrt(size) * x.swapaxes(1, 2).reshape(g.shape)
    return lr * (weight_decay * decaying(w, update, cautious_decay) + update)


def normuon(w, g, s, t, *, beta2=0.95, **options):
    return muon(w, g, s, t, beta2=beta2, **options)
