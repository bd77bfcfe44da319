"""`api_event`: the host's CANN calls, at every level."""

import numpy as np

from msprof_py.arrays import Array, Ints, occurrence, pair_edges
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.dump import Side
from msprof_py.parsers.ascend.slices import select
from msprof_py.store.schema import common
from msprof_py.store.writer import Writer

_BYTES_PER_PARTITION = 32 * 2**20
_MOST_PARTITIONS = 16


class ApiParser(StreamParser):
    kinds = ("api_event.data",)
    writes = (common.span_records, common.span_kinds)
    part, parts = 0, 1

    @classmethod
    def partitions(cls, side: Side, host: Side | None) -> list[StreamParser]:
        streams = side.of(*cls.kinds)
        parts = min(1 + sum(stream.size for stream in streams) // _BYTES_PER_PARTITION, _MOST_PARTITIONS)
        parsers = [cls(side, host) for _ in range(parts if streams else 0)]
        for part, parser in enumerate(parsers):
            parser.part, parser.parts = part, parts
        return [*parsers]

    def decode(self, out: Writer) -> None:
        for stream in self.streams:
            for records in stream.records(layouts.API, out, self.part, self.parts):
                is_call = records["end"] != layouts.EVENT_END
                calls = records if is_call.all() else select(records, is_call)
                self._write(calls, calls["end"], stream.label, out)
        if self.part == self.parts - 1:
            self._pair_events(out)

    def _pair_events(self, out: Writer) -> None:
        """A long call is logged as two events, which may lie anywhere in the stream."""
        found = [select(records, records["end"] == layouts.EVENT_END) for records in self.records(layouts.API, None)]
        if not sum(map(len, found)):
            return
        events, label = np.concatenate(found), self.streams[0].label
        keys = [events[name] for name in ("level", "type", "thread", "request", "item")]
        position = np.arange(len(events))
        starts, ends = pair_edges(keys, position, occurrence(keys, position) % 2 == 1)
        out.warn("unpaired_event", label, len(events) - 2 * len(starts), "These calls began or ended, but not both.")
        self._write(events[starts], events["begin"][ends], label, out)

    def _write(self, calls: Array, end: Array, label: str, out: Writer) -> None:
        sound = self.clock.is_plausible(calls["begin"]) & self.clock.is_plausible(end) & (end >= calls["begin"])
        if not sound.all():
            early = np.count_nonzero(calls["begin"] == 0)
            out.inform(
                "call_before_start", label, early, "These calls began before the profiler did, and were skipped."
            )
            out.warn(
                "bad_record",
                label,
                np.count_nonzero(~sound) - early,
                "These calls have impossible times and were skipped.",
            )
            calls, end = select(calls, sound), end[sound]
        out.write(
            common.span_records,
            thread_id=calls["thread"],
            kind_id=self._kind_ids(calls, out),
            start_ns=self.clock.ns(calls["begin"]),
            end_ns=self.clock.ns(end),
        )

    def _kind_ids(self, calls: Array, out: Writer) -> Ints:
        def describe(row: int) -> dict[str, str | None]:
            level, number, key = (int(calls[field][row]) for field in ("level", "type", "item"))
            name, item = self.names.type_name(level, number), self.names.known(key)
            if level == enums.MODEL or name == "step_info":
                item = str(key)
            elif level == enums.NODE:
                item = self.names.optional_text(key)
            elif level == enums.COMMUNICATION:  # its type only says `master` or `slave`
                name, item = self.names.text(key), name
            return {"name": name, "layer": "library", "kind": enums.LEVELS(level), "item": item}

        return out.intern_each(common.span_kinds, [calls["level"], calls["type"], calls["item"]], describe)
