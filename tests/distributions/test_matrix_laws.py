import math

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special

import manifoldnet as mn
from manifoldnet.distributions import Bingham, MatrixBingham, MatrixFisher
from manifoldnet.distributions.bessel import log_area
from manifoldnet.distributions.contour import Contour


def random_matrix(n, scale=1.0):
    return scale * torch.randn(n, n, dtype=torch.float64)


@given(st.integers(2, 300), st.floats(0.01, 0.99), st.floats(-3, 7))
def test_the_bingham_constant_matches_kummers_function(n, share, exponent):
    low, gap = max(1, int(share * n)), 10**exponent
    gaps = torch.tensor([0] * (n - low) + [gap] * low, dtype=torch.float64)
    true = log_area(n) + float(mpmath.log(mpmath.hyp1f1(low / 2, n / 2, -gap)))
    assert Contour(gaps).log_integral.item() == pytest.approx(true, abs=1e-10)
    assert Contour(gaps, torch.float32).log_integral.item() == pytest.approx(true, abs=1e-6)


@pytest.mark.parametrize("s", [(0, 0, 0), (3, 2, 1), (5, 4, -3), (9, 9, -9), (4e3, 10, 0.1)])
def test_the_fisher_constant_matches_its_bessel_integral(s):
    def integrand(u):
        inner = special.i0e((s[0] - s[1]) * (1 - u) / 2) * special.i0e((s[0] + s[1]) * (1 + u) / 2)
        return 0.5 * inner * math.exp((s[1] + s[2]) * (u - 1))

    peak = -math.log(8 * math.pi**2 * integrate.quad(integrand, -1, 1, epsabs=0, epsrel=1e-11)[0])
    u, v = mn.SO(3).random(2, dtype=torch.float64)
    law = MatrixFisher(u * torch.tensor(s, dtype=torch.float64) @ v.mT)
    assert law.log_prob(u @ v.mT).item() == pytest.approx(peak, abs=1e-9)


@pytest.mark.parametrize("law", [Bingham, MatrixFisher])
@pytest.mark.parametrize("diagonal", [(0, 0, 0), (2, 2, 2), (3, 1, 1), (2, 2, -2), (4, 2, 1)])
def test_two_derivatives_hold_at_ties(law, diagonal):
    matrix = torch.tensor(diagonal, dtype=torch.float64).diag().requires_grad_()
    x = law(matrix).manifold.random(dtype=torch.float64)
    options = {"fast_mode": True}
    assert torch.autograd.gradcheck(lambda a: law(a).log_prob(x), matrix, **options)
    assert torch.autograd.gradgradcheck(lambda a: law(a).log_prob(x), matrix, **options)


def test_single_precision_holds_at_high_concentration(device):
    kappa, angle = 1e6, 2e-3
    mode = mn.SO(3).random(dtype=torch.float64)
    x = mn.SO(3).exp(mode, mn.SO(3).from_coords(mode, torch.tensor([angle, 0, 0]).double()))
    scale = torch.tensor(kappa, device=device, requires_grad=True)
    value = MatrixFisher(scale * mode.float().to(device)).log_prob(x.float().to(device))
    assert value.item() == pytest.approx(1.5 * math.log(kappa / math.pi) - 4, abs=2e-3)

    matrix = (kappa * torch.eye(3, device=device)).requires_grad_()
    MatrixFisher(matrix).log_prob(torch.eye(3, device=device)).backward()
    assert matrix.grad.trace().item() == pytest.approx(1.5 / kappa, rel=1e-4)


@pytest.mark.parametrize(("n", "scale"), [(2, 3), (3, 0), (4, 2), (12, 3), (3, 1e5)])
def test_bingham_samples_have_the_scatter_of_the_law(n, scale, device):
    law = Bingham(random_matrix(n, scale).float().to(device))
    values, vectors = torch.linalg.eigh(Bingham(law.matrix.double()).scatter)
    white = law.sample((30000,)).double() @ vectors / values.sqrt()
    assert (white.mT @ white / 30000 - torch.eye(n, device=device)).abs().max() < 0.04


@pytest.mark.parametrize("n", [2, 3])
def test_fisher_samples_have_the_mean_of_the_law(n, device):
    law = MatrixFisher(random_matrix(n, 2).to(device))
    assert (law.sample((30000,)).mean(0) - law.mean).abs().max() < 0.015


