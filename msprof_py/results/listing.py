"""Many jobs at a glance, and the notes on them."""

import msgspec

from msprof_py.results.across_ranks import stragglers
from msprof_py.results.model import Job
from msprof_py.results.result import Result
from msprof_py.scheduling.record import Note
from msprof_py.vocabulary.rows import Rows


class JobLine(msgspec.Struct):
    """A job in a list of many. The shares are of all the time of its chosen steps."""

    job_id: int
    name: str
    rank_count: int
    left_out: int
    stragglers: str | None
    mean_step_ns: int | None
    exposed_share: float | None
    idle_share: float | None
    start_ns: int | None


def worst_first(result: Result) -> Rows[JobLine]:
    """Jobs that lost projects, then those with stragglers, then by the share of the time that is not compute."""
    return Rows(sorted(map(_line, result.jobs), key=_badness, reverse=True))


def _line(job: Job) -> JobLine:
    steps, step = job.step_table, job.step
    whole_ns = int(steps.period_ns.sum())
    return JobLine(
        job_id=job.job_id,
        name=job.name,
        rank_count=len(job.ranks),
        left_out=sum(project.status != "ignored" for project in job.left_out),
        stragglers=",".join(str(rank.rank_id) for rank in stragglers(job)) or None,
        mean_step_ns=step.mean_ns if step else None,
        exposed_share=int(steps.exposed_communication_ns.sum()) / whole_ns if whole_ns else None,
        idle_share=int(steps.free_ns.sum()) / whole_ns if whole_ns else None,
        start_ns=job.start_ns,
    )


def _badness(job: JobLine) -> tuple[object, ...]:
    lost = (job.exposed_share or 0) + (job.idle_share or 0)
    return job.mean_step_ns is not None, bool(job.left_out), bool(job.stragglers), lost, job.job_id


def notes(result: Result) -> Rows[Note]:
    """The diagnostics of the chosen jobs, and those that concern no one job."""
    chosen = {None, *(job.job_id for job in result.jobs)}
    rows = result.view.query("SELECT * FROM diagnostics ORDER BY job_id, severity DESC, code, source")
    return Rows(Note(**note) for note in rows if note["job_id"] in chosen)
