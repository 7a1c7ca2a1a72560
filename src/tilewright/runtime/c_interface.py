"""What the header of a C export and a device's object file agree on."""

from tilewright.runtime import frame
from tilewright.runtime.artifact import Artifact, Parameter

# The codes for sizes. Those of bad indices are positive.
BAD_SIZE, TOO_LARGE, NO_MEMORY = -1, -2, frame.NO_MEMORY


def requirement_code(position: int) -> int:
    return NO_MEMORY - 1 - position


def array_positions(artifact: Artifact) -> list[int]:
    """Those of the parameters that C passes. An integer that gives a size is among the sizes instead."""
    passed = artifact.positions("input") + artifact.positions("output")
    return [position for position in passed if artifact.parameters[position].size is None]


def arrays_of(artifact: Artifact) -> list[Parameter]:
    return [artifact.parameters[position] for position in array_positions(artifact)]
