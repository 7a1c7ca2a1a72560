import math

import ml_dtypes
import numpy as np
import pytest
from elementwise import COUNT, mapped, module_text, ulp_errors

from tilewright.devices.cpu.code.mathlib import math_function
from tilewright.devices.cpu.machine.llvm import compile_module
from tilewright.target import resolve_target

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The baseline x86 CPU has neither FMA nor F16C.
TARGETS = ["llvm", "llvm -mcpu=x86-64"] if resolve_target().architecture == "x86_64" else ["llvm"]
EDGES = [0.0, 1e-45, 1e-39, 1.1754944e-38, 1e-10, 0.5, 1, 1.5, 2, 2.5, 3, 4, 10, 88.72283, 88.72284, 103.9, 104, 200]
EDGES = [sign * x for x in [*EDGES, 2**20, 2**23 + 1, 2**24, 3.4028235e38, math.inf, math.nan] for sign in (1, -1)]

# The bounds in docs/reference/numerics.md.
BOUNDS = {
    "exp": (np.exp, 1.5),
    "expm1": (np.expm1, 2),
    "log": (np.log, 1),
    "log1p": (np.log1p, 1.5),
    "log2": (np.log2, 0.51),
    "log10": (np.log10, 0.51),
    "tanh": (np.tanh, 3),
    "erf": (np.vectorize(math.erf), 2.5),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3),
    "sin": (np.sin, 2.5),
    "cos": (np.cos, 2.5),
}


def samples(seed=0):
    """The edge cases, then any bit pattern, then the ranges where the functions bend."""
    rng = np.random.default_rng(seed)
    anything = rng.integers(0, 2**32, COUNT // 4, np.uint32).view(np.float32)
    parts = [np.float32(EDGES), anything, *(rng.uniform(-x, x, COUNT // 4).astype(np.float32) for x in (1.5, 6, 110))]
    return np.concatenate(parts)[:COUNT]


def assert_within(actual, exact, ulps):
    rounded = exact.astype(actual.dtype)
    is_limit = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(actual[is_limit], rounded[is_limit])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    assert ulp_errors(actual, exact).max() <= ulps


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", BOUNDS)
def test_error_bound_and_special_values(name, target):
    reference, bound = BOUNDS[name]
    x = samples()
    assert_within(mapped(name, target=target)(x), reference(x.astype(np.float64)), bound)


@pytest.mark.parametrize("name", BOUNDS)
def test_results_do_not_depend_on_the_lane_count(name):
    x = samples()
    for lanes in (1, 2, 32):
        np.testing.assert_array_equal(mapped(name, lanes=lanes)(x), mapped(name)(x))


@pytest.mark.parametrize(
    ("name", "x", "y"),
    [("exp", 0, 1), ("log", 1, 0), ("log2", 2**-140, -140), ("log10", 1000, 3), ("cos", 0, 1), ("sigmoid", 0, 0.5)]
    + [(name, math.inf, 1) for name in ("tanh", "erf", "sigmoid")],
)
def test_landmarks_are_exact(name, x, y):
    assert mapped(name)(np.full(COUNT, x, np.float32))[0] == y


@pytest.mark.parametrize("name", ["tanh", "erf", "sigmoid", "sin", "cos"])
def test_bounded_functions_stay_within_one(name):
    x = np.linspace(-20, 20, COUNT, dtype=np.float32)
    assert np.abs(mapped(name)(x)).max() <= 1


@pytest.mark.parametrize(("lanes", "target"), [(1, "llvm"), *((8, target) for target in TARGETS)])
def test_pow(lanes, target):
    x, y = samples(1), samples(2)[::-1].copy()
    y[::3] = np.round(y[::3])
    edges = len(EDGES) ** 2
    x[:edges], y[:edges] = np.repeat(EDGES, len(EDGES)), np.tile(EDGES, len(EDGES))
    x[np.isnan(x)], y[np.isnan(y)] = np.nan, np.nan  # C libraries disagree about signalling NaNs
    exact = np.power(x.astype(np.float64), y.astype(np.float64))
    assert_within(mapped("pow", ("float32",) * 3, lanes, target)(x, y), exact, 0.52)


def round_half_away(x):
    return np.copysign(np.trunc(np.abs(x)) + (np.abs(x) % 1 >= 0.5), x)


OTHERS = {name: getattr(np, name) for name in ["sqrt", "floor", "ceil", "trunc", "tan", "sinh", "cosh", "fmod"]}
OTHERS |= {name: getattr(np, name) for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2"]}
OTHERS |= {"round": round_half_away, "nearbyint": np.rint}
FLOAT64 = OTHERS | {name: reference for name, (reference, _) in BOUNDS.items()} | {"pow": np.power}


@pytest.mark.parametrize(("name", "dtype"), [(n, "float32") for n in OTHERS] + [(n, "float64") for n in FLOAT64])
def test_library_functions(name, dtype):
    operands = [samples(seed).astype(dtype) for seed in range(2 if name in ("pow", "fmod", "atan2") else 1)]
    actual = mapped(name, (dtype,) * (len(operands) + 1), lanes=4)(*operands)
    expected = FLOAT64[name](*(operand.astype(np.float64) for operand in operands)).astype(dtype)
    np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_conversions(half, lanes, target):
    widen = mapped(f"from_{half.__name__}", ("uint16", "float32"), lanes, target)
    narrow = mapped(f"to_{half.__name__}", ("float32", "uint16"), lanes, target)
    every = np.arange(COUNT, dtype=np.uint16)
    values = every.view(half).astype(np.float32)
    np.testing.assert_array_equal(widen(every), values)
    ties = values / 2 + np.roll(values, 1) / 2
    for x in (values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), samples(), values * 1.0003):
        actual, is_nan = narrow(x), np.isnan(x)
        np.testing.assert_array_equal(actual[~is_nan], x.astype(half).view(np.uint16)[~is_nan])
        assert np.isnan(actual.view(half)[is_nan].astype(np.float32)).all()


@pytest.mark.parametrize("target", ["-mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", "-mtriple=aarch64-linux-gnu"])
def test_other_cpus_need_no_library_calls(target):
    target = resolve_target(f"llvm {target}")
    for name, dtypes in [("erf", ("float32",) * 2), ("pow", ("float32",) * 3), ("to_float16", ("float32", "uint16"))]:
        text = module_text(math_function(name, "float32", 16, target), dtypes, 16)
        words = compile_module(text, target, assembly=True).decode().split()
        assert "tw_main:" in words and not {"callq", "bl"} & set(words)
