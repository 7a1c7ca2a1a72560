"""One statement's expressions as C text, with named temporaries and vector loads before it."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tilewright.devices.gpu.assembly import Address, Ptx, Register, Result, TensorMap, address, is_a
from tilewright.devices.gpu.code.scalars import Atom, Scalars, call, operand
from tilewright.devices.gpu.passes.kernel import ThreadKernel
from tilewright.ir import TRUE, ZERO, DType, Expr, Op, index, postorder, reads
from tilewright.ir import dtype as dt
from tilewright.lower.loops import Buffer, Write

VECTOR_BYTES = 16
LONGEST_INLINE = 100  # Characters. Naming longer texts bounds the nesting that the C compiler sees.
_INT32 = dt.INT32.limits
_CONSTRAINTS = {dt.INT32: "r", dt.UINT32: "r", dt.FLOAT32: "f", dt.UINT64: "l"}

T = TypeVar("T")


def identifier(label: str, number: int) -> str:
    """Users' names only colour it: lower case and the number keep it apart from keywords, macros and the rest."""
    words = re.findall(r"[a-z][a-z0-9]*", label.lower())
    return f"{'_'.join(words)[:24].rstrip('_') or 'x'}_{number}"


class Names(dict[Buffer | Expr, str]):
    """One kernel's identifiers. A buffer or a variable gets its own when it is first looked up."""

    _count = 0

    def __missing__(self, named: Buffer | Expr) -> str:
        return self.setdefault(named, self.fresh(named.name))

    def fresh(self, label: str) -> str:
        self._count += 1
        return identifier(label, self._count)


def index_type(value: Expr) -> DType:
    return dt.INT32 if _INT32[0] < value.lo and value.hi < _INT32[1] else dt.INT64


