"""Pairing each send with its receive, and the pipeline stages that follow from the pairs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from msprof_py.arrays import NULL, Frame, match, occurrence
from msprof_py.cluster.traffic import Traffic
from msprof_py.op_types import Pattern

Pairs = tuple[tuple[int, Frame], tuple[int, Frame]]


def pair_hand_overs(traffic: Traffic) -> Iterator[Pairs]:
    for key, group in traffic.groups.items():
        toward: dict[tuple[int, int], Frame] = {}
        is_couple = key.group_id is not None and len(group.pairwise) == 2 and group.size <= 2
        for rank, ops in group.pairwise.items():
            if is_couple:
                toward[rank, sum(group.pairwise) - rank] = ops
            for number in () if is_couple else np.unique(ops.peer_rank).tolist():
                if (peer := traffic.member(key, number)) is not None:
                    toward[rank, peer] = ops.take(ops.peer_rank == number)
        for (rank, peer), ours in toward.items():
            if (theirs := toward.get((peer, rank))) is None:
                continue
            sends, receives = ours.take(ours.pattern == Pattern.SEND), theirs.take(theirs.pattern == Pattern.RECEIVE)
            if sends.length and receives.length:
                keys = [[ops.index_id, occurrence([ops.index_id], ops.start_time)] for ops in (receives, sends)]
                rows = np.arange(sends.length) if sends.length == receives.length else match(*keys)
                yield (rank, sends.take(rows != NULL)), (peer, receives.take(rows[rows != NULL]))


def find_stages(stated: Sequence[int | None], pairs: Sequence[Pairs]) -> list[int | None]:
    first: dict[int, tuple[int, int | None]] = defaultdict(lambda: (2**63, None))
    for (sender, sends), (receiver, receives) in pairs:
        if sends.length:
            first[sender] = min(first[sender], (sends.start_time[0], None), key=lambda item: item[0])
            first[receiver] = min(first[receiver], (receives.end_time[0], sender), key=lambda item: item[0])
    stages = list(stated)
    for rank in first:
        at, depth = rank, 0
        while (source := first[at][1]) is not None and depth <= len(first):
            at, depth = source, depth + 1
        if stages[rank] is None and source is None:
            stages[rank] = depth
    return stages
