"""The figures that only a look across the ranks gives. They come from the job tables alone."""

from collections import Counter, defaultdict

import msgspec

from msprof_py.cluster.stragglers import Straggler, find_stragglers
from msprof_py.results.model import Job
from msprof_py.shown import Rows


class SlowHost(msgspec.Struct):
    """`delay_ns` is that of its worst straggler."""

    hostname: str | None
    stragglers: list[int]
    ranks: int
    delay_ns: int


class OperatorSpread(msgspec.Struct):
    """One operator's total time on a rank, over the ranks that run it."""

    name: str
    task_type: str
    ranks: int
    min_ns: int
    mean_ns: int
    max_ns: int
    slowest_rank: int


class SlowLink(msgspec.Struct):
    """Over the whole run, whichever steps were chosen."""

    src_rank: int
    dst_rank: int | None
    group_id: str | None
    transport: str
    bytes: int
    bandwidth_gbps: float
    typical_gbps: float


class Hang(msgspec.Struct):
    """Where a rank stood, in a job in which some communication did not finish."""

    rank_id: int
    last_finished: str | None
    first_unfinished: str | None


def stragglers(job: Job) -> Rows[Straggler]:
    """Worst first."""
    wanted, found = job.selection.ranks, find_stragglers(job.view, job.job_id, job.step_range)
    return Rows(rank for rank in found if wanted is None or rank.rank_id in wanted)


def slow_hosts(job: Job, slow_ranks: list[Straggler]) -> Rows[SlowHost]:
    sizes, by_host = Counter(rank.hostname for rank in job.ranks), defaultdict(list)
    for straggler in slow_ranks:
        by_host[straggler.hostname].append(straggler)
    return Rows(
        SlowHost(host, sorted(straggler.rank_id for straggler in found), sizes[host], found[0].delay_ns)
        for host, found in by_host.items()
    )


def operator_spread(job: Job, top: int = -1) -> Rows[OperatorSpread]:
    return job.select(
        OperatorSpread,
        f"""SELECT name, task_type, count(*) AS ranks, min(total_ns) AS min_ns, sum(total_ns) / count(*) AS mean_ns,
               max(total_ns) AS max_ns, slowest_rank
            FROM (SELECT job_id, operator_id, sum(total_ns) AS total_ns, first_value(rank_id)
                     OVER (PARTITION BY operator_id ORDER BY sum(total_ns) DESC, rank_id) AS slowest_rank
                  FROM {"step_operators" if job.step_range else "rank_operators"}
                  WHERE job_id = :job AND chosen_step(index_id) AND chosen_rank(rank_id) GROUP BY operator_id, rank_id)
            JOIN operators USING (job_id, operator_id)
            GROUP BY operator_id ORDER BY sum(total_ns) DESC, 1 LIMIT :top""",
        top=top,
    )


def slow_links(job: Job) -> Rows[SlowLink]:
    return job.select(
        SlowLink,
        f"""SELECT {", ".join(SlowLink.__struct_fields__)} FROM links WHERE job_id = :job AND slow
            AND chosen_rank(src_rank) ORDER BY bandwidth_gbps / typical_gbps, src_rank""",
    )


def hangs(job: Job) -> Rows[Hang]:
    names = ", ".join(Hang.__struct_fields__)
    return job.select(Hang, f"SELECT {names} FROM hangs WHERE job_id = :job AND chosen_rank(rank_id) ORDER BY 1")
