"""How topi spells strides and paddings."""

from collections.abc import Sequence
from typing import Any

from tilewright.legacy.error import ArgumentError


def per_dimension(value: Any, count: int) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value] * count
    if len(values) != count:
        raise ArgumentError(f"expected one number or {count} of them, not {value!r}")
    return values


def get_pad_tuple(padding: Any, kernel: Sequence[Any]) -> tuple[Any, ...]:
    """All the leading paddings, then all the trailing ones. "SAME" ignores the stride and pads more in front."""
    if padding == "SAME":
        return (*(size // 2 for size in kernel), *((size - 1) // 2 for size in kernel))
    if isinstance(padding, str) and padding != "VALID":
        raise ArgumentError(f'a padding is numbers, "SAME" or "VALID", not {padding!r}')
    if isinstance(padding, tuple | list) and len(padding) == 2 * len(kernel):
        return tuple(padding)
    return tuple(per_dimension(0 if padding == "VALID" else padding, len(kernel))) * 2
