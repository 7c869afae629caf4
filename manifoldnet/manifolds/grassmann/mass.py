"""A mass matrix M, the inner product aᴴMb between columns, with its products and its root."""

import functools
import hashlib
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet._ops.precision import widen
from manifoldnet._ops.primitive import define_op
from manifoldnet._ops.rule import Gradients, Rule, transformed
from manifoldnet.linalg import full_precision
from manifoldnet.linalg.products import einsum

_ASYMMETRY = 1e-5  # of an entry, against its two diagonal entries: what six printed digits leave
_LANCZOS_STEPS, _CLEARLY_POSITIVE = 60, 1e-2
_WIDEST_BAND = 1000  # beyond which a Cholesky factor fills in too much, as for meshes of volumes
_NOT_DEFINITE = (
    "mass is not positive definite: give the mass matrix, not a stiffness matrix, and leave out "
    "constrained degrees of freedom"
)


class Mass:
    """A real symmetric positive definite matrix: its diagonal, or dense, or sparse.

    Methods take columns (..., n, q), real or complex. `times` costs one pass over the non-zeros.
    The others use a root R, with M = RᵀR, which is found once, when first needed. It is the
    Cholesky factor or, where that would fill in, a polynomial in M that is exact to rounding.
    """

    def __init__(self, matrix: Any, n: int | None = None) -> None:
        self.matrix = _symmetric(_as_array(matrix, n))
        self.n, self.is_sparse = self.matrix.shape[0], not isinstance(self.matrix, np.ndarray)
        self.kind = "sparse" if self.is_sparse else "dense" if self.matrix.ndim > 1 else "diagonal"
        diagonal = self.matrix if self.matrix.ndim == 1 else self.matrix.diagonal()
        self._parts = {"mass": _tensors(self.matrix), "lengths": _tensors(np.sqrt(diagonal))}
        self._series: dict[tuple[float, bool], list[float]] = {}
        self._copies: dict[tuple[Any, ...], tuple[Tensor, ...]] = {}
        digest = hashlib.sha256()
        for part in self._parts["mass"]:
            digest.update(part.numpy().data)
        self.digest = digest.hexdigest()
        self._least = _least_eigenvalue(self.matrix) if self.matrix.ndim > 1 else 1.0
        if self._least < _CLEARLY_POSITIVE:
            self._factorize()

    def tensor(self) -> Tensor:
        """M in double precision: a vector, a dense matrix or a sparse COO matrix."""
        if not self.is_sparse:
            return torch.tensor(self.matrix, device="cpu")
        entries = self.matrix.tocoo()
        places, values = _tensors(np.stack(entries.coords).astype(np.int64)), _tensors(entries.data)
        return torch.sparse_coo_tensor(
            places[0], values[0][:, 0], entries.shape, is_coalesced=True, check_invariants=True
        )

    def lengths(self, like: Tensor) -> Tensor:
        """The lengths (n, 1) of the axes: the roots of the diagonal."""
        return self._like("lengths", like)[0]

    def times(self, a: Tensor) -> Tensor:
        """M a."""
        return self._apply("mass", a)

    def root_times(self, a: Tensor) -> Tensor:
        """R a, whose plain inner products are those of a under M."""
        self._factorize()
        if self._series:
            return self._power(0.5, a * self.lengths(a))
        return self._apply("root", self._permuted("order", a))

    def root_solve(self, a: Tensor) -> Tensor:
        """The inverse of `root_times`."""
        self._factorize()
        if self._series:
            return self._power(-0.5, a) / self.lengths(a)
        return self._permuted("places", self._apply("root", a, inverse=True))

    def solve(self, a: Tensor) -> Tensor:
        """M⁻¹ a."""
        self._factorize()
        if self._series:
            return self._power(-1, a / self.lengths(a)) / self.lengths(a)
        ordered = self._permuted("order", a)
        return self.root_solve(self._apply("root", ordered, inverse=True, transposed=True))

    def _power(self, exponent: float, a: Tensor) -> Tensor:
        """A power of M with its diagonal scaled to 1, times a, by Clenshaw's recurrence."""
        first, *others, last = self._series[exponent, a.real.dtype == torch.float64]
        current, later = last * a, torch.zeros_like(a)
        for coefficient in reversed(others):
            step = self._apply("shifted", current) - later
            current, later = step.add_(a, alpha=coefficient), current
        return first * a + 0.5 * self._apply("shifted", current) - later

    def _apply(
        self, name: str, a: Tensor, inverse: bool = False, transposed: bool = False
    ) -> Tensor:
        if a.is_complex():
            parts = [self._apply(name, part, inverse, transposed) for part in (a.real, a.imag)]
            return torch.complex(*parts)
        parts = list(self._like(name, a))
        if self.is_sparse:
            return _SparseMap.apply(_Form(inverse, transposed), a, *parts)
        if self.kind == "diagonal":
            return a / parts[0] if inverse else a * parts[0]
        with full_precision(a):
            return einsum("ji,...jq->...iq" if transposed else "ij,...jq->...iq", parts[inverse], a)

    def _permuted(self, name: str, a: Tensor) -> Tensor:
        return a.index_select(-2, self._like(name, a)[0]) if self.is_sparse else a

    def _like(self, name: str, like: Tensor) -> tuple[Tensor, ...]:
        """A part on the device and in the precision of `like`."""
        dtype, device = like.real.dtype, like.device
        if not torch.compiler.is_compiling() and (name, dtype, device) in self._copies:
            return self._copies[name, dtype, device]
        parts = self._parts[name]
        copy = tuple(t.to(device, dtype if t.is_floating_point() else None) for t in parts)
        # What a trace, a transform or inference mode makes is of no use outside it.
        if not (torch.compiler.is_compiling() or transformed() or copy[-1].is_inference()):
            self._copies[name, dtype, device] = copy
        return copy

    def _factorize(self) -> None:
        if "root" in self._parts or self._series:
            return
        if self.kind == "diagonal":
            self._parts["root"] = self._parts["lengths"]
        elif self.kind == "dense":
            self._parts["root"] = _dense_root(self.matrix)
        elif self._least >= _CLEARLY_POSITIVE and _bandwidth(self.matrix) > _WIDEST_BAND:
            shifted, series = _chebyshev(self.matrix, 0.7 * self._least)
            self._parts["shifted"], self._series = _tensors(shifted), series
        else:
            root, places = _sparse_root(self.matrix)
            self._parts["places"] = _tensors(places.astype(np.int64))
            self._parts["order"] = _tensors(np.argsort(places))
            self._parts["root"] = _tensors(root)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mass, (self.matrix,)

    def __deepcopy__(self, _: Any) -> "Mass":
        return self  # it never changes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mass) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.digest[:8]}>"


