"""The bytes of a recording. Each process writes one file: a first line, then blocks that can be read on their own.

block   = HEAD, CHECK of the head, payload
payload = COUNTS, a JSON object (the block's names, lanes and steps), SPAN rows, LINK rows
"""

import struct
import zlib

SUFFIX = ".msprec"
VERSION = 1
SIGNATURE = b"msprof-py recording "
"""The first line is this and the version."""
MAGIC = b"\xb1MPB"
HEAD = struct.Struct("<4sIII")
"""MAGIC, number of the block in its file, length of the payload, CRC-32 of the payload."""
CHECK = struct.Struct("<I")
COUNTS = struct.Struct("<III")
"""Length of the JSON, number of spans, number of links."""
SPAN = struct.Struct("<HHqq")
"""Position in the block's kinds, position in its lanes, start, end."""
LINK = struct.Struct("<Hhqqq")
"""What few spans have: position in the block's spans, lane and start of the cause, sequence number, place in a run."""
ABSENT = -1
"""As the end of a span: it was still open. If it ends in time, a later block holds it again."""

MOST_SPANS = 4096
"""In one block."""
LONGEST_TEXT = 1024
LARGEST_PAYLOAD = 128 * 2**20


def first_line() -> bytes:
    return b"%s%d\n" % (SIGNATURE, VERSION)


def framed(number: int, payload: bytes) -> bytes:
    head = HEAD.pack(MAGIC, number, len(payload), zlib.crc32(payload))
    return b"".join((head, CHECK.pack(zlib.crc32(head)), payload))
