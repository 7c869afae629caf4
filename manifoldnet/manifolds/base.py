"""The members that every manifold has, and all that follows from the few that it defines."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet._core.seeding import device_of
from manifoldnet._ops.precision import wide_enough
from manifoldnet.linalg import dot, safe_sqrt
from manifoldnet.manifolds import numerical
from manifoldnet.manifolds.arguments import Method, spread_over, wrap_members
from manifoldnet.manifolds.compiled_loops import registering
from manifoldnet.manifolds.layout import Layout
from manifoldnet.manifolds.pairwise import blocks as pairwise
from manifoldnet.manifolds.pairwise import tables
from manifoldnet.manifolds.targets import TargetForm, Targets, rounded_points, sized_for

Drawing = Literal[
    "entries", "direction", "angles", "frame", "ellipsoid", "ball", "landmarks", "outline"
]


def steady(inner: Method) -> Method:
    """Mark a metric under which an ambient vector has about the same length at every point."""
    vars(inner)["is_steady"] = True
    return inner


class Manifold(Layout, ABC):
    """A Riemannian manifold whose points and tangents are tensors of shape (..., *shape).

    A subclass sets `shape` and `dim` and defines the five abstract members. The defaults of the
    others assume the metric of the ambient space, unless `inner` says otherwise. Overridden
    members get their arguments checked and promoted, and run with autocast off.
    """

    has_units: bool = False  # whether its own `inner` and `dist2` square lengths of any size
    resolution: float = 0.0  # the relative noise of `log` beyond rounding, at which descents stop
    log_iterates: bool = False  # whether `log` and `dist` are searches, too slow for every step
    exp_iterates: bool = False  # whether `exp` and `project` are too, which no export can hold
    injectivity_radius: float | None = None  # how far off the cut locus is, if that is known
    average_is_central: bool = False  # whether the projected average lies near the Karcher mean
    names: tuple[str, ...]  # on the command line; by default the class's own, and never inherited
    stored_as: Literal["arrays", "landmarks", "outlines", "rotations", "poses"] = "arrays"
    drawn_as: Drawing = "entries"  # how reports picture a point
    distance_is_angle: bool = False  # whether it is in radians, which reports turn into degrees

    def __init_subclass__(cls) -> None:
        wrap_members(cls)
        if "__init__" in vars(cls):
            cls.__init__ = registering(vars(cls)["__init__"])  # type: ignore[method-assign]

    @abstractmethod
    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """The point at time 1 of the geodesic that leaves x with velocity v."""

    @abstractmethod
    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """The shortest tangent at x whose exp is y; one of them at the cut locus."""

    @abstractmethod
    def project(self, a: Tensor) -> Tensor:
        """The point nearest to an ambient tensor. A point is left as it is."""

    @abstractmethod
    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        """The orthogonal projection of an ambient tensor on the tangent space at x."""

    @abstractmethod
    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The tangent v at x, carried to y in parallel along the geodesic that `log` takes."""

    @steady
    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """The metric: the inner product of two tangents at x."""
        return dot(spread_over(x, u), v, len(self.shape))

    def norm(self, x: Tensor, v: Tensor) -> Tensor:
        """The length of a tangent, with gradient 0 at 0."""
        return safe_sqrt(self.wide_square(x, v, v, of="inner")).to(x.real.dtype)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The squared geodesic distance, which is smooth at x = y."""
        v = self.log(x, y)
        return self.inner(x, v, v)

    def dist(self, x: Tensor, y: Tensor) -> Tensor:
        """The geodesic distance, with gradient 0 at x = y."""
        return safe_sqrt(self.wide_square(x, y, of="dist2")).to(x.real.dtype)

    def wide_square(self, *tensors: Tensor, of: str) -> Tensor:
        """The member `of`, such as `dist2`, in double precision where single may be too narrow."""
        if of == "dist2" and inherits(self, of):
            v = self.log(*tensors)
            return self.wide_square(tensors[0], v, v, of="inner")
        if self.has_units or inherits(self, of):
            return wide_enough(getattr(self, of), *tensors)
        return getattr(self, of)(*tensors)

    def geodesic(self, x: Tensor, y: Tensor, t: float | Tensor) -> Tensor:
        """The point at time t from x (0) to y (1). A tensor t broadcasts with the batch axes."""
        return self.exp(x, self.log(x, y) * self._per_point_time(t, x))

    def retract(self, x: Tensor, v: Tensor) -> Tensor:
        """A step that agrees with `exp` to first order and sheds rounding drift."""
        return self.project(x + v)

    def quick_retract(self, x: Tensor, v: Tensor) -> Tensor:
        """An optimiser's step, for which any retraction will do."""
        return self.retract(x, v)

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """`inner` for each part of a point that Adam scales apart, shaped to multiply tangents."""
        return self.per_point(self.inner(x, u, v))

    def bounded_exp(self, x: Tensor, v: Tensor) -> Tensor:
        """`exp` for heads, which must give a point even where a long tangent would overflow."""
        return self.exp(x, v)

    def carry_momentum(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The tangent v at x, brought along on an optimiser's step to y.

        It is `transport`, unless the metric is so near the ambient one that projection will do.
        """
        if getattr(type(self).inner, "is_steady", False):
            return self.to_tangent(y, v)
        return self.transport(x, y, v)

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        """The `dim` real coordinates of v in an orthonormal basis of the tangent space at x."""
        axis = self.sample_axis
        return self.inner(x.unsqueeze(axis), numerical.tangent_basis(self, x), v.unsqueeze(axis))

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        """The tangent at x with coordinates c (..., dim): the inverse of `to_coords`."""
        return (self.per_point(c) * numerical.tangent_basis(self, x)).sum(self.sample_axis)

    def random(
        self,
        *batch: int,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> Tensor:
        """Random points: uniform ones on the built-in compact manifolds."""
        dtype = dtype or torch.get_default_dtype()
        dtype = torch.promote_types(dtype, torch.complex64 if self.is_complex else torch.float32)
        source = device_of(generator, device)
        noise = torch.randn((*batch, *self.shape), generator=generator, dtype=dtype, device=source)
        return self.from_noise(noise.to(device))

    def from_noise(self, noise: Tensor) -> Tensor:
        """The random point that `random` makes of white ambient noise."""
        return self.project(noise)

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Whether each item is a point, to within `atol` (by default 1e-4; 1e-6 in float64)."""
        return self.largest((self.project(x) - x).abs()) <= self.tolerance(x, atol)

    def validate(self, x: Tensor, name: str = "x", *, allow_nan: bool = False) -> None:
        """Raise a ValueError naming the first item that is not a point. Waits for the device."""
        coarse = isinstance(x, Tensor) and x.dtype in (torch.float16, torch.bfloat16)
        with torch.no_grad():
            # Points saved in single precision and widened later are still accepted.
            bad = ~self.contains(x, 4 * torch.finfo(x.dtype).eps if coarse else 1e-4)
            if not bad.any():
                return
            broken = ~self.largest(x.abs()).isfinite()
        if broken.any() and not allow_nan:
            raise ValueError(f"{name}{first_item(broken)} holds NaN or infinity: drop or repair it")
        if (bad := bad & ~broken).any():
            count = f" ({int(bad.sum())} of {bad.numel()} items are not)" if bad.ndim else ""
            raise ValueError(
                f"{name}{first_item(bad)} is not a point of {self}{count}: "
                "drop it, or move it onto the manifold with project()"
            )

    cdist = pairwise.cdist
    nearest = pairwise.nearest

    @property
    def embedding_shape(self) -> tuple[int, ...]:
        """The shape of what `embed` makes of a point."""
        return self.shape

    def embed(self, x: Tensor) -> Tensor:
        """Points as numbers that can be averaged and regressed: x itself, unless it wraps."""
        return x

    def unembed(self, a: Tensor) -> Tensor:
        """The point whose `embed` is nearest to a."""
        return self.project(a)

    def chordal_dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The squared straight-line distance between the points as embedded in a vector space."""
        chord = self.embed(x) - self.embed(y)
        return dot(chord, chord, len(self.embedding_shape))

    @property
    def has_plain_chords(self) -> bool:
        """Whether points are their own embedding, so that a chord is the difference of two."""
        return inherits(self, "chordal_dist2") and inherits(self, "embed")

    def chordal_dist(self, x: Tensor, y: Tensor) -> Tensor:
        """The square root of `chordal_dist2`, with gradient 0 at x = y."""
        return safe_sqrt(self.wide_square(x, y, of="chordal_dist2")).to(x.real.dtype)

    def chordal_norm2(self, x: Tensor) -> Tensor:
        """The squared length of a point in the embedding of `chordal_dist2`."""
        x = self.embed(x)
        return dot(x, x, len(self.embedding_shape))

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        """A linear map onto the tangent space that takes numbers of size 1 to lengths of size 1.

        Unlike `from_coords` it is continuous in x, so weights learnt through it can be stored.
        """
        return self.to_tangent(x, a)

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        """The gradient in this metric, from the ambient gradient that autograd gives."""
        return self.to_tangent(x, gradient)

    def mean_log(self, x: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        """The sum of weights (..., N) times log(x, points), for points (..., N, *shape)."""
        axis = self.sample_axis
        return (self.per_point(weights) * self.log(x.unsqueeze(axis), points)).sum(axis)

    def center_start(self, points: Tensor, weights: Tensor) -> Tensor | None:
        """Where searches for a centre of points (..., N, *shape) start; None for a central sample.

        `weights` (..., N) sum to 1. Override it where means have many local minima.
        """
        return None

    def exact_mean(self, points: Tensor, weights: Tensor) -> Tensor | None:
        """The best of many local Karcher means, where no search is needed for it; else None."""
        return None

    def needs_double(self, x: Tensor, residual: Tensor) -> bool:
        """Whether a search that ended at x in single precision would gain from double."""
        return False

    @property
    def is_euclidean(self) -> bool:
        """Whether every tensor is a point and geodesics are straight, so plain arithmetic holds."""
        return False

    @property
    def has_canonical_frames(self) -> bool:
        """Whether it is (part of) `Stiefel` with that metric, so that steps can be products."""
        return False

    def translation_mask(self) -> Tensor:
        """Booleans of `shape`, true at the entries to which adding a constant is an isometry."""
        return torch.zeros(self.shape, dtype=torch.bool)

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        """One block of `cdist`, without gradients; override it where a product is faster."""
        return tables.table(self, self.dist, xs, ys)

    def chordal_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        """`dist_table` for `chordal_dist`."""
        if self.has_plain_chords and not self.is_complex:
            return tables.flat_table(self.flat_entries(xs), self.flat_entries(ys))
        return tables.table(self, self.chordal_dist, xs, ys)

    def isometric(self, points: Tensor) -> tuple["Manifold", Tensor]:
        """A manifold, and points of it with the same distances, on which `cdist` is cheaper."""
        return self, points

    @property
    def table_cost(self) -> int:
        """How many numbers `dist_table` holds per pair, which sets the size of its blocks."""
        return math.prod(self.shape)

    def cut_locus_share(self, x: Tensor, y: Tensor) -> Tensor:
        """The share of the way from x to its cut locus at which y lies; 0 if it is not known."""
        radius = self.injectivity_radius
        if radius == math.inf or (radius is None and self.log_iterates):
            return self.zero_for_each(x, y)
        return self.dist(x, y) / radius if radius else numerical.cut_locus_share(self, x, y)

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        """The volume element in normal coordinates: log |det| of the derivative of exp at v."""
        return numerical.log_volume(self, x, v)

    def split_factors(self, x: Tensor) -> list[tuple["Manifold", Tensor]]:
        """Of a product, each factor with its part (..., copies, *shape) of x; otherwise nothing."""
        return []

    def join_factors(self, parts: Sequence[Tensor]) -> Tensor:
        """The point with the parts that `split_factors` gives."""
        raise NotImplementedError(f"{self} is no product")

    def spread(self, center: Tensor, points: Tensor) -> Tensor:
        """The size of a tangent's entries from `center` to points (N, *shape): a head's gain.

        It is one number, or one for each column where columns have their own units.
        """
        measure = self.chordal_dist2 if self.log_iterates and not self.exp_iterates else self.dist2
        return (measure(center, points).mean() / max(1, self.dim)).sqrt()

    @classmethod
    def from_targets(cls, targets: Targets) -> TargetForm:
        """The manifold whose sizes suit raw targets, and how they become its points."""
        return sized_for(cls, targets).read_targets(targets)

    def read_targets(self, targets: Targets) -> TargetForm:
        """The same once the sizes are given. By default, targets are points but for rounding."""
        if math.prod(targets.shape) != math.prod(self.shape):
            raise targets.refuse(f"{self} needs {self.shape}: change its sizes")
        return rounded_points(self, f"a point of {self}")

    def other_forms(self, points: Tensor, targets: Targets) -> dict[str, Tensor]:
        """What `predict` writes beside points (N, *shape), by name, after training on `targets`."""
        return {}


wrap_members(Manifold)


def inherits(manifold: Manifold, name: str, owner: type = Manifold) -> bool:
    """Whether a member of `manifold` is still the one that `owner` defines."""
    return getattr(type(manifold), name) is getattr(owner, name)


def keeps_geometry(manifold: Manifold, owner: type) -> bool:
    """Whether `manifold` has the geodesics and metric of `owner`, and so its closed forms."""
    return all(inherits(manifold, name, owner) for name in ("inner", "exp", "log", "project"))
