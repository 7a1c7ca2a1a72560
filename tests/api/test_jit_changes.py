"""A `tw.jit` function gives what the plain function would give now, whatever has changed since its last call."""

import collections
import dataclasses
import enum
import functools
import random
import sys
import types

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.api import jit as jit_module

ONE = np.ones(1, np.float32)

# Each case makes `f` scale by 2, and then changes that to 3. They are text so that each has globals of its own.
WATCHED = {
    "global": ("G = 2\nf = lambda x: x * G", "G = 3"),
    "in a formula": ("G = 2\nf = lambda x: te.compute((1,), lambda i: sum(x[i] * G for _ in [0]))", "G = 3"),
    "cell": (
        "def make(g):\n def put(v):\n  nonlocal g; g = v\n return lambda x: x * g, put\nf, put = make(2)",
        "put(3)",
    ),
    "default": ("f = lambda x, g=2: x * g", "f.__defaults__ = (3,)"),
    "keyword default": ("f = lambda x, *, g=2: x * g", "f.__kwdefaults__['g'] = 3"),
    "mutable default": ("L = [2]\nf = lambda x, g=L: x * g[0]", "L[0] = 3"),
    "shadowed built-in": ("f = lambda x: x * len('ab')", "len = lambda _: 3"),
    "module": ("settings.g = 2\nf = lambda x: x * settings.g", "settings.g = 3"),
    "local import": ("settings.g = 2\ndef f(x):\n from settings import g\n return x * g", "settings.g = 3"),
    "local import of NumPy": (
        "G = 4\ndef f(x):\n import numpy as n\n from numpy import sqrt\n return x * float(n.abs(sqrt(G)))",
        "G = 9",
    ),
    "import in a helper": (
        "settings.g = 2\ndef f(x):\n def h():\n  import settings as s\n  return (lambda: s.g)()\n return x * h()",
        "settings.g = 3",
    ),
    "getattr": ("settings.g1 = 2\nf = lambda x: x * getattr(settings, f'g{x.ndim}')", "settings.g1 = 3"),
    "new attribute": ("o = Space()\nf = lambda x: x * getattr(o, 'g', 2)", "o.g = 3"),
    "base class": ("class A: g = 2\nclass B(A): pass\no = B()\nf = lambda x: x * o.g", "A.g = 3"),
    "slot": ("class A: __slots__ = ['g']\no = A(); o.g = 2\nf = lambda x: x * (o or 0).g", "o.g = 3"),
    "property": ("G = 2\nclass A:\n g = property(lambda _: G)\nf = lambda x: x * A().g", "G = 3"),
    "nested items": ("D = {'a': [0, (Space(g=2),)]}\nf = lambda x: x * D['a'][1][0].g", "D['a'][1][0].g = 3"),
    "get": ("D = {}\nf = lambda x: x * D.get('g', 2)", "D['g'] = 3"),
    "get, beside a file": ("import os\nD = {'g': 2, 'log': os.stat('.')}\nf = lambda x: x * D.get('g')", "D['g'] = 3"),
    "get of a formula": ("D = {0: 0, 1: 2}\nf = lambda x: x * D.get(0 + 1 * x.ndim)", "D[1] = 3"),
    "own get": ("G = 2\nclass A(dict):\n def get(s, _): return G\nD = A()\nf = lambda x: x * D.get('g')", "G = 3"),
    "environment's get": ("import os\nf = lambda x: x * int(os.environ.get('GAIN', '2'))", "os.environ['GAIN'] = '3'"),
    "length": ("L = [0, 0]\nf = lambda x: x * len(L)", "L.append(0)"),
    "set": ("S = {2}\nf = lambda x: x * max(S)", "S.add(3)"),
    "element": ("W = np.full(10**7, 2, 'int8')\nf = lambda x: x * int(W[5])", "W[5] = 3"),
    "array": ("W = np.ones((2, 1))\nf = lambda x: x * float(W.T.sum())", "W[1] += 1"),
    "view": ("W = np.ones(4); V = W[::2]\nf = lambda x: x * float(np.sum(V))", "W[2] = 2"),
    "helper's global": ("G = 2\ndef h(n): return h(n - 1) if n else G\nf = lambda x: x * h(2)", "G = 3"),
    "rebound helper": ("h = lambda: 2\nf = lambda x: x * h()", "h = lambda: 3"),
    "reloaded helper": ("h = lambda: 2\nf = lambda x: x * h()", "h.__code__ = (lambda: 3).__code__"),
    "table of helpers": ("G = 2\nT = [lambda x: x * G]\nf = lambda x: T[x.ndim - 1](x)", "G = 3"),
    "inner jit": ("G = 2\nh = tw.jit(lambda x: x * G)\nf = lambda x: h(x)", "G = 3"),
    "partial": ("o = Space(g=2)\nf = functools.partial(lambda x, o: x * o.g, o=o)", "o.g = 3"),
    "cleared cache": (
        "L = [2]\nh = functools.cache(lambda: L[0]); h()\nf = lambda x: x * h()",
        "L[0] = 3; h.cache_clear()",
    ),
    "self": ("class A:\n def m(s, x): return x * s.g\no = A(); o.g = 2; o.other = iter([])\nf = o.m", "o.g = 3"),
    "callable": ("class A:\n def h(s): return s.g\n def __call__(s, x): return x * s.h()\nf = A(); f.g = 2", "f.g = 3"),
    "super": (
        "class A:\n def m(s, x): return x * s.g\nclass B(A):\n def m(s, x): return super().m(x)\n"
        "o = B(); o.g = 2; f = o.m",
        "o.g = 3",
    ),
    "dataclass": ("@dataclasses.dataclass\nclass A: g: int\no = A(2)\nf = lambda x: x * [o][0].g", "o.g = 3"),
    "made class": ("A = dataclasses.make_dataclass('A', []); A.g = 2\nf = lambda x: x * A().g", "A.g = 3"),
    "enum": ("E = enum.IntEnum('E', 'A B C')\nG = E.B\nf = lambda x: x * int(G)", "G = E.C"),
    "environment": ("import os\nf = lambda x: x * int(os.environ['GAIN'])", "os.environ['GAIN'] = '3'"),
    "reducer": (
        "G = 1\nr = te.comm_reducer(lambda a, b: a + b, lambda t: te.const(0, t))\n"
        "def f(x):\n k = te.reduce_axis((0, G + 1))\n return te.compute((1,), lambda i: r(x[i], axis=k))",
        "G = 2",
    ),
}
UNWATCHED = {
    "file": (
        "import pathlib\np = pathlib.Path('g'); p.write_text('2')\nf = lambda x: x * int(p.read_text())",
        "p.write_text('3')",
    ),
    "getenv": ("import os\nf = lambda x: x * int(os.getenv('GAIN'))", "os.environ['GAIN'] = '3'"),
    "iterator": ("I = iter([2, 2, 3])\nf = lambda x: x * next(I)", ""),
    "its own count": ("N = 3\ndef f(x):\n global N; N += 1\n return x * (N // 2)", ""),
    "globals()": ("G = 2\nf = lambda x: x * globals()['G']", "G = 3"),
    "context": ("import contextvars\nV = contextvars.ContextVar('v')\nf = lambda x: x * V.get(2)", "V.set(3)"),
    "large array": ("W = np.full(10**7, 2, 'int8')\nf = lambda x: x * int(W.max())", "W[-1] = 3"),
}


