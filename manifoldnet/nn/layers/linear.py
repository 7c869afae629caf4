"""A linear layer whose weight is a point of a manifold."""

import torch
from torch import Tensor, nn

from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.bases import Space, as_basis, as_point, basis_manifold


class ManifoldLinear(nn.Module):
    """`nn.Linear` with a constrained weight. Train it with an optimiser of `mn.optim`.

    Args:
        in_features: The size of each input.
        out_features: The size of each output.
        space: `stiefel` gives orthonormal rows, or orthonormal columns if the layer widens.
            `grassmann` does too, but learns only their span: use it if the next layer ignores the
            basis or can absorb it. `directions` gives rows of length 1, and `euclidean` no
            constraint.
        bias: Whether to add a learnt vector.
        device: The device of the parameters.
        dtype: The dtype of the parameters.

    Attributes:
        point: The manifold parameter. `weight` is a view of it.
        manifold: The manifold of `point`.

    Examples:
        >>> weight = mn.nn.ManifoldLinear(20, 5).weight
        >>> torch.allclose(weight @ weight.T, torch.eye(5), atol=1e-5)
        True
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        space: Space = "stiefel",
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        from manifoldnet.optim import parameter  # geoopt is slow to import

        super().__init__()
        self.in_features = size("in_features", in_features)
        self.out_features = size("out_features", out_features)
        if space == "grassmann" and in_features == out_features:
            raise ValueError("a square layer has only one span to learn: use space='stiefel'")
        self.space = space
        self._widens = out_features > in_features and space in ("stiefel", "grassmann")
        self._sizes = (out_features, in_features) if self._widens else (in_features, out_features)
        self.manifold = basis_manifold(space, *self._sizes)
        dtype = dtype or torch.get_default_dtype()
        self.point = parameter(self.manifold, self._random_point(device, dtype))
        self.bias = nn.Parameter(self.point.new_zeros(out_features)) if bias else None

    @property
    def weight(self) -> Tensor:
        """(out_features, in_features), a view of `point`."""
        basis = as_basis(self.manifold, self.point)
        return basis if self._widens else basis.mT

    def forward(self, inputs: Tensor) -> Tensor:
        """inputs @ weightᵀ + bias, for inputs (..., in_features)."""
        return nn.functional.linear(inputs, self.weight, self.bias)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw a new random weight on the manifold, and set the bias to zero."""
        self.point.copy_(self._random_point(self.point.device, self.point.dtype))
        if self.bias is not None:
            self.bias.zero_()

    def _random_point(self, device: torch.device | str | None, dtype: torch.dtype) -> Tensor:
        noise = torch.randn(self._sizes, device=device, dtype=dtype) / self._sizes[0] ** 0.5
        return as_point(self.manifold, noise).to(dtype)

    def extra_repr(self) -> str:
        sizes = f"{self.in_features}, {self.out_features}"
        return f"{sizes}, space={self.space!r}, bias={self.bias is not None}"
