"""All that `manifoldnet analyze --manifold flow` finds out about a set of images."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet.flow.charting import Chart, charts
from manifoldnet.flow.embedding import Embedding, cluster, embed
from manifoldnet.flow.graph import DisconnectedError, FlowGraph, as_graph
from manifoldnet.flow.interpolation import FlowWarning
from manifoldnet.flow.mean import Mean, karcher_mean
from manifoldnet.stats.clustering.hierarchy import AgglomerativeClustering

_FEWEST, _COORDINATES, _FRAMES = 4, 3, 9


class Analysis(NamedTuple):
    """The results of `analyze`.

    Attributes:
        graph: The graph of all images.
        main: The indices of its largest connected part.
        embedding: Isomap of the images `main`, with up to three coordinates.
        mean: The Karcher mean of the images `averaged`.
        averaged: The indices of the connected images of the largest chart.
        charts: The charts of all images.
        tree: The hierarchical clustering of all images.
        ends: The indices of the two images that are furthest apart.
        strip: (9, C, H, W), images along the geodesic between them.
    """

    graph: FlowGraph
    main: np.ndarray
    embedding: Embedding
    mean: Mean
    averaged: list[int]
    charts: list[Chart]
    tree: AgglomerativeClustering
    ends: tuple[int, int]
    strip: Tensor


def analyze(images: Tensor | FlowGraph, clusters: int | None = None) -> Analysis:
    """Embed, average, chart, cluster and interpolate, like `manifoldnet analyze --manifold flow`.

    Only the largest chart is averaged, as the mean is a warp of one image. If the graph is
    not connected, there is a `FlowWarning`, and only its largest part is embedded.

    Args:
        images: (N, C, H, W), or their graph. Flows must join at least four of them.
        clusters: The number of clusters. None chooses it as `cluster` does.

    Returns:
        All results, which `mn.report.write_flow_analysis` turns into a report.
    """
    graph = as_graph(images)
    main, *others = graph.components()
    if len(main) < _FEWEST:
        raise DisconnectedError(
            f"flows join at most {len(main)} of the {len(graph)} images, and {_FEWEST} are needed: "
            "give views of one scene with small motions between them"
        )
    if others:
        warnings.warn(
            f"flows join the images into {len(others) + 1} parts, and only the largest is embedded "
            f"({len(main)} of {len(graph)}): add views in between, or raise n_neighbors",
            FlowWarning,
            stacklevel=2,
        )
    tree, part, cover = cluster(graph, clusters), graph.subgraph(main), charts(graph)
    members = graph.subgraph(cover[0].members)
    joined = members.components()[0]
    start, end = (int(main[i]) for i in divmod(int(part.distances().argmax()), len(main)))
    return Analysis(
        graph=graph,
        main=main,
        embedding=embed(part, min(_COORDINATES, len(main) - 2)),
        mean=karcher_mean(members.subgraph(joined)),
        averaged=[cover[0].members[i] for i in joined],
        charts=cover,
        tree=tree,
        ends=(start, end),
        strip=graph.interpolate(start, end, torch.linspace(0, 1, _FRAMES)),
    )
