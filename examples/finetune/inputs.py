"""The text and the model's files, and the batches that are cut from the text."""

import codecs
from pathlib import Path

import numpy as np
from gpt2 import Config
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

DEFAULT_MODEL = "distilbert/distilgpt2"
DEFAULT_TEXT = Path(__file__).with_name("text.txt")
# The files beside the config and the weights, which training does not change.
COMPANIONS = [
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
]

Tokens = NDArray[np.int32]


def read_text(path: Path) -> str:
    """Takes UTF-8, or UTF-16 with a byte order mark, and any system's line ends."""
    data = path.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    advice = "save it as plain text in UTF-8"
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}: line {line} is not {error.encoding.upper()}; {advice}") from None
    if "\0" in text:
        raise ValueError(f"{path} has zero bytes in it; {advice}")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def find_model(name: str) -> Path:
    """A folder, or a model of the Hugging Face Hub, whose weights come only if it is a GPT-2."""
    if Path(name).is_dir():
        return Path(name)
    Config(download(name, "config.json") / "config.json")
    return download(name, "model*.safetensors", *COMPANIONS)


def download(name: str, *patterns: str) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=list(patterns)))
    except (OSError, ValueError) as error:
        raise ValueError(f"{name} is no folder, and could not be downloaded: {error}") from None


def read_tokenizer(folder: Path, config: Config) -> Tokenizer:
    path = folder / "tokenizer.json"
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # It raises nothing narrower.
        raise ValueError(f"{path}: {error}; a tokenizer's save_pretrained writes it") from None
    if tokenizer.get_vocab_size() > config.vocabulary:
        raise ValueError(f"{path} has more tokens than the model's {config.vocabulary}")
    # A tokenizer is saved with the limits of its last use, which would cut the text short.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def batch_at(step: int, tokens: Tokens, batch: int, length: int) -> Tokens:
    """Random passages that depend only on the step, so that a resumed run sees the same ones."""
    starts = np.random.default_rng(step).integers(len(tokens) - length, size=(batch, 1))
    return np.asarray(tokens[starts + np.arange(length + 1)])
