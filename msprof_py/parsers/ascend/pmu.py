"""Task-based performance counters, and the core frequencies that turn their cycles into time."""

from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, nearest, run_starts
from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.dump import Side
from msprof_py.parsers.ascend.sampling import is_sample_based, write_counter
from msprof_py.parsers.ascend.slices import select
from msprof_py.parsers.ascend.stars_ids import TaskIds, decode_ids, has_expanded_streams
from msprof_py.store.schema import hardware, resources
from msprof_py.store.view_model import windows
from msprof_py.store.writer import Writer

_CONTEXT, _BLOCK, _WIDE_CONTEXT = 40, 41, 42
_OVERFLOW = 1 << 10
_CUBE_ONLY, _FFTS_PLUS, _SINGLE_CORE = 0, 4, 5
_AIC, _MIX_AIC, _MIX_AIV = 0, 6, 7
_KEY = ("stream_id", "task_id", "context_id")


class TaskBasedParser(StreamParser):
    writes = (hardware.pmu_records, hardware.pmu_durations)
    has_wide_ids = False

    @classmethod
    def partitions(cls, side: Side, host: Side | None) -> list[StreamParser]:
        """Sample-based counters come in files of the same names, with another layout."""
        is_own = cls.has_wide_ids == side.metadata.chip.has_wide_ids and not is_sample_based(side)
        return super().partitions(side, host) if is_own else []

    def write(self, columns: Frame, counts: Array, out: Writer) -> Ints:
        """`counts` has a row for each record: its cycles, then its counters."""
        counters = dict.fromkeys(hardware.COUNTERS, 0) | dict(
            zip(("cycles", *hardware.COUNTERS), counts.T, strict=False)
        )
        return out.write(hardware.pmu_records, device_id=self.side.device_id, **columns, **counters)

    def note_skipped(self, overflowed: Mask, unknown: Mask, out: Writer) -> None:
        label = self.streams[0].label
        message = "The counters of these kernels overflowed, so they have no PMU figures."
        out.warn("pmu_overflow", label, np.count_nonzero(overflowed), message)
        out.inform("not_parsed", label, np.count_nonzero(unknown), "These records are of a kind that is not parsed.")


class AiCorePmuParser(TaskBasedParser):
    """The 910A and 310P. Their records carry no time."""

    kinds = ("aicore.data", "aiVectorCore.data")

    def decode(self, out: Writer) -> None:
        for stream in self.streams:
            for records in stream.records(layouts.AI_CORE_PMU, out):
                columns = Frame(
                    stream_id=records["stream"] % 2048,
                    task_id=records["task"],
                    is_vector=np.full(len(records), "aiVectorCore" in stream.label),
                    is_leading=np.ones(len(records), bool),
                )
                self.write(columns, _counts(records), out)


class FftsPmuParser(TaskBasedParser):
    """A kernel has one context record. The other core of a mix kernel reports block by block, and is added up here."""

    kinds = ("ffts_profile.data",)

    def decode(self, out: Writer) -> None:
        expanded = has_expanded_streams(self.host)
        mixes, block_count = [], 0
        for records in self.records(layouts.FFTS_PMU, out):
            function = records["head"] & 0x3F
            block_count += int(np.count_nonzero(function == _BLOCK))
            contexts = select(records, function == _CONTEXT)
            overflowed = contexts["subtask"] & _OVERFLOW != 0
            self.note_skipped(overflowed, (function != _CONTEXT) & (function != _BLOCK), out)
            contexts = select(contexts, ~overflowed) if overflowed.any() else contexts
            columns, mode = self._identify(contexts, expanded), _Mode.of(contexts)
            columns.update(is_vector=~mode.is_cube, is_leading=np.ones(len(contexts), bool))
            self.write(columns, _counts(contexts), out)
            mixes.append(Frame(columns, start_ns=self.clock.ns(contexts["start"])).take(mode.is_mix))
        if block_count:
            self._fold_blocks(Frame.concatenate(mixes), expanded, out)

    def _identify(self, records: Array, expanded: bool) -> Frame:
        return Frame(
            decode_ids(records["stream"], records["task"], expanded),
            context_id=np.where(records["ffts"] >> 13 == _FFTS_PLUS, records["context"].astype(np.int32), NULL),
            end_ns=self.clock.ns(records["end"]),
        )

    def _fold_blocks(self, mixes: Frame, expanded: bool, out: Writer) -> None:
        sums, blocks_seen = np.zeros((mixes.length, 9), np.int64), np.zeros(mixes.length, bool)
        for records in self.records(layouts.FFTS_PMU, None):
            blocks, counts, sizes = _fold_neighbours(records)
            ids = self._identify(blocks, expanded)
            near = _around(mixes, ids.end_ns)
            found = nearest(
                [mixes[key][near] for key in _KEY],
                mixes.start_ns[near],
                mixes.end_ns[near],
                [ids[key] for key in _KEY],
                ids.end_ns,
            )
            message = "These blocks of mix kernels have no record of their kernel, and were skipped."
            out.warn("pmu_unmatched", self.streams[0].label, sizes[found == NULL].sum(), message)
            owner = near[found[found != NULL]]
            for total, own in zip(sums.T, counts[found != NULL].T, strict=True):
                np.add.at(total, owner, own)
            blocks_seen[owner] = True
        for rows in windows(mixes.length):
            seen = rows.start + np.flatnonzero(blocks_seen[rows])
            own = mixes.only(*_KEY, "end_ns", "is_vector", "is_leading").take(seen)
            self.write(Frame(own, is_vector=~own.is_vector, is_leading=~own.is_leading), sums[seen], out)


