"""The figures that `summary` shows, gathered. A project and a cluster differ only in the keys around their jobs."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from msprof_py.cluster.stragglers import Straggler
from msprof_py.findings import Advice, Finding
from msprof_py.results import across_ranks, work
from msprof_py.results.across_ranks import Hang, OperatorSpread, SlowHost, SlowLink
from msprof_py.results.breakdown import DeviceTime, RankTime, device_times, rank_times
from msprof_py.results.capture import Capture, Diagnostic, capture, job_diagnostics, rank_diagnostics
from msprof_py.results.efficiency import Utilisation, utilisation
from msprof_py.results.memory import MemoryPeak, memory_peaks
from msprof_py.results.model import Job, Result
from msprof_py.results.serving import Phase, phases
from msprof_py.results.step_time import StepTime
from msprof_py.results.work import CollectiveTime, FrameworkTime, HostTime, OperatorTime
from msprof_py.scheduling.record import Note
from msprof_py.shown import Rows, Shown
from msprof_py.store.schema.framework import ROLES


class LeftOut(msgspec.Struct):
    """A project that is in no figure."""

    rank_id: int | None
    project: str
    status: str
    message: str | None


class Detail(msgspec.Struct):
    """The figures that need the ranks' own databases, summed over all ranks. Each list holds its largest rows."""

    capture: Capture
    """That of the first rank."""
    devices: list[DeviceTime]
    """Those of the first rank's project."""
    utilisation: Utilisation | None
    serving: list[Phase]
    collectives: list[CollectiveTime]
    operators: list[OperatorTime]
    framework_operators: list[FrameworkTime]
    modules: list[FrameworkTime]
    annotations: list[FrameworkTime]
    host_calls: list[HostTime]
    memory: list[MemoryPeak]


class JobSummary(msgspec.Struct):
    job_id: int
    name: str
    rank_count: int
    world_size: int | None
    missing_ranks: str | None
    parallel_mode: str
    mode_stated: bool
    collectives: int
    """How many were matched across the ranks."""
    step: StepTime | None
    ranks_with_warnings: list[int]
    ranks: list[RankTime]
    stragglers: list[Straggler]
    hosts: list[SlowHost]
    operators: list[OperatorSpread]
    slow_links: list[SlowLink]
    hangs: list[Hang]
    left_out: list[LeftOut]
    diagnostics: list[Diagnostic]
    detail: Detail | None
    findings: list[Finding] = []
    advice: list[Advice] = []
    caveats: list[str] = []
    """What limits the predictions, and what the rules could not look at."""

    def __repr__(self) -> str:
        return f"<JobSummary {self.job_id} ({self.name})>"


class JobLine(msgspec.Struct):
    """A job in a list of many. The shares are of all the time of its chosen steps."""

    job_id: int
    name: str
    rank_count: int
    left_out: int
    stragglers: str | None
    mean_step_ns: int | None
    exposed_share: float | None
    idle_share: float | None


class Summary(Shown, kw_only=True, tag_field="kind"):
    PAGE = "summary"
    database: str
    name: str
    steps: str | None
    selection: str
    """The chosen steps, ranks and window, in words."""
    top: int
    listing: list[JobLine]
    """Every job, worst first."""
    jobs: list[JobSummary]
    findings: list[Finding]
    """Those of the worst job, which is usually the only one."""


class ProjectSummary(Summary, tag="project"):
    """Repeats the detail of its one job."""

    project: str
    source: str
    producer: str
    hostname: str | None
    rank_id: int | None
    partial: bool
    task_count: int
    span_count: int
    devices: list[DeviceTime]
    utilisation: Utilisation | None
    serving: list[Phase]
    collectives: list[CollectiveTime]
    operators: list[OperatorTime]
    framework_operators: list[FrameworkTime]
    modules: list[FrameworkTime]
    annotations: list[FrameworkTime]
    host_calls: list[HostTime]
    memory: list[MemoryPeak]
    diagnostics: list[Diagnostic]


class ClusterSummary(Summary, tag="cluster"):
    diagnostics: list[Note]


