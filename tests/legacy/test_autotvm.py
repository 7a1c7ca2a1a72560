import pytest
from tilewright.legacy.autotvm.task.space import ConfigSpace, FallbackConfigEntity

from tilewright.legacy import autotvm, te


def values(define, *arguments, **named):
    cfg = ConfigSpace()
    getattr(cfg, f"define_{define}")("knob", *arguments, **named)
    return " ".join(str(entity).replace(" ", "") for entity in cfg.space_map["knob"])


def test_knobs_list_their_values_in_tvms_order():
    assert values("split", 4, num_outputs=3) == "[-1,1,1] [-1,2,1] [-1,4,1] [-1,1,2] [-1,2,2] [-1,1,4]"
    assert values("split", 6, "power2", num_outputs=2) == "[-1,1] [-1,2] [-1,4]"
    assert values("split", 6, "verbose", num_outputs=2, no_tail=True, max_factor=4) == "[-1,1] [-1,2] [-1,3]"
    assert values("split", 6, "candidate", num_outputs=2, candidate=[[2, 3]]) == "[2,3]"
    axes = a, b, c = [ConfigSpace.axis(4) for _ in range(3)]
    assert values("reorder", axes, "interval_all", interval=(1, 3)) == "[0,1,2] [0,2,1]"
    assert values("reorder", axes, "candidate", candidate=[[c, a, b]]) == "[2,0,1]"
    assert values("annotate", axes[:2], "try_vec") == "['none','none'] ['none','vec'] ['vec','none']"


def test_the_first_knob_changes_fastest_and_a_filter_keeps_the_indices():
    cfg = ConfigSpace()
    cfg.define_knob("a", [1, 2, 3])
    cfg.define_knob("b", "xy")
    assert str(cfg.get(4)) == "[('a', 2), ('b', y)],None,4"
    cfg.multi_filter(lambda config: config["a"].val != 2)
    assert (len(cfg), cfg.range_length, cfg.is_index_valid(4)) == (4, 6, False)


@pytest.mark.parametrize(("extent", "sizes"), [(128, [4, 8, 4]), (49, [7, 7, 1])])
def test_fallback_split(extent, sizes):
    cfg = FallbackConfigEntity()
    cfg.define_split("x", extent, num_outputs=3)
    cfg.fallback_split("x", [-1, 8, 4])
    assert cfg["x"].size == sizes


@pytest.fixture
def task():
    @autotvm.template("scale")
    def scale(n):
        cfg, x = autotvm.get_config(), te.placeholder((n, n))
        cfg.define_knob("factor", [2, 3])  # The second is a wrong answer.
        y = te.compute((n, n), lambda i, j: x[i, j] * cfg["factor"].val)
        s = te.create_schedule(y.op)
        cfg.define_reorder("order", y.op.axis, "all")
        cfg.define_annotate("marks", y.op.axis[:1], "try_unroll")
        cfg["marks"].apply(s, y, cfg["order"].apply(s, y, y.op.axis), axis_lens=[n], max_unroll=4, cfg=cfg)
        return s, [x, y]

    return autotvm.task.create("scale", [8], "llvm")


def tune(tuner, trials, **named):
    tuner.tune(
        trials, autotvm.measure_option("local", "local"), callbacks=[autotvm.callback.log_to_file("log")], **named
    )
    return {inp.config.index: result.error_no for inp, result in autotvm.record.load_from_file("log")}


def test_grid_search_logs_every_config_and_never_prefers_a_wrong_one(task):
    tuner = autotvm.tuner.GridSearchTuner(task, (0, 4))
    errors = tune(tuner, 100)
    assert (sorted(errors), errors[0], errors[2], errors[4]) == ([0, 1, 2, 3, 4], 0, 0, 1)
    assert tuner.best_config["factor"].val == 2
    assert (task.flop, tuner.best_flops > 0) == (64, True)


def test_a_guided_tuner_also_ends_with_the_space(task):
    assert sorted(tune(autotvm.tuner.GATuner(task), 100)) == list(range(8))


def test_random_order_has_no_repeats(task):
    assert sorted(config.index for config in autotvm.tuner.RandomTuner(task).next_batch(99)) == list(range(8))


def test_registration_errors(task):
    with pytest.raises(ValueError, match="already registered"):
        autotvm.template("scale", print)
    with pytest.raises(RuntimeError, match="no template"):
        autotvm.task.create("missing", (), "llvm")
    with pytest.raises(RuntimeError, match="compute function registered as 'other'"):
        autotvm.register_topi_schedule("other", print)([te.placeholder((2,)) + 1])


def test_a_template_may_list_its_arguments_in_any_order_and_inline_one():
    @autotvm.template("two outputs")
    def two_outputs():
        cfg, x = autotvm.get_config(), te.placeholder((8, 8))
        shifted = x + 1
        doubled, column = shifted * 2, te.compute((8,), lambda i: x[i, 0] * 3)
        s = te.create_schedule([doubled.op, column.op])
        cfg.define_knob("factor", [2, 4])
        s[doubled].split(doubled.op.axis[1], cfg["factor"].val)
        s[shifted].compute_inline()
        return s, [x, column, shifted, doubled]

    assert tune(autotvm.tuner.GridSearchTuner(autotvm.task.create("two outputs", (), "llvm")), 2) == {0: 0, 1: 0}
