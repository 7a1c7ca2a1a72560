"""Translates nodes of an FX graph of ATen operators into the operator graph."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from tilewright.aten import operators as _  # noqa: F401
from tilewright.aten.registry import CONVERTERS, Result, refuse_if, typed
from tilewright.aten.sizes import from_sympy, hint, least, real_from_sympy, symbolic, usual
from tilewright.aten.tensors import Form
from tilewright.errors import DefinitionError
from tilewright.graph import Assumptions, Value, call, finish, placeholder
from tilewright.graph.formulas import MISFITS
from tilewright.graph.values import as_list, values_in
from tilewright.ir import Expr, is_open
from tilewright.ir import dtype as dt
from tilewright.ir.expr import size_variable
from tilewright.ops.shapes import with_shape
from tilewright.ops.sources import listing

Symbols = Mapping[sympy.Symbol, Any]  # Our size for each of PyTorch's.
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (*_SYMBOLIC, int, float))


def is_view(node: Node) -> bool:
    """Whether its result shares memory with its first operand."""
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view


def is_item(node: Node) -> bool:
    return node.target is operator.getitem


def symbols_of(nodes: Iterable[Node]) -> set[sympy.Symbol]:
    """In the sizes that they have or take."""
    values = (each for node in nodes for x in (node, *node.all_input_nodes) for each in as_list(x.meta.get("val")))
    sizes = (size for each in values for size in (each.shape if isinstance(each, torch.Tensor) else [each]))
    return {symbol for size in sizes if isinstance(size, _SYMBOLIC) for symbol in size.node.expr.free_symbols}


def translated(node: Node, value_of: Callable[[Node], Any], symbols: Symbols) -> Any:
    """Its value, or a list with one for each result that PyTorch defines."""
    if is_item(node):
        source: Any = node.args[0]
        return value_of(source)[node.args[1]]
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    arguments = [_argument(each, value_of, symbols, is_pointwise) for each in _arguments(node)]
    expected = [each if each is None else _result(each, symbols) for each in as_list(node.meta["val"])]
    refuse_if(not any(expected), "it has no results")
    made = as_list(CONVERTERS[node.target](next(filter(None, expected)), *arguments))
    sources = set(values_in(arguments))

    def finished(value: Value, result: Result) -> Value:
        value = _fitted(value, result)
        return value if value in sources or value.origin else finish(node.name, sources, [value])[0]

    results = [result and finished(value, result) for value, result in zip(made, expected, strict=True)]
    return results if isinstance(node.meta["val"], list | tuple) else results[0]


def _arguments(node: Node) -> list[Any]:
    assert isinstance(node.target, torch._ops.OpOverload)
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def _argument(given: Any, value_of: Callable[[Node], Any], symbols: Symbols, is_pointwise: bool = False) -> Any:
    if isinstance(given, list | tuple):
        return [_argument(each, value_of, symbols) for each in given]
    if not isinstance(given, Node):
        return given
    if not is_number(given):
        return value_of(given)
    number = given.meta["val"]
    if isinstance(number, torch.SymFloat) and is_pointwise:
        return call(listing, shape=(), elements=(real_from_sympy(number.node.expr, symbols),), dtype=dt.FLOAT64)
    refuse_if(isinstance(number, torch.SymFloat | torch.SymBool), "it takes a float or a truth value that varies")
    return from_sympy(symbolic(number), symbols) if isinstance(number, torch.SymInt) else number


def _result(tensor: Any, symbols: Symbols) -> Result:
    refuse_if(not isinstance(tensor, torch.Tensor), "a result is no tensor")
    form = Form.of(tensor)
    return Result(tuple(from_sympy(size, symbols) for size in form.shape), form.dtype)


def _fitted(value: Value, result: Result) -> Value:
    """With PyTorch's own expressions for its sizes, which later nodes will use."""
    value = typed(value, result.dtype)
    if value.shape == result.shape:
        return value
    pairs = zip(value.shape, result.shape, strict=False)
    if value.ndim != len(result.shape) or any(a != b and not (is_open(a) or is_open(b)) for a, b in pairs):
        raise DefinitionError(f"its result would have shape {value.shape}, where PyTorch's has {result.shape}")
    return call(with_shape, value, shape=result.shape)


def variable_for(size: torch.SymInt) -> Expr:
    return size_variable(str(size), least=least(size), typical=usual(size))


class Examiner:
    """Finds out which nodes can be translated, by trying."""

    def __init__(self, sizes: Mapping[sympy.Symbol, torch.SymInt], device: torch.device) -> None:
        """`sizes` are those that a call can be asked for, and kernels reach only the tensors on `device`."""
        self._device = device
        known = {symbol: size for symbol, size in sizes.items() if hint(size) is not None and least(size) >= 0}
        self._symbols = {symbol: variable_for(size) for symbol, size in known.items()}
        self._verdicts: dict[str, str | None] = {}  # A model repeats its layers.

    def obstacle(self, node: Node) -> str | None:
        """Why PyTorch must run it, if it must."""
        if node.target not in CONVERTERS:
            return "Tilewright does not have it"
        if (key := signature(node)) not in self._verdicts:
            self._verdicts[key] = self._tried(node)
        return self._verdicts[key]

    def _tried(self, node: Node) -> str | None:
        def stand_in(source: Node) -> Value:
            return placeholder(*_result(source.meta.get("val"), self._symbols), source.name)

        values = (value for each in (node, *node.all_input_nodes) for value in as_list(each.meta.get("val")))
        if others := [x.device for x in values if isinstance(x, torch.Tensor) and x.device != self._device]:
            return f"a tensor is on the device {others[0]}"
        try:
            Assumptions().settled(lambda: translated(node, stand_in, self._symbols))
            forms = [Form.of(each) for each in as_list(node.meta["val"]) if each is not None]
            refuse_if(not is_view(node) and any(form.order is None for form in forms), "its result has gaps")
        except (*MISFITS, TypeError) as error:
            return str(error)
        return None


def signature(node: Node, names: Mapping[Node, int] = {}) -> str:
    """Text that is equal for nodes that do the same, to the operands with the same `names`."""

    def described(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            strides = value.stride() if value.layout == torch.strided and not value.is_nested else None
            return value.dtype, value.device, tuple(value.shape), strides
        return list(map(described, value)) if isinstance(value, Sequence) and not isinstance(value, str) else value

    operands = torch.fx.map_arg((node.args, node.kwargs), lambda x: (names.get(x), described(x.meta.get("val"))))
    return repr((str(node.target), operands, described(node.meta.get("val"))))
