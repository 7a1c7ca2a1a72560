"""How topi spells layouts, strides and paddings."""

from collections.abc import Sequence
from typing import Any

from tilewright.legacy.error import ArgumentError


def per_dimension(value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value] * count
    if len(values) != count:
        raise ArgumentError(f"expected one number or {count} of them, not {value!r}")
    return values


def space_axes(layout: str) -> list[int]:
    return [layout.index(letter) for letter in "DHW" if letter in layout]


def with_values(values: Sequence[Any], axes: Sequence[int], new: Sequence[Any]) -> list[Any]:
    changes = dict(zip(axes, new, strict=True))
    return [changes.get(n, value) for n, value in enumerate(values)]


def get_pad_tuple(padding: Any, kernel: Sequence[Any]) -> tuple[Any, ...]:
    """All the leading paddings, then all the trailing ones. "SAME" ignores the stride and pads more in front."""
    if padding == "SAME":
        return (*(size // 2 for size in kernel), *((size - 1) // 2 for size in kernel))
    if isinstance(padding, str) and padding != "VALID":
        raise ArgumentError(f'a padding is numbers, "SAME" or "VALID", not {padding!r}')
    if isinstance(padding, tuple | list) and len(padding) == 2 * len(kernel):
        return tuple(padding)
    return tuple(per_dimension(0 if padding == "VALID" else padding, len(kernel))) * 2
