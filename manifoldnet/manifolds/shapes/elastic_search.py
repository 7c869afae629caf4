"""The search for the start point, rotation and warp that bring one closed curve nearest another.

Curves are square-root velocities, as complex numbers (..., m).
"""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet.manifolds.shapes.warping import Spline, best_warp, refine_warp, spans

_STARTS = 20  # evenly spaced, and each given one warp
_KEPT = 4  # the best of those, which are then refined
_CUTS = (1 / 2, 1 / 4, 3 / 4)  # where each refinement holds the path, leaving the rest free
_NEWTON_STEPS = 10


class Match(NamedTuple):
    """Whether the other curve is mirrored (..., 1), and the rising places (..., m) in it.

    `forward` places the vertices of p in q, and `backward` those of q in p.
    """

    flipped: Tensor
    forward: Tensor
    backward: Tensor


def match(p: Tensor, q: Tensor, mirror: bool) -> Match:
    """The best match found between curves of one batch shape. It has no gradient."""
    batch, m = p.shape[:-1], p.shape[-1]
    if not p.numel():
        return Match(p.real[..., :1] > 0, p.real.detach(), p.real.detach())
    rows = (t.detach().to(torch.complex64).reshape(-1, m) for t in (p, q))
    found = in_blocks(functools.partial(_match, mirror=mirror), (1 + mirror) * _STARTS * m, *rows)
    flipped, forward, backward = (t.view(*batch, -1) for t in found)
    return Match(flipped, forward.to(p.real.dtype), backward.to(p.real.dtype))


def mirrored(q: Tensor) -> Tensor:
    """The mirror image, traced the other way so that it still runs anticlockwise."""
    return q.flip(-1).conj_physical()


def resampled(q: Tensor, places: Tensor) -> Tensor:
    """The curve of length 1 whose vertices lie at `places` on the spline of q."""
    vertices = Spline.through(q * q.abs()).point(places)
    return velocity_root(vertices.roll(-1, -1) - vertices)


def velocity_root(edges: Tensor) -> Tensor:
    """e / √|e|, for the polygon with these edges scaled to length 1."""
    squares = edges.real.square() + edges.imag.square()
    lengths = squares.clamp_min(torch.finfo(squares.dtype).tiny ** 0.5).sqrt()
    return edges * (lengths * lengths.sum(-1, keepdim=True)).rsqrt()


def inverse(places: Tensor) -> Tensor:
    """The places in p of q's vertices, from those in q of p's."""
    m = places.shape[-1]
    vertices = torch.arange(m, dtype=places.dtype, device=places.device)
    laps = m * ((vertices - places[..., :1]) / m).floor()
    wanted = vertices - laps
    before = torch.searchsorted(places.contiguous(), wanted, right=True).clamp(1, m) - 1
    return laps + before + (wanted - places.gather(-1, before)) / spans(places).gather(-1, before)


def _match(p: Tensor, q: Tensor, mirror: bool) -> Match:
    rivals = torch.stack([q, mirrored(q)], 1) if mirror else q.unsqueeze(1)
    side, places = _search(p.unsqueeze(1), rivals)
    pair = torch.view_as_real(torch.stack([p, rivals.take_along_dim(side[..., None], 1)[:, 0]]))
    both = torch.stack([places, inverse(places)]).unsqueeze(-2)
    forward, backward = refine_warp(pair, pair.flip(0), both, _NEWTON_STEPS)
    # The places of mirrored q in p, as those of q in mirrored p.
    m = p.shape[-1]
    reflected = torch.cat([-backward[:, :1], m - backward[:, 1:].flip(-1)], -1)
    return Match(side > 0, forward, torch.where(side > 0, reflected, backward))


def _search(p: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor]:
    """For p (n, 1, m) and rivals (n, sides, m): the best side (n, 1), and the places (n, m)."""
    count, sides, m = rivals.shape
    rigid = torch.fft.ifft(torch.fft.fft(p).conj() * torch.fft.fft(rivals))
    # The best rigid match is among the starts, so a copy of a curve is always found.
    spread = torch.arange(min(_STARTS, m), device=p.device) * m // min(_STARTS, m)
    starts = (rigid.abs().argmax(-1, keepdim=True) + spread) % m
    totals, places = _warp(p.unsqueeze(-2), rivals.unsqueeze(-2), starts, rigid.gather(-1, starts))

    kept = totals.flatten(1).abs().topk(_KEPT).indices
    side = kept // len(spread)
    totals = totals.flatten(1).gather(1, kept)
    places = places.view(count, sides * len(spread), m).take_along_dim(kept[..., None], 1)
    q = rivals.take_along_dim(side[..., None], 1)
    for share in _CUTS:
        cut = int(share * m)
        new_totals, rolled = _warp(p.roll(-cut, -1), q, places[..., cut].round() % m, totals)
        better = new_totals.abs() > totals.abs()
        unrolled = torch.cat([rolled[..., m - cut :] - m, rolled[..., : m - cut]], -1)
        totals = torch.where(better, new_totals, totals)
        places = torch.where(better[..., None], unrolled, places)
    best = totals.abs().argmax(1, keepdim=True)
    return side.gather(1, best), places.take_along_dim(best[..., None], 1)[:, 0]


def _warp(p: Tensor, q: Tensor, starts: Tensor, totals: Tensor) -> tuple[Tensor, Tensor]:
    """One warp from each start, under the rotation that makes an earlier total real."""
    angle = -totals.angle()
    guess = torch.stack([starts.to(angle.dtype), angle.cos(), angle.sin()], -1).unsqueeze(-2)
    totals, places = best_warp(torch.view_as_real(p), torch.view_as_real(q), guess)
    return torch.view_as_complex(totals), places
