import itertools

import pytest
import torch

from manifoldnet._ops.layout import WARP_STEPS
from manifoldnet.linalg import use_kernels
from manifoldnet.manifolds.shapes.warping import Spline, best_warp, integral, refine_warp, spans


def problem(count, m, device):
    p, q = (torch.randn(count, m, 2) * 0.5 + 1).to(device), torch.randn(m, 2).to(device) * 0.5 + 1
    angles = torch.randn(count, 1) * 0.3
    guess = torch.stack([torch.randint(m, (count, 1)).float(), angles.cos(), angles.sin()], -1)
    return p / m**0.5, q / m**0.5, guess.to(device)


def paths(i, j):
    """Every sequence of steps from (0, 0) to (i, j)."""
    if i == j == 0:
        yield []
    for a, b in WARP_STEPS:
        if a <= i and b <= j:
            yield from ([*path, (i, a, j, b)] for path in paths(i - a, j - b))


def test_the_warp_is_the_best_of_all_paths(device):
    p, q, guess = problem(2, 9, device)
    totals = torch.view_as_complex(best_warp(p, q, guess)[0]).tolist()
    for total, curve, (start, cos, sin) in zip(totals, p, guess[:, 0].tolist(), strict=True):
        left, right = (torch.view_as_complex(t).tolist() for t in (curve, q.roll(-int(start), 0)))
        every = [
            sum(
                sum(left[i - a : i]).conjugate() * sum(right[j - b : j]) / (a * b) ** 0.5
                for i, a, j, b in path
            )
            for path in paths(9, 9)
        ]
        best = max(every, key=lambda z, turn=complex(cos, sin): (z * turn).real)
        assert total == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize(("count", "m"), [(1, 8), (70, 33), (5, 100), (2, 300)])
def test_kernels_agree_with_the_reference(count, m, device):
    p, q, guess = problem(count, m, device)
    p = p.mT.contiguous().mT
    totals, places = best_warp(p, q, guess)
    with use_kernels(False):
        expected = best_warp(p, q, guess)
    torch.testing.assert_close((totals, places), expected, atol=1e-4, rtol=1e-5)

    edges = torch.polar(torch.ones(m), torch.arange(m) * 2 * torch.pi / m).to(device)
    arguments = (p, torch.view_as_real(edges) / m**0.5, places.unsqueeze(-2), 4)
    refined = refine_warp(*arguments)
    with use_kernels(False):
        torch.testing.assert_close(refine_warp(*arguments), refined, atol=1e-3, rtol=0)
    assert (spans(refined) > 0.04).all() and not torch.equal(refined, places)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_broken_curve_spoils_only_itself(bad, device):
    p, q, guess = problem(3, 12, device)
    expected = best_warp(p, q, guess)
    p[0, 5] = bad
    totals, places = best_warp(p, q, guess)
    assert not totals[0].isfinite().all()
    torch.testing.assert_close((totals[1:], places[1:]), tuple(t[1:] for t in expected))


def test_the_integral_of_a_step_function_runs_over_laps():
    values = torch.tensor([1.0, 2, 4])
    places = torch.tensor([-0.5, 0, 1.5, 3, 4.25])
    assert integral(values, places).tolist() == [-2, 0, 2, 7, 8.5]
    assert list(itertools.accumulate([1, 2, 4])) == integral(values, torch.arange(1.0, 4)).tolist()


def test_the_spline_of_a_regular_polygon_is_its_circle():
    rate = 2j * torch.pi / 40
    places = 120 * torch.rand(200).double() - 40
    curve = Spline.through((rate * torch.arange(41).double()).exp().diff())
    torch.testing.assert_close(curve.point(places), (rate * places).exp() - 1, atol=2e-6, rtol=0)
    torch.testing.assert_close(
        curve.velocity(places), rate * (rate * places).exp(), atol=1e-5, rtol=0
    )
