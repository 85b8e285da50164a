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


def adamw(w, g, s, t, *, lr, weight_decay, **options):
    return lr * weight_decay * w + adam(w, g, s, t, lr=lr, **options)


def nadam(w, g, s, t, *, eps, eps_root, lr=2e-3):
    mu, next_mu = (0.9 * (1 - 0.5 * 0.96 ** (4e-3 * step)) for step in (t, t + 1))
    s.mu_product = np.array(mu * (s.mu_product if t > 1 else 1))
    s.exp_avg = 0.9 * s.exp_avg + 0.1 * g
    s.exp_avg_sq = 0.999 * s.exp_avg_sq + 0.001 * g**2
    m = (1 - mu) * g / (1 - s.mu_product) + next_mu * s.exp_avg / (1 - s.mu_product * next_mu)
    return lr * m / (np.sqrt(s.exp_avg_sq / (1 - 0.999**t) + eps_root) + eps)


def newton_schulz(x, ns_steps=5, ns_a=3.4445, ns_b=-4.775, ns_c=2.0315):
    """On the singular values themselves, with no matrix iteration."""
    left, values, right = np.linalg.svd(x, full_matrices=False)
    for _ in range(int(ns_steps)):
        values = ns_a * values + ns_b * values**3 + ns_c * values**5
    return left * values @ right


def muon(w, g, s, t, *, lr=1e-3, weight_decay=0.1, momentum=0.95, nesterov=True, eps=1e-7, **rest):
    m = s.momentum_buffer = momentum * s.momentum_buffer + (1 - momentum) * g
    x = (momentum * m + (1 - momentum) * g if nesterov else m).reshape(len(g), -1)
    if rest.pop("adjust_lr_fn", "original") == "original":
        adjustment = np.sqrt(max(1, x.shape[0] / x.shape[1]))
    else:
        adjustment = 0.2 * np.sqrt(max(x.shape))
    orthogonal = newton_schulz(x / max(np.linalg.norm(x), eps), **rest).reshape(g.shape)
    return lr * (weight_decay * w + adjustment * orthogonal)
