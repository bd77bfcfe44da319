"""`efficiency`: each job's MFU, and its operators against the chip's limits."""

import math

import msgspec

from msprof_py import results
from msprof_py.errors import UsageError
from msprof_py.ranks import Ranks
from msprof_py.results import efficiency as figures
from msprof_py.results.efficiency import Given, KindTime, OperatorEfficiency, Peaks, Utilisation
from msprof_py.selection import Steps
from msprof_py.shown import Rows, Shown


class JobEfficiency(msgspec.Struct):
    job_id: int
    name: str
    rank_count: int
    """How many ranks have kernels, and so count here."""
    step_ns: int | None
    marked: bool
    """False if the capture has no steps, so that the whole run stands for one."""
    vendor: str | None
    peaks: Peaks | None
    """Those of its first rank. Every rank is held against its own."""
    utilisation: Utilisation | None
    kinds: list[KindTime]
    operators: list[OperatorEfficiency]
    """By operator and shape, the longest first."""


class Efficiency(Shown):
    PAGE = "efficiency"
    database: str
    name: str
    selection: str
    jobs: list[JobEfficiency]

    @property
    def operators(self) -> Rows[OperatorEfficiency]:
        """Those of all jobs."""
        return Rows(row for job in self.jobs for row in job.operators)


def efficiency(
    target: results.PathArgument,
    *,
    steps: Steps = None,
    ranks: Ranks = None,
    window: str | tuple[int, int] | None = None,
    job: int | str | None = None,
    top: int | None = 20,
    peak_tflops: float | None = None,
    peak_bandwidth: float | None = None,
) -> Efficiency:
    """Give the MFU, and say how far each operator and shape is from the chip's limits.

    Args:
        target: A profile, a folder of profiles, or a database that `parse` or `batch` wrote.
        steps: Only these steps: 3, "2-5", "2-" or (2, None).
        ranks: Only these ranks: 3, "0,4-7" or a list.
        window: Only the steps that reach into this time from the start of the capture, such as "10ms-25ms".
        job: Only this job of a batch, by its number, its name or its folder.
        top: How many operators and shapes to list; None for all.
        peak_tflops: Peak TFLOPS of one device, for the data type in which the job does most FLOPs.
        peak_bandwidth: Peak memory bandwidth of one device, in GB/s.
    """
    for option, value in {"--peak-tflops": peak_tflops, "--peak-bandwidth": peak_bandwidth, "--top": top}.items():
        if value is not None and not 0 < value < math.inf:
            raise UsageError(f"{option} must be a number above 0, not {value:g}.")
    with results.open(target, steps=steps, ranks=ranks, window=window, job=job) as result:
        jobs = Rows(job_efficiency(each, top, Given(peak_tflops, peak_bandwidth)) for each in result.jobs)
        return Efficiency(str(result.database), result.name, str(result.selection), jobs)


def job_efficiency(job: results.Job, top: int | None, given: Given | None = None) -> JobEfficiency:
    meters = figures.meters(job, given)
    return JobEfficiency(
        job.job_id,
        job.name,
        len(meters),
        job.step_ns,
        marked=bool(job.step and job.step.marked),
        vendor=meters[0].limits.vendor if meters else None,
        peaks=meters[0].peaks() if meters else None,
        utilisation=figures.utilisation(meters),
        kinds=figures.kinds(meters),
        operators=figures.operators(meters, top),
    )
