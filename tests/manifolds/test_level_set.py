import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from torch.testing import assert_close

import manifoldnet as mn
from manifoldnet.manifolds.level_set.straightening import straighten
from manifoldnet.manifolds.level_set.tracing import geodesic_programs
from manifoldnet.testing import check_manifold

DOUBLE = {"dtype": torch.float64}


def ball(x):
    return (x * x).sum(-1) - 1


def torus(x):
    return (x[..., :2].norm(dim=-1) - 2) ** 2 + x[..., 2] ** 2 - 1


def orthogonality(x):
    a = x.unflatten(-1, (3, 3))
    rows, columns = torch.triu_indices(3, 3)
    return (a.mT @ a - torch.eye(3).to(x))[..., rows, columns]


def wave(x):
    return x[..., 2] - x[..., 0].sin()


def on_torus(around, tube):
    radius = 2 + math.cos(tube)
    return point(radius * math.cos(around), radius * math.sin(around), math.sin(tube))


def point(*values):
    return torch.tensor(values, **DOUBLE)


def close(actual, expected, atol=1e-8):
    expected = torch.as_tensor(expected, dtype=actual.dtype, device=actual.device)
    assert_close(actual, expected.expand_as(actual), atol=atol, rtol=0)


class Circle(mn.Equations):
    def linearized(self, x):
        return 0.5 * ball(x).unsqueeze(-1), x.unsqueeze(-2)

    def bending(self, x, u):
        return x.unsqueeze(-2), u.unsqueeze(-2)


BALL, TORUS = mn.LevelSet(ball, 3), mn.LevelSet(torus, 3)


def test_a_torus_keeps_the_contract():
    check_manifold(TORUS, radius=0.4)


def test_a_graph_keeps_the_contract_in_single_precision():
    check_manifold(mn.LevelSet(wave, 3), dtype=torch.float32, skip=["batches", "precision"])


def test_sphere_matches_the_closed_form_up_to_the_antipode(device):
    level, sphere = mn.LevelSet(ball, 4), mn.Sphere(4)
    x = sphere.random(7, **DOUBLE, device=device)
    a = torch.randn_like(x)
    w = sphere.to_tangent(x, a)
    lengths = x.new_tensor([0, 1e-9, 1e-3, 1, 2, 3, 3.1]).unsqueeze(1)
    v = lengths * torch.nn.functional.normalize(sphere.to_tangent(x, torch.randn_like(x)))
    y = sphere.exp(x, v)
    close(level.exp(x, 5 * v), sphere.exp(x, 5 * v))
    close(level.log(x, y), v)
    close(level.transport(x, y, w), sphere.transport(x, y, w))
    close(level.project(10 * a), sphere.project(a))
    opposite = level.log(x[0], -x[0])
    close(opposite.norm(), math.pi)
    close(sphere.exp(x[0], opposite), -x[0])


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 3e-4), (torch.float64, 1e-8)])
def test_distances_just_short_of_the_antipode(dtype, atol):
    angles = math.pi - 10 ** -torch.arange(2, 11, **DOUBLE)
    y = torch.stack([angles.cos(), 0.6 * angles.sin(), 0.8 * angles.sin()], 1).to(dtype)
    close(BALL.dist(point(1, 0, 0).to(dtype), y), angles, atol)


def test_orthogonal_group_matches_the_closed_form():
    level, group = mn.LevelSet(orthogonality, 9), mn.SO(3)
    x, y = group.random(2, 4, **DOUBLE)
    v, w = group.log(x, y), group.to_tangent(x, torch.randn_like(x))
    sign = point(1, 1, -1, -1)[:, None, None]  # both components
    flat = [(sign * t).flatten(1) for t in (x, y, v, w, group.transport(x, y, w))]
    assert level.dim == 3
    close(level.exp(flat[0], flat[2]), flat[1])
    close(level.log(flat[0], flat[1]), flat[2])
    close(level.transport(flat[0], flat[1], flat[3]), flat[4])
    a = x + 0.1 * torch.randn_like(x)
    close(level.project(a.flatten(1)), group.project(a).flatten(1))


def test_a_graph_that_unrolls_has_the_distances_of_the_plane():
    arc = quad(lambda t: math.hypot(1, math.cos(t)), -1, 7, epsabs=1e-12)[0]
    x, y = point(-1, 0, math.sin(-1)), point(7, 2, math.sin(7))
    close(mn.LevelSet(wave, 3).dist(x, y), math.hypot(arc, 2))


