import json
import subprocess
import sys
import time
from collections import Counter
from itertools import count, islice

import numpy as np
import onnx
import pytest
import workloads
from cluster.loopback import Loopback
from onnx import helper, numpy_helper

import tilewright as tw
from tilewright import dataset, te
from tilewright.cli import main
from tilewright.dataset import Dataset, Source, draws
from tilewright.dataset.corpus import FAMILIES, standard_corpus
from tilewright.dataset.draws import Graph, SamplingPlan, draw_schedules
from tilewright.dataset.sources import graphs_of
from tilewright.dataset.tiles import tile_rows
from tilewright.measure import LocalWorkers, Measurer
from tilewright.measure.paired import FEWEST_PAIRS, MOST_ATTEMPTS, MOST_PAIRS, NOISY, USUAL_PAIRS, time_pairs
from tilewright.measure.wire import failure
from tilewright.schedule import steps_to_json
from tilewright.search import default_schedule, task_space
from tilewright.target import resolve_target

KERNELS = """
from tilewright import ops, te

def product(m, n, k):
    a, b = te.placeholder((m, k)), te.placeholder((k, n))
    return [a, b, ops.matmul(a, b)]
"""


def product(n=32):
    return Source("product", workloads.matmul(12, n, 20), threads=1)


def tile_graphs(*sources, rows=1):
    return [graph for source in sources for graph in graphs_of(source, "tile", resolve_target(), SamplingPlan(rows))]


def task_of(source):
    [graph] = tile_graphs(source)
    return graph.task


def drawn(task, plan):
    return [row.schedules[0] for row in draw_schedules(Graph("tile", "", "", task, plan))]


def stored(path):
    data = Dataset(path)
    return [row for graph in data.graphs() for row in data.rows(graph)]


def cli(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["dataset", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_draws_are_seeded_distinct_and_extend_each_other():
    task = task_of(product())
    steps = drawn(task, SamplingPlan(20))
    assert len(set(steps)) == 20 and steps[0] == steps_to_json(default_schedule(task).steps)
    assert drawn(task, SamplingPlan(9)) == steps[:9] != drawn(task, SamplingPlan(9, seed=1))
    for sampling, share in (("mixed", 4), ("random", 10), ("default", 0)):
        assert [SamplingPlan(10, sampling).sampling_of(n) for n in range(10)].count("random") == share


def test_a_small_space_gives_what_it_has():
    x = te.placeholder((4,))
    assert 1 <= len(drawn(task_of(Source("tiny", [x, x + 1])), SamplingPlan(50))) < 5


def test_only_noisy_timings_are_taken_again_and_slow_ones_less_often():
    [steady] = time_pairs(lambda _: 5e-5, lambda _: 2.5e-5)
    assert (steady.relative, steady.noise, len(steady.seconds)) == (2, 0, MOST_PAIRS)
    assert (steady.calls, steady.default_calls) == (3, 5)
    [slow] = time_pairs(lambda _: 0.1, lambda _: 1e-4)
    assert len(slow.seconds) == FEWEST_PAIRS

    def shaky(calls):
        turns = count()
        return lambda _: 3e-3 * (1 + turn % 3) if (turn := next(turns)) < calls else 3e-3

    assert [attempt.noise > NOISY for attempt in time_pairs(shaky(USUAL_PAIRS + 1), lambda _: 9e-3)] == [True, False]
    assert [attempt.noise > NOISY for attempt in time_pairs(shaky(999), lambda _: 9e-3)] == [True] * MOST_ATTEMPTS


def test_a_killed_collection_resumes_with_the_configurations_of_an_unbroken_one(tmp_path, capsys):
    (tmp_path / "kernels.py").write_text(KERNELS)
    folder, source = tmp_path / "data", f"{tmp_path / 'kernels.py'}:product"
    arguments = ["collect", folder, source, "--args", "12,32,20", "--args", "9,24,16", "--rows", 10, "--threads", 1]
    with subprocess.Popen([sys.executable, "-m", "tilewright", "dataset", *map(str, arguments)]) as process:
        while process.poll() is None and not list(folder.glob("tile/*.parquet")):
            time.sleep(0.005)
        process.kill()
    before = stored(folder)
    status, out, _ = cli(capsys, *arguments, "--json")
    assert status == 0 and json.loads(out)["finished"] and json.loads(out)["rows"] == 20 - len(before)

    rows = stored(folder)
    assert before and rows[: len(before)] == before
    assert [row.schedules[0] for row in rows] == drawn(rows[0].task, SamplingPlan(10)) + drawn(
        rows[-1].task, SamplingPlan(10)
    )
    assert Counter((row.name, row.family) for row in rows) == {
        ("product(12, 32, 20)", "product"): 10,
        ("product(9, 24, 16)", "product"): 10,
    }
    for row in rows:
        assert row.ok and row.binary and row.formula_seconds > 0 and row.llvm_version[0].isdigit()
        assert (row.machine, row.threads) == (resolve_target().machine, 1)
        assert len(row.attempt.seconds) == len(row.attempt.default_seconds) >= 1


def test_a_time_limit_stops_it_and_a_repeated_task_is_measured_once(tmp_path):
    sources = [product(), product(), product(16)]
    first = dataset.collect(tmp_path, sources, rows=2, seconds=0)
    second = dataset.collect(tmp_path, sources, rows=2)
    assert [(run.rows, run.graphs, run.finished) for run in (first, second)] == [(2, 1, False), (2, 1, True)]


def test_each_task_of_a_model_is_a_graph(tmp_path, capsys):
    weights = [numpy_helper.from_array(np.ones(shape, "float32"), f"w{shape[0]}") for shape in ((24, 16), (16, 8))]
    nodes = [
        helper.make_node("MatMul", ["x", "w24"], ["h"], "up"),
        helper.make_node("MatMul", ["h", "w16"], ["y"], "down"),
    ]
    x, y = (helper.make_tensor_value_info(name, 1, ["n", size]) for name, size in (("x", 24), ("y", 8)))
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x], [y], weights)), tmp_path / "net.onnx")
    options = ["--shape", "x=64x24", "--rows", 2, "--sampling", "random"]
    status, out, err = cli(capsys, "collect", tmp_path / "data", tmp_path / "net.onnx", *options)
    assert status == 0 and "0 failed" in out and "2 rows" in err
    rows = stored(tmp_path / "data")
    assert {row.family for row in rows} == {"net.onnx"} and {row.sampling for row in rows} == {"random"}
    model = tw.load_onnx(tmp_path / "net.onnx", shapes={"x": (64, 24)})
    assert {row.key for row in rows} == {each.task.key for each in tile_graphs(Source("", model))}
    assert all(row.task.constants for row in rows)


