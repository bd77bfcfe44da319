"""The figures that only a look across the ranks gives. They come from the job tables alone."""

from collections import Counter, defaultdict

import msgspec

from msprof_py.arrays import Frame, match
from msprof_py.cluster.stragglers import Straggler
from msprof_py.results.model import Job
from msprof_py.shown import Rows
from msprof_py.store.schema import cluster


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
    wanted = job.selection.ranks
    return Rows(rank for rank in job.all_stragglers if wanted is None or rank.rank_id in wanted)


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


def compute_times(job: Job) -> Frame:
    """`compute_ns` of each chosen rank in each chosen step that is sound, with the rank's `peer_set` and `stage`."""
    sound = f"""(rank_id, model_id, index_id) NOT IN
               (SELECT rank_id, model_id, index_id FROM damaged_steps WHERE job_id = {job.job_id:d})"""
    times = job.columns(cluster.period_breakdown, "rank_id", "model_id", "index_id", "compute_ns", where=sound)
    if job.step:  # other graphs, such as an evaluation, are not what the job's step is
        times = times.take(times.model_id == job.step.model_id)
    ranks = job.columns(cluster.ranks, "rank_id", "peer_set", "stage", where="status = 'ok'")
    return Frame(
        ranks.take(match([ranks.rank_id], [times.rank_id])), **times.only("model_id", "index_id", "compute_ns")
    )


def kernel_counts(job: Job) -> dict[int, int]:
    """How many kernels each rank ran in the whole run."""
    rows = job.query("SELECT rank_id, sum(count) AS count FROM rank_operators WHERE job_id = :job GROUP BY rank_id")
    return {row["rank_id"]: row["count"] for row in rows}


class SplitFigures(msgspec.Struct):
    """The ratios by which the official tool judges a job. Busy time is compute plus exposed communication."""

    has_one_op: bool
    exposed_of_communication: float
    gaps: float
    exposed_of_busy: float
    """Apart from receives."""
    receiving_of_busy: float
    imbalance: float
    """How far a rank's step less its exposed communication lies from the mean, at most."""


def split_figures(job: Job) -> SplitFigures | None:
    """Each is a ratio of a rank's sums, averaged over the ranks. Ops that run at the same time count once."""
    [row] = job.query(
        """SELECT max(ops) = 1 AS has_one_op, ifnull(avg(exposed / communication), 0) AS exposed_of_communication,
              ifnull(avg(gaps / (gaps + communication)), 0) AS gaps,
              ifnull(avg((exposed - receiving) / (exposed + compute)), 0) AS exposed_of_busy,
              ifnull(avg(receiving / (exposed + compute)), 0) AS receiving_of_busy,
              ifnull(max(max(work) / avg(work) - 1, 1 - min(work) / avg(work)), 0) AS imbalance
           FROM (SELECT max(hccl_op_num) AS ops, total(compute_ns) AS compute, total(communication_ns) AS communication,
                    total(exposed_communication_ns) AS exposed, total(bubble_ns) AS receiving,
                    total(max(interval_of_communication_time + communication_time - communication_ns, 0)) AS gaps,
                    total(span_ns - exposed_communication_ns) AS work
                 FROM step_breakdown JOIN step_communication USING (job_id, rank_id, model_id, index_id)
                 WHERE job_id = :job AND chosen_step(index_id) AND chosen_rank(rank_id) GROUP BY rank_id)"""
    )
    return None if row["has_one_op"] is None else SplitFigures(**row)
