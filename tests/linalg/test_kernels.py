"""The primitives against float64 torch, through the kernels and through the references."""

import math

import mpmath
import pytest
import roma
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from manifoldnet import linalg
from manifoldnet.linalg.arcs import (
    arc_end,
    arc_tangent,
    arc_transport,
    rejection,
    squared_arc,
    unit,
)
from manifoldnet.linalg.factor import right_singular
from manifoldnet.linalg.frames import coefficients, squared_gaps
from manifoldnet.linalg.spectral import slopes
from manifoldnet.manifolds.rotations import quaternions
from manifoldnet.manifolds.rotations.six_numbers import triad


@pytest.fixture(params=[torch.float32, torch.float64], ids=str)
def dtype(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["kernel", "reference"], autouse=True)
def path(request):
    with linalg.use_kernels(request.param):
        yield


def close(actual, expected, ulps):
    tolerance = ulps * torch.finfo(actual.dtype).eps
    torch.testing.assert_close(
        actual, expected.to(actual.dtype).expand_as(actual), atol=tolerance, rtol=tolerance
    )


def orthonormal(q, ulps):
    wide = linalg.widen(q)
    close((wide.mH @ wide).to(q.dtype), torch.eye(q.shape[-1], device=q.device), ulps)


def awkward(n, p, dtype, device):
    """Random matrices, then zero, tied, nearly tied, rank-deficient and graded ones."""
    a = torch.randn(19, n, p, dtype=dtype)
    frames = torch.linalg.qr(a).Q
    a[0], a[1], a[2] = 0, 1, torch.eye(n, p)
    a[3], a[4] = frames[3], frames[4] + 1e-4 * a[4]
    a[5, :, 0] = 0
    a[6, 0] = 0
    a[7] = a[7, :, :1] @ a[7, :1]
    a[8] *= torch.logspace(0, -6, p)
    a[9] = -torch.eye(n, p).flip(0)
    return a.to(device) / p**0.5


@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 1),
        (3, 3, 3),
        (5, 300, 5),
        (70, 5, 5),
        (10, 10, 17),
        (9, 4, 1),
        (20, 40, 33),
        (2, 2, 2),
        (3, 1, 1),
        (1, 3, 1),
        (1, 1300, 1),
        (21, 1, 1),
    ],
)
def test_products(sizes, dtype, device):
    rows, depth, columns = sizes
    a, c = torch.randn(2, 7, rows, depth, dtype=dtype, device=device) / depth**0.5
    b, d = torch.randn(2, 7, depth, columns, dtype=dtype, device=device)
    close(linalg.matmul(a, b), a.double() @ b.double(), 16)
    a, d = a.mT.contiguous().mT, d[0].mT.contiguous().mT
    close(linalg.matmul(a, b, c, d), a.double() @ b.double() + c.double() @ d.double(), 24)


@given(st.data())
def test_products_broadcast_over_any_strides(data):
    batch = data.draw(st.lists(st.integers(0, 3), max_size=4))
    rows, depth, columns = (data.draw(st.integers(1, 11)) for _ in range(3))

    def operand(*own):
        shape = [n if data.draw(st.booleans()) else 1 for n in batch] + list(own)
        order = data.draw(st.permutations(range(len(shape))))
        stored = torch.randn([2 * shape[axis] for axis in order], dtype=torch.float64)
        stored = stored[(slice(1, None, 2),) * len(shape)]
        return stored.permute([order.index(axis) for axis in range(len(shape))])

    a, b = operand(rows, depth), operand(depth, columns)
    torch.testing.assert_close(linalg.matmul(a, b), a @ b)


def test_mismatched_factors_raise_instead_of_reading_past_the_end(device):
    a = torch.ones(4, 3, device=device)
    for b in (a, a.mT.double()):
        with pytest.raises(RuntimeError):
            linalg.matmul(a, b)


def test_a_long_sum_keeps_its_digits(device):
    frame = torch.linalg.qr(torch.rand(32256, 10, dtype=torch.float64)).Q.float().to(device)
    close(linalg.gram(frame), torch.eye(10, device=device), 16)


