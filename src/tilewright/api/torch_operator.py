"""Calls of `tw.jit` functions as a PyTorch operator, with a gradient and with results for fake tensors.

One operator serves every function. It takes the tensors, and a key that stands for the rest of the call. A gradient is
a call of another `tw.jit` function, which computes again what it needs of the first, so only the inputs are saved.
"""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tilewright import te
from tilewright.api.tracing import Description, describe, trace
from tilewright.aten.sizes import least, symbolic, to_torch
from tilewright.aten.tensors import FIRST_GPU, HOST, TYPES, TensorCall, is_plain, like
from tilewright.errors import CallError, DefinitionError
from tilewright.ir import Expr, Tensor, truth
from tilewright.ir.expr import size_variable
from tilewright.runtime import Kernel

_KEPT_CALLS = 256

_by_key: weakref.WeakValueDictionary[str, Call] = weakref.WeakValueDictionary()
_in_graphs: set[Call] = set()  # A traced graph holds only the key.


class Function(Protocol):
    """What `tw.jit` makes."""

    __wrapped__: Callable[..., Any]

    def derived(self, transform: Callable[..., Callable[..., Any]]) -> Function: ...

    def code_for(self, description: Description, keywords: tuple[str, ...]) -> tuple[Kernel, tuple[object, ...]]: ...


class _Blank:
    """It stands for a tensor."""


_BLANK = describe([_Blank], [])[0]


def blanked(values: Sequence[Any], tensors: list[torch.Tensor]) -> list[Any]:
    """With a blank for each array, which is added to `tensors`. PyTorch's compiler follows this code."""
    found: list[Any] = []
    for value in values:
        if isinstance(value, (torch.Tensor, np.ndarray)):
            tensors.append(value if isinstance(value, torch.Tensor) else torch.tensor(value))
            value = _Blank
        elif type(value) is tuple or type(value) is list:
            value = type(value)(blanked(value, tensors))
        elif isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
            value = guard_scalar(value)
        found.append(value)
    return found


