"""DTensor parameters on two ranks, beside torch.optim on the same shards."""

import copy
import datetime
import os

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from twins import loss_of

import talweg.torch

pytestmark = pytest.mark.exhaustive

MAX_NORM = 0.05


def plain_model():
    """The shards are uneven, and one rank has none of the third layer."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 19), nn.Tanh(), nn.Linear(19, 1), nn.Linear(1, 3))


def mesh_of(*shape):
    names = ("replicas", "shards")[-len(shape) :]
    return dist.device_mesh.init_device_mesh("cpu", shape, mesh_dim_names=names)


def sharded_model(mesh):
    from torch.distributed.fsdp import fully_shard

    model = plain_model()
    for module in (model[0], model):
        fully_shard(module, mesh=mesh)
    return model


def train(model, opt, steps, clips=False):
    """Each rank has data of its own. Returns the last norm that it clipped."""
    norm = None
    for step in steps:
        opt.zero_grad()
        loss_of(model, 2 * step + dist.get_rank()).backward()
        if clips:
            norm = whole(nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)).item()
        opt.step()
    return norm


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def assert_same(model, other):
    ours, theirs = ([whole(param) for param in each.parameters()] for each in (model, other))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-6)


def resumed(model, opt, mesh, make, folder):
    dcp.async_save(dict(enumerate(get_state_dict(model, opt))), checkpoint_id=folder).result()
    opt = make((model := sharded_model(mesh)).parameters())
    loaded = dict(enumerate(get_state_dict(model, opt)))
    dcp.load(loaded, checkpoint_id=folder)
    set_state_dict(model, opt, model_state_dict=loaded[0], optim_state_dict=loaded[1])
    return model, opt


def clipping_follows_pytorch_through_checkpoints(mesh, folder):
    def ours(params):
        return talweg.torch.AdamW(params, lr=0.01, eps=0.01, clip_norm=MAX_NORM)

    def theirs(params):
        """The key means nothing to it, but a checkpoint must have all the keys of its reader."""
        return torch.optim.AdamW([{"params": params, "clip_norm": MAX_NORM}], lr=0.01, eps=0.01)

    model, twin = sharded_model(mesh), sharded_model(mesh)
    opt, peer = ours(model.parameters()), theirs(twin.parameters())
    train(model, opt, range(3))
    norm = train(twin, peer, range(3), clips=True)
    assert norm > MAX_NORM and opt.stats().grad_norm == pytest.approx(norm, rel=1e-5)
    for turn, make in enumerate([ours, theirs, ours], 1):
        model, opt = resumed(model, opt, mesh, make, folder / str(turn))
        train(model, opt, [2 + turn], clips=make is theirs)
    train(twin, peer, range(3, 6), clips=True)
    assert_same(model, twin)
    assert [entry["step"] for entry in opt.state.values()] == [6] * 6


def tensors_that_are_not_sharded_count_once():
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

    mesh, zeros = mesh_of(2), torch.zeros(2)
    cut, copied = (distribute_tensor(zeros, mesh, [how]) for how in (Shard(0), Replicate()))
    params = [nn.Parameter(tensor.clone()) for tensor in (cut, copied, zeros)]
    params[0].grad = distribute_tensor(torch.tensor([1.0, 2]), mesh, [Shard(0)])
    params[1].grad = DTensor.from_local(torch.tensor([1.0, 0]), mesh, [Partial()])
    params[2].grad = torch.tensor([0, 4.0])
    talweg.torch.SGD(params, lr=1, clip_norm=2.5).step()
    moved = torch.cat([whole(param) for param in params]).tolist()
    assert moved == pytest.approx([-0.5, -1, -1, 0, 0, -2])


def an_overflow_on_one_rank_skips_the_step_on_both():
    model = sharded_model(mesh_of(2))
    opt = talweg.torch.SGD(model.parameters(), clip_norm=1, loss_scale="dynamic", initial_scale=4)
    loss_of(model, 0).backward()
    model[0].bias.grad.to_local()[0] = torch.inf if dist.get_rank() else 0
    opt.step()
    assert_same(model, plain_model())
    assert (opt.stats().skipped, opt.stats().loss_scale) == (1, 2)


def an_average_is_that_of_the_whole_model():
    model, iterates = sharded_model(mesh_of(2)), []
    opt = talweg.torch.SGD(model.parameters(), lr=0.1, mean=True)
    for step in range(2):
        train(model, opt, [step])
        iterates.append(whole(model[0].weight.detach()))
    opt.eval()
    torch.testing.assert_close(whole(model[0].weight), sum(iterates) / 2)
    opt.load_state_dict(copy.deepcopy(opt.state_dict()))
    opt.train()
    assert whole(model[0].weight).equal(iterates[-1])


def prodigy_finds_the_rate_of_the_whole_model():
    model, twin = sharded_model(mesh_of(2)), plain_model()
    opt, peer = (talweg.torch.Prodigy(each.parameters(), d0=1e-3) for each in (model, twin))
    train(model, opt, range(8))
    train_unsharded(twin, peer, range(8))
    assert opt.state[model[0].bias]["d"] > 2e-3
    assert_same(model, twin)


def train_unsharded(model, opt, steps):
    """On the data of both ranks."""
    for step in steps:
        opt.zero_grad()
        ((loss_of(model, 2 * step) + loss_of(model, 2 * step + 1)) / 2).backward()
        opt.step()


def each_tensors_norms_are_those_of_the_whole(folder):
    def make(params):
        return talweg.torch.SGD(params, lr=0.1, adaptive_clip=1.01, monitor=True)

    model, twin = sharded_model(mesh := mesh_of(2)), plain_model()
    train(model, opt := make(model.parameters()), range(2))
    model, opt = resumed(model, opt, mesh, make, folder)
    train(model, opt, range(2, 5))
    train_unsharded(twin, peer := make(twin.parameters()), range(5))
    assert_same(model, twin)
    assert any(each.update_norm < 0.09 * each.grad_norm for each in peer.tensor_stats())
    for ours, theirs in zip(opt.tensor_stats(), peer.tensor_stats(), strict=True):
        assert ours[1:] == pytest.approx(theirs[1:], rel=1e-4)


def narrow_state_resumes_bit_for_bit(folder):
    def make(params):
        return talweg.torch.AdamW(params, lr=0.01, state_dtype="q4")

    model = sharded_model(mesh := mesh_of(2))
    train(model, opt := make(model.parameters()), range(2))
    assert "q4" in repr(opt.state_dict()["state"][0]["exp_avg"].to_local())
    twin, peer = resumed(model, opt, mesh, make, folder)
    train(model, opt, range(2))
    train(twin, peer, range(2))
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        assert whole(ours).equal(whole(theirs))


def a_step_in_the_backward_pass_is_refused():
    model = sharded_model(mesh_of(2))
    with pytest.raises(RuntimeError, match="before DistributedDataParallel or FSDP"):
        train(model, talweg.torch.AdamW(model.parameters(), in_backward=True), [0])
    assert_same(model, plain_model())


def groups_of(model, rule):
    matrices = [param for param in model.parameters() if param.ndim == 2]
    vectors = [param for param in model.parameters() if param.ndim == 1]
    return [{"params": matrices, "rule": rule, "lr": 0.02}, {"params": vectors}]


def a_rule_for_whole_tensors_gives_the_unsharded_result(rule, folder, **options):
    model, twin = sharded_model(mesh := mesh_of(2)), plain_model()

    def make(params):
        params = nn.ParameterList(params)
        return talweg.torch.AdamW(groups_of(params, rule), **options)

    train(model, opt := make(model.parameters()), range(2))
    model, opt = resumed(model, opt, mesh, make, folder / rule)
    train(model, opt, range(2, 4))
    train_unsharded(twin, peer := make(twin.parameters()), range(4))
    assert_same(model, twin)
    assert not whole(model[0].weight).allclose(plain_model()[0].weight, atol=1e-3)
    return model, opt, twin, peer


def whole_tensors_go_with_the_other_options(folder):
    options = {"clip_norm": MAX_NORM, "ema": 0.5, "monitor": True, "zero_grad": True}
    model, opt, twin, peer = a_rule_for_whole_tensors_gives_the_unsharded_result(
        "normuon", folder, **options
    )
    assert opt.stats().grad_norm == pytest.approx(peer.stats().grad_norm, rel=1e-5)
    assert opt.tensor_stats()[0][1:] == pytest.approx(peer.tensor_stats()[0][1:], rel=1e-4)
    assert not any(whole(param.grad).any() for param in model.parameters())
    for switch in ("eval", "train"):
        getattr(opt, switch)()
        getattr(peer, switch)()
        assert_same(model, twin)
    saved = copy.deepcopy(opt.state_dict())
    opt.eval()
    opt.load_state_dict(saved)
    opt.train()
    assert_same(model, twin)
    assert set(map(id, opt.state)) == set(map(id, model.parameters()))


def muon_takes_over_momentum_in_shards():
    model = sharded_model(mesh_of(2))
    weight, opt = model[0].weight, talweg.torch.Muon([model[0].weight], momentum=0.5)
    saved = opt.state_dict() | {"state": {0: {"momentum_buffer": weight.detach().clone()}}}
    opt.load_state_dict(saved)
    expected, weight.grad = whole(weight.detach()) / 2, torch.zeros_like(weight)
    opt.step()
    torch.testing.assert_close(opt.state[weight]["momentum_buffer"], expected)


def rank_of_two(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store, patience = dist.FileStore(str(folder / "store"), 2), datetime.timedelta(minutes=5)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=patience)
    clipping_follows_pytorch_through_checkpoints(mesh_of(2), folder / "shards")
    clipping_follows_pytorch_through_checkpoints(mesh_of(2, 1), folder / "replicas")
    tensors_that_are_not_sharded_count_once()
    an_overflow_on_one_rank_skips_the_step_on_both()
    an_average_is_that_of_the_whole_model()
    prodigy_finds_the_rate_of_the_whole_model()
    each_tensors_norms_are_those_of_the_whole(folder / "norms")
    for rule in ("muon", "soap"):
        a_rule_for_whole_tensors_gives_the_unsharded_result(rule, folder)
    whole_tensors_go_with_the_other_options(folder)
    muon_takes_over_momentum_in_shards()
    narrow_state_resumes_bit_for_bit(folder / "narrow")
    a_step_in_the_backward_pass_is_refused()
    dist.destroy_process_group()


def test_two_ranks(tmp_path):
    torch.multiprocessing.spawn(rank_of_two, (tmp_path,), nprocs=2)
