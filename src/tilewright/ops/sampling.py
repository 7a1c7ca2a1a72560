"""Reading images, with their channels last, at coordinates that come from data."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from tilewright import te
from tilewright.ir import TRUE, Expr, Tensor, index, ravel, vouched_for
from tilewright.ir import dtype as dt
from tilewright.ir.sizes import requiring
from tilewright.ops.stages import stage
from tilewright.ops.windows import Window

Mode = Literal["nearest", "linear", "cubic"]
Padding = Literal["zeros", "border", "reflection"]
_FAR = 2.0**30  # No image is as large, and a tap beside it does not overflow.


class Tap(NamedTuple):
    position: Any
    weight: Any
    is_inside: Any = TRUE


def cubic_weights(distance: Any, coefficient: float) -> tuple[Any, Any]:
    """Keys' filter, for a distance up to 1 and for one from 1 to 2."""
    near = ((coefficient + 2) * distance - (coefficient + 3)) * distance**2 + 1
    return near, coefficient * (((distance - 5) * distance + 8) * distance - 4)


def _whole(coordinate: Expr) -> Expr:
    return te.cast(te.min(te.max(coordinate, -_FAR), _FAR), dt.INT32)


def taps_at(coordinate: Expr, mode: Mode) -> list[Tap]:
    if mode == "nearest":
        return [Tap(_whole(te.nearbyint(coordinate)), 1)]
    first, fraction = _whole(te.floor(coordinate)), coordinate - te.floor(coordinate)
    if mode == "linear":
        return [Tap(first, 1 - fraction), Tap(first + 1, fraction)]
    return [Tap(first + n, cubic_weights(abs(n - fraction), -0.75)[n in (-1, 2)]) for n in range(-1, 3)]


def _padded(tap: Tap, size: Any, padding: Padding, is_aligned: bool = False) -> Tap:
    position, last = te.cast(tap.position, dt.INT64), te.cast(size - 1, dt.INT64)
    if padding == "zeros":
        return tap._replace(is_inside=(position >= 0) & (position <= last))
    if padding == "border":
        return tap._replace(position=te.min(te.max(position, 0), last))
    period = 2 * last + (0 if is_aligned else 2)
    turn = position % period
    return tap._replace(position=te.if_then_else(turn > last, period - turn - (not is_aligned), turn))


def _terms(read: Callable[..., Expr], taps: Sequence[Sequence[Tap]]) -> list[Any]:
    """One for each combination of the dimensions' taps. What lies outside is not read."""
    return [
        te.if_then_else(te.all(*(x.is_inside for x in each)), read(*(x.position for x in each)), 0)
        * math.prod(x.weight for x in each)
        for each in itertools.product(*taps)
    ]


def _total(terms: Sequence[Any]) -> Any:
    return sum(terms[1:], terms[0])


def _sampling(x: Tensor, shape: Sequence[Any], formula: Callable[..., Any], name: str) -> Tensor:
    has_pixels = index.less(0, math.prod(x.shape[1:-1])) | index.equal(math.prod(shape), 0)
    return requiring(vouched_for(stage(shape, formula, name)), has_pixels, f"{name!r} has no pixels to read")


def grid_sample(x: Tensor, grid: Tensor, *, mode: Mode, padding: Padding, is_aligned: bool) -> Tensor:
    """The grid's last dimension has coordinates from -1 to 1, that of the image's last dimension first."""
    space = x.shape[1:-1]

    def coordinate(value: Expr, size: Any) -> Any:
        length = te.cast(size, value.dtype)
        return (value + 1) / 2 * (length - 1) if is_aligned else ((value + 1) * length - 1) / 2

    def element(*i: Expr) -> Any:
        taps = [
            [_padded(tap, size, padding, is_aligned) for tap in taps_at(coordinate(grid(*i[:-1], n), size), mode)]
            for n, size in zip(reversed(range(len(space))), space, strict=True)
        ]
        return _total(_terms(lambda *place: x(i[0], *place, i[-1]), taps))

    return _sampling(x, (*grid.shape[:-1], x.shape[-1]), element, "grid_sample")


def affine_grid(theta: Tensor, *, space: Sequence[Any], is_aligned: bool) -> Tensor:
    def coordinate(position: Expr, size: Any) -> Any:
        at, length = te.cast(position, theta.dtype), te.cast(size, theta.dtype)
        return 2 * at / te.max(length - 1, 1) - 1 if is_aligned else (2 * at + 1) / length - 1

    def element(n: Expr, *i: Expr) -> Any:
        point = [*reversed([*map(coordinate, i, space)]), 1]
        return _total([theta(n, i[-1], column) * value for column, value in enumerate(point)])

    return stage((theta.shape[0], *space, len(space)), element, "affine_grid")


