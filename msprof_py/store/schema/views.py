"""Views that resolve ids to text, for a plain `sqlite3` shell."""

from msprof_py.store.declare import Field, fields_of
from msprof_py.store.schema import analysed, common
from msprof_py.store.schema.ascend import CANN_LEVELS
from msprof_py.store.schema.common import PROJECT, operators, span_details, span_kinds, span_records, task_records
from msprof_py.store.schema.hardware import COUNTERS, WEIGHTS, operator_metrics
from msprof_py.store.schema.reported import REPORTED_TASK_METRICS
from msprof_py.store.schema.shapes import TENSOR_COLUMNS

_TOTALS = (
    Field("count", "sum(t.count)", "Number of runs."),
    Field("total_ns", "sum(t.total_ns)", "Sum of their durations."),
    Field("min_ns", "min(t.min_ns)", "The shortest."),
    Field("mean_ns", "sum(t.total_ns) / sum(t.count)", "The mean."),
    Field("max_ns", "max(t.max_ns)", "The longest."),
)
_WEIGHTED = " + ".join(
    f"f.{weight} * r.{counter}" for weight, counter in zip(("w_cycles", *WEIGHTS), ("cycles", *COUNTERS), strict=True)
)
_DIVISOR = "CASE f.divisor " + " ".join(f"WHEN {index} THEN r.{name}" for index, name in enumerate(COUNTERS)) + " END"


def _metric(core_ns: str) -> str:
    """The formula `f` on the counters `r`."""
    return (
        f"ifnull(({_WEIGHTED}) * CASE f.kind WHEN 'count' THEN 1 WHEN 'ratio' THEN 1.0 / r.cycles "
        f"WHEN 'time' THEN {core_ns} / 1000 / r.cycles ELSE 1.0 / ({_DIVISOR}) END, 0.0)"
    )


def _of_step(column: str) -> str:
    return f"(SELECT r.{column} FROM task_steps r WHERE r.id >= t.id ORDER BY r.id LIMIT 1)"


