"""The files of FRAMEWORK/. A tagged record is a u16 tag, a u32 length, a fixed part, then tagged text fields."""

from typing import NamedTuple

import numpy as np

OP_RANGE_TAG, OP_MARK_TAG, MEMORY_TAG, PYTHON_NAME_TAG = 1, 2, 3, 4
OLD_TAG = 1
"""Up to torch_npu 6.0.rc3, the tag of the records of every file."""

OP_RANGE = np.dtype(
    [(name, "<i8") for name in ("start", "end", "sequence_number", "pid", "tid", "end_tid", "forward_tid")]
)
USER_SCOPE = 7


class OpFields(NamedTuple):
    flag_bytes: int
    """Between the fixed part and the fields: the scope, if there are two, then whether the range is asynchronous."""
    name: int
    data_types: int
    shapes: int
    stack: int


OP_FIELDS = (OpFields(2, 2, 3, 4, 8), OpFields(2, 3, 4, 5, 8), OpFields(1, 3, 4, 5, 6))
"""Since October 2024, since September 2024, and before. The name is always the first field, which tells them apart."""

OP_MARK = np.dtype([(name, "<i8") for name in ("time", "category", "correlation", "tid", "pid")])
"""The category is 0 and 1 for the start and end of an enqueue, 2 and 3 for those of a dequeue."""

PYTHON_EVENT = np.dtype([*((name, "<i8") for name in ("time", "tid", "pid", "key")), ("tag", "u1")])
"""Not tagged. The tag is 0 and 1 for a Python call and return, 2 and 3 for those of a C function."""
PYTHON_NAME = np.dtype([("key", "<i8")])
MODULE_MARK = "######"
"""Stands between a module's class and its address."""

GC_PAUSE = np.dtype([(name, "<i8") for name in ("pid", "start", "end")])

NPU_DEVICE_TYPE = 20
ALLOCATED, FREED, BLOCK_FREED = 0, 1, 2
WORKSPACE = 1


def _memory(totals: tuple[str, ...], flags: tuple[str, ...]) -> np.dtype[np.void]:
    wide = [(name, "<i8") for name in ("address", "time", "size", "allocated", "reserved", *totals)]
    narrow = [(name, "i1") for name in ("device_type", "device", *flags)]
    return np.dtype([*wide, *narrow, ("tid", "<i8"), ("pid", "<i8")])


MEMORY = (
    _memory(("active", "stream"), ("component", "action", "is_external")),
    _memory(("active", "stream"), ("action", "is_external")),
    _memory(("active", "stream"), ("action",)),
    _memory((), ()),
)
"""Since June 2025, April 2024, January 2024, and before. Their lengths tell them apart."""
