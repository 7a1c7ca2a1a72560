"""Every pair of types, and literals at their edges: NumPy 2's values and types, or a refusal that has a reason."""

import itertools
import math
import operator
from random import Random

import numpy as np

import tilewright as tw
from tilewright import ops, te
from tilewright.ir import dtype as dt

TYPES = [dtype for dtype in dt.STORABLE if dtype != "bfloat16"]
WHOLE = sorted(
    {sign * 2**bits + step for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1) for step in (-1, 0)}
)
REAL = [0.1, -0.0, 2.5, -1e-8, 65520.0, 2.0**31, 2.0**63, 1e39, math.inf, math.nan]
LITERALS = [True, 3, 2**24 + 1, *WHOLE, *REAL]
COUNT = 48
SAMPLED = 6  # Functions tried on each pair. Raise it to len(FUNCTIONS) to try them all.
COMPILED = 80

COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]
ARITHMETIC = ["add", "subtract", "multiply", "divide", "floor_divide", "mod", "fmod", "power", "atan2"]
FUNCTIONS = {
    name: (getattr(ops, name), getattr(np, name)) for name in [*COMPARISONS, *BITS, *ARITHMETIC, "minimum", "maximum"]
}
FUNCTIONS["where"] = (lambda a, b: ops.where(a < b, a, b), lambda a, b: np.where(a < b, *typed_alike(a, b)))
ROUNDED = ("power", "atan2", "floor_divide", "sqrt", "exp", "tanh", "mean", "std")


def typed_alike(*values):
    """`np.where` wraps a literal that a ufunc would refuse."""
    return [np.asarray(value, np.result_type(*values)) for value in values]


def samples(dtype, seed):
    """The edges of a type and of the others, shuffled."""
    if dtype.is_float:
        values = [*WHOLE, *REAL, 3, -7.5]
    else:
        low, high = dtype.limits
        values = [n for n in (*WHOLE, 2, 3, 200, 2**53 + 1, high - 1) if low <= n <= high]
    with np.errstate(over="ignore"):
        return np.array(Random(f"{dtype} {seed}").sample(values * COUNT, COUNT), dtype)


ARRAYS = {(dtype, side): samples(dtype, side) for dtype in TYPES for side in "ab"}
INPUTS = {key: te.placeholder((COUNT,), key[0], f"{key[1]}_{key[0]}") for key in ARRAYS}


class Cases:
    """Formulas and their answers. The reference evaluates all, and one kernel a seeded sample."""

    def __init__(self):
        self.defined = []

    def add(self, name, ours, theirs, *operands, may_refuse=False):
        """An operand is a key of `ARRAYS`, or a number."""
        label = f"{name}{operands}"
        try:
            with np.errstate(all="ignore"):
                wanted = theirs(*(ARRAYS[x] if isinstance(x, tuple) else x for x in operands))
        except (OverflowError, TypeError, ValueError):
            wanted = None
        try:
            tensor = ours(*(INPUTS[x] if isinstance(x, tuple) else x for x in operands))
        except tw.DefinitionError:
            assert wanted is None or may_refuse, f"{label} is refused"
            return
        assert wanted is not None, f"NumPy refuses {label}"
        self.defined.append((label, tensor, np.asarray(wanted), name in ROUNDED))

    def check(self, compiled):
        for run, cases in ((tw.reference, self.defined), (built, Random(0).sample(self.defined, compiled))):
            outputs = run([*INPUTS.values(), *(case[1] for case in cases)], *ARRAYS.values())
            for actual, (label, _, wanted, rounded) in zip(outputs, cases, strict=True):
                assert actual.dtype == wanted.dtype, label
                if rounded and wanted.dtype.kind == "f":
                    info = np.finfo(wanted.dtype)
                    np.testing.assert_allclose(actual, wanted, 4 * info.eps, info.smallest_subnormal, err_msg=label)
                elif not np.array_equal(actual, wanted, equal_nan=True):
                    np.testing.assert_array_equal(actual, wanted, label)


