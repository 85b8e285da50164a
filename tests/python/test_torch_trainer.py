"""Hugging Face's Trainer on a tiny GPT-2: ours with a resume, beside torch.optim without one."""

import pytest
import torch
from twins import assert_same

import talweg.torch

pytestmark = pytest.mark.exhaustive

STEPS = 6


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Trains a new model with the optimizer that `make` gives it, and returns the model."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    pytest.importorskip("accelerate")
    transformers = pytest.importorskip("transformers")

    def run(make, folder, resumes=False, **settings):
        torch.manual_seed(resumes)  # a resume must bring its own weights
        sizes = {"vocab_size": 50, "n_positions": 8, "n_embd": 16, "n_layer": 2, "n_head": 2}
        ends = {"bos_token_id": 0, "eos_token_id": 0}
        dropouts = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **ends, **dropouts))
        texts = torch.randint(50, (24, 8), generator=torch.Generator().manual_seed(0))
        arguments = transformers.TrainingArguments(
            tmp_path / folder,
            max_steps=STEPS,
            save_steps=STEPS // 2,
            per_device_train_batch_size=4,
            lr_scheduler_type="cosine",
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
            **settings,
        )
        data = [{"input_ids": text, "labels": text} for text in texts]
        optimizers = make(model), None
        trainer = transformers.Trainer(model, arguments, train_dataset=data, optimizers=optimizers)
        trainer.train(str(tmp_path / folder / f"checkpoint-{STEPS // 2}") if resumes else None)
        return model

    return run


def test_adamw_follows_pytorchs_and_resumes_from_either_checkpoint(run):
    def make(kind):
        return lambda model: kind(model.parameters(), lr=0.01, eps=1e-4)

    expected = run(make(torch.optim.AdamW), "theirs")
    assert_same(run(make(talweg.torch.AdamW), "ours"), expected, tolerance=2e-5)
    for folder in ("ours", "theirs"):
        assert_same(run(make(talweg.torch.AdamW), folder, resumes=True), expected, tolerance=2e-5)


def test_in_backward_resumes_with_the_bits_of_ordinary_steps(run):
    def make(in_backward):
        options = {"lr": 0.01, "state_dtype": "q4", "in_backward": in_backward}
        return lambda model: talweg.torch.AdamW(model.parameters(), **options)

    expected = run(make(False), "ordinary", max_grad_norm=0)
    for resumes in (False, True):
        assert_same(run(make(True), "ours", resumes, max_grad_norm=0), expected, tolerance=0)
    with pytest.raises(talweg.InvalidError, match="max_grad_norm=0"):
        run(make(True), "clipped")
    with pytest.raises(talweg.InvalidError, match="accumulation"):
        run(make(True), "accumulated", max_grad_norm=0, gradient_accumulation_steps=2)


class Pair(torch.optim.Optimizer):
    """PyTorch's Muon and AdamW behind one list of groups."""

    def __init__(self, model):
        hidden, rest = (group["params"] for group in talweg.torch.muon_groups(model))
        self.pair = (
            torch.optim.Muon(hidden, lr=0.002, weight_decay=0.01),
            torch.optim.AdamW(rest, lr=0.001, eps=1e-4),
        )
        super().__init__([opt.param_groups[0] for opt in self.pair], {})

    def step(self, closure=None):
        for opt, group in zip(self.pair, self.param_groups, strict=True):
            opt.param_groups = [group]
            opt.step()


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this PyTorch has no Muon")
def test_muon_with_adamw_follows_pytorchs_two_and_resumes_bit_for_bit(run):
    def make(model):
        groups = talweg.torch.muon_groups(model, lr=0.002)
        assert len(groups[0]["params"]) == 8
        return talweg.torch.AdamW(groups, lr=0.001, eps=1e-4)

    model = run(make, "ours")
    assert_same(run(make, "ours", resumes=True), model, tolerance=0)
    # PyTorch's Muon orthogonalises in bfloat16, so compare how far the weights have moved.
    expected, start = (
        run(Pair, "theirs"),
        run(lambda new: torch.optim.SGD(new.parameters(), 0), "idle"),
    )
    for ours, theirs, first in zip(
        *(each.parameters() for each in (model, expected, start)), strict=True
    ):
        assert (ours - theirs).norm() < 0.1 * (theirs - first).norm()
