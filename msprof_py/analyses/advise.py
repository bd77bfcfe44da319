"""`advise`: every finding of every job."""

from typing import Annotated

from msprof_py.advisor import Case, examine
from msprof_py.advisor.account import Share, account
from msprof_py.analyses._answer import ByJob, JobAnswer, about, about_job
from msprof_py.analyses._declare import analysis
from msprof_py.present.document import Section, Text, section
from msprof_py.present.findings import advice
from msprof_py.results import Job, Result
from msprof_py.units import counted, listed, percent
from msprof_py.vocabulary.findings import Finding
from msprof_py.vocabulary.options import Option, check_gate
from msprof_py.vocabulary.rows import Rows


class JobAdvice(JobAnswer, kw_only=True):
    rank_count: int
    findings: list[Finding]
    """Largest gain first, then those whose gain is not known."""
    caveats: list[str]
    """What the rules could not look at. A doubt about a saving is on its finding."""
    account: list[Share] = []
    """What the critical path of a step is made of."""

    def facts(self) -> list[object]:
        return [counted(self.rank_count, "rank"), *super().facts()]

    def sections(self) -> list[Section | None]:
        findings, *notes = advice(self.findings, self.step_ns, self.caveats)
        parts = [
            f"{part.name} {percent(part.ns, self.step_ns or 0)}"
            for part in self.account
            if 100 * part.ns >= (self.step_ns or 0)
        ]
        whole = Text(f"What sets the length of {self.a_step}: {listed(parts, 8)}.") if parts[1:] else None
        return [section("account", "", whole), section("findings", "", findings), section("caveats", "", *notes)]


class Advisory(ByJob, kw_only=True):
    jobs: list[JobAdvice]
    fail_over: float | None = None
    failed: bool = False
    """True if a finding would gain more than `fail_over` percent of a step, or if the result is out of date."""

    @property
    def findings(self) -> Rows[Finding]:
        """Those of all jobs."""
        return Rows(finding for job in self.jobs for finding in job.findings)

    def largest_gain(self) -> tuple[float, str]:
        """Its share of the step, and the code of its finding."""
        shares = (
            ((f.saving_ns or 0) / (f.mean_step_ns or job.step_ns or 1), f.code)
            for job in self.jobs
            for f in job.findings
        )
        return max(shares, default=(0.0, ""))

    def failure(self) -> str | None:
        if not self.failed:
            return None
        if self.out_of_date:
            return f"The run could not be judged. {self.out_of_date}"
        share, code = self.largest_gain()
        return f"{code} would gain {percent(share)} of a step, and the limit is {self.fail_over:g}%."


@analysis(examples=["./PROF_xxx", "./dumps --steps 2- --fail-over 10 --json"], report=False)
def advise(
    result: Result,
    *,
    fail_over: Annotated[
        float | None,
        Option(
            "Fail, with exit status 4, if a finding would gain more than this percentage of a step.",
            "PERCENT",
            in_python="That sets `failed`.",
        ),
    ] = None,
) -> Advisory:
    """Say what to change, and what a step would gain by it."""
    check_gate(fail_over)
    advisory = Advisory(**about(result), jobs=Rows(map(_advise_on, result.jobs)), fail_over=fail_over)
    if fail_over is not None:
        advisory.failed = bool(result.out_of_date) or 100 * advisory.largest_gain()[0] > fail_over
    return advisory


def _advise_on(job: Job) -> JobAdvice:
    case = Case(job)
    findings = examine(case)
    return JobAdvice(
        **about_job(job), rank_count=len(job.ranks), findings=findings, caveats=case.caveats, account=account(case)
    )
