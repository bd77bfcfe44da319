"""One device's side of a timeline."""

from collections.abc import Iterable

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints
from msprof_py.arrays.intervals import Intervals, intersect, merge, subtract
from msprof_py.exporters.timeline.cut import Cut, batches
from msprof_py.exporters.timeline.events import EventFile, Track, slice_template, slice_templates
from msprof_py.exporters.timeline.host import Host
from msprof_py.results import Device
from msprof_py.vocabulary.selection import Window

_SLICES_PER_WRITE = 20_000
_OP_FACTS = (
    "op_type, group_id, group_name, group_size, group_rank, peer_rank, sequence AS Seq, model_id, data_type, "
    "element_count, bytes, algorithm"
)
_TASK_FACTS = "category, task_type, op_type, input_shapes, nullif(bounds_run, 1) AS bounds_run"


class DeviceWriter:
    def __init__(self, device: Device, out: EventFile, pid: int, cut: Cut, host: Host) -> None:
        self._device, self._view, self._id = device, device.rank.view, device.device_id
        self._out, self._pid, self._cut, self._host = out, pid, cut, host

    def write_steps(self, chosen: str) -> None:
        track = Track(self._out, self._pid, "Steps")
        sql = f"""SELECT 0, {self._cut.edges("s")}, model_id, index_id
            FROM steps s WHERE device_id = {self._id} AND {self._cut.holds("s")} AND {chosen} ORDER BY 2, 3 DESC"""
        for _, steps in batches(self._view, sql):
            facts = steps.only("model_id", "index_id")
            templates = (slice_template(f"Step {index}", "step", facts) for index in steps.index_id.tolist())
            track.write(templates, steps.start, steps.end, *facts.values())

    def write_overlap(self) -> None:
        for run in self._view.query("SELECT start_ns, end_ns FROM run_breakdown WHERE device_id = :id", id=self._id):
            cut = self._cut.within(run["start_ns"], run["end_ns"])
            window = merge(Intervals(np.array([cut.start_ns]), np.array([cut.end_ns])))
            lanes = self._device.lanes(Window(cut.start_ns, cut.end_ns))
            by_official_name = {
                "Computing": lanes.compute,
                "Communication": lanes.communication,
                "Communication(Not Overlapped)": subtract(lanes.communication, lanes.compute),
                "Free": subtract(window, lanes.busy),
            }
            for name, whole in by_official_name.items():
                lane = intersect(whole, window)
                track, template = Track(self._out, self._pid, name), slice_template(name, "overlap")
                for low in range(0, len(lane.start), _SLICES_PER_WRITE):
                    start, end = (edge[low : low + _SLICES_PER_WRITE] - cut.origin_ns for edge in lane)
                    track.write([template * len(start)], start, end)

    def write_ops(self) -> None:
        tracks: dict[int, Track] = {}
        for group, ops in batches(self._view, self._work("communication_ops", "dense_rank() OVER (ORDER BY group_id)")):
            ids = ops.id.tolist()
            listed = ",".join(map(str, ids))
            rows = self._view.query(f"SELECT id, name, {_OP_FACTS} FROM communication_ops WHERE id IN ({listed})")
            if group not in tracks:
                label = rows[0]["group_name"] or rows[0]["group_id"]
                tracks[group] = Track(self._out, self._pid, f"Group {label}" if label else "Collectives")
            templates = slice_templates(rows, "collective", ["correlation"])
            self._write(tracks[group], map(templates.__getitem__, ids), ops)

    def write_tasks(self) -> None:
        operators = self._view.query(f"SELECT id, name, {_TASK_FACTS} FROM operators")
        templates, tracks = slice_templates(operators, "task", ["Task Id", "correlation"]), {}
        is_work = "w.operator_id NOT IN (SELECT id FROM operators WHERE category = 'envelope')"
        sql = self._work("task_records", "w.stream_id, w.operator_id, w.task_id", is_work)
        for stream_id, tasks in batches(self._view, sql):
            if stream_id not in tracks:
                tracks[stream_id] = Track(self._out, self._pid, f"Stream {stream_id}", stream_id=stream_id)
            formats = map(templates.__getitem__, tasks.operator_id.tolist())
            self._write(tracks[stream_id], formats, tasks, tasks.task_id)

    def _work(self, table: str, columns: str, chosen: str = "1") -> str:
        """SQL for tasks or ops, by the first of `columns`, with their launch where that is in the timeline."""
        cut, host = self._cut, self._host.cut
        return f"""SELECT {columns}, w.id AS id, {cut.edges("w")}, ifnull(s.id, {NULL}) AS launch,
               ifnull(s.thread_id, 0) AS thread_id, ifnull(max(s.start_ns, {host.start_ns}) - {host.origin_ns}, 0) AS at
            FROM {table} w LEFT JOIN span_records s ON s.id = w.span_id AND {host.holds("s")}
            WHERE w.device_id = {self._id} AND {cut.holds("w")} AND {chosen} ORDER BY 1, start, "end" DESC"""

    def _write(self, track: Track, templates: Iterable[str], work: Frame, *numbers: Ints) -> None:
        tid = track.write(templates, work.start, work.end, *numbers, self._host.numbers(work.launch))
        # Where the clocks disagree, work starts before its launch. Viewers reject an arrow that points back in time.
        drawn = (work.launch != NULL) & (work.at <= work.start)
        work = work.take(drawn)
        source = self._host.pid, self._host.tids(work.launch, work.thread_id), work.at
        self._out.arrows(source, (self._pid, tid[drawn], work.start))
