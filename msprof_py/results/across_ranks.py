"""The figures that only a look across the ranks gives. They come from the job tables alone."""

from collections import Counter, defaultdict

import msgspec
import numpy as np

from msprof_py.arrays import Frame, match
from msprof_py.cluster.stragglers import THRESHOLD, Straggler
from msprof_py.results.model import Job
from msprof_py.store.schema import cluster
from msprof_py.vocabulary.rows import Rows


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
    """Worst first. Choosing ranks does not hide those for which they wait."""
    wanted, steps = job.selection.ranks, job.step_table
    if wanted is None or not job.all_stragglers:
        return Rows(job.all_stragglers)
    do_wait = (np.maximum(steps.wait_ns, 0) + steps.bubble_ns).sum() >= THRESHOLD * steps.period_ns.sum()
    return Rows(rank for rank in job.all_stragglers if do_wait or rank.rank_id in wanted)


def slow_hosts(job: Job, slow_ranks: list[Straggler]) -> Rows[SlowHost]:
    sizes, by_host = Counter(rank.hostname for rank in job.all_ranks), defaultdict(list)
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


def compute_times(job: Job) -> Frame:
    """`compute_ns` of each chosen rank in each chosen step that is sound, with the rank's `peer_set` and `stage`."""
    steps = job.step_table.take(~job.step_table.is_damaged)
    ranks = job.columns(cluster.ranks, "rank_id", "peer_set", "stage", where="status = 'ok'")
    return Frame(
        ranks.take(match([ranks.rank_id], [steps.rank_id])), **steps.only("model_id", "index_id", "compute_ns")
    )


def kernel_counts(job: Job) -> dict[int, int]:
    """How many kernels each rank ran in the whole run."""
    rows = job.query("SELECT rank_id, sum(count) AS count FROM rank_operators WHERE job_id = :job GROUP BY rank_id")
    return {row["rank_id"]: row["count"] for row in rows}
