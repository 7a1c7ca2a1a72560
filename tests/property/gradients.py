"""Gradients of random formulas in float64, against finite differences."""

from random import Random

import numpy as np

import tilewright as tw
from tilewright import ops, te

STEP, TOLERANCE = 1e-6, 1e-5
OF_ONE = (
    *("te.tanh({})", "te.sigmoid({})", "te.sin({})", "te.cos({})", "te.erf({})", "te.atan({})", "te.asinh({})"),
    *("te.exp(te.sin({}))", "te.expm1(te.cos({}))", "te.log(2 + te.sin({}))", "te.log1p(abs({}))", "-{}", "abs({})"),
    *("te.log2(2 + te.sin({}))", "te.log10(2 + te.cos({}))", "te.sqrt(1 + {0} * {0})", "te.tan(te.tanh({}))"),
    *("te.sinh(te.sin({}))", "te.cosh(te.sin({}))", "te.asin(te.sin({}) / 2)", "te.acos(te.sin({}) / 2)"),
    *("te.acosh(3 + te.sin({}))", "te.atanh(te.sin({}) / 2)", "te.tanh({}) ** 3", "te.rsqrt(2 + te.sin({}))"),
    *("te.if_then_else({0} > 0.1, te.sqrt({0}), 0.5)", "te.if_then_else({0} < -0.1, te.log(-{0}), {0})"),
)
OF_TWO = (
    *(
        "({} + {})",
        "({} - {})",
        "({} * {})",
        "({} * {})",
        "({} / (2 + te.sin({})))",
        "te.max({}, {})",
        "te.min({}, {})",
    ),
    *("te.atan2({}, 2 + te.cos({}))", "te.power(2 + te.sin({}), te.cos({}))", "te.if_then_else({0} > 0.2, {0}, {1})"),
)


class Writer:
    """Writes source. `shapes` has the numbers that each tensor's sizes have in the call."""

    def __init__(self, rng):
        self.rng, self.lines, self.shapes, self.inputs = rng, [], {}, []
        for _ in range(rng.randint(1, 2)):
            self.placeholder(f"x{len(self.inputs)}", "float64", [rng.randint(2, 9) for _ in range(rng.randint(1, 3))])
        self.placeholder("picks", "int32", [12])
        self.placeholder("rows", "int32", [12])

    def placeholder(self, name, dtype, shape):
        self.inputs.append(name)
        self.shapes[name] = shape
        sizes = [f"te.var('n{n}')" if dtype == "float64" and self.rng.random() < 0.2 else n for n in shape]
        self.lines.append(f"{name} = te.placeholder(({', '.join(map(str, sizes))},), {dtype!r}, {name!r})")

    def source(self):
        return self.rng.choice([name for name in self.shapes if name[0] in "xt"][-3:])

    def subscript(self, loops, size):
        """And a condition for it to be in range."""
        rng, (i, j, k) = self.rng, self.rng.choices(loops, k=3)
        a, b, c = rng.choice((1, 1, 2, 3, -1)), rng.choice((1, 1, 2, 3, -1, -2)), rng.randint(-2, 3)
        forms = (
            *[i] * 6,
            *[f"{a} * {i} + {b} * {j} + {c}"] * 3,
            f"{a} * {i} + {c}",
            f"4 * {i} + 2 * {j} + {k}",
            f"({i} + {c}) // {abs(b)}",
            f"({a} * {i} + {j}) % {abs(b) + 1}",
            f"({i} * 3 + {j}) // 2 + {k}",
            f"te.min(te.max({i} + {c}, 0), {size} - 1)",
            f"{size} - 1 - {i}",
            f"{i} * {j}",
            f"picks[{i} % 12]",
            "te.const(1) + 0",
        )
        at = f"({rng.choice(forms)})"
        return at, f"({at} >= 0) & ({at} < {size})"

    def read(self, loops):
        name = self.source()
        places = [self.subscript(loops, f"{name}.shape[{n}]") for n in range(len(self.shapes[name]))]
        subscripts, conditions = zip(*places, strict=True)
        return f"te.if_then_else({' & '.join(conditions)}, {name}[{', '.join(subscripts)}], {self.rng.random():.2f})"

    def value(self, loops, depth):
        if depth == 0 or self.rng.random() < 0.25:
            return self.read(loops)
        if self.rng.random() < 0.4:
            return self.rng.choice(OF_ONE).format(self.value(loops, depth - 1))
        return self.rng.choice(OF_TWO).format(self.value(loops, depth - 1), self.value(loops, depth - 1))

    def stage(self):
        rng, name = self.rng, f"t{len(self.shapes)}"
        source, kind = self.source(), rng.choices(("formula", "update", "operator"), (7, 1, 2))[0]
        shape = self.shapes[source] if kind != "formula" else [rng.randint(1, 6) for _ in range(rng.randint(1, 3))]
        loops = list("ijk"[: len(shape)])
        if kind == "operator":
            forms = ("ops.softmax({})", "ops.log_softmax({})", "ops.layer_norm({})", "ops.gelu({})", "ops.flip({}, 0)")
            shuffled = "ops.reshape(ops.transpose({0}), {0}.shape)"
            halves = "ops.strided_slice(ops.concatenate([{0}, {0} * {0}], 0), slice(1, None, 2))"
            text = rng.choice((*forms, shuffled, halves)).format(source)
        elif kind == "update":
            place = ", ".join(
                f"picks[{x} + 2] % {source}.shape[{n}]" if rng.random() < 0.6 else "0" for n, x in enumerate(loops)
            )
            combine = rng.choice((None, "add", "min", "max"))
            formula = f"lambda {', '.join(loops)}: (({place},), {self.value(loops, 1)})"
            text = f"te.update({source}, {[3] * len(loops)}, {formula}, {combine!r})"
        else:
            text = f"te.compute({shape}, lambda {', '.join(loops)}: {self.formula(loops)})"
        self.lines.append(f"{name} = {text}")
        self.shapes[name] = shape
        return name

    def formula(self, loops):
        rng = self.rng
        if rng.random() < 0.4:
            return self.value(loops, 2)
        ranges = ["(0, 3)", "(0, 2)", "(1, 5)", "(0, 4)", "(0, i + 1)", "(i, 7)", "(rows[i], rows[i + 1])"]
        chosen = dict(zip("rs", [rng.choice(ranges), rng.choice(ranges[:4])][: rng.randint(1, 2)], strict=False))
        term = self.value([*loops, *chosen], 2) + " + 0 * picks[r]" * ("rows" in chosen["r"])
        reducer = rng.choice(("sum", "sum", "sum", "prod", "min", "max"))
        options = [
            f"axis=[{', '.join(chosen)}]",
            *[f"where=({loops[0]} + {'1' if 'rows' in chosen['r'] else 'r'}) % 3 > 0"] * (rng.random() < 0.2),
        ]
        options += [f"init={self.read(loops)}"] * (reducer in ("min", "max") or rng.random() < 0.2)
        term = f"te.tanh({term})" if reducer == "prod" else term
        axes = ", ".join(f"te.reduce_axis({each})" for each in chosen.values())
        return f"(lambda {', '.join(chosen)}: te.{reducer}({term}, {', '.join(options)}))({axes})"


