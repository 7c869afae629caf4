"""The scoreboard's problems: how their samples are drawn, and how a prediction is scored."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, stats
from scipy.sparse.linalg import eigsh, lobpcg, splu

from experiments.figures import data_path

Array = np.ndarray
Pairs = tuple[Array, Array]
Random = np.random.Generator
Scores = dict[str, float]


class Drawn(NamedTuple):
    """The first `train` samples are learnt from; by default as many as the config says."""

    x: Array
    y: Array
    train: int | None = None
    group: Array | None = None


class Known(NamedTuple):
    """All that a method may see."""

    x: Array
    y: Array
    new: Array
    group: Array | None = None


def held_out_groups(random: Random, held: int, x: Array, y: Array, group: Array) -> Drawn:
    tested = np.isin(group, random.permutation(np.unique(group))[:held])
    order = tested.argsort(kind="stable")
    return Drawn(x[order], y[order], int((~tested).sum()), group[order])


def unit_cube(random: Random, train: int, test: int, size: int) -> Array:
    """A space-filling design to learn from, then uniform points to test on."""
    spread = stats.qmc.Halton(size, seed=random).random(train)
    return np.concatenate([spread, random.random((test, size))])


def stiffness(conductivity: Array, across: Array, along: Array) -> sparse.csc_array:
    """Finite volumes for -div(k grad u), with u = 0 around a grid that has these steps."""
    n, k = len(conductivity), np.pad(conductivity, 1, "edge")
    down = (k[:-1] + k[1:])[:, 1:-1] / 2 * np.outer(1 / across, _widths(along))
    right = (k[:, :-1] + k[:, 1:])[1:-1] / 2 * np.outer(_widths(across), 1 / along)
    own = down[:-1] + down[1:] + right[:, :-1] + right[:, 1:]
    beside, below = np.pad(right[:, 1:-1], [(0, 0), (0, 1)]).ravel()[:-1], down[1:-1].ravel()
    bands = [own.ravel(), -beside, -beside, -below, -below]
    return sparse.diags_array(bands, offsets=[0, 1, -1, n, -n], format="csc")


def _widths(steps: Array) -> Array:
    return (steps[:-1] + steps[1:]) / 2


def patches(logs: Array, nodes: int) -> tuple[sparse.csc_array, Array]:
    """Stiffness and lumped mass of a graded rectangle whose quarters have these log-stiffnesses."""
    even = np.linspace(0, 1, nodes + 2)
    places = even + 0.12 * np.sin(2 * np.pi * even)
    half, across = (places[1:-1] > 0.5).astype(int), np.diff(places)
    conductivity, along = np.exp(logs)[np.add.outer(half, 2 * half)], 1.37 * across
    return stiffness(conductivity, across, along), np.outer(_widths(across), _widths(along)).ravel()


def lowest_modes(matrix: sparse.csc_array, mass: Array | None, count: int, tol: float = 0) -> Array:
    start = np.random.default_rng(0).normal(size=matrix.shape[0])  # ARPACK's own is not seeded
    weight = None if mass is None else sparse.diags_array(mass)
    return eigsh(matrix, count, weight, sigma=0, v0=start, tol=tol)[1]


def warming(matrix: sparse.sparray, mass: Array, load: Array, step: float, steps: int) -> Array:
    """The states (n, steps) of M u' + A u = load from u = 0, by implicit Euler steps."""
    factors = splu((sparse.diags_array(mass) + step * matrix).tocsc())
    states, state = np.empty((steps, len(mass))), np.zeros(len(mass))
    for row in states:
        row[:] = state = factors.solve(mass * state + step * load)
    return states.T


