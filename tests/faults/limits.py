"""Something far past each limit in docs/reference/limits.md, by the words that start its row there.

`python -m faults.limits` tries each in a process of its own, under a cap on memory and on processor time,
and prints the refusals as JSON.
"""

import json
import math
import os
import resource
import struct
import sys
import tempfile
import traceback
import zipfile
from pathlib import Path

import numpy as np
import onnx.parser
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import tilewright as tw
from tilewright import instructions, ops, te
from tilewright.cost.learned import LearnedRanker
from tilewright.cost.trees import Trees
from tilewright.dataset.learn.npz import Npz
from tilewright.dataset.learn.tpugraphs import FileGraph
from tilewright.dataset.parquet import read_rows
from tilewright.devices.cpu.runtime.kernel import ForeignKernel
from tilewright.ir.dtype import DType
from tilewright.legacy import auto_scheduler
from tilewright.runtime import Artifact, Parameter
from tilewright.schedule import steps_from_json
from tilewright.target import resolve_target

CAP_BYTES = 512 << 20  # Of address space, beyond what the imports take.
CAP_SECONDS = 5
CUDA = "cuda -arch=sm_80"
CASES = {}


def limit(row, message):
    return lambda function: CASES.setdefault(row, (message, function))


def chain(length, shape=(8,), formula=lambda last, *i: last[i] + 1):
    stages = [te.placeholder(shape)]
    for _ in range(length):
        stages.append(te.compute(shape, lambda *i, last=stages[-1]: formula(last, *i)))
    return stages, te.create_schedule(stages[-1])


def model(text, functions=""):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 19, "own": 1]> {text} {functions}')


def sparse_file(name, size, start=b""):
    Path(name).write_bytes(start)
    os.truncate(name, size)
    return name


limit("Dimensions of a tensor", "the limit is 32")(lambda: te.placeholder((1,) * 10_000))
limit("Elements of a tensor", "limit of 2**48")(lambda: te.placeholder((2**40, 2**40)))
limit("Integers in a formula", "an integer of 71 bits does not fit")(lambda: te.reduce_axis((0, 2**70)))
limit("Threads", "from 1 to 1024")(lambda: resolve_target(threads=10**9))
limit("Nesting of JSON", "cannot be read")(lambda: steps_from_json("[" * 10**7))
limit("An ONNX file", "limit of 2 GiB")(lambda: tw.load_onnx(sparse_file("m.onnx", 1 << 32)))
limit("A line of a log", "line 1 is over")(lambda: list(auto_scheduler.load_records(sparse_file("log", 1 << 32))))


@limit("The value of an open size", "2**48")
def _():
    n = te.var("n")
    tw.build([n, te.compute((n,), lambda i: i)], threads=1)(2**60)


@limit("Terms in a product of open sizes", "more than 4096 terms")
def _():
    te.placeholder((math.prod(te.var(f"a{n}") + te.var(f"b{n}") for n in range(30)),))


@limit("Nesting of lists", "nested more than")
def _():
    nested = [np.zeros(2)]
    for _ in range(100_000):
        nested = [nested]
    tw.jit(lambda x: x)(nested)


@limit("Loops of one stage", "at most 64 loops")
def _():
    (_, y), s = chain(1)
    for _ in range(10**6):
        s[y].split(s[y].leaf_iter_vars[0], 2)


@limit("Length of a split", "from 1 to 2**31")
def _():
    (_, y), s = chain(1)
    s[y].split(y.op.axis[0], 2**62)


def nested(stages, s):
    for inner, outer in zip(stages[1:-1], stages[2:], strict=True):
        s[inner].compute_at(s[outer], s[outer].leaf_iter_vars[-1])
    tw.build([stages[0], stages[-1]], s)


limit("Loops around one statement", "over 128 deep")(lambda: nested(*chain(60, (2,) * 8)))
limit("Stages around one stage", "over 64 stages")(lambda: nested(*chain(500)))


@limit("Reads of inlined stages", "over 4096 reads")
def _():
    stages, s = chain(60, (1000,), lambda last, i: last[i * 2 % 1000] + last[(i * 3 + 1) % 999])
    for stage in stages[1:-1]:
        s[stage].compute_inline()
    tw.build([stages[0], stages[-1]], s)


