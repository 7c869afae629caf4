import contextlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import manifoldnet as mn

CLIP = """HIERARCHY
ROOT Hips
{
  OFFSET 0 0 0
  CHANNELS 6 Xposition Yposition Zposition Zrotation Yrotation Xrotation
  JOINT Left Arm
  {
    OFFSET 2 0 0
    CHANNELS 3 Yrotation Xrotation Zrotation
    End Site
    {
      OFFSET 0 1 0
    }
  }
  JOINT Neck
  {
    OFFSET 0 0 0
    CHANNELS 0
  }
}
MOTION
Frames: 2
Frame Time: .25
1 2 3 90 0 0 0 0 0
0 0 0 10 20 30 40 50 60
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("bvh") / "clip.bvh"

    def read(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return mn.data.read_bvh(path)

    return read


def test_positions_follow_the_order_of_the_channels(read):
    motion = read(CLIP)
    assert motion.names == ("Hips", "Left Arm", "Left Arm end", "Neck")
    assert motion.parents == (-1, 0, 1, 0) and motion.frame_time == 0.25
    assert motion.positions[0].round(decimals=9).tolist() == [
        [1, 2, 3],
        [1, 4, 3],
        [0, 4, 3],
        [1, 2, 3],
    ]
    hips = Rotation.from_euler("ZYX", [10, 20, 30], degrees=True)
    hand = [2, 0, 0] + Rotation.from_euler("YXZ", [40, 50, 60], degrees=True).apply([0, 1, 0])  # noqa: RUF005
    assert_close(motion.positions[1, 2], torch.tensor(hips.apply(hand)))
    assert_close(motion.poses()[1, 2], torch.tensor(hand))
    assert motion.manifold().lengths == pytest.approx((0, 2, 1, 0))


@pytest.mark.parametrize(
    "text",
    [
        CLIP.replace("\n", "\r\n"),
        CLIP.replace("\n", "\r"),
        CLIP.replace("\n", " \n\n").replace(" 0", "\t0"),
        "\ufeff" + CLIP.rstrip(),
        CLIP.lower(),
        CLIP.replace("Left Arm", "rig:左腕"),
        CLIP.replace("\n  {", " {").replace("Frames: ", "Frames :"),
    ],
)
def test_other_spellings_give_the_same_motion(read, text):
    assert torch.equal(read(text).positions, read(CLIP).positions)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Frames: 2", "Frames: 4", "promises 4 frames, but 2"),
        ("Frames: 2", "Frames: 1e12", "line 22"),
        (" 50 60", " 50", "line 25: 8 numbers, but the joints have 9"),
        (" 50 60", " 50 nan", "line 25.*'nan'"),
        ("2 0 0", "2,5 0 0", "line 8.*'2,5'"),
        ("3 Yrotation", "3 Zrotation", "line 9: channels must be distinct"),
        ("OFFSET 2 0 0", "", "Left Arm has no OFFSET"),
        ("}\nMOTION", "MOTION", "check its braces"),
        ("MOTION", "ROOT Second", "one skeleton"),
        (CLIP, "", "cut short"),
    ],
)
def test_faults_are_named(read, old, new, message):
    with pytest.raises(ValueError, match=rf"clip\.bvh.*{message}"):
        read(CLIP.replace(old, new))


def test_a_bone_that_stretches_is_read_but_makes_no_manifold(read):
    motion = read(CLIP.replace("3 Yrotation", "3 Xposition"))
    assert (motion.positions[1, 1] - motion.positions[1, 0]).norm().item() == pytest.approx(40)
    with pytest.raises(ValueError, match="Left Arm has length 40 in frame 1"):
        motion.manifold()


@settings(max_examples=100)
@given(st.integers(0, len(CLIP)), st.integers(0, 30), st.text("{}\n -.19eJOINT\0é", max_size=6))
def test_a_damaged_file_is_refused_or_gives_finite_poses(read, at, gone, new):
    with contextlib.suppress(ValueError):
        assert read(CLIP[:at] + new + CLIP[at + gone :]).poses().isfinite().all()


def test_reads_a_real_walk(data_dir):
    motion = mn.data.read_bvh(data_dir / "cmu_mocap" / "02_01.bvh")
    skeleton = motion.manifold()
    assert motion.positions.shape == (344, 38, 3) and skeleton.dim == 54
    relative = (motion.positions - motion.positions[:, :1]) @ motion.root_rotations
    assert skeleton.contains(relative).all()
    height = motion.positions[1:, :, 1]
    assert (height.argmax(1) == motion.names.index("Head end")).all()
    assert height.amin(1).abs().max() < 1.5  # a foot is always near the floor


@pytest.mark.parametrize("frames", [1, 3])
def test_a_count_of_frames_that_is_off_by_one_is_pointed_out(read, frames):
    with pytest.warns(mn.data.DataWarning, match=f"promises {frames} frames, and 2 are read"):
        motion = read(CLIP.replace("Frames: 2", f"Frames: {frames}"))
    assert torch.equal(motion.positions, read(CLIP).positions)


def test_hips_that_move_under_a_fixed_root_carry_the_body(read):
    text = CLIP.replace("ROOT Hips", "ROOT Floor\n{\nOFFSET 0 0 0\nCHANNELS 0\nJOINT Hips")
    hung, plain = read(text.replace("MOTION", "}\nMOTION")), read(CLIP)
    assert (hung.root, plain.root) == (1, 0)
    assert hung.manifold().lengths == pytest.approx((0, *plain.manifold().lengths))
    assert_close(hung.positions[:, 1:], plain.positions)
    assert_close(hung.poses()[:, 1:], plain.poses())


def test_reads_a_real_run_under_a_fixed_root(data_dir):
    path = data_dir / "formats/dataset-2_run_active_011.bvh"
    motion = mn.data.read_bvh(path)
    frames = np.loadtxt(path.read_text().partition("Frame Time")[2].splitlines()[1:])
    hips, spine, chest = frames[:, 6:12], frames[:, 12:18], frames[:, 18:24]
    assert motion.names[motion.root] == "Hips" and len(frames) == 65
    assert_close(motion.positions[:, 1], torch.tensor(hips[:, :3]))
    seen = spine[:, :3] + Rotation.from_euler("ZXY", spine[:, 3:], degrees=True).apply(chest[:, :3])
    assert_close(motion.poses()[:, 3], torch.tensor(seen), atol=1e-3, rtol=0)
    assert motion.manifold().contains(motion.poses()).all()
