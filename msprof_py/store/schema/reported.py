"""Facts and figures that the Ascend tools wrote down, kept as they gave them."""

from msprof_py.store.declare import given_id, integer, real, text
from msprof_py.store.schema.common import PROJECT

METRIC_COLUMNS = tuple(f"m{position}" for position in range(48))

settings = PROJECT.table(
    "settings",
    "How the job and the profiler were set up, from torch_npu's or MindSpore's metadata.",
    text(
        "section",
        "`environment` for an environment variable, `parallelism` for the framework's sizes, such as "
        "`data_parallel_size`, `profiler` for an option of the profiler, or `metadata` for any other entry.",
    ),
    text("name", "Name of the variable or option."),
    text("value", "Its value, in JSON unless it is text. It is empty for an environment variable that was not set."),
)
parallel_groups = PROJECT.table(
    "parallel_groups",
    "The communication groups that this rank belongs to, from the same metadata.",
    text("group_id", "Identity of the group, as in `communication_ops`."),
    text("group_name", "HCCL's name for it, such as `group_name_3`."),
    text("role", "The framework's name for it, such as `dp`, `pp`, `tp` or `default_group`.", null=True),
    integer("group_rank", "This rank's number within the group.", null=True),
    integer("group_size", "Number of ranks in the group.", null=True),
    text("global_ranks", "The ranks of the job that form the group, in the group's order, as a JSON list."),
)
reported_steps = PROJECT.table(
    "reported_steps",
    "The totals of each step, from `step_trace_time.csv`. For a rank with no kernels, they are all that is known.",
    integer("device_id", "The device."),
    integer("index_id", "Number of the step; 0 for a capture with no steps."),
    integer("span_ns", "Length of the step: the file's Stage plus its Bubble."),
    integer("compute_ns", "Time with compute running."),
    integer("communication_ns", "Time with communication running."),
    integer("overlap_ns", "Time with both."),
    integer("exposed_communication_ns", "Time with communication and no compute."),
    integer("free_ns", "Time with neither."),
    integer("bubble_ns", "Time spent in receives.", null=True),
    integer("preparing_ns", "Time from the step's start on the host to its first task.", null=True),
)
reported_ops = PROJECT.table(
    "reported_ops",
    "The times of each communication op, from `communication.json`. The Ascend tools look at one plane of an op, so "
    "what the other planes send or wait for counts as idle.",
    integer("device_id", "The device."),
    integer("index_id", "Number of the step, if the file gives one.", null=True),
    text("name", "As in `communication_ops`."),
    text("op_type", "Kind of op.", null=True),
    text("group_id", "Identity of the group.", null=True),
    integer("sequence", "Position of the op among its group's.", null=True),
    integer("start_ns", "Start, to a quarter of a microsecond."),
    integer("end_ns", "End."),
    integer("transit_ns", "Time spent sending."),
    integer("wait_ns", "Time spent waiting for a signal."),
    integer("synchronization_ns", "The part of the waiting that came before the first transfer."),
    integer("sent_bytes", "Size moved between devices, on all planes."),
)
reported_links = PROJECT.table(
    "reported_links",
    "Traffic from rank to rank, from `communication_matrix.json`.",
    integer("device_id", "The device."),
    integer("index_id", "Number of the step, if the file gives one.", null=True),
    text("group_id", "The group in which the ranks are numbered.", null=True),
    text("op_type", "Kind of op, in lower case."),
    integer("src_rank", "This rank, within the group."),
    integer("dst_rank", "The other rank, within the group."),
    text("transport", "`LOCAL`, `HCCS`, `PCIE`, `SIO` or `RDMA`.", null=True),
    integer("bytes", "Sum of the transfers' sizes."),
    integer("duration_ns", "Sum of their durations."),
)
reported_metric_names = PROJECT.table(
    "reported_metric_names",
    "Which PMU metric each column of `reported_metrics` holds.",
    integer("position", "0 for `m0`, 1 for `m1`, and so on."),
    text("metric", "The official column name."),
)
reported_metrics = PROJECT.table(
    "reported_metrics",
    "Each task's PMU metrics, from a CSV file or the official database. `task_metrics` shows them with names.",
    given_id("Row of `task_records`."),
    *(real(name, f"The metric at position {position}.", null=True) for position, name in enumerate(METRIC_COLUMNS)),
    ids="given",
)

_VALUE = f"CASE n.position {' '.join(f'WHEN {at} THEN v.{name}' for at, name in enumerate(METRIC_COLUMNS))} END"
REPORTED_TASK_METRICS = (
    f"SELECT * FROM (SELECT v.id, n.metric, {_VALUE} AS value\n"
    "FROM reported_metrics v JOIN reported_metric_names n) WHERE value IS NOT NULL"
)
"""The rows that these two tables add to the view `task_metrics`."""