@pytest.mark.parametrize(
    ("law", "n"), [(Bingham, 3), (Bingham, 9), (MatrixFisher, 2), (MatrixFisher, 3)]
)
@pytest.mark.parametrize("scale", [0.1, 3, 1e4])
def test_a_fit_is_stationary_and_as_likely_as_the_truth(law, n, scale):
    truth = law(random_matrix(n, scale))
    x, weights = truth.sample((300,)), torch.rand(300, dtype=torch.float64)
    matrix = law.fit(x, weights).matrix.requires_grad_()
    likelihood = weights @ law(matrix).log_prob(x)
    assert likelihood > weights @ truth.log_prob(x)
    assert torch.autograd.grad(likelihood, matrix)[0].abs().max() < 1e-6 / max(scale, 1)


def chain_laws(scale):
    return [MatrixFisher(random_matrix(4, scale)), MatrixBingham(random_matrix(5, scale), 2)]


def statistic(law, x):
    return x if isinstance(law, MatrixFisher) else x @ x.mT


@pytest.mark.parametrize("which", [0, 1])
def test_chains_and_approximate_constants_match_reweighted_uniform_points(which):
    law = chain_laws(1.2)[which]
    uniform = law.manifold.random(100000, dtype=torch.float64)
    weights = (statistic(law, uniform) * law.matrix).sum((1, 2)).softmax(0)
    true = torch.tensordot(weights, statistic(law, uniform), 1)
    assert (statistic(law, law.sample((4000,))).mean(0) - true).abs().max() < 0.04
    flat = chain_laws(0)[which].log_prob(uniform[0])
    volume = [16 * math.pi**4, 4 * math.pi**3 / 3][which]
    assert flat.item() == pytest.approx(-math.log(volume))
    assert abs(law.log_prob(uniform).exp().mean().log() - flat) < 0.2


@pytest.mark.parametrize("which", [0, 1])
def test_concentrated_chains_are_normal_around_the_mode(which, device):
    law = chain_laws(1e5)[which]
    law.matrix = law.matrix.to(device)
    drops = law.log_prob(law.mode) - law.log_prob(law.sample((2000,)))
    assert drops.min() > 0
    assert drops.mean().item() == pytest.approx(law.manifold.dim / 2, rel=0.05)


@pytest.mark.parametrize("p", [1, 3])
def test_lines_and_hyperplanes_have_the_exact_constant(p):
    matrix, frame = random_matrix(4, 3), mn.SO(4).random(dtype=torch.float64)
    axis = (
        Bingham(matrix).log_prob(frame[:, 0]) if p == 1 else Bingham(-matrix).log_prob(frame[:, 3])
    )
    torch.testing.assert_close(MatrixBingham(matrix, p).log_prob(frame[:, :p]), axis + math.log(2))


@pytest.mark.parametrize("which", [0, 1])
def test_a_fit_without_a_constant_recovers_the_law_of_reweighted_uniform_points(which):
    truth = chain_laws(0.7)[which]
    uniform = truth.manifold.random(60000, dtype=torch.float64)
    fitted = type(truth).fit(uniform, truth.log_prob(uniform).exp())
    assert (fitted.log_prob(uniform[:500]) - truth.log_prob(uniform[:500])).std() < 0.15


@pytest.mark.parametrize("which", [0, 1])
def test_such_fits_hold_for_concentrated_batches_in_single_precision(which):
    truth = chain_laws(1e4)[which]
    x = truth.sample((2, 1000)).float()
    fitted, values = type(truth).fit(x), truth.log_prob(x[0])
    assert fitted.batch_shape == (2,) and fitted.matrix.dtype == torch.float32
    assert (fitted.log_prob(x[0, :, None]) - values[:, None]).std() < 0.2 * values.std()
    with pytest.raises(ValueError, match="do not spread"):
        type(truth).fit(x[0, :2])


@pytest.mark.parametrize("p", [1, 3])
def test_fits_of_lines_and_hyperplanes_are_stationary(p):
    x = mn.Grassmann(4, p).random(30, dtype=torch.float64)
    matrix = MatrixBingham.fit(x).matrix.requires_grad_()
    assert torch.autograd.grad(MatrixBingham(matrix, p).log_prob(x).sum(), matrix)[0].norm() < 1e-6
