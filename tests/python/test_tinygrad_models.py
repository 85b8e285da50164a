"""With only the optimizer's line changed, models follow tinygrad's own optimizers."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tinygrad import Tensor, TinyJit, nn
from tinygrad.nn.state import get_parameters, get_state_dict

import talweg.tinygrad

pytestmark = pytest.mark.usefixtures("tinygrad_training")

STEPS = 5  # TinyJit runs the first, records the second, and replays the rest


class ConvNet:
    def __init__(self):
        self.conv = nn.Conv2d(1, 2, 3, bias=False)
        self.norm = nn.BatchNorm(2)
        self.head = nn.Linear(8, 3)

    def loss(self, images, labels):
        features = self.norm(self.conv(images)).relu().max_pool2d().flatten(1)
        return self.head(features).sparse_categorical_crossentropy(labels)

    @staticmethod
    def batch(rng):
        return rng.normal(size=(4, 1, 6, 6)).astype("f4"), rng.integers(3, size=4, dtype="i4")


class Transformer:
    def __init__(self):
        self.embed = nn.Embedding(5, 4)
        self.norm = nn.RMSNorm(4)
        self.qkv, self.mlp = nn.Linear(4, 12, bias=False), nn.Linear(4, 4)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight

    def loss(self, tokens, following):
        x = self.embed(tokens)
        q, k, v = self.qkv(self.norm(x)).chunk(3, dim=-1)
        x = x + q.scaled_dot_product_attention(k, v, is_causal=True)
        return self.head(x + self.mlp(x).relu()).sparse_categorical_crossentropy(following)

    @staticmethod
    def batch(rng):
        return rng.integers(5, size=(2, 2, 3), dtype="i4")


@functools.cache
def train(network, optim, jit):
    rng, model = np.random.default_rng(0), network()
    for param in get_parameters(model):
        if param.is_param:
            param.replace(Tensor(rng.normal(0, 0.5, param.shape).astype("f4")).realize())
    opt = optim.AdamW(get_parameters(model), lr=0.01)

    def step(*batch):
        opt.zero_grad()
        return model.loss(*batch).backward().realize(*opt.schedule_step())

    step = TinyJit(step) if jit else step
    losses = [step(*map(Tensor, model.batch(rng))).item() for _ in range(STEPS)]
    return {"losses": losses} | {name: t.numpy() for name, t in get_state_dict(model).items()}


@pytest.mark.parametrize("jit", [False, True], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "network", [ConvNet, pytest.param(Transformer, marks=pytest.mark.exhaustive)]
)
def test_a_model_follows_tinygrads_adamw(network, jit):
    found, expected = train(network, talweg.tinygrad, jit), train(network, nn.optim, True)
    for name, values in expected.items():
        assert_allclose(found[name], values, rtol=0, atol=1e-5, err_msg=name)
