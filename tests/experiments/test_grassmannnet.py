import json
from pathlib import Path

import yaml

from manifoldnet.training import compare, sweep
from manifoldnet.training.sweeps.design import read_design

SWEEPS = Path(__file__).parents[2] / "configs" / "sweeps"


def test_the_table_has_each_method_and_baseline_at_each_rank(tmp_path):
    design = yaml.safe_load((SWEEPS / "grassmannnet.yaml").read_bytes())
    del design["grid"]["faces"]["Yale B"]
    faces = design["grid"]["faces"]["Rendered"]
    faces |= {"data.people": 5, "data.size": 8, "trainer.max_epochs": 1}
    faces |= {"model.backbone.channels": [2], "model.backbone.features": 4}
    faces["grid"]["data.rank"] = [3]
    found = sweep(design, tmp_path, workers=0)
    table = compare(tmp_path, across="data.rank").tables()["Test error by data.rank"]
    cells = {row["run"]: row["3"] for row in table}
    for method, choice in zip(faces["grid"]["method"], found.choices, strict=True):
        metrics = json.loads((choice.run / "metrics.json").read_text())
        assert cells[f"Rendered, {method}"] == f"{metrics['test']['geodesic']:#.4g}"
    assert cells["baseline: constant"] == f"{metrics['baselines']['constant']['geodesic']:#.4g}"
    assert len({choice.test[0] for choice in found.choices}) == 5


def test_the_table_chooses_nothing_and_its_settings_are_chosen_for_each_method():
    table = read_design(SWEEPS / "grassmannnet.yaml").cells
    assert len(table) == 5 * 3 * (5 + 1) and not any(trial.labelled("chosen") for trial in table)
    settings = read_design(SWEEPS / "grassmannnet_settings.yaml").cells
    assert len(settings) == 4 * (4 + 8)
    assert len({trial.labelled("compared") for trial in settings}) == 4 * 2
