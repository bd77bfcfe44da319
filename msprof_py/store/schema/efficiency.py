"""FLOPs and bytes, and the peaks to hold them against."""

from typing import Any

from sqlalchemy import Column

from msprof_py.store.declare import Field, fields_of, integer, real, text
from msprof_py.store.schema.common import PROJECT
from msprof_py.vocabulary.model_parts import RECOMPUTED_PARTS

MATRIX_KINDS = ("matmul", "attention", "convolution", "matmul_collective")
"""The kinds of operator whose FLOPs are counted."""
SHORTEST_KERNEL_NS = 2000
"""Starting and ending a kernel takes about this long, however little it does."""
SHORT_KERNEL_NS = 10_000
"""Below this, starting and ending are much of a kernel's time."""
_NEAR = 0.25


def _part() -> Column[Any]:
    return integer("part_id", "Pass and block, as the `id` in `model_labels` that has them and no layer.", null=True)


given_peaks = PROJECT.table(
    "given_peaks",
    "One row, if `parse` was given `--peak-tflops` or `--peak-bandwidth`.",
    real("tflops", "Peak TFLOPS, for the data type in which most FLOPs are done.", null=True),
    real("bandwidth_gbps", "Peak memory bandwidth, in gigabytes a second.", null=True),
)
device_limits = PROJECT.table(
    "device_limits",
    "What each device can do. `device_peaks` has its peak for each data type.",
    integer("device_id", "The device."),
    text("vendor", "`ascend`, `nvidia` or `amd`.", null=True),
    text("source", "Where the peaks come from, in words.", null=True),
    integer("cube_cores", "Number of AI Cores.", null=True),
    integer("vector_cores", "Number of vector cores.", null=True),
    real("core_mhz", "Frequency at which the peaks hold.", null=True),
    real("bandwidth_gbps", "Peak memory bandwidth, in gigabytes a second.", null=True),
    real("reachable_gbps", "Bandwidth that a well-made kernel reaches on tensors too large for the cache.", null=True),
    real("product_reach", "Share of the peak that a large, well-shaped matmul reaches."),
    real("attention_reach", "Share of the peak that fused attention reaches."),
)
device_peaks = PROJECT.table(
    "device_peaks",
    "Dense peaks of the matrix units.",
    integer("device_id", "The device."),
    text("data_type", "As in `work_classes`."),
    real("tflops", "The peak."),
)
work_classes = PROJECT.table(
    "work_classes",
    "What rows of `work_records` have in common, stored once.",
    text(
        "kind",
        "`matmul`, `attention`, `convolution`, `matmul_collective` (a matmul fused with communication), "
        "`elementwise`, `norm`, `reduction`, `copy`, `conversion` (of layout or type), `random` or `other`.",
    ),
    text("data_type", "Type that it computes in, such as `bf16`, `fp32`, `tf32`, `hf32` or `int8`.", null=True),
    text(
        "basis",
        "Where the FLOP count comes from: `shapes`, `causal` (shapes, halved because the cube counter shows a causal "
        "mask), `mark` (an `mfu_flops` range), `lengths` (shapes, and the requests' lengths in the step's annotation) "
        "or `counter` (the cube's busy cycles, an upper bound).",
        null=True,
    ),
    text(
        "pipe",
        "The pipe that bounds it, by the counters: `cube`, `vector`, `scalar`, `mte1`, `mte2`, `mte3`, `fixpipe`, "
        "or `none` if no pipe is busy.",
        null=True,
    ),
    text("core", "The Ascend cores that lead it: `cube`, `vector` or `ai_cpu`.", null=True),
    integer("cores", "How many of those it uses.", null=True),
    ids="serial",
)
work_records = PROJECT.table(
    "work_records",
    "Compute time, FLOPs and bytes by step, operator and shape. Every compute task is in one row.",
    integer("device_id", "The device."),
    integer("step_id", "Row of `steps`; NULL for work outside every step.", null=True),
    integer("operator_id", "Row of `operators`, where the row counts kernels.", null=True),
    integer("kind_id", "Row of `span_kinds`, where the row counts calls of a framework operator.", null=True),
    integer("class_id", "Row of `work_classes`."),
    integer("count", "Number of kernels or calls."),
    integer("total_ns", "Sum of the kernels' durations."),
    real("flops", "FLOPs of all the calls.", null=True),
    real("bytes", "The least that they must move: each tensor once.", null=True),
    integer("busiest_permille", "How busy the busiest pipe other than the scalar unit is, from 0 to 1000.", null=True),
    _part(),
)
step_work = PROJECT.table(
    "step_work",
    "`work_records` added up by step and class, so that the MFU is quick to read however many shapes there are.",
    integer("device_id", "The device."),
    integer("step_id", "Row of `steps`; NULL for work outside every step.", null=True),
    integer("class_id", "Row of `work_classes`."),
    integer("total_ns", "Sum of the kernels' durations."),
    real("flops", "Their FLOPs.", null=True),
    real("bytes", "The bytes of those for which they are known."),
    integer("bytes_ns", "The time of those."),
    _part(),
)

