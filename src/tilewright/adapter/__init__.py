"""What a layer needs, beyond the public names, to run scripts that were written for another tool.

Such a layer imports `tilewright`, `te`, `ops`, `errors` and this package, and nothing else of Tilewright. So when the
inside changes, only this package has to follow.
"""

# fmt: off
# isort: off
from tilewright.adapter.dialect import Dialect
from tilewright.adapter.formulas import apply_operator, check_stage, folded_in_own_type, formula_of, unchecked_stage
from tilewright.adapter.schedules import default_steps, with_whole_arguments
from tilewright.ir import Axis, Expr, Op, Operation
from tilewright.ir.define import broadcast_read, broadcast_shape
from tilewright.ir.dtype import DType
from tilewright.ir.operand import Operand
from tilewright.ops.arguments import some_axes
from tilewright.ir.row_major import ravel, unravel

__all__ = [
    # What `te` hands out, for a layer to annotate, inspect and extend.
    "Axis", "DType", "Expr", "Op", "Operand", "Operation",
    # Defining stages by the other tool's rules.
    "Dialect", "apply_operator", "check_stage", "folded_in_own_type", "formula_of", "unchecked_stage",
    # The arithmetic of shapes.
    "broadcast_read", "broadcast_shape", "ravel", "some_axes", "unravel",
    # Schedules.
    "default_steps", "with_whole_arguments",
]
# fmt: on
