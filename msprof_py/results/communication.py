"""What a rank's database and the job tables say about communication ops, beyond their times."""

from typing import Any, NamedTuple

from msprof_py.arrays import Frame, Ints
from msprof_py.results.model import Job, Rank

RETRANSMISSION_NS = 4 * 10**9
"""RoCE sends a lost packet again after a timeout, which HCCL sets to a little over four seconds."""
_MOST_STALLS = 20
_STALLED = """SELECT op_id, c.name, group_id, dst_rank, index_id, max(t.duration_ns) AS duration_ns
              FROM transfers t CROSS JOIN collectives c ON c.id = t.op_id
              WHERE transport = 'RDMA' AND t.duration_ns >= :least AND device_id = :device AND chosen_step(index_id)
              GROUP BY op_id"""


class Group(NamedTuple):
    name: str | None
    size: int
    spans_stages: bool
    is_compared: bool
    """True if the job is known to be whole, and the group's collectives were matched on all its ranks."""
    transfer_ns: int
    """The sum of its collectives over the whole run, each on the rank where it was shortest."""
    collectives: int


def groups(job: Job) -> dict[str | None, Group]:
    rows = job.query(
        """SELECT t.group_id, g.name, group_size, ifnull(stages, 0) > 1, min(ranks_compared) >= max(group_size, 2),
              sum(transfer_ns), sum(count)
           FROM collective_times t LEFT JOIN communication_groups g USING (job_id, group_id) LEFT JOIN (
              SELECT group_id, count(DISTINCT stage) AS stages FROM group_members JOIN ranks USING (job_id, rank_id)
              WHERE job_id = :job GROUP BY group_id) USING (group_id)
           WHERE job_id = :job GROUP BY t.group_id"""
    )
    values: list[list[Any]] = [list(row.values()) for row in rows]
    found = {group_id: Group(*rest) for group_id, *rest in values}
    if None in found and job.missing_ranks:  # ops with no group may span the ranks that are absent too
        found[None] = found[None]._replace(is_compared=False)
    return found


def group_member(job: Job, group_id: str | None, number: int) -> int | None:
    """The rank that has this number within the group, captured or not."""
    sql = "SELECT rank_id FROM group_members WHERE job_id = :job AND group_id = :group_id AND group_rank = :number"
    return next((int(row["rank_id"]) for row in job.query(sql, group_id=group_id, number=number)), None)


def op_facts(rank: Rank, op_ids: Ints) -> Frame:
    """The ops from the lowest to the highest of `op_ids`, by id. `has_tasks` is 1 if its waits were recorded."""
    return _frame(
        rank,
        """SELECT o.id, group_id, ifnull(retry, 0) AS retry, ifnull(wait_ns + transit_ns, 0) > 0 AS has_tasks
           FROM communication_ops o LEFT JOIN communication_times t ON t.id = o.id
           WHERE o.id BETWEEN :low AND :high ORDER BY o.id""",
        op_ids,
    )


def peer_waits(rank: Rank, op_ids: Ints) -> Frame:
    """For each of these HCCL ops and each peer that it waited for, by its number in the group, the longest wait."""
    return _frame(
        rank,
        """SELECT op_id, remote_rank AS peer, max(t.end_ns - t.start_ns) AS wait_ns
           FROM communication_tasks c CROSS JOIN primitives p ON p.id = c.primitive_id
           CROSS JOIN task_records t ON t.id = c.id
           WHERE op_id BETWEEN :low AND :high AND p.name = 'Notify_Wait' AND remote_rank >= 0
              AND remote_rank IS NOT local_rank GROUP BY op_id, remote_rank""",
        op_ids,
    )


def first_ops(rank: Rank) -> list[int]:
    """The first op of each group in the capture."""
    sql = "SELECT id, min(start_ns) FROM communication_ops WHERE device_id = :device GROUP BY group_id"
    return [row["id"] for row in rank.query(sql)]


def transfers(rank: Rank, op_ids: Ints) -> Frame:
    """The data that these ops moved to other devices."""
    return _frame(
        rank,
        """SELECT op_id, transport, bytes, duration_ns, t.start_ns FROM transfers CROSS JOIN task_records t
           ON t.id = first_task WHERE op_id BETWEEN :low AND :high AND transport != 'LOCAL' AND duration_ns > 0""",
        op_ids,
    )


def stalled_transfers(job: Job) -> list[dict[str, Any]]:
    """RDMA transfers of the chosen steps that took as long as a retransmission, longest first.

    One whose op was short on another rank only waited for that rank, and is left out.
    """
    sql = """SELECT DISTINCT src_rank FROM links WHERE job_id = :job AND transport = 'RDMA' AND duration_ns >= :least
             AND chosen_rank(src_rank)"""
    suspects, ranks = [row["src_rank"] for row in job.query(sql, least=RETRANSMISSION_NS)], _readable(job)
    found = [
        {"rank": rank_id, **row}
        for rank_id in suspects
        for row in (ranks[rank_id].query(_STALLED, least=RETRANSMISSION_NS) if rank_id in ranks else ())
    ]
    found = sorted(found, key=lambda row: -row["duration_ns"])[:_MOST_STALLS]
    return [row for row in found if _is_long_everywhere(job, ranks, row["rank"], row["op_id"])]


def _readable(job: Job) -> dict[int, Rank]:
    return {rank.rank_id: rank for rank in job.all_ranks if rank.database.is_file()}


def _is_long_everywhere(job: Job, ranks: dict[int, Rank], rank_id: int, op_id: int) -> bool:
    members = job.query(
        """SELECT rank_id, op_id FROM matches WHERE job_id = :job AND match_id =
              (SELECT match_id FROM matches WHERE job_id = :job AND rank_id = :rank AND op_id = :op)""",
        rank=rank_id,
        op=op_id,
    )
    sql = "SELECT 1 FROM communication_ops WHERE id = :op AND end_ns - start_ns < :least"
    short = (
        ranks[member["rank_id"]].query(sql, op=member["op_id"], least=RETRANSMISSION_NS)
        for member in members
        if member["rank_id"] in ranks
    )
    return not any(short)


def _frame(rank: Rank, sql: str, op_ids: Ints) -> Frame:
    limits = {"low": int(op_ids.min(initial=2**62)), "high": int(op_ids.max(initial=0))}
    return rank.frame(sql, ("group_id", "transport"), **limits)
