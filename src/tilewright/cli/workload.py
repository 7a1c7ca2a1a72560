"""From the command line's `model.onnx` or `file.py:function` to what `tw.build` and `tw.tune` take."""

import ast
import contextlib
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tilewright as tw
from tilewright.errors import CallError, DefinitionError
from tilewright.files import Role, protect


def load_workload(
    source: str, arguments: str, shapes: Sequence[str] | None, state: Sequence[str] | None = None
) -> tuple[str, Any]:
    """Its name, and a model or a list of tensors."""
    if source.endswith(".py"):
        raise CallError(f"name the function that returns the tensors, as in {source}:matmul")
    check_sizing([source], bool(arguments), bool(shapes))
    if not is_function(source):
        return Path(source).name, tw.load_onnx(source, shapes=dict(map(_shape, shapes or ())), state=_state(state))
    if state:
        raise CallError("--state is for ONNX models")
    file, _, function = source.rpartition(":")
    values, named = _parsed(arguments)
    spelt = [*map(repr, values), *(f"{name}={value!r}" for name, value in named.items())]
    return f"{function}({', '.join(spelt)})", _call(Path(file), function, values, named)


def model_file(source: str) -> Path | None:
    """If it is one that can be read again, as a pipe cannot."""
    return Path(source) if not is_function(source) and Path(source).is_file() else None


def is_function(source: str) -> bool:
    return source.endswith(".py") or source.rpartition(":")[0].endswith(".py")


def check_sizing(sources: Sequence[str], has_arguments: bool, has_shapes: bool) -> None:
    """Refuse an option that applies to none of the sources."""
    if has_arguments and not any(map(is_function, sources)):
        raise CallError("--args is for file.py:function; give a model's input its shape with --shape NAME=1x128")
    if has_shapes and all(map(is_function, sources)):
        raise CallError("--shape is for ONNX models; give a function its sizes with --args")


def _parsed(arguments: str) -> tuple[list[object], dict[str, object]]:
    """The values given by position and by name, split at the commas outside brackets and quotes."""
    text = f"f({arguments})"
    try:
        call = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        call = None
    if not isinstance(call, ast.Call):
        return [_literal(each.strip()) for each in arguments.split(",")], {}

    def value(node: ast.expr) -> object:
        return _literal(ast.get_source_segment(text, node) or "")

    return [*map(value, call.args)], {keyword.arg or "**": value(keyword.value) for keyword in call.keywords}


def _literal(text: str) -> object:
    """A Python literal; anything else, such as float32, is a string."""
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return text


def _shape(option: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = option.rpartition("=")
    parts = sizes.lower().replace(",", "x").split("x") if sizes else []
    if not name or not all(part.strip().isdecimal() for part in parts):
        raise CallError(f"--shape takes an input's name and sizes, as in input_ids=1x128, not {option!r}")
    return name, tuple(map(int, parts))


def _state(options: Sequence[str] | None) -> bool | dict[str, str]:
    if not options or list(options) == ["auto"]:
        return bool(options)
    if misfits := [option for option in options if "=" not in option]:
        raise CallError(f'--state takes "auto" or two names, as in h_next=h, not {misfits[0]!r}')
    return {output: source for output, _, source in (option.partition("=") for option in options)}


def typical_sizes(options: Sequence[str] | None) -> dict[str, list[int]] | None:
    sizes: dict[str, list[int]] = {}
    for option in options or ():
        name, _, values = option.rpartition("=")
        if not name or not all(value.strip().isdecimal() for value in values.split(",")):
            raise CallError(f"--size takes a name and whole numbers, as in length=16,128,512, not {option!r}")
        sizes.setdefault(name, []).extend(map(int, values.split(",")))
    return sizes or None


def _call(file: Path, name: str, arguments: list[object], named: dict[str, object]) -> Any:
    if not file.is_file():
        raise CallError(f"there is no file {file}")
    sys.path.insert(0, str(file.resolve().parent))  # as when Python runs a script
    imported = set(sys.modules)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is for the result
            namespace = runpy.run_path(str(file), run_name=file.stem)
            function = namespace.get(name)
            tensors = function(*arguments, **named) if callable(function) else None
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        place = f"{file}, line {lines[-1]}" if lines else str(file)
        cause = str(error) if isinstance(error, tw.Error) else f"{type(error).__name__}: {error}"
        advice = "; pass arguments with --args" if isinstance(error, TypeError) and not lines else ""
        raise DefinitionError(f"{place}: {cause}{advice}") from error
    protect(file, Role.SCRIPT)
    for module in sys.modules.keys() - imported:
        if source := getattr(sys.modules[module], "__file__", None):
            protect(source, Role.SCRIPT)
    if not callable(function):
        own = [key for key, value in namespace.items() if getattr(value, "__module__", None) == file.stem]
        raise CallError(f"{file} has no function {name!r}; it defines {', '.join(own) or 'none'}")
    if tensors is None:
        raise DefinitionError(f"{name} returned None; it must return a list of the input and output tensors")
    return tensors
