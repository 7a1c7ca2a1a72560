"""Named runs of bytes that follow a header, each aligned so that it can be used where it lies."""

from collections.abc import Iterable, Mapping

ALIGNMENT = 64

Sections = Mapping[str, memoryview]


def table_of(sections: Sections) -> list[tuple[str, int]]:
    """What a header must hold for `split`."""
    return [(name, len(data)) for name, data in sections.items()]


def padded(sections: Sections, offset: int) -> list[memoryview]:
    """The pieces to write, after the first `offset` bytes of a file."""
    pieces = []
    for data in sections.values():
        padding = memoryview(bytes(-offset % ALIGNMENT))
        pieces += [padding, data]
        offset += len(padding) + len(data)
    return pieces


def split(content: memoryview, table: Iterable[tuple[str, int]], offset: int) -> dict[str, memoryview]:
    """The sections of a whole file, as views of it."""
    sections = {}
    for name, size in table:
        offset += -offset % ALIGNMENT
        sections[name] = content[offset : offset + size]
        offset += size
    return sections
