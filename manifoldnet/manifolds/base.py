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
    """The base class of Riemannian manifolds, whose points and tangents are tensors.

    In every method, `x` and `y` are points, `u` and `v` are tangents at `x`, and `a` is any tensor
    of the ambient space. All have the shape `(..., *shape)`, and their batch axes broadcast. A
    point or tangent comes back in that shape, and a number such as a distance in the shape `(...)`.

    A subclass sets `shape` and `dim` and defines the five abstract methods. The other methods
    assume the ambient metric, unless `inner` is overridden. Overrides get their arguments checked
    and brought to one dtype, and run with autocast off.

    Attributes:
        shape: The shape of one point.
        dim: The number of real degrees of freedom.
        is_complex: Whether points are complex.
        has_units: Whether its own `inner` and `dist2` square lengths that have a unit. They are
            then called in float64 wherever float32 would overflow or underflow.
        resolution: The relative noise of a numerical `log`, at which descents stop.
        log_iterates: Whether `log` is an iterative search. `fit` then trains on chords.
        exp_iterates: Whether `exp` iterates too. `fit` then trains on tangents, and `export` fails.
        injectivity_radius: The distance to the cut locus; `math.inf` if there is none. Means and
            medians search for a better minimum when samples lie near it.
        average_is_central: Whether the projected average is a good start for the Karcher mean.
        replays: Whether CPU heads and losses may record and replay its maps. They must be torch
            functions of their arguments and of hashable attributes alone. It is not inherited.
        names: Its name on the command line, then other spellings; `()` for none. The default is
            the class name, in any letter case and with or without underscores.
        stored_as: The kind of file that `analyze` reads for it.
        drawn_as: How reports draw a point: `"entries"`; `"direction"` for unit vectors; `"angles"`;
            `"frame"` for orthonormal columns; `"ellipsoid"` for covariances; `"landmarks"` or
            `"outline"`, which call its `outline(x)`; `"ball"`, which uses its `to_ball(x)` and
            `radius`. If it has `align(x, y)`, predictions are aligned with their targets. A picture
            that cannot be drawn is left out with a warning.
        distance_is_angle: Whether distances are radians, which reports also give in degrees.
    """

    has_units: bool = False
    resolution: float = 0.0
    log_iterates: bool = False
    exp_iterates: bool = False
    injectivity_radius: float | None = None
    average_is_central: bool = False
    names: tuple[str, ...]
    stored_as: Literal["arrays", "landmarks", "outlines", "rotations", "poses"] = "arrays"
    drawn_as: Drawing = "entries"
    distance_is_angle: bool = False

    def __init_subclass__(cls) -> None:
        wrap_members(cls)
        if "__init__" in vars(cls):
            cls.__init__ = registering(vars(cls)["__init__"])  # type: ignore[method-assign]

    @abstractmethod
    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """The point at time 1 of the geodesic that leaves x with velocity v."""

    @abstractmethod
    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """The shortest tangent at x whose `exp` is y. At the cut locus it is one of several."""

    @abstractmethod
    def project(self, a: Tensor) -> Tensor:
        """The point nearest to the ambient tensor a. A point is left as it is."""

    @abstractmethod
    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        """The orthogonal projection of the ambient tensor a on the tangent space at x."""

    @abstractmethod
    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The parallel transport of the tangent v from x to y, along the geodesic of `log`."""

    @steady
    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """The metric: the inner product of the tangents u and v at x."""
        return dot(spread_over(x, u), v, len(self.shape))

    def norm(self, x: Tensor, v: Tensor) -> Tensor:
        """The length of the tangent v at x. Its gradient at v = 0 is 0."""
        return safe_sqrt(self.wide_square(x, v, v, of="inner")).to(x.real.dtype)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The squared geodesic distance between x and y, which is smooth at x = y."""
        v = self.log(x, y)
        return self.inner(x, v, v)

    def dist(self, x: Tensor, y: Tensor) -> Tensor:
        """The geodesic distance between x and y. Its gradient at x = y is 0."""
        return safe_sqrt(self.wide_square(x, y, of="dist2")).to(x.real.dtype)

    def wide_square(self, *tensors: Tensor, of: str) -> Tensor:
        """The method named `of`, such as `dist2`, on `tensors`; in float64 if they need it."""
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
        """A step from x along v that agrees with `exp` to first order, and corrects drift."""
        return self.project(x + v)

    def quick_retract(self, x: Tensor, v: Tensor) -> Tensor:
        """An optimiser's step from x along v. Override it if some retraction is cheaper."""
        return self.retract(x, v)

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """`inner` of u and v at x, for each part that Adam scales separately; shaped to scale v."""
        return self.per_point(self.inner(x, u, v))

    def bounded_exp(self, x: Tensor, v: Tensor) -> Tensor:
        """`exp(x, v)` for heads, which must give a point even if a long tangent would overflow."""
        return self.exp(x, v)

    def carry_momentum(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The momentum v of an optimiser, moved from x to y.

        It is `transport`, or `to_tangent(y, v)` if the metric is close to the ambient one.
        """
        if getattr(type(self).inner, "is_steady", False):
            return self.to_tangent(y, v)
        return self.transport(x, y, v)

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        """The coordinates `(..., dim)` of the tangent v in an orthonormal basis at x.

        The basis can jump as x moves. The default serves points of up to 256 numbers.
        """
        axis = self.sample_axis
        return self.inner(x.unsqueeze(axis), numerical.tangent_basis(self, x), v.unsqueeze(axis))

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        """The tangent at x with the coordinates c `(..., dim)`: the inverse of `to_coords`."""
        return (self.per_point(c) * numerical.tangent_basis(self, x)).sum(self.sample_axis)

    def random(
        self,
        *batch: int,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> Tensor:
        """Random points `(*batch, *shape)`, uniform on the built-in compact manifolds.

        `generator`, `dtype` and `device` are as in `torch.randn`.
        """
        dtype = dtype or torch.get_default_dtype()
        dtype = torch.promote_types(dtype, torch.complex64 if self.is_complex else torch.float32)
        source = device_of(generator, device)
        noise = torch.randn((*batch, *self.shape), generator=generator, dtype=dtype, device=source)
        return self.from_noise(noise.to(device))

    def from_noise(self, noise: Tensor) -> Tensor:
        """The point that `random` makes of standard normal `noise` of shape `(..., *shape)`."""
        return self.project(noise)

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Whether each item of x is a point, to within `atol` (by default 1e-4; float64: 1e-6)."""
        return self.largest((self.project(x) - x).abs()) <= self.tolerance(x, atol)

    def validate(self, x: Tensor, name: str = "x", *, allow_nan: bool = False) -> None:
        """Raise a ValueError for the first item of x that is not a point. It waits for the device.

        The message calls the tensor `name`. With `allow_nan`, non-finite items pass.
        """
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
    """The method `cdist(X, Y=None)`: the distances between all pairs of points."""
    nearest = pairwise.nearest
    """The method `nearest(X, Y=None, k=1)`: the k nearest neighbours of each point."""

    @property
    def embedding_shape(self) -> tuple[int, ...]:
        """The shape of one result of `embed`."""
        return self.shape

    def embed(self, x: Tensor) -> Tensor:
        """The points x as numbers that can be averaged and regressed; by default x itself.

        Chords, the extrinsic mean and `ProjectionHead` use it. Override it if entries wrap around.
        """
        return x

    def unembed(self, a: Tensor) -> Tensor:
        """The point whose `embed` is nearest to a."""
        return self.project(a)

    def chordal_dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The squared straight-line distance between x and y in the embedding space."""
        chord = self.embed(x) - self.embed(y)
        return dot(chord, chord, len(self.embedding_shape))

    @property
    def has_plain_chords(self) -> bool:
        """Whether points are their own embedding, so that a chord is the difference of two."""
        return inherits(self, "chordal_dist2") and inherits(self, "embed")

    def chordal_dist(self, x: Tensor, y: Tensor) -> Tensor:
        """The straight-line distance between x and y in the embedding space."""
        return safe_sqrt(self.wide_square(x, y, of="chordal_dist2")).to(x.real.dtype)

    def chordal_norm2(self, x: Tensor) -> Tensor:
        """The squared length of x in the embedding space of `chordal_dist2`."""
        x = self.embed(x)
        return dot(x, x, len(self.embedding_shape))

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        """A linear map from a to a tangent at x, which takes entries of size 1 to lengths of 1.

        Unlike `from_coords` it is continuous in x, so weights learnt through it can be stored.
        """
        return self.to_tangent(x, a)

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        """The gradient at x in this metric, from the ambient `gradient` that autograd gives."""
        return self.to_tangent(x, gradient)

    def mean_log(self, x: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        """The sum of `weights` `(..., N)` times `log(x, points)`, for `(..., N, *shape)` points."""
        axis = self.sample_axis
        return (self.per_point(weights) * self.log(x.unsqueeze(axis), points)).sum(axis)

    def center_start(self, points: Tensor, weights: Tensor) -> Tensor | None:
        """The start of searches for a mean or median; None starts them at a central sample.

        `points` are `(..., N, *shape)`, and `weights` `(..., N)` sum to 1.
        """
        return None

    def exact_mean(self, points: Tensor, weights: Tensor) -> Tensor | None:
        """The global Karcher mean of `points` with `weights`, if a formula gives it; else None."""
        return None

    def needs_double(self, x: Tensor, residual: Tensor) -> bool:
        """Whether a float32 mean that ended at x with `residual` should be finished in float64."""
        return False

    @property
    def is_euclidean(self) -> bool:
        """Whether every tensor is a point and geodesics are straight, so plain arithmetic holds."""
        return False

    @property
    def has_canonical_frames(self) -> bool:
        """Whether it is `Stiefel` or a part of it, so optimisers can step by matrix products."""
        return False

    def translation_mask(self) -> Tensor:
        """Booleans of `shape`, true at the entries to which adding a constant is an isometry."""
        return torch.zeros(self.shape, dtype=torch.bool)

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        """One block `(..., N, M)` of `cdist` between samples `xs` and `ys`, without gradients."""
        return tables.table(self, self.dist, xs, ys)

    def chordal_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        """One block `(..., N, M)` of `chordal_dist` between samples `xs` and `ys`."""
        if self.has_plain_chords and not self.is_complex:
            return tables.flat_table(self.flat_entries(xs), self.flat_entries(ys))
        return tables.table(self, self.chordal_dist, xs, ys)

    def isometric(self, points: Tensor) -> tuple["Manifold", Tensor]:
        """A manifold on which `cdist` is cheaper, and `points` mapped isometrically onto it."""
        return self, points

    @property
    def table_cost(self) -> int:
        """How many numbers `dist_table` holds per pair, which sets the size of its blocks."""
        return math.prod(self.shape)

    def cut_locus_share(self, x: Tensor, y: Tensor) -> Tensor:
        """The fraction of the way from x to its cut locus at which y lies; 0 if it is unknown.

        Without an `injectivity_radius`, it looks for a shorter way back from twice as far as y.
        """
        radius = self.injectivity_radius
        if radius == math.inf or (radius is None and self.log_iterates):
            return self.zero_for_each(x, y)
        return self.dist(x, y) / radius if radius else numerical.cut_locus_share(self, x, y)

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        """log |det| of the derivative of `exp(x, ·)` at v, which densities need.

        The default takes finite differences, in up to 256 dimensions.
        """
        return numerical.log_volume(self, x, v)

    def split_factors(self, x: Tensor) -> list[tuple["Manifold", Tensor]]:
        """For a product, each factor with its part `(..., copies, *shape)` of x; else `[]`."""
        return []

    def join_factors(self, parts: Sequence[Tensor]) -> Tensor:
        """The point made of the `parts` that `split_factors` gives."""
        raise NotImplementedError(f"{self} is no product")

    def spread(self, center: Tensor, points: Tensor) -> Tensor:
        """The size of the entries of tangents from `center` to `points` `(N, *shape)`.

        It sets a head's gain. It is one number, or one a column if columns have their own units.
        """
        measure = self.chordal_dist2 if self.log_iterates and not self.exp_iterates else self.dist2
        return (measure(center, points).mean() / max(1, self.dim)).sqrt()

    @classmethod
    def from_targets(cls, targets: Targets) -> TargetForm:
        """A `TargetForm` for raw `targets`, with a manifold whose sizes suit them."""
        return sized_for(cls, targets).read_targets(targets)

    def read_targets(self, targets: Targets) -> TargetForm:
        """A `TargetForm` for raw `targets`. By default, entries must be within 0.02 of a point."""
        if math.prod(targets.shape) != math.prod(self.shape):
            raise targets.refuse(f"{self} needs {self.shape}: change its sizes")
        return rounded_points(self, f"a point of {self}")

    def other_forms(self, points: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Further arrays for `predict` to write beside `points`, after training on `targets`."""
        return {}


wrap_members(Manifold)


def inherits(manifold: Manifold, name: str, owner: type = Manifold) -> bool:
    """Whether a member of `manifold` is still the one that `owner` defines."""
    return getattr(type(manifold), name) is getattr(owner, name)


def keeps_geometry(manifold: Manifold, owner: type) -> bool:
    """Whether `manifold` has the geodesics and metric of `owner`, and so its closed forms."""
    return all(inherits(manifold, name, owner) for name in ("inner", "exp", "log", "project"))
