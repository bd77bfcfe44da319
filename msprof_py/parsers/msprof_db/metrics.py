"""PMU metrics. The database holds figures and not counters, so they are kept by operator and not by task."""

import re

import numpy as np

from msprof_py.arrays import NULL, Frame, group_by, match, pick
from msprof_py.parsers.msprof_db.tables import Tables
from msprof_py.store.schema import hardware
from msprof_py.store.writer import Writer

_TABLE = "TASK_PMU_INFO"
UNITS = {"(us)": 1000, "(GB/s)": 2**30}
"""The units of op_summary, in those of the database."""
_CORE_TIMES = {"aic_total_time": "aicore_time(us)", "aiv_total_time": "aiv_time(us)", "total_time": "aicore_time(us)"}
_CYCLES = {"aic_total_cycles": 0, "total_cycles": 0, "aiv_total_cycles": 1}
_IS_MEAN = re.compile("ratio|_rate|_bw|utilization")
_LARGEST = 2.0**64


def write_operator_metrics(tables: Tables, tasks: Frame, out: Writer) -> None:
    """Sums for counts and times, and means by cycle for ratios."""
    if _TABLE not in tables.stored:
        return
    operators = group_by(tasks.deviceId, tasks.operator_id)
    cycles = np.zeros((2, tasks.length + 1))  # by kind of core and task; the last column takes rows with no task
    for name_id, name in tables.ids_of(_CYCLES).items():
        for rows in tables.blocks(_TABLE, "globalTaskId", "name", reals=("value",), where=f"c1 = {name_id:d}"):
            rows = rows.take((rows.value > 0) & (rows.value < _LARGEST))
            cycles[_CYCLES[name], match([tasks.globalTaskId], [rows.globalTaskId])] = rows.value
    parts = []
    for rows in tables.blocks(_TABLE, "globalTaskId", "name", reals=("value",)):
        rows["task"] = match([tasks.globalTaskId], [rows.pop("globalTaskId")])
        message = "These metrics name no row of TASK, and were left out."
        out.inform("metric_without_task", tables.source(_TABLE), np.count_nonzero(rows.task == NULL), message)
        rows = rows.take(rows.task != NULL)
        rows = tables.keep(_TABLE, rows, np.abs(rows.value) < _LARGEST)
        metrics = group_by(rows.name)
        is_vector = np.array([tables.name(name).startswith("aiv") for name in rows.name[metrics.first].tolist()], int)
        weight = cycles[is_vector[metrics.of_row], rows.task]
        rows.update(operator=operators.of_row[rows.pop("task")], weight=weight, weighted=weight * rows.value)
        parts.append(_added_up(rows))
    totals = _added_up(Frame.concatenate(parts))
    names = [name or "N/A" for name in tables.texts(totals.name).tolist()]
    is_mean = np.array([bool(_IS_MEAN.search(name)) for name in names], bool)
    units = [_unit(name) for name in names]
    values = np.where(is_mean, totals.weighted / np.maximum(totals.weight, 1), totals.value)
    task = pick(operators.first, totals.operator)
    out.write(
        hardware.operator_metrics,
        device_id=tasks.deviceId[task],
        operator_id=tasks.operator_id[task],
        metric=[_CORE_TIMES.get(name, name + unit) for name, unit in zip(names, units, strict=True)],
        value=values / [UNITS.get(unit, 1) for unit in units],
    )
    message = "PMU metrics are in operator_metrics. task_metrics is empty, since the database has no raw counters."
    out.inform("metrics_by_operator", tables.source(_TABLE), totals.length > 0, message)


def _unit(metric: str) -> str:
    return "(us)" if metric.endswith("_time") else "(GB/s)" if "_bw" in metric and "(" not in metric else ""


def _added_up(rows: Frame) -> Frame:
    groups = group_by(rows.operator, rows.name)
    sums = {name: groups.sum(rows[name]) for name in ("value", "weight", "weighted")}
    return Frame(rows.only("operator", "name").take(groups.first), **sums)
