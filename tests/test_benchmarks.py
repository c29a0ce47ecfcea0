"""The benchmarks run, their peers agree with warpfold, and a wrong or failing contender is exposed."""

import json
from dataclasses import replace

import pytest
from torch._inductor import config as inductor

from benchmarks import (
    catalog,
    chains,
    in_graph,
    moves,
    random_cases,
    report,
    startup,
    sweep,
    timing,
    training,
    warps,
    windows,
)
from benchmarks.__main__ import main
from benchmarks.measure import measure
from benchmarks.results import Result
from benchmarks.runner import Settings
from benchmarks.workload import Case, Peer

EAGER = Settings(peers="eager", rounds=1)


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(timing, "PAUSE", 0)
    monkeypatch.setattr(timing, "BURST", 0)
    monkeypatch.setattr("benchmarks.runner.match_threads", lambda: None)  # other tests share this process
    with inductor.patch({"cpp.vec_isa_ok": False}):  # finding out takes half a minute
        yield


@pytest.mark.parametrize(
    "case",
    [
        Case(moves.permute, "uint8", (2, 9, 11, 3), axes=(0, 3, 1, 2)),
        Case(moves.roll, "float16", (5, 7), layout="cropped", shift=(2, -3), axis=(0, 1)),
        Case(moves.flip, "complex128", (5, 7), layout="transposed", axis=(1,)),
        Case(moves.pad, "float32", (2, 3, 5, 7), layout="stepped", widths=((0, 0), (0, 0), (1, 2), (3, 0))),
        Case(windows.unfold, "float32", (2, 3, 20), kernel=(3,), stride=2, padding=2, dilation=2),
        Case(windows.fold, "float32", (2, 9, 8, 3), kernel=(3, 2), stride=2, padding=1, channels_last=True),
        Case(warps.warp, "uint8", (2, 20, 30, 3), size=(16, 24), channels_last=True),
        Case(warps.warp, "float32", (2, 1, 8, 9, 10)),
        Case(chains.swin, "float16", (2, 7, 9, 3), window=4, shift=2),
        Case(chains.frame, "float32", (2, 100), size=16, hop=4),
        Case(chains.augment, "uint8", (2, 20, 20, 3), size=(16, 16), patch=4, to="float16"),
    ],
    ids=lambda case: case.factory.__name__,
)
def test_peers_agree_with_warpfold(case):
    result = measure("case", case, EAGER)
    assert result.problems == {}
    assert set(result.ours) == {"NumPy", "PyTorch", "out="}
    assert len(result.peers) >= 2


@pytest.mark.parametrize(
    ("case", "nbytes"),
    [
        (Case(training.train, "float32", (1, 2, 4, 4), core=windows.unfold, kernel=(3, 3)), 832),
        (Case(training.train, "float32", (2, 1, 8, 8), core=warps.warp, constants_too=True), 2048),
        (Case(training.compiled, "float32", (8,), core=moves.roll, shift=(1,), axis=(0,)), 64),
    ],
)
def test_workloads_in_a_model_agree_with_their_peer(case, nbytes):
    result = measure("case", case, EAGER)
    assert (result.problems, list(result.ours), result.nbytes) == ({}, ["PyTorch"], nbytes)
    assert len(result.peers) == 1 + (case.factory is training.compiled)


def sabotaged(x, **changes):
    return replace(moves.roll(x, (1,), (0,)), **changes)


def test_bad_peers_are_reported_and_not_timed():
    functions = {"right": lambda lib, x: x.roll(1), "wrong": lambda lib, x: x, "failing": lambda lib, x: 1 / 0}
    peers = {name: Peer("PyTorch", function) for name, function in functions.items()}
    result = measure("case", Case(sabotaged, "float32", (9,), peers=peers), EAGER)
    assert list(result.peers) == ["right"]
    assert result.problems["wrong"] == "WrongResult: 9 of 9 cells differ"
    assert result.problems["failing"].startswith("ZeroDivisionError")


def test_our_own_wrong_result_gets_no_time():
    result = measure("case", Case(sabotaged, "float32", (9,), options={"shift": 2}), EAGER)
    assert (result.verdict, result.ours) == ("BROKEN", {})


@pytest.mark.parametrize(
    ("kind", "nbytes", "out", "peer", "verdict"),
    [
        ("roll", 1e8, 5, 20, "met"),
        ("roll", 1e8, 5, 19, "MISSED"),
        ("roll", 1e8, 1.1, 9.8, "met"),
        ("roll", 1e8, 1.1, 9.6, "MISSED"),
        ("roll", 1e4, 1, 9.9, "MISSED"),
        ("permute", 1e4, 1, 7, "met"),
    ],
)
def test_verdicts(kind, nbytes, out, peer, verdict):
    ours = {"NumPy": 6, "PyTorch": 10, "out=": out}
    assert Result("", "", kind, nbytes, limit=1, ours=ours, peers={"peer": peer}).verdict == verdict


def test_a_call_is_timed_inside_its_graph():
    ((eager, inside, whole),) = in_graph.measure(Case(moves.flip, "float32", (5, 7), axis=(1,)).build("cpu"), 1)
    assert eager > 0 and 0 < inside < whole


def test_hptt_runs_only_when_asked_for():
    assert len(catalog.select(["hptt-*"])) == 57
    assert not any(name.startswith("hptt") for name in catalog.select([]))
    with pytest.raises(ValueError, match="no workload matches 'wrap"):
        catalog.select(["wrap-*"])


def test_a_random_case_depends_only_on_its_name():
    alone, mixed = (random_cases.draw(7, 16, kinds) for kinds in (["fold"], list(random_cases.KINDS)))
    assert alone["fold-7.1"].describe("cpu") == mixed["fold-7.1"].describe("cpu") != mixed["fold-7.0"].describe("cpu")


def test_commands_feed_the_report(tmp_path, capsys):
    runs = [str(tmp_path / f"{name}.json") for name in ("workloads", "sweep", "startup")]
    assert main(["small-*", "roll-fftshift", "--peers", "eager", "--rounds", "1", "--json", runs[0]]) == 0
    assert max(map(len, capsys.readouterr().out.splitlines())) < 150
    assert len(json.loads((tmp_path / "workloads.json").read_text())["results"]) == 4
    assert sweep.main(["--count", "3", "--megabytes", "0.1", "--peers", "none", "--json", runs[1]]) == 0
    startup.main(["--operations", "roll", "--json", runs[2]])

    report.main([*runs, "--docs", str(tmp_path)])
    page = (tmp_path / "performance.md").read_text(encoding="utf-8")
    assert all(text in page for text in ("| small-warp |", "OpenCV", "Random shapes", "roll: planning a new shift"))
    assert (tmp_path / "images" / "performance.png").stat().st_size > 0

    other = json.loads((tmp_path / "startup.json").read_text()) | {"hardware": "Another machine"}
    (tmp_path / "other.json").write_text(json.dumps(other))
    for _ in range(2):
        report.main([str(tmp_path / "other.json"), "--keep", "--docs", str(tmp_path)])
    kept, _ = (tmp_path / "performance.md").read_text(encoding="utf-8").split("\n## Another machine\n")
    assert kept == page
