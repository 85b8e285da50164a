"""Fine-tunes GPT-2 on a text. tinygrad computes the gradients and Talweg takes the steps, both on
one OpenCL device. Run it again with the same --out, and it goes on from its checkpoint.
"""

import argparse
import math
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

import inputs
import numpy as np
from gpt2 import GPT2, Config
from output import Output
from tinygrad import Context, Device, Tensor, TinyJit
from tokenizers import Tokenizer

import talweg.tinygrad

SECONDS_BETWEEN_SAVES = 120
PROMPT_TOKENS, SAMPLE_TOKENS, TEMPERATURE = 4, 28, 0.6


def trainer(model: GPT2, optimizer: talweg.tinygrad.Optimizer) -> Callable[[inputs.Tokens], float]:
    """Returns a function that takes a step on a batch, and gives the loss before that step."""

    def step(tokens: Tensor) -> Tensor:
        with Context(TRAINING=1):
            optimizer.zero_grad()
            loss = model.loss(tokens).backward()
            return loss.realize(*optimizer.schedule_step())

    replay = TinyJit(step)
    return lambda batch: float(replay(Tensor(batch)).item())


def sample(model: GPT2, tokenizer: Tokenizer, prompt: inputs.Tokens) -> str:
    """Goes on from the prompt, with the same random numbers each time."""
    random = np.random.default_rng(0)
    # The window has one size, so that it compiles once. No token attends to the padding after it.
    window = np.zeros((1, min(len(prompt) + SAMPLE_TOKENS, model.config.positions)), np.int32)
    window[0, : len(prompt)] = prompt
    predict = TinyJit(lambda tokens, last: model.logits(model.states(tokens)[0][last]).realize())
    for place in range(len(prompt), window.shape[1]):
        logits = predict(Tensor(window.copy()), Tensor([place - 1])).numpy() / TEMPERATURE
        window[0, place] = (logits + random.gumbel(size=logits.shape)).argmax()  # a softmax draw
    return repr(tokenizer.decode(window[0].tolist()))


def train(
    model: GPT2,
    optimizer: talweg.tinygrad.Optimizer,
    tokens: inputs.Tokens,
    checkpoint: Path,
    args: argparse.Namespace,
) -> int:
    """Trains and saves. Returns the signal that cut the run short, or 0."""
    take_step, caught = trainer(model, optimizer), []
    stats, saved_at = optimizer.stats(), time.monotonic()
    for step in range(stats.step + stats.skipped + 1, args.steps + 1):
        start = time.monotonic()
        loss = take_step(inputs.batch_at(step, tokens, args.batch, args.length))
        if not math.isfinite(loss):
            raise ValueError(f"the loss is {loss} at step {step}; give a lower --lr")
        # Now that there is work to lose, a signal waits for the end of its step.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: caught.append(number))
        now, stopping = time.monotonic(), bool(caught)
        # Saving comes before printing, since Ctrl-C also ends the reader of a pipe.
        if stopping or step == args.steps or now - saved_at > SECONDS_BETWEEN_SAVES:
            optimizer.save(checkpoint)
            saved_at = time.monotonic()
        print(f"step {step}/{args.steps}  loss {loss:.4f}  {now - start:.1f} s", flush=True)
        if stopping:
            break
    return caught[0] if caught else 0


def run(args: argparse.Namespace) -> int:
    talweg.devices()  # If there is no OpenCL driver, this says what to install.
    text = inputs.read_text(args.text)
    source = inputs.find_model(args.model)
    config = Config(source / "config.json")
    tokenizer = inputs.read_tokenizer(source, config)
    tokens = np.array(tokenizer.encode(text).ids, np.int32)
    if args.length > config.positions:
        raise ValueError(f"this model takes a --length of at most {config.positions}")
    if len(tokens) <= args.length:
        raise ValueError(
            f"{args.text} has {len(tokens)} tokens, and a passage needs {args.length + 1}; "
            "give a longer text or a shorter --length"
        )
    output = Output(args.out or Path("finetuned", args.text.stem), source, text)

    model = GPT2(source)
    optimizer = talweg.tinygrad.AdamW(
        {f"transformer.{name}": weight for name, weight in model.weights.items()},
        lr=args.lr,
        clip_norm=1,
        state_dtype=args.state,
    )
    size = sum(weight.numel() for weight in model.weights.values())
    print(f"{args.model}: {size:,} weights on {Device.default.device_name}")
    print(f"{args.text}: {len(tokens)} tokens")
    if output.checkpoint.exists():
        optimizer.load(output.checkpoint)
        print(f"Resuming from {output.checkpoint}; give a higher --steps to train for longer.")
    print("The first sample and the first step compile their kernels.", flush=True)

    print("Before:", sample(model, tokenizer, tokens[:PROMPT_TOKENS]), flush=True)
    stopped_by = train(model, optimizer, tokens, output.checkpoint, args)
    output.export(optimizer, config)
    print(f"Saved the checkpoint, and a model for transformers, in {output.folder}", flush=True)
    if stopped_by:
        print("Stopped early. The same command goes on from here.")
        return 128 + stopped_by
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print("After: ", sample(model, tokenizer, tokens[:PROMPT_TOKENS]))
    return 0


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give 1 or more")
    return int(text)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./run finetune", description=__doc__)
    add = parser.add_argument
    add("text", nargs="?", type=Path, default=inputs.DEFAULT_TEXT, help="a file (a short almanac)")
    add("--model", default=inputs.DEFAULT_MODEL, help="a GPT-2: a name or a folder (%(default)s)")
    add("--out", type=Path, help="the run's folder (finetuned/NAME for NAME.txt)")
    add("--steps", type=count, default=50, help="in all, with earlier runs' (%(default)s)")
    add("--batch", type=count, default=1, help="passages in a step (%(default)s)")
    add("--length", type=count, default=64, help="tokens in a passage (%(default)s)")
    add("--lr", type=float, default=1e-4, help="AdamW's learning rate (%(default)s)")
    add(
        "--state",
        choices=["f32", "bf16", "q8", "q4"],
        default="f32",
        help="its storage (%(default)s)",
    )
    args = parser.parse_args(argv)
    try:
        with Context(DEV="CL"):
            sys.exit(run(args))
    except (OSError, ValueError, MemoryError, talweg.Error) as error:
        sys.exit(f"finetune: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main(sys.argv[1:])
