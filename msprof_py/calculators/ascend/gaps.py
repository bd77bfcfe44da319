from functools import partial

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import NULL, Frame, Ints, Mask, distinct, find
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, common, hardware
from msprof_py.store.schema.shapes import EMPTY_LIST
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_COUNTED_TYPES = ("AI_CORE", "AI_VECTOR_CORE", "MIX_AIC", "MIX_AIV", "KERNEL_AICORE", "KERNEL_AIVEC")


class Gaps(Calculator):
    """Notes records that the rest of the dump implies and that are not there, as when a whole file is gone."""

    reads = (
        *(common.task_records, common.operators, common.communication_ops, common.communication_tasks),
        *(
            hardware.step_marks,
            hardware.task_pmu,
            hardware.device_tasks,
            hardware.tagged_intervals,
            analysed.iterations,
        ),
    )

    def calculate(self, view: ViewModel, out: Writer) -> None:
        operators = view.columns(common.operators, "id", "category", "task_type", "op_type", "list_id")
        operator = view.mapped(common.task_records, "operator_id", lambda ids: find(operators.id, ids).astype(np.int32))
        runs = np.bincount(operator, minlength=operators.length)

        lost_marks = runs[operators.task_type == "PROFILER_TRACE_EX"].sum() - len(
            view.column(hardware.step_marks, "tag_id")
        )
        message = "These marking tasks ran and left no mark in ts_track, so steps may be missing."
        out.warn("missing_records", "step_marks", max(lost_marks, 0), message)
        _note_early_ends((operators.category == "compute")[operator], view, out)

        is_kernel = np.isin(operators.task_type, _COUNTED_TYPES) & (operators.category == "compute")
        is_measured = view.mapped(common.task_records, "id", partial(_is_measured, view))
        unmeasured = np.count_nonzero(is_kernel[operator] & ~is_measured)
        note = out.warn if is_measured.any() else out.inform  # a part of the counts could be taken for the whole
        note("missing_records", "pmu_records", unmeasured, "These kernels have no PMU counters.")

        shapeless = operators.op_type.astype(bool) & np.isin(operators.list_id, (NULL, EMPTY_LIST))
        out.inform(
            "missing_records", "tensor_records", runs[is_kernel & shapeless].sum(), "These kernels have no shapes."
        )

        unsized = np.count_nonzero(view.column(common.communication_ops, "element_count") == NULL)
        out.inform("missing_records", "hccl_op_records", unsized, "These communication ops have no size or algorithm.")
        unknown = view.mapped(common.communication_tasks, "primitive_id", lambda ids: ids == NULL)
        note = out.inform if unknown.all() else out.warn  # a part of the traffic could be taken for the whole
        message = "These HCCL tasks have no hccl_info record, so they count for no link and no wait or transit time."
        note("missing_records", "hccl_task_records", np.count_nonzero(unknown), message)


def _is_measured(view: ViewModel, task_ids: Ints) -> Mask:
    return np.isin(task_ids, view.among(hardware.task_pmu, "task", task_ids).column(hardware.task_pmu, "task"))


def _note_early_ends(is_compute: Mask, view: ViewModel, out: Writer) -> None:
    """A graph is launched once and runs many times, so only the other of its two logs shows that one ends early."""
    iterations, tagged = view.columns(analysed.iterations), view.columns(hardware.tagged_intervals)
    if not iterations.length:
        return
    marked = Frame.concatenate([iterations.only("device_id", "start_ns"), tagged.take(tagged.kind == "communication")])
    late = marked.start_ns > _last(view, hardware.device_tasks, "end_ns", marked.device_id)
    message = "These steps or communication ops begin after the task log ends, so their compute counts as free time."
    out.warn("missing_records", "device_tasks", np.count_nonzero(late), message)

    graphs = iterations.model_id[iterations.kind == "model"]
    in_graph = view.mapped(common.task_records, "model_id", lambda ids: np.isin(ids, graphs))
    kernels = view.columns(common.task_records, "device_id", "start_ns", mask=in_graph & is_compute)
    late = kernels.start_ns > _last(view, hardware.step_marks, "time_ns", kernels.device_id)
    message = "These kernels of a graph run after the last mark in ts_track, so steps and their work may be missing."
    out.warn("missing_records", "step_marks", np.count_nonzero(late), message)


def _last(view: ViewModel, table: Table, time: str, wanted: Ints) -> Ints:
    """The latest time in the table of each wanted device."""
    devices = distinct(wanted)
    latest = np.full(len(devices) + 1, NULL)
    for block in view.blocks(table, "device_id", time):
        np.maximum.at(latest, find(devices, block.device_id), block[time])
    return latest[find(devices, wanted)]
