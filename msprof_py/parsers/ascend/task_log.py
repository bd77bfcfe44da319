"""The devices' task logs: a record when a task starts, and one when it ends."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, group_by, neighbours, pair_edges
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.dump import Side
from msprof_py.parsers.ascend.slices import Stream
from msprof_py.parsers.ascend.stars_ids import TaskIds
from msprof_py.store.schema import ascend, hardware
from msprof_py.store.view_model import windows
from msprof_py.store.writer import Writer

_KEY = ("stream_id", "task_id", "context_id", "thread")


class TaskLogParser(StreamParser):
    writes = (hardware.device_tasks, ascend.names)
    layout: ClassVar[layouts.Layout]

    @abstractmethod
    def type_name(self, number: int) -> str: ...

    @abstractmethod
    def edges(self, records: Array) -> tuple[Frame, Mask]:
        """The columns of _KEY with `type` and `is_end`; and which records are starts or ends at all."""

    def decode(self, out: Writer) -> None:
        for stream in self.streams:
            parts: list[Frame] = []
            is_whole, fresh = True, 0
            for edges in self._read(stream, out):
                if len(windows(fresh)) > 1:
                    parts, is_whole, fresh = [self._write(Frame.concatenate(parts), stream.label, out, False)], False, 0
                parts.append(edges)
                fresh += edges.length
            if parts:
                _note_unpaired(self._write(Frame.concatenate(parts), stream.label, out, is_whole), stream.label, out)

    def _read(self, stream: Stream, out: Writer) -> Iterator[Frame]:
        for records, lost in stream.windows(self.layout, out):
            edges, known = self.edges(records)
            edges.update(time_ns=self.clock.ns(records["time"]), lost=lost.astype(np.int32))
            yield edges if known.all() else edges.take(known)
            message = "These records are neither the start nor the end of a task, and were skipped."
            out.inform("not_parsed", stream.label, np.count_nonzero(~known), message)

    def _write(self, edges: Frame, label: str, out: Writer, is_whole_log: bool) -> Frame:
        """Write the pairs, and return the edges whose partners may still come."""
        starts, ends = pair_edges([edges[name] for name in _KEY], edges.time_ns, edges.is_end)
        is_open = np.ones(edges.length, bool)
        is_open[starts] = is_open[ends] = False
        is_lost = _is_overtaken(edges, is_open)
        doubtful = _may_be_two_runs(edges, starts, ends, is_whole_log)
        is_lost[starts[doubtful]] = is_lost[ends[doubtful]] = True
        _note_unpaired(edges.take(is_lost), label, out)
        starts, ends = starts[~doubtful], ends[~doubtful]
        types = edges.type[starts]
        out.write(
            hardware.device_tasks,
            device_id=self.side.device_id,
            **edges.only("stream_id", "task_id", "context_id").take(starts),
            type_id=out.intern_each(ascend.names, [types], lambda row: {"text": self.type_name(int(types[row]))}),
            start_ns=edges.time_ns[starts],
            end_ns=edges.time_ns[ends],
        )
        return edges.take(is_open & ~is_lost)


def _note_unpaired(edges: Frame, label: str, out: Writer) -> None:
    message = "These tasks started and have no end, so they are left out."
    out.warn("start_without_end", label, np.count_nonzero(~edges.is_end), message)
    message = "These tasks ended and have no start, so they are left out."
    out.warn("end_without_start", label, np.count_nonzero(edges.is_end), message)


def _is_overtaken(edges: Frame, is_open: Mask) -> Mask:
    """The open edges that a later edge of the same task follows. Their partners are lost."""
    waiting = edges.take(is_open)
    others = edges.take(np.isin(edges.task_id, waiting.task_id))
    keys = [[frame[name] for name in _KEY] for frame in (others, waiting)]
    overtaken = is_open.copy()
    overtaken[is_open] = neighbours(keys[0], others.time_ns, keys[1], waiting.time_ns)[1] != NULL
    return overtaken


def _may_be_two_runs(edges: Frame, starts: Ints, ends: Ints, is_whole_log: bool) -> Mask:
    """Across a hole in the log, the start of one run of a task could meet the end of a later one."""
    spans_hole: Mask = np.abs(edges.lost[ends] - edges.lost[starts]) >= 2
    if spans_hole.any() and is_whole_log:  # a log of several windows is long enough to use every id again
        tasks = group_by(*(edges[name] for name in _KEY))
        spans_hole &= tasks.sizes()[tasks.of_row[starts]] > 2
    return spans_hole


class HwtsParser(TaskLogParser):
    """The 910A and 310P."""

    kinds = ("hwts.data", "hwts.aiv_data")
    layout = layouts.HWTS_LOG

    def type_name(self, number: int) -> str:
        return enums.HWTS_TYPES(number)

    def edges(self, records: Array) -> tuple[Frame, Mask]:
        kind = records["head"] & 0b111
        none = np.full(len(records), NULL, np.int8)
        ids = Frame(stream_id=records["stream"] % 2048, task_id=records["task"].copy(), context_id=none, thread=none)
        return Frame(ids, type=records["type"].copy(), is_end=kind == 1), kind <= 1


class StarsParser(TaskLogParser):
    """The 910B and 310B."""

    kinds = ("stars_soc.data",)
    layout = layouts.STARS_LOG
    _TASK, _SUBTASK = 0, 34
    _PLACE_HOLDER, _EVENT_RECORD = 3, 4
    _FIRST_SUBTASK_TYPE = 64

    @classmethod
    def partitions(cls, side: Side, host: Side | None) -> list[StreamParser]:
        parser = (WideStarsParser if side.metadata.chip.has_wide_ids else cls)(side, host)
        return [parser] if parser.streams else []

    @cached_property
    def _ids(self) -> TaskIds:
        return TaskIds(self.side, self.host)

    def edges(self, records: Array) -> tuple[Frame, Mask]:
        head = records["head"].copy()
        function, entry = head & 0b111110, head >> 10
        is_subtask = function == self._SUBTASK
        never_swapped = (entry == self._PLACE_HOLDER) | (entry == self._EVENT_RECORD)
        edges = Frame(
            self._ids.decode(records["stream"].copy(), records["task"].copy(), never_swapped),
            context_id=np.where(is_subtask, records["context"].astype(np.int32), NULL),
            thread=records["thread"] * is_subtask,
            type=np.where(is_subtask, records["subtask_type"].astype(np.uint16) + self._FIRST_SUBTASK_TYPE, entry),
            is_end=head & 1 == 1,
        )
        return edges, is_subtask | (function == self._TASK)

    def type_name(self, number: int) -> str:
        subtask = number - self._FIRST_SUBTASK_TYPE
        return enums.STARS_TYPES(number) if subtask < 0 else enums.SUBTASK_TYPES(subtask)


class WideStarsParser(StarsParser):
    """The 950. It has no FFTS+ subtasks."""

    layout = layouts.WIDE_STARS_LOG
    _FUSION_START = 22

    def decode(self, out: Writer) -> None:
        self._fusion_tasks = 0
        super().decode(out)
        message = "These fusion tasks are not parsed, so their time may count as free."
        out.warn("not_parsed", self.streams[0].label, self._fusion_tasks, message)

    def edges(self, records: Array) -> tuple[Frame, Mask]:
        head, none = records["head"].copy(), np.full(len(records), NULL, np.int8)
        self._fusion_tasks += int(np.count_nonzero(head & 0b111111 == self._FUSION_START))
        ids = self._ids.decode(records["stream"], records["task"])
        edges = Frame(ids, context_id=none, thread=none, type=head >> 10, is_end=head & 1 == 1)
        return edges, head & 0b111110 == self._TASK

    def type_name(self, number: int) -> str:
        return enums.WIDE_STARS_TYPES(number)
