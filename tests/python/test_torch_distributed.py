"""torch.distributed's checkpoints, and its optimizers that give each rank a share."""

import copy
import os

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from twins import assert_same, loss_of, new_model, train

import talweg.torch

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def through_a_checkpoint(model, opt, folder, flat):
    options = StateDictOptions(flatten_optimizer_state_dict=flat)
    keys = ("model", "optimizer")
    saved = dict(zip(keys, get_state_dict(model, opt, options=options), strict=True))
    dcp.save(saved, checkpoint_id=folder)
    twin = new_model()
    resumed = type(opt)(twin.parameters(), **opt.defaults)
    loaded = dict(zip(keys, get_state_dict(twin, resumed, options=options), strict=True))
    dcp.load(loaded, checkpoint_id=folder)
    set_state_dict(
        twin,
        resumed,
        model_state_dict=loaded["model"],
        optim_state_dict=loaded["optimizer"],
        options=options,
    )
    return twin, resumed


@pytest.mark.parametrize("flat", [False, True])
def test_a_checkpoint_keeps_the_dynamic_loss_scale(tmp_path, flat):
    model = new_model()
    opt = talweg.torch.Adam(model.parameters(), loss_scale="dynamic", initial_scale=4)
    model[2].bias.grad = torch.full((3,), torch.inf)
    opt.step()
    train(model, opt, range(2))
    stats = through_a_checkpoint(model, opt, tmp_path, flat)[1].stats()
    assert (stats.loss_scale, stats.streak, stats.skipped, stats.step) == (2, 2, 1, 2)


@pytest.mark.parametrize("flat", [False, True])
def test_a_checkpoint_after_eval_keeps_the_training_weights(tmp_path, flat):
    model = new_model()
    train(model, opt := talweg.torch.SGD(model.parameters(), lr=0.1, mean=True), range(3))
    training = copy.deepcopy(model)
    opt.eval()
    twin, resumed = through_a_checkpoint(model, opt, tmp_path, flat)
    assert_same(twin, model, tolerance=0)
    resumed.train()
    assert_same(twin, training, tolerance=0)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("widened", [False, True])
def test_a_checkpoint_keeps_narrow_state_narrow_and_takes_wide_state(tmp_path, flat, widened):
    """Widened, it is what the first release saved."""
    model = new_model()
    model.register_parameter("large", torch.nn.Parameter(torch.ones(1 << 18)))
    twin = copy.deepcopy(model)
    opt, resumed = (
        talweg.torch.AdamW(each.parameters(), state_dtype="q4", in_backward=True)
        for each in (model, twin)
    )

    def step(model, opt):
        (loss_of(model, 0) + model.large.square().sum()).backward()
        opt.step()

    step(model, opt)
    options = StateDictOptions(flatten_optimizer_state_dict=flat)
    saved = get_state_dict(model, opt, options=options)[1]
    dcp.save(talweg.torch.widen(saved) if widened else saved, checkpoint_id=tmp_path)
    size = sum(file.stat().st_size for file in tmp_path.iterdir()) / len(model.large)
    assert size == pytest.approx(8 if widened else 1.25, abs=0.5)
    loaded = get_state_dict(twin, resumed, options=options)[1]
    dcp.load(loaded, checkpoint_id=tmp_path)
    set_state_dict(
        twin, resumed, model_state_dict=model.state_dict(), optim_state_dict=loaded, options=options
    )
    for _ in range(2):
        step(model, opt)
        step(twin, resumed)
    assert_same(model, twin, tolerance=0)


def test_an_asynchronous_checkpoint_holds_narrow_state_as_it_was(tmp_path):
    model = new_model()
    train(model, opt := talweg.torch.AdamW(model.parameters(), state_dtype="q4"), [0])
    opt.state[model[0].bias]["exp_avg"].mul_(2)
    saved = get_state_dict(model, opt)[1]
    saving = dcp.async_save(saved, checkpoint_id=tmp_path)
    train(model, opt, [1])
    saving.result()
    loaded = get_state_dict(model, opt)[1]
    dcp.load(loaded, checkpoint_id=tmp_path)
    torch.testing.assert_close(loaded["state"], saved["state"], rtol=0, atol=0)
    assert "q4" in repr(loaded["state"]["0.weight"]["exp_avg"])


