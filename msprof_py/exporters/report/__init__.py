"""The report: the sections of the summary, with charts between them."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from msprof_py import analyses
from msprof_py.analyses._answer import warning
from msprof_py.analyses._declare import Analysis
from msprof_py.analyses.summary import JOBS_IN_FULL, sample, summary_of
from msprof_py.analyses.summary import page as summary
from msprof_py.analyses.summary import tables as work
from msprof_py.analyses.summary.record import ClusterSummary, JobSummary, ProjectSummary
from msprof_py.analyses.trend import latest_of_each_series
from msprof_py.analyses.trend import page as trend
from msprof_py.arrays import Frame
from msprof_py.exporters.report import resources as report_resources
from msprof_py.exporters.report import steps as report_steps
from msprof_py.exporters.report.timeline import Timeline
from msprof_py.history.verdicts import Series
from msprof_py.present.document import Block, Chapter, Document, Section, Table, Text, section
from msprof_py.present.findings import advice
from msprof_py.results import Job, Result
from msprof_py.units import counted, listed

_JOBS_IN_SHORT = 40
_CHARTS: dict[str, Callable[[Job, JobSummary], Iterable[Block | None]]] = {
    "memory": report_resources.memory,
    "serving": report_steps.serving,
}
"""What is drawn above the tables of these sections of the summary."""


def report_page(result: Result) -> Document:
    """The worst jobs, the latest and those that made a series slower get a whole chapter, and the next a short one."""
    figures, jobs = summary_of(result, -1, "report", JOBS_IN_FULL), {job.job_id: job for job in result.jobs}
    in_full, series = {job.job_id: job for job in figures.jobs}, latest_of_each_series(result.jobs)
    slower = [job for one, job in series if one.verdict == "slower"][:JOBS_IN_FULL]
    for extra in (*slower, *sorted(result.jobs, key=lambda job: job.start_ns or 0)[-1:]):
        if extra.step and extra.job_id not in in_full:
            [in_full[extra.job_id]] = summary_of(result.only(extra), -1, "report").jobs
    others = summary_of(result, 0, "glance", _JOBS_IN_SHORT).jobs if len(jobs) > len(in_full) else []
    in_short, chapters, links = {job.job_id: job for job in others}, [], {}
    for row, line in enumerate(figures.listing):
        if job := in_full.get(line.job_id):
            sections = _sections(jobs[job.job_id], job, 1 / len(in_full))
        elif job := in_short.get(line.job_id):
            rest = Text(f"For its charts and all its findings, run `report` with `--job {job.job_id}`.", quiet=True)
            sections = [
                summary.step(job, bool(figures.selection)),
                summary.findings(job),
                summary.left_out(job, 10),
                section("rest", "", rest),
            ]
        else:
            continue
        chapters.append(Chapter(*summary.heading(figures, job), sections))
        links[row] = len(chapters)
    overview, chapter_of = _overview(figures, links), {figures.listing[row].job_id: at for row, at in links.items()}
    stale = [part for chapter in warning(result.out_of_date) for part in chapter.sections]
    overview.sections = [*stale, _verdicts(series, chapter_of), *overview.sections]
    return Document(figures.name, [overview, *chapters])


def _verdicts(series: list[tuple[Series, Job]], chapter_of: dict[int, int]) -> Section | None:
    """How the latest job of each series compares with the earlier ones."""
    if not (table := trend.series_table([one for one, _ in series])):
        return None
    links = {row: chapter_of[job.job_id] for row, (_, job) in enumerate(series) if job.job_id in chapter_of}
    sentences = (text for one, _ in series[:JOBS_IN_FULL] for text in trend.series_verdict(one))
    return section("series", "Against earlier jobs", *sentences, replace(table, links=links))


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
    steps, read = Frame(job.step_table, wait_ns=job.step_table.wait_ns.clip(0)), sample(job)
    timeline = Timeline(job, figures, share_of_page)
    drawn = _tried("timeline", "Inside a step", timeline.section)  # first: the other charts say what it left out
    tables = {part.name: part for part in work.sections(figures, None) if part}
    for name in tables.keys() & _CHARTS:
        charts = _tried("", "", lambda: section("", "", *_CHARTS[name](read, figures)))  # noqa: B023
        tables[name].blocks = [*(charts.blocks if charts else ()), *tables[name].blocks]
    declared = [part for analysis in analyses.load_all() for part in _declared(analysis, read)]
    note = (
        f"These figures cover {len(read.readable_ranks):,} of the {len(job.ranks):,} ranks. Choose others with --ranks."
    )
    for part in (*tables.values(), *(part for part in declared if part.name != "trend")):
        if part and figures.detail and read is not job:
            part.blocks = [*part.blocks, Text(note, quiet=True)]
    return [
        summary.step(figures, bool(str(job.selection))),
        _findings(figures),
        summary.hangs(figures, None),
        tables.pop("serving", None),
        _tried("breakdown", "Step by step", lambda: report_steps.breakdown(job, timeline)),
        _tried("heat-map", "Ranks by step", lambda: report_steps.heat_map(steps, figures, timeline)),
        drawn,
        summary.ranks(figures, None),
        *tables.values(),
        *declared,
        summary.slow_links(figures, None),
        _tried("links", "Links", lambda: report_resources.links(job)),
        summary.left_out(figures, None),
        summary.diagnostics(figures.diagnostics),
    ]


def _findings(job: JobSummary) -> Section | None:
    if job.step is None:
        return summary.findings(job)
    return section("findings", "Findings", *advice(job.findings, job.step.period_ns, job.caveats))


def _declared(analysis: Analysis, job: Job) -> list[Section]:
    try:
        return [part for part in analysis.report_sections(job) if part]
    except Exception as error:
        return [_failed(analysis.name, analysis.name.capitalize(), error)]


def _failed(name: str, title: str, error: Exception) -> Section:
    return Section(name, title, [Text(f"This part could not be worked out: {error or type(error).__name__}")])


def _tried(name: str, title: str, build: Callable[[], Section | None]) -> Section | None:
    """The rest of the page is worth having even if one part fails, say on a rank's damaged database."""
    try:
        return build()
    except Exception as error:
        return _failed(name, title, error)
