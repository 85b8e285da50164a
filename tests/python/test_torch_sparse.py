"""Sparse gradients: any that PyTorch takes, at the cost of their rows where the rule allows."""

import pytest
import torch
from torch import nn
from twins import assert_alike, new_model, train

import talweg.torch
from talweg._engine import Engine

NAMES = ["SGD", "SparseAdam", pytest.param("Adagrad", marks=pytest.mark.exhaustive)]


def new_table():
    torch.manual_seed(0)
    return nn.Embedding(7, 3, sparse=True)


def look_up(table, opt, rows):
    opt.zero_grad()
    table(torch.tensor(rows, dtype=torch.int64)).sin().sum().backward()
    opt.step()


@pytest.mark.parametrize("name", NAMES)
def test_a_table_follows_pytorch_while_its_state_goes_there_and_back(name):
    def scenario(table, kind):
        opt = kind(table.parameters(), lr=0.1)
        for turn, rows in enumerate([[1, 4, 1], [0, 4], [], [5, 5, 2], [1]]):
            look_up(table, opt, rows)
            saved = opt.state_dict()
            opt = (kind if turn else getattr(torch.optim, name))(table.parameters())
            opt.load_state_dict(saved)

    assert_alike(scenario, name, new_table())


@pytest.mark.parametrize("name", NAMES)
def test_a_gradient_may_be_sparse_in_any_number_of_axes(name):
    def scenario(table, kind):
        opt, draws = kind(table.parameters(), lr=0.1), torch.Generator().manual_seed(0)
        for axes in (2, 2, 1, 2):
            grad = torch.randn(7, 3, generator=draws).relu().to_sparse(axes)
            table.weight.grad = grad + grad
            opt.step()

    assert_alike(scenario, name, new_table())


@pytest.mark.parametrize("name", [NAMES[0], NAMES[2]])
def test_no_step_fills_out_a_gradient_even_after_a_resume(name, monkeypatch):
    table, kind = new_table(), getattr(talweg.torch, name)
    look_up(table, first := kind(table.parameters(), lr=0.1), [1])
    (opt := kind(table.parameters())).load_state_dict(first.state_dict())
    look_up(table, opt, [2])
    monkeypatch.setattr(torch.Tensor, "to_dense", None)
    before = table.weight.detach().clone()
    look_up(table, opt, [3, 5])
    assert (table.weight != before).any(1).nonzero().flatten().tolist() == [3, 5]


@pytest.mark.parametrize("key", ["momentum", "weight_decay"])
def test_an_option_that_acts_on_every_row_may_come_on_late(key):
    def scenario(table, kind):
        table.sparse = kind is talweg.torch.SGD  # PyTorch cannot decay a sparse gradient
        opt = kind(table.parameters(), lr=0.1)
        for turn, rows in enumerate([[1, 4], [0], [2], [3]]):
            opt.param_groups[0][key] = 0.5 * (turn > 0)
            look_up(table, opt, rows)

    assert_alike(scenario, "SGD", new_table())


def test_gradients_that_are_dense_by_turns_move_the_state_once(monkeypatch):
    added, add = [], Engine.add_tensor
    monkeypatch.setattr(Engine, "add_tensor", lambda *args: added.append(1) or add(*args))

    def scenario(table, kind):
        opt = kind(table.parameters(), lr=0.1)
        added.clear()
        for turn in range(6):
            table.sparse = turn % 2 == 0
            look_up(table, opt, [turn])
        assert len(added) == 2 * (kind is talweg.torch.SGD)

    assert_alike(scenario, "SGD", new_table())


def test_sparse_adam_refuses_dense_gradients():
    model = new_model()
    with pytest.raises(RuntimeError, match=r"gradient of 0\.weight is dense"):
        train(model, talweg.torch.SparseAdam(model.named_parameters()), [0])