@pytest.mark.parametrize(
    "shape", [(1, 1), (2, 2), (3, 3), (5, 5), (10, 10), (33, 33), (7, 3), (300, 5)]
)
@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_svd(shape, scale, dtype, device):
    a = awkward(*shape, dtype, device)
    u, s, v = linalg.svd(a * scale)
    ulps = 16 + 8 * shape[1]
    orthonormal(u, ulps)
    orthonormal(v, ulps)
    size = torch.linalg.svdvals(a.double().cpu()).to(device)
    norm = size[:, :1].clamp_min(1)
    close(s / scale / norm.to(dtype), size / norm, ulps)
    close((u * (s / scale)[:, None]) @ v.mT / norm[..., None].to(dtype), a / norm[..., None], ulps)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (9, 2), (11, 11)])
@pytest.mark.parametrize("kind", [torch.complex64, torch.complex128], ids=str)
def test_complex_svd(shape, kind, device):
    a = awkward(*shape, kind, device)
    for laid_out in (a, 1j * a.mT.contiguous().mH):
        u, s, v = linalg.svd(laid_out)
        orthonormal(u, 50)
        orthonormal(v, 50)
        close((u * s[:, None]) @ v.mH, laid_out, 100)
        close(s, torch.linalg.svdvals(linalg.widen(a).cpu()).to(device), 50)


@pytest.mark.parametrize("kind", [torch.float64, torch.complex128], ids=str)
def test_singular_values_near_the_smallest_double(kind):
    a = torch.randn(2, 13, 13, dtype=kind)
    close(linalg.svdvals(a * 1e-305) / 1e-305, torch.linalg.svdvals(a), 100)


@pytest.mark.parametrize("p", [13, 20, 48])
def test_few_and_many_wide_matrices_get_the_same_values(p, dtype):
    a = awkward(p, p, dtype, "cpu")
    a[-1, 2, 3] = torch.inf
    expected = torch.linalg.svdvals(a[:-1].double())
    for batch in (a, a.repeat(2, 1, 1)):
        for values in (linalg.svdvals(batch), right_singular(batch)[0], linalg.svd(batch).s):
            close(values[: len(a) - 1], expected, 16 + 4 * p)
            assert values[-1].isnan().all()
    assert all(factor[-1].isnan().all() for factor in linalg.svd(a))


@pytest.mark.cuda
@pytest.mark.parametrize("p", [2, 5, 10, 20, 40])
@pytest.mark.parametrize("kind", [torch.float32, torch.complex64], ids=str)
def test_svd_at_ties_where_threads_could_disagree_on_a_rotation(p, kind):
    a = torch.linalg.qr(torch.randn(500, p, p, dtype=kind)).Q.contiguous().cuda()
    for laid_out in (a, a.mT):
        u, s, v = linalg.svd(laid_out)
        orthonormal(v, 16 + 4 * p)
        close((u * s[:, None]) @ v.mH, laid_out, 16 + 4 * p)


@pytest.mark.parametrize("p", [2, 3, 6])
def test_partial_and_proper_svd(p, dtype, device):
    a = awkward(p, p, dtype, device)
    expected = torch.linalg.svdvals(a.double().cpu()).to(device)
    close(linalg.svdvals(a.mT), expected, 32)
    values, v = right_singular(a)
    close((a @ v).norm(dim=-2), expected, 32)
    close(values, expected, 32)
    u, s, v = linalg.svd(a, proper=True)
    close(torch.linalg.det((u @ v.mT).cpu()), torch.ones(()), 64)
    close((u * s[:, None]) @ v.mT, a, 64)


def test_eigh_tells_opposite_eigenvalues_apart(dtype, device):
    a = torch.tensor([[0, 2, 0], [2, 0, 0], [0, 0, -1]], dtype=dtype, device=device)
    values, vectors = linalg.eigh(a)
    close(values, torch.tensor([2, -1, -2], device=device), 16)
    close(vectors * values @ vectors.mT, a, 32)


@pytest.mark.parametrize("p", [1, 3, 5, 20, 37, 66])
def test_cholesky(p, dtype, device):
    root = torch.randn(11, 3 * p, p, dtype=dtype, device=device)
    a = root.mT @ root / (3 * p) + torch.eye(p, device=device)
    a[1, -1, -1], a[2] = -1, 0
    lower, inverse = linalg.cholesky(a)
    assert lower[1:3].isnan().all() and inverse[1:3].isnan().all()
    close(lower[3:], torch.linalg.cholesky(a[3:].double()), 16)
    close(inverse[3:], torch.linalg.inv(lower[3:].double()), 16)


