import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import manifoldnet as mn
from manifoldnet._solvers import newton
from manifoldnet.optim import minimize
from tests.orthant import PositiveOrthant

DOUBLE = torch.float64
pytestmark = pytest.mark.filterwarnings("error::manifoldnet.ConvergenceWarning")
methods = pytest.mark.parametrize("method", ["lbfgs", "cg", "trust_region"])


def normal(*shape):
    return torch.randn(shape, dtype=DOUBLE)


def hermitian(*batch, n=6, dtype=DOUBLE):
    """Matrices with the eigenvalues 1 to n, and their eigenvectors."""
    q = torch.linalg.qr(torch.randn(*batch, n, n, dtype=dtype))[0]
    return q * torch.arange(1, n + 1) @ q.mH, q


def minus_trace(a):
    return lambda x: -(x.conj() * (a @ x)).real.sum((-2, -1))


@methods
@pytest.mark.parametrize("dtype", [torch.float32, DOUBLE, torch.complex128])
def test_leading_eigenspaces(method, dtype, device):
    a, vectors = (t.to(device) for t in hermitian(2, 3, dtype=dtype))
    space = mn.Grassmann(6, 2, complex=dtype.is_complex)
    found = minimize(space, minus_trace(a), space.random(2, 3, dtype=dtype).to(device), method)
    error = 5e-5 if dtype == torch.float32 else 1e-9
    assert found.point.dtype == dtype and found.converged.shape == (2, 3) and found.converged.all()
    assert space.dist(found.point, vectors[..., -2:]).max() < error
    assert (found.value + 11).abs().max() < error


@methods
def test_procrustes_from_one_start(method):
    source, target = normal(2, 5, 4, 9)
    u, _, vh = torch.linalg.svd(target @ source.mT)
    u[..., -1] *= torch.linalg.det(u @ vh)[:, None]
    found = minimize(
        mn.SO(4),
        lambda r: (r @ source - target).square().sum((-2, -1)),
        torch.eye(4).double(),
        method,
    )
    torch.testing.assert_close(found.point, u @ vh, atol=1e-8, rtol=0)


@methods
def test_joint_diagonalisation(method):
    space = mn.Stiefel(4, 4)
    axes = space.random(dtype=DOUBLE)
    matrices = axes * normal(6, 1, 4) @ axes.mT

    def off_diagonal(x):
        return (x.mT @ matrices @ x).triu(1).square().sum()

    found = minimize(space, off_diagonal, space.random(dtype=DOUBLE), method)
    assert found.value < 1e-18 and (axes.mT @ found.point).abs().amax(0).min() > 1 - 1e-12


def averaging(relative):
    """The cost of rotations against all their measured ratios. A common turn leaves it as it is."""
    return lambda r: (r[:, None] @ r.mT - relative).square().sum()


@methods
def test_rotation_averaging(method):
    space = mn.Power(mn.SO(3), 6)
    truth = space.random(dtype=DOUBLE)
    relative = truth[:, None] @ truth.mT
    start = space.project(truth + 0.5 * normal(6, 3, 3))
    found = minimize(space, averaging(relative), start, method).point
    torch.testing.assert_close(found[:, None] @ found.mT, relative, atol=1e-9, rtol=0)


SPACES = [
    mn.Euclidean(),
    mn.SPD(3),
    mn.SE3(),
    PositiveOrthant(),
    mn.Product(mn.Sphere(3), mn.SPD(2), mn.Grassmann(3, 1, complex=True)),
]


