"""The benchmark refuses wrong answers, keeps its results, and reports losses as they are."""

import importlib
import sys
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import workloads

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
sys.path.append(str(BENCHMARKS))

from suite import contest, decoding, figures, streams  # noqa: E402
from suite.case import Case, Peer, random_arrays  # noqa: E402
from suite.findings import Finding  # noqa: E402
from suite.results import Result, Results  # noqa: E402

A, B = random_arrays((8, 8), (8, 8))


def compete(*peers, expected=A @ B):
    case = Case(workloads.matmul(8, 8, 8), [A, B], expected, peers)
    return contest.compete("operators", "small", case, None, rounds=2, screenings=0)


def test_a_library_runs_in_its_fastest_setup():
    result = compete(Peer("NumPy", "dozing", lambda: time.sleep(0.05) or A @ B), Peer("NumPy", "awake", lambda: A @ B))
    assert result.setups == {"NumPy": "awake"}
    assert {who: len(samples) for who, samples in result.samples.items()} == {"untuned": 2, "NumPy": 2}


@pytest.mark.parametrize("answer", [B @ A, np.full((8, 8), np.nan), (A @ B)[None]])
def test_a_wrong_peer_is_refused(answer):
    with pytest.raises(AssertionError, match=r"NumPy \(careless\)"):
        compete(Peer("NumPy", "careless", lambda: answer))


def test_our_kernel_is_checked_too():
    with pytest.raises(AssertionError, match="the untuned kernel is wrong"):
        compete(expected=B @ A)


def test_the_page_shows_stored_results_against_the_fastest_peer(tmp_path, monkeypatch):
    results = Results(tmp_path / "results.json")
    for name, ours in (("won", 1.0), ("lost", 8.0)):
        samples = {"untuned": [2 * ours] * 3, "tuned": [ours] * 3, "NumPy": [9.0] * 3, "PyTorch": [4.0] * 3}
        results.add(Result("operators", name, samples, {}, 0.0, "FMA", 0.5, 0.0, seconds=30))
    results.note(order=["won", "lost"])
    page = tmp_path / "performance.md"
    page.write_bytes((BENCHMARKS.parent / "docs" / "performance.md").read_bytes())
    monkeypatch.setattr(sys, "argv", ["page.py", "--folder", str(tmp_path), "--page", str(page)])
    write = importlib.import_module("page").main
    write()
    text = page.read_text("utf-8")
    assert "| `lost` | 9.00 s | **4.00 s** | 8.00 s | 0.25x ± 0% | 0.50x ± 0% | 6% of FMA |" in text
    assert "| Operators | 30 s | 0.71x | 0.25x | 1.41x | 0.50x | 1 of 2 |" in text
    assert "lost" in page.with_suffix(".svg").read_text("utf-8")
    write()
    assert page.read_text("utf-8") == text


def test_the_page_names_a_row_whose_times_contradict_its_speedup():
    def row(name, theirs):
        return Result("operators", name, {"tuned": [1.0, 3.0, 4.0], "NumPy": theirs}, {}, 0.0, "FMA", 0.5, 0.0)

    ties = importlib.import_module("page").ties
    won, lost, drifted = row("won", [2.0, 4.0, 5.0]), row("lost", [0.5, 2.0, 3.0]), row("drifted", [2.0, 2.0, 5.0])
    assert ties([won, lost]) == ""
    assert "faster in `drifted`." in ties([won, drifted, lost])


def test_a_stream_never_repeats_a_size_and_checks_every_answer():
    sizes = streams.TEXTS.sizes(500)
    assert len(set(sizes)) == 500
    rounds = [[streams.texts(*size) for size in sizes[n : n + 2]] for n in (0, 2)]
    servers = {"ONNX Runtime": lambda feeds: feeds["input_ids"], "ours": lambda feeds: feeds["input_ids"] + 0}
    assert len(streams.serve(servers, rounds).samples["ours"]) == 2
    servers["ours"] = lambda feeds: feeds["input_ids"] * (feeds is not rounds[1][1])
    with pytest.raises(AssertionError, match="ours is wrong"):
        streams.serve(servers, rounds)


def test_a_decoder_must_choose_the_same_tokens():
    def counting(slip):
        def step(feeds):
            assert feeds["attention_mask"].shape[1] == feeds["position_ids"][0, -1] + 1
            return np.eye(10)[feeds["input_ids"] + 1 + (feeds["position_ids"] == slip)]

        return lambda: step

    found = decoding.compete({"ONNX Runtime": counting(None), "ours": counting(None)}, [0, 1], 4, rounds=2)
    assert [finding.what for finding in found] == ["the prompt", "each of 4 tokens"]
    with pytest.raises(AssertionError, match=r"ours chooses the tokens \[2, 3, 5, 6\], not \[2, 3, 4, 5\]"):
        decoding.compete({"ONNX Runtime": counting(None), "ours": counting(3)}, [0, 1], 4, rounds=2)


def test_stored_findings_give_a_line_for_each_of_our_ways(tmp_path):
    speed = Finding("a request", "peer", {"peer": [2.0, 2.0], "untuned": [4.0, 4.0], "tuned": [1.0, 1.0]})
    growth = Finding("growth", "peer", {"peer": [3e6], "untuned": [0]}, unit="bytes", is_difference=True)
    Results(tmp_path / "results.json").note(serving={"row": [asdict(speed), asdict(growth)]})
    assert figures.serving_table(Results(tmp_path / "results.json").findings()).splitlines()[2:] == [
        "| `row` | a request | untuned | peer | 2.00 s | 4.00 s | 0.50x ± 0% |",
        "| `row` | a request | tuned | peer | 2.00 s | 1.00 s | 2.00x ± 0% |",
        "| `row` | growth | untuned | peer | 3 MB | 0 MB |  |",
    ]
