"""Where a trace's events begin. A file in which they do not begin is no trace."""

import codecs
import re
from typing import NamedTuple

from msprof_py.parsers.text_stream import TextStream

MOST_BYTES = 16 * 2**20
"""The limit for one event, and for the header on either side of the events."""
_GLANCE_BYTES = 2**16


class Opening(NamedTuple):
    text: bytes
    """All that was read."""
    events_at: int
    is_bare: bool
    """True for an array that is the whole file."""


def find_opening(stream: TextStream) -> Opening | None:
    text = stream.read(_GLANCE_BYTES)
    if bare := re.match(rb"(?:%b)?\s*\[(?=\s*\{)" % codecs.BOM_UTF8, text):
        has_events = re.search(rb'"ph"\s*:\s*"\w"', text) and re.search(rb'"(?:ts|dur|pid)"\s*:', text)
        return Opening(text, bare.end(), is_bare=True) if has_events else None
    if not text.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        return None
    while not (found := re.search(rb'"traceEvents"\s*:\s*\[', text)):
        more = stream.read(min(3 * len(text), MOST_BYTES - len(text)))
        if not more:
            return None
        text += more
    return Opening(text, found.end(), is_bare=False)
