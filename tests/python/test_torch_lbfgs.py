"""talweg.torch.LBFGS beside torch.optim.LBFGS."""

import copy
import inspect
import io
import weakref

import pytest
import torch
from torch.testing import assert_close

import talweg
from talweg.torch import LBFGS

searches = pytest.mark.parametrize("search", [None, "strong_wolfe"])


class Fit:
    """A smooth convex loss of a matrix, a scalar and a parameter that goes unused."""

    def __init__(self, kind, dtype=torch.float64, **options):
        generator = torch.Generator().manual_seed(0)
        self.inputs = torch.randn(60, 12, dtype=dtype, generator=generator)
        self.inputs *= torch.logspace(-1, 0, 12)
        self.targets = torch.randn(60, 3, dtype=dtype, generator=generator)
        self.params = [torch.zeros(12, 3, dtype=dtype), *torch.ones(2, dtype=dtype)]
        self.params = [param.clone().requires_grad_() for param in self.params]
        self.optimizer = kind(self.params, **options)
        self.rows = slice(None)
        self.losses = []

    def closure(self):
        self.optimizer.zero_grad()
        gaps = (self.inputs @ self.params[0] + self.params[1] - self.targets)[self.rows]
        loss = (1 + gaps.abs() ** 2).sqrt().mean() + 0.01 * (self.params[0].abs() ** 2).sum()
        loss.backward()
        self.losses.append(loss.item())
        return loss

    def run(self, steps=1):
        for _ in range(steps):
            self.optimizer.step(self.closure)
        return self

    def resume(self, other):
        torch.save(other.optimizer.state_dict(), file := io.BytesIO())
        file.seek(0)
        self.optimizer.load_state_dict(torch.load(file))
        for param, saved in zip(self.params, other.params, strict=True):
            param.data.copy_(saved)
        return self


class Climb(Fit):
    """Maximizes the negated loss."""

    def __init__(self, kind, **options):
        super().__init__(kind, maximize=True, **options)

    def closure(self):
        loss = super().closure()
        for param in self.params[:2]:
            param.grad.neg_()
        return -loss


def both(**options):
    return Fit(LBFGS, **options), Fit(torch.optim.LBFGS, **options)


def test_it_is_its_namesake_with_the_same_arguments():
    ours, theirs = (inspect.signature(kind).parameters for kind in (LBFGS, torch.optim.LBFGS))
    assert list(ours.keys())[-2:] == ["maximize", "device"]
    assert [(p.name, p.kind, p.default) for p in ours.values()][: len(theirs)] == [
        (p.name, p.kind, p.default) for p in theirs.values()
    ]
    assert isinstance(Fit(LBFGS).optimizer, torch.optim.LBFGS)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_iter": 1},
        {"max_iter": 0},
        {"max_iter": 4, "history_size": 3, "lr": torch.tensor(0.5)},
        {"max_eval": 3},
        {"tolerance_grad": 1e-2},
        {"tolerance_change": 1e-3},
        {"max_iter": 3, "dtype": torch.complex128},
        {"max_iter": 2, "dtype": torch.float32},
    ],
    ids=str,
)
def test_without_a_search_it_takes_pytorchs_steps(options):
    ours, theirs = (fit.run(5) for fit in both(**options))
    assert_close(ours.params, theirs.params)
    assert_close(ours.losses, theirs.losses, rtol=1e-6, atol=0)
    for key in ("n_iter", "func_evals"):
        mine, other = (fit.optimizer.state[fit.params[0]][key] for fit in (ours, theirs))
        assert mine == other


def test_batches_may_change_and_a_closure_may_clamp():
    ours, theirs = both(max_iter=3, lr=0.3)
    for fit in (ours, theirs):

        def closure(fit=fit):
            fit.params[0].data.clamp_(-0.1, 0.1)
            return fit.closure()

        for first in range(4):
            fit.rows = slice(first, None, 2)
            fit.optimizer.step(closure)
    assert_close(ours.params, theirs.params)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128, torch.float32], ids=str)
def test_the_search_finds_pytorchs_minimum_at_a_like_cost(dtype):
    ours, theirs = (
        fit.run() for fit in both(dtype=dtype, line_search_fn="strong_wolfe", max_iter=200)
    )
    assert ours.closure().item() == pytest.approx(theirs.closure().item(), rel=1e-6)
    assert len(ours.losses) <= 1.5 * len(theirs.losses)


