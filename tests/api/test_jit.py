import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.api import sharing
from tilewright.records import Database

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def distances(a, b, power=2):
    """Between each row of a and each row of b."""
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute((a.shape[0], b.shape[0]), lambda i, j: te.sum(te.abs(a[i, k] - b[j, k]) ** power, k), "d")


def expected(a, b, power=2):
    return (np.abs(a[:, None] - b[None]) ** power).sum(-1)


def test_the_function_runs_once_for_each_shape_dtype_and_option():
    traces = []

    @tw.jit
    def scaled(x, factor=2):
        traces.append((x.shape, x.dtype, factor))
        return x * factor

    for _ in range(2):
        for x, factor in [(X, 2), (X + 1, 2), (X[:2], 2), (X.astype("int32"), 2), (X, 3)]:
            result = scaled(x, factor)
            assert result.dtype == x.dtype
            np.testing.assert_array_equal(result, x * factor)
    assert traces == [((3, 4), "float32", 2), ((2, 4), "float32", 2), ((3, 4), "int32", 2), ((3, 4), "float32", 3)]


def test_arguments_that_compare_equal_are_told_apart():
    seen = []
    noting = tw.jit(lambda x, value: seen.append(repr(value)) or x + 1)
    values = [1, True, 1.0, 0.0, -0.0, np.float32(1), (1,), (True,), [1], "array", None]
    for value in [*values, float("nan"), float("nan")]:
        noting(X, value)
    assert seen == [*map(repr, values), "nan"]


def test_the_spelling_of_a_call_does_not_change_its_computation():
    function = tw.jit(distances)
    calls = [((X, X[:2], 1), {}), ((X,), {"power": 1, "b": X[:2]}), ((), {"b": X[:2], "power": 1, "a": X})]
    for arguments, named in calls:
        np.testing.assert_allclose(function(*arguments, **named), expected(X, X[:2], 1))
    assert len({tw.Dag(function.tensors(*arguments, **named)).to_json() for arguments, named in calls}) == 1
    assert (function.__name__, function.__doc__) == ("distances", distances.__doc__)
    assert repr(function) == "<tw.jit distances(a, b, power=2)>"


def test_lists_of_arrays_several_results_and_out():
    @tw.jit(threads=1)
    def parts(first, others, *more):
        total = first + others[0] + others[1] + more[0]
        return total, first, total

    out = [np.empty_like(X) for _ in range(3)]
    parts(X, [X, 2 * X], np.array(1, np.float32), out=out)
    np.testing.assert_array_equal(out, [4 * X + 1, X, 4 * X + 1])
    kernel = parts.specialize(X, [X, X], np.array(5, np.float32))
    assert [parameter.name for parameter in kernel.inputs] == ["first", "others.0", "others.1", "more.0"]
    assert kernel.target.threads == 1


def test_on_tensors_it_is_the_plain_function():
    inner = tw.jit(distances)
    nearest = tw.jit(lambda a, b: ops.min(inner(a, b), axis=1))
    np.testing.assert_allclose(nearest(X, X[:2] + 1), expected(X, X[:2] + 1).min(1))


def test_whole_tensors_take_numpys_operators():
    def formula(a, b, power):
        return abs(a - 5) ** 2 @ b.T + 2 ** (a @ b.T / 100) + (a @ b.T) ** power

    arguments = X, X[:2], np.array(0.5, np.float32)
    np.testing.assert_allclose(tw.jit(formula)(*arguments), formula(*arguments), rtol=1e-6)


def test_copies_share_the_code_and_a_kernel_refuses_pickling():
    function = tw.jit(distances)
    held = [function, function.specialize(X, X)]
    assert copy.deepcopy(held) == held == list(map(copy.copy, held))
    with pytest.raises(tw.CallError, match="tw.load"):
        pickle.dumps(held[1])


def test_strided_swapped_and_bfloat16_arrays():
    double = tw.jit(lambda x: x + x)
    for x in (X.T, X.astype(">f4"), X.astype(ml_dtypes.bfloat16), X[:0]):
        np.testing.assert_array_equal(double(x), x + x)


def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        out = torch.empty(3, 4, dtype=dtype)
        assert tw.jit(lambda x: x + x)(torch.ones(3, 4, dtype=dtype), out=out) is out
        assert out.sum() == 24


def test_threads_may_make_the_first_calls_together():
    function = tw.jit(distances)
    with ThreadPoolExecutor(4) as pool:
        for rows, result in zip([1, 2, 3] * 2, pool.map(lambda n: function(X[:n], X), [1, 2, 3] * 2), strict=True):
            np.testing.assert_allclose(result, expected(X[:rows], X))


def test_only_the_latest_kernels_are_kept(monkeypatch):
    monkeypatch.setattr(sharing, "KEPT_KERNELS", 2)
    function = tw.jit(lambda x: x + 1)
    first, second, _, _ = (function.specialize(X[:rows]) for rows in (1, 2, 1, 3))
    assert function.specialize(X[:1]) is first
    assert function.specialize(X[:2]) is not second


def test_tuning_stores_records_that_later_calls_run(tmp_path):
    path = tmp_path / "own.db"
    function = tw.jit(distances, db=path)
    a, b = np.random.default_rng(0).random((2, 48, 40), np.float32)
    untuned = function.specialize(a, b, power=1)
    assert not path.exists()
    result = function.tune(a, b, power=1, trials=6)
    assert result.trials == 6
    with Database(path) as db:
        best = result.tasks[0].task.schedule(db.best(result.tasks[0].task).steps).to_python()
    assert function.specialize(a, b, power=1) is not untuned
    for later in (function, tw.jit(distances, db=path)):
        assert later.specialize(a, b, power=1).source("schedule") == best
        np.testing.assert_allclose(later(a, b, 1), expected(a, b, 1), rtol=1e-5)


def test_a_parameter_named_like_an_option_of_tune_is_the_functions():
    result = tw.jit(lambda x, seed: x + seed).tune(X, seed=7, trials=0)
    np.testing.assert_array_equal(result.kernel(X), X + 7)


def nested():
    endless = []
    endless.append(endless)
    return endless


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tw.jit("cuda"), "takes a function"),
        (lambda: tw.jit(lambda x, out: x), "rename the parameter 'out'"),
        (lambda: tw.jit(distances)(X), "missing a required argument: 'b'"),
        (lambda: tw.jit(distances)(X, X, exponent=1), "unexpected keyword argument 'exponent'"),
        (lambda: tw.jit(distances)(X, X, {}), "must be hashable"),
        (lambda: tw.jit(distances)(X, nested()), "nested more than 16"),
        (lambda: tw.jit(distances)(X, X.astype(complex)), "'b' of distances.*complex128"),
        (lambda: tw.jit(distances)(X, X, out=X), "must have shape"),
        (lambda: tw.jit(distances)(X, te.placeholder((3, 4))), "both arrays and te tensors"),
        (lambda: tw.jit(distances).specialize(te.placeholder((3, 4)), X), "holds no data"),
        (lambda: tw.jit(distances).tune(X, X, db="other.db"), "options of tw.jit"),
        (lambda: tw.jit(distances, target="abacus")(X, X), "abacus"),
        (lambda: tw.jit(lambda x: x[1:])(X), "ops.strided_slice"),
        (lambda: tw.jit(lambda x: te.exp(x))(X), "ops take whole tensors"),
        (lambda: tw.jit(lambda x: None)(X), "must return a tensor"),
        (lambda: tw.jit(lambda x: x * te.var("alpha", "float32"))(X), "uses te.var 'alpha'"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(tw.Error, match=message):
        mistake()
