"""Random expressions as Python source, each with a bound on the floats that it can give."""

import math
import operator
from typing import NamedTuple

from property.extents import Open, always_fits, are_same, is_open

from tilewright import te
from tilewright.ir import dtype as dt

EXTENTS = (1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 10, 12, 13, 16, 17, 19, 24, 31, 33)
LONG_EXTENTS = (48, 50, 64, 67, 129)
LARGEST_SIZES, LONG_SIZES = (3, 5, 7, 9, 13, 17, 19, 33), (9, 17, 25, 33, 35, 50, 67, 129)
SMALL = 100  # Larger floats are cut down before they are used again.
ROUNDED = ("exp", "expm1", "tanh", "sigmoid", "erf", "sin", "cos", "atan", "sqrt", "log", "log1p", "log2", "cosh")


class Known(NamedTuple):
    name: str
    shape: tuple
    dtype: str
    bound: float  # Of a float's finite values.


class Value(NamedTuple):
    text: str
    bound: float = SMALL


class Index(NamedTuple):
    name: str
    extent: int  # It lies in [0, extent).


class FormulaWriter:
    """Holds the source so far, which it runs line by line to learn each tensor's type."""

    def __init__(self, rng, with_sizes):
        self.rng = rng
        self.plain = rng.random() < 0.35  # Like a real workload: one type, products and sums.
        self.large = rng.random() < (0.4 if with_sizes else 0.25)  # Room for several tiles, but too much to interpret.
        self.max_points = 60_000 if self.large else 1200  # Iterations of one stage.
        self.usual_dtype = rng.choice(
            (dt.FLOAT32, dt.FLOAT32, dt.FLOAT32, dt.INT32, dt.FLOAT64, rng.choice(dt.STORABLE))
        )
        self.lines, self.scope = [], {"te": te}
        self.inputs, self.stages, self.read = [], [], set()
        self.sizes, self.parameters, self.declarations = [], {}, []
        if with_sizes:
            self.declare_variables()

    def declare_variables(self):
        for name in "nmq"[: self.rng.choice((1, 1, 2, 2, 3))]:
            self.sizes.append(Open(self.rng.choice(LONG_SIZES if self.large else LARGEST_SIZES), name))
            self.declarations.append(f"{name} = te.{self.rng.choice(('var', 'size_var'))}({name!r})")
        for name, dtype in {"shift": dt.INT32, "scale": self.rng.choice((dt.FLOAT32, dt.FLOAT64))}.items():
            if self.chance(0.25):
                self.parameters[name] = dtype
                self.declarations.append(f"{name} = te.var({name!r}, {dtype!r})")
        exec("\n".join(self.declarations), self.scope)

    def run(self, line):
        exec(line, self.scope)
        self.lines.append(line)

    def chance(self, probability):
        return self.rng.random() < probability

    def shape(self, extents):
        return repr(tuple(extents))

    def extent(self, room):
        if self.sizes and self.chance(0.6) and (extent := self.open_extent()) <= room:
            return extent
        extents = EXTENTS[4:] + LONG_EXTENTS if self.large and room > 2 else EXTENTS
        return 0 if self.chance(0.004) else self.rng.choice([extent for extent in extents if extent <= max(room, 1)])

    def open_extent(self):
        n, m = self.rng.choice(self.sizes), self.rng.choice(self.sizes)
        return n if self.chance(0.8) else self.rng.choice((n + 1, n * 2 + 1, n * 4, n + m, n * m, (n + 1) // 2, n - 1))

    def place(self, n):
        """One subscript for an extent. A number refuses the calls in which an open extent does not reach it."""
        return self.rng.choice((0, n - 1, n // 2, self.rng.randrange(n))) if is_open(n) else self.rng.randrange(n)

    def fitting(self, indices, n):
        """The indices that stay below `n`: in every call, or now and then only in some."""
        fits = operator.le if self.sizes and self.chance(0.1) else always_fits
        return [index.name for index in indices if fits(index.extent, n)]

    def dtype(self):
        return self.usual_dtype if self.plain or self.chance(0.6) else self.rng.choice(dt.STORABLE)

    def placeholder(self, shape, dtype=None, prefix="in"):
        known = Known(f"{prefix}{len(self.inputs)}", tuple(shape), dtype or self.dtype(), 4)
        self.run(f"{known.name} = te.placeholder({self.shape(shape)}, {known.dtype!r}, {known.name!r})")
        self.inputs.append(known)
        return known

    def padded(self, position, n, guards):
        guards += [f"{position} >= 0", f"{position} < {n}"]
        return position

    def guarded(self, value, guards, dtype):
        if not guards:
            return value
        other = self.number(dtype).text
        if self.chance(0.8):
            return Value(f"te.if_then_else(te.all({', '.join(guards)}), {value.text}, {other})", value.bound)
        outside = ", ".join(f"~te.all({guard})" for guard in guards)
        return Value(f"te.if_then_else(te.any({outside}), {other}, {value.text})", value.bound)

    def load(self, known, subscripts, dtype):
        self.read.add(known.name)
        return self.convert(Value(f"{known.name}({', '.join(subscripts)})", known.bound), known.dtype, dtype)

    def convert(self, value, source, dtype):
        if source == dtype:
            return value
        bound = value.bound if source.is_float else 1 if source == "bool" else math.inf
        return Value(f"te.cast({value.text}, {dtype!r})", bound)

    def small(self, value, dtype):
        if value.bound <= SMALL or not dtype.is_float:
            return value
        return Value(f"te.fmod({value.text}, 7)" if self.chance(0.5) else f"te.max(te.min({value.text}, 9), -9)", 9)

    def number(self, dtype):
        return Value(f"te.const({self.rng.choice((0, 1, 2, 3) if dtype != 'bool' else (0, 1))}, {dtype!r})", 3)

    def operand(self, indices, dtype):
        """A read of a new input or of any tensor so far, an index, or a number."""
        if self.parameters and self.chance(0.25):
            name = self.rng.choice(list(self.parameters))
            own = self.parameters[name]  # Left as it is, an integer would be an index of 64 bits.
            return self.convert(Value(name if own.is_float else f"te.cast({name}, {own!r})", 4), own, dtype)
        roll = self.rng.random()
        earlier = [known for known in self.stages + self.inputs if all(known.shape)]
        if roll < 0.45 and len(self.inputs) < 6:
            used = [index for index in indices if self.chance(0.7)]
            used = self.rng.sample(used, len(used)) if self.chance(0.5) else used[::-1]
            return self.load(self.placeholder([index.extent for index in used]), [index.name for index in used], dtype)
        if roll < 0.85 and earlier:
            known, guards = earlier[0] if self.chance(0.2) else self.rng.choice(earlier), []
            subscripts = [self.subscript(n, indices, guards) for n in known.shape]
            return self.guarded(self.load(known, subscripts, dtype), guards, dtype)
        if roll < 0.93 and indices:
            return Value(f"te.cast({self.index(indices)}, {dtype!r})", math.inf)
        return self.number(dtype)

    def index(self, indices):
        a, b = self.rng.choice(indices).name, self.rng.choice(indices).name
        if self.sizes and self.chance(0.3):
            size = self.rng.choice(self.sizes)
            s = "shift" if "shift" in self.parameters and self.chance(0.6) else size
            forms = (f"{a} + {s}", f"{s} - 1 - {a}", f"{a} * {s} + {b}", f"te.min({a}, {s})", f"{a} + {s} // 2")
            return f"({self.rng.choice((*forms, f'{a} // {size + 1}', f'{a} % {size + 1}'))})"
        n = self.rng.choice((2, 3, 4, 7))
        forms = (f"{a} + 1", f"{a} - 1", f"{a} + {b}", f"{a} - {b}", f"{a} * {n} + {b}", f"{a} // {n}", f"{a} % {n}")
        rare = (
            f"{a} * {b}",
            f"({a} - {n}) // 2",
            f"{n} - {a}",
            f"{a} ^ {b}",
            f"{a} % ({b} + 1)",
            f"te.div({a} - 3, 2)",
        )
        return f"({self.rng.choice(rare if self.chance(0.2) else forms)})"

    def subscript(self, n, indices, guards):
        exact = [index.name for index in indices if are_same(index.extent, n)]
        fitting = exact or self.fitting(indices, n)
        if fitting and self.chance(0.75):
            return self.rng.choice(fitting)
        if not indices:
            return str(self.place(n))
        position, roll = self.index(indices), self.rng.random()
        if roll < 0.4:
            return self.padded(position, n, guards)
        return f"{position} % {n}" if roll < 0.7 else f"te.max(te.min({position}, {n - 1}), 0)"

    def condition(self, indices, dtype):
        compare = self.rng.choice(("<", "<=", ">", ">=", "==", "!="))
        if indices and self.chance(0.6):
            text = f"({self.index(indices)} {compare} {self.rng.randrange(6)})"
        else:
            text = f"({self.operand(indices, dtype).text} {compare} {self.number(dtype).text})"
        text = f"te.all({text})"
        return f"({text} {self.rng.choice('&|^')} {self.condition(indices, dtype)})" if self.chance(0.2) else text

    def formula(self, value, indices, dtype):
        for _ in range(self.rng.choice((0, 1, 1) if self.plain else (0, 1, 1, 2, 3))):
            value = self.operation(self.small(value, dtype), indices, dtype)
        return Value(f"te.cast({value.text}, {dtype!r})", value.bound)

    def mixed(self, a, indices, dtype):
        """An operation on `a` and a value of any other type, or a comparison with a number at the edge of a type."""
        other = self.rng.choice(dt.STORABLE)
        b = self.operand(indices, other).text
        if self.chance(0.4):
            edge = self.rng.choice((1, -1)) * 2 ** self.rng.choice((0, 7, 8, 16, 31, 32, 63, 64)) - self.rng.randrange(
                2
            )
            compared = f"{a.text} {self.rng.choice(('<', '>=', '==', '!='))} {edge if self.chance(0.4) else b}"
            return Value(f"te.cast({compared}, {dtype!r})", 1)
        sides = [a.text, b]
        if dt.promote(dtype, other).is_float:  # Floats must stay small, or fusing a product would show.
            sides = [f"te.max(te.min({side}, 9), -9)" for side in sides]
        form = self.rng.choice(("{} + {}", "{} - {}", "{} * {}", "te.max({}, {})", "te.min({}, {})"))
        return Value(f"te.cast({form.format(*self.rng.sample(sides, 2))}, {dtype!r})", 81)

    def operation(self, a, indices, dtype):
        kinds = ["{} + {}", "{} * {}", "{} - {}", "te.max({}, {})", "te.min({}, {})"]
        if not self.plain:
            kinds += ["select", "-{}", "te.abs({})", "cast", "mixed", "mixed"]
            if dtype.is_float:
                kinds += ["function", "rounding", "te.fmod({}, {})", "te.if_then_else(te.isnan({0}), {1}, {0})"]
            else:
                kinds += ["{} // {}", "{} % {}", "te.div({}, {})", "te.truncmod({}, {})", "te.popcount({})", "~{}"]
                kinds += ["{} & {}", "{} | {}", "{} ^ {}", "{} << {}", "{} >> {}"]
        match kind := self.rng.choice(kinds):
            case "cast":
                other = self.rng.choice(dt.STORABLE)
                return self.convert(self.convert(a, dtype, other), other, dtype)
            case "mixed":
                return self.mixed(a, indices, dtype)
            case "function":
                argument = f"te.cast(te.max(te.min({a.text}, 3), -3), 'float32')"
                return Value(f"te.cast(te.floor(te.{self.rng.choice(ROUNDED)}({argument}) * 3 + 0.37), {dtype!r})")
            case "rounding":
                return Value(f"te.{self.rng.choice(('floor', 'ceil', 'trunc', 'round', 'nearbyint'))}({a.text} / 4)")
            case "select":
                kind = f"te.if_then_else({self.condition(indices, dtype)}, {{}}, {{}})"
        b = self.small(self.operand(indices, dtype), dtype) if kind.count("{") > 1 else a
        bound = max(a.bound, 1) * max(b.bound, 1) if kind == "{} * {}" else a.bound + b.bound
        return Value(f"({kind.format(a.text, b.text)})", bound)
