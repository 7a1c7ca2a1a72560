"""Several object files as one, in the format of Unix's `ar`."""

from collections.abc import Iterable, Iterator

_MAGIC = b"!<arch>\n"
_HEADER_BYTES, _SIZE = 60, slice(48, 58)


def archive_of(objects: Iterable[bytes]) -> bytes:
    parts = [_MAGIC]
    for number, code in enumerate(objects):
        header = f"{f'{number}.o/':16}{0:<12}{0:<6}{0:<6}{644:<8}{len(code):<10}`\n"
        parts += [header.encode(), code, b"\n" * (len(code) % 2)]
    return b"".join(parts)


def objects_in(code: bytes) -> Iterator[bytes]:
    """An archive's members, or else `code` itself."""
    if not code.startswith(_MAGIC):
        yield code
        return
    start = len(_MAGIC)
    while header := code[start : start + _HEADER_BYTES]:
        size, start = int(header[_SIZE]), start + _HEADER_BYTES
        yield code[start : start + size]
        start += size + size % 2
