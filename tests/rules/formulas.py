"""The forms that neither PyTorch nor optax has. Each returns what to subtract from the weights."""

import itertools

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
    w, g, s, t, *, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8, eps_root=0, amsgrad=False,
    bias_correction=True,
):  # fmt: skip
    m = s.exp_avg = beta1 * s.exp_avg + (1 - beta1) * g
    v = s.exp_avg_sq = beta2 * s.exp_avg_sq + (1 - beta2) * g**2
    if amsgrad:
        v = s.max_exp_avg_sq = np.maximum(s.max_exp_avg_sq, v)
    if bias_correction:
        m, v = m / (1 - beta1**t), v / (1 - beta2**t)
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


def pieces(length, most):
    count = -(-length // (most // 32 * 32))
    size = -(-length // (32 * count)) * 32
    return [slice(first, first + size) for first in range(0, length, size)]


class Side:
    """A basis of one of SOAP's blocks. One that is not `learned` stays the identity."""

    def __init__(self, size, learned):
        self.learned = learned and size > 1
        self.q, self.a = np.eye(size), np.zeros((size, size))

    def variances(self):
        d = abs(np.diag(self.a))
        return d + 1e-12 * d.sum() + 1e-36

    def whitening(self):
        d = self.variances()
        return (d / d.mean() + 1e-6) ** -0.5 if self.learned else np.ones_like(d)

    def turn(self, m, v):
        """Takes and returns the moments with this side's index first."""
        d = self.variances()
        gap, total = d - d[:, None], d + d[:, None]
        k = self.a * gap / (gap**2 + self.a**2 + 0.01 * total**2)
        bounds = np.maximum(abs(k @ k).sum(1), 1) ** -0.25
        k *= np.outer(bounds, bounds)
        terms = enumerate([1, 1, 0.5, 0.14644661, 0.02144661])
        turn = sum(weight * np.linalg.matrix_power(k, power) for power, weight in terms)
        self.q, self.a = self.q @ turn, turn.T @ self.a @ turn
        return turn.T @ m, v * (self.variances() / d)[:, None]


def soap_blocks(shape, block_size):
    short, long = sorted(shape)
    across = pieces(short, block_size)
    reach = 32 if long <= 32 else min(across[0].stop, short) * 5 // 2
    along = pieces(long, min(reach, block_size) if reach >= 32 else block_size**2 // 16)
    cuts = [(across, True), (along, reach >= 32)][:: 1 if shape[0] < shape[1] else -1]
    for place in itertools.product(cuts[0][0], cuts[1][0]):
        sizes = np.empty(shape)[place].shape
        yield place, Side(sizes[0], cuts[0][1]), Side(sizes[1], cuts[1][1])


def soap(
    w, g, s, t, *, lr=3e-3, weight_decay=0.01, beta1=0.95, beta2=0.95, eps=1e-8,
    precondition_frequency=5, block_size=256,
):  # fmt: skip
    if g.ndim < 2:
        return lr * weight_decay * w + adam(w, g, s, t, lr=lr, beta1=beta1, beta2=beta2, eps=eps)
    rows = max(np.cumprod(g.shape[:-1]), key=lambda rows: min(rows, g.size // rows))
    g = g.reshape(rows, -1)
    if t == 1:
        s.exp_avg, s.exp_avg_sq = np.zeros((2, *g.shape))
        s._blocks = list(soap_blocks(g.shape, int(block_size)))
    update = np.empty_like(g)
    for place, left, right in s._blocks:
        r = left.q.T @ g[place] @ right.q
        m = beta1 * s.exp_avg[place] + (1 - beta1) * r
        v = beta2 * s.exp_avg_sq[place] + (1 - beta2) * r**2
        root = np.sqrt((v + 1e-10 * v.mean() + 1e-36) / (1 - beta2**t)) + eps
        update[place] = left.q @ np.clip(m / (1 - beta1**t) / root, -1, 1) @ right.q.T
        for side, x in ((left, r * right.whitening()), (right, r.T * left.whitening())):
            if side.learned:
                side.a = beta2 * side.a + (1 - beta2) * x @ x.T
                if t <= 20 or t % precondition_frequency == 0:
                    m, v = side.turn(m, v)
                if t == 20 or t % (10 * precondition_frequency) == 0:
                    side.q = side.q @ (1.5 * np.eye(len(side.q)) - 0.5 * side.q.T @ side.q)
            m, v = m.T, v.T
        s.exp_avg[place], s.exp_avg_sq[place] = m, v
    return lr * (weight_decay * w + update.reshape(w.shape))
