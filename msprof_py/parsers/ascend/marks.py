"""The program's own marks and ranges (msproftx and mstx), as the host made them and as the devices passed them."""

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, encode, group_by, match, occurrence, order_by, pair_edges, pick
from msprof_py.parsers.ascend import layouts
from msprof_py.parsers.ascend.base import StreamParser
from msprof_py.parsers.ascend.dump import Side
from msprof_py.parsers.ascend.ts_track import TsTrackParser
from msprof_py.store.schema import common
from msprof_py.store.writer import Writer

_RANGE_EVENTS = (1, 2)
_MARK_TAG, _RANGE_TAG = 11, 12
_FIRST_DEVICE_LANE = 2**40
"""Thread ids from here on stand for streams."""


class HostMarkParser(StreamParser):
    kinds = ("additional.msproftx",)
    writes = (common.span_records, common.span_kinds)
    _FIELDS = ("is_extended", "segment", "marking_thread", "event", "start", "end", "mark", "domain", "message")

    def decode(self, out: Writer) -> None:
        marks = self.marks(out)
        start, end = marks.start, np.where(marks.is_range, marks.end, marks.start)
        sound = self.clock.is_plausible(start) & self.clock.is_plausible(end) & (end >= start)
        message = "These marks have impossible times, and were skipped."
        out.warn("bad_record", self.streams[0].label, np.count_nonzero(~sound), message)
        marks = Frame(marks, end=end).take(sound)
        out.write(
            common.span_records,
            thread_id=marks.marking_thread,
            kind_id=_kind_ids(marks, "mstx", out),
            start_ns=self.clock.ns(marks.start),
            end_ns=self.clock.ns(marks.end),
        )

    def marks(self, out: Writer | None) -> Frame:
        """A row for each mark, with `name`, `item` and `is_range`. A long message is spread over several records."""
        windows = [np.empty(0, layouts.USER_MARK.dtype), *self.records(layouts.USER_MARK, out)]
        pieces = Frame({name: np.concatenate([records[name] for records in windows]) for name in self._FIELDS})
        same = group_by(np.where(pieces.is_extended == 1, NULL, np.arange(pieces.length)), pieces.mark).of_row
        order = order_by(same, pieces.segment)
        pieces, groups = pieces.take(order), group_by(same[order])
        messages = [b""] * len(groups.first)
        for mark, text in zip(groups.of_row.tolist(), pieces.pop("message").tolist(), strict=True):
            messages[mark] += text.partition(b"\0")[0]
        marks = pieces.take(groups.first)
        if out:
            incomplete = np.count_nonzero((marks.is_extended == 1) & (groups.max(pieces.segment) >= groups.sizes()))
            out.warn("bad_record", self.streams[0].label, incomplete, "Pieces of these marks' messages are missing.")
        return Frame(
            marks,
            name=np.array([message.decode(errors="replace") for message in messages], object),
            item=np.array(
                [self.names.known(key) for key in (marks.domain * (marks.is_extended == 1)).tolist()], object
            ),
            is_range=np.isin(marks.event, _RANGE_EVENTS),
        )


class DeviceMarkParser(TsTrackParser):
    """A mark that was given a stream is a step trace tag there, whose index is the mark's id."""

    writes = (common.span_records, common.span_kinds, common.threads)

    @classmethod
    def partitions(cls, side: Side, host: Side | None) -> list[StreamParser]:
        is_marked = side.device_id is not None and host and host.of(*HostMarkParser.kinds)
        return super().partitions(side, host) if is_marked else []

    def decode(self, out: Writer) -> None:
        assert self.host
        parts = []
        for records in self.records(layouts.TS_HEADER, None):
            marks, where = self.marks(records)
            own = np.isin(marks["mark"], (_MARK_TAG, _RANGE_TAG))
            parts.append(Frame(where, mark=marks["index"], tag=marks["mark"]).take(own))
        if not parts:
            return
        passed, made = Frame.concatenate(parts), HostMarkParser(self.host, self.host).marks(None)
        made = made.take(made.is_extended == 1)
        row = match([made.mark], [passed.mark])
        message = "These marks on the device have no record on the host, so they are named by their ids."
        out.warn("unknown_name", self.streams[0].label, np.count_nonzero(row == NULL), message)
        name = np.where(row == NULL, passed.mark.astype(str), pick(made.name, row, None))
        passed.update(name=name, item=pick(made.item, row, None))
        # Before CANN 9.1 the edges of a range have the tag of a mark.
        is_edge = (passed.tag == _RANGE_TAG) | pick(made.is_range, row, False)
        edges, moments = passed.take(is_edge), passed.take(~is_edge)
        starts, ends = pair_edges([edges.mark], edges.time_ns, occurrence([edges.mark], edges.time_ns) % 2 == 1)
        message = "These edges of ranges on the device have no partner, so they give no span."
        out.warn("unpaired_mark", self.streams[0].label, edges.length - 2 * len(starts), message)
        ranges = Frame(edges.take(starts), end_ns=edges.time_ns[ends])
        self._write(Frame.concatenate([ranges, Frame(moments, end_ns=moments.time_ns)]), out)

    def _write(self, spans: Frame, out: Writer) -> None:
        lane = _FIRST_DEVICE_LANE + (spans.device_id << 16) + spans.stream_id
        kind_id = _kind_ids(spans, "mstx_device", out)
        out.write(common.span_records, thread_id=lane, kind_id=kind_id, start_ns=spans.time_ns, end_ns=spans.end_ns)
        first = group_by(lane).first
        names = [f"marks on device {self.side.device_id}, stream {stream}" for stream in spans.stream_id[first]]
        out.write(common.threads, thread_id=lane[first], name=names)


def _kind_ids(marks: Frame, kind: str, out: Writer) -> Ints:
    def describe(row: int) -> dict[str, str]:
        return {"name": marks.name[row], "layer": "model", "kind": kind, "item": marks.item[row]}

    return out.intern_each(common.span_kinds, [encode(marks.name), encode(marks.item)], describe)
