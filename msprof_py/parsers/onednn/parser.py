from collections import Counter
from pathlib import Path

import msgspec
import numpy as np

from msprof_py.parsers.onednn.lines import Call, LogReader, Record
from msprof_py.parsers.onednn.timeline import Timeline
from msprof_py.parsers.text_stream import open_text
from msprof_py.stages import ParseOptions, Parser
from msprof_py.store.schema import common
from msprof_py.store.writer import Writer
from msprof_py.units import duration, percent

_THREAD_ID = 0
"""The log names no thread."""


class LogParser(Parser):
    writes = (common.capture, common.threads, common.span_kinds, common.span_records, common.span_details)

    def __init__(self, path: Path, options: ParseOptions) -> None:
        self._path, self._start_ns = path, options.start_ns
        self._kinds: dict[tuple[int, bool], tuple[int, str]] = {}
        self._counts, self._totals_ns = Counter[str](), Counter[str]()

    @property
    def subject(self) -> str:
        return str(self._path)

    def parse(self, out: Writer) -> None:
        timeline = Timeline(self._start_ns)
        with open_text(self._path) as stream:
            reader = LogReader(stream)
            for records in filter(None, reader.blocks()):
                self._write_spans(records, reader.calls, timeline, out)
            stream.report(out)
        out.write(common.threads, thread_id=_THREAD_ID, name="oneDNN")
        out.write(
            common.capture,
            producer=f"oneDNN {reader.version}".strip(),
            start_ns=timeline.start_ns,
            end_ns=None if timeline.start_ns is None else timeline.end_ns,
            wall_clock=int(timeline.has_own_wall_clock or self._start_ns is not None),
            partial=int(reader.is_cut or stream.damage is not None),
        )
        self._report_lines(reader, out)
        self._report_times(timeline, out)

    def _write_spans(self, records: list[Record], calls: list[Call], timeline: Timeline, out: Writer) -> None:
        rows = []
        for code, stamp_ns, duration_ns in records:
            start_ns, encloses_exec = timeline.place(calls[code], stamp_ns, duration_ns)
            if (code, encloses_exec) not in self._kinds:
                self._kinds[code, encloses_exec] = _describe(calls[code], encloses_exec, out)
            kind_id, account = self._kinds[code, encloses_exec]
            self._counts[account] += 1
            self._totals_ns[account] += duration_ns
            index = self._counts["exec"] + self._counts["reorder"] - 1 if account in ("exec", "reorder") else -1
            rows.append((kind_id, start_ns, start_ns + duration_ns, index))
        kind, start, end, layer = np.array(rows, np.int64).T
        ids = out.write(common.span_records, thread_id=_THREAD_ID, kind_id=kind, start_ns=start, end_ns=end)
        out.write(common.span_details, id=ids[layer >= 0], layer_sequence_index=layer[layer >= 0])

    def _report_lines(self, reader: LogReader, out: Writer) -> None:
        path = self._path
        message = "These oneDNN lines are cut short, garbled or have no time, and are missing from every figure."
        reader.damaged.warn(out, "unreadable_line", path, message)
        reader.zeroed.warn(out, "zeroed_bytes", path, "These bytes are zeros, so any lines that were there are lost.")
        message = f"The last line, at byte offset {reader.open_line_at}, has no line end, so its time may lack digits."
        out.warn("unended_line", path.name, reader.open_line_at is not None, message)
        message = "These lines are checks, dispatch notes, warnings or errors. They have no time, and were left out."
        out.inform("untimed_line", path.name, reader.untimed, message)
        out.warn("no_events", path.name, not self._counts, "The log holds no timed oneDNN line.")

    def _report_times(self, timeline: Timeline, out: Writer) -> None:
        name, counts, totals = self._path.name, self._counts, self._totals_ns
        exec_ns = totals["exec"] + totals["reorder"]
        message = (
            f"Reorders took {duration(totals['reorder'])}, {percent(totals['reorder'], exec_ns)} of the "
            f"{duration(exec_ns)} of exec time."
        )
        out.inform("reorder_share", name, counts["reorder"], message)
        message = f"Creating primitives took {duration(totals['create'])}, which is not counted as compute."
        out.inform("create_time", name, counts["create"], message)
        message = (
            f"These lines have no timestamps, so they were laid end to end from {timeline.start_ns} ns, and the time "
            f"between them is not shown. They end at {timeline.end_ns} ns: for another log to follow on, give it "
            f"--start-time {timeline.end_ns}."
        )
        out.inform("laid_end_to_end", name, 0 if timeline.stamped else timeline.unstamped, message)
        message = "These lines have no timestamps though others do. Each was put after the lines before it."
        out.warn("mixed_timestamps", name, timeline.stamped and timeline.unstamped, message)
        message = "--start-time was not used, since the log has wall-clock times of its own."
        out.warn("start_time_unused", name, timeline.has_own_wall_clock and self._start_ns is not None, message)


def _describe(call: Call, encloses_exec: bool, out: Writer) -> tuple[int, str]:
    """The call's kind of span, and the total that its time goes to."""
    fields = {"operation": call.operation} | call.fields
    primitive, verb = fields.get("primitive", "unknown"), call.operation.partition(":")[0]
    is_work = call.is_exec and not encloses_exec  # a graph line counts only if its primitives were not logged
    kind_id = out.intern(
        common.span_kinds,
        name=primitive if call.is_exec else f"{verb} {primitive}",
        layer="library",
        kind=f"graph_{verb}" if call.is_graph else verb,
        category="compute" if is_work else None,
        item=fields.get("implementation"),
        shape=fields.get("problem"),
        attributes=msgspec.json.encode(fields).decode(),
    )
    if is_work:
        return kind_id, "reorder" if primitive == "reorder" else "exec"
    return kind_id, "create" if verb == "create" else "other"
