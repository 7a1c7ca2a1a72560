"""What a layer needs, beyond the public names, to run scripts that were written for another tool.

Such a layer imports `tilewright`, `te`, `ops`, `errors`, the other documented names and this package, and nothing
else. So when the inside changes, only this package has to follow.
"""

# fmt: off
# isort: off
from tilewright.adapter.dialect import Dialect, formula_of, unchecked_stage
from tilewright.adapter.files import appending, check_output, write_file
from tilewright.adapter.procedures import Procedure, compile_source, copied_array, shared_array
from tilewright.adapter.trials import Outcome, Trials
from tilewright.adapter.tuning import Request, Tuning
from tilewright.adapter.workloads import Workload, import_trials, preferring
from tilewright.export.linking import link_library
from tilewright.extras import importing
from tilewright.files import Role, protect
from tilewright.ir import Axis, Expr, Op, Operation
from tilewright.ir.arith import binary, unary
from tilewright.ir.dag import operation_flops
from tilewright.ir.define import broadcast_read, broadcast_shape, check_variables
from tilewright.ir import DType
from tilewright.ir.operand import Operand
from tilewright.ir import producers_first
from tilewright.ir.printer import format_op
from tilewright.ir.promotion import fits
from tilewright.ir import ravel, unravel
from tilewright.ir import postorder
from tilewright.ops.arguments import replaced, some_axes
from tilewright.schedule import steps
from tilewright.schedule.matching import matches
from tilewright.schedule.python_text import schedule_statements
from tilewright.schedule.relations import FuseRelation
from tilewright.space import Choices
from tilewright.target import resolve_target

__all__ = [
    # Defining stages by the other tool's rules.
    "Dialect", "binary", "check_variables", "fits", "formula_of", "unary", "unchecked_stage",
    # Building and calling.
    "Procedure", "compile_source", "copied_array", "matches", "resolve_target", "shared_array",
    # Tuning for a log of the other tool's.
    "Outcome", "Request", "Trials", "Tuning", "Workload", "import_trials", "preferring",
    # Files, and packages that a plain install lacks.
    "Role", "appending", "check_output", "importing", "link_library", "protect", "write_file",
    # What definitions and schedules are made of, and how to read them, for writing them in the other tool's notation.
    "Axis", "Choices", "DType", "Expr", "FuseRelation", "Op", "Operand", "Operation", "steps",
    "format_op", "operation_flops", "postorder", "producers_first", "schedule_statements",
    # The arithmetic of shapes.
    "broadcast_read", "broadcast_shape", "ravel", "replaced", "some_axes", "unravel",
]
# fmt: on
