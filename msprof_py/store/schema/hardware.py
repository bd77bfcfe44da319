"""The device side of an Ascend dump."""

from msprof_py.store.declare import given_id, integer, real, text
from msprof_py.store.schema.ascend import op_description, task_ids
from msprof_py.store.schema.common import PROJECT

COUNTERS = tuple(f"c{index}" for index in range(10))
WEIGHTS = tuple(f"w{index}" for index in range(len(COUNTERS)))

device_tasks = PROJECT.table(
    "device_tasks",
    "The task log, with starts and ends paired.",
    *task_ids(),
    integer("context_id", "Number of an FFTS+ subtask.", null=True),
    integer("type_id", "Row of `names`: the type that the device reports."),
    integer("start_ns", "Start."),
    integer("end_ns", "End."),
    ids="serial",
)
step_marks = PROJECT.table(
    "step_marks",
    "Step trace tags. Those that the AI CPU logged have no task.",
    *task_ids(null=True),
    integer("time_ns", "When the device passed the mark."),
    integer("model_id", "The graph."),
    integer("index_id", "The iteration number in the record."),
    integer("tag_id", "0, 1 graph start and end; 2 FP; 3 BP; 4 loop end; 11, 12 mstx; from 10000, starts and ends."),
)
task_states = PROJECT.table(
    "task_states",
    "Changes of state that the task scheduler logged.",
    *task_ids(),
    integer("time_ns", "When."),
    integer("task_type", "1 for an AI CPU task."),
    integer("state", "0 received, 1 started, 2 ended."),
)
block_dims = PROJECT.table(
    "block_dims",
    "Block counts that were settled on the device; they override the host's.",
    *task_ids(),
    integer("time_ns", "When."),
    integer("block_num", "Blocks on the leading kind of core."),
    integer("mix_block_num", "Blocks on the other kind."),
)
frequencies = PROJECT.table(
    "frequencies",
    "Changes of the cores' frequency.",
    integer("device_id", "The device."),
    integer("time_ns", "From when."),
    integer("mhz", "The frequency."),
)
pmu_records = PROJECT.table(
    "pmu_records",
    "Performance counters for each run of a kernel and kind of core, with the blocks of a mix kernel added up.",
    *task_ids(),
    integer("context_id", "Number of the FFTS+ subtask.", null=True),
    integer("end_ns", "When counting ended; NULL on chips that do not say.", null=True),
    integer("is_vector", "1 for the vector cores, 0 for the AI Cores."),
    integer("is_leading", "0 for the other kind of core of a mix kernel."),
    integer("cycles", "Cycles, added up over the cores."),
    *(integer(name, f"Count of event {index} in the device's list.") for index, name in enumerate(COUNTERS)),
    ids="serial",
)
ai_cpu_tasks = PROJECT.table(
    "ai_cpu_tasks",
    "AI CPU work, from pairs of task states.",
    *task_ids(),
    integer("start_ns", "Start."),
    integer("end_ns", "End."),
)
tagged_intervals = PROJECT.table(
    "tagged_intervals",
    "Work that lies between a pair of step trace tags.",
    *task_ids(null=True),
    text("kind", "`communication` (the official all-reduce rows) or `get_next`."),
    integer("model_id", "The graph."),
    integer("start_ns", "Start."),
    integer("end_ns", "End."),
)
task_pmu = PROJECT.table(
    "task_pmu",
    "The task that each PMU record measured. `task_metrics` works out the figures.",
    given_id("Row of `pmu_records`."),
    integer("task", "Row of `task_records`."),
    real("core_ns", "Time on this kind of core: cycles over frequency and blocks, times the rounds of blocks."),
    ids="given",
)
pmu_formulas = PROJECT.table(
    "pmu_formulas",
    "How each metric follows from the counters, given the events that were collected.",
    integer("device_id", "The device."),
    integer("is_vector", "1 for the vector cores."),
    text("metric", "The official column name."),
    text(
        "kind",
        "`count` is the weighted sum; `ratio` divides it by the cycles, `rate` by a counter; `time` is the "
        "ratio times the core time, in microseconds.",
    ),
    integer("divisor", "The counter that a `rate` is divided by.", null=True),
    real("w_cycles", "Weight of the cycle count."),
    *(real(name, f"Weight of counter {index}.") for index, name in enumerate(WEIGHTS)),
)
operator_metrics = PROJECT.table(
    "reported_operator_metrics",
    "The rows of `operator_metrics` for a source that has the vendor's figures and not the raw counters.",
    integer("device_id", "The device."),
    integer("operator_id", "Row of `operators`."),
    text("metric", "The official column name."),
    real("value", "Its value."),
)
pmu_durations = PROJECT.table(
    "pmu_durations",
    "How long the counters ran, on the Ascend 950, where that is the core time.",
    given_id("Row of `pmu_records`."),
    integer("duration_ns", "End minus start."),
    ids="given",
)
l2_cache_records = PROJECT.table(
    "l2_cache_records",
    "L2 cache counters for each run of a kernel, in the order of the runs. The records carry no time.",
    *task_ids(),
    integer("requests", "Accesses."),
    integer("hits", "Those that hit."),
    integer("victims", "Those that evicted a line."),
)
ai_cpu_kernels = PROJECT.table(
    "ai_cpu_kernels",
    "The AI CPU's own account of each kernel that it ran.",
    *task_ids(),
    integer("start_ns", "Start."),
    integer("end_ns", "End."),
    integer("compute_ns", "Time spent computing."),
    integer("copy_ns", "Time spent copying."),
    integer("dispatch_ns", "Time spent dispatching."),
    integer("total_ns", "From submission until after the run."),
)
ai_cpu_op_records = PROJECT.table(
    "ai_cpu_op_records",
    "What the AI CPU reports about each collective that one of its kernels drives.",
    *task_ids(),
    integer("time_ns", "When it was written."),
    *op_description(),
    integer("group_size", "Number of ranks in the group.", null=True),
)
ai_cpu_task_records = PROJECT.table(
    "ai_cpu_task_records",
    "What the AI CPU reports about each communication task that it queues.",
    *task_ids(),
    integer("time_ns", "When it was written."),
    integer("primitive_id", "Row of `primitives`."),
)
ai_cpu_op_edges = PROJECT.table(
    "ai_cpu_op_edges",
    "The first and the last task on the main stream of each collective that the AI CPU drives.",
    *task_ids(),
    integer("time_ns", "When the record was written."),
    integer("kernel_stream_id", "Stream of the kernel that queued the task."),
    integer("is_last", "0 for the first task, 1 for the last."),
)
