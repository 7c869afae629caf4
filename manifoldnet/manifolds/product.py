"""Manifolds made of others, with the product metric: squared distances add."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from manifoldnet._ops.precision import widen_if_extreme
from manifoldnet.manifolds.arguments import member, prepare, size
from manifoldnet.manifolds.base import Manifold, inherits, keeps_geometry


class _Composite(Manifold):
    """Runs each member on the parts; subclasses say how points split and results combine."""

    def _tensor(self, name: str, *tensors: Tensor) -> Tensor:
        """A member that returns a point or a tangent."""
        raise NotImplementedError

    def _numbers(self, name: str, *tensors: Tensor, **options: Any) -> Tensor:
        """A member that returns one number, with the parts along the last axis."""
        raise NotImplementedError

    def _table(self, name: str, xs: Tensor, ys: Tensor) -> Tensor:
        """A member that returns all distances."""
        raise NotImplementedError

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        return self._tensor("exp", x, v)

    def bounded_exp(self, x: Tensor, v: Tensor) -> Tensor:
        by_parts = inherits(self, "exp", _Composite)
        return self._tensor("bounded_exp", x, v) if by_parts else self.exp(x, v)

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        return self._tensor("log", x, y)

    def project(self, a: Tensor) -> Tensor:
        return self._tensor("project", a)

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return self._tensor("to_tangent", x, a)

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self._tensor("transport", x, y, v)

    def retract(self, x: Tensor, v: Tensor) -> Tensor:
        return self._tensor("retract", x, v)

    def carry_momentum(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        by_parts = inherits(self, "inner", _Composite)
        return self._tensor("carry_momentum", x, y, v) if by_parts else self.transport(x, y, v)

    def from_noise(self, noise: Tensor) -> Tensor:
        return self._tensor("from_noise", noise)

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return self._tensor("isotropic_tangent", x, a)

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return self._tensor("riemannian_gradient", x, gradient)

    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return self._numbers("inner", x, u, v).sum(-1)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        return self._numbers("dist2", x, y).sum(-1)

    def chordal_dist2(self, x: Tensor, y: Tensor) -> Tensor:
        return self._numbers("chordal_dist2", x, y).sum(-1)

    def chordal_norm2(self, x: Tensor) -> Tensor:
        return self._numbers("chordal_norm2", x).sum(-1)

    def wide_square(self, *tensors: Tensor, of: str) -> Tensor:
        if inherits(self, of, _Composite):
            return self._numbers("wide_square", *tensors, of=of).sum(-1)
        return super().wide_square(*tensors, of=of)

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        return self._table("dist_table", xs, ys)

    def chordal_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        return self._table("chordal_table", xs, ys)

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        return self._numbers("contains", x, atol=atol).all(-1)

    def cut_locus_share(self, x: Tensor, y: Tensor) -> Tensor:
        return self._numbers("cut_locus_share", x, y).amax(-1)

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        return self._numbers("log_volume", x, v).sum(-1)

    @property
    def replay_key(self) -> tuple[Any, ...] | None:
        keys = [part.replay_key for part in self._parts()]
        return (type(self), self.shape, *keys) if super().replay_key and all(keys) else None

    def _parts(self) -> Sequence[Manifold]:
        raise NotImplementedError

    def _take_costs_of(self, *parts: Manifold) -> None:
        self.resolution = max(part.resolution for part in parts)
        self.log_iterates = any(part.log_iterates for part in parts)
        self.exp_iterates = any(part.exp_iterates for part in parts)


class Product(_Composite):
    """The product of manifolds. A point is one point of each, flattened into one real vector.

    Squared distances add, and every map acts on each factor separately. `join` builds a point or a
    tangent from its parts, and `split` takes it apart.

    Args:
        *factors: The manifolds.

    Examples:
        >>> M = mn.Product(mn.SO(3), mn.Euclidean(2))
        >>> M.join(torch.eye(3), torch.zeros(2)).shape
        torch.Size([11])
    """

    names = ()
    replays = True

    def __init__(self, *factors: Manifold) -> None:
        if not factors or not all(isinstance(factor, Manifold) for factor in factors):
            raise TypeError(
                f"Product needs manifolds, as in Product(SO(3), Sphere(3)), not {factors}"
            )
        self.factors = factors
        self._sizes = [math.prod(f.shape) * (2 if f.is_complex else 1) for f in factors]
        self.shape = (sum(self._sizes),)
        self.dim = sum(factor.dim for factor in factors)
        self._embedded = [math.prod(f.embedding_shape) * (1 + f.is_complex) for f in factors]
        self._take_costs_of(*factors)

    def _parts(self) -> Sequence[Manifold]:
        return self.factors

    @property
    def table_cost(self) -> int:
        return len(self.factors) + max(factor.table_cost for factor in self.factors)

    @member(1)
    def split(self, x: Tensor) -> tuple[Tensor, ...]:
        """The part of x in each factor, in that factor's shape."""
        pairs = zip(self.factors, x.split(self._sizes, -1), strict=True)
        return tuple([_shaped(flat, factor.shape, factor.is_complex) for factor, flat in pairs])

    def join(self, *parts: Tensor) -> Tensor:
        """The vector made of one part for each factor. Batch axes broadcast."""
        if len(parts) != len(self.factors):
            raise ValueError(f"{self} joins {len(self.factors)} parts, not {len(parts)}")
        flats = []
        for i, factor in enumerate(self.factors):
            (part,) = prepare(factor, [f"part {i}"], [parts[i]])
            flat = factor.flat_entries(part)
            flats += [flat.real, flat.imag] if factor.is_complex else [flat]
        if torch.compiler.is_compiling() or len({flat.shape[:-1] for flat in flats}) > 1:
            batch = torch.broadcast_tensors(*[flat[..., 0] for flat in flats])[0].shape
            flats = [flat.expand(*batch, -1) for flat in flats]
        return torch.cat(flats, -1)

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        return torch.cat(self._each("to_coords", x, v), -1)

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        points, coords = self.split(x), c.split([factor.dim for factor in self.factors], -1)
        return self.join(*[f.from_coords(points[i], coords[i]) for i, f in enumerate(self.factors)])

    def translation_mask(self) -> Tensor:
        masks = [f.translation_mask().flatten().repeat(1 + f.is_complex) for f in self.factors]
        return torch.cat(masks)

    @property
    def embedding_shape(self) -> tuple[int, ...]:
        return (sum(self._embedded),)

    @property
    def has_plain_chords(self) -> bool:
        return type(self) is Product and all(factor.has_plain_chords for factor in self.factors)

    def embed(self, x: Tensor) -> Tensor:
        flats = []
        for factor, part in zip(self.factors, self._each("embed", x), strict=True):
            flat = part.reshape((*x.shape[:-1], math.prod(factor.embedding_shape)))
            flats += [flat.real, flat.imag] if factor.is_complex else [flat]
        return torch.cat(flats, -1)

    def unembed(self, a: Tensor) -> Tensor:
        if self.embedding_shape == self.shape:
            return self.project(a)
        pairs = zip(self.factors, a.split(self._embedded, -1), strict=True)
        return self.join(
            *[f.unembed(_shaped(b, f.embedding_shape, f.is_complex)) for f, b in pairs]
        )

    def split_factors(self, x: Tensor) -> list[tuple[Manifold, Tensor]]:
        if not keeps_geometry(self, Product):
            return []
        pairs = zip(self.factors, self.split(x), strict=True)
        return [(factor, part.unsqueeze(factor.sample_axis)) for factor, part in pairs]

    def join_factors(self, parts: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.factors, parts, strict=True)
        return self.join(*[part.squeeze(factor.sample_axis) for factor, part in pairs])

    def _each(self, name: str, *tensors: Tensor, **options: Any) -> list[Tensor]:
        parts = [self.split(tensor) for tensor in tensors]
        return [
            getattr(factor, name)(*[part[i] for part in parts], **options)
            for i, factor in enumerate(self.factors)
        ]

    def _tensor(self, name: str, *tensors: Tensor) -> Tensor:
        return self.join(*self._each(name, *tensors))

    def _numbers(self, name: str, *tensors: Tensor, **options: Any) -> Tensor:
        return torch.stack(self._each(name, *tensors, **options), -1)

    def _table(self, name: str, xs: Tensor, ys: Tensor) -> Tensor:
        return functools.reduce(torch.hypot, self._each(name, xs, ys))

    def _arguments(self) -> list[str]:
        return [repr(factor) for factor in self.factors]


