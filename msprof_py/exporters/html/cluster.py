"""The report of a cluster: a chapter for each job. Detail that `cluster.db` lacks comes from a rank or two."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, literal_column

from msprof_py.analysis.activity import activity
from msprof_py.analysis.cluster_summary import ClusterSummary, JobSummary, summarise_cluster
from msprof_py.analysis.findings import Finding, knows_launches, memory_bound, ranked
from msprof_py.analysis.job_findings import job_findings
from msprof_py.analysis.members import Member, cluster_members
from msprof_py.analysis.project_summary import Diagnostic, select, summarise_project
from msprof_py.analysis.results import open_result
from msprof_py.arrays import Array, Frame, match, pick
from msprof_py.exporters.html import job_tables, tables
from msprof_py.exporters.html.grids import Axis
from msprof_py.exporters.html.links import link_section
from msprof_py.exporters.html.memory import memory_section
from msprof_py.exporters.html.page import MOST_ROWS, Chapter, Section, render
from msprof_py.exporters.html.steps import (
    STEP_COLUMNS,
    Strip,
    breakdown_section,
    heat_section,
    strip_section,
    typical_row,
)
from msprof_py.selection import StepRange, condition
from msprof_py.store.schema import cluster
from msprof_py.store.view_model import DatabaseView
from msprof_py.units import counted

_MOST_JOBS = 4
_MOST_RANK_ROWS = 1024
_RANKS_WITH_WARNINGS_READ = 16


class _Detail(NamedTuple):
    sections: Sequence[Section | None] = ()
    finding: Finding | None = None
    launches_known: bool = True


def cluster_page(view: DatabaseView, database: Path, steps: StepRange | None) -> str:
    summary = summarise_cluster(view, database, steps, top=-1)
    members = [member for member in cluster_members(view, database) if member.database.is_file()]
    jobs = sorted(summary.jobs, key=lambda job: (not job.stragglers, -len(job.ranks), -job.job_id))[:_MOST_JOBS]
    chapters = []
    if len(summary.jobs) != 1:
        note = (
            f"The {len(jobs)} below are those with stragglers or the most ranks. For another, run batch on its folder."
        )
        overview = job_tables.jobs(summary.jobs, note if len(jobs) < len(summary.jobs) else "")
        chapters.append(Chapter("", [], [overview, tables.diagnostics(_notes(summary, None))]))
    for job in jobs:
        ranks = {member.rank_id: member for member in members if member.job_id == job.job_id}
        chapters.append(_chapter(view, summary, job, ranks, steps))
    facts = _facts(jobs[0]) if len(summary.jobs) == 1 else [counted(len(summary.jobs), "job")]
    return render(database.resolve().parent.name, [*facts, steps and f"steps {steps} only"], chapters)


def _facts(job: JobSummary) -> list[object]:
    hosts = {rank.hostname for rank in job.ranks} - {None}
    return [
        counted(job.rank_count, "rank") + (f" of {job.world_size:,}" if job.missing_ranks and job.world_size else ""),
        hosts and counted(len(hosts), "host"),
        job.rank_count and job.parallel_mode.replace("_", " "),
        job.collectives and f"{counted(job.collectives, 'collective')} matched",
    ]


def _chapter(
    view: DatabaseView,
    summary: ClusterSummary,
    job: JobSummary,
    ranks: dict[int | None, Member],
    steps: StepRange | None,
) -> Chapter:
    is_alone = len(summary.jobs) == 1
    chosen: ColumnElement[bool] = literal_column(f"job_id = {job.job_id} AND {condition(steps)}")
    rows = view.columns(cluster.step_breakdown, "rank_id", "device_id", *STEP_COLUMNS, where=chosen)
    delays = view.columns(cluster.step_delays, "rank_id", "model_id", "index_id", "delay_ns", where=chosen)
    notes = [*_notes(summary, job.job_id), *(_notes(summary, None) if is_alone else ()), *_rank_notes(job, ranks)]
    # The straggler, if there is one, and then a rank of median compute time.
    by_compute = sorted((rank for rank in job.ranks if rank.rank_id in ranks), key=lambda rank: rank.compute_ns)
    picks = [rank.rank_id for rank in job.stragglers[:1]]
    picks += [rank.rank_id for rank in by_compute[(len(by_compute) - 1) // 2 :][:1]]
    shown = [ranks[rank_id] for rank_id in dict.fromkeys(picks) if rank_id in ranks]
    detail = _detail(shown[-1], steps) if shown else _Detail()
    sections = [
        breakdown_section(rows, rows.rank_id, "rank"),
        heat_section(
            rows, rows.rank_id, "rank", [("Waiting that it caused", _caused(rows, delays))] * bool(job.stragglers)
        ),
        _strip(rows, shown),
        job_tables.ranks(job, _MOST_RANK_ROWS // min(len(summary.jobs), _MOST_JOBS)),
        job_tables.operators(job),
        *detail.sections,
        _links(view, job.job_id),
        job_tables.left_out(job),
        tables.diagnostics(sorted(notes, key=lambda note: note.severity != "warning")),
    ]
    findings = ranked([*job_findings(view, job, notes, steps, detail.launches_known), detail.finding])
    title = f"Job {job.job_id} ({job.name}): {', '.join(str(fact) for fact in _facts(job) if fact)}"
    return Chapter("" if is_alone else title, findings, sections)


def _notes(summary: ClusterSummary, job_id: int | None) -> list[Diagnostic]:
    own = (note for note in summary.diagnostics if note.job_id == job_id)
    return [Diagnostic(note.severity, note.code, note.source, note.count, note.message) for note in own]


def _rank_notes(job: JobSummary, ranks: dict[int | None, Member]) -> list[Diagnostic]:
    notes = []
    readable = [rank_id for rank_id in job.ranks_with_warnings if rank_id in ranks][:_RANKS_WITH_WARNINGS_READ]
    for rank_id in readable:
        with open_result(ranks[rank_id].database) as view:
            columns = f"severity, code, 'rank {rank_id}, ' || source AS source, count, message"
            notes += select(view, Diagnostic, f"SELECT {columns} FROM diagnostics WHERE severity = 'warning'")
    if unread := len(job.ranks_with_warnings) - len(readable):
        message = "These further ranks have warnings, which their own databases list."
        notes.append(Diagnostic("warning", "rank_warnings", "ranks", unread, message))
    if missing := job.rank_count - len(ranks):
        message = "The databases of these ranks are not where cluster.db says, so the report has no detail from them."
        notes.append(Diagnostic("info", "rank_database_missing", "ranks", missing, message))
    return notes


def _caused(steps: Frame, delays: Frame) -> Array:
    keys = ("rank_id", "model_id", "index_id")
    return pick(delays.delay_ns, match([delays[key] for key in keys], [steps[key] for key in keys]), 0)


def _detail(member: Member, steps: StepRange | None) -> _Detail:
    note = f"On rank {member.rank_id}, a typical one."
    with open_result(member.database) as view:
        summary = summarise_project(view, member.database, steps, top=MOST_ROWS + 1)
        sections = [
            tables.framework("framework", "Framework operators", summary.framework_operators, note),
            tables.collectives(summary.collectives, note),
            memory_section(view, summary.memory, steps, note),
        ]
        return _Detail(sections, memory_bound(view, steps, f" on rank {member.rank_id}"), knows_launches(view))


def _strip(steps: Frame, shown: Sequence[Member]) -> Section | None:
    first = steps.take(steps.rank_id == shown[0].rank_id) if shown else steps.take(slice(0))
    if not first.length:
        return None
    row, strips = typical_row(first), []
    same = steps.take((steps.model_id == first.model_id[row]) & (steps.index_id == first.index_id[row]))
    for member in shown:
        for step in same.take(np.flatnonzero(same.rank_id == member.rank_id)[:1]).rows():
            with open_result(member.database) as view:
                lanes = activity(view, step.device_id, step.start_ns, step.end_ns)
            strips.append(Strip(f"Rank {member.rank_id}", step.start_ns, step.end_ns, lanes))
    who = "the worst straggler and a typical rank, each from its own start" if len(strips) > 1 else "one rank"
    return strip_section("Inside one step", f"Step {first.index_id[row]}, on {who}.", strips)


def _links(view: DatabaseView, job_id: int) -> Section | None:
    rows = view.query(
        """SELECT src_rank, dst_rank, transport, group_id, transfers, bytes, duration_ns, bandwidth_gbps FROM links
           WHERE job_id = :job AND transport != 'LOCAL' AND dst_rank IS NOT NULL AND bandwidth_gbps IS NOT NULL
           ORDER BY slow DESC, bandwidth_gbps""",
        job=job_id,
    )
    return link_section(rows, Axis.of("From rank", [np.array([row["src_rank"] for row in rows])])) if rows else None
