from itertools import product
from types import SimpleNamespace

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, distinct, find, match, nearest, occurrence, pick
from msprof_py.calculators.ascend.pmu_events import WIDE_PLATFORMS, formulas
from msprof_py.calculators.ascend.pmu_metrics import divide
from msprof_py.calculators.ascend.shares import shares
from msprof_py.stages import Calculator
from msprof_py.store.schema import common, hardware
from msprof_py.store.view_model import ViewModel, windows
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
    """Ties PMU records to the runs that they measured, and works out their core times."""

    reads = (
        *(hardware.pmu_records, hardware.pmu_durations, hardware.frequencies),
        *(common.task_records, common.operators, common.devices),
    )
    writes = (hardware.task_pmu, hardware.pmu_formulas)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        if not view.length(hardware.pmu_records):
            return
        task_id = _measured_tasks(view)
        message = "These PMU records belong to no task with a complete run, and were left out."
        out.warn("pmu_unmatched", "pmu_records", np.count_nonzero(task_id == NULL), message)
        operators = view.columns(common.operators, "id", "block_num", "mix_block_num")
        devices = {device.device_id: device for device in view.columns(common.devices).rows()}
        measured: set[int] = set()
        for rows in windows(len(task_id)):
            records = _with_tasks(view.narrowed(hardware.pmu_records, rows), task_id[rows], operators, out)
            for device_id in devices.keys() & distinct(records.device_id).tolist():
                is_own = records.is_usable & (records.device_id == device_id)
                own = records if is_own.all() else records.take(is_own)
                records.core_ns[is_own] = _core_times(devices[device_id], own, view, out)
                measured.add(device_id)
            out.write(hardware.task_pmu, **records.only("id", "task", "core_ns").take(records.is_usable))
        for device_id, is_vector in product(sorted(measured), (False, True)):
            out.write_rows(hardware.pmu_formulas, list(formulas(devices[device_id], is_vector)))


def _measured_tasks(view: ViewModel) -> Ints:
    """For each PMU record, the `id` of its task."""
    operators = view.columns(common.operators, "id", "category")
    may_count = (operators.category != "envelope") & (operators.category != "memory")
    has_times = not view.mapped(hardware.pmu_records, "end_ns", lambda times: times == NULL).any()
    cores = None if has_times else _cores(view)
    task_id = np.empty(view.length(hardware.pmu_records), np.int64)
    for share, rows in shares(view, hardware.pmu_records, common.task_records):
        records = share.columns(hardware.pmu_records, "id", *_KEY, "end_ns", "is_vector", "is_leading")
        operator = find(operators.id, share.column(common.task_records, "operator_id"))
        tasks = share.columns(common.task_records, "id", *_KEY, "start_ns", "end_ns", mask=may_count[operator])
        if cores is None:
            task = _find_tasks(records, tasks)
        else:
            task = _count_off(records, tasks, cores[operator[may_count[operator]]])
        task_id[rows[hardware.pmu_records]] = pick(tasks.id, task)
    return task_id


def _with_tasks(view: ViewModel, task_id: Ints, operators: Frame, out: Writer) -> Frame:
    """The records with their tasks' figures. Only the Ascend 950 measures `core_ns` itself; elsewhere it is -1."""
    records = view.columns(hardware.pmu_records, "id", "device_id", "end_ns", "is_vector", "is_leading", "cycles")
    tasks = view.lookup(common.task_records, task_id, "start_ns", "end_ns", "operator_id")
    operator = find(operators.id, tasks.operator_id)
    blocks = np.where(records.is_leading, pick(operators.block_num, operator), pick(operators.mix_block_num, operator))
    core_ns = view.lookup(hardware.pmu_durations, records.id, "duration_ns").duration_ns.astype(float)
    uncounted = (task_id != NULL) & (records.is_leading == 0) & (blocks <= 0) & (core_ns == NULL)
    message = "The other core of these mix kernels has no block count, so it is in pmu_records alone."
    out.inform("pmu_without_blocks", "pmu_records", np.count_nonzero(uncounted), message)
    records.update(task=task_id, duration=tasks.end_ns - tasks.start_ns)
    return Frame(records, blocks=np.maximum(blocks, 0), core_ns=core_ns, is_usable=(task_id != NULL) & ~uncounted)


def _cores(view: ViewModel) -> Ints:
    """For each operator, 0 if it runs on the AI Cores, 1 on the vector cores, and else -1."""
    types = view.columns(common.operators, "runtime_type", "task_type")
    cores = np.array([_IS_VECTOR.get(a or b, NULL) for a, b in zip(*types.values(), strict=True)], np.int64)
    has_vector_cores = view.mapped(hardware.pmu_records, "is_vector", lambda flags: flags == 1).any()
    return cores if has_vector_cores else np.minimum(cores, 0)  # the 910A runs every kernel on its AI Cores


def _count_off(records: Frame, tasks: Frame, core: Ints) -> Ints:
    """With no times, the n-th record with some ids is of the n-th kernel with them. Other tasks take the ids too."""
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


def _core_times(device: SimpleNamespace, records: Frame, view: ViewModel, out: Writer) -> Array:
    cores = np.maximum(np.where(records.is_vector, device.vector_cores, device.cube_cores), 0)
    most_cycles = (records.duration + _SLACK_NS / 100) * device.core_mhz / 1000 * np.maximum(cores, records.blocks)
    is_implausible = (records.cycles > _IMPLAUSIBLE_FACTOR * most_cycles) & (cores > 0)
    message = "These kernels report far more cycles than their run had room for. Do not trust their PMU figures."
    out.warn("implausible_counter", "pmu_records", np.count_nonzero(is_implausible), message)
    if device.platform in WIDE_PLATFORMS:
        return records.core_ns
    rounds = np.ceil(divide(records.blocks, cores))
    return divide(records.cycles * 1000.0 * rounds, _frequency(device, records.end_ns, view, out) * records.blocks)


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
