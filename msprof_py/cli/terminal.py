"""Text for terminals. Names from a profile stay text: control characters are shown, never sent."""

import io
import logging
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msprof_py.units import printable

if TYPE_CHECKING:
    from msprof_py.present.document import Document
    from msprof_py.shown import Shown

_SHORTEST_CLIPPED_COLUMN = 24


def never_fail_to_encode() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def say(*lines: str) -> None:
    """Print each argument as one line."""
    print("\n".join(map(printable, lines)))


def complain(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


class LoggedWarnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(printable(f"warning: {record.getMessage()}"))


def say_json(value: object) -> None:
    import json

    import msgspec

    print(json.dumps(msgspec.to_builtins(value, enc_hook=str), indent=2))


def show(document: "Document") -> None:
    from msprof_py.present.terminal import as_text

    print(as_text(document, colour=sys.stdout.isatty()))


def answer(value: "Shown", as_json: bool) -> None:
    say_json(value) if as_json else show(value.document())


def columns() -> int:
    return shutil.get_terminal_size((120, 24)).columns


def paragraph(text: str, indent: str = "  ") -> list[str]:
    width = min(columns(), 120)
    return textwrap.wrap(
        printable(text), width, initial_indent=indent, subsequent_indent=indent + "  ", break_on_hyphens=False
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str, *, clip: bool = True) -> list[str]:
    """Lines of a table. `align` has a `<` or `>` for each column. With `clip`, the widest column gives way."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    if clip and (excess := sum(widths) + 2 * len(widths) - columns()) > 0:
        widest = widths.index(max(widths))
        widths[widest] = max(widths[widest] - excess, min(widths[widest], _SHORTEST_CLIPPED_COLUMN))
    return ["  ".join(map(_fit, row, widths, align)).rstrip() for row in cells]


def section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", title, *(f"  {line}" for line in lines)]


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def _fit(text: str, width: int, align: str) -> str:
    if _width(text) > width:
        text = text[: width - 3]
        while _width(text) > width - 3:
            text = text[:-1]
        text += "..."
    padding = " " * (width - _width(text))
    return text + padding if align == "<" else padding + text
