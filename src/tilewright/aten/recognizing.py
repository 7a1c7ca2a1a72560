"""Tells PyTorch's tensors from other arrays, without importing PyTorch."""

import sys
from collections.abc import Iterable
from typing import Any


def has_cpu_tensors(values: Iterable[Any], depth: int) -> bool:
    """Whether some are PyTorch's, in lists and tuples of that depth too. Its compiler follows this code."""
    if "torch" not in sys.modules:
        return False
    pending, tensor_type = list(values), getattr(sys.modules["torch"], "Tensor", ())
    for _ in range(depth):
        nested: list[Any] = []
        for value in pending:
            if isinstance(value, tensor_type):
                return bool(value.is_cpu or value.is_meta)
            if type(value) is tuple or type(value) is list:
                nested += value
        if not (pending := nested):
            break
    return False
