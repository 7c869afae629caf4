import math

import mpmath
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import torch

import manifoldnet as mn
from manifoldnet.testing import check_manifold

DOUBLE = torch.float64
ACCURACY = {torch.float32: 5e-6, DOUBLE: 1e-13}
dtypes = pytest.mark.parametrize("dtype", ACCURACY, ids=str)
pytestmark = pytest.mark.filterwarnings("error::manifoldnet._core.convergence.ConvergenceWarning")


def turning(x, v):
    """The n x n skew matrix whose exponential carries x along the geodesic."""
    return v @ x.mT - x @ v.mT - x @ (x.mT @ v) @ x.mT


def tangent(m, x, length):
    v = m.to_tangent(x, torch.randn_like(x))
    return v * (length / m.norm(x, v))[..., None, None]


@dtypes
@pytest.mark.parametrize("sizes", [(8, 3), (3, 2), (5, 1), (6, 4), (3, 3)], ids=str)
def test_contract(sizes, dtype, device):
    check_manifold(mn.Stiefel(*sizes), dtype=dtype, device=device, extreme=True)


def test_known_values():
    m, x = mn.Stiefel(4, 2), torch.eye(4, 2)
    angles = torch.tensor([0.3, 0.5])
    assert m.dist(x, torch.cat([angles.cos().diag(), angles.sin().diag()])).item() == pytest.approx(
        0.58310, abs=1e-5
    )
    for row in (1, 2):  # within the frame, and out of it
        v = torch.zeros(4, 2)
        v[row, 0] = 1
        v = m.riemannian_gradient(x, v)
        assert m.norm(x, v) == 1
        assert m.exp(x, v)[0, 0].item() == pytest.approx(math.cos(1))


def test_the_derivative_of_project_at_a_frame_is_the_tangent_projection():
    m, a = mn.Stiefel(6, 3), torch.randn(6, 3)
    x = m.random().requires_grad_()
    torch.testing.assert_close(torch.autograd.grad(m.project(x), x, a)[0], m.to_tangent(x, a))


@dtypes
@pytest.mark.parametrize("length", [0, 1e-7, 1e-4, 1e-2, 1, 2.8])
def test_exp_log_and_distance_against_mpmath(length, dtype):
    m, atol = mn.Stiefel(7, 3), ACCURACY[dtype]
    x = m.random(dtype=DOUBLE)
    v = tangent(m, x, length)
    with mpmath.workdps(25):
        y = mpmath.expm(mpmath.matrix(turning(x, v).tolist())) * mpmath.matrix(x.tolist())
    x, v, y = x.to(dtype), v.to(dtype), torch.tensor(np.array(y.tolist(), float), dtype=dtype)
    torch.testing.assert_close(m.exp(x, v), y, atol=atol, rtol=0)
    torch.testing.assert_close(m.log(x, y), v, atol=4 * atol, rtol=0)
    assert m.dist(x, y).item() == pytest.approx(length, abs=atol)


def test_exp_of_a_long_tangent():
    m = mn.Stiefel(9, 4)
    x = m.random(dtype=DOUBLE)
    v = tangent(m, x, 300)
    expected = torch.from_numpy(scipy.linalg.expm(turning(x, v).numpy())) @ x
    torch.testing.assert_close(m.exp(x, v), expected, atol=1e-11, rtol=0)


@dtypes
@pytest.mark.parametrize(
    "sizes", [(8, 3), (3, 2), (784, 5), (4, 1), (2, 1), (7, 5), (10, 9), (10, 5), (30, 14)], ids=str
)
def test_log_converges_for_far_pairs(sizes, dtype, device):
    m, atol = mn.Stiefel(*sizes), ACCURACY[dtype]
    x, y = m.random(2, 30 if m.p < 10 else 2, dtype=dtype, device=device)
    y[0] = -x[0]
    y[1] = torch.cat([-x[1, :, :1], x[1, :, 1:]], -1)
    v, converged, _ = m.estimate_log(x, y)
    assert converged.all()
    torch.testing.assert_close(m.exp(x, v), y, atol=4 * atol, rtol=0)
    torch.testing.assert_close(m.norm(x, v), m.dist(y, x), atol=2 * atol, rtol=0)
    assert m.norm(x, v)[1].item() == pytest.approx(math.pi)


