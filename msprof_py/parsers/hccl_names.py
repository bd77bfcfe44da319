"""What the names of HCCL's ops and groups tell."""

import re
from typing import NamedTuple

_OP_NAME = re.compile(r"(.*)_(\d{1,3})_(\d{1,18})_\d+")
_OLD_OP_NAME = re.compile(r"(.*)_(\d{1,3})_(\d{1,18})")
_GRAPH_OP_NAME = re.compile(r"(?:.*/)?([A-Za-z]+)-op\d+(?:_\d+)*")
_LONGEST_NAME = 1024


class OpName(NamedTuple):
    op_type: str | None = None
    group_digits: str | None = None
    """The last three digits of the group's id."""
    sequence: int | None = None


def split_op_name(name: str) -> OpName:
    """Reads `hcom_allReduce__097_4_1`, the `hcom_allReduce__097_4` of 2023, and MindSpore's `Default/AllReduce-op5`."""
    name = name[-_LONGEST_NAME:]
    if found := _OP_NAME.fullmatch(name) or _OLD_OP_NAME.fullmatch(name):
        node = _GRAPH_OP_NAME.fullmatch(found[1])
        return OpName(node[1] if node else found[1], found[2], int(found[3]))
    node = _GRAPH_OP_NAME.fullmatch(name)
    return OpName(node[1] if node else None)


def name_hash(name: str) -> int:
    """The key that CANN gives a text: two 32-bit polynomial hashes, side by side. A group's id is that of its name."""
    high = low = 0
    for byte in name.encode(errors="replace"):
        high, low = (high * 29 + byte) % 2**32, (low * 131 + byte) % 2**32
    return high << 32 | low
