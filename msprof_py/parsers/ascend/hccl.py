"""What HCCL reports about each collective, and about each task inside one."""

from functools import partial
from itertools import takewhile

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.base import StreamParser, or_null
from msprof_py.parsers.ascend.dictionary import Dictionary
from msprof_py.parsers.ascend.fields import LARGEST_SIZE, map_distinct
from msprof_py.parsers.ascend.slices import select
from msprof_py.store.schema import ascend, common
from msprof_py.store.writer import Writer

PRIMITIVE_FIELDS = (
    *("name", "group", "group_size", "local_rank", "remote_rank", "plane", "notify", "size"),
    *("data_type", "link", "transport", "rdma"),
)


class HcclOpParser(StreamParser):
    kinds = ("compact.hccl_op_info",)
    writes = (ascend.hccl_op_records,)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.HCCL_OP, out):
            is_old = records["length"] == layouts.OLD_HCCL_OP_LENGTH
            old, new = select(records, is_old).view(layouts.OLD_HCCL_OP.dtype), select(records, ~is_old)
            for ops in (old, new):
                out.write(ascend.hccl_op_records, **self.stamps(ops), **describe_ops(ops, self.names))


class HcclTaskParser(StreamParser):
    kinds = ("additional.hccl_info",)
    writes = (ascend.hccl_task_records, common.primitives)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.HCCL_TASK, out):
            out.write(
                ascend.hccl_task_records,
                **self.stamps(records),
                context_id=or_null(records["context"]),
                primitive_id=primitive_ids(records, self.names, out),
            )


class AiCpuStreamParser(StreamParser):
    kinds = ("additional.mc2_comm_info",)
    writes = (ascend.ai_cpu_streams,)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.AI_CPU_STREAMS, out):
            streams = np.column_stack([records["kernel_stream"], records["streams"]])
            too_many = records["count"] >= streams.shape[1]
            message = "These records claim more streams than they have room for, and were skipped."
            out.warn("bad_record", self.streams[0].label, np.count_nonzero(too_many), message)
            row, slot = np.nonzero((np.arange(streams.shape[1]) <= records["count"][:, None]) & ~too_many[:, None])
            out.write(
                ascend.ai_cpu_streams,
                stream_id=streams[row, slot],
                runs_kernels=slot == 0,
                **_groups(records, self.names).take(row),
                group_size=or_null(records["group_size"])[row],
                group_rank=or_null(records["rank"])[row],
            )


def _groups(records: Array, names: Dictionary) -> Frame:
    return Frame(
        group_id=map_distinct(str, records["group"]),
        group_name=map_distinct(lambda key: names.known(key) or str(key), records["group"]),
    )


def describe_ops(records: Array, names: Dictionary) -> Frame:
    count = np.where(records["count"] < LARGEST_SIZE, records["count"].astype(np.int64), 0)
    width = map_distinct(lambda number: enums.HCCL_ELEMENT_BYTES.get(number, 0), records["data_type"]).astype(np.int64)
    return Frame(
        _groups(records, names),
        data_type=map_distinct(enums.HCCL_DATA_TYPES, records["data_type"]),
        element_count=count,
        bytes=np.where(width > 0, count * width, NULL),
        algorithm=map_distinct(names.text if records["algorithm"].itemsize == 8 else _phases, records["algorithm"]),
        relay=records["flags"] & 1,
        retry=records["flags"] >> 1 & 1,
    )


def _phases(algorithm: int) -> str:
    """For example, 0x21 is `RING-MESH`. The phases end at the first 0, counting from the lowest digit."""
    phases = list(takewhile(bool, (algorithm >> shift & 0xF for shift in range(0, 16, 4))))
    return "-".join(map(enums.HCCL_PHASES, phases[::-1] or [0]))


def primitive_ids(records: Array, names: Dictionary, out: Writer) -> Ints:
    keys = [records[field] for field in PRIMITIVE_FIELDS]
    return out.intern_each(common.primitives, keys, partial(describe_primitive, records, names))


def describe_primitive(records: Array, names: Dictionary, row: int) -> dict[str, object]:
    record = {field: int(records[field][row]) for field in PRIMITIVE_FIELDS}
    optional = {field: None if value == layouts.NONE else value for field, value in record.items()}
    return {
        "name": names.text(record["name"]),
        "group_id": str(record["group"]),
        "group_size": optional["group_size"],
        "local_rank": optional["local_rank"],
        "remote_rank": optional["remote_rank"],
        "plane_id": optional["plane"],
        "notify_id": str(record["notify"]),
        "bytes": record["size"] if record["size"] < LARGEST_SIZE else 0,
        "data_type": enums.HCCL_DATA_TYPES(record["data_type"]),
        "link_type": enums.HCCL_LINKS(record["link"]),
        "transport_type": enums.HCCL_TRANSPORTS(record["transport"]),
        "rdma_type": enums.HCCL_RDMA_TYPES(record["rdma"]),
    }
