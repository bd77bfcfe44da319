"""The PMU columns of op_summary.csv."""

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, find
from msprof_py.calculators.ascend.pmu_metrics import divide, evaluate
from msprof_py.exporters.official_csv.sheet import Cells, decimals, integers
from msprof_py.store.schema import common, hardware
from msprof_py.store.view_model import DatabaseView


def read_metrics(view: DatabaseView, task_ids: Ints) -> tuple[dict[str, Array], Frame]:
    """Each metric of each task, 0 for a core that it did not use; and whether it was measured, and on which device."""
    formulas = view.columns(hardware.pmu_formulas)
    used = [
        counter for counter, weight in zip(hardware.COUNTERS, hardware.WEIGHTS, strict=True) if formulas[weight].any()
    ]
    used = sorted({*used, *(hardware.COUNTERS[divisor] for divisor in formulas.divisor if divisor != NULL)})
    links = view.columns(hardware.task_pmu)
    records = view.columns(hardware.pmu_records, "id", "device_id", "is_vector", "cycles", *used)
    order = np.argsort(task_ids, kind="stable")
    position = find(task_ids[order], links.task)
    links = links.take(position != NULL)
    records = Frame(
        records.take(find(records.id, links.id)), core_ns=links.core_ns, row=order[position[position != NULL]]
    )
    metrics = {name: np.zeros(len(task_ids)) for name in formulas.metric}
    for device_id, is_vector in dict.fromkeys(
        zip(formulas.device_id.tolist(), formulas.is_vector.tolist(), strict=True)
    ):
        own = records.take((records.device_id == device_id) & (records.is_vector == is_vector))
        for formula in formulas.take((formulas.device_id == device_id) & (formulas.is_vector == is_vector)).rows():
            metrics[formula.metric][own.row] = evaluate(formula, own)
    device_id = np.full(len(task_ids), NULL)
    device_id[records.row] = records.device_id
    return metrics, Frame(device_id=device_id, is_measured=device_id != NULL)


def pmu_columns(view: DatabaseView, task_ids: Ints, duration_ns: Ints) -> dict[str, Cells]:
    metrics, tasks = read_metrics(view, task_ids)
    if not tasks.is_measured.any():
        return {}
    missing = ~tasks.is_measured
    for suffix in ("_ratio", "_exe_ratio"):
        if all(f"{pipe}{suffix}" in metrics for pipe in ("mte2", "mac", "vec")):
            mte2, mac, vec = (metrics[f"{pipe}{suffix}"].round(3) for pipe in ("mte2", "mac", "vec"))  # as printed
            metrics["memory_bound"] = divide(mte2, np.maximum(mac, vec))
    for prefix in ("aic_", ""):
        if f"{prefix}mac_ratio" in metrics:
            cycles_per_us = np.zeros(len(task_ids))
            for device in view.columns(common.devices, "device_id", "core_mhz", "cube_cores").rows():
                cycles_per_us[tasks.device_id == device.device_id] = device.core_mhz * max(device.cube_cores, 0)
            # Where one kind of core does both jobs, only the mac ratio shows that the cube was used.
            busy = metrics["aic_total_cycles"] if prefix else metrics["total_cycles"] * (metrics["mac_ratio"] != 0)
            metrics["cube_utilization(%)"] = 100 * divide(busy, cycles_per_us * duration_ns / 1000)
    return {
        name: integers(values.clip(-(2.0**62), 2.0**62).astype(np.int64), missing)
        if name.endswith("total_cycles")
        else decimals(values, missing)
        for name, values in metrics.items()
    }