def _as_array(matrix: Any, n: int | None) -> Any:
    """A vector, a dense matrix or a CSR matrix of doubles, of its own memory."""
    from scipy import sparse  # slow to import

    if isinstance(matrix, Tensor):
        matrix = widen(matrix.detach().cpu())
        if matrix.layout == torch.strided:
            matrix = matrix.numpy(force=True)
        else:
            entries = matrix.to_sparse_coo().coalesce()
            places = tuple(entries.indices().numpy())
            matrix = sparse.coo_array((entries.values().numpy(), places), tuple(matrix.shape))
    matrix = matrix if sparse.issparse(matrix) else np.asarray(matrix)
    if matrix.dtype.kind not in "fiu":
        raise TypeError(f"mass must be a vector or a matrix of real numbers, not of {matrix.dtype}")
    rows = max(matrix.shape, default=0) if n is None else n
    if not rows or matrix.shape not in [(rows,), (rows, 1), (1, rows), (rows, rows)]:
        raise ValueError(
            f"mass has shape {matrix.shape}, but columns of {rows} numbers need ({rows}, {rows}), "
            f"or ({rows},) for its diagonal: give one row for each degree of freedom"
        )
    if rows == 1 or matrix.shape != (rows, rows):
        return np.array(matrix.toarray() if sparse.issparse(matrix) else matrix, float).ravel()
    return (
        sparse.csr_array(matrix, dtype=float) if sparse.issparse(matrix) else matrix.astype(float)
    )