def declare(results, operands, **fields):
    k = te.reduce_axis((0, 4))
    inputs = [te.placeholder((results, 4), "int32") for _ in range(operands)]
    formula = te.compute((results,), lambda i: te.sum(math.prod(x[i, k] for x in inputs), axis=k))
    instructions.declare("large", formula, **fields)


limit("Results of a declared instruction", "may have 1024 results")(lambda: declare(2**30, 2))
limit("Operands of a declared instruction", "from 1 to 4 placeholders")(lambda: declare(8, 200))


@limit("Results and bytes of an instruction for a GPU", "may have 8192 results")
def _():
    declare(2**30, 2, fragments=[instructions.Fragment((1, 4), ((2**25, 32),))] * 3)


@limit("Depth of a `pipeline`", "from 1 to 8")
def _():
    stages, s = chain(2, (64,))
    s[stages[1]].pipeline(10**9)


@limit("Temporary memory", "the limit is 2**40")
def _():
    stages, s = chain(2, (2**23, 2**23))
    tw.build([stages[0], stages[-1]], s)


@limit("Loops that a knob permutes", "more than 6 loops")
def _():
    @tw.template
    def permuted(knobs, x):
        y = te.compute(x.shape, lambda *i: x[i] + 1)
        knobs.reorder("order", (s := te.create_schedule(y))[y], y.op.axis)
        return s

    x = te.placeholder((2,) * 20)
    tw.build([x, permuted(x)])


@limit("Arrays of a task that is tuned", "not enough memory")
def _():
    tw.tune(chain(1, (2**22, 2**22))[0], trials=1)


@limit("Constants in an exported object", "holds up to 2000000000 bytes")
def _():
    weights = Parameter("w", (2**32,), DType("float32"), "constant")
    artifact = Artifact(resolve_target(), (weights, Parameter("y", (), DType("float32"), "output")), b"")
    tw.export_c(ForeignKernel(artifact, {0: np.broadcast_to(np.float32(0), weights.shape)}), ".")


@limit("A `.twk` file", "does not fit in memory")
def _():
    tw.load(sparse_file("k.twk", 1 << 34, struct.pack("<8sIIQ", b"\x89TWK\r\n\x1a\n", 1, 0, 1 << 34)))


@limit("Nodes that a model's own functions expand to", "over 1,000,000 nodes")
def _():
    header = '<domain: "own", opset_import: ["": 19, "own": 1]>'
    functions = [f"{header} f{n} (x) => (y) {{ t = own.f{n + 1}(x) y = own.f{n + 1}(t) }}" for n in range(40)]
    functions.append(f"{header} f40 (x) => (y) {{ y = Relu(x) }}")
    tw.load_onnx(model("g (float[2] x) => (float[2] y) { y = own.f0(x) }", " ".join(functions)))


@limit("Subgraphs inside one another, through functions", "over 64 deep")
def _():
    header = '<domain: "own", opset_import: ["": 19, "own": 1]>'
    choice = "y = If(x) <then_branch = a () => (bool t) {{ t = own.f{}(x) }}, else_branch = b () => (bool x) {{ }}>"
    functions = [f"{header} f{n} (x) => (y) {{ {choice.format(n + 1)} }}" for n in range(400)]
    tw.load_onnx(model("g (bool x) => (bool y) { y = own.f0(x) }", " ".join(functions)))


@limit("Elements along a resized axis", "the limit is 1048576")
def _():
    tw.load_onnx(model("g (float[2] x) => (float[N] y) <int64[1] n = {1000000000000}> { y = Resize(x, , , n) }"))


@limit("Elements of an input that gives axes", "must be known at import")
def _():
    text = "g (float[2] x, int64[1000000000] n) => (float[N] y) { m = ReduceMax(n) y = Unsqueeze(x, m) }"
    tw.load_onnx(model(text))


@limit("Elements of a list of sizes from data", "the limit is 64")
def _():
    tw.load_onnx(model("g (float[2] x, int64[1000000000] n) => (float[N] y) { y = Reshape(x, n) }"))


limit("A ranker's file", "over 64 MB")(lambda: LearnedRanker.load(sparse_file("ranker.json", 1 << 32)))


