"""Memory over time, with its peak."""

from collections.abc import Sequence

import numpy as np

from msprof_py.analysis.findings import memory_peak, shortened
from msprof_py.analysis.memory import MemoryPeak
from msprof_py.arrays import Frame, order_by, run_starts
from msprof_py.exporters.html.page import Section, table_section, whole
from msprof_py.selection import StepRange, condition
from msprof_py.store.schema.resources import memory
from msprof_py.store.view_model import DatabaseView
from msprof_py.units import size

_MOST_LINES = 6
_BINS = 600


def memory_section(
    view: DatabaseView, peaks: Sequence[MemoryPeak], steps: StepRange | None, note: str = ""
) -> Section | None:
    if not peaks:
        return None
    first = peaks[0]
    origin = first.time_ns - first.elapsed_ns
    # Each device's leading kind comes before any device's further kinds.
    kinds = [(peak.device_id, peak.kind) for peak in peaks]
    kinds += [(peak.device_id, kind) for peak in peaks for kind in peak.peaks if kind != peak.kind]
    series = []
    for device_id, kind in kinds[:_MOST_LINES]:
        samples = _thinned(_samples(view, device_id, kind, steps))
        owner = "" if len(peaks) == 1 else "host: " if device_id < 0 else f"device {device_id}: "
        points = np.column_stack([samples.time_ns - origin, samples.bytes]).tolist()
        series.append({"name": owner + shortened(kind, 40), "points": points})

    holders: list[tuple[object, ...]] = [
        (holder.owner or "(no operator)", holder.count, holder.bytes) for holder in first.holders
    ]
    if first.untraced_bytes:
        holders.append(("(in no recorded block)", None, first.untraced_bytes))
    more = f" The chart has {_MOST_LINES} of the {len(kinds)} series." if len(kinds) > _MOST_LINES else ""
    note = f"{note} {memory_peak(first).headline}{more}".strip()
    columns = {"Held at the peak by": None, "Blocks": whole, "Size": size}
    section = table_section("memory", "Memory", columns, holders, note) or Section("memory", "Memory", note)
    section.chart = {"kind": "lines", "series": series, "peak": [first.elapsed_ns, first.bytes]}
    return section


def _samples(view: DatabaseView, device_id: int, kind: str, steps: StepRange | None) -> Frame:
    chosen = (memory.c.device_id == device_id) & (memory.c.kind == kind)
    if steps:
        edges = "min(ifnull(host_start_ns, start_ns)), max(ifnull(host_end_ns, end_ns))"
        chosen &= memory.c.time_ns.between(
            *view.query(f"SELECT {edges} FROM steps WHERE {condition(steps)}")[0].values()
        )
    samples = view.columns(memory, "time_ns", "bytes", where=chosen)
    return samples.take(np.argsort(samples.time_ns, kind="stable"))


def _thinned(samples: Frame) -> Frame:
    """The highest and the last sample of each stretch of time, so that no peak is lost."""
    elapsed = samples.time_ns - samples.time_ns[0]
    stretch = elapsed // (elapsed[-1] // _BINS + 1)
    ends = np.roll(run_starts(stretch), -1)
    highest = order_by(stretch, then=samples.bytes)[ends]
    return samples.take(np.union1d(np.append(0, highest), np.flatnonzero(ends)))
