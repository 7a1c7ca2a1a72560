"""Whether anything that a function can read from outside its arguments has changed.

The function's paths (`read_paths`) are followed from its globals, cells and arguments, and into the functions that they
lead to. Each lookup is noted with what it gives. A watch errs only towards reporting a change.
"""

import array
import gc
import importlib.util
import operator
import os
import re
import sys
import typing
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from tilewright.api.read_paths import Lookup, read_paths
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
_BOOKKEEPING = re.compile("__.*__|_abc_impl")
_MISSING, _UNBOUND = object(), object()
_LOOKING_UP: dict[str, Callable[[Any, Any], Any]] = {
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
    """Walks all that a call can reach, and notes each reading of a value that could later give something else."""

    def __init__(self) -> None:
        self._readings: dict[object, tuple[Read, Any]] = {}
        self._seen: dict[object, object] = {}  # By identity. Holding each object keeps its id its own.
        self._pending: list[Any] = []
        self._cost = 0

    def of_call(self, function: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> list[tuple[Read, Any]]:
        if isinstance(type(function).__call__, FunctionType):
            function = self._look_up(function, Lookup("attribute", "__call__"))
        if isinstance(function, MethodType):
            function, arguments = function.__func__, [function.__self__, *arguments]
        self._watch_call(function, arguments, named)
        while self._pending:
            value = self._pending.pop()
            key = (id(value.__func__), id(value.__self__)) if isinstance(value, MethodType) else id(value)
            if not is_constant(value) and key not in self._seen:
                self._seen[key] = value
                self._watch_whole(value)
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

    def _watch_call(self, function: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> None:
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
        self._pending += self._note((id(function), "parts"), partial(_function_state, function))
        given, others = _bind(code, arguments, named)
        self._pending += others
        for scope, name, lookups in read_paths(code):
            if scope == "import":
                self._follow(self._imported(name, function.__globals__), lookups)
            elif scope == "global":
                self._follow(self._global(name, function), lookups)
            elif name in cells:
                self._follow(cells[name], [Lookup("attribute", "cell_contents"), *lookups])
            elif name in given:
                self._follow(given[name], lookups)

    def _imported(self, name: str, namespace: Mapping[str, Any]) -> Any:
        if name.startswith("."):
            name = _attempt(partial(importlib.util.resolve_name, name, namespace.get("__package__")))
        return self._look_up(sys.modules, Lookup("item", name))

    def _global(self, name: str, function: Any) -> Any:
        # `get`, since raising KeyError for each built-in name would be the dearest part of a check.
        value = self._note((id(function.__globals__), name), partial(function.__globals__.get, name, _UNBOUND))
        return self._look_up(function.__builtins__, Lookup("item", name)) if value is _UNBOUND else value

    def _follow(self, value: Any, lookups: Iterable[Lookup]) -> None:
        for lookup in lookups:
            if type(value) in _COLLECTIONS and lookup.kind == "attribute" and lookup.key in _ONLY_ADDING:
                return
            if lookup.kind == "get" and type(value) not in (*_MAPPINGS, type(os.environ)):
                lookup = Lookup("attribute", "get")
            if is_constant(value) or not _can_look_up(value, lookup):
                break
            value = self._look_up(value, lookup)
        self._pending.append(value)

    def _look_up(self, owner: Any, lookup: Lookup) -> Any:
        read = partial(_LOOKING_UP[lookup.kind], owner, lookup.key)
        return self._note((id(owner), lookup.kind, repr(lookup.key)), read)

    def _watch_whole(self, value: Any) -> None:
        """Watch all that code could read from `value`."""
        kind = type(value)
        if kind is MethodType:
            self._watch_call(value.__func__, [value.__self__], {})
        elif kind is FunctionType:
            self._watch_call(value, [], {})
        elif isinstance(value, ModuleType):
            self._watch_module(value)
        elif isinstance(value, type):
            self._watch_class(value)
        elif package_of(kind.__module__) in ("tilewright", "logging"):
            # Only the functions that one holds can matter, as a `tw.jit` function's or a reducer's do.
            self._pending += filter(callable, getattr(value, "__dict__", {}).values())
        elif kind in (partial, property, staticmethod, classmethod):
            self._pending += gc.get_referents(value)
        elif is_written_in_c(kind) and (callable(value) or hasattr(kind, "__get__")):
            self._watch_native_function(value)
        else:
            self._watch_instance(value)

    def _watch_module(self, module: ModuleType) -> None:
        if is_pure(module.__name__):
            return
        if package_of(module.__name__) == "numpy":  # Its random generators load at their first use.
            raise _CannotWatch
        self._watch_namespace(module)

    def _watch_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if is_pure_class(base):
                continue
            if is_written_in_c(base):
                raise _CannotWatch
            self._watch_namespace(base)
        self._pending.append(type(kind))

    def _watch_namespace(self, owner: Any) -> None:
        """Of a module or a class, less Python's own bookkeeping."""
        self._note((id(owner), "members"), partial(_members, owner), len(vars(owner)) // _ITEMS_PER_COMPARISON)
        for name, member in list(vars(owner).items()):
            if callable(member) or not _BOOKKEEPING.fullmatch(str(name)):
                self._pending.append(member)

    def _watch_native_function(self, function: Any) -> None:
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

    def _watch_instance(self, value: Any) -> None:
        kind = type(value)
        if any(is_written_in_c(base) and base not in _TRANSPARENT for base in kind.__mro__):
            raise _CannotWatch
        if kind not in _TRANSPARENT:
            self._pending.append(self._look_up(value, Lookup("attribute", "__class__")))
            members = (member for base in kind.__mro__ for member in vars(base).values())
            slots = [member for member in members if type(member) is MemberDescriptorType]
            self._pending += [self._look_up(value, Lookup("attribute", slot.__name__)) for slot in slots]
        if hasattr(value, "__dict__"):
            cost = len(vars(value)) // _ITEMS_PER_COMPARISON
            self._pending += self._note((id(value), "members"), partial(_members, value), cost)
        self._watch_contents(value)

    def _watch_contents(self, value: Any) -> None:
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
            self._note(key, partial(_buffer_state, value), np.asarray(value).nbytes // _BYTES_PER_COMPARISON)


def _bind(code: CodeType, arguments: Sequence[Any], named: Mapping[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """The arguments by their parameters' names, and those that go into `*args` or `**kwargs`."""
    positional = code.co_varnames[: code.co_argcount]
    keywords = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    given = dict(zip(positional, arguments, strict=False)) | {name: named[name] for name in named if name in keywords}
    return given, [*arguments[len(positional) :], *(named[name] for name in named if name not in keywords)]


def _can_look_up(owner: Any, lookup: Lookup) -> bool:
    """Not a lookup that makes a new view of an array each time, nor an index that could run any code or add a key."""
    if type(owner) is np.ndarray:
        if lookup.kind == "attribute":
            return lookup.key in _ARRAY_FACTS
        return is_constant(_attempt(partial(operator.getitem, owner, lookup.key)))
    return lookup.kind != "item" or type(owner) in _PLAINLY_INDEXED


def _attempt(read: Read) -> Any:
    """A path may lie in a branch that is not taken, and lead nowhere."""
    try:
        return read()
    except Exception:
        return _MISSING


def _function_state(function: FunctionType) -> tuple[Any, ...]:
    return function.__code__, function.__defaults__, function.__kwdefaults__, *vars(function).values()


def _entries(mapping: Mapping[Any, Any]) -> tuple[Any, ...]:
    return *mapping, *mapping.values()


def _members(owner: object) -> tuple[Any, ...]:
    return _entries(vars(owner))


def _buffer_state(buffer: Any) -> tuple[Any, ...]:
    view = np.asarray(buffer)
    return view.shape, view.dtype, view.tobytes()
