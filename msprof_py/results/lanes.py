"""A device's lanes, from the same code that fills the breakdown tables."""

from typing import Any

import numpy as np
from sqlalchemy import Table, false

from msprof_py.arrays import Frame
from msprof_py.arrays.intervals import Intervals
from msprof_py.calculators.common.overlap import Lanes
from msprof_py.calculators.common.work import work_by_device
from msprof_py.store.schema import common
from msprof_py.store.view_model import DatabaseView, ViewModel
from msprof_py.vocabulary.selection import Window


class _Cut(ViewModel):
    """One accelerator's work that reaches into a window, without the host's spans, which are most of a database."""

    def __init__(self, view: DatabaseView, device_id: int, window: Window) -> None:
        self._view, self._device_id, self._window = view, device_id, window

    def columns(self, table: Table, *names: str, **filters: Any) -> Frame:
        if table in (common.task_records, common.communication_ops):
            inside = (table.c.end_ns > self._window.start_ns) & (table.c.start_ns < self._window.end_ns)
            filters["where"] = inside & (table.c.device_id == self._device_id)
        elif table in (common.span_records, common.span_causes):
            filters["where"] = false()
        return self._view.columns(table, *names, **filters)


def read_lanes(view: DatabaseView, device_id: int, window: Window | None) -> Lanes:
    source = view if window is None or device_id == common.HOST_DEVICE else _Cut(view, device_id, window)
    nothing = Lanes(*[Intervals(*np.empty((2, 0), np.int64))] * len(Lanes._fields))
    return next((Lanes.of(work) for work in work_by_device(source) if work.device_id == device_id), nothing)
