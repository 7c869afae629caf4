"""The public factorisations: their derivatives, and their values in any units."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from manifoldnet import linalg


def outer(u, v):
    """One matrix for each pair of columns, free of the phase that the pair shares."""
    return u.unsqueeze(-2) * v.conj().unsqueeze(-3)


def singular(a, **options):
    u, s, v = linalg.svd(a, **options)
    return s, outer(u, v), outer(u, u)


def spectral(a):
    values, vectors = linalg.eigh(a)
    return values, outer(vectors, vectors)


CASES = [
    *[(f, s) for f in (singular, linalg.svdvals, linalg.qr) for s in [(3, 3), (2, 4, 2), (2, 3)]],
    (spectral, (2, 3, 3)),
    (lambda a: linalg.cholesky(a @ a.mH + torch.eye(3)), (3, 3)),
    (lambda a: linalg.polar(a, linalg.svd(a)), (4, 2)),
    (lambda a: linalg.sylvester(a @ a.mH, linalg.eigh(a @ a.mH), a), (2, 2)),
]


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize(("f", "shape"), CASES)
def test_two_derivatives_match_finite_differences(f, shape, dtype):
    a = torch.randn(shape, dtype=dtype, requires_grad=True)
    assert gradcheck(f, a, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(f, a, check_fwd_over_rev=True, fast_mode=True)


def test_a_negative_singular_value_has_its_derivative():
    a = (torch.diag(torch.tensor([3.0, 2, -1])) + 0.1 * torch.randn(3, 3)).double()
    assert linalg.svd(a, proper=True).s[-1] < 0
    assert gradcheck(lambda a: singular(a, proper=True), a.requires_grad_(), fast_mode=True)


def test_what_is_smooth_at_a_tie_has_its_gradient():
    def smooth(a):
        (u, s, v), (values, vectors) = linalg.svd(a), linalg.eigh(a)
        return u @ v.mT, s.log().sum(), values.exp().sum(), vectors[:, :2] @ vectors[:, :2].mT

    q = torch.linalg.qr(torch.randn(3, 3).double()).Q
    assert gradcheck(smooth, (q * q.new_tensor([2, 2, 1]) @ q.mT).requires_grad_())


def test_transforms_and_the_compiler_give_the_same_gradient():
    def loss(a):
        return linalg.svdvals(a)[0] + linalg.eigh(a).values[0] + linalg.qr(a)[1][0, 0].abs()

    def truth(a):
        top = torch.linalg.eigvalsh((a + a.mT) / 2)[-1]
        return torch.linalg.matrix_norm(a, 2) + top + a[:, 0].norm()

    a = torch.randn(2, 3, 3).double()
    ours, expected = (torch.vmap(torch.func.grad(f))(a) for f in (loss, truth))
    torch.testing.assert_close(ours, expected)
    first = a[0].requires_grad_()
    torch.compile(loss, fullgraph=True, backend="aot_eager")(first).backward()
    torch.testing.assert_close(first.grad, expected[0])


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_values_follow_the_unit_and_their_gradients_do_not(unit):
    a = torch.randn(4, 4).double()
    a = a + a.mT
    for ours, truth in [
        (lambda a: linalg.eigh(a).values, lambda a: torch.linalg.eigvalsh(a).flip(-1)),
        (linalg.svdvals, torch.linalg.svdvals),
        (lambda a: linalg.qr(a)[1].diag().abs(), lambda a: torch.linalg.qr(a).R.diag().abs()),
    ]:
        scaled, plain = (unit * a).float().requires_grad_(), a.clone().requires_grad_()
        got, expected = ours(scaled), truth(plain)
        got[1].backward(), expected[1].backward()
        torch.testing.assert_close(got.double() / unit, expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(scaled.grad.double(), plain.grad, atol=1e-4, rtol=0)
