"""Where the time went. The report shows these same sections, and charts between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from msprof_py.analyses._answer import STEPS_FOUND, job_title, warning
from msprof_py.analyses._model import model_sentences
from msprof_py.analyses.efficiency.page import mfu_sentence
from msprof_py.analyses.summary import tables
from msprof_py.present.document import Chapter, Document, Findings, Format, Section, Shares, Table, Text, section
from msprof_py.results.breakdown import Breakdown, RankTime, mean_breakdown
from msprof_py.results.capture import Diagnostic
from msprof_py.results.listing import JobLine
from msprof_py.results.steps import Period
from msprof_py.units import counted, date, duration, percent, rate, size, whole
from msprof_py.vocabulary.ranks import RankList

if TYPE_CHECKING:
    from msprof_py.analyses.summary.record import JobSummary, Summary

JOBS_DETAILED = 3
_YEAR_2001_NS = 10**18
"""An earlier time counts from a machine's start or the capture's, and is no date."""


def page(summary: Summary) -> Document:
    top = summary.top if summary.top >= 0 else None
    chapters = [*warning(summary.out_of_date), overview(summary, top)]
    for job in worst_jobs(summary):
        lists = [ranks(job, top), hangs(job, top), *tables.sections(job, top), slow_links(job, top), left_out(job, top)]
        sections = [step(job, bool(summary.selection)), model(job), findings(job), *lists, diagnostics(job.diagnostics)]
        chapters.append(Chapter(*heading(summary, job), sections))
    return Document(summary.name, chapters)


def brief(summary: Summary) -> Document:
    """What `parse` and `batch` print. They send the warnings to stderr."""
    chapters = [Chapter("", sections=[listing(summary.listing, 10)])]
    for job in worst_jobs(summary):
        sections = [step(job, bool(summary.selection)), findings(job)]
        if job.detail:
            notes = [note for note in job.diagnostics if note.severity != "warning"]
            top_work = tables.operators(job) or tables.host_calls(job.detail.host_calls)
            sections += [tables.collectives(job.detail.collectives), top_work, diagnostics(notes)]
        chapters.append(Chapter(*heading(summary, job), sections))
    return Document(summary.name, chapters)


def worst_jobs(summary: Summary, most: int = JOBS_DETAILED) -> list[JobSummary]:
    by_id = {job.job_id: job for job in summary.jobs}
    return [by_id[line.job_id] for line in summary.listing[:most] if line.job_id in by_id]


def overview(summary: Summary, top: int | None) -> Chapter:
    """What concerns no one job."""
    notes = [note for note in summary.diagnostics if note.job_id is None]
    loose = [Diagnostic(note.severity, note.code, note.source, note.count, note.message) for note in notes]
    empty = None if summary.listing else section("empty", "", Text(f"{summary.database} holds no jobs."))
    return Chapter("", sections=[empty, listing(summary.listing, top and 2 * top), diagnostics(loose)])


def listing(jobs: Sequence[JobLine], top: int | None) -> Section | None:
    if len(jobs) < 2:
        return None
    columns: dict[str, Format] = {
        "job": str,
        "folder": None,
        "began (UTC)": None,
        "ranks": whole,
        "left out": whole,
        "mean step": duration,
    }
    columns |= {"exposed comm.": percent, "idle": percent, "stragglers": None}
    rows = (
        (job.job_id, job.name, began, job.rank_count, job.left_out or None, job.mean_step_ns, *shares, slow)
        for job in jobs[:top]
        for shares in [(job.exposed_share, job.idle_share)]
        for began in [date(job.start_ns) if job.start_ns and job.start_ns > _YEAR_2001_NS else None]
        for slow in [job.stragglers and f"rank{'s' if ',' in job.stragglers else ''} {job.stragglers}"]
    )
    choose = Text("Choose one with --job.", quiet=True)
    title = f"{counted(len(jobs), 'job')}, worst first"
    return section("jobs", title, Table.of(columns, rows), tables.more(jobs, top, "job"), choose)


def heading(summary: Summary, job: JobSummary) -> tuple[str, list[object]]:
    hosts = sorted({rank.hostname for rank in job.ranks if rank.hostname})
    capture = job.detail and job.detail.capture
    names = [job.detail.capture.producer, *(device.name for device in job.detail.devices)] if job.detail else []
    facts: list[object] = list(dict.fromkeys(names))
    world = f" of {job.world_size:,}" if job.world_size and job.world_size > job.rank_count else ""
    if capture and job.rank_count == 1:
        facts += [
            capture.rank_id is not None and f"rank {capture.rank_id}{world}",
            hosts and f"on {hosts[0]}",
            not summary.selection and capture.task_count and counted(capture.task_count, "device task"),
            not summary.selection and capture.span_count and counted(capture.span_count, "host span"),
            capture.partial and "cut short",
        ]
    else:
        mode = job.parallel_mode.replace("_", " ") + ("" if job.mode_stated else " (inferred)")
        facts += [
            counted(job.rank_count, "rank") + world,
            hosts and counted(len(hosts), "host"),
            job.rank_count and job.parallel_mode != "unknown" and mode,
            job.collectives and f"{counted(job.collectives, 'collective')} matched",
        ]
    title = job_title(summary.name, job.job_id, job.name, len(summary.listing))
    return title, [*facts, job.steps_found and STEPS_FOUND, summary.selection and f"{summary.selection} only"]


def step(job: JobSummary, is_narrowed: bool) -> Section | None:
    if job.step is None:
        text = "The capture holds no work to break down." if job.rank_count else "No rank of this job could be read."
        return section(
            "step", "", Text("None of the chosen steps is in this job." if is_narrowed and job.rank_count else text)
        )
    typical, devices = job.step, job.detail.devices if job.detail else []
    ranks = f", as a mean of {len(job.ranks):,} ranks" * (len(job.ranks) > 1)
    several = f" (median of {typical.steps:,}; {duration(typical.min_ns)} to {duration(typical.max_ns)})"
    a_step = f"A {typical.phase + ' ' if typical.phase else ''}step takes {duration(typical.period_ns)}"
    a_step += several if typical.steps > 1 else ""
    title, parts, within = a_step + ranks, _parts(typical), None
    if job.is_window and job.ranks:
        mean = mean_breakdown(job.ranks)
        title, parts = f"The window holds {duration(mean.span_ns)}{ranks}", _parts(mean)
        within = Text(f"{a_step}, of those that lie wholly within it.") if typical.marked else None
    elif not typical.marked:
        title = f"The run takes {duration(typical.period_ns)}{ranks}; it has no step marks"
    on_host = bool(devices) and all(device.device_id < 0 for device in devices)
    note = "There is no device work, so the host's operators count as compute." * on_host
    if job.detail and len(job.detail.serving) > 1:
        note = "The table under Serving has the other phases."
    names = ("Host" if device.device_id < 0 else f"Device {device.device_id}" for device in devices)
    columns = {"whole run" if not typical.marked else "all steps": None, "time": duration} | _SHARES
    rows = ((name, device.span_ns, *_shares([device])) for name, device in zip(names, devices, strict=True))
    by_device = Table.of(columns, rows) if len(devices) > 1 and len(job.ranks) == 1 else None
    used = job.detail.utilisation if job.detail else None
    mfu = Text(mfu_sentence(used, len(job.ranks))) if used and used.tflops is not None else None
    return section("step", title, parts, within, mfu, by_device, note=note)


def _parts(time: Period | Breakdown) -> Shares:
    hidden_ns = time.communication_ns - time.exposed_communication_ns
    hidden = f"{percent(hidden_ns, time.communication_ns)} of {duration(time.communication_ns)} is hidden"
    reasons = {"waiting for launches": time.launch_wait_ns, "copying": time.memory_ns}
    idle = ", ".join(f"{duration(part)} {reason}" for reason, part in reasons.items() if part > time.free_ns / 100)
    exposed = ("exposed communication", time.exposed_communication_ns, hidden if time.communication_ns else "")
    return Shares([("compute", time.compute_ns, ""), exposed, ("idle", time.free_ns, idle)])


def model(job: JobSummary) -> Section | None:
    stage = job.detail and job.detail.model
    if not stage or not stage.model.layers:
        return None
    title = "The model" if stage.stage is None else f"The model, on stage {stage.stage}, which computes longest"
    return section("model", title, *map(Text, model_sentences(stage)))


def findings(job: JobSummary) -> Section | None:
    block = Findings(job.findings, job.step.period_ns if job.step else None, evidence=False) if job.findings else None
    return section("findings", "Findings", block)


_SHARES = dict.fromkeys(("compute", "exposed comm.", "idle"), percent)


def _shares(times: Sequence[Breakdown], *more: str) -> list[float | None]:
    span = sum(time.span_ns for time in times) or 1
    names = ("compute_ns", "exposed_communication_ns", "free_ns", *more)
    return [sum(getattr(time, name) for time in times) / span for name in names]


def ranks(job: JobSummary, top: int | None) -> Section | None:
    """Stragglers come first, in the order of the findings, and the others by number."""
    if len(job.ranks) < 2:
        return None
    place = {rank.rank_id: index for index, rank in enumerate(job.stragglers)}
    shown = sorted(job.ranks, key=lambda rank: place.get(rank.rank_id, len(place)))[:top]
    has_bubbles, has_waits = any(r.bubble_ns for r in job.ranks), any(r.wait_ns is not None for r in job.ranks)

    def figures(times: Sequence[RankTime]) -> tuple[float | None, ...]:
        *shares, bubble = _shares(times, "bubble_ns")
        means = [sum(getattr(t, name) or 0 for t in times) / len(times) for name in ("span_ns", "wait_ns", "delay_ns")]
        return means[0], *shares, bubble if has_bubbles else None, *(time if has_waits else None for time in means[1:])

    columns = {"rank": str, "host": None, "time": duration, **_SHARES, "bubble": percent}
    columns |= {"waited for peers": duration, "delayed peers": duration}
    rows = [(rank.rank_id, rank.hostname, *figures([rank])) for rank in shown] + [("mean", None, *figures(job.ranks))]
    verdict = "No rank that was captured is a straggler." if job.missing_ranks else "No rank is a straggler."
    if not has_waits:
        verdict = "No collectives match across ranks, so no straggler can be named."
    table = Table.of(columns, rows)
    blocks = (
        table and replace(table, totals=1),
        tables.more(job.ranks, top, "rank"),
        None if job.stragglers else Text(verdict),
    )
    return section("ranks", "Ranks", *blocks)


def hangs(job: JobSummary, top: int | None) -> Section | None:
    places = defaultdict(list)
    for hang in job.hangs:
        places[hang.last_finished, hang.first_unfinished].append(hang.rank_id)
    # The odd ones out come first: a rank that never launched what the others wait in is the likely cause.
    rows = [
        (RankList.of(ranks).in_words(), finished, unfinished or "none launched")
        for (finished, unfinished), ranks in sorted(places.items(), key=lambda at: (bool(at[0][1]), len(at[1])))
    ]
    table = Table.of(dict.fromkeys(("ranks", "last finished", "first unfinished")), rows[:top])
    title = "Communication that never finished: the job hung, or its capture stopped"
    return section("hangs", title, table, tables.more(rows, top, "row"))


def slow_links(job: JobSummary, top: int | None) -> Section | None:
    columns: dict[str, Format | None] = {"from": str, "to": str, "transport": None, "moved": size}
    columns |= {"bandwidth": rate, "typical": rate}
    rows = (
        (link.src_rank, link.dst_rank, link.transport, link.bytes, link.bandwidth_gbps, link.typical_gbps)
        for link in job.slow_links[:top]
    )
    title = "Slow links, over the whole run"
    return section("slow-links", title, Table.of(columns, rows), tables.more(job.slow_links, top, "link"))


def left_out(job: JobSummary, top: int | None) -> Section | None:
    lines = (Text(f"{row.status}: {row.message}") for row in job.left_out[:top])
    return section("left-out", "Left out", *lines, tables.more(job.left_out, top, "project"))


def diagnostics(notes: Sequence[Diagnostic]) -> Section | None:
    by_code = defaultdict(list)
    for note in notes:
        by_code[note.severity, note.code].append(note)
    lines = []
    for same in by_code.values():
        lines += [Text(str(note)) for note in same[:3]]
        lines += [Text(f"... and {len(same) - 3:,} more of {same[0].code}.", quiet=True)] * (len(same) > 3)
    return section("diagnostics", "Diagnostics", *lines)
