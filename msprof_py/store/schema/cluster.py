"""The tables and views of `cluster.db`. Every time is integer nanoseconds."""

from typing import Any

from sqlalchemy import Column, Connection

from msprof_py.store.declare import Field, Schema, fields_of, integer, real, text
from msprof_py.store.migration import add_what_is_missing
from msprof_py.store.schema.analysed import breakdown_columns


def _to_version_2(connection: Connection) -> None:
    """Version 1 knew no periods. The steps' windows are the nearest that it has."""
    add_what_is_missing(connection, CLUSTER)
    connection.exec_driver_sql("INSERT INTO period_breakdown SELECT * FROM step_breakdown")
    connection.exec_driver_sql("UPDATE ranks SET has_kernels = 1 WHERE status = 'ok'")


def _to_version_3(connection: Connection) -> None:
    add_what_is_missing(connection, CLUSTER)
    add_indexes(connection)


def add_indexes(connection: Connection) -> None:
    """With these, reading one job of hundreds, or one of its ranks, does not scan the others."""
    for table in CLUSTER.metadata.tables.values():
        if key := [name for name in ("job_id", "rank_id", "operator_id") if name in table.c][:2]:
            index = f"main.{table.name}_by_job ON {table.name} ({', '.join(key)})"
            connection.exec_driver_sql(f"CREATE INDEX IF NOT EXISTS {index}")


CLUSTER = Schema("cluster", application_id=0x6D737063, migrations=[_to_version_2, _to_version_3])
CLUSTER_DATABASE_NAME = "cluster.db"


def _job() -> Column[Any]:
    return integer("job_id", "Row of `jobs`.")


def _rank() -> list[Column[Any]]:
    return [_job(), integer("rank_id", "The rank.")]


def _step(*, null: bool = False) -> list[Column[Any]]:
    outside = "; NULL outside every step." if null else "."
    return [
        integer("model_id", "The graph, or 4294967295 for none.", null=null),
        integer("index_id", f"Number of the step{outside}", null=null),
    ]


def _excess() -> list[Column[Any]]:
    return [
        integer("kernels_ns", "How much longer it computed than its peers; negative for less."),
        integer("idle_ns", "How much longer it was idle than its peers, between steps too."),
        integer("transfer_ns", "How much longer its collectives took than its peers' did, once all had arrived."),
    ]


def _device() -> Column[Any]:
    return integer("device_id", "Its device, or -1 for work done on the host.")


