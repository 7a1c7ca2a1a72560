"""The loops of a sort, which also picks the first few of many keys at little more than the cost of reading them.

A key joins the candidates only if it comes before the last one that is wanted so far. Whenever they fill their buffer,
they are merge sorted and cut back. With all keys wanted, that happens once.
"""

from tilewright.ir import ONE, ZERO, Expr, arith, const, index, logical_not, variable
from tilewright.ir import dtype as dt
from tilewright.ir.flow import SortOp
from tilewright.ir.reach import loop_variable
from tilewright.lower.loops import Allocate, Block, Buffer, Routine, Store, Write, guarded, loop, store

_SPARE = 16  # Candidates, so that a sort for very few is not begun too often.
_MOST_PASSES = 48


def sorting_routine(op: SortOp) -> Routine:
    """It takes the keys and the positions."""
    *rows, length = op.keys.shape
    keys = Buffer("keys", op.keys.dtype, op.keys.shape)
    positions = Buffer("positions", dt.INT64, op.output().shape)
    row = loop_variable("row", count := index.product(rows))
    body = _Row(op, index.as_index(length), index.as_index(positions.shape[-1])).sort(keys, positions, row)
    is_needed = index.less(0, positions.size)
    return Routine(op.name, (keys, positions), guarded(is_needed, loop(row, count, body, "parallel")))


class _Number:
    """A variable that the code changes."""

    def __init__(self, name: str) -> None:
        self.buffer = Buffer(name, dt.INT64, (1,), "local")
        self.value = self.buffer.read(ZERO)

    def becomes(self, value: Expr | int) -> Write:
        return Write(self.buffer, ZERO, _whole(value))


class _Row:
    """Candidates lie in one half of a buffer, from `side` on, and each pass of a sort merges them into the other."""

    def __init__(self, op: SortOp, length: Expr, wanted: Expr) -> None:
        self._is_descending, self._length, self._wanted = op.is_descending, length, wanted
        self._half = index.minimum(length, index.linear([(wanted, 2)], _SPARE))
        shape = (index.as_size(index.linear([(self._half, 2)], 1)),)  # A merge looks one past its end.
        self._keys, self._places = Buffer("candidates", op.keys.dtype, shape), Buffer("places", dt.INT64, shape)
        self._bar = Buffer("bar", op.keys.dtype, (1,), "local")
        names = ("count", "side", "width", "left", "right")
        self._numbers = self._count, self._side, self._width, self._left, self._right = [*map(_Number, names)]

    def sort(self, keys: Buffer, positions: Buffer, row: Expr) -> Block:
        count, side, wanted = self._count, self._side, _whole(self._wanted)
        i, j = loop_variable("i", self._length), loop_variable("j", self._wanted)
        key, end = keys.read(index.add(index.mul(row, self._length), i)), _at(side.value + count.value)
        join = Store((Write(self._keys, end, key), Write(self._places, end, _whole(i)), count.becomes(count.value + 1)))
        last = self._keys.read(_at(side.value + wanted - 1))
        cut_back = (*self._merge_sort(), Store((count.becomes(wanted), Write(self._bar, ZERO, last))))
        is_welcome = index.less(i, self._half) | self._precedes(key, self._bar.read(ZERO))
        step = guarded(is_welcome, (join, *guarded(count.value == _whole(self._half), cut_back)))
        result = store(
            positions, index.add(index.mul(row, self._wanted), j), self._places.read(_at(side.value + _whole(j)))
        )
        return (
            *map(Allocate, (self._keys, self._places, self._bar, *(each.buffer for each in self._numbers))),
            Store((count.becomes(0), side.becomes(0), Write(self._bar, ZERO, const(0, keys.dtype)))),
            *loop(i, self._length, step),
            *guarded(count.value > wanted, self._merge_sort()),
            *loop(j, self._wanted, (result,)),
        )

    def _merge_sort(self) -> Block:
        count, side, width, left, right = (each.value for each in self._numbers)
        run, step = (variable(name, bounds=(0, 2**48)) for name in ("run", "step"))
        start, other = _whole(run) * width * 2, _whole(self._half) - side
        middle, end = (arith.select(x < count, x, count) for x in (start + width, start + width * 2))
        keys = [self._keys.read(_at(side + each)) for each in (left, right)]
        takes_right = (left >= middle) | ((right < end) & self._precedes(keys[1], keys[0]))
        source, target = _at(side + arith.select(takes_right, right, left)), _at(other + start + _whole(step))
        take = Store(
            (
                Write(self._keys, target, arith.select(takes_right, keys[1], keys[0])),
                Write(self._places, target, self._places.read(source)),
                self._left.becomes(left + _whole(logical_not(takes_right))),
                self._right.becomes(right + _whole(takes_right)),
            )
        )
        merge = Store((self._left.becomes(start), self._right.becomes(middle))), *loop(step, _at(end - start), (take,))
        one_pass = (
            *loop(run, _at((count + width * 2 - 1) // (width * 2)), merge),
            Store((self._side.becomes(other), self._width.becomes(width * 2))),
        )
        passes = const(_MOST_PASSES)
        return Store((self._width.becomes(ONE),)), *loop(
            loop_variable("pass", passes), passes, guarded(width < count, one_pass)
        )

    def _precedes(self, a: Expr, b: Expr) -> Expr:
        a, b = (b, a) if self._is_descending else (a, b)
        is_before: Expr = logical_not(a >= b) & (a == a) if a.dtype.is_float else a < b
        return is_before


def _whole(value: Expr | int) -> Expr:
    return arith.cast(dt.INT64, value) if isinstance(value, Expr) else const(value, dt.INT64)


def _at(value: Expr) -> Expr:
    return arith.cast(dt.INDEX, value)
