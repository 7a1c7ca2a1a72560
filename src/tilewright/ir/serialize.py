"""A DAG as plain JSON data, for records, workers and structural hashes.

Expressions sit in one table, operands before their users, each as [op, dtype, value, operand rows].
An operation follows the rows that it needs, so the table is split among the operations.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

from tilewright.decoding import check_version, reading
from tilewright.errors import Error, StorageError
from tilewright.ir import arith, index
from tilewright.ir import dtype as dt
from tilewright.ir.define import check_variables, parse_shape
from tilewright.ir.dtype import DType
from tilewright.ir.expr import Expr, Op, Size, const, is_size, make, size_variable, variable
from tilewright.ir.flow import KINDS, FlowOp, SizeCheck, kind_of
from tilewright.ir.reducer import Reducer
from tilewright.ir.tensor import Axis, ComputeOp, Operation, PlaceholderOp, ScanOp, Tensor, sizes_of
from tilewright.ir.update import COMBINATIONS, UpdateOp
from tilewright.ir.walk import postorder

# Version 2 adds updates, 3 what is known of sizes, and 4 flow. The lowest that will do is written, so that keys stay.
VERSION = 4


def describe(arguments: Sequence[Tensor], ops: Sequence[Operation], names: bool) -> dict[str, Any]:
    sizes = sizes_of(ops)
    writer = Writer(ops, sizes, names)
    head: dict[str, Any] = {"version": 2 if any(isinstance(op, UpdateOp) for op in ops) else 1}
    if sizes:
        head = {"version": 3, "sizes": [_size_row(size, names) for size in sizes]}
    if any(isinstance(op, FlowOp) for op in ops):
        head["version"] = 4
    return head | {"ops": [writer.operation(op) for op in ops], "arguments": writer.tensors(arguments)}


def describe_part(inputs: Sequence[Tensor], ops: Sequence[Operation], sizes: Sequence[Expr]) -> str:
    """Text that is equal for pieces of DAGs that compute the same from their inputs and `sizes`, whichever those are.

    It is quicker than a copy.
    """
    writer = Writer([*dict.fromkeys(tensor.op for tensor in inputs), *ops], sizes, names=False)
    types = [writer.operation(PlaceholderOp("", tensor.shape, tensor.dtype)) for tensor in inputs]
    return json.dumps([types, writer.tensors(inputs), [writer.operation(op) for op in ops]])


def outline(arguments: Sequence[Tensor], ops: Sequence[Operation]) -> Any:
    """The structure that remains when sizes, and so all index arithmetic, are ignored."""
    position = {op: n for n, op in enumerate(ops)}

    def formula(op: Operation) -> Any:
        if not isinstance(op, ComputeOp):
            return type(op).__name__
        nodes = postorder([*op.body, *(op.reducer.combined if op.reducer else ())], lambda node: node.dtype != dt.INDEX)
        steps = [node.value if node.op is Op.CALL else node.op.name for node in nodes if node.dtype != dt.BOOL]
        return [steps, len(op.reduce_axis), [position[tensor.op] for tensor in op.input_tensors]]

    return [[position[t.op] for t in arguments], [[op.output().ndim, op.output().dtype, formula(op)] for op in ops]]


class Writer:
    def __init__(self, ops: Sequence[Operation], sizes: Sequence[Expr], names: bool) -> None:
        self._position = {op: n for n, op in enumerate(ops)}
        self._names = names
        self._sizes = {size: n for n, size in enumerate(sizes)}  # By age, which orders a product's factors.
        self._rows: list[Any] = []
        self._row_of: dict[Expr, int] = {}

    def tensors(self, tensors: Sequence[Tensor]) -> list[list[int]]:
        return [[self._position[tensor.op], tensor.value_index] for tensor in tensors]

    def operation(self, op: Operation) -> dict[str, Any]:
        self._rows, self._row_of = [], {}
        entry: dict[str, Any] = {"name": self._name(op.name), "rows": self._rows}
        if isinstance(op, PlaceholderOp):
            return entry | {"shape": self._write([index.as_index(size) for size in op.shape]), "dtype": op.dtype}
        if isinstance(op, ScanOp):
            parts = {"init": op.init, "update": op.update, "state": op.state, "cell": [c.output() for c in op.cell]}
            return entry | {"scan": {key: self.tensors(tensors) for key, tensors in parts.items()}}
        if isinstance(op, FlowOp):
            return entry | {"flow": self._flow(op)}
        if isinstance(op, UpdateOp):
            update = {
                "shape": self._write([index.as_index(size) for size in op.shape]),
                "dtype": op.dtype,
                "base": self.tensors([] if op.base is None else [op.base]),
                "combine": next((name for name, operator in COMBINATIONS.items() if operator is op.combine), None),
            }
            return entry | {"update": update, "patches": [self.operation(patch) for patch in op.patches]}
        assert isinstance(op, ComputeOp)
        entry["axes"] = [self._axis(axis) for axis in op.axis]
        if reducer := op.reducer:
            entry["reduce"] = {
                "axes": [self._axis(axis) for axis in op.reduce_axis],
                "name": self._name(reducer.name),
                "variables": [
                    self._add(v, ["ACCUMULATOR", v.dtype, None, []]) for v in (*reducer.so_far, *reducer.new)
                ],
                "combined": self._write(reducer.combined),
                "identity": self._write(reducer.identity),
                "commutative": reducer.declared_commutative,
                "where": self._write([op.where]),
                "init": self._write(op.init),
            }
        return entry | {"body": self._write(op.body)}

    def _flow(self, op: FlowOp) -> dict[str, Any]:
        return {
            "kind": kind_of(op),
            "operands": [self.tensors(group) for group in op.operands],
            "types": [[self._write([*map(index.as_index, shape)]), dtype] for shape, dtype in op.types],
            "found": self._write(op.found),
            "values": self._write(op.values),
            "checks": [[*self._write([each.condition, each.excuse]), self._name(each.reason)] for each in op.checks],
        }

    def _name(self, name: str) -> str:
        return name if self._names else ""

    def _axis(self, axis: Axis) -> int:
        limits = self._write([axis.begin, axis.extent])
        return self._add(axis.var, ["REDUCE_AXIS" if axis.reduces else "AXIS", dt.INDEX, self._name(axis.name), limits])

    def _add(self, node: Expr, row: list[Any]) -> int:
        self._row_of[node] = len(self._rows)
        self._rows.append(row)
        return self._row_of[node]

    def _write(self, roots: Sequence[Expr]) -> list[int]:
        for node in postorder(roots, self._needs_row, self._operands):
            self._add(node, self._row(node))
        return [*map(self._place, roots)]

    def _needs_row(self, node: Expr) -> bool:
        return node not in self._row_of

    def _place(self, node: Expr) -> int:
        return self._row_of[node]

    def _operands(self, node: Expr) -> Sequence[Expr]:
        """A sum's terms go in the order of this operation's axes, not of the moment each axis was made."""
        if node.op is not Op.LINEAR:
            return node.args
        factors = index.terms_of(node)[0]
        return sorted(
            node.args, key=lambda t: (-factors[t], sorted(self._row_of.get(v, -1) for v in t.vars), t.rank[1])
        )

    def _row(self, node: Expr) -> list[Any]:
        operands, value = self._operands(node), node.value
        if node.op is Op.VAR:
            value = [self._sizes[node], self._name(node.name)]
        elif node.op is Op.LOAD:
            value = self.tensors([value])[0]
        elif node.op is Op.LINEAR:
            factors, constant = index.terms_of(node)
            value = [[factors[term] for term in operands], constant]
        elif isinstance(value, float):
            value = value.hex()
        return [node.op.name, node.dtype, value, [*map(self._place, operands)]]


def _size_row(size: Expr, names: bool) -> list[Any]:
    assert isinstance(size, Size)
    least = size.lo if size.dtype == dt.INDEX and math.isfinite(size.lo) else None
    return [size.name if names else "", size.dtype, least, size.typical]


def restore(text: str) -> list[Tensor]:
    """The arguments of the DAG that `describe` wrote."""
    with reading("a stored definition cannot be read", Error):
        data = json.loads(text)
        check_version(data["version"], VERSION)
        reader = Reader(data.get("sizes", ()))
        for entry in data["ops"]:
            reader.ops.append(_checked(reader.operation(entry)))
        return list(reader.tensors(data["arguments"]))


def _operands_fit(kind: str, dtype: DType, value: Any, types: Sequence[DType]) -> bool:
    if kind == "LINEAR":
        return all(each == dt.INDEX for each in types)
    if kind == "CALL" and value == "bits":
        return [each.bits for each in types] == [dtype.bits]
    if kind == "CALL":
        return types == [dtype] * (1 + (value in arith.OF_TWO)) and dtype.is_float != (value == "popcount")
    if any(kind == op.name for op in arith.BITWISE) and any(each.is_float for each in types):
        return False
    return kind in ("LOAD", "SELECT") or len(set(types)) <= 1


def _index_or(dtype: str) -> DType:
    return dt.INDEX if dtype == dt.INDEX else dt.parse(dtype)


def _whole(value: Any) -> int:
    if not isinstance(value, int) or not -(2**63) <= value < 2**64:
        raise StorageError(f"it has {value!r} for a whole number")
    return int(value)


def _checked(op: Operation) -> Operation:
    """What `te` sees to when an operation is defined."""
    parse_shape(op.output().shape, op.name)
    if isinstance(op, ComputeOp):
        check_variables(op)
        if len({*op.axis, *op.reduce_axis}) < len(op.axis) + len(op.reduce_axis) or op.where.dtype != dt.BOOL:
            raise StorageError(f"the axes or the condition of {op.name!r} do not fit it")
        if (fold := op.reducer) and not _reducer_fits(fold, op):
            raise StorageError(f"the reducer of {op.name!r} does not fit its values")
    if isinstance(op, ScanOp) and not _scan_fits(op):
        raise StorageError(f"the parts of the scan {op.name!r} do not fit together")
    if isinstance(op, UpdateOp) and not _update_fits(op):
        raise StorageError(f"the parts of the update {op.name!r} do not fit together")
    if isinstance(op, FlowOp) and not op.is_well_formed():
        raise StorageError(f"the parts of the {kind_of(op)} {op.name!r} do not fit together")
    return op


def _update_fits(op: UpdateOp) -> bool:
    types = [op.dtype, *[dt.INDEX] * len(op.shape)]
    return (
        (op.base is None or (op.base.shape, op.base.dtype) == (op.shape, op.dtype))
        and (op.combine is None or not op.dtype.is_narrow_float)
        and all(not patch.reducer and [value.dtype for value in patch.body] == types for patch in op.patches)
    )


def _scan_fits(op: ScanOp) -> bool:
    return len(op.init) == len(op.update) == len(op.state) and all(tensor.op in op.cell for tensor in op.update)


def _reducer_fits(fold: Reducer, op: ComputeOp) -> bool:
    parts = (fold.so_far, fold.new, fold.combined, fold.identity, op.init or op.body)
    own = {*fold.so_far, *fold.new}
    return (
        all([value.dtype for value in part] == [value.dtype for value in op.body] for part in parts)
        and all(value.op is Op.VAR for value in own)
        and all(is_size(free) for value in fold.combined for free in value.vars - own)
        and all(is_size(free) for value in fold.identity for free in value.vars)
    )


class Reader:
    def __init__(self, sizes: Sequence[Sequence[Any]]) -> None:
        self.ops: list[Operation] = []
        self._sizes: dict[int, Expr] = {}
        for name, dtype, least, typical in sizes:
            facts = -math.inf if least is None else _whole(least), None if typical is None else _whole(typical)
            self._sizes[len(self._sizes)] = size_variable(str(name), _index_or(dtype), *facts)

    def tensors(self, references: Sequence[Sequence[int]]) -> tuple[Tensor, ...]:
        return tuple(self.ops[op].output(position) for op, position in references)

    def operation(self, entry: dict[str, Any]) -> Operation:
        rows: list[Expr] = []
        axes: dict[int, Axis] = {}
        for kind, dtype, value, operands in entry["rows"]:
            args = tuple(self._at(rows, n) for n in operands)
            if kind in ("AXIS", "REDUCE_AXIS"):
                axes[len(rows)] = Axis(str(value), args[1], args[0], reduces=kind == "REDUCE_AXIS")
                rows.append(axes[len(rows)].var)
            else:
                rows.append(self._node(kind, _index_or(dtype), value, args))

        def pick(positions: Sequence[int]) -> tuple[Expr, ...]:
            return tuple(self._at(rows, n) for n in positions)

        name = str(entry["name"])
        if "shape" in entry:
            return PlaceholderOp(name, tuple(map(index.as_size, pick(entry["shape"]))), dt.parse(entry["dtype"]))
        if scan := entry.get("scan"):
            init, update, state, cell = (self.tensors(scan[key]) for key in ("init", "update", "state", "cell"))
            return ScanOp(name, init, update, state, tuple(t.op for t in cell if isinstance(t.op, ComputeOp)))
        if flow := entry.get("flow"):
            types = tuple((tuple(map(index.as_size, pick(shape))), dt.parse(dtype)) for shape, dtype in flow["types"])
            checks = tuple(SizeCheck(rows[holds], str(why), rows[but]) for holds, but, why in flow["checks"])
            operands = tuple(map(self.tensors, flow["operands"]))
            return KINDS[flow["kind"]](name, operands, types, pick(flow["found"]), pick(flow["values"]), checks)
        if facts := entry.get("update"):
            shape, base = tuple(map(index.as_size, pick(facts["shape"]))), self.tensors(facts["base"])
            patches = tuple(patch for each in entry["patches"] for patch in _checked(self.operation(each)).formulas)
            combine = COMBINATIONS[facts["combine"]] if facts["combine"] else None
            return UpdateOp(name, shape, dt.parse(facts["dtype"]), next(iter(base), None), patches, combine)
        spatial, body = tuple(axes[n] for n in entry["axes"]), pick(entry["body"])
        if not (fold := entry.get("reduce")):
            return ComputeOp(name, spatial, body)
        so_far, new = pick(fold["variables"][: len(body)]), pick(fold["variables"][len(body) :])
        combined, identity = pick(fold["combined"]), pick(fold["identity"])
        reducer = Reducer(str(fold["name"]), so_far, new, combined, identity, bool(fold["commutative"]))
        reduced = tuple(axes[n] for n in fold["axes"])
        return ComputeOp(name, spatial, body, reducer, reduced, pick(fold["where"])[0], pick(fold["init"]))

    def _at(self, rows: Sequence[Expr], place: int) -> Expr:
        return rows[place]

    def _node(self, kind: str, dtype: DType, value: Any, args: tuple[Expr, ...]) -> Expr:
        if not _operands_fit(kind, dtype, value, [arg.dtype for arg in args]):
            raise StorageError(f"it has a {kind} of ({', '.join(arg.dtype for arg in args)})")
        match kind:
            case "ACCUMULATOR":
                return variable("acc", dtype)
            case "VAR":
                return self._sizes.setdefault(value[0], size_variable(str(value[1]), dtype))
            case "CONST":
                return const(float.fromhex(value) if isinstance(value, str) else _whole(value), dtype)
            case "LOAD":
                return self.tensors([value])[0](*args)
            case "LINEAR":
                return index.linear(zip(args, map(_whole, value[0]), strict=True), _whole(value[1]))
            case "CALL" if value not in (*arith.INTRINSICS, "bits"):
                raise StorageError(f"it calls the unknown function {value!r}")
            case "READ":
                raise StorageError("it holds lowered code")
        return arith.rebuild(make(Op[kind], dtype, (), value if kind == "CALL" else None), args)
