"""Where in the model each kernel is: its pass, its layer and its block."""

from msprof_py.store.declare import Field, fields_of, given_id, integer, text
from msprof_py.store.schema.common import PROJECT

model_labels = PROJECT.table(
    "model_labels",
    "The places in the model that occur, stored once.",
    given_id("The three labels as one number. It is 0 for work with no known place."),
    text("model_pass", "`forward`, `recompute`, `backward`, `optimizer` or `other`."),
    integer("layer", "From 0, in the order of the forward pass on this rank; NULL outside the layers.", null=True),
    text(
        "block",
        "`attention`, `mlp` or `moe`, each from its first projection or router to its last projection or combine; "
        "`norm` for the norms and residual adds between those; `embedding`, `head`, `loss`, `sampling` or `other`.",
    ),
    ids="given",
)
task_labels = PROJECT.table(
    "task_labels",
    "The place of each task. A row stands for all tasks after the row before it. `kernels` shows the labels by name.",
    given_id("The last row of `task_records` in the range."),
    integer("label_id", "Row of `model_labels`."),
    ids="given",
)
op_labels = PROJECT.table(
    "op_labels",
    "As `task_labels`, for communication ops.",
    given_id("The last row of `communication_ops` in the range."),
    integer("label_id", "Row of `model_labels`."),
    ids="given",
)
span_labels = PROJECT.table(
    "span_labels",
    "As `task_labels`, for the operators of a capture with no device work.",
    given_id("The last row of `span_records` in the range."),
    integer("label_id", "Row of `model_labels`."),
    ids="given",
)
layer_times = PROJECT.table(
    "layer_times",
    "Kernel time by step and place in the model. `layer_breakdown` shows it with names.",
    integer("device_id", "The device, or -1 for work done on the host."),
    integer("step_id", "Row of `steps`; NULL for work outside every step.", null=True),
    integer("label_id", "Row of `model_labels`."),
    integer("count", "Number of compute kernels and communication ops."),
    integer("total_ns", "Sum of their durations."),
    integer("communication_ns", "The part of `total_ns` that is communication."),
    integer("exposed_ns", "The part of that communication with no compute running."),
)
model_structure = PROJECT.table(
    "model_structure",
    "What was found of the model on each device.",
    integer("device_id", "The device, or -1 for work done on the host."),
    integer("layers", "Number of layers on this device; 0 if it shows none."),
    integer("micro_batches", "How often a typical step runs through them.", null=True),
    integer("networks", "How many unlike runs of layers there are, such as an encoder and a decoder."),
    text("evidence", "What the labels rest on: `modules`, `annotations`, `autograd` and `kernels`, with commas."),
)

LABEL_FIELDS = ("model_pass", "layer", "block")


def label_of_task(column: str, task_id: str) -> str:
    """SQL for one of LABEL_FIELDS."""
    label_id = f"SELECT r.label_id FROM task_labels r WHERE r.id >= {task_id} ORDER BY r.id LIMIT 1"
    found = f"(SELECT m.{column} FROM model_labels m WHERE m.id = ({label_id}))"
    return found if column == "layer" else f"ifnull({found}, 'other')"


PROJECT.view(
    "layer_breakdown",
    "Each step by pass, layer and block. Times are sums of the durations of kernels, communication included.",
    *fields_of(layer_times, "t", "device_id"),
    Field("index_id", "s.index_id", "Number of the step; NULL for work outside every step."),
    *fields_of(model_labels, "m", *LABEL_FIELDS),
    *fields_of(layer_times, "t", "count", "total_ns", "communication_ns", "exposed_ns"),
    source="layer_times t JOIN model_labels m ON m.id = t.label_id LEFT JOIN steps s ON s.id = t.step_id",
    start_here=True,
)
