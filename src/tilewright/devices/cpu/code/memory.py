"""Loads and stores: contiguous, strided or lane by lane, with or without a mask. None of them branches."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.devices.cpu.code.writer import Value, Writer, constant, element_type, vector_type
from tilewright.ir import ZERO, DType, Expr, Op, Substitution, const, index
from tilewright.ir import dtype as dt

# The longest load: an inlined stage reads 8-byte elements in each of a 64-byte vector's lanes.
ZEROS = "@tw.zeros = private unnamed_addr constant [2048 x i8] zeroinitializer, align 64"
WIDEST_VECTOR = 4 * 64  # In bytes, with interleaving.
MAX_SHUFFLED_STRIDE = 4


class Address(NamedTuple):
    """base + stride * lane + shift. Unrolled accesses share their base, and so a register."""

    base: Expr
    stride: int
    shift: int


def linear_address(offset: Expr, lane: Expr | None) -> Address | None:
    """None if the lanes are not evenly spaced."""
    terms, shift = index.terms_of(offset)
    stride = terms.pop(lane, 0) if lane is not None else 0
    if not terms:
        return Address(ZERO, stride, shift)
    if any(lane in term.vars for term in terms):
        return None
    return Address(index.linear(terms.items()), stride, shift)


def near_places(offset: Expr, lane: Expr, lanes: int, unit: int) -> tuple[Expr, list[int]] | None:
    """A base, and each lane's fixed distance from it in `unit`s, if a few whole vectors hold them all."""
    terms, shift = index.terms_of(offset)
    varying = index.linear(((term, n) for term, n in terms.items() if lane in term.vars), shift)
    if varying.vars != {lane} or varying.reads_data or varying.hi - varying.lo > MAX_SHUFFLED_STRIDE * lanes * unit:
        return None
    places = [Substitution({lane: const(n)})(varying).value for n in range(lanes)]
    if any((place - places[0]) % unit for place in places) or len(set(places)) < 3:
        return None
    return index.add(index.sub(offset, varying), places[0]), [(place - places[0]) // unit for place in places]


def leading_lanes(mask: Expr, lane: Expr) -> int | None:
    """n, if the mask is lane < n."""
    return mask.args[1].value if mask.op is Op.LT and mask.args[0] is lane and mask.args[1].is_const else None


class Memory:
    """Accesses to elements of one type, or to words of a buffer's `own` elements, in which offsets are counted."""

    def __init__(self, out: Writer, dtype: DType, own: DType | None = None) -> None:
        self._out, self._dtype = out, dtype
        self._own = own = own or dtype
        self._element, self._unit = ("i8" if each.bits < 8 else element_type(each) for each in (dtype, own))
        self._align, self.parts = own.bytes, dtype.bytes // own.bytes

    def advance(self, pointer: Value, offset: Value | int) -> Value:
        return self._out.advance(pointer, self._unit, constant(offset, "i64") if isinstance(offset, int) else offset)

    def _plain_load(self, pointer: Value, lanes: int) -> Value:
        loaded = vector_type(self._element, lanes)
        return self._out.emit(f"load {loaded}, {pointer}, align {self._align}", self._element, lanes)

    def _from_memory(self, value: Value) -> Value:
        if self._dtype == dt.BOOL:
            return self._out.binary("icmp ne", value, value.like(0))
        return self._out.resize(value, element_type(self._dtype))

    def _to_memory(self, value: Value) -> Value:
        return self._out.resize(value, "i8", signed=False) if self._dtype.bits < 8 else value

    def gather(self, start: Value, *offsets_and_mask: Value) -> Value:
        """One element for each lane. Zeros where any mask fails."""

        def one_by_one(out: Writer, start: Value, offsets: Value, mask: Value | None = None) -> Value:
            memory, values = Memory(out, self._dtype, self._own), []
            for lane in range(offsets.lanes):
                pointer = memory.advance(start, out.resize(out.lane(offsets, lane), "i64"))
                values.append(memory.load(pointer, 1, mask and out.lane(mask, lane)))
            return out.gather(values, values[0].element, offsets.lanes)

        return self._out.outlined(f"gather.{self._dtype}.{self._own}", one_by_one, start, *offsets_and_mask)

    def load(self, pointer: Value, lanes: int, mask: Value | None) -> Value:
        """Zeros where the mask fails. One condition for all lanes just swaps the address."""
        out = self._out
        if mask is not None and mask.lanes > 1:
            zero = constant(0, self._element, lanes)
            call = f"call {zero.type} @llvm.masked.load.{zero.suffix}.p0({pointer}, i32 {self._align}, {mask}, {zero})"
            return self._from_memory(out.emit(call, self._element, lanes))
        if mask is not None:
            out.declarations[ZEROS] = None
            pointer = out.select(mask, pointer, Value("@tw.zeros", "ptr"))
        return self._from_memory(self._plain_load(pointer, lanes))

    def load_picked(self, pointer: Value, wanted: Sequence[int], mask: Value | None) -> Value:
        """Two overlapping loads span the lanes' elements exactly, so nothing past the last one is touched."""
        lowest, span = min(wanted), max(wanted) - min(wanted) + 1
        first = self.advance(pointer, lowest * self.parts)
        width = 1 << (span - 1).bit_length() - 1
        places = [place - lowest for place in wanted]

        def part(start: int) -> Value:
            own = mask
            if mask is not None and mask.lanes > 1:
                takers = [places.index(n) if n in places else mask.lanes for n in range(start, start + width)]
                own = self._out.mix(mask, mask.like(False), takers)
            return self.load(self.advance(first, start * self.parts), width, own)

        picks = [place if place < width else place + 2 * width - span for place in places]
        return self._out.mix(part(0), part(span - width), picks)

    def store(self, pointer: Value, value: Value) -> None:
        self._out.do(f"store {self._to_memory(value)}, {pointer}, align {self._align}")

    def store_masked(self, pointer: Value, value: Value, mask: Value) -> None:
        value = self._to_memory(value)
        self._out.do(f"call void @llvm.masked.store.{value.suffix}.p0({value}, {pointer}, i32 {self._align}, {mask})")

    def store_blended(self, pointer: Value, value: Value, mask: Value) -> None:
        """For memory that is private and wholly addressable. It leaves LLVM free to keep that in a register."""
        self.store(pointer, self._out.select(mask, value, self.load(pointer, value.lanes, None)))

    def store_leading(self, pointer: Value, value: Value, count: int) -> None:
        """A few narrow stores beat one masked store, which some CPUs run as microcode."""
        done = 0
        while done < count:
            width = 1 << (count - done).bit_length() - 1
            self.store(self.advance(pointer, done), self._out.shuffle(value, range(done, done + width)))
            done += width
