import re
from collections.abc import Mapping
from dataclasses import asdict
from itertools import repeat

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, encode, group_by, order_by
from msprof_py.calculators.ascend.pmu_metrics import divide
from msprof_py.calculators.efficiency import counters, formulas, kernels, lengths, peaks, plausibility
from msprof_py.stages import Calculator
from msprof_py.store.schema import common, efficiency, resources, traces
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_BASES = np.array([None, "shapes", "causal", "mark", "counter", "lengths"], object)
TF32_KERNEL = re.compile(r"tf32|xf32|tensorop_s1688(?:gemm|fprop|dgrad|wgrad)(?!_b?f16)")
_IDLE_CUBE = 0.001
_SLACK = 1.02
"""The vendor's files round ratios to three digits."""


class Efficiency(Calculator):
    """Counts FLOPs and bytes for each distinct shape, says what bounds it, and finds each device's peaks."""

    effort = 6
    reads = (
        *(*kernels.TABLES, common.devices, traces.device_properties),
        *(resources.counter_kinds, resources.counter_samples, efficiency.given_peaks, *lengths.TABLES),
    )
    writes = (
        *(efficiency.work_records, efficiency.work_classes, efficiency.step_work),
        *(efficiency.device_limits, efficiency.device_peaks),
    )

    def calculate(self, view: ViewModel, out: Writer) -> None:
        chips: dict[int, peaks.Limits] = {}
        steps = lengths.StepLengths(view)
        for device_id, work in kernels.Kernels(view).work():
            is_first = device_id not in chips  # the first window of tasks tells enough about the chip
            if is_first:
                chips[device_id] = _limits(view, device_id, work)
            steps.apply(work)
            _settle_fp32(work, chips[device_id])
            _settle_flops(work)
            plausibility.check_rates(work, by_type(work.data_type, chips[device_id].tflops), chips[device_id], out)
            _write_work(device_id, work, chips[device_id], out)
            if is_first:
                _write_limits(device_id, _as_given(view, chips[device_id], work), out)


def _as_given(view: ViewModel, limits: peaks.Limits, work: Frame) -> peaks.Limits:
    for given in view.columns(efficiency.given_peaks).rows():
        tflops, bandwidth_gbps = np.nan_to_num([given.tflops, given.bandwidth_gbps]).tolist()
        limits = limits.overridden(tflops, bandwidth_gbps, _flops_by_type(work))
    return limits


def _flops_by_type(work: Frame) -> dict[str, float]:
    counted = work.only("data_type", "flops").take(work.flops > 0)
    types = group_by(encode(counted.data_type))
    totals = zip(counted.data_type[types.first], types.sum(counted.flops).tolist(), strict=True)
    return {name: total for name, total in totals if name}


def _limits(view: ViewModel, device_id: int, work: Frame) -> peaks.Limits:
    device = next((row for row in view.columns(common.devices).rows() if row.device_id == device_id), None)
    if work.core.astype(bool).any() or (device and (device.name or "").startswith("Ascend")):
        kinds = view.columns(resources.counter_kinds)
        frequency = kinds.id[(kinds.component == "AI Core") & (kinds.name == "freq")]
        samples = view.columns(resources.counter_samples, "device_id", "kind_id", "value")
        mhz = samples.value[(samples.device_id == device_id) & np.isin(samples.kind_id, frequency)]
        return peaks.ascend_limits(device, work, float(np.fmax.reduce(mhz, initial=0)))
    properties = (row for row in view.columns(traces.device_properties).rows() if row.device_id == device_id)
    return peaks.gpu_limits(device.name if device else None, next(properties, None))


def _settle_fp32(work: Frame, limits: peaks.Limits) -> None:
    """Tensors of fp32 may be multiplied with fewer bits, as HF32 or TF32, which has a peak of its own."""
    rows = np.flatnonzero((work.data_type == "fp32") & np.isin(work.kind, efficiency.MATRIX_KINDS))
    own = work.only("flops", "total_ns", "kind", "hf32", "mac_cycles", "name").take(rows)
    is_reduced = own.flops > limits.tflops.get("fp32", np.inf) * 1000 * own.total_ns
    if limits.vendor == "ascend":
        is_reduced |= own.flops > own.mac_cycles * peaks.FLOPS_PER_CYCLE["fp32"] * _SLACK
        # Without the flag or the counters, go by torch_npu's defaults.
        is_reduced |= (own.hf32 == 1) | ((own.hf32 == NULL) & np.isnan(own.mac_cycles) & (own.kind == "convolution"))
    else:
        is_reduced |= np.array([TF32_KERNEL.search(name) is not None for name in own.name.tolist()], bool)
    reduced = "hf32" if limits.vendor == "ascend" else "tf32"
    if reduced in limits.tflops or not limits.tflops:
        work.data_type[rows[is_reduced]] = reduced


