"""All that a rank's database says of one task, host span or communication op."""

from typing import Any

import msgspec

from msprof_py.results.model import Job, Rank
from msprof_py.vocabulary.op_types import family_of

Record = dict[str, Any]
_DEEPEST_STACK = 200


class Member(msgspec.Struct):
    """One rank's part in a collective."""

    rank_id: int
    hostname: str | None
    duration_ns: int


class Stall(msgspec.Struct):
    group_rank: int
    ns: int


def task(rank: Rank, task_id: int) -> Record:
    """Its row of `tasks`."""
    return dict(rank.query("SELECT * FROM tasks WHERE id = :id", id=task_id)[0])


def kernel(rank: Rank, task_id: int) -> Record | None:
    """Its row of `kernels`, with that of `operator_efficiency` for its operator and shape. It reads whole tables."""
    for row in rank.query("SELECT * FROM kernels WHERE id = :id", id=task_id):
        rates = rank.query(
            """SELECT count AS calls, tflops, peak_share, bandwidth_gbps, bound FROM operator_efficiency
               WHERE device_id = :device_id AND name IN (:op_type, :operator, :name) AND input_shapes IS :input_shapes
                   AND output_shapes IS :output_shapes ORDER BY total_ns DESC LIMIT 1""",
            **{
                name: row[name]
                for name in ("device_id", "op_type", "operator", "name", "input_shapes", "output_shapes")
            },
        )
        return {**row, **(rates[0] if rates else {})}
    return None


def op(rank: Rank, op_id: int) -> Record:
    """Its row of `communication_ops`."""
    return dict(rank.query("SELECT * FROM communication_ops WHERE id = :id", id=op_id)[0])


def stack(rank: Rank, span_id: int | None) -> list[Record]:
    """Rows of `spans`, from this one outwards. Across a task queue, it goes on with the call that queued the work."""
    found: list[Record] = []
    while span_id is not None and len(found) < _DEEPEST_STACK:
        if not (rows := rank.query("SELECT * FROM spans WHERE id = :id", id=span_id)):
            break
        found.append(dict(rows[0]))
        span_id = rows[0]["parent_id"] if rows[0]["cause_id"] is None else rows[0]["cause_id"]
    return found


def members(job: Job, rank: Rank, op_id: int) -> list[Member]:
    """The ranks that were captured in the same collective, the shortest op first. That rank came last."""
    ranks = {each.rank_id: each for each in job.all_ranks if each.database.is_file()}
    rows = job.query(
        """SELECT rank_id, op_id FROM matches WHERE job_id = :job
           AND match_id = (SELECT match_id FROM matches WHERE job_id = :job AND rank_id = :rank AND op_id = :op)""",
        rank=rank.rank_id,
        op=op_id,
    )
    found = [
        Member(peer.rank_id, peer.hostname, own["end_ns"] - own["start_ns"])
        for row in rows
        if (peer := ranks.get(row["rank_id"]))
        for own in [op(peer, row["op_id"])]
    ]
    return sorted(found, key=lambda member: member.duration_ns)


def group_size(job: Job, rank: Rank, op_id: int) -> int:
    """How many members it has at least. Where nothing says so, any rank of the job may be one."""
    own = op(rank, op_id)
    if family_of(own["op_type"]) == "send and receive":
        return 2
    sql = "SELECT size FROM communication_groups WHERE job_id = :job AND group_id = :group"
    sizes = [own["group_size"] or 0, *(row["size"] for row in job.query(sql, group=own["group_id"]))]
    return int(max(sizes) or job.world_size or 0)


def longest_stall(rank: Rank, op_id: int) -> Stall | None:
    """The longest wait of an HCCL op for another member's signal."""
    stalls = rank.select(
        Stall,
        """SELECT p.remote_rank AS group_rank, t.end_ns - t.start_ns AS ns
           FROM communication_tasks c JOIN task_records t USING (id) JOIN primitives p ON p.id = c.primitive_id
           WHERE c.op_id = :op AND p.name = 'Notify_Wait' AND p.remote_rank != p.local_rank
               AND p.remote_rank < ifnull(p.group_size, 65536) ORDER BY ns DESC LIMIT 1""",
        op=op_id,
    )
    return stalls[0] if stalls else None
