import sys

import pytest
import torch
import torch.distributed as dist

import manifoldnet as mn
from manifoldnet._core import blocks, progress

MANIFOLDS = [
    mn.Euclidean(3),
    mn.Sphere(5),
    mn.Grassmann(8, 3),
    mn.Grassmann(5, 2, complex=True),
    mn.SPD(2),
    mn.Euclidean(40),
    mn.Sphere(40),
    mn.Grassmann(6, 1),
    mn.SO(2),
    mn.SO(3),
    mn.SE3(),
    mn.LogEuclideanSPD(2),
    mn.Power(mn.Grassmann(5, 2), 3),
    mn.Product(mn.SO(3), mn.Euclidean(), mn.Grassmann(4, 1, complex=True)),
]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_CPU_NUMBERS", 800)
    monkeypatch.setattr(blocks, "_GPU_NUMBERS", 800)


@pytest.mark.parametrize("M", MANIFOLDS, ids=repr)
@pytest.mark.parametrize("spread", [1, 1e-3])
@pytest.mark.parametrize("name", ["dist", "chordal_dist"])
def test_blocks_match_single_distances(M, spread, name, device, small_blocks):
    metric = getattr(M, name)
    x = M.geodesic(M.random(device=device), M.random(2, 23, device=device), spread)
    x[0, 7] = x[0, 20]
    expected = metric(x[:, :, None], x[:, None])
    table = M.cdist(x, metric=metric)
    torch.testing.assert_close(table, expected, atol=5e-6, rtol=0)
    assert torch.equal(table, table.mT) and not table.diagonal(0, -2, -1).any()
    part = M.cdist(x[0, :5], x, metric=metric)[0]
    torch.testing.assert_close(part, expected[0, :5], atol=5e-6, rtol=0)
    assert M.cdist(x[0, :0], x[0]).shape == (0, 23) and M.cdist(x[:0]).shape == (0, 23, 23)


@pytest.mark.parametrize("M", [mn.Euclidean(3), mn.Sphere(5), mn.SO(2), mn.SO(3)], ids=repr)
def test_chords_and_products_give_one_table(M):
    x = M.random(70)
    x[1], x[2], x[3] = x[0], -x[0] if M.shape != (3, 3) else x[0], torch.nan
    with mn.linalg.use_kernels(False):
        expected = M.cdist(x)
    torch.testing.assert_close(M.cdist(x), expected, atol=5e-6, rtol=0, equal_nan=True)


def test_a_symmetric_table_computes_little_more_than_one_triangle():
    M, pairs = mn.SPD(12), []
    M.dist_table = lambda xs, ys: pairs.append(len(xs) * len(ys)) or xs.new_ones(len(xs), len(ys))
    M.cdist(M.random(300))
    assert sum(pairs) < 0.6 * 300**2


@pytest.mark.parametrize("k", [1, 4, 22])
def test_nearest_matches_the_sorted_table(k, device, small_blocks):
    G = mn.Grassmann(8, 3)
    x, y = G.random(23, device=device), G.random(31, device=device)
    torch.testing.assert_close(
        tuple(G.nearest(x, y, k)), tuple(G.cdist(x, y).topk(k, largest=False))
    )
    others = G.cdist(x).fill_diagonal_(torch.inf)
    torch.testing.assert_close(tuple(G.nearest(x, k=k)), tuple(others.topk(k, largest=False)))


def test_a_nan_point_spoils_its_own_row_and_ranks_last():
    S = mn.Sphere(3)
    x = S.random(4)
    x[1] = torch.nan
    bad = torch.arange(4) == 1
    assert torch.equal(S.cdist(x).isnan(), bad[:, None] | bad)
    distances, indices = S.nearest(x, k=3)
    assert (indices[~bad, -1] == 1).all() and distances[:, -1].isnan().all()
    assert distances[~bad, :2].isfinite().all()


def test_gradients_and_other_metrics(small_blocks):
    G = mn.Grassmann(8, 3)
    x = G.random(9, dtype=torch.float64).requires_grad_()
    for metric in (None, G.smallest_angle):
        ours, plain = G.cdist(x, metric=metric), (metric or G.dist)(x[:, None], x)
        torch.testing.assert_close(ours, plain)
        torch.testing.assert_close(*(torch.autograd.grad(d.sum(), x) for d in (ours, plain)))


def test_reduced_matmul_precision_changes_nothing(device):
    G = mn.Grassmann(300, 32)
    x = G.random(20, device=device)
    expected = G.cdist(x), G.log(x[0], x)
    torch.set_float32_matmul_precision("medium")
    try:
        torch.testing.assert_close((G.cdist(x), G.log(x[0], x)), expected, atol=2e-5, rtol=1e-4)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_limits():
    line = mn.Euclidean()
    with pytest.raises(ValueError, match=r"64 GiB.*nearest"):
        line.cdist(torch.zeros(200_000))
    with pytest.raises(ValueError, match="neighbours"):
        line.nearest(torch.zeros(3), k=3)
    with pytest.raises(RuntimeError, match="init_process_group"):
        line.cdist(torch.zeros(3), distributed=True)


def test_a_long_run_shows_progress_on_a_terminal_alone(monkeypatch, capsys):
    line, many = mn.Euclidean(), torch.zeros(1500)
    monkeypatch.setattr(progress, "SECONDS_BEFORE_PROGRESS", 0)
    line.cdist(many)
    assert not capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    line.cdist(many, progress=False)
    line.cdist(many[:3])  # one block is slow only while it compiles
    assert not capsys.readouterr().err
    line.cdist(many)
    assert "distances" in capsys.readouterr().err


def _rank(rank, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    G = mn.Grassmann(8, 3)
    x = G.random(40, generator=torch.Generator().manual_seed(0))
    table, neighbors = G.cdist(x), G.nearest(x, k=3)
    pairs, compute = [], G.dist_table
    G.dist_table = lambda xs, ys: pairs.append(len(xs) * len(ys)) or compute(xs, ys)
    torch.testing.assert_close(G.cdist(x, x, distributed=True), table)
    assert sum(pairs) == 40 * 40 / 2
    torch.testing.assert_close(G.cdist(x, distributed=True), table)
    torch.testing.assert_close(G.nearest(x, k=3, distributed=True), neighbors)
    with pytest.raises(ValueError, match="different points"):
        G.cdist(x.roll(rank, 0), distributed=True)
    dist.destroy_process_group()


def test_two_ranks_share_the_blocks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.start_processes(_rank, (tmp_path / "store",), 2, start_method="fork")


@pytest.mark.parametrize(
    "M", [mn.LogEuclideanSPD(13), mn.Power(mn.LogEuclideanSPD(13), 2)], ids=repr
)
def test_equal_points_are_0_apart_though_few_and_many_take_different_kernels(M):
    points = M.random(30)
    few = points[:3].clone()
    assert M.cdist(few, points).diagonal().tolist() == [0, 0, 0]
    assert not torch.func.grad(lambda x: M.cdist(x, points).trace())(few).any()
    near = few.double() * (1 + 1e-9)  # each of 13 logarithms moves by 1e-9
    expected = [1e-9 * (M.dim / 7) ** 0.5] * 3
    assert M.cdist(near, points).diagonal().tolist() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("M", MANIFOLDS, ids=repr)
def test_a_table_takes_points_that_require_gradients(M):
    points = M.random(4)
    table = M.dist_table(points[:2].clone().requires_grad_(), points[2:])
    torch.testing.assert_close(table, M.dist(points[:2, None], points[2:]), atol=1e-4, rtol=0)
