import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from manifoldnet.data import read_subject_folders, read_views
from manifoldnet.data.user_files.arrays import read_arrays

RANDOM = np.random.default_rng(0)
GRAY = RANDOM.integers(256, size=(8, 6), dtype=np.uint8)
DEEP = RANDOM.integers(4096, size=(8, 6, 3), dtype=np.uint16)


def pixels(path, **options):
    arrays = read_arrays(path, {"x": None}, **options)
    return arrays.found["x"][np.arange(len(arrays))]


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize(("ink", "expected"), [(0, 1 - GRAY / 255), (255, GRAY / 255)])
def test_ink_in_the_alpha_channel_is_seen(tmp_path, bands, ink, expected):
    Image.fromarray(np.dstack([np.full_like(GRAY, ink)] * bands + [GRAY])).save(tmp_path / "a.png")
    np.testing.assert_allclose(pixels(tmp_path / "a.png")[0], [expected] * bands, atol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_images_of_floats_share_one_white(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "bright.tif", GRAY.astype(dtype))
    tifffile.imwrite(tmp_path / "dark.tif", (GRAY > 99).astype(dtype))
    expected = np.stack([GRAY, GRAY > 99])[:, None] / 255
    np.testing.assert_allclose(pixels(tmp_path), expected, atol=1e-6)
    white = read_arrays(tmp_path, {"x": None}).white
    np.testing.assert_allclose(pixels(tmp_path / "dark.tif", white=white), expected[1:], atol=1e-6)
    tifffile.imwrite(tmp_path / "dark.tif", np.full((8, 6), 10**9, dtype))
    with pytest.raises(ValueError, match=r"dark.tif holds 1e\+09, which is no pixel"):
        pixels(tmp_path)


DEEP_WRITERS = {
    "a.png": lambda path: path.write_bytes(imagecodecs.png_encode(DEEP)),
    "a.ppm": lambda path: path.write_bytes(b"P6 6 8 65535\n" + DEEP.astype(">u2").tobytes()),
    "lzw.tif": lambda path: tifffile.imwrite(path, DEEP, compression="lzw"),
    "floats.tif": lambda path: tifffile.imwrite(path, DEEP / 65535, photometric="rgb"),
    "planes.tif": lambda path: tifffile.imwrite(
        path, DEEP.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
}


@pytest.mark.parametrize("name", DEEP_WRITERS)
def test_colour_keeps_all_of_its_bits(tmp_path, name):
    DEEP_WRITERS[name](tmp_path / name)
    np.testing.assert_allclose(pixels(tmp_path / name)[0] * 65535, DEEP.transpose(2, 0, 1), 1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_colour_is_turned_as_pillow_turns_bytes(tmp_path, orientation):
    image, tag = Image.fromarray(GRAY), [(274, "H", 1, orientation)]
    image.getexif()[274] = orientation
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([GRAY] * 3) * np.uint16(257), extratags=tag)
    np.testing.assert_allclose(pixels(tmp_path)[0, 0] * 255, ImageOps.exif_transpose(image), 1e-6)


@pytest.mark.parametrize("name", ["a.tif", "a.gif"])
def test_every_page_is_an_image_or_the_file_is_refused(tmp_path, name):
    (folder := tmp_path / "one").mkdir()
    stack = np.stack([GRAY, 255 - GRAY, GRAY // 2])
    first, *others = map(Image.fromarray, stack)
    first.save(folder / name, save_all=True, append_images=others)
    views = read_views(folder)
    assert views.names == [f"{name} page {n}" for n in (1, 2, 3)]
    subject = read_subject_folders(tmp_path, (8, 6))["one"]
    for found in (pixels(folder / name)[:, 0], views.images[:, 0], subject):
        np.testing.assert_allclose(found, stack / 255, atol=1e-6)
    (folder / "list.csv").write_text(f"image\n{name}\n")
    with pytest.raises(ValueError, match="has 3 pages where one image is expected"):
        pixels(folder / "list.csv")


def test_a_thumbnail_is_no_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(GRAY)
        file.write(GRAY[::2, ::2], subfiletype=1)
    np.testing.assert_allclose(pixels(tmp_path), [[GRAY / 255]], atol=1e-6)


def test_one_colour_image_among_many_keeps_its_colour_and_an_empty_row_its_place(tmp_path):
    Image.new("L", (2, 2)).save(tmp_path / "gray.png")
    Image.new("RGB", (2, 2), "red").save(tmp_path / "red.png")
    (tmp_path / "a.csv").write_text('image\n""\nred.png\n' + "gray.png\n" * 130)
    found = pixels(tmp_path / "a.csv", keep_empty=True)
    assert np.isnan(found[0]).all() and found[1, :, 0, 0].tolist() == [1, 0, 0]
