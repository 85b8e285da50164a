"""Held-out loss of a language model after fine-tuning it with AdamW in each format of state.

    python bench/quantised_loss.py f32 q8 q4 torchao

It needs PyTorch and transformers, and torchao for that contender. The text is the language
reference that comes with Python. Every run sees the same batches, and has no dropout.
"""

import argparse
from importlib import import_module
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import talweg.torch

HELD_OUT_TOKENS = 4096


def split_text(model: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Topics repeat each other, so each paragraph is kept once. Every tenth is held out."""
    paragraphs = list(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    held_out = paragraphs[::10]
    del paragraphs[::10]
    tokenizer = AutoTokenizer.from_pretrained(model)
    train, test = (
        torch.tensor(
            tokenizer("\n".join(" ".join(p.split()) for p in part), verbose=False).input_ids
        )
        for part in (paragraphs, held_out)
    )
    return train, test[:HELD_OUT_TOKENS]


def new_optimizer(contender: Any, model: Any, lr: float) -> Any:
    if contender == "torchao":
        return import_module("torchao.optim").AdamW4bit(
            model.parameters(), lr=lr, weight_decay=0.01
        )
    return talweg.torch.AdamW(model.parameters(), lr=lr, weight_decay=0.01, state_dtype=contender)


def mean_loss(model: Any, tokens: torch.Tensor, length: int) -> float:
    batches = tokens.view(-1, 4, length)
    with torch.no_grad():
        return sum(float(model(batch, labels=batch).loss) for batch in batches) / len(batches)


def fine_tune(model: Any, contender: str, tokens: torch.Tensor, args: argparse.Namespace) -> None:
    optimizer = new_optimizer(contender, model, args.lr)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, args.steps)
    passages = tokens.unfold(0, args.length, 1)
    generator = torch.Generator().manual_seed(args.seed)
    for _ in range(args.steps):
        batch = passages[torch.randint(len(passages), (args.batch,), generator=generator)]
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("contenders", nargs="+", help="a state_dtype, torchao, or untrained")
    add("--model", default="distilbert/distilgpt2")
    add("--steps", type=int, default=200)
    add("--batch", type=int, default=2)
    add("--length", type=int, default=64, choices=[32, 64, 128, 256])
    add("--lr", type=float, default=1e-4, help="falls to 0 in a straight line")
    add("--seed", type=int, default=1)
    args = parser.parse_args()
    train, test = split_text(args.model)
    for contender in args.contenders:
        model = AutoModelForCausalLM.from_pretrained(args.model).eval()
        if contender != "untrained":
            fine_tune(model, contender, train, args)
        print(f"{contender:10}{mean_loss(model, test, args.length):.4f}", flush=True)


if __name__ == "__main__":
    main()
