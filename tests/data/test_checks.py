from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import manifoldnet as mn
from manifoldnet.data import DataWarning
from manifoldnet.data.splits import split_units
from manifoldnet.data.stream import Stream
from manifoldnet.data.user_files.arrays import Arrays
from manifoldnet.data.user_files.checks import Wanted, check_samples
from manifoldnet.data.user_files.targets import Targets

RANDOM = np.random.default_rng(0)
TURNS = Rotation.random(12, random_state=0)


def checked(y, manifold, x=None, memory=1e9, skip_bad=False, shape=(), **form):
    found = {"x": np.arange(len(y)) if x is None else x, "y": y}
    arrays = Arrays(Path("a.npz"), found)
    return check_samples(arrays, {"y": Wanted(manifold, Targets(shape, **form))}, memory, skip_bad)


def points(*args, **options):
    return checked(*args, **options).samples.points


def spoilt(values, item):
    values = np.array(values)
    values[7] = item
    return values


@pytest.mark.parametrize("unit", [1, 1j])
def test_any_basis_snapshots_or_covariance_gives_the_subspace(unit):
    frames = np.linalg.qr(RANDOM.normal(size=(12, 6, 6)) + unit * RANDOM.normal(size=(12, 6, 6))).Q
    leading = frames[..., :2]
    snapshots = frames * [5, 4, 1, 1, 0, 0] @ np.linalg.qr(RANDOM.normal(size=(9, 6))).Q.T
    forms = [
        points(leading @ RANDOM.normal(size=(12, 2, 2)) * [1e-9, 1e9], "Grassmann"),
        points(leading.reshape(12, -1), "grassmann", shape=(6, 2)),
        points(snapshots, "grassmann", rank=2),
        points(snapshots @ snapshots.conj().swapaxes(1, 2), "grassmann", rank=2),
    ]
    for form in forms:
        np.testing.assert_allclose(
            form @ form.mH, leading @ leading.conj().swapaxes(1, 2), atol=1e-5
        )


def test_rotations_and_poses_in_every_form():
    matrices, xyzw, shift = TURNS.as_matrix(), TURNS.as_quat(), RANDOM.normal(size=(12, 3))
    for form in [
        points(-3 * xyzw, "SO(3)", quaternion="xyzw"),
        points(np.roll(xyzw, 1, 1), "so", quaternion="wxyz"),
        points(matrices.reshape(12, 9).round(3), "so3"),
    ]:
        np.testing.assert_allclose(form, matrices, atol=2e-3)
    rows = np.dstack([matrices, shift])
    for form in [points(np.hstack([shift, xyzw]), "se3", quaternion="xyzw"), points(rows, "SE3")]:
        np.testing.assert_allclose(form[:, :3], rows, atol=1e-6)
        assert mn.SE3().contains(form).all()


def test_labels_become_axes_in_their_natural_order():
    found = checked(np.array([10.0, 2, 2, 1] * 3), None)
    assert found.classes == ["1", "2", "10"] and found.manifold == mn.Sphere(3)
    assert found.samples[:4][1].tolist() == [[0, 0, 1], [0, 1, 0], [0, 1, 0], [1, 0, 0]]


BASES, EYES = RANDOM.normal(size=(12, 4, 2)), [np.eye(3)] * 12
GAPPED = [np.diag([3.0, 2, 1])] * 12


@pytest.mark.parametrize(
    ("y", "manifold", "form", "message"),
    [
        (spoilt(BASES, np.nan), "grassmann", {}, r"y\[7\] has missing[^;]*; --data.skip_bad"),
        (spoilt(BASES, 1), "grassmann", {}, r"y\[7\] has lost rank"),
        (
            spoilt(GAPPED, np.diag([2, 1, 1])),
            "grassmann",
            {"rank": 2},
            r"y\[7\] has no spectral gap",
        ),
        (spoilt(EYES, np.diag([1, 1, 0])), "spd", {}, r"y\[7\] is not SPD.*positive definite"),
        (spoilt(EYES, np.tri(3)), "spd", {}, r"y\[7\] is not SPD.*symmetric"),
        (spoilt(EYES, np.diag([1, 1, -1])), "so", {}, r"y\[7\] is not a rotation"),
        (spoilt(BASES[..., 0], 0), "sphere", {}, r"y\[7\] is zero"),
        (spoilt(BASES, 5), "kendall", {}, r"y\[7\] has all its landmarks in one place"),
        (spoilt(BASES, 5), "angle_curves", {}, r"y\[7\] is no outline"),
        (spoilt(BASES, 1e39), "euclidean", {}, r"y\[7\] .*too large for single precision"),
        (BASES, "stiefel", {}, r"y\[0\] is not an orthonormal frame.*12 of 12 samples"),
        (BASES.swapaxes(1, 2), "grassmann", {}, "transpose it"),
        (np.array(GAPPED), "grassmann", {"rank": 3}, "give 1 to 2"),
        (TURNS.as_quat(), "so", {}, "--data.quaternion xyzw"),
        (np.array(EYES) * 1j, "euclidean", {}, "y is complex"),
        (BASES, "grasman", {}, "use one of .*grassmann, .*sphere"),
        (np.arange(12), None, {}, "12 different labels"),
    ],
)
def test_what_is_wrong_is_said_with_its_place(y, manifold, form, message):
    with pytest.raises(ValueError, match=message):
        checked(y, manifold, **form)


def test_a_narrow_gap_only_warns():
    with pytest.warns(DataWarning, match=r"y\[7\] has a narrow spectral gap"):
        assert len(points(spoilt(GAPPED, np.diag([2, 1.01, 1])), "grassmann", rank=2)) == 12


@pytest.mark.parametrize("memory", [0, 1e9])
def test_bad_samples_are_skipped_on_request_in_memory_or_streamed(memory):
    x = np.r_[np.inf, 1:12]
    with pytest.warns(DataWarning, match=r"left out 2 samples: x\[0\].*y\[7\]"):
        samples = checked(spoilt(BASES, np.nan), "euclidean", x, memory, skip_bad=True).samples
    assert isinstance(samples.inputs, Stream) == isinstance(samples.points, Stream) == (memory == 0)
    inputs, targets = samples.take([6, 0, 6])
    assert inputs.tolist() == [[8], [1], [8]]
    np.testing.assert_allclose(targets, BASES[[8, 1, 8]], rtol=1e-6)


@given(st.integers(3, 200), st.integers(3, 10), st.integers(0, 9))
def test_each_unit_is_tested_once_and_every_split_can_train(count, folds, seed):
    folds = min(folds, count)
    sides = torch.stack([split_units(count, k, folds, (0.075, 0.125), seed) for k in range(folds)])
    assert ((sides == 1).sum(0) == 1).all()
    assert (sides == 0).any(1).all() and (sides == 2).any(1).all()


def test_spellings_of_a_group_are_one_group_and_those_of_a_class_are_pointed_out():
    words = np.array(["Jos\u00e9", "jose\u0301", "Bo", "Bo"] * 3)
    arrays = Arrays(Path("a.csv"), {"x": np.arange(12), "y": words, "group": words})
    with pytest.warns(DataWarning, match="'José' and 'josé' are two classes"):
        found = check_samples(arrays, {"y": Wanted(None, Targets(()))}, 1e9)
    assert len(found.samples.groups) == 2 and len(found.classes) == 3
