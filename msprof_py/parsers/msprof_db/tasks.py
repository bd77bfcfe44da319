"""Device tasks, and the host calls and marks that launched them."""

from typing import Any

import msgspec
import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, group_by, match, pick
from msprof_py.parsers.ascend_tasks import COMMUNICATION_KERNELS, is_core_kernel
from msprof_py.parsers.msprof_db.communication import Communication
from msprof_py.parsers.msprof_db.metrics import write_task_metrics
from msprof_py.parsers.msprof_db.tables import DatabaseParser, Tables, optional, thread_of
from msprof_py.parsers.reported_metrics import METRIC_TABLES
from msprof_py.store.schema import common
from msprof_py.store.writer import Writer

TABLES = (
    *("TASK", "COMPUTE_TASK_INFO", "COMMUNICATION_SCHEDULE_TASK_INFO", "MEMCPY_INFO", "TASK_PMU_INFO"),
    *("COMMUNICATION_OP", "COMMUNICATION_TASK_INFO", "CANN_API", "MSTX_EVENTS", "OSRT_API"),
)
API_LEVELS = {20000: "acl", 15000: "model", 10000: "node", 5500: "communication", 5000: "runtime"}
TENSOR_COLUMNS = {
    f"{side}_{ours}": f"{side}{theirs}"
    for side in ("input", "output")
    for ours, theirs in (("formats", "Formats"), ("data_types", "DataTypes"), ("shapes", "Shapes"))
}
_DESCRIPTION = ("name", "taskType", "opType")
_DETAILS = ("blockNum|blockDim", "mixBlockNum|mixBlockDim", *TENSOR_COLUMNS.values())
_LATER_DETAILS = ("attrInfo?", "opState?", "hf32Eligible?")
_NO_DOMAIN = 65535
_PROFILER_TASKS = ("PROFILING_ENABLE", "PROFILING_DISABLE")
_COPIES = ("MEMCPY", "SDMA", "PCIE_DMA")


class DatabaseTasks(DatabaseParser):
    writes = (
        *(common.span_kinds, common.span_records, common.operators, common.task_records),
        *(common.communication_ops, common.primitives, common.communication_tasks, *METRIC_TABLES),
    )

    def read(self, tables: Tables, out: Writer) -> None:
        calls = Frame.concatenate([_write_calls(tables, out), _write_marks(tables, out)])
        calls = calls.take(calls.connectionId != NULL)
        _write_system_calls(tables, out)
        ids = ("deviceId", "streamId", "taskId", "contextId", "modelId", "connectionId", "globalTaskId", "taskType")
        tasks = tables.intervals("TASK", *ids)
        tasks.update(deviceId=tables.devices(tasks.deviceId), contextId=optional(tasks.contextId))
        tasks.update(modelId=optional(tasks.modelId), is_envelope=_is_envelope(tasks))
        call = match([calls.connectionId], [tasks.connectionId])
        tasks.update(span_id=pick(calls.id, call), mark=pick(calls.message, call))
        communication = Communication(tables, tasks)
        tasks["operator_id"] = _intern_operators(tables, tasks, communication, out)
        tasks["id"] = out.write(
            common.task_records,
            device_id=tasks.deviceId,
            stream_id=tasks.streamId,
            task_id=tasks.taskId,
            context_id=tasks.contextId,
            model_id=tasks.modelId,
            **tasks.only("start_ns", "end_ns", "operator_id", "span_id"),
        )
        communication.write(tasks, calls, out)
        write_task_metrics(tables, tasks, out)


def _write_calls(tables: Tables, out: Writer) -> Frame:
    calls = tables.intervals("CANN_API", "type", "globalTid", "connectionId", "name")
    levels = tables.enum("ENUM_API_TYPE") | API_LEVELS

    def describe(row: int) -> dict[str, Any]:
        level = levels.get(calls.type[row], str(calls.type[row]))
        return {"name": tables.name(calls.name[row]), "layer": "library", "kind": level}

    ids = _write_spans(calls, out.intern_each(common.span_kinds, [calls.name, calls.type], describe), out)
    return Frame(id=ids, connectionId=calls.connectionId, message=np.full(calls.length, NULL))


def _write_marks(tables: Tables, out: Writer) -> Frame:
    marks = tables.intervals("MSTX_EVENTS", "globalTid", "connectionId", "message", "domainId?")

    def describe(row: int) -> dict[str, Any]:
        domain = tables.text(marks.domainId[row]) if marks.domainId[row] != _NO_DOMAIN else None
        return {"name": tables.name(marks.message[row]), "layer": "model", "kind": "mstx", "item": domain}

    ids = _write_spans(marks, out.intern_each(common.span_kinds, [marks.message, marks.domainId], describe), out)
    return Frame(id=ids, connectionId=marks.connectionId, message=marks.message)


def _write_system_calls(tables: Tables, out: Writer) -> None:
    calls = tables.intervals("OSRT_API", "globalTid", "name")

    def describe(row: int) -> dict[str, Any]:
        return {"name": tables.name(calls.name[row]), "layer": "library", "kind": "os"}

    _write_spans(calls, out.intern_each(common.span_kinds, [calls.name], describe), out)