@methods
@pytest.mark.parametrize("space", SPACES, ids=str)
def test_the_midpoint_and_its_gradient_on_any_manifold(space, method):
    a, b = space.random(2, 2, dtype=DOUBLE)
    t, probe = (
        torch.tensor([0.3, 0.4], dtype=DOUBLE, requires_grad=True),
        space.random(dtype=DOUBLE),
    )
    found = minimize(
        space, lambda x: (1 - t) * space.dist2(x, a) + t * space.dist2(x, b), a, method
    )

    def answer(point, value):
        loss = space.dist2(point, probe).sum() + value.sum()
        return value, torch.autograd.grad(loss, t)[0]

    expected = answer(space.geodesic(a, b, t), t * (1 - t) * space.dist2(a, b))
    torch.testing.assert_close(answer(found.point, found.value), expected, atol=1e-7, rtol=0)


@given(st.integers(-25, 25), st.sampled_from([0, 1e4]))
def test_the_scale_and_the_offset_of_a_cost_do_not_matter(power, offset):
    torch.manual_seed(power)
    space, a = mn.Stiefel(4, 1), torch.randn(4, 1)
    found = minimize(space, lambda x: 10.0**power * (offset - x.mT @ a)[:, 0, 0], space.random(2))
    assert (found.point - a / a.norm()).abs().max() < 1e-5


@methods
@pytest.mark.parametrize("size", [1e-9, 1e6])
def test_nor_does_the_size_of_the_unknowns(size, method):
    def rosenbrock(x):
        u, v = (x / size).unbind(-1)
        return 100 * (v - u**2) ** 2 + (1 - u) ** 2

    found = minimize(mn.Euclidean(2), rosenbrock, size * normal(2), method)
    assert (found.point / size - 1).abs().max() < 1e-6


@methods
def test_a_start_at_the_minimum_stays_there(method):
    a, vectors = hermitian(dtype=torch.float32)
    space = mn.Grassmann(6, 2)
    found = minimize(space, minus_trace(a), vectors[:, -2:], method)
    assert space.dist(found.point, vectors[:, -2:]) < 1e-5


@methods
def test_each_item_converges_on_its_own(method):
    space, (a, _) = mn.Grassmann(6, 2), hermitian(3)
    start = space.random(3, dtype=DOUBLE)
    a[1, 0, 0] = torch.nan
    with pytest.warns(mn.ConvergenceWarning, match=r"1 of 3 items, first \[1\]"):
        found = minimize(space, minus_trace(a), start, method, tol=1e-7)
    assert found.converged.tolist() == [True, False, True]
    x = found.point[::2]
    gradient = 2 * (a[::2] @ x - x @ x.mT @ a[::2] @ x)
    torch.testing.assert_close(found.residual[::2], gradient.norm(dim=(1, 2)), atol=1e-13, rtol=0)
    assert found.residual[::2].max() <= 1e-7


@methods
def test_a_failure_warns(method):
    space, (a, _) = mn.Grassmann(6, 2), hermitian()
    for options in [{"max_iter": 2}, {"max_iter": 0}, {"tol": 1e-30}]:
        with pytest.warns(mn.ConvergenceWarning):
            found = minimize(space, minus_trace(a), space.random(dtype=DOUBLE), method, **options)
        assert not found.converged
    with pytest.warns(mn.ConvergenceWarning, match="bounded below"):
        minimize(mn.Euclidean(2), lambda x: x.sum(-1), torch.ones(2), method, max_iter=150)


@pytest.mark.parametrize("dtype", [torch.float32, DOUBLE, torch.complex128])
@pytest.mark.parametrize("frames", [False, True])
def test_gradients_are_those_of_eigh_even_if_the_frame_is_free(dtype, frames):
    if frames and dtype.is_complex:
        dtype = DOUBLE
    space = mn.Stiefel(6, 2) if frames else mn.Grassmann(6, 2, complex=dtype.is_complex)
    raw, probe = hermitian(3, dtype=dtype)[0].requires_grad_(), torch.randn(6, 6, dtype=dtype)

    def gradient(x, value):
        loss = (x @ x.mH * probe).real.sum() + value.sum()
        return torch.autograd.grad(loss, raw)[0]

    found = minimize(space, minus_trace(raw + raw.mH), space.random(3, dtype=dtype))
    values, vectors = torch.linalg.eigh(raw + raw.mH)
    torch.testing.assert_close(
        gradient(found.point, found.value),
        gradient(vectors[..., -2:], -values[..., -2:]),
        atol=3e-4 if dtype == torch.float32 else 1e-7,
        rtol=0,
    )