def built(tensors, *arrays):
    return tw.build(tensors, threads=1)(*arrays)


def exactly(name):
    """Python's own answer for integers, which also exists where NumPy has none."""
    function = {"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le}
    function |= {"greater": operator.gt, "greater_equal": operator.ge, "minimum": min, "maximum": max}
    return np.frompyfunc(function[name], 2, 1)


def answer(name, a, b):
    """NumPy's, but for the few integer cases that it refuses and that have one right answer."""
    types = [np.result_type(x) for x in (a, b) if isinstance(x, np.ndarray | np.generic)]
    whole = all(kind.kind in "biu" for kind in types) and not any(type(x) is float for x in (a, b))
    if whole and name in COMPARISONS:
        return exactly(name)(*(np.asarray(x).astype(object) for x in (a, b))).astype(bool)
    if whole and name in ("minimum", "maximum") and int in (type(a), type(b)):
        array, limit = (b, a) if type(a) is int else (a, b)
        info = np.iinfo(np.result_type(array, 0))
        return FUNCTIONS[name][1](array, max(limit, info.min) if name == "maximum" else min(limit, info.max))
    if whole and name == "subtract" and np.result_type(a, b).kind == "b":
        return np.subtract(a, b, dtype=np.int32)
    if whole and name == "power" and type(b) is not int and np.result_type(a, b).kind == "i":
        powers = np.power(a, np.where(np.less(b, 0), b & np.True_, b))
        return np.where(np.less(b, 0) & ~np.isin(a, (1, -1)), 0, powers)  # A kernel cannot raise; it rounds to zero.
    return FUNCTIONS[name][1](a, b)


def add_pair(cases, name, a, b, may_refuse=False):
    cases.add(name, FUNCTIONS[name][0], lambda x, y: answer(name, x, y), a, b, may_refuse=may_refuse)


def test_every_pair_of_types():
    cases, rng = Cases(), Random(1)
    for left, right in itertools.product(TYPES, TYPES):
        for name in ["add", "less", *rng.sample(sorted(FUNCTIONS), SAMPLED)]:
            add_pair(cases, name, (left, "a"), (right, "b"))
        scalar = rng.choice(ARRAYS[right, "b"])
        add_pair(cases, rng.choice(sorted(FUNCTIONS)), *rng.sample([(left, "a"), scalar], 2))
        cases.add("multiply", operator.mul, operator.mul, scalar, (left, "a"))
    cases.check(compiled=COMPILED)


def test_literals_at_their_edges():
    cases, rng = Cases(), Random(2)
    for dtype, literal in itertools.product(TYPES, LITERALS):
        with np.errstate(over="ignore"):
            held = float(np.array(literal, dtype)) if dtype.is_float else literal
        overflows = math.isinf(held) and math.isfinite(literal)
        loses_parity = type(literal) is int and literal % 2 and held != literal
        for name in rng.sample(sorted(FUNCTIONS), SAMPLED):
            may_refuse = (overflows and name in ARITHMETIC) or (loses_parity and name == "power")
            add_pair(cases, name, *rng.sample([(dtype, "a"), literal], 2), may_refuse=may_refuse)
    cases.check(compiled=COMPILED)


def test_functions_and_reductions_of_every_type():
    cases = Cases()
    for dtype in TYPES:
        x = (dtype, "a")
        for name in ("sqrt", "exp", "tanh", "abs", "square", "isfinite", "min", "max"):
            cases.add(name, getattr(ops, name), getattr(np, name), x)
        if not dtype.is_float:
            for name in ("sum", "prod", "std", "cumsum", "cumprod"):
                cases.add(name, lambda v, n=name: getattr(ops, n)(v, 0), getattr(np, name), x)
            cases.add("sum in a type", lambda v: ops.sum(v, dtype="int16"), lambda v: v.sum(dtype="int16"), x)
    cases.check(compiled=25)
