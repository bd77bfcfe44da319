"""STARS records spread a task's stream and number over two words, in a way that depends on the runtime."""

from functools import cached_property

import numpy as np

from msprof_py.arrays import Array, Frame, match, pick
from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.dump import Side
from msprof_py.parsers.ascend.slices import select

STREAM_SPEC = "compact.expand_stream_spec"
UNKNOWN_STREAM = 0xFFFF


class TaskIds:
    """Turns the two id words of one device's records into `stream_id` and `task_id`."""

    def __init__(self, side: Side, host: Side | None) -> None:
        self._side, self._host = side, host
        self.is_wide = side.metadata.chip.has_wide_ids

    def decode(self, stream: Array, task: Array, never_swapped: Array | bool = False) -> Frame:
        if not self.is_wide:
            return decode_ids(stream, task, self._expanded, never_swapped)
        return self.with_stream(wide_id(stream, task), UNKNOWN_STREAM)

    def decode_whole(self, stream: Array, task: Array) -> Frame:
        """For the records that have room for a wide id beside the stream."""
        return self.with_stream(task, stream) if self.is_wide else self.decode(stream, task)

    def with_stream(self, task_id: Array, otherwise: Array | int) -> Frame:
        row = match([self._queued.task_id], [task_id])
        return Frame(stream_id=np.where(row < 0, otherwise, pick(self._queued.stream_id, row)), task_id=task_id.copy())

    @cached_property
    def _expanded(self) -> bool:
        return has_expanded_streams(self._host)

    @cached_property
    def _queued(self) -> Frame:
        """The streams of wide ids, from whoever queued the tasks: the AI CPU or, with the last word, the host."""
        found = [(np.empty(0, np.int64), np.empty(0, np.int64))]
        for stream in self._side.of("aicpu.data"):
            for records in stream.records(layouts.AI_CPU_HEADER, None):
                found += [(tasks["task"].copy(), tasks["stream"].copy()) for tasks in queued_by_ai_cpu(records)]
        for stream in self._host.of("compact.task_track") if self._host else ():
            for records in stream.records(layouts.TASK_TRACK, None):
                own = records["device"] == self._side.device_id
                found.append((wide_id(records["task"], records["batch"])[own], records["stream"][own]))
        task_id, stream_id = map(np.concatenate, zip(*found, strict=True))
        return Frame(task_id=task_id, stream_id=stream_id)


def wide_id(low: Array, high: Array) -> Array:
    joined: Array = high.astype(np.int64) << 16 | low
    return joined


def queued_by_ai_cpu(records: Array) -> list[Array]:
    """The filled slots of the records of `aicpu.data` that describe communication tasks."""
    chosen = select(records, records["type"] == layouts.AI_CPU_TYPES["tasks"])
    slots = (chosen.view(layout.dtype) for layout in layouts.AI_CPU_TASKS)
    return [select(slot, slot["group"] != 0) for slot in slots]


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
