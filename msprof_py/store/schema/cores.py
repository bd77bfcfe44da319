"""What `msprof op` measured on each core of a kernel."""

from msprof_py.store.declare import integer, real, text
from msprof_py.store.schema.common import PROJECT

core_metrics = PROJECT.table(
    "core_metrics",
    "The figures of `msprof op`, with a row for each kernel, core and metric.",
    integer("task", "Row of `task_records`."),
    integer("block_id", "Number of the core."),
    text("sub_block", "Its part, such as `cube0` or `vector1`."),
    text("metric", "The heading of the tool's column, such as `aiv_vec_ratio`."),
    real("value", "The value, in the heading's unit."),
)
