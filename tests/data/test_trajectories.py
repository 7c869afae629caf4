import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import manifoldnet as mn
from manifoldnet.data import DataWarning, read_trajectory
from manifoldnet.data.formats.poses.trajectories import is_trajectory

CLEAN = "1305031098.6659 1 2 3.5 0 0 0.6 0.8\n1305031098.6758 -1 0 0 1 0 0 0\n"


def read(tmp_path, text, **options):
    (tmp_path / "path.txt").write_bytes(text.encode())
    return read_trajectory(tmp_path / "path.txt", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff# ground truth\r\n\r\n" + CLEAN.replace("\n", " # note\r\n"),
        "Run 3\nTime,X,Y,Z,qx,qy,qz,qw\n" + CLEAN.replace(" ", ",") + ",,,,,,,\n",
        CLEAN.replace(" ", ", "),
        "t x y z qx qy qz qw note\n" + CLEAN.replace("\n", " fine\n"),
        "# format: t x y z qx qy qz qw\n" + CLEAN,
        CLEAN.replace(" ", ";").replace(".", ","),
        re.sub(r"(\S+)", r'"\1"', CLEAN).replace(".", ",").replace(" ", ","),
        "\n".join(CLEAN.splitlines()[::-1]),
        "# t x y z q_w q_x q_y q_z\n"
        "1305031098.6659 1 2 3.5 .8 0 0 .6\n1305031098.6758 -1 0 0 0 1 0 0",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    times, poses = read(tmp_path, text)
    assert times.tolist() == [1305031098.6659, 1305031098.6758]
    first = [[0.28, -0.96, 0, 1], [0.96, 0.28, 0, 2], [0, 0, 1, 3.5], [0, 0, 0, 1]]
    torch.testing.assert_close(poses[0], torch.tensor(first, dtype=torch.float64))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "holds no poses"),
        (CLEAN + "3 1 2 3\n", "line 3 has 4 fields"),
        ("1 0 0 O 0 0 0 1\n" + CLEAN, "line 1: .*'O'"),
        (CLEAN + "#VALUE!,0,0,0,0,0,0,1", "line 3: .*#VALUE!"),
        (CLEAN + "3 nan 0 0 0 0 0 1", "line 3 holds NaN"),
        ("time,a,b,c,d,e,f,g\n" + CLEAN.replace(" ", ","), "no line names the columns"),
        ("# t x y z q0 q1 q2 q3\n" + CLEAN, "where the w of its quaternions is"),
        ("# quaternions are wxyz\n" + CLEAN, "no whole position"),
        ("t x y z roll pitch yaw\n1 1 2 3 0 0 1\n", "no whole rotation"),
        ("1 2 3.5 0 0 0.6 0.8\n", "where the w of its quaternions is"),
        ("1520530308189679351,1,2,3.5,0.8,0,0,0.6\n", "where the w of its quaternions is"),
        ("1305031098665 1 2 3.5 0 0 0.6 0.8\n", "not in seconds"),
        ("# t[min] x y z qx qy qz qw\n" + CLEAN, r"unit of t\[min\] is unknown"),
        ("1 0 0 0 0 1 0 0 0 0 1 0\n2 0 0 0 0 1 0 0 0 0 1 0\n", "line 2 .* no rotation"),
        ("1 0 0 0 0 1 0 0 0 0 -1 0\n", "line 1 has a matrix that mirrors"),
        ("1 0 0 0 0 1 0 0 0 0 1 0 4 5 6 1\n", "not as a pose's matrix by rows"),
        ("1 0 0 0 1 0 0 0 1 4 5 6\n", "not as a pose's matrix by rows"),
        (CLEAN + "3 0 0 0 0 0 0 0", "line 3 has a quaternion of length 0"),
    ],
)
def test_a_bad_line_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_the_published_file(data_dir):
    path = data_dir / "tum_fr1_xyz" / "freiburg1_xyz-groundtruth.txt"
    table, (times, poses) = np.loadtxt(path), read_trajectory(path)
    rotations, places = mn.SE3().split(poses)
    assert times.tolist() == table[:, 0].tolist() and places.tolist() == table[:, 1:4].tolist()
    np.testing.assert_allclose(rotations, Rotation.from_quat(table[:, 4:]).as_matrix(), atol=1e-12)


POSE = [[0.28, -0.96, 0, 1], [0.96, 0.28, 0, 2], [0, 0, 1, 3.5], [0, 0, 0, 1]]
MATRIX = "0.28 -0.96 0 1 0.96 0.28 0 2 0 0 1 3.5"
EUROC = "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], "
ROS = ",".join(f"pose.position.{a}" for a in "xyz") + ","
ROS += ",".join(f"pose.orientation.{a}" for a in "xyzw")


