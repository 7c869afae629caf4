"""The scikit-learn transformer."""

import math
from typing import Any, Literal, get_args

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor
from tqdm.auto import tqdm

from manifoldnet._core.dtypes import at_least_single
from manifoldnet._core.progress import is_watched
from manifoldnet.linalg import full_precision
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.bases import Space, as_basis, as_point, basis_manifold
from manifoldnet.oca import pyramid
from manifoldnet.oca.ascent import Ascent
from manifoldnet.oca.criteria import (
    Criterion,
    Function,
    Independence,
    Recognition,
    Sparseness,
    Variance,
)
from manifoldnet.oca.discriminant import feature_units
from manifoldnet.oca.sample import Items
from manifoldnet.oca.searches import GradientSearch, Search, StochasticSearch
from manifoldnet.oca.solver import Data, Solver
from manifoldnet.oca.starts import Start

_SEARCHES: dict[str, Search] = {"gradient": GradientSearch(), "stochastic": StochasticSearch()}
_UNSUPERVISED = (Independence, Sparseness, Variance)


class OCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Optimal Component Analysis: the linear projection that maximises a criterion.

    The method is by Liu, Srivastava and Gallivan (2004). The default criterion is the accuracy of
    a nearest-neighbour classifier. The published search overfits it, so the default fit is
    regularised. It divides each feature by its range, unless the given units clearly classify
    better. Then it fits three models, and keeps the best by the criterion on validation data:

    - `points` searches among Fisher's discriminants. The criterion is computed at the leave-one-out
      position of each item, which has a closed form, plus a little noise.
    - `rays` does the same with each class modelled as a ray, because a dim image of a face is a
      shorter vector than a bright one.
    - `likelihood` searches all directions and their scales. It maximises NCA's leave-one-out
      likelihood, with Student's kernel and noisy queries. The weight decay follows MacKay's
      evidence rule, and is lower for the features that prove relevant.

    Args:
        n_components: The number of features to make, d.
        criterion: A `Criterion`, or a function of a `Projection`. By default `Recognition()`.
        space: `grassmann` for a subspace, `stiefel` for orthonormal components, `directions` for
            components of length 1, or `euclidean` for any. On `grassmann`, a regularised fit
            returns a basis that is scaled for nearest neighbours, and is not orthonormal. On
            `stiefel` or `directions`, it returns the nearest point to that basis.
        search: `gradient`, `stochastic`, or a `GradientSearch` or `StochasticSearch` of your own.
        init: `pca`, `ica`, `fda`, `axes`, `random`, or an array like `components_`. `auto` is `fda`
            if there are labels and `pca` if not.
        n_chains: The number of searches, run as one batch from perturbed copies of the start. The
            best one is kept.
        max_iter: The steps of each search. The learning rate falls to zero over that many, so there
            is no tolerance and no warning. `history_` shows whether the criterion was still rising.
        regularize: False gives the published search, on the features as they are. `auto` is True if
            the criterion is recognition alone.
        ridge: The ridge of the discriminants, as a share of the mean variance. By default it
            follows from the leave-one-out error.
        validation_fraction: The share of items, 2,000 at most, that choose the model if there is no
            `X_val`. That model is then fitted to all items. With 0, the leave-one-out error chooses
            between `points` and `rays`.
        image_shape: (height, width) or (channels, height, width), for `levels`.
        levels: How often to halve the images. The smallest are solved first, and each larger size
            refines that for a quarter of `max_iter`. Pixels are then not divided by their ranges.
        reduce: Whether an unregularised search runs in the span of the data, which is exact unless
            the criterion reads the basis. By default it does where that is exact and faster.
        batch_size: With more items than this, each step reads a mini-batch from `ClassBatches`.
        device: Where to compute. By default the device of X, or the CPU.
        verbose: Whether to show progress. By default, on a terminal once a fit takes two seconds.
        random_state: Seeds the fit.

    Attributes:
        components_: (n_components, n_features). `transform` is `(X - mean_) @ components_.T`.
        mean_: (n_features,), the mean of the training items.
        history_: A dict for every fifth step of the search that was kept: `stage` (the model),
            `iteration`, `criterion` and, with labels, `accuracy`. A search that reads `X_val` adds
            `val_criterion` and `val_accuracy`.
        ridge_: The ridge of the discriminants, or None if the fit was not regularised.
        n_iter_: The steps taken in all searches.

    Examples:
        >>> y = torch.arange(40) % 2
        >>> X = torch.randn(40, 5) + 6 * y[:, None] * torch.eye(5)[3]  # feature 3 holds the class
        >>> oca = mn.oca.OCA(1, max_iter=5, random_state=0).fit(X, y)
        >>> int(abs(oca.components_).argmax()), oca.transform(X).shape
        (3, torch.Size([40, 1]))
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        criterion: Function | None = None,
        space: Space = "grassmann",
        search: Literal["gradient", "stochastic"] | Search = "gradient",
        init: Start | np.ndarray | Tensor = "auto",
        n_chains: int = 1,
        max_iter: int = 200,
        regularize: bool | Literal["auto"] = "auto",
        ridge: float | None = None,
        validation_fraction: float = 0.2,
        image_shape: tuple[int, ...] | None = None,
        levels: int = 0,
        reduce: bool | None = None,
        batch_size: int = 2048,
        device: torch.device | str | None = None,
        verbose: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.criterion = criterion
        self.space = space
        self.search = search
        self.init = init
        self.n_chains = n_chains
        self.max_iter = max_iter
        self.regularize = regularize
        self.ridge = ridge
        self.validation_fraction = validation_fraction
        self.image_shape = image_shape
        self.levels = levels
        self.reduce = reduce
        self.batch_size = batch_size
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        X_query: Any = None,
        y_query: Any = None,
    ) -> "OCA":
        """Learn the projection.

        Args:
            X: The training items (n_samples, n_features), as an array or a tensor.
            y: Their classes (n_samples,), as numbers or names.
            X_val: Items that only choose the model, or the best step of an unregularised search.
            y_val: Their classes.
            X_query: Items for the criterion to recognise among X. Without them, each item of X is
                left out in turn.
            y_query: Their classes.

        Returns:
            This estimator.
        """
        criterion = Criterion.of(self.criterion or Recognition())
        device = torch.device(self.device or (X.device if isinstance(X, Tensor) else "cpu"))
        data = self._read(criterion, device, (X, y), (X_query, y_query), (X_val, y_val))
        rows, labels = data.train
        generator = torch.Generator(device)
        generator.manual_seed(int(check_random_state(self.random_state).randint(2**31)))
        hidden = not (is_watched() if self.verbose is None else self.verbose)
        with (
            tqdm(unit="step", disable=hidden, delay=0 if self.verbose else 2, leave=False) as bar,
            torch.inference_mode(False),
            torch.no_grad(),
            full_precision(rows),
        ):
            solver = self._solver(criterion, data.train, generator, bar)
            shape, units = self._image_shape(rows.shape[1]), None
            if solver.regularize and labels is not None and not self.levels:
                units = feature_units(rows, labels)
            if units is not None:
                data = data.mapped(lambda each: each / units)
                if isinstance(solver.init, Tensor):
                    solver.init.mul_(units.unsqueeze(1))
            basis, self.history_, self.ridge_ = solver.solve(data, shape, self.levels)
        basis = basis if units is None else basis / units.unsqueeze(1)
        if solver.regularize and self.space in ("stiefel", "directions"):
            manifold = basis_manifold(self.space, *basis.shape)  # the search had another metric
            basis = as_basis(manifold, as_point(manifold, basis))
        self.components_ = basis.T.to(rows.dtype).contiguous().cpu().numpy()
        self.mean_ = rows.mean(0).cpu().numpy()
        self.n_iter_ = solver.ascent.steps
        return self

    def transform(self, X: Any) -> Any:
        """Project X (n_samples, n_features) to (n_samples, n_components). Tensors stay tensors."""
        check_is_fitted(self, "components_")
        if not isinstance(X, Tensor):
            X = validate_data(self, X, reset=False, dtype=_float_types(X))
            return (X - self.mean_.astype(X.dtype)) @ self.components_.T.astype(X.dtype)
        if X.shape[-1:] != (self.n_features_in_,):
            raise ValueError(
                f"X has shape {tuple(X.shape)}, but OCA was fitted on {self.n_features_in_} "
                "features: flatten each item"
            )
        X = at_least_single(X)
        return (X - X.new_tensor(self.mean_)) @ X.new_tensor(self.components_).T

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = getattr(self.criterion or Recognition, "needs_labels", False)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _read(self, criterion: Criterion, device: torch.device, *pairs: tuple[Any, Any]) -> Data:
        """The training, query and validation pairs as tensors, with classes numbered from 0."""
        (X, y), *others = [(_on_host(X), _on_host(y)) for X, y in pairs]
        # Criteria of ours that read no labels ignore them, as PCA does.
        labelled = criterion.needs_labels or (y is not None and self._may_use_labels(criterion))
        checks = {"dtype": _float_types(X), "ensure_min_samples": 2}
        if labelled and y is None:
            raise ValueError("OCA requires y to be passed, but the target y is None")
        if labelled:
            X, y = validate_data(self, X, y, **checks)
            check_classification_targets(y)
            classes, sizes = np.unique(y, return_counts=True)
            if criterion.needs_labels and (
                len(classes) < 2 or (sizes.max() < 2 and others[0][0] is None)
            ):
                raise ValueError(
                    f"y has {len(classes)} class(es) of up to {sizes.max()} item(s), but "
                    "recognition needs two classes, and two items in one of them"
                )
        else:
            X = validate_data(self, X, **checks)

        def items(rows: np.ndarray, names: Any) -> Items:
            labels = torch.as_tensor(np.searchsorted(classes, names)) if labelled else None
            shared = torch.from_numpy(np.require(rows, requirements=["C", "W"]))
            return Items(shared.to(device), None if labels is None else labels.to(device))

        parts: list[Items | None] = []
        for name, (rows, names) in zip(("query", "val"), others, strict=True):
            if rows is None and names is None:
                parts.append(None)
                continue
            if rows is None or names is None or not criterion.needs_labels:
                raise ValueError(f"X_{name} and y_{name} come together, and serve recognition only")
            rows, names = validate_data(self, rows, names, reset=False, dtype=X.dtype)
            if len(unknown := names[~np.isin(names, classes)]):
                raise ValueError(f"y_{name} has the class {unknown[0]}, which y lacks: drop it")
            parts.append(items(rows, names))
        return Data(items(X, y), *parts)

    def _may_use_labels(self, criterion: Criterion) -> bool:
        ours = all(isinstance(term, _UNSUPERVISED) for _, term in criterion.terms)
        return not ours or (isinstance(self.init, str) and self.init == "fda")

    def _solver(
        self, criterion: Criterion, train: Items, generator: torch.Generator, progress: tqdm
    ) -> Solver:
        n = train.rows.shape[1]
        d = size("n_components", self.n_components)
        if d > n:
            raise ValueError(f"n_components is {d}, but X has only {n} feature(s): lower it")
        basis_manifold(self.space, n, d)
        search = _SEARCHES.get(self.search) if isinstance(self.search, str) else self.search
        if search is None or not hasattr(search, "run"):
            raise ValueError(f"search is {self.search!r}: choose gradient or stochastic")
        if self.regularize not in (True, False, "auto"):
            raise ValueError(f"regularize is {self.regularize!r}: give True, False or 'auto'")
        regularize = bool(self.regularize)
        if self.regularize == "auto":
            regularize = all(isinstance(term, Recognition) for _, term in criterion.terms)
        if regularize and (criterion.reads_basis or not criterion.needs_labels):
            raise ValueError(
                f"regularize serves recognition from features alone, not {criterion}: turn it off"
            )
        if self.reduce and criterion.reads_basis:
            raise ValueError(f"{criterion} reads the basis, so reduce is not exact: turn it off")
        if self.ridge is not None and not 0 < self.ridge < math.inf:
            raise ValueError(f"ridge is {self.ridge}: give a positive number, or None")
        if not 0 <= self.validation_fraction < 1:
            raise ValueError(f"validation_fraction is {self.validation_fraction}: give 0 to 1")
        init = self._init(train, d)
        near = criterion.needs_labels and isinstance(init, str) and init in ("auto", "fda")
        if near and not regularize and self.search == "gradient":
            search = GradientSearch(0.05)  # in pixels, longer steps lose what FDA has found
        batch_size = size("batch_size", self.batch_size, 8)
        return Solver(
            Ascent(criterion, self.space, search, batch_size, generator, progress),
            d,
            init,
            size("n_chains", self.n_chains),
            size("max_iter", self.max_iter, 0),
            regularize,
            self.ridge,
            self.validation_fraction,
            self.reduce,
        )

    def _init(self, train: Items, d: int) -> Start | Tensor:
        if isinstance(self.init, str):
            if self.init not in get_args(Start):
                raise ValueError(f"init is {self.init!r}: choose from {', '.join(get_args(Start))}")
            if self.init == "fda" and train.labels is None:
                raise ValueError("init='fda' needs classes: pass y")
            return self.init
        init = check_array(_on_host(self.init), input_name="init")
        if init.shape != (d, train.rows.shape[1]):
            raise ValueError(
                f"init has shape {init.shape}, not {(d, train.rows.shape[1])}: give one row for "
                "each component"
            )
        return torch.tensor(init.T.copy(), dtype=torch.float64, device=train.rows.device)

    def _image_shape(self, n: int) -> pyramid.Shape:
        if not size("levels", self.levels, 0, 16):
            return ()
        shape = smallest = tuple(self.image_shape or ())
        if len(shape) not in (2, 3) or math.prod(shape) != n:
            raise ValueError(
                f"image_shape is {self.image_shape}, but levels needs (height, width) or "
                f"(channels, height, width), with {n} pixels in all"
            )
        for _ in range(self.levels):
            smallest = pyramid.halved(smallest)
        if math.prod(smallest) < self.n_components:
            raise ValueError(f"images of {smallest} have too few pixels: lower levels")
        return shape


def _on_host(values: Any) -> Any:
    if not isinstance(values, Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def _float_types(X: Any) -> list[type]:
    """What X may stay as. Anything else becomes the first: float32 if that loses nothing."""
    narrow = getattr(getattr(X, "dtype", None), "itemsize", 8) <= 2
    return [np.float32] if narrow else [np.float64, np.float32]
