"""One instruction, and what follows from its formula."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tilewright.caching import cached_property
from tilewright.errors import DefinitionError
from tilewright.instructions.fragments import WARP, Fragment
from tilewright.ir import TRUE, ZERO, ComputeOp, Dag, Expr, Op, PlaceholderOp, postorder
from tilewright.ir import dtype as dt
from tilewright.ir.intervals import Interval, Intervals
from tilewright.machine import Target

MAX_BYTES = 4096  # Of the results, and of each operand.
MAX_RESULTS = 1024
MAX_DEPTH = 256
MAX_VALUE_BYTES = 256  # A larger operand is passed by its address.
OPERAND_NAMES = "abcd"
_WARP_ROOM = 8  # A warp's tiles may be so many times larger.
SHARED_DEPTH = 64  # Such rows are 128 bytes, which is the one layout that is described to the hardware.


@dataclass(frozen=True, eq=False)
class Instruction:
    """It adds the sum that `formula` defines to a tile of totals. Make one with `declare`."""

    name: str
    #: A sum over placeholders, whose dimensions are the layouts of the operands.
    formula: ComputeOp = field(repr=False)
    #: LLVM's names of what a CPU needs to run the code, or a GPU's architecture. Other targets compute the formula.
    features: tuple[str, ...] = ()
    #: LLVM IR that makes `%result` from `%total` and the operands, `%a`, `%b` and so on.
    llvm: str = field(default="", repr=False)
    #: Its time, as a number of vector multiply-adds.
    cost: float = 1
    #: For each operand, the least and greatest values for which the code is exact, if its type has others.
    limits: tuple[Interval | None, ...] = ()
    #: How many copies of it fit the registers, down and across, if it takes a tile of rows and columns.
    copies: tuple[int, int] = (2, 2)
    #: Whether it may flush denormals or round otherwise than a sum does. The search then needs `precision=`.
    is_loose: bool = False
    #: Whether a default schedule may use it. The search checks every candidate, and so may use any.
    is_trusted: bool = False
    #: For a GPU: PTX that adds to the registers `{total}`, from the operands `{a}`, `{b}` and so on.
    ptx: str = field(default="", repr=False)
    #: For a GPU: how a warp holds the totals, and then each operand. None for one that is read from shared memory.
    fragments: tuple[Fragment | None, ...] = field(default=(), repr=False)
    #: How many warps must run it together, each with a tile of its own.
    warps: int = 1

    def __post_init__(self) -> None:
        if fault := self._fault():
            raise DefinitionError(f"the instruction {self.name!r} {fault}")

    def _fault(self) -> str | None:
        op = self.formula
        if not isinstance(op, ComputeOp) or not op.reducer or op.reducer.operators != (Op.ADD,):
            return "needs a te.compute whose formula is one te.sum"
        if op.sizes or op.init or op.where is not TRUE or any(axis.begin is not ZERO for axis in op.reduce_axis):
            return "needs a sum over fixed ranges from zero, with no `where` and no `init`"
        axes = {axis.var: axis.extent.value for axis in (*op.axis, *op.reduce_axis) if axis.extent.hi > 1}
        if not 0 < len(op.loads) == len(op.input_tensors) <= len(OPERAND_NAMES):
            return f"must read from 1 to {len(OPERAND_NAMES)} placeholders, once each"
        for load in op.loads:
            long = [(place, size) for place, size in zip(load.args, load.value.shape, strict=True) if size != 1]
            is_whole = all(axes.get(place) == size for place, size in long) and len(dict(long)) == len(long)
            if not is_whole or not isinstance(load.value.op, PlaceholderOp) or load.dtype == dt.BOOL:
                return f"must read all of a placeholder of numbers, with another axis for each dimension, not `{load}`"
        if any(node.op is Op.VAR for node in postorder(op.body, lambda node: node.op is not Op.LOAD)):
            return "may use its axes only as subscripts"
        sizes = [tensor.size * tensor.dtype.bytes for tensor in (op.output(), *op.input_tensors)]
        results, nbytes = (limit * (_WARP_ROOM if self.fragments else 1) for limit in (MAX_RESULTS, MAX_BYTES))
        if not (0 < min(sizes) <= max(sizes) <= nbytes and self.results <= results and self.depth <= MAX_DEPTH):
            return f"may have {results} results, {MAX_DEPTH} terms in each, and {nbytes} bytes in an operand"
        if (self.fragments or self.ptx) and (fault := self._fault_in_warp()):
            return fault
        if self.results & self.results - 1 or self.results < 2:
            return f"must have 2, 4, 8 or another power of two of results, not {self.results}"
        return None if len(self.limits) in (0, len(op.loads)) else "needs limits for each operand, or for none"

    def _fault_in_warp(self) -> str | None:
        tiles = [self.formula.output(), *(load.value for load in self.operands)]
        if len(self.fragments) != len(tiles) or not self.fragments[0] or self.llvm or self.warps < 1:
            return "is for a GPU, so it needs a fragment for its totals and one for each operand, and no LLVM"
        if self.dtype.bits != 32 or not self.formula.axis:
            return "is for a GPU, so its totals must be a tile of 32-bit numbers"
        for tile, fragment in zip(tiles, self.fragments, strict=True):
            if fragment is None and (tile.ndim != 2 or tile.dtype.bits != 16 or tile.shape[1] != SHARED_DEPTH):
                return f"can read from shared memory only rows of {SHARED_DEPTH} 16-bit terms, unlike {tile.name!r}"
            if fragment and not fragment.covers(int(tile.size)):
                return f"has a fragment that does not give each element of {tile.name!r} to one of {WARP} threads"
            if fragment and (tile.dtype.bits not in (8, 16, 32) or fragment.length * tile.dtype.bits % 32):
                return f"has a fragment of {tile.name!r} that is not whole registers of 8, 16 or 32-bit elements"
        return None

    @property
    def operands(self) -> tuple[Expr, ...]:
        """The formula's reads."""
        return self.formula.loads

    @property
    def dtype(self) -> dt.DType:
        return self.formula.output().dtype

    @property
    def results(self) -> int:
        return int(self.formula.output().size)

    @property
    def depth(self) -> int:
        """The terms of each result."""
        return math.prod(int(axis.extent) for axis in self.formula.reduce_axis)

    @cached_property
    def ranges(self) -> Sequence[Interval]:
        limits = self.limits or [None] * len(self.operands)
        return [given or load.dtype.limits for given, load in zip(limits, self.operands, strict=True)]

    @cached_property
    def is_lanewise(self) -> bool:
        """Whether each result reads one word of each operand, in its own lane. It then serves any vector loop."""
        op = self.formula
        if len(op.axis) != 1 or len(op.reduce_axis) != 1 or self.fragments:
            return False
        lanes = [op.axis[0].var, op.reduce_axis[0].var]
        in_words = all(load.dtype.bits * self.depth in (8, 16, 32, 64) for load in self.operands)
        return in_words and all(list(map(id, load.args)) == list(map(id, lanes)) for load in self.operands)

    @cached_property
    def is_product(self) -> bool:
        """Whether it multiplies two narrow operands in the type of its 32-bit results, or rounds wide ones first."""
        (term,) = self.formula.body
        if self.rounds_operands:
            return term.op is Op.MUL and list(map(id, term.args)) == list(map(id, self.operands))
        factors = [each.args[0] for each in term.args if each.op is Op.CAST] if term.op is Op.MUL else []
        widths = {each.dtype.bits for each in factors if each.op is Op.LOAD}
        is_narrow = list(map(id, factors)) == list(map(id, self.operands)) and widths in ({8}, {16})
        return is_narrow and self.dtype in (dt.INT32, dt.FLOAT32) and self.depth * max(widths) % 32 == 0

    @property
    def rounds_operands(self) -> bool:
        """Whether it takes float32 and keeps fewer of its bits, as TF32 does."""
        return bool(self.fragments) and self.is_loose and all(load.dtype == dt.FLOAT32 for load in self.operands)

    @property
    def arithmetic(self) -> str:
        """The kind of a product's work, under which its ceiling is listed."""
        return "bfloat16" if self.dtype.is_float else "int8"

    @cached_property
    def ignores_zeros(self) -> bool:
        """Whether operands that are all zero add nothing, so that they can fill a tile that is not full."""
        return Intervals(dict.fromkeys(self.operands, (0, 0)))(self.formula.body[0]) == (0, 0)

    @cached_property
    def dag(self) -> Dag:
        return Dag([*self.formula.input_tensors, self.formula.output()])

    @cached_property
    def digest(self) -> str:
        """Of all that decides what it computes."""
        facts: list[object] = [self.dag.structural_hash, self.features, self.llvm, self.limits]
        facts += [self.ptx, self.fragments, self.warps] if self.fragments else []
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:12]

    def runs_on(self, target: Target) -> bool:
        return bool(self.llvm or self.ptx) and target.has(self.features)

    def is_by_address(self, operand: Expr) -> bool:
        return self.works_in_memory or bool(
            not self.is_lanewise and operand.value.size * operand.dtype.bytes > MAX_VALUE_BYTES
        )

    @property
    def works_in_memory(self) -> bool:
        """Whether its totals are too many for a value. Its code then takes several steps, and updates them in place."""
        return not self.is_lanewise and self.results * self.dtype.bytes > MAX_VALUE_BYTES

    def __str__(self) -> str:
        return self.name