@limit("Depth of a predictor's tree", "over 256 deep")
def _():
    nodes = range(200_001)  # Each split has a leaf and the next split for its children.
    columns = [0 if node % 2 == 0 and node < nodes[-1] else -1 for node in nodes]
    lists = {"child": [node + 1 for node in nodes], "number": [0.0] * len(nodes), "missing_first": [False] * len(nodes)}
    Trees.from_json({"width": 1, "roots": [0], "column": columns, **lists})


def claiming(**shapes):
    """An .npz file that claims to unpack to such arrays."""
    with zipfile.ZipFile("graph.npz", "w") as archive:
        for name, shape in {"node_feat": (2, 140), "node_opcode": (2,), "edge_index": (1, 2), **shapes}.items():
            with archive.open(f"{name}.npy", "w") as file:
                np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
            archive.getinfo(f"{name}.npy").file_size += 4 * math.prod(shape)
    return Path("graph.npz")


@limit("An array in an `.npz` file", "the limit is 1,073,741,824")
def _():
    Npz(claiming(node_feat=(10**9, 140))).whole("node_feat")


@limit("Configurations in an `.npz` file", "the limit is 10,000,000")
def _():
    FileGraph(claiming(config_feat=(10**12, 24)))


@limit("Features in an `.npz` file", "the limit is 1,024")
def _():
    FileGraph(claiming(node_feat=(2, 10**6), config_feat=(10**4, 24)))


@limit("Rows of one Parquet file", "the limit for one file is 100,000")
def _():
    table = pa.table({"seed": np.zeros(10**6, np.int8)}, metadata={"tilewright": json.dumps({"version": 1})})
    pq.write_table(table, "rows.parquet")
    read_rows(Path("rows.parquet"))


def on_a_gpu(shape, tag, scope=None):
    (x, y), s = chain(1, shape)
    s[y].bind(y.op.axis[0], tag)
    if scope:
        s[s.cache_read(x, scope, [y])].compute_at(s[y], y.op.axis[0])
    tw.build([x, y], s, target=CUDA)


limit("Threads in a block", "the device allows 1024")(lambda: on_a_gpu((2**30,), "threadIdx.x"))
limit("Blocks in a grid", "the device allows 2147483647")(lambda: on_a_gpu((2**40,), "blockIdx.x"))
limit("Shared memory of a block", "bytes of shared memory")(lambda: on_a_gpu((2, 2**30), "blockIdx.x", "shared"))
limit("Private memory of a thread", "private memory")(lambda: on_a_gpu((2, 2**30), "blockIdx.x", "local"))


@limit("Arguments of a launch", "the limit is 512")
def _():
    inputs = [te.placeholder((4,)) for _ in range(600)]
    tw.build([*inputs, te.compute((4,), lambda i: sum(x[i] for x in inputs))], "naive", target=CUDA)


@limit("Launches from one loop", "the limit is 100000")
def _():
    x, state = te.placeholder((10**8, 4096)), te.placeholder((10**8, 4096))
    update = te.compute(x.shape, lambda t, j: state[t - 1, 4095 - j] + x[t, j])
    scan = te.scan(te.compute((1, 4096), lambda _, j: x[0, j]), update, state)
    s = te.create_schedule(scan)
    s[update].bind(update.op.axis[1], "blockIdx.x")
    tw.build([x, scan], s, target=CUDA)


def capped(function):
    """The message of the tw.Error that it raises, or else what happened."""
    with tempfile.TemporaryDirectory() as folder:
        if not (child := os.fork()):
            os.chdir(folder)
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + CAP_BYTES,) * 2)
            resource.setrlimit(resource.RLIMIT_CPU, (CAP_SECONDS,) * 2)
            try:
                function()
                ending = "accepted"
            except tw.Error as error:
                ending = f"refused: {error}"
            except BaseException:
                ending = traceback.format_exc()
            Path("ending").write_text(ending)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return f"ended with status {status}" if status else Path(folder, "ending").read_text()


if __name__ == "__main__":
    a = te.placeholder((2, 2))
    tw.build([a, ops.matmul(a, a)], threads=1), tw.tune  # So that no case spends its time on imports.
    json.dump({row: capped(function) for row, (_, function) in CASES.items()}, sys.stdout, indent=1)
