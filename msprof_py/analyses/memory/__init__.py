"""`memory`: what fills each device, what leaks, and what would make the job fit."""

import math
from typing import Annotated

from msprof_py.advisor import Case
from msprof_py.advisor.memory import by_urgency, memory_findings
from msprof_py.analyses._answer import ByJob, JobAnswer, about, about_job
from msprof_py.analyses._declare import analysis
from msprof_py.analyses.memory import page
from msprof_py.analyses.memory.record import DeviceAccount, account_of
from msprof_py.analysis.memory import DeviceMemory
from msprof_py.present.document import Section
from msprof_py.results import Job, Result
from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.findings import Finding
from msprof_py.vocabulary.options import Option, TopOption
from msprof_py.vocabulary.rows import Rows

_MOST_RANKS = 64


class JobMemory(JobAnswer, kw_only=True):
    findings: list[Finding]
    """Those of the fullest device, and any failure or leak of the others. Then the largest saving comes first."""
    devices: list[DeviceAccount]
    """By rank. Of a job with over 64 ranks, a sample."""
    rank_count: int
    batch_scale: float | None = None

    def sections(self) -> list[Section | None]:
        return page.sections(self.devices, self.findings, self.rank_count, self.batch_scale)


class Memory(ByJob, kw_only=True):
    jobs: list[JobMemory]


def _in_report(job: Job) -> list[Section | None]:
    found = _job_memory(job, None, None, 20)
    return page.sections(found.devices, found.findings, found.rank_count, None, in_report=True) if found.devices else []


@analysis(examples=["./PROF_xxx", "./dumps --batch-scale 2 --device-memory 64 --json"], report=_in_report)
def memory(
    result: Result,
    *,
    batch_scale: Annotated[float | None, Option("Predict the peak with this many times the batch.", "FACTOR")] = None,
    device_memory: Annotated[
        float | None, Option("The size of a device's memory, where the capture does not state it.", "GB")
    ] = None,
    top: TopOption = 10,
) -> Memory:
    """Say what fills each device at its peak, what leaks, and what would make the job fit."""
    for flag, value in (("--batch-scale", batch_scale), ("--device-memory", device_memory)):
        if value is not None and not (0 < value <= 10**6 and math.isfinite(value)):
            raise UsageError(f"{flag} must be a number above 0, and a million at most, not {value:g}.")
    capacity = round(device_memory * 10**9) if device_memory else None
    return Memory(**about(result), jobs=Rows(_job_memory(job, batch_scale, capacity, top) for job in result.jobs))


def _job_memory(job: Job, batch_scale: float | None, capacity: int | None, top: int) -> JobMemory:
    case, accounts, findings = Case(job), Rows[DeviceAccount](), dict[str, Finding]()
    fullest: DeviceMemory | None = None
    for rank in job.sampled(_MOST_RANKS).readable_ranks:
        for device in DeviceMemory.of(rank, capacity):
            accounts.append(account_of(device, batch_scale, top))
            fullest = device if fullest is None or device.peak.bytes > fullest.peak.bytes else fullest
            for finding in memory_findings(case, device) if device.leak or device.failures else ():
                if finding.code in ("memory_leak", "out_of_memory"):
                    first = findings.setdefault(finding.code, finding)
                    first.ranks = sorted({*first.ranks, *finding.ranks})
    if fullest:
        findings = {finding.code: finding for finding in memory_findings(case, fullest)} | findings
    ordered = Rows(sorted(findings.values(), key=by_urgency))
    return JobMemory(
        **about_job(job), findings=ordered, devices=accounts, rank_count=len(job.ranks), batch_scale=batch_scale
    )
