"""Fine-tunes a language model twice, with only the optimizer changed, and compares the losses.

Needs talweg, torch and transformers. It exits with 1 if the losses part by more than 1e-3.
"""

import argparse
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import talweg.torch

TOLERANCE = 1e-3
BATCH, LENGTH = 2, 64


def fine_tune(
    name: str, tokens: torch.Tensor, steps: int, adamw: type[torch.optim.Optimizer]
) -> list[float]:
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(name).train()
    optimizer = adamw(model.parameters(), lr=5e-5, weight_decay=0.01)
    losses = []
    for _ in range(steps):
        starts = torch.randint(len(tokens) - LENGTH, (BATCH, 1))
        batch = tokens[starts + torch.arange(LENGTH)]
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[2] / "docs/step.md")
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()

    text = args.text.read_text(encoding="utf-8-sig")
    tokens = torch.tensor(AutoTokenizer.from_pretrained(args.model)(text, verbose=False).input_ids)
    if len(tokens) <= LENGTH or args.steps < 1:
        parser.error(f"give a text of more than {LENGTH} tokens, and at least one step")

    theirs = fine_tune(args.model, tokens, args.steps, torch.optim.AdamW)
    ours = fine_tune(args.model, tokens, args.steps, talweg.torch.AdamW)

    print("step  torch.optim  talweg.torch")
    for step, (their, our) in enumerate(zip(theirs, ours, strict=True), 1):
        print(f"{step:4}  {their:11.6f}  {our:12.6f}")
    gap = (torch.tensor(ours) - torch.tensor(theirs)).abs().max().item()
    print(f"largest difference: {gap:.1e}")
    sys.exit(0 if gap <= TOLERANCE else 1)


if __name__ == "__main__":
    main()
