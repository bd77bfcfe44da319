"""The tables that every source ends in."""

from sqlalchemy import Connection

from msprof_py.store.declare import Schema, added_later, given_id, integer, real, table_ddl, text
from msprof_py.store.migration import add_what_is_missing


def _to_version_2(connection: Connection) -> None:
    """`operator_metrics` became a view, which works out the metrics of raw counters by itself."""
    connection.exec_driver_sql("DELETE FROM operator_metrics WHERE EXISTS (SELECT 1 FROM task_pmu)")
    connection.exec_driver_sql("ALTER TABLE operator_metrics RENAME TO reported_operator_metrics")
    connection.exec_driver_sql(table_ddl(PROJECT.metadata.tables["name_times"]))
    connection.exec_driver_sql("INSERT INTO name_times SELECT * FROM operator_times")


def _to_version_3(connection: Connection) -> None:
    """`operators` and `tensor_lists` became views, which spell out shapes that are stored as numbers."""
    connection.exec_driver_sql("ALTER TABLE operators RENAME TO operator_records")
    connection.exec_driver_sql("ALTER TABLE tensor_lists RENAME TO tensor_outlines")
    add_what_is_missing(connection, PROJECT)
    connection.exec_driver_sql("INSERT INTO tensor_dimensions (id, outline_id) SELECT id, id FROM tensor_outlines")


PROJECT = Schema("project", application_id=0x6D737070, migrations=[_to_version_2, _to_version_3])
NO_MODEL = 0xFFFFFFFF
"""The model id of work that belongs to no compiled graph, as in the official tables."""
HOST_DEVICE = -1
"""The device id under which a capture with no accelerator work is analysed."""

