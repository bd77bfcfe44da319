"""A stream of records, cut into numbered slice files that may be missing, cut short or damaged."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import Array, Ints, Mask
from msprof_py.parsers.ascend.clock import Clock
from msprof_py.parsers.ascend.layouts import Layout
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import ProfileError

WINDOW_BYTES = 8 * 2**20
_LARGEST_WHOLE_BYTES = 512 * 2**20
_RECORDS_TO_FIND_PHASE = 32
_UNKNOWN_LOSS = 1000
"""Stands for the number of records in a hole whose size nothing tells."""


class Slice(NamedTuple):
    number: int
    path: Path
    size: int

    def stated_size(self) -> int | None:
        """The size that the collector wrote to the `.done` file beside the slice."""
        try:
            with self.path.with_name(self.path.name + ".done").open("rb") as file:
                found = re.search(rb"filesize\s*:\s*(\d{1,18})", file.read(256))
        except FileNotFoundError:
            return None
        return int(found[1]) if found else None

    def is_text(self) -> bool:
        """Text may grow on a trip through Windows and still say the same."""
        with self.path.open("rb") as file:
            return b"\0" not in file.read(256)


class Window(NamedTuple):
    records: Array
    lost: Ints
    """For each record, how many were lost or damaged before it."""


@dataclass
class _Run:
    """Slices that follow on from each other, so that a record may straddle two."""

    skip: int
    slices: list[Slice] = field(default_factory=list)
    size: int = 0


@dataclass(frozen=True)
class Stream:
    label: str
    """Its path within the project, without the slice number."""
    slices: list[Slice]
    clock: Clock

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.slices)

    @property
    def is_static(self) -> bool:
        """The collector never deletes `unaging` files; they hold what is reported once, as for a static graph."""
        return "/unaging." in self.label

    def check(self, out: Writer) -> None:
        """Report what the file names and sizes alone show to be lost."""
        numbers = [piece.number for piece in self.slices]
        message = "The oldest slices are missing, as when the collector ages them out. The capture starts late."
        out.warn("aged_out", self.label, numbers[0], message)
        message = "Slices are missing from the middle of the stream, and their records with them."
        out.warn("missing_slice", self.label, numbers[-1] + 1 - numbers[0] - len(numbers), message)
        for piece in self.slices:
            stated, name = piece.stated_size(), f"{self.label}.slice_{piece.number}"
            if stated is not None and stated != piece.size and not (stated < piece.size and piece.is_text()):
                message = f"The file has {piece.size:,} bytes and its .done file says {stated:,}: an incomplete copy?"
                out.warn("size_mismatch", name, abs(stated - piece.size), message)
            elif not piece.size:
                out.warn("empty_file", name, stated is None, "The file is empty.")

    def read(self) -> bytes:
        """All at once, for the streams that are text or have records of varying length."""
        if self.size > _LARGEST_WHOLE_BYTES:
            limit = f"{_LARGEST_WHOLE_BYTES >> 20} MiB, the limit for a dictionary or other text"
            raise ProfileError(f"{self.slices[0].path}: with its other slices, is larger than {limit}.")
        return b"".join(piece.path.read_bytes() for piece in self.slices)

    def records(self, layout: Layout, out: Writer | None, part: int = 0, parts: int = 1) -> Iterator[Array]:
        return (window.records for window in self.windows(layout, out, part, parts))

    def windows(self, layout: Layout, out: Writer | None, part: int = 0, parts: int = 1) -> Iterator[Window]:
        """The sound records of share `part` of `parts`, some at a time. `out` gets the losses."""
        record_size, runs = layout.dtype.itemsize, self._runs(layout)
        step = WINDOW_BYTES // record_size * record_size
        spans = [(run, low) for run in runs for low in range(run.skip, run.size - record_size + 1, step)]
        if out and part == 0:
            stray = sum(min(run.skip, run.size) + max(run.size - run.skip, 0) % record_size for run in runs)
            out.warn("partial_record", self.label, stray, "These bytes are pieces of records that were cut off.")
        lost = 0
        for run, low in spans[len(spans) * part // parts : len(spans) * (part + 1) // parts]:
            lost += _UNKNOWN_LOSS * (low == run.skip)
            records = _read(run, low, min(step, (run.size - low) // record_size * record_size)).view(layout.dtype)
            sound = self._is_sound(records, layout)
            if sound.all():
                yield Window(records, np.broadcast_to(np.int64(lost), len(records)))
                continue
            yield Window(select(records, sound), lost + np.cumsum(~sound)[sound])
            lost += int(np.count_nonzero(~sound))
            if out:
                message = "These records are damaged (a wrong magic number or an impossible time) and were skipped."
                out.warn("bad_record", self.label, np.count_nonzero(~sound), message)

    def _is_sound(self, records: Array, layout: Layout) -> Mask:
        words = records.view(np.uint32).reshape(len(records), -1)
        sound: Mask = np.asarray(words.any(axis=1) if layout.magic is None else records["magic"] == layout.magic)
        return sound & self.clock.is_plausible(records["time"]) if "time" in (layout.dtype.names or ()) else sound

    def _runs(self, layout: Layout) -> list[_Run]:
        runs: list[_Run] = []
        record_size = layout.dtype.itemsize
        for piece in self.slices:
            previous = runs[-1].slices[-1] if runs else None
            follows = previous is not None and piece.number == previous.number + 1
            expected = (runs[-1].skip - runs[-1].size) % record_size if follows else 0
            if layout.magic is None:  # nothing shows where records begin; after a lost head, the tail is whole
                phase = expected if follows or not piece.number else self._bytes_from(piece) % record_size
            else:
                phase = _find_phase(piece, layout, expected)
            if not follows or phase != expected:
                runs.append(_Run(phase))
            runs[-1].slices.append(piece)
            runs[-1].size += piece.size
        return runs

    def _bytes_from(self, first: Slice) -> int:
        return sum(piece.size for piece in self.slices if piece.number >= first.number)


def select(records: Array, rows: Array) -> Array:
    """`records[rows]` with every byte kept, which is faster than by field and lets another layout view the result."""
    return records.view(f"V{records.itemsize}")[rows].view(records.dtype)


def _find_phase(piece: Slice, layout: Layout, expected: int) -> int:
    """Where the slice's first whole record begins: the offset at which the magic number repeats."""
    assert layout.dtype.fields and layout.magic
    record_size, offset = layout.dtype.itemsize, layout.dtype.fields["magic"][1]
    with piece.path.open("rb", buffering=0) as file:
        content = file.read(record_size * _RECORDS_TO_FIND_PHASE)
    low_bytes, high_bytes = (set(content[expected + offset + byte :: record_size]) for byte in (0, 1))
    if low_bytes == {layout.magic & 0xFF} and high_bytes == {layout.magic >> 8}:
        return expected
    head = np.frombuffer(content, np.uint8).astype(np.uint16)
    found = np.flatnonzero((head[:-1] | head[1:] << 8) == layout.magic)
    votes = np.bincount((found - offset) % record_size, minlength=record_size)
    return expected if 2 * votes[expected] >= votes.max() or piece.size < record_size else int(votes.argmax())


def _read(run: _Run, low: int, length: int) -> Array:
    buffer, position = np.empty(length, np.uint8), 0
    for piece in run.slices:
        first, last = max(low, position), min(low + length, position + piece.size)
        if first < last:
            with piece.path.open("rb", buffering=0) as file:
                file.seek(first - position)
                size = file.readinto(buffer[first - low : last - low].data)
            buffer[first - low + size : last - low] = 0  # if the file has shrunk
        position += piece.size
    return buffer
