"""The table of distances that clustering and retrieval scores start from."""

from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet.stats.estimator import detached
from manifoldnet.stats.sample import Points


def distance_table(distances: Points) -> Tensor:
    """A finite tensor (N, N) without a graph, or an error that names the entry at fault."""
    table = detached(distances)
    if table.ndim != 2 or table.shape[0] != table.shape[1] or not len(table):
        raise ValueError(f"distances have shape {tuple(table.shape)}: give M.cdist(points), (N, N)")
    if not (table.amax() - table.amin()).isfinite():
        where = first_item(~table.isfinite())
        raise ValueError(f"distances{where} is not finite: leave that point out")
    return table
