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
    """`embedding` is of the images `main`, the graph's largest part, and `mean` of `averaged`.

    `strip` runs along the longest geodesic, between the images `ends`.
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
    """Embed, average, chart, cluster and interpolate.

    The mean is that of the largest chart: no warp of one view stands for those that it cannot make.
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
