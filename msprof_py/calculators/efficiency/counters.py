"""What the PMU counters say about groups of kernels, whether the source has raw counts or the vendor's figures."""

import re
from collections.abc import Iterator

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, find
from msprof_py.calculators.ascend.pmu_metrics import divide, evaluate
from msprof_py.store.schema import hardware, reported
from msprof_py.store.view_model import ViewModel

TABLES = (
    *(hardware.task_pmu, hardware.pmu_records, hardware.pmu_formulas),
    *(reported.reported_metrics, reported.reported_metric_names),
)
PIPES = ("cube", "vector", "mte1", "mte2", "mte3", "fixpipe", "scalar")
BUSY = 0.6
"""A pipe that works for less than this share of the cycles bounds nothing."""
SATURATED = 0.8
"""A cube or vector unit this busy is the bound even if a pipe that feeds it, and so waits for it, is busier."""
_SCALAR_WAITS = 0.2
"""The scalar unit counts as busy while it waits for another pipe, so it must lead a busy one by this much."""
_MOST_CYCLES_PER_NS = 1000
"""Several times what all the cores of any chip can count."""
_RATIO = re.compile(r"(?:ai[cv]_)?(mac|vec|scalar|mte[123]|fixpipe)(_exe|_fp16|_int8)?_ratio")
_PIPE_OF = {"mac": "cube", "vec": "vector"}
_CYCLES = ("total_cycles", "aic_total_cycles", "aiv_total_cycles")
_CORE_TIMES = ("aicore_time(us)", "aiv_time(us)")
_UTILISATION = "cube_utilization(%)"
"""A kernel's cycles, over those that all the AI Cores of the chip had in its time."""


def add_up(view: ViewModel, task_ids: Ints, duration_ns: Ints, group: Ints, groups: int) -> Frame:
    """By group of tasks: each pipe's ratio, and `mac_cycles`, `cycles` and `core_ns` for each kind of core.

    `all_cores_ns` is how long the group's cycles would take if they were spread over all the AI Cores.
    The ratio of a pipe that both kinds of core have is the higher of the two. Columns are NaN without counters.
    """
    totals = Frame({name: np.full(groups, np.nan) for name in (*PIPES, "mac_cycles")})
    sides: list[dict[str, Array]] = [{}, {}]
    for is_vector, ids, metrics in _metrics(view, task_ids):
        task = find(task_ids, ids)
        cycles = next(values for name, values in metrics if name in _CYCLES)
        is_sound = (task != NULL) & (cycles > 0) & (cycles < _MOST_CYCLES_PER_NS * (duration_ns[task] + 10_000))
        where, cycles = np.where(is_sound, group[task], groups), np.where(is_sound, cycles, 0)
        for name, values in [*metrics, ("measured_ns", duration_ns[task]), ("measured", is_sound)]:
            weight = cycles if name.endswith("_ratio") else duration_ns[task] / 100 if name == _UTILISATION else 1
            weights = np.nan_to_num(values * weight)
            key = "cycles" if name in _CYCLES else "core_us" if name in _CORE_TIMES else name
            sides[is_vector][key] = sides[is_vector].get(key, 0) + np.bincount(where, weights, groups + 1)[:groups]
    totals["all_cores_ns"] = sides[0].get(_UTILISATION, np.zeros(groups))
    runs = np.bincount(group, minlength=groups)
    for core, sums in zip(("cube", "vector"), sides, strict=True):
        for name in ("cycles", "core_us", "measured_ns"):
            totals[f"{core}_{name}"] = sums.get(name, np.zeros(groups))
        for name, busy in sums.items():
            if not (named := _RATIO.fullmatch(name)):
                continue
            busy = np.where(sums["cycles"] > 0, busy, np.nan)
            if named[1] == "mac" and core == "cube":  # scaled up for runs whose counters were lost
                whole = busy * divide(runs, sums["measured"])
                totals["mac_cycles"] = np.fmax(totals.mac_cycles + whole, whole)
            if named[2] in (None, "_exe"):
                pipe = _PIPE_OF.get(named[1], named[1])
                totals[pipe] = np.fmax(totals[pipe], divide(busy, sums["cycles"]) + 0 * busy)
    return totals


def _metrics(view: ViewModel, task_ids: Ints) -> Iterator[tuple[int, Ints, list[tuple[str, Array]]]]:
    """For each kind of core: the ids of the tasks that were measured, and the metrics that matter here."""
    measured = view.among(hardware.task_pmu, "task", task_ids).columns(hardware.task_pmu)
    if measured.length:
        formulas = [row for row in view.columns(hardware.pmu_formulas).rows() if _matters(row.metric)]
        nearby = view.among(hardware.pmu_records, "id", measured.id)
        places = nearby.columns(hardware.pmu_records, "id", "device_id", "is_vector")
        row = find(measured.id, places.id)
        for device_id, is_vector in sorted({(formula.device_id, formula.is_vector) for formula in formulas}):
            chosen = (row != NULL) & (places.device_id == device_id) & (places.is_vector == is_vector)
            records = nearby.columns(hardware.pmu_records, "cycles", *hardware.COUNTERS, mask=chosen)
            records["core_ns"] = measured.core_ns[row[chosen]]
            own = (formula for formula in formulas if (formula.device_id, formula.is_vector) == (device_id, is_vector))
            yield is_vector, measured.task[row[chosen]], [(f.metric, evaluate(f, records)) for f in own]
    names = [row for row in view.columns(reported.reported_metric_names).rows() if _matters(row.metric)]
    for is_vector in (0, 1):
        columns = {row.metric: f"m{row.position}" for row in names if row.metric.startswith("aiv") == is_vector}
        if columns.keys() & set(_CYCLES):
            nearby = view.among(reported.reported_metrics, "id", task_ids)
            values = nearby.columns(reported.reported_metrics, "id", *columns.values())
            yield is_vector, values.id, [(metric, values[column]) for metric, column in columns.items()]


def _matters(metric: str) -> bool:
    return metric in (*_CYCLES, *_CORE_TIMES, _UTILISATION) or _RATIO.fullmatch(metric) is not None


def bounding_pipe(ratios: Frame) -> Ints:
    """A position in PIPES; one past its end where no pipe is busy, and -1 where the pipes were not counted."""
    grid = np.nan_to_num(np.stack([ratios[pipe] for pipe in PIPES]))
    unit = grid[:2].argmax(axis=0)
    is_busy = grid.max(axis=0) >= BUSY
    grid[-1] -= _SCALAR_WAITS * (grid[:-1].max(axis=0) >= BUSY)
    pipe = np.where(grid[:2].max(axis=0) >= SATURATED, unit, grid.argmax(axis=0))
    return np.where(np.isnan(ratios.scalar), NULL, np.where(is_busy, pipe, len(PIPES)))


def busiest_working_pipe(ratios: Frame) -> Array:
    """The scalar unit only issues instructions, so the other pipes' work is what a kernel cannot do without."""
    busiest: Array = np.fmax.reduce([ratios[pipe] for pipe in PIPES if pipe != "scalar"])
    return busiest
