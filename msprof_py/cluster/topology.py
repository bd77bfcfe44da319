"""How a job's ranks hang together, as its communication shows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints
from msprof_py.cluster.matching import Matched
from msprof_py.cluster.traffic import Traffic

_LARGEST_PIPELINE = 128


class Topology(NamedTuple):
    peer_set: Ints
    """For each rank, the lowest of the ranks that do the same work: those that collectives within a stage join."""
    within_stage: list[Matched]
    across_stages: list[Matched]
    """Waiting in these, as for a gradient norm over the whole model, is the pipeline draining."""


def find_topology(traffic: Traffic, groups: Sequence[Matched]) -> Topology:
    count = len(traffic.stages)
    pipeline = _components(count, ([rank, peer] for rank, peer, _ in hand_overs(traffic)))

    def spans_stages(group: Matched) -> bool:
        stated = {traffic.stages[rank] for rank in group.ranks} - {None}
        return len(stated) > 1 or len(set(pipeline[group.ranks])) < len(group.ranks)

    spanning = [spans_stages(group) for group in groups]
    has_own = {rank for group, spans in zip(groups, spanning, strict=True) if not spans for rank in group.ranks}
    within: list[Matched] = []
    across: list[Matched] = []
    for group, spans in zip(groups, spanning, strict=True):
        # Where ranks have no other group, sends may as well be a ring or a halo, and this group is all the evidence.
        (across if spans and has_own.issuperset(group.ranks) else within).append(group)
    return Topology(_components(count, (group.ranks for group in within)), within, across)


def hand_overs(traffic: Traffic) -> Iterator[tuple[int, int, Frame]]:
    """Each rank, a peer that it may have waited for in sends and receives, and that waiting by period."""
    for key, group in traffic.groups.items():
        is_one_pipeline = key.group_id is not None and (
            len(group.hand_overs) == 2 or len(group.hand_overs) < min(len(traffic.stages), _LARGEST_PIPELINE)
        )
        for rank, waits in group.hand_overs.items():
            for number in np.unique(waits.peer_rank).tolist():
                peer = traffic.member(key, number)
                guesses = [other for other in group.hand_overs if other != rank] if is_one_pipeline else []
                peers = [peer] if peer is not None else guesses if number == NULL or not group.numbered else []
                chosen = waits.take(waits.peer_rank == number)
                yield from ((rank, other, chosen) for other in peers)


def _components(count: int, joined: Iterable[Sequence[int]]) -> Ints:
    label = np.arange(count)
    for members in joined:
        labels = np.unique(label[list(members)])
        if len(labels) > 1:
            label[np.isin(label, labels)] = labels[0]
    return label
