"""Random programs of steps, and of all that a user may do between them, beside torch.optim."""

import copy
import random
from collections import defaultdict

import pytest
import torch
from test_torch_owner import interrupt
from torch import nn
from twins import through_a_file

import talweg.torch

RULES = {
    "AdamW": {"lr": 0.05, "weight_decay": 0.1},
    "SGD": {"lr": 0.05, "momentum": 0.9, "dampening": 0.5},
    "NAdam": {"lr": 0.05},
    "RMSprop": {"lr": 0.01, "momentum": 0.5},
}
SWITCHES = {"SGD": ("momentum", 0.9), "RMSprop": ("momentum", 0.5)}


class Run:
    """One side of the comparison. Both sides make the same draws."""

    def __init__(self, name, seed, is_ours):
        self.name, self.is_ours, self.random = name, is_ours, random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.opt = self.new_optimizer([[self.new_param() for _ in range(2)] for _ in range(2)])
        self.held, self.saves = [], []  # tensors of the state, and state_dicts with their copies

    def new_optimizer(self, lists):
        kind = getattr(talweg.torch if self.is_ours else torch.optim, self.name)
        average = {"ema": 0.5} if self.is_ours else {}
        return kind([{"params": list(each)} for each in lists], **RULES[self.name], **average)

    def noise(self, shape):
        return torch.randn(shape, generator=self.generator)

    def new_param(self):
        values = self.noise(self.random.choice([(3,), (2, 5), (4, 3)]))
        return nn.Parameter(values.t() if self.random.random() < 0.3 else values)

    def params(self):
        return [param for group in self.opt.param_groups for param in group["params"]]

    def moments_of(self, param):
        """The keys that both sides have, with a value for each element."""
        known = ("exp_avg", "exp_avg_sq", "momentum_buffer", "square_avg")
        return [key for key in known if self.opt.state.get(param, {}).get(key) is not None]

    def pick(self):
        pairs = [(param, key) for param in self.params() for key in self.moments_of(param)]
        param, key = self.random.choice(pairs) if pairs else (None, None)
        return (self.opt.state[param], key) if key else ({0: torch.zeros(1)}, 0)

    def give_gradients(self):
        for index, param in enumerate(self.params()):
            rests = index and self.random.random() < 0.2
            param.grad = None if rests else torch.empty_like(param).copy_(self.noise(param.shape))

    def check_saves(self):
        for saved, as_it_was in self.saves:
            torch.testing.assert_close(saved, as_it_was, rtol=0, atol=0)

    def halve(self, tensors):
        """As in PyTorch, an edit in place reaches a state_dict from since the last step."""
        self.check_saves()
        for tensor in tensors:
            tensor.mul_(0.5)
        self.saves = [(saved, copy.deepcopy(saved)) for saved, _ in self.saves]

    # What a program is made of

    def do_step(self):
        self.give_gradients()
        self.opt.step()

    def do_interrupted_step(self):
        self.give_gradients()
        at = int(2 ** self.random.uniform(0, 11))
        if self.is_ours:
            count = self.opt.stats().step
            weights = self.params()[0].clone()
            interrupt(self.opt.step, at)
            if self.opt.stats().step != count or not weights.equal(self.params()[0]):
                return
        self.opt.step()

    def do_edit(self):
        entry, key = self.pick()
        self.halve([entry[key][0]])

    def do_replace(self):
        entry, key = self.pick()
        entry[key] = entry[key] * 0.5

    def do_assign_data(self):
        entry, key = self.pick()
        entry[key].data = entry[key] * 0.5

    def do_hold(self):
        entry, key = self.pick()
        self.held.append(entry[key])

    def do_edit_what_is_held(self):
        self.halve(self.held)

    def do_edit_count(self):
        entry = self.opt.state.get(self.random.choice(self.params()))
        if entry and self.name != "SGD":
            entry["step"] += 3

    def do_delete(self):
        self.opt.state.pop(self.random.choice(self.params()), None)

    def do_clear_an_entry(self):
        self.opt.state[self.random.choice(self.params())].clear()

    def do_rebuild_the_dict(self):
        entries = {key: dict(entry) for key, entry in self.opt.state.items()}
        self.opt.state = defaultdict(dict, entries)

    def do_write_weights(self):
        self.random.choice(self.params()).detach().mul_(0.5)

    def do_set_rate(self):
        self.random.choice(self.opt.param_groups)["lr"] = self.random.uniform(0.005, 0.02)

    def do_switch(self):
        key, on = SWITCHES.get(self.name, ("weight_decay", 0.1))
        group, value = self.random.choice(self.opt.param_groups), self.random.choice([0, on])
        # PyTorch's RMSprop cannot start a momentum later.
        group[key] = value if self.name != "RMSprop" else min(value, group[key])

    def do_add_group(self):
        self.opt.add_param_group({"params": [self.new_param()], "lr": 0.02})

    def do_move_param(self):
        source, target = self.random.sample(self.opt.param_groups, 2)
        if len(source["params"]) > 1 and self.name != "RMSprop":
            target["params"].append(source["params"].pop())

    def do_prune(self):
        params = self.random.choice(self.opt.param_groups)["params"]
        if len(old := params[0]) > 1:
            params[0] = nn.Parameter(old.detach()[1:].clone())
            entry = self.opt.state[params[0]] = self.opt.state.pop(old, {})
            for key, value in entry.items():
                if torch.is_tensor(value) and value.ndim:
                    entry[key] = value[1:].clone()

    def do_save(self):
        if self.is_ours:
            saved = self.opt.state_dict()
            self.saves.append((saved["state"], copy.deepcopy(saved["state"])))

    def do_reload(self):
        self.opt.load_state_dict(through_a_file(self.opt.state_dict()))

    def do_resume(self):
        saved = through_a_file(self.opt.state_dict())
        self.opt = self.new_optimizer(group["params"] for group in self.opt.param_groups)
        self.opt.load_state_dict(saved)

    def do_evaluate(self):
        between = self.random.choice([self.do_edit, self.do_replace, self.do_resume, self.do_save])
        getattr(self.opt, "eval", list)()
        between()
        getattr(self.opt, "train", list)()


ACTIONS = [name for name in vars(Run) if name.startswith("do_")] + ["do_step"] * 8


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param(name, seed, marks=[pytest.mark.exhaustive] * (seed > 2 or index > 1))
        for index, name in enumerate(RULES)
        for seed in range(25)
    ],
)
def test_a_random_program_runs_as_under_torch_optim(name, seed):
    program = random.Random(seed).choices(ACTIONS, k=80)
    ours, theirs = Run(name, seed, is_ours=True), Run(name, seed, is_ours=False)
    for done, action in enumerate(program, 1):
        seen = []
        for run in (ours, theirs):
            getattr(run, action)()
            moments = [run.opt.state[p][key] for p in run.params() for key in run.moments_of(p)]
            seen.append([run.params(), moments, run.held])
        torch.testing.assert_close(*seen, rtol=1e-4, atol=1e-5, msg=f"after {program[:done]}")
    ours.check_saves()