_NAME, _SHAPES = "coalesce(k.name, o.op_type, o.name)", "coalesce(k.shape, o.input_shapes)"
_PEAK = "LEFT JOIN device_peaks p ON p.device_id = w.device_id AND p.data_type = c.data_type"
_TOTAL = "sum(w.total_ns)"
_COMPUTE_NS, _MEMORY_NS = "sum(w.flops) / p.tflops / 1000", "sum(w.bytes) / l.bandwidth_gbps"
_IS_RECOMPUTED = f"ifnull(w.part_id BETWEEN {RECOMPUTED_PARTS[0]} AND {RECOMPUTED_PARTS[-1]}, 0)"
_HFU = "sum(w.flops / p.tflops) / 1000 / s.period_ns"
_MFU = f"sum(w.flops * (NOT {_IS_RECOMPUTED}) / p.tflops) / 1000 / s.period_ns"
_MAY_MULTIPLY = f"c.kind IN {(*MATRIX_KINDS, 'other')} AND ifnull(c.core, 'cube') = 'cube'"
_COUNTED_NS = "total(w.total_ns * (w.flops NOT NULL))"
_UNKNOWN_NS = f"total(w.total_ns * (w.flops IS NULL AND {_MAY_MULTIPLY}))"
_BOUND = f"""CASE WHEN c.pipe NOT NULL THEN c.pipe
\t\tWHEN c.kind IN {MATRIX_KINDS} AND {_COMPUTE_NS} IS NULL THEN NULL
\t\tWHEN {_COMPUTE_NS} >= max(ifnull({_MEMORY_NS}, 0), {_NEAR} * {_TOTAL}) THEN 'compute'
\t\tWHEN {_MEMORY_NS} >= {_NEAR} * {_TOTAL} THEN 'memory'
\t\tWHEN {_MEMORY_NS} IS NULL THEN NULL
\t\tWHEN {_TOTAL} < {SHORT_KERNEL_NS} * sum(w.count) THEN 'latency' ELSE 'none' END"""

