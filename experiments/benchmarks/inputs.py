"""Random points and tangents, made in plain torch so that no contender prepares its own data."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Inputs = Callable[[int], Sequence[Tensor]]


def normal(*shape: int) -> Tensor:
    return torch.randn(shape).double()


def orthonormal(a: Tensor) -> Tensor:
    """Gram-Schmidt, which is much quicker than LAPACK on a million small matrices."""
    q = a.mT.clone(memory_format=torch.contiguous_format)
    for j in range(q.shape[-2]):
        column = q[..., j : j + 1, :]
        column /= column.norm(dim=-1, keepdim=True)
        rest = q[..., j + 1 :, :]
        rest.addcmul_((rest * column).sum(-1, keepdim=True), column, value=-1)
    return q.mT


def frames(*shape: int) -> Tensor:
    return orthonormal(normal(*shape))


def rotations(count: int, n: int = 3) -> Tensor:
    q = frames(count, n, n)
    q[..., 0] *= torch.linalg.det(q).unsqueeze(-1)
    return q


def hat(w: Tensor) -> Tensor:
    """The matrix of the cross product with w."""
    x, y, z = w.unbind(-1)
    zero = torch.zeros_like(x)
    return torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).unflatten(-1, (3, 3))


def symmetric(a: Tensor) -> Tensor:
    return (a + a.mT) / 2


def covariances(count: int, n: int) -> Tensor:
    """Sample covariances of 2n observations, with a little shrinkage."""
    a = normal(count, n, 2 * n)
    return a @ a.mT / (2 * n) + 0.1 * torch.eye(n)


def horizontal(x: Tensor, a: Tensor) -> Tensor:
    return a - x @ (x.mH @ a)


def grassmann(kinds: str, n: int, p: int, shared: bool = False) -> Inputs:
    """One tensor per letter, for a count of items.

    x is the base point (one for all, if `shared`), y a point about 1 from it, v a tangent of
    length about 1, a is ambient noise, and 1 the number one, as the gradient of a loss.
    """

    return _around(
        kinds,
        lambda count: frames(n, p) if shared else frames(count, n, p),
        lambda x, a: horizontal(x, a) / (n * p) ** 0.5,
    )


def sphere(kinds: str, n: int) -> Inputs:
    """As `grassmann`."""
    return lambda count: [t.squeeze(-1) for t in grassmann(kinds, n, 1)(count)]


def spd(kinds: str, n: int) -> Inputs:
    """The letters of `grassmann`, with x and y drawn independently."""
    makers: dict[str, Callable[[int], Tensor]] = {
        "x": lambda count: covariances(count, n),
        "y": lambda count: covariances(count, n),
        "v": lambda count: 0.2 / n * symmetric(normal(count, n, n)),
        "a": lambda count: normal(count, n, n),
        "1": lambda count: torch.ones(()),
    }
    return lambda count: [makers[kind](count) for kind in kinds]


def so(kinds: str, n: int) -> Inputs:
    """The letters of `grassmann`, for rotations."""

    return _around(kinds, lambda count: rotations(count, n), lambda x, a: x @ (a - a.mT) / n)


def stiefel(kinds: str, n: int, p: int) -> Inputs:
    """As `grassmann`, with tangents that also turn the frame within its span."""

    def tangent(x: Tensor, a: Tensor) -> Tensor:
        return horizontal(x, a) / (n * p) ** 0.5 + x @ (x.mT @ a - a.mT @ x) / (2 * p)

    return _around(kinds, lambda count: frames(count, n, p), tangent)


def se3(kinds: str) -> Inputs:
    """As `so`, with a translation."""

    def homogeneous(kind: str, turn: Tensor) -> Tensor:
        top = torch.cat([turn, normal(len(turn), 3, 1)], -1)
        return torch.cat([top, top.new_tensor([0, 0, 0, kind != "v"]).expand(len(top), 1, 4)], -2)

    return lambda count: list(map(homogeneous, kinds, so(kinds, 3)(count)))


def _around(
    kinds: str, base: Callable[[int], Tensor], tangent: Callable[[Tensor, Tensor], Tensor]
) -> Inputs:
    def make(count: int) -> list[Tensor]:
        x = base(count)

        def noise() -> Tensor:
            return normal(count, *x.shape[-2:])

        makers: dict[str, Callable[[], Tensor]] = {
            "x": lambda: x,
            "y": lambda: orthonormal(x + tangent(x, noise())),
            "v": lambda: tangent(x, noise()),
            "a": noise,
            "1": lambda: torch.ones(()),
        }
        return [makers[kind]() for kind in kinds]

    return make
