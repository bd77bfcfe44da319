"""Memory and system counters, as counter tracks."""

from msprof_py.exporters.timeline.cut import Cut
from msprof_py.exporters.timeline.events import EventFile
from msprof_py.store.database import driver
from msprof_py.store.view_model import DatabaseView

_SERIES = (
    "SELECT device_id, time_ns, 'memory' AS component, kind AS name, 'bytes' AS unit, bytes AS value FROM memory",
    "SELECT device_id, time_ns, component, name, unit, value FROM counters WHERE abs(value) < 9e999",
)


def write_counters(view: DatabaseView, out: EventFile, pid: int, device_id: int, cut: Cut) -> None:
    """A value lasts until the next, so the last sample before the window is written at the window's start."""
    for series in _SERIES if cut.start_ns < cut.end_ns else ():
        rest = f"component, name, unit, value FROM ({series}) WHERE device_id = {device_id}"
        before = f"SELECT max(time_ns), {rest} AND time_ns < {cut.start_ns} GROUP BY component, name, unit"
        inside = f"SELECT time_ns, {rest} AND time_ns >= {cut.start_ns} AND time_ns < {cut.end_ns}"
        for time_ns, component, name, unit, value in driver(view.connection).execute(f"{before} UNION ALL {inside}"):
            microseconds = (max(time_ns, cut.start_ns) - cut.origin_ns) / 1000
            out.event(ph="C", name=f"{component} {name}", cat=component, pid=pid, ts=microseconds, args={unit: value})
