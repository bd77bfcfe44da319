"""The report of one project."""

from pathlib import Path

import numpy as np
from sqlalchemy import literal_column

from msprof_py.analysis.activity import activity
from msprof_py.analysis.findings import project_findings, shortened
from msprof_py.analysis.members import MAIN_DEVICES
from msprof_py.analysis.project_summary import ProjectSummary, summarise_project
from msprof_py.arrays import Frame, encode
from msprof_py.exporters.html import tables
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
from msprof_py.store.schema import analysed
from msprof_py.store.view_model import DatabaseView
from msprof_py.units import counted


def project_page(view: DatabaseView, database: Path, steps: StepRange | None) -> str:
    summary = summarise_project(view, database, steps, top=MOST_ROWS + 1)
    chosen = f"{MAIN_DEVICES} AND {condition(steps)}"
    rows = view.columns(analysed.step_breakdown, "device_id", *STEP_COLUMNS, where=literal_column(chosen))
    sections = [
        breakdown_section(rows, rows.device_id, "device"),
        heat_section(rows, rows.device_id, "device"),
        _strip(view, rows),
        tables.operators(summary.operators),
        tables.framework("framework", "Framework operators", summary.framework_operators),
        tables.framework("modules", "Modules", summary.modules),
        tables.framework("annotations", "Annotations", summary.annotations),
        tables.collectives(summary.collectives),
        _links(view),
        memory_section(view, summary.memory, steps),
        tables.host_calls(summary.host_calls),
        tables.diagnostics(summary.diagnostics),
    ]
    findings = project_findings(view, summary, steps)
    if not findings and not summary.devices:
        sections.insert(0, Section("empty", "Nothing to show", "The capture holds no device task and no host span."))
    return render(summary.project, _facts(summary), [Chapter("", findings, sections)])


def _facts(summary: ProjectSummary) -> list[object]:
    return [
        *dict.fromkeys([summary.producer, *(device.name for device in summary.devices)]),
        summary.rank_id is not None and f"rank {summary.rank_id}",
        summary.hostname and f"on {summary.hostname}",
        counted(summary.task_count, "device task"),
        counted(summary.span_count, "host span"),
        summary.steps and f"steps {summary.steps} only",
    ]


def _strip(view: DatabaseView, steps: Frame) -> Section | None:
    if not steps.length:
        return None
    [step] = steps.take(np.array([typical_row(steps)])).rows()
    strip = Strip("", step.start_ns, step.end_ns, activity(view, step.device_id, step.start_ns, step.end_ns))
    device = f" on device {step.device_id}" if len(np.unique(steps.device_id)) > 1 else ""
    note = f"Step {step.index_id}{device}, which is of median length." if steps.length > 1 else ""
    return strip_section("Inside one step", note, [strip])


def _links(view: DatabaseView) -> Section | None:
    """One project knows only its own transfers, and numbers their ends within each group."""
    rows = view.query(
        """SELECT src_rank, dst_rank, transport, coalesce(group_name, l.group_id, '?') AS "group",
               transfers, bytes, duration_ns, bandwidth_gbps
           FROM links l LEFT JOIN (SELECT group_id, max(group_name) AS group_name FROM communication_ops GROUP BY 1)
               USING (group_id)
           WHERE transport != 'LOCAL' AND duration_ns > 0 AND src_rank IS NOT NULL ORDER BY bandwidth_gbps"""
    )
    if not rows:
        return None
    sources = np.array([f"{row['src_rank']} in {shortened(row['group'], 24)}" for row in rows], object)
    return link_section(
        rows, Axis.of("From rank", [encode(sources)], sources), "Ranks are numbered within their group."
    )
