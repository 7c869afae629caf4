"""The spectral head, on families of matrices whose eigenspaces are known."""

import copy

import pytest
import scipy.linalg
import torch

from manifoldnet import Grassmann, Sphere
from manifoldnet.nn import SpectralHead
from manifoldnet.nn.heads.spectral.eigen import _by_products, leading_space


def normal(*shape, seed=0, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def family(count, size=7, p=2, inputs=2, dtype=torch.float32, of=lambda x: x, metric=None):
    """Inputs, and the lowest modes of a pencil that is linear in `of(x)`, within 20 dimensions."""
    x = normal(count, inputs).clamp(-2, 2)
    terms = normal(of(x).shape[1], size, size, seed=1, dtype=dtype) / 4
    matrices = torch.einsum("nk,kab->nab", of(x).to(dtype), terms + terms.mH)
    matrices = matrices + torch.arange(size).diag()
    modes = [torch.from_numpy(scipy.linalg.eigh(a, metric)[1][:, :p]) for a in matrices.numpy()]
    embedding = torch.linalg.qr(normal(20, size, seed=2, dtype=dtype)).Q
    return x, torch.linalg.qr(embedding @ torch.stack(modes).to(dtype)).Q


def solved(x, y, **options):
    head = SpectralHead(x.shape[1], Grassmann(*y.shape[1:], y.is_complex()))
    head.solve(x[40:], y[40:], **{"effort": 0.2, **options})
    return head


def error(head, x, y):
    return head.manifold.dist(head(x[:40]), y[:40]).mean()


@pytest.fixture(scope="module")
def fitted():
    x, y = family(100)
    return solved(x, y), x, y


def test_solve_recovers_a_linear_family_and_repeats(fitted):
    head, x, y = fitted
    assert error(head, x, y) < 0.01
    assert not head.needs_start
    assert torch.equal(solved(x, y)(x), head(x))


@pytest.mark.parametrize(
    "problem",
    [
        {"dtype": torch.complex64},
        {"metric": torch.logspace(0, 0.7, 7).diag().numpy()},
        {"inputs": 12, "of": lambda x: x[:, :2]},
        {"of": lambda x: (0.7 * x).exp()},
        {"of": lambda x: torch.stack([x[:, 0].cos(), x.prod(1) / 2], 1)},
    ],
    ids=["complex", "pencil", "irrelevant", "exponential", "nonlinear"],
)
def test_solve_fits_other_families(problem):
    x, y = family(140, **problem)
    assert error(solved(x, y), x, y) < 0.04


def test_solve_averages_noise_away():
    x, y = family(240)
    noisy = torch.linalg.qr(y + 0.03 * normal(*y.shape, seed=3)).Q
    assert error(solved(x, noisy, effort=0.1), x, y) < Grassmann(20, 2).dist(noisy, y).mean() / 2


def test_weights_keep_a_weak_random_mode_from_spoiling_the_strong_one():
    x, y = family(140, p=1)
    both = torch.linalg.qr(torch.cat([y, normal(140, 20, 1, seed=3)], -1)).Q
    weights = torch.tensor([1.0, 1e-4]).expand(100, 2)
    heads = solved(x, both, weights=weights, effort=0.1), solved(x, both, effort=0.1)
    weighted, plain = ((y - h(x) @ (h(x).mT @ y))[:40].norm(dim=1).mean() for h in heads)
    assert weighted < plain


@pytest.mark.parametrize("case", ["one", "three", "same targets", "same inputs", "full", "groups"])
def test_solve_answers_in_degenerate_cases(case):
    x, y = family(12)
    count = {"one": 1, "three": 3}.get(case, 12)
    x = 0 * x if case == "same inputs" else x
    y = y[:1].expand_as(y) if case == "same targets" else y
    y = torch.linalg.qr(y[:, :2]).Q if case == "full" else y
    head = SpectralHead(2, Grassmann(*y.shape[1:]))
    groups = torch.arange(12) // 6 if case == "groups" else None
    head.solve(x[:count], y[:count], groups=groups, effort=0.03)
    assert head.manifold.contains(head(x)).all()
    assert (head.doubt(x) > 0).all()


def test_a_mass_is_the_inner_product():
    x, y = family(100)
    mass = torch.linspace(1, 9, 20)
    head = SpectralHead(2, Grassmann(20, 2, mass=mass))
    assert head.manifold.contains(head(x)).all()
    y = y / mass.sqrt()[:, None]
    head.solve(x[40:], y[40:], effort=0.2)
    frames = head(x, rank=4)
    torch.testing.assert_close(frames.mT @ (mass[:, None] * frames), torch.eye(4).expand(100, 4, 4))
    assert error(head, x, y) < 0.01


def test_a_larger_rank_contains_the_prediction(fitted):
    head, x, _ = fitted
    small, large = head(x), head(x, rank=5)
    torch.testing.assert_close(large @ (large.mT @ small), small)
    with pytest.raises(ValueError, match="larger size"):
        head(x, rank=19)


def test_the_doubt_falls_as_the_eigengap_grows(fitted):
    head, x, _ = fitted
    values = torch.linalg.eigvalsh(head.matrix(x))
    gaps = head.details(x)["eigengap"]
    torch.testing.assert_close(gaps, values[:, -2] - values[:, -3])
    assert (head.doubt(x)[gaps.argsort()].diff() <= 0).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_an_optimiser_made_before_initialize_trains_it(dtype):
    x, y = family(100, dtype=dtype)
    head = SpectralHead(2, Grassmann(20, 2, dtype.is_complex))
    optimiser = torch.optim.Adam(head.parameters(), 0.02)
    early = head.loss(x, y)
    early.backward()
    head.initialize(y)
    reduced, before = head.reduce(y), error(head, x, y)
    for _ in range(60):
        optimiser.zero_grad()
        head.reduced_loss(x, reduced).backward()
        optimiser.step()
    assert error(head, x, y) < before / 4
    torch.testing.assert_close(head.loss(x, y), head.manifold.chordal_dist(head(x), y).mean())


def test_a_state_loads_into_a_fresh_head_of_the_same_problem_only(fitted):
    head, x, y = fitted
    fresh = SpectralHead(2, Grassmann(20, 2))
    fresh.load_state_dict(head.state_dict())
    assert torch.equal(fresh(x), head(x))
    other = SpectralHead(2, Grassmann(20, 2))
    other.initialize(y)
    fresh.load_state_dict(other.state_dict())
    assert torch.equal(fresh(x), other(x))
    for wrong in (SpectralHead(3, Grassmann(20, 2)), SpectralHead(2, Grassmann(21, 2))):
        with pytest.raises(RuntimeError, match="size mismatch"):
            wrong.load_state_dict(head.state_dict())


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_two_derivatives_are_right_at_ties(dtype):
    def projector(a):
        frame = torch.linalg.qr(leading_space(a + a.mH, 2)[0]).Q
        return frame @ frame.mH

    turn = torch.linalg.qr(normal(4, 4, dtype=dtype)).Q
    tied = (turn * torch.tensor([2.0, 2, 1, 1]) @ turn.mH).requires_grad_()
    assert torch.autograd.gradcheck(projector, tied, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(projector, tied, fast_mode=True)


def test_a_tie_at_the_rank_leaves_gradients_finite():
    matrix = torch.eye(4, requires_grad=True)
    leading_space(matrix, 2)[0].sum().backward()
    assert matrix.grad.isfinite().all()


def test_a_narrow_gap_in_a_wide_spectrum_is_resolved_in_single_precision():
    turn = torch.linalg.qr(normal(40, 40)).Q
    values = torch.cat([torch.tensor([1.0, 0.005, -0.005]), -torch.linspace(1, 200, 37)])
    matrix = turn * values @ turn.T
    matrix = (matrix + matrix.T) / 2
    truth = torch.from_numpy(scipy.linalg.eigh(matrix.double())[1][:, -2:].copy())
    columns, gap = leading_space(matrix, 2)
    assert columns.dtype == gap.dtype == torch.float32
    assert Grassmann(40, 2).dist(columns.double(), truth) < 1e-6


def test_autocast_and_casts_keep_it_on_the_manifold(fitted):
    head, x, _ = fitted
    with torch.autocast("cpu", torch.bfloat16):
        inside = head(x)
    assert torch.equal(inside, head(x))
    for dtype in (torch.float64, torch.bfloat16):
        assert head.manifold.contains(copy.deepcopy(head).to(dtype)(x.to(dtype))).all()


def test_it_compiles_and_exports_whole(fitted):
    head, x, y = fitted
    compiled = torch.compile(head.loss, backend="aot_eager", fullgraph=True)
    found, wanted = (
        torch.autograd.grad(loss(x, y.flip(0)), head.weight) for loss in (compiled, head.loss)
    )
    torch.testing.assert_close(found, wanted)
    program = torch.export.export(head, (x[:3],), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    assert head.manifold.dist(program.module()(x), head(x)).max() < 1e-4


@pytest.mark.parametrize("rank", [1, 2, 7, 39])
def test_products_alone_find_the_eigenspace_and_the_gap(rank):
    matrices = normal(20, 40, 40, dtype=torch.float64)
    matrices = matrices + matrices.mT
    values, vectors = torch.linalg.eigh(matrices)
    frames, gaps = _by_products(matrices, rank)
    torch.testing.assert_close(frames @ frames.mT, vectors[..., -rank:] @ vectors[..., -rank:].mT)
    torch.testing.assert_close(gaps, values[:, -rank] - values[:, -rank - 1])


def test_onnx_gives_the_same_subspaces(fitted, monkeypatch):
    monkeypatch.setattr("manifoldnet.linalg.purification._STEPS", 30)  # a quicker export
    pytest.importorskip("onnxscript")
    pytest.importorskip("onnxruntime")
    head, x, _ = fitted
    program = torch.onnx.export(copy.deepcopy(head).eval(), (x,), optimize=False, verbose=False)
    assert head.manifold.dist(program(x)[0], head(x)).max() < 1e-3


def test_bad_arguments_are_named(fitted):
    head, x, y = fitted
    with pytest.raises(ValueError, match="on a Grassmann"):
        SpectralHead(2, Sphere(3))
    with pytest.raises(ValueError, match=r"features have shape \(5, 2\)"):
        head.solve(x[:5], y)
    with pytest.raises(ValueError, match="NaN"):
        head.solve(x / 0, y)
    with pytest.raises(ValueError, match=r"\(\.\.\., 2\)"):
        head(torch.ones(4, 3))