@pytest.mark.filterwarnings("ignore:.*left out the columns")
@pytest.mark.parametrize(
    ("text", "time"),
    [
        (EUROC + "q_RS_z []\n2500000000,1,2,3.5,0.8,0,0,0.6", 2.5),
        ("1400000000500000000,1,2,3.5,0.8,0,0,0.6" + ",0" * 9, 1400000000.5),
        ("1400000000500000000 1 2 3.5 0 0 0.6 0.8", 1400000000.5),
        ("# time [ms] px py pz qw qx qy qz\n2500 1 2 3.5 0.8 0 0 0.6", 2.5),
        ("# timestamp, tx, ty, tz, qx, qy, qz, qw\n2.5 1 2 3.5 0 0 0.6 0.8 7 7", 2.5),
        ("# t x y z qx qy qz qw of the camera\n2.5 1 2 3.5 0 0 0.6 0.8", 2.5),
        ("rotW,rotX,rotY,rotZ,posX,posY,posZ,Time (µs)\n0.8,0,0,0.6,1,2,3.5,2500000", 2.5),
        ("t_ns,t_x,t_y,t_z,q_x,q_y,q_z,q_w\n2500000000,1,2,3.5,0,0,0.6,0.8", 2.5),
        (f"%time,frame,{ROS}\n1400000000500000000,my map,1,2,3.5,0,0,0.6,0.8", 1400000000.5),
        (f"stamp.sec,stamp.nanosec,{ROS}\n2,500000000,1,2,3.5,0,0,0.6,0.8", 2.5),
        ("2.5 1 2 3.5 0 0 0.6 0.8 0.1 0.2 0.3 0.4", 2.5),
        (MATRIX, 0),
        (f"2.5 {MATRIX}", 2.5),
        (f"{MATRIX} 0 0 0 1", 0),
        (f"# r11 r12 r13 tx r21 r22 r23 ty r31 r32 r33 tz\n{MATRIX}", 0),
    ],
)
def test_every_layout_gives_the_same_pose(tmp_path, text, time):
    times, poses = read(tmp_path, text)
    assert times.tolist() == [time] and is_trajectory(tmp_path / "path.txt")
    np.testing.assert_allclose(poses, [POSE], atol=1e-12)


@pytest.mark.parametrize("header", ["", "# t x y z q0 q1 q2 q3\n", "t x y z q1 q2 q3 q4\n"])
def test_options_tell_what_the_file_does_not(tmp_path, header):
    text = header + "1305031098500 1 2 3.5 0.8 0 0 0.6"
    times, poses = read(tmp_path, text, quaternion="wxyz", time_unit="ms")
    assert times.tolist() == [1305031098.5]
    np.testing.assert_allclose(poses, [POSE], atol=1e-12)


@given(st.permutations(range(9)), st.sampled_from(",;\t "), st.sampled_from(["", "#", "# "]))
def test_named_columns_come_in_any_order(tmp_path_factory, order, separator, comment):
    columns = ["time tx ty tz qx qy qz qw speed", "2.5 1 2 3.5 0 0 0.6 0.8 9"]
    text = "\n".join(separator.join(line.split()[n] for n in order) for line in columns)
    with pytest.warns(DataWarning, match="left out the columns speed$"):
        times, poses = read(tmp_path_factory.getbasetemp(), comment + text)
    assert times.tolist() == [2.5]
    np.testing.assert_allclose(poses, [POSE], atol=1e-12)


@pytest.mark.parametrize("text", ["", "1 2 3\n", "id,tx,ty,tz,qw,qx,qy,qz\n1,1,2,3,1,0,0,0\n"])
def test_other_tables_are_no_trajectories(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    assert not is_trajectory(tmp_path / "table.csv") and not is_trajectory(tmp_path)


@pytest.mark.filterwarnings("ignore:.*left out the columns v_RS_R_x")
@pytest.mark.parametrize("name", ["tum_vi_room1.csv", "euroc_v102.csv"])
def test_real_files_with_w_first_and_nanoseconds(data_dir, name):
    path = data_dir / "formats" / name
    table, (times, poses) = np.loadtxt(path, delimiter=","), read_trajectory(path)
    assert len(times) == 199 and times.tolist() == (table[:, 0] / 1e9).tolist()
    assert poses[:, :3, 3].tolist() == table[:, 1:4].tolist()
    rotations = Rotation.from_quat(table[:, [5, 6, 7, 4]]).as_matrix()
    np.testing.assert_allclose(poses[:, :3, :3], rotations, atol=1e-12)


def test_a_real_kitti_file(data_dir):
    path = data_dir / "formats/kitti_00.txt"
    times, poses = read_trajectory(path)
    assert times.tolist() == list(range(200)) and mn.SE3().contains(poses).all()
    np.testing.assert_allclose(poses[:, :3], np.loadtxt(path).reshape(200, 3, 4), atol=1e-6)
