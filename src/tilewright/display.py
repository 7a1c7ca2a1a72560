"""Users' text made safe to show, and the pieces of HTML that objects show in a notebook."""

import html
from collections.abc import Iterable, Mapping, Sequence

MOST_ROWS = 100
MOST_LINES = 400

_CELL = 'style="text-align: left"'


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def encodable(text: str) -> str:
    """A name made from a file's may hold lone surrogates, which UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def panel(title: str, *pieces: str) -> str:
    """`pieces` come from `table` and `listing`. The classes keep MathJax from typesetting names with dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore"><strong>{_escaped(title)}</strong>{"".join(pieces)}</div>'


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag} {_CELL}>{_escaped(cell)}</{tag}>" for cell in cells) + "</tr>"

    listed = list(rows)
    if len(listed) > MOST_ROWS:
        listed[MOST_ROWS:] = [[f"and {len(listed) - MOST_ROWS} more"]]
    body = "".join(line("td", row) for row in listed)
    return f"<table><thead>{line('th', headings)}</thead><tbody>{body}</tbody></table>"


def listing(summary: str, text: str, folded: bool = True) -> str:
    lines = text.rstrip("\n").split("\n")
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [f"... and {len(lines) - MOST_LINES} more lines"]
    body = "\n".join(map(_escaped, lines))
    return f"<details{'' if folded else ' open'}><summary>{_escaped(summary)}</summary><pre>{body}</pre></details>"


def assignments(*tables: Mapping[str, object]) -> str:
    """Such as "batch=1, length=128; batch=8, length=16"."""
    return "; ".join(", ".join(f"{name}={value}" for name, value in table.items()) for table in tables)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _escaped(value: object) -> str:
    return html.escape(printable(str(value)))
