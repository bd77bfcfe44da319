"""The bandwidth of each group's collectives, as nccl-tests defines it."""

import numpy as np

from msprof_py.arrays import NULL, Frame, find, group_by, pick
from msprof_py.cluster import working
from msprof_py.cluster.stage import JobStage, JobView
from msprof_py.store.schema import cluster
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.op_types import bus_factor, whole_size_factor

_SUMS = ("count", "unsized", "bytes", "transfer_ns")


class Bandwidth(JobStage):
    """A matched collective is timed by its shortest op, which waited least. Any other group is timed by one rank."""

    reads = (
        *(working.groups, working.group_facts, working.kinds, working.lanes, working.ops),
        *(working.matched_lanes, working.last_arrivals),
    )
    writes = (cluster.collective_times,)

    def __init__(self, *, is_hccl: bool) -> None:
        self._is_hccl = is_hccl

    def calculate(self, view: JobView, out: Writer) -> None:
        lanes, groups = view.columns(working.lanes), view.columns(working.groups, "group_id")
        compared = np.bincount(view.column(working.matched_lanes, "group"), minlength=groups.length)
        stands_for_group = np.zeros(lanes.length, bool)
        stands_for_group[group_by(lanes.group).first] = True
        stands_for_group &= compared[lanes.group] == 0
        last, blocks = view.columns(working.last_arrivals), []
        last = last.take(np.argsort(last.op))
        for block, lane in view.op_blocks():
            shortest = find(last.op, np.arange(block.start, block.stop))
            chosen = (shortest != NULL) | stands_for_group[lane]
            ops = view.rows(working.ops, block.start + np.flatnonzero(chosen), "kind", "bytes", "duration_ns")
            ops.update(group=lanes.group[lane[chosen]], count=np.ones_like(ops.kind))
            ops["transfer_ns"] = np.where(
                shortest[chosen] == NULL, ops.duration_ns, pick(last.transfer_ns, shortest[chosen])
            )
            blocks.append(_summed(Frame(ops, unsized=(ops.bytes == NULL).astype(np.int64))))
        if not blocks:
            return
        sums = _summed(Frame.concatenate(blocks))
        sizes, op_types = view.column(working.group_facts, "size"), view.column(working.kinds, "op_type")
        rows = []
        for row in sums.rows():
            size, op_type = int(sizes[row.group]), op_types[row.kind]
            factor = None if row.unsized else whole_size_factor(op_type, size, is_hccl=self._is_hccl)
            whole = None if factor is None else row.bytes * factor
            speed = whole / row.transfer_ns if whole and row.transfer_ns else None
            bus = bus_factor(op_type, size)
            rows.append(
                {"group_id": groups.group_id[row.group], "op_type": op_type, "group_size": size}
                | {"ranks_compared": max(int(compared[row.group]), 1), "count": row.count, "bytes": whole}
                | {"transfer_ns": row.transfer_ns, "algorithm_gbps": speed, "bus_gbps": speed and bus and speed * bus}
            )
        out.write_rows(cluster.collective_times, rows)


def _summed(ops: Frame) -> Frame:
    sums = group_by(ops.group, ops.kind)
    return Frame(ops.only("group", "kind").take(sums.first), **{name: sums.sum(ops[name]) for name in _SUMS})
