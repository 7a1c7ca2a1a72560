"""Rows that are image pipelines, and the three ways to run one: Tilewright, Halide, and NumPy for the answer."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from suite.case import Case, Peer, aligned
from suite.sessions import THREADS
from tilewright import te
from tilewright.target import resolve_target

AUTOSCHEDULERS = ("Adams2019", "Mullapudi2016")
BAND = 64  # Rows that NumPy computes at a time.


class Formulas:
    min, max, sqrt, select = map(staticmethod, (te.min, te.max, te.sqrt, te.if_then_else))

    def input(self, *shape):
        self.source = te.placeholder(shape, name="image")
        return self.source

    def stage(self, shape, formula):
        return te.compute(tuple(shape), formula, name="stage")


class Arrays:
    min, max, sqrt, select = map(staticmethod, (np.minimum, np.maximum, np.sqrt, np.where))

    def __init__(self, image):
        self._image = image

    def input(self, *shape):
        return self._image

    def stage(self, shape, formula):
        result = np.empty(shape, np.float32)
        *planes, rows, columns = np.ogrid[tuple(map(slice, shape))]
        for top in range(0, shape[-2], BAND):
            result[..., top : top + BAND, :] = formula(*planes, rows[..., top : top + BAND, :], columns)
        return result


@dataclass(frozen=True)
class _Func:
    func: Any
    shape: tuple[int, ...]

    def __getitem__(self, subscripts):
        return self.func[subscripts[::-1]]


class Funcs:
    """Halide is told every size, as Tilewright is."""

    def __init__(self):
        self._hl = hl = _halide()
        self.min, self.max, self.sqrt, self.select = hl.min, hl.max, hl.sqrt, hl.select
        self._vars = [hl.Var(name) for name in "xyc"]

    def input(self, *shape):
        self.source = self._hl.ImageParam(self._hl.Float(32), len(shape), "image")
        _fix(self.source, shape)
        return _Func(self.source, shape)

    def stage(self, shape, formula):
        func, variables = self._hl.Func(), self._vars[: len(shape)]
        func[tuple(variables)] = formula(*variables[::-1])
        return _Func(func, tuple(shape))


def _fix(buffer, shape):
    stride = 1
    for position, size in enumerate(reversed(shape)):
        buffer.dim(position).set_bounds(0, size).set_stride(stride).set_estimate(0, size)
        stride *= size
    buffer.set_host_alignment(64)


@cache
def _halide():
    os.environ["HL_NUM_THREADS"] = str(THREADS)
    import halide

    for name in AUTOSCHEDULERS:
        halide.load_plugin(str(next(Path(halide.__file__).parent.glob(f"lib*/*autoschedule_{name.lower()}.*"))))
    return halide


def _halide_peer(define: Callable[[Any], Any], autoscheduler: str, image: np.ndarray) -> Peer:
    hl, dialect = _halide(), Funcs()
    with warnings.catch_warnings(action="ignore"):  # That constants become float32.
        result = define(dialect)
    _fix(result.func.output_buffer(), result.shape)
    result.func.set_estimates([hl.Range(0, size) for size in reversed(result.shape)])
    target = hl.get_host_target()
    settings = {"parallelism": str(THREADS)}
    if autoscheduler == "Mullapudi2016":
        settings["last_level_cache_size"] = str(resolve_target().l2_bytes)  # With L3's size it is slower.
    pipeline = hl.Pipeline(result.func)
    pipeline.apply_autoscheduler(target, hl.AutoschedulerParams(autoscheduler, settings))
    run, out = pipeline.compile_to_callable([dialect.source], target), aligned(np.zeros(result.shape, np.float32))
    buffers = hl.Buffer(image), hl.Buffer(out)
    return Peer("Halide", autoscheduler, lambda: run(*buffers), lambda _: out)


def pipeline(define: Callable[..., Any], height: int, width: int) -> Case:
    def sized(dialect):
        return define(dialect, height, width)

    ours = Formulas()
    result = sized(ours)
    image = aligned(np.random.default_rng(0).random(ours.source.shape, np.float32))
    peers = [_halide_peer(sized, name, image) for name in AUTOSCHEDULERS]
    return Case([ours.source, result], [image], sized(Arrays(image)), peers)
