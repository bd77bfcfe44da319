"""Where the time of a run, or of some of its steps, went."""

import msgspec
from sqlalchemy import literal_column

from msprof_py.calculators.common.intervals import Intervals, merge
from msprof_py.calculators.common.overlap import Lanes
from msprof_py.calculators.common.work import work_by_device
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


def sum_of_steps(view: DatabaseView, device_id: int, chosen: str) -> dict[str, int]:
    """The figures over the steps that the SQL `chosen` picks. Time that several of them share counts once."""
    steps = view.columns(analysed.step_breakdown, where=literal_column(f"{chosen} AND device_id = {device_id:d}"))
    windows = merge(Intervals(steps.start_ns, steps.end_ns))
    if steps.span_ns.sum() > windows.total:
        work = next(work for work in work_by_device(view) if work.device_id == device_id)
        steps = Lanes.of(work).breakdown(*windows)
    return {name: int(steps[name].sum()) for name in FIGURES} if steps.length else {}
