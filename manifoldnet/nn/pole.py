"""A fixed point of a manifold, stored with a module."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from manifoldnet._core.dtypes import as_real, in_precision
from manifoldnet.manifolds import Manifold


def default_point(manifold: Manifold) -> Tensor:
    """The projection of the identity for matrices, and of zero for all else."""
    dtype = torch.get_default_dtype()
    if len(manifold.shape) < 2:
        return manifold.project(torch.zeros(manifold.shape, dtype=dtype))
    return manifold.project(torch.eye(*manifold.shape[-2:], dtype=dtype).expand(manifold.shape))


class WithPole(nn.Module):
    """A module with the buffer `pole`: one point, in at least single precision."""

    manifold: Manifold
    pole: Tensor

    def _register_pole(self, pole: Tensor | None) -> None:
        point = default_point(self.manifold) if pole is None else self._checked(pole)
        self.register_buffer("pole", point)

    def pole_for(self, like: Tensor) -> Tensor:
        """The pole in the precision of `like`, so that a float64 pole leaves a float32 model so."""
        if (pole := self.pole).dtype is like.dtype:
            return pole
        double = like.dtype in (torch.float64, torch.complex128)
        return in_precision(pole, torch.float64 if double else torch.float32)

    def set_pole(self, pole: Tensor) -> None:
        """Replace the pole by `pole` (*shape), before training: weights suit one pole only."""
        with torch.no_grad():
            self.pole.copy_(self._checked(pole))

    def _checked(self, pole: Tensor) -> Tensor:
        self.manifold.validate(pole, "pole")
        if pole.shape != self.manifold.shape:
            raise ValueError(
                f"pole has shape {tuple(pole.shape)}, but must be one point of {self.manifold}: "
                "take the mean with stats.karcher_mean"
            )
        return self.manifold.project(pole.detach())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Half precision would round the pole off the manifold, and a real dtype would drop its
        # imaginary part. So the pole takes the device and the precision that a real tensor gets.
        before = self.pole
        self.pole = as_real(before)
        super()._apply(fn, recurse)
        if self.pole.dtype in (torch.float16, torch.bfloat16):
            self.pole = before.to(self.pole.device)
        elif before.is_complex():
            self.pole = torch.view_as_complex(self.pole)
        if self.pole.element_size() > before.element_size():
            self.pole = self.manifold.project(self.pole)
        return self

    def extra_repr(self) -> str:
        return repr(self.manifold)
