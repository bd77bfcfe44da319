"""Where each job's time went, and which rank is slow."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import msgspec

from msprof_py.analysis.breakdown import FIGURES, Breakdown
from msprof_py.analysis.cluster_advice import Advice, advise
from msprof_py.analysis.project_summary import check_steps_exist, select
from msprof_py.cluster.stragglers import Straggler, find_stragglers
from msprof_py.scheduling.record import Note
from msprof_py.selection import StepRange, condition
from msprof_py.store.view_model import DatabaseView


class RankTime(Breakdown):
    """The whole run of one rank, or the sum of the chosen steps. `wait_ns` is None if no collective was matched."""

    rank_id: int
    hostname: str | None
    bubble_ns: int
    wait_ns: int | None
    delay_ns: int | None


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
    rank_id: int
    last_finished: str | None
    first_unfinished: str | None


class LeftOut(msgspec.Struct):
    """A project that is in no figure."""

    rank_id: int | None
    project: str
    status: str
    message: str | None


class JobSummary(msgspec.Struct):
    job_id: int
    name: str
    rank_count: int
    world_size: int | None
    missing_ranks: str | None
    parallel_mode: str
    mode_stated: bool
    collectives: int
    ranks_with_warnings: list[int]
    ranks: list[RankTime]
    stragglers: list[Straggler]
    hosts: list[SlowHost]
    operators: list[OperatorSpread]
    slow_links: list[SlowLink]
    hangs: list[Hang]
    advice: list[Advice]
    left_out: list[LeftOut]


class ClusterSummary(msgspec.Struct, tag_field="kind", tag="cluster"):
    database: str
    steps: str | None
    top: int
    jobs: list[JobSummary]
    diagnostics: list[Note]


def summarise_cluster(view: DatabaseView, database: Path, steps: StepRange | None, top: int) -> ClusterSummary:
    """`operators` holds the `top` largest, or all if `top` is negative. The other lists are whole."""
    check_steps_exist(view, database, steps)
    jobs = view.query(
        "SELECT job_id, name, rank_count, world_size, missing_ranks, parallel_mode, mode_stated, collectives"
        " FROM jobs ORDER BY job_id"
    )
    return ClusterSummary(
        database=str(database),
        steps=None if steps is None else str(steps),
        top=top,
        jobs=[_summarise_job(view, dict(job), steps, top) for job in jobs],
        diagnostics=select(view, Note, "SELECT * FROM diagnostics ORDER BY job_id, severity DESC, code, source"),
    )


def _summarise_job(view: DatabaseView, job: dict[str, Any], steps: StepRange | None, top: int) -> JobSummary:
    job_id = job["job_id"]

    def rows(row_type: Any, table: str, where: str, order: str) -> Any:
        names = ", ".join(row_type.__struct_fields__)
        return select(
            view, row_type, f"SELECT {names} FROM {table} WHERE job_id = {job_id:d} AND {where} ORDER BY {order}"
        )

    ranks, stragglers = rank_times(view, job_id, steps), find_stragglers(view, job_id, steps)
    warned = view.query("SELECT rank_id FROM ranks WHERE job_id = :job AND warnings ORDER BY 1", job=job_id)
    return JobSummary(
        **{**job, "mode_stated": bool(job["mode_stated"])},
        ranks_with_warnings=[row["rank_id"] for row in warned],
        ranks=ranks,
        stragglers=stragglers,
        hosts=_slow_hosts(stragglers, ranks),
        operators=operator_spread(view, job_id, steps, top),
        slow_links=rows(SlowLink, "links", "slow", "bandwidth_gbps / typical_gbps, src_rank"),
        hangs=rows(Hang, "hangs", "1", "rank_id"),
        advice=advise(view, job_id, job["parallel_mode"], steps),
        left_out=rows(LeftOut, "ranks", "status != 'ok'", "rowid"),
    )


def rank_times(view: DatabaseView, job_id: int, steps: StepRange | None) -> list[RankTime]:
    names = [*FIGURES, "bubble_ns"]
    chosen = f"WHERE job_id = :job AND {condition(steps)} GROUP BY rank_id"
    return select(
        view,
        RankTime,
        f"""SELECT rank_id, hostname, steps, mean_step_ns, wait_ns, delay_ns,
               {", ".join(f"{'s' if steps else 'b'}.{name}" for name in names)}
            FROM (SELECT rank_id, count(*) AS steps, sum(span_ns) / count(*) AS mean_step_ns,
                     {", ".join(f"sum({name}) AS {name}" for name in names)} FROM step_breakdown {chosen}) s
            JOIN rank_breakdown b USING (rank_id) JOIN ranks r USING (job_id, rank_id)
            LEFT JOIN (SELECT rank_id, sum(wait_ns) AS wait_ns, sum(delay_ns) AS delay_ns FROM step_delays {chosen})
               USING (rank_id)
            WHERE job_id = :job AND status = 'ok' ORDER BY rank_id""",
        job=job_id,
    )


def operator_spread(view: DatabaseView, job_id: int, steps: StepRange | None, top: int) -> list[OperatorSpread]:
    return select(
        view,
        OperatorSpread,
        f"""SELECT name, task_type, count(*) AS ranks, min(total_ns) AS min_ns, sum(total_ns) / count(*) AS mean_ns,
               max(total_ns) AS max_ns, slowest_rank
            FROM (SELECT job_id, operator_id, sum(total_ns) AS total_ns, first_value(rank_id)
                     OVER (PARTITION BY operator_id ORDER BY sum(total_ns) DESC, rank_id) AS slowest_rank
                  FROM {"step_operators" if steps else "rank_operators"}
                  WHERE job_id = :job AND {condition(steps)} GROUP BY operator_id, rank_id)
            JOIN operators USING (job_id, operator_id)
            GROUP BY operator_id ORDER BY sum(total_ns) DESC, 1 LIMIT :top""",
        job=job_id,
        top=top,
    )


def _slow_hosts(stragglers: list[Straggler], ranks: list[RankTime]) -> list[SlowHost]:
    sizes, by_host = Counter(rank.hostname for rank in ranks), defaultdict(list)
    for straggler in stragglers:
        by_host[straggler.hostname].append(straggler)
    return [
        SlowHost(host, sorted(straggler.rank_id for straggler in found), sizes[host], found[0].delay_ns)
        for host, found in by_host.items()
    ]
