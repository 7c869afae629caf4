"""A deep tree in hyperbolic space, beside geoopt's hyperboloid and Poincaré ball."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array, csgraph
from torch import Tensor

import manifoldnet as mn
from experiments.figures import COLORS, panels, save, write_table
from manifoldnet.optim.adapter import geoopt

MODELS = ["manifoldnet", "geoopt Lorentz", "geoopt PoincareBall"]
BETAS = (0.9, 0.99)


def hops(count: int) -> tuple[Tensor, Tensor]:
    """All pairs (2, P) of nodes, and the number of edges between each.

    Each node hangs from one of the four before it, which makes the tree deep.
    """
    children = np.arange(1, count)
    parents = (children - np.random.default_rng(0).integers(1, 5, count - 1)).clip(0)
    edges = coo_array((np.ones(count - 1), (children, parents)), (count, count))
    pairs = torch.triu_indices(count, count, 1)
    return pairs, torch.from_numpy(csgraph.shortest_path(edges, directed=False))[*pairs]


def embedded(
    model: str, start: Tensor, pairs: Tensor, lengths: Tensor, lr: float, steps: int
) -> Tensor:
    """Points of the hyperboloid in double precision, after training in the dtype of `start`."""
    space = mn.Hyperbolic(start.shape[-1])
    metric: Any = space
    if model == "manifoldnet":
        x = mn.optim.parameter(space, start.clone())
        optimizer = mn.optim.RiemannianAdam([x], lr, BETAS)
    else:
        is_ball = model == "geoopt PoincareBall"
        metric = (geoopt.PoincareBall() if is_ball else geoopt.Lorentz()).to(start.dtype)
        x = geoopt.ManifoldParameter(space.to_ball(start) if is_ball else start.clone(), metric)
        optimizer = geoopt.optim.RiemannianAdam([x], lr, BETAS, stabilize=1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        # The tree grows to its size, since branches that are far out can no longer pass each other.
        share = min(1, 0.1 + 1.5 * step / steps)
        found = metric.dist(x.index_select(0, pairs[0]), x.index_select(0, pairs[1]))
        optimizer.zero_grad()
        (found - share * lengths.to(start)).square().mean().backward()
        optimizer.step()
        schedule.step()
        if not x.isfinite().all():
            return torch.full_like(start, math.nan, dtype=torch.float64)
    points = torch.as_tensor(x.data, dtype=torch.float64)
    return space.from_ball(points) if points.shape != start.shape else points


def run(
    out: Path, nodes: int, n: int, edges: Sequence[float], rates: Sequence[float], steps: int
) -> None:
    """`edges` are the lengths of an edge to try. Each method is shown at the best of `rates`."""
    space, (pairs, counts) = mn.Hyperbolic(n), hops(nodes)
    noise = torch.randn(nodes, n, generator=torch.Generator().manual_seed(0))

    def distortion(model: str, dtype: torch.dtype, edge: float) -> float:
        start, lengths = space.project(1e-2 * noise.to(dtype)), edge * counts
        ends = (embedded(model, start, pairs, lengths, lr, steps) for lr in rates)
        errors = [float((space.dist(*x[pairs]) / lengths - 1).abs().mean()) for x in ends]
        return min(filter(math.isfinite, errors), default=math.nan)

    figure, axes = panels(2)
    rows = []
    for panel, name in zip(axes, ["float32", "float64"], strict=True):
        for i, model in enumerate(MODELS):
            values = [distortion(model, getattr(torch, name), edge) for edge in edges]
            panel.semilogy(edges, values, marker="os^"[i], color=COLORS[i], label=model)
            cells = {f"Edge {e:g}": f"{v:.4f}" for e, v in zip(edges, values, strict=True)}
            rows.append({"Model": model, "Precision": name} | cells)
        panel.set(xlabel="length of an edge", title=f"Mean distortion in {name}")
    axes[1].sharey(axes[0])
    axes[0].legend()
    save(figure, out / "tree_embedding.png")
    write_table(out / "table.md", rows)
