"""COMMUNICATION_OP and COMMUNICATION_TASK_INFO."""

import numpy as np

from msprof_py.arrays import NULL, Array, Ints, find, pick
from msprof_py.calculators.ascend.pmu_metrics import divide
from msprof_py.exporters.communication_json import tasks_and_transfers
from msprof_py.exporters.msprof_db.metadata import ENUMS, INVALID, NOT_APPLICABLE
from msprof_py.exporters.msprof_db.tables import Output
from msprof_py.exporters.msprof_db.tasks import or_none
from msprof_py.store.schema import common
from msprof_py.store.view_model import DatabaseView


def write(view: DatabaseView, calls: Ints, task_ids: Ints, out: Output) -> None:
    ops = view.columns(common.communication_ops)
    name = out.strings(ops.name)
    group = out.strings(row.group_name or row.group_id for row in ops.only("group_name", "group_id").rows())
    out.write(
        "COMMUNICATION_OP",
        opName=name,
        startNs=ops.start_ns,
        endNs=ops.end_ns,
        connectionId=find(calls, ops.span_id),
        groupName=group,
        opId=np.arange(ops.length),
        relay=ops.relay,
        retry=ops.retry,
        dataType=_codes("DATA", ops.data_type),
        algType=out.strings(ops.algorithm),
        count=ops.element_count,
        opType=out.strings(ops.op_type),
        deviceId=ops.device_id,
        rankSize=ops.group_size,
    )
    tasks, kinds, transfers = tasks_and_transfers(view, ops.id)
    # An RDMA payload only rings a doorbell, so it gets the bandwidth of its whole run.
    in_run = (kinds.rdma_type == "RDMA_SEND_PAYLOAD")[tasks.kind] & (tasks.transfer != NULL)
    size = np.where(in_run, pick(transfers.bytes, tasks.transfer), kinds.bytes[tasks.kind])
    time = np.where(in_run, pick(transfers.duration_ns, tasks.transfer), tasks.end_ns - tasks.start_ns)
    columns = {
        "taskType": out.strings(kinds.name),
        "planeId": kinds.plane_id,
        "notifyId": np.array([_signed(text) for text in kinds.notify_id], np.int64),
        "srcRank": or_none(kinds.local_rank),
        "dstRank": or_none(kinds.remote_rank),
        "size": kinds.bytes,
        **{
            f"{kind}Type": _codes(kind.upper(), kinds[f"{kind}_type"]) for kind in ("rdma", "transport", "data", "link")
        },
    }
    out.write(
        "COMMUNICATION_TASK_INFO",
        name=name[tasks.op],
        globalTaskId=find(task_ids, tasks.id),
        groupName=group[tasks.op],
        opId=tasks.op,
        isMaster=tasks.is_master,
        bandwidth=divide(size * 1e9, time),
        **{column: values[tasks.kind] for column, values in columns.items()},
    )


def _codes(enum: str, names: Array) -> Ints:
    codes = {name: code for code, name in ENUMS[f"HCCL_{enum}_TYPE"].items()}
    return np.array([codes.get(name, INVALID) if name else NOT_APPLICABLE for name in names], np.int64)


def _signed(notify_id: str | None) -> int:
    """SQLite's integers are signed, and the official tool lets these wrap."""
    number = int(notify_id) if notify_id and notify_id.isdecimal() and len(notify_id) <= 20 else NULL
    return (number + 2**63) % 2**64 - 2**63
