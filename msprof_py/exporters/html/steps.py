"""The sections that show steps: their breakdown, their heat map, and one of them from start to end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msprof_py.analysis.activity import Activity
from msprof_py.arrays import Array, Frame, group_by, order_by, run_starts
from msprof_py.exporters.html.grids import Axis, Layer, binning_note, grid
from msprof_py.exporters.html.page import Section
from msprof_py.intervals import covered
from msprof_py.units import duration

PARTS = {"Compute": "compute_ns", "Exposed communication": "exposed_communication_ns", "Idle": "free_ns"}
STEP_COLUMNS = ("model_id", "index_id", "start_ns", "end_ns", "span_ns", *PARTS.values())
_LANES = ("Compute", "Communication", "Exposed communication", "Idle")
_STRIP_BINS = 1000
_VISIBLE_SHARE = 0.1
"""Differences between cells take the whole range of colours only from this share of a step."""


class Strip(NamedTuple):
    owner: str
    start_ns: int
    end_ns: int
    activity: Activity


def breakdown_section(steps: Frame, owners: Array, noun: str) -> Section | None:
    """`owners` holds the rank or the device of each step, and `noun` says which."""
    if not steps.length:
        return None
    axis, count = _step_axis(steps), len(np.unique(owners))
    series = [{"name": name, "values": axis.means(steps[column]).round().tolist()} for name, column in PARTS.items()]
    means = [f"{count:,} {noun}s"] * (count > 1) + [f"{axis.keys_per_bin:,} steps"] * (axis.keys_per_bin > 1)
    note = f"Each bar is the mean of {' and '.join(means)}." if means else ""
    order = order_by(owners, then=steps.start_ns)
    if ((steps.start_ns[order][1:] < steps.end_ns[order][:-1]) & ~run_starts(owners[order])[1:]).any():
        note = f"{note} Some steps overlap, and the time that they share counts in each.".strip()
    chart = {"kind": "bars", "title": axis.title, "labels": axis.labels, "series": series}
    return Section("breakdown", "Breakdown per step", note, chart)


def heat_section(steps: Frame, owners: Array, noun: str, leading: Sequence[tuple[str, Array]] = ()) -> Section | None:
    """`leading` holds further times for each step, which come first in the menu."""
    if len(np.unique(owners)) < 2:
        return None
    rows, columns = Axis.of(noun.capitalize(), [owners]), _step_axis(steps)
    times = [*leading, *((name, steps[column]) for name, column in PARTS.items()), ("Step time", steps.span_ns)]
    least_range = _VISIBLE_SHARE * float(np.median(steps.span_ns))
    layers = [Layer(name, "ns", values, least_range) for name, values in times if values.any()]
    note = f"A dark row is a slow {noun}, a dark column a slow step.{binning_note(rows, columns)}"
    return Section("heat-map", f"{noun.capitalize()}s by step", note, grid(rows, columns, layers)) if layers else None


def _step_axis(steps: Frame) -> Axis:
    if len(np.unique(steps.model_id)) == 1:
        return Axis.of("Step", [steps.index_id])
    groups = group_by(steps.model_id, steps.index_id)
    names = np.array([f"{row.model_id}:{row.index_id}" for row in steps.take(groups.first).rows()])
    return Axis.of("Graph:step", [groups.of_row], names[groups.of_row])


def typical_row(steps: Frame) -> int:
    """The step of median length."""
    return int(np.argsort(steps.span_ns, kind="stable")[steps.length // 2])


def strip_section(title: str, note: str, strips: Sequence[Strip]) -> Section | None:
    span_ns = max((strip.end_ns - strip.start_ns for strip in strips), default=0)
    if not span_ns:
        return None
    edges = np.linspace(0, span_ns, min(_STRIP_BINS, span_ns) + 1).astype(np.int64)
    lanes = []
    for strip in strips:
        for name, union in zip(_LANES, strip.activity, strict=True):
            if len(union.start):
                share = covered(union, strip.start_ns + edges[:-1], strip.start_ns + edges[1:]) / np.diff(edges)
                lanes.append(
                    {"owner": strip.owner, "name": name, "percent": np.round(100 * share).astype(int).tolist()}
                )
    note = f"{note} Where the colour is pale, the lane is busy for only part of each {duration(edges[1])}."
    return Section("strip", title, note.strip(), {"kind": "strip", "span_ns": span_ns, "lanes": lanes})