def _settle_flops(work: Frame) -> None:
    """Where the shapes leave the count open, a mark settles it, or else the cube's counter, or else nothing."""
    is_cube_busy = work.mac_cycles > _IDLE_CUBE * work.cube_cycles
    # With no type on record the count is that of fp16. Its share of the peak is right whatever the type was.
    is_untyped = ~work.data_type.astype(bool) & np.isnan(work.flops)
    work.data_type[(is_cube_busy | (work.marked > 0)) & is_untyped] = "fp16"
    counter = np.where(is_cube_busy, work.mac_cycles, np.nan) * by_type(work.data_type, peaks.FLOPS_PER_CYCLE)
    flops, certainty, most = work.flops, work.certainty, counter * _SLACK
    is_settled = (certainty == formulas.EXACT) | (flops <= most) | ((certainty == formulas.AT_MOST) & np.isnan(counter))
    choices = {
        "mark": (work.marked > 0, work.marked),
        "lengths": ((certainty == formulas.BY_LENGTHS) & (flops > 0), flops),
        "shapes": (is_settled & ~np.isnan(flops), flops),
        "causal": ((certainty == formulas.FULL_OR_CAUSAL) & (flops / 2 <= most), flops / 2),
        "counter": (counter > 0, counter),
    }
    applies, counts = zip(*choices.values(), strict=True)
    work["flops"] = np.select(applies, counts, np.nan)
    work["basis"] = np.select(applies, [_BASES.tolist().index(name) for name in choices], 0)


def by_type(data_types: Array, values: Mapping[str, float]) -> Array:
    return np.fromiter(map(values.get, data_types.tolist(), repeat(np.nan)), float, len(data_types))


def _cores(work: Frame, limits: peaks.Limits) -> Array:
    """Blocks, up to the cores that there are. Level 0 records no blocks, but cycles over time give the busy cores."""
    is_vector = (work.core == "vector") & (work.vector_cycles + (work.cube_cycles <= 0) > 0)
    present = np.where(is_vector, limits.vector_cores, limits.cube_cores)
    cycles, measured_ns = (
        np.where(is_vector, work[f"vector_{n}"], work[f"cube_{n}"]) for n in ("cycles", "measured_ns")
    )
    busy = np.ceil(np.nan_to_num(divide(cycles, measured_ns * limits.core_mhz / 1000)) - 0.1).astype(np.int64)
    cores = np.where(work.block_num > 0, work.block_num, busy)
    cores = np.where(present > 0, np.minimum(cores, present), cores)
    return np.where((cores > 0) & (work.core != "ai_cpu"), cores, NULL)


def _write_work(device_id: int, work: Frame, limits: peaks.Limits, out: Writer) -> None:
    pipe, cores = counters.bounding_pipe(work), _cores(work, limits)
    classes = group_by(*map(encode, (work.kind, work.data_type, work.core)), work.basis, pipe, cores)
    class_ids = out.write(
        efficiency.work_classes,
        **work.only("kind", "data_type", "core").take(classes.first),
        basis=_BASES[work.basis[classes.first]],
        pipe=np.array([*counters.PIPES, "none", None], object)[pipe[classes.first]],
        cores=cores[classes.first],
    )
    busiest = np.nan_to_num(np.clip(counters.busiest_working_pipe(work), 0, 1) * 1000, nan=NULL)
    records = work.only("step_id", "part_id", "operator_id", "kind_id", "count", "total_ns", "flops", "bytes")
    records.update(class_id=class_ids[classes.of_row], busiest_permille=np.rint(busiest).astype(np.int64))
    by_operator = order_by(records.operator_id)  # so that a join reads `operators` from front to back
    out.write(efficiency.work_records, device_id=device_id, **records.take(by_operator))
    steps = group_by(work.step_id, classes.of_row, work.part_id)
    out.write(
        efficiency.step_work,
        device_id=device_id,
        step_id=work.step_id[steps.first],
        part_id=work.part_id[steps.first],
        class_id=class_ids[classes.of_row[steps.first]],
        total_ns=steps.sum(work.total_ns),
        flops=steps.sum(work.flops),
        bytes=steps.sum(np.nan_to_num(work.bytes)),
        bytes_ns=steps.sum(work.total_ns * ~np.isnan(work.bytes)),
    )


def _write_limits(device_id: int, limits: peaks.Limits, out: Writer) -> None:
    columns = asdict(limits)
    tflops = columns.pop("tflops")
    out.write(efficiency.device_limits, device_id=device_id, **columns)
    out.write(efficiency.device_peaks, device_id=device_id, data_type=list(tflops), tflops=list(tflops.values()))
