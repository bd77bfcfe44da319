"""What a communication op does, whichever way its source spells the type."""

import re
from enum import IntEnum
from functools import lru_cache


class Pattern(IntEnum):
    EVEN = 0
    """A collective whose size is the same on every rank."""
    UNEVEN = 1
    """A collective whose size may differ from rank to rank."""
    SEND = 2
    RECEIVE = 3
    EXCHANGE = 4
    """Sends and receives in one kernel. NCCL runs both pipeline hand-overs and all-to-alls that way."""


@lru_cache(maxsize=4096)
def plain_type(op_type: str | None) -> str:
    """`hcom_allReduce_`, `AllReduce` and `all_reduce` are all `allreduce`."""
    return re.sub(r"^hcom|^n/a$|[\W_]", "", (op_type or "").lower())


def pattern_of(op_type: str | None) -> Pattern:
    letters = plain_type(op_type)
    sends, receives = "send" in letters, "recv" in letters or "receive" in letters
    if sends and receives:
        return Pattern.RECEIVE if "batch" in letters else Pattern.EXCHANGE
    if sends or receives:
        return Pattern.SEND if sends else Pattern.RECEIVE
    is_even = re.search(r"(allreduce|allgather|reducescatter)(?!v)|broadcast", letters)
    return Pattern.EVEN if is_even else Pattern.UNEVEN
