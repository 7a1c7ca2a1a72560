"""A user's own instructions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright import instructions, te
from tilewright.instructions import catalogue
from tilewright.records import Database
from tilewright.schedule import steps_from_json, steps_to_json

DISTANCE = """
  %x = zext <32 x i8> %a to <32 x i32>
  %y = zext <32 x i8> %b to <32 x i32>
  %difference = sub <32 x i32> %x, %y
  %far = call <32 x i32> @llvm.abs.v32i32(<32 x i32> %difference, i1 false)
  %s0 = add <8 x i32> %total, zeroinitializer
""" + "".join(
    f"  %p{n} = shufflevector <32 x i32> %far, <32 x i32> poison, "
    f"<8 x i32> <{', '.join(f'i32 {4 * lane + n}' for lane in range(8))}>\n"
    f"  {'%result' if n == 3 else f'%s{n + 1}'} = add <8 x i32> %s{n}, %p{n}\n"
    for n in range(4)
)
X, Y = (np.random.default_rng(rows).integers(0, 256, (rows, 70), np.uint8) for rows in (13, 27))
DISTANCES = abs(X[:, None].astype(int) - Y).sum(-1)


@pytest.fixture(autouse=True)
def _no_declarations_left(monkeypatch):
    monkeypatch.setattr(catalogue, "_declared", {})


def far(a, b):
    return abs(a.astype("int32") - b.astype("int32"))


def formula(lanes=8, term=far):
    (a, b), k = (te.placeholder((lanes, 4), "uint8", name) for name in "ab"), te.reduce_axis((0, 4))
    return te.compute((lanes,), lambda i: te.sum(term(a[i, k], b[i, k]), axis=k, dtype="int32"))


def distances():
    x, y, k = te.placeholder(X.shape, "uint8"), te.placeholder(Y.shape, "uint8"), te.reduce_axis((0, 70))
    return [
        x,
        y,
        te.compute(DISTANCES.shape, lambda i, j: te.sum(far(x[i, k], y[j, k]), axis=k, dtype="int32"), "distances"),
    ]


def by_hand(tensors, instruction):
    schedule = te.create_schedule(result := tensors[-1])
    stage, (i, j), (k,) = schedule[result], result.op.axis, result.op.reduce_axis
    (j, lane), (k, term) = stage.split(j, 8), stage.split(k, 4)
    stage.reorder(i, j, k, lane, term)
    stage.tensorize(lane, instruction)
    return schedule


@pytest.mark.parametrize("code", [DISTANCE, ""], ids=["code", "formula alone"])
def test_a_tile_with_tails_is_matched_by_hand_and_replayed(code):
    instructions.declare("distance", formula(), code)
    schedule = by_hand(tensors := distances(), "distance")
    assert_array_equal(tw.build(tensors, schedule)(X, Y), DISTANCES)
    again = te.create_schedule((fresh := distances())[-1])
    for step in steps_from_json(text := steps_to_json(schedule.steps)):
        again.apply(step)
    assert "shufflevector" not in text
    assert_array_equal(tw.build(fresh, again)(X, Y), DISTANCES)


def test_the_check_finds_code_that_is_not_its_formula():
    tw.check_instruction(instructions.declare("distance", formula(), DISTANCE))
    with pytest.raises(tw.ScheduleError, match="'signed' gives .* where its formula gives"):
        tw.check_instruction(instructions.declare("signed", formula(), DISTANCE.replace("zext", "sext")))


@pytest.mark.parametrize(
    "code",
    [
        "%result = nonsense",
        "%result = call <8 x i32> @llvm.aarch64.neon.sdot.v8i32.v32i8(<8 x i32> %total, <32 x i8> %a, <32 x i8> %b)",
    ],
)
def test_code_that_cannot_be_compiled_is_an_error(code):
    with pytest.raises(tw.ScheduleError, match="'broken'"):
        tw.check_instruction(instructions.declare("broken", formula(), code))


def test_the_search_tries_one_and_rejects_it_if_it_is_wrong(tmp_path):
    instructions.declare("distance", formula(), DISTANCE, cost=0.01)
    instructions.declare("signed", formula(), DISTANCE.replace("zext", "sext"), cost=0.01)
    result = tw.tune(distances(), trials=24, db=tmp_path / "records.db", threads=1, seed=0)
    assert_array_equal(result.kernel(X, Y), DISTANCES)
    with Database(tmp_path / "records.db") as db:
        trials = db.trials(result.tasks[0].task)
    statuses = {name: {each.status for each in trials if name in repr(each.steps)} for name in ("distance", "signed")}
    assert "ok" in statuses["distance"] and "ok" not in statuses["signed"] and statuses["signed"]


def test_steps_for_an_instruction_that_changed_are_refused(monkeypatch):
    steps = by_hand(distances(), instructions.declare("distance", formula(), DISTANCE)).steps
    monkeypatch.setattr(catalogue, "_declared", {})
    instructions.declare("distance", formula(), DISTANCE + "\n; changed")
    schedule = te.create_schedule(distances()[-1])
    with pytest.raises(tw.ScheduleError, match="no instruction 'distance#"):
        for step in steps:
            schedule.apply(step)


def test_another_formula_is_not_matched():
    squares = instructions.declare("squares", formula(term=lambda a, b: far(a, b) * 2))
    with pytest.raises(tw.ScheduleError, match="the formula is not a sum of"):
        by_hand(distances(), squares)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a b", formula()), "a short name"),
        (("neon.sdot", formula()), "name of its own"),
        (("odd", formula(lanes=3)), "power of two"),
        (("plain", te.placeholder((4,))), "one te.sum"),
        (("rare", formula(), DISTANCE, ["avx1024"]), "'avx1024'"),
        (("rare", formula(), DISTANCE, "avx2"), "as a list"),
    ],
)
def test_bad_declarations(arguments, message):
    with pytest.raises(tw.DefinitionError, match=message):
        instructions.declare(*arguments)