def test_a_long_geodesic_stays_on_the_torus_and_keeps_clairauts_constant():
    x = on_torus(0, 0.4)
    v = TORUS.to_tangent(x, point(10, 30, 20))
    y = TORUS.exp(x, v)
    later = mn.curvature.exp_differential(TORUS, x, 0.2 * v, v)
    close(torus(y), 0, 1e-13)
    close(torch.linalg.cross(TORUS.exp(x, 0.2 * v), later)[2], torch.linalg.cross(x, v)[2], 1e-7)


def test_far_points_of_a_torus_get_the_shortest_geodesic():
    inner, across, outer = on_torus(0, math.pi), on_torus(math.pi, math.pi), on_torus(0, 0)
    x = torch.stack([inner, inner, outer])
    y = torch.stack([across, outer, on_torus(math.pi, 0)])
    estimate = TORUS.estimate_log(x, y)
    assert estimate.converged.all() and estimate.residual.max() < 1e-8
    lengths = estimate.point.norm(dim=-1)
    close(lengths[:2], math.pi)
    assert lengths[2] < 0.85 * 3 * math.pi  # the outer equator is a geodesic, but a long one


def test_a_path_goes_round_a_hill():
    hill = mn.LevelSet(lambda x: x[..., 2] - 2 * (-2 * x[..., :2].square().sum(-1)).exp(), 3)
    x, y = (point(side, 0, 2 * math.exp(-18)) for side in (-3, 3))
    v = hill.log(x, y)
    assert v[1].abs() > 1 and 6 < v.norm() < 6.6


def test_projection_is_the_nearest_point_from_an_axis_of_symmetry():
    ellipse = mn.LevelSet(lambda x: (x[..., 0] / 2) ** 2 + x[..., 1] ** 2 - 1, 2)
    close(ellipse.project(point(0.75, 0)).abs(), point(1, math.sqrt(0.75)))
    zero = torch.zeros(3, requires_grad=True)
    projected = BALL.project(zero)
    assert BALL.contains(projected) and torch.autograd.grad(projected[0], zero)[0].isfinite().all()


@settings(max_examples=6)
@given(st.floats(-6, 6), st.floats(-8, 8))
def test_the_scales_of_space_and_of_f_make_no_difference(size, strength):
    radius = 10**size
    level = mn.LevelSet(lambda x: 10**strength * ball(x / radius), 3)
    x, y = level.project(radius * point(2, 0, 0)), radius * point(math.cos(1), math.sin(1), 0)
    close(level.log(x, y) / radius, point(0, 1, 0))


FORMULAS = [
    orthogonality,
    lambda x: torch.stack([ball(x), x[..., 0].cos() * x[..., 1].exp() - x[..., 2].tanh()], -1),
    lambda x: (1 + x * x).log().mean(-1) - (2 + x.roll(1, -1).sigmoid()).pow(-1.5).sum(-1),
    lambda x: (x @ torch.ones(9, 2).to(x).tril()).norm(dim=-1) - (3 - x[..., 0]).rsqrt() / 2,
]


@pytest.mark.parametrize("f", FORMULAS)
def test_the_kernel_agrees_with_plain_torch(f):
    level = mn.LevelSet(f, 9)
    x = level.retract(torch.eye(3, **DOUBLE).flatten() / 2, 0.02 * torch.randn(130, 9, **DOUBLE))
    v = level.to_tangent(x, 0.05 * torch.randn_like(x))
    assert geodesic_programs(f, torch.stack([x, v])) is not None
    with mn.linalg.use_kernels(False):
        expected = level.exp(x, v)
    close(level.exp(x, v), expected, 1e-12)


def test_a_function_without_a_formula_runs_in_torch():
    level = mn.LevelSet(lambda x: ball(x).erf(), 3)
    assert geodesic_programs(level.f, torch.ones(2, 1, 3)) is None
    with torch.inference_mode():
        close(level.exp(point(1, 0, 0), point(0, 1, 0)), point(math.cos(1), math.sin(1), 0))


def test_gradients_reach_the_parameters_of_f_and_changes_are_followed():
    radius = torch.tensor(1.0, **DOUBLE, requires_grad=True)
    level = mn.LevelSet(lambda x: (x * x).sum(-1) - radius**2, 3)
    for value in (1.0, 3.0):
        radius.data.fill_(value)
        distance = level.dist(*level.project(torch.stack([point(2, 0, 0), point(2, 2, 0)])))
        close(distance, value * math.pi / 4)
        close(torch.autograd.grad(distance, radius)[0], math.pi / 4)


