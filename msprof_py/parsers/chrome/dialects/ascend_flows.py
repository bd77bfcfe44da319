"""The arrows from host to device. At level 0 a timeline has no launch calls, and only they say who launched a task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from msprof_py.arrays import Frame, match, pick
from msprof_py.parsers.chrome.events import EventDecoder, whole
from msprof_py.parsers.chrome.reader import Locate, TraceReader
from msprof_py.parsers.chrome.times import nanoseconds
from msprof_py.parsers.text_stream import open_text


class _Event(msgspec.Struct, gc=False):
    ph: Any = None
    cat: Any = None
    id: Any = None
    tid: Any = None
    ts: msgspec.Raw = msgspec.Raw(b"0")


_EVENTS = msgspec.json.Decoder(list[_Event])
_CATEGORIES = ("async_npu", "HostToDevice")
"""`torch_to_npu` starts at the operator. CANN's arrow starts at the launch itself, so it wins where there are both."""


def read_arrows(paths: Sequence[Path]) -> Frame:
    """For each arrow, thread_id and launch_ns where it starts, and task_ns, the start of the task that it points to."""
    blocks = [_decode(b"[]")]
    for path in paths:
        with open_text(path) as stream:
            blocks += TraceReader(stream).batches(_decode, EventDecoder.check)
    ends = Frame.concatenate(blocks)
    ends = ends.take(np.argsort(ends["rank"], kind="stable"))
    tails, heads = ends.take(ends.is_tail), ends.take(~ends.is_tail)
    tail = match([tails.id], [heads.id])
    arrows = Frame(thread_id=pick(tails.thread_id, tail), launch_ns=pick(tails.time_ns, tail), task_ns=heads.time_ns)
    return arrows.take((arrows.thread_id >= 0) & (arrows.launch_ns > 0))


def _decode(block: bytes, _: Locate | None = None) -> Frame:
    events = _EVENTS.decode(block) if any(name.encode() in block for name in _CATEGORIES) else []
    events = [event for event in events if event.cat in _CATEGORIES and event.ph in ("s", "f")]
    return Frame(
        id=np.array([hash((event.cat, str(event.id))) for event in events], np.int64),
        rank=np.array([_CATEGORIES.index(event.cat) for event in events], np.int64),
        is_tail=np.array([event.ph == "s" for event in events], bool),
        thread_id=np.array([whole(event.tid) for event in events], np.int64),
        time_ns=nanoseconds([event.ts for event in events]),
    )
