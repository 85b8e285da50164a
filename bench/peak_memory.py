"""Peak memory of a process that trains a language model on the CPU, under each AdamW.

    python bench/peak_memory.py torch-f32 torch-bf16 bitsandbytes talweg-q4 talweg-in-backward

It needs Linux, PyTorch and transformers, and bitsandbytes for that contender. Each contender runs
in a process of its own. Talweg's run twice, so that the kernels come from the cache.
"""

import argparse
import resource
import subprocess
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

CONTENDERS = ["torch-f32", "torch-bf16", "torch-bf16-fused", "bitsandbytes"]
CONTENDERS += ["talweg-q4", "talweg-in-backward"]


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def new_optimizer(contender: str, params: Iterable[Any]) -> Any:
    if contender == "bitsandbytes":
        return import_module("bitsandbytes.optim").AdamW8bit(params, lr=1e-4)
    if contender.startswith("torch"):
        return import_module("torch.optim").AdamW(params, lr=1e-4, fused="fused" in contender)
    return import_module("talweg.torch").AdamW(
        params, lr=1e-4, master="none", state_dtype="q4", in_backward="backward" in contender
    )


def measure(contender: str, arguments: argparse.Namespace) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    dtype = torch.float32 if "f32" in contender else torch.bfloat16
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype)
    tokens = torch.arange(1000, 1000 + arguments.tokens)[None]

    # A step of a small tensor loads the optimizer's libraries: for Talweg, OpenCL and its compiler.
    before = resident()
    small = torch.nn.Parameter(torch.ones(4096, dtype=dtype))
    warm = new_optimizer(contender, [small])
    small.sum().backward()
    warm.step()
    libraries, loading = resident() - before, peak()

    opt = new_optimizer(contender, model.parameters())
    for _ in range(arguments.steps):
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        opt.step()
        opt.zero_grad()
    sizes = " | ".join(f"{size / 1e6:,.0f}" for size in (peak(), loading, before, libraries))
    print(f"| {contender} | {sizes} | {loss.item():.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contenders", nargs="+", choices=CONTENDERS)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--here", action="store_true", help="measure one, in this process")
    arguments = parser.parse_args()
    if arguments.here:
        measure(arguments.contenders[0], arguments)
        return
    options = [f"--{key}={getattr(arguments, key)}" for key in ("model", "tokens", "steps")]
    print("| AdamW, in MB | Peak | Peak before a step | Model loaded | Libraries | Last loss |")
    print("|---|--:|--:|--:|--:|--:|", flush=True)
    for contender in arguments.contenders:
        command = [sys.executable, __file__, "--here", contender, *options]
        if contender.startswith("talweg"):
            subprocess.run([*command, "--steps=1"], stdout=subprocess.DEVNULL, check=True)
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
