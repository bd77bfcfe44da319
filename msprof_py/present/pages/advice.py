"""What to change, and what that would gain."""

from msprof_py.answers.advice import Advisory, JobAdvice
from msprof_py.present.document import Chapter, Document, Findings, Text, section
from msprof_py.present.pages import job_title
from msprof_py.units import counted, duration, percent


def page(advisory: Advisory) -> Document:
    return Document(advisory.name, [_chapter(advisory, job) for job in advisory.jobs])


def _chapter(advisory: Advisory, job: JobAdvice) -> Chapter:
    title = job_title(advisory.name, job.job_id, job.name, len(advisory.jobs))
    step = job.step_ns is not None and f"{'a step' if job.marked else 'the run'} takes {duration(job.step_ns)}"
    facts = [counted(job.rank_count, "rank"), step, advisory.selection and f"{advisory.selection} only"]
    block = Findings(job.findings, job.step_ns) if job.findings else Text("No rule found anything to change.")
    several = sum(finding.severity != "minor" and bool(finding.saving_ns) for finding in job.findings) > 1
    overlap = Text("Each saving is that of one change alone, so they need not add up.", quiet=True) if several else None
    notes = [Text(caveat, quiet=True) for caveat in job.caveats]
    return Chapter(title, facts, [section("findings", "", block), section("caveats", "", overlap, *notes)])


def verdict(advisory: Advisory) -> str:
    share, code = advisory.largest_gain()
    return f"{code} would gain {percent(share)} of a step, and the limit is {advisory.fail_over:g}%."
