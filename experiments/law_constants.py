"""The error of the two approximate normalising constants, against thermodynamic integration.

The slope of log C(tA) in t is the mean exponent under the distribution of tA, which samples give.
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from experiments.figures import COLORS, panels, save, write_table
from manifoldnet.distributions import Law, MatrixBingham, MatrixFisher


def run(
    out: Path, rotations: list[int], subspaces: list[tuple[int, int]], samples: int, seed: int = 0
) -> None:
    """Write table.md and law_constants.png into `out`.

    Args:
        out: The folder for results.
        rotations: The n of each matrix Fisher distribution.
        subspaces: The n and p of each matrix Bingham distribution.
        samples: Chains at each of 31 concentrations.
        seed: For the chains.
    """
    torch.manual_seed(seed)
    scales, rows = torch.logspace(-1.5, 3.5, 31, dtype=torch.float64), []
    families: dict[str, list[tuple[Callable[[Tensor], Law], Tensor]]] = {
        "Matrix Fisher": [(MatrixFisher, torch.ones(n)) for n in rotations],
        "Matrix Bingham": [
            (partial(MatrixBingham, p=p), 1.0 * (torch.arange(n) < p)) for n, p in subspaces
        ],
    }
    figure, both = panels(2)
    for axes, (title, laws) in zip(both, families.items(), strict=True):
        for (make, equal), color in zip(laws, COLORS, strict=False):
            manifold = make(equal.diag()).manifold
            row = {"Distribution": title, "Manifold": str(manifold), "dim": str(manifold.dim)}
            spectra = [("Equal", equal, "-"), ("Graded", torch.linspace(1, 0.1, len(equal)), "--")]
            for name, spectrum, style in spectra:
                errors, noise = _errors(make, spectrum.double(), scales, samples)
                row[name] = f"{errors.abs().max():.2f} ± {noise:.2f}"
                axes.semilogx(scales, errors, style, c=color, label=f"{manifold}, {name.lower()}")
            rows.append(row)
        axes.set(title=title, xlabel="largest entry of A", ylabel="error of log_prob")
        axes.legend(frameon=False, fontsize="x-small")
    write_table(out / "table.md", rows)
    save(figure, out / "law_constants.png")


def _errors(
    make: Callable[[Tensor], Law], spectrum: Tensor, scales: Tensor, samples: int
) -> tuple[Tensor, float]:
    """The error of the peak's log density at each scale, and the standard error of the last."""
    law = make(scales[:, None, None] * spectrum.diag())
    peak = law.log_prob(law.mode)
    drops = peak - law.log_prob(law.sample((samples,)))  # the constant cancels
    rise = torch.cumulative_trapezoid(drops.mean(0), scales.log())
    step = math.log(scales[1] / scales[0])
    # The approximations are exact to first order at A = 0, where the integral starts.
    errors = peak - peak[0] - torch.nn.functional.pad(rise, (1, 0))
    return errors, step * math.sqrt(drops.var(0).sum() / samples)
