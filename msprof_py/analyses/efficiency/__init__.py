"""`efficiency`: each job's MFU, and its operators against the chip's limits."""

import math
from typing import Annotated

from msprof_py.analyses._answer import ByJob, JobAnswer, about, about_job
from msprof_py.analyses._declare import analysis
from msprof_py.analyses.efficiency import cores, page
from msprof_py.analyses.efficiency.roofline import roofline
from msprof_py.present.document import Section
from msprof_py.results import Job, Result
from msprof_py.results import efficiency as figures
from msprof_py.results.cores import KernelCores, kernels_by_core
from msprof_py.results.efficiency import Given, KindTime, OperatorEfficiency, Peaks, Utilisation
from msprof_py.units import counted
from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.options import Option
from msprof_py.vocabulary.rows import Rows

_OPERATORS_IN_REPORT = 300


class JobEfficiency(JobAnswer, kw_only=True):
    rank_count: int
    """How many ranks have kernels, and so count here."""
    vendor: str | None
    peaks: Peaks | None
    """Those of its first rank. Every rank is held against its own."""
    utilisation: Utilisation | None
    kinds: list[KindTime]
    operators: list[OperatorEfficiency]
    """By operator and shape, the longest first."""
    kernels: list[KernelCores] = []
    """Of the output of `msprof op`, each kernel core by core."""

    def facts(self) -> list[object]:
        return [self.rank_count > 1 and f"{counted(self.rank_count, 'rank')} with kernels", *super().facts()]

    def sections(self) -> list[Section | None]:
        return list(cores.sections(self.kernels)) or page.sections(self)


class Efficiency(ByJob, kw_only=True):
    jobs: list[JobEfficiency]

    @property
    def operators(self) -> Rows[OperatorEfficiency]:
        """Those of all jobs."""
        return Rows(row for job in self.jobs for row in job.operators)


def _in_report(job: Job) -> list[Section | None]:
    found = job_efficiency(job, _OPERATORS_IN_REPORT)
    return [*cores.sections(found.kernels), roofline(found)]


@analysis(examples=["./PROF_xxx", "./dumps --steps 2- --peak-bandwidth 1600 --top 50 --json"], report=_in_report)
def efficiency(
    result: Result,
    *,
    top: Annotated[int | None, Option("How many operators and shapes to list.", "N", in_python="None for all.")] = 20,
    peak_tflops: Annotated[
        float | None, Option("Peak TFLOPS of one device, for the data type in which the job does most FLOPs.", "TFLOPS")
    ] = None,
    peak_bandwidth: Annotated[float | None, Option("Peak memory bandwidth of one device, in GB/s.", "GB/S")] = None,
) -> Efficiency:
    """Give the MFU, and say how far each operator and shape is from the chip's limits."""
    for option, value in {"--peak-tflops": peak_tflops, "--peak-bandwidth": peak_bandwidth, "--top": top}.items():
        if value is not None and not 0 < value < math.inf:
            raise UsageError(f"{option} must be a number above 0, not {value:g}.")
    if all(job.is_within_a_step for job in result.jobs):
        raise UsageError(f"{result.database}: rates are kept by step, and the window holds no whole one. Use --steps.")
    jobs = Rows(job_efficiency(job, top, Given(peak_tflops, peak_bandwidth)) for job in result.jobs)
    return Efficiency(**about(result), jobs=jobs)


def job_efficiency(job: Job, top: int | None, given: Given | None = None) -> JobEfficiency:
    meters = figures.meters(job, given)
    return JobEfficiency(
        **about_job(job),
        rank_count=len(meters),
        vendor=meters[0].limits.vendor if meters else None,
        peaks=meters[0].peaks() if meters else None,
        utilisation=figures.utilisation(meters),
        kinds=figures.kinds(meters),
        operators=figures.operators(meters, top),
        kernels=kernels_by_core(job),
    )
