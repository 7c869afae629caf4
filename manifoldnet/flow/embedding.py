"""Low-dimensional coordinates and clusters, from flows or from pixels."""

import math
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.sparse import csgraph, csr_matrix
from scipy.spatial.distance import pdist, squareform
from sklearn.manifold import Isomap, LocallyLinearEmbedding, SpectralEmbedding
from sklearn.neighbors import sort_graph_by_row_values
from torch import Tensor

from manifoldnet.flow.checks import as_ensemble
from manifoldnet.flow.graph import (
    MAX_IMAGES,
    SHORTEST_EDGE,
    FlowGraph,
    as_graph,
    nearest_pairs,
    require_connected,
    symmetric,
)
from manifoldnet.flow.matching import pixel_distances
from manifoldnet.manifolds.arguments import size
from manifoldnet.stats.clustering.hierarchy import (
    AgglomerativeClustering,
    Linkage,
    tree_from_distances,
)

Method = Literal["isomap", "lle", "laplacian"]

_SCALED_DIMENSIONS = 8
_MOST_JUDGES = 1000


class Embedding(NamedTuple):
    """Coordinates of N images, and two figures measured on up to 1,000 of them, evenly spaced.

    Attributes:
        points: (N, n_components). For Isomap on flows, the unit is a pixel of motion.
        residual_variance: (n_components,). Entry k is 1 - R² between the geodesic distances and the
            Euclidean distances of the first k + 1 coordinates.
        dimension: The intrinsic dimension, as the power of the radius by which the number of
            neighbors grows. It is 1 on a closed curve, and too low if most images lie near a
            boundary.
    """

    points: Tensor
    residual_variance: Tensor
    dimension: float


def embed(
    images: Tensor | FlowGraph,
    n_components: int = 2,
    method: Method = "isomap",
    *,
    n_neighbors: int = 6,
) -> Embedding:
    """Find low-dimensional coordinates of images from their flow distances.

    Isomap and LLE hold a few tables of N² doubles, about 300 MB for 3,000 images. The time of LLE
    grows as N³. A graph that is not connected raises `DisconnectedError`.

    Args:
        images: (N, C, H, W), or their graph.
        n_components: The number of coordinates.
        method: scikit-learn's Isomap, locally linear embedding or Laplacian eigenmaps.
        n_neighbors: The neighbors of each image for LLE, and for the graph if images are given.

    Returns:
        The coordinates, their residual variance and the intrinsic dimension.

    Examples:
        >>> images = mn.data.wedgelets(torch.tensor(0.3), torch.arange(5.0), size=24)
        >>> mn.flow.embed(images, 1).points[:, 0].abs().round().tolist()
        [2.0, 1.0, 0.0, 1.0, 2.0]
    """
    _check_method(method)
    graph = images if isinstance(images, FlowGraph) else FlowGraph(images, n_neighbors)
    lengths = graph.lengths if method == "laplacian" else graph.straight_lengths
    return _embed(lengths, None, n_components, method, n_neighbors, graph.images)


def embed_pixels(
    images: Tensor, n_components: int = 2, method: Method = "isomap", *, n_neighbors: int = 6
) -> Embedding:
    """The baseline for `embed`: the same methods on Euclidean distances between pixel values.

    Args:
        images: (N, C, H, W).
        n_components: The number of coordinates.
        method: scikit-learn's Isomap, locally linear embedding or Laplacian eigenmaps.
        n_neighbors: The neighbors of each image.

    Returns:
        The coordinates, their residual variance and the intrinsic dimension.
    """
    _check_method(method)
    images = as_ensemble(images)
    size("the number of images", len(images), most=MAX_IMAGES)
    table = pixel_distances(images, images).numpy(force=True)
    edges = nearest_pairs(table, size("n_neighbors", n_neighbors))
    lengths = symmetric(edges, table[*edges.T], len(table))
    vectors = images.flatten(1).cpu().double().numpy() if method == "lle" else None
    return _embed(lengths, vectors, n_components, method, n_neighbors, images)


