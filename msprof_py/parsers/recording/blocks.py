"""The blocks of a recording's file that are whole. recorder/layout.py describes the bytes."""

import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from msprof_py.recorder import layout
from msprof_py.recorder.layout import CHECK, COUNTS, HEAD, LINK, SPAN
from msprof_py.vocabulary.errors import ProfileError

LATEST_NS = 2**61
Time = Annotated[int, msgspec.Meta(ge=0, lt=LATEST_NS)]
Number = Annotated[int, msgspec.Meta(ge=0, lt=2**48)]
_FIRST_LINE = re.compile(re.escape(layout.SIGNATURE) + rb"(\d{1,9})\n")


class Kind(msgspec.Struct, array_like=True):
    name: str
    kind: str
    shape: str | None
    sample_rate: Annotated[float, msgspec.Meta(gt=0, le=1)]
    attributes: dict[str, str | int]


class Lane(msgspec.Struct, array_like=True, frozen=True):
    thread_id: Number
    native_id: Number
    thread_name: str
    branch: str


class Process(msgspec.Struct):
    session: str
    is_child: bool
    hostname: str
    process_id: Number
    name: str
    start_ns: Time
    rank_id: Number | None
    world_size: Number | None


class Facts(msgspec.Struct):
    time_ns: Time
    wall_offset_ns: Annotated[int, msgspec.Meta(gt=-LATEST_NS, lt=LATEST_NS)]
    kinds: list[Kind]
    lanes: list[Lane]
    steps: list[tuple[Number, Time, Time]] = []
    process: Process | None = None
    is_last: bool = False


class Block(NamedTuple):
    number: int
    size: int
    facts: Facts
    spans: memoryview
    links: memoryview


_decode_facts = msgspec.json.Decoder(Facts).decode


def first_line_length(path: Path, data: bytes) -> int:
    """0 if the line is damaged. The blocks' checksums then decide what is read."""
    line = _FIRST_LINE.match(data)
    if line and int(line[1]) > layout.VERSION:
        raise ProfileError(
            f"{path}: is a recording of format version {int(line[1])}, and this msprof-py reads up to version "
            f"{layout.VERSION}. Upgrade msprof-py."
        )
    return line.end() if line else 0


def whole_blocks(data: bytes) -> Iterator[Block]:
    """Damage is passed over by looking for the next head. No byte is summed twice as payload."""
    view, at = memoryview(data), 0
    while (at := data.find(layout.MAGIC, at)) >= 0 and (body := at + HEAD.size + CHECK.size) <= len(data):
        _, number, length, checksum = HEAD.unpack_from(data, at)
        is_head = CHECK.unpack_from(data, at + HEAD.size)[0] == zlib.crc32(view[at : at + HEAD.size])
        if not is_head or length > min(layout.LARGEST_PAYLOAD, len(data) - body):
            at += 1
            continue
        payload = view[body : body + length]
        if zlib.crc32(payload) == checksum and (parts := _split(payload)):
            yield Block(number, body + length - at, *parts)
        at = body + length


def _split(payload: memoryview) -> tuple[Facts, memoryview, memoryview] | None:
    if len(payload) < COUNTS.size:
        return None
    text_length, spans, links = COUNTS.unpack_from(payload)
    spans_at = COUNTS.size + text_length
    links_at = spans_at + spans * SPAN.size
    if not links <= spans <= layout.MOST_SPANS or links_at + links * LINK.size != len(payload):
        return None
    try:
        return _decode_facts(payload[COUNTS.size : spans_at]), payload[spans_at:links_at], payload[links_at:]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
