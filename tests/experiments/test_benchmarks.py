import json
import re
import time

import pytest
import torch

from experiments.benchmarks import __main__ as command
from experiments.benchmarks import groups, peers, results, row, tables
from experiments.benchmarks.groups import accuracy, growth, headline
from experiments.benchmarks.row import Peer, Row
from experiments.benchmarks.timing import Clock


def doubling(*rivals, name="double", ours=lambda x: 2 * x, count=4):
    return Row(name, lambda k: [torch.randn(k, 3)], count, ours, rivals, seconds=0)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A copy of the page with no results, where the headline group is three trivial rows."""
    page = tmp_path / "reference" / "performance.md"
    page.parent.mkdir()
    page.write_bytes(command.PAGE.read_bytes())
    monkeypatch.setattr(command, "PAGE", page)
    monkeypatch.setattr(results, "FOLDER", tmp_path / "results")
    adding = Peer("adding", lambda x: x + x)
    rows = [doubling(adding, name="one"), doubling(name="broken", ours=lambda x: 1 / 0)]
    monkeypatch.setattr(headline, "ROWS", [*rows, doubling(adding, name="two")])
    return tmp_path


def saved_rows(path):
    return results.read(path)["groups"]["headline"]


def test_only_peers_with_the_right_answer_are_timed():
    work = doubling(
        Peer("right", lambda x: x + x, numpy=True),
        Peer("wrong", lambda x: 2.1 * x),
        Peer("not a number", lambda x: x * torch.nan),
        Peer("absent", peers.Lazy("no_such_library")["double"]),
        Peer("raising", lambda x: x[99]),
        Peer("elsewhere", lambda x: x + x, devices=["cuda"]),
    )
    (line,) = work.lines(work.measure(Clock()), "cpu")
    assert line["Fastest peer"].startswith("right ")
    assert line["Other peers"].startswith(
        "wrong: differs by 5e-02; not a number: differs by nan; absent: not installed; "
        "raising: fails (IndexError"
    )
    assert "elsewhere" not in line["Other peers"]


@pytest.mark.parametrize(
    ("cost", "items"), [(lambda k: k * 0.01, 4), (lambda k: 0.1 + k * 1e-6, 1024)]
)
def test_a_slow_peer_is_scaled_but_a_fixed_cost_is_not(monkeypatch, cost, items):
    now = [0.0]

    def spending(cost):
        def double(x):
            now[0] += cost(len(x))
            return 2 * x

        return double

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    work = doubling(Peer("slow", spending(cost)), ours=spending(lambda k: 0.001), count=1024)
    record = work.measure(Clock())
    assert record["peers"]["slow"]["items"] in (items, 4 * items)
    assert row.fastest(record) == ("slow", pytest.approx(cost(1024) / 0.001))
    assert ("scaled from" in work.lines(record, "cpu")[0]["Fastest peer"]) == (items < 1024)


def test_the_graph_time_stays_out_of_the_ratio():
    record = {"ours": 2.0, "graph": 0.1, "count": 4, "peers": {"a": {"seconds": 3.0, "items": 4}}}
    (line,) = doubling().lines(record, "cuda")
    assert (line["Ratio"], line["Met"]) == ("**1.50x**", "no")
    assert line["Ours as a CUDA graph"] == "100 ms"


def test_a_run_survives_a_failure_and_later_runs_merge_in(repository, capsys):
    assert command.main(["headline", "--only", "one|broken"]) == 1
    assert len(capsys.readouterr().out.splitlines()) == 2
    first = saved_rows(repository / "results/cpu.json")
    assert command.main(["headline", "--only", "two"]) == 0
    assert saved_rows(repository / "results/cpu.json").items() > first.items()
    page = command.PAGE.with_name(command.TABLES).read_text()
    assert re.search(r"\| one \|.*\n\| broken \|.*ZeroDivisionError.*\n\| two \|.*adding", page)
    assert (repository / "images/performance.png").exists()


def test_a_run_from_elsewhere_is_rendered_but_never_mixed_with_another_machine(repository):
    before, path = command.PAGE.read_text(), repository / "mine.json"
    command.main(["headline", "--only", "one", "--results", str(path)])
    assert command.PAGE.read_text() == before
    command.main(["--render", str(path)])
    assert "| one |" in command.PAGE.read_text()

    path.write_text(json.dumps(results.read(path) | {"machine": "an abacus"}))
    with pytest.raises(SystemExit, match="an abacus"):
        command.main(["--render", str(path)])
    assert results.read(repository / "results/cpu.json")["machine"] != "an abacus"


def test_the_pages_show_the_saved_results():
    page = command.PAGE.read_text(encoding="utf-8")
    runs = [results.read(path) for path in sorted(results.FOLDER.glob("*.json"))]
    remedy = "run: python -m experiments.benchmarks --render"
    assert tables.short_page(page, runs) == page, remedy
    full = command.PAGE.with_name(command.TABLES).read_text(encoding="utf-8")
    assert tables.full_page(runs) == full, remedy


def test_the_short_page_counts_the_rows_and_names_the_worst_loss(repository):
    def timed(ours):
        return {"ours": ours, "count": 4, "peers": {"adding": {"seconds": 1.0, "items": 4}}}

    records = {"one": timed(2.0), "two": timed(4.0), "broken": timed(0.5)}
    run = results.blank("cpu") | {"groups": {"headline": records}}
    page = tables.short_page(command.PAGE.read_text(), [run])
    assert "| CPU | 1 | 0 | 2 |" in page
    assert re.findall(r"\| (\w+) \| [\d.]+ s \| (.*) \|", page) == [("two", "0.25x adding")]


@pytest.mark.parametrize("group", groups.names())
def test_row_names_are_unique(group):
    names = [entry.name for entry in groups.load(group).ROWS]
    assert len(set(names)) == len(names) > 0


@pytest.mark.parametrize("work", headline.ROWS, ids=lambda work: work.name)
def test_headline_peers_agree_with_us(work, device, monkeypatch, tmp_path):
    monkeypatch.setattr(peers, "GEOMSTATS_PYTHON", tmp_path / "absent")
    record = work.measure(Clock(device.type, quick=True))
    assert row.fastest(record)[0]
    for name, peer in record["peers"].items():
        assert "seconds" in peer or name in ("geomstats", "textbook (gesvda)"), (name, peer)


@pytest.mark.parametrize("entry", accuracy.ROWS[-4:], ids=lambda entry: entry.name)
def test_the_reference_finds_the_angle_that_a_pair_was_built_with(entry):
    x, y = (accuracy.mpmath.matrix(t[0].tolist()) for t in entry.pairs(torch.ones(1).double()))
    expected = 7 / 6 if "Grassmann" in entry.name else 1  # the norm of (1, 1/2, 1/3)
    assert float(entry.exact(x, y)) == pytest.approx(expected, abs=1e-12)


def test_extra_memory_counts_temporaries_and_not_the_output(device):
    def call():
        return torch.ones(20_000_000, device=device) + 1

    extra = growth.extra_bytes(call, device.type)
    if extra is None:
        pytest.skip("peak memory is read on Linux only")
    assert extra == pytest.approx(80e6, rel=0.2)