def _write_spans(spans: Frame, kind_id: Ints, out: Writer) -> Ints:
    times = spans.only("start_ns", "end_ns")
    return out.write(common.span_records, thread_id=thread_of(spans.globalTid), kind_id=kind_id, **times)


def _is_envelope(tasks: Frame) -> Mask:
    """The rows with no context whose task also has subtasks. The connection tells apart the uses of one task id."""
    groups = group_by(tasks.deviceId, tasks.streamId, tasks.taskId, tasks.connectionId)
    is_envelope: Mask = (tasks.contextId == NULL) & (groups.max(tasks.contextId) != NULL)[groups.of_row]
    return is_envelope


def _descriptions(tables: Tables) -> Frame:
    described = tables.read("COMPUTE_TASK_INFO", "globalTaskId", *_DESCRIPTION, *_DETAILS, *_LATER_DETAILS)
    scheduled = tables.read("COMMUNICATION_SCHEDULE_TASK_INFO", "globalTaskId", *_DESCRIPTION)
    scheduled.update({name: np.full(scheduled.length, NULL) for name in described if name not in scheduled})
    described["is_scheduling"], scheduled["is_scheduling"] = (
        np.zeros(described.length, int),
        np.ones(scheduled.length, int),
    )
    return Frame.concatenate([described, scheduled])


def _intern_operators(tables: Tables, tasks: Frame, communication: Communication, out: Writer) -> Ints:
    descriptions = _descriptions(tables)
    description = match([descriptions.pop("globalTaskId")], [tasks.globalTaskId])
    variant = pick(group_by(*descriptions.values()).of_row, description)
    copies = tables.read("MEMCPY_INFO", "globalTaskId", "size", "memcpyOperation")
    copy = match([copies.globalTaskId], [tasks.globalTaskId])
    size, direction = pick(copies["size"], copy), pick(copies.memcpyOperation, copy)
    directions = tables.enum("ENUM_MEMCPY_OPERATION")
    in_op = communication.op_of_task != NULL
    primitive_name = np.where(tasks.contextId == NULL, communication.primitive_name, NULL)  # as from a raw dump

    def describe(row: int) -> dict[str, Any]:
        runtime_type = tables.name(tasks.taskType[row])
        plain: dict[str, Any] = {"name": runtime_type, "task_type": runtime_type, "runtime_type": runtime_type}
        plain |= {"category": "other", "is_operator": 0, "bounds_run": int(runtime_type not in _PROFILER_TASKS)}
        if description[row] != NULL:
            return plain | _described(tables, descriptions.take(description[row]), runtime_type)
        if tasks.is_envelope[row]:
            return plain | {"category": "envelope", "bounds_run": 0}
        if in_op[row]:
            return plain | {"name": tables.text(primitive_name[row]) or runtime_type, "category": "communication"}
        if tasks.mark[row] != NULL:
            return plain | {"name": tables.name(tasks.mark[row]), "bounds_run": 0}
        if copy[row] != NULL:
            facts = {"bytes": int(size[row]), "direction": directions.get(direction[row])}
            return plain | {"category": "memory", "attributes": msgspec.json.encode(facts).decode()}
        if is_core_kernel(runtime_type):
            return plain | {"category": "compute"}
        return plain | {"category": "memory"} if runtime_type.startswith(_COPIES) else plain

    is_bare = (description == NULL) & ~tasks.is_envelope & ~in_op
    message = "These kernels have no row in COMPUTE_TASK_INFO, so they count as compute under their type's name."
    lost = np.isin(
        tasks.taskType[is_bare], [one for one in np.unique(tasks.taskType) if is_core_kernel(tables.name(one))]
    )
    out.inform("undescribed_kernel", tables.source("TASK"), np.count_nonzero(lost), message)
    message = "These operators have no row in TASK, so their time is missing."
    unused = descriptions.length - len(np.unique(description[description != NULL]))
    out.inform("operator_without_task", tables.source("COMPUTE_TASK_INFO"), unused, message)
    keys = [tasks.taskType, variant, tasks.is_envelope, in_op, primitive_name, tasks.mark, size, direction]
    return out.intern_each(common.operators, keys, describe)


def _described(tables: Tables, row: Frame, runtime_type: str) -> dict[str, Any]:
    def text(column: str) -> str | None:
        return tables.text(int(row[column]))

    name = tables.name(int(row.name))
    communicates = row.is_scheduling or name.endswith(COMMUNICATION_KERNELS)
    return {
        "name": name,
        "task_type": text("taskType") or runtime_type,
        "category": "communication" if communicates else "compute",
        "is_operator": 1,
        "op_type": text("opType"),
        "core_type": text("taskType"),
        "op_state": text("opState"),
        "block_num": row.blockNum,
        "mix_block_num": row.mixBlockNum,
        "hf32": {"YES": 1, "NO": 0}.get(text("hf32Eligible") or ""),
        "attributes": text("attrInfo"),
        **{ours: value and value.strip('"') for ours, theirs in TENSOR_COLUMNS.items() for value in [text(theirs)]},
    }
