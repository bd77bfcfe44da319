"""STARS records spread a task's stream and number over two words, in a way that depends on the runtime."""

import numpy as np

from msprof_py.arrays import Array, Frame
from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.dump import Side

STREAM_SPEC = "compact.expand_stream_spec"


def has_expanded_streams(host: Side | None) -> bool:
    for stream in host.of(STREAM_SPEC) if host else ():
        for records in stream.records(layouts.STREAM_SPEC, None):
            if len(records):
                return bool(records["expanded"][0] == 1)
    return False


def decode_ids(stream: Array, task: Array, expanded: bool, never_swapped: Array | bool = False) -> Frame:
    """`never_swapped` marks the records that keep their words in place even when the flag is set."""
    if expanded:
        swapped = (stream >= 0x8000) & ~np.asarray(never_swapped)
        return Frame(
            stream_id=np.where(swapped, task, stream) & 0x7FFF,
            task_id=np.where(swapped, (task & 0x8000) | (stream & 0x7FFF), task),
        )
    borrowed = stream & 0x1000 != 0
    swapped = (stream & 0x2000 != 0) & ~borrowed
    plain_task = np.where(borrowed, (stream & 0xE000) | (task & 0x1FFF), task)
    return Frame(
        stream_id=np.where(swapped, task, stream) & 0x7FF,
        task_id=np.where(swapped, (task & 0xF000) | (stream & 0x0FFF), plain_task),
    )