provenance = CLUSTER.table(
    "provenance",
    "One row: how `batch` was run.",
    text("encoded_root", "The root, percent-encoded; relative to the folder of `cluster.db` if one holds the other."),
    text("options", "The options that the projects were parsed with, as a JSON object."),
    text("ranks", "The ranks that were asked for; NULL for all.", null=True),
    text("version", "Release of msprof-py that wrote the database."),
    integer("job_depth", "The value of `--job-depth`.", null=True),
    real("settle", "The value of `--settle`, in seconds.", null=True),
)
inputs = CLUSTER.table(
    "inputs",
    "The projects that lay under the root, to tell later whether the results are out of date.",
    text("encoded_project", "Path relative to the root, percent-encoded."),
    text("fingerprint", "Digest of its files' names, sizes and times; NULL if `--ranks` left it out.", null=True),
    text("options", "The options of this project, where they differ from those in `provenance`.", null=True),
)
jobs = CLUSTER.table(
    "jobs",
    "One capture of one job: the projects that ran together.",
    integer("job_id", "Number of the job, from 1, by folder and then by time."),
    text("name", "The folder, with `#1`, `#2`... if it holds several captures."),
    text("folder", "The folder, relative to the root."),
    integer("start_ns", "When its first rank began.", null=True),
    integer("rank_count", "Number of ranks that were analysed."),
    integer("world_size", "Number of ranks that it should have, where that is known.", null=True),
    text("missing_ranks", "Ranks that no project claims, such as `2,4-7`.", null=True),
    text(
        "parallel_mode",
        "`data_parallel`, `model_parallel`, `pipeline_parallel`, `stand_alone`, or `unknown` if only step totals show "
        "its communication.",
    ),
    integer("mode_stated", "1 if the framework stated the mode, 0 if it follows from the communication."),
    integer("collectives", "Number of collectives that were matched across ranks."),
    integer("world_size_stated", "1 if the metadata gives `world_size`, 0 if it is a lower bound.", null=True),
    text("digest", "Changes whenever the job's projects or the options do.", null=True),
    start_here=True,
)
ranks = CLUSTER.table(
    "ranks",
    "A row for each rank of each project. Only those whose status is `ok` are in the other tables.",
    _job(),
    integer("rank_id", "The rank; NULL for a project that was not read and does not name it.", null=True),
    integer("device_id", "Its device, or -1 for work done on the host.", null=True),
    text("hostname", "Machine that it ran on.", null=True),
    text("project", "Path of the project, relative to the root."),
    text("database", "Path of the project's database, relative to the folder of `cluster.db`.", null=True),
    text(
        "status",
        "`ok`, `failed`, `deferred` (left for the next run), `conflict` (another project has its rank) or "
        "`ignored` (no rank of the job, such as a server's front end).",
    ),
    text("message", "Why the status is not `ok`.", null=True),
    text("rank_source", "Where the rank comes from: `metadata`, `name` or `default`.", null=True),
    text("source", "Kind of input.", null=True),
    integer("warnings", "Number of warnings in the project's own `diagnostics`.", null=True),
    integer("peer_set", "Ranks that collectives join, such as a pipeline stage, share this: their lowest.", null=True),
    integer("stage", "Its pipeline stage, from 0, as stated or as its sends and receives show.", null=True),
    integer("has_kernels", "0 if the profile holds only the totals of its steps.", null=True),
    text("encoded_project", "`project`, percent-encoded, so that a name that is not UTF-8 comes back.", null=True),
    text("encoded_database", "`database`, percent-encoded.", null=True),
    start_here=True,
)
diagnostics = CLUSTER.table(
    "diagnostics",
    "Whatever was skipped or unmatched across ranks. Each project's database has its own as well.",
    integer("job_id", "Row of `jobs`; NULL for what concerns no job.", null=True),
    text("severity", "`warning` if a figure may be affected, else `info`."),
    text("code", "Stable name of the kind of problem."),
    text("source", "The path, ranks or group that it concerns."),
    integer("count", "How many projects, ranks or ops it concerns."),
    text("message", "What happened, and what follows from it."),
    start_here=True,
)
project_warnings = CLUSTER.table(
    "project_warnings",
    "The warnings in each project's own `diagnostics`.",
    _job(),
    text("project", "As in `ranks`."),
    text("code", "Stable name of the kind of problem."),
    text("source", "File or table in which it was found."),
    integer("count", "How many records, bytes or files it concerns."),
    text("message", "What happened, and what follows from it."),
)
damaged_steps = CLUSTER.table(
    "damaged_steps",
    "Steps whose records are lost or absurd. For the rank and its peers, they have no rows in `step_delays`.",
    *_rank(),
    *_step(),
)
rank_breakdown = CLUSTER.table(
    "rank_breakdown",
    "Where each rank's time went.",
    *_rank(),
    _device(),
    *breakdown_columns(),
    integer("start_ns", "Start of the window, by the rank's own clock."),
    integer("end_ns", "End of the window."),
    integer("bubble_ns", "Exposed communication that was spent in pipeline receives."),
    start_here=True,
)
step_breakdown = CLUSTER.table(
    "step_breakdown",
    "Where each step of each rank went.",
    *_rank(),
    _device(),
    *_step(),
    *breakdown_columns(),
    integer("start_ns", "Start of the step, by the rank's own clock."),
    integer("end_ns", "End of the step."),
    integer("bubble_ns", "Exposed communication that was spent in pipeline receives."),
)
period_breakdown = CLUSTER.table(
    "period_breakdown",
    "Where each step of each rank went, by a stopwatch: `span_ns` is the step's `period_ns`.",
    *_rank(),
    _device(),
    *_step(),
    *breakdown_columns(),
    integer("start_ns", "Start of the period, by the rank's own clock."),
    integer("end_ns", "End of the period."),
    integer("bubble_ns", "Exposed communication that was spent in pipeline receives."),
    start_here=True,
)
step_communication = CLUSTER.table(
    "step_communication",
    "Sums over the communication ops of each step that has any. Ops that run at the same time each count.",
    *_rank(),
    _device(),
    *_step(),
    integer("step_time", "Length of the step."),
    integer("computation_time", "Time within it with a compute task running."),
    integer("pure_communication_time", "Time within its ops with no compute running."),
    integer("communication_time", "Sum of its ops' durations."),
    integer("interval_of_communication_time", "From its first op's start to its last one's end, less that sum."),
    integer("hccl_op_num", "Number of ops."),
    integer("receive_time", "The part of `pure_communication_time` that lies in receives."),
)
parallel_strategy = CLUSTER.table(
    "ClusterParallelStrategy",
    "How the framework says that the job is split, with the official column names.",
    text("ai_frame_type", "The framework.", null=True),
    integer("stage_num", "Number of pipeline stages.", null=True),
    integer("rankid", "The rank.", null=True),
    integer("stageid", "Its pipeline stage.", null=True),
    text("paralleltype", "The framework's name for the strategy.", null=True),
    text("stagedevices", "The ranks of each stage, as a list of lists.", null=True),
    text("parallel_mode", "As in `jobs`."),
    _job(),
)
operators = CLUSTER.table(
    "operators",
    "The compute operators of each job.",
    _job(),
    integer("operator_id", "Number of the operator within the job."),
    text("name", "Its type, or its name where the source gives no types."),
    text("task_type", "Where it runs."),
)
rank_operators = CLUSTER.table(
    "rank_operators",
    "Device time by rank and operator. `operator_times` shows it with names.",
    *_rank(),
    integer("operator_id", "Row of `operators` in the same job."),
    integer("count", "Number of tasks."),
    integer("total_ns", "Sum of their durations."),
)
step_operators = CLUSTER.table(
    "step_operators",
    "Device time by rank, step and operator.",
    *_rank(),
    *_step(null=True),
    integer("operator_id", "Row of `operators` in the same job."),
    integer("count", "Number of tasks."),
    integer("total_ns", "Sum of their durations."),
)
links = CLUSTER.table(
    "links",
    "The link matrix: traffic from rank to rank within each group, over the whole run.",
    _job(),
    integer("src_rank", "The rank that logged the transfers, numbered within the job."),
    integer("dst_rank", "The other rank, numbered within the job; NULL if it is not among those read.", null=True),
    text("group_id", "Identity of the group.", null=True),
    integer("dst_group_rank", "The other rank, numbered within the group.", null=True),
    text("transport", "`LOCAL`, `HCCS`, `PCIE`, `SIO`, `RDMA`, or `SDMA` for another link."),
    integer("transfers", "Number of transfers; 0 if the source gives only their sums."),
    integer("bytes", "Sum of their sizes."),
    integer("duration_ns", "Sum of their durations."),
    real("bandwidth_gbps", "Gigabytes a second.", null=True),
    real(
        "typical_gbps",
        "Median of the job's links of this transport that move pieces of like size; NULL for pieces under 64 KiB.",
        null=True,
    ),
    integer("slow", "1 if the bandwidth is under 70% of the typical one."),
)
communication_groups = CLUSTER.table(
    "communication_groups",
    "The communication groups of each job.",
    _job(),
    text("group_id", "Identity of the group."),
    text("name", "The framework's name for it, such as `dp` or `TENSOR_MODEL_PARALLEL_GROUP`.", null=True),
    integer("size", "Number of ranks that it has at least."),
    integer("captured", "How many of them were analysed."),
)
group_members = CLUSTER.table(
    "group_members",
    "The ranks of each group, captured or not, as far as they are stated or can be worked out.",
    _job(),
    text("group_id", "Identity of the group."),
    integer("group_rank", "Number of the member within the group."),
    integer("rank_id", "Its rank in the job."),
)
collective_times = CLUSTER.table(
    "collective_times",
    "Each group's collectives by type, over the whole run, with their bandwidths as nccl-tests defines them.",
    _job(),
    text("group_id", "Identity of the group.", null=True),
    text("op_type", "Kind of op, as the source names it.", null=True),
    integer("group_size", "Number of ranks that the group has at least."),
    integer("ranks_compared", "How many of them were matched. If not all, `transfer_ns` may include waiting."),
    integer("count", "Number of collectives."),
    integer("bytes", "Sum of the sizes of their whole arrays, where every size is known.", null=True),
    integer("transfer_ns", "Sum of their durations, each on the rank where it was shortest."),
    real("algorithm_gbps", "`bytes` over `transfer_ns`, in gigabytes a second.", null=True),
    real("bus_gbps", "That, corrected for the number of ranks: compare it with the speed of the links.", null=True),
    start_here=True,
)
match_blocks = CLUSTER.table(
    "match_blocks",
    "The rows of `matches`, packed.",
    *_rank(),
    integer("first_op_id", "The op that the list begins with."),
    text("match_ids", "A JSON list with the `match_id` of that op and of those that follow it; -1 for none."),
)
group_waits = CLUSTER.table(
    "group_waits",
    "Who waited in each group, before any blame is passed on. Groups that wait at the same time each count.",
    *_rank(),
    text("group_id", "Identity of the group; NULL where ops were matched by their order alone.", null=True),
    integer("collectives", "Number of its collectives that were matched with another rank's."),
    integer("arrived_last", "In how many of them it came last."),
    integer("wait_ns", "How long it waited for the last to arrive."),
    integer("late_ns", "How long it kept another member waiting, on average over the members."),
)
step_delays = CLUSTER.table(
    "step_delays",
    "Waiting and blame for each step of each rank that has matched collectives. `stragglers` sums it up.",
    *_rank(),
    *_step(),
    integer("period_ns", "Length of the step and of the gap before it."),
    integer("wait_ns", "How long the rank waited in collectives for the last to arrive."),
    integer("late_ns", "How long it kept a peer waiting, on average over its peers, whoever was at fault."),
    integer(
        "root_rank",
        "Who made it late: itself, or a rank that held it up. NULL for a pipeline bubble, or if it cannot be seen.",
        null=True,
    ),
    integer("delay_ns", "The longest `late_ns` in the step whose root is this rank."),
    integer("collectives", "Number of collectives in which it, or a rank that it held up, came last."),
    *_excess(),
)
stragglers = CLUSTER.table(
    "stragglers",
    "Ranks that cost their peers 3% of the run or more, and at least twice what a typical peer does. Worst first.",
    *_rank(),
    integer("delay_ns", "How long it kept a peer waiting, itself or through others, on average over its peers."),
    integer("collectives", "Number of collectives in which it, or a rank that it held up, came last."),
    real("share", "`delay_ns` as a share of the run."),
    text("hostname", "Machine that it ran on.", null=True),
    text("cause", "`kernels`, `idle`, `link`, `transfers` (slow collectives, with no slow link known) or `unknown`."),
    text("reason", "The cause in words, with its figures."),
    *_excess(),
    text("held_up", "Ranks that look late only because they waited for this one, such as `1,4-5`.", null=True),
    start_here=True,
)
hangs = CLUSTER.table(
    "hangs",
    "Where each rank stood, for a job in which some communication was launched and did not finish.",
    *_rank(),
    text("last_finished", "Name of its last communication op that finished.", null=True),
    text("last_group_id", "That op's group.", null=True),
    integer("last_sequence", "That op's position among its group's.", null=True),
    integer("last_end_ns", "That op's end.", null=True),
    text("first_unfinished", "Name of its first op that did not finish; NULL if it launched no further.", null=True),
    text("unfinished_group_id", "That op's group.", null=True),
    integer("unfinished_sequence", "That op's position among its group's.", null=True),
    integer("unfinished_launch_ns", "When the host launched that op.", null=True),
)

