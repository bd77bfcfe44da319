"""TASK_PMU_INFO."""

from types import SimpleNamespace

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, find, group_by
from msprof_py.calculators.ascend.pmu_events import formulas
from msprof_py.calculators.ascend.pmu_metrics import evaluate
from msprof_py.exporters.msprof_db.tables import Output
from msprof_py.parsers.msprof_db.metrics import UNITS
from msprof_py.store.page_reader import read_narrow
from msprof_py.store.schema import common, hardware, reported
from msprof_py.store.view_model import DatabaseView

_CORE_TIMES = {"aicore_time(us)": "aic_total_time", "aiv_time(us)": "aiv_total_time"}


def write(view: DatabaseView, task_ids: Ints, out: Output) -> None:
    """A task that has counters gets every metric of its device, with 0 for a kind of core that it did not use."""
    _write_reported(view, task_ids, out)
    links = view.columns(hardware.task_pmu)
    records = view.columns(hardware.pmu_records, "id", "device_id", "is_vector", "cycles", *hardware.COUNTERS)
    records = Frame(records.take(find(records.id, links.id)), task=find(task_ids, links.task), core_ns=links.core_ns)
    stored = list(view.columns(hardware.pmu_formulas).rows())
    for device in view.columns(common.devices).rows():
        own = records.take((records.device_id == device.device_id) & (records.task != NULL))
        tasks = group_by(own.task)
        metrics = [formula.metric for formula in stored if formula.device_id == device.device_id]
        is_split = any(metric.startswith("aiv_") for metric in metrics)
        for is_vector in (False, True) if is_split else (False,) if metrics else ():
            chosen = own.is_vector == is_vector if is_split else np.ones(own.length, bool)
            on_core = own.take(chosen)
            # The database also lists the pipes that a kind of core lacks, as a chip with one kind would.
            unsplit = SimpleNamespace(**vars(device) | {"platform": NULL}) if is_split else device
            for formula in (SimpleNamespace(**row) for row in formulas(unsplit, is_vector)):
                name, scale = _official(formula.metric)
                values = np.zeros(len(tasks.first))
                values[tasks.of_row[chosen]] = evaluate(formula, on_core) * scale
                [name_id] = out.strings([("aic_", "aiv_")[is_vector] + name if is_split else name])
                out.write("TASK_PMU_INFO", globalTaskId=own.task[tasks.first], name=name_id, value=values)


def _write_reported(view: DatabaseView, task_ids: Ints, out: Output) -> None:
    for listed in view.columns(reported.reported_metric_names).rows():
        column, (name, scale) = reported.METRIC_COLUMNS[listed.position], _official(listed.metric)
        rows = read_narrow(view.connection, reported.reported_metrics, "id", column)
        [name_id] = out.strings([_CORE_TIMES.get(listed.metric, name)])
        values = np.nan_to_num(rows[column]) * scale
        out.write("TASK_PMU_INFO", globalTaskId=find(task_ids, rows.id), name=name_id, value=values)


def _official(metric: str) -> tuple[str, int]:
    """The database names no units: its times are nanoseconds, and its bandwidths bytes a second."""
    metric = metric.replace("aicore_time", "total_time")
    return next(
        ((metric.removesuffix(unit), scale) for unit, scale in UNITS.items() if metric.endswith(unit)), (metric, 1)
    )