def test_a_loss_that_tells_equal_minima_apart_warns_and_has_the_least_gradient():
    a, b = normal(2, 4), normal(2).requires_grad_()
    found = minimize(mn.Euclidean(4), lambda x: (a @ x - b).square().sum(), 0 * normal(4))
    with pytest.warns(mn.ConvergenceWarning, match="not isolated"):
        found.point[0].backward()
    torch.testing.assert_close(b.grad, torch.linalg.pinv(a)[0])


def test_second_derivatives_are_refused():
    for part in range(2):
        a = normal(3).requires_grad_()
        found = minimize(
            mn.Sphere(3), lambda x, a=a: x @ a.exp(), mn.Sphere(3).random(dtype=DOUBLE)
        )
        (gradient,) = torch.autograd.grad(found[part].sum(), a, create_graph=True)
        with pytest.raises(RuntimeError, match="first derivatives only"):
            gradient.sum().backward()


def test_a_cost_without_second_derivatives_still_has_a_value_with_a_gradient():
    points = normal(7, 2).requires_grad_()
    found = minimize(
        mn.Euclidean(2), lambda x: torch.cdist(x[None], points).square().sum(), normal(2)
    )
    found.value.backward()
    torch.testing.assert_close(points.grad, 2 * (points - points.mean(0)))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_runs_where_gradients_are_off(mode):
    layer, space = torch.nn.Linear(3, 1), mn.Sphere(3)
    with mode():
        y = space.random(2)
        assert space.dist(minimize(space, lambda x: space.dist2(x, y), y[0]).point, y).max() < 1e-5
        assert space.dist(minimize(space, lambda x: -x @ y[0], y[1]).point, y[0]) < 1e-5
        found = minimize(space, lambda x: layer(x)[..., 0], space.random(2))
        assert space.dist(found.point, space.project(-layer.weight)).max() < 1e-5
    assert layer.weight.grad is None and not found.value.requires_grad


def test_an_empty_batch():
    found = minimize(mn.Sphere(3), lambda x: x[..., 0], torch.zeros(0, 3))
    assert [tuple(t.shape) for t in found] == [(0, 3), (0,), (0,), (0,)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cost": lambda x: x.sum()}, r"one value for each point, of shape \(2,\)"),
        ({"cost": lambda x: x * x}, "one value for each point"),
        ({"cost": lambda x: x.detach().sum(-1)}, "differentiable"),
        ({"cost": lambda x: 1.0}, "real tensor"),
        ({"x0": torch.ones(2, 3)}, r"x0\[0\] is not a point"),
        ({"method": "newton"}, "method must be one of"),
        ({"tol": -1}, "tol must be"),
    ],
)
def test_bad_input(change, message):
    arguments = {"cost": lambda x: x[..., 0], "x0": torch.eye(2, 3)} | change
    with pytest.raises((TypeError, ValueError), match=message):
        minimize(mn.Sphere(3), **arguments)


def test_it_does_without_geoopt():
    code = "import sys, manifoldnet as mn; assert callable(mn.optim.minimize); print(*sys.modules)"
    assert "geoopt" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_conjugate_gradients_solve_each_item():
    a, b = hermitian(3)[0], normal(3, 6) * torch.tensor([[1e-200], [0], [1]], dtype=DOUBLE)
    tol = torch.full((3,), 1e-13, dtype=DOUBLE)
    x, left = newton.solve(lambda v: (a @ v[..., None])[..., 0], torch.linalg.vecdot, b, tol, 12)
    torch.testing.assert_close(x, torch.linalg.solve(a, b), atol=0, rtol=1e-10)
    assert (left <= tol).all()
