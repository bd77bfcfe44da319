"""`advise`: every finding of every job."""

import math

import msgspec

from msprof_py import results
from msprof_py.advisor import Case, examine
from msprof_py.errors import UsageError
from msprof_py.findings import Finding
from msprof_py.ranks import Ranks
from msprof_py.selection import Steps
from msprof_py.shown import Rows, Shown


class JobAdvice(msgspec.Struct):
    job_id: int
    name: str
    rank_count: int
    step_ns: int | None
    """The typical step by a stopwatch; None if the job has none of the chosen steps."""
    marked: bool
    """False if the capture has no steps, so that the whole run stands for one."""
    findings: list[Finding]
    """Largest gain first, then those whose gain is not known."""
    caveats: list[str]
    """What limits the predictions, and what the rules could not look at."""


class Advisory(Shown):
    PAGE = "advice"
    database: str
    name: str
    selection: str
    jobs: list[JobAdvice]
    fail_over: float | None = None
    failed: bool = False
    """True if a finding would gain more than `fail_over` percent of a step."""

    @property
    def findings(self) -> Rows[Finding]:
        """Those of all jobs."""
        return Rows(finding for job in self.jobs for finding in job.findings)

    def largest_gain(self) -> tuple[float, str]:
        """Its share of the step, and the code of its finding."""
        shares = (((f.saving_ns or 0) / (job.step_ns or 1), f.code) for job in self.jobs for f in job.findings)
        return max(shares, default=(0.0, ""))


def check_gate(fail_over: float | None) -> None:
    if fail_over is not None and not 0 <= fail_over < math.inf:
        raise UsageError(f"--fail-over must be a percentage of 0 or more, not {fail_over:g}.")


def advise(
    target: results.PathArgument,
    *,
    steps: Steps = None,
    ranks: Ranks = None,
    window: str | tuple[int, int] | None = None,
    job: int | str | None = None,
    fail_over: float | None = None,
) -> Advisory:
    """Say what to change, and what a step would gain by it.

    Args:
        target: A profile, a folder of profiles, or a database that `parse` or `batch` wrote.
        steps: Only these steps: 3, "2-5", "2-" or (2, None).
        ranks: Only these ranks: 3, "0,4-7" or a list.
        window: Only the steps that reach into this time from the start of the capture, such as "10ms-25ms".
        job: Only this job of a batch, by its number, its name or its folder.
        fail_over: Set `failed` if a finding would gain more than this percentage of a step.
    """
    check_gate(fail_over)
    with results.open(target, steps=steps, ranks=ranks, window=window, job=job) as result:
        jobs = Rows(map(_advise_on, result.jobs))
        advisory = Advisory(str(result.database), result.name, str(result.selection), jobs, fail_over)
    advisory.failed = fail_over is not None and 100 * advisory.largest_gain()[0] > fail_over
    return advisory


def _advise_on(job: results.Job) -> JobAdvice:
    case = Case(job)
    findings = examine(case)
    marked = bool(job.step and job.step.marked)
    return JobAdvice(job.job_id, job.name, len(job.ranks), job.step_ns, marked, findings, case.caveats)
