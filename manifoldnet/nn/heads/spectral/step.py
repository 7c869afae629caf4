"""One Gauss-Newton step for the spectral model.

Let a prediction's eigenvectors be V₁ (the top p) and V₂ (the rest). To first order, changing the
pencil by (dS, dM) moves V₁ by V₂ X with Xⱼᵢ (λᵢ - λⱼ) = (V₂ᴴ (dS - λᵢ dM) V₁)ⱼᵢ. Asking for the X
that reaches the target is thus a linear least-squares problem. Conjugate gradients solve it without
any further eigendecomposition.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.blocks import block_slices, in_blocks
from manifoldnet._core.dtypes import as_real
from manifoldnet.nn.heads.spectral.model import Draw, Model, hermitian, packed, warped

_METRIC_SPREAD = 0.1


class Samples(NamedTuple):
    """Inputs (N, F), targets in the span (N, r, p), and the weights of their columns (N, p)."""

    x: Tensor
    frames: Tensor
    weights: Tensor

    def take(self, index: Tensor | slice) -> "Samples":
        return Samples(*(part[index] for part in self))


class Spectra(NamedTuple):
    """Eigenvalues (N, r), descending, their vectors (N, r, r), and each prediction's error (N,)."""

    values: Tensor
    vectors: Tensor
    errors: Tensor


