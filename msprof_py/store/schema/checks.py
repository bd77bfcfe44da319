"""What the checks for missing or absurd data found, whatever the source."""

from msprof_py.store.declare import integer, text
from msprof_py.store.schema.common import PROJECT

damaged_steps = PROJECT.table(
    "damaged_steps",
    "Steps whose device records are missing or have wrong times, so that their figures cannot be trusted.",
    integer("device_id", "As in `steps`."),
    integer("model_id", "As in `steps`."),
    integer("index_id", "As in `steps`."),
    text("code", "The row of `diagnostics` that explains the damage."),
    integer("count", "How many tasks of the step it concerns."),
)
fused_communication = PROJECT.table(
    "fused_communication",
    "Kernels that count as compute although they also communicate, so that their time may include waiting for a peer.",
    integer("device_id", "Device that ran them."),
    integer("operator_id", "Row of `operators`."),
    integer("count", "Number of runs."),
    integer("total_ns", "Sum of their durations."),
    integer(
        "exchanges_tokens", "1 for an experts' dispatch or combine, which is matched across ranks as a collective."
    ),
)
