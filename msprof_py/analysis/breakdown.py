"""Where the time of a run, or of some of its steps, went."""

import msgspec
import numpy as np
from sqlalchemy import literal_column

from msprof_py.calculators.common.overlap import Lanes
from msprof_py.calculators.common.work import work_by_device
from msprof_py.intervals import Intervals, merge
from msprof_py.store.schema import analysed
from msprof_py.store.view_model import DatabaseView

FIGURES = tuple(column.name for column in analysed.breakdown_columns())


class Breakdown(msgspec.Struct):
    steps: int
    mean_step_ns: int
    span_ns: int
    compute_ns: int
    communication_ns: int
    overlap_ns: int
    exposed_communication_ns: int
    free_ns: int
    margin_ns: int
    memory_ns: int
    launch_wait_ns: int


def sums_of_steps(view: DatabaseView, chosen: str) -> dict[int, dict[str, int]]:
    """Each device's figures over the steps that the SQL `chosen` picks. Time that several of them share counts once."""
    steps = view.columns(analysed.step_breakdown, where=literal_column(chosen))
    parts, overlapping = {}, {}
    for device_id in np.unique(steps.device_id).tolist():
        own = parts[device_id] = steps.take(steps.device_id == device_id)
        windows = merge(Intervals(own.start_ns, own.end_ns))
        if own.span_ns.sum() > windows.total:
            overlapping[device_id] = windows
    for work in work_by_device(view) if overlapping else ():
        if work.device_id in overlapping:
            parts[work.device_id] = Lanes.of(work).breakdown(*overlapping[work.device_id])
    return {device_id: {name: int(own[name].sum()) for name in FIGURES} for device_id, own in parts.items()}
