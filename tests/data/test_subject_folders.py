import numpy as np
import pytest
from PIL import Image

from manifoldnet.data import read_subject_folders

PIXELS = (np.arange(48, dtype=np.uint8) * 5).reshape(8, 6)
GRAY = Image.fromarray(PIXELS)
DEEP = Image.fromarray(PIXELS.astype(np.uint16) * 257)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


@pytest.mark.parametrize(
    ("image", "name"),
    [
        (GRAY, "a.pgm"),
        (GRAY, "A.PNG"),
        (GRAY, "session 1/é.bmp"),
        (GRAY.convert("RGB"), "a.png"),
        (GRAY.convert("RGBA"), "a.png"),
        (GRAY.convert("LA"), "a.png"),
        (GRAY.convert("RGB").quantize(), "a.gif"),
        (GRAY.convert("CMYK"), "a.tif"),
        (DEEP, "a.png"),
        (DEEP, "a.pgm"),
        (DEEP, "a.tif"),
        (Image.fromarray(PIXELS / np.float32(255)), "a.tiff"),
    ],
)
def test_every_encoding_gives_the_same_block_averages(tmp_path, image, name):
    save(image, tmp_path / "one" / name)
    expected = PIXELS.reshape(4, 2, 3, 2).mean((1, 3)) / 255
    np.testing.assert_allclose(
        read_subject_folders(tmp_path, (4, 3))["one"][0], expected, atol=1e-6
    )


def test_a_photo_is_turned_as_its_camera_says(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(GRAY.transpose(Image.Transpose.ROTATE_90), tmp_path / "one" / "a.png", exif=exif)
    np.testing.assert_allclose(read_subject_folders(tmp_path, (8, 6))["one"][0] * 255, PIXELS, 1e-6)


def test_strays_are_left_out(tmp_path):
    for name in ["b/1.png", "a/1.png", "a/2.png", "a/x_AMBIENT.pgm", ".cache/1.png", "cover.png"]:
        save(GRAY, tmp_path / name)
    for name in ["a/._1.png", "a/3.pgm.bad", "a/Thumbs.db", "notes/x.txt", "__MACOSX/a/._1.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("not an image")
    subjects = read_subject_folders(tmp_path)
    assert [(name, len(images)) for name, images in subjects.items()] == [("a", 2), ("b", 1)]


@pytest.mark.parametrize("suffix", ["png", "pgm"])
@pytest.mark.parametrize("length", [0, 45])
def test_a_truncated_image_is_named(tmp_path, suffix, length):
    file = tmp_path / "one" / f"cut.{suffix}"
    save(GRAY, file)
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"cannot read .*cut\."):
        read_subject_folders(tmp_path)


def test_a_folder_without_subjects_says_how_to_arrange_it(tmp_path):
    save(GRAY, tmp_path / "a.png")
    with pytest.raises(ValueError, match="put each subject's images in a sub-folder"):
        read_subject_folders(tmp_path)


def test_extended_yale_b_has_its_published_counts(data_dir):
    subjects = read_subject_folders(data_dir / "yaleb")
    assert (len(subjects), sum(map(len, subjects.values()))) == (38, 2414)