class Statement:
    """`lines` gathers the declarations that the texts returned so far rely on."""

    def __init__(self, kernel: ThreadKernel, names: Names, scalars: Scalars) -> None:
        self._kernel, self._names, self._scalars, self._dialect = kernel, names, scalars, scalars.dialect
        self._texts: dict[Expr, str] = {}
        self._types: dict[Expr, DType] = {}  # Each index is computed in 32 bits if it and its parts fit.
        self._temporaries: set[str] = set()
        self.lines: list[str] = []

    def values(self, roots: Sequence[Expr]) -> list[str]:
        self._load_vectors(roots)
        return self._evaluate(roots)

    def settled(self, root: Expr) -> str:
        """A text whose value later stores cannot change."""
        (text,) = self.values([root])
        return self._declare(self._type(root), text) if root.reads_data else text

    def store(self, writes: Sequence[Write]) -> None:
        if is_a(effect := writes[0].value, Ptx):
            self._assemble(effect.value, [], [address(*writes[0][:2]), *effect.args])
            return
        runs = list(self._runs(writes, lambda write: (write.buffer, write.offset, TRUE)))
        texts = self.values([*(run[0].offset for run in runs), *(write.value for run in runs for write in run)])
        offsets, values = texts[: len(runs)], texts[len(runs) :]
        targets = {write.buffer for write in writes}
        if len(runs) > 1 and any(read.value in targets for read in reads(x for write in writes for x in write[1:])):
            offsets = [self.settled(run[0].offset) for run in runs]
            dtypes = [write.value.dtype for run in runs for write in run]
            values = [self._declare(dtype, value) for dtype, value in zip(dtypes, values, strict=True)]
        remaining = iter(values)
        for run, offset in zip(runs, offsets, strict=True):
            buffer, lanes = run[0].buffer, [next(remaining) for _ in run]
            if len(run) == 1:
                self.lines.append(f"{self._names[buffer]}[{offset}] = {lanes[0]};")
            else:
                lanes = [self._scalars.convert(lane, dt.UINT8) for lane in lanes] if buffer.dtype == dt.BOOL else lanes
                vector, place = self._vector_at(buffer, offset, len(run), writable=True)
                whole = self._dialect.vector_of.format(vector=vector, values=", ".join(lanes))
                self.lines.append(f"{place} = {whole};")

    def _runs(self, items: Sequence[T], access: Callable[[T], tuple[Buffer, Expr, Expr]]) -> Iterator[list[T]]:
        """The items in aligned runs of neighbours that one access can serve, and the rest one by one."""
        rows: dict[tuple[Buffer, Expr, Expr], dict[int, T]] = defaultdict(dict)
        for item in items:
            buffer, offset, predicate = access(item)
            shift = index.terms_of(offset)[1]
            rows[buffer, index.sub(offset, shift), predicate][shift] = item
        for (buffer, base, predicate), row in rows.items():
            scalar = self._kernel.scope_of(buffer) == "local" or base.reads_data or predicate.reads_data
            for shift in sorted(row):
                lanes = 1 if scalar else VECTOR_BYTES // buffer.dtype.bytes
                while lanes > 1 and not (
                    all(shift + lane in row for lane in range(lanes))
                    and index.floormod(index.add(base, shift), lanes) is ZERO
                ):
                    lanes //= 2
                if shift in row:
                    yield [row.pop(shift + lane) for lane in range(lanes)]

    def _vector_at(self, buffer: Buffer, offset: str, lanes: int, writable: bool) -> tuple[str, str]:
        """The type of a vector in a buffer, and the text that reads or writes it."""
        vector = self._dialect.vector_type.format(element=self._dialect.stored_type(buffer.dtype), lanes=lanes)
        pointer = self._dialect.pointer_type(vector, self._kernel.scope_of(buffer), writable)
        return vector, f"*({pointer})&{self._names[buffer]}[{offset}]"

    def _load_vectors(self, roots: Sequence[Expr]) -> None:
        loaded = [node for node in postorder(roots, lambda node: node.reads_data, _evaluated) if node.op is Op.READ]
        for run in self._runs(loaded, lambda read: (read.value, read.args[0], read.args[1])):
            if len(run) > 1:
                buffer, (offset, predicate) = run[0].value, self._evaluate(run[0].args)
                name = self._names.fresh("v")
                vector, load = self._vector_at(buffer, offset, len(run), writable=False)
                if run[0].args[1] is TRUE:
                    self.lines.append(f"const {vector} {name} = {load};")
                else:
                    zero = self._dialect.vector_of.format(vector=vector, values=0)
                    self.lines += [f"{vector} {name} = {zero};", f"if ({predicate}) {name} = {load};"]
                for lane, read in enumerate(run):
                    self._texts[read] = _loaded(Atom(self._dialect.lane.format(name=name, lane=lane)), buffer)

    def _evaluate(self, roots: Sequence[Expr]) -> list[str]:
        nodes = list(postorder(roots, lambda node: node not in self._texts, _evaluated))
        uses = Counter([*roots, *(arg for node in nodes for arg in _evaluated(node))])
        for node in nodes:
            if node.op is Op.APPLY:
                self._texts[node] = self._of_assembly(node)
                continue
            if node.dtype == dt.INDEX:
                self._types[node] = self._index_type(node)
            text = self._text(node)
            # A shuffle takes the whole warp, so it may not end up in one arm of a conditional.
            named = uses[node] > 1 or len(text) > LONGEST_INLINE or (node.op is Op.CALL and len(node.args) > 1)
            self._texts[node] = self._declare(self._type(node), text) if node.args and named else text
        return [self._texts[root] for root in roots]

    def _of_assembly(self, node: Expr) -> str:
        operands = [self._texts[arg] for arg in _evaluated(node)]
        match node.value:
            case Ptx() as code:
                results = [self._names.fresh("r") for _ in range(code.results)]
                starts = [f" = {each}" for each in operands] if code.updates else [""] * code.results
                declared = (name + start for name, start in zip(results, starts, strict=False))
                self.lines.append(f"{self._dialect.types[node.dtype]} {', '.join(declared)};")
                outputs = [f'"{"+" if code.updates else "="}{_CONSTRAINTS[node.dtype]}"({name})' for name in results]
                self._assemble(code, outputs, node.args[code.results * code.updates :])
                return " ".join(results)
            case Result(number):
                return Atom(operands[0].split()[number])
            case Register():
                return self._scalars.register(operands, node.args[0].dtype)
            case TensorMap():
                return self._scalars.convert(Atom(f"&{self._kernel.maps[node]}"), dt.UINT64)
        place = Atom(f"&{self._names[node.args[0].value]}[{operands[0]}]")
        return self._scalars.convert(
            call("__cvta_generic_to_shared", place) if node.dtype.bits == 32 else place, node.dtype
        )

    def _assemble(self, code: Ptx, outputs: Sequence[str], operands: Sequence[Expr]) -> None:
        named = [self._declare(each.dtype, text) for each, text in zip(operands, self._evaluate(operands), strict=True)]
        inputs = (f'"{_CONSTRAINTS[each.dtype]}"({name})' for each, name in zip(operands, named, strict=True))
        text = json.dumps(f"{{\n{code.text}\n}}")
        memory = ' : "memory"' * any(is_a(each, Address) for each in postorder(operands))
        self.lines.append(f"asm volatile({text} : {', '.join(outputs)} : {', '.join(inputs)}{memory});")

    def _declare(self, dtype: DType, text: str) -> Atom:
        if text in self._temporaries:
            return Atom(text)
        self._temporaries.add(name := self._names.fresh("t"))
        self.lines.append(f"const {self._dialect.types[dtype]} {name} = {text};")
        return Atom(name)

    def _type(self, node: Expr) -> DType:
        return self._types.get(node, node.dtype)

    def _index_type(self, node: Expr) -> DType:
        if node.op is not Op.CAST and any(self._types.get(arg) == dt.INT64 for arg in node.args):
            return dt.INT64
        if node.op is Op.LINEAR and _reach(node) >= _INT32[1]:
            return dt.INT64
        return index_type(node)

    def _as(self, node: Expr, dtype: DType) -> str:
        """The text of an operand, widened if it is an index in fewer bits."""
        text = self._texts[node]
        return text if self._type(node) == dtype else self._scalars.convert(text, dtype)

    def _text(self, node: Expr) -> str:
        scalars, dtype, args = self._scalars, self._type(node), [self._texts[arg] for arg in node.args]
        match node.op:
            case Op.CONST:
                return scalars.literal(node.value, dtype)
            case Op.VAR:
                return Atom(self._names[node])
            case Op.READ:
                element = _loaded(Atom(f"{self._names[node.value]}[{args[0]}]"), node.value)
                zero = scalars.literal(0, dt.UINT16 if dtype.is_narrow_float else dtype)
                return element if node.args[1] is TRUE else f"{operand(args[1])} ? {operand(element)} : {operand(zero)}"
            case Op.LINEAR:
                return self._sum(node, dtype)
            case Op.CAST:
                return scalars.cast(args[0], self._type(node.args[0]), dtype)
            case Op.CALL:
                return scalars.intrinsic(node.value, args, dtype)
            case Op.SELECT:
                first, second = (operand(self._as(arg, dtype)) for arg in node.args[1:])
                return f"{operand(args[0])} ? {first} : {second}"
            case Op.NOT | Op.NEG:
                return scalars.unary(node.op, self._as(node.args[0], dtype), dtype)
        if node.dtype == dt.BOOL:
            return scalars.binary(node.op, args[0], args[1], self._type(node.args[0]))
        a, b = (self._as(arg, dtype) for arg in node.args)
        divides_index = node.dtype == dt.INDEX and node.op in (Op.FLOORDIV, Op.FLOORMOD)
        if divides_index and node.args[0].lo >= 0 and node.args[1].lo > 0:
            symbol = "/" if node.op is Op.FLOORDIV else "%"  # Unsigned division by a constant is the cheaper.
            return scalars.convert(f"{scalars.convert(a, dtype.unsigned)} {symbol} {operand(b)}", dtype)
        return scalars.binary(node.op, a, b, dtype)

    def _sum(self, node: Expr, dtype: DType) -> str:
        factors, constant = node.value
        wraps = _reach(node) >= 2**63 and (node.reads_data or _reach(node) < math.inf)  # Calls keep sizes small.
        working = dt.UINT64 if wraps else dtype
        parts = [(operand(self._as(term, working)), factor) for term, factor in zip(node.args, factors, strict=True)]
        text = ""
        for term, factor in [*parts, *([("", constant)] if constant else [])]:
            scale = self._scalars.literal(abs(factor) % 2**64, working)
            product = scale if not term else term if abs(factor) == 1 else f"{term} * {scale}"
            text += (f" {'-' if factor < 0 else '+'} " if text else "-" * (factor < 0)) + product
        return self._scalars.convert(text, dtype) if wraps else text


def _evaluated(node: Expr) -> Sequence[Expr]:
    """The operands whose values it needs. An address reads nothing, and the host makes a tensor map."""
    if node.op is not Op.APPLY:
        return node.args
    return node.args[0].args[:1] if is_a(node, Address) else () if is_a(node, TensorMap) else node.args


def _reach(node: Expr) -> float:
    """A bound on the magnitude of every partial sum."""
    factors, constant = node.value
    terms = zip(node.args, factors, strict=True)
    reach: float = abs(constant) + sum(abs(factor) * max(-term.lo, term.hi, 1) for term, factor in terms)
    return reach


def _loaded(element: Atom, buffer: Buffer) -> str:
    return f"{element} != 0" if buffer.dtype == dt.BOOL else element
