"""Checks a node against the standard's definition of its operator, and against its converter."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

import onnx

from tilewright.errors import ModelImportError
from tilewright.frontend.nodes import Body, OnnxNode
from tilewright.frontend.registry import Converter
from tilewright.ir import DType
from tilewright.ir import dtype as dt

OLDEST_OPSET, NEWEST_OPSET = 7, 29  # The converters follow every change to their operators between these two.

DTYPES: dict[int, DType] = {onnx.helper.np_dtype_to_tensor_dtype(x.numpy): x for x in dt.STORABLE + dt.CODED}


def schema_faults(node: OnnxNode) -> list[str]:
    """Where a node departs from its operator as its own opset defines it."""
    op_type, opset = node.op_type, node.opset
    if node.domain or not onnx.defs.has(op_type):
        return []
    if not onnx.defs.has(op_type, opset):
        return [f"the operator does not exist in opset {opset}"]
    schema: Any = onnx.defs.get_schema(op_type, opset)
    oldest = onnx.defs.get_schema(op_type, max(opset, OLDEST_OPSET)).since_version
    if not oldest <= schema.since_version <= NEWEST_OPSET:
        return [f"its form in opset {opset} is not supported, only those in opsets {OLDEST_OPSET} to {NEWEST_OPSET}"]
    faults = []
    least = schema.min_input
    while least and schema.inputs[min(least, len(schema.inputs)) - 1].option.name == "Optional":
        least -= 1
    if not least <= len(node.inputs) <= schema.max_input:
        faults.append(f"it cannot have {len(node.inputs)} inputs in opset {opset}")
    for name, attribute in node.attributes.items():
        kind = onnx.AttributeProto.GRAPH if isinstance(attribute, Body) else attribute.type
        if name not in schema.attributes:
            faults.append(f"it has no attribute {name!r} in opset {opset}")
        elif kind != int(wanted := schema.attributes[name].type):
            faults.append(f"the attribute {name!r} must be of the kind {wanted.name}")
    return faults


def signature_faults(converter: Converter, inputs: Sequence[str], attributes: dict[str, Any]) -> list[str]:
    try:
        bound = converter.signature.bind(*(name or None for name in inputs), **attributes)
    except TypeError as error:
        return [f"its inputs or attributes do not fit ({error})"]
    return [
        f"{name!r} cannot be omitted"
        for name, given in bound.arguments.items()
        if converter.signature.parameters[name].default is inspect.Parameter.empty
        and any(each is None for each in (given if isinstance(given, tuple) else [given]))
    ]


def check_types(node: OnnxNode, dtypes: Mapping[str, DType | None]) -> None:
    """A sequence has None for its type."""
    rules = () if node.domain else type_rules(node.op_type, node.opset, len(node.inputs))
    shared: dict[str, str] = {}
    for name, rule in zip_longest(node.inputs, rules):
        if name and dtypes[name] is None and not (rule and rule.takes_sequences):
            raise ModelImportError(f"its input {name!r} cannot be a sequence")
    for name, rule in zip(node.inputs, rules, strict=False):
        if not name:
            continue
        if (dtype := dtypes[name]) is None:
            continue
        if dtype not in rule.dtypes:
            raise ModelImportError(
                f"its input {name!r} cannot be {dtype}, only {', '.join(sorted(rule.dtypes)) or 'a sequence'}"
            )
        if rule.label and (other := shared.setdefault(rule.label, dtype)) != dtype:
            raise ModelImportError(f"its inputs must have one type, not {other} and {dtype}")


class TypeRule(NamedTuple):
    label: str  # Inputs that share one must have the same type.
    dtypes: frozenset[DType]
    takes_sequences: bool


@cache
def type_rules(op_type: str, opset: int, count: int) -> tuple[TypeRule, ...]:
    """A rule for each of a node's `count` inputs. The last formal input may stand for many."""
    if not onnx.defs.has(op_type, opset):
        return ()
    names = {f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": name for code, name in DTYPES.items()}
    schema: Any = onnx.defs.get_schema(op_type, opset)
    rules = [
        TypeRule(
            each.type_str if each.is_homogeneous else "",
            frozenset(names[t] for t in each.types if t in names),
            any(t.startswith("seq") for t in each.types),
        )
        for each in schema.inputs
    ]
    return tuple(rules[min(n, len(rules) - 1)] for n in range(count if rules else 0))
