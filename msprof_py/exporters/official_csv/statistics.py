"""op_statistic.csv, communication_statistic.csv and api_statistic.csv."""

from collections.abc import Sequence

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, encode, find, group_by, neighbours, pick
from msprof_py.calculators.ascend.pmu_metrics import divide
from msprof_py.exporters.official_csv.sheet import Cells, Sheet, choices, decimals, integers
from msprof_py.exporters.official_csv.tasks import Runs, listed_ops
from msprof_py.store.schema import common
from msprof_py.store.schema.ascend import CANN_LEVELS
from msprof_py.store.view_model import DatabaseView

_NO_TYPE = "N/A"


def op_statistic(view: DatabaseView, runs: Runs) -> Sheet:
    """Where a source has no operator types, names stand in for them."""
    labels = [
        (op.op_type or (_NO_TYPE if op.runtime_type else op.name), op.core_type or op.task_type)
        for op in runs.operators
    ]
    counted = runs.where(
        [op.is_operator and op.core_type not in ("COMMUNICATION", "HCCL_AI_CPU") for op in runs.operators]
    )
    tasks = runs.tasks.only("device_id", "start_ns", "end_ns", "operator").take(counted)
    return _by_device(view, tasks, labels, tasks.operator, "OP Type,Core Type")


def communication_statistic(view: DatabaseView) -> Sheet:
    ops = listed_ops(view)
    labels = [(op_type or _NO_TYPE,) for op_type in ops.op_type]
    return _by_device(view, ops, labels, np.arange(ops.length), "OP Type")


def _by_device(view: DatabaseView, work: Frame, labels: Sequence[tuple[str, ...]], label: Ints, heading: str) -> Sheet:
    devices = view.columns(common.devices, "device_id", "start_ns", "tick_ns")
    devices = devices.take(np.argsort(devices.device_id))
    device = find(devices.device_id, work.device_id)
    inside = work.start_ns >= pick(devices.start_ns, device)
    micros = _exact_microseconds(work.end_ns - work.start_ns, pick(devices.tick_ns, device, np.nan))[inside]
    device_id, label = work.device_id[inside], label[inside]
    groups = group_by(device_id, encode(np.fromiter(labels, object, len(labels)))[label])
    rows = Frame(device_id=device_id[groups.first], label=label[groups.first], count=groups.sizes())
    rows.update(total=groups.sum(micros), low=groups.min(micros), high=groups.max(micros))
    of_device = group_by(rows.device_id)
    rows["share"] = 100 * divide(rows.total, of_device.sum(rows.total)[of_device.of_row])
    is_shown = np.array([{_NO_TYPE, "WRITE_BACK", "INVALID"}.isdisjoint(labels[row]) for row in rows.label], bool)
    rows = rows.take(is_shown)
    rows = rows.take(np.lexsort((-rows.total, rows.device_id)))
    columns = {
        "Device_id": integers(rows.device_id),
        heading: choices(labels, rows.label),
        "Count": integers(rows.count),
        "Total Time(us)": decimals(rows.total),
        "Min Time(us)": decimals(rows.low),
        "Avg Time(us)": decimals(rows.total / rows.count),
        "Max Time(us)": decimals(rows.high),
        "Ratio(%)": decimals(rows.share),
    }
    return Sheet(rows.length, columns)


def api_statistic(view: DatabaseView) -> Sheet:
    """The CANN calls; for a source that has none, all spans."""
    kinds = view.columns(common.span_kinds, "id", "name", "kind")
    spans = view.columns(common.span_records, "kind_id", "start_ns", "end_ns")
    kind = find(kinds.id, spans.kind_id)
    [capture] = view.columns(common.capture, "start_ns", "tick_ns").rows()
    is_cann = np.isin(kinds.kind, CANN_LEVELS)
    counted = is_cann[kind] & _in_capture(spans, (kinds.name == "ModelLoad")[kind], capture.start_ns) | ~is_cann.any()
    labels = sorted(set(zip(kinds.name, kinds.kind, strict=True)))
    position = {label: index for index, label in enumerate(labels)}
    label = np.array([position[key] for key in zip(kinds.name, kinds.kind, strict=True)], np.int64)[kind[counted]]
    micros = _exact_microseconds((spans.end_ns - spans.start_ns)[counted], capture.tick_ns)
    groups = group_by(label)
    total, count = groups.sum(micros), groups.sizes()
    mean = np.round(total / count, 3)
    columns: dict[str, Cells] = {
        "Device_id,Level,API Name": choices((("host", level, name) for name, level in labels), label[groups.first]),
        "Time(us)": decimals(total),
        "Count": integers(count),
        "Avg(us)": decimals(mean),
        "Min(us)": decimals(groups.min(micros)),
        "Max(us)": decimals(groups.max(micros)),
        "Variance": decimals(groups.sum((micros - mean[groups.of_row]) ** 2) / count),
    }
    return Sheet(len(count), columns)


def _in_capture(spans: Frame, is_load: Mask, start_ns: int) -> Mask:
    """Calls from before the capture count if they are part of loading a model."""
    inside: Mask = spans.end_ns >= start_ns
    early, loads = spans.take(~inside), spans.take(is_load)
    load, _ = neighbours([loads.start_ns * 0], loads.start_ns, [early.start_ns * 0], early.start_ns)
    inside[~inside] = (load != NULL) & (early.end_ns <= pick(loads.end_ns, load))
    return inside


def _exact_microseconds(duration_ns: Ints, tick_ns: Array | float) -> Array:
    """Durations are whole ticks. Going back to them keeps the rounding of each from adding up over thousands."""
    is_coarse = np.greater_equal(tick_ns, 4)
    tick = np.where(is_coarse, tick_ns, 1.0)
    exact: Array = np.rint(duration_ns / tick) * tick / 1000
    return exact