def test_the_search_keeps_its_history_between_steps():
    whole = Fit(LBFGS, line_search_fn="strong_wolfe", max_iter=8, max_eval=99).run()
    pieces = Fit(LBFGS, line_search_fn="strong_wolfe", max_iter=1).run(8)
    assert_close(pieces.params, whole.params, rtol=0, atol=0)


def test_the_search_keeps_to_max_eval_and_ends_on_its_lowest_point():
    fit = Fit(LBFGS, line_search_fn="strong_wolfe", max_eval=6, lr=30)
    assert fit.optimizer.step(fit.closure).item() == fit.losses[0]
    assert len(fit.losses) == 6
    assert min(fit.losses) == fit.closure().item()


def test_the_search_starts_from_parameters_that_were_changed_between_steps():
    fit = Fit(LBFGS, line_search_fn="strong_wolfe", max_iter=100).run()
    lowest = fit.closure().item()
    fit.params[0].data.add_(1)
    assert fit.run().closure().item() == pytest.approx(lowest, rel=1e-7)


@searches
def test_a_flat_loss_is_returned_under_any_tolerance(search):
    fit = Fit(LBFGS, line_search_fn=search, tolerance_grad=-1)
    assert fit.optimizer.step(lambda: 7) == 7
    assert_close(fit.params, Fit(LBFGS).params)


@searches
def test_a_rate_of_zero_moves_nothing(search):
    assert_close(Fit(LBFGS, line_search_fn=search, lr=0).run().params, Fit(LBFGS).params)


@searches
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=str)
def test_a_resumed_run_is_the_same_run(search, dtype):
    options = {"dtype": dtype, "line_search_fn": search, "max_iter": 3, "history_size": 7}
    first = Fit(LBFGS, **options).run(2)
    resumed, copied = Fit(LBFGS, dtype).resume(first), copy.deepcopy(first)
    relayed = Fit(LBFGS, dtype).resume(resumed)
    first.run(2)
    for fit in (resumed, copied, relayed):
        assert_close(fit.run(2).params, first.params, rtol=0, atol=0)


def test_a_state_dict_passes_to_and_from_pytorch():
    ours, theirs = (fit.run(2) for fit in both(max_iter=3))
    from_theirs, from_ours = Fit(LBFGS).resume(theirs), Fit(torch.optim.LBFGS).resume(ours)
    theirs.run(2)
    assert_close(from_theirs.run(2).params, theirs.params)
    assert_close(from_ours.run(2).params, theirs.params)


@searches
@pytest.mark.parametrize(
    ("group", "argument"), [({}, True), ({"maximize": True}, False), ({"maximize": False}, True)]
)
def test_maximize_finds_the_top_and_a_group_overrides_it(search, group, argument):
    sign = -1 if group.get("maximize", argument) else 1
    x = torch.zeros((), requires_grad=True)
    optimizer = LBFGS([{"params": [x], **group}], line_search_fn=search, maximize=argument)

    def closure():
        optimizer.zero_grad()
        (value := sign * (x - 3) ** 2).backward()
        return value

    assert optimizer.step(closure).item() == sign * 9
    assert_close(x, torch.tensor(3.0))


@searches
def test_maximize_retraces_the_descent_and_leaves_the_gradients_alone(search):
    up, down = (kind(LBFGS, line_search_fn=search, max_iter=3).run(3) for kind in (Climb, Fit))
    assert_close(up.params, down.params, rtol=0, atol=0)
    assert_close(up.params[0].grad, -down.params[0].grad, rtol=0, atol=0)


@pytest.mark.skipif(torch.__version__ < "2.14", reason="PyTorch's LBFGS has no maximize")
def test_a_state_dict_with_maximize_passes_to_and_from_pytorch():
    ours, theirs = (Climb(kind, max_iter=3).run(2) for kind in (LBFGS, torch.optim.LBFGS))
    from_theirs, from_ours = Climb(LBFGS).resume(theirs), Climb(torch.optim.LBFGS).resume(ours)
    theirs.run(2)
    assert_close(from_theirs.run(2).params, theirs.params)
    assert_close(from_ours.run(2).params, theirs.params)


