"""A capture of which only CSV files are left. It has the device's work, and no host side."""

import numpy as np

from msprof_py.arrays import NULL, Frame, distinct, group_by, nearest, pick
from msprof_py.parsers.ascend_output.finding import Outputs
from msprof_py.parsers.ascend_output.groups import OpGroups, readable_ops
from msprof_py.parsers.ascend_output.identity import identity_of
from msprof_py.parsers.ascend_output.kernels import Kernels, read_kernels
from msprof_py.parsers.ascend_output.reports import read_links, read_ops, read_steps
from msprof_py.parsers.reported_metrics import METRIC_TABLES, write_metrics
from msprof_py.parsers.text_stream import EPOCH_LIKE_NS
from msprof_py.stages import Parser
from msprof_py.store.schema import analysed, common
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import NotAProfileError

_SAME_RUN_NS = 1_000_000
"""Rows of two files with the same ids are one run if they are this close. Ids repeat only after 65,536 tasks."""
_TASK_KEY = ("device_id", "stream_id", "task_id")


class CsvCapture(Parser):
    writes = (
        *(common.capture, common.devices, common.operators, common.task_records, common.communication_ops),
        *(analysed.iterations, *METRIC_TABLES),
    )

    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs
        self._first = [*outputs.of("kernels", "tasks", "steps"), *outputs.of(*outputs.files)][0]

    @property
    def subject(self) -> str:
        return str(self._first)

    def parse(self, out: Writer) -> None:
        outputs, identity = self._outputs, identity_of(self._outputs)
        read = {kind: read_kernels(files, kind, out) for kind in ("kernels", "tasks") if (files := outputs.of(kind))}
        for sheet in read.values():
            sheet.rows.device_id[sheet.rows.device_id == NULL] = identity.device_id or 0
        if len(read) == 2:
            read["tasks"] = _not_among(read["tasks"], read["kernels"])
        sheets = [sheet for sheet in read.values() if sheet.rows.length]
        for sheet in sheets:
            self._write_work(sheet, out)
        if sheets:
            work = Frame.concatenate([sheet.rows.only("device_id", "start_ns", "end_ns") for sheet in sheets])
            _write_steps(sheets[0].rows, out)
        else:
            work = self._without_kernels(identity.device_id or 0, out)
        message = "task_time lists no collectives, so their time counts as free. Add op_summary to see them."
        out.warn("collectives_unlisted", self._first.name, list(read) == ["tasks"], message)
        starts, devices = work.start_ns[work.start_ns > 0], distinct(work.device_id)
        has_types = any(op.get("op_type") for sheet in sheets for op in sheet.operators)
        out.write(
            common.capture,
            producer="Ascend CSV files",
            hostname=identity.hostname,
            rank_id=identity.rank_id,
            world_size=identity.world_size,
            start_ns=starts.min() if len(starts) else None,
            end_ns=work.end_ns.max() if len(starts) else None,
            wall_clock=int(not len(starts) or starts.min() >= EPOCH_LIKE_NS),
            partial=int(bool(outputs.missing_slices)),
            detail_level=int(has_types) if "kernels" in read and sheets else None,
        )
        out.write(common.devices, device_id=devices, rank_id=identity.rank_id if len(devices) == 1 else None)

    def _write_work(self, sheet: Kernels, out: Writer) -> None:
        is_op = sheet.is_op()
        kernels, ops = sheet.take(~is_op), sheet.rows.take(is_op)
        tasks = kernels.rows.only(*_TASK_KEY, "context_id", "model_id", "start_ns", "end_ns")
        tasks["stream_id"] = np.maximum(tasks.stream_id, 0)  # at level 0 kernel_details has no ids
        tasks["task_id"] = np.where(tasks.task_id == NULL, np.arange(tasks.length), tasks.task_id)
        operator = kernels.rows.operator
        tasks["operator_id"] = out.intern_each(common.operators, [operator], lambda row: sheet.operators[operator[row]])
        tasks["id"] = out.write(common.task_records, **tasks)
        write_metrics(tasks, kernels.metrics, self._first.name, out)
        groups, rows = OpGroups(self._outputs), []
        for op in ops.only("device_id", "model_id", "start_ns", "end_ns", "operator").rows():
            described = sheet.operators[vars(op).pop("operator")]
            own = {name: described[name] for name in ("name", "op_type") if described.get(name)}
            rows.append(groups.columns(described["name"]) | own | vars(op))
        out.write_rows(common.communication_ops, rows)

    def _without_kernels(self, device_id: int, out: Writer) -> Frame:
        """The devices and the times that the other files tell of. No task is made up: compute would read as 0."""
        outputs = self._outputs
        if outputs.of("kernels", "tasks") and not outputs.of("steps"):
            raise NotAProfileError(f"{self._first}: has a header, but no row with a start and a duration.")
        steps = [read_steps(file, Writer(lambda *_: None, {})) for file in outputs.of("steps")]
        if steps and not any(rows.length for rows in steps):
            raise NotAProfileError(f"{outputs.of('steps')[0]}: has a header, but no row of totals.")
        ops = readable_ops(outputs) if steps else read_ops(outputs.of("ops"))
        if self._first in outputs.of("links"):
            read_links(outputs.of("links"))  # so that a damaged one is an error
        message = f"This capture has {'step totals' if steps else self._first.name} but no kernels, so nothing can be "
        message += "said of its operators. Add kernel_details.csv, op_summary_*.csv or trace_view.json."
        out.warn("totals_without_kernels", self._first.name, 1, message)
        devices = sorted({device for rows in steps for device in rows.device_id.tolist()} - {NULL}) or [device_id]
        edges = {"start_ns": min((op["start_ns"] for op in ops), default=NULL)}
        edges["end_ns"] = max((op["end_ns"] for op in ops), default=NULL)
        return Frame({name: np.full(len(devices), edge) for name, edge in edges.items()}, device_id=np.array(devices))


def _not_among(tasks: Kernels, kernels: Kernels) -> Kernels:
    """task_time lists the kernels again, beside the copies and events that only it has."""
    listed, rows = kernels.rows, tasks.rows
    if (listed.task_id == NULL).all():
        return tasks.take(~tasks.where("category", ["compute"]))
    keys, own_keys = ([frame[name] for name in _TASK_KEY] for frame in (listed, rows))
    same = nearest(keys, listed.start_ns, listed.end_ns, own_keys, rows.start_ns)
    return tasks.take((same == NULL) | (np.abs(pick(listed.start_ns, same) - rows.start_ns) > _SAME_RUN_NS))


def _write_steps(rows: Frame, out: Writer) -> None:
    rows = rows.take(rows.step != NULL)
    steps = group_by(rows.device_id, rows.step)
    out.write(
        analysed.iterations,
        device_id=rows.device_id[steps.first],
        kind="framework",
        model_id=common.NO_MODEL,
        index_id=rows.step[steps.first],
        start_ns=steps.min(rows.start_ns),
        end_ns=steps.max(rows.end_ns),
    )