def cluster(
    images: Tensor | FlowGraph, n_clusters: int | None = None, *, linkage: Linkage = "average"
) -> AgglomerativeClustering:
    """Cluster images hierarchically by their geodesic distances, in a table of N² doubles.

    Parts of the graph that are not connected merge last, at three times the longest distance.

    Args:
        images: (N, C, H, W), or their graph.
        n_clusters: The number of clusters. None chooses it as `AgglomerativeClustering` does.
        linkage: How the distance between two clusters is defined.

    Returns:
        A fitted `mn.stats.AgglomerativeClustering`, with `labels_` and `dendrogram()`.
    """
    table = as_graph(images).distances().cpu().double()
    table = table.nan_to_num(posinf=3 * max(1, float(table.nan_to_num(posinf=0).max())))
    return tree_from_distances(table, n_clusters, linkage)


def _check_method(method: str) -> None:
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {', '.join(get_args(Method))}, not {method!r}")


def _embed(
    lengths: csr_matrix,
    vectors: np.ndarray | None,
    n_components: int,
    method: Method,
    n_neighbors: int,
    like: Tensor,
) -> Embedding:
    count = size("the number of images", lengths.shape[0], least=3)
    size("n_components", n_components, most=count - 2)
    require_connected(lengths)
    if method == "isomap":
        points = _isomap(lengths, n_components)
    elif method == "laplacian":
        heat = lengths.copy()
        # Each image has its own scale, so that a stretch of fast motion does not cut the graph.
        scales = np.asarray(lengths.sum(1)).ravel() / lengths.getnnz(1)
        rows = np.arange(count).repeat(lengths.getnnz(1))
        heat.data = np.exp(-(lengths.data**2) / (scales[rows] * scales[lengths.indices]))
        spectral = SpectralEmbedding(n_components, affinity="precomputed", random_state=0)
        points = spectral.fit_transform(heat)
    else:
        if vectors is None:  # LLE needs coordinates, and flows give only distances
            vectors = _isomap(lengths, min(max(_SCALED_DIMENSIONS, n_components), count - 1))
        lle = LocallyLinearEmbedding(
            n_neighbors=min(n_neighbors, count - 1), n_components=n_components, eigen_solver="dense"
        )
        points = lle.fit_transform(vectors)
    judges = np.arange(0, count, math.ceil(count / _MOST_JUDGES))
    geodesic = csgraph.dijkstra(lengths, indices=judges)[:, judges]
    along, placed = squareform(geodesic, checks=False), points[judges]
    residuals = [_residual_variance(along, pdist(placed[:, : k + 1])) for k in range(n_components)]
    return Embedding(like.new_tensor(points), like.new_tensor(residuals), _dimension(geodesic))


def _isomap(lengths: csr_matrix, n_components: int) -> np.ndarray:
    isomap = Isomap(
        n_neighbors=None, radius=np.inf, n_components=n_components, metric="precomputed"
    )
    return isomap.fit_transform(sort_graph_by_row_values(lengths, True, False))


def _residual_variance(first: np.ndarray, second: np.ndarray) -> float:
    """1 - R² of two lists of distances; 0 if the first are all alike."""
    if first.std() < 10 * SHORTEST_EDGE:
        return 0.0
    return max(0.0, 1 - float(np.corrcoef(first, second)[0, 1]) ** 2)


def _dimension(geodesic: np.ndarray) -> float:
    # Copies of an image would pass for a dense neighbourhood.
    distinct = ~np.tril(geodesic < 1e-3 * geodesic.mean() + 10 * SHORTEST_EDGE, -1).any(1)
    if distinct.sum() < 4:
        return float(distinct.sum() > 1)
    ranks = np.arange(2, np.clip(distinct.sum() // 4, 3, 16) + 1)
    radii = np.log(np.sort(geodesic[distinct][:, distinct])[:, ranks]).mean(0)
    return float(np.ptp(np.log(ranks)) / max(np.ptp(radii), 1e-2))