PROJECT.view(
    "operator_efficiency",
    "How close each operator and shape comes to the device's limits.",
    Field("device_id", "w.device_id", "The device."),
    Field("name", _NAME, "The Ascend operator's type, the framework operator, or else the kernel."),
    *fields_of(work_classes, "c", "kind"),
    Field("input_shapes", _SHAPES, "Input shapes, as the source writes them."),
    Field("output_shapes", "o.output_shapes", "Output shapes, which only Ascend records."),
    *fields_of(work_classes, "c", "data_type"),
    Field("count", "sum(w.count)", "Number of calls."),
    Field("total_ns", _TOTAL, "Sum of their kernels' durations."),
    Field("flops", "CAST(sum(w.flops) AS INTEGER)", "FLOPs of all the calls; NULL where they are not known."),
    Field("bytes", "CAST(sum(w.bytes) AS INTEGER)", "The least that all the calls must move."),
    Field("tflops", f"sum(w.flops) / {_TOTAL} / 1000", "FLOPs over time."),
    Field("bandwidth_gbps", f"sum(w.bytes) / {_TOTAL}", "Bytes over time, in gigabytes a second."),
    Field(
        "peak_share",
        f"CASE WHEN {_COMPUTE_NS} <= {_TOTAL} THEN {_COMPUTE_NS} / {_TOTAL} END",
        "`tflops` over the peak for the data type. NULL above 1, where the count or the peak must be wrong.",
    ),
    Field("bandwidth_share", f"{_MEMORY_NS} / {_TOTAL}", "Share of the peak bandwidth. Cached data can exceed 1."),
    Field(
        "bound",
        _BOUND,
        "`pipe` of `work_classes` where there are counters. Else `compute` or `memory` if it reaches a quarter of "
        "that limit, `latency` if a call lasts under 10 us, and otherwise `none`.",
    ),
    *fields_of(work_classes, "c", "basis", "core", "cores"),
    Field("longest_ns", "max(w.total_ns)", "Its time in the step that `bound` and `cores` describe: its longest."),
    Field("busiest_ratio", "sum(w.busiest_permille * 0.001 * w.total_ns) / sum(w.total_ns)", "As `busiest_permille`."),
    source="work_records w JOIN work_classes c ON c.id = w.class_id\n"
    "LEFT JOIN operators o ON o.id = w.operator_id LEFT JOIN span_kinds k ON k.id = w.kind_id\n"
    f"{_PEAK} LEFT JOIN device_limits l ON l.device_id = w.device_id\n"
    f"GROUP BY w.device_id, {_NAME}, {_SHAPES}, o.output_shapes, c.data_type, c.core, w.flops IS NULL",
    start_here=True,
)
PROJECT.view(
    "step_efficiency",
    "Each step's FLOPs and model FLOPs utilisation.",
    Field("device_id", "s.device_id", "The device."),
    Field("model_id", "s.model_id", "The graph."),
    Field("index_id", "s.index_id", "Number of the step."),
    Field("period_ns", "s.period_ns", "The step by a stopwatch."),
    Field("flops", "CAST(sum(w.flops) AS INTEGER)", "FLOPs of its matmuls, attention and convolutions."),
    Field("tflops", "sum(w.flops) / s.period_ns / 1000", "FLOPs over the period."),
    Field(
        "mfu",
        f"CASE WHEN {_HFU} <= 1 AND {_COUNTED_NS} >= {_UNKNOWN_NS} THEN {_MFU} END",
        "The time that those FLOPs, less the recomputed ones, would take at the peak of their data types, over the "
        "period. NULL if `unknown_share` exceeds `counted_share`.",
    ),
    Field(
        "hfu",
        f"CASE WHEN {_HFU} <= 1 AND {_COUNTED_NS} >= {_UNKNOWN_NS} THEN {_HFU} END",
        "Hardware FLOPs utilisation: as `mfu`, with the recomputed FLOPs.",
    ),
    Field(
        "counted_share",
        f"{_COUNTED_NS} / {_TOTAL}",
        "Share of the step's kernel time that has a FLOP count.",
    ),
    Field(
        "unknown_share",
        f"{_UNKNOWN_NS} / {_TOTAL}",
        "Share that may hold matmuls but has no count. `mfu` is too low by what those do.",
    ),
    Field(
        "unrated_share",
        f"total(w.total_ns * (w.flops NOT NULL AND p.tflops IS NULL)) / {_TOTAL}",
        "Share whose FLOPs are of a data type with no known peak. `mfu` leaves those out.",
    ),
    Field(
        "upper_bound_share",
        "total(w.flops * (c.basis = 'counter')) / sum(w.flops)",
        "Share of the FLOPs that come from the cube's busy cycles, and so may be too high.",
    ),
    source=f"step_work w JOIN work_classes c ON c.id = w.class_id JOIN steps s ON s.id = w.step_id\n{_PEAK}\n"
    "GROUP BY s.id",
)
