"""Random models of branches, loops and sizes from data, against ONNX Runtime.

    PYTHONPATH=tests python -m property.flow FIRST COUNT [TARGET]

Every value is a vector of small whole numbers, so that results are exact and may decide sizes.
"""

import itertools
import sys
from random import Random

import numpy as np
from onnx_models import assert_matches_runtime, floats, ints, model_of, with_dimensions

import tilewright as tw
from tilewright.reference import reference

WEIGHTS = {f"i{n}": ints([n]) for n in range(13)} | {f"f{n}": floats([n]) for n in range(8)}
WEIGHTS |= {"back": ints([-1]), "zero": ints(0), "one": ints(1), "table": floats(np.arange(16).reshape(4, 4) % 3)}

# Each makes {y} from {a} and {b}. {n} is a number from 0 to 4 that follows from {b}, and {c} is a constant.
STEPS = [
    "{t} = Add({a}, f{c}) {y} = Mod<fmod=1>({t}, f7)",
    "{t} = ReduceSum({b}) {u} = Mul({a}, {t}) {y} = Mod<fmod=1>({u}, f5)",
    "{t} = Greater({a}, f{c}) {y} = Compress({a}, {t})",
    "{t} = NonZero({a}) {u} = Reshape({t}, back) {y} = Cast<to=1>({u})",
    "{t} = Concat<axis=0>({a}, {b}) {y} = Slice({t}, i0, i12)",
    "{t} = Concat<axis=0>({a}, f{c}) {u} = Shape({t}) {v} = Min({u}, {n}) {y}, {w} = TopK({t}, {v})",
    "{t} = Neg({n}) {y} = Slice({a}, {t}, i{c})",
    "{t} = Sub(back, {n}) {u} = Concat<axis=0>({a}, f1) {y} = Slice({u}, i12, {t}, i0, back)",
    "{t} = Cast<to=1>({n}) {u} = Squeeze({t}) {v} = Squeeze(f{c}) {w} = Squeeze(f1) {y} = Range({u}, {v}, {w})",
    "{t} = Tile({a}, {n}) {y} = Slice({t}, i1, i12)",
    "{t} = Concat<axis=0>({n}, i1) {u} = Concat<axis=0>({a}, f2) {y} = Pad({u}, {t})",
    "{t} = Concat<axis=0>({a}, f1) {y} = Unique({t})",
    "{t} = Concat<axis=0>({b}, f3) {u} = Shape({t}) {v} = Cast<to=7>({a}) {w} = Mod({v}, {u}) {y} = Gather({t}, {w})",
    "{t} = Concat<axis=0>({a}, f0) {u} = CumSum({t}, zero) {y} = Mod<fmod=1>({u}, f6)",
    "{t} = Unsqueeze({a}, i1) {u} = Gather(table, i1) {v} = MatMul({t}, {u}) {w} = MatMul({v}, table) "
    "{x} = ReduceSum<keepdims=0>({w}, i1) {y} = Mod<fmod=1>({x}, f7)",
    "{t} = Less({a}, f{c}) {u} = Compress({a}, {t}) {v} = Neg({a}) {w} = Compress({v}, {t}) {y} = Sub({u}, {w})",
]
NUMBER = "{t} = ReduceSum({b}) {u} = Cast<to=7>({t}) {y} = Mod({u}, i5)"


class Writer:
    def __init__(self, seed):
        self.random, self.names = Random(seed), (f"v{n}" for n in itertools.count())

    def line(self, text, lines, **given):
        fresh = {key: next(self.names) for key in "tuvwxy"}
        lines.append(text.format(**fresh, **given, c=self.random.randrange(1, 6)))
        return fresh["y"]

    def block(self, known, count, depth):
        """Its text, and `count` results."""
        lines, known = [], list(known)
        for _ in range(self.random.randint(1, 4 - depth)):
            a, b = known[-1], self.random.choice(known)
            number = self.line(NUMBER, lines, b=b)
            kind = self.random.choice([self.step] * 2 + [self.branch, self.loop] * (depth < 2))
            known += kind(lines, known, depth, a=a, b=b, n=number)
        results = [known[-1], *self.random.choices(known, k=count - 1)]
        return lines, [self.line("{y} = Identity({a})", lines, a=each) for each in results]

    def step(self, lines, known, depth, **operands):
        return [self.line(self.random.choice(STEPS), lines, **operands)]

    def branch(self, lines, known, depth, n, **operands):
        results, graphs = [next(self.names) for _ in range(self.random.randint(1, 2))], []
        for _ in range(2):
            inner, outputs = self.block(known, len(results), depth + 1)
            graphs.append(f"g () => ({', '.join(outputs)}) {{ {' '.join(inner)} }}")
        condition = self.line("{y} = Less({n}, i2)", lines, n=n)
        lines.append(f"{', '.join(results)} = If({condition}) <then_branch = {graphs[0]}, else_branch = {graphs[1]}>")
        return results

    def loop(self, lines, known, depth, a, b, n):
        starts = [a, b][: self.random.randint(1, 2)]
        step, goes, *state = (next(self.names) for _ in range(2 + len(starts)))
        inner, after = self.block([*known, *state], len(state), depth + 1)
        total = self.line("{t} = ReduceSum({a}) {u} = Cast<to=1>({n}) {y} = Add({t}, {u})", inner, a=after[0], n=step)
        on = self.line("{t} = Mod<fmod=1>({a}, f7) {u} = Less({t}, f5) {y} = Squeeze({u})", inner, a=total)
        taken = ", ".join([f"int64 {step}", f"bool {goes}", *(f"float[?] {each}" for each in state)])
        body = f"g ({taken}) => ({', '.join([on, *after, total])}) {{ {' '.join(inner)} }}"
        *last, rows = (next(self.names) for _ in range(len(state) + 1))
        most, begins = self.line("{y} = Squeeze({n})", lines, n=n), self.line("{y} = Cast<to=9>(one)", lines)
        lines.append(f"{', '.join([*last, rows])} = Loop({most}, {begins}, {', '.join(starts)}) <body = {body}>")
        return [self.line("{t} = Reshape({a}, back) {y} = Mod<fmod=1>({t}, f6)", lines, a=rows), *last]


def check(seed, target=None):
    lines, outputs = Writer(seed).block(["p", "q"], 2, 0)
    proto = model_of(" ".join(lines), dict.fromkeys("pq", floats([0])), 18, outputs, WEIGHTS)
    model = tw.load_onnx(with_dimensions(proto, p=["n"], q=["m"]))
    kernel, random = tw.build(model, "naive" if seed % 2 else "default", target=target), np.random.default_rng(seed)
    for lengths in ((5, 3), (1, 9), (40, 1), (7, 7), (0, 2), (3, 20)):
        feeds = {name: floats(random.integers(0, 7, length)) for name, length in zip("pq", lengths, strict=True)}
        assert_matches_runtime(proto, feeds, kernel.run(feeds))
    formulas = model.bind(feeds)
    results = reference(formulas.tensors, *feeds.values(), *formulas.constants.values())
    assert_matches_runtime(proto, feeds, dict(enumerate(results)))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    failed = []
    for seed in range(first, first + count):
        try:
            check(seed, *sys.argv[3:])
        except Exception as error:
            failed.append(seed)
            print(f"{seed}: {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
    sys.exit(f"Failed: {failed}" if failed else None)
