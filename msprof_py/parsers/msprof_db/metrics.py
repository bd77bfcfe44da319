"""PMU metrics. The database holds a row for each task and metric, with no counters."""

from collections import defaultdict

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, group_by, match, order_by, pick
from msprof_py.parsers.msprof_db.tables import Tables
from msprof_py.parsers.reported_metrics import LARGEST_METRIC, write_metrics
from msprof_py.store.writer import Writer

_TABLE = "TASK_PMU_INFO"
UNITS = {"(us)": 1000, "(GB/s)": 2**30}
"""The units of op_summary, in those of the database."""
_CORE_TIMES = {"aic_total_time": "aicore_time(us)", "aiv_total_time": "aiv_time(us)", "total_time": "aicore_time(us)"}
_MOST_METRICS = 128


def write_task_metrics(tables: Tables, tasks: Frame, out: Writer) -> None:
    if _TABLE not in tables.stored or not tasks.length:
        return
    tasks = tasks.only("id", "deviceId", "operator_id", "globalTaskId", "start_ns")
    tasks = tasks.take(order_by(tasks.globalTaskId, then=tasks.start_ns))
    metrics = {}
    for name_id, values in _read(tables, tasks.globalTaskId, out).items():
        name = tables.name(name_id)
        unit = "(us)" if name.endswith("_time") else "(GB/s)" if "_bw" in name and "(" not in name else ""
        metrics[_CORE_TIMES.get(name, name + unit)] = values / UNITS.get(unit, 1)
    write_metrics(Frame(tasks, device_id=tasks.deviceId), metrics, tables.source(_TABLE), out)


def _read(tables: Tables, task_ids: Ints, out: Writer) -> dict[int, Array]:
    """The runs of a replayed graph share their id, so the n-th row for an id and a metric is of the n-th run."""
    runs = group_by(task_ids)
    values: dict[int, Array] = defaultdict(lambda: np.full(len(task_ids), np.nan))
    seen: dict[int, Ints] = defaultdict(lambda: np.zeros(len(runs.first), np.int64))
    run_counts, placed, total = runs.sizes(), 0, 0
    for rows in tables.blocks(_TABLE, "globalTaskId", "name", reals=("value",)):
        rows = tables.keep(_TABLE, rows, np.abs(rows.value) < LARGEST_METRIC)
        rows["group"] = match([task_ids[runs.first]], [rows.globalTaskId])
        total += rows.length
        rows = rows.take(rows.group != NULL)
        for name_id in rows.name[np.sort(group_by(rows.name).first)][:_MOST_METRICS].tolist():
            if name_id not in values and len(values) == _MOST_METRICS:
                continue
            own = rows.take(rows.name == name_id)
            own = own.take(np.argsort(own.group, kind="stable"))
            nth = seen[name_id][own.group] + np.arange(own.length) - np.searchsorted(own.group, own.group)
            has_run = nth < run_counts[own.group]
            values[name_id][(pick(runs.first, own.group) + nth)[has_run]] = own.value[has_run]
            np.add.at(seen[name_id], own.group, 1)
            placed += int(has_run.sum())
    message = "These metrics belong to no row of TASK, and were left out."
    out.inform("metric_without_task", tables.source(_TABLE), total - placed, message)
    return values
