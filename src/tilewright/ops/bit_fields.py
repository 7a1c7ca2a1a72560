"""Digits of any radix, packed along the last dimension. A group of them is a number, whose bits go lowest first."""

from typing import Any, NamedTuple

import numpy as np

from tilewright import te
from tilewright.ir import DType, Expr, Tensor, index, vouched_for
from tilewright.ir import dtype as dt
from tilewright.ops.sources import table
from tilewright.ops.stages import ranges, stage


class Grouping(NamedTuple):
    radix: int
    digits: int

    @property
    def bits(self) -> int:
        return int(self.radix**self.digits - 1).bit_length()

    def words(self, count: Any, word_bits: int) -> Any:
        return index.as_size(index.ceildiv(index.ceildiv(count, self.digits) * self.bits, word_bits))

    def powers(self) -> Tensor:
        return table(self.radix ** np.arange(self.digits, dtype=np.int64), "powers")


def _regrouped(x: Tensor, own_bits: int, bits: int, count: Any) -> Tensor:
    """The same stream of bits, cut into `count` numbers of another width. Zeros follow its end."""
    (k,) = ranges([bits], ["bit"])

    def element(*i: Expr) -> Any:
        place, shift = (i[-1] * bits + k) // own_bits, te.cast((i[-1] * bits + k) % own_bits, dt.INT64)
        source = te.if_then_else(place < x.shape[-1], te.cast(x(*i[:-1], place), dt.INT64), 0)
        return te.sum((source >> shift & 1) << te.cast(k, dt.INT64), axis=k)

    return vouched_for(stage((*x.shape[:-1], count), element, "fields"))


def pack(x: Tensor, *, grouping: Grouping, dtype: DType) -> Tensor:
    powers, (k,), count = grouping.powers(), ranges([grouping.digits], ["digit"]), x.shape[-1]

    def number(*i: Expr) -> Any:
        place = i[-1] * grouping.digits + k
        return te.sum(te.if_then_else(place < count, te.cast(x(*i[:-1], place), dt.INT64), 0) * powers(k), axis=k)

    numbers = stage((*x.shape[:-1], index.as_size(index.ceildiv(count, grouping.digits))), number, "groups")
    words = _regrouped(numbers, grouping.bits, dtype.bits, grouping.words(count, dtype.bits))
    return stage(words.shape, lambda *i: te.cast(words(*i), dtype), "packed")


def unpack(x: Tensor, *, grouping: Grouping, count: Any) -> Tensor:
    powers, groups = grouping.powers(), index.as_size(index.ceildiv(count, grouping.digits))
    numbers = _regrouped(x, x.dtype.bits, grouping.bits, groups)

    def digit(*i: Expr) -> Expr:
        number = numbers(*i[:-1], i[-1] // grouping.digits)
        return te.cast(number // powers(i[-1] % grouping.digits) % grouping.radix, dt.UINT8)

    return vouched_for(stage((*x.shape[:-1], count), digit, "digits"))
