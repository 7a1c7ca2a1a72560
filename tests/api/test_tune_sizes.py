"""Tuning a computation with open sizes."""

import json

import numpy as np
import pytest
from decoders import decoder, request
from numpy.testing import assert_allclose
from onnx_models import model_of, normal, with_dimensions
from verdicts import proven

import tilewright as tw
from tilewright import ops, te
from tilewright.api.definition import Definition
from tilewright.ir import typical
from tilewright.ir.symbolic import Signature
from tilewright.program.choose import Defaults, default_candidate
from tilewright.records import Candidate, Database
from tilewright.report import Report, make_report, write_report
from tilewright.search import Choices, task_space
from tilewright.search.packing import packed_like
from tilewright.target import resolve_target

W, V = normal(48, 96), normal(96, 32)


def tune(tensors, **options):
    return tw.tune(tensors, threads=1, **options)


def product():
    x, w = te.placeholder((te.var("rows"), 48), name="x"), te.placeholder(W.shape, name="w")
    return [x, w, ops.matmul(x, w)], {w: W}


def two_layers():
    proto = model_of("h = MatMul(x, w) r = Relu(h) y = MatMul(r, v)", {"x": W}, weights={"w": W, "v": V})
    return tw.load_onnx(with_dimensions(proto, x=["batch", "length", 48]))


def test_a_model_is_tuned_and_reported_at_each_size_and_serves_all(tmp_path):
    result = tune(two_layers(), trials=4, sizes={"batch": [1, 2], "length": [3, 40]})
    wanted = [{"batch": batch, "length": length} for batch in (1, 2) for length in (3, 40)]
    assert [each.sizes for each in result.sizes] == wanted
    assert result.sizes[0].default.median < result.sizes[-1].default.median
    result.kernel.save(tmp_path / "model.twk")
    for shape in [(1, 1), (5, 301), (0, 4)]:
        x = normal(*shape, 48)
        assert_allclose(tw.load(tmp_path / "model.twk")(x), np.maximum(x @ W, 0) @ V, atol=2e-3)

    report = make_report(result, "layers", naive=False)
    assert Report.from_json(report.to_json()) == report
    assert [row["sizes"] for row in json.loads(report.to_json())["sizes"]] == wanted
    for suffix in ("html", "csv"):
        write_report(report, path := tmp_path / f"report.{suffix}")
        assert "batch=2, length=40" in path.read_text()
    assert [each.sizes for each in tune(two_layers(), trials=0).sizes] == wanted


def test_a_record_serves_the_sizes_near_its_own_over_one_packing():
    (tensors, constants), target = product(), resolve_target(threads=1)
    definition = Definition.of_signature(Signature(tensors), constants)
    [part] = Defaults(target).program(definition.dag, {1}).parts
    task = part.at({part.dag.sizes[0]: 20}).task(target)
    choices = Choices({"2.rows": 2})
    schedule = packed_like(default_candidate(part.task(target)), task, task_space(task))(choices)
    untuned = tw.build(tensors, constants=constants, threads=1)
    with Database() as db:
        for trial in proven(Candidate(schedule.steps, None, choices.made)):
            db.add(task, trial)
    kernel = tw.build(tensors, constants=constants, threads=1)
    assert "# where 10 <= rows" in kernel.source("schedule")
    assert [each.nbytes for each in kernel.stored.values()] == [each.nbytes for each in untuned.stored.values()]
    for rows in (9, 10, 21, 40, 41):
        assert_allclose(kernel(x := normal(rows, 48)), x @ W, atol=1e-4)


def test_a_model_with_state_keeps_it():
    result = tune(tw.load_onnx(decoder(), state=True), trials=0, sizes={"length": 1, "past": 9, "batch": 1})
    session = result.kernel.start()
    session.run(request(1, 3))
    assert session.run(request(1, 1, 3))["logits"].shape == (1, 1, 50)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"columns": [4]}, r"no open size 'columns' to tune for; the open ones are \['rows'\]"),
        ({"rows": []}, "is empty"),
        ({"rows": [2.5]}, "whole numbers from 0 up"),
        ({"rows": 2**45}, "not enough memory"),
        ([4], "takes a dict"),
    ],
)
def test_bad_sizes_are_refused(sizes, message):
    with pytest.raises(tw.CallError, match=message):
        tune(product()[0], trials=1, sizes=sizes)


@pytest.mark.parametrize(("first", "second", "is_few"), [("steps", "batch_size", False), ("n", "length", True)])
def test_the_first_dimension_is_presumed_small_unless_it_is_time(first, second, is_few):
    proto = with_dimensions(model_of("y = Relu(x)", {"x": normal(1, 1, 8)}), x=[first, second, 8])
    [x] = Definition.of_formulas(tw.load_onnx(proto).formulas()).inputs
    assert (typical(x.shape[0]) == 2) == is_few and typical(x.shape[1]) >= 128