def test_derivatives_are_accurate_along_a_straight_geodesic():
    saddle = mn.LevelSet(lambda x: x[..., 2] - x[..., 0] * x[..., 1], 3)
    field = mn.curvature.exp_differential(saddle, point(0, 0, 0), point(3, 0, 0), point(0, 3, 0))
    close(field.norm(), math.sqrt(10) * math.atan(3))  # J'' = J / (1 + t²)²


def test_jacobians_of_exp_and_log_are_inverse_in_both_modes():
    circle, x, v = mn.LevelSet(Circle(), 2), point(1, 0), point(0, 0.2)
    forward = torch.func.jacfwd(lambda v: circle.exp(x, v))(v)
    back = torch.func.jacrev(lambda y: circle.log(x, y))(circle.exp(x, v))
    close(back @ forward, point(0, 1).diag())


def test_a_third_derivative_of_log_is_refused():
    t = torch.tensor(0.1, **DOUBLE, requires_grad=True)
    out = mn.LevelSet(Circle(), 2).log(point(1, 0), torch.stack([t.cos(), t.sin()]))[1]
    with pytest.raises(RuntimeError, match="two derivatives"):
        for _ in range(3):
            (out,) = torch.autograd.grad(out, t, create_graph=True)


def test_straightening_has_the_order_of_its_nodes():
    x, y = point(1, 0)[None], point(math.cos(1), math.sin(1))[None]
    errors = [abs(straighten(Circle(), x, y, n, 1e-12).length2.item() - 1) for n in (1, 2, 3, 5)]
    assert np.all(np.array(errors) < [1e-2, 1e-4, 1e-6, 1e-11])


def test_a_failed_shot_is_reported_and_spoils_only_its_item():
    sheets = mn.LevelSet(lambda x: x[..., 1] ** 2 - x[..., 0] ** 2 - 1, 2)
    y = torch.stack([point(0.75, 1.25), point(0, -1)])
    with pytest.warns(mn.ConvergenceWarning, match=r"log did not converge for 1 of 2.*\[1\]"):
        estimate = sheets.estimate_log(point(0, 1), y)
    assert estimate.converged.tolist() == [True, False] and estimate.point[1].isnan().all()


def test_singular_jacobians_are_reported():
    twice = mn.LevelSet(lambda x: torch.stack([ball(x), 3 * ball(x)], -1), 3)
    x, v = point(0.6, 0.8, 0), point(0, 0, 1)
    for call in (twice.exp, twice.retract, mn.LevelSet(lambda x: ball(x) ** 2, 3).exp):
        with pytest.warns(mn.ConvergenceWarning, match=r"singular|regular"):
            assert call(x, v).isnan().all()
    assert not twice.contains(x)
    with pytest.warns(mn.ConvergenceWarning, match="no regular zero"):
        assert mn.LevelSet(lambda x: ball(x) + 2, 3).project(x).isnan().all()


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: (x * x).sum() - 1, "sum over axis -1"),
        (lambda x: x[0] ** 2 + x[1] ** 2 + x[2] ** 2 - 1, r"index as x\[..., 0\]"),
        (lambda x: np.square(x.numpy()).sum(-1), "torch operations"),
        (lambda x: ball(x.detach()), "no gradient"),
        (lambda x: x * x - 1, "3 equations in 3 unknowns"),
    ],
)
def test_a_function_of_the_wrong_form_is_refused(f, message):
    with pytest.raises(ValueError, match=message):
        mn.LevelSet(f, 3)


def test_pickles_and_serves_statistics():
    copy = pickle.loads(pickle.dumps(mn.LevelSet(torch.nn.Linear(3, 1), 3)))
    assert copy.dim == 2 and repr(copy) == "LevelSet(Linear, 3)"
    points = BALL.project(1 + 0.4 * torch.randn(6, 3, **DOUBLE))
    mean = mn.stats.karcher_mean(BALL, points)
    assert mean.converged
    close(mean.point, mn.stats.karcher_mean(mn.Sphere(3), points).point)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_can_be_made_where_gradients_are_off(mode):
    with mode():
        assert mn.LevelSet(ball, 3).dim == 2