def anemometer(random: Random, train: int, test: int) -> Pairs:
    stored = dict(np.load(data_path("$MANIFOLDNET_DATA/anemometer/matrices.npz")))

    def matrix(name: str) -> sparse.csc_array:
        parts = tuple(stored[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
        return sparse.csc_array(parts)

    def temperatures(heat: float, conductivity: float, speed: float) -> Array:
        gains = matrix("Ads") + conductivity * matrix("Adf") + heat * speed * matrix("Ac")
        return warming(-gains, stored["Es_diag"] + heat * stored["Ef_diag"], stored["B"], 1e-3, 50)

    x = np.array([0, 1, 0.1]) + np.array([1, 1, 1.9]) * unit_cube(random, train, test, 3)
    return x, np.stack([temperatures(*row) for row in x])


def membrane(random: Random, train: int, test: int, nodes: int) -> Pairs:
    x = 2 * unit_cube(random, train, test, 4) - 1
    return x, np.stack([lowest_modes(*patches(logs, nodes), 6) for logs in x])


def wells(random: Random, train: int, test: int, nodes: int) -> Pairs:
    places, orders = np.linspace(0, 1, nodes + 2)[1:-1], np.arange(1, 13)
    amplitudes = 600 * random.normal(size=(train + test, 12)) / orders
    x = amplitudes @ np.cos(np.pi * np.outer(orders, places)) + 3000 * (places - 0.5) ** 2
    coupling = np.full(nodes - 1, -((nodes + 1.0) ** 2))
    states = partial(linalg.eigh_tridiagonal, e=coupling, select="i", select_range=(0, 7))
    return x, np.stack([states(potential - 2 * coupling[0])[1] for potential in x])


def elliptic(random: Random, train: int, test: int, nodes: int) -> Pairs:
    correlation = linalg.toeplitz(np.exp(-((np.arange(nodes) / nodes) ** 2) / 0.045))
    root, steps = np.linalg.cholesky(correlation + 1e-9 * np.eye(nodes)), np.ones(nodes + 1)
    x = 0.6 * root @ random.normal(size=(train + test, nodes, nodes)) @ root.T
    modes = [lowest_modes(stiffness(np.exp(logs), steps, steps), None, 10, 1e-7) for logs in x]
    return x.astype(np.float32), np.array(modes, np.float32)


_BLOCK_STEP, _BLOCK_STEPS = 0.01, 30


def thermal_block(random: Random, train: int, test: int, nodes: int) -> Pairs:
    x = np.log(10) * (unit_cube(random, train, test, 4) - 0.5)
    systems = (patches(logs, nodes) for logs in x)
    return x, np.stack([warming(a, m, m, _BLOCK_STEP, _BLOCK_STEPS) for a, m in systems])


def long_string(random: Random, train: int, test: int, nodes: int) -> Pairs:
    """Twenty standing waves on a string whose wave speed varies along it."""
    x, places = 2 * unit_cube(random, train, test, 3) - 1, np.linspace(0, 1, nodes + 2)[1:-1]
    orders = np.arange(1, 4)[:, None]
    phases = np.pi * places + 0.15 * x @ (np.sin(np.pi * orders * places) / orders)
    y: Array = np.empty((len(x), nodes, 20), np.float32)
    for waves, phase in zip(y, phases, strict=True):
        np.sin(np.outer(phase, np.arange(1, 21)).astype(np.float32), out=waves)
    return x, y


def uneven_noise(random: Random, train: int, test: int) -> Pairs:
    """Directions whose noise grows from 0.01 to 0.3 with the first input."""
    x = random.uniform(-1, 1, (train + test, 4))
    y = np.sin(x @ random.normal(size=(4, 3))) + np.array([0, 0, 1.5])
    y /= np.linalg.norm(y, axis=1, keepdims=True)
    y += 0.01 * 30 ** ((x[:, :1] + 1) / 2) * random.normal(size=y.shape)
    return x, y / np.linalg.norm(y, axis=1, keepdims=True)


def leading(columns: Array, rank: int) -> Array:
    """The leading left singular vectors, for any batch of matrices."""
    wide = columns.astype(np.result_type(columns, float))
    return np.linalg.svd(wide, full_matrices=False).U[..., :rank]


def distances(frames: Array, others: Array) -> Array:
    cosines = np.linalg.svd(frames.conj().swapaxes(-1, -2) @ others, compute_uv=False)
    return np.linalg.norm(np.arccos(cosines.clip(max=1)), axis=-1)


def angles(directions: Array, others: Array) -> Array:
    sines = np.linalg.norm(np.cross(directions, others), axis=1)
    return np.arctan2(sines, (directions * others).sum(1))


def geodesic_error(x: Array, truth: Array, found: dict[str, Array]) -> Scores:
    rank = found["y"].shape[-1]
    pairs = zip(found["y"], truth, strict=True)
    errors = [distances(leading(frame, rank), leading(true, rank)) for frame, true in pairs]
    return {"error": float(np.mean(errors))}


def degrees_off(x: Array, truth: Array, found: dict[str, Array]) -> Scores:
    """Between directions in a plane or in space."""
    cosines = (found["y"] * truth).sum(1) / np.linalg.norm(found["y"], axis=1)
    return {"error": float(np.degrees(np.arccos(cosines.clip(-1, 1))).mean())}


def galerkin_error(x: Array, truth: Array, found: dict[str, Array]) -> Scores:
    """Of the reduced solution over all steps, relative and in the norm of the mass."""
    errors = []
    for logs, states, basis in zip(x, truth, found["y"].astype(float), strict=True):
        matrix, mass = patches(logs, round(len(states) ** 0.5))
        rates, mixing = linalg.eigh(basis.T @ (matrix @ basis), basis.T * mass @ basis)
        modes, steps = basis @ mixing, np.arange(1, _BLOCK_STEPS + 1)
        growth = 1 - (1 + _BLOCK_STEP * rates[:, None]) ** -steps
        missed = modes * (mass @ modes / rates) @ growth - states
        errors.append(np.sqrt((mass @ missed**2).sum() / (mass @ states**2).sum()))
    return {"error": float(np.mean(errors))}


def lobpcg_iterations(x: Array, truth: Array, found: dict[str, Array]) -> Scores:
    """From the lowest Ritz vectors of each basis, with the uniform membrane as preconditioner."""
    nodes, rank, counts = round(truth.shape[1] ** 0.5), truth.shape[2], []
    uniform = splu(patches(np.zeros(4), nodes)[0])
    for logs, basis in zip(x, found["y"].astype(float), strict=True):
        matrix, mass = patches(logs, nodes)
        mixing = linalg.eigh(basis.T @ (matrix @ basis), basis.T * mass @ basis)[1]
        calls: list[None] = []

        def precondition(residuals: Array, calls: list[None] = calls) -> Array:
            calls.append(None)  # once in each iteration
            return uniform.solve(residuals)

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # a run that is cut off counts as 100
            start, weight = basis @ mixing[:, :rank], sparse.diags_array(mass)
            lobpcg(matrix, start, weight, precondition, tol=1e-3, maxiter=99, largest=False)
        counts.append(len(calls))
    return {"error": float(np.mean(counts))}


def coverage_by_fifth(x: Array, truth: Array, found: dict[str, Array]) -> Scores:
    errors = angles(found["y"], truth)
    fifths = np.array_split((errors <= found["radius"])[x[:, 0].argsort()], 5)
    shares = {f"Fifth {number}": float(fifth.mean()) for number, fifth in enumerate(fifths, 1)}
    return {"error": float(errors.mean()), "radius": float(found["radius"].mean())} | shares


@dataclass(frozen=True)
class Problem:
    """`scripts` replace the usual rivals; `variants` are options of `fit` to compare with."""

    draw: Callable[..., Pairs | Drawn]
    score: Callable[[Array, Array, dict[str, Array]], Scores] = geodesic_error
    unit: str = "radians"
    rank: int | None = None  # if the targets are snapshots
    manifold: str = "grassmann"
    takes_wider_bases: bool = False
    scripts: dict[str, Callable[[Known], dict[str, Array]]] = field(default_factory=dict)
    variants: dict[str, list[str]] = field(default_factory=dict)


VECTOR_PROBLEMS = {
    "anemometer": Problem(anemometer, rank=5),
    "membrane": Problem(membrane),
    "wells": Problem(wells),
    "elliptic": Problem(elliptic),
    "thermal_block": Problem(thermal_block, galerkin_error, "relative error", rank=5),
    "long_string": Problem(long_string),
    "lobpcg": Problem(membrane, lobpcg_iterations, "iterations", takes_wider_bases=True),
    "uneven_noise": Problem(uneven_noise, coverage_by_fifth, manifold="sphere"),
}
