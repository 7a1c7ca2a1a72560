import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.search import Choices, default_schedule
from tilewright.target import resolve_target
from tilewright.template import Knobs

X = np.arange(60, dtype="float32").reshape(6, 10)


@tw.template
def difference(knobs, first, others, *, scale=1):
    """Reads its arguments in another order than it takes them."""
    copied = knobs.choice("copy", [None, ops.identity])
    source = copied(first) if copied else first
    y = te.compute(first.shape, lambda i, j: others[0][i, j] * scale - source[i, j], name="difference")
    s = te.create_schedule(y)
    knobs.split("columns", s[y], y.op.axis[1], default=(2, 3))
    return s


def test_a_template_is_one_task_inside_a_larger_computation():
    x, unread = te.placeholder(X.shape), te.placeholder((2,))
    tensors = [x, unread, difference(x + 1, [x * 2, unread], scale=3) * 2]
    assert [task.name for task in tw.partition(tensors).tasks if task.template] == ["difference"]
    kernel = tw.build(tensors)
    assert "factor=3" in kernel.source("schedule")
    np.testing.assert_array_equal(kernel(X, X[0, :2]), (5 * X - 1) * 2)


def test_symbolic_sizes_get_the_template_at_each_call():
    a, b = (te.placeholder(shape) for shape in [(te.var("m"), te.var("n"))] * 2)
    kernel = tw.build([b, a, difference(a, [b])])
    np.testing.assert_array_equal(kernel(2 * X, X), X)
    assert "factor=3" in kernel.specialize(X, X).source("schedule")


def test_a_knob_may_change_the_definition():
    a, b = te.placeholder(X.shape), te.placeholder(X.shape)
    (part,) = tw.partition([a, b, difference(a, [b])]).tasks
    schedule = part.template(part.task(resolve_target()))(Choices({"copy": 1, "columns.1": 4}))
    assert len(schedule.stages) == 4
    np.testing.assert_array_equal(tw.build(schedule.arguments, schedule)(X, 3 * X), 2 * X)


def test_what_each_knob_offers():
    y = ops.exp(te.placeholder((10, 7)))
    stage, choices = te.create_schedule(y)[y], Choices({"order": 1})
    knobs, (i, j) = Knobs(choices), y.op.axis
    outer, inner = knobs.split("i", stage, i, default=7)
    assert choices.decisions["i"].options == [1, 2, 3, 4, 5, 6, 7, 8, 10]
    assert knobs.reorder("order", stage, [outer, inner, j], [[j, outer, inner]]) == tuple(stage.leaf_iter_vars)
    assert stage.leaf_iter_vars[0] is j
    assert knobs.choice("alpha", [0.5, 0.25], default=0.25) == 0.25


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda knobs, y: y, "must return the schedule"),
        (lambda knobs, y: te.create_schedule([y + 1, y + 2]), "schedules 2 outputs"),
        (lambda knobs, y: knobs.split("a", y, y.op.axis[0], 2), r"takes a stage, such as s\[y\]"),
        (lambda knobs, y: knobs.reorder("a", y, y.op.axis), "takes a stage"),
        (lambda knobs, y: knobs.split("a", te.create_schedule(y)[y], y.op.axis[0], (2, 2), [(2, 2)]), "one length"),
        (lambda knobs, y: [knobs.choice("a", [1]) for _ in range(2)], "declared twice"),
        (lambda knobs, y: knobs.choice("a", [1, 2], 3), "must include its default"),
        (lambda knobs, y: knobs.reorder("a", te.create_schedule(y)[y], y.op.axis, [[]]), "order of the same loops"),
        (lambda knobs, y: te.create_schedule(y + te.placeholder((4,), name="other")), "'other' is read"),
    ],
)
def test_mistakes_are_named(body, message):
    with pytest.raises(tw.DefinitionError, match=message):
        tw.template(lambda knobs, x: body(knobs, x + 1))(te.placeholder((4,)))


def test_the_default_schedule_of_a_template_is_its_own():
    x, y = te.placeholder(X.shape), te.placeholder(X.shape)
    task = tw.partition([x, y, difference(x, [y])]).tasks[0].task(resolve_target())
    assert "factor=3" in default_schedule(task).to_python()
