import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import manifoldnet as mn
from manifoldnet._core.torch_private import EagerDispatchMode
from manifoldnet.optim import RiemannianAdam, RiemannianSGD, constrain, parameter
from manifoldnet.optim.adapter import geoopt


def transposed(w):
    return w.flatten(1).T


def channels_last(*sizes):
    return nn.Conv2d(*sizes).to(memory_format=torch.channels_last)


# A layer, its manifold, and its weight as points.
CASES = {
    "tall": (lambda: nn.Linear(2, 5), mn.Stiefel(5, 2), lambda w: w),
    "wide": (lambda: nn.Linear(5, 2), mn.Stiefel(5, 2), transposed),
    "large": (lambda: nn.Linear(256, 8), mn.Stiefel(256, 8), transposed),
    "span": (lambda: nn.Linear(5, 2), mn.Grassmann(5, 2), transposed),
    "rotation": (lambda: nn.Linear(4, 4), mn.SO(4), lambda w: w),
    "columns": (lambda: nn.Linear(2, 5), mn.Power(mn.Sphere(5), 2), transposed),
    "lines": (lambda: nn.Linear(5, 2), mn.Grassmann(5, 1), lambda w: w[..., None]),
    "kernel": (lambda: nn.Conv2d(2, 4, 3), mn.Stiefel(18, 4), transposed),
    "tall kernel": (lambda: nn.Conv1d(2, 7, 2), mn.Stiefel(7, 4), lambda w: w.flatten(1)),
    "large kernel": (lambda: channels_last(16, 16, 3), mn.Stiefel(144, 16), transposed),
    "filters": (lambda: channels_last(2, 4, 3), mn.Sphere(18), lambda w: w.flatten(1)),
    "table": (lambda: nn.Embedding(6, 3), mn.Hyperbolic(3), lambda w: w),
}
OPTIMIZERS = [
    lambda params: RiemannianAdam(params, 0.1, amsgrad=True),
    lambda params: RiemannianSGD(params, 0.01, momentum=0.9),
]


def convolution():
    return constrain(nn.Conv1d(3, 2, 2), "weight", mn.Stiefel(6, 2))


def assert_orthonormal(layer):
    rows = layer.weight.detach().flatten(1).float()
    assert layer.weight.geometry == mn.Stiefel(*rows.shape[::-1])
    torch.testing.assert_close(rows @ rows.T, torch.eye(len(rows)), atol=1e-5, rtol=0)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("make", OPTIMIZERS)
def test_a_weight_moves_as_a_parameter_with_the_manifolds_shape_would(case, make, device):
    build, manifold, as_points = CASES[case]
    layers = [build().to(device, torch.float64) for _ in range(2)]
    weights = [layer.weight for layer in layers]
    points = [parameter(manifold, manifold.project(as_points(w))) for w in weights]
    for layer, weight in zip(layers, weights, strict=True):
        assert constrain(layer, "weight", manifold).weight is weight
    optimizers = make(weights), make(points)
    for _ in range(3):
        for weight, point in zip(weights, points, strict=True):
            weight.grad = torch.randn_like(weight)
            point.grad = as_points(weight.grad).contiguous()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close([as_points(w.data) for w in weights], [p.data for p in points])
    assert manifold.contains(as_points(layers[0].eval().weight)).all()


def test_the_weight_starts_at_the_nearest_point_and_keeps_its_key():
    plain = nn.Sequential(nn.Conv1d(3, 2, 2))
    model = constrain(copy.deepcopy(plain), "0.weight", mn.Stiefel(6, 2))
    u, _, vh = torch.linalg.svd(plain[0].weight.detach().flatten(1), full_matrices=False)
    torch.testing.assert_close(model[0].weight.data.flatten(1), u @ vh)
    with pytest.raises(ValueError, match=r"the saved 0\.weight is not a point"):
        model.load_state_dict(plain.state_dict())
    torch.save(model.state_dict(), file := io.BytesIO())
    plain.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(plain(x := torch.randn(3, 5)), model(x))