def worst_first(result: Result) -> Rows[JobLine]:
    """Jobs that lost projects, then those with stragglers, then by the share of the time that is not compute."""
    if not result.jobs:
        return Rows()
    chosen = result.jobs[0].narrowed("chosen_step(index_id) AND chosen_rank(rank_id)")
    sums = {
        row["job_id"]: tuple(row.values())[1:]
        for row in result.view.query(
            f"""SELECT job_id, sum(span_ns) / count(*), total(exposed_communication_ns) / sum(span_ns),
                   total(free_ns) / sum(span_ns) FROM period_breakdown WHERE {chosen} GROUP BY 1"""
        )
    }
    slow = {
        row["job_id"]: row["ranks"]
        for row in result.view.query("SELECT job_id, group_concat(rank_id) AS ranks FROM stragglers GROUP BY 1")
    }
    lines = (
        JobLine(
            job.job_id,
            job.name,
            len(job.ranks),
            sum(row["status"] != "ignored" for row in job.left_out),
            slow.get(job.job_id),
            *figures,
        )
        for job in result.jobs
        for figures in [sums.get(job.job_id, (None, None, None))]
    )
    return Rows(sorted(lines, key=_badness, reverse=True))


def _badness(job: JobLine) -> tuple[object, ...]:
    lost = (job.exposed_share or 0) + (job.idle_share or 0)
    return job.mean_step_ns is not None, bool(job.left_out), bool(job.stragglers), lost, job.job_id


def job_summary(job: Job, top: int, detail: Detail | None) -> JobSummary:
    """Without its findings. The lists of work hold their `top` largest rows, or all if `top` is negative."""
    stragglers = across_ranks.stragglers(job)
    return JobSummary(
        **{name: job.row[name] for name in ("job_id", "name", "world_size", "missing_ranks", "parallel_mode")},
        rank_count=len(job.ranks),
        mode_stated=bool(job.row["mode_stated"]),
        collectives=job.row["collectives"],
        step=job.step,
        ranks_with_warnings=[rank.rank_id for rank in job.ranks if rank.row["warnings"]],
        ranks=rank_times(job),
        stragglers=stragglers,
        hosts=across_ranks.slow_hosts(job, stragglers),
        operators=across_ranks.operator_spread(job, top),
        slow_links=across_ranks.slow_links(job),
        hangs=across_ranks.hangs(job),
        left_out=Rows(LeftOut(*(row[name] for name in LeftOut.__struct_fields__)) for row in job.left_out),
        diagnostics=job_diagnostics(job),
        detail=detail,
    )


def job_detail(job: Job, top: int, idle: Mapping[tuple[str, str], int] | None, *, brief: bool = False) -> Detail:
    """`idle` orders the host spans. With `brief`, only what `parse` prints is filled. Some rank must be readable."""
    ranks, operators = work.readable(job), work.operator_times(job, top)
    roles = [Rows() if brief else work.framework_times(job, role, top) for role in ROLES]
    return Detail(
        capture=capture(ranks[0]),
        devices=Rows(time for rank in ranks if rank in ranks[0].housemates for time in device_times(rank)),
        utilisation=None if brief else utilisation(job),
        serving=phases(job),
        collectives=work.collective_times(job, top),
        operators=operators,
        framework_operators=roles[0],
        modules=roles[1],
        annotations=roles[2],
        host_calls=Rows() if brief and operators else work.host_times(job, idle, top),
        memory=Rows() if brief else memory_peaks(job, top),
    )


def summarise(
    result: Result, top: int, describe: Callable[[Job, int], JobSummary | None]
) -> ProjectSummary | ClusterSummary:
    """`describe` gets each job with its place in the listing, from 0, and may leave it out."""
    listing, steps = worst_first(result), result.selection.steps
    place = {line.job_id: index for index, line in enumerate(listing)}
    jobs = Rows(summary for job in result.jobs if (summary := describe(job, place[job.job_id])))
    shared: dict[str, Any] = {"database": str(result.database), "name": result.name, "steps": steps and str(steps)}
    shared |= {"selection": str(result.selection), "top": top, "listing": listing, "jobs": jobs}
    shared["findings"] = next((job.findings for job in jobs if not place[job.job_id]), Rows())
    if result.is_project and (detail := jobs[0].detail):
        fields = msgspec.structs.asdict(detail)
        fields |= msgspec.structs.asdict(fields.pop("capture"))
        return ProjectSummary(**shared, **fields, diagnostics=rank_diagnostics(result.ranks[0]))
    notes = result.view.query("SELECT * FROM diagnostics ORDER BY job_id, severity DESC, code, source")
    chosen = Rows(Note(**note) for note in notes if note["job_id"] is None or note["job_id"] in place)
    return ClusterSummary(**shared, diagnostics=chosen)
