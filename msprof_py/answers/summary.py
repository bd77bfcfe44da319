"""`summary`: where the time went, led by the findings."""

from typing import Literal

from msprof_py import results
from msprof_py.ranks import Ranks
from msprof_py.results.summary import ClusterSummary, JobSummary, ProjectSummary, job_detail, job_summary, summarise
from msprof_py.results.work import readable
from msprof_py.selection import Steps

Depth = Literal["figures", "glance", "worst", "all", "report"]
"""How much is worked out.

- `figures`: no findings, as after `parse`.
- `glance`: the worst jobs, with the findings that the job tables alone give, as after `batch`.
- `worst`: the worst jobs, in full.
- `all`: those in full, and the others at a glance.
- `report`: as `worst`, however many ranks there are to read.
"""
JOBS_IN_FULL = 3
_MOST_RANKS_READ = 64


def summary(
    target: results.PathArgument,
    *,
    steps: Steps = None,
    top: int = 10,
    ranks: Ranks = None,
    window: str | tuple[int, int] | None = None,
    job: int | str | None = None,
    all_jobs: bool = True,
) -> ProjectSummary | ClusterSummary:
    """Say where the time went. Of many jobs, the worst three get their detail and all their findings.

    Args:
        target: A profile, a folder of profiles, or a database that `parse` or `batch` wrote.
        steps: Only these steps: 3, "2-5", "2-" or (2, None).
        top: How many rows each table of work keeps; all if negative.
        ranks: Only these ranks: 3, "0,4-7" or a list.
        window: Only this time from the start of the capture: "10ms-25ms", or a pair of nanoseconds.
        job: Only this job of a batch, by its number, its name or its folder.
        all_jobs: If False, the other jobs are only listed, which is quicker where there are hundreds.
    """
    with results.open(target, steps=steps, ranks=ranks, window=window, job=job) as result:
        return summary_of(result, top, "all" if all_jobs else "worst")


def summary_of(
    result: results.Result, top: int, depth: Depth, most_jobs: int = JOBS_IN_FULL
) -> ProjectSummary | ClusterSummary:
    def describe(job: results.Job, place: int) -> JobSummary | None:
        if place >= most_jobs and depth != "all":
            return None
        in_full = place < most_jobs and depth != "glance"
        is_few = depth == "report" or sample(job) is job
        detailed = in_full and is_few and bool(readable(job))
        if depth == "figures":
            return job_summary(job, top, job_detail(job, top, None, brief=True) if detailed else None)
        return _judged(job, top, in_full, detailed)

    return summarise(result, top, describe)


def sample(job: results.Job) -> results.Job:
    """The ranks whose own databases are read for the tables of a job."""
    projects = {rank.row["database"] for rank in job.ranks}
    return job if len(projects) <= _MOST_RANKS_READ else job.sampled(_MOST_RANKS_READ)


def _judged(job: results.Job, top: int, in_full: bool, detailed: bool) -> JobSummary:
    # `parse` has no use for these, and they take time to load.
    from msprof_py.advisor import Case, examine
    from msprof_py.advisor.rules.communication_split import advice_on_split
    from msprof_py.analysis.idle import idle_by_span

    case = Case(job, brief=not in_full)
    findings = examine(case)
    idle = idle_by_span(case.replay) if detailed and case.can_replay and not case.on_host else None
    found = job_summary(job, top, job_detail(sample(job), top, idle) if detailed else None)
    found.findings, found.advice, found.caveats = findings, advice_on_split(case, findings), case.caveats
    return found
