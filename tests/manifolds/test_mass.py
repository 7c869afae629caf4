import pickle

import numpy as np
import pytest
import scipy.linalg
import torch
import yaml
from scipy import sparse

import manifoldnet as mn
from manifoldnet.data.user_files.targets import Targets, target_form
from manifoldnet.nn.heads.containing import Containment
from manifoldnet.testing import check_manifold
from manifoldnet.training.specs import build, describe, without_arrays


def elements(n, length=1.0):
    """The mass matrix of linear elements on a graded mesh of a line."""
    h = length * np.geomspace(1, 20, n + 1) / (6 * n)
    return sparse.diags_array([h[1:-1], 2 * (h[:-1] + h[1:]), h[1:-1]], offsets=[-1, 0, 1]) / 6


MASSES = {"vector": elements(7).diagonal(), "dense": elements(7).toarray(), "sparse": elements(7)}


@pytest.mark.parametrize(
    ("kind", "is_complex", "dtype"),
    [
        ("vector", False, torch.float64),
        ("dense", True, torch.float32),
        ("sparse", False, torch.float32),
        ("sparse", True, torch.float64),
    ],
)
def test_contract(kind, is_complex, dtype, device):
    G = mn.Grassmann(7, 2, is_complex, mass=MASSES[kind])
    check_manifold(G, dtype=dtype, device=device, extreme=True)


def frames(G, *batch):
    return G.random(*batch, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def plain_twin(is_complex=False):
    """A Grassmannian with a mass, one without, and the isometry between them."""
    root = torch.tensor(scipy.linalg.sqrtm(elements(9, 1e-6).toarray()))
    G = mn.Grassmann(9, 2, is_complex, mass=elements(9, 1e-6))
    return G, mn.Grassmann(9, 2, is_complex), lambda a: root.to(a) @ a


@pytest.mark.parametrize("is_complex", [False, True])
def test_members_are_those_of_the_whitened_frames(is_complex):
    G, plain, white = plain_twin(is_complex)
    x, y = frames(G, 2, 5)
    numbers = "dist chordal_dist fubini_study_dist principal_angles cut_locus_share cdist"
    for name in numbers.split():
        torch.testing.assert_close(getattr(G, name)(x, y), getattr(plain, name)(white(x), white(y)))
    for name in ["log", "align", "to_tangent", "retract"]:
        found, expected = getattr(G, name)(x, y), getattr(plain, name)(white(x), white(y))
        torch.testing.assert_close(white(found), expected)
    v = G.log(x, y)
    torch.testing.assert_close(G.log_volume(x, v), plain.log_volume(white(x), white(v)))
    torch.testing.assert_close(
        G.cdist(x, y, metric=G.chordal_dist).diagonal(), G.chordal_dist(x, y)
    )
    for measure in (G.chordal_dist2, G.principal_angles):
        y.requires_grad_()
        assert torch.autograd.gradcheck(lambda y, f=measure: f(x, G.project(y)), y, fast_mode=True)


@pytest.mark.parametrize(
    "name",
    "karcher_mean geometric_median extrinsic_mean flag_mean flag_median subspace_mean".split(),  # noqa: SIM905
)
def test_centres_are_those_of_the_whitened_frames(name):
    G, plain, white = plain_twin()
    points = frames(G, 8)
    points = G.geodesic(points[0], points, 0.3)
    found, expected = (
        getattr(mn.stats, name)(G, points),
        getattr(mn.stats, name)(plain, white(points)),
    )
    assert G.contains(found.point) and plain.dist(white(found.point), expected.point) < 1e-6


def test_containment_is_that_of_the_whitened_frames():
    G, plain, white = plain_twin()
    targets, head = frames(G, 6), mn.nn.ContainingHead(3, G).double()
    larger = head(torch.randn(6, 3, dtype=torch.float64)).detach()
    for name in ["dist", "missed", "principal_angles"]:
        expected = getattr(Containment(plain), name)(white(larger), white(targets))
        torch.testing.assert_close(getattr(head.gauge, name)(larger, targets), expected)
    assert torch.autograd.gradcheck(
        lambda a: head.gauge.missed(head.larger.project(a), targets),
        larger.requires_grad_(),
        fast_mode=True,
    )


def test_adam_finds_the_lowest_modes_of_a_generalised_eigenproblem():
    mass, stiffness = elements(9), torch.diag(torch.arange(1.0, 10)).double()
    G = mn.Grassmann(9, 2, mass=mass)
    x = mn.optim.parameter(G, frames(G))
    optimizer = mn.optim.RiemannianAdam([x], lr=0.05)
    for _ in range(250):
        optimizer.zero_grad()
        (x * (stiffness @ x)).sum().backward()
        optimizer.step()
    modes = scipy.linalg.eigh(stiffness.numpy(), mass.toarray())[1][:, :2]
    assert G.dist(x, torch.tensor(modes)) < 0.02


def test_a_large_sparse_mass_is_never_factorised_by_the_maps(monkeypatch):
    monkeypatch.setattr("scipy.sparse.linalg.splu", None)
    G = mn.Grassmann(100_000, 3, mass=elements(100_000))
    x, y = G.random(2, generator=torch.Generator().manual_seed(0))
    v = 0.5 * G.log(x, y)
    assert G.contains(G.exp(x, v))
    torch.testing.assert_close(G.dist(x, G.exp(x, v)), G.dist(x, y) / 2, rtol=1e-4, atol=0)


@pytest.mark.parametrize(("dtype", "tol"), [(torch.float32, 2e-5), (torch.float64, 1e-12)], ids=str)
def test_the_mass_of_a_volume_has_its_root_without_a_factor(dtype, tol, monkeypatch):
    monkeypatch.setattr("scipy.sparse.linalg.splu", None)
    monkeypatch.setattr("manifoldnet.manifolds.grassmann.mass._WIDEST_BAND", 100)
    mass = sparse.kron(sparse.kron(elements(12), elements(12)), elements(12))
    G = mn.Grassmann(12**3, 2, mass=mass)
    x, y = frames(G, 2).to(dtype).requires_grad_()
    torch.testing.assert_close(G.whitened(x).mT @ G.whitened(y), G.overlap(x, y), atol=tol, rtol=0)
    v = G.log(x, y)
    assert G.norm(x, G.from_coords(x, G.to_coords(x, v)) - v) < tol
    assert G.norm(x, G.riemannian_gradient(x, G.weighted(v)) - v) < tol
    (gradient,) = torch.autograd.grad(G.whitened(x).square().sum() / 2, x)
    assert (gradient - G.weighted(x)).norm() < tol * gradient.norm()


@pytest.mark.parametrize("kind", MASSES)
def test_it_survives_a_checkpoint_and_a_pickle(kind, tmp_path):
    G = mn.Grassmann(7, 2, mass=MASSES[kind])
    torch.save(describe(G), tmp_path / "spec.pt")
    assert build(torch.load(tmp_path / "spec.pt", weights_only=True)) == G
    assert "an array of shape" in yaml.safe_dump(without_arrays(describe(G)))
    assert pickle.loads(pickle.dumps(G)) == G != mn.Grassmann(7, 2, mass=2 * MASSES[kind])
    assert isinstance(G, mn.Grassmann) and mn.Grassmann(7, 2) != G


def test_a_sparse_mass_works_under_vmap_and_in_an_export():
    G = mn.Grassmann(7, 2, mass=elements(7))
    x, y = frames(G, 2, 3)
    gradient = torch.func.vmap(torch.func.grad(G.dist2))(x, y)
    torch.testing.assert_close(G.riemannian_gradient(x, gradient), -2 * G.log(x, y))
    head, features = mn.nn.TangentHead(3, G), torch.randn(4, 3)
    torch.nn.init.normal_(head.linear.weight, std=0.1)
    program = torch.export.export(head, (features,))
    assert "manifoldnet" not in program.graph_module.code
    torch.testing.assert_close(program.module()(features), head(features), atol=1e-4, rtol=1e-4)


LAPLACIAN = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(300, 300)).tolil()
LAPLACIAN[0, 0] = LAPLACIAN[-1, -1] = 1


