"""When a device computed, communicated or stood idle: the intervals behind its breakdown."""

from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Table, select

from msprof_py.intervals import Intervals, merge, subtract
from msprof_py.store.schema import common
from msprof_py.store.view_model import DatabaseView


class Activity(NamedTuple):
    compute: Intervals
    communication: Intervals
    exposed_communication: Intervals
    free: Intervals


def activity(view: DatabaseView, device_id: int, start_ns: int, end_ns: int) -> Activity:
    """The unions, clipped to a window."""

    def clipped(table: Table, chosen: ColumnElement[bool]) -> Intervals:
        inside = (table.c.end_ns > start_ns) & (table.c.start_ns < end_ns)
        edges = view.columns(table, "start_ns", "end_ns", where=chosen & inside)
        return Intervals(*(np.clip(edge, start_ns, end_ns) for edge in edges.values()))

    tasks, spans, ops = common.task_records, common.span_records, common.communication_ops
    if device_id == common.HOST_DEVICE:
        kinds = select(common.span_kinds.c.id).where(common.span_kinds.c.category == "compute")
        compute = merge(clipped(spans, spans.c.kind_id.in_(kinds)))
    else:
        kinds = select(common.operators.c.id).where(common.operators.c.category == "compute")
        compute = merge(clipped(tasks, (tasks.c.device_id == device_id) & tasks.c.operator_id.in_(kinds)))
    communication = merge(clipped(ops, ops.c.device_id == device_id))
    window = merge(Intervals(np.array([start_ns]), np.array([end_ns])))
    free = subtract(window, merge(compute, communication))
    return Activity(compute, communication, subtract(communication, compute), free)
