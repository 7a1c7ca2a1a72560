"""ONNX's own node test cases for the supported operators, and two ways to run an imported model.

As a script it runs them all through generated code and prints the counts:

    python tests/onnx_cases.py [--reference] [--form FORM] [OPERATOR ...]
"""

import argparse
import copy
import functools
import re
import sys
import warnings
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import tilewright
from tilewright.errors import ModelImportError
from tilewright.frontend import load_onnx, supported_operators
from tilewright.reference import reference

FORMS = ("given", "transposed", "constant", "open")

# The refusals that the manual owns up to. Any other is a failure.
_EXPECTED_REFUSAL = re.compile(r"the type \w+ is not supported|training mode")


def through_reference(model, feeds):
    graph = model.bind(feeds)
    outputs = reference(graph.tensors, *(feeds[name] for name in graph.inputs), *graph.constants.values())
    return dict(zip(graph.outputs, outputs if isinstance(outputs, tuple) else [outputs], strict=True))


def through_build(model, feeds):
    return tilewright.build(model).run(feeds)


def _op_types(graph):
    for node in graph.node:
        yield node.op_type if not node.domain else f"{node.domain}.{node.op_type}"
        for attribute in node.attribute:
            yield from _op_types(attribute.g)


@functools.cache
def plain_cases():
    """Those whose inputs and outputs are all tensors of numbers."""
    with warnings.catch_warnings(action="ignore"):
        everything = collect_testcases(None)

    def is_plain(entry):
        return entry.type.HasField("tensor_type") and entry.type.tensor_type.elem_type != onnx.TensorProto.STRING

    return [each for each in everything if all(map(is_plain, (*each.model.graph.input, *each.model.graph.output)))]


def _unsupported_in(case):
    return sorted(set(_op_types(case.model.graph)) - {*supported_operators(), "ai.onnx.preview.FlexAttention"})


@functools.cache
def cases_by_operator():
    """Cases whose nodes are all supported. A function's expansion into other operators goes under "expanded"."""
    found = {}
    for case in plain_cases():
        if not _unsupported_in(case):
            key = "expanded" if "_expanded" in case.name else case.model.graph.node[-1].op_type
            found.setdefault(key, []).append(case)
    return found


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _rewritten(model, feeds, form):
    """The same computation with its inputs "given" as they are, "transposed" on the way in, "constant", or "open"."""
    model, feeds = copy.deepcopy(model), dict(feeds)
    for position, entry in reversed(list(enumerate(model.graph.input))):
        name, array = entry.name, feeds[entry.name]
        if form == "constant" and position:
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
        elif form == "open" and (array.ndim > 1 or not position):
            for dimension in entry.type.tensor_type.shape.dim:
                dimension.Clear()
        elif form == "transposed" and array.ndim > 1:
            order = np.random.default_rng(position + array.size).permutation(array.ndim)
            entry.name = f"{name} transposed"
            entry.type.tensor_type.ClearField("shape")
            model.graph.node.append(onnx.helper.make_node("Transpose", [entry.name], [name], perm=np.argsort(order)))
            feeds[entry.name] = feeds.pop(name).transpose(order)
    return model, feeds


def check(case, run, form="given"):
    """True if the case passes, False if it is refused for a documented reason. Anything else raises."""
    try:
        names = load_onnx(case.model).input_names
        for inputs, outputs in case.data_sets:
            proto, feeds = _rewritten(case.model, dict(zip(names, map(_array, inputs), strict=True)), form)
            results = run(load_onnx(proto), feeds)
            for actual, wanted in zip(results.values(), map(_array, outputs), strict=True):
                assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), case.name
                defined = _defined(case, _array(inputs[0]), wanted) if inputs else ...
                _compare(actual[defined], wanted[defined], case)
    except ModelImportError as error:
        if not _EXPECTED_REFUSAL.search(str(error)):
            raise
        return False
    return True


def _defined(case, x, wanted):
    """The standard leaves open what a float becomes in an integer type that cannot hold it, yet some cases try it."""
    if case.name.startswith("test_bernoulli"):  # tests/frontend/test_random.py checks how often it gives 1.
        return np.zeros(wanted.shape, bool)
    if not re.match(r"test_cast(like)?_FLOAT\d*_to_U?INT[24]", case.name):
        return ...
    limits = ml_dtypes.iinfo(wanted.dtype)
    return (limits.min <= x) & (x <= limits.max)


def _compare(actual, wanted, case):
    if wanted.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, wanted, err_msg=case.name)
        return
    # The expected values round after every step in 16 bits, where we round once.
    rtol = max(case.rtol, {"float16": 2**-8, "bfloat16": 2**-5}.get(wanted.dtype.name, 0))
    # Where a transform is zero, they hold what the rounding of its input left over.
    atol = 1e-6 if case.name.startswith("test_dft") else case.atol
    np.testing.assert_allclose(actual.astype(float), wanted.astype(float), rtol, atol, err_msg=case.name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*")
    parser.add_argument("--reference", action="store_true", help="evaluate with NumPy instead of generated code")
    parser.add_argument("--form", choices=FORMS, default="given", help="how the inputs reach the node")
    options = parser.parse_args()
    run = through_reference if options.reference else through_build
    counts = Counter()
    for operator in options.operators or sorted(cases_by_operator()):
        for case in cases_by_operator()[operator]:
            try:
                outcome = "passed" if check(case, run, options.form) else f"refused ({case.name.split('_')[1]})"
            except Exception as error:
                outcome = "failed"
                print(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
            counts["expanded" if operator == "expanded" else "plain", outcome] += 1
    for case in () if options.operators else filter(_unsupported_in, plain_cases()):
        counts["expanded" if "_expanded" in case.name else "plain", f"refused ({_unsupported_in(case)[0]})"] += 1
    print(f"onnx {onnx.__version__}, {len(supported_operators())} operators")
    print("without cases:", ", ".join(sorted(set(supported_operators()) - set(cases_by_operator()))))
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{count:5} {kind} cases {outcome}")
    return any(outcome == "failed" for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(main())
