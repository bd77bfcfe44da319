"""The size and direction of each asynchronous copy."""

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, find, match, occurrence
from msprof_py.stages.windowed import Period
from msprof_py.store.schema import ascend
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer


def copy_shares(task_ids: Ints, period: Period, view: ViewModel, out: Writer) -> Frame:
    """For each of these host tasks, `copy_bytes` and `copy_direction`. No columns if the dump has no such records.

    The runtime cuts a large copy into several tasks, which all carry the stamp of the copy's record.
    """
    copies = view.columns(ascend.copy_records, "thread_id", "time_ns", "bytes", "bytes_per_task")
    if not copies.length:
        return Frame()
    tasks = view.columns(ascend.host_tasks, "id", "thread_id", "time_ns")
    kinds = view.columns(ascend.host_task_kinds, "id", "runtime_type")
    rows = np.flatnonzero(
        np.isin(view.column(ascend.host_tasks, "kind_id"), kinds.id[kinds.runtime_type == "MEMCPY_ASYNC"])
    )
    copy = match([copies.thread_id, copies.time_ns], [tasks.thread_id[rows], tasks.time_ns[rows]])
    rows, copy = rows[copy != NULL], copy[copy != NULL]
    message = "These copies have no task, so their sizes are in copy_records alone."
    out.inform(
        "record_without_task", "copy_records", np.count_nonzero(period.holds(np.delete(copies.time_ns, copy))), message
    )
    limit = np.where(copies.bytes_per_task > 0, copies.bytes_per_task, copies.bytes)[copy]
    shares = Frame(copy_bytes=np.full(tasks.length, NULL), copy_direction=np.full(tasks.length, None))
    shares.copy_bytes[rows] = np.clip(copies.bytes[copy] - occurrence([copy], rows) * limit, 0, limit)
    shares.copy_direction[rows] = view.column(ascend.copy_records, "direction")[copy]
    return shares.take(find(tasks.id, task_ids))
