"""Cuts the files of FRAMEWORK/ into records."""

import struct
from array import array
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from msprof_py.arrays import Array, Frame, Ints
from msprof_py.parsers.torch_npu.layouts import OLD_TAG
from msprof_py.store.writer import Writer

_HEADER = struct.Struct("<HI")
_DAMAGE = "These bytes are not whole records, and were skipped."


class Records(NamedTuple):
    content: bytes
    start: Ints
    end: Ints

    def take(self, rows: Array) -> "Records":
        return Records(self.content, self.start[rows], self.end[rows])

    def fixed(self, layout: np.dtype[np.void]) -> Frame:
        if not len(self.start):
            return _columns(np.empty(0, layout))
        windows = sliding_window_view(np.frombuffer(self.content, np.uint8), layout.itemsize)
        return _columns(windows[self.start].view(layout)[:, 0])

    def tails(self, layout: np.dtype[np.void]) -> tuple[Ints, list[bytes]]:
        """The distinct byte strings that follow the fixed part, and which of them each record has."""
        codes: dict[bytes, int] = {}
        edges = zip(memoryview(self.start + layout.itemsize), memoryview(self.end), strict=True)  # type: ignore[arg-type]
        content = self.content
        found = np.fromiter((codes.setdefault(content[low:high], len(codes)) for low, high in edges), np.int64)
        return found, list(codes)


def label(file: Path) -> str:
    return f"{file.parent.name}/{file.name}"


def tagged(file: Path, tag: int, shortest: int, out: Writer) -> Records:
    """After damage, reading goes on at the next header that is followed by another."""
    content = file.read_bytes() if file.is_file() else b""
    tag = OLD_TAG if content.startswith(OLD_TAG.to_bytes(2, "little")) else tag
    marker, unpack, size = tag.to_bytes(2, "little"), _HEADER.unpack_from, len(content)
    starts, ends, position, in_step = array("q"), array("q"), 0, True
    while 0 <= position <= size - _HEADER.size:
        found, length = unpack(content, position)
        end = position + _HEADER.size + length
        if (
            found == tag
            and length >= shortest
            and end <= size
            and (in_step or marker.startswith(content[end : end + 2]))
        ):
            starts.append(position + _HEADER.size)
            ends.append(end)
            position, in_step = end, True
        else:
            if in_step and starts and found != tag and size - position >= shortest:
                position = starts.pop() - _HEADER.size  # the damage may have begun within the last record
                ends.pop()
            position, in_step = content.find(marker, position + 1), False
    records = Records(content, np.array(starts, np.int64), np.array(ends, np.int64))
    out.warn("damaged_bytes", label(file), size - int((records.end - records.start + _HEADER.size).sum()), _DAMAGE)
    return records


def untagged(file: Path, layout: np.dtype[np.void], out: Writer) -> Frame:
    content = file.read_bytes() if file.is_file() else b""
    out.warn("damaged_bytes", label(file), len(content) % layout.itemsize, _DAMAGE)
    return _columns(np.frombuffer(content, layout, len(content) // layout.itemsize))


def fields(tail: bytes) -> dict[int, str]:
    """The text fields by tag, in their order, as far as they are whole."""
    found, position = {}, 0
    while position + _HEADER.size <= len(tail):
        tag, length = _HEADER.unpack_from(tail, position)
        position += _HEADER.size + length
        if position <= len(tail):
            found[tag] = tail[position - length : position].decode(errors="replace")
    return found


def only_field(tail: bytes) -> str:
    """The name in an op mark or a Python name. Its tag is 1, or 2 up to torch_npu 6.0.rc3."""
    return next(iter(fields(tail).values()), "")


def _columns(records: Array) -> Frame:
    return Frame({name: records[name].astype(np.int64) for name in records.dtype.names or ()})
