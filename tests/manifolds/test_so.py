import math

import mpmath
import pytest
import roma
import scipy.linalg
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

import manifoldnet as mn
from manifoldnet.testing import check_manifold

DOUBLE = torch.float64
ACCURACY = {torch.float32: 5e-6, DOUBLE: 1e-13}
PI = math.pi
dtypes = pytest.mark.parametrize("dtype", ACCURACY, ids=str)


def generator(n, angles):
    below = torch.zeros(n - 1, dtype=DOUBLE)
    below[::2] = torch.tensor(angles[: n // 2], dtype=DOUBLE)
    return below.diag(-1) - below.diag(1)


def pairs(n, angles, count):
    """Pairs of rotations that are the given angles apart, in random planes."""
    x, planes = mn.SO(n).random(2, count, dtype=DOUBLE)
    turn = torch.from_numpy(scipy.linalg.expm(generator(n, angles).numpy()))
    return x, x @ planes @ turn @ planes.mT


@dtypes
@pytest.mark.parametrize("n", [2, 3, 4, 5])
@pytest.mark.parametrize("kernels", [True, False], ids=["kernel", "reference"])
def test_contract(n, dtype, device, kernels):
    with mn.linalg.use_kernels(kernels):
        check_manifold(mn.SO(n), dtype=dtype, device=device, extreme=True)


@dtypes
@pytest.mark.parametrize("n", [2, 3, 4, 5, 9])
@pytest.mark.parametrize("kernels", [True, False], ids=["kernel", "reference"])
def test_distance_and_log_from_zero_to_the_cut_locus(n, dtype, device, kernels):
    m, eps, atol = mn.SO(n), torch.finfo(dtype).eps, ACCURACY[dtype]
    cases = [[t] * 4 for t in (0, 1e-7, 1e-4, 1e-2, PI / 2, PI - 1e-4, PI - eps**0.5, PI)]
    cases += [[PI, 0, 1, 1], [PI - eps, PI - 5 * eps, PI, 1e-3], [PI - 30 * eps, PI, 0, 2]]
    for angles in cases:
        x, y = (t.to(device, dtype) for t in pairs(n, angles, 40))
        length = x.new_full((40,), math.hypot(*angles[: n // 2]))
        with mn.linalg.use_kernels(kernels):
            v = m.log(x, y)
            torch.testing.assert_close(m.dist(x, y), length, atol=atol, rtol=0)
            torch.testing.assert_close(m.norm(x, v), length, atol=3 * atol, rtol=0)
            torch.testing.assert_close(m.exp(x, v), y, atol=3 * atol, rtol=0)


@pytest.mark.parametrize("n", [3, 5])
def test_distance_against_mpmath(n):
    x, y = mn.SO(n).random(2, dtype=DOUBLE)
    with mpmath.workdps(30):
        turn = mpmath.matrix(x.tolist()).T * mpmath.matrix(y.tolist())
        angles = [mpmath.arg(z) for z in mpmath.eig(turn, right=False)]
        expected = float(mpmath.sqrt(sum(t**2 for t in angles) / 2))
    assert mn.SO(n).dist(x, y).item() == pytest.approx(expected, abs=1e-14)


@dtypes
@pytest.mark.parametrize(
    "signs", [(-1, -1), (-1, -1, 1), (1, -1, -1), (-1,) * 4, (-1, 1, -1, -1, -1), (-1,) * 6]
)
def test_exact_half_turns(signs, dtype):
    m, y = mn.SO(len(signs)), torch.tensor(signs, dtype=dtype).diag().requires_grad_()
    x = torch.eye(len(signs), dtype=dtype)
    v = m.log(x, y)
    assert m.norm(x, v).item() == pytest.approx(PI * math.sqrt(signs.count(-1) / 2))
    torch.testing.assert_close(m.exp(x, v), y)
    (gradient,) = torch.autograd.grad(m.dist(x, y), y)
    assert m.norm(y, m.riemannian_gradient(y, gradient)).item() == pytest.approx(1, abs=1e-5)
    assert torch.autograd.grad(v.sum(), y)[0].isfinite().all()


@pytest.mark.parametrize("n", [2, 3, 4])
@pytest.mark.parametrize("angle", [1e-4, 1e-2, PI - 1e-3])
def test_distance_has_a_unit_gradient_in_float32(n, angle):
    x, y = (t.float() for t in pairs(n, [angle, 0], 20))
    (gradient,) = torch.autograd.grad(mn.SO(n).dist(x, y.requires_grad_()).sum(), y)
    lengths = mn.SO(n).norm(y, mn.SO(n).riemannian_gradient(y, gradient))
    torch.testing.assert_close(lengths, torch.ones(20), atol=5e-3, rtol=0)


@pytest.mark.parametrize("n", [3, 4])
@pytest.mark.parametrize("angle", [0, 1, 3])
def test_derivatives_at_tied_angles(n, angle):
    m, x = mn.SO(n), torch.eye(n, dtype=DOUBLE)
    c = m.to_coords(x, generator(n, [angle, angle])).requires_grad_()

    def there_and_back(c):
        return m.to_coords(x, m.log(x, m.exp(x, m.from_coords(x, c))))

    def cost(c):
        return m.dist2(x, m.exp(x, m.from_coords(x, c)))

    eye = torch.eye(m.dim, dtype=DOUBLE)
    torch.testing.assert_close(torch.func.jacfwd(there_and_back)(c), eye)
    torch.testing.assert_close(torch.func.jacrev(there_and_back)(c), eye)
    torch.testing.assert_close(torch.func.hessian(cost)(c), 2 * eye)
    assert torch.func.hessian(there_and_back)(c).abs().max() < 1e-6


@given(st.sampled_from([2, 3, 4, 7, 24]), st.floats(-8, 3))
def test_exp_is_the_matrix_exponential(n, decades):
    m = mn.SO(n)
    x = m.random(dtype=DOUBLE)
    v = 10**decades * m.to_tangent(x, torch.randn_like(x))
    expected = x @ torch.from_numpy(scipy.linalg.expm((x.T @ v).numpy()))
    torch.testing.assert_close(m.exp(x, v), expected, atol=1e-13 * (1 + 10**decades), rtol=0)


@pytest.mark.parametrize("n", [2, 3, 4])
def test_project_is_the_nearest_rotation(n):
    a = torch.randn(50, n, n, dtype=DOUBLE)
    torch.testing.assert_close(mn.SO(n).project(a), roma.special_procrustes(a))
    zero = torch.zeros(n, n, requires_grad=True)
    point = mn.SO(n).project(zero)
    assert mn.SO(n).contains(point)
    assert torch.autograd.grad(point[0, 1], zero)[0].isfinite().all()


@pytest.mark.parametrize("n", [2, 3, 4])
def test_a_reflection_is_refused(n):
    points = mn.SO(n).random(3)
    points[1, 0] *= -1
    with pytest.raises(ValueError, match=r"points\[1\] is not a point of SO"):
        mn.stats.karcher_mean(mn.SO(n), points)


@pytest.mark.parametrize("n", [2, 3, 4])
def test_random_is_haar(n):
    ours = mn.SO(n).random(3000, dtype=DOUBLE).numpy()
    theirs = scipy.stats.special_ortho_group.rvs(n, 3000, random_state=0)
    for statistic in (lambda r: r.trace(0, 1, 2), lambda r: r[:, 0, 1]):
        assert scipy.stats.ks_2samp(statistic(ours), statistic(theirs)).pvalue > 1e-3


@dtypes
def test_cdist_keeps_small_and_large_angles(dtype):
    m = mn.SO(3)
    x = torch.cat([torch.cat(pairs(3, [t], 30)) for t in (1e-5, 0.3, PI)])
    expected = m.dist(x[:, None], x).to(dtype)
    torch.testing.assert_close(m.cdist(x.to(dtype)), expected, atol=ACCURACY[dtype], rtol=0)
