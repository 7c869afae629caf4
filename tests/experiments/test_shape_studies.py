from pathlib import Path

import pytest
from PIL import Image, ImageDraw

from experiments.__main__ import run_study

CONFIGS = Path(__file__).parents[2] / "configs/experiments"


@pytest.fixture
def study(tmp_path):
    (tmp_path / "masks").mkdir()
    for sides in (3, 4, 6):
        for n in range(4):
            image = Image.new("L", (60, 60))
            ImageDraw.Draw(image).regular_polygon((30, 30, 25), sides, 13 * n, fill=255)
            image.save(tmp_path / f"masks/{sides}-{n}.png")

    def run(name, *options):
        run_study(
            CONFIGS / f"{name}.yaml", tmp_path, ["--masks", str(tmp_path / "masks"), *options]
        )
        return tmp_path

    return run


def test_every_space_retrieves_regular_polygons(study):
    out = study("shape_retrieval", "--samples", "24", "--shortlist", "6")
    assert (out / "retrieval.md").read_text().count("100.0%") == 6


def test_clusters_and_class_models_of_regular_polygons(study):
    out = study("shape_clustering", "--samples", "24", "--in_hierarchy", "30")
    table = (out / "clustering.md").read_text()
    assert "adjusted Rand index 1.00" in table and table.count("right class for 100.0%") == 3


def test_class_models_and_their_rivals_recognise_regular_polygons(study):
    small = "--samples 24 --folds 2 --copies 12 --views null --landmarks null"
    table = (study("shape_classes", *small.split()) / "classes.md").read_text()
    assert "| MPEG-7 | 12 | 100.0% |" in table and table.count("100.0% (+0.0 ± 0.0)") >= 6


def test_the_picture_of_geodesics(study):
    with Image.open(study("elastic_matching", "--pairs", "0") / "shape_geodesics.png") as image:
        assert image.width > image.height > 200
