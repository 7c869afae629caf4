"""The nearest points of another class and of one's own, without a table of all pairs."""

import torch
from torch import Tensor

from manifoldnet._core.blocks import block_length
from manifoldnet._ops.primitive import primitive

_EXACT_INTEGERS = 2**24  # labels and indices pass through the kernel as float32


def class_neighbors(
    queries: Tensor,
    query_labels: Tensor,
    references: Tensor,
    labels: Tensor,
    k: int,
    leave_out: bool = False,
) -> Tensor:
    """Indices (..., Q, 1 + k) into references (..., N, d), for each of queries (..., Q, d).

    First comes the nearest reference of another class, then the k nearest of the query's own, in
    order; -1 stands where there is none. Labels, (Q,) and (N,), are class numbers from 0. With
    `leave_out`, query i cannot pick reference i.
    """
    if len(labels) > _EXACT_INTEGERS:
        raise ValueError(f"{len(labels):,} references exceed {_EXACT_INTEGERS:,}: use mini-batches")
    count, dtype = len(query_labels), torch.promote_types(queries.dtype, torch.float32)
    barred = torch.arange(count, device=queries.device)
    tags = torch.stack([query_labels, barred if leave_out else barred - count], -1).to(dtype)
    return _class_neighbors(
        queries.detach().to(dtype).unsqueeze(-2),
        references.detach().to(dtype).unsqueeze(-3),
        tags.unsqueeze(-2),
        labels.to(dtype).view(1, -1, 1),
        k,
    ).long()


@primitive
def _class_neighbors(
    queries: Tensor, references: Tensor, tags: Tensor, labels: Tensor, k: int
) -> Tensor:
    """Each query (1, d) is an item; its tags (1, 2) are its label and the reference it skips."""
    queries, references, labels = queries.squeeze(-2), references.squeeze(-3), labels.flatten()
    # Products cancel less about the centre.
    center = references.nanmean(-2, keepdim=True)
    queries, references = queries - center, references - center
    lengths = references.square().sum(-1).unsqueeze(-2)
    places = torch.arange(len(labels), device=labels.device)
    rows = block_length(queries, *queries.shape[:-2], len(labels))
    found = []
    for block, tag in zip(queries.split(rows, -2), tags.split(rows), strict=True):
        table = torch.add(lengths, block @ references.mT, alpha=-2)
        own = tag[..., 0] == labels
        rival = table.masked_fill(own, torch.inf).min(-1, keepdim=True)
        table.masked_fill_(~own | (tag[..., 1] == places), torch.inf)
        mates = table.topk(min(k, len(labels)), largest=False)
        exists = torch.cat([rival.values, mates.values], -1) < torch.inf
        found.append(torch.where(exists, torch.cat([rival.indices, mates.indices], -1), -1))
    indices = torch.cat(found, -2).to(queries.dtype)
    return torch.nn.functional.pad(indices, (0, max(0, k - len(labels))), value=-1)
