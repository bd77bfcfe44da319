"""CANN_API, TASK, the descriptions of tasks, and OVERLAP_ANALYSIS."""

from types import SimpleNamespace

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, find, match, pick
from msprof_py.arrays.intervals import Intervals, subtract
from msprof_py.calculators.common.overlap import Lanes
from msprof_py.calculators.common.work import work_by_device
from msprof_py.exporters.msprof_db.tables import Output
from msprof_py.parsers.ascend.layouts import NONE
from msprof_py.parsers.msprof_db.tasks import API_LEVELS, TENSOR_COLUMNS
from msprof_py.store.schema import analysed, ascend, common, hardware
from msprof_py.store.schema.shapes import spelled_operators
from msprof_py.store.view_model import DatabaseView

_LEVELS = {name: level for level, name in API_LEVELS.items()}
_LEVELS |= dict.fromkeys(("cuda_runtime", "cuda_driver"), _LEVELS["runtime"])


def write_calls(view: DatabaseView, capture: SimpleNamespace, out: Output) -> Ints:
    """Return the ids of the spans that were written. A span's position among them is its connectionId."""
    kinds = view.columns(common.span_kinds, "id", "name", "kind")
    kinds["level"] = np.array([_LEVELS.get(kind, NULL) for kind in kinds.kind], np.int64)
    kinds = kinds.take(kinds.level != NULL)
    calls = view.columns(common.span_records)
    calls["kind_id"] = find(kinds.id, calls.kind_id)
    calls = calls.take(calls.kind_id != NULL)
    out.write(
        "CANN_API",
        startNs=calls.start_ns,
        endNs=calls.end_ns,
        type=kinds.level[calls.kind_id],
        globalTid=max(capture.process_id, 0) % 2**31 << 32 | calls.thread_id & NONE,
        connectionId=np.arange(calls.length),
        name=out.strings(kinds.name)[calls.kind_id],
    )
    return calls.id


def write_tasks(view: DatabaseView, capture: SimpleNamespace, calls: Ints, out: Output) -> Ints:
    """Return the ids of the tasks. A task's position among them is its globalTaskId."""
    tasks, operators = view.columns(common.task_records), view.columns(spelled_operators)
    operator = find(operators.id, tasks.operator_id)
    out.write(
        "TASK",
        startNs=tasks.start_ns,
        endNs=tasks.end_ns,
        deviceId=tasks.device_id,
        connectionId=find(calls, tasks.span_id),
        globalTaskId=np.arange(tasks.length),
        globalPid=max(capture.process_id, 0),
        taskType=_task_types(view, tasks, operators, operator, out),
        contextId=or_none(tasks.context_id),
        streamId=tasks.stream_id,
        taskId=tasks.task_id,
        modelId=or_none(tasks.model_id),
    )
    schedules = np.array([name.endswith("AicpuKernel") for name in operators.name], bool)
    is_hccl = np.array([name.endswith("AivKernel") for name in operators.name], bool)
    is_described = (operators.is_operator == 1) & ((operators.category != "communication") | is_hccl | schedules)
    names = Frame(
        name=out.strings(operators.name),
        taskType=out.strings(operators.core_type),
        opType=out.strings(operators.op_type),
    )
    tensors = {
        theirs: out.strings(f'"{text}"' if text is not None and "shapes" in ours else text for text in operators[ours])
        for ours, theirs in TENSOR_COLUMNS.items()
    }
    details = Frame(
        names | tensors,
        blockNum=np.maximum(operators.block_num, 0),
        mixBlockNum=np.maximum(operators.mix_block_num, 0),
        attrInfo=out.strings(operators.attributes, absent=""),
        opState=out.strings(operators.op_state),
        hf32Eligible=out.strings(("NO", "YES", None))[np.clip(operators.hf32, NULL, 1)],
        **dict.fromkeys(("gridDim", "blockDim"), out.strings([None] * operators.length)),
    )
    # A kernel that was launched and never ran is still described, under an id that no task has.
    launches = view.columns(ascend.launches, "id", "operator_id")
    operator = np.append(operator, find(operators.id, launches.operator_id[~np.isin(launches.id, tasks.launch_id)]))
    for table, columns, chosen in (
        ("COMPUTE_TASK_INFO", details, is_described & ~schedules),
        ("COMMUNICATION_SCHEDULE_TASK_INFO", names, is_described & schedules),
    ):
        rows = np.flatnonzero(chosen[operator])
        out.write(table, globalTaskId=rows, **columns.take(operator[rows]))
    return tasks.id


def or_none(values: Ints) -> Ints:
    return np.where(values == NULL, NONE, values)


def _task_types(view: DatabaseView, tasks: Frame, operators: Frame, operator: Ints, out: Output) -> Ints:
    """The runtime's type; for FFTS+, which says nothing, the device's."""
    types = out.strings(row.runtime_type or row.task_type for row in operators.only("runtime_type", "task_type").rows())
    types = types[operator]
    if len(rows := np.flatnonzero((operators.runtime_type == "FFTS_PLUS")[operator])):
        keys = ("device_id", "stream_id", "task_id", "context_id", "start_ns")
        logged, names = view.columns(hardware.device_tasks, *keys, "type_id"), view.columns(ascend.names)
        name = find(names.id, pick(logged.type_id, match([logged[k] for k in keys], [tasks[k][rows] for k in keys])))
        used, name = np.unique(name, return_inverse=True)
        types[rows] = out.strings(pick(names.text, used, None), absent="FFTS_PLUS")[name]
    return types


def write_overlap(view: DatabaseView, out: Output) -> None:
    runs = view.columns(analysed.run_breakdown, "device_id", "start_ns", "end_ns")
    runs = runs.take(runs.device_id != common.HOST_DEVICE)
    next_id = 0
    for work in work_by_device(view) if runs.length else ():
        run, lanes = runs.take(runs.device_id == work.device_id), Lanes.of(work)
        free = subtract(Intervals(run.start_ns, run.end_ns), lanes.busy)
        exposed = subtract(lanes.communication, lanes.compute)
        for kind, (start, end) in enumerate((lanes.compute, lanes.communication, exposed, free)):
            ids = np.arange(next_id, next_id := next_id + len(start))
            out.write("OVERLAP_ANALYSIS", id=ids, deviceId=work.device_id, startNs=start, endNs=end, type=kind)
