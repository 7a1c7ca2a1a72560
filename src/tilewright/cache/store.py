"""The cache's folder: where it is, whether it is safe to use, and what it may hold."""

import errno
import os
import re
import shutil
import stat
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.cache.digests import key_of
from tilewright.cache.entries import Damaged, Entry, pieces_of, read_header, size_of, write_entry
from tilewright.cache.version import running_version
from tilewright.decoding import DAMAGE
from tilewright.errors import CallError
from tilewright.files.drafts import DRAFT_NAME, Draft
from tilewright.files.sections import Sections

#: Plain data, whose first item says what kind of entry it is for.
Key = Sequence[object]

DEFAULT_MEGABYTES = 8192
MOST_ENTRIES = 4096
_ENTRY_NAME = re.compile(r"tilewright-[0-9a-f]{64}\.entry")
_ABANDONED_SECONDS = 24 * 3600  # for a draft of another machine, whose lock cannot be seen from here
_SLACK = 1 / 16  # The share of the limits that a process fills before it looks at the folder again.

_allowances: dict[tuple[Path, int], float] = {}  # What is left of that share, for each folder and limit.


class Holding(NamedTuple):
    """An entry's file, whichever Tilewright wrote it."""

    used_ns: int
    size: int
    path: Path

    def label(self) -> str:
        with suppress(Damaged, OSError, *DAMAGE), _opened(self.path) as descriptor:
            return str(read_header(descriptor)[0]["label"])
        return "unreadable"


@dataclass(frozen=True)
class Cache:
    """There are no locks: an entry appears whole, and the last writer wins."""

    folder: Path
    most_bytes: int
    version: str

    def read(self, key: Key) -> Entry | None:
        path = self.folder / self._name(key)
        with suppress(Damaged, OSError, *DAMAGE), _opened(path) as descriptor:
            with suppress(OSError):  # A disk that is read-only still serves.
                _mark_as_used(descriptor)
            return Entry(descriptor, path)
        return None

    def write(self, key: Key, label: str, facts: Any, sections: Sections) -> Entry | None:
        """None if there is no room for it, or it cannot be written."""
        name = self._name(key)
        pieces = pieces_of(name, label, facts, sections)
        size = size_of(pieces)
        if size > self.most_bytes or running_version() != self.version:
            return None
        with suppress(Damaged, OSError, MemoryError):
            self._make_room(size)
            _check_disk(self.folder, size)
            with closing(Draft(self.folder, 0o400)) as draft:
                write_entry(draft.descriptor, pieces)
                _mark_as_used(draft.descriptor)
                draft.publish(self.folder / name, durable=False)  # What a power cut spoils fails its checksum.
                return Entry(draft.descriptor, self.folder / name, is_new=True)
        return None

    def holdings(self) -> list[Holding]:
        """Those that were used last come first. Only files that this user's Tilewright wrote are among them."""
        found = []
        for name, facts in self._own_files():
            if _ENTRY_NAME.fullmatch(name):
                found.append(Holding(facts.st_mtime_ns, facts.st_size, self.folder / name))
        return sorted(found, reverse=True)

    def _name(self, key: Key) -> str:
        name = key_of(self.version, key)
        assert name, "a key is plain data"
        return f"tilewright-{name}.entry"

    def _make_room(self, size: int) -> None:
        """Looking at every file takes longer than a small kernel does to compile, so each look makes room for many."""
        place, share = (self.folder, self.most_bytes), max(size / self.most_bytes, 1 / MOST_ENTRIES)
        if _allowances.get(place, 0) < share:
            self._evict_down_to(1 - max(share, _SLACK))
            _allowances[place] = _SLACK
        _allowances[place] -= share

    def _evict_down_to(self, share: float) -> None:
        """Those that were used last are kept."""
        doomed = [
            self.folder / name
            for name, facts in self._own_files()
            if DRAFT_NAME.fullmatch(name) and facts.st_mtime < time.time() - _ABANDONED_SECONDS
        ]
        total = 0
        for count, holding in enumerate(self.holdings(), 1):
            total += holding.size
            if total > share * self.most_bytes or count > share * MOST_ENTRIES:
                doomed.append(holding.path)
        for path in doomed:
            with suppress(OSError):  # Another process may be evicting too.
                path.unlink()

    def _own_files(self) -> Iterator[tuple[str, os.stat_result]]:
        for name in os.listdir(self.folder):
            with suppress(OSError):
                facts = os.lstat(self.folder / name)
                if stat.S_ISREG(facts.st_mode) and facts.st_uid == os.geteuid():
                    yield name, facts


def open_cache() -> Cache | None:
    """The one that the environment asks for now. None if it is off, or cannot be used."""
    setting = os.environ.get("TILEWRIGHT_CACHE", "")
    if setting.lower() == "off":
        return None
    most_bytes = _most_bytes()
    try:
        folder = Path(setting).expanduser().absolute() if setting else _default_folder()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        reason = _why_not_private(folder.stat())
    except (OSError, RuntimeError):  # the latter, for a user with no home
        return None
    if reason:
        advice = "set TILEWRIGHT_CACHE to a folder of your own, or to 'off'"
        warnings.warn(f"compiled code is not cached in {folder}, as {reason}; {advice}", RuntimeWarning, stacklevel=1)
        return None
    version = running_version()
    return Cache(folder, most_bytes, version) if version else None


def remembered(key: Key, label: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, or gave in another process."""
    cache = open_cache()
    if cache and (entry := cache.read(key)) and (sections := entry.sections()):
        return bytes(sections["value"])
    value = make()
    if cache:
        cache.write(key, label, None, {"value": memoryview(value)})
    return value


def set_aside(sections: Sections) -> Entry | None:
    """An entry of no cache, for this process alone. Its file has no name, and so ends with it."""
    import tempfile

    pieces = pieces_of(None, "", None, sections)
    with suppress(Damaged, OSError, MemoryError):
        _check_disk(tempfile.gettempdir(), size_of(pieces))
        with tempfile.TemporaryFile() as file:
            write_entry(file.fileno(), pieces)
            return Entry(file.fileno(), None, is_new=True)
    return None


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        facts = os.fstat(descriptor)
        if not stat.S_ISREG(facts.st_mode) or _why_not_private(facts):
            raise Damaged
        yield descriptor
    finally:
        os.close(descriptor)


def _check_disk(folder: Path | str, size: int) -> None:
    """Half of what is free is left for what cannot be made again."""
    if size > shutil.disk_usage(folder).free // 2:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _default_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("tilewright") / "compiled"


def _most_bytes() -> int:
    setting = os.environ.get("TILEWRIGHT_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,12}", setting):
        raise CallError(f"TILEWRIGHT_CACHE_MB must be a whole number of megabytes, not {setting!r}")
    return int(setting) << 20


def _why_not_private(facts: os.stat_result) -> str | None:
    """Whoever can write an entry can run code as us."""
    if facts.st_uid != os.geteuid():
        return "it belongs to another user"
    return "others can write to it" if facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH) else None


def _mark_as_used(descriptor: int) -> None:
    """The system's own stamps move in steps of milliseconds."""
    now = time.time_ns()
    os.utime(descriptor, ns=(now, now))
