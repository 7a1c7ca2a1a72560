"""Kernels written directly in LLVM IR, so that the runtime and export are tested apart from the compiler."""

from functools import cache

from tilewright.devices.cpu.machine.llvm import compile_module
from tilewright.ir.dtype import DType
from tilewright.runtime import Artifact, Parameter
from tilewright.target import resolve_target


def _function(name, parameter_count, count, threads, body):
    pointers = "".join(
        f"%at{n} = getelementptr ptr, ptr %args, i64 {n}\n%p{n} = load ptr, ptr %at{n}\n"
        for n in range(parameter_count)
    )
    return f"""
define internal void @{name}.body(ptr %closure, i64 %begin, i64 %end, i64 %thread) {{
entry:
  %pair = load [2 x ptr], ptr %closure
  %args = extractvalue [2 x ptr] %pair, 0
  %workspace = extractvalue [2 x ptr] %pair, 1
  {pointers}
  br label %loop
loop:
  %i = phi i64 [%begin, %entry], [%next, %latch]
  {body}
  br label %latch
latch:
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %loop, label %done
done:
  ret void
}}
define void @{name}(ptr %args, ptr %workspace, ptr %pool) {{
  %closure = alloca [2 x ptr]
  %half = insertvalue [2 x ptr] poison, ptr %args, 0
  %pair = insertvalue [2 x ptr] %half, ptr %workspace, 1
  store [2 x ptr] %pair, ptr %closure
  %parallel_for = load ptr, ptr %pool
  call void %parallel_for(ptr %pool, ptr @{name}.body, ptr %closure, i64 {count}, i64 {threads})
  ret void
}}"""


def artifact(parameters, count, main, setup=None, workspace_bytes=0, target=None):
    """tw_main (and tw_setup) run a body in parallel for %i in range(count), with parameter n at %pn."""
    target = resolve_target(target)
    text = _function("tw_main", len(parameters), count, target.threads, main)
    if setup:
        text += _function("tw_setup", len(parameters), count, target.threads, setup)
    code = compile_module(text, target)
    return Artifact(target, tuple(parameters), code, workspace_bytes, bool(setup), {"llvm": lambda: text})


def load(name, array, element="float"):
    return f"%{name}.at = getelementptr {element}, ptr %{array}, i64 %i\n%{name} = load {element}, ptr %{name}.at\n"


def store(name, array, element="float"):
    at = f"%{name}.in.{array}"
    return f"{at} = getelementptr {element}, ptr %{array}, i64 %i\nstore {element} %{name}, ptr {at}\n"


@cache
def subtraction(shape, roles=("input", "input", "output"), names=("A", "B", "C"), target=None):
    """C = A - B on float32."""
    parameters = [Parameter(name, shape, DType("float32"), role) for name, role in zip(names, roles, strict=True)]
    body = load("a", "p0") + load("b", "p1") + "%c = fsub float %a, %b\n" + store("c", "p2")
    return artifact(parameters, parameters[0].nbytes // 4, body, target=target)


@cache
def affine(size, target=None):
    """y = x * w**2 + b. Only tw_setup reads w, which it squares; tw_main reads b."""
    roles = {"x": "input", "w": "constant", "y": "output", "b": "constant", "squares": "prepared"}
    parameters = [
        Parameter(name, (size,), DType("float32"), role, setup_only=name == "w") for name, role in roles.items()
    ]
    setup = load("w", "p1") + "%square = fmul float %w, %w\n" + store("square", "p4")
    main = (
        load("x", "p0") + load("square", "p4") + "%product = fmul float %x, %square\n" + store("product", "workspace")
    )
    main += load("b", "p3") + "fence seq_cst\n" + load("kept", "workspace") + "%y = fadd float %kept, %b\n"
    return artifact(parameters, size, main + store("y", "p2"), setup, 4 * size, target)