@pytest.mark.parametrize("n", [2, 3, 8, 131, 5000])
def test_arcs(n, dtype, device):
    x, u = torch.linalg.qr(torch.randn(6, n, 2, dtype=torch.float64)).Q.to(device).unbind(-1)
    angle = x.new_tensor([0, 1e-5, 0.3, 1.6, 3, torch.pi])[:, None]
    y = (x * angle.cos() + u * angle.sin()).to(dtype)
    x, y[-1] = x.to(dtype), -x[-1]
    close(squared_arc(x, y).sqrt(), angle[:, 0], 8)
    weight = torch.arange(1, 7, dtype=dtype, device=device)[:, None]
    tangent = arc_tangent(x, y, weight) / weight
    close(tangent[:-1], (u * angle)[:-1], 64)
    close(tangent.norm(dim=-1), angle[:, 0], 16)
    close((tangent * x).sum(-1), angle[0], 16)
    close(arc_end(x, (u * angle).to(dtype)), y, 16)
    close(arc_end(x, 40 * u.to(dtype)), x.double() * math.cos(40) + u * math.sin(40), 128)
    close(rejection(x, y), u * angle.sin(), 8)
    carried = arc_transport(x, y, u.to(dtype))
    close(carried[:-1], (u * angle.cos() - x * angle.sin())[:-1], 64)
    close(arc_transport(x, y, tangent)[-1], -tangent[-1], 32)


@pytest.mark.parametrize("shape", [(3000, 1), (1500, 3), (40, 67), (2, 30_000), (900, 3, 3)])
def test_inner_products_and_symmetric_parts_of_many_items(shape, dtype, device):
    a, b = torch.rand(2, *shape, dtype=dtype, device=device)
    axes = tuple(range(1, len(shape)))
    close(linalg.dot(a, b, len(axes)), (a.double() * b).sum(axes), 8)
    close(linalg.dot(a[0], b, len(axes)), (a[0].double() * b).sum(axes), 8)
    if len(shape) == 3:
        assert torch.equal(linalg.sym(a.mT), (a + a.mT) / 2)
        assert torch.equal(linalg.skew(a), (a - a.mT) / 2)


@pytest.mark.parametrize("n", [2, 19, 1500])
def test_unit_vectors_at_any_scale(n, dtype, device):
    a = torch.randn(n, dtype=torch.float64, device=device)
    extreme = torch.finfo(dtype).max ** 0.9
    out = unit((a * a.new_tensor([[0], [1 / extreme], [1], [extreme]])).to(dtype))
    close(out[0], torch.eye(n, device=device)[0], 0)
    close(out[1:], a / a.norm(), 4)


@pytest.mark.parametrize("shape", [(2, 1), (50, 1), (11, 3), (300, 10)])
def test_subspace_steps(shape, dtype, device):
    (x, y), p = torch.randn(2, 5, *shape, dtype=dtype, device=device) / shape[0], shape[1]
    u, v = torch.randn(2, 5, p, p, dtype=dtype, device=device) / p**0.5
    angles = torch.linspace(0, torch.pi / 2, 5 * p, dtype=torch.float64, device=device).reshape(
        5, 1, p
    )
    cosines, sincs, weight = angles.cos(), (angles / torch.pi).sinc(), angles[..., :1]
    wide_u, wide_v = u.double(), v.double()
    log = coefficients(u, cosines.to(dtype), v, weight.to(dtype), True)
    close(log[0], weight * wide_v / sincs @ wide_u.mT, 32)
    close(log[1], -weight * wide_u * cosines / sincs @ wide_u.mT, 32)
    exp = coefficients(u, angles.square().to(dtype), v, None, False)
    close(exp[0], wide_v * cosines @ wide_u.mT, 32)
    close(exp[1], wide_u * sincs @ wide_u.mT, 32)
    chords = (x.double() @ wide_u + y.double() @ wide_v.mT).norm(dim=-2, keepdim=True)
    close(squared_gaps(x, u, y, v.mT, None), chords.square().sum((-2, -1)), 16)
    arcs = 2 * torch.atan2(chords, (chords**2 + 4 * cosines).sqrt())
    close(squared_gaps(x, u, y, v.mT, cosines.to(dtype)), arcs.square().sum((-2, -1)), 16)


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("exp", mpmath.exp),
        ("log", mpmath.log),
        ("cos_sqrt", lambda t: mpmath.cos(t**0.5)),
        ("sinc_sqrt", lambda t: mpmath.sinc(t**0.5)),
    ],
)
def test_slopes(name, exact, dtype, device):
    values = torch.tensor([3, 1.00001, 1.000001, 1, 1.1e-3, 0.9e-3, 1e-9], dtype=dtype)
    with mpmath.workdps(60):
        points = [mpmath.mpf(t) for t in values.tolist()]
        nudged = [t + mpmath.mpf(10) ** -40 for t in points]
        expected = [[float((exact(a) - exact(b)) / (a - b)) for a in points] for b in nudged]
    tolerance = max(1e-10, torch.finfo(dtype).eps)
    ours = slopes(values.to(device), name)
    torch.testing.assert_close(ours, ours.new_tensor(expected), rtol=tolerance, atol=tolerance)


