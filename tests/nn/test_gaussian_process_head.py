"""The Gaussian process as a head: its state, its exports and its doubt."""

import pytest
import torch

import manifoldnet as mn
from manifoldnet.nn import GaussianProcessHead


def solved(M, space="auto", count=12):
    x, pole = torch.randn(count, 2), M.random()
    y = M.exp(pole, M.from_coords(pole, 0.1 * x @ torch.randn(2, M.dim)))
    snapshots = None
    if space in ("snapshots", "covariance"):
        snapshots = y @ torch.randn(M.p, 4, dtype=y.dtype)
    head = GaussianProcessHead(2, M, space)
    with torch.inference_mode():
        head.solve(x, y, snapshots=snapshots, effort=0.1)
    return head, x, y


@pytest.mark.parametrize(
    ("M", "space"),
    [
        (mn.SO(3), "ambient"),
        (mn.Grassmann(9, 2), "tangent"),
        (mn.Grassmann(5, 2, complex=True), "ambient"),
        (mn.Grassmann(5, 2, complex=True), "snapshots"),
        (mn.Grassmann(9, 2), "covariance"),
    ],
    ids=str,
)
def test_the_state_loads_into_any_head_and_keeps_its_digits(M, space):
    head, x, y = solved(M, space)
    assert M.dist(head(x), y).max() < 0.05
    for other in (GaussianProcessHead(2, M), solved(M, count=5)[0]):
        assert M.contains(other(x)).all()
        other.load_state_dict(head.state_dict())
        assert other.half().chosen_space == space
        with torch.autocast("cpu"):
            assert torch.equal(other(x), head(x)) and torch.equal(other.doubt(x), head.doubt(x))
    assert head(x.view(3, 4, 2)).shape == (3, 4, *M.shape) and head(x).dtype == y.dtype
    assert head(x[:0]).shape == (0, *M.shape) and head.doubt(x[:0]).shape == (0,)
    x[0] = torch.nan
    assert M.contains(head(x)[1:]).all()


def test_solving_twice_gives_the_same_head_and_draws_no_random_number():
    head, x, y = solved(mn.Grassmann(6, 2))
    again, state = GaussianProcessHead(2, head.manifold), torch.get_rng_state()
    again.solve(x, y, effort=0.1)
    assert torch.equal(again(x), head(x)) and torch.equal(state, torch.get_rng_state())


def test_gradients_reach_the_features_through_tied_eigenvalues():
    head, x, _ = solved(mn.Grassmann(6, 2), "ambient")
    at = (0.5 * x[:2].double()).requires_grad_()
    assert torch.autograd.gradcheck(head, at, eps=1e-3, atol=1e-4)


def test_a_large_subspace_is_stored_in_less_than_its_data():
    G, x = mn.Grassmann(5000, 6), torch.rand(55, 1)
    y = G.project(torch.randn(5000, 6) + x[:, :, None] * torch.randn(5000, 6))
    head = GaussianProcessHead(1, G)
    head.solve(x[:50], y[:50], effort=0.1)
    assert sum(part.nbytes for part in head.state_dict().values()) < y.nbytes / 4
    assert G.dist(head(x[50:]), y[50:]).max() < 1e-2


def test_doubt_follows_noise_that_varies_thirtyfold():
    x = torch.rand(2200, 1)
    noise = 0.01 * 30**x
    y = (3 * x).sin() + noise * torch.randn_like(x)
    head = GaussianProcessHead(1, mn.Euclidean(1))
    head.solve(x[:200], y[:200], effort=0.2)
    ratios = head.doubt(x) / noise[:, 0]
    assert ratios.min() > 0.4 and ratios.max() < 2.5
    assert (head.details(x)["deviation"] < head.doubt(x)).all()


@pytest.mark.parametrize("space", ["tangent", "snapshots"])
def test_export(space):
    head, x, _ = solved(mn.Grassmann(9, 2), space)
    program = torch.export.export(head, (x[:3],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    torch.testing.assert_close(program.module()(x), head(x))
