"""Text for terminals. Names from a profile stay text: control characters are shown, never sent."""

import io
import logging
import sys
from typing import TYPE_CHECKING

from msprof_py.units import printable

if TYPE_CHECKING:
    from msprof_py.present.document import Document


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