def _symmetric(matrix: Any) -> Any:
    """`matrix` without its rounding asymmetry, and as a vector if it is diagonal."""
    from scipy import sparse

    if not np.isfinite(matrix.data if sparse.issparse(matrix) else matrix).all():
        raise ValueError("mass holds NaN or infinity: repair it")
    diagonal = matrix if matrix.ndim == 1 else matrix.diagonal().copy()
    if (diagonal <= 0).any():
        row = int((diagonal <= 0).argmax())
        raise ValueError(
            f"mass is not positive definite, as entry {row} of its diagonal is {diagonal[row]:g}: "
            "leave out degrees of freedom that have no mass"
        )
    if matrix.ndim == 1 or (matrix != 0).sum() == len(diagonal):
        return diagonal
    scale = sparse.diags_array(diagonal**-0.5)
    if abs(scale @ (matrix - matrix.T) @ scale).max() > _ASYMMETRY:
        raise ValueError(
            "mass is not symmetric: give both of its triangles, as they were before boundary "
            "conditions replaced any rows"
        )
    matrix = (matrix + matrix.T) / 2
    return matrix.sorted_indices() if sparse.issparse(matrix) else np.ascontiguousarray(matrix)


def _least_eigenvalue(matrix: Any) -> float:
    """That of the matrix scaled to a unit diagonal, as Lanczos steps see it from above.

    For finite elements it is far from 0 on any mesh, so no factorisation has to prove it positive.
    """
    scale = matrix.diagonal() ** -0.5
    current = np.random.default_rng(0).standard_normal(len(scale))
    current, previous, length = current / np.linalg.norm(current), 0 * current, 0.0
    diagonal, beside = [], []
    for _ in range(_LANCZOS_STEPS):
        following = scale * (matrix @ (scale * current)) - length * previous
        diagonal.append(following @ current)
        following -= diagonal[-1] * current
        if (length := float(np.linalg.norm(following))) < 1e-8:
            break
        beside.append(length)
        previous, current = current, following / length
    return np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[: len(diagonal) - 1], -1))[0]


def _bandwidth(matrix: Any) -> int:
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    places = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    rows, columns = matrix.tocoo().coords
    return int((places[rows] - places[columns]).max())


def _chebyshev(matrix: Any, low: float) -> tuple[Any, dict[tuple[float, bool], list[float]]]:
    """The scaled matrix with its spectrum moved into (-2, 2), and the series of its powers.

    Each series is under its exponent and whether it is for double precision.
    """
    from scipy import sparse

    scale = sparse.diags_array(matrix.diagonal() ** -0.5)
    scaled = scale @ matrix @ scale
    high = abs(scaled).sum(1).max()
    middle, half = (high + low) / 2, (high - low) / 2
    rate = math.log((high**0.5 + low**0.5) / (high**0.5 - low**0.5))
    series = {
        (exponent, is_double): np.polynomial.chebyshev.chebinterpolate(
            lambda t, exponent=exponent: (middle + half * t) ** exponent,  # type: ignore[misc]
            2 + math.ceil((35 if is_double else 16) / rate),
        ).tolist()
        for exponent in (0.5, -0.5, -1)
        for is_double in (False, True)
    }
    shifted = (scaled - middle * sparse.eye_array(matrix.shape[0])) * (2 / half)
    return sparse.csr_array(shifted).sorted_indices(), series


def _require_pivots(pivots: np.ndarray, diagonal: np.ndarray) -> None:
    """The last pivot of a singular matrix is rounding, which grows with the size."""
    if not (pivots > 4 * len(pivots) * np.finfo(float).eps * diagonal).all():
        raise ValueError(_NOT_DEFINITE)


def _dense_root(matrix: np.ndarray) -> tuple[Tensor, ...]:
    """R and its inverse."""
    from scipy import linalg

    try:
        root = linalg.cholesky(matrix)
    except linalg.LinAlgError as error:
        raise ValueError(_NOT_DEFINITE) from error
    _require_pivots(root.diagonal() ** 2, matrix.diagonal())
    return _tensors(root) + _tensors(linalg.solve_triangular(root, np.eye(len(root))))