class Faulty(LocalWorkers):
    """Refuses the first task's default and one candidate, and gives another the code of a different formula."""

    def __init__(self):
        super().__init__(1)
        self._calls = count()

    def compile(self, requests, deadline):
        if next(self._calls) == 0:
            return {0: failure("error", "broken")}
        replies = super().compile(requests, deadline)
        if len(requests) > 1:
            a, b, c = workloads.matmul(12, 32, 20)
            other = {"task": task_of(Source("", [a, b, c + 1], threads=1)).to_json(), "steps": steps_to_json(())}
            request = type(requests[0])({**requests[0].fields, **other})
            replies[1], replies[2] = super().compile([request], deadline)[0], failure("timeout", "too long")
        return replies


def test_failures_are_kept_and_a_task_without_a_default_is_skipped():
    broken = Source("broken", workloads.matmul(4, 8, 8))
    skipped = {}
    with Measurer(resolve_target(), Faulty()) as measurer:
        [rows] = tile_rows(tile_graphs(broken, product(), rows=4), measurer, skipped)
    assert list(skipped) == ["broken"]
    assert [row.status for row in rows] == ["ok", "wrong", "timeout", "ok"]
    assert "elements differ" in rows[1].error and not rows[1].attempts and not rows[1].noisy


def test_a_faulty_space_is_skipped_and_the_rest_is_measured(monkeypatch):
    def broken(task):
        return lambda choices: 1 / 0

    bad, good = tile_graphs(Source("bad", product(16).definition), product())
    monkeypatch.setattr(draws, "task_space", lambda task: (broken if task.key == bad.task.key else task_space)(task))
    skipped = {}
    with Measurer(resolve_target(), LocalWorkers(1)) as measurer:
        [[row]] = tile_rows([bad, good], measurer, skipped)
    assert row.key == good.task.key and row.ok and "ZeroDivisionError" in skipped["bad"]


def test_a_cluster_measures_the_same_configurations(tmp_path):
    with Loopback(tmp_path) as cluster, cluster.joined_by("a"):
        dataset.collect(tmp_path / "data", product(), rows=3, cluster=cluster.address)
    rows = stored(tmp_path / "data")
    assert [row.schedules[0] for row in rows if row.ok] == drawn(rows[0].task, SamplingPlan(3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": 0}, "number of rows"),
        ({"sampling": "best"}, "the sampling is"),
        ({"seed": -1}, "the seed"),
        ({"seconds": -1}, "seconds must"),
        ({"collection": "fusion"}, "the collections are"),
        ({"collection": "layout"}, "product is a kernel"),
        ({"sources": "model.onnx"}, "a source is"),
        ({"sources": Source("loose", workloads.matmul(te.var("m"), 4, 4))}, "loose: only fixed sizes"),
    ],
)
def test_mistakes_are_named(tmp_path, options, message):
    with pytest.raises(tw.CallError, match=message):
        dataset.collect(tmp_path, **{"sources": product(), **options})


def test_the_corpus_is_seeded_and_any_start_of_it_covers_every_family():
    sources = list(standard_corpus())
    keys = [tw.Dag(source.definition).structural_hash for source in sources]
    assert len(set(keys)) >= 170 and len({source.name for source in sources}) == len(sources)
    assert {source.family for source in sources[: len(FAMILIES)]} == set(FAMILIES) and len(FAMILIES) >= 16
    assert [tw.Dag(source.definition).structural_hash for source in islice(standard_corpus(), 8)] == keys[:8]
    assert {source.family for source in sources if source.threads == 1} == set(FAMILIES)