class Call:
    """A function with all its arguments, except that the tensors are blanks."""

    def __init__(self, function: Function, blanks: Description, keywords: tuple[str, ...]) -> None:
        self.function, self._blanks, self._keywords = function, blanks, keywords
        self.key = uuid.uuid4().hex  # Graphs are cached on disk, and in another process the function may differ.
        self._gradients: dict[tuple[Any, ...], Call] = {}
        _by_key[self.key] = self

    def description(self, forms: Iterator[tuple[Any, str]], entries: Description | None = None) -> Description:
        return tuple(
            ("array", *next(forms))
            if (kind, first, second) == _BLANK
            else (kind, first, self.description(forms, second) if kind == "sequence" else second)
            for kind, first, second in (self._blanks if entries is None else entries)
        )

    def run(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        dense = [
            x if x.is_contiguous() and is_plain(x) else x.clone(memory_format=torch.contiguous_format) for x in tensors
        ]
        forms = tuple((tuple(tensor.shape), _type_of(tensor)) for tensor in tensors)
        kernel, numbers = self.function.code_for(self.description(iter(forms)), self._keywords)
        device = _device_of(tensors)
        boxed = [torch.tensor(each, device="cpu" if isinstance(each, int) else device) for each in numbers]
        kinds = tuple(each if isinstance(each, int) else np.asarray(each).dtype for each in numbers)
        call = _tensor_call(weakref.ref(kernel), forms, kinds, device)
        shapes = zip(call.output_shapes, call.output_types, strict=True)
        outputs = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in shapes]
        call([*dense, *boxed], outputs)
        return outputs

    def results(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Empty ones. Symbolic sizes stay so, unless the function needs numbers for them."""
        try:
            return self._results(tensors, _Variables())
        except (DefinitionError, TypeError):
            return self._results(tensors, _Variables(are_numbers=True))

    def _results(self, tensors: Sequence[torch.Tensor], variables: _Variables) -> list[torch.Tensor]:
        forms = ((tuple(map(variables.of, tensor.shape)), _type_of(tensor)) for tensor in tensors)
        with truth.as_values(truth.Symbols.SIZES):
            outputs = trace(self.function.__wrapped__, self.description(forms), self._keywords)[len(tensors) :]
        shapes = [[to_torch(size, variables.sizes) for size in output.shape] for output in outputs]
        return [
            tensors[0].new_empty(shape, dtype=getattr(torch, x.dtype)) for shape, x in zip(shapes, outputs, strict=True)
        ]

    def gradient(self, wanted: tuple[bool, ...], given: tuple[bool, ...]) -> Call:
        """A call from the inputs, and the gradients of the `given` outputs, to those of the `wanted` inputs."""
        if (wanted, given) not in self._gradients:
            flags = [("sequence", tuple, tuple(("value", bool, x) for x in each)) for each in (wanted, given)]
            heads = ("sequence", tuple, (_BLANK,) * sum(given))
            names = ("sequence", tuple, tuple(("value", str, name) for name in self._keywords))
            blanks = (("sequence", tuple, self._blanks), heads, names, *flags)
            self._gradients[wanted, given] = Call(self.function.derived(_pulled_back), blanks, ())
        return self._gradients[wanted, given]


def _pulled_back(function: Callable[..., Any]) -> Callable[..., list[Tensor]]:
    def gradient(
        values: Sequence[Any], heads: Sequence[Tensor], keywords: Sequence[str], wanted: Any, given: Any
    ) -> list[Tensor]:
        count = len(values) - len(keywords)
        result = function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))
        outputs = [x for x, is_given in zip(_tensors_in([result]), given, strict=True) if is_given]
        inputs = [x for x, is_wanted in zip(_tensors_in(values), wanted, strict=True) if is_wanted]
        gradients: list[Tensor] = te.gradient(outputs, inputs, list(heads))
        return gradients

    return gradient


def _tensors_in(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        yield from _tensors_in(value) if isinstance(value, tuple | list) else [value] * isinstance(value, Tensor)


class _Variables:
    def __init__(self, are_numbers: bool = False) -> None:
        self._are_numbers, self._by_formula = are_numbers, dict[Any, Expr]()
        self.sizes: dict[Expr, torch.SymInt] = {}

    def of(self, size: Any) -> Any:
        if self._are_numbers or isinstance(formula := symbolic(size), int):
            return int(size)
        if formula not in self._by_formula:
            variable = self._by_formula[formula] = size_variable(str(formula), least=max(least(size), 0))
            self.sizes[variable] = size
        return self._by_formula[formula]


def _type_of(tensor: torch.Tensor) -> str:
    if tensor.dtype not in TYPES or tensor.layout != torch.strided:
        raise CallError(f"a tw.jit function cannot take a tensor of type {tensor.dtype} and layout {tensor.layout}")
    return str(TYPES[tensor.dtype])


def _device_of(tensors: Sequence[torch.Tensor]) -> torch.device:
    device, *others = dict.fromkeys(tensor.device for tensor in tensors)
    if others or device not in (HOST, FIRST_GPU):
        listed = " and ".join(map(str, (device, *others)))
        raise CallError(
            f"a tw.jit function takes tensors that are all on {HOST} or all on {FIRST_GPU}, not on {listed}"
        )
    return device


@lru_cache(_KEPT_CALLS)
def _tensor_call(
    kernel: Callable[[], Kernel], forms: Sequence[Any], numbers: Sequence[Any], device: torch.device
) -> TensorCall:
    """Each of the `numbers` is an integer, or the type of a float."""
    arrays = [like(shape, TYPES[getattr(torch, dtype)]) for shape, dtype in forms]
    return TensorCall(kernel(), [*arrays, *(x if isinstance(x, int) else np.zeros((), x) for x in numbers)], device)


def _call_of(key: str) -> Call:
    if (found := _by_key.get(key)) is None:
        raise CallError("a graph that calls a tw.jit function runs only in the process that traced it")
    return found


@torch.library.custom_op("tilewright::call", mutates_args=(), device_types=("cpu", "cuda"))
def call(tensors: list[torch.Tensor], key: str) -> list[torch.Tensor]:
    return _call_of(key).run(tensors)


@call.register_fake
def _(tensors: list[torch.Tensor], key: str) -> list[torch.Tensor]:
    _in_graphs.add(known := _call_of(key))
    return known.results(tensors)


def _save(ctx: Any, inputs: tuple[list[torch.Tensor], str], output: list[torch.Tensor]) -> None:
    ctx.call = _call_of(inputs[1])
    ctx.save_for_backward(*inputs[0])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, heads: Sequence[torch.Tensor | None]) -> tuple[list[torch.Tensor | None], None]:
    wanted = tuple(ctx.needs_input_grad[0])
    given = tuple(head is not None and head.is_floating_point() for head in heads)
    if not any(given):
        return [None] * len(wanted), None
    passed = [head for head, is_given in zip(heads, given, strict=True) if is_given]
    found = iter(call([*ctx.saved_tensors, *passed], ctx.call.gradient(wanted, given).key))
    return [next(found) if is_wanted else None for is_wanted in wanted], None


call.register_autograd(_backward, setup_context=_save)
CALL = torch.ops.tilewright.call.default
