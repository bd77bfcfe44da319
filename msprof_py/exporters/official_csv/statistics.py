"""op_statistic.csv, communication_statistic.csv and api_statistic.csv."""

from collections.abc import Sequence

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, encode, find, group_by, neighbours, pick
from msprof_py.calculators.ascend.pmu_metrics import divide
from msprof_py.exporters.official_csv.sheet import Cells, Sheet, choices, decimals, integers
from msprof_py.exporters.official_csv.tasks import Runs
from msprof_py.store.page_reader import scan
from msprof_py.store.schema import common
from msprof_py.store.schema.ascend import CANN_LEVELS
from msprof_py.store.view_model import DatabaseView

_NO_TYPE = "N/A"
_ROWS_AT_ONCE = 2**16


def op_statistic(view: DatabaseView, runs: Runs) -> Sheet:
    """Where a source has no operator types, names stand in for them."""
    labels = [
        (kind.op_type or (_NO_TYPE if kind.runtime_type else kind.name), kind.core_type or kind.task_type)
        for kind in runs.kinds
    ]
    counted = runs.where(
        lambda kind: kind.is_operator and kind.core_type not in ("COMMUNICATION", "HCCL", "HCCL_AI_CPU")
    )
    tasks = runs.tasks.only("device_id", "start_ns", "end_ns", "kind").take(counted)
    return _by_device(view, tasks, labels, tasks.kind, "OP Type,Core Type")


def communication_statistic(view: DatabaseView, ops: Frame) -> Sheet:
    labels = [(op_type or _NO_TYPE,) for op_type in ops.op_type]
    return _by_device(view, ops, labels, np.arange(ops.length), "OP Type")


def _by_device(view: DatabaseView, work: Frame, labels: Sequence[tuple[str, ...]], label: Ints, heading: str) -> Sheet:
    devices = view.columns(common.devices, "device_id", "start_ns", "tick_ns")
    devices = devices.take(np.argsort(devices.device_id))
    codes, parts = encode(np.fromiter(labels, object, len(labels))), []
    for low in range(0, work.length + 1, _ROWS_AT_ONCE):
        part = Frame(work.only("device_id", "start_ns", "end_ns"), label=label).take(slice(low, low + _ROWS_AT_ONCE))
        device = find(devices.device_id, part.device_id)
        micros = _exact_microseconds(part.end_ns - part.start_ns, pick(devices.tick_ns, device, np.nan))
        inside = part.start_ns >= pick(devices.start_ns, device)
        parts.append(_totals(part.device_id[inside], codes[part.label[inside]], micros[inside]))
    rows = _merged(Frame.concatenate(parts))
    distinct = list(dict.fromkeys(labels))
    of_device = group_by(rows.device_id)
    rows["share"] = 100 * divide(rows.total, of_device.sum(rows.total)[of_device.of_row])
    is_shown = np.array([{_NO_TYPE, "WRITE_BACK", "INVALID"}.isdisjoint(distinct[row]) for row in rows.label], bool)
    rows = rows.take(is_shown)
    rows = rows.take(np.lexsort((-rows.total, rows.device_id)))
    columns = {
        "Device_id": integers(rows.device_id),
        heading: choices(distinct, rows.label),
        "Count": integers(rows.count),
        "Total Time(us)": decimals(rows.total),
        "Min Time(us)": decimals(rows.low),
        "Avg Time(us)": decimals(rows.total / rows.count),
        "Max Time(us)": decimals(rows.high),
        "Ratio(%)": decimals(rows.share),
    }
    return Sheet(rows.length, columns)


def _totals(device_id: Array, label: Array, micros: Array) -> Frame:
    """By device and label: count, total, low, high, and the sum of the squared distances from the mean."""
    count, squares = np.ones(len(micros), np.int64), np.zeros(len(micros))
    return _merged(
        Frame(device_id=device_id, label=label, count=count, total=micros, low=micros, high=micros, squares=squares)
    )


def _merged(rows: Frame) -> Frame:
    groups = group_by(rows.device_id, rows.label)
    count, total = groups.sum(rows.count), groups.sum(rows.total)
    distance = rows.total / rows.count - (total / count)[groups.of_row]
    return Frame(
        rows.only("device_id", "label").take(groups.first),
        count=count,
        total=total,
        low=groups.min(rows.low),
        high=groups.max(rows.high),
        squares=groups.sum(rows.squares + rows.count * distance**2),
    )


def api_statistic(view: DatabaseView) -> Sheet:
    """The CANN calls; for a source that has none, all spans."""
    kinds = view.columns(common.span_kinds, "id", "name", "kind")
    [capture] = view.columns(common.capture, "start_ns", "tick_ns").rows()
    is_cann, is_load = np.isin(kinds.kind, CANN_LEVELS), kinds.name == "ModelLoad"
    labels = sorted(set(zip(kinds.name, kinds.kind, strict=True)))
    position = {label: index for index, label in enumerate(labels)}
    label = np.array([position[key] for key in zip(kinds.name, kinds.kind, strict=True)], np.int64)

    def totals(spans: Frame) -> Frame:
        micros = _exact_microseconds(spans.end_ns - spans.start_ns, capture.tick_ns)
        return _totals(np.zeros(spans.length, np.int8), label[spans.kind], micros)

    parts, early, loads = [], [], []
    for spans in scan(view.connection, common.span_records, "kind_id", "start_ns", "end_ns"):
        spans["kind"] = find(kinds.id, spans.pop("kind_id"))
        is_early = spans.end_ns < capture.start_ns
        loads.append(spans.take(is_load[spans.kind]))
        early.append(spans.take(is_cann[spans.kind] & is_early))
        parts.append(totals(spans.take(is_cann[spans.kind] & ~is_early) if is_cann.any() else spans))
    rows = _merged(Frame.concatenate([*parts, totals(_within(Frame.concatenate(early), Frame.concatenate(loads)))]))
    mean = rows.total / rows.count
    columns: dict[str, Cells] = {
        "Device_id,Level,API Name": choices((("host", level, name) for name, level in labels), rows.label),
        "Time(us)": decimals(rows.total),
        "Count": integers(rows.count),
        "Avg(us)": decimals(mean.round(3)),
        "Min(us)": decimals(rows.low),
        "Max(us)": decimals(rows.high),
        "Variance": decimals(rows.squares / rows.count + (mean - mean.round(3)) ** 2),  # about the mean as printed
    }
    return Sheet(rows.length, columns)


def _within(early: Frame, loads: Frame) -> Frame:
    """Calls from before the capture count if they are part of loading a model."""
    load, _ = neighbours([loads.start_ns * 0], loads.start_ns, [early.start_ns * 0], early.start_ns)
    return early.take((load != NULL) & (early.end_ns <= pick(loads.end_ns, load)))


def _exact_microseconds(duration_ns: Ints, tick_ns: Array | float) -> Array:
    """Durations are whole ticks. Going back to them keeps the rounding of each from adding up over thousands."""
    is_coarse = np.greater_equal(tick_ns, 4)
    tick = np.where(is_coarse, tick_ns, 1.0)
    exact: Array = np.rint(duration_ns / tick) * tick / 1000
    return exact
