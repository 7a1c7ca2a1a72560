"""Kernels written directly in LLVM IR, so that the runtime is tested apart from the compiler."""

import pytest

from tilewright.codegen.llvm.compile import compile_module
from tilewright.runtime import Artifact, Parameter
from tilewright.target import resolve_target


def _loop(count, body):
    return f"""br label %head
head:
  %i = phi i64 [0, %entry], [%next, %body]
  %more = icmp slt i64 %i, {count}
  br i1 %more, label %body, label %done
body:
  {body}
  %next = add i64 %i, 1
  br label %head
done:
  ret void"""


def _function(name, parameter_count, count, body):
    pointers = "".join(
        f"%at{n} = getelementptr ptr, ptr %args, i64 {n}\n%p{n} = load ptr, ptr %at{n}\n"
        for n in range(parameter_count)
    )
    return f"define void @{name}(ptr %args, ptr %ws, ptr %pool) {{\nentry:\n{pointers}{_loop(count, body)}\n}}\n"


@pytest.fixture(scope="session")
def handwritten():
    """An artifact whose tw_main (and tw_setup) run a body for %i in range(count), with parameter n at %pn."""

    def make(parameters, count, main, setup=None, workspace_bytes=0, target=None):
        target = resolve_target(target)
        text = _function("tw_main", len(parameters), count, main)
        if setup:
            text += _function("tw_setup", len(parameters), count, setup)
        code = compile_module(text, target)
        return Artifact(target, tuple(parameters), code, workspace_bytes, bool(setup), {"llvm": lambda: text})

    return make


@pytest.fixture(scope="session")
def subtraction(handwritten):
    """An artifact for C = A - B on float32."""

    def make(shape, roles=("input", "input", "output"), target=None):
        parameters = [Parameter(name, shape, "float32", role) for name, role in zip("ABC", roles, strict=True)]
        body = """%a.at = getelementptr float, ptr %p0, i64 %i
          %b.at = getelementptr float, ptr %p1, i64 %i
          %c.at = getelementptr float, ptr %p2, i64 %i
          %a = load float, ptr %a.at
          %b = load float, ptr %b.at
          %c = fsub float %a, %b
          store float %c, ptr %c.at"""
        return handwritten(parameters, parameters[0].nbytes // 4, body, target=target)

    return make
