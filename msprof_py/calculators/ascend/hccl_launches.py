"""What the host recorded about communication ops, whether or not they ran."""

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, find, group_by, pick
from msprof_py.calculators.ascend.calls import Calls, last_record
from msprof_py.calculators.common.transfers import is_point_to_point
from msprof_py.store.schema import ascend, common
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

HCCL_LAUNCH_TABLES = (
    *(ascend.launches, ascend.host_tasks, ascend.announced_tasks, ascend.hccl_op_records, ascend.node_records),
    *(ascend.node_infos, common.span_records, common.span_kinds, common.primitives, common.operators),
)


def full_name(base: str, group_id: str | None, index: int, run: int) -> str:
    return f"{base}_{(group_id or 'N/A')[-3:]}_{index}_{run + 1}"


def hccl_launches(view: ViewModel, out: Writer) -> Frame:
    """The host tasks within HCCL calls: id, device_id, time_ns, hccl_span_id, is_master, and their op's span_id."""
    in_call = view.mapped(ascend.launches, "hccl_span_id", lambda ids: ids != NULL)
    launches = view.columns(ascend.launches, "id", "span_id", "hccl_span_id", mask=in_call)
    launches.update(view.columns(ascend.host_tasks, "device_id", "time_ns", mask=in_call))
    kinds = view.columns(common.span_kinds, "id", "item")
    kind_id = view.lookup(common.span_records, launches.hccl_span_id, "kind_id").kind_id
    launches["is_master"] = (kinds.item == "master")[find(kinds.id, kind_id)]
    has_op = launches.span_id != launches.hccl_span_id
    message = "These HCCL tasks lie in no launch call, so they belong to no communication op."
    out.warn("task_without_op", "host_tasks", np.count_nonzero(~has_op), message)
    return launches.take(has_op)


def describe_nodes(span_ids: Ints, launches: Frame, view: ViewModel) -> Frame:
    """For the launch calls of ops: id, name, start_ns, and the descriptive columns of `communication_ops`."""
    nodes = Frame(view.lookup(common.span_records, span_ids, "thread_id", "start_ns", "end_ns", "kind_id"), id=span_ids)
    calls = Calls(nodes)

    def first_within(records: Frame) -> Ints:
        owner = calls.around(records)
        return last_record(owner, -records.time_ns, calls.spans.length)[
            calls.around(Frame(nodes, time_ns=nodes.end_ns))
        ]

    records = Frame.concatenate([block.take(calls.around(block) != NULL) for block in view.blocks(ascend.node_records)])
    info_id = pick(records.info_id, first_within(records))
    op_type = view.lookup(ascend.node_infos, info_id, "op_type").op_type
    name = view.lookup(common.span_kinds, nodes.kind_id, "item").item
    name = np.array([item or kind or "communication" for item, kind in zip(name, op_type, strict=True)], object)

    records = view.columns(ascend.hccl_op_records)
    record = first_within(records)
    del records["thread_id"], records["time_ns"]
    described = Frame(
        {key: pick(column, record, None if column.dtype == object else NULL) for key, column in records.items()}
    )
    group = _group_from_tasks(span_ids, launches, view)
    return Frame(
        described,
        id=span_ids,
        name=name,
        op_type=op_type,
        start_ns=nodes.start_ns,
        group_id=np.array([a or b for a, b in zip(group.group_id, described.group_id, strict=True)], object),
        group_size=group.group_size,
        group_rank=group.local_rank,
        peer_rank=np.where(is_point_to_point(name), group.peer_rank, NULL),
    )


def _group_from_tasks(span_ids: Ints, launches: Frame, view: ViewModel) -> Frame:
    """The group as the op's first task gives it, and the other rank if its tasks name just one."""
    by_call = launches.only("span_id", "hccl_span_id").take(np.argsort(launches.hccl_span_id, kind="stable"))
    parts = []
    for announced in view.blocks(ascend.announced_tasks, "span_id", "primitive_id"):
        announced = announced.take(announced.primitive_id != NULL)
        ranks = view.lookup(common.primitives, announced.primitive_id, "local_rank", "remote_rank")
        is_remote = (ranks.remote_rank != NULL) & (ranks.remote_rank != ranks.local_rank)
        announced["span_id"] = pick(by_call.span_id, find(by_call.hccl_span_id, announced.span_id))
        lowest, highest = (np.where(is_remote, ranks.remote_rank, otherwise) for otherwise in (2**32, NULL))
        parts.append(_peers_by_op(Frame(announced, lowest=lowest, highest=highest)))
    ops = _peers_by_op(Frame.concatenate(parts))
    ops = ops.take(ops.span_id != NULL)
    found = find(ops.span_id, span_ids)
    group = view.lookup(common.primitives, pick(ops.primitive_id, found), "group_id", "group_size", "local_rank")
    return Frame(group, peer_rank=pick(np.where(ops.lowest == ops.highest, ops.highest, NULL), found))


def _peers_by_op(tasks: Frame) -> Frame:
    ops = group_by(tasks.span_id)
    return Frame(tasks.take(ops.first), lowest=ops.min(tasks.lowest), highest=ops.max(tasks.highest))