def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    bins: Sequence[int],
    samples: int,
    scale: float,
    shift: float,
    is_max: bool,
) -> Tensor:
    """`boxes` has rows (left, top, right, bottom). With no number of `samples`, a bin has about one for each pixel."""

    def walk(box: Expr, position: Expr, axis: int) -> tuple[Any, Any, list[Tap]]:
        """The range of a bin's samples along one axis, their number, and the taps of one."""
        start, end = (boxes(box, column - axis) * scale - shift for column in (1, 3))
        size, last = (end - start if shift else te.max(end - start, 1)) / bins[axis], x.shape[1 + axis] - 1
        count = te.const(samples, x.dtype) if samples else te.max(te.ceil(size), 0)
        first, edge = start + te.cast(position, x.dtype) * size, te.cast(last, x.dtype)
        # However large the box, only so many samples are walked as touch the image.
        ends = [te.min(te.max((at - first) * count / size, 0), count) for at in (-3, edge + 3)]
        k = te.reduce_axis((0, samples) if samples else (_whole(ends[0]), _whole(te.ceil(ends[1]))), "sample")
        at = first + (te.cast(k, x.dtype) + 0.5) * size / count
        taps = taps_at(te.min(te.max(at, 0), edge), "linear")
        inside = (at >= -1) & (at <= edge + 1)
        return k, count, [_padded(tap, last + 1, "border")._replace(is_inside=inside) for tap in taps]

    def counted(box: Expr, *i: Expr) -> Any:
        (_, rows, _), (_, columns, _) = (walk(box, i[axis], axis) for axis in (0, 1))
        return rows * columns

    def folded(box: Expr, *i: Expr) -> Any:
        axes, _, taps = zip(*(walk(box, i[axis], axis) for axis in (0, 1)), strict=True)
        terms = _terms(lambda *place: x(images(box), *place, i[-1]), taps)
        return te.max(te.max(*terms), axis=axes) if is_max else te.sum(_total(terms), axis=axes)

    def element(*i: Expr) -> Any:
        if is_max:
            return te.if_then_else(totals(*i) == -math.inf, 0, totals(*i))
        return totals(*i) / te.max(counted(*i), 1)

    totals = _sampling(x, shape := (boxes.shape[0], *bins, x.shape[-1]), folded, "roi_align.samples")
    return stage(shape, element, "roi_align")


def roi_max_pool(x: Tensor, boxes: Tensor, images: Tensor, *, bins: Sequence[int], scale: float) -> Tensor:
    """The corners are rounded to whole pixels, and both belong to the box."""

    def limits(box: Expr, position: Expr, axis: int) -> list[Expr]:
        start, end = (te.round(boxes(box, column - axis) * scale) for column in (1, 3))
        size, at = te.max(end - start + 1, 1) / bins[axis], te.cast(position, x.dtype)
        ends = te.floor(at * size) + start, te.ceil((at + 1) * size) + start
        return [_whole(te.min(te.max(each, 0), te.cast(x.shape[1 + axis], x.dtype))) for each in ends]

    def largest(box: Expr, *i: Expr) -> Any:
        axes = [te.reduce_axis(tuple(limits(box, i[axis], axis))) for axis in (0, 1)]
        return te.max(x(images(box), *axes, i[-1]), axis=axes)

    def element(box: Expr, *i: Expr) -> Any:
        (top, bottom), (left, right) = (limits(box, i[axis], axis) for axis in (0, 1))
        return te.if_then_else((top < bottom) & (left < right), found(box, *i), 0)

    found = _sampling(x, shape := (boxes.shape[0], *bins, x.shape[-1]), largest, "roi_pool.largest")
    return stage(shape, element, "roi_pool")


def deformed_patches(
    x: Tensor, offsets: Tensor, mask: Tensor | None, *, windows: Sequence[Window], groups: int
) -> Tensor:
    """(image, *position, *tap, group, channel). The last dimension of `offsets` is (group, tap, axis), flattened."""
    count, width, lengths = len(windows), x.shape[-1] // groups, [each.taps for each in windows]

    def element(n: Expr, *i: Expr) -> Any:
        position, tap, (group, channel) = i[:count], i[count:-2], i[-2:]
        entry, taps = ravel([group, *tap], [groups, *lengths]), []
        for axis, window in enumerate(windows):
            regular = te.cast(window.read_at(position[axis], tap[axis]) - window.before, x.dtype)
            at = regular + offsets(n, *position, entry * count + axis)
            taps.append([_padded(each, window.size, "zeros") for each in taps_at(at, "linear")])
        value = _total(_terms(lambda *place: x(n, *place, group * width + channel), taps))
        return value if mask is None else value * mask(n, *position, entry)

    return _sampling(
        x, (x.shape[0], *(each.positions for each in windows), *lengths, groups, width), element, "patches"
    )


def patches_to_image(columns: Tensor, *, windows: Sequence[Window]) -> Tensor:
    """Adds up (image, channel and tap, position), each element where its window has it. Channels come first."""
    lengths, counts = [each.taps for each in windows], [each.positions for each in windows]

    def element(n: Expr, channel: Expr, *i: Expr) -> Any:
        taps = [te.reduce_axis((0, length), "tap") for length in lengths]
        shifted = [at + each.before - tap * each.dilation for at, tap, each in zip(i, taps, windows, strict=True)]
        places = [(at // each.stride, at % each.stride) for at, each in zip(shifted, windows, strict=True)]
        is_hit = [(rest == 0) & (at >= 0) & (at < count) for (at, rest), count in zip(places, counts, strict=True)]
        value = columns(n, ravel([channel, *taps], [1, *lengths]), ravel([at for at, _ in places], counts))
        return te.sum(te.if_then_else(te.all(*is_hit), value, 0), axis=taps, dtype=columns.dtype)

    shape = (columns.shape[0], columns.shape[1] // math.prod(lengths), *(each.size for each in windows))
    return vouched_for(stage(shape, element, "image"))