provenance = PROJECT.table(
    "provenance",
    "One row: what this database was made from.",
    text("project", "Name of the file or folder that was parsed."),
    text("source", "Kind of input, such as `ascend` or `chrome-trace`."),
    text("fingerprint", "Digest of the input files' names, sizes and times, and of the options."),
    text("version", "Release of msprof-py that wrote the database."),
    text("options", "The options of `parse` that affect the result, as a JSON object.", null=True),
)
capture = PROJECT.table(
    "capture",
    "One row: the profiled process.",
    text("producer", "What wrote the profile, in words."),
    text("hostname", "Machine that it ran on.", null=True),
    integer("process_id", "Its process id.", null=True),
    integer("rank_id", "Its rank, where the profile's metadata gives one.", null=True),
    integer("world_size", "Number of ranks in its job, where the metadata gives it.", null=True),
    integer("start_ns", "When collection began.", null=True),
    integer("end_ns", "When collection ended.", null=True),
    integer("wall_clock", "1 if times count from the Unix epoch, 0 if from some other moment."),
    integer("partial", "1 if the capture was cut short."),
    real("tick_ns", "Period of the counter that stamped the host calls.", null=True),
    integer("detail_level", "Ascend profiling level; at 0 operators have no types or shapes.", null=True),
)
devices = PROJECT.table(
    "devices",
    "The accelerators that the capture describes.",
    integer("device_id", "Number of the device on its machine."),
    text("name", "Product name.", null=True),
    integer("rank_id", "Rank that used the device, where its metadata gives one.", null=True),
    integer("start_ns", "When collection began on it.", null=True),
    real("tick_ns", "Period of the counter that stamped its tasks.", null=True),
    integer("platform", "Ascend `platform_version`.", null=True),
    integer("logs_flips", "1 if the driver logs a flip record when a stream's task ids wrap.", null=True),
    integer("cube_cores", "Number of AI Cores.", null=True),
    integer("vector_cores", "Number of vector cores.", null=True),
    real("core_mhz", "Nominal frequency of the cores.", null=True),
    text("cube_group", "Name of the PMU metric group of the AI Cores.", null=True),
    text("cube_events", "Hex ids of the events that their counters count, in counter order.", null=True),
    text("vector_group", "Name of the PMU metric group of the vector cores.", null=True),
    text("vector_events", "Hex ids of their events.", null=True),
)
diagnostics = PROJECT.table(
    "diagnostics",
    "Whatever was skipped, repaired, unmatched or not understood.",
    text("severity", "`warning` if a figure may be affected, else `info`."),
    text("code", "Stable name of the kind of problem."),
    text("source", "File or table in which it was found."),
    integer("count", "How many records, bytes or files it concerns."),
    text("message", "What happened, and what follows from it."),
    text("stage", "Parser or calculator that found it."),
    start_here=True,
)
threads = PROJECT.table(
    "threads",
    "Names of host threads, where the source has them.",
    integer("thread_id", "As in `spans`; unique within the database."),
    integer("process_id", "Process that owns the thread.", null=True),
    text("name", "Name of the thread.", null=True),
    text("process_name", "Name of the process.", null=True),
)
span_kinds = PROJECT.table(
    "span_kinds",
    "What host spans have in common, stored once.",
    text("name", "Name of the call, operator, primitive or scope."),
    text("layer", "`model` (steps, annotations, modules), `python`, `framework`, `library` or `hardware`."),
    text("kind", "The source's own class, such as `acl`, `node`, `cpu_op` or `cuda_runtime`."),
    text("category", "`compute` or `communication` if the span is work done on the host itself.", null=True),
    text("item", "What the call acts on: for an Ascend `launch`, the operator.", null=True),
    text("shape", "Input shapes, as the source writes them.", null=True),
    text("attributes", "Further facts, as a JSON object.", null=True),
    real("sample_rate", "Share of such spans that was recorded, if they were sampled.", null=True),
    ids="content",
)
span_records = PROJECT.table(
    "span_records",
    "Intervals on host threads. `spans` shows them with names.",
    integer("thread_id", "Thread that the span ran on."),
    integer("kind_id", "Row of `span_kinds`."),
    integer("start_ns", "Start."),
    integer("end_ns", "End."),
    ids="serial",
)
span_details = PROJECT.table(
    "span_details",
    "Figures that some sources give for single spans.",
    given_id("Row of `span_records`."),
    integer("layer_sequence_index", "Position of the layer or primitive in its run, from 0.", null=True),
    integer("allocated_memory", "Bytes allocated during the span.", null=True),
    integer("peak_memory", "Highest net allocation since the span began, in bytes.", null=True),
    integer("sequence_number", "Ties a forward operator to its backward one.", null=True),
    ids="given",
)
span_causes = PROJECT.table(
    "span_causes",
    "Spans that run on behalf of a span on another thread, as when a task queue hands work over.",
    given_id("Row of `span_records`."),
    integer("cause_id", "The span that asked for the work."),
    ids="given",
)
host_steps = PROJECT.table(
    "host_steps",
    "Steps as the program marked them on the host.",
    integer("index_id", "Number of the step."),
    integer("start_ns", "Start on the host."),
    integer("end_ns", "End on the host."),
    integer("rank_id", "The rank that marked it, in a trace that merges several.", null=True),
)
operators = PROJECT.table(
    "operator_records",
    "What device tasks have in common, stored once. `operators` shows the rows with all their shapes spelled out.",
    text("name", "Name of the operator or kernel; for other tasks, their type."),
    text("task_type", "Where or how the task runs, such as `AI_CORE`, `MEMCPY_ASYNC` or `kernel`."),
    text("category", "`compute`, `communication`, `memory`, `other`, or `envelope` for a wrapper of other tasks."),
    integer("is_operator", "1 if the host described the task as an operator; those are the rows of op_summary."),
    integer("bounds_run", "0 for the profiler's own tasks and for envelopes, which do not widen a run's span."),
    text("op_type", "Type of the operator, such as `MatMulV2`.", null=True),
    text("core_type", "Task type according to the operator's description.", null=True),
    text("runtime_type", "Task type according to the runtime.", null=True),
    text("kernel_name", "Name of the compiled kernel.", null=True),
    text("op_state", "`static` or `dynamic`.", null=True),
    integer("block_num", "Blocks on the leading kind of core.", null=True),
    integer("mix_block_num", "Blocks on the other kind of core, for a mix kernel.", null=True),
    integer("hf32", "1 if the operator may use HF32.", null=True),
    text("input_shapes", "Dimensions joined by `,` and tensors by `;`.", null=True),
    text("input_data_types", "Element types of the inputs.", null=True),
    text("input_formats", "Memory formats of the inputs.", null=True),
    text("output_shapes", "As `input_shapes`, for the outputs.", null=True),
    text("output_data_types", "Element types of the outputs.", null=True),
    text("output_formats", "Memory formats of the outputs.", null=True),
    text("attributes", "Further facts: Ascend's attribute text, or a JSON object.", null=True),
    added_later(integer("list_id", "Row of `tensor_lists`, for tensors that this row does not describe.", null=True)),
    ids="content",
)
task_records = PROJECT.table(
    "task_records",
    "Each run of a task on a device. `tasks` shows them with names and without envelopes.",
    integer("device_id", "Device that ran the task."),
    integer("stream_id", "Stream that it was queued on."),
    integer("task_id", "Its number on the stream; for a GPU, the correlation id."),
    integer("context_id", "Its number within an FFTS+ task.", null=True),
    integer("model_id", "Compiled graph that it belongs to.", null=True),
    integer("start_ns", "Start."),
    integer("end_ns", "End."),
    integer("operator_id", "Row of `operators`."),
    integer("span_id", "The host call that launched it.", null=True),
    integer("launch_id", "Row of `host_tasks` and of `launches`.", null=True),
    ids="serial",
)
communication_ops = PROJECT.table(
    "communication_ops",
    "Collectives, sends and receives, from their first task to their last.",
    integer("device_id", "Device that took part."),
    text("name", "Name of this op; for HCCL, the official `<base>_<group>_<index>_<run>`."),
    text("op_type", "Kind of op, as the source names it.", null=True),
    text("group_id", "Identity of the group, equal on all its ranks; for HCCL, the hash in decimal.", null=True),
    text("group_name", "Readable name of the group.", null=True),
    integer("group_size", "Number of ranks in the group.", null=True),
    integer("group_rank", "This rank's number within the group.", null=True),
    integer("peer_rank", "The other side of a send or receive, within the group.", null=True),
    integer("sequence", "Position of the op among its group's.", null=True),
    integer("model_id", "Compiled graph that it belongs to.", null=True),
    integer("start_ns", "Start."),
    integer("end_ns", "End."),
    integer("span_id", "The host call that launched it.", null=True),
    text("data_type", "Element type.", null=True),
    integer("element_count", "Number of elements.", null=True),
    integer("bytes", "Size of the message.", null=True),
    text("algorithm", "Phases of the algorithm.", null=True),
    integer("relay", "1 if it was relayed through another device.", null=True),
    integer("retry", "1 if it was retried.", null=True),
    ids="serial",
)
unfinished_ops = PROJECT.table(
    "unfinished_ops",
    "Communication ops that were launched after their group's last finished one, and did not finish.",
    integer("device_id", "Device that they were queued on."),
    text("name", "As in `communication_ops`."),
    text("op_type", "Kind of op.", null=True),
    text("group_id", "Identity of the group.", null=True),
    integer("sequence", "Position of the op among its group's.", null=True),
    integer("launch_ns", "When the host launched it."),
    integer("op_id", "Row of `communication_ops`, if some of its tasks ran.", null=True),
)
primitives = PROJECT.table(
    "primitives",
    "What the tasks inside collectives have in common, stored once.",
    text("name", "Such as `Memcpy`, `Reduce_Inline` or `Notify_Wait`."),
    text("group_id", "Identity of the group.", null=True),
    integer("group_size", "Number of ranks in the group.", null=True),
    integer("local_rank", "This rank, within the group.", null=True),
    integer("remote_rank", "The other rank, within the group.", null=True),
    integer("plane_id", "Lane of the collective that the task runs in.", null=True),
    text("notify_id", "The signal that it sets or awaits, in decimal.", null=True),
    integer("bytes", "Size moved."),
    text("data_type", "Element type.", null=True),
    text("link_type", "Such as `HCCS`, `PCIE` or `ON_CHIP`.", null=True),
    text("transport_type", "Such as `SDMA`, `RDMA` or `LOCAL`.", null=True),
    text("rdma_type", "`RDMA_SEND_NOTIFY` or `RDMA_SEND_PAYLOAD`.", null=True),
    ids="content",
)
communication_tasks = PROJECT.table(
    "communication_tasks",
    "The tasks that make up each communication op.",
    given_id("Row of `task_records`."),
    integer("op_id", "Row of `communication_ops`."),
    integer("primitive_id", "Row of `primitives`.", null=True),
    integer("is_master", "1 if the task is one of those that bound the op."),
    ids="given",
)
parallel_strategy = PROJECT.table(
    "ParallelStrategy",
    "How the framework says that the job is split, with the official column names.",
    integer("device_id", "Device whose folder held the file."),
    text("ai_frame_type", "The framework.", null=True),
    integer("stage_num", "Number of pipeline stages.", null=True),
    integer("rankid", "This rank.", null=True),
    integer("stageid", "Its pipeline stage.", null=True),
    text("paralleltype", "The framework's name for the strategy.", null=True),
    text("stagedevices", "The ranks of each stage, as a list of lists.", null=True),
    text("parallel_mode", "`data_parallel`, `model_parallel`, `pipeline_parallel` or `stand_alone`."),
)