def check_gradient(seed):
    writer = Writer(rng := Random(seed))
    result = [writer.stage() for _ in range(rng.randint(1, 3))][-1]
    try:
        _check("\n".join(writer.lines), writer, result, seed)
    except Exception as error:
        error.add_note(f"Seed {seed} of the kind 'gradient':\n\n" + "\n".join(writer.lines))
        raise


def _check(source, writer, result, seed):
    exec(source, scope := {"te": te, "ops": ops})
    generator, output = np.random.default_rng(seed), scope[result]
    inputs, floats = [scope[name] for name in writer.inputs], [scope[name] for name in writer.inputs[:-2]]
    points = [generator.normal(size=writer.shapes[name]) for name in writer.inputs[:-2]]
    indices = [generator.integers(0, 8, 12, np.int32), np.sort(generator.integers(0, 12, 12, np.int32))]
    head, weights = te.placeholder(output.shape, "float64"), generator.normal(size=writer.shapes[result])
    backward = [*inputs, head, *te.gradient(output, floats, head)]
    run = tw.build(backward, "default") if seed % 4 == 0 else lambda *arrays: tw.reference(backward, *arrays)
    found = run(*points, *indices, weights)
    for position, gradient in enumerate(found if len(floats) > 1 else [found]):
        direction = generator.normal(size=gradient.shape)

        def loss(step, position=position, direction=direction):
            moved = [point + step * direction if n == position else point for n, point in enumerate(points)]
            return (tw.reference([*inputs, output], *moved, *indices) * weights).sum()

        before, here, after = loss(-STEP), loss(0), loss(STEP)
        kink = abs(after - 2 * here + before) / STEP  # If one lies within the step, either side's slope will do.
        allowed = TOLERANCE * (1 + abs(gradient * direction).sum() + abs(here) * 1e-3) + kink
        np.testing.assert_allclose((gradient * direction).sum(), (after - before) / 2 / STEP, 0, allowed, False)
