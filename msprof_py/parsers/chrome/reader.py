"""Streams the events of a trace, in pieces. Only a block that fails to decode is read event by event."""

import codecs
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from msprof_py.parsers.chrome.json_text import EVENT_KEY, mend, value_end
from msprof_py.parsers.chrome.opening import MOST_BYTES, find_opening
from msprof_py.parsers.chrome.pieces import BETWEEN_EVENTS, BLOCK_BYTES, LAST_EVENTS_BYTES, SEPARATORS, Piece, Pieces
from msprof_py.parsers.text_stream import Tally, TextStream
from msprof_py.vocabulary.errors import ProfileError, ProjectChangedError

Batch = TypeVar("Batch")
Locate = Callable[[int], int]
"""The byte offset of a block's n-th event."""
UNDECODABLE = (ValueError, msgspec.DecodeError)
_HEADER_KEYS = rb'"(baseTimeNanoseconds|distributedInfo|deviceProperties|computeProperties|host_name|msprof_py)"\s*:\s*'
_NEXT_EVENT = re.compile(rb"[,\[\0]\s{0,200}(?=\{\s*%b)" % EVENT_KEY)
_PHASE = re.compile(rb'"ph"\s*:\s*"')
_ARRAY_END = re.compile(rb'\]\s*(?:,\s*(?:"|$)|\}|$)')


def locator(block: bytes, offset: int) -> Locate:
    return lambda index: offset + block.find(msgspec.json.decode(block, type=list[msgspec.Raw])[index])


