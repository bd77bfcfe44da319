"""A timeline joined with the CSV file of its kernels, which alone has their types, shapes and PMU metrics."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, encode, nearest, pick
from msprof_py.parsers.ascend_output.finding import Outputs, device_of
from msprof_py.parsers.ascend_output.groups import OpGroups
from msprof_py.parsers.ascend_output.identity import identity_of
from msprof_py.parsers.ascend_output.kernels import Kernels, read_kernels
from msprof_py.parsers.chrome.dialect import Columns, Role, Task, Trace
from msprof_py.parsers.chrome.dialects.ascend import Ascend
from msprof_py.parsers.chrome.parser import TraceParser
from msprof_py.parsers.reported_metrics import METRIC_TABLES, write_metrics
from msprof_py.stages import ParseOptions
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import ProfileError

_SAME_START_NS = 1000
"""The two files round a start differently, by up to a quarter of a microsecond."""


class TimelineCapture(TraceParser):
    writes = (*TraceParser.writes, *METRIC_TABLES)  # type: ignore[assignment]

    def __init__(self, outputs: Outputs, options: ParseOptions) -> None:
        identity, (first, *further) = identity_of(outputs), outputs.of("timeline")
        header = {
            "distributedInfo": {"rank": identity.rank_id, "world_size": identity.world_size},
            "host_name": identity.hostname,
            "baseTimeNanoseconds": identity.boot_ns,
            "device_id": device_of(first) if identity.device_id is None else identity.device_id,
        }
        super().__init__(first, options, header, further=further, dialect=partial(_Joined, outputs))


class _Joined(Ascend):
    def __init__(self, outputs: Outputs, trace: Trace) -> None:
        super().__init__(trace)
        self._files, self._groups = outputs.of("kernels"), OpGroups(outputs)
        self._kernels: Kernels | None = None
        self._row_of_task: Ints = np.empty(0, np.int64)

    def op_columns(self, name: str) -> Columns:
        return self._groups.columns(name)

    def complete(self, events: Frame, roles: Sequence[Role], shift_ns: int, out: Writer) -> None:
        super().complete(events, roles, shift_ns, out)
        if not self._files:
            return
        try:
            listed = read_kernels(self._files, "kernels", out)
        except ProfileError as error:
            message = f"{str(error).removeprefix(f'{self._files[0].parent}/')} Kernels have no types or shapes."
            out.warn("side_file_unread", self._files[0].name, 1, message)
            return
        kernels = self._kernels = listed.take(~listed.is_op())
        at = np.flatnonzero(np.array([isinstance(role, Task) for role in roles], bool)[events.form])
        names = [role.operator["name"] if isinstance(role, Task) else "" for role in roles]
        codes = encode(np.array([*names, *(operator["name"] for operator in kernels.operators)], object))
        rows = Frame(kernels.rows, name=codes[len(roles) + kernels.rows.operator])
        tasks = Frame(events.only("device_id", "stream_id", "task_id").take(at), name=codes[events.form[at]])
        # MindSpore may add a call stack to the names in the CSV file, so the ids are better where there are any.
        keys = ["stream_id", "task_id"] if (rows.task_id != NULL).all() else ["name"]
        keys += ["device_id"] * (len(np.unique(rows.device_id)) > 1)
        start = events.start_ns[at] - shift_ns
        row = nearest([rows[key] for key in keys], rows.start_ns, rows.start_ns, [tasks[key] for key in keys], start)
        row[np.abs(pick(rows.start_ns, row) - start) > _SAME_START_NS] = NULL
        events.detail[at[row != NULL]] = rows.operator[row[row != NULL]]
        self._row_of_task = row
        message = "These kernels are not in the timeline, so no figure counts them. The timeline may be cut short, or "
        message += "come from another capture. To use the CSV file alone, name it."
        out.warn("kernel_not_in_timeline", self._files[0].name, rows.length - len(np.unique(row[row != NULL])), message)

    def operator_details(self, detail: int) -> Columns:
        if detail < 0 or self._kernels is None:
            return super().operator_details(detail)
        described = self._kernels.operators[detail]
        return {name: value for name, value in described.items() if value not in (None, "N/A")}

    def finish(self, tasks: Frame, out: Writer) -> None:
        if self._kernels:
            metrics = {name: pick(values, self._row_of_task, np.nan) for name, values in self._kernels.metrics.items()}
            write_metrics(tasks, metrics, self._files[0].name, out)
