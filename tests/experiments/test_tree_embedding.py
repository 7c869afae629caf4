from pathlib import Path

from experiments.__main__ import run_study

CONFIGS = Path(__file__).parents[2] / "configs" / "experiments"


def test_a_small_tree_is_embedded_by_every_model(tmp_path):
    settings = ["--nodes", "8", "--edges", "[1]", "--rates", "[0.3]", "--steps", "80"]
    run_study(CONFIGS / "tree_embedding.yaml", tmp_path, settings)
    lines = (tmp_path / "table.md").read_text().splitlines()[2:8]
    assert [float(line.strip("|").split("|")[2]) < 0.06 for line in lines] == [True] * 6
    assert (tmp_path / "tree_embedding.png").stat().st_size > 10_000
