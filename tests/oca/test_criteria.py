import math

import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from manifoldnet.oca import Criterion, Independence, Projection, Recognition, Sparseness, Variance
from manifoldnet.oca.criteria import accuracy, require_defined


def project(basis, count=30):
    rows = torch.randn(count, basis.shape[-2], generator=torch.Generator().manual_seed(1))
    return Projection(
        basis, rows.to(basis) ** 3 @ basis, torch.arange(count, device=basis.device) % 3
    )


def h(t, beta):
    return 1 / (1 + math.exp(-2 * beta * t))


def test_recognition_follows_the_formula(device):
    features = torch.tensor([[0.0], [1], [3], [7], [9], [20]], device=device)
    labels = torch.tensor([0, 0, 0, 1, 1, 2], device=device)
    projection = Projection(torch.ones(1, 1), features, labels)
    # The second class has one mate to give, and the third, having none, does not count.
    ratios = [7 / 2.5, 6 / 2, 4 / 3, 4 / 2.5, 6 / 2.5]
    expected = sum(h(ratio - 1, 0.7) for ratio in ratios) / 5
    assert Recognition(2, 0.7, 0.5)(projection).item() == pytest.approx(expected)
    asked = projection._replace(queries=features[:2] + 4.5, query_labels=labels[:2])
    expected = (h(2.5 / 1.5 - 1, 1) + h(1.5 / 2.5 - 1, 1)) / 2
    assert Recognition(1)(asked).item() == pytest.approx(expected)
    assert accuracy(asked) == 0.5


@pytest.mark.parametrize("criterion", [Recognition(), Sparseness(), Independence(), Variance()])
def test_gradients_match_finite_differences(criterion):
    bases = torch.randn(2, 4, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda basis: criterion(project(basis)), bases)


@pytest.mark.parametrize("criterion", [Recognition(), Sparseness(), Independence(), Variance()])
def test_gradients_are_finite_for_axes_and_identical_items(criterion):
    basis = torch.eye(4, 2, requires_grad=True)
    criterion(Projection(basis, torch.ones(6, 4) @ basis, torch.arange(6) % 2)).backward()
    assert basis.grad.isfinite().all()


def test_items_that_tie_to_within_rounding_do_not_swamp_the_gradient():
    features = torch.tensor([[0], [1e-8], [3e-8], [1], [2], [4]], requires_grad=True)
    Recognition(1)(Projection(None, features, torch.tensor([0, 0, 1, 1, 2, 2]))).backward()
    assert 0 < features.grad.abs().max() < 1


@given(st.integers(0, 1000), st.floats(1e-3, 1e3))
def test_recognition_ignores_the_basis_and_the_scale(seed, scale):
    torch.manual_seed(seed)
    basis, turn = torch.randn(5, 3).double(), torch.linalg.qr(torch.randn(3, 3).double())[0]
    torch.testing.assert_close(*[Recognition()(project(b)) for b in (basis, scale * basis @ turn)])


def test_the_other_criteria_have_their_textbook_values():
    projection = project(torch.tensor([[2.0, 1], [0, -1], [0, 1]]))
    features = projection.features.numpy()
    assert Sparseness()(projection).item() == pytest.approx(0.5)
    assert Variance()(projection).item() == pytest.approx(features.var(0).sum())
    kurtosis = scipy.stats.kurtosis(features)
    assert Independence()(projection).item() == pytest.approx((kurtosis**2).mean(), rel=1e-5)


def test_criteria_and_plain_functions_are_weighted_and_added():
    def corner(projection):
        return projection.basis[0, 0]

    p = project(torch.randn(2, 4, 2))
    total = corner + 2 * (Recognition() - Sparseness() * 0.5)
    torch.testing.assert_close(total(p), p.basis[:, 0, 0] + 2 * Recognition()(p) - Sparseness()(p))
    torch.testing.assert_close(sum([Variance(), -Sparseness()])(p), Variance()(p) - Sparseness()(p))
    assert total.needs_labels and total.reads_basis
    assert not (Recognition() + 0 * Sparseness()).reads_basis


def test_criteria_that_see_the_basis_are_refused_where_it_is_arbitrary():
    p = project(torch.randn(4, 2))
    by_span = Criterion.of(lambda p: (p.basis @ p.basis.T)[0, 0])
    by_line = Criterion.of(lambda p: p.basis[0, 0].square())
    by_sign = Criterion.of(lambda p: p.basis[0, 0])
    for criterion, space in [(by_span, "grassmann"), (by_line, "directions"), (by_sign, "stiefel")]:
        require_defined(criterion, space, p)
    for criterion in Recognition() + 1e-9 * Sparseness(), Independence(), by_line:
        with pytest.raises(ValueError, match=r"depends on the basis.*space='stiefel'"):
            require_defined(criterion, "grassmann", p)
    with pytest.raises(ValueError, match="signs of the directions"):
        require_defined(by_sign, "directions", p)
