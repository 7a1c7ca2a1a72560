"""The file of a trained model: one JSON object, with the name of its format and a version. It holds no code."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from tilewright.decoding import check_version, reading
from tilewright.errors import StorageError
from tilewright.files import FileName, Role, protect, write_text

VERSION = 1
MAX_FILE_BYTES = 64 << 20

Model = TypeVar("Model")


def heading(format_name: str) -> dict[str, Any]:
    return {"format": format_name, "version": VERSION}


def save_model(path: FileName, data: dict[str, Any]) -> None:
    write_text(path, json.dumps(data, separators=(",", ":")) + "\n", Role.PREDICTOR)


def load_model(path: FileName, noun: str, parsers: dict[str, Callable[[Any], Model]], advice: str) -> Model:
    """What the parser for the file's format makes of it. A parser may fail in any plain way on damaged data.

    `noun` is what errors call the model, and `advice` is what they say of a file in another format.
    """
    refusal = f"cannot read the {noun} {path}"
    with reading(refusal, damage="it is not JSON"), open(path, "rb") as file:
        text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise StorageError(f"it is over {MAX_FILE_BYTES >> 20} MB")
        data = json.loads(text)
    with reading(refusal):
        if not isinstance(data, dict) or data.get("format") not in parsers:
            raise StorageError(advice)
        check_version(data["version"], VERSION)
        model = parsers[data["format"]](data)
    protect(path, Role.PREDICTOR)
    return model
