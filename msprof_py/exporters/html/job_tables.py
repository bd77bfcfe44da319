"""The tables that only a cluster's report has."""

from collections.abc import Iterable

from msprof_py.analysis.cluster_summary import JobSummary, RankTime
from msprof_py.exporters.html.page import Section, table_section, whole
from msprof_py.ranks import RankList
from msprof_py.units import duration, percent


def jobs(rows: Iterable[JobSummary], note: str) -> Section | None:
    def cells(job: JobSummary) -> tuple[object, ...]:
        stragglers = str(RankList.of(rank.rank_id for rank in job.stragglers))
        mode = job.parallel_mode.replace("_", " ")
        return job.name, job.job_id, job.rank_count, len(job.left_out) or None, mode, stragglers or None

    columns = {"Folder": None, "Job": str, "Ranks": whole, "Left out": whole, "Mode": None, "Stragglers": None}
    return table_section("jobs", "Jobs", columns, map(cells, rows), note)


def ranks(job: JobSummary, limit: int) -> Section | None:
    def cells(rank: RankTime) -> tuple[object, ...]:
        parts = (rank.compute_ns, rank.exposed_communication_ns, rank.free_ns, rank.bubble_ns or None)
        shares = (part and part / rank.span_ns for part in parts)
        return rank.rank_id, rank.hostname, rank.span_ns, rank.mean_step_ns, *shares, rank.wait_ns, rank.delay_ns

    columns = {
        "Rank": str,
        "Host": None,
        **dict.fromkeys(("Time", "Mean step"), duration),
        **dict.fromkeys(("Compute", "Exposed", "Idle", "Bubble"), percent),
        **dict.fromkeys(("Waited", "Caused waiting"), duration),
    }
    worst_first = sorted(job.ranks, key=lambda rank: -(rank.delay_ns or 0))
    return table_section("ranks", "Ranks", columns, map(cells, worst_first), limit=limit)


def operators(job: JobSummary) -> Section | None:
    times = dict.fromkeys(("Least", "Mean", "Most"), duration)
    return table_section(
        "operators",
        "Operators",
        {"Operator": None, "Runs on": None, "Ranks": whole, **times, "Most on rank": str},
        ((op.name, op.task_type, op.ranks, op.min_ns, op.mean_ns, op.max_ns, op.slowest_rank) for op in job.operators),
        "By total time on a rank.",
    )


def left_out(job: JobSummary) -> Section | None:
    return table_section(
        "diagnostics-left-out",
        "Left out",
        {"Project": None, "Rank": str, "Status": None, "Reason": None},
        ((row.project, row.rank_id, row.status, row.message) for row in job.left_out),
    )
