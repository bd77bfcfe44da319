"""The bytes of a text file that may be gzipped, and may be cut short or damaged."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

from isal import igzip, isal_zlib

from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import ProfileError

MOST_EXPANSION = 500
"""Real traces shrink 10 to 25 times."""
_ALWAYS_EXPANDED = 64 * 2**20
EPOCH_LIKE_NS = 10**18
"""September 2001. A clock that reads less counts from something else, such as boot."""


class TextStream:
    def __init__(self, path: Path, file: BufferedReader) -> None:
        self.path, self._file = path, file
        self._gzip: gzip.GzipFile | None = (
            igzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else None
        )
        self.position = 0
        self.damage: str | None = None
        """Why the gzip stream ended before its time."""

    def read(self, size: int) -> bytes:
        """`size` bytes, or fewer at the end of what can be read."""
        data = self._expand(size) if self._gzip else self._file.read(size)
        self.position += len(data)
        if self.position > max(_ALWAYS_EXPANDED, MOST_EXPANSION * self._file.tell()):
            raise ProfileError(
                f"{self.path}: expands more than {MOST_EXPANSION} times, which is the limit for gzip. "
                "If it is a real profile, unpack it first."
            )
        return data

    def _expand(self, size: int) -> bytes:
        assert self._gzip
        if isinstance(self._gzip, igzip.GzipFile):
            with suppress(EOFError, isal_zlib.error, gzip.BadGzipFile):  # type: ignore[arg-type]
                return bytes(self._gzip.read(size))
            # ISA-L is three times as fast as zlib, but throws away much of what lies before the damage.
            self._file.seek(0)
            self._gzip = gzip.GzipFile(fileobj=self._file)
        pieces = []
        try:
            self._gzip.seek(self.position)
            while size and not self.damage and (piece := self._gzip.read1(size)):
                pieces.append(piece)
                size -= len(piece)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self.damage = "it is cut short" if isinstance(error, EOFError) else str(error)
        return b"".join(pieces)

    def report(self, out: Writer) -> None:
        message = f"The gzip stream fails after {self.position} bytes of text ({self.damage}). That text was used."
        out.warn("damaged_gzip", self.path.name, self.damage is not None, message)


@contextmanager
def open_text(path: Path) -> Iterator[TextStream]:
    with path.open("rb") as file:
        yield TextStream(path, file)


class Tally:
    """Counts one kind of fault in a file, and remembers where the first was."""

    def __init__(self) -> None:
        self.count = self.offset = 0

    def add(self, offset: int, count: int = 1) -> None:
        self.offset = self.offset if self.count else offset
        self.count += count

    def warn(self, out: Writer, code: str, path: Path, message: str) -> None:
        out.warn(code, path.name, self.count, f"{message} The first is at byte offset {self.offset}.")
