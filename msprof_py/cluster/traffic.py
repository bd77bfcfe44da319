"""A job's communication in compact columns, gathered rank by rank. Ranks are numbered by position here."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, encode, group_by, order_by, run_starts
from msprof_py.cluster.rank_data import RankData
from msprof_py.op_types import Pattern, plain_type


class GroupKey(NamedTuple):
    group_id: str | None
    stage: int | None = None
    """Ops that name no group are taken to span their pipeline stage or, if that is not stated, the job."""


@dataclass
class Lane:
    """One rank's collectives in one group."""

    rank: int
    lead_ns: int
    """From the start of its capture to the start of the first."""
    ops: Frame
    """position, type, size, end_ns, duration_ns, exposed_ns and period. 34 bytes an op, as there are many millions."""


@dataclass
class Group:
    lanes: list[Lane] = field(default_factory=list)
    size: int = 0
    """As the ops state it."""
    numbered: dict[int, int] = field(default_factory=dict)
    """The rank that has each number within the group."""
    hand_overs: dict[int, Frame] = field(default_factory=dict)
    """For each rank that sends or receives in the group, its exposed_ns in those by period and peer_rank."""
    pairwise: dict[int, Frame] = field(default_factory=dict)
    """For each such rank, those ops."""


class Traffic:
    def __init__(self) -> None:
        self.groups: dict[GroupKey, Group] = defaultdict(Group)
        self.stages: list[int | None] = []
        self.has_receives = False
        self._periods: list[Frame] = []
        self._period_count = 0
        self._types: dict[str, int] = {"": NULL}

    def add(self, data: RankData) -> None:
        rank, ops = len(self.stages), data.ops
        self.stages.append(data.strategy["stageid"] if data.strategy else None)
        self.has_receives |= bool((ops.pattern == Pattern.RECEIVE).any())
        ends = np.maximum.accumulate(data.steps.end_ns)
        following = np.minimum(np.searchsorted(ends, ops.start_time, "right"), len(ends) - 1)
        period = np.where(ops.step == NULL, following, ops.step)
        self._periods.append(_periods(data, ends, period, rank))
        types = group_by(encode(ops.op_type))
        codes = [self._types.setdefault(plain_type(name), len(self._types)) for name in ops.op_type[types.first]]
        ops = Frame(ops, period=period + self._period_count, type=np.array(codes, np.int64)[types.of_row])
        self._period_count += len(ends)
        group = encode(ops.group_id)
        order = order_by(group)
        for rows in np.split(order, np.flatnonzero(run_starts(group[order])))[1:]:
            self._add_group(rank, ops.take(rows), data.origin_ns)

    def _add_group(self, rank: int, ops: Frame, origin_ns: int) -> None:
        group_id = ops.group_id[0]
        group = self.groups[GroupKey(group_id, self.stages[rank] if group_id is None else None)]
        group.size = max(group.size, int(ops.group_size.max()))
        if ops.group_rank.max() != NULL:
            group.numbered[int(ops.group_rank.max())] = rank
        is_numbered = ops.sequence.min() != NULL and np.ptp(ops.sequence) < 2**31
        is_numbered = is_numbered and len(np.unique(ops.sequence)) == ops.length
        if is_numbered:
            ops = ops.take(np.argsort(ops.sequence))
        is_pairwise = ops.pattern >= Pattern.SEND
        if is_pairwise.any():
            pairwise = ops.take(is_pairwise)
            group.pairwise[rank] = pairwise.only("op_id", "pattern", "peer_rank", "index_id", "start_time", "end_time")
            sums = group_by(pairwise.period, pairwise.peer_rank)
            group.hand_overs[rank] = Frame(
                pairwise.only("period", "peer_rank").take(sums.first), exposed_ns=sums.sum(pairwise.exposed_ns)
            )
        # Sends and receives differ from rank to rank, so they take no place in the count.
        position = ((ops.sequence if is_numbered else np.arange(ops.length)) - np.cumsum(is_pairwise))[~is_pairwise]
        ops = ops.take(~is_pairwise)
        if ops.length:
            size = np.where(ops.bytes == NULL, ops.element_count, ops.bytes)
            columns = Frame(
                position=(position - position[0]).astype(np.int32),
                type=ops.type.astype(np.int16),
                size=np.where(ops.pattern == Pattern.EVEN, size, NULL).astype(np.int32),  # only compared, so may wrap
                end_ns=ops.end_time,
                duration_ns=ops.end_time - ops.start_time,
                exposed_ns=ops.exposed_ns.astype(np.float32),
                period=ops.period.astype(np.int32),
                op_id=ops.op_id,
            )
            group.lanes.append(Lane(rank, int(ops.start_time[0]) - origin_ns, columns))

    def member(self, key: GroupKey, number: int | None) -> int | None:
        """The rank that has this number within the group."""
        return None if number is None or key not in self.groups else self.groups[key].numbered.get(number)

    def take_periods(self) -> Frame:
        """A period is a step of a rank together with the gap before it. `step` is equal for all ranks' same step."""
        periods = Frame.concatenate(self._periods)
        return Frame(periods, step=group_by(periods.model_id, periods.index_id).of_row)


def _periods(data: RankData, ends: Ints, period_of_op: Ints, rank: int) -> Frame:
    steps = data.steps
    gap = np.maximum(steps.start_ns - np.append(steps.start_ns[:1], ends[:-1]), 0)
    if steps.length and data.origin_ns < data.run.start_ns[0]:  # the host began the step before any work ran
        gap[0] = steps.start_ns[0] - data.origin_ns
    between = data.ops.step == NULL
    communicating = np.bincount(period_of_op[between], data.ops.exposed_ns[between], steps.length).astype(np.int64)
    edges = np.zeros(steps.length, np.int64)
    edges[:1] += np.maximum(steps.start_ns[:1] - gap[:1] - data.run.start_ns, 0)
    edges[-1:] += np.maximum(data.run.end_ns - ends[-1:], 0)
    return Frame(
        steps.only("model_id", "index_id", "compute_ns"),
        rank=np.full(steps.length, rank),
        length_ns=steps.span_ns + gap,
        edges_ns=edges,
        idle_ns=steps.free_ns + np.maximum(gap - communicating, 0),
    )
