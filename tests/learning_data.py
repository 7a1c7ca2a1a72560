"""Small data with known answers, in TpuGraphs' files and in Tilewright's rows."""

import functools
import itertools
from random import Random

import numpy as np

from tilewright import ops, te
from tilewright.dataset.rows import Row
from tilewright.graph.layout.stages import configurable_nodes
from tilewright.ir import Dag
from tilewright.measure.paired import Attempt
from tilewright.schedule import steps_to_json
from tilewright.search import Choices, automatic_space, estimate
from tilewright.target import resolve_target
from tilewright.task import Task


def tile_arrays(seed, count=60, widths=(140, 24)):
    """The larger the ninth column, the faster. Each sample's normaliser drifts with its run time."""
    random = np.random.default_rng(seed)
    tiles = random.integers(1, 64, (count, widths[1])).astype(np.float32)
    drift = random.integers(1000, 3000, count)
    return {
        "node_feat": random.integers(0, 200, (4, widths[0])).astype(np.float32),
        "node_opcode": np.array([63, 63, 34, 2], np.uint8),
        "edge_index": np.array([[2, 0], [2, 1], [3, 2]]),
        "config_feat": tiles,
        "config_runtime": drift * (100 - tiles[:, 8]).astype(np.int64),
        "config_runtime_normalizers": drift,
    }


def layout_arrays(seed, count=80, products=4):
    """A chain of products. Each pair of neighbours whose outputs have different orders pays for a conversion."""
    random = np.random.default_rng(seed)
    features = np.zeros((2 * products + 1, 140), np.float32)
    features[:, 21:24] = random.integers(2, 100, 3)
    features[:, 28], features[:, 134:137] = features[:, 21:24].prod(axis=1), (2, 1, 0)
    orders = np.full((count, products, 18), -1, np.float32)
    orders[:, :, :3] = np.array([(2, 1, 0), (0, 1, 2)])[random.integers(2, size=(count, products))]
    orders[:, :, 12:15] = random.permuted(np.broadcast_to(np.arange(3), (count, products, 3)), axis=2)
    return {
        "node_feat": features,
        "node_opcode": np.array([63, *[34, 2] * products], np.int32),
        "edge_index": np.array([(node + 1, node) for node in range(2 * products)], np.int32),
        "node_config_ids": np.arange(1, 2 * products, 2),
        "node_config_feat": orders,
        "config_runtime": 1000 + 300 * (orders[:, 1:, 0] != orders[:, :-1, 0]).sum(axis=1),
    }


def save(path, arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **arrays)
    return path


@functools.cache
def tile_rows():
    """Twelve schedules for each of six tasks. Their times go against the formula, so only learning can order them."""
    rows = []
    for family, size in itertools.product(("matmul", "dense", "batched"), (48, 96)):
        a = te.placeholder((3, size, 32) if family == "batched" else (size, 32), name="A")
        b = te.placeholder((32, 64), name="B")
        product = ops.matmul(a, b)
        task = _task([a, b, ops.relu(product) if family == "dense" else product])
        space, random = automatic_space(task), Random(size)
        for _ in range(12):
            schedule = space(choices := Choices(random=random))
            seconds = estimate(task, schedule).seconds
            steps = (steps_to_json(schedule.steps),)
            rows.append(_row("tile", f"{family}{size}", family, task, choices.made, steps, seconds, 1e-5 / seconds))
    return rows


@functools.cache
def layout_rows():
    """Every layout of five chains of products. A transposed result doubles the time, unknown to the formula."""
    rows = []
    for size in (16, 24, 32, 40, 48):
        x, w = te.placeholder((size, 32), name="X"), te.placeholder((32, 32), name="W")
        task = _task([x, w, ops.matmul(ops.matmul(ops.matmul(x, w), w), w)])
        names = [node.name for node in configurable_nodes(task.dag)]
        for orders in itertools.product(([0, 1], [1, 0]), repeat=len(names)):
            chosen, relative = dict(zip(names, orders, strict=True)), 2.0 ** orders.count([1, 0])
            rows.append(_row("layout", f"chain{size}", "chain", task, chosen, ("[]",), 1e-5, relative))
    return rows


def _task(tensors):
    return Task(Dag(tensors), resolve_target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", threads=2))


def _row(collection, name, family, task, configuration, schedules, formula, relative):
    return Row(
        collection=collection,
        sampling="random",
        name=name,
        key=task.key,
        family=family,
        definition=task.to_json(),
        configuration=configuration,
        schedules=schedules,
        formula_seconds=formula,
        attempts=(Attempt((relative * 1e-4,) * 3, 10, (1e-4,) * 3, 10),),
        machine="the first machine",
        threads=2,
        tilewright_version="0.1.0",
        llvm_version="20.1.0",
        seed=0,
    )
