"""Times talweg.torch beside torch.optim on a language model, as a training loop calls them.

Each round runs a real backward pass, then times the clipping, the step and zero_grad. The
contenders take turns, each on its own copy of the model. Needs talweg, torch and transformers.
"""

import argparse
import statistics
import time
from dataclasses import dataclass, field

import torch
from transformers import AutoModelForCausalLM

import talweg.torch

WARM_UP_ROUNDS = 2
LR, MAX_NORM = 1e-5, 1.0


@dataclass(frozen=True)
class Case:
    rule: str
    forms: tuple[str, ...]  # PyTorch's ways to run it
    clips: bool = False


FORMS = {"fused": {"fused": True}, "foreach": {"foreach": True}, "loop": {"foreach": False}}
CASES = {
    "adamw": Case("AdamW", ("fused",)),
    "clip": Case("AdamW", ("fused",), clips=True),
    "nadam": Case("NAdam", ("foreach", "loop")),
    "rmsprop": Case("RMSprop", ("foreach", "loop")),
}


@dataclass
class Contender:
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer
    clips_first: bool
    rounds: list[tuple[float, float]] = field(default_factory=list)

    def run_round(self, tokens: torch.Tensor) -> None:
        self.model(tokens, labels=tokens).loss.backward()
        start = time.perf_counter()
        if self.clips_first:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), MAX_NORM, foreach=True)
        self.optimizer.step()
        stepped = time.perf_counter()
        self.optimizer.zero_grad()
        self.rounds.append((time.perf_counter() - start, stepped - start))

    def milliseconds(self) -> list[float]:
        """The medians with zero_grad, and without."""
        columns = zip(*self.rounds[WARM_UP_ROUNDS:], strict=True)
        return [1e3 * statistics.median(column) for column in columns]


def enter(form: str, case: Case, args: argparse.Namespace) -> Contender:
    model = AutoModelForCausalLM.from_pretrained(args.model)
    if form in FORMS:
        peer = getattr(torch.optim, case.rule)(model.parameters(), LR, **FORMS[form])
        return Contender(model, peer, case.clips)
    ours = getattr(talweg.torch, case.rule)(
        model.parameters(),
        LR,
        clip_norm=MAX_NORM if case.clips else None,
        in_place=False if args.stream else None,
    )
    return Contender(model, ours, clips_first=False)


def race(name: str, args: argparse.Namespace) -> None:
    case = CASES[name]
    contenders = {form: enter(form, case, args) for form in ("talweg", *case.forms)}
    for _ in range(WARM_UP_ROUNDS + args.rounds):
        tokens = torch.randint(1000, (1, 8))
        for contender in contenders.values():
            contender.run_round(tokens)
    ours = contenders.pop("talweg").milliseconds()
    for form, peer in contenders.items():
        pairs = zip(ours, peer.milliseconds(), strict=True)
        cells = [f"{our:.0f} / {their:.0f} ms | {their / our:.2f}" for our, their in pairs]
        print(f"| {name} | {form} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--stream", action="store_true", help="copy, as a discrete GPU must")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("give at least one round")

    print(f"{talweg.Device().name}; PyTorch {torch.__version__}\n")
    print(
        "| Case | PyTorch's form | Talweg / PyTorch | Speed-up | Without `zero_grad` | Speed-up |"
    )
    print("|---" * 6 + "|")
    for name in args.cases:
        race(name, args)


if __name__ == "__main__":
    main()
