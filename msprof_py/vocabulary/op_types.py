"""What a communication op does, whichever way its source spells the type."""

import re
from enum import IntEnum
from functools import lru_cache

ASCEND_PRODUCER = r"Ascend|CANN|torch_npu|msprof\b(?!-py)"
"""In the `producer` of a capture whose collectives are HCCL's."""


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


def direction_of(op_type: str | None) -> int:
    """`Pattern.SEND` or `Pattern.RECEIVE` for an op that does only that, else -1."""
    pattern = pattern_of(op_type)
    is_one_way = pattern == Pattern.SEND or (pattern == Pattern.RECEIVE and "send" not in plain_type(op_type))
    return pattern if is_one_way else -1


_FAMILIES = {
    "allreduce": "all-reduce",
    "allgather": "all-gather",
    "reducescatter": "reduce-scatter",
    "alltoall": "all-to-all",
    "all2all": "all-to-all",
    "dispatch": "all-to-all",
    "combine": "all-to-all",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
    "send": "send and receive",
    "recv": "send and receive",
    "receive": "send and receive",
}


def family_of(op_type: str | None) -> str | None:
    """The usual name of the type, such as `all-gather` for `_allgather_base`."""
    letters = plain_type(op_type)
    return next((family for part, family in _FAMILIES.items() if part in letters), None)


def whole_size_factor(op_type: str | None, ranks: int, *, is_hccl: bool) -> int | None:
    """What turns an op's recorded size into that of the whole array, which is what nccl-tests divides by the time.

    PyTorch records the larger of input and output. HCCL records one rank's share of a gather or scatter, and its
    count for an all-to-all is not documented.
    """
    if not is_hccl and not (op_type or "").lower().startswith("hcom"):
        return 1
    family = family_of(op_type)
    return None if family == "all-to-all" else ranks if family in ("all-gather", "reduce-scatter", "scatter") else 1


def bus_factor(op_type: str | None, ranks: int) -> float | None:
    """Bus bandwidth over algorithm bandwidth. It makes groups of any size comparable with the speed of the links."""
    family, share = family_of(op_type), (ranks - 1) / max(ranks, 1)
    if ranks < 2 or family in (None, "barrier"):
        return None
    return (
        2 * share if family == "all-reduce" else 1.0 if family in ("broadcast", "reduce", "send and receive") else share
    )
