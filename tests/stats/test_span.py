"""The span of a family of subspaces, against the plain SVD."""

import pytest
import torch

from manifoldnet import Grassmann
from manifoldnet.stats.components.span import find_span


def family(count, n, p, rank, dtype=torch.float64, decay=0.7, noise=0.0):
    generator = torch.Generator().manual_seed(rank)
    draw = lambda *shape: torch.randn(*shape, generator=generator, dtype=dtype)  # noqa: E731
    directions = torch.linalg.qr(draw(n, rank)).Q * decay ** torch.arange(rank)
    return torch.linalg.qr(directions @ draw(count, rank, p) + noise * draw(count, n, p)).Q


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128, torch.float32])
@pytest.mark.parametrize("count, n", [(40, 200), (100, 45), (6, 200)])
def test_the_span_is_that_of_the_weighted_svd(count, n, dtype):
    frames = family(count, n, 3, 40, dtype)
    weights = torch.rand(count, 3, generator=torch.Generator().manual_seed(1)) + 0.5
    span = find_span(Grassmann(n, 3, dtype.is_complex), frames, size=8, weights=weights)
    u, s, _ = torch.linalg.svd((frames * weights[:, None]).transpose(0, 1).flatten(1))
    torch.testing.assert_close(span.shares.float(), (s[:8] ** 2 / count).float())
    projected = u[:, :8] @ u[:, :8].mH @ frames
    torch.testing.assert_close(span.lift(span.reduce(frames)), projected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
def test_the_size_is_the_rank_of_the_family(dtype):
    span = find_span(Grassmann(300, 2, dtype.is_complex), family(30, 300, 2, 9, dtype))
    assert span.size == 9
    torch.testing.assert_close(span.basis.mH @ span.basis, torch.eye(9, dtype=dtype))


def test_noise_is_left_out_and_the_miss_is_that_of_new_samples():
    frames = family(240, 600, 2, 6, decay=1.0, noise=0.003)
    span = find_span(Grassmann(600, 2), frames[:40])
    assert span.size == 6
    left = frames[40:] - span.lift(span.reduce(frames[40:]))
    torch.testing.assert_close(span.missed[-1], left.norm(dim=(1, 2)).mean(), rtol=0.15, atol=0)


def test_one_sample_spans_itself():
    assert find_span(Grassmann(10, 3), family(1, 10, 3, 5)).size == 3


def test_bad_frames_are_named():
    with pytest.raises(ValueError, match=r"\(N, 10, k\)"):
        find_span(Grassmann(10, 3), torch.ones(4, 9, 3))
    with pytest.raises(ValueError, match="finite"):
        find_span(Grassmann(10, 3), torch.full((4, 10, 3), torch.nan))
