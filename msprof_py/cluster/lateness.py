"""Who waited for whom. A collective ends on all its ranks at once, so the rank whose op is shortest arrived last."""

from itertools import pairwise

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, find, group_by, order_by, pick, rank_in_run, run_starts
from msprof_py.cluster import working
from msprof_py.cluster.columns import end_to_end
from msprof_py.cluster.stage import ROWS_AT_ONCE, JobStage, JobView
from msprof_py.store.schema import cluster
from msprof_py.store.writer import Writer


class Lateness(JobStage):
    reads = (
        *(working.members, working.groups, working.lanes, working.ops),
        *(working.op_matches, working.matched_lanes, working.spanning_groups),
    )
    writes = (working.last_arrivals, working.period_waits, working.unmatched_time, cluster.group_waits)

    def calculate(self, view: JobView, out: Writer) -> None:
        if not len(view.column(working.matched_lanes, "lane")):
            return
        lanes, matches = view.columns(working.lanes), view.column(working.op_matches, "match")
        forgiven = _forgive_late_starts(view, lanes)
        late_ns, last_op = _compare(view, matches, forgiven)
        shortest_ns = _timed(view, last_op, forgiven).duration_ns
        out.write(working.last_arrivals, op=last_op, transfer_ns=shortest_ns)

        rank_ids, group_ids = view.column(working.members, "rank_id"), view.column(working.groups, "group_id")
        is_spanning = np.isin(lanes.group, view.column(working.spanning_groups, "group"))
        for block, lane in view.op_blocks():
            is_matched = matches[block] != NULL
            unmatched = view.rows(working.ops, block.start + np.flatnonzero(~is_matched), "period", "exposed_ns")
            sums = group_by(unmatched.period)
            out.write(
                working.unmatched_time, period=unmatched.period[sums.first], exposed_ns=sums.sum(unmatched.exposed_ns)
            )
            rows, lane = block.start + np.flatnonzero(is_matched), lane[is_matched]
            ops = _timed(view, rows, forgiven, "period", "exposed_ns")
            transit_ns, is_last = shortest_ns[matches[rows]], last_op[matches[rows]] == rows
            # Forgiving a late start may shift the blame, but nobody waited longer than its op really lasted.
            real_ns = view.rows(working.ops, rows, "duration_ns").duration_ns
            wait_ns = np.maximum(np.minimum(ops.duration_ns, real_ns) - transit_ns, 0)
            ops.update(member=lanes.member[lane], wait_ns=wait_ns, late_ns=late_ns[rows])
            sums = group_by(lane)
            out.write(
                cluster.group_waits,
                rank_id=rank_ids[ops.member[sums.first]],
                group_id=group_ids[lanes.group[lane[sums.first]]],
                collectives=sums.sizes(),
                arrived_last=sums.sum(is_last.astype(np.int64)),
                wait_ns=sums.sum(ops.wait_ns),
                late_ns=sums.sum(ops.late_ns),
            )
            within = ~is_spanning[lane]
            ops.wait_ns[within], ops.late_ns[within] = _count_time_once(ops.take(within))
            sums = group_by(lane, ops.period)
            out.write(
                working.period_waits,
                group=lanes.group[lane[sums.first]],
                period=ops.period[sums.first],
                wait_ns=sums.sum(ops.wait_ns),
                stalled_ns=sums.sum(np.minimum(ops.wait_ns, ops.exposed_ns)),
                late_ns=sums.sum(ops.late_ns),
                came_last=sums.sum((is_last & (late_ns[rows] > 0)).astype(np.int64)),
                transit_ns=sums.sum(transit_ns),
            )


def _forgive_late_starts(view: JobView, lanes: Frame) -> Frame:
    """Ranks start profiling at different times, so lateness for a group's first collective counts only as far as the
    captures show it. Returns those ops, in order, and the time to take off each.
    """
    opening = view.columns(working.matched_lanes)
    opening = opening.take(opening.opening_op != NULL)
    groups, lead_ns = group_by(opening.group), lanes.lead_ns[opening.lane]
    duration = view.rows(working.ops, opening.opening_op, "duration_ns").duration_ns
    longest, shortest = groups.max(duration)[groups.of_row], groups.min(duration)[groups.of_row]
    late = np.minimum(longest - duration, lead_ns - groups.min(lead_ns)[groups.of_row])
    return Frame(op=opening.opening_op, time_ns=duration - (shortest + groups.max(late)[groups.of_row] - late))


def _timed(view: JobView, rows: Ints, forgiven: Frame, *names: str) -> Frame:
    ops = view.rows(working.ops, rows, "end_ns", "duration_ns", *names)
    taken_off = pick(forgiven.time_ns, find(forgiven.op, rows), 0)
    ops["start_ns"] = ops.pop("end_ns") - ops.duration_ns + np.maximum(taken_off, 0)
    ops.duration_ns[:] -= taken_off
    return ops


def _compare(view: JobView, matches: Ints, forgiven: Frame) -> tuple[Ints, Ints]:
    """How long each op kept a peer waiting, on average over its peers; and the shortest op of each collective."""
    sizes = np.bincount(matches + 1)[1:]
    late_ns, last_op = np.zeros(len(matches), np.int64), np.zeros(len(sizes), np.int64)
    edges = [*np.flatnonzero(run_starts(np.cumsum(sizes) // (2 * ROWS_AT_ONCE))), len(sizes)]
    for low, high in pairwise(edges):
        rows = np.flatnonzero((matches >= low) & (matches < high))
        duration = _timed(view, rows, forgiven).duration_ns
        order = order_by(matches[rows], then=duration)
        rows, duration = rows[order], duration[order]
        size, is_shortest = sizes[matches[rows]], run_starts(matches[rows])
        longer = size - 1 - rank_in_run(is_shortest)
        total = np.cumsum(duration)
        late_ns[rows] = (total[np.arange(len(rows)) + longer] - total - longer * duration) // (size - 1)
        last_op[low:high] = rows[is_shortest]
    return late_ns, last_op


def _count_time_once(ops: Frame) -> tuple[Ints, Ints]:
    """A rank may wait, or be awaited, in several groups at the same time. Only the first of those ops counts it."""
    start = ops.start_ns + end_to_end(ops.member, ops.start_ns - ops.late_ns, ops.start_ns + ops.wait_ns)[ops.member]
    return _not_yet_covered(start, start + ops.wait_ns), _not_yet_covered(start - ops.late_ns, start)


def _not_yet_covered(start: Ints, end: Ints) -> Ints:
    """How much of each interval lies outside those that start before it."""
    order = np.argsort(start, kind="stable")
    reach = np.empty_like(end)
    reach[order] = np.append(start[order[:1]], np.maximum.accumulate(end[order])[:-1])
    return np.maximum(end - np.maximum(start, reach), 0)
