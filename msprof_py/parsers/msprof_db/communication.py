"""Communication ops, and the tasks that they are made of."""

import re
from typing import Any

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, encode, group_by, match, nearest, pick
from msprof_py.parsers.ascend.enums import HCCL_ELEMENT_BYTES
from msprof_py.parsers.hccl_names import name_hash
from msprof_py.parsers.msprof_db.tables import Tables, optional
from msprof_py.parsers.torch_npu.spans import is_size
from msprof_py.parsers.torch_npu_folder import parallel_groups
from msprof_py.store.schema import common
from msprof_py.store.writer import Writer

_OP_COLUMNS = ("opId", "opName", "opType", "groupName", "connectionId", "dataType", "count", "algType")
_LATER_OP_COLUMNS = ("relay?", "retry?", "deviceId?", "rankSize?")
_PRIMITIVE_COLUMNS = (
    *("taskType", "planeId", "groupName", "notifyId", "srcRank", "dstRank", "size"),
    *("dataType", "linkType", "transportType", "rdmaType"),
)
_NAME_END = re.compile(r"_(\w{0,3})_(\d{1,18})_\d+$")


class Communication:
    def __init__(self, tables: Tables, tasks: Frame) -> None:
        self._tables = tables
        self._ops = ops = tables.intervals("COMMUNICATION_OP", *_OP_COLUMNS, *_LATER_OP_COLUMNS)
        parts = tables.read("COMMUNICATION_TASK_INFO", "globalTaskId", "opId", "isMaster?", *_PRIMITIVE_COLUMNS)
        parts["op"] = match([ops.opId], [parts.opId])
        self._orphans = np.count_nonzero(parts.op == NULL)
        self._parts = parts = parts.take(parts.op != NULL)
        # The runs of a replayed graph share their ids, so time decides between them.
        self._part = nearest(
            [parts.globalTaskId], ops.start_ns[parts.op], ops.end_ns[parts.op], [tasks.globalTaskId], tasks.start_ns
        )
        # At level 0 there are no parts, and only the launch ties a task to its op.
        bare = np.flatnonzero((ops.connectionId != NULL) & ~np.isin(np.arange(ops.length), parts.op))
        by_launch = nearest(
            [ops.connectionId[bare]], ops.start_ns[bare], ops.end_ns[bare], [tasks.connectionId], tasks.start_ns
        )
        by_launch = np.where(tasks.is_envelope, NULL, pick(bare, by_launch))
        self.op_of_task: Ints = np.where(self._part != NULL, pick(parts.op, self._part), by_launch)
        self.primitive_name: Ints = pick(parts.taskType, self._part)

    def write(self, tasks: Frame, calls: Frame, out: Writer) -> None:
        tables, ops, parts = self._tables, self._ops, self._parts
        message = "These tasks belong to no row of COMMUNICATION_OP, so they do not count as communication."
        out.warn("task_without_op", tables.source("COMMUNICATION_TASK_INFO"), self._orphans, message)
        members = np.flatnonzero(self.op_of_task != NULL)
        op, part = self.op_of_task[members], self._part[members]
        a_task = pick(members, match([op], [np.arange(ops.length)]))
        names = [name or "N/A" for name in tables.texts(ops.opName).tolist()]
        ends = [_NAME_END.search(name[-64:]) for name in names]
        ops.update(group_name=tables.texts(ops.groupName), op_type=tables.texts(ops.opType))
        ops["group_id"] = np.array(_group_ids(ops.group_name.tolist(), [end and end[1] for end in ends]), object)
        parts.update(srcRank=optional(parts.srcRank), dstRank=optional(parts.dstRank))
        ops["group_size"] = self._group_sizes()
        group_rank, peer_rank = self._ranks(names)
        data_types = tables.enum("ENUM_HCCL_DATA_TYPE")
        data_type = [data_types.get(code) for code in ops.dataType.tolist()]
        count = np.where(is_size(ops["count"]), ops["count"], NULL)
        width = np.array([HCCL_ELEMENT_BYTES.get(code, 0) for code in ops.dataType.tolist()], np.int64)
        op_ids = out.write(
            common.communication_ops,
            device_id=tables.devices(np.where(a_task != NULL, pick(tasks.deviceId, a_task), ops.deviceId)),
            name=names,
            group_rank=group_rank,
            peer_rank=peer_rank,
            sequence=[end and int(end[2]) for end in ends],
            model_id=pick(tasks.modelId, a_task),
            span_id=pick(calls.id, match([calls.connectionId], [ops.connectionId])),
            data_type=data_type,
            element_count=count,
            bytes=np.where((count != NULL) & (width > 0), count * width, NULL),
            algorithm=tables.texts(ops.algType),
            **ops.only("op_type", "group_id", "group_name", "group_size", "start_ns", "end_ns", "relay", "retry"),
        )
        out.write(
            common.communication_tasks,
            id=tasks.id[members],
            op_id=op_ids[op],
            primitive_id=pick(self._intern_primitives(out), part),
            is_master=pick(parts.isMaster, part) != 0,
        )

    def _group_sizes(self) -> Ints:
        """Before schema 1.2 only torch_npu's notes say. The ranks that a group's tasks name are a mere lower bound."""
        noted = {group.group_name: len(group.global_ranks) or NULL for group in parallel_groups(self._tables.metadata)}
        sizes = np.array([noted.get(name, NULL) for name in self._ops.group_name], np.int64)
        return np.where(self._ops.rankSize > 0, optional(self._ops.rankSize), sizes)

    def _ranks(self, names: list[str]) -> tuple[Ints, Ints]:
        """This rank within each op's group, and the other side of a send or receive."""
        ops, parts = self._ops, self._parts
        group = encode(ops.group_id)
        local = parts.take(parts.srcRank != NULL)
        group_rank = pick(local.srcRank, match([group[local.op]], [group]))
        remote = parts.take((parts.dstRank != NULL) & (parts.dstRank != parts.srcRank))
        is_pair = np.array([bool(re.search("_(send|receive)_", name, re.IGNORECASE)) for name in names], bool)
        return group_rank, np.where(is_pair, pick(remote.dstRank, match([remote.op], [np.arange(ops.length)])), NULL)

    def _intern_primitives(self, out: Writer) -> Ints:
        tables, ops, parts = self._tables, self._ops, self._parts
        parts["size"] = np.where(is_size(parts["size"]), parts["size"], 0)
        enums = {
            f"{kind}_type": (parts[f"{kind}Type"], tables.enum(f"ENUM_HCCL_{kind.upper()}_TYPE"))
            for kind in ("data", "link", "transport", "rdma")
        }

        def describe(row: int) -> dict[str, Any]:
            notify_id = int(parts.notifyId[row])
            return {
                "name": tables.name(parts.taskType[row]),
                "group_id": ops.group_id[parts.op[row]],
                "group_size": ops.group_size[parts.op[row]],
                "local_rank": parts.srcRank[row],
                "remote_rank": parts.dstRank[row],
                "plane_id": parts.planeId[row],
                "notify_id": str(notify_id % 2**64),
                "bytes": parts["size"][row],
                **{column: names.get(codes[row]) for column, (codes, names) in enums.items()},
            }

        group = group_by(encode(ops.group_id), ops.group_size).of_row[parts.op]
        return out.intern_each(common.primitives, [group, *parts.only(*_PRIMITIVE_COLUMNS).values()], describe)


def _group_ids(names: list[str | None], suffixes: list[str | None]) -> list[str | None]:
    """The database has a group's name, and three digits of its hash in op names. If they disagree, use the name."""
    hashes = {name: str(name_hash(name)) for name in set(names) if name}
    return [
        hashes[name] if name and suffix and hashes[name].endswith(suffix) else name
        for name, suffix in zip(names, suffixes, strict=True)
    ]
