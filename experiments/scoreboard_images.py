"""The scoreboard's problems with photographs, and a script for them."""

from itertools import product

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.feature import hog
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, GroupKFold

from experiments.figures import data_path
from experiments.scoreboard_problems import (
    Array,
    Drawn,
    Known,
    Problem,
    Random,
    degrees_off,
    held_out_groups,
)

_OBJECTS, _VIEWS = 10, 72


def head_pose(random: Random, held: int) -> Drawn:
    stored = np.load(data_path("$MANIFOLDNET_DATA/pointing04/faces.npz"))
    pan, tilt = np.radians(stored["pan"]), np.radians(stored["tilt"])
    ahead = np.stack([np.sin(pan), np.tan(tilt), np.cos(pan)], 1) * np.cos(tilt)[:, None]
    return held_out_groups(random, held, stored["image"], ahead, stored["person"])


def coil(random: Random, train: int, side: int, shift: int) -> Drawn:
    """Views of objects to the turntable's angle, as a unit vector.

    Each test image is moved up, down, left or right by `shift` pixels, over a black background.
    """
    folder, images = data_path("$MANIFOLDNET_DATA/coil20"), []
    for number, view in product(range(1, _OBJECTS + 1), range(_VIEWS)):
        with Image.open(folder / f"obj{number}__{view}.png") as image:
            images.append(np.array(image.convert("L").resize((side, side), Image.Resampling.BOX)))
    order = random.permutation(len(images))
    x, turns = np.array(images)[order], order % _VIEWS * (2 * np.pi / _VIEWS)
    for image in x[train:]:
        move = random.permutation([0, random.choice([-shift, shift])])
        image[:] = ndimage.shift(image, move, order=0)
    return Drawn(x, np.stack([np.cos(turns), np.sin(turns)], 1), train)


def hog_kernel_ridge(known: Known) -> dict[str, Array]:
    """The kernel's width and the penalty are cross-validated, by groups if there are any."""

    def features(images: Array) -> Array:
        cell, colors = (images.shape[1] // 8,) * 2, -1 if images.ndim == 4 else None
        return np.array([hog(image, 9, cell, (2, 2), channel_axis=colors) for image in images])

    x = features(known.x)
    grid = {"gamma": np.logspace(-1.5, 0.5, 5) / x.var(0).sum(), "alpha": [1e-4, 1e-2, 1e-1, 1]}
    search = GridSearchCV(
        KernelRidge(kernel="rbf"),
        grid,
        scoring=lambda model, x, y: -degrees_off(x, y, {"y": model.predict(x)})["error"],
        cv=4 if known.group is None else GroupKFold(4),
    )
    return {"y": search.fit(x, known.y, groups=known.group).predict(features(known.new))}


IMAGE_PROBLEMS = {
    name: Problem(
        draw,  # type: ignore[arg-type]
        degrees_off,
        "degrees",
        manifold="sphere",
        scripts={"HOG and kernel ridge": hog_kernel_ridge},
    )
    for name, draw in {"head_pose": head_pose, "coil": coil, "coil_shifted": coil}.items()
}
