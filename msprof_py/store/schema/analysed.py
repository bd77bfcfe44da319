"""The tables that the shared calculators derive, whatever the source."""

from typing import Any

from sqlalchemy import Column

from msprof_py.store.declare import given_id, integer, text
from msprof_py.store.schema.common import PROJECT


def breakdown_columns() -> list[Column[Any]]:
    return [
        integer("span_ns", "Length of the window: compute + exposed communication + free."),
        integer("compute_ns", "Time with at least one compute task running."),
        integer("communication_ns", "Time with at least one communication op running."),
        integer("overlap_ns", "Time with both."),
        integer("exposed_communication_ns", "Time with communication and no compute."),
        integer("free_ns", "Time with neither."),
        integer("margin_ns", "Free time before the window's first, or after its last, compute or communication."),
        integer("memory_ns", "Free time with a copy running."),
        integer("launch_wait_ns", "Free time during which the host had not yet launched the work that ran next."),
    ]


span_tree = PROJECT.table(
    "span_tree",
    "How host spans nest.",
    given_id("Row of `span_records`."),
    integer("parent_id", "The innermost span of the same thread that encloses it.", null=True),
    integer("self_ns", "Its time outside its children."),
    ids="given",
)
span_times = PROJECT.table(
    "span_times",
    "Host time by kind of span. `span_statistics` adds it up by name.",
    integer("kind_id", "Row of `span_kinds`."),
    integer("count", "Number of spans."),
    integer("total_ns", "Sum of their durations."),
    integer("self_ns", "Sum of their self times."),
    integer("min_ns", "The shortest."),
    integer("max_ns", "The longest."),
)
iterations = PROJECT.table(
    "iterations",
    "Steps as they were marked on the device.",
    integer("device_id", "Device that logged the marks."),
    text("kind", "`model` for an iteration of a graph, `framework` for a step that the framework marked."),
    integer("model_id", "The graph."),
    integer("index_id", "For a graph, a count from 1; for a framework step, its own number."),
    integer("start_ns", "Start."),
    integer("end_ns", "End."),
    integer("forward_start_ns", "Start of the forward pass.", null=True),
    integer("backward_end_ns", "End of the backward pass.", null=True),
)
steps = PROJECT.table(
    "steps",
    "Windows of device time: device marks as they are; for host marks, from the first to the last task launched in "
    "the step. A capture with no marks is one step, with index 0.",
    integer("device_id", "The device, or -1 for a capture with no device work."),
    integer("model_id", "The graph, or 4294967295 for none."),
    integer("index_id", "Number of the step."),
    integer("start_ns", "Start."),
    integer("end_ns", "End."),
    integer("host_start_ns", "Start on the host, if the step was marked there.", null=True),
    integer("host_end_ns", "End on the host.", null=True),
    integer("period_start_ns", "When the step before it was done, on the host and on the device."),
    integer("period_ns", "The step by a stopwatch. A device's periods follow each other with no gap and no overlap."),
    ids="serial",
    start_here=True,
)
task_steps = PROJECT.table(
    "task_steps",
    "The step of each task. A row stands for a range of task ids that are all in one step.",
    given_id("The last row of `task_records` in the range."),
    integer("first_id", "The first row in the range."),
    integer("device_id", "The device."),
    integer("step_id", "Row of `steps`; NULL for tasks outside every step.", null=True),
    integer("index_id", "Number of that step.", null=True),
    ids="given",
)
operator_overlap = PROJECT.table(
    "HcclOperatorOverlap",
    "Each communication op, and how much of it was hidden behind compute.",
    integer("model_id", "Graph of the op's step."),
    integer("index_id", "The op's step; NULL outside every step.", null=True),
    text("op_name", "Name of the op."),
    text("op_type", "Kind of op.", null=True),
    integer("start_time", "Start."),
    integer("end_time", "End."),
    integer("overlap_time", "Time within the op with a compute task running."),
    integer("device_id", "The device."),
    integer("op_id", "Row of `communication_ops`."),
)
computation_time = PROJECT.table(
    "ComputationTime",
    "Each step, and how much of it was compute.",
    integer("model_id", "The graph."),
    integer("index_id", "Number of the step."),
    integer("step_time", "Length of the step."),
    integer("computation_time", "Time within it with a compute task running."),
    integer("device_id", "The device."),
)
run_breakdown = PROJECT.table(
    "run_breakdown",
    "Where each device's time went.",
    integer("device_id", "The device, or -1 for work done on the host."),
    *breakdown_columns(),
    integer("start_ns", "Start of the window."),
    integer("end_ns", "End of the window."),
    start_here=True,
)
step_breakdown = PROJECT.table(
    "step_breakdown",
    "Where each step's time went. Work that crosses the edge of a step is split there.",
    integer("device_id", "The device."),
    integer("model_id", "The graph."),
    integer("index_id", "Number of the step."),
    *breakdown_columns(),
    integer("start_ns", "Start of the step."),
    integer("end_ns", "End of the step."),
)
period_breakdown = PROJECT.table(
    "period_breakdown",
    "Where each step's time went, by a stopwatch: `span_ns` is the step's `period_ns`, so waits between steps count.",
    integer("device_id", "The device."),
    integer("model_id", "The graph."),
    integer("index_id", "Number of the step."),
    *breakdown_columns(),
    integer("start_ns", "Start of the period."),
    integer("end_ns", "End of the period."),
    start_here=True,
)


def _task_totals(operator: str) -> list[Column[Any]]:
    return [
        integer("device_id", "The device."),
        integer("step_id", "Row of `steps`; NULL for tasks outside every step.", null=True),
        integer("operator_id", operator),
        integer("count", "Number of tasks."),
        integer("total_ns", "Sum of their durations."),
        integer("min_ns", "The shortest."),
        integer("max_ns", "The longest."),
    ]


operator_times = PROJECT.table(
    "operator_times",
    "Device time by step and operator. Each shape of an operator has rows of its own.",
    *_task_totals("Row of `operators`."),
)
name_times = PROJECT.table(
    "name_times",
    "As `operator_times`, with all the shapes of an operator added up. `operator_statistics` adds up the steps too.",
    *_task_totals(
        "One row of `operators`, which stands for all that have its name, op_type, task_type, category and is_operator."
    ),
)
transfers = PROJECT.table(
    "transfers",
    "Data moved by communication ops: a row for each SDMA copy and for each run of RDMA payloads.",
    integer("op_id", "Row of `communication_ops`."),
    integer("first_task", "Row of `task_records` that begins the transfer."),
    integer("last_task", "Row of `task_records` that ends it."),
    integer("src_rank", "This rank, within the op's group.", null=True),
    integer("dst_rank", "The other rank, within the group.", null=True),
    text("transport", "`LOCAL`, `HCCS`, `PCIE`, `SIO`, `RDMA`, or `SDMA` for another link."),
    integer("bytes", "Size moved."),
    integer("duration_ns", "Time taken."),
)
communication_times = PROJECT.table(
    "communication_times",
    "How each communication op spent its time, where its tasks are known.",
    given_id("Row of `communication_ops`."),
    integer("transit_ns", "Time with data in flight between devices."),
    integer("wait_ns", "Time spent waiting for a signal with no such data in flight."),
    ids="given",
)
