"""What the choice of the steps and ranks to replay goes by."""

from collections.abc import Iterator

from msprof_py.arrays import group_by, order_by, run_starts
from msprof_py.results.model import Job, Rank
from msprof_py.vocabulary.ranks import RankList
from msprof_py.vocabulary.selection import Window


def rows_per_ns(rank: Rank) -> float:
    """How dense its records are. A task counts three times, as it does in the replay's work."""
    [row] = rank.query(
        """SELECT (SELECT 3 * total(count) FROM name_times WHERE device_id = :device)
                + (SELECT total(count) FROM span_times) AS rows,
                  (SELECT total(period_ns) FROM steps WHERE device_id = :device) AS ns"""
    )
    return float(row["rows"] / max(row["ns"], 1))


def working_time(rank: Rank) -> Window | None:
    """From its first kernel, copy or collective to its last. None if that is nearly the whole run, or no time."""
    if not rank.query("SELECT 1 FROM period_breakdown WHERE device_id = :device AND margin_ns > span_ns / 200"):
        return None
    [work] = rank.query(
        """SELECT min(start_ns) AS first, max(end_ns) AS last FROM (
               SELECT start_ns, end_ns FROM communication_ops WHERE device_id = :device AND device_id >= 0 UNION ALL
               SELECT t.start_ns, t.end_ns FROM task_records t JOIN operators o ON o.id = t.operator_id
               WHERE device_id = :device AND category IN ('compute', 'memory'))"""
    )
    return None if work["first"] == work["last"] else Window(work["first"], work["last"])


def slowest_ranks(job: Job) -> Iterator[int]:
    """The stragglers, the ranks that they hold up, and the rank that computes longest in each step."""
    yield from (rank.rank_id for rank in job.all_stragglers)
    for straggler in job.all_stragglers:
        if held_up := RankList.parse(straggler.held_up):
            yield from (rank for span in held_up.ranges for rank in span)
    steps = job.step_table
    order = order_by(group_by(steps.index_id).of_row, then=-steps.compute_ns)
    yield from steps.rank_id[order[run_starts(steps.index_id[order])]].tolist()
