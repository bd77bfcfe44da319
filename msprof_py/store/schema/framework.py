"""The framework's operators, and the device work that they launched."""

from msprof_py.store.declare import Field, fields_of, given_id, integer, text
from msprof_py.store.schema.common import PROJECT, operators, task_records

ROLES = ("operator", "module", "annotation")

span_origins = PROJECT.table(
    "span_origins",
    "On whose behalf each host call launched its device work, across the task queue's threads.",
    given_id("Row of `span_records`: the `span_id` of a task or communication op."),
    integer(
        "operator_span", "The innermost operator with a namespace, such as `aten::mm`, else the innermost.", null=True
    ),
    integer("module_span", "The innermost `nn.Module`; in the backward pass, that of the forward operator.", null=True),
    integer("annotation_span", "The innermost range that the program named, other than a step.", null=True),
    integer("is_backward", "1 if the call was made in the backward pass."),
    ids="given",
)
framework_times = PROJECT.table(
    "framework_times",
    "Device time by step and by the operator, module or annotation that asked for it. Times are sums, not unions. "
    "`framework_statistics` adds up the steps.",
    integer("device_id", "The device."),
    integer("step_id", "Row of `steps`; NULL for work outside every step.", null=True),
    text("role", "`operator`, `module` or `annotation`. Each role divides up all the work."),
    text("name", "Its name; NULL for the work that has none in this role.", null=True),
    text("category", "`compute` or `memory` for tasks, `communication` for communication ops."),
    integer("is_backward", "1 for work of the backward pass."),
    integer("count", "Number of tasks or ops in `self_ns`."),
    integer("self_ns", "Time of the work for which `span_origins` names it."),
    integer("total_ns", "Time of all work launched inside it."),
    integer("calls", "Number of its calls that launched the work in `count`.", null=True),
)


def _own(condition: str) -> str:
    return f"sum(CASE WHEN {condition} THEN t.self_ns ELSE 0 END)"


STATISTICS = (
    Field("calls", "sum(t.calls)", "Number of its calls that launched work."),
    Field("count", "sum(t.count)", "Number of tasks and communication ops in `self_ns`."),
    Field("self_ns", "sum(t.self_ns)", "Device time that it launched itself."),
    Field("compute_ns", _own("t.category = 'compute'"), "The part of `self_ns` that is compute."),
    Field("communication_ns", _own("t.category = 'communication'"), "The part that is communication."),
    Field("memory_ns", _own("t.category = 'memory'"), "The part that is copying."),
    Field("backward_ns", _own("t.is_backward"), "The part of `self_ns` that belongs to the backward pass."),
    Field("total_ns", "sum(t.total_ns)", "Device time that was launched inside it, by its children too."),
)
PROJECT.view(
    "framework_statistics",
    "Device time by the operator, module or annotation that asked for it.",
    *fields_of(framework_times, "t", "device_id", "role", "name"),
    *STATISTICS,
    start_here=True,
    source="framework_times t\nGROUP BY t.device_id, t.role, t.name",
)
PROJECT.view(
    "task_origins",
    "Each task, with the operator, module and annotation that asked for it. Empty if the capture has none of those.",
    Field("id", "t.id", "As in `tasks`."),
    *fields_of(task_records, "t", "device_id"),
    *fields_of(operators, "o", "name"),
    Field("category", "o.category", "As in `tasks`."),
    *fields_of(task_records, "t", "start_ns"),
    Field("duration_ns", "t.end_ns - t.start_ns", "End minus start."),
    *(
        Field(
            role,
            f"(SELECT k.name FROM span_records s JOIN span_kinds k ON k.id = s.kind_id WHERE s.id = g.{role}_span)",
            f"Name of the {role}.",
        )
        for role in ROLES
    ),
    *fields_of(span_origins, "g", "is_backward", *(f"{role}_span" for role in ROLES)),
    source="task_records t JOIN operators o ON o.id = t.operator_id JOIN span_origins g ON g.id = t.span_id\n"
    "WHERE o.category != 'envelope'",
)