def _sparse_root(matrix: Any) -> tuple[Any, np.ndarray]:
    """R for an order of the rows that keeps it sparse, and the place of each row in that order."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    try:
        lu = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    except RuntimeError as error:  # it is singular
        raise ValueError(_NOT_DEFINITE) from error
    upper = lu.U
    if (lu.perm_r != lu.perm_c).any():
        raise ValueError(_NOT_DEFINITE)
    _require_pivots(upper.diagonal()[lu.perm_c], matrix.diagonal())
    root = sparse.csr_array(sparse.diags_array(upper.diagonal() ** -0.5) @ upper)
    return root.sorted_indices(), lu.perm_c


def _tensors(array: Any) -> tuple[Tensor, ...]:
    """Of a CSR matrix, its three arrays. A vector of real numbers becomes a column."""
    if isinstance(array, np.ndarray):
        arrays = [array[:, None] if array.ndim == 1 and array.dtype.kind == "f" else array]
    else:
        arrays = [array.indptr.astype(np.int32), array.indices.astype(np.int32), array.data]
    with torch.inference_mode(False):
        return tuple(torch.from_numpy(np.ascontiguousarray(each)) for each in arrays)


class _Form(NamedTuple):
    inverse: bool
    transposed: bool


@functools.cache
def _spend_beta_warning() -> None:
    """torch says once that its CSR tensors are in beta, which no user of ours can act on."""
    with warnings.catch_warnings(action="ignore"):
        torch.eye(1).to_sparse_csr()


def _sparse_map(
    a: Tensor, starts: Tensor, columns: Tensor, values: Tensor, inverse: bool, transposed: bool
) -> Tensor:
    """A CSR matrix, or the inverse of an upper triangular one, times the columns a."""
    n, moved = a.shape[-2], a.movedim(-2, 0)
    flat = moved.reshape(n, moved.numel() // n)
    if not flat.numel():
        return a.new_empty(a.shape)
    if inverse:
        from scipy.sparse import csr_array, linalg

        upper = csr_array(tuple(t.numpy(force=True) for t in (values, columns, starts)), (n, n))
        triangle, right = upper.T if transposed else upper, flat.numpy(force=True)
        out = torch.from_numpy(linalg.spsolve_triangular(triangle, right, transposed)).to(a)
    else:
        _spend_beta_warning()
        matrix = torch.sparse_csr_tensor(
            starts, columns, values, (n, n), device=a.device, check_invariants=False
        )
        with full_precision(a):
            out = (matrix.mT if transposed else matrix) @ flat.contiguous()
    return out.reshape(moved.shape).movedim(0, -2).contiguous()


_sparse_op = define_op("sparse_map", _sparse_map, lambda a, *_: a.new_empty(a.shape))


class _SparseMap(Rule):
    @staticmethod
    def value(form: _Form, a: Tensor, starts: Tensor, columns: Tensor, values: Tensor) -> Tensor:
        if not torch.compiler.is_exporting() or form.inverse or form.transposed:
            return _sparse_op(a, starts, columns, values, form.inverse, form.transposed)
        # An exported program must run without this package, and holds no sparse tensors.
        marks = torch.zeros_like(columns, dtype=torch.long)
        rows = marks.index_fill(0, starts[1:-1].long(), 1).cumsum(0)  # no row is empty
        terms = a.index_select(-2, columns.long()) * values[:, None]
        return torch.zeros_like(a).scatter_add(-2, rows[:, None].expand_as(terms), terms)

    @staticmethod
    def vjp(form: _Form, _: Sequence[bool], grad: Tensor, *saved: Tensor) -> Gradients:
        return [_SparseMap.apply(_Form(form.inverse, not form.transposed), grad, *saved[1:])]

    @staticmethod
    def jvp(form: _Form, tangents: Sequence[Tensor], *saved: Tensor) -> Tensor:
        return _SparseMap.apply(form, tangents[0], *saved[1:])