def test_rotations(dtype, device):
    angles = torch.tensor([0, 1e-6, 1, 2.5, 3, 3.1, 3.14, 3.141], dtype=torch.float64).repeat(4)
    vectors = unit(torch.randn(32, 3, dtype=torch.float64)) * angles[:, None]
    turns, bases = Rotation.from_rotvec(vectors.numpy()), Rotation.random(32, rng=0)
    r, x, y, q, vectors, angles = (
        torch.as_tensor(a).to(device, dtype)
        for a in (
            turns.as_matrix(),
            bases.as_matrix(),
            (bases * turns).as_matrix(),
            turns.as_quat(),
            vectors,
            angles,
        )
    )
    close(quaternions.vector_to_matrix(vectors), r, 16)
    close(quaternions.matrix_to_vector(r), vectors, 16)
    for real_last, ordered in [(True, q), (False, q.roll(1, -1))]:
        close(quaternions.quaternion_to_matrix(7 * ordered, real_last), r, 16)
        close(quaternions.matrix_to_quaternion(r, real_last), ordered, 16)
    v = torch.linalg.cross(x, vectors[:, None].expand_as(x))
    close(quaternions.squared_turn(x, y).sqrt(), angles, 16)
    close(quaternions.turned(x, v), y, 32)
    close(quaternions.turn_tangent(x, y, None), v, 32)
    close(quaternions.turn_tangent(x, y, angles[:, None, None]), angles[:, None, None] * v, 64)


def test_triads(dtype, device):
    pair = (torch.eye(2, 3) + 0.3 * torch.randn(9, 2, 3)).to(device, dtype).requires_grad_()
    grad = torch.randn(9, 3, 3, dtype=dtype, device=device)
    ours, expected = triad(pair), roma.special_gramschmidt(pair.mT)
    close(ours, expected, 32)
    close(*(torch.autograd.grad(r, pair, grad)[0] for r in (ours, expected)), 256)
    orthonormal(triad(torch.stack([0 * grad[0, :2], grad[0, :1].expand(2, 3)])), 8)


def unit_rows(a):
    return (a / a.norm(dim=-1, keepdim=True))[..., :2, :].unbind(-2)


PRIMITIVES = {
    "svd": linalg.svd,
    "unit": lambda a: (unit(a)[..., 1, 1],),
    "svdvals": lambda a: (linalg.svdvals(a),),
    "eigh": linalg.eigh,
    "qr": lambda a: (linalg.qr(a)[0][..., -1, -1], linalg.qr(a)[1][..., -1, -1]),
    "cholesky": linalg.cholesky,
    "gram": lambda a: (linalg.gram(a)[..., 1, :],),
    "arcs": lambda a: (squared_arc(*unit_rows(a)), arc_tangent(*unit_rows(a))),
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_items_do_not_affect_each_other(name, device):
    f = PRIMITIVES[name]
    a = linalg.gram(torch.randn(40, 9, 3, device=device))
    clean = f(a)
    a[1, 1, 1], a[2, 1, 1] = torch.nan, torch.inf
    for spoilt, expected, empty in zip(f(a), clean, f(a[:0]), strict=True):
        assert not spoilt[1:3].isfinite().any()
        torch.testing.assert_close(spoilt[3:], expected[3:], atol=0, rtol=0)
        assert empty.shape == expected[:0].shape


@pytest.mark.parametrize("name", PRIMITIVES)
def test_vmap_and_odd_strides(name, device):
    f = PRIMITIVES[name]
    a = linalg.gram(torch.randn(4, 6, 5, 9, 3, device=device))[::2, ::2, 1:].mT
    for mapped, expected in zip(
        torch.vmap(f, in_dims=1, out_dims=1)(a), f(a.contiguous()), strict=True
    ):
        torch.testing.assert_close(mapped, expected)
