"""What ties a model to the bytes that it was loaded from, so that it need not hold their weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.cache import Cache, Entry, digest
from tilewright.errors import ModelImportError

Contents = Sequence[bytes | memoryview]


@dataclass(eq=False)
class Origin:
    """A model's converter, which is made from its files when it is first needed."""

    #: Plain data that is equal for converters that do the same.
    identity: object
    #: None if the cache could keep no copy of the files.
    reread: Callable[[], Callable[..., Any]] | None
    converter: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if self.converter is None:
            assert self.reread
            self.converter = self.reread()
        return self.converter(*arguments, **named)


@dataclass(frozen=True)
class Copy:
    """Parts of a user's files, as they were. It `is_lasting` if it does not need them to stay so."""

    digests: Sequence[str]
    read_originals: Callable[[], Contents]
    is_lasting: bool
    entry: Entry | None = None

    @staticmethod
    def kept(cache: Cache, digests: Sequence[str], read_originals: Callable[[], Contents], contents: Contents) -> Copy:
        """The cache's. It is made if there is none and the `contents` are at hand."""
        entry = cache.read(key := ["copy", digests])
        if contents and entry is None:
            sections = {str(number): memoryview(each) for number, each in enumerate(contents)}
            entry = cache.write(key, "a copy of a model", None, sections)
        return Copy(digests, read_originals, entry is not None, entry)

    def contents(self, path: Path | None) -> Contents:
        if self.entry and (sections := self.entry.sections()):
            return list(sections.values())
        with suppress(OSError, ValueError, ModelImportError):
            originals = self.read_originals()
            if list(map(digest, originals)) == list(self.digests):
                return originals
        raise ModelImportError(
            f"{str(path)!r} has changed since it was loaded, and the cache's copy of it is damaged; load it again"
        )
