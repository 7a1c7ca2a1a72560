"""Works out what need not wait for a call: results that follow from constants, and those that equal their operand."""

from collections.abc import Mapping, Sequence

from tilewright import ops
from tilewright.errors import DefinitionError
from tilewright.graph.layout.stored import StoredValue
from tilewright.graph.lowering import lower, placeholders_behind
from tilewright.graph.values import Node, Value, constant
from tilewright.ir import Tensor
from tilewright.ops.sources import Array, contents
from tilewright.reference import reference

MAX_FOLDED_ELEMENTS = 1 << 20  # A constant that would grow past this and past its sources is computed at each call.


class InputsNeeded(DefinitionError):
    """A value cannot be worked out without the contents of these inputs."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__(f"the contents of {[tensor.name for tensor in inputs]} are not known")
        self.inputs = inputs


def fold(node: Node, results: Sequence[Value]) -> None:
    """Make constants of the results of a node that reads only constants."""
    operands = node.operands
    if any(operand.array is None for operand in operands):
        return
    limit = max(MAX_FOLDED_ELEMENTS, sum(operand.size for operand in operands))
    for value in results:
        if isinstance(value.size, int) and value.size <= limit:
            evaluate(value, {})


def evaluate(value: Value, inputs: Mapping[Value, Array]) -> None:
    """Make `value` a constant, given what some inputs hold. Its own formulas compute it, on the reference."""
    (stored,) = lower([value], {each: StoredValue(array) for each, array in inputs.items()})
    array = stored.array
    if array is None:
        tensor = stored.tensor()
        leaves = placeholders_behind([tensor])
        if missing := [leaf for leaf in leaves if leaf not in contents]:
            raise InputsNeeded(missing)
        arrays = [contents[leaf] for leaf in leaves]
        array = contents[tensor] if tensor in contents else reference([*leaves, tensor], *arrays)
    value.become(constant(array))


def changes_nothing(node: Node, results: Sequence[Value]) -> bool:
    """Whether a call gives back its first operand. An identity is kept, since it holds the place of a model's node."""
    if node.op is ops.identity:
        return node.operands[0].array is not None
    if node.op not in (ops.cast, ops.reshape, ops.broadcast_to, ops.strided_slice):
        return False
    source, (result,) = node.operands[0], results
    if (result.shape, result.dtype) != (source.shape, source.dtype):
        return False
    if node.op is ops.strided_slice:
        cuts = node.attributes["key"]
        return isinstance(cuts, tuple) and all(isinstance(cut, slice) and (cut.step or 1) > 0 for cut in cuts)
    return True