PROJECT.view(
    "tasks",
    "Work on the devices. FFTS+ and mix envelopes are not rows, so sums count work once.",
    *fields_of(task_records, "t", "id", "device_id", "stream_id", "task_id"),
    *fields_of(operators, "o", "name", "task_type"),
    Field("category", "o.category", "`compute`, `communication`, `memory` or `other`."),
    *fields_of(task_records, "t", "start_ns", "end_ns"),
    Field("duration_ns", "t.end_ns - t.start_ns", "End minus start."),
    *fields_of(task_records, "t", "span_id", "context_id", "model_id", "operator_id"),
    *fields_of(operators, "o", "op_type", "kernel_name", "block_num", *TENSOR_COLUMNS, "attributes"),
    Field("index_id", _of_step("index_id"), "Number of the step that the task belongs to; NULL outside every step."),
    Field("step_id", _of_step("step_id"), "That step's row of `steps`."),
    start_here=True,
    source="task_records t JOIN operators o ON o.id = t.operator_id\nWHERE o.category != 'envelope'",
)
PROJECT.view(
    "spans",
    "Host calls, framework operators, oneDNN primitives and recorded scopes.",
    *fields_of(span_records, "s", "id"),
    *fields_of(analysed.span_tree, "t", "parent_id"),
    *fields_of(common.span_causes, "c", "cause_id"),
    *fields_of(span_records, "s", "thread_id"),
    *fields_of(span_kinds, "k", "name"),
    *fields_of(span_records, "s", "start_ns", "end_ns"),
    Field("duration_ns", "s.end_ns - s.start_ns", "End minus start."),
    *fields_of(analysed.span_tree, "t", "self_ns"),
    *fields_of(span_kinds, "k", "layer", "kind", "item", "shape", "attributes", "sample_rate"),
    *fields_of(span_details, "d", "layer_sequence_index", "allocated_memory", "peak_memory", "sequence_number"),
    start_here=True,
    source="span_records s JOIN span_kinds k ON k.id = s.kind_id\n"
    "LEFT JOIN span_tree t ON t.id = s.id LEFT JOIN span_details d ON d.id = s.id\n"
    "LEFT JOIN span_causes c ON c.id = s.id",
)
PROJECT.view(
    "api_calls",
    "The CANN calls among the spans.",
    *fields_of(span_records, "s", "id", "thread_id"),
    Field("level", "k.kind", "`acl`, `model`, `node`, `communication` or `runtime`."),
    *fields_of(span_kinds, "k", "name", "item"),
    *fields_of(span_records, "s", "start_ns", "end_ns"),
    source=f"span_records s JOIN span_kinds k ON k.id = s.kind_id\nWHERE k.kind IN {CANN_LEVELS}",
)
PROJECT.view(
    "operator_statistics",
    "Device time by operator.",
    *fields_of(analysed.operator_times, "t", "device_id"),
    *fields_of(operators, "o", "name", "op_type", "task_type"),
    Field("category", "o.category", "As in `tasks`."),
    *_TOTALS,
    start_here=True,
    source="name_times t JOIN operators o ON o.id = t.operator_id\n"
    "GROUP BY t.device_id, o.name, o.op_type, o.task_type, o.category",
)
PROJECT.view(
    "span_statistics",
    "Host time by call.",
    *fields_of(span_kinds, "k", "name", "layer", "kind", "sample_rate"),
    *_TOTALS,
    Field("self_ns", "sum(t.self_ns)", "Sum of their self times."),
    start_here=True,
    source="span_times t JOIN span_kinds k ON k.id = t.kind_id\nGROUP BY k.name, k.layer, k.kind, k.sample_rate",
)
PROJECT.view(
    "collectives",
    "Communication ops with their step and times.",
    *fields_of(common.communication_ops, "o", "id", "device_id", "name", "op_type", "group_id", "group_name"),
    *fields_of(common.communication_ops, "o", "group_size", "sequence", "bytes", "start_ns", "end_ns", "span_id"),
    *fields_of(analysed.operator_overlap, "v", "model_id", "index_id"),
    Field("duration_ns", "o.end_ns - o.start_ns", "End minus start."),
    Field("exposed_ns", "o.end_ns - o.start_ns - v.overlap_time", "Time within the op with no compute running."),
    *fields_of(analysed.communication_times, "t", "transit_ns", "wait_ns"),
    start_here=True,
    source="HcclOperatorOverlap v JOIN communication_ops o ON o.id = v.op_id\n"
    "LEFT JOIN communication_times t ON t.id = o.id",
)
PROJECT.view(
    "links",
    "Traffic from rank to rank.",
    Field("device_id", "o.device_id", "The device."),
    Field("group_id", "o.group_id", "The group in which the ranks are numbered."),
    *fields_of(analysed.transfers, "t", "src_rank", "dst_rank", "transport"),
    Field("transfers", "count(*)", "Number of transfers."),
    Field("bytes", "sum(t.bytes)", "Sum of their sizes."),
    Field("duration_ns", "sum(t.duration_ns)", "Sum of their durations."),
    Field("bandwidth_gbps", "1.0 * sum(t.bytes) / sum(t.duration_ns)", "Gigabytes a second."),
    source="transfers t JOIN communication_ops o ON o.id = t.op_id\n"
    "GROUP BY o.device_id, o.group_id, t.src_rank, t.dst_rank, t.transport",
)
PROJECT.view(
    "task_metrics",
    "PMU metrics, a row for each task and metric.",
    Field("task", "p.task", "`id` in `tasks`."),
    Field("metric", "f.metric", "The official column name."),
    Field("value", _metric("p.core_ns"), "Its value; 0 where the divisor is 0."),
    source="task_pmu p JOIN pmu_records r ON r.id = p.id\n"
    "JOIN pmu_formulas f ON f.device_id = r.device_id AND f.is_vector = r.is_vector\n"
    f"UNION ALL {REPORTED_TASK_METRICS}",
)
_SUMS = ", ".join(f"total({name}) AS {name}" for name in ("core_ns", "cycles", *COUNTERS))
PROJECT.view(
    "operator_metrics",
    "PMU metrics over all runs of an operator: sums for counts and times, means by cycle for ratios.",
    *fields_of(operator_metrics, "r", "device_id", "operator_id"),
    *fields_of(operator_metrics, "f", "metric"),
    Field("value", _metric("r.core_ns"), "Its value."),
    source=f"(SELECT c.device_id, c.is_vector, t.operator_id, {_SUMS}\n"
    "FROM task_pmu p JOIN pmu_records c ON c.id = p.id JOIN task_records t ON t.id = p.task GROUP BY 1, 2, 3) r\n"
    "JOIN pmu_formulas f ON f.device_id = r.device_id AND f.is_vector = r.is_vector\n"
    f"UNION ALL SELECT * FROM {operator_metrics.name}",
)