def spectra(model: Model, samples: Samples) -> Spectra:
    """The model's answers; an error is a weighted chordal distance to the whole target."""
    terms, back = model.standard_form()
    size, p = model.size, samples.frames.shape[-1]

    def answer(x: Tensor, frames: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
        values, vectors = torch.linalg.eigh(_mixed(model.features(x), terms))
        values, vectors = values.flip(-1), vectors.flip(-1)
        vectors = back @ vectors if model.has_metric else vectors
        top, inside = torch.linalg.qr(vectors[..., :p]).Q, frames[:, :size]
        left = torch.cat([inside - top @ (top.mH @ inside), frames[:, size:]], 1)
        return values, vectors, torch.linalg.matrix_norm(left * weights[:, None])

    return Spectra(*in_blocks(answer, size * size, *samples))


class Step:
    """The linear problem at `model`. Its unknowns are in units of the prior, in one flat vector.

    Args:
        model: Where to linearise.
        samples: What to fit.
        known: `spectra(model, samples)`.
        fitted: How many degrees of freedom the last step used, for the estimate of the noise.
        only_terms: Whether to leave the metric, the warp and the hidden units alone.
        at_target: Whether to take V₁ and V₂ from the targets. Invariance is linear in S, so this
            holds for long steps; but repeated, it lets the targets' errors shrink the gaps.
        draw: For the estimate of the hidden units' curvature.
    """

    def __init__(
        self,
        model: Model,
        samples: Samples,
        known: Spectra,
        fitted: float,
        only_terms: bool,
        at_target: bool,
        draw: Draw,
    ) -> None:
        self.model, self.free = model, float(not only_terms)
        self.is_complex = model.metric.is_complex()
        self._linearise(samples, known, fitted, at_target)
        self.features = model.features(samples.x)
        self.linear = 1 + model.components
        self.slopes = 1 - self.features[:, self.linear :].square()
        self.scaled = self.features @ model.spread
        self.entries = model.entry_spread
        self.terms = hermitian(model.terms, self.is_complex)
        self.rate_effects = self._rate_effects(samples.x)
        self.shapes = [a.shape for a in self._position_parts()]
        self.position = _joined(self._position_parts())
        self._estimate_curvature(draw)

    def solve(self, damping: float, iterations: int, previous: Tensor | None) -> Tensor:
        """The step, by preconditioned conjugate gradients that also search along `previous`."""
        ridge = 1 + damping / self.noise
        residual = self._pulled(None) - self.position
        step = torch.zeros_like(residual)
        if previous is not None:
            bent = self._pulled(previous) + ridge * previous
            bent_length = previous @ bent + 1e-30
            length = residual @ previous / bent_length
            step, residual = length * previous, residual - length * bent
        direction, old = torch.zeros_like(step), residual.new_ones(())
        for _ in range(iterations):
            smoothed = self._preconditioned(residual, ridge)
            if previous is not None:
                smoothed -= (smoothed @ bent / bent_length) * previous
            new = residual @ smoothed
            if not new > 1e-3:  # what is left is far under one standard error
                break
            direction, old = smoothed + (new / old) * direction, new
            image = self._pulled(direction) + ridge * direction
            length = new / (direction @ image)
            step, residual = step + length * direction, residual - length * image
        return step

    def longest(self, step: Tensor) -> float:
        """The share of `step`, at most 1, that leaves the metric safely positive definite."""
        inverse = torch.linalg.inv(torch.linalg.cholesky(self.model.metric))
        lowest = torch.linalg.eigvalsh(inverse @ self._changes(step)[1] @ inverse.mH)[0]
        return 0.6 / max(0.6, -float(lowest))

    def taken(self, step: Tensor) -> Model:
        """The model after `step`."""
        model, (terms, metric, rates, hidden) = self.model, self._changes(step)
        metric = model.metric + metric
        unit = metric.diagonal().real[: 2 * self.top.shape[-1]].mean()  # the pencil has no scale
        return replace(
            model,
            terms=(model.terms + _mixed(model.spread, packed(terms))) / unit,
            metric=metric / unit,
            rates=model.rates + model.rate_spread @ rates,
            hidden=model.hidden + hidden,
        )

    def likelier_spread(self, step: Tensor) -> Tensor:
        """MacKay's update of the terms' prior covariance, which mutes the features of no use."""
        terms = self.axes.mT @ self._parts(self.position + step)[0].flatten(1)
        doubt = len(terms)  # with few degrees of freedom, stay near the old covariance
        scales = (self.freedom + doubt).rsqrt()
        moments = terms @ terms.mT + doubt * torch.eye(len(terms)).to(terms)
        ratios, turn = torch.linalg.eigh(scales[:, None] * moments * scales)
        factor = self.model.spread @ self.axes @ turn * ratios.clamp(0.36, 4).sqrt()
        # The symmetric factor changes little from step to step, so the last step stays of use.
        axes, sizes, _ = torch.linalg.svd(factor[1:])
        varying = axes * sizes.clamp_min(1e-3 * sizes[0]) @ axes.mT
        return torch.block_diag(self.model.spread[:1, :1], varying)

    def likelier_reach(self, step: Tensor) -> Tensor:
        """The same for the rows and columns, which mutes the directions that hold only noise."""
        squares = self._parts(self.position + step)[0][1:].square().sum((0, 1))
        freedom = self.entry_freedom.sum(0) * (1 - 1 / len(self.freedom))
        ratios = (squares / squares.sum() * freedom.sum() + 3) / (freedom + 3)
        return self.model.reach * ratios.clamp(0.4, 2.5) ** 0.35

    def _linearise(self, samples: Samples, known: Spectra, fitted: float, at_target: bool) -> None:
        values, vectors, _ = known
        p = samples.frames.shape[-1]
        lower = torch.linalg.cholesky(self.model.metric)
        frames = lower.mH @ samples.frames[:, : self.model.size]
        overlaps = vectors.mH @ (lower @ torch.linalg.qr(frames).Q)
        u, cosines, vh = torch.linalg.svd(overlaps[:, :p])
        away = overlaps[:, p:] @ vh.mH  # its columns are as long as the sines of the angles
        sines = torch.linalg.vector_norm(away, dim=1, keepdim=True).clamp_min(1e-12)
        gaps = values[:, None, :p] - values[:, p:, None]
        self.wanted = gaps * (away @ u.mH)

        # Near a right angle, two eigenvalues must swap, which V₂ᴴ dS V₁ cannot express. Halfway to
        # the target it can. Small angles stay put, or noise would shrink the gaps.
        turns = torch.atan2(sines, cosines[:, None]) * (1 if at_target else sines**4 / 2)
        top, rest, away = vectors[..., :p], vectors[..., p:], away / sines
        inner, outer = top @ u, rest @ away
        self.top = top + (inner * (turns.cos() - 1) + outer * turns.sin()) @ u.mH
        self.rest = rest + (outer * (turns.cos() - 1) - inner * turns.sin()) @ away.mH
        self.top_by_values = self.top * values[:, None, :p]

        # An error of the matrix is as telling at a small gap as at a usual one, though it does
        # more harm: so the gaps are floored. Samples that fit badly count less.
        usual = (values[:, :p].mean(1) - values[:, p : 2 * p].mean(1)).median()
        self.gains = (gaps.square() + (self.model.gap_floor * usual).square() + 1e-20).rsqrt()
        if self.model.has_metric:  # count errors in the span's own lengths, not in the metric's
            inside = torch.linalg.qr(top).Q.mH @ rest
            outside = (_lengths2(rest) - _lengths2(inside)).clamp_min(1e-12)
            self.gains *= (outside.mT / _lengths2(top)).sqrt()
        self.columns = None
        if (samples.weights != 1).any():
            aligned = u @ vh
            self.columns = (aligned * samples.weights[:, None].square()) @ aligned.mH
        misfits = torch.linalg.vecdot(
            self.wanted.flatten(1), self._weighted(self.wanted).flatten(1)
        )
        misfits = misfits.real.clamp_min(1e-14)
        trust = 1 / (misfits.sqrt() + misfits.sqrt().median() / 2)
        trust = trust / trust.mean()
        self.count = self.wanted.numel() * (1 + self.is_complex)
        self.noise = float(trust @ misfits) / max(self.count - fitted, self.count / 10)
        self.gains *= (trust / self.noise).sqrt()[:, None, None]

    def _weighted(self, residuals: Tensor, rows: slice = slice(None)) -> Tensor:
        gains = self.gains[rows]
        residuals = gains * residuals
        return gains * (residuals if self.columns is None else residuals @ self.columns[rows])

    def _rate_effects(self, x: Tensor) -> Tensor:
        """The change of V₂ᴴ S V₁ for each of the few unknowns of the warp, (m, N, r - p, p)."""
        model = self.model
        slopes = (warped(x, model.rates + 0.01) - warped(x, model.rates - 0.01)) / 0.02
        effects = self.wanted.new_zeros(model.rate_spread.shape[1], *self.wanted.shape)
        for effect, rates in zip(effects, model.rate_spread.mT if self.free else (), strict=False):
            z = (slopes * rates) @ model.directions
            moved = torch.cat([z, self.slopes * (z @ model.hidden[1:])], 1)
            for rows in self._blocks():
                effect[rows] = self.rest[rows].mH @ (
                    _mixed(moved[rows], self.terms[1:]) @ self.top[rows]
                )
        return effects

    def _position_parts(self) -> list[Tensor]:
        model = self.model
        terms = model.terms.clone()
        terms[0].diagonal().sub_(model.levels)
        terms = _mixed(torch.linalg.inv(model.spread), terms / self.entries)
        metric = packed(model.metric) - torch.eye(model.size).to(terms)
        rates = torch.linalg.pinv(model.rate_spread) @ model.rates
        hidden = torch.linalg.solve(model.hidden_spread, model.hidden - model.first_hidden)
        return [terms, metric / _METRIC_SPREAD, rates, hidden]

    def _parts(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([shape.numel() for shape in self.shapes])
        return [part.view(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def _changes(self, step: Tensor) -> list[Tensor]:
        terms, metric, rates, hidden = self._parts(step)
        terms = hermitian(terms * self.entries, self.is_complex)
        metric = hermitian(metric * _METRIC_SPREAD, self.is_complex)
        return [terms, metric, rates, self.model.hidden_spread @ hidden]

    def _blocks(self) -> list[slice]:
        return list(block_slices(len(self.top), self.top, 2, self.model.size**2))

    def _pulled(self, step: Tensor | None) -> Tensor:
        """JᴴW J step, for the Jacobian J and the weights W; without a step, JᴴW wanted."""
        hidden_terms, z = self.terms[self.linear :], self.features[:, : self.linear]
        if step is None:
            residuals = self.wanted.clone()
        else:
            terms, metric, rates, hidden = self._changes(step)
            residuals = _mixed(rates[None], self.rate_effects)[0]
            terms = torch.cat([terms, hidden_terms])
            moved = torch.cat([self.scaled, self.slopes * (z @ hidden)], 1)
        of_terms, of_metric = torch.zeros_like(_flat(self.terms)), torch.zeros_like(self.terms[0])
        of_units, has_metric = torch.empty_like(self.slopes), self.model.has_metric
        for rows in self._blocks():
            top, by_values, rest = self.top[rows], self.top_by_values[rows], self.rest[rows]
            if step is not None:
                image = _mixed(moved[rows], terms) @ top
                residuals[rows] += rest.mH @ (image - metric @ by_values if has_metric else image)
            residuals[rows] = self._weighted(residuals[rows], rows)
            lifted = rest @ residuals[rows]
            gradients = _flat(lifted @ top.mH)
            of_terms.addmm_(self.scaled[rows].mT, gradients)
            of_units[rows] = gradients @ _flat(hidden_terms).mT
            if has_metric:
                of_metric -= torch.einsum("nai,nbi->ab", lifted, by_values.conj())
        of_hidden = self.model.hidden_spread.mT @ (z.mT @ (of_units * self.slopes))
        of_terms = packed(_unflat(of_terms, self.terms)) * self.entries
        of_rates = _flat(self.rate_effects) @ _flat(residuals[None])[0]
        return _joined([of_terms, packed(of_metric) * _METRIC_SPREAD, of_rates, of_hidden])

    def _estimate_curvature(self, draw: Draw) -> None:
        """For the terms, features' moments times a number for each entry; a diagonal elsewhere."""
        weights = self.gains.square()
        if self.columns is not None:
            weights = weights * self.columns.diagonal(0, 1, 2).real[:, None]
        spread = self.rest.abs().square() @ weights

        def by_entry(top: Tensor) -> Tensor:
            sums = torch.einsum("nai,nbi->ab", spread, top.abs().square())
            return (sums + sums.mT) / 2

        shares = weights.sum((1, 2)) / weights.sum()
        moments, axes = torch.linalg.eigh(((self.scaled.mT * shares) @ self.scaled).double())
        self.axes = axes.to(shares)
        entries = (by_entry(self.top) * self.entries.square()).flatten()
        of_terms = moments.clamp_min(0).to(shares)[:, None] * entries
        self.entry_freedom = (of_terms / (1 + of_terms)).sum(0).view_as(self.entries) / (
            2 - self.is_complex
        )
        self.freedom = (of_terms / (1 + of_terms)).sum(1) / (2 - self.is_complex)

        of_units = torch.empty_like(self.slopes)
        probes = (weights.sqrt() * draw(*weights.shape)).to(self.rest.dtype)
        for rows in self._blocks() if self.model.units else ():
            gradients = _flat(self.rest[rows] @ probes[rows] @ self.top[rows].mH)
            of_units[rows] = gradients @ _flat(self.terms[self.linear :]).mT
        z = self.features[:, : self.linear] @ self.model.hidden_spread
        of_hidden = z.square().mT @ (of_units * self.slopes).square()
        of_rates = self.rate_effects.abs().square().flatten(1) @ weights.flatten()
        of_metric = by_entry(self.top_by_values) * _METRIC_SPREAD**2
        self.curvature = _joined([of_terms, of_metric, of_rates, of_hidden])

    def _preconditioned(self, residual: Tensor, ridge: float) -> Tensor:
        result = residual / (self.curvature + ridge) * self.free
        terms, curvature = (self._parts(a)[0].flatten(1) for a in (residual, self.curvature))
        terms = self.axes @ ((self.axes.mT @ terms) / (curvature + ridge))
        result[: terms.numel()] = terms.flatten()
        return result


def _lengths2(columns: Tensor) -> Tensor:
    return torch.linalg.vecdot(columns, columns, dim=-2).real.unsqueeze(-2)


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.flatten() for part in parts])


def _flat(matrices: Tensor) -> Tensor:
    """One row of real numbers for each item."""
    return as_real(matrices).flatten(1)


def _unflat(rows: Tensor, like: Tensor) -> Tensor:
    rows = torch.view_as_complex(rows.unflatten(1, (-1, 2))) if like.is_complex() else rows
    return rows.unflatten(1, like.shape[1:])


def _mixed(weights: Tensor, matrices: Tensor) -> Tensor:
    """Real combinations (N, k) of real or complex `matrices` (k, ...)."""
    return _unflat(weights @ _flat(matrices), matrices)