def test_a_partial_load_takes_nothing_from_the_keys_that_an_older_checkpoint_lacks():
    model, twin = new_model(), new_model()
    opt, resumed = (
        talweg.torch.NAG(each.parameters(), lr=0.1, loss_scale="dynamic", initial_scale=1)
        for each in (model, twin)
    )
    train(model, opt, range(3))
    loaded = get_state_dict(twin, resumed)[1]
    for name, entry in get_state_dict(model, opt)[1]["state"].items():
        loaded["state"][name] |= {key: entry[key] for key in ("step", "momentum_buffer", "iterate")}
    set_state_dict(twin, resumed, model_state_dict=model.state_dict(), optim_state_dict=loaded)
    train(model, opt, [3])
    train(twin, resumed, [3])
    assert_same(model, twin)
    assert resumed.stats().step == 4


def test_entries_that_are_put_in_one_by_one_bring_the_schedule_with_them():
    """As ZeroRedundancyOptimizer loads, into a new optimizer or one that has gone further."""
    model = new_model()
    used, new = (talweg.torch.SGD(model.parameters(), lr=0.1, warmup_steps=10) for _ in range(2))
    train(model, used, range(3))
    saved = used.state_dict()["state"]
    train(model, used, range(2))
    for opt in (used, new):
        for index, param in enumerate(model.parameters()):
            opt.state[param] = copy.deepcopy(saved[index])
        train(model, opt, [3])
        assert opt.stats().lr == pytest.approx(0.04)


def rank_of_two(rank, store):
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.optim import ZeroRedundancyOptimizer as Zero

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.FileStore(store, 2), rank=rank, world_size=2)
    model, twin = new_model(), new_model()
    first, second = (
        Zero(model.parameters(), talweg.torch.SGD, lr=0.1, warmup_steps=10) for _ in range(2)
    )
    train(model, first, range(3))
    for receiver in range(2):
        first.consolidate_state_dict(receiver)
        if receiver == rank:
            second.load_state_dict(first.state_dict())
    train(model, second, range(3, 6))
    peer = torch.optim.SGD(twin.parameters(), lr=0.1)
    train(twin, peer, range(6), torch.optim.lr_scheduler.LambdaLR(peer, lambda t: (t + 1) / 10))
    assert_same(model, twin)

    with pytest.raises(talweg.InvalidError, match="clip_norm needs all gradients"):
        Zero(model.parameters(), talweg.torch.SGD, clip_norm=0.01)
    with pytest.raises(talweg.InvalidError, match="prodigy needs all gradients"):
        Zero(model.parameters(), talweg.torch.Prodigy)
    for original in (False, True):
        shards = FullyShardedDataParallel(
            new_model(), device_id=torch.device("cpu"), use_orig_params=original
        )
        with pytest.raises(talweg.InvalidError, match="clip_norm needs all gradients"):
            talweg.torch.SGD(shards.parameters(), clip_norm=0.01)
    replica = torch.nn.parallel.DistributedDataParallel(new_model())
    train(replica, talweg.torch.SGD(replica.parameters(), clip_norm=0.01), [0])
    before = copy.deepcopy(replica.module)
    with pytest.raises(talweg.InvalidError, match="before DistributedDataParallel or FSDP"):
        train(replica, talweg.torch.SGD(replica.parameters(), in_backward=True), [0])
    assert_same(replica, before, tolerance=0)
    dist.destroy_process_group()


@pytest.mark.exhaustive
def test_shards_resume_their_warm_up_and_refuse_a_norm_that_they_cannot_measure(tmp_path):
    torch.multiprocessing.spawn(rank_of_two, (str(tmp_path / "store"),), nprocs=2)
