"""Whether anything that a function can read from outside its arguments has changed.

The function's paths (`accesses`) are followed from its globals, cells and arguments, and into the functions that they
lead to. Each step is noted with what it gives. A watch errs only towards reporting a change.
"""

import array
import gc
import importlib.util
import operator
import os
import sys
import typing
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import (
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from tilewright.api.accesses import Step, accesses
from tilewright.api.values import (
    CONSTANT_TYPES,
    is_constant,
    is_pure,
    is_pure_class,
    is_same,
    is_written_in_c,
    package_of,
)

# Beyond about this many comparisons, running the function again is no slower.
MOST_COMPARISONS = 4000
_ITEMS_PER_COMPARISON, _BYTES_PER_COMPARISON = 4, 512

_MAPPINGS = (dict, OrderedDict, defaultdict, MappingProxyType)
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_BUFFERS = (bytearray, array.array)
# The classes written in C whose instances have no state but what is watched here.
_TRANSPARENT = {*CONSTANT_TYPES, *_MAPPINGS, *_COLLECTIONS, *_BUFFERS, np.ndarray, SimpleNamespace, typing.Generic}
_PLAINLY_INDEXED = (dict, OrderedDict, MappingProxyType, list, tuple, type(os.environ))
_ARRAY_FACTS = ("shape", "ndim", "size", "dtype")
_ONLY_ADDING = ("append", "appendleft", "extend", "add")
_MISSING, _UNBOUND = object(), object()
_TAKING: dict[str, Callable[[Any, Any], Any]] = {
    "attribute": getattr,
    "item": operator.getitem,
    "get": lambda mapping, key: mapping.get(key, _UNBOUND),
}

Read = Callable[[], Any]


class Watch:
    """Made just before `function` is called with these arguments."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any], named: Mapping[str, Any]) -> None:
        #: False if it can read a clock, a file, a random generator or the like, or too much to compare at each call.
        self.is_complete = True
        try:
            self._readings = _Survey().of_call(function, arguments, named)
        except Exception:  # _CannotWatch, or an object that refuses to be looked at.
            self.is_complete, self._readings = False, []

    def is_unchanged(self) -> bool:
        try:
            for read, old in self._readings:
                if (new := read()) is not old and not is_same(new, old):
                    return False
        except Exception:  # An attribute or an item has gone.
            return False
        return self.is_complete


class _CannotWatch(Exception):
    pass


class _Survey:
    def __init__(self) -> None:
        self._readings: dict[object, tuple[Read, Any]] = {}
        self._seen: dict[object, object] = {}  # By identity. Holding each object keeps its id its own.
        self._pending: list[Any] = []
        self._cost = 0

    def of_call(self, function: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> list[tuple[Read, Any]]:
        if isinstance(type(function).__call__, FunctionType):
            function = self._step(function, Step("attribute", "__call__"))
        if isinstance(function, MethodType):
            function, arguments = function.__func__, [function.__self__, *arguments]
        self._call(function, arguments, named)
        while self._pending:
            value = self._pending.pop()
            key = (id(value.__func__), id(value.__self__)) if isinstance(value, MethodType) else id(value)
            if not is_constant(value) and key not in self._seen:
                self._seen[key] = value
                self._whole(value)
        return list(self._readings.values())

    def _note(self, key: object, read: Read, cost: int = 0) -> Any:
        """What `read` gives now, which later checks compare with."""
        if key not in self._readings:
            self._cost += 1 + cost
            if self._cost > MOST_COMPARISONS:
                raise _CannotWatch
            if (value := _attempt(read)) is _MISSING:
                read = partial(_attempt, read)
            self._readings[key] = read, value
        return self._readings[key][1]

    def _call(self, function: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> None:
        """Only what the code reads of an argument is watched, where that can be told."""
        if not isinstance(function, FunctionType):
            self._pending += [function, *arguments, *named.values()]
            return
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_pure(function.__globals__.get("__name__"), function.__name__):
            self._pending += [*arguments, *named.values()]
            self._pending += [_attempt(partial(getattr, cell, "cell_contents")) for cell in cells.values()]
            return
        self._pending += self._note((id(function), "parts"), partial(_parts, function))
        given = dict(zip(code.co_varnames[: code.co_argcount], arguments, strict=False))
        by_name = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
        given |= {name: value for name, value in named.items() if name in by_name}
        self._pending += [*arguments[code.co_argcount :], *(named[name] for name in named if name not in by_name)]
        for scope, name, steps in accesses(code):
            if scope == "import":
                self._follow(self._imported(name, function.__globals__), steps)
            elif scope == "global":
                self._follow(self._global(name, function), steps)
            elif name in cells:
                self._follow(cells[name], [Step("attribute", "cell_contents"), *steps])
            elif name in given:
                self._follow(given[name], steps)

    def _imported(self, name: str, namespace: Mapping[str, Any]) -> Any:
        if name.startswith("."):
            name = _attempt(partial(importlib.util.resolve_name, name, namespace.get("__package__")))
        return self._step(sys.modules, Step("item", name))

    def _global(self, name: str, function: Any) -> Any:
        # `get`, since raising KeyError for each built-in name would be the dearest part of a check.
        value = self._note((id(function.__globals__), name), partial(function.__globals__.get, name, _UNBOUND))
        return self._step(function.__builtins__, Step("item", name)) if value is _UNBOUND else value

    def _follow(self, value: Any, steps: Iterable[Step]) -> None:
        for step in steps:
            if type(value) in _COLLECTIONS and step.kind == "attribute" and step.key in _ONLY_ADDING:
                return
            if step.kind == "get" and type(value) not in (*_MAPPINGS, type(os.environ)):
                step = Step("attribute", "get")
            if is_constant(value) or not _can_take(value, step):
                break
            value = self._step(value, step)
        self._pending.append(value)

    def _step(self, owner: Any, step: Step) -> Any:
        read = partial(_TAKING[step.kind], owner, step.key)
        return self._note((id(owner), step.kind, repr(step.key)), read)

    def _whole(self, value: Any) -> None:
        """Watch all that code could read from `value`."""
        kind = type(value)
        if kind is MethodType:
            self._call(value.__func__, [value.__self__], {})
        elif kind is FunctionType:
            self._call(value, [], {})
        elif isinstance(value, ModuleType):
            self._module(value)
        elif isinstance(value, type):
            self._class(value)
        elif package_of(kind.__module__) in ("tilewright", "logging"):
            # Only the functions that one holds can matter, as a `tw.jit` function's or a reducer's do.
            self._pending += filter(callable, getattr(value, "__dict__", {}).values())
        elif kind in (partial, property, staticmethod, classmethod):
            self._pending += gc.get_referents(value)
        elif is_written_in_c(kind) and (callable(value) or hasattr(kind, "__get__")):
            self._native_function(value)
        else:
            self._instance(value)

    def _module(self, module: ModuleType) -> None:
        if is_pure(module.__name__):
            return
        if package_of(module.__name__) == "numpy":  # Its random generators load at their first use.
            raise _CannotWatch
        self._namespace(module)

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            if is_pure_class(base):
                continue
            if is_written_in_c(base):
                raise _CannotWatch
            self._namespace(base)
        self._pending.append(type(kind))

    def _namespace(self, owner: Any) -> None:
        """Of a module or a class, less Python's own bookkeeping."""
        self._note((id(owner), "members"), partial(_members, owner), len(vars(owner)) // _ITEMS_PER_COMPARISON)
        for name, member in list(vars(owner).items()):
            if callable(member) or not (str(name).startswith("__") and str(name).endswith("__") or name == "_abc_impl"):
                self._pending.append(member)

    def _native_function(self, function: Any) -> None:
        """Or a descriptor, such as a slot's."""
        owner = getattr(function, "__self__", None)
        if type(function).__module__ == "functools" and hasattr(function, "cache_info"):
            self._note((id(function), "cache"), lambda: function.cache_info()[1:])  # All but the hits.
            self._pending.append(function.__wrapped__)
        elif owner is not None and not isinstance(owner, ModuleType):
            self._pending.append(owner)
        elif hasattr(function, "__objclass__"):
            self._pending.append(function.__objclass__)
        else:
            module = getattr(function, "__module__", None) or type(function).__module__
            is_numpys_own = type(function) is not np.ufunc or getattr(np, function.__name__, None) is function
            if not (is_pure(module, getattr(function, "__name__", "")) and is_numpys_own):
                raise _CannotWatch

    def _instance(self, value: Any) -> None:
        kind = type(value)
        if any(is_written_in_c(base) and base not in _TRANSPARENT for base in kind.__mro__):
            raise _CannotWatch
        if kind not in _TRANSPARENT:
            self._pending.append(self._step(value, Step("attribute", "__class__")))
            members = (member for base in kind.__mro__ for member in vars(base).values())
            slots = [member for member in members if type(member) is MemberDescriptorType]
            self._pending += [self._step(value, Step("attribute", slot.__name__)) for slot in slots]
        if hasattr(value, "__dict__"):
            cost = len(vars(value)) // _ITEMS_PER_COMPARISON
            self._pending += self._note((id(value), "members"), partial(_members, value), cost)
        self._contents(value)

    def _contents(self, value: Any) -> None:
        key = id(value), "contents"
        if isinstance(value, tuple | frozenset):
            self._pending += value
        elif isinstance(value, _MAPPINGS):
            self._pending += self._note(key, partial(_entries, value), 2 * len(value) // _ITEMS_PER_COMPARISON)
        elif isinstance(value, _COLLECTIONS):
            self._pending += self._note(key, partial(tuple, value), len(value) // _ITEMS_PER_COMPARISON)
        elif isinstance(value, (np.ndarray, *_BUFFERS)):
            if np.asarray(value).dtype.hasobject:
                raise _CannotWatch
            self._note(key, partial(_data, value), np.asarray(value).nbytes // _BYTES_PER_COMPARISON)


def _can_take(owner: Any, step: Step) -> bool:
    """Not a step that makes a new view of an array each time, nor an index that could run any code or add a key."""
    if type(owner) is np.ndarray:
        if step.kind == "attribute":
            return step.key in _ARRAY_FACTS
        return is_constant(_attempt(partial(operator.getitem, owner, step.key)))
    return step.kind != "item" or type(owner) in _PLAINLY_INDEXED


def _attempt(read: Read) -> Any:
    """A path may lie in a branch that is not taken, and lead nowhere."""
    try:
        return read()
    except Exception:
        return _MISSING


def _parts(function: FunctionType) -> tuple[Any, ...]:
    return function.__code__, function.__defaults__, function.__kwdefaults__, *vars(function).values()


def _entries(mapping: Mapping[Any, Any]) -> tuple[Any, ...]:
    return *mapping, *mapping.values()


def _members(owner: object) -> tuple[Any, ...]:
    return _entries(vars(owner))


def _data(buffer: Any) -> tuple[Any, ...]:
    view = np.asarray(buffer)
    return view.shape, view.dtype, view.tobytes()
