"""A trace's text, cut where one event seems to end and the next to begin, so that pieces can be decoded side by side.

A cut is a guess: it may fall inside an event. Then the pieces on both sides of it fail to decode, and are read again
event by event. Where the cuts fall depends on the text alone, and never on the number of workers.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from msprof_py.parsers.chrome.json_text import EVENT_KEY
from msprof_py.parsers.text_stream import TextStream

PIECE_BYTES = 2**22
BLOCK_BYTES = 2**18
"""This much is decoded at once. Its objects then stay in the processor's cache."""
LAST_EVENTS_BYTES = 2**13
"""The end of a file is left to the tolerant reader, since it holds the end of the array."""
BETWEEN_EVENTS = re.compile(rb"\}(?=\s*,\s*\{\s*%b)" % EVENT_KEY)
SEPARATORS = re.compile(rb"[\s,]*")


class Piece(NamedTuple):
    offset: int
    text: bytes

    @property
    def end(self) -> int:
        return self.offset + len(self.text)

    def after_separators(self, at: int) -> int:
        found = SEPARATORS.match(self.text, at)
        return found.end() if found else at

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Its events as arrays, each with the offset that its `[` stands for. ValueError where an event is huge."""
        at = 0
        while (at := self.after_separators(at)) < len(self.text):
            boundary = BETWEEN_EVENTS.search(self.text, at + BLOCK_BYTES, at + 2 * BLOCK_BYTES)
            end = boundary.end() if boundary else len(self.text)
            if end - at > 2 * BLOCK_BYTES:
                raise ValueError("no boundary")
            yield self.offset + at - 1, b"".join((b"[", memoryview(self.text)[at:end], b"]"))
            at = end


class Pieces:
    """Gives the text twice: by iterating, to the workers, and by `read`, to the tolerant reader."""

    def __init__(self, stream: TextStream, begun: bytes) -> None:
        """`begun` has been read from the stream already."""
        self._stream, self._rest = stream, begun
        self._unread: deque[Piece] = deque()
        self._unsent: deque[Piece] = deque()

    def __iter__(self) -> Iterator[Piece]:
        while self._unsent or self._cut():
            yield self._unsent.popleft()

    def read(self) -> bytes:
        """The next piece that was not passed over; nothing at the end."""
        return self._unread.popleft().text if self._unread or self._cut() else b""

    def pass_over(self, end: int) -> None:
        while self._unread and self._unread[0].end <= end:
            self._unread.popleft()

    def _cut(self) -> bool:
        text = self._stream.read(PIECE_BYTES)
        offset = self._stream.position - len(text) - len(self._rest)
        boundary = BETWEEN_EVENTS.search(text, len(text) - LAST_EVENTS_BYTES) if len(text) > LAST_EVENTS_BYTES else None
        end = boundary.end() if boundary else len(text)
        piece, self._rest = Piece(offset, self._rest + memoryview(text)[:end]), text[end:]
        if piece.text:
            self._unread.append(piece)
            self._unsent.append(piece)
        return bool(piece.text)
