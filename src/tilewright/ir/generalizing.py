"""One definition with open sizes, from several of fixed sizes that differ only in their numbers.

How the numbers follow from the shapes is a guess. It is never relied on: each further definition is compared in full.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from tilewright.errors import DefinitionError
from tilewright.ir import arith, index
from tilewright.ir import dtype as dt
from tilewright.ir.dag import Dag
from tilewright.ir.expr import Expr, const, is_size, size_variable
from tilewright.ir.sizes import with_sizes
from tilewright.ir.skeleton import Skeleton
from tilewright.ir.walk import Substitution

Numbers = Sequence[Expr]
#: The values of one number in all the samples.
History = tuple[int, ...]


class Generalized:
    """What `skeleton` has in common with the `others` of its text.

    A dimension that differs among them is a size. Any other number that differs is an expression of sizes if a simple
    one fits, and else one of the `parameters`, as `1 / n` or `n // 2` is.
    """

    def __init__(self, skeleton: Skeleton, others: Sequence[Numbers]) -> None:
        columns = zip(skeleton.numbers, *others, strict=True)
        fit = _Fit()
        self._dimensions = [fit.shape(x.name, list(itertools.islice(columns, x.ndim))) for x in skeleton.dag.inputs]
        self._text, self._formulas = skeleton.text, [*itertools.chain(*self._dimensions), *map(fit.number, columns)]
        self.parameters = fit.parameters
        self.dag = Dag(skeleton.filled(self._formulas))

    def parameters_for(self, skeleton: Skeleton) -> list[Expr] | None:
        """The values with which it is that definition at that definition's shapes, or None if there are none."""
        if skeleton.text == self._text:
            values = _matched(self._formulas, skeleton.numbers)
        else:
            values = self._matched_once_simplified(skeleton)
        return None if values is None else [values.get(each, const(0, each.dtype)) for each in self.parameters]

    def _matched_once_simplified(self, skeleton: Skeleton) -> dict[Expr, Expr] | None:
        """A size of 0 or 1, or one that is equal to another by chance, leaves simpler formulas."""
        dimensions = list(itertools.chain(*self._dimensions))
        sizes = _matched(dimensions, skeleton.numbers[: len(dimensions)])
        if sizes is None or any(each.dtype == dt.INDEX for each in self.parameters):
            return None
        try:
            own = Skeleton(with_sizes(self.dag, sizes))
        except DefinitionError:
            return None
        return _matched(own.numbers, skeleton.numbers) if own.text == skeleton.text else None


def _matched(formulas: Sequence[Expr], numbers: Numbers) -> dict[Expr, Expr] | None:
    """The values of the variables for which the formulas give the numbers. Each variable is one of the formulas."""
    if len(formulas) != len(numbers):
        return None
    pairs = list(zip(formulas, numbers, strict=True))
    values = {formula: number for formula, number in pairs if is_size(formula)}
    at = Substitution(values)
    return values if all(at(formula) is number for formula, number in pairs) else None


class _Fit:
    """Finds a formula for each number in turn, over the variables that earlier ones have needed."""

    def __init__(self) -> None:
        self.parameters: list[Expr] = []
        self._found: dict[tuple[Expr, ...], Expr] = {}
        self._terms: dict[Expr, History] = {}

    def shape(self, name: str, columns: Sequence[tuple[Expr, ...]]) -> list[Expr]:
        """Dimensions that were always equal share a size."""
        shape = []
        for axis, column in enumerate(columns):
            if _varies(column) and column not in self._found:
                self._add(column, size_variable(f"{name}[{axis}]", least=0))
            shape.append(self._found.get(column, column[0]))
        sizes = [size for size in shape if is_size(size)]
        for start, stop in itertools.combinations(range(len(sizes) + 1), 2):  # What a reshape may make of them.
            samples = zip(*(self._terms[size] for size in sizes[start:stop]), strict=True)
            self._terms.setdefault(index.product(sizes[start:stop]), tuple(map(math.prod, samples)))
        return shape

    def number(self, column: tuple[Expr, ...]) -> Expr:
        if not _varies(column):
            return column[0]
        if column not in self._found:
            dtype, values = column[0].dtype, tuple(number.value for number in column)
            if not dtype.is_float and (fits := sorted(_linear_fits(values, self._terms), key=lambda fit: fit[0])):
                self._found[column] = arith.cast(dtype, fits[0][1])
            else:
                self.parameters.append(size_variable("number", dtype, 0 if min(values) >= 0 else -math.inf))
                self._add(column, self.parameters[-1])
        return self._found[column]

    def _add(self, column: tuple[Expr, ...], variable: Expr) -> None:
        self._found[column] = variable
        if variable.dtype == dt.INDEX:
            self._terms[variable] = tuple(number.value for number in column)


def _varies(column: Sequence[Expr]) -> bool:
    return any(number is not column[0] for number in column)


def _linear_fits(values: History, terms: Mapping[Expr, History]) -> Iterator[tuple[int, Expr]]:
    """Each a * term + b that gives the values, after how many of a and b are fitted. There must be more samples."""
    for term, history in terms.items():
        points = dict(zip(history, values, strict=True))
        if len(points) < 2:
            continue
        (x0, y0), (x1, y1), *_ = points.items()
        slope = (y1 - y0) // (x1 - x0)
        offset = y0 - slope * x0
        freedom = (abs(slope) != 1) + (offset != 0)
        if freedom < len(points) and all(slope * x + offset == y for x, y in zip(history, values, strict=True)):
            yield freedom, index.add(index.mul(term, slope), offset)
