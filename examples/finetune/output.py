"""A run's folder: its checkpoint, what it was trained from, and a model for `transformers`."""

import hashlib
import json
import shutil
from pathlib import Path

from gpt2 import Config, weight_files
from inputs import COMPANIONS

import talweg.tinygrad


def digest(paths: list[Path]) -> str:
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                total.update(chunk)
    return total.hexdigest()


class Output:
    def __init__(self, folder: Path, source: Path, text: str) -> None:
        """Takes a new folder, or one whose run began with this model and this text."""
        self.folder, self.source = folder, source
        self.checkpoint = folder / "checkpoint.safetensors"
        model = [source / "config.json", source / "tokenizer.json", *weight_files(source)]
        origin = {"model": digest(model), "text": hashlib.sha256(text.encode()).hexdigest()}
        record = folder / "origin.json"

        if self.checkpoint.exists() and record.exists():
            saved = json.loads(record.read_bytes())
            if changed := [key for key in origin if saved.get(key) != origin[key]]:
                raise ValueError(
                    f"the run in {folder} began with another {' and '.join(changed)}. Give --out a "
                    f"new folder, and add --model {folder} to go on from that run's weights"
                )
            return
        folder.mkdir(parents=True, exist_ok=True)
        leftovers = (record.name, f"{self.checkpoint.name}.talweg-partial")
        if any(path.name not in leftovers for path in folder.iterdir()):
            raise ValueError(f"{folder} has files, but no run to resume; give --out a new folder")
        record.write_text(json.dumps(origin))

    def export(self, optimizer: talweg.tinygrad.Optimizer, config: Config) -> None:
        optimizer.export(self.folder / "model.safetensors")
        # transformers rounds the weights to the dtype that the config names, under either key.
        fields = config.fields | {"dtype": "float32", "torch_dtype": "float32"}
        (self.folder / "config.json").write_text(json.dumps(fields, indent=2))
        for name in COMPANIONS:
            if (self.source / name).exists():
                shutil.copyfile(self.source / name, self.folder / name)
