"""Matching a group's collectives across its ranks. The rank whose op is shortest arrived last."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints
from msprof_py.cluster.alignment import align, disagree
from msprof_py.cluster.traffic import Group, GroupKey, Lane
from msprof_py.store.writer import Writer

_CELLS_AT_ONCE = 2**17
_MOST_MISMATCHES = 0.25


@dataclass
class Matched:
    """A group whose lanes now hold column (the collective), period, start_ns, exposed_ns, wait_ns and cost_ns.

    An op's cost is how long it kept the other members waiting, summed over them.
    """

    key: GroupKey
    lanes: list[Lane]
    present: Ints
    """How many ranks have each collective."""
    shortest_ns: Ints
    last_lane: Ints

    @property
    def ranks(self) -> list[int]:
        return [lane.rank for lane in self.lanes]

    def late_ns(self, lane: Lane) -> Ints:
        return (lane.ops.cost_ns / (self.present[lane.ops.column] - 1)).astype(np.int64)


def match_group(key: GroupKey, group: Group, out: Writer) -> Matched | None:
    name, lanes = "no group" if key.group_id is None else f"group {key.group_id}", group.lanes
    if 0 < group.size < len(lanes):
        message = f"{len(lanes)} ranks claim a group of {group.size}, so their collectives cannot be matched."
        out.warn("ambiguous_group", name, sum(lane.ops.length for lane in lanes), message)
        return None
    if len(lanes) < 2:
        return None
    if key.group_id is None:
        message = "These collectives name no group, so they were matched across ranks by their order."
        out.inform("matched_by_order", name, max(lane.ops.length for lane in lanes), message)
    reference = max(lanes, key=lambda lane: lane.ops.length).ops
    reference = Frame({name: column.copy() for name, column in reference.items()})
    present = np.zeros(reference.length, np.int64)
    for lane in lanes:
        rows = align(lane.ops, reference)
        differs = disagree(lane.ops, reference, rows)
        if np.count_nonzero(differs) > max(_MOST_MISMATCHES * np.count_nonzero(rows != NULL), 2):
            differs[:] = True  # the order is in doubt, so those that agree may do so by chance
        message = "These ops are left out: their types or sizes do not follow those of the group's other ranks."
        out.warn("collective_mismatch", name, np.count_nonzero(differs), message)
        message = "These captures begin at another op of the group than its longest capture, and were lined up with it."
        out.inform("capture_shifted", name, rows[0] != 0 and (rows != NULL).any(), message)
        rows[differs] = NULL
        present[rows[rows != NULL]] += 1
        # Columns are overwritten rather than replaced, as they are most of the run's memory.
        lane.ops.position[:] = rows
        lane.ops.end_ns[:] -= lane.ops.duration_ns
        kept = lane.ops.only("period", "exposed_ns", "duration_ns", "op_id")
        lane.ops = Frame(kept, start_ns=lane.ops.end_ns, column=lane.ops.position)
    for lane in lanes:
        shared = (lane.ops.column != NULL) & (present[lane.ops.column] > 1)
        message = "These ops have no counterpart in another rank's capture, so they say nothing of who was late."
        out.inform("unmatched_collective", name, np.count_nonzero(~shared), message)
        lane.ops = lane.ops if shared.all() else lane.ops.take(shared)
    lanes = [lane for lane in lanes if lane.ops.length]
    if not lanes:
        return None
    _forgive_late_starts([lane for lane in lanes if lane.ops.column[0] == 0])
    shortest, last_lane = _compare(lanes, len(present))
    for lane in lanes:
        lane.ops["wait_ns"] = lane.ops.pop("duration_ns")
        lane.ops.wait_ns[:] -= shortest[lane.ops.column]
    return Matched(key, lanes, present, shortest, last_lane)


def count_time_once(groups: Sequence[Matched]) -> None:
    """A rank may wait, or be awaited, in several groups at the same time. Only the first of those ops counts it."""
    by_rank = defaultdict(list)
    for group in groups:
        for lane in group.lanes:
            by_rank[lane.rank].append((group, lane))
    for own in by_rank.values():
        start = np.concatenate([lane.ops.pop("start_ns") for _, lane in own])
        wait = np.concatenate([lane.ops.wait_ns for _, lane in own])
        late = np.concatenate([group.late_ns(lane) for group, lane in own])
        wait, kept = _not_yet_covered(start, start + wait), (_not_yet_covered(start - late, start) + 1) / (late + 1)
        low = 0
        for _, lane in own:
            rows, low = slice(low, low + lane.ops.length), low + lane.ops.length
            lane.ops.wait_ns[:] = wait[rows]
            lane.ops.cost_ns[:] *= kept[rows]


def _not_yet_covered(start: Ints, end: Ints) -> Ints:
    """How much of each interval lies outside those that start before it."""
    order = np.argsort(start, kind="stable")
    reach = np.empty_like(end)
    reach[order] = np.append(start.min(), np.maximum.accumulate(end[order])[:-1])
    return np.maximum(end - np.maximum(start, reach), 0)


def _forgive_late_starts(lanes: list[Lane]) -> None:
    """Ranks start profiling at different times. Lateness for the first collective counts only if it was captured."""
    longest = max((lane.ops.duration_ns[0] for lane in lanes), default=0)
    shortest = min((lane.ops.duration_ns[0] for lane in lanes), default=0)
    soonest = min((lane.lead_ns for lane in lanes), default=0)
    lateness = [min(longest - lane.ops.duration_ns[0], lane.lead_ns - soonest) for lane in lanes]
    latest = max(lateness, default=0)
    for lane, late in zip(lanes, lateness, strict=True):
        forgiven = lane.ops.duration_ns[0] - (shortest + latest - late)
        lane.ops.duration_ns[0] -= forgiven
        lane.ops.start_ns[0] += max(forgiven, 0)


def _compare(lanes: list[Lane], count: int) -> tuple[Ints, Ints]:
    """Give each op its cost. Return each collective's shortest duration, and the lane that has it."""
    shortest, last_lane = np.zeros(count, np.int64), np.zeros(count, np.int64)
    for lane in lanes:
        lane.ops["cost_ns"] = np.zeros(lane.ops.length, np.float32)
    width = max(_CELLS_AT_ONCE // len(lanes), 1)
    for low in range(0, count, width):
        block = slice(low, min(low + width, count))
        pieces = [slice(*np.searchsorted(lane.ops.column, [block.start, block.stop])) for lane in lanes]
        durations = np.full((block.stop - low, len(lanes)), NULL)
        for index, (lane, piece) in enumerate(zip(lanes, pieces, strict=True)):
            durations[lane.ops.column[piece] - low, index] = lane.ops.duration_ns[piece]
        order = np.argsort(durations, axis=1, kind="stable")
        rising = np.take_along_axis(durations, order, axis=1)
        from_here_on = np.cumsum(rising[:, ::-1], axis=1)[:, ::-1]
        costs = np.empty_like(durations)
        np.put_along_axis(costs, order, from_here_on - rising * np.arange(len(lanes), 0, -1), axis=1)
        for index, (lane, piece) in enumerate(zip(lanes, pieces, strict=True)):
            lane.ops.cost_ns[piece] = costs[lane.ops.column[piece] - low, index]
        first = np.arange(len(rising)), np.argmax(rising != NULL, axis=1)
        shortest[block], last_lane[block] = rising[first], order[first]
    return shortest, last_lane
