"""The PMU columns of op_summary.csv, worked out for one block of rows at a time."""

from collections.abc import Callable

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, find, pick
from msprof_py.calculators.ascend.pmu_metrics import divide, evaluate
from msprof_py.exporters.official_csv.sheet import Cells, Words, decimal_words, integer_words, or_missing
from msprof_py.store.page_reader import narrowed, read_narrow
from msprof_py.store.schema import common, hardware, reported
from msprof_py.store.view_model import DatabaseView

Metrics = Callable[[slice], tuple[dict[str, Array], Array]]
"""Gives each metric of some rows, with 0 for a kind of core that a kernel did not use, and which rows have any."""


def pmu_columns(view: DatabaseView, rows: Frame) -> dict[str, Cells]:
    """`rows` has id, device_id, start_ns and end_ns."""
    metrics = _from_counters(view, rows) or _as_reported(view, rows.id)
    if metrics is None:
        return {}

    def cells(part: slice, _: list[bytes]) -> Words:
        values, is_measured = metrics(part)
        return [word for name in values for word in or_missing(_words(name, values[name]), ~is_measured)]

    return {",".join(metrics(slice(0, 0))[0]): cells}


def _words(metric: str, values: Array) -> Words:
    is_count = metric.endswith("total_cycles")
    return integer_words(values.clip(-(2.0**62), 2.0**62)) if is_count else decimal_words(values)


def _as_reported(view: DatabaseView, task_ids: Ints) -> Metrics | None:
    listed = view.columns(reported.reported_metric_names)
    if not listed.length:
        return None
    columns = [reported.METRIC_COLUMNS[position] for position in listed.position]
    stored = read_narrow(view.connection, reported.reported_metrics, "id", *columns)
    row = find(stored.id, task_ids)

    def metrics(part: slice) -> tuple[dict[str, Array], Array]:
        is_measured = row[part] != NULL
        values = (np.nan_to_num(stored[column][row[part]]) * is_measured for column in columns)
        return dict(zip(listed.metric, values, strict=True)), is_measured

    return metrics


def _from_counters(view: DatabaseView, rows: Frame) -> Metrics | None:
    formulas, devices = view.columns(hardware.pmu_formulas), view.columns(common.devices)
    weighted = (
        name for name, weight in zip(hardware.COUNTERS, hardware.WEIGHTS, strict=True) if formulas[weight].any()
    )
    used = sorted({*weighted, *(hardware.COUNTERS[divisor] for divisor in formulas.divisor if divisor != NULL)})
    records = read_narrow(view.connection, hardware.pmu_records, "id", "is_vector", "cycles", *used)
    links = read_narrow(view.connection, hardware.task_pmu, "id", "task", "core_ns")
    record = narrowed(find(records.pop("id"), links.pop("id")))
    on_vector_core = pick(records.pop("is_vector"), record) == 1
    link_of_row = [_links(links.task, on_vector_core == is_vector, rows.id) for is_vector in (False, True)]
    if all((link == NULL).all() for link in link_of_row):
        return None

    def metrics(part: slice) -> tuple[dict[str, Array], Array]:
        block = rows.only("device_id", "start_ns", "end_ns").take(part)
        values = {name: np.zeros(block.length) for name in formulas.metric}
        for device_id in np.unique(block.device_id):
            for is_vector, link in enumerate(link[part] for link in link_of_row):
                at = np.flatnonzero((link != NULL) & (block.device_id == device_id))
                own = Frame(records.take(record[link[at]]), core_ns=links.core_ns[link[at]])
                is_own = (formulas.device_id == device_id) & (formulas.is_vector == is_vector)
                for formula in formulas.take(is_own).rows():
                    values[formula.metric][at] = evaluate(formula, own)
        _add_derived(values, block, devices)
        return values, (link_of_row[0][part] != NULL) | (link_of_row[1][part] != NULL)

    return metrics


def _links(tasks: Array, chosen: Array, task_ids: Array) -> Array:
    """For each task, its position among the chosen `tasks`."""
    at = np.flatnonzero(chosen)
    at = at[np.argsort(tasks[at], kind="stable")]
    return narrowed(pick(at, find(tasks[at], task_ids)))


def _add_derived(metrics: dict[str, Array], rows: Frame, devices: Frame) -> None:
    for suffix in ("_ratio", "_exe_ratio"):
        if all(f"{pipe}{suffix}" in metrics for pipe in ("mte2", "mac", "vec")):
            mte2, mac, vec = (metrics[f"{pipe}{suffix}"].round(3) for pipe in ("mte2", "mac", "vec"))  # as printed
            metrics["memory_bound"] = divide(mte2, np.maximum(mac, vec))
    for prefix in ("aic_", ""):
        if f"{prefix}mac_ratio" in metrics:
            cycles_per_us = np.zeros(rows.length)
            for device in devices.only("device_id", "core_mhz", "cube_cores").rows():
                cycles_per_us[rows.device_id == device.device_id] = device.core_mhz * max(device.cube_cores, 0)
            # Where one kind of core does both jobs, only the mac ratio shows that the cube was used.
            busy = metrics["aic_total_cycles"] if prefix else metrics["total_cycles"] * (metrics["mac_ratio"] != 0)
            metrics["cube_utilization(%)"] = 100 * divide(busy, cycles_per_us * (rows.end_ns - rows.start_ns) / 1000)
