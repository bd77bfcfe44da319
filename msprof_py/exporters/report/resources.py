"""The report's charts of links and of memory."""

import numpy as np

from msprof_py.analyses.summary.record import JobSummary
from msprof_py.exporters.report.steps import Bins, cells, grid_height, highest
from msprof_py.present.charts import Series, lines
from msprof_py.present.document import Axis, Chart, Format, Key, Section, Table, Text, View, section
from msprof_py.results import Job, series
from msprof_py.results.series import Link
from msprof_py.units import duration, rate, shortened, size, whole

_MOST_RANKS = 64
_MOST_LINES = 6
_SMALL_TRANSFER = 32_000
"""Below this many bytes, a transfer's time is mostly latency, and its bandwidth says nothing about the link."""


def links(job: Job) -> Section | None:
    found, groups = series.links(job), series.group_names(job)
    columns: dict[str, Format] = {"from": str, "to": str, "to member": str, "transport": None, "group": None}
    columns |= {"transfers": whole, "moved": size, "time": duration, "bandwidth": rate, "typical": rate}
    rows = (
        (link.src_rank, link.dst_rank, link.dst_group_rank if link.dst_rank is None else None, link.transport)
        + (groups.get(link.group_id), link.transfers, link.bytes, link.duration_ns)
        + ((link.bandwidth_gbps, link.typical_gbps) if _is_measured(link) else (None, None))
        for link in found
    )  # fmt: skip
    note = (
        f"Transfers between devices, over the whole run. Those under {size(_SMALL_TRANSFER)} have no bandwidth here, "
    )
    note += "because their time is mostly latency."
    placed = [link for link in found if link.dst_rank is not None]
    return section("links", "Links", _link_map(placed) if placed else None, Table.of(columns, rows), note=note)


def _is_measured(link: Link) -> bool:
    return bool(link.slow or (link.bandwidth_gbps and link.bytes >= _SMALL_TRANSFER * link.transfers))


def _link_map(found: list[Link]) -> Chart:
    """A cell shows its slow link if it has one, and otherwise the link that moved the most."""
    ends = Bins.of(np.array([(link.src_rank, link.dst_rank) for link in found]).ravel(), _MOST_RANKS)
    sources, targets = ends.of_row[0::2], ends.of_row[1::2]
    chosen = highest(-np.arange(len(found)), sources, targets)
    shown, boxes = [found[row] for row in chosen], cells(sources[chosen], targets[chosen], 0.06)
    tips = [
        f"Rank {link.src_rank} to rank {link.dst_rank}, {link.transport}: {size(link.bytes)}"
        + (f" at {rate(link.bandwidth_gbps)}" if _is_measured(link) else " in pieces too small to measure")
        + (f", where similar links reach {rate(link.typical_gbps)}" if link.slow else "")
        for link in shown
    ]
    states = [Key("slow", "bad"), Key("not slow", "good", 0.35), Key("too small to tell", "quiet", 0.2)]
    state = [states[0 if link.slow else 1 if _is_measured(link) else 2] for link in shown]
    health = boxes | {"colour": [one.colour for one in state], "strength": [one.strength for one in state], "tip": tips}
    views = [View(health, "Slow links", legend=states)]
    speeds = [(link.bandwidth_gbps or 0) * _is_measured(link) for link in shown]
    for name, form, values in (("Bandwidth", rate, speeds), ("Size", size, [link.bytes for link in shown])):
        if most := max(values):
            paint = {"colour": ["compute" if value else "quiet" for value in values], "tip": tips}
            paint["strength"] = [0.1 + 0.9 * value / most for value in values]  # type: ignore[misc]
            legend = [Key(form(most * share), "compute", 0.1 + 0.9 * share) for share in (0.25, 0.5, 0.75, 1)]
            views.append(View(boxes | paint, name, legend=legend))
    axes = Axis("To rank", labels=ends.labels), Axis("From rank", labels=ends.labels)
    return Chart("Links from rank to rank", *axes, views, height=grid_height(len(ends.labels)))


def memory(job: Job, figures: JobSummary) -> list[Chart | Text | None]:
    """The highest peak's curve comes first, then those of other ranks and devices, then its other kinds."""
    peaks, ranks = figures.detail.memory if figures.detail else [], {rank.rank_id: rank for rank in job.ranks}
    curves = [(peak, peak.kind) for peak in peaks]
    curves += [(peak, kind) for peak in peaks[:1] for kind in peak.peaks if kind != peak.kind]
    drawn = []
    for peak, kind in curves[:_MOST_LINES]:
        samples = series.memory_over_time(ranks[peak.rank_id or 0], peak.device_id, kind)
        owner = [f"rank {peak.rank_id}"] * (len(job.ranks) > 1) + [peak.where] * (
            len(job.ranks) == 1 or peak.device_id < 0
        )
        elapsed = samples.time_ns - (peak.time_ns - peak.elapsed_ns)
        name = ", ".join([*owner, shortened(kind, 40)])
        drawn.append(Series(name, elapsed.tolist(), samples.bytes.tolist(), style="stairs"))
    for peak in peaks[:1]:
        tips = [f"{size(peak.bytes)}, {peak.when}"]
        drawn.append(Series("peak", [peak.elapsed_ns], [peak.bytes], tips, "points", "bad"))
    chart = lines("Memory over time", Axis("From the start of the capture", "ns"), Axis("", "bytes"), drawn)
    note = f"The chart has {_MOST_LINES} of {len(curves):,} curves, those with the highest peaks."
    return [chart, Text(note, quiet=True) if len(curves) > _MOST_LINES else None]
