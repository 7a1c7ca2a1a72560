"""Random chains of image stages, and schedules in which their windows slide. All results are small whole numbers."""

from property.definitions import Definition

from tilewright import te
from tilewright.search import Choices

SIDES = (19, 26, 33, 41, 64)


def random_chain(rng, with_sizes):
    largest = {name: rng.choice(SIDES) for name in rng.sample("hw", rng.randint(1, 2) * with_sizes)}
    shape = ["2"] * (rng.random() < 0.25) + [name if name in largest else str(rng.choice(SIDES)) for name in "hw"]
    planes = "c, " * (len(shape) - 2)
    lines = [f"t0 = te.placeholder(({', '.join(shape)}), name='in')"]
    for number in range(1, rng.randint(3, 6)):
        source = f"t{number - 1}"
        (height, rows), (width, columns) = (_way(rng, x, f"{source}.shape[{n}]") for x, n in (("y", -2), ("x", -1)))
        taps = [(rng.choice(rows), rng.choice(columns)) for _ in range(rng.randint(1, 3))]
        reads = [_read(source, planes, *tap) for tap in taps]
        if number > 1 and rng.random() < 0.3:  # It also reads an earlier stage, as a sharpening does.
            other = f"t{rng.randrange(number - 1)}"
            y, x = (f"te.min({x} + {rng.randrange(4)}, {other}.shape[{n}] - 1)" for x, n in (("y", -2), ("x", -1)))
            reads.append(f"{other}[{planes}{y}, {x}]")
        formula = " + ".join(reads)
        if "r" in formula.replace("if_then_else", ""):
            lines.append("r = te.reduce_axis((0, 3), 'r')")
            formula = f"te.max({formula}, axis=r)"
        sides = f"{'2, ' * bool(planes)}{height}, {width}"
        lines.append(f"t{number} = te.compute(({sides}), lambda {planes}y, x: {formula})")
    lines.append(f"tensors = [t0, t{number}]")
    return Definition("\n".join(f"{name} = te.var({name!r})" for name in largest), "\n".join(lines), [], largest)


def _way(rng, x, size):
    """A stage's length along one dimension, and some (subscript, condition) to read with."""
    shifts = range(-(reach := rng.randint(1, 2)), reach + 1)
    ways = (
        (size, [(x, None)]),
        (f"{size} - {2 * reach}", [(f"{x} + {n + reach}", None) for n in shifts]),
        (f"{size} - 2", [(f"{x} + r", None)]),
        (size, [(f"te.min(te.max({x} + {n}, 0), {size} - 1)", None) for n in shifts]),
        (size, [(f"te.max(te.min({x} + r - {reach}, {size} - 1), 0)", None)]),
        (size, [(f"{x} + {n}", f"({x} + {n} >= 0) & ({x} + {n} < {size})") for n in shifts]),
        (f"({size} - 1) // 2", [(f"2 * {x} + {n}", None) for n in range(3)]),
        (f"2 * {size} - 2", [(f"({x} + {n}) // 2", None) for n in range(3)]),
        (f"{size} - 1", [(f"{size} - 1 - {x} - {n}", None) for n in range(2)]),
    )
    return rng.choices(ways, (4, 6, 2, 3, 1, 2, 1, 1, 1))[0]


def _read(source, planes, row, column):
    value, conditions = f"{source}[{planes}{row[0]}, {column[0]}]", [each for _, each in (row, column) if each]
    return f"te.if_then_else({' & '.join(conditions)}, {value}, 0.0)" if conditions else value


def sliding_schedule(rng, tensors):
    """Bands of steps of rows, perhaps in strips. Most producers slide along the steps, and some run further in."""
    schedule = te.create_schedule(tensors)
    *producers, root = (stage for stage in schedule.stages if not isinstance(stage.op, te.PlaceholderOp))
    *planes, y, x = root.op.axis
    y, x = (x, y) if rng.random() < 0.15 else (y, x)
    steps, rows = root.split(y, rng.choice((1, 2, 3, 4, 8)))
    bands, steps = root.split(steps, rng.choice((2, 3, 5, 64)))
    strips, x = root.split(x, rng.choice((8, 16, 20, 256)))
    root.reorder(*planes, bands, strips, steps, rows, x)
    if rng.random() < 0.5:
        root.parallel(root.fuse(*planes, bands, strips))
    if rng.random() < 0.3:
        root.prefetch(rng.choice((tensors[0], root.tensor)), steps, rng.randint(1, 2))
    for stage in (root, *reversed(producers)):
        if stage is not root and not stage.op.reducer and rng.random() < 0.15:
            stage.compute_inline()
            continue
        if stage is not root:
            stage.compute_at(root, steps)
            rows, x = stage.op.axis[-2:]
            if rng.random() < 0.85:
                stage.slide()
            if rng.random() < 0.2:
                stage.storage_align(rows, 8, 0)
        if rng.random() < 0.4:
            rows = stage.split(rows, rng.choice((2, 4)))[1]
            stage.reorder(x, rows)
            stage.unroll(rows)
        if rng.random() < 0.7:
            stage.vectorize(x)
    return schedule


class Eager(Choices):
    """Random, except that stages share their blocks and slide wherever they may."""

    def pick(self, name, options, default=None):
        return (
            True if name.endswith(("slide", "in_block")) and True in options else super().pick(name, options, default)
        )
