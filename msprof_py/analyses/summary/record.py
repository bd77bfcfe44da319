"""The figures that `summary` shows, gathered. A project and a cluster have the same keys."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from msprof_py.analyses._answer import Answer, about
from msprof_py.analyses.summary import page
from msprof_py.cluster.stragglers import Straggler
from msprof_py.present.document import Document
from msprof_py.results import across_ranks, work
from msprof_py.results.across_ranks import Hang, OperatorSpread, SlowHost, SlowLink
from msprof_py.results.breakdown import DeviceTime, RankTime, device_times, rank_times
from msprof_py.results.capture import Capture, Diagnostic, capture, job_diagnostics, rank_diagnostics
from msprof_py.results.efficiency import Utilisation, utilisation
from msprof_py.results.listing import JobLine, notes, worst_first
from msprof_py.results.memory import MemoryPeak, memory_peaks
from msprof_py.results.model import Job, LeftOut
from msprof_py.results.model_time import StageTime, stage_times
from msprof_py.results.result import Result
from msprof_py.results.serving import Phase, has_found_steps, phases
from msprof_py.results.steps import StepTime
from msprof_py.results.work import CollectiveTime, FrameworkTime, HostTime, OperatorTime
from msprof_py.scheduling.record import Note
from msprof_py.store.schema.framework import ROLES
from msprof_py.vocabulary.findings import Finding
from msprof_py.vocabulary.model_parts import BLOCK_NAMES
from msprof_py.vocabulary.rows import Rows


class Detail(msgspec.Struct):
    """The figures that need the ranks' own databases, summed over all ranks. Each list holds its largest rows."""

    capture: Capture
    """That of the first rank."""
    ranks_read: int
    """Of a large job, only the worst stragglers and a sample of the other ranks are read."""
    devices: list[DeviceTime]
    """Those of the first rank's project."""
    utilisation: Utilisation | None
    model: StageTime | None
    """The step by pass and block, of the pipeline stage that has the most work. It lists no layers."""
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
    is_window: bool
    """True if `ranks` and the lists of work are cut to a window. `step` is then of the whole steps within it."""
    steps_found: bool
    """True if the capture marks no steps, and they were found from the repetition of its kernels."""
    detail: Detail | None
    findings: list[Finding] = []
    caveats: list[str] = []
    """What limits the predictions, and what the rules could not look at."""

    def __repr__(self) -> str:
        return f"<JobSummary {self.job_id} ({self.name})>"


class Summary(Answer, kw_only=True, tag_field="kind"):
    database: str
    name: str
    steps: str | None
    selection: str
    """The chosen steps, ranks and window, in words."""
    out_of_date: str | None = None
    """Set if the input has changed since it was parsed, and could not be parsed again."""
    top: int
    listing: list[JobLine]
    """Every job, worst first."""
    jobs: list[JobSummary]
    findings: list[Finding]
    """Those of the worst job, which is usually the only one."""
    diagnostics: list[Note]

    def document(self) -> Document:
        return page.page(self)


class ProjectSummary(Summary, tag="project"):
    """Of one project, as a job of one rank."""


class ClusterSummary(Summary, tag="cluster"):
    """Of what `batch` wrote."""


def job_summary(job: Job, top: int, detail: Detail | None) -> JobSummary:
    """Without its findings. The lists of work hold their `top` largest rows, or all if `top` is negative."""
    stragglers = across_ranks.stragglers(job)
    return JobSummary(
        **{name: getattr(job, name) for name in ("job_id", "name", "world_size", "missing_ranks", "parallel_mode")},
        rank_count=len(job.ranks),
        mode_stated=job.mode_stated,
        collectives=job.collectives,
        step=job.step,
        ranks_with_warnings=[rank.rank_id for rank in job.ranks if rank.has_warnings],
        ranks=rank_times(job),
        stragglers=stragglers,
        hosts=across_ranks.slow_hosts(job, stragglers),
        operators=Rows() if job.window else across_ranks.operator_spread(job, top),
        is_window=bool(job.window),
        steps_found=has_found_steps(job),
        slow_links=across_ranks.slow_links(job),
        hangs=across_ranks.hangs(job),
        left_out=job.left_out,
        diagnostics=job_diagnostics(job),
        detail=detail,
    )


def job_detail(job: Job, top: int, idle: Mapping[tuple[str, str], int] | None, *, brief: bool = False) -> Detail:
    """`idle` orders the host spans. With `brief`, only what `parse` prints is filled. Some rank must be readable."""
    ranks, operators = job.readable_ranks, work.operator_times(job, top)
    roles = [Rows() if brief else work.framework_times(job, role, top) for role in ROLES]
    return Detail(
        capture=capture(ranks[0]),
        ranks_read=len(ranks),
        devices=Rows(time for rank in ranks if rank in ranks[0].housemates for time in device_times(rank)),
        utilisation=None if brief else utilisation(job),
        model=None if brief else _busiest_stage(job),
        serving=phases(job),
        collectives=work.collective_times(job, top),
        operators=operators,
        framework_operators=roles[0],
        modules=roles[1],
        annotations=roles[2],
        host_calls=Rows() if brief and operators else work.host_times(job, idle, top),
        memory=Rows() if brief else memory_peaks(job, top),
    )


def _busiest_stage(job: Job) -> StageTime | None:
    stage = max(stage_times(job), key=lambda stage: stage.compute_ns(*BLOCK_NAMES), default=None)
    return stage and msgspec.structs.replace(stage, layers=[])


def summarise(
    result: Result, top: int, describe: Callable[[Job, int], JobSummary | None]
) -> ProjectSummary | ClusterSummary:
    """`describe` gets each job with its place in the listing, from 0, and may leave it out."""
    listing, steps = worst_first(result), result.selection.steps
    place = {line.job_id: index for index, line in enumerate(listing)}
    jobs = Rows(summary for job in result.jobs if (summary := describe(job, place[job.job_id])))
    shared: dict[str, Any] = {
        **about(result),
        "steps": steps and str(steps),
        "top": top,
        "listing": listing,
        "jobs": jobs,
    }
    shared["findings"] = next((job.findings for job in jobs if not place[job.job_id]), Rows())
    if result.is_project:
        own = (Note(1, *msgspec.structs.astuple(note)) for note in rank_diagnostics(result.jobs[0].all_ranks[0]))
        return ProjectSummary(**shared, diagnostics=Rows(own))
    return ClusterSummary(**shared, diagnostics=notes(result))