class WidePmuParser(TaskBasedParser):
    """The 950. Each kind of core of a mix kernel has a context record of its own."""

    kinds = ("ffts_profile.data",)
    has_wide_ids = True
    _LEADS, _OVERFLOWED = 0b001, 0b100

    def decode(self, out: Writer) -> None:
        ids = TaskIds(self.side, self.host)
        for records in self.records(layouts.WIDE_PMU, out):
            is_context = records["head"] & 0x3F == _WIDE_CONTEXT
            overflowed = is_context & (records["flags"] & self._OVERFLOWED != 0)
            self.note_skipped(overflowed, ~is_context, out)
            records = select(records, is_context & ~overflowed)
            columns = Frame(
                ids.decode(records["stream"], records["task"]),
                end_ns=self.clock.ns(records["end"]),
                is_vector=records["core"] & 1,
                is_leading=records["flags"] & self._LEADS,
            )
            duration_ns = np.maximum(columns.end_ns - self.clock.ns(records["start"]), 0)
            out.write(hardware.pmu_durations, id=self.write(columns, _counts(records), out), duration_ns=duration_ns)


def _around(mixes: Frame, times: Array) -> Array:
    """The kernels that ran within a millisecond of a window's blocks."""
    low, high = times.min(initial=2**62) - 10**6, times.max(initial=0) + 10**6
    return np.flatnonzero((mixes.end_ns >= low) & (mixes.start_ns <= high))


def _counts(records: Array, rows: Array | slice = slice(None)) -> Array:
    return np.column_stack([records["cycles"][rows], records["counters"][rows]]).view(np.int64)


def _fold_neighbours(records: Array) -> tuple[Array, Array, Ints]:
    """Add up the blocks of one run that follow each other in the file: a record, the sums and the count of each group.

    Only the blocks of the core that does not lead a mix kernel count. Blocks that overlap in time are of the same run.
    """
    mode = _Mode.of(records)
    rows = np.flatnonzero((records["head"] & 0x3F == _BLOCK) & mode.is_mix & (mode.is_vector_block == mode.is_cube))
    opens = run_starts(*(records[field][rows] for field in ("stream", "task", "context")))
    start, end = records["start"][rows], records["end"][rows]
    opens[1:] |= (start[1:] >= end[:-1]) | (end[1:] <= start[:-1])
    first = np.flatnonzero(opens)
    return (
        select(records, rows[first]),
        np.add.reduceat(_counts(records, rows), first),
        np.diff(first, append=len(rows)),
    )


class _Mode(NamedTuple):
    is_mix: Mask
    is_cube: Mask
    """Whether the AI Core leads the kernel."""
    is_vector_block: Mask

    @staticmethod
    def of(records: Array) -> "_Mode":
        ffts, subtask = records["ffts"].copy(), records["subtask"] & 0xFF
        mode = ffts >> 13
        is_plus = mode == _FFTS_PLUS
        return _Mode(
            is_plus & ((subtask == _MIX_AIC) | (subtask == _MIX_AIV)),
            (mode == _CUBE_ONLY) | (mode == _SINGLE_CORE) | (is_plus & ((subtask == _AIC) | (subtask == _MIX_AIC))),
            ffts & 1 == 1,
        )


class FrequencyParser(StreamParser):
    kinds = ("lpmFreqConv.data", "lpmInfoConv.data")
    writes = (hardware.frequencies, resources.counter_kinds, resources.counter_samples)

    def decode(self, out: Writer) -> None:
        for stream in self.streams:
            for records in stream.records(layouts.FREQUENCIES, out):
                if "lpmInfoConv" in stream.label:
                    message = "These records hold voltages, which are not parsed."
                    out.inform("not_parsed", stream.label, np.count_nonzero(records["type"]), message)
                    records = records[records["type"] == 0]
                slots = records["slots"]
                too_many = records["count"] > slots.shape[1]
                message = "These records claim more entries than they have room for, and were skipped."
                out.warn("bad_record", stream.label, np.count_nonzero(too_many), message)
                ticks, mhz = slots[np.arange(slots.shape[1]) < (records["count"] * ~too_many)[:, None]].T
                time_ns, mhz = self.clock.ns(ticks), mhz.astype(np.uint32)
                out.write(hardware.frequencies, device_id=self.side.device_id, time_ns=time_ns, mhz=mhz)
                # An entry from before the capture says what the frequency was at its start.
                time_ns = np.maximum(time_ns, self.side.metadata.start_ns)
                write_counter(self.side, "AICORE_FREQ", "freq", time_ns, mhz, out)