@pytest.fixture
def traces(monkeypatch):
    """An entry for each run of a function."""
    runs, trace = [], jit_module.trace
    monkeypatch.setattr(jit_module, "trace", lambda *arguments: runs.append(1) or trace(*arguments))
    return runs


@pytest.mark.parametrize("case", [*WATCHED, *UNWATCHED])
def test_a_change_is_seen(case, traces, monkeypatch, tmp_path):
    definition, change = (WATCHED | UNWATCHED)[case]
    settings = types.ModuleType("settings")
    monkeypatch.setitem(sys.modules, "settings", settings)
    monkeypatch.setenv("GAIN", "2")
    monkeypatch.chdir(tmp_path)
    names = {module.__name__: module for module in (dataclasses, enum, functools, settings)}
    names |= {"__name__": "settings", "tw": tw, "te": te, "np": np, "Space": types.SimpleNamespace}
    exec(definition, names)
    function = tw.jit(names["f"])
    assert [function(ONE), function(ONE)] == [2, 2]
    assert len(traces) == (1 if case in WATCHED else 2)
    exec(change, names)
    assert function(ONE) == 3


def test_random_numbers_are_drawn_afresh():
    generator = np.random.default_rng()
    for draw in (lambda: np.random.rand(), lambda: random.random(), lambda: generator.random()):
        function = tw.jit(lambda x, draw=draw: x.astype("float64") * draw())
        assert function(ONE) != function(ONE)


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object


Named = collections.namedtuple("Named", "value")


@pytest.mark.parametrize("wrap", [Frozen, Named, lambda value: frozenset([value]), lambda value: [Named(value)]])
def test_equal_arguments_that_differ_inside(wrap):
    seen = []
    noting = tw.jit(lambda x, option: seen.append(repr(option)) or x + 1)
    values = [1, 1.0, True, 0.0, -0.0, 0j, -0j]
    for value in values:
        noting(ONE, wrap(value))
        noting(ONE, wrap(value))
    assert seen == [repr(wrap(value)) for value in values]


def test_a_global_that_stays_equal_but_differs():
    zero = 0.0
    function = tw.jit(lambda x: x * zero)
    assert not np.signbit(function(ONE))
    zero = -0.0
    assert np.signbit(function(ONE))


def test_an_argument_that_is_changed_in_place():
    class Options:
        gain = 2

    options = Options()
    function = tw.jit(lambda x, first, *others, last: x * first.gain * others[0][0].gain * last.gain)
    for options.gain in (2, 3):
        assert function(ONE, options, [Options()], last=options) == 2 * options.gain**2


def test_old_code_is_reused_and_bookkeeping_is_no_change(traces):
    gain, calls, log, counts = 2, 0, [], {"calls": 0}

    @tw.jit
    def function(x):
        nonlocal calls
        calls += 1
        counts["calls"] += 1
        log.append(x.shape)
        return ops.sum(ops.relu(x) * gain)

    doubling = function.specialize(ONE)
    gain = 3
    assert function(ONE) == 3
    gain = 2
    assert function.specialize(ONE) is doubling
    assert calls == len(traces) == 3
