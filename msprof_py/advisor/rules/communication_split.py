"""Advice on how a job is split."""

from msprof_py.advisor import Case, Finding
from msprof_py.analysis.cluster_advice import advise
from msprof_py.findings import Advice


def advice_on_split(case: Case, findings: list[Finding]) -> list[Advice]:
    job = case.job
    found = advise(job.view, job.job_id, job.parallel_mode, job.step_range)
    return [Advice(each.code, each.message, each.value, each.threshold) for each in found]
