"""What the parsers of sampled data share: its three clocks, and the names of its counters."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import Array, Frame, Ints, group_by, neighbours, pick
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.clock import Clock
from msprof_py.parsers.ascend.dump import Side
from msprof_py.parsers.ascend.layouts import Layout
from msprof_py.parsers.system_counters import COUNTERS
from msprof_py.store.schema import resources
from msprof_py.store.writer import Writer

_DAY_NS = 86_400 * 10**9
_LONGEST_CAPTURE_NS = 30 * _DAY_NS


def is_sample_based(side: Side) -> bool:
    return side.metadata.sample.get("ai_core_profiling_mode") == "sample-based"


class SampleParser(StreamParser):
    """For files of a device that have no magic number, so that only their times can show damage."""

    writes: tuple[Table, ...] = (resources.counter_kinds, resources.counter_samples)

    @classmethod
    def partitions(cls, side: Side, host: Side | None) -> list[StreamParser]:
        return [] if side.device_id is None else super().partitions(side, host)

    def versioned(self, layouts: Sequence[Layout]) -> Layout:
        return layouts[self.side.metadata.info.get("version") == "2.0"]

    def samples(self, layout: Layout, out: Writer) -> Frame:
        """The fields of all records, with `time_ns`."""
        records = np.concatenate([np.empty(0, layout.dtype), *self.records(layout, out)])
        return self.timed(Frame({name: records[name] for name in layout.dtype.names or ()}), out)

    def timed(self, samples: Frame, out: Writer) -> Frame:
        field = next(name for name in ("elapsed", "uptime", "wall", "time", "host_time") if name in samples)
        metadata, clock = self.side.metadata, self._clock_of(field)
        if clock is None:
            message = "The metadata does not tie the clock of these samples to the others, so they were skipped."
            out.warn("bad_metadata", self.streams[0].label, samples.length, message)
            return Frame(samples, time_ns=samples[field].astype(np.int64)).take(slice(0))
        time_ns = clock.ns(samples[field])
        last_ns = (metadata.end_ns or metadata.start_ns + _LONGEST_CAPTURE_NS) + _DAY_NS
        sound = (time_ns > metadata.start_ns - _DAY_NS) & (time_ns < last_ns)
        message = "These samples have impossible times, and were skipped."
        out.warn("bad_record", self.streams[0].label, np.count_nonzero(~sound), message)
        return Frame(samples, time_ns=time_ns).take(sound)

    def _clock_of(self, field: str) -> Clock | None:
        anchor_ns = self.clock.anchor_ns
        if field == "uptime":
            uptime_ns = self.side.metadata.uptime_ns
            return None if uptime_ns is None else Clock(uptime_ns, anchor_ns, 1)
        if field == "host_time":
            return self.host.metadata.clock if self.host else None
        return {"elapsed": Clock(0, anchor_ns, 1000), "wall": Clock(anchor_ns, anchor_ns, 1), "time": self.clock}[field]


def previous(time_ns: Ints, *series: Array) -> Ints:
    """For each sample, the one before it in its series."""
    keys = list(series) or [np.zeros(len(time_ns), np.int64)]
    return neighbours(keys, time_ns, keys, time_ns, "left")[0]


def per_second(amount: Array, time_ns: Ints, *series: Array) -> Array:
    """Each amount over the time since the sample before it. The first of a series has no rate: NaN."""
    before = previous(time_ns, *series)
    rate: Array = amount * 1e9 / np.where(before < 0, np.nan, time_ns - pick(time_ns, before))
    return rate


def write_counter(
    side: Side, table: str, quantity: str, time_ns: Ints, values: Array, out: Writer, *labels: Array, unit: str = ""
) -> None:
    """Samples under the names that the official database's `table` gives them. `labels` tell its series apart."""
    known, counters = np.isfinite(values), COUNTERS[table]
    labels = tuple(label[known] for label in labels)
    codes = [np.unique(label, return_inverse=True)[1] for label in labels]
    series = group_by(np.zeros(np.count_nonzero(known), np.int64), *codes)
    names = (" ".join([quantity, *(str(label[row]) for label in labels)]) for row in series.first.tolist())
    kind = {"component": counters.component, "unit": unit or counters.units[quantity]}
    kind_id = np.array([out.intern(resources.counter_kinds, name=name, **kind) for name in names], np.int64)
    out.write(
        resources.counter_samples,
        device_id=side.device_id,
        kind_id=kind_id[series.of_row],
        time_ns=time_ns[known],
        value=values[known],
    )