CLUSTER.view(
    "steps",
    "The steps of each rank.",
    *fields_of(step_breakdown, "s", "job_id", "rank_id", "device_id", "model_id", "index_id", "start_ns", "end_ns"),
    Field("period_ns", "p.span_ns", "The step by a stopwatch."),
    source="step_breakdown s JOIN period_breakdown p USING (job_id, rank_id, model_id, index_id)",
)
CLUSTER.view(
    "matches",
    "Which ops of different ranks are one collective, or a send and its receive. Unmatched ops have no row.",
    *fields_of(match_blocks, "b", "job_id", "rank_id"),
    Field("op_id", "b.first_op_id + m.key", "Row of `communication_ops` in the rank's own database."),
    Field("match_id", "m.value", "Equal for the ops that belong together, within a job."),
    source="match_blocks b, json_each(b.match_ids) m\nWHERE m.value >= 0",
)
CLUSTER.view(
    "operator_times",
    "Device time by rank and operator.",
    *fields_of(rank_operators, "t", "job_id", "rank_id"),
    *fields_of(operators, "o", "name", "task_type"),
    *fields_of(rank_operators, "t", "count", "total_ns"),
    source="rank_operators t JOIN operators o USING (job_id, operator_id)",
)
CLUSTER.view(
    "straggler_hosts",
    "The stragglers, by machine.",
    *fields_of(stragglers, "s", "job_id", "hostname"),
    Field("stragglers", "count(*)", "Number of its ranks that are stragglers."),
    Field(
        "ranks",
        "(SELECT count(*) FROM ranks r WHERE r.job_id = s.job_id AND r.hostname IS s.hostname AND r.status = 'ok')",
        "Number of its ranks.",
    ),
    Field("delay_ns", "max(s.delay_ns)", "The largest of their delays; ranks that are late together do not add up."),
    source="stragglers s\nGROUP BY s.job_id, s.hostname",
)


def _parallel_view(name: str, mode: str, *own: Field) -> None:
    times = ("step_time", "computation_time", "pure_communication_time", "communication_time")
    CLUSTER.view(
        name,
        f"The steps of `{mode}` jobs, with the official column names.",
        *fields_of(step_communication, "s", "rank_id", "device_id", "model_id"),
        Field("iteration_id", "s.index_id", "Number of the step."),
        *fields_of(step_communication, "s", *times),
        *own,
        *fields_of(step_communication, "s", "job_id"),
        source=f"step_communication s JOIN jobs j USING (job_id)\nWHERE j.parallel_mode = '{mode}'",
    )


_parallel_view(
    "ClusterDataParallel",
    "data_parallel",
    *fields_of(step_communication, "s", "interval_of_communication_time", "hccl_op_num"),
)
_parallel_view("ClusterModelParallel", "model_parallel")
_parallel_view(
    "ClusterPipelineParallel",
    "pipeline_parallel",
    Field("pure_communication_time_only_revice", "s.receive_time", "The part in receives; the spelling is official."),
    Field("pure_communication_time_except_revice", "s.pure_communication_time - s.receive_time", "The rest."),
)
