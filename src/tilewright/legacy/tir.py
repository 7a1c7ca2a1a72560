"""`tvm.tir`: its expressions only. Statements and passes are left out."""

# ruff: noqa: F401, F403
from typing import Any

from tilewright import te as _native
from tilewright.adapter import Axis, Expr, Op, binary, unary
from tilewright.legacy.containers import FloatImm, IntImm
from tilewright.legacy.te.intrinsics import decl_buffer
from tilewright.te import *

# isort: split
from tilewright.legacy.te.operation import comm_reducer, max, min, sum  # type: ignore[assignment]

IterVar, PrimExpr = Axis, Expr
Select, pow = _native.if_then_else, _native.power
Var, SizeVar = _native.var, _native.size_var
Div, Mod, FloorDiv, FloorMod = _native.truncdiv, _native.truncmod, _native.floordiv, _native.floormod


def _operator(op: Op) -> Any:
    return lambda a, b: binary(op, a, b)


Add, Sub, Mul, Min, Max, And, Or = map(_operator, (Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR))
EQ, NE, LT, LE, GT, GE = map(_operator, (Op.EQ, Op.NE, Op.LT, Op.LE, Op.GT, Op.GE))
shift_left, shift_right = map(_operator, (Op.SHL, Op.SHR))


def Not(a: Any) -> Expr:
    return unary(Op.NOT, a)


def Cast(dtype: Any, value: Any) -> Expr:
    return _native.cast(value, dtype)


def ceildiv(lhs: Any, rhs: Any) -> Expr:
    return _native.floordiv(lhs + rhs - 1, rhs)


def likely(cond: Any) -> Any:
    return cond