class TraceReader:
    def __init__(self, stream: TextStream) -> None:
        opening = find_opening(stream)
        if opening is None:
            raise ProjectChangedError(f"{stream.path}: is no longer a trace.")
        self._stream, self._text, self._at = stream, b"", 0
        self._text_end = stream.position - len(opening.text) + opening.events_at
        self.pieces = Pieces(stream, opening.text[opening.events_at :])
        self._head, self._tail = opening.text[: opening.events_at].removeprefix(codecs.BOM_UTF8), b""
        self._is_done = self._is_all_read = False
        self.is_bare = opening.is_bare
        self.is_closed = False
        """Whether the array of events has its `]`."""
        self.cut_at: int | None = None
        """Offset of the event in which the file ends."""
        self.repaired, self.unreadable = Tally(), Tally()

    @property
    def _offset(self) -> int:
        return self._text_end - len(self._text) + self._at

    def batches(
        self,
        decode: Callable[[bytes, Locate], Batch],
        check: Callable[[bytes], object],
        decoded: Iterable[tuple[Piece, Iterable[Batch] | None]] | None = None,
    ) -> Iterator[Batch]:
        """The events of the whole file.

        Args:
            decode: Takes an array of events. It must accept all events for which `check` raises no error.
            decoded: Each of `pieces`, with its batches if it could be decoded as it stands. They are not looked at if
                the text before it turns out not to end at its start.
        """
        for piece, batches in ((piece, None) for piece in self.pieces) if decoded is None else decoded:
            if self._is_done:
                return
            if batches is not None and piece.offset <= self._offset <= piece.offset + piece.after_separators(0):
                self._pass_over(piece.end)
                yield from batches
            else:
                yield from self._read_until(piece.end, decode, check)
        yield from self._read_until(math.inf, decode, check)

    def _pass_over(self, end: int) -> None:
        self.pieces.pass_over(end)
        self._at += end - self._offset
        if end >= self._text_end:
            self._text, self._at, self._text_end = b"", 0, end

    def _read_until(
        self, until: float, decode: Callable[[bytes, Locate], Batch], check: Callable[[bytes], object]
    ) -> Iterator[Batch]:
        try:
            while self._find_more() and (offset := self._offset) < until:
                room = int(min(until - offset - 1, BLOCK_BYTES))
                goal = max(self._at, min(self._at + room, len(self._text) - LAST_EVENTS_BYTES))
                boundary = BETWEEN_EVENTS.search(self._text, goal, goal + BLOCK_BYTES)
                end = boundary.end() if boundary else self._at + BLOCK_BYTES
                if boundary and (batch := self._whole_block(decode, end)) is not None:
                    yield batch
                elif events := dict(self._one_by_one(check, offset + end - self._at)):
                    yield decode(b"[%b]" % b",".join(events.values()), list(events).__getitem__)
        except RecursionError:
            raise ProfileError(
                f"{self._stream.path}: the JSON after byte offset {self._offset} is nested beyond the limit, "
                "Python's recursion limit."
            ) from None

    def _whole_block(self, decode: Callable[[bytes, Locate], Batch], end: int) -> Batch | None:
        block = b"[%b]" % self._text[self._at : end]
        try:
            batch = decode(block, locator(block, self._offset - 1))
        except UNDECODABLE:
            return None
        self._at = end
        return batch

    def _one_by_one(self, check: Callable[[bytes], object], until: int) -> Iterator[tuple[int, bytes]]:
        while self._offset < until and self._find_more():
            offset = self._offset
            if event := self._intact(check) or self._mended(check):
                yield offset, event
            else:
                self._skip_damage()

    def _find_more(self) -> bool:
        """Move to the next event, or whatever stands in its place."""
        while not self._is_done:
            if len(self._text) - self._at < 2 * BLOCK_BYTES and not self._is_all_read:
                self._is_all_read = not self._read(2 * BLOCK_BYTES)
            gap = SEPARATORS.match(self._text, self._at)
            if gap and gap.end() > self._at:
                self._at = gap.end()
            elif self._at == len(self._text):
                self._is_done = True
            elif self._is_at_end():
                self._read(MOST_BYTES)
                self._tail, self.is_closed, self._is_done = self._text[self._at :], True, True
            else:
                return True
        return False

    def _is_at_end(self) -> bool:
        """After damage, a `]` may be that of a list inside an event. Then more events follow it."""
        if not _ARRAY_END.match(self._text, self._at):
            return False
        return not (self.unreadable.count + self.repaired.count and _PHASE.search(self._text, self._at))

    def _read(self, size: int) -> bool:
        """At least so much more, unless the file ends."""
        parts, wanted_end = [self._text[self._at :]], self._text_end + size
        while self._text_end < wanted_end and (more := self.pieces.read()):
            parts.append(more)
            self._text_end += len(more)
        self._text, self._at = b"".join(parts), 0
        return len(parts) > 1

    def _intact(self, check: Callable[[bytes], object]) -> bytes | None:
        while self._text.startswith(b"{", self._at):
            try:
                event = self._text[self._at : value_end(self._text, self._at)]
                self._check_size(len(event))
                check(event)
            except EOFError:
                size = len(self._text) - self._at
                if size > MOST_BYTES and _NEXT_EVENT.search(self._text, self._at):
                    break  # it lost its end, and seems to hold the events that follow
                self._check_size(size)
                if not self._read(size):
                    break
            except UNDECODABLE:
                break
            else:
                self._at += len(event)
                return event
        return None

    def _check_size(self, size: int) -> None:
        if size > MOST_BYTES:
            raise ProfileError(
                f"{self._stream.path}: the event at byte offset {self._offset} is larger than the limit of "
                f"{MOST_BYTES // 2**20} MiB."
            )

    def _mended(self, check: Callable[[bytes], object]) -> bytes | None:
        if self._text.startswith(b"{", self._at):
            following = _NEXT_EVENT.search(self._text, self._at, self._at + BLOCK_BYTES)
            with suppress(*UNDECODABLE):
                event, length = mend(self._text[self._at : following.start() if following else self._at + BLOCK_BYTES])
                check(event)
                self.repaired.add(self._offset)
                self._at += length
                return event
        return None

    def _skip_damage(self) -> None:
        offset = self._offset
        while not (following := _NEXT_EVENT.search(self._text, self._at)):
            self._at = max(self._at, len(self._text) - BLOCK_BYTES)
            if not self._read(4 * BLOCK_BYTES):
                self._tail, self.cut_at, self._is_done = self._text[self._at :], offset, True
                return
        self.unreadable.add(offset)
        self._at = following.end()

    def header(self) -> dict[str, Any]:
        """The top-level keys that we use, from either side of the events. Damage to one does not lose the others."""
        text = self._head + self._tail
        found: dict[str, Any] = {}
        for key in re.finditer(_HEADER_KEYS, text):
            with suppress(EOFError, RecursionError, *UNDECODABLE):
                if (name := key[1].decode()) not in found:
                    found[name] = None
                    found[name] = msgspec.json.decode(text[key.end() : value_end(text, key.end())])
        return found

    def header_fault(self) -> type[Exception] | None:
        """EOFError if the text around the events is cut short, another class if it is not valid."""
        text = (self._head + (self._tail if self.is_closed else b"]" if self.is_bare else b"]}")).strip()
        try:
            return None if value_end(text, 0) == len(text) else ValueError
        except (EOFError, ValueError, RecursionError) as error:
            return type(error)
