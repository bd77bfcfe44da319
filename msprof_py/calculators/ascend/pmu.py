from types import SimpleNamespace

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, find, group_by, match, nearest, occurrence, pick
from msprof_py.calculators.ascend.pmu_events import WIDE_PLATFORMS, formulas
from msprof_py.calculators.ascend.pmu_metrics import divide, evaluate
from msprof_py.stages import Calculator
from msprof_py.store.schema import common, hardware
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_KEY = ("device_id", "stream_id", "task_id", "context_id")
_SLACK_NS = 1_000_000
"""A record that ended further than this from a task's run belongs to another run."""
_IMPLAUSIBLE_FACTOR = 10
_IS_VECTOR = {
    "KERNEL_AICORE": 0,
    "KERNEL_MIX_AIC": 0,
    "AI_CORE": 0,
    "KERNEL_AIVEC": 1,
    "KERNEL_MIX_AIV": 1,
    "AIV_SQE": 1,
}


class TaskPmu(Calculator):
    """Ties PMU records to the runs that they measured, and works out core times and each operator's metrics."""

    reads = (
        *(hardware.pmu_records, hardware.pmu_durations, hardware.frequencies),
        *(common.task_records, common.operators, common.devices),
    )
    writes = (hardware.task_pmu, hardware.pmu_formulas, hardware.operator_metrics)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        records = view.columns(hardware.pmu_records, "id", *_KEY, "end_ns", "is_vector", "is_leading")
        if not records.length:
            return
        operators = view.columns(common.operators, "id", "category", "block_num", "mix_block_num")
        operator = find(operators.id, view.column(common.task_records, "operator_id"))
        may_count = ~np.isin(operators.category, ("envelope", "memory"))[operator]
        tasks = view.columns(common.task_records, "id", *_KEY, "start_ns", "end_ns", mask=may_count)
        if (records.end_ns == NULL).any():
            task = _count_off(records, tasks, _cores(view)[operator[may_count]])
        else:
            task = _find_tasks(records, tasks)
        message = "These PMU records belong to no task with a complete run, and were left out."
        out.warn("pmu_unmatched", "pmu_records", np.count_nonzero(task == NULL), message)

        operator = pick(operator[may_count], task)
        blocks = np.where(
            records.is_leading, pick(operators.block_num, operator), pick(operators.mix_block_num, operator)
        )
        records.update(task=pick(tasks.id, task), duration=pick(tasks.end_ns - tasks.start_ns, task), blocks=blocks)
        records["operator_id"] = pick(operators.id, operator)
        measured_ns = view.column(hardware.pmu_durations, "duration_ns")  # of every record, or of none
        uncounted = (task != NULL) & (records.is_leading == 0) & (blocks <= 0) & (not len(measured_ns))
        message = "The other core of these mix kernels has no block count, so it is in pmu_records alone."
        out.inform("pmu_without_blocks", "pmu_records", np.count_nonzero(uncounted), message)
        usable = (task != NULL) & ~uncounted
        del tasks, task, operator, records["stream_id"], records["task_id"], records["context_id"]
        records["core_ns"] = measured_ns.astype(float) if len(measured_ns) else np.zeros(records.length)
        for device in view.columns(common.devices).rows():
            for is_vector in (False, True):
                chosen = usable & (records.device_id == device.device_id) & (records.is_vector == is_vector)
                if (records.device_id == device.device_id).any():
                    _write_core(device, is_vector, records, chosen, view, out)
        out.write(hardware.task_pmu, **records.only("id", "task", "core_ns").take(usable))


def _cores(view: ViewModel) -> Ints:
    """For each operator, 0 if it runs on the AI Cores, 1 on the vector cores, and else -1."""
    types = view.columns(common.operators, "runtime_type", "task_type")
    return np.array([_IS_VECTOR.get(a or b, NULL) for a, b in zip(*types.values(), strict=True)], np.int64)


