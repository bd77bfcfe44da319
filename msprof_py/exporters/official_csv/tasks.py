"""op_summary.csv and task_time.csv."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, find, order_by
from msprof_py.exporters.official_csv.pmu_columns import pmu_columns
from msprof_py.exporters.official_csv.sheet import Sheet, choices, integers, microseconds, moments
from msprof_py.store.schema import common
from msprof_py.store.schema.ascend import LAST_HWTS_PLATFORM
from msprof_py.store.view_model import DatabaseView

_HIDDEN_CORE_TYPES = ("WRITE_BACK", "INVALID", "HCCL_AI_CPU", "COMMUNICATION")


class Runs(NamedTuple):
    """Every task, by device and start. `tasks.operator` is a position in `operators`."""

    tasks: Frame
    operators: list[SimpleNamespace]

    def where(self, chosen: list[bool]) -> Mask:
        """Spread a choice of operators over their tasks."""
        mask: Mask = np.array(chosen, bool)[self.tasks.operator]
        return mask


def read_runs(view: DatabaseView) -> Runs:
    names = ("id", "device_id", "stream_id", "task_id", "context_id", "model_id", "start_ns", "end_ns", "operator_id")
    tasks, operators = view.columns(common.task_records, *names), view.columns(common.operators)
    tasks["operator"] = find(operators.id, tasks.pop("operator_id"))
    return Runs(tasks.take(order_by(tasks.device_id, then=tasks.start_ns)), list(operators.rows()))


def listed_ops(view: DatabaseView) -> Frame:
    """The official files leave out MC2 ops, which are named after their AI CPU kernel."""
    ops = view.columns(common.communication_ops, "device_id", "model_id", "start_ns", "end_ns", "name", "op_type")
    return ops.take(np.array(["AicpuKernel" not in name for name in ops.name], bool))


def task_time(runs: Runs) -> Sheet:
    """As in the official file, an FFTS+ collective has no rows, and a mix kernel has its subtask's."""
    in_collective = runs.where(
        [op.category == "communication" and op.runtime_type == "FFTS_PLUS" for op in runs.operators]
    )
    is_hidden = runs.where([op.category == "envelope" for op in runs.operators]) | (
        in_collective & (runs.tasks.context_id != NULL)
    )
    tasks = runs.tasks.take(~is_hidden)
    kernels = (
        (op.kernel_name or (op.name if op.is_operator and not op.runtime_type else None), op.task_type)
        for op in runs.operators
    )
    columns = {
        "Device_id": integers(tasks.device_id),
        "kernel_name,kernel_type": choices(kernels, tasks.operator),
        "stream_id": integers(tasks.stream_id),
        "task_id": integers(tasks.task_id),
        "task_time(us)": microseconds(tasks.end_ns - tasks.start_ns),
        "task_start(us)": moments(tasks.start_ns),
        "task_stop(us)": moments(tasks.end_ns),
    }
    return Sheet(tasks.length, columns)


def op_summary(view: DatabaseView, runs: Runs) -> Sheet:
    shown = [
        op.is_operator and (op.core_type not in _HIDDEN_CORE_TYPES or op.name.endswith("AivKernel"))
        for op in runs.operators
    ]
    ops = listed_ops(view)
    operators = [
        *runs.operators,
        *(_communication_row(op.name, op.op_type) for op in ops.only("name", "op_type").rows()),
    ]
    ops.update(dict.fromkeys(("id", "stream_id", "task_id", "context_id"), np.full(ops.length, NULL)))
    ops["operator"] = len(runs.operators) + np.arange(ops.length)
    rows = Frame.concatenate([runs.tasks.take(runs.where(shown)), ops])
    rows = rows.take(order_by(rows.device_id, then=rows.start_ns))
    platforms = view.column(common.devices, "platform")
    has_ffts = not ((platforms != NULL) & (platforms <= LAST_HWTS_PLATFORM)).any()
    duration = rows.end_ns - rows.start_ns
    columns = {
        "Device_id": integers(rows.device_id),
        "Model ID": integers(np.where(rows.model_id == NULL, common.NO_MODEL, rows.model_id)),
        "Task ID": integers(rows.task_id, rows.id == NULL),
        "Stream ID": integers(rows.stream_id, rows.id == NULL),
        "Op Name,OP Type,OP State,Task Type": choices(map(_identity, operators), rows.operator),
        "Task Start Time(us)": moments(rows.start_ns),
        "Task Duration(us)": microseconds(duration),
        "Task Wait Time(us)": microseconds(_waits(rows)),
        "Block Num": choices(([op.block_num] for op in operators), rows.operator),
        "Mix Block Num": choices(([op.mix_block_num] for op in operators), rows.operator),
        "HF32 Eligible,Input Shapes,Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats": (
            choices(map(_tensors, operators), rows.operator)
        ),
        "Context ID": integers(rows.context_id, rows.context_id == NULL),
    }
    if not has_ffts:
        del columns["Mix Block Num"], columns["Context ID"]
    return Sheet(rows.length, columns | pmu_columns(view, rows.id, duration))


def _communication_row(name: str, op_type: str | None) -> SimpleNamespace:
    unknown = dict.fromkeys(common.operators.c.keys())
    return SimpleNamespace(**unknown | {"name": name, "op_type": op_type, "task_type": "COMMUNICATION", "block_num": 0})


def _identity(op: SimpleNamespace) -> tuple[object, ...]:
    return op.name, op.op_type, op.op_state, op.core_type if op.runtime_type else op.task_type


def _tensors(op: SimpleNamespace) -> tuple[object, ...]:
    """The quotes around shapes are part of the official value."""
    inputs, outputs = (None if shapes is None else f'"{shapes}"' for shapes in (op.input_shapes, op.output_shapes))
    hf32 = {0: "NO", 1: "YES"}.get(op.hf32)
    return hf32, inputs, op.input_data_types, op.input_formats, outputs, op.output_data_types, op.output_formats


def _waits(rows: Frame) -> Ints:
    """The gap after the row before, of whichever stream: the official definition, which is not the idle time."""
    follows: Array = rows.device_id[1:] == rows.device_id[:-1]
    return np.append(0, np.maximum(rows.start_ns[1:] - rows.end_ns[:-1], 0) * follows)[: rows.length]
