import copy
import os
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import manifoldnet as mn
from manifoldnet.optim import (
    ManifoldParameter,
    RiemannianAdam,
    constrain,
    parameter,
    project_parameters,
)

M = mn.Stiefel(5, 2)


def model():
    """Stock modules only: nothing in them knows of manifolds."""
    return nn.Sequential(nn.ParameterDict({"w": parameter(M, M.random())}), nn.Linear(2, 2))


def assert_on_manifold(net):
    w = net[0].w
    assert isinstance(w, ManifoldParameter) and w.geometry == M
    assert any(each is w for each in net.parameters())
    assert M.contains(w, 1e-5)


def test_the_value_is_copied_and_checked():
    value = M.random()
    parameter(M, value).data.zero_()
    assert M.contains(value)
    assert parameter(mn.Sphere(2), torch.tensor([0, 1])).dtype == torch.float32
    with pytest.raises(ValueError, match=r"value\[1\] is not a point of Stiefel.*project"):
        parameter(M, torch.stack([value, torch.ones(5, 2)]))
    with pytest.raises(ValueError, match="has shape"):
        parameter(M, value.T)
    with pytest.raises(TypeError, match="the manifold comes first"):
        parameter(value, M)


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        lambda net: pickle.loads(pickle.dumps(net)),
        lambda net: net.double(),
        lambda net: net.bfloat16().eval().float(),
        lambda net: net.to("meta").eval().to_empty(device="cpu"),
        lambda net: copy.deepcopy(net).to("meta").to_empty(device="cpu"),
    ],
)
def test_the_manifold_is_kept(change):
    assert_on_manifold(change(model()).eval())


def test_the_manifold_is_kept_on_each_device(device):
    assert_on_manifold(model().to(device))


@pytest.mark.parametrize("flag", ["swap", "overwrite"])
def test_the_manifold_is_kept_under_torchs_future_conversions(flag):
    switch = getattr(torch.__future__, f"set_{flag}_module_params_on_conversion")
    switch(True)
    try:
        net = model().double()
        net.load_state_dict(model().state_dict())
    finally:
        switch(False)
    assert_on_manifold(net)


def test_a_copy_is_guarded_apart_from_its_original():
    twin = copy.deepcopy(net := model()).double()
    assert (net[0].w.dtype, twin[0].w.dtype) == (torch.float32, torch.float64)


@pytest.mark.parametrize("assign", [False, True])
def test_loading_keeps_the_manifold_and_refuses_other_values(assign):
    net, state = model(), model().state_dict()
    assert type(state["0.w"]) is torch.Tensor
    net.load_state_dict(state, assign=assign)
    assert_on_manifold(net)
    with pytest.raises(ValueError, match=r"the saved 0\.w is not a point of Stiefel"):
        net.load_state_dict(state | {"0.w": torch.ones(5, 2)}, assign=assign)
    assert torch.equal(net[0].w, state["0.w"])
    net.load_state_dict({key: value.bfloat16() for key, value in state.items()}, assign=assign)
    assert_on_manifold(net.float())


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.SGD, torch.optim.RMSprop])
def test_plain_optimizers_are_refused_before_anything_moves(kind):
    net = model()
    before = copy.deepcopy(net.state_dict())
    net[1](net[0].w).sum().backward()
    with pytest.raises(TypeError, match=r"off Stiefel\(5, 2\): use mn.optim.RiemannianAdam"):
        kind(net.parameters()).step()
    torch.testing.assert_close(net.state_dict(), before)
    net[0].requires_grad_(False).zero_grad()
    kind(net.parameters()).step()
    assert not torch.equal(net[1].bias, before["1.bias"])


def test_a_compiled_plain_step_is_refused_too():
    w = mn.optim.parameter(mn.Sphere(2), torch.tensor([1.0, 0]))
    w.grad = torch.ones(2)
    with pytest.raises(TypeError, match="would move a parameter off"):
        torch.compile(torch.optim.SGD([w]).step, backend="eager")()
    assert w.tolist() == [1, 0]


