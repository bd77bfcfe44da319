"""The report: the sections of the summary, with charts between them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from msprof_py.present.document import Block, Chapter, Document, Section, Table, Text, section
from msprof_py.present.pages import report_resources, report_roofline, report_steps, summary, work
from msprof_py.present.pages.report_timeline import Timeline
from msprof_py.results import Job, Result
from msprof_py.results.series import rank_steps
from msprof_py.results.summary import ClusterSummary, JobSummary, ProjectSummary
from msprof_py.units import counted, listed

MOST_JOBS = 6


def report_page(result: Result, figures: ProjectSummary | ClusterSummary) -> Document:
    jobs, shown = {job.job_id: job for job in result.jobs}, summary.worst_jobs(figures, MOST_JOBS)
    chapters = [_overview(figures, shown)]
    for job in shown:
        chapters.append(Chapter(*summary.heading(figures, job), _sections(jobs[job.job_id], job, 1 / len(shown))))
    return Document(figures.name, chapters)


def _overview(figures: ProjectSummary | ClusterSummary, shown: Sequence[JobSummary]) -> Chapter:
    chapter = summary.overview(figures, None)
    for listing in (part for part in chapter.sections if part and part.name == "jobs"):
        [table] = (block for block in listing.blocks if isinstance(block, Table))
        notes = []
        if len(shown) < len(figures.listing):
            notes.append(f"The first {len(shown)} follow below. For another, run `report` with --job and its number.")
        if figures.selection and (empty := [str(job.job_id) for job in figures.listing if job.mean_step_ns is None]):
            notes.append(f"Nothing of {figures.selection} is in {counted(len(empty), 'job')}: {listed(empty, 10)}.")
        listing.blocks = [replace(table, links={row: row + 1 for row in range(len(shown))}), *map(Text, notes)]
    return chapter


def _sections(job: Job, figures: JobSummary, share_of_page: float) -> list[Section | None]:
    steps = rank_steps(job)
    timeline = Timeline(job, figures, steps, share_of_page)
    drawn = _tried("timeline", "Inside a step", timeline.section)
    ranks = summary.ranks(figures, None)
    for table in (block for block in (ranks.blocks if ranks else ()) if isinstance(block, Table)):
        table.totals = 1
    nothing = section("findings", "Findings", Text("No rule found anything to change."))
    tables = work.sections(figures, None)
    for memory in (part for part in tables if part and part.name == "memory"):
        charts = _tried("", "", lambda: section("", "", *report_resources.memory(job, figures)))
        _insert(memory, charts.blocks if charts else ())
    return [
        summary.step(figures),
        summary.findings(figures) or (nothing if figures.step else None),
        summary.hangs(figures, None),
        _tried("breakdown", "Step by step", lambda: report_steps.breakdown(job, timeline)),
        _tried("heat-map", "Ranks by step", lambda: report_steps.heat_map(steps, figures, timeline)),
        drawn,
        ranks,
        *tables,
        _tried("roofline", "Roofline", lambda: report_roofline.roofline(job)),
        summary.slow_links(figures, None),
        _tried("links", "Links", lambda: report_resources.links(job)),
        summary.left_out(figures, None),
        summary.diagnostics(figures.diagnostics),
    ]


def _insert(into: Section, blocks: Sequence[Block]) -> None:
    into.blocks = [*blocks, *into.blocks]


def _tried(name: str, title: str, build: Callable[[], Section | None]) -> Section | None:
    """The rest of the page is worth having even if one part fails, say on a rank's damaged database."""
    try:
        return build()
    except Exception as error:
        return Section(name, title, [Text(f"This part could not be worked out: {error or type(error).__name__}")])
