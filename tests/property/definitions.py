"""Random definitions, written as Python source so that a failure can be run as it is printed.

Floats hold only small whole numbers, NaN and infinities. Every order of summation then gives the same result,
and a kernel must match the reference exactly.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from property.extents import Open, is_open
from property.formulas import SMALL, FormulaWriter, Index, Known, Value

from tilewright import te
from tilewright.caching import cached_property
from tilewright.errors import DefinitionError
from tilewright.ir import dtype as dt

EXACT = 2**24  # float32 holds every whole number up to this.

REDUCERS = {
    "subtract": "te.comm_reducer(lambda a, b: a - b, lambda t: te.const(0, t))",
    "horner": "te.comm_reducer(lambda a, b: a * 3 + b, lambda t: te.const(1, t))",
    "xor": "te.comm_reducer(lambda a, b: a ^ b, lambda t: te.const(0, t))",
    "extent": "te.comm_reducer(lambda a, b: (te.min(a[0], b[0]), a[1] + b[1]), lambda s, t: (te.const(50, s), 0))",
    "swap": "te.comm_reducer(lambda a, b: (a[1] + b[0], a[0] * 2 + b[1]), lambda s, t: (1, 2))",
    "argmax": "te.comm_reducer(lambda a, b: (te.max(a[0], b[0]), te.if_then_else((a[0] > b[0]) | ((a[0] == b[0]) "
    "& (a[1] < b[1])), a[1], b[1])), lambda s, t: (te.min_value(s), te.max_value(t)), commutative=True)",
}


@dataclass
class Definition:
    declarations: str  # Of the open sizes and the parameters.
    body: str  # Defines `tensors`, which takes no numbers.
    passed: list  # The names of the variables that a call passes, before its arrays.
    largest: dict  # The greatest value of each size, by name. Up to there, sums are exact.
    tolerance: float = 0.0  # Where they are not: the error allowed, as a share of the largest result.

    @cached_property
    def scope(self):
        return self._run(self.declarations)

    @property
    def tensors(self):
        return [self.scope[name] for name in self.passed] + self.scope["tensors"]

    def at(self, values):
        """The tensors that the same source makes from numbers, so that no code for open sizes has a hand in them."""
        lines = [
            f"{name} = {value}" if name in self.largest else f"{name} = te.const({value}, {self.scope[name].dtype!r})"
            for name, value in values.items()
        ]
        return self._run("\n".join(lines))["tensors"]

    def _run(self, declarations):
        exec(f"{declarations}\n{self.body}", scope := {"te": te})
        return scope


def random_definition(rng, with_sizes=False):
    writer, wanted = _Writer(rng, with_sizes), rng.choice((1, 1, 2, 2, 2, 3, 3, 4, 5))
    while len(writer.stages) < wanted:
        writer.add_stage()
    return writer.finish()


def random_inputs(seed, tensors):
    """An array for each placeholder. Those named `rows...` ascend; indices may lie out of range."""
    generator, arrays = np.random.default_rng(seed), []
    for tensor in (tensor for tensor in tensors if isinstance(tensor.op, te.PlaceholderOp)):
        values = generator.integers(max(tensor.dtype.limits[0], -3), 5, tensor.shape)
        if tensor.name.startswith("rows"):
            values = np.cumsum(generator.integers(0, 4, tensor.shape))
        elif tensor.name.startswith("picks"):
            values = generator.integers(*((-1, 12) if generator.random() < 0.7 else (0, 2)), tensor.shape)
        elif tensor.name.startswith(("real", "weight", "seen")):
            values = _values_of_a_network(generator, tensor)
        array = np.array(values % 2 if tensor.dtype == "bool" else values).astype(tensor.dtype.numpy)
        if array.size and tensor.dtype != "bool" and generator.random() < 0.12:
            extremes = (np.nan, np.inf, -np.inf) if tensor.dtype.is_float else tensor.dtype.limits
            for extreme in extremes if tensor.name.startswith(("in", "picks")) else ():
                array.flat[generator.integers(array.size)] = extreme
        arrays.append(array)
    return arrays


def _values_of_a_network(generator, tensor):
    if tensor.name.startswith("seen"):  # A mask hides scattered keys, or a run of them at either end, or all.
        keys, edges = tensor.shape[-1], generator.random((2, *tensor.shape[:-1], 1)) * 2.2 - 1
        run = (np.arange(keys) >= edges[0] * keys) & (np.arange(keys)[::-1] >= edges[1] * keys)
        return run if generator.random() < 0.7 else generator.random(tensor.shape) < 0.7
    values = generator.normal(size=tensor.shape)
    if tensor.name.startswith("weight"):
        return values / math.sqrt(math.prod(tensor.shape[1:]))
    if values.size and generator.random() < 0.1:
        values.flat[generator.integers(values.size)] = np.nan
    return values


@dataclass
class Space:
    """The loops of the stage being written."""

    spatial: list = field(default_factory=list)
    reduced: list = field(default_factory=list)
    ranges: list = field(default_factory=list)  # Assignments of the reduction axes.

    @property
    def indices(self):
        return self.spatial + self.reduced

    @property
    def points(self):
        return math.prod(max(index.extent, 1) for index in self.indices)

    def axis(self, extent):
        self.spatial.append(Index(f"i{len(self.spatial)}", extent))
        return self.spatial[-1].name

    def reduce_axis(self, begin, end, highest):
        name = f"k{len(self.reduced)}"
        self.reduced.append(Index(name, highest))
        self.ranges.append(f"{name} = te.reduce_axis(({begin}, {end}), {name!r})")
        return name


class _Writer(FormulaWriter):
    def finish(self):
        outputs = [s for s in self.stages if s.name not in self.read or self.chance(0.06)]
        self.run(f"tensors = [{', '.join(known.name for known in self.inputs + outputs)}]")
        extents = {repr(extent) for known in self.inputs for extent in known.shape}
        given = [n for n in self.sizes if extents & set(map(repr, (n, n + 1, n * 2 + 1, n * 4))) and self.chance(0.9)]
        passed = [size.text for size in self.sizes if size.text not in map(repr, given)] + list(self.parameters)
        largest = {size.text: int(size) for size in self.sizes}
        return Definition("\n".join(self.declarations), "\n".join(self.lines), passed, largest)

    def source(self):
        if self.stages and self.chance(0.9):
            return self.stages[-1] if self.chance(0.75) else self.rng.choice(self.stages)
        shape = []
        for _ in range(self.rng.choice((0, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 4))):
            shape.append(self.extent(self.max_points // (20 if self.large else 4) // max(math.prod(shape), 1)))
        return self.placeholder(self.rng.sample(shape, len(shape)))

    def add_stage(self):
        lines, inputs, read = len(self.lines), len(self.inputs), set(self.read)
        try:
            self.rng.choices((self.compute, self.scan, self.update, self.concatenate), (85, 6, 6, 3))[0]()
        except DefinitionError:
            del self.lines[lines:], self.inputs[inputs:]
            self.read = read

    def compute(self):
        source, space = self.source(), Space()
        subscripts, guards = self.traverse(source, space, reduces=self.chance(0.55))
        if space.reduced and self.chance(0.6) or self.chance(0.1):
            space.axis(self.extent(self.max_points // space.points))
        if space.points > self.max_points:
            raise DefinitionError("too many points")
        dtype = self.dtype()
        first = self.guarded(self.load(source, subscripts, dtype), guards, dtype)
        if space.reduced:
            body, bound, count = self.reduction(first, space, dtype)
        else:
            count = 2 if self.chance(0.06) else 1
            values = [self.formula(first, space.indices, dtype) for _ in range(count)]
            body, bound = ", ".join(value.text for value in values), max(value.bound for value in values)
        axes = self.rng.sample(space.spatial, len(space.spatial)) if self.chance(0.3) else space.spatial
        self.define(axes, space.ranges, body, bound, count)

    def define(self, axes, ranges, body, bound, count=1):
        name, shape = f"t{len(self.stages)}", tuple(axis.extent for axis in axes)
        names = [name] if count == 1 else [f"{name}_{n}" for n in range(count)]
        header = f"def formula({', '.join(axis.name for axis in axes)}):"
        self.run("\n    ".join([header, *ranges, f"return {body}"]))
        self.run(f"{', '.join(names)} = te.compute({self.shape(shape)}, formula, {name!r})")
        self.stages += [Known(each, shape, self.scope[each].dtype, bound) for each in names]

    def traverse(self, source, space, reduces):
        """Subscripts that walk over `source`, and the conditions under which they are in range."""
        size = math.prod(source.shape)
        if len(source.shape) > 1 and size and self.chance(0.08):
            if is_open(*source.shape):
                inner, *others = self.rng.sample(source.shape, len(source.shape))
                count = math.prod(others)
            else:
                inner = self.rng.choice([n for n in range(1, size + 1) if size % n == 0])
                count = size // inner
            outer = space.reduce_axis(0, count, count) if reduces else space.axis(count)
            flat = f"({outer} * {inner} + {space.axis(inner)})"
            return [f"{flat} // {math.prod(source.shape[d + 1 :])} % {n}" for d, n in enumerate(source.shape)], []
        folded = self.rng.randrange(len(source.shape)) if reduces and source.shape else None
        subscripts, guards = [], []
        for dimension, n in enumerate(source.shape):
            fold = dimension == folded or (reduces and self.chance(0.25))
            subscripts.append(self.fold(n, space, guards) if fold else self.walk(n, space, guards))
        return subscripts, guards

    def walk(self, n, space, guards):
        step, pad = self.rng.choice((2, 2, 3, 5)), self.rng.choice((1, 1, 2))
        kinds = ("reverse", "stride", "pad", "pad", "repeat", "unflatten", "fixed", "gather", "slice", "roll")
        match self.rng.choice(kinds) if n and self.chance(0.15 if self.plain else 0.35) else "same":
            case "reverse":
                return f"{n} - 1 - {space.axis((n + step - 1) // step)} * {self.rng.choice((1, step))}"
            case "stride":
                return f"{space.axis((n + step - 1) // step)} * {step}"
            case "pad":
                return self.padded(f"{space.axis(n + 2 * pad)} - {pad}", n, guards)
            case "repeat":
                return f"{space.axis(n * step)} // {step}"
            case "unflatten" if n >= step:
                return f"{space.axis(n // step)} * {step} + {space.axis(step)}"
            case "fixed":
                return str(self.place(n))
            case "gather":
                picks = self.placeholder([self.extent(12)], self.rng.choice((dt.INT32, dt.INT64, dt.UINT8)), "picks")
                pick = f"{picks.name}[{space.axis(picks.shape[0])}]"
                return self.padded(pick, n, guards) if self.chance(0.4) else pick
            case "slice" if n > pad:
                return f"{space.axis(self.clipped(n - pad))} + {pad}"
            case "roll":
                return f"({space.axis(n)} + {step}) % {n}"
        return space.axis(n)

    def clipped(self, extent):
        """Half of the open extents that could be negative are kept from it."""
        return Open(extent, f"te.max({extent}, 0)") if is_open(extent) and self.chance(0.5) else extent

    def fold(self, n, space, guards):
        taps, step, dilation = self.rng.choice((2, 3, 3)), self.rng.choice((1, 1, 2)), self.rng.choice((1, 1, 2))
        reach = (taps - 1) * dilation
        kinds = ("window", "window", "padded window", "padded window", "part", "triangle", "triangle", "rows", "back")
        match self.rng.choice(kinds) if n and self.chance(0.45) else "all":
            case "window" if n > reach:
                outer = space.axis(self.clipped((n - reach - 1) // step + 1))
                return f"{outer} * {step} + {space.reduce_axis(0, taps, taps)} * {dilation}"
            case "padded window":
                outer = space.axis((n - 1) // step + 1)
                position = f"{outer} * {step} + {space.reduce_axis(0, taps, taps)} * {dilation} - {reach // 2}"
                return self.padded(position, n, guards)
            case "part" if is_open(n):
                return space.reduce_axis(*self.rng.choice(((n // 3, n), (0, n - n // 4), (1, n), (n // 2, n - 1))), n)
            case "part":
                begin = self.rng.randrange(n)
                return space.reduce_axis(begin, self.rng.randint(begin, n), n)
            case "triangle":
                fitting = self.fitting(space.indices, n)
                edge = self.rng.choice(fitting) if fitting else space.axis(n)
                limits = ((0, edge), (0, f"{edge} + 1"), (edge, n), (edge, f"te.min({edge} + 3, {n})"))
                return space.reduce_axis(*self.rng.choice(limits), n)
            case "rows":
                count = self.extent(9)
                rows, row = self.placeholder([count + 1], dt.INT32, "rows").name, space.axis(count)
                entry = space.reduce_axis(f"{rows}[{row}]", f"{rows}[{row} + 1]", 3)
                space.reduced[-1] = Index(f"({entry} % 3)", 3)
                return (
                    entry
                    if self.chance(0.5)
                    else f"{self.placeholder([3 * count + 3], dt.INT32, 'picks').name}[{entry}]"
                )
            case "back":
                return f"{n} - 1 - {space.reduce_axis(0, n, n)}"
        return space.reduce_axis(0, n, n)

    def reduction(self, first, space, dtype):
        """The body, its bound, and the number of its results."""
        indices, first = space.indices, self.small(first, dtype)
        if self.chance(0.1 if dtype.is_float else 0.2):
            one_hot = f"te.cast({self.rng.choice(space.reduced).name} == {self.index(indices)}, {dtype!r})"
            term = Value(f"{first.text} * {one_hot}")
        elif self.plain or self.chance(0.5):
            other = self.small(self.operand(indices, dtype), dtype)
            term = Value(f"{first.text} * {other.text}", first.bound * other.bound)
        else:
            term = self.small(self.formula(first, indices, dtype), dtype)
        options = f"axis=[{', '.join(line.split()[0] for line in space.ranges)}]"
        if not self.plain and self.chance(0.25):
            options += f", where={self.condition(indices, dtype)}"
        bound = term.bound * math.prod(index.extent for index in space.reduced) + SMALL
        if bound > EXACT and dtype.is_float:
            raise DefinitionError("the sum could round")
        kinds = ["te.sum", "te.sum", "te.sum", "te.max", "te.min"]
        kind = self.rng.choice(kinds if self.plain or self.chance(0.5) else [*REDUCERS, "te.prod"])
        whole = term.text if "int" in dtype else f"te.cast({term.text}, 'int32')"
        if kind in REDUCERS:
            self.run(f"{kind} = {REDUCERS[kind]}")
        if kind in ("argmax", "swap", "extent"):
            second = f"te.cast({self.rng.choice(space.reduced).name}, {'int64' if kind == 'argmax' else 'int32'!r})"
            return f"{kind}((te.cast({whole}, 'int32'), {second}), {options})", math.inf, 2
        on_floats = kind in ("te.sum", "te.max", "te.min") or (kind == "subtract" and dtype.is_float)
        if kind == "te.sum" and dtype != "bool" and self.chance(0.5):
            options += f", dtype={dtype!r}"
        if not self.plain and self.chance(0.2):
            start = self.small(self.operand(space.spatial, dtype), dtype).text
            start = start if on_floats or whole == term.text else f"te.cast({start}, 'int32')"
            options += f", init={start}"
        return f"{kind}({term.text if on_floats else whole}, {options})", bound, 1

    def update(self):
        base, space, subscripts = self.source(), Space(), []
        for n in base.shape:
            match self.rng.choice(("same", "same", "picked", "part", "halved", "fixed")) if n else "same":
                case "picked":
                    picks = self.placeholder([self.extent(12)], dt.INT32, "picks")
                    subscripts.append(f"{picks.name}[{space.axis(picks.shape[0])}]" + f" % {n}" * self.chance(0.6))
                case "part":
                    subscripts.append(f"{space.axis(n - n // 2)} + {n // 2}")
                case "halved":
                    subscripts.append(f"{space.axis(n)} // 2")
                case "fixed":
                    subscripts.append(str(self.place(n)))
                case _:
                    subscripts.append(space.axis(n))
        if space.points > self.max_points or base.bound > SMALL and base.dtype.is_float:
            raise DefinitionError("too many points, or a sum that could round")
        value = self.small(self.operand(space.spatial, base.dtype), base.dtype).text
        combine = self.rng.choice((None, None, "min", "max", *["add"] * (base.dtype != "bool")))
        name, shape = f"t{len(self.stages)}", self.shape(axis.extent for axis in space.spatial)
        formula = f"lambda {', '.join(axis.name for axis in space.spatial)}: ([{', '.join(subscripts)}], {value})"
        self.run(f"{name} = te.update({base.name}, {shape}, {formula}, {combine!r}, {name!r})")
        self.read.add(base.name)
        self.stages.append(Known(name, base.shape, base.dtype, SMALL * (space.points + 1)))

    def concatenate(self):
        first, name = self.source(), f"t{len(self.stages)}"
        if not first.shape or 7 * math.prod(first.shape) > self.max_points:
            raise DefinitionError("nothing to join along")
        axis = self.rng.randrange(len(first.shape))
        other = self.placeholder([*first.shape[:axis], self.extent(3), *first.shape[axis + 1 :]], first.dtype)
        parts = [first, other, *self.rng.choices((first, other), k=self.rng.randint(1, 5))]
        self.run("from tilewright import ops")
        self.run(f"{name} = ops.concatenate([{', '.join(part.name for part in parts)}], {axis}, name={name!r})")
        self.read.add(first.name)
        shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
        self.stages.append(Known(name, shape, first.dtype, max(first.bound, other.bound)))

    def scan(self):
        source = self.source()
        if not source.shape or source.shape[0] < 2 or math.prod(source.shape) > 200:
            raise DefinitionError("no rows to scan")
        name, dtype = f"scan{len(self.stages)}", self.rng.choice((dt.INT32, dt.INT64, dt.UINT8, dt.FLOAT32))
        axes = [Index(f"i{n}", extent) for n, extent in enumerate(source.shape)]
        first, names = self.rng.choice((1, 1, 2)), [axis.name for axis in axes]
        shape, listed = self.shape(source.shape), ", ".join(names)
        parts = [f"{name}_{n}" for n in range(self.rng.choice((1, 1, 2)))]
        for part in parts:
            self.run(f"{part}_state = te.placeholder({shape}, {dtype!r}, '{part}_state')")
        updates = []
        for part in parts:
            start = self.small(self.load(source, names, dtype), dtype).text
            self.run(f"{part}_init = te.compute({self.shape((first, *source.shape[1:]))}, lambda {listed}: {start})")
            carried = self.carried(f"{self.rng.choice(parts)}_state", axes, first, dtype)
            self.run(f"{part}_carried = te.compute({shape}, lambda {listed}: {carried}, '{part}_carried')")
            update = self.small(Value(f"({part}_carried({listed}) + {start})", math.inf), dtype).text
            updates.append(start if self.chance(0.05) else update)
        if len(parts) > 1 and self.chance(0.5):
            self.run(f"{name}_0_update, {name}_1_update = te.compute({shape}, lambda {listed}: ({', '.join(updates)}))")
        else:
            for n, update in enumerate(updates):
                update = f"te.max({update}, {name}_0_update({listed}))" if n and self.chance(0.5) else update
                self.run(f"{name}_{n}_update = te.compute({shape}, lambda {listed}: {update}, '{name}_{n}_update')")
        lists = (f"[{', '.join(f'{part}_{role}' for part in parts)}]" for role in ("init", "update", "state"))
        self.run(f"{', '.join(parts)} = te.scan({', '.join(lists)}, name={name!r})")
        self.stages += [Known(part, source.shape, dtype, SMALL) for part in parts]

    def carried(self, state, axes, first, dtype):
        """What a row of a scan takes from earlier ones."""
        earlier, names = f"i0 - {self.rng.randint(1, first)}", [axis.name for axis in axes]
        if self.chance(0.15):
            self.run("def back(i0): return te.reduce_axis((0, i0), 'k')")
            return f"te.max({state}({', '.join(['k := back(i0)', *names[1:]])}), k)"
        if len(axes) == 1 or self.chance(0.6):
            return f"{state}({', '.join([earlier, *(f'{axis.extent - 1} - {axis.name}' for axis in axes[1:])])}) * 2"
        self.run(f"k = te.reduce_axis((0, {axes[-1].extent}), 'k')")
        term = f"{state}({', '.join([earlier, *names[1:-1], 'k'])}) * te.cast(k + {names[-1]}, {dtype!r})"
        return f"te.sum({term}, k, dtype={dtype!r})"