class Power(_Composite):
    """The product of k copies of one manifold. Points have the shape `(k, *manifold.shape)`.

    Squared distances add, and every map acts on the k parts as one batch.
    `Power(Grassmann(n, 1), d)` is the direction manifold.

    Args:
        manifold: The manifold of each part.
        k: The number of parts.

    Examples:
        >>> M = mn.Power(mn.Sphere(3), 5)
        >>> M.shape, M.dim
        ((5, 3), 10)
    """

    names = ()
    replays = True

    def __init__(self, manifold: Manifold, k: int) -> None:
        if not isinstance(manifold, Manifold):
            raise TypeError(f"Power needs a manifold, as in Power(Sphere(3), 5), not {manifold!r}")
        self.manifold, self.k = manifold, size("k", k)
        self.shape = (self.k, *manifold.shape)
        self.dim = self.k * manifold.dim
        self.is_complex = manifold.is_complex
        self._take_costs_of(manifold)

    def _parts(self) -> Sequence[Manifold]:
        return [self.manifold]

    @property
    def table_cost(self) -> int:
        return self.k * self.manifold.table_cost

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return self.manifold.component_inner(x, u, v)

    def mean_log(self, x: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        return self.manifold.mean_log(x, self._by_part(points), weights.unsqueeze(-2))

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        return self.manifold.to_coords(x, v).flatten(-2)

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        return self.manifold.from_coords(x, c.unflatten(-1, (self.k, self.manifold.dim)))

    def translation_mask(self) -> Tensor:
        return self.manifold.translation_mask().expand(self.shape).clone()

    @property
    def embedding_shape(self) -> tuple[int, ...]:
        return (self.k, *self.manifold.embedding_shape)

    @property
    def has_plain_chords(self) -> bool:
        return type(self) is Power and self.manifold.has_plain_chords

    def embed(self, x: Tensor) -> Tensor:
        return self.manifold.embed(x)

    def unembed(self, a: Tensor) -> Tensor:
        return self.project(a) if self.embedding_shape == self.shape else self.manifold.unembed(a)

    def split_factors(self, x: Tensor) -> list[tuple[Manifold, Tensor]]:
        return [(self.manifold, x)] if keeps_geometry(self, Power) else []

    def join_factors(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0]

    def _tensor(self, name: str, *tensors: Tensor) -> Tensor:
        return getattr(self.manifold, name)(*tensors)

    def _numbers(self, name: str, *tensors: Tensor, **options: Any) -> Tensor:
        return getattr(self.manifold, name)(*tensors, **options)

    def _table(self, name: str, xs: Tensor, ys: Tensor) -> Tensor:
        parts = getattr(self.manifold, name)(self._by_part(xs), self._by_part(ys))
        # The points are fewer than their distances, and tell as well how large those can be.
        wide = widen_if_extreme(xs, ys)[0].real.dtype
        return parts.to(wide).square().sum(-3).sqrt_().to(parts.dtype)

    def _by_part(self, points: Tensor) -> Tensor:
        """A sample (..., N, k, *shape) as k samples of the parts."""
        return points.transpose(self.sample_axis, self.sample_axis + 1)


def _shaped(flat: Tensor, shape: tuple[int, ...], is_complex: bool) -> Tensor:
    part = torch.complex(*flat.chunk(2, -1)) if is_complex else flat
    return part.reshape((*flat.shape[:-1], *shape))
