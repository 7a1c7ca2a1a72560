"""Tells PyTorch's tensors from other arrays, without importing PyTorch."""

import sys
from collections.abc import Iterable
from typing import Any


def device_of_tensors(values: Iterable[Any], depth: int) -> str:
    """Where the first of PyTorch's lies, if lists and tuples of that depth hold one. Its compiler follows this."""
    if "torch" not in sys.modules:
        return ""
    pending, tensor_type = list(values), getattr(sys.modules["torch"], "Tensor", ())
    for _ in range(depth):
        nested: list[Any] = []
        for value in pending:
            if isinstance(value, tensor_type):
                return "cpu" if value.is_meta else str(value.device.type)
            if type(value) is tuple or type(value) is list:
                nested += value
        if not (pending := nested):
            break
    return ""