def loaded(layer, **options):
    layer.load_state_dict(
        {k: v.bfloat16() for k, v in convolution().state_dict().items()}, **options
    )
    return layer.float()


def reset(layer):
    layer.to("meta").to_empty(device="cpu").reset_parameters()
    return layer


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        lambda layer: pickle.loads(pickle.dumps(layer)),
        lambda layer: layer.double(),
        lambda layer: layer.bfloat16().eval().float(),
        lambda layer: reset(copy.deepcopy(layer)),
        lambda layer: reset(
            constrain(nn.Conv1d(3, 2, 2, device="meta"), "weight", mn.Stiefel(6, 2))
        ),
        loaded,
        lambda layer: loaded(layer, assign=True),
    ],
)
def test_the_constraint_is_kept(change):
    layer = change(convolution()).eval()
    assert_orthonormal(layer)
    with pytest.raises(TypeError, match="would move a parameter off"):
        torch.optim.AdamW(layer.parameters()).step()


@pytest.mark.parametrize("kind", [RiemannianAdam, geoopt.optim.RiemannianAdam])
def test_training_under_autocast_and_compile_with_an_optimizer_made_earlier(kind):
    layer, x = nn.Conv1d(3, 2, 2), torch.randn(4, 3, 5)
    optimizer, losses = kind(layer.parameters(), 0.1), []
    compiled = torch.compile(
        constrain(layer, "weight", mn.Stiefel(6, 2)), backend="eager", fullgraph=True
    )
    for _ in range(10):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            losses.append(compiled(x).square().mean())
            losses[-1].backward()
            optimizer.step()
    assert losses[-1] < 0.7 * losses[0]
    assert_orthonormal(layer)


@pytest.mark.filterwarnings("ignore")
def test_lightning_trains_averages_and_resumes(tmp_path):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = convolution()

        def training_step(self, batch):
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return mn.optim.riemannian(torch.optim.AdamW(self.parameters(), 0.1))

    path, batches = tmp_path / "last.ckpt", torch.utils.data.DataLoader(torch.randn(12, 3, 5), 4)
    for epochs in 1, 2:
        trainer = lightning.Trainer(
            accelerator="cpu",
            precision="bf16-mixed",
            max_epochs=epochs,
            callbacks=[lightning.pytorch.callbacks.WeightAveraging()],
            barebones=True,
        )
        trainer.fit(task := Task(), batches, ckpt_path=path if path.exists() else None)
        trainer.save_checkpoint(path)
        assert_orthonormal(task.layer)
    assert trainer.optimizers[0].state[task.layer.weight]["step"] == 6


@pytest.mark.parametrize("options", [{}, {"multi_avg_fn": get_ema_multi_avg_fn(0.5)}])
def test_averages_are_projected(options):
    a, b = convolution(), convolution()
    average = AveragedModel(a, **options)
    average.update_parameters(a)
    average.update_parameters(b)
    u, _, vh = torch.linalg.svd((a.weight + b.weight).detach().flatten(1), full_matrices=False)
    torch.testing.assert_close(average.eval().module.weight.data.flatten(1), u @ vh)


def test_tied_weights_stay_tied_and_every_owner_guards_them():
    model = nn.Sequential(nn.Embedding(7, 3, sparse=True), nn.Linear(3, 7))
    model[1].weight = model[0].weight
    model = copy.deepcopy(constrain(model, "1.weight", mn.Sphere(3))).bfloat16().float()
    model(torch.tensor([1, 2])).square().sum().backward()
    RiemannianAdam(model.parameters(), 0.1).step()
    with pytest.raises(ValueError, match=r"the saved 0\.weight"):
        model.load_state_dict({key: 2 * value for key, value in model.state_dict().items()})
    assert model[1].weight is model[0].weight
    torch.testing.assert_close(model[0].weight.data.norm(dim=1), torch.ones(7))


