"""Optical flow and image manifolds"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from experiments.benchmarks.groups.layers import target
from experiments.benchmarks.peers import Lazy, on_host
from experiments.benchmarks.row import Function, Peer, Row

SIDE, CLASSES = 128, 10
cv2, registration, transform = Lazy("cv2"), Lazy("skimage.registration"), Lazy("skimage.transform")
manifold, neighbors = Lazy("sklearn.manifold"), Lazy("sklearn.neighbors")
flow, data = Lazy("manifoldnet.flow"), Lazy("manifoldnet.data")


def textures(count: int, side: int = SIDE) -> Tensor:
    """Smooth noise, on which every solver can find a motion."""
    coarse = torch.rand(count, 1, side // 6, side // 6)
    return functional.interpolate(coarse, (side, side), mode="bicubic").clamp(0, 1)


def motions(count: int) -> Tensor:
    """Affine coordinates that move a pixel by about three."""
    return 0.01 * torch.randn(count, 6) + torch.tensor([2.5, -1.5, 0, 0, 0, 0])


def images_and_flows(count: int) -> list[Tensor]:
    return [textures(count), flow.MotionGroup("affine").flow(motions(count), SIDE, SIDE)]


def pairs(count: int) -> list[Tensor]:
    images = textures(count)
    return [images, flow.MotionGroup("affine").act(motions(count), images)]


def one_by_one(name: str, function: Function) -> Peer:
    return on_host(name, lambda *arrays: np.stack(list(map(function, *arrays))))


@functools.cache
def pixels() -> np.ndarray:
    return np.indices((SIDE, SIDE), np.float32)[::-1].copy()


def remap(image: np.ndarray, moves: np.ndarray) -> np.ndarray:
    return cv2.remap(image[0], *(pixels() + moves), cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def skimage_warp(image: np.ndarray, moves: np.ndarray) -> np.ndarray:
    return transform.warp(image[0], (pixels() + moves)[::-1], order=1, mode="edge", clip=False)


def grid_sample(images: Tensor, flows: Tensor) -> Tensor:
    places = (flows + torch.from_numpy(pixels()).to(flows)) * (2 / (SIDE - 1)) - 1
    return functional.grid_sample(images, places.movedim(1, -1), "bilinear", "border", True)


def opencv_flow(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """With the patches of our default, down to single pixels, and without its margin."""
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    solver.setFinestScale(0)
    levels = ((255 * x[0]).round().astype(np.uint8) for x in (a, b))
    return solver.calc(*levels, None).transpose(2, 0, 1)


def skimage_flow(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return registration.optical_flow_tvl1(a[0], b[0])[::-1]


def inside(fields: Tensor, *_: Tensor) -> Tensor:
    """At the border, content leaves the frame and each solver guesses."""
    return fields[..., 16:-16, 16:-16]


def opencv_motion(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    matrix = cv2.findTransformECC(a[0], b[0], np.eye(2, 3, dtype=np.float32))[1]
    return np.tensordot(matrix[:, :2] - np.eye(2), pixels(), 1) + matrix[:, 2, None, None]


def our_motion(a: Tensor, b: Tensor) -> Tensor:
    group = flow.MotionGroup("affine")
    return group.flow(group.between(a, b), SIDE, SIDE)


def discs(side: int) -> Callable[[int], list[Tensor]]:
    return lambda count: [data.translating_disc(side / 8 * (2 * torch.rand(count, 2) - 1), side)]


def isomap(images: np.ndarray) -> Any:
    return manifold.Isomap(n_neighbors=5).fit_transform(images.reshape(len(images), -1))


def nearest_class(known: np.ndarray, new: np.ndarray) -> Any:
    model = neighbors.KNeighborsClassifier(1).fit(known.reshape(len(known), -1), classes(known))
    return model.predict(new.reshape(len(new), -1))


def classes(images: Any) -> np.ndarray:
    return np.arange(len(images)) % CLASSES


ROWS = [
    *(
        Row(
            f"warp, {SIDE} x {SIDE}, {count}",
            images_and_flows,
            count,
            flow["warp"],
            [
                one_by_one("OpenCV", remap),
                one_by_one("scikit-image", skimage_warp),
                Peer("grid_sample", grid_sample),
            ],
            tol=5e-3,  # OpenCV 4 rounds places to a 32nd of a pixel
            note="Ours is torch's grid_sample, for gradients and any device",
            **target(count),
        )
        for count in (1, 72)
    ),
    *(
        Row(
            f"optical_flow, {SIDE} x {SIDE}, {count}",
            pairs,
            count,
            flow["optical_flow"],
            [one_by_one("OpenCV", opencv_flow), one_by_one("scikit-image", skimage_flow)],
            answer=inside,
            tol=0.1,
            note="Ours is OpenCV's, with an affine start and a margin that doubles the pixels",
            **target(count),
        )
        for count in (1, 8)
    ),
    Row(f"interpolate, {SIDE} x {SIDE}, 1", pairs, 1, flow["interpolate"], [], note="Six flows"),
    Row(
        f"MotionGroup.between, affine, {SIDE} x {SIDE}, 1",
        pairs,
        1,
        our_motion,
        [one_by_one("OpenCV (ECC)", opencv_motion)],
        tol=0.05,
        note="Ours works from coarse to fine, with a robust loss",
        cpu=0.5,
    ),
    Row(
        "embed_pixels, 64 x 64, 360",
        discs(64),
        360,
        lambda images: flow.embed_pixels(images, n_neighbors=5).points,
        [Peer("scikit-learn", isomap, numpy=True, devices=["cpu"], fewest=360)],
        answer=lambda points, *_: torch.pdist(points),
        note="Ours is scikit-learn's Isomap, and also finds the residual variance and dimension",
    ),
    Row(
        "MatchedFilter, fit and predict, 64 x 64, 360",
        lambda count: [textures(count, 64), textures(count, 64)],
        360,
        lambda known, new: flow.MatchedFilter().fit(known, classes(known)).predict(new),
        [Peer("scikit-learn", nearest_class, numpy=True, devices=["cpu"], fewest=360)],
        note="Both spend most on one product in double precision",
    ),
]
