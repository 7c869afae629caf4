"""The projections that OCA is compared with, each in the form that validation likes best.

A fifth of each class is held out of the training data to choose the form, which is then fitted to
all of it. Only NumPy and scikit-learn are used.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.decomposition import PCA, FastICA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis

Array = np.ndarray
RIDGES = [10 ** (power / 2) for power in range(-10, 3)]  # shares of the mean variance
_PRINCIPAL = 64


def error(basis: Array, X: Array, y: Array, X_test: Array, y_test: Array) -> float:
    """The percentage of test items whose nearest training item is of another class."""
    classifier = KNeighborsClassifier(1).fit(X @ basis, y)
    return 100 * float(np.mean(classifier.predict(X_test @ basis) != y_test))


class Projections:
    """Bases (n, d) from one training set."""

    def __init__(self, X: Array, y: Array) -> None:
        self.X, self.y = X - X.mean(0), y
        self.means = np.stack([self.X[y == label].mean(0) for label in range(y.max() + 1)])

    @cached_property
    def principal(self) -> PCA:
        return PCA(min(_PRINCIPAL, *self.X.shape), random_state=0).fit(self.X)

    @cached_property
    def within(self) -> Any:
        return np.linalg.eigh(np.cov((self.X - self.means[self.y]).T))

    def pca(self, d: int, skipped: int, whiten: bool) -> Array:
        """The first components of faces are mostly lighting, so some may be skipped."""
        kept = slice(skipped, skipped + d)
        scale = self.principal.explained_variance_[kept] ** (0.5 * whiten)
        return self.principal.components_[kept].T / scale

    def ica(self, d: int, factor: int) -> Array:
        """The d of `factor` d independent components that separate the class means most."""
        white = self.pca(factor * d, 0, True)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            ica = FastICA(whiten=False, tol=1e-3, random_state=0).fit(self.X @ white)
        basis = white @ ica.components_.T
        return basis[:, np.argsort(-(self.means @ basis).var(0))[:d]]

    def whitening(self, ridge: float) -> Array:
        variances, axes = self.within
        return axes / np.sqrt(variances + ridge * self.X.var(0).mean())

    def fda(self, d: int, ridge: float, orthonormal: bool = False) -> Array:
        whitening = self.whitening(ridge)
        between = np.sqrt(np.bincount(self.y))[:, None] * self.means @ whitening
        basis = whitening @ np.linalg.svd(between, full_matrices=d > len(between))[2][:d].T
        return np.linalg.qr(basis)[0] if orthonormal else basis

    def nca(self, d: int, form: str, ridge: float, iterations: int = 50) -> list[Array]:
        """The basis after each iteration. All forms but scikit-learn's default start from FDA."""
        start = self.fda(d, ridge)
        inputs = {
            "default": lambda: np.eye(len(start)),
            "pixels": lambda: np.eye(len(start)),
            "whitened": lambda: self.whitening(30 * ridge),
            "discriminants": lambda: self.fda(max(d, len(self.means) - 1), ridge),
        }[form]()
        # Unit scatter within classes suits NCA's softmax; the columns of `inputs` need not be unit.
        start = 0.5 * start / ((self.X - self.means[self.y]) @ start).std()
        init = np.linalg.solve(inputs.T @ inputs, inputs.T @ start).T
        path = []
        NeighborhoodComponentsAnalysis(
            d,
            init="auto" if form == "default" else init,
            max_iter=iterations,
            callback=lambda flat, _: path.append(inputs @ flat.reshape(d, -1).T),
            random_state=0,
        ).fit(self.X @ inputs, self.y)
        return path or [start]


class Baselines:
    """For one training set, whose classes count from 0."""

    def __init__(self, X: Array, y: Array) -> None:
        X = X.astype(np.float64)
        part, self.X_val, labels, self.y_val = train_test_split(
            X, y, test_size=0.2, stratify=y, random_state=0
        )
        self.whole, self.part, self.X_part = Projections(X, y), Projections(part, labels), part

    def bases(self, d: int) -> Iterator[tuple[str, Array]]:
        skips = [count for count in (0, 3, 6) if count + d <= self.X_part.shape[1]]
        forms = [(skipped, whiten) for skipped in skips for whiten in (False, True)]
        yield "PCA", self.whole.pca(d, *self._best(forms, lambda *f: self.part.pca(d, *f)))
        factor = self._best([(1,), (3,), (6,)], lambda k: self.part.ica(d, k))
        yield "ICA", self.whole.ica(d, *factor)
        ridges = [(ridge, orthonormal) for ridge in RIDGES for orthonormal in (False, True)]
        rank = min(d, len(self.whole.means) - 1)  # further directions would only add noise
        ridge, orthonormal = self._best(ridges, lambda *f: self.part.fda(rank, *f))
        yield "FDA", self.whole.fda(rank, ridge, orthonormal)
        names = ["default", "pixels", "whitened", "discriminants"]
        paths = {name: self.part.nca(d, name, ridge) for name in names}
        stops = [(name, i) for name, path in paths.items() for i in range(len(path))]
        name, last = self._best(stops, lambda name, i: paths[name][i])
        yield "NCA", self.whole.nca(d, name, ridge, last + 1)[-1]

    def defaults(self, d: int) -> Iterator[tuple[str, Array]]:
        """The methods as scikit-learn fits them. A small validation set may choose worse forms."""
        X, y = self.whole.X, self.whole.y
        yield "PCA", self.whole.pca(d, 0, False)
        fda = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto").fit(X, y)
        yield "FDA", fda.scalings_[:, : min(d, y.max())]
        yield "NCA", NeighborhoodComponentsAnalysis(d, random_state=0).fit(X, y).components_.T

    def _best(self, forms: list[Any], basis: Callable[..., Array]) -> Any:
        """The form of least validation error; of several, the middle one."""
        data = self.X_part, self.part.y, self.X_val, self.y_val
        errors = np.array([error(basis(*form), *data) for form in forms])
        ties = np.flatnonzero(errors == errors.min())
        return forms[ties[len(ties) // 2]]
