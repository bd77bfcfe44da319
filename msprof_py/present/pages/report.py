"""The report: the sections of the summary, with charts between them."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from msprof_py.answers.summary import JOBS_IN_FULL, sample, summary_of
from msprof_py.present.document import Block, Chapter, Document, Section, Table, Text, section
from msprof_py.present.findings import advice
from msprof_py.present.pages import report_resources, report_roofline, report_steps, summary, trend, work
from msprof_py.present.pages.report_timeline import Timeline
from msprof_py.results import Job, Result
from msprof_py.results.series import rank_steps
from msprof_py.results.summary import ClusterSummary, JobSummary, ProjectSummary
from msprof_py.units import counted, listed

_JOBS_IN_SHORT = 40
_CHARTS: dict[str, Callable[[Job, JobSummary], Iterable[Block | None]]] = {
    "memory": report_resources.memory,
    "serving": report_steps.serving,
}
"""What is drawn above the tables of these sections of the summary."""


def report_page(result: Result) -> Document:
    """The worst jobs and the latest get a whole chapter, and the next ones a short one."""
    figures, jobs = summary_of(result, -1, "report", JOBS_IN_FULL), {job.job_id: job for job in result.jobs}
    in_full = {job.job_id: job for job in figures.jobs}
    latest = max(result.jobs, key=lambda job: job.start_ns or 0, default=None)
    if latest and latest.step and latest.job_id not in in_full:
        with Result(result.database, result.selection, latest.job_id) as alone:
            [in_full[latest.job_id]] = summary_of(alone, -1, "report").jobs
    others = summary_of(result, 0, "glance", _JOBS_IN_SHORT).jobs if len(jobs) > len(in_full) else []
    in_short, chapters, links = {job.job_id: job for job in others}, [], {}
    for row, line in enumerate(figures.listing):
        if job := in_full.get(line.job_id):
            sections = _sections(jobs[job.job_id], job, 1 / len(in_full))
        elif job := in_short.get(line.job_id):
            rest = Text(f"For its charts and all its findings, run `report` with `--job {job.job_id}`.", quiet=True)
            sections = [summary.step(job), summary.findings(job), summary.left_out(job, 10), section("rest", "", rest)]
        else:
            continue
        chapters.append(Chapter(*summary.heading(figures, job), sections))
        links[row] = len(chapters)
    return Document(figures.name, [_overview(figures, links), *chapters])


def _overview(figures: ProjectSummary | ClusterSummary, links: dict[int, int]) -> Chapter:
    chapter = summary.overview(figures, None)
    for listing in (part for part in chapter.sections if part and part.name == "jobs"):
        [table] = (block for block in listing.blocks if isinstance(block, Table))
        notes = ["For a job with no link, run `report` with `--job` and its number."] * (len(links) < len(table.rows))
        if figures.selection and (empty := [str(job.job_id) for job in figures.listing if job.mean_step_ns is None]):
            notes.append(f"Nothing of {figures.selection} is in {counted(len(empty), 'job')}: {listed(empty, 10)}.")
        listing.blocks = [replace(table, links=links), *map(Text, notes)]
    return chapter


def _sections(job: Job, figures: JobSummary, share_of_page: float) -> list[Section | None]:
    steps, read = rank_steps(job), sample(job)
    timeline = Timeline(job, figures, steps, share_of_page)
    drawn = _tried("timeline", "Inside a step", timeline.section)  # first: the other charts say what it left out
    tables = {part.name: part for part in work.sections(figures, None) if part}
    for name in tables.keys() & _CHARTS:
        charts = _tried("", "", lambda: section("", "", *_CHARTS[name](read, figures)))  # noqa: B023
        tables[name].blocks = [*(charts.blocks if charts else ()), *tables[name].blocks]
    roofline = _tried("roofline", "Roofline", lambda: report_roofline.roofline(read))
    note = f"These figures cover {len(read.ranks):,} of the {len(job.ranks):,} ranks. Choose others with --ranks."
    for part in (*tables.values(), roofline):
        if part and figures.detail and read is not job:
            part.blocks = [*part.blocks, Text(note, quiet=True)]
    return [
        summary.step(figures),
        _findings(figures),
        summary.hangs(figures, None),
        tables.pop("serving", None),
        _tried("breakdown", "Step by step", lambda: report_steps.breakdown(job, timeline)),
        _tried("heat-map", "Ranks by step", lambda: report_steps.heat_map(steps, figures, timeline)),
        drawn,
        summary.ranks(figures, None),
        *tables.values(),
        roofline,
        summary.slow_links(figures, None),
        _tried("links", "Links", lambda: report_resources.links(job)),
        _tried("trend", "Trend", lambda: trend.report_section(job.result, job)),
        summary.left_out(figures, None),
        summary.diagnostics(figures.diagnostics),
    ]


def _findings(job: JobSummary) -> Section | None:
    if job.step is None:
        return summary.findings(job)
    return section("findings", "Findings", *advice(job.findings, job.step.period_ns, job.caveats))


def _tried(name: str, title: str, build: Callable[[], Section | None]) -> Section | None:
    """The rest of the page is worth having even if one part fails, say on a rank's damaged database."""
    try:
        return build()
    except Exception as error:
        return Section(name, title, [Text(f"This part could not be worked out: {error or type(error).__name__}")])
