"""Image pipelines of many stages. Each is written once, in a dialect that both Tilewright and Halide can speak.

Images have rows first, and any colours before those. A stage that reads a window is smaller than its source, except
where the pipeline repeats the input's edge.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from operator import add
from typing import Any, Protocol

Image = Any  # It has a `shape`, and takes subscripts.
BINOMIAL = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)


class Dialect(Protocol):
    def input(self, *shape: int) -> Image: ...
    def stage(self, shape: Sequence[int], formula: Callable[..., Any]) -> Image: ...
    def min(self, a: Any, b: Any) -> Any: ...
    def max(self, a: Any, b: Any) -> Any: ...
    def sqrt(self, a: Any) -> Any: ...
    def select(self, condition: Any, a: Any, b: Any) -> Any: ...


def unsharp(d: Dialect, height: int, width: int) -> Image:
    """Sharpens a colour image's brightness, and keeps its size."""
    rgb = d.input(3, height, width)
    edged = d.stage(
        (3, height + 4, width + 4), lambda c, y, x: rgb[c, _clamp(d, y - 2, height - 1), _clamp(d, x - 2, width - 1)]
    )
    grey = _grey(d, edged)
    blurred = _weigh(d, grey, BINOMIAL)
    gain = d.stage(blurred.shape, lambda y, x: (2 * grey[y + 2, x + 2] - blurred[y, x]) / (grey[y + 2, x + 2] + 0.25))
    return d.stage(rgb.shape, lambda c, y, x: gain[y, x] * rgb[c, y, x])


def corners(d: Dialect, height: int, width: int) -> Image:
    """The response of Harris and Stephens's detector."""
    gx, gy = _gradients(d, _grey(d, d.input(3, height, width)))
    xx, yy, xy = (_fold(d, _times(d, a, b), 3, add) for a, b in ((gx, gx), (gy, gy), (gx, gy)))

    def response(y, x):
        trace = xx[y, x] + yy[y, x]
        return xx[y, x] * yy[y, x] - xy[y, x] * xy[y, x] - 0.04 * trace * trace

    return d.stage(xx.shape, response)


def edges(d: Dialect, height: int, width: int) -> Image:
    """The first steps of Canny's detector: the gradient of a blurred image, where it is greatest across an edge."""
    gx, gy = _gradients(d, _weigh(d, d.input(height, width), BINOMIAL))
    size = d.stage(gx.shape, lambda y, x: d.sqrt(gx[y, x] * gx[y, x] + gy[y, x] * gy[y, x]))

    def ridge(y, x):
        sideways, upwards = d.max(size[y + 1, x], size[y + 1, x + 2]), d.max(size[y, x + 1], size[y + 2, x + 1])
        return d.max(size[y + 1, x + 1] - d.min(sideways, upwards), 0.0)

    return d.stage(_less(size, 2, 2), ridge)


def guided(d: Dialect, height: int, width: int) -> Image:
    """He, Sun and Tang's filter, which smooths an image except at its edges."""
    image, share = d.input(height, width), 1 / 25
    total, squares = _fold(d, image, 5, add), _fold(d, _times(d, image, image), 5, add)

    def slope(y, x):
        variance = share * squares[y, x] - share * share * total[y, x] * total[y, x]
        return variance / (variance + 0.1)

    slopes = d.stage(total.shape, slope)
    offsets = d.stage(total.shape, lambda y, x: share * total[y, x] * (1 - slopes[y, x]))
    a, b = _fold(d, slopes, 5, add), _fold(d, offsets, 5, add)
    return d.stage(a.shape, lambda y, x: share * (a[y, x] * image[y + 4, x + 4] + b[y, x]))


def top_hat(d: Dialect, height: int, width: int) -> Image:
    """What an opening by a 7 x 7 square removes."""
    image = d.input(height, width)
    opened = _fold(d, _fold(d, image, 7, d.min), 7, d.max)
    return d.stage(opened.shape, lambda y, x: image[y + 6, x + 6] - opened[y, x])


def detail(d: Dialect, height: int, width: int) -> Image:
    """Strengthens the two finest levels of a Laplacian pyramid."""
    image = d.input(height, width)
    half = _halve(d, image)
    coarse = _double(d, _halve(d, half))
    middle = d.stage(coarse.shape, lambda y, x: 1.5 * half[y + 2, x + 2] - 0.5 * coarse[y, x])
    smooth = _double(d, middle)
    return d.stage(smooth.shape, lambda y, x: 2 * image[y + 6, x + 6] - smooth[y, x])


PIPELINES = (unsharp, corners, edges, guided, top_hat, detail)


def _less(image: Image, rows: int, columns: int) -> tuple[int, int]:
    return image.shape[0] - rows, image.shape[1] - columns


def _clamp(d: Dialect, place: Any, last: int) -> Any:
    return d.min(d.max(place, 0), last)


def _grey(d: Dialect, rgb: Image) -> Image:
    return d.stage(rgb.shape[1:], lambda y, x: 0.299 * rgb[0, y, x] + 0.587 * rgb[1, y, x] + 0.114 * rgb[2, y, x])


def _times(d: Dialect, a: Image, b: Image) -> Image:
    return d.stage(a.shape, lambda y, x: a[y, x] * b[y, x])


def _weigh(d: Dialect, image: Image, taps: Sequence[float]) -> Image:
    reach = len(taps) - 1
    down = d.stage(_less(image, reach, 0), lambda y, x: reduce(add, (w * image[y + n, x] for n, w in enumerate(taps))))
    return d.stage(_less(down, 0, reach), lambda y, x: reduce(add, (w * down[y, x + n] for n, w in enumerate(taps))))


def _fold(d: Dialect, image: Image, side: int, combine: Callable[[Any, Any], Any]) -> Image:
    down = d.stage(_less(image, side - 1, 0), lambda y, x: reduce(combine, (image[y + n, x] for n in range(side))))
    return d.stage(_less(down, 0, side - 1), lambda y, x: reduce(combine, (down[y, x + n] for n in range(side))))


def _gradients(d: Dialect, image: Image) -> tuple[Image, Image]:
    """Sobel's."""

    def along(read):
        terms = product(enumerate((1, 2, 1)), ((0, -1 / 8), (2, 1 / 8)))
        return reduce(add, (w * sign * read(across, step) for (across, w), (step, sign) in terms))

    return (
        d.stage(_less(image, 2, 2), lambda y, x: along(lambda across, step: image[y + across, x + step])),
        d.stage(_less(image, 2, 2), lambda y, x: along(lambda across, step: image[y + step, x + across])),
    )


def _halve(d: Dialect, image: Image) -> Image:
    (height, width), taps = ((size - 2) // 2 for size in image.shape), list(enumerate((1 / 8, 3 / 8, 3 / 8, 1 / 8)))
    down = d.stage((height, image.shape[1]), lambda y, x: reduce(add, (w * image[2 * y + n, x] for n, w in taps)))
    return d.stage((height, width), lambda y, x: reduce(add, (w * down[y, 2 * x + n] for n, w in taps)))


def _double(d: Dialect, image: Image) -> Image:
    def between(place, read):
        first, second = read(place // 2), read(place // 2 + 1)
        return d.select(place % 2 == 0, 0.75 * first + 0.25 * second, 0.25 * first + 0.75 * second)

    height, width = (2 * size - 2 for size in image.shape)
    across = d.stage((image.shape[0], width), lambda y, x: between(x, lambda at: image[y, at]))
    return d.stage((height, width), lambda y, x: between(y, lambda at: across[at, x]))
