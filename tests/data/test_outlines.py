import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

import manifoldnet as mn
from manifoldnet.data import DataWarning, read_outlines

SPACE = mn.AngleCurves(64)
CORNERS = [(0, 60), (150, 20), (180, 150), (90, 110), (40, 170)]  # it touches the border


def mask():
    image = Image.new("L", (200, 190))
    ImageDraw.Draw(image).polygon(CORNERS, fill=255)
    ImageDraw.Draw(image).ellipse((80, 60, 100, 80), fill=0)
    image.putpixel((190, 5), 255)
    return image


def test_masks_of_every_kind_give_the_polygon_that_was_drawn(tmp_path):
    cut_out = Image.new("RGBA", (200, 190), "red")
    cut_out.putalpha(mask())
    kinds = {"light.png": mask(), "dark.BMP": ImageOps.invert(mask()), "cut_out.png": cut_out}
    kinds |= {"ones.tif": mask().point(lambda v: v // 255), "bits.gif": mask().convert("1")}
    for name, image in kinds.items():
        image.save(tmp_path / name)
    (tmp_path / "labels.csv").write_text("file,class\n")
    with pytest.warns(DataWarning, match="left out the files labels.csv$"):
        found = read_outlines(tmp_path)
    assert found.names == ["bits", "cut_out", "dark", "light", "ones"] and found.groups is None
    assert all(torch.equal(points, found.points[0]) for points in found.points)
    upright = np.array(CORNERS, dtype=float) * [1, -1]
    drawn, image, traced = SPACE.from_outline([upright, CORNERS, found.points[0]])
    assert SPACE.dist(drawn, traced) < 0.1 < 0.2 < SPACE.dist(image, traced)


def test_the_foreground_can_be_named(tmp_path):
    image = Image.new("L", (40, 40), 255)
    ImageDraw.Draw(image).rectangle((15, 15, 24, 24), fill=0)
    image.save(tmp_path / "frame.png")
    for foreground, width in [("auto", 10), ("light", 40)]:
        (points,) = read_outlines(tmp_path / "frame.png", foreground=foreground).points
        assert np.ptp(points[:, 0].numpy()) == pytest.approx(width, abs=0.1)


def test_unusable_and_broken_specimens_are_named(tmp_path):
    mask().save(tmp_path / "good.png")
    Image.new("L", (9, 9)).save(tmp_path / "empty.png")
    (tmp_path / "torn.png").write_bytes(b"\x89PNG")
    with pytest.raises(ValueError, match=r"empty.png is blank.*cannot read .*torn.png.*skip_bad"):
        read_outlines(tmp_path)
    with pytest.warns(DataWarning, match="left out .*empty.png"):
        found = read_outlines(tmp_path, skip_bad=True)
    assert found.names == ["good"] and len(found.skipped) == 2

    halves = mask()
    ImageDraw.Draw(halves).line((70, 0, 70, 190), fill=0, width=3)
    halves.save(tmp_path / "halves.png")
    with pytest.warns(DataWarning, match=r"only the largest part is used of halves.png \(\d+%\)"):
        read_outlines(tmp_path / "halves.png")


def test_point_lists_of_every_kind(tmp_path):
    rows = [f"{x} {y}\n" for x, y in CORNERS]
    (tmp_path / "bare.txt").write_text("".join(rows + rows[:1]))
    (tmp_path / "headed.csv").write_text("X;Y\n" + "".join(rows[::-1]).replace(" ", ";"))
    (tmp_path / "one.tps").write_text("LM=1\n3 3\nOUTLINES=1\nPOINTS=5\n" + "".join(rows))
    (tmp_path / "two.txt").write_text("id x y\n" + "".join(f"{n} {r}" for n in "ab" for r in rows))
    found = read_outlines(tmp_path)
    assert found.names == ["bare", "headed", "one", "two/a", "two/b"]
    assert SPACE.cdist(SPACE.from_outline(found.points)).max() < 1e-9
    (tmp_path / "line.txt").write_text("0 0\n1 1\n2 2\n")
    with pytest.raises(ValueError, match=r"line in .* encloses no area"):
        read_outlines(tmp_path)


def test_the_inverted_silhouette_is_still_a_rat(data_dir):
    names = ["rat-09", "rat-08", "device3-1"]
    outlines = [read_outlines(data_dir / f"mpeg7/png/{name}.png").points[0] for name in names]
    distances = SPACE.cdist(SPACE.from_outline(outlines))[0]
    assert distances[1] < 0.7 * distances[2]


@pytest.mark.parametrize(
    ("ink", "paper", "foreground"),
    [(255, 0, "auto"), (255, 0, "dark"), (90, 0, "auto"), (255, 20, "auto")],
)
def test_black_ink_in_the_alpha_channel(tmp_path, ink, paper, foreground):
    mask().save(tmp_path / "plain.png")
    (expected,) = read_outlines(tmp_path / "plain.png").points
    for mode in ("RGBA", "LA"):
        image = Image.new(mode, mask().size)
        image.putalpha(mask().point(lambda v: ink if v else paper))
        image.save(tmp_path / "ink.png")
        (points,) = read_outlines(tmp_path / "ink.png", foreground=foreground).points
        assert torch.equal(points, expected)


def test_a_transparent_speck_does_not_hide_the_picture(tmp_path):
    mask().save(tmp_path / "plain.png")
    image = mask().convert("RGBA")
    image.putpixel((195, 180), (0, 0, 0, 0))
    image.save(tmp_path / "speck.png")
    assert torch.equal(*read_outlines(tmp_path).points)


ROWS = "".join(f"{x} {y}\n" for x, y in CORNERS)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"{ROWS}\n{ROWS}\n\n# the last\n{ROWS}\n", 3),
        (f"x y\n{ROWS}\n{ROWS}".replace(" ", ","), 2),
        (f"LM=0\nOUTLINES=2\nPOINTS=5\n{ROWS}POINTS=5\n{ROWS}", 2),
        (ROWS.replace("\n", "\n\n"), 1),
        (ROWS.replace("\n", "\n# 7 7\n", 1), 1),
    ],
)
def test_outlines_that_a_file_sets_apart_stay_apart(tmp_path, text, count):
    (tmp_path / "cells.txt").write_text(text)
    found = read_outlines(tmp_path / "cells.txt")
    assert [list(map(tuple, each.tolist())) for each in found.points] == [CORNERS] * count
    assert len(set(found.names)) == count


def test_outlines_that_may_be_several_are_not_joined(tmp_path):
    file = tmp_path / "cells.txt"
    file.write_text(f"# first\n{ROWS}# second\n{ROWS}")
    with pytest.raises(ValueError, match="comment in line 7 may begin another specimen"):
        read_outlines(file)
    file.write_text("cell x y\n" + "".join(f"{n} {x} {y}\n" for n in "ab" for x, y in CORNERS))
    with pytest.raises(ValueError, match="column cell may tell specimens apart"):
        read_outlines(file)
    assert read_outlines(file, name="cell").names == ["a", "b"]


def test_real_cells(data_dir):
    path = data_dir / "formats/cells.txt"
    blocks = [np.loadtxt(block.splitlines()) for block in path.read_text().split("\n\n")]
    assert len(blocks) == 20
    assert [each.tolist() for each in read_outlines(path).points] == [b.tolist() for b in blocks]
