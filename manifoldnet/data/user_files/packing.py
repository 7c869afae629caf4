"""Several inputs of different shapes as one vector, so that all else sees a single array."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data.stream import long_axes


@dataclass(frozen=True)
class Packing:
    """The `shapes` of the inputs by name, in their order in the vector: arrays, then numbers.

    If any are `complex`, so is the vector.
    """

    shapes: Mapping[str, Sequence[int]]
    complex: Sequence[str] = ()

    @property
    def parts(self) -> list[tuple[int, ...]]:
        """The shape of each input with several axes, and of one vector for all the others."""
        numbers = sum(math.prod(shape) for shape in self.shapes.values() if len(shape) < 2)
        arrays = [tuple(shape) for shape in self.shapes.values() if len(shape) > 1]
        return arrays + [(numbers,)] * bool(numbers)

    @property
    def complex_parts(self) -> list[bool]:
        """Which of the `parts` are complex."""
        arrays = [name in self.complex for name, shape in self.shapes.items() if len(shape) > 1]
        vector = any(len(self.shapes[name]) < 2 for name in self.complex)
        return [*arrays, vector][: len(self.parts)]

    def pack(self, inputs: Sequence[Tensor]) -> Tensor:
        """One tensor (..., *shape) for each name, as vectors (..., numbers)."""
        flats = []
        for (name, shape), values in zip(self.shapes.items(), inputs, strict=True):
            leading = values.ndim - len(shape)
            if leading < 0 or values.shape[leading:] != tuple(shape):
                raise ValueError(
                    f"the model takes {name} of shape {tuple(shape)}, or batches of it, not "
                    f"{tuple(values.shape)}: resize or reshape it"
                )
            if values.is_complex() and name not in self.complex:
                raise ValueError(f"the model was trained on a real {name}: give a real one")
            flats.append(values.reshape(*values.shape[:leading], math.prod(shape)))
        if any(flat.shape[:-1] != flats[0].shape[:-1] for flat in flats):
            batches = {n: tuple(f.shape[:-1]) for n, f in zip(self.shapes, flats, strict=True)}
            raise ValueError(f"the inputs come in the batches {batches}: give as many of each")
        long = (torch.int32, torch.int64)  # which single precision would round
        dtypes = [torch.float64 if flat.dtype in long else flat.dtype for flat in flats]
        dtype = reduce(torch.promote_types, dtypes, torch.float32)
        return torch.cat([flat.to(dtype) for flat in flats], -1)

    def unpack(self, vectors: Tensor) -> dict[str, Tensor]:
        """The inverse of `pack`, for a batch (N, numbers)."""
        flats = vectors.split([math.prod(shape) for shape in self.shapes.values()], 1)
        pairs = zip(self.shapes.items(), flats, strict=True)
        parts = {name: flat.reshape(-1, *shape) for (name, shape), flat in pairs}
        return {name: each if name in self.complex else each.real for name, each in parts.items()}

    def __str__(self) -> str:
        parts = [f"{name} {tuple(shape)}" for name, shape in self.shapes.items() if len(shape) > 1]
        return " and ".join(parts + [f"a vector of {size}" for size, *r in self.parts if not r])


class Packed:
    """Arrays (N, ...) by name as one array (N, numbers), whose rows are made as they are read."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.arrays = dict(sorted(arrays.items(), key=lambda item: len(item[1].shape) < 3))
        self.packing = Packing(
            {name: list(each.shape[1:]) for name, each in self.arrays.items()},
            [name for name, each in self.arrays.items() if np.iscomplexobj(each[np.arange(1)])],
        )
        self.shape = (next(iter(arrays.values())).shape[0], sum(map(math.prod, self.packing.parts)))
        for name, each in arrays.items():
            if each.shape[0] != self.shape[0]:
                raise ValueError(
                    f"{name} has {each.shape[0]:,} rows but {next(iter(arrays))} "
                    f"{self.shape[0]:,}: give each input a row for each sample"
                )

    @property
    def white(self) -> float | None:
        """That of its image files, if it has any."""
        return next(filter(None, (getattr(a, "white", None) for a in self.arrays.values())), None)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([each[rows].reshape(len(rows), -1) for each in self.arrays.values()])

    def require_like(self, known: Packing) -> None:
        """Refuse other inputs than those of a trained model. Axes of length 1 may come and go."""
        own, other = (
            [long_axes(shape) for shape in each.shapes.values()] for each in (self.packing, known)
        )
        for name, trained in zip(self.arrays, known.shapes, strict=False):
            if name in self.packing.complex and trained not in known.complex:
                raise ValueError(f"{name} is complex, but it was real in training: give a real one")
        if own != other:
            raise ValueError(
                f"its inputs are {self.packing}, but the model takes {known}: give them as in "
                "training"
            )
