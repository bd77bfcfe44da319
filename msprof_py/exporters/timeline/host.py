"""The host's side of a timeline."""

import numpy as np

from msprof_py.arrays import NULL, Ints
from msprof_py.exporters.timeline.cut import Cut, batches
from msprof_py.exporters.timeline.events import EventFile, Track, slice_template, slice_templates
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import ID_RANGE
from msprof_py.vocabulary.selection import FOREVER


class Host:
    """Writes the spans, and remembers their lanes so that arrows can start from them."""

    def __init__(self, view: DatabaseView, out: EventFile, pid: int, cut: Cut) -> None:
        self._view, self._out, self.pid, self.cut = view, out, pid, cut
        self._tracks: dict[int, Track] = {}
        self._displaced: dict[int, int] = {}
        # Each parser counted its spans in a range of its own. End to end, the ranges give small numbers.
        sql = "SELECT ifnull(max(id), 0) AS id FROM span_records WHERE id < :limit"
        ranges = range(view.query(sql, limit=FOREVER)[0]["id"] // ID_RANGE + 1)
        used = (view.query(sql, limit=(slot + 1) * ID_RANGE)[0]["id"] - slot * ID_RANGE for slot in ranges)
        self._first_numbers = np.array([out.reserve_spans(max(amount, 0)) for amount in used], np.int64)

    def write_marks(self, chosen: str) -> None:
        track = Track(self._out, self.pid, "Steps as marked")
        sql = f"SELECT 0, {self.cut.edges('s')}, index_id FROM host_steps s WHERE {self.cut.holds('s')} AND {chosen}"
        for _, marks in batches(self._view, f"{sql} ORDER BY 2, 3 DESC"):
            names = (slice_template(f"Step {index}", "host_step", index_id=index) for index in marks.index_id.tolist())
            track.write(names, marks.start, marks.end)

    def write_spans(self) -> None:
        kinds = self._view.query("SELECT id, name, kind, layer, category, item, shape, sample_rate FROM span_kinds")
        templates = slice_templates(kinds, "span", ["correlation"])
        names = {row["thread_id"]: row["name"] for row in self._view.query("SELECT thread_id, name FROM threads")}
        sql = f"SELECT thread_id, {self.cut.edges('s')}, id, kind_id FROM span_records s WHERE {self.cut.holds('s')}"
        for thread_id, spans in batches(self._view, f"{sql} ORDER BY 1, 2, 3 DESC, id"):
            if thread_id not in self._tracks:
                name = names.get(thread_id) or f"Thread {thread_id}"
                self._tracks[thread_id] = Track(self._out, self.pid, name, nests=True, thread_id=thread_id)
            track = self._tracks[thread_id]
            formats = map(templates.__getitem__, spans.kind_id.tolist())
            tid = track.write(formats, spans.start, spans.end, self.numbers(spans.id))
            moved = tid != track.tids[0]
            self._displaced.update(zip(spans.id[moved].tolist(), tid[moved].tolist(), strict=True))

    def numbers(self, span_id: Ints) -> Ints:
        """What ties spans to the work that they launched, throughout the file."""
        return np.where(span_id == NULL, NULL, self._first_numbers[span_id // ID_RANGE] + span_id % ID_RANGE)

    def tids(self, span_id: Ints, thread_id: Ints) -> Ints:
        """Where spans that were written went."""
        own_lanes = (self._tracks[thread].tids[0] for thread in thread_id.tolist())
        return np.fromiter(map(self._displaced.get, span_id.tolist(), own_lanes), np.int64)
