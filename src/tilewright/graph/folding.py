"""Works out the values that follow from constants, and so need not wait for a call."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from tilewright import ops
from tilewright.errors import DefinitionError
from tilewright.graph.building import call
from tilewright.graph.formulas import lower, placeholders_behind
from tilewright.graph.layout.stored import StoredValue
from tilewright.graph.values import Value, constant, values_behind
from tilewright.ir import Tensor
from tilewright.ops.sources import Array, contents
from tilewright.reference import reference

MAX_FOLDED_ELEMENTS = 1 << 20  # A constant that would grow past this and past its sources is computed at each call.


class InputsNeeded(DefinitionError):
    """A value cannot be worked out without the contents of these inputs."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__(f"the contents of {[tensor.name for tensor in inputs]} are not known")
        self.inputs = inputs


def finish(origin: str, sources: Collection[Value], results: Iterable[Value]) -> list[Value]:
    """The results of the model's node `origin`, credited to it. They are folded if its `sources` are all constants."""
    if all(source.array is not None for source in sources):
        limit = max(MAX_FOLDED_ELEMENTS, sum(source.size for source in sources))
        results = [evaluated(value, {}) if value.node and value.most_elements <= limit else value for value in results]
    finished = [call(ops.identity, value) if value in sources else value for value in results]
    for value in values_behind(finished, lambda value: not value.origin and value not in sources):
        value.origin = origin
    return finished


def evaluated(value: Value, inputs: Mapping[Value, Array]) -> Value:
    """A constant that equals `value`, given what some inputs hold. Its own formulas compute it, on the reference."""
    (stored,) = lower([value], {each: StoredValue(array) for each, array in inputs.items()})
    tensor = stored.tensor()
    leaves = placeholders_behind([tensor])
    if missing := [leaf for leaf in leaves if leaf not in contents]:
        raise InputsNeeded(missing)
    arrays = [contents[leaf] for leaf in leaves]
    return constant(contents[tensor] if tensor in contents else reference([*leaves, tensor], *arrays), value.name)