@pytest.mark.parametrize(
    ("mass", "message"),
    [
        (np.ones(7), r"has shape \(7,\)"),
        (np.arange(300), "entry 0 of its diagonal is 0"),
        (np.full(300, np.nan), "NaN"),
        (sparse.triu(elements(300)), "not symmetric"),
        (LAPLACIAN, "not positive definite"),
        (LAPLACIAN.toarray(), "not positive definite"),
        (LAPLACIAN - 0.1 * sparse.eye_array(300), "not positive definite"),
    ],
)
def test_a_bad_mass_is_refused(mass, message):
    with pytest.raises(ValueError, match=message):
        mn.Grassmann(300, 2, mass=mass)


@pytest.mark.parametrize("columns", [2, 5, 12])
def test_snapshots_give_their_weighted_pod(columns):
    G, plain, white = plain_twin()
    y = np.random.default_rng(0).normal(size=(3, 9, columns))
    form = target_form("grassmann", Targets((9, columns), rank=2, mass=G.mass))
    points = form.points(y)[0]
    assert form.manifold == G and G.contains(points).all()
    assert (
        plain.dist(white(points), torch.linalg.svd(white(torch.tensor(y))).U[..., :2]).max() < 1e-9
    )


@pytest.mark.parametrize("mass", [None, elements(30)], ids=["plain", "mass"])
@pytest.mark.parametrize("width", [2, 4, 9])
def test_angles_between_unequal_dimensions(mass, width):
    G = mn.Grassmann(30, 4, mass=mass)
    axes, count = frames(G.with_dimension(30)), min(width, 4)
    angles = torch.tensor([1e-11, np.pi / 2 - 1e-11, 0.3, 2e-9], dtype=torch.float64)[:count]
    turned = axes[:, :count] * angles.cos() + axes[:, 4 : 4 + count] * angles.sin()
    y = torch.cat([turned, axes[:, 10 : 10 + width - count]], 1)
    x, y = axes[:, :4], y @ frames(mn.Grassmann(width, width))
    for found in (G.principal_angles(x, y), G.principal_angles(y, x)):
        torch.testing.assert_close(found, angles.sort().values, atol=1e-14, rtol=0)
    y = frames(G.with_dimension(width))
    expected = scipy.linalg.subspace_angles(G.whitened(x).numpy(), G.whitened(y).numpy())
    np.testing.assert_allclose(G.principal_angles(x, y), expected[::-1], atol=1e-12)