def _count_off(records: Frame, tasks: Frame, core: Ints) -> Ints:
    """With no times, the n-th record with some ids is of the n-th kernel with them. Other tasks take the ids too."""
    core = core if records.is_vector.any() else np.minimum(core, 0)  # the 910A runs every kernel on its AI Cores
    task_keys, record_keys = [*(tasks[key] for key in _KEY), core], [records[key] for key in (*_KEY, "is_vector")]
    nth = occurrence(record_keys, records.id)
    return match([*task_keys, occurrence(task_keys, tasks.start_ns)], [*record_keys, nth])


def _find_tasks(records: Frame, tasks: Frame) -> Ints:
    task_keys, record_keys = [tasks[key] for key in _KEY], [records[key] for key in _KEY]
    task = nearest(task_keys, tasks.start_ns, tasks.end_ns, record_keys, records.end_ns)
    distance = np.maximum(pick(tasks.start_ns, task) - records.end_ns, records.end_ns - pick(tasks.end_ns, task))
    # A record further off counts only if no other claims the run, as when its own stamps are unset.
    claims = np.bincount(task[records.is_leading == 1] + 1, minlength=tasks.length + 1)[task + 1]
    return np.where((distance <= 0) | (claims == 1) | ((distance < _SLACK_NS) & (claims == 0)), task, NULL)


def _write_core(
    device: SimpleNamespace, is_vector: bool, records: Frame, chosen: Array, view: ViewModel, out: Writer
) -> None:
    own = records.only("end_ns", "blocks", "duration", "operator_id").take(chosen)
    cycles = view.columns(hardware.pmu_records, "cycles", mask=chosen).cycles
    cores = max(device.vector_cores if is_vector else device.cube_cores, 0)
    blocks = np.maximum(own.blocks, 0)
    rounds = np.ceil(divide(blocks, np.full(own.length, cores)))
    if device.platform not in WIDE_PLATFORMS:
        records.core_ns[chosen] = divide(cycles * 1000.0 * rounds, _frequency(device, own.end_ns, view, out) * blocks)
    core_ns = records.core_ns[chosen]
    most_cycles = (own.duration + _SLACK_NS / 100) * device.core_mhz / 1000 * np.maximum(cores, blocks)
    message = "These kernels report far more cycles than their run had room for. Do not trust their PMU figures."
    out.warn(
        "implausible_counter",
        "pmu_records",
        np.count_nonzero(cycles > _IMPLAUSIBLE_FACTOR * most_cycles) * (cores > 0),
        message,
    )

    rows = list(formulas(device, is_vector))
    out.write_rows(hardware.pmu_formulas, rows)
    operators = group_by(own.operator_id)
    totals = Frame(cycles=operators.sum(cycles.astype(float)), core_ns=operators.sum(core_ns))
    for name in hardware.COUNTERS:
        totals[name] = operators.sum(view.columns(hardware.pmu_records, name, mask=chosen)[name].astype(float))
    for row in rows:
        out.write(
            hardware.operator_metrics,
            device_id=device.device_id,
            operator_id=own.operator_id[operators.first],
            metric=row["metric"],
            value=evaluate(SimpleNamespace(**row), totals),
        )


def _frequency(device: SimpleNamespace, times: Ints, view: ViewModel, out: Writer) -> Array:
    """The frequency at each time. Before the first change it is the nominal one, and a 0 voids the whole log."""
    changes = view.columns(
        hardware.frequencies, mask=view.column(hardware.frequencies, "device_id") == device.device_id
    )
    changes = changes.take(np.argsort(changes.time_ns, kind="stable") if changes.mhz.all() else slice(0))
    nominal = device.core_mhz if device.core_mhz > 0 else 0.0
    frequency: Array = np.append(nominal, changes.mhz)[np.searchsorted(changes.time_ns, times, "right")]
    message = "The device's metadata gives no core frequency, so the core times of these kernels are 0."
    out.warn("bad_metadata", "pmu_records", np.count_nonzero(frequency == 0), message)
    return frequency