def test_a_frozen_parameter_with_a_stale_gradient_is_refused_too():
    w = parameter(M, M.random())
    w.sum().backward()
    with pytest.raises(TypeError, match="would move"):
        torch.optim.SGD([w.requires_grad_(False)]).step()


@pytest.mark.parametrize("options", [{}, {"multi_avg_fn": get_ema_multi_avg_fn(0.5)}])
def test_averaged_weights_stay_on_the_manifold(options):
    a, b = model(), model()
    average = AveragedModel(a, **options)
    average.update_parameters(a)
    average.update_parameters(b)
    assert_on_manifold(average.module)
    u, _, vh = torch.linalg.svd((a[0].w + b[0].w).detach(), full_matrices=False)
    torch.testing.assert_close(average.module[0].w.data, u @ vh)
    torch.testing.assert_close(average.module[1].bias, (a[1].bias + b[1].bias) / 2)


def test_weights_averaged_by_hand_are_refused_until_projected():
    net = model()
    net[0].w.data.lerp_(M.random(), 0.5)
    with pytest.raises(ValueError, match=r"ParameterDict.w has left Stiefel.*project_parameters"):
        net.eval()
    project_parameters(net)
    assert_on_manifold(net.eval())


def test_tied_parameters_stay_tied():
    net = model()
    net[1].w = net[0].w
    twin = copy.deepcopy(net).double()
    assert twin[1].w is twin[0].w


RANK = """
import sys, torch, torch.distributed as dist
folder, rank = sys.argv[1], int(sys.argv[2])
net = torch.load(f"{folder}/model.pt", weights_only=False)
import manifoldnet as mn
try:
    torch.optim.Adam(net.parameters()).step()
    sys.exit("a new process has no guards")
except TypeError:
    pass
dist.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
torch.manual_seed(rank)
for layer in net:
    layer.reset_parameters()
shared = torch.nn.parallel.DistributedDataParallel(net)
optimizer = mn.optim.RiemannianAdam(shared.parameters(), lr=0.1)
for _ in range(5):
    optimizer.zero_grad()
    shared(torch.randint(20, (4,))).square().sum().backward()
    optimizer.step()
torch.save(net.state_dict(), f"{folder}/{rank}.pt")
dist.destroy_process_group()
"""


def test_two_new_processes_load_a_model_silently_and_agree_exactly(tmp_path):
    net = nn.Sequential(
        constrain(nn.Embedding(20, 512, sparse=True), "weight", mn.Sphere(512)),
        constrain(nn.Linear(512, 5), "weight", mn.Stiefel(512, 5)),
        mn.nn.ManifoldLinear(5, 2),
    )
    torch.save(net, tmp_path / "model.pt")
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-W", "error", "-c", RANK, tmp_path]
    ranks = [subprocess.Popen([*command, rank], env=os.environ | loopback) for rank in "01"]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    net.load_state_dict(first)  # which refuses values that have left their manifold
    assert M.contains(first["2.point"]) and first["2.bias"].any()


def test_half_precision_parameters_train():
    w = parameter(M, M.random().bfloat16())
    optimizer = RiemannianAdam([w], lr=0.1)
    for _ in range(40):
        optimizer.zero_grad()
        (-w[0, 0]).backward()
        optimizer.step()
    M.validate(w)
    assert w[0, 0] > 0.9


@pytest.mark.filterwarnings("ignore:FSDP is switching")
def test_sharding_is_refused():
    from torch.distributed import fsdp
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        mesh = torch.distributed.init_device_mesh("cpu", (2,))
        for net in (model(), copy.deepcopy(model())):
            with pytest.raises(TypeError, match=r"ParameterDict.w, on Stiefel.*cannot be sharded"):
                fsdp.fully_shard(net, mesh=mesh)
        with pytest.raises(TypeError, match="cannot be sharded"):
            fsdp.FullyShardedDataParallel(model(), device_id=torch.device("cpu"))
        net = model()
        assert_on_manifold(fsdp.fully_shard(net, mesh=mesh, ignored_params={net[0].w}))
    finally:
        torch.distributed.destroy_process_group()
