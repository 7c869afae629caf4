"""Functions of Hermitian matrices, and the kernels for wide matrices that they run on."""

import functools

import mpmath
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

from manifoldnet import linalg
from manifoldnet.linalg.factor import is_above, precise_eigh, right_singular
from manifoldnet.linalg.spectral import compose, weigh_in_basis

FUNCTIONS = {
    "logm": (linalg.logm, torch.log),
    "floored logm": (functools.partial(linalg.logm, min=0.4), lambda t: t.clamp_min(0.4).log()),
    "expm": (linalg.expm, torch.exp),
    "sqrtm": (linalg.sqrtm, torch.sqrt),
    "invsqrtm": (linalg.invsqrtm, torch.rsqrt),
    "powm": (functools.partial(linalg.powm, p=2), torch.square),
    "clamp": (functools.partial(linalg.clamp_eigenvalues, min=0.4), lambda t: t.clamp_min(0.4)),
}


@pytest.fixture(params=[torch.float32, torch.float64], ids=str)
def dtype(request):
    return request.param


def turned(values, dtype=torch.float64):
    """A function that gives the matrices with f(values) as spectrum, all in one random basis."""
    values = torch.as_tensor(values, dtype=torch.float64)
    q = torch.linalg.qr(torch.randn(*values.shape, values.shape[-1], dtype=dtype)).Q
    return lambda f=torch.clone: q * f(values).unsqueeze(-2) @ q.mH


def error(ours, exact):
    """In units of the rounding of `ours`, relative to the largest entry."""
    gap = (ours.cpu() - exact).abs().max() / exact.abs().max().double().clamp_min(1e-300)
    return gap / torch.finfo(ours.dtype).eps


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("copies", "kind"), [(1, torch.complex128), (3, torch.float64)], ids=str)
def test_values_and_two_derivatives_at_ties(name, copies, kind):
    ours, f = FUNCTIONS[name]
    matrices = turned([[0.7, 0.7 + 1e-9, 0.2, 0.2] * copies, [0.5] * 4 * copies], kind)
    noise = torch.randn_like(matrices())
    x = (matrices() + noise - noise.mH).requires_grad_()
    assert error(ours(x), matrices(f)) < 100
    assert gradcheck(ours, x, check_forward_ad=True, atol=1e-7, rtol=1e-6, fast_mode=True)
    assert gradgradcheck(ours, x, check_fwd_over_rev=True, atol=1e-6, fast_mode=True)


def test_transforms_the_compiler_and_the_references_give_the_same_gradient(device):
    def loss(x):
        return sum([FUNCTIONS[name][0](x).sin().sum() for name in ("logm", "sqrtm", "clamp")])

    x = turned([[0.7, 0.2] * 5, [0.5] * 10])().to(device).requires_grad_()
    (expected,) = torch.autograd.grad(loss(x), x)
    torch.testing.assert_close(torch.vmap(torch.func.grad(loss))(x), expected)
    for run in (torch.compile(loss, fullgraph=True, backend="aot_eager"), loss):
        with linalg.use_kernels(run is not loss):
            torch.testing.assert_close(torch.autograd.grad(run(x), x)[0], expected)


@pytest.mark.parametrize("n", [3, 22, 70])
@pytest.mark.parametrize("condition", [2, 7])
def test_single_precision_loses_nothing_to_the_condition_number(n, condition, device):
    x = linalg.sym(turned(1e-10 * torch.logspace(0, -condition, n))()).float()
    values, vectors = torch.linalg.eigh(x.double())
    direction = linalg.sym(torch.randn(n, n))
    rises, gaps = (t[:, None] - t for t in (values.log(), values))
    slopes = torch.where(gaps == 0, 1 / values, rises / gaps)
    slope = vectors @ (slopes * (vectors.mT @ direction.double() @ vectors)) @ vectors.mT
    ours, pull_back = torch.func.vjp(linalg.logm, x.to(device))
    assert error(ours, vectors * values.log() @ vectors.mT) < 40
    assert error(pull_back(direction.to(device))[0], slope) < 100


def test_channels_in_tiny_units_keep_their_digits(dtype):
    units = torch.logspace(0, -8, 10, dtype=torch.float64)[torch.randperm(10)]
    x = linalg.sym(turned(torch.linspace(1, 9, 10))() * units * units[:, None]).to(dtype)
    with mpmath.workdps(50):
        values, vectors = mpmath.eigsy(mpmath.matrix(x.tolist()))
        exact = vectors * mpmath.diag([mpmath.log(t) for t in values]) * vectors.T
    exact = torch.tensor(exact.apply(float).tolist(), dtype=torch.float64)
    assert error(linalg.logm(x), exact) < 100


