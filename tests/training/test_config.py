import pytest

from manifoldnet.training import read_config


def test_overrides_beat_a_file_as_windows_saves_it_and_paths_become_absolute(tmp_path, monkeypatch):
    file = tmp_path / "mine.yaml"
    text = "data:\r\n  init_args: {path: $FACES/é, rank: 3}\r\ntrainer: {max_epochs: 2}\r\n"
    file.write_bytes(text.encode("utf-8-sig"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FACES", "faces")
    config = read_config("subject_folders", file, overrides=["--model.optimizer.lr", "1e-4"])
    assert config["data"]["init_args"]["path"] == str(tmp_path.resolve() / "faces" / "é")
    assert config["data"]["init_args"]["rank"] == 3
    assert config["trainer"]["max_epochs"] == 2
    assert config["model"]["optimizer"]["init_args"]["lr"] == 1e-4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("--data.rnak=3", r"data.rnak is not a setting .*did you mean data.rank\?"),
        ("--trainer.max_epoch=3", r"did you mean trainer.max_epochs\?"),
        ("--data.rank=three", "^data.rank: .*three"),
        ("--data=SubjectFolders", "data.path is missing"),
    ],
)
def test_a_wrong_override_is_explained(override, message):
    with pytest.raises(ValueError, match=message):
        read_config("grassmannnet", overrides=[override])


def test_a_mistyped_key_in_a_file_is_explained(tmp_path):
    (tmp_path / "a.yaml").write_text("model:\n  bakbone: manifoldnet.nn.MLP\n")
    with pytest.raises(ValueError, match=r"model.bakbone .*did you mean model.backbone\?"):
        read_config("grassmannnet", tmp_path / "a.yaml")


def test_a_heading_with_nothing_under_it_changes_nothing(tmp_path):
    (tmp_path / "a.yaml").write_text("data:\n  init_args:\nmodel:\ntrainer:\n  # max_epochs: 2\n")
    assert read_config("grassmannnet", tmp_path / "a.yaml") == read_config("grassmannnet")


@pytest.mark.parametrize("text", ["", "data:\n\trank: 3\n"])
def test_a_file_that_is_no_config_is_named(tmp_path, text):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ValueError, match=r"mine\.yaml (holds no settings|is not valid YAML)"):
        read_config(tmp_path / "mine.yaml")
