import copy
import gc
import sqlite3
import subprocess
import sys
import threading
import weakref
from contextlib import closing

import psutil
import pytest
import torch
from torch import nn
from torch.nn import functional

import tilewright as tw
from tilewright.api.builder import Builder
from tilewright.pytorch import explain, running
from tilewright.records import Database


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="tilewright", dynamic=dynamic, options={"fallback": False, **options})


def close(ours, theirs, **settings):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4, **settings)


def small_network():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 5))


@pytest.fixture
def builds(monkeypatch):
    made, build = [], Builder.kernel
    monkeypatch.setattr(Builder, "kernel", lambda *arguments: made.append(build(*arguments)) or made[-1])
    return made


def test_it_is_found_by_name_and_the_package_alone_loads_no_pytorch():
    script = """
import sys, numpy, tilewright
assert tilewright.jit(lambda x: x + 1)(numpy.ones(2))[0] == 2 and "torch" not in sys.modules
import torch
print(torch.compile(lambda x: x * 2, backend="tilewright")(torch.ones(2)).tolist(), "tilewright.pytorch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[2.0, 2.0] True\n"


@torch.no_grad()
def test_one_kernel_serves_every_size_once_they_vary(builds):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True, activation="gelu")
    fast = compiled(layer)
    for shape in [(2, 5), (3, 9), (7, 2), (2, 70)]:
        close(fast(x := torch.randn(*shape, 16)), layer(x))
    assert len(builds) == 2


@torch.no_grad()
def test_sizes_may_be_numbers_in_formulas_and_results():
    def function(x, count):
        steps = torch.arange(count) / x.shape[0] ** 0.5
        return (x[1:].flatten()[:, None] * steps + x.shape[1])[-count:], x.shape[0] * 2

    fast = compiled(function, dynamic=True)
    for rows, columns, count in [(5, 3, 4), (9, 2, 7), (3, 4, 11)]:
        close(fast(x := torch.randn(rows, columns), count), function(x, count))


@torch.no_grad()
def test_what_is_lacking_runs_in_pytorch_and_is_listed():
    def function(x):
        spectrum = torch.fft.rfft(x.sin()).abs()
        return (spectrum * 2).sort().values + torch.rand(5), x[x > 0].exp()

    x, found = torch.randn(3, 8), []
    for each in (compiled(function, fallback=True), function):
        torch.manual_seed(1)
        found.append(each(x))
    close(*found)
    report = explain(function, x)
    assert {"aten._fft_r2c.default", "aten.sort.default", "aten.rand.default"} <= {
        each.operator for each in report.left
    }
    assert report.kernels >= 3 and "aten.sort.default, 1 call: Tilewright does not have it" in str(report)
    torch._dynamo.reset()
    with pytest.raises(Exception, match="aten._fft_r2c"):
        compiled(function)(x)


def test_explain_counts_the_backward_graph():
    assert (
        str(explain(small_network(), torch.randn(2, 3, 8, 8))) == "2 kernels for 2 graphs; nothing is left to PyTorch"
    )


LAYOUTS = {
    "permuted": lambda: torch.randn(4, 2, 3).permute(1, 2, 0),
    "with gaps": lambda: torch.randn(2, 5, 9)[:, 1:4, 1::2],
    "expanded": lambda: torch.randn(3, 1).expand(2, 3, 4),
    "overlapping": lambda: torch.randn(2, 6).unfold(1, 4, 1),
    "negated": lambda: torch.randn(2, 3, 4, dtype=torch.complex64).conj().imag,
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides_are_as_in_eager_mode(layout, dynamic):
    def function(x):
        return x * 2, (x + 1).transpose(0, 2)[1:], x.sum(1)

    close(compiled(function, dynamic)(x := LAYOUTS[layout]()), function(x), check_stride=True)


@pytest.mark.parametrize("layout", ["permuted", "with gaps", "expanded", "overlapping"])
def test_inputs_are_read_where_they_are(layout, monkeypatch):
    addresses, call = [], running.TensorCall.__call__
    monkeypatch.setattr(
        running.TensorCall, "__call__", lambda *given: addresses.append(given[1][0].data_ptr()) or call(*given)
    )
    compiled(torch.tanh)(x := LAYOUTS[layout]())
    assert addresses == [x.data_ptr()]


def test_mutation_and_aliasing_are_as_in_eager_mode():
    def function(x, y):
        x[1:].mul_(y[:2])
        z = x + 1
        return z, z.T, y[1], y.clone()

    given = [torch.randn(3, 4), torch.randn(3, 4)]
    twins = copy.deepcopy(given)
    fast = compiled(function)
    ours, theirs = fast(*given), function(*twins)
    for results in (ours, theirs):
        results[0].add_(1), results[2].zero_(), results[3].neg_()
    close([ours, given], [theirs, twins], check_stride=True)
    assert fast(*given)[0].data_ptr() != ours[0].data_ptr()


def test_constants_of_the_graph_are_built_in():
    def function(x):
        corner = x.new_zeros((4, 4))
        corner[1:3, :2] = 5
        return x + corner * torch.tensor([1.0, 2, 3, 4])

    close(compiled(function)(x := torch.randn(4, 4)), function(x))


@torch.no_grad()
def test_causal_attention_with_padding_is_right_at_every_length():
    def function(x, kept):
        seen = torch.ones(x.shape[2], x.shape[2], dtype=torch.bool).tril() & kept[:, None, None]
        return functional.scaled_dot_product_attention(x, x, x, seen)

    fast = compiled(function)
    for length in (2, 37, *range(3, 20), 63, 64, 77, 139):
        given = torch.randn(2, 3, length, 32), torch.rand(2, length) > 0.2
        close(fast(*given), function(*given))


@torch.no_grad()
def test_attention_with_a_bias_from_a_table():
    def function(x, table, places):
        return (x @ x.mT + table[places].permute(2, 0, 1)).softmax(-1) @ x

    given = torch.randn(2, 3, 49, 8), torch.randn(20, 3), torch.randint(20, (49, 49))
    close(compiled(function)(*given), function(*given))


def test_an_operator_that_breaks_its_word_is_an_error():
    @torch.library.custom_op("tilewright_tests::shortened", mutates_args=())
    def shortened(x: torch.Tensor) -> torch.Tensor:
        return x[:1].clone()

    shortened.register_fake(torch.empty_like)
    with pytest.raises(tw.CallError, match="'shortened' is 1, but must be 3"):
        compiled(lambda x: shortened(x).exp(), fallback=True)(torch.ones(3, 5))


def test_a_gradient_without_memory_is_zero():
    x = torch.randn(5, requires_grad=True)
    assert not torch.autograd.grad(compiled(torch.sin)(x), x, torch._efficientzerotensor(5))[0].any()


def test_inference_mode_and_autocast():
    module, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), torch.randn(4, 8)
    with torch.inference_mode(), torch.autocast("cpu"):
        torch.testing.assert_close(compiled(module, freeze=True)(x), module(x), atol=0.03, rtol=0.03)


@torch.no_grad()
@pytest.mark.parametrize("may_win", [True, False])
def test_max_autotune_tunes_a_graph_once(may_win, monkeypatch):
    if not may_win:
        monkeypatch.setattr(Database, "winners", lambda *_: iter(()))
    runs, tune = [], running.tune
    monkeypatch.setattr(running, "tune", lambda model, seconds, **x: runs.append(seconds) or tune(model, trials=3, **x))
    module, x = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64)), torch.randn(32, 64)
    for _ in range(2):
        torch._dynamo.reset()
        close(torch.compile(module, backend="tilewright", mode="max-autotune")(x), module(x))
    assert runs == [60]


@pytest.mark.parametrize("position", [7, -1])
def test_a_bad_index_is_an_error(position):
    with pytest.raises(tw.CallError, match=str(position)):
        compiled(functional.embedding)(torch.tensor([0, position]), torch.randn(7, 3))


@torch.no_grad()
def test_a_row_that_is_all_masked_attends_to_nothing():
    query, key, mask = torch.randn(2, 4, 3, 8), torch.randn(2, 2, 5, 8), torch.rand(2, 1, 3, 5) > 0.3
    mask[1, 0, 1] = False
    attend = functional.scaled_dot_product_attention
    close(compiled(attend)(query, key, key, mask, enable_gqa=True), attend(query, key, key, mask, enable_gqa=True))


@torch.no_grad()
@pytest.mark.parametrize("freeze", [False, True])
def test_weights_are_never_stale(freeze):
    first, second, x = small_network().eval(), small_network().eval(), torch.randn(2, 3, 8, 8)
    changes = [lambda weight: None, lambda weight: weight.mul_(2), lambda weight: setattr(weight, "data", -weight.data)]
    for change in changes + [lambda weight: weight.data.add_(1)] * (not freeze):
        change(first[0].weight)
        for module in (first, second):
            close(compiled(module, freeze=freeze)(x), module(x))


@torch.no_grad()
def test_only_frozen_weights_are_built_in_and_they_go_with_their_module(builds):
    module, x = nn.Linear(8, 4), torch.randn(2, 8)
    compiled(module)(x)
    torch._dynamo.reset()
    with torch._inductor.config.patch(freezing=True):
        close(compiled(module)(x), module(x))
    assert [len(kernel.inputs) for kernel in builds] == [3, 1]
    torch._dynamo.reset()
    for _ in range(4):  # The next one may get the same addresses.
        module = nn.Linear(8, 4)
        close(compiled(module, freeze=True)(x), module(x))
    kernels = [weakref.ref(builds.pop()) for _ in range(4)]
    gc.collect(), gc.collect()
    assert [kernel() is not None for kernel in kernels[:3]] == [True, False, False]


@torch.no_grad()
def test_a_frozen_weight_that_keeps_changing_thaws(builds):
    module, x = nn.Linear(8, 4), torch.randn(2, 8)
    fast = compiled(module, freeze=True)
    for _ in range(8):
        module.bias.add_(1)
        close(fast(x), module(x))
    assert [len(kernel.inputs) for kernel in builds] == [1, 1, 1, 2]


def test_training_steps_match_eager_mode():
    theirs = small_network()
    ours = copy.deepcopy(theirs)
    x, labels = torch.randn(6, 3, 8, 8), torch.randint(5, (6,))

    def loss(module):
        return functional.cross_entropy(module(x), labels)

    for module, function in ((theirs, loss), (ours, compiled(loss, freeze=True))):
        optimiser = torch.optim.SGD(module.parameters(), 0.1)
        for _ in range(3):
            optimiser.zero_grad()
            function(module).backward()
            optimiser.step()
    close(ours.state_dict(), theirs.state_dict())


@torch.no_grad()
def test_it_runs_on_pytorchs_threads_from_any_of_pythons():
    fast, x = compiled(lambda x: (x @ x).relu()), torch.randn(256, 256)
    expected = (x @ x).relu()
    fast(x)
    count, wrong = psutil.Process().num_threads(), []

    def work():
        with torch.no_grad():
            wrong.extend(n for n in range(200) if not torch.allclose(fast(x), expected, atol=1e-3))

    work()
    assert psutil.Process().num_threads() <= count
    threads = [threading.Thread(target=work) for _ in range(3)]
    [each.start() for each in threads], [each.join() for each in threads]
    assert not wrong


@torch.no_grad()
def test_tuning_leaves_records_and_shows_progress(tmp_path, capfd):
    module, x = nn.Linear(64, 64), torch.randn(64, 32).T
    close(compiled(module, seconds=2, db=tmp_path / "own.db", freeze=True)(x), module(x))
    with closing(sqlite3.connect(tmp_path / "own.db")) as db:
        assert db.execute("SELECT count(*) FROM trials").fetchone()[0] > 1
    assert "trial" in capfd.readouterr().err


@torch.no_grad()
def test_a_second_start_takes_its_kernel_from_the_cache_unless_the_weights_differ(tmp_path, monkeypatch, builds):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    first, second, x = nn.Linear(8, 4), nn.Linear(8, 4), torch.randn(2, 8)
    for module, count in [(first, 1), (first, 1), (second, 2)]:
        torch._dynamo.reset()
        close(compiled(module, freeze=True)(x), module(x))
        assert len(builds) == count


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"mode": "quick"}, "'quick' is not one of"), ({"options": {"second": 1}}, "no option 'second'")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.sin, backend="tilewright", **settings)(torch.ones(2))