def test_singular_matrices_have_roots_and_indefinite_ones_do_not(dtype):
    matrices = turned([[3.0, 1] + [0] * 10] * 20)
    x = torch.cat([matrices(), torch.zeros(1, 12, 12)]).to(dtype).requires_grad_()
    root = linalg.sqrtm(x)
    assert error(root @ root, x) < 100
    assert torch.autograd.grad(root.sum(), x)[0].isfinite().all()
    assert linalg.sqrtm(x - 1e-3 * torch.eye(12)).isnan().all()


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("n", [2, 11])
def test_a_bad_matrix_spoils_only_itself(name, n):
    f, x = FUNCTIONS[name][0], turned(torch.rand(5, n) + torch.arange(5)[:, None] / 8)().float()
    expected = f(x)
    x[0, 0, 1], x[3, 0, 0] = torch.nan, torch.inf
    assert f(x)[[0, 3]].isnan().all() and torch.equal(f(x)[[1, 2, 4]], expected[[1, 2, 4]])
    assert f(x[:0]).shape == (0, n, n)
    with pytest.raises(ValueError, match="square"):
        f(x[..., 1:])
    with pytest.raises(TypeError, match="float"):
        f(x.long())


@pytest.mark.parametrize("n", [1, 6, 35])
@pytest.mark.parametrize("kernels", [True, False])
def test_a_floor_under_all_eigenvalues_is_recognised(n, kernels, dtype):
    least = torch.tensor([[-1], [0.4999], [0.5001], [2], [torch.inf]])
    x = turned(least + torch.arange(n))().to(dtype)
    with linalg.use_kernels(kernels):
        assert is_above(x, 0.5).tolist() == [False, False, True, True, False]


def hard_matrices(n):
    """Zero, rank one, tied, nearly tied, indefinite, tridiagonal, block-diagonal and graded."""
    steps, noise = torch.arange(n, dtype=torch.float64), linalg.sym(torch.randn(n, n).double())
    links = torch.ones(n - 1, dtype=torch.float64)
    chain, units = links.diag(1) + links.diag(-1), 10 ** (-30 * steps / n)
    spectra = torch.stack([steps % 2, 1 + 1e-13 * steps, (-1) ** steps, units])
    return torch.stack([
        0 * noise, 0 * noise + 1, steps.diag(), noise, chain, chain + (steps - n // 2).abs().diag(),
        noise * (steps % 3 == steps[:, None] % 3), noise * units * units[:, None],
        torch.eye(n) + 1e-20 * noise, *linalg.sym(turned(spectra)()),
    ])  # fmt: skip


@settings(max_examples=12)
@given(n=st.integers(1, 70), scale=st.sampled_from([-0.8, 0, 0.8]), single=st.booleans())
def test_eigenpairs_of_hard_matrices_at_any_scale(n, scale, single):
    a = hard_matrices(n).to(torch.float32 if single else torch.float64)
    unit = torch.finfo(a.dtype).max ** scale
    values, vectors = precise_eigh(a.mT * unit)
    for matrix, w, v in zip(a.double(), values / unit, vectors, strict=True):
        assert error(w, torch.linalg.eigvalsh(matrix).flip(0)) < 20 + n
        assert error(v.mT @ v, torch.eye(n)) < 20 + n
        assert error(compose(w, v), matrix) < 20 + 8 * n


@pytest.mark.parametrize("n", [16, 29, 67])
def test_the_wide_svd_of_hard_matrices(n, dtype):
    a = (hard_matrices(n) @ torch.linalg.qr(torch.randn(n, n).double()).Q).to(dtype)
    exact = torch.linalg.svdvals(a.double())
    with torch.autocast("cpu"):
        u, s, v = linalg.svd(a)
    for values in (s, right_singular(a).values, linalg.svdvals(a)):
        assert max(map(error, values, exact)) < 20 + n
    assert max(map(error, u * s[:, None] @ v.mT, a)) < 20 + 2 * n
    assert error(torch.cat([u.mT @ u, v.mT @ v]), torch.eye(n)) < 20 + 2 * n
    assert max(error(linalg.svd(a[k]).s, exact[k]) for k in (1, 3)) < 20 + n


@settings(max_examples=12)
@given(n=st.integers(9, 40), hermitian=st.booleans(), single=st.booleans())
def test_products_in_a_basis_broadcast_over_any_strides(n, hermitian, single):
    dtype = torch.float32 if single else torch.float64
    v, a = torch.randn(3, n, n, dtype=dtype).mT, torch.randn(2, 1, n, 2 * n, dtype=dtype)[..., ::2]
    weights = linalg.sym(torch.rand(n, n, dtype=dtype)) if hermitian else a[0, 0].abs()
    wide = v.double()
    exact = wide @ (weights * (wide.mT @ a.double() @ wide)) @ wide.mT
    ours = weigh_in_basis(v, weights, a, hermitian)
    assert error(ours, linalg.sym(exact) if hermitian else exact) < 20
    assert error(compose(a[..., 0], v), wide * a[..., None, :, 0] @ wide.mT) < 20
