import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, distinct, find, group_by, order_by, pick, run_starts
from msprof_py.arrays.intervals import Intervals, covered, merge, subtract
from msprof_py.stages.windowed import WindowedCalculator
from msprof_py.store.schema import analysed, common
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_TRANSPORT_OF_LINK = {"ON_CHIP": "LOCAL", "HCCS": "HCCS", "HCCS_SW": "HCCS", "PCIE": "PCIE", "SIO": "SIO"}
# How many tasks after an RDMA run's last payload the peer's acknowledgement ends.
_HANDSHAKE_TASKS, _POINT_TO_POINT_HANDSHAKE_TASKS = 4, 2


class Transfers(WindowedCalculator):
    """Finds the data moved by each communication op, and splits the op's time into transit and waiting."""

    reads = (common.communication_tasks, common.communication_ops, common.primitives, common.task_records)
    writes = (analysed.transfers, analysed.communication_times)
    windowed = common.communication_tasks

    def calculate_window(self, view: ViewModel, rows: slice, out: Writer) -> None:
        if not (task_count := view.length(common.communication_tasks)):
            return
        op_count = view.length(common.communication_ops)  # an op must stay whole, so take the same share of the ops
        share = slice(op_count * rows.start // task_count, op_count * rows.stop // task_count)
        view = view.narrowed(common.communication_ops, share)
        ops = view.columns(common.communication_ops, "id", "name", "start_ns", "end_ns")
        tasks = view.among(common.communication_tasks, "op_id", ops.id).columns(common.communication_tasks)
        kinds = view.columns(common.primitives)
        tasks = tasks.take(tasks.primitive_id != NULL)
        tasks.update(view.lookup(common.task_records, tasks.id, "start_ns", "end_ns"))
        tasks.update(kind=find(kinds.id, tasks.primitive_id), op=find(ops.id, tasks.op_id))
        tasks["plane_id"] = kinds.plane_id[tasks.kind]
        tasks = tasks.take(order_by(tasks.op, tasks.plane_id, then=tasks.start_ns))

        first, last, size = _rdma_runs(tasks, kinds, ops, out)
        in_run = np.cumsum(
            np.bincount(first, minlength=tasks.length + 1) - np.bincount(last + 1, minlength=tasks.length + 1)
        )
        is_free = in_run[:-1] == 0
        is_copy = np.isin(kinds.name, ["Memcpy", "Reduce_Inline"]) & (kinds.transport_type == "SDMA")
        copies = np.flatnonzero(is_copy[tasks.kind] & is_free)
        links = np.array([_TRANSPORT_OF_LINK.get(link, "SDMA") for link in kinds.link_type], object)
        transport = np.append(np.full(len(first), "RDMA", object), links[tasks.kind[copies]])
        first, last = np.append(first, copies), np.append(last, copies)
        kind = tasks.kind[first]
        out.write(
            analysed.transfers,
            op_id=tasks.op_id[first],
            first_task=tasks.id[first],
            last_task=tasks.id[last],
            src_rank=kinds.local_rank[kind],
            dst_rank=np.where(kinds.remote_rank == NULL, kinds.local_rank, kinds.remote_rank)[kind],
            transport=transport,
            bytes=np.append(size, kinds.bytes[tasks.kind[copies]]),
            duration_ns=tasks.end_ns[last] - tasks.start_ns[first],
        )
        is_remote = transport != "LOCAL"
        waits = np.flatnonzero((kinds.name == "Notify_Wait")[tasks.kind])
        _write_times(ops, tasks, (first[is_remote], last[is_remote]), waits, out)


def is_point_to_point(op_names: Array) -> Mask:
    return np.array(["send" in name or "receive" in name for name in map(str.lower, op_names)], bool)


def _rdma_runs(tasks: Frame, kinds: Frame, ops: Frame, out: Writer) -> tuple[Ints, Ints, Array]:
    """The first payload, the closing task and the size of each run. A payload task only rings the NIC's doorbell."""
    is_payload: Mask = (kinds.rdma_type == "RDMA_SEND_PAYLOAD")[tasks.kind]
    new_lane = run_starts(tasks.op, tasks.plane_id)
    payloads = np.flatnonzero(is_payload)
    runs = group_by(np.cumsum(run_starts(is_payload) | new_lane)[payloads])
    first, after = payloads[runs.first], payloads[runs.first] + runs.sizes()
    handshake = np.where(
        is_point_to_point(ops.name[tasks.op[first]]), _POINT_TO_POINT_HANDSHAKE_TASKS, _HANDSHAKE_TASKS
    )
    last = after + handshake - 1
    lane = np.cumsum(new_lane)
    closed = lane[first] == pick(lane, np.where(last < tasks.length, last, NULL))
    begins = _after_earlier_runs(first, after, np.where(closed, last, NULL))
    message = (
        "These RDMA payloads lie in the handshake of earlier ones, so their bytes are missing from the link figures."
    )
    out.warn("overlapping_rdma_run", "communication_tasks", (begins - first).sum(), message)
    message = "These RDMA payloads have no closing task, so their bytes are missing from the link figures."
    out.warn("unclosed_rdma_run", "communication_tasks", (after - begins)[~closed].sum(), message)
    size = runs.sum(kinds.bytes[tasks.kind[payloads]] * (payloads >= begins[runs.of_row]))
    counts = closed & (begins < after)
    return begins[counts], last[counts], size[counts]


def _after_earlier_runs(first: Ints, after: Ints, last: Ints) -> Ints:
    """Where each run of payloads [first, after) begins, given that a task belongs to one run alone."""
    begins = first.copy()
    for run in (np.flatnonzero(first[1:] <= np.maximum.accumulate(last)[:-1]) + 1).tolist():
        earlier = run - 1
        while begins[earlier] == after[earlier]:  # swallowed whole, so it closes nothing
            earlier -= 1
        begins[run] = np.clip(last[earlier] + 1, first[run], after[run])
    return begins


def _write_times(ops: Frame, tasks: Frame, transfers: tuple[Ints, Ints], waits: Ints, out: Writer) -> None:
    # Ops may run at the same time. Laid end to end, one union serves them all.
    duration = ops.end_ns - ops.start_ns
    end = np.cumsum(duration)
    start = end - duration

    def union(first: Ints, last: Ints) -> Intervals:
        op = tasks.op[first]
        edges = (tasks.start_ns[first], tasks.end_ns[last])
        return merge(Intervals(*(np.clip(edge - ops.start_ns[op], 0, duration[op]) + start[op] for edge in edges)))

    transit = union(*transfers)
    waiting = subtract(union(waits, waits), transit)
    known = distinct(tasks.op)
    out.write(
        analysed.communication_times,
        id=ops.id[known],
        transit_ns=covered(transit, start[known], end[known]),
        wait_ns=covered(waiting, start[known], end[known]),
    )
