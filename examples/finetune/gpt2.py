"""GPT-2 in tinygrad, from the files that `transformers` saves. It has no dropout."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401  (lets NumPy read bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open
from tinygrad import Device, Tensor

# The choices that a config may make, and the only value of each that is written here.
VARIANT = {
    "activation_function": "gelu_new",
    "add_cross_attention": False,
    "scale_attn_by_inverse_layer_idx": False,
    "scale_attn_weights": True,
    "tie_word_embeddings": True,
}


class Config:
    """A config.json. What it leaves out is as in the smallest GPT-2."""

    def __init__(self, path: Path) -> None:
        try:
            fields = dict(json.loads(path.read_bytes()))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path} is no model's config: {error}") from None
        for key, value in {"model_type": "gpt2", **VARIANT}.items():
            if (found := fields.get(key, VARIANT.get(key))) != value:
                raise ValueError(
                    f"this model's {key} is {found!r}, not {value!r}; "
                    "give --model a plain GPT-2, such as openai-community/gpt2"
                )
        self.vocabulary: int = fields.get("vocab_size", 50257)
        self.positions: int = fields.get("n_positions", 1024)
        self.layers: int = fields.get("n_layer", 12)
        self.heads: int = fields.get("n_head", 12)
        self.width: int = fields.get("n_embd", 768)
        self.inner: int = fields.get("n_inner") or 4 * self.width
        self.epsilon: float = fields.get("layer_norm_epsilon", 1e-5)
        self.fields = fields

    def shapes(self) -> dict[str, tuple[int, ...]]:
        width = self.width
        shapes: dict[str, tuple[int, ...]] = {
            "wte.weight": (self.vocabulary, width),
            "wpe.weight": (self.positions, width),
            "ln_f.weight": (width,),
            "ln_f.bias": (width,),
        }
        block = {
            "ln_1": (width,),
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "ln_2": (width,),
            "mlp.c_fc": (width, self.inner),
            "mlp.c_proj": (self.inner, width),
        }
        for layer in range(self.layers):
            for name, shape in block.items():
                shapes[f"h.{layer}.{name}.weight"] = shape
                shapes[f"h.{layer}.{name}.bias"] = shape[-1:]
        return shapes


def weight_files(folder: Path) -> list[Path]:
    """The one file of weights, or else its shards."""
    files = sorted(folder.glob("model.safetensors")) or sorted(folder.glob("model-*.safetensors"))
    if not files:
        raise ValueError(f"{folder} has no model.safetensors; save_pretrained writes one")
    return files


def read_weights(folder: Path, shapes: dict[str, tuple[int, ...]]) -> dict[str, Tensor]:
    """Puts the weights on the device as float32, with one at a time in the host's memory."""
    weights = {}
    for path in weight_files(folder):
        try:
            with safe_open(path, "np") as file:
                for key in file.keys():  # noqa: SIM118  (it is no dict)
                    if (name := key.removeprefix("transformer.")) in shapes:
                        weights[name] = Tensor(np.asarray(file.get_tensor(key), np.float32))
                        Device[weights[name].realize().device].synchronize()
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged: {error}") from None
    for name, shape in shapes.items():
        if name not in weights or weights[name].shape != shape:
            raise ValueError(f"{folder} has no {name} of the shape {shape} that its config gives")
    return {name: weights[name] for name in shapes}


class GPT2:
    def __init__(self, folder: Path) -> None:
        self.config = Config(folder / "config.json")
        self.weights = read_weights(folder, self.config.shapes())

    def linear(self, x: Tensor, name: str) -> Tensor:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def norm(self, x: Tensor, name: str) -> Tensor:
        x = x.layernorm(eps=self.config.epsilon)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attention(self, x: Tensor, name: str) -> Tensor:
        batch, length, _ = x.shape
        mixed = self.linear(x, f"{name}.c_attn").reshape(batch, length, 3, self.config.heads, -1)
        query, key, value = (mixed[:, :, i].transpose(1, 2) for i in range(3))
        attended = query.scaled_dot_product_attention(key, value, is_causal=True)
        return self.linear(attended.transpose(1, 2).reshape(x.shape), f"{name}.c_proj")

    def mlp(self, x: Tensor, name: str) -> Tensor:
        # Left to itself, tinygrad computes GELU and its slope anew for each term of a product.
        hidden = self.linear(x, f"{name}.c_fc").contiguous_backward().gelu().contiguous()
        return self.linear(hidden, f"{name}.c_proj")

    def states(self, tokens: Tensor) -> Tensor:
        """The last layer's state at each of (batch, length) tokens."""
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][: tokens.shape[1]]
        for layer in range(self.config.layers):
            x = x + self.attention(self.norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn")
            x = x + self.mlp(self.norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp")
        return self.norm(x, "ln_f")

    def logits(self, states: Tensor) -> Tensor:
        return states @ self.weights["wte.weight"].T

    def loss(self, tokens: Tensor) -> Tensor:
        """The mean cross-entropy of each token but the first, given those before it."""
        logits = self.logits(self.states(tokens[:, :-1]))
        return logits.sparse_categorical_crossentropy(tokens[:, 1:])
