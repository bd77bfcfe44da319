"""`summary`: where the time went, led by the findings."""

from typing import Annotated, Literal

from msprof_py import results
from msprof_py.analyses._declare import analysis
from msprof_py.analyses.summary.record import (
    ClusterSummary,
    JobSummary,
    ProjectSummary,
    job_detail,
    job_summary,
    summarise,
)
from msprof_py.vocabulary.options import Option, TopOption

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


@analysis(examples=["./PROF_xxx", "./dumps --steps 2- --json"], report=False)
def summary(
    result: results.Result,
    *,
    top: TopOption = 10,
    all_jobs: Annotated[
        bool,
        Option("If false, the other jobs are only listed, which is quicker where there are hundreds.", flag="--json"),
    ] = True,
) -> ProjectSummary | ClusterSummary:
    """Say how long a step takes, and where the time went.

    Of many jobs, the worst three get their detail and all their findings.
    """
    return summary_of(result, top, "all" if all_jobs else "worst")


def summary_of(
    result: results.Result, top: int, depth: Depth, most_jobs: int = JOBS_IN_FULL
) -> ProjectSummary | ClusterSummary:
    def describe(job: results.Job, place: int) -> JobSummary | None:
        if place >= most_jobs and depth != "all":
            return None
        in_full = place < most_jobs and depth != "glance"
        is_few = depth == "report" or sample(job) is job
        detailed = in_full and is_few and bool(job.readable_ranks)
        if depth == "figures":
            return job_summary(job, top, job_detail(job, top, None, brief=True) if detailed else None)
        return _judged(job, top, in_full, detailed)

    return summarise(result, top, describe)


def sample(job: results.Job) -> results.Job:
    """The ranks whose own databases are read for the tables of a job."""
    projects = {rank.project for rank in job.ranks}
    return job if len(projects) <= _MOST_RANKS_READ else job.sampled(_MOST_RANKS_READ)


def _judged(job: results.Job, top: int, in_full: bool, detailed: bool) -> JobSummary:
    # `parse` has no use for these, and they take time to load.
    from msprof_py.advisor import Case, examine
    from msprof_py.analysis.idle import idle_by_span

    case = Case(job, brief=not in_full)
    findings = examine(case)
    idle = idle_by_span(case.replay) if detailed and case.can_replay and not case.on_host else None
    found = job_summary(job, top, job_detail(sample(job), top, idle) if detailed else None)
    found.findings, found.caveats = findings, case.caveats
    return found
