"""The tables and views of `history.db`. Every time is integer nanoseconds, unless it is a mean."""

from sqlalchemy import Connection

from msprof_py.store.declare import Field, Schema, fields_of, integer, real, text
from msprof_py.store.migration import add_what_is_missing


def _to_version_2(connection: Connection) -> None:
    """Version 1 knew a job by its first project and its time."""
    add_what_is_missing(connection, HISTORY)
    connection.exec_driver_sql(
        """INSERT INTO job_captures (job_id, project, start_ns, end_ns)
           SELECT id, first_project, start_ns, end_ns FROM jobs"""
    )


HISTORY = Schema("history", application_id=0x6D737068, migrations=[_to_version_2], in_place=True)
HISTORY_DATABASE_NAME = "history.db"

jobs = HISTORY.table(
    "jobs",
    "Every job that `batch` has seen. Times are for the median step, as a mean over the ranks. An inference engine's "
    "job has a row for each phase.",
    text("name", "Its name in `cluster.db` when it was recorded."),
    text("folder", "Its folder, relative to the root."),
    integer("start_ns", "When it began, since the Unix epoch. Without a wall clock, when its first file was written."),
    integer("end_ns", "When it ended, likewise."),
    integer("rank_count", "Number of ranks that were analysed."),
    integer("ranks_read", "Number of ranks from which `work`, `mfu` and `memory_peak_bytes` come."),
    integer("world_size", "Number of ranks that it should have."),
    text("chip", "Product name of its devices.", null=True),
    text("phase", "`prefill`, `mixed` or `decode`, where an inference engine annotated the steps.", null=True),
    real("tokens", "The median number of tokens in a step of that phase.", null=True),
    integer("marked", "0 if it has no steps, so that the whole run stands for one."),
    integer("steps", "Number of steps."),
    integer("step_ns", "The median step by a stopwatch: compute + exposed communication + free."),
    integer("spread_ns", "How far steps usually lie from the median, as a robust standard deviation."),
    integer("mean_step_ns", "The mean step."),
    integer("undisturbed_step_ns", "The median step less the most that stragglers can have added to it."),
    integer("compute_ns", "Time with a compute task running."),
    integer("exposed_communication_ns", "Time with communication and no compute."),
    integer("free_ns", "Time with neither."),
    integer("communication_ns", "Time with communication, hidden or not."),
    integer("overlap_ns", "Time with both communication and compute."),
    integer("launch_wait_ns", "Free time during which the host had not yet launched the next work."),
    integer("memory_ns", "Free time with a copy running."),
    integer("gap_ns", "Mean time from the last task of a step to the first task of the next.", null=True),
    real("mfu", "Model FLOPs utilisation, from 0 to 1.", null=True),
    integer("memory_peak_bytes", "The highest memory use of any rank that was read.", null=True),
    integer("has_warnings", "1 if a rank was parsed with warnings."),
    integer("advised", "1 if every rule of the advisor ran; 0 if only those that need no replay did."),
    text("digest", "The job's `digest` in `cluster.db`, by which `batch` knows that nothing has changed."),
    text("first_project", "The project of its lowest rank."),
    integer("written_ns", "When that project was written.", null=True),
    integer("recorded_ns", "When the run of `batch` that first saw it began, by that machine's clock.", null=True),
    text("first_folder", "The folder that it was first seen in.", null=True),
    text("shapes", "A digest of its heaviest operator's shapes, if those are the same in every step.", null=True),
    integer("set_up_ns", "With no steps: the part of `step_ns` before the first work and after the last.", null=True),
    ids="serial",
    start_here=True,
)
work = HISTORY.table(
    "work",
    "The 40 largest rows of each kind of work in each job. Figures are means for one step of one device.",
    integer("job_id", "The `id` in `jobs`."),
    text("kind", "`operator`, `framework_operator`, `module`, `block`, `collective`, `host_call` or a kind of shape."),
    text("name", "Its name; for an operator, its type where the source gives types."),
    text("detail", "For the two kinds of shape, the shapes of the inputs. Empty otherwise."),
    real("count", "Number of calls."),
    real("time_ns", "An operator's duration, a collective's exposed time, or a host span's self time."),
    real("total_ns", "The same, with a collective's hidden time or a span's children."),
    real("spread_ns", "The standard deviation of `time_ns` over the steps.", null=True),
    start_here=True,
)
stragglers = HISTORY.table(
    "stragglers",
    "The ranks that held up each job, worst first.",
    integer("job_id", "The `id` in `jobs`."),
    integer("rank_id", "The rank."),
    text("hostname", "Machine that it ran on.", null=True),
    integer("delay_ns", "How long it kept a peer waiting, over the whole run."),
    real("share", "`delay_ns` as a share of the run."),
    text("cause", "As in `stragglers` of `cluster.db`."),
    integer("cost_ns", "What it added to a step by the replay; with no replay, the most that it can have added."),
)
findings = HISTORY.table(
    "findings",
    "What the advisor found in each job: for each code, the finding with the largest gain.",
    integer("job_id", "The `id` in `jobs`."),
    text("code", "Stable name of the finding."),
    text("severity", "`problem`, `note` or `minor`."),
    integer("saving_ns", "What a step would gain; NULL where that was not worked out.", null=True),
    text("text", "What was found."),
    text("remedy", "What to change."),
    text("place", "The place in the program.", null=True),
)
captures = HISTORY.table(
    "job_captures",
    "The captures that each record stands for. By these a job is known again, wherever its files lie.",
    integer("job_id", "The `id` in `jobs`."),
    integer("rank_id", "The rank, where the capture states it.", null=True),
    text("project", "Its path when it was last seen, relative to the root."),
    integer("start_ns", "When it began. Without a wall clock, when it was written."),
    integer("end_ns", "When it ended, likewise."),
    text("signature", "A digest of its own times and work; NULL if an earlier release recorded it.", null=True),
)
aliases = HISTORY.table(
    "job_aliases",
    "Further jobs of `cluster.db` that a record stands for: copies of it, and what is left of it.",
    integer("job_id", "The `id` in `jobs`."),
    text("digest", "The other job's `digest` in `cluster.db`."),
)
unrecorded = HISTORY.table(
    "unrecorded",
    "The jobs and projects now in `cluster.db` that have no record. Each is tried again when its files change.",
    text("name", "Its name in `cluster.db`."),
    text("digest", "Its `digest` there."),
    text("reason", "Why it has no record."),
    text("folder", "Its folder, relative to the root.", null=True),
    integer("recorded_ns", "When the run of `batch` that first saw it began.", null=True),
    integer("written_ns", "When its files were written.", null=True),
)

HISTORY.view(
    "step_times",
    "The step of each job, with a readable date. Sort it by `started` and `job_id`.",
    Field("job_id", "j.id", "The `id` in `jobs`."),
    Field("started", "datetime(j.start_ns / 1000000000, 'unixepoch')", "When it began, in UTC."),
    *fields_of(jobs, "j", "name", "phase", "world_size", "chip", "step_ns", "spread_ns", "mfu", "memory_peak_bytes"),
    source="jobs j",
    start_here=True,
)
