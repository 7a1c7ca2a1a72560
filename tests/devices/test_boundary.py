"""Outside `devices`, nothing asks what kind a target is, and nothing reaches into one device's folder."""

import ast
import re
from pathlib import Path

import pytest

import tilewright
from tilewright.devices import DEVICES

SOURCE = Path(tilewright.__file__).parent
ONE_DEVICE = re.compile(r"tilewright\.devices\.(cpu|gpu)\b")
FLAG = re.compile(r"(^|_)(is|on|for|has)_(a_)?(cpu|gpu|cuda|opencl|llvm)$|^GpuTarget$|^target_type$")


def is_kind(node):
    """`target.kind`, `machine.kind` or `device.kind`, as opposed to the kind of a loop or a type."""
    is_attribute = isinstance(node, ast.Attribute) and node.attr == "kind"
    return is_attribute and re.search(r"(target|machine|device)\w*(\(.*\))?$", ast.unparse(node.value))


def is_name(node):
    return isinstance(node, ast.Constant) and node.value in DEVICES


def is_limits(node):
    """Only a GPU's target has these."""
    is_attribute = isinstance(node, ast.Attribute) and node.attr in ("gpu", "device")
    return is_attribute and re.search(r"(target|machine)$", ast.unparse(node.value))


def examined_parts(node):
    """What a comparison, a match, a lookup or a test of a string looks at."""
    match node:
        case ast.Compare():
            return ast.walk(node)
        case ast.MatchValue(value) | ast.Match(value) | ast.Subscript(_, value):
            return [value]
        case ast.Call(ast.Attribute(value, "startswith" | "endswith")):
            return [value]
    return []


def offends(node, speaks_tvm):
    match node:
        case ast.Import(names) | ast.ImportFrom(_, names):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            return any(ONE_DEVICE.match(prefix + alias.name) or FLAG.search(alias.name) for alias in names)
        case ast.Name(name) | ast.arg(name) | ast.Attribute(_, name) if FLAG.search(name):
            return not speaks_tvm
    parts = list(examined_parts(node))
    if any(isinstance(part, ast.Constant) and re.fullmatch(r"[biuf]+", str(part.value)) for part in parts):
        return False  # The kinds of NumPy's types.
    if speaks_tvm:  # Its scripts name TVM's kinds, which are objects: only ours compare with a string.
        compared = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
        return any(map(is_kind, compared)) and any(map(is_name, parts))
    return is_limits(node) or any(is_kind(part) or is_name(part) for part in parts)


def offences(text, speaks_tvm=False):
    return sorted({node.lineno for node in ast.walk(ast.parse(text)) if offends(node, speaks_tvm)})


def test_the_source_leaves_kinds_to_the_devices():
    found = []
    for path in sorted(SOURCE.rglob("*.py")):
        package = path.relative_to(SOURCE).parts[0]
        # `machine` defines the stored form of every device's targets, and so has to tell them apart as it reads one.
        if package not in ("devices", "machine"):
            is_foreign = package in ("legacy", "inference", "aten")  # Their interfaces name other projects' devices.
            found += [f"{path}:{line}" for line in offences(path.read_text(), is_foreign)]
    assert not found, "ask `device_of(target)` instead"


@pytest.mark.parametrize(
    "line",
    [
        "if task.target.kind == 'llvm': pass",
        "if kind in ('cuda', 'opencl'): pass",
        "if resolve_target(text).kind != wanted: pass",
        "match target.kind:\n case _: pass",
        "space = SPACES[target.kind]",
        "wide = machine.kind.startswith('cu')",
        "if not target.device: pass",
        "limits = self.target.gpu",
        "def plan(on_gpu): pass",
        "if isinstance(target, GpuTarget): pass",
        "from tilewright.devices.cpu.cost import formula",
        "from tilewright.devices import gpu",
        "import tilewright.devices.gpu.machine",
    ],
)
def test_each_disguise_is_seen(line):
    assert offences(line) == [1]


def test_the_legacy_layer_may_speak_of_tvms_kinds_but_not_of_ours():
    assert not offences("if target.kind.name == 'cuda': pass", speaks_tvm=True)
    assert offences("if machine.kind == 'llvm': pass", speaks_tvm=True) == [1]