def test_a_state_dict_from_before_maximize_goes_on_down():
    old = Fit(LBFGS, max_iter=3).run()
    del old.optimizer.param_groups[0]["maximize"]
    resumed = Fit(LBFGS).resume(old).run()
    assert_close(resumed.params, Fit(torch.optim.LBFGS, max_iter=3).run(2).params)


def test_without_parameters_a_step_only_calls_the_closure():
    assert LBFGS([{"params": []}]).step(torch.is_grad_enabled) is True


@searches
def test_torch_compile_takes_the_model_and_leaves_the_optimizer_alone(search):
    graphs = []

    def backend(graph, inputs):
        graphs.append([node.target for node in graph.graph.nodes if node.op.startswith("call")])
        return graph

    def train(compile):
        x = torch.linspace(-1, 2, 5, requires_grad=True)
        optimizer = LBFGS([x], line_search_fn=search, max_iter=2)
        model = compile(lambda x: torch.sum(torch.cosh(x)))

        def closure():
            optimizer.zero_grad()
            (loss := model(x)).backward()
            return loss

        @compile
        def step():
            optimizer.step(closure)
            return optimizer.state_dict()

        return x, [step()["state"][0]["old_dirs"] for _ in range(2)]

    torch.compiler.reset()
    compiled = train(torch.compile(backend=backend))
    assert_close(compiled, train(lambda function: function), rtol=0, atol=0)
    assert graphs == [[torch.cosh, torch.sum]]


def test_clearing_the_state_forgets_the_history():
    ours, theirs = (fit.run() for fit in both(max_iter=4))
    for fit in (ours, theirs):
        fit.optimizer.state.clear()
    assert_close(ours.run().params, theirs.run().params)


def test_a_parameter_may_have_any_strides():
    fit = Fit(LBFGS, max_iter=5)
    fit.params[0].data = torch.zeros(3, 12, dtype=torch.float64).T
    assert_close(fit.run().params, Fit(torch.optim.LBFGS, max_iter=5).run().params)


def test_a_sparse_gradient_counts_as_dense():
    def run(kind):
        table = torch.nn.Embedding.from_pretrained(torch.ones(5, 2), freeze=False, sparse=True)
        optimizer = kind(table.parameters(), max_iter=4)

        def closure():
            optimizer.zero_grad()
            (loss := table(torch.tensor([1, 3, 3])).cosh().sum()).backward()
            return loss

        optimizer.step(closure)
        return table.weight

    assert_close(run(LBFGS), run(torch.optim.LBFGS))


@searches
def test_a_gradient_that_is_not_finite_leaves_the_parameters_alone(search):
    fit = Fit(LBFGS, line_search_fn=search)
    fit.targets[0, 0] = torch.nan
    with pytest.warns(talweg.HeldBackWarning, match="not finite"):
        assert_close(fit.run().params, Fit(LBFGS).params)


def test_an_exception_in_the_closure_comes_through_and_the_run_goes_on():
    fit = Fit(LBFGS, line_search_fn="strong_wolfe")

    def closure():
        if len(fit.losses) == 5:
            raise KeyboardInterrupt
        return fit.closure()

    with pytest.raises(KeyboardInterrupt):
        fit.optimizer.step(closure)
    lowest = min(fit.losses)
    assert fit.closure().item() == lowest
    assert fit.run().closure().item() < lowest


def test_a_step_lets_go_of_its_closure():
    fit = Fit(LBFGS, line_search_fn="strong_wolfe", max_iter=2)
    alive = weakref.ref(closure := fit.closure)
    fit.optimizer.step(closure)
    del closure
    assert alive() is None


@pytest.mark.parametrize("kind", [LBFGS, torch.optim.LBFGS])
def test_mistakes_raise_what_pytorch_raises(kind):
    with pytest.raises(ValueError, match="learning rate"):
        Fit(kind, lr=-1)
    with pytest.raises(ValueError, match="parameter groups"):
        kind([{"params": [torch.ones(1)]}, {"params": [torch.ones(1)]}])
    with pytest.raises(RuntimeError, match="only 'strong_wolfe' is supported"):
        Fit(kind, line_search_fn="armijo").run()
    with pytest.raises(TypeError, match="closure"):
        Fit(kind).optimizer.step()
