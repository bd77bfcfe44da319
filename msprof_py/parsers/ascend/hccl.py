"""What HCCL reports about each collective, and about each task inside one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from msprof_py.arrays import NULL, Array, group_by
from msprof_py.parsers.ascend import enums, layouts
from msprof_py.parsers.ascend.base import StreamParser, or_null
from msprof_py.parsers.ascend.dictionary import Dictionary
from msprof_py.store.schema import ascend, common
from msprof_py.store.writer import Writer

_LARGEST_SIZE = 2**48
"""A size or count beyond this is a field that was never set."""
PRIMITIVE_FIELDS = (
    *("name", "group", "group_size", "local_rank", "remote_rank", "plane", "notify", "size"),
    *("data_type", "link", "transport", "rdma"),
)


class HcclOpParser(StreamParser):
    kinds = ("compact.hccl_op_info",)
    writes = (ascend.hccl_op_records,)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.HCCL_OP, out):
            count = np.where(records["count"] < _LARGEST_SIZE, records["count"].astype(np.int64), 0)
            width = _map(lambda number: enums.HCCL_ELEMENT_BYTES.get(number, 0), records["data_type"]).astype(np.int64)
            out.write(
                ascend.hccl_op_records,
                **self.stamps(records),
                group_id=_map(str, records["group"]),
                group_name=_map(lambda key: self.names.known(key) or str(key), records["group"]),
                data_type=_map(enums.HCCL_DATA_TYPES, records["data_type"]),
                element_count=count,
                bytes=np.where(width > 0, count * width, NULL),
                algorithm=_map(self.names.text, records["algorithm"]),
                relay=records["flags"] & 1,
                retry=records["flags"] >> 1 & 1,
            )


class HcclTaskParser(StreamParser):
    kinds = ("additional.hccl_info",)
    writes = (ascend.hccl_task_records, common.primitives)

    def decode(self, out: Writer) -> None:
        for records in self.records(layouts.HCCL_TASK, out):
            keys = [records[field] for field in PRIMITIVE_FIELDS]
            out.write(
                ascend.hccl_task_records,
                **self.stamps(records),
                context_id=or_null(records["context"]),
                primitive_id=out.intern_each(common.primitives, keys, partial(describe_primitive, records, self.names)),
            )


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
        "bytes": record["size"] if record["size"] < _LARGEST_SIZE else 0,
        "data_type": enums.HCCL_DATA_TYPES(record["data_type"]),
        "link_type": enums.HCCL_LINKS(record["link"]),
        "transport_type": enums.HCCL_TRANSPORTS(record["transport"]),
        "rdma_type": enums.HCCL_RDMA_TYPES(record["rdma"]),
    }


def _map(function: Callable[[int], Any], values: Array) -> Array:
    groups = group_by(values)
    return np.array([function(value) for value in values[groups.first].tolist()], object)[groups.of_row]
