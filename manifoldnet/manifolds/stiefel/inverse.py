"""The derivatives of the Stiefel logarithm, as those of the inverse of exp.

For V = XA + H and G = HᵀH, exp is Y = XM + HN, where M and N depend on z = A - G / 2 alone. So
M = XᵀY fixes z by p² equations, and then H = (Y - XM) N⁻¹.
"""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from manifoldnet._ops.rule import Gradients, Rule
from manifoldnet.linalg import gram, matmul, skew, widen
from manifoldnet.linalg.exponential import expm
from manifoldnet.linalg.factor import identity

# Exact to rounding for products of two flows that turn by at most π.
_NODES, _WEIGHTS = (t.tolist() for t in np.polynomial.legendre.leggauss(12))


def geodesic_system(spin: Tensor, across2: Tensor, unit: Tensor | float = 1.0) -> Tensor:
    """[[A, -G], [unit I, 0]]: the first p columns of its exponential are [M; N]."""
    below = torch.nn.functional.pad((unit * identity(spin)).expand_as(spin), (0, spin.shape[-1]))
    return torch.cat([torch.cat([spin, -across2], -1), below], -2)


class _Linearized:
    """exp to first order around the tangent v at x. The small matrices are in double precision."""

    def __init__(self, x: Tensor, v: Tensor) -> None:
        self.p = p = x.shape[-1]
        self.spin = skew(matmul(x.mT, v))
        self.across = v - matmul(x, self.spin)
        system = geodesic_system(widen(self.spin), widen(gram(self.across)))
        times = 0.5 + 0.5 * system.new_tensor([*_NODES, 1.0])
        flows = expm(times[:, None, None] * system.unsqueeze(-3))[..., :p]
        self.inverse = self._solve(flows[..., -1, p:, :], identity(flows)).to(x.dtype)
        # d[M; N] is the integral of flow(1 - t) (dA M(t) - dG N(t)); the nodes are symmetric.
        later = flows[..., :-1, :, :].flip(-3) * (0.5 * system.new_tensor(_WEIGHTS))[:, None, None]
        products = functools.partial(torch.einsum, "...tia,...tbj->...ijab", later)
        by_spin, by_across = products(flows[..., :-1, :p, :]), products(flows[..., :-1, p:, :])
        jacobian = (skew(by_spin) + by_across + by_across.mT).flatten(-2).flatten(-3, -2)
        self.of_m, self.of_n = jacobian.split(p * p, -2)

    def push(self, change_of_m: Tensor) -> tuple[Tensor, Tensor]:
        """dz and dN, from dM."""
        dz = self._solve(self.of_m, self._column(change_of_m))
        return self._square(dz), self._square(matmul(self.of_n, dz))

    def pull(self, grad_z: Tensor, grad_n: Tensor) -> Tensor:
        """The adjoint of `push`."""
        total = self._column(grad_z) + matmul(self.of_n.mT, self._column(grad_n))
        return self._square(self._solve(self.of_m.mT, total))

    def _column(self, a: Tensor) -> Tensor:
        return widen(a).flatten(-2).unsqueeze(-1)

    def _square(self, column: Tensor) -> Tensor:
        return column.squeeze(-1).unflatten(-1, (self.p, self.p)).to(self.spin.dtype)

    @staticmethod
    def _solve(a: Tensor, b: Tensor) -> Tensor:
        """a⁻¹ b. The shift keeps it finite at a conjugate point, where it has no bound."""
        shifted = a + 4 * torch.finfo(a.dtype).eps * identity(a)
        return matmul(torch.linalg.inv_ex(shifted).inverse, b)


class InverseOfExp(Rule):
    """The known tangent v = log(x, y), as a function of x and y with derivatives of every order."""

    keeps_output = True

    @staticmethod
    def value(_: None, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return v.clone()

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, *saved: Tensor) -> Gradients:
        x, y, _known, v = saved
        at = _Linearized(x, v)
        grad_rest = matmul(grad, at.inverse.mT)
        grad_m = at.pull(skew(matmul(x.mT, grad)), -matmul(at.across.mT, grad_rest))
        grad_m = grad_m - matmul(x.mT, grad_rest)
        grad_x = matmul(grad, at.spin.mT, y, grad_m.mT) - matmul(grad_rest, matmul(y.mT, x))
        return [grad_x, grad_rest + matmul(x, grad_m)]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], *saved: Tensor) -> Tensor:
        (x, y, _known, v), dx, dy = saved, tangents[0], tangents[1]
        at = _Linearized(x, v)
        dm = matmul(dx.mT, y, x.mT, dy)
        dz, dn = at.push(dm)
        rest = dy - matmul(dx, matmul(x.mT, y), x, dm) - matmul(at.across, dn)
        return matmul(dx, at.spin, x, skew(dz)) + matmul(rest, at.inverse)