def test_no_geodesic_is_shorter_than_the_log():
    m = mn.Stiefel(7, 5)
    x, y = mn.SO(7).random(2, 300, dtype=DOUBLE)
    # Frames are rotations up to a turn of the last two axes: try a fine grid of those turns.
    turns = torch.eye(7, dtype=DOUBLE).repeat(60, 1, 1)
    angles = torch.linspace(-math.pi, math.pi, 60, dtype=DOUBLE)
    turns[:, 5:, 5:] = mn.rotations.from_rotvec(angles[:, None] * torch.eye(3)[2])[:, :2, :2]
    shortest = mn.SO(7).dist(x[:, None], y[:, None] @ turns).amin(-1)
    gaps = shortest - m.dist(x[..., :5], y[..., :5])
    assert gaps.min() > -1e-12 and gaps.max() < 0.01


def test_it_is_the_sphere_and_the_rotations_at_the_ends():
    x, y = mn.SO(4).random(2, 20, dtype=DOUBLE)
    torch.testing.assert_close(
        mn.Stiefel(4, 1).log(x[..., :1], y[..., :1])[..., 0], mn.Sphere(4).log(x[..., 0], y[..., 0])
    )
    for p in (3, 4):
        ours = mn.Stiefel(4, p).log(x[..., :p], y[..., :p])
        torch.testing.assert_close(ours, mn.SO(4).log(x, y)[..., :p])


def test_transport_solves_the_parallel_equation():
    m = mn.Stiefel(8, 3)
    x = m.random(dtype=DOUBLE)
    v, w = tangent(m, x, 2.5), tangent(m, x, 1)
    z = turning(x, v).numpy()

    def rate(t, flat):
        """Minus the Christoffel function of Edelman, Arias and Smith."""
        y, a = scipy.linalg.expm(t * z) @ x.numpy(), flat.reshape(8, 3)
        b, across = z @ y, np.eye(8) - y @ y.T
        return -((a @ b.T + b @ a.T) @ y + y @ (a.T @ across @ b + b.T @ across @ a)).ravel() / 2

    solved = scipy.integrate.solve_ivp(rate, (0, 1), w.flatten(), "DOP853", rtol=1e-12, atol=1e-13)
    ours = m.transport(x, m.exp(x, v), w)
    np.testing.assert_allclose(ours.flatten(), solved.y[:, -1], atol=1e-10)


@pytest.mark.parametrize("sizes", [(7, 3), (4, 3)], ids=str)
def test_derivatives_of_log_at_a_far_pair(sizes):
    m = mn.Stiefel(*sizes)
    x, y = (t.requires_grad_() for t in m.random(2, dtype=DOUBLE))

    def log(x, y):
        return m.log(m.project(x), m.project(y))

    assert torch.autograd.gradcheck(log, (x, y), check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(log, (x, y), fast_mode=True)


def test_a_miss_is_reported_for_its_item():
    m = mn.Stiefel(8, 3)
    x, y = m.random(2, 3)
    y[0] = x[0]
    with pytest.warns(mn.ConvergenceWarning, match=r"2 of 3 items, first \[1\].*max_iter"):
        estimate = m.estimate_log(x, y, max_iter=1)
    assert estimate.converged.tolist() == [True, False, False]
    assert (m.dist(m.exp(x, estimate.point), y) <= estimate.residual + 1e-6).all()


def test_square_frames_of_opposite_determinant_have_no_distance():
    y = torch.stack([torch.eye(3), -torch.eye(3)])
    with pytest.warns(mn.ConvergenceWarning, match=r"first \[1\].*opposite determinant"):
        assert mn.Stiefel(3, 3).dist(y[0], y).isnan().tolist() == [False, True]


def test_tall_frames_need_no_square_matrix():
    m = mn.Stiefel(200_000, 2)  # a square matrix would take 160 GB
    x, y = m.random(2)
    v = m.log(x, y.requires_grad_())
    assert m.contains(m.exp(x, v))
    moved = m.transport(x, y, m.from_coords(x, m.to_coords(x, v)))
    assert torch.autograd.grad(moved.sum(), y)[0].isfinite().all()


def test_log_under_compile_and_vmap():
    m = mn.Stiefel(5, 2)
    x, y = m.random(2, 3, dtype=DOUBLE)

    def cost(x, y):
        return m.dist2(x, y).sum() + m.log(x, y).sum()

    (expected,) = torch.autograd.grad(cost(x, y.requires_grad_()), y)
    compiled = torch.compile(cost, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(x, y), y)[0], expected)
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(cost, 1))(x, y), expected)
