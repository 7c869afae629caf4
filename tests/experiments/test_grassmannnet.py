import json
from pathlib import Path

from experiments import grassmannnet
from experiments.__main__ import main

CONFIG = Path(__file__).parents[2] / "configs" / "experiments" / "grassmannnet.yaml"
TINY = {"data.people": 8, "data.size": 8, "trainer.max_epochs": 1, "trainer.accelerator": "cpu"}


def test_the_study_tabulates_every_method_and_repeats_no_finished_fit(tmp_path, monkeypatch):
    datasets = [{"title": "Tiny", "config": "grassmannnet", "folds": [0], "settings": TINY}]
    arguments = [str(CONFIG), f"--out={tmp_path}", "--ranks=[3]"]
    arguments.append(f"--datasets={json.dumps(datasets)}")
    assert main(arguments) == 0
    table = (tmp_path / "table.md").read_text(encoding="utf-8")
    rows = [json.loads(line) for line in (tmp_path / "results.jsonl").read_text().splitlines()]
    assert len({row["test"]["geodesic"] for row in rows}) == 5
    for row in rows:
        assert f"| {row['method']} | {row['test']['geodesic']:.3f} |" in table

    monkeypatch.delattr(grassmannnet, "Training")
    assert main(arguments) == 0
    assert (tmp_path / "table.md").read_text(encoding="utf-8") == table


def test_the_sweep_lists_each_setting_and_scores_no_test_person(tmp_path):
    data = {"title": "Tiny", "config": "grassmannnet", "folds": [0], "settings": TINY}
    data["grid"] = {"model.optimizer.lr": [0.01]}
    sweep = CONFIG.with_name("grassmannnet_sweep.yaml")
    assert main([str(sweep), f"--out={tmp_path}", f"--datasets={json.dumps([data])}"]) == 0
    assert (tmp_path / "table.md").read_text(encoding="utf-8").count(", lr 0.01 | ") == 4
    rows = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    assert not any("test" in row for row in rows)


def test_validation_and_not_the_test_chooses_among_settings():
    def row(fold, validation, test):
        names = {"dataset": "D", "method": "M", "rank": 3, "fold": fold, "baselines": {}}
        return names | {"validation": validation, "test": {"geodesic": test}}

    rows = [row(0, 0.1, 1.0), row(0, 0.2, 0.0), row(1, 0.9, 0.0), row(1, 0.8, 3.0)]
    assert list(grassmannnet._tables(grassmannnet._test_cells(rows), [3])) == [
        [{"D": "M", "d = 3": "2.000 ± 1.414"}]
    ]
