"""Steps as the text that records store: the name of each one's class, and then its fields."""

import json
from collections.abc import Iterable

from tilewright.decoding import check_version, from_values, reading
from tilewright.errors import StorageError
from tilewright.schedule.steps import Step

VERSION = 1
_KINDS = {kind.__name__: kind for kind in Step.__subclasses__()}


def steps_to_json(steps: Iterable[Step]) -> str:
    rows = [[type(step).__name__, *vars(step).values()] for step in steps]
    return json.dumps({"version": VERSION, "steps": rows}, separators=(",", ":"))


def steps_from_json(text: str) -> tuple[Step, ...]:
    with reading("a stored schedule cannot be read"):
        data = json.loads(text)
        check_version(data["version"], VERSION)
        if unknown := [name for name, *_ in data["steps"] if name not in _KINDS]:
            raise StorageError(f"it has the unknown step {unknown[0]!r}")
        return tuple(from_values(_KINDS[name], values) for name, *values in data["steps"])
