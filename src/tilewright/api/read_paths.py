"""What a function's code can read from outside it, as paths such as `config.layers[0]`.

A path ends at the first instruction that is not understood, and then stands for all that can be reached from there.
So a version of Python with other instructions gets shorter paths, and misses none.
"""

import dis
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any, Literal, NamedTuple

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_ALIASES = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_SMALL_INT": "LOAD_CONST", "PRECALL": "CALL"}
# What follows a path that is only assigned to, or is a counter such as `calls += 1`. Neither can reach the result.
_ONLY_WRITTEN = re.compile(
    "STORE_ATTR|LOAD_CONST STORE_SUBSCR"
    "|COPY LOAD_ATTR LOAD_CONST BINARY_OP SWAP STORE_ATTR"
    "|LOAD_CONST COPY COPY BINARY_SUBSCR LOAD_CONST BINARY_OP SWAP SWAP STORE_SUBSCR"
)
_LONGEST_PATTERN = 9


class Lookup(NamedTuple):
    kind: Literal["attribute", "item", "get"]  # The last is a call `.get(key)`, with constants for arguments.
    key: Any


class ReadPath(NamedTuple):
    scope: Literal["global", "variable", "import"]  # A variable is a parameter, a local or a closure's cell.
    name: str
    lookups: tuple[Lookup, ...] = ()


class _Instruction(NamedTuple):
    name: str
    value: Any


@lru_cache(maxsize=256)
def read_paths(code: CodeType) -> tuple[ReadPath, ...]:
    """Those of the functions defined inside it are included."""
    instructions = [_plain(each) for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    found = list(_own_paths(code, instructions))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found += [each for each in read_paths(inner) if each.scope != "variable" or each.name in inner.co_freevars]
    imports = [position for position, each in enumerate(instructions) if each.name == "IMPORT_NAME"]
    return (*found, *(each for position in imports for each in _imported(instructions, position, found)))


def _imported(instructions: Sequence[_Instruction], position: int, found: Sequence[ReadPath]) -> list[ReadPath]:
    """What an import statement gives access to. `found` has the paths from the variable that it may bind."""
    level, members, module = (each.value for each in instructions[position - 2 : position + 1])
    if members:
        return [ReadPath("import", "." * level + module, (Lookup("attribute", member),)) for member in members]
    package = module.partition(".")[0]  # `import a.b` binds `a`.
    store, variable = instructions[position + 1]
    if store not in ("STORE_FAST", "STORE_DEREF"):
        return [ReadPath("import", module), ReadPath("import", package)]
    uses = [path for path in found if path.scope == "variable" and path.name == variable]
    return [ReadPath("import", package, path.lookups) for path in uses]


def _own_paths(code: CodeType, instructions: Sequence[_Instruction]) -> Iterator[ReadPath]:
    for position, (name, value) in enumerate(instructions):
        if "LOAD_FAST" in name and isinstance(value, tuple):  # Two instructions in one.
            yield ReadPath("variable", value[0])
            yield from _path("variable", instructions, position, value[1])
        elif name in _GLOBAL_LOADS:
            yield from _path("global", instructions, position, value)
            if value == "super" and code.co_argcount:
                yield from (ReadPath("variable", "__class__"), ReadPath("variable", code.co_varnames[0]))
        elif name.startswith("LOAD_") and ("FAST" in name or "DEREF" in name):
            yield from _path("variable", instructions, position, value)


def _plain(instruction: dis.Instruction) -> _Instruction:
    if instruction.opname == "BINARY_OP" and instruction.argrepr == "[]":
        return _Instruction("BINARY_SUBSCR", None)
    return _Instruction(_ALIASES.get(instruction.opname, instruction.opname), instruction.argval)


def _is_call_on_constants(instructions: Sequence[_Instruction]) -> bool:
    count = len(list(takewhile(lambda each: each.name == "LOAD_CONST", instructions)))
    return count > 0 and ("CALL", count) in instructions[count : count + 1]


def _path(
    scope: Literal["global", "variable"], instructions: Sequence[_Instruction], start: int, name: str
) -> Iterator[ReadPath]:
    lookups: list[Lookup] = []
    position = start + 1
    while True:
        following = instructions[position : position + _LONGEST_PATTERN]
        match following:
            case [("LOAD_ATTR", "get"), (_, key), *_] if _is_call_on_constants(following[1:]):
                yield ReadPath(scope, name, (*lookups, Lookup("get", key)))
                return
            case [("LOAD_ATTR", attribute), *_]:
                lookups.append(Lookup("attribute", attribute))
                position += 1
            case [("LOAD_CONST", key), ("BINARY_SUBSCR", _), *_]:
                lookups.append(Lookup("item", key))
                position += 2
            case [("LOAD_CONST", _), ("BINARY_OP", _), (store, stored), *_] if not lookups and stored == name:
                if store != ("STORE_GLOBAL" if scope == "global" else "STORE_DEREF"):
                    yield ReadPath(scope, name)
                return
            case _:
                if not _ONLY_WRITTEN.match(" ".join(each.name for each in following)):
                    yield ReadPath(scope, name, tuple(lookups))
                return