@pytest.mark.parametrize("make", OPTIMIZERS)
@pytest.mark.parametrize(
    "manifold", [mn.Sphere(3), mn.Hyperbolic(3), mn.Power(mn.Sphere(3), 6)], ids=repr
)
def test_sparse_gradients_move_only_their_rows_and_as_dense_ones_would(manifold, make):
    table = constrain(nn.Embedding(6, 3, sparse=True), "weight", manifold)
    dense, weights = copy.deepcopy(table), torch.randn(3, 3)
    dense.sparse, optimizers = False, [make(each.parameters()) for each in (table, dense)]
    for _ in range(3):
        for each, optimizer in zip((table, dense), optimizers, strict=True):
            optimizer.zero_grad()
            (each(torch.tensor([4, 1, 4])) * weights).sum().backward()
            optimizer.step()
    torch.testing.assert_close(table.weight.data, dense.weight.data)
    for rows in [0], []:  # rows 1 and 4 have momentum by now
        before = table.weight.detach().clone()
        optimizers[0].zero_grad()
        table(torch.tensor(rows, dtype=torch.long)).sum().backward()
        optimizers[0].step()
        assert (table.weight != before).any(1).nonzero().flatten().tolist() == rows


def test_a_sparse_step_makes_nothing_as_large_as_the_table():
    table = constrain(nn.Embedding(1000, 3, sparse=True), "weight", mn.Sphere(3))
    table(torch.tensor([5, 7])).sum().backward()
    (optimizer := RiemannianAdam(table.parameters())).step()
    large = set()

    class Watch(EagerDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if args and torch.is_tensor(a := args[0]) and not a.is_sparse and a.numel() >= 1000:
                large.add(str(op))
            return op(*args, **(kwargs or {}))

    with Watch():
        optimizer.step()
    assert large == {"aten.index.Tensor", "aten.index_copy_.default"}


def test_a_table_whose_rows_depend_on_each_other_takes_sparse_gradients_whole():
    table = constrain(nn.Embedding(6, 2, sparse=True), "weight", M := mn.Stiefel(6, 2))
    before = table.weight.detach().clone()
    table(torch.tensor([3])).sum().backward()
    RiemannianAdam(table.parameters(), 0.1).step()
    assert M.dist(table.weight, before).item() == pytest.approx(0.1, rel=0.02)


def test_bad_input_is_named_and_changes_nothing():
    layer = nn.Linear(5, 2)
    before = layer.weight.detach().clone()
    with pytest.raises(ValueError, match=r"shape \(2, 5\).*such as mn.Stiefel\(5, 2\)"):
        constrain(layer, "weight", mn.Stiefel(10, 1))
    with pytest.raises(ValueError, match="no parameter 'kernel': it has weight, bias"):
        constrain(layer, "kernel", mn.Sphere(5))
    with pytest.raises(TypeError, match="needs complex numbers"):
        constrain(layer, "weight", mn.Grassmann(5, 2, complex=True))
    with pytest.raises(TypeError, match="a manifold such as"):
        constrain(layer, "weight", "stiefel")
    with pytest.raises(TypeError, match="a module is needed"):
        constrain(layer.weight, "weight", mn.Sphere(5))
    with pytest.raises(TypeError, match="run a lazy module once"):
        constrain(nn.LazyLinear(2), "weight", mn.Sphere(5))
    assert type(layer.weight) is nn.Parameter and torch.equal(layer.weight, before)
    nn.init.constant_(layer.weight, torch.nan)
    with pytest.raises(ValueError, match="holds NaN"):
        constrain(layer, "weight", mn.Sphere(5))


def test_the_zero_factor_of_an_adapter_gets_a_warning():
    nn.init.zeros_((layer := nn.Linear(5, 2)).weight)
    with pytest.warns(UserWarning, match="the factor that starts at random") as caught:
        assert_orthonormal(constrain(layer, "weight", mn.Stiefel(5, 2)))
    assert caught[0].filename == __file__
