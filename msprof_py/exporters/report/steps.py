"""The report's charts of all steps: their breakdown, and every rank in every step. A click chooses a step."""

from typing import NamedTuple

import numpy as np

from msprof_py.analyses.summary.record import JobSummary
from msprof_py.arrays import Array, Frame, Ints, run_starts
from msprof_py.exporters.report.timeline import Timeline
from msprof_py.present.charts import AXIS_HEIGHT, bars
from msprof_py.present.document import Axis, Chart, Key, Section, Text, View, section
from msprof_py.results import Job
from msprof_py.results.serving import phases
from msprof_py.results.steps import UNUSUAL_STEP, periods, unusual_steps
from msprof_py.units import counted, duration

_MOST_BARS = 300
_MOST_ROWS, _MOST_COLUMNS = 64, 100
_VISIBLE_SHARE = 0.1
"""Cells take the whole range of shades only if they differ by this share of a step, so that noise stays pale."""
_PARTS = {"compute": "compute_ns", "exposed communication": "exposed_communication_ns", "idle": "free_ns"}
_MEASURES = {
    "delay_ns": ("Delayed peers", "bad", "kept its peers waiting through its own fault: it is the slow one"),
    "compute_ns": ("Compute", "compute", "computed for longer: it is slower, or has more work"),
    "wait_ns": (
        "Waited for peers",
        "communication",
        "waited longer for others. A pale rank need not be slow: it may have been held up itself",
    ),
    "exposed_communication_ns": (
        "Exposed communication",
        "communication",
        "spent longer in communication, which includes waiting for others",
    ),
    "free_ns": ("Idle", "quiet", "stood idle for longer, often waiting for its host"),
    "period_ns": (
        "Step time",
        "host",
        "took longer. Ranks wait for each other, so this shows slow steps, not slow ranks",
    ),
}
"""The name, the colour, and what a strong colour says of a rank."""
_LOW_ON_A_SLOW_RANK = ("wait_ns", "exposed_communication_ns")


class Bins(NamedTuple):
    """The positions on an axis. Past the number that can be seen, neighbours share one."""

    labels: list[str]
    of_row: Ints
    size: int

    @staticmethod
    def of(numbers: Array, most: int) -> "Bins":
        distinct, of_row = np.unique(numbers, return_inverse=True)
        size = -(-len(distinct) // most)
        parts = (distinct[low : low + size] for low in range(0, len(distinct), size))
        return Bins([f"{p[0]}-{p[-1]}" if len(p) > 1 else f"{p[0]}" for p in parts], of_row // size, size)


def highest(values: Array, *bins: Ints) -> Ints:
    """The row with the highest value in each bin, in the order of the bins."""
    order = np.lexsort((-values, *reversed(bins)))
    return order[run_starts(*(column[order] for column in bins))]


def cells(rows: Array, columns: Array, gap: float) -> dict[str, Array]:
    half = 0.5 - gap / 2
    return {"left": columns - half, "right": columns + half, "low": rows - half, "high": rows + half}


def grid_height(rows: int) -> int:
    return AXIS_HEIGHT + min(26 * rows, 120 + 12 * rows, 448)


def breakdown(job: Job, timeline: Timeline) -> Section | None:
    steps = periods(job)
    if len(steps) < 2 or not job.step_ns:
        return None
    bins = Bins.of(np.array([step.index_id for step in steps]), _MOST_BARS)
    shown = [steps[row] for row in highest(np.array([step.period_ns for step in steps]), bins.of_row)]
    names = [str(step.index_id) for step in shown]
    series = {name: [getattr(step, column) for step in shown] for name, column in _PARTS.items()}
    extra = {"step": names, "more": [timeline.elsewhere(step.index_id) for step in shown]}
    chart = bars("The time of each step", Axis("Step", labels=names), Axis("", "ns"), series, extra=extra)
    slow = None
    for step in (unusual := unusual_steps(job)).take(slice(1)).rows():
        text = f"Step {step.index_id} takes {duration(step.period_ns)}, {step.period_ns / step.usual_ns:,.1f} times "
        text += f"as long as the typical {step.phase + ' ' if step.phase else ''}step."
        if unusual.length > 1:
            text += f" {counted(unusual.length - 1, 'more step')} took at least {UNUSUAL_STEP} times as long."
        slow = Text(text, strong=True)
    note = "Click a bar to see that step in the timeline."
    note += f" Each bar is the mean of {len(job.ranks):,} ranks." * (len(job.ranks) > 1)
    note += f" Of every {bins.size:,} steps, the slowest is drawn." * (bins.size > 1)
    return section("breakdown", "Step by step", slow, chart, note=note)


def serving(job: Job, figures: JobSummary) -> list[Chart | None]:
    found = phases(job)
    names = Axis(labels=[f"{phase.phase}, {counted(phase.steps, 'step')}" for phase in found])
    series: dict[str, list[float | None]] = {
        "device busy": [phase.total_ns * (1 - phase.idle_share) for phase in found],
        "idle": [phase.total_ns * phase.idle_share for phase in found],
        "waiting for requests": [phase.waiting_ns for phase in found],
    }
    return [bars("The time of each phase", names, Axis("All its steps", "ns"), series, horizontal=True)]


def heat_map(steps: Frame, figures: JobSummary, timeline: Timeline) -> Section | None:
    if len(np.unique(steps.rank_id)) < 2:
        return None
    rows, columns = Bins.of(steps.rank_id, _MOST_ROWS), Bins.of(steps.index_id, _MOST_COLUMNS)
    measures = [name for name in _MEASURES if steps[name].any() and (name != "delay_ns" or figures.stragglers)]
    views = [_heat(steps, name, rows, columns, timeline) for name in measures]
    axes = Axis("Step", labels=columns.labels), Axis("Rank", labels=rows.labels)
    chart = Chart("Every rank in every step", *axes, views, height=grid_height(len(rows.labels)))
    note = "Click a cell to see that step in the timeline."
    return section("heat-map", "Ranks by step", chart if views else None, note=note)


def _heat(steps: Frame, measure: str, rows: Bins, columns: Bins, timeline: Timeline) -> View:
    name, colour, meaning = _MEASURES[measure]
    is_least = measure in _LOW_ON_A_SLOW_RANK and rows.size > 1
    chosen = highest(-steps[measure] if is_least else steps[measure], rows.of_row, columns.of_row)
    values, low = steps[measure][chosen], steps[measure].min()
    extent = max(values.max() - low, _VISIBLE_SHARE * float(np.median(steps.period_ns)), 1)
    places = list(zip(steps.rank_id[chosen].tolist(), steps.index_id[chosen].tolist(), values.tolist(), strict=True))
    marks = cells(rows.of_row[chosen], columns.of_row[chosen], 0.06 * (len(rows.labels) <= 32)) | {
        "colour": [colour] * len(chosen),
        "strength": (0.08 + 0.92 * (values - low) / extent).round(2),
        "tip": [f"Rank {rank}, step {step}, {name.lower()}: {duration(value)}" for rank, step, value in places],
        "step": [str(step) for _, step, _ in places],
        "more": [timeline.elsewhere(step, rank) for rank, step, _ in places],
    }
    legend = [Key(duration(low + extent * share), colour, 0.08 + 0.92 * share) for share in (0, 1 / 3, 2 / 3, 1)]
    note = f"A strong colour means that the rank {meaning}."
    if rows.size * columns.size > 1:
        note += f" Neighbours share a cell, which shows the {'lowest' if is_least else 'highest'} of them."
    return View(marks, name, note, legend)
