import math

import mpmath
import pytest
import torch

import manifoldnet as mn
from manifoldnet.testing import check_manifold

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")
RADII = [0, 1e-3, 0.5, 3, 8, 14, 22, 30]


@pytest.fixture(params=[True, False], ids=["kernels", "torch"])
def either_way(request):
    with mn.linalg.use_kernels(request.param), mpmath.workdps(120):
        yield


def lifted(H, spatial):
    return H.project(torch.nn.functional.pad(spatial, (1, 0)))


def exact(H, x):
    a = mpmath.matrix(x[1:].tolist())
    return a, mpmath.sqrt(-1 / mpmath.mpf(H.curvature) + dot(a, a))


def dot(a, b):
    return (a.T * b)[0]


def as_tensor(a):
    return torch.tensor([float(each) for each in a], dtype=torch.float64)


def hard_pairs(H, dtype):
    """At every radius: neighbouring floats, near, nearly and exactly parallel, opposite, far."""
    generator = torch.Generator().manual_seed(0)
    pairs = []
    for radius in RADII:
        u, w = torch.randn(2, H.dim, generator=generator, dtype=torch.float64)
        for direction in (u / u.norm(), torch.eye(H.dim, dtype=torch.float64)[0]):
            a = (H.radius * math.sinh(radius / H.radius) * direction).to(dtype)
            others = [a.nextafter(2 * a + w.to(a)) + 1e-20 * (a == 0), a + 1e-3 * w, a + w, w]
            others += [a * factor + 1e-9 * w for factor in (1 + 3e-7, 1.001, 0.5, 0.37, 1e-6, -1)]
            pairs += [torch.stack([a, b.to(dtype)]) for b in [*others, w * a.norm() / w.norm()]]
    pairs = torch.stack([pair for pair in pairs if not torch.equal(*pair)])
    return lifted(H, torch.cat([pairs, pairs.flip(1)])).unbind(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("H", [mn.Hyperbolic(2), mn.Hyperbolic(5, -0.3)], ids=repr)
def test_contract(H, dtype, device):
    check_manifold(H, dtype=dtype, device=device, extreme=True)


@pytest.mark.parametrize(
    ("H", "dtype", "tol"),
    [(mn.Hyperbolic(4), torch.float32, 3e-7), (mn.Hyperbolic(3, -0.7), torch.float64, 1e-8)],
    ids=str,
)
def test_dist_its_gradient_and_log_match_mpmath_far_out(H, dtype, tol, either_way):
    xs, ys = hard_pairs(H, dtype)
    dists = H.dist(xs.requires_grad_(), ys)
    (gradients,) = torch.autograd.grad(dists.sum(), xs)
    for x, y, dist, gradient, log in zip(xs, ys, dists, gradients, H.log(xs, ys), strict=True):
        (a, x0), (b, y0) = exact(H, x), exact(H, y)
        cosh = (dot(a, b) - x0 * y0) * H.curvature
        if (angle := mpmath.acosh(cosh)) < 1e-25:
            continue
        assert abs(dist.item() / (H.radius * angle) - 1) < tol
        true = as_tensor((b - cosh * a) * angle / mpmath.sinh(angle))
        assert (log[1:] - true).norm() < tol * true.norm()
        true = as_tensor((a * y0 / x0 - b) / (H.radius * mpmath.sinh(angle)))
        # Its direction hangs on the last digits of a nearly parallel pair.
        assert gradient[0] == 0 and (gradient[1:] - true).norm() < 1e-5 * true.norm() + 1e-16


def test_exp_and_transport_match_mpmath(either_way):
    H, generator = mn.Hyperbolic(4), torch.Generator().manual_seed(0)
    for radius in RADII:
        a, c, d = torch.randn(3, 3, generator=generator)
        x = lifted(H, a / a.norm() * math.sinh(radius))
        # Beyond 12, float32 holds a radial and a sideways part together only along an axis.
        x = x if radius < 12 else lifted(H, torch.tensor([0, math.sinh(radius), 0]))
        v, u = H.from_coords(x, c * (radius < 12 or torch.eye(3)[1])), H.from_coords(x, d)
        (a, x0), w = exact(H, x), mpmath.matrix(v[1:].tolist())
        length = mpmath.sqrt(dot(w, w) - (dot(a, w) / x0) ** 2)
        true, y = as_tensor(a * mpmath.cosh(length) + w * mpmath.sinh(length) / length), H.exp(x, v)
        assert (y[1:] - true).norm() < 3e-7 * true.norm() and H.contains(y)
        assert H.norm(x, v).item() == pytest.approx(float(length), rel=3e-7)
        (b, y0), w = exact(H, y), mpmath.matrix(u[1:].tolist())
        true = as_tensor(
            w + (a + b) * (dot(b, w) - y0 * dot(a, w) / x0) / (1 + x0 * y0 - dot(a, b))
        )
        assert (H.transport(x, y, u)[1:] - true).norm() < 3e-7 * true.norm()


def test_a_geodesic_comes_back_from_far_out_through_the_origin(either_way):
    H = mn.Hyperbolic(3)
    x = lifted(H, torch.tensor([math.sinh(30), 0]))
    inward = H.from_coords(x, torch.tensor([-1.0, 0]))
    ends = H.exp(x, torch.tensor([[5.0], [29], [45]]) * inward)
    torch.testing.assert_close(ends[:, 1].asinh(), torch.tensor([25.0, 1, -15]), atol=1e-5, rtol=0)
    origin = torch.eye(3)[0]
    torch.testing.assert_close(H.transport(x, origin, inward), -torch.eye(3)[1])


def test_lengths_of_far_tangents_survive_rounding(either_way):
    H = mn.Hyperbolic(6)
    u = torch.randn(2, 50, 5, generator=torch.Generator().manual_seed(0))
    x, y = lifted(H, u / u.norm(dim=-1, keepdim=True) * math.sinh(30))
    v = H.log(x, y)
    torch.testing.assert_close(H.norm(x, v), H.dist(x, y))
    torch.testing.assert_close(H.norm(y, H.transport(x, y, v)), H.dist(x, y))
    assert H.contains(H.exp(x, v)).all()


def test_gradients_where_the_points_are_equal(either_way):
    H = mn.Hyperbolic(3)
    x = lifted(H, torch.tensor(RADII).sinh()[:, None] * torch.tensor([0.6, 0.8]))
    y = x.clone().requires_grad_()
    for measure in (H.dist, H.dist2, H.chordal_dist):
        value = measure(x, y)
        assert not value.any() and not torch.autograd.grad(value.sum(), y)[0].any()
    g = torch.tensor([0.0, 1, -2]).expand_as(x)
    torch.testing.assert_close(torch.autograd.grad(H.log(x, y), y, g)[0], g)
    origin = torch.eye(3, dtype=torch.float64)[0]
    hessian = torch.func.hessian(lambda y: H.dist2(origin, y))(origin)
    torch.testing.assert_close(hessian, torch.diag(2 - 2 * origin))


@pytest.mark.parametrize("name", ["dist", "exp", "log"])
def test_gradients_match_differences(name, either_way):
    H, generator = mn.Hyperbolic(19, -0.5), torch.Generator().manual_seed(0)
    x, y = H.random(2, 3, generator=generator, dtype=torch.float64)
    y = H.geodesic(x, y, torch.tensor([0.01, 0.3, 1]))
    inputs = x.requires_grad_(), (H.log(x, y) if name == "exp" else y).detach().requires_grad_()
    assert torch.autograd.gradcheck(getattr(H, name), inputs, fast_mode=True)


@pytest.mark.parametrize("start", [5, 12, 16, 30])
def test_adam_walks_home_from_far_out(start):
    H, generator = mn.Hyperbolic(5), torch.Generator().manual_seed(0)
    u, goal = torch.randn(20, 4, generator=generator), H.random(20, generator=generator)
    x = mn.optim.parameter(H, lifted(H, u / u.norm(dim=-1, keepdim=True) * math.sinh(start)))
    optimizer = mn.optim.RiemannianAdam([x], lr=0.5)
    for _ in range(220):
        optimizer.zero_grad()
        H.dist2(x, goal).sum().backward()
        optimizer.step()
    assert H.dist(x, goal).max() < 0.02


def test_the_ball_is_that_of_geoopt():
    from manifoldnet.optim.adapter import geoopt

    H, ball = mn.Hyperbolic(4, -0.25), geoopt.PoincareBall(torch.tensor(0.25).double())
    b = torch.rand(2, 9, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    torch.testing.assert_close(H.dist(*H.from_ball(b)), ball.dist(*b).detach())
    torch.testing.assert_close(H.to_ball(H.from_ball(b)), b)
    far = lifted(H, 1e12 * b.float())
    assert H.contains(H.from_ball(H.to_ball(far))).all()
    with pytest.raises(ValueError, match=r"b\[1\] is not inside the ball of radius 2"):
        H.from_ball(torch.tensor([[0.0, 0, 0], [0, 2, 0]]))


@pytest.mark.parametrize("curvature", [0, 1.0, math.nan, -math.inf, "-1"])
def test_curvature_must_be_negative(curvature):
    with pytest.raises(ValueError, match="curvature must be a negative number"):
        mn.Hyperbolic(3, curvature)


def test_volume_matches_differences():
    H = mn.Hyperbolic(4, -2.0)
    x, y = H.random(2, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    v = H.log(x, y)
    torch.testing.assert_close(
        H.log_volume(x, v), mn.Manifold.log_volume(H, x, v), atol=1e-6, rtol=0
    )


@pytest.mark.parametrize(("offset", "reach"), [(0, 1), (0, 8), (6, 2)])
def test_centres_of_a_symmetric_sample(offset, reach):
    H = mn.Hyperbolic(4)
    center = lifted(H, torch.full((3,), math.sinh(offset) / 3**0.5, dtype=torch.float64))
    c = torch.randn(6, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    points = H.exp(center, H.from_coords(center, reach / 2 * torch.cat([c, -c])))
    for average in (mn.stats.karcher_mean, mn.stats.geometric_median, mn.stats.extrinsic_mean):
        assert H.dist(average(H, points).point, center) < 1e-5


def test_a_head_gives_points_for_any_features():
    H = mn.Hyperbolic(4)
    head = mn.nn.TangentHead(2, H)
    torch.nn.init.ones_(head.linear.weight)
    points = head(torch.tensor([[0.0, 0], [1, 1], [1e6, 0]]))
    mn.nn.GeodesicLoss(H)(points, head.pole.expand(3, 4)).backward()
    assert H.contains(points).all() and head.linear.weight.grad.isfinite().all()
