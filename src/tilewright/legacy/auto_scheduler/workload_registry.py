"""Workload functions by name. A log holds only a name and arguments, so its workload must be registered to replay."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.legacy.containers import Registry
from tilewright.legacy.error import ArgumentError, RegistryError
from tilewright.legacy.te.operation import placeholder
from tilewright.te import Tensor

#: Functions by name, and ready tensors by their whole key.
WORKLOAD_FUNC_REGISTRY = Registry("workload", named_by="__qualname__")
register_workload = WORKLOAD_FUNC_REGISTRY.register

ONLY_A_HASH = "its key holds only a hash of the computation, which Relay made and which cannot be rebuilt from a hash"


def register_workload_tensors(workload_key: str, tensors: Sequence[Tensor], override: bool = True) -> str:
    register_workload(workload_key, list(tensors), override)
    return workload_key


def as_json(value: Any) -> Any:
    """A `default` for `json.dumps`."""
    if isinstance(value, Tensor):
        return ["TENSOR", list(value.shape), value.dtype]
    if isinstance(value, np.generic):
        return value.item()
    raise ArgumentError(f"arguments are numbers, strings, tensors and lists of them, not {type(value).__name__}")


def make_workload_key(func: Callable[..., Any] | str, args: Sequence[Any]) -> str:
    names = [name for name, known in WORKLOAD_FUNC_REGISTRY.items() if known is func or name == func]
    name = getattr(func, "__qualname__", func)
    if not names:
        raise ArgumentError(f"{name!r} is not registered; decorate it with @auto_scheduler.register_workload")
    return json.dumps([name if name in names else names[0], *(args or ())], default=as_json)


def with_placeholders(arguments: Sequence[Any]) -> list[Any]:
    """Stored arguments, with a new placeholder for each that stands for a tensor."""
    return [
        placeholder(x[1], x[2]) if isinstance(x, list | tuple) and len(x) == 3 and x[0] == "TENSOR" else x
        for x in arguments
    ]


def decode_workload_key(workload_key: str) -> tuple[str, tuple[Any, ...]]:
    """The name or hash, and the arguments with their nesting removed."""
    try:
        name, *pending = json.loads(workload_key)
    except (ValueError, TypeError, RecursionError):
        return workload_key, ()
    flat = []
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        else:
            flat.append(json.dumps(value) if isinstance(value, dict) else value)
    return str(name), tuple(reversed(flat))


def is_hash(workload_key: str) -> bool:
    return re.fullmatch("[0-9a-f]{32}", decode_workload_key(workload_key)[0]) is not None


def workload_key_to_tensors(workload_key: str) -> list[Tensor]:
    name = decode_workload_key(workload_key)[0]
    known = WORKLOAD_FUNC_REGISTRY.get(workload_key, WORKLOAD_FUNC_REGISTRY.get(name))
    if known is None:
        cause = ONLY_A_HASH if is_hash(workload_key) else f"no function is registered under the name {name!r}"
        raise RegistryError(f"cannot rebuild the workload {workload_key}: {cause}")
    tensors = known(*with_placeholders(json.loads(workload_key)[1:])) if callable(known) else known
    if not isinstance(tensors, list | tuple):
        raise ArgumentError(f"the workload {name!r} must return a list of its input and output tensors")
    return list(tensors)
