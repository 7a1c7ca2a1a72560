"""Serialisation, hashing, naming and size."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import workloads
from numpy.testing import assert_array_equal

from tilewright import ops, te
from tilewright.errors import DefinitionError, StorageError
from tilewright.ir import Dag
from tilewright.ir.ranges import clamp_reads
from tilewright.ir.walk import reads
from tilewright.reference import reference


def everything(label=lambda name: name, rows=5):
    """A definition with a scan, a tuple reducer, a range from data, 16-bit floats and awkward constants."""
    x, ends = te.placeholder((rows, 4), "float16", label("x")), te.placeholder((rows,), "int32", label("ends"))
    running = ops.cumsum(x, 0, name=label("running"))
    argmax = te.comm_reducer(
        lambda a, b: (te.if_then_else(b[1] > a[1], b[0], a[0]), te.max(a[1], b[1])),
        lambda *dtypes: (-1, -np.inf),
        name=label("argmax"),
    )

    def best(i):
        k = te.reduce_axis((0, ends[i]), label("k"))
        return argmax((k, running[i, k].astype("float32")), axis=k, where=k != 1)

    position, value = te.compute((rows,), best, label("best"))
    odd = te.compute((rows,), lambda i: te.if_then_else(value[i] > 0, -0.0, np.nan) * te.erf(value[i]), label("odd"))
    return [x, ends, position, odd]


def test_a_round_trip_keeps_text_hash_and_meaning():
    cases = [(everything(), [np.arange(-9, 11, dtype="f2").reshape(5, 4), np.arange(5, dtype="i4")])]
    for name, define in workloads.WORKLOADS.items():
        tensors = define(*workloads.SMALL[name])
        cases.append((tensors, workloads.inputs_for(name, tensors)))
    for tensors, inputs in cases:
        dag = Dag(tensors)
        copy = Dag.from_json(dag.to_json())
        assert (copy.to_json(), copy.structural_hash, copy.flops) == (dag.to_json(), dag.structural_hash, dag.flops)
        assert_array_equal(reference(copy.arguments, *inputs), reference(tensors, *inputs))


def test_symbolic_sizes_survive_a_round_trip():
    n = te.var("n")
    x = te.placeholder((2 * n + 1,))
    copy = Dag.from_json(Dag([x, te.compute((n,), lambda i: x[2 * i + 1])]).to_json())
    assert_array_equal(reference(copy.arguments, np.arange(7, dtype="f4")), [1, 3, 5])


def test_hashes_ignore_names_and_see_everything_else():
    plain = Dag(everything())
    for label in (str.upper, lambda name: "same", lambda name: f'"{name}\n'):
        assert Dag(everything(label)).structural_hash == plain.structural_hash
    larger = Dag(everything(rows=6))
    assert larger.structural_hash != plain.structural_hash and larger.family_hash == plain.family_hash
    a, b = te.placeholder((4, 4)), te.placeholder((4, 4))
    formulas = [lambda i, j: a[i, j] - b[i, j], lambda i, j: b[i, j] - a[i, j], lambda i, j: a[j, i] - b[i, j]]
    formulas += [lambda i, j: a[i, j] + 0.0, lambda i, j: a[i, j] + -0.0]
    assert len({Dag([a, b, te.compute((4, 4), formula)]).structural_hash for formula in formulas}) == len(formulas)


def test_a_hash_is_the_same_in_another_process():
    code = "import workloads, tilewright.ir as ir; print(ir.Dag(workloads.erosion(2, 9, 3)).structural_hash)"
    folder = Path(workloads.__file__).parent
    printed = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == Dag(workloads.erosion(2, 9, 3)).structural_hash


def test_damaged_text_is_a_storage_error():
    text = Dag(everything()).to_json()
    newer = json.dumps({**json.loads(text), "version": 99})
    for damaged in (text[:-9], "[]", "[" * 100_000, newer, text.replace('"erf"', '"system"'), text.replace("MAX", "?")):
        with pytest.raises(StorageError):
            Dag.from_json(damaged)


def test_repeated_names_get_distinct_labels():
    dag = Dag(workloads.conjugate_gradient(4, 3))
    assert len({dag.name_of(op) for op in dag.ops}) == len(dag.ops) == len(str(dag).splitlines())


def test_flops_count_arithmetic_on_data():
    assert Dag(workloads.matmul(3, 5, 7)).flops == 2 * 3 * 5 * 7


def test_bad_argument_lists():
    a, b, c = workloads.matmul(2, 2, 2)
    for arguments, message in [
        ([a, c], "'B' is read"),
        ([a, b], "only placeholders"),
        ([a, a, b, c], "twice"),
        (c, "a list"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            Dag(arguments)


def check_whole_life(tensors, given, wanted):
    dag = Dag.from_json(Dag(tensors).to_json())
    assert dag.structural_hash == Dag(tensors).structural_hash and str(dag)
    assert_array_equal(reference(dag.arguments, given), wanted)


def test_a_chain_of_thousands_of_stages():
    y = x = te.placeholder((3,), "int32")
    for _ in range(3000):
        y = y + 1
    check_whole_life([x, y], np.arange(3, dtype="i4"), [3000, 3001, 3002])


def test_very_deep_and_heavily_shared_expressions():
    x = te.placeholder((3,), "int64")

    def deep(i):
        value = x[i]
        for _ in range(5000):
            value = te.max(value, value + 1)  # As a tree, this has 2**5000 leaves.
        return value

    def chased(i):
        for _ in range(2000):
            i = x[i]
        return i

    check_whole_life([x, te.compute((3,), deep)], np.arange(3), [5000, 5001, 5002])
    check_whole_life([x, te.compute((3,), chased)], np.array([1, 2, 0]), [2, 0, 1])


def test_a_guarded_read_of_an_empty_tensor_touches_no_memory():
    empty, at = te.placeholder((0,)), te.placeholder((3,), "int32")
    op = te.compute((3,), lambda i: te.if_then_else(at[i] > 0, empty[at[i]], 1.0)).op
    assert {load.value for load in reads([clamp_reads(op)(op.body[0])])} == {at}
