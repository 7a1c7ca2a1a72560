"""`tw.load_onnx`, which parses only a file that it has not seen before.

For one that it has, the cache knows the inputs and outputs, and most likely the kernel. It also keeps a copy of the
file, since the model must stay what it was whatever becomes of the original, and holding it would double the memory.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.cache import Cache, digest, key_of, open_cache
from tilewright.collecting import collecting_rarely
from tilewright.decoding import decoded
from tilewright.errors import ModelImportError, needing_memory
from tilewright.forking import delaying_forks
from tilewright.frontend.declaration import Declaration
from tilewright.frontend.external import ExternalData, Span, digest_of_model, protect_files, read_model
from tilewright.frontend.inputs import Input, Shapes
from tilewright.frontend.model import Converter, Model
from tilewright.frontend.origin import Copy, Origin
from tilewright.frontend.registry import built_in_only, has_foreign_converters
from tilewright.frontend.state import Pairs

if TYPE_CHECKING:
    from onnx import ModelProto

#: The arguments of `load_onnx`, besides the source.
Options = Mapping[str, Any]


def load_onnx(
    source: str | os.PathLike[str] | bytes | ModelProto, shapes: Shapes | None = None, *, state: bool | Pairs = False
) -> Model:
    """Import an ONNX model. The sizes that the file leaves open stay so.

    :param source: A path, a file's content or a parsed model.
    :param shapes: Fixes some of the sizes, by the name of an input or of a dimension.
    :param state: The outputs that are inputs of the next call, as `{output: input}`. True pairs each `present.X` with
        `past_key_values.X`. They leave the signature, and the kernel is called through `kernel.start()`.
    """
    return open_model(source, {"shapes": shapes or {}} | ({} if state is False else {"state": state}))[0]


@needing_memory("to load the model")
@delaying_forks()
@collecting_rarely()
def open_model(source: object, options: Options) -> tuple[Model, Declaration]:
    if isinstance(source, str | os.PathLike):
        source = Path(source)
    # What a user's converter does cannot be told from the file. The formulas that it writes are still cached.
    is_cacheable = not has_foreign_converters() and key_of(options)
    if isinstance(source, Path | bytes) and is_cacheable and (opened := open_cache()):
        file = _ModelFile(opened, source, deepcopy(options))
        return file.recalled() or file.parsed()
    from tilewright.frontend.loading import load, parse

    path = source if isinstance(source, Path) else None
    return load(parse(read_model(path) if path else source, path), path, ExternalData(path), **options)


@dataclass(frozen=True)
class _Facts:
    """What parsing found."""

    inputs: tuple[Input, ...]
    optional_inputs: tuple[Input, ...]
    output_names: tuple[str, ...]
    declaration: Declaration
    spans: tuple[Span, ...]  # The external data that it read,
    digests: tuple[str, ...]  # and what that was.


class _ModelFile:
    def __init__(self, opened: Cache, source: Path | bytes, options: Options) -> None:
        self._cache, self._source, self._options = opened, source, options
        self._path = source.absolute() if isinstance(source, Path) else None

    def recalled(self) -> tuple[Model, Declaration] | None:
        """None unless these very bytes have been loaded before. What is wrong with them is for `parsed` to say."""
        try:
            own = digest_of_model(self._source) if isinstance(self._source, Path) else digest(self._source)
            if not own or not (entry := self._cache.read(self._key(own))):
                return None
            facts: _Facts = decoded(_Facts, entry.facts, "model")
            if tuple(map(ExternalData(self._path).digest, facts.spans)) != facts.digests:
                return None
        except (OSError, ValueError, ModelImportError):
            return None
        origin = self._origin(own, facts, self._copy_of_model(own), self._copy_of_data(facts))
        if origin.reread is None:
            return None
        if self._path:
            protect_files(self._path, facts.declaration.locations)
        name, state = facts.declaration.name(self._path), self._options.get("state")
        model = Model(name, facts.inputs, facts.output_names, origin, {}, facts.optional_inputs, state)
        return model, facts.declaration

    def parsed(self) -> tuple[Model, Declaration]:
        from tilewright.frontend.loading import load, parse

        if isinstance(self._source, Path):
            path, content = self._source, read_model(self._source)
        else:
            path, content = None, self._source
        proto, own = parse(content, path), digest(content)
        model_copy = self._copy_of_model(own, content)
        del content  # The weights are about to be copied once more.
        data = ExternalData(path)
        model, declaration = load(proto, path, data, **self._options)
        spans, contents = tuple(data.contents), list(data.contents.values())
        signature = model.all_inputs, model.optional_inputs, model.all_output_names
        facts = _Facts(*signature, declaration, spans, tuple(map(digest, contents)))
        origin = self._origin(own, facts, model_copy, self._copy_of_data(facts, contents))
        if origin.reread and key_of(plain := asdict(facts)):  # A name that is not UTF-8 comes as bytes.
            self._cache.write(self._key(own), f"the signature of {model.name}", plain, {})
        origin.converter, model.converter = model.converter, origin
        return model, declaration

    def _key(self, own: str) -> list[object]:
        return ["model", own, self._options, _onnx_version()]

    def _copy_of_model(self, own: str, *contents: bytes) -> Copy:
        source, path = self._source, self._path
        if isinstance(source, bytes):
            return Copy([own], lambda: [source], is_lasting=True)
        assert path
        return Copy.kept(self._cache, [own], lambda: [read_model(path)], contents)

    def _copy_of_data(self, facts: _Facts, contents: Sequence[memoryview] = ()) -> Copy:
        def read_originals() -> list[memoryview]:
            return list(map(ExternalData(self._path).read, facts.spans))

        if not facts.spans:
            return Copy([], read_originals, is_lasting=True)
        return Copy.kept(self._cache, facts.digests, read_originals, contents)

    def _origin(self, own: str, facts: _Facts, model: Copy, data: Copy) -> Origin:
        reread = partial(self._reread, model, data, facts.spans) if model.is_lasting and data.is_lasting else None
        return Origin([self._key(own), facts.digests], reread)

    def _reread(self, model: Copy, data: Copy, spans: Sequence[Span]) -> Converter:
        from tilewright.frontend.loading import load, parse

        proto = parse(model.contents(self._path)[0], self._path)
        known = {span: memoryview(each) for span, each in zip(spans, data.contents(self._path), strict=True)}
        external = ExternalData(self._path, known)
        with built_in_only():  # as they were when the model was loaded
            return load(proto, self._path, external, is_checked=True, **self._options)[0].converter


@cache
def _onnx_version() -> object:
    """Its definitions of operators bear on a model's meaning. To ask for its number takes as long as a hit does."""
    spec = find_spec("onnx")
    with suppress(OSError):
        if spec and spec.origin:
            return (facts := os.stat(spec.origin)).st_size, facts.st_mtime_ns
    return None
