"""How each series of jobs has gone over time."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from msprof_py.analyses.diff import page as diff
from msprof_py.history.database import SAME_MOMENT_NS
from msprof_py.history.record import step_of
from msprof_py.history.verdicts import Point, Series
from msprof_py.present import charts
from msprof_py.present.charts import Axis
from msprof_py.present.document import Block, Chapter, Document, Format, Section, Table, Text, section
from msprof_py.units import counted, date, duration, listed, percent, size, whole
from msprof_py.vocabulary.findings import Finding
from msprof_py.vocabulary.ranks import RankList

if TYPE_CHECKING:
    from msprof_py.analyses.trend import Trend

_SERIES_DETAILED = 5
_JOBS_LISTED = 14
_GROWTH = "{:+.1f}%".format


def page(trend: "Trend") -> Document:
    top = trend.top if trend.top >= 0 else None
    empty = None if trend.series else Text(f"{trend.database} holds no jobs to show.")
    chapters = [Chapter("", sections=[section("empty", "", empty), _overview(trend)])]
    for series in trend.series[: top and max(top // 2, _SERIES_DETAILED)]:
        span = f"from {date(series.jobs[0].start_ns)} to {date(series.jobs[-1].start_ns)} UTC"
        sections = [
            section("verdict", "", *series_verdict(series)),
            section("trend", "Over time", *_over_time(series, top)),
        ]
        if series.changes:
            title = "What changed from the baseline (A) to the latest job (B)"
            sections += [section("causes", title, *diff.reasons(series.changes)), diff.breakdown(series.changes)]
            sections += diff.details(series.changes)
        chapters.append(Chapter(f"Series {series.name}", [counted(len(series.jobs), "job"), span], sections))
    gate = Text(verdict(trend), strong=True) if trend.is_gate or trend.not_judged else None
    others = section("findings", "", *_sentences([f for f in trend.findings if f.section != "hosts"]))
    return Document("Trend", [*chapters, Chapter("", sections=[_hosts(trend, top), others, section("gate", "", gate)])])


def report_section(series: Series) -> Section | None:
    """A job among the earlier ones of its series."""
    reasons = diff.reasons(series.changes) if series.changes else []
    title = f"Trend: this job and {counted(len(series.jobs) - 1, 'earlier job')}"
    return section("trend", title, *series_verdict(series), *reasons, *_over_time(series, _JOBS_LISTED))


def verdict(trend: "Trend") -> str:
    limits = (("", trend.fail_over), (" for memory", trend.fail_over_memory))
    limit = "the limit is " + " and ".join(f"{value:g}%{what}" for what, value in limits if value is not None)
    if failing := [series for series in trend.series if series.regression]:
        return f"Regression: {listed([_failure(series) for series in failing])}, and {limit}."
    if trend.not_judged:
        more = f" So it is with {len(trend.not_judged) - 1:,} more." if trend.not_judged[1:] else ""
        return f"The newest run could not be judged. {trend.not_judged[0]}{more}"
    short = sum(series.verdict == "too_short" for series in trend.series)
    unjudged = f" {short:,} of {len(trend.series):,} series {'is' if short == 1 else 'are'} too short to judge."
    return f"No regression: {limit}.{unjudged * bool(short)}"


def _failure(series: Series) -> str:
    name = series.jobs[-1].name
    if series.verdict != "slower" or any(finding.code == "memory_regression" for finding in series.findings):
        growth = series.memory_growth_percent
        return f"{name} has no memory peak" if growth is None else f"{name} needs {growth:.1f}% more memory"
    return f"{name} is {series.slowdown_percent:.1f}% slower{f' in {series.phase}' if series.phase else ''}"


def _overview(trend: "Trend") -> Section | None:
    choose = Text("The first ones follow. Choose another with --job and the name of its latest job.", quiet=True)
    blocks = series_table(trend.series), choose if len(trend.series) > _SERIES_DETAILED else None
    return section("series", f"{len(trend.series):,} series", *blocks) if len(trend.series) > 1 else None


def series_table(series: Sequence[Series]) -> Table | None:
    columns: dict[str, Format] = {"series": None, "latest": None, "jobs": whole, "step": duration}
    columns |= {"baseline": duration, "change": _GROWTH, "verdict": None}
    rows = (
        (one.name, last.name, len(one.jobs), last.step_ns, one.baseline_ns, one.slowdown_percent, word)
        for one in series
        for last, word in [(one.jobs[-1], "dormant" if one.dormant else one.verdict.replace("_", " "))]
    )
    return Table.of(columns, rows)


def series_verdict(series: Series) -> list[Text]:
    if series.verdict != "unchanged":
        return _sentences(series.findings, strong=True)
    latest, noise = series.jobs[-1], percent(series.noise_ns or 0, series.baseline_ns or 1)
    is_load = any(finding.code == "different_load" for finding in series.findings)
    text = (
        f"No {'clear ' * is_load}change in {latest.name}: a {step_of(series.phase)} takes {duration(latest.step_ns)} "
        f"against {duration(series.baseline_ns)}, the median of {counted(series.baseline_jobs, 'earlier job')}. "
        f"Noise alone moves it by up to {noise}."
    )
    return [Text(text, strong=True), *_sentences(series.findings)]


def _sentences(findings: Sequence[Finding], strong: bool = False) -> list[Text]:
    return [Text(f"{one.text} {one.remedy}".strip(), strong=strong and one is findings[0]) for one in findings]


def _over_time(series: Series, top: int | None) -> list[Block | None]:
    jobs = series.jobs[-max(top, _JOBS_LISTED) :] if top is not None else series.jobs
    reference_ns = series.baseline_ns or series.jobs[0].step_ns or 1
    columns: dict[str, Format] = {"job": None, "started (UTC)": None, "step": duration, "change": _GROWTH}
    columns |= {"MFU": percent, "memory": size, "note": None}
    rows = (
        (job.name, date(job.start_ns), job.step_ns, growth, job.mfu, job.memory_peak_bytes, note if any_note else None)
        for notes in [[_note(series, job) for job in jobs]]
        for any_note in [any(notes)]
        for job, note in zip(jobs, notes, strict=True)
        for growth in [100 * (job.step_ns / reference_ns - 1)]
    )
    against = f"Each change is against {'the baseline' if series.baseline_ns else 'the first job'}."
    earlier = len(series.jobs) - len(jobs)
    more = f" The table leaves out {counted(earlier, 'earlier job')}." * bool(earlier)
    return [*_charts(series), Table.of(columns, rows), Text(against + more, quiet=True)]


def _note(series: Series, job: Point) -> str:
    changes = [change for change in series.lasting_changes if (change.job, change.start_ns) == (job.name, job.start_ns)]
    slow = dict.fromkeys(rank.hostname or f"rank {rank.rank_id}" for rank in job.stragglers)
    notes = [f"lasting {change.percent:+.1f}%" for change in changes]
    return "; ".join([*notes, *[f"straggler: {listed([*slow], 2)}"] * bool(slow)])


def _charts(series: Series) -> list[Block | None]:
    jobs, when = series.jobs, Axis("Started", "date")
    if len(jobs) < 2:
        return []
    x, steps = [job.start_ns for job in jobs], [job.step_ns for job in jobs]
    if any(later - earlier < SAME_MOMENT_NS for earlier, later in pairwise(x)):
        x, when = list(range(1, len(jobs) + 1)), Axis("Job")
    tips = [f"{job.name}: {duration(job.step_ns)}. {_note(series, job)}".strip() for job in jobs]
    lines = [charts.Series("step", x, steps, tips)]
    if series.baseline_ns:
        for name, level_ns in (("baseline", 0), ("baseline and noise", series.noise_ns or 0)):
            colour = "quiet" if level_ns else "good"
            lines.append(charts.Series(name, [x[0], x[-1]], [series.baseline_ns + level_ns] * 2, (), "dashed", colour))
    held_up = [job.step_ns if job.stragglers else None for job in jobs]
    lines.append(charts.Series("had a straggler", x, held_up, tips, "points", "communication"))
    if series.verdict == "slower":
        lines.append(charts.Series("slower", x[-1:], steps[-1:], tips[-1:], "points", "bad"))
    parts = {"compute": "compute_ns", "exposed communication": "exposed_communication_ns", "idle": "free_ns"}

    def chart(title: str, unit: str, fields: dict[str, str]) -> Block | None:
        drawn = [charts.Series(name, x, [getattr(job, field) for job in jobs]) for name, field in fields.items()]
        return charts.lines(title, when, Axis("", unit), drawn, height=200)

    return [
        charts.lines("The step of each job", when, Axis("Step", "ns"), lines),
        chart("The parts of the step", "ns", parts),
        chart("MFU", "share", {"MFU": "mfu"}),
        chart("Memory peak", "bytes", {"memory peak": "memory_peak_bytes"}),
    ]


def _hosts(trend: "Trend", top: int | None) -> Section | None:
    columns: dict[str, Format] = {"host": None, "jobs": whole, "ranks": None, "cause": None}
    columns |= {"cost, at most": percent, "last in": None}
    rows = (
        (host.hostname, host.jobs, str(RankList.of(host.ranks)), ", ".join(host.causes), host.share, host.last_job)
        for host in trend.hosts[:top]
    )
    sentences = _sentences([finding for finding in trend.findings if finding.section == "hosts"][:1])
    return section("hosts", "Hosts that were stragglers again and again", *sentences, Table.of(columns, rows))
