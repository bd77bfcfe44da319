"""Making the record of a job."""

from collections.abc import Sequence
from math import ceil
from statistics import mean, median

import msgspec

from msprof_py.advisor import Case, Finding, examine
from msprof_py.history.record import Record, SlowRank
from msprof_py.results import Job, per_step
from msprof_py.results.across_ranks import stragglers
from msprof_py.results.breakdown import rank_times
from msprof_py.results.efficiency import Meter, utilisation
from msprof_py.results.memory import memory_peaks
from msprof_py.results.step_time import periods

_MOST_PERIODS = 200
_PLAIN_KINDS = ("operator", "framework_operator", "module", "collective", "host_call")


def measure(job: Job, *, most_ranks: int, in_full: bool) -> Record | None:
    """None if the job has no work in the chosen steps.

    Args:
        job: The job, with its selection.
        most_ranks: How many ranks' own databases to read. The step, its parts and the stragglers cover every rank.
        in_full: Run every rule of the advisor, and list the work by kernel and by shape too.
    """
    if (step := job.step) is None:
        return None
    ranks, slow = job.sampled(most_ranks).ranks, stragglers(job)
    times = msgspec.structs.asdict(step) if step.marked else _without_edges(job)
    step_ns, compute, exposed = times["period_ns"], times["compute_ns"], times["exposed_communication_ns"]
    free = max(step_ns - compute - exposed, 0)
    lengths = {period.index_id: period.period_ns for period in periods(job)} if step.marked else {0: step_ns}
    delays = per_step.delays_by_step(job, (rank.rank_id for rank in slow)) if slow else {}
    peaks = [peak for rank in ranks for peak in memory_peaks(rank, 0)[:1]]
    case = Case(job, brief=not in_full)
    return Record(
        name=job.name,
        rank_count=len(job.ranks),
        ranks_read=len(ranks),
        world_size=job.world_size or len(job.all_ranks),
        chip=next((rank.device.name for rank in ranks if rank.device and rank.device.name), None),
        marked=step.marked,
        steps=step.steps,
        step_ns=step_ns,
        spread_ns=step.spread_ns,
        periods=list(lengths.values())[:: ceil(len(lengths) / _MOST_PERIODS)],
        mean_step_ns=round(mean(lengths.values())),
        undisturbed_step_ns=max(int(median(time - delays.get(index, 0) for index, time in lengths.items())), 0),
        parts={
            "compute": compute,
            "exposed_communication": exposed,
            "free": free,
            "communication": times["communication_ns"],
            "overlap": times["communication_ns"] - exposed,
            "launch_wait": min(times["launch_wait_ns"], free),
            "memory": min(times["memory_ns"], free),
        },
        gap_ns=per_step.gap_ns(ranks),
        mfu=used.mfu if (used := utilisation([Meter(rank) for rank in ranks])) else None,
        memory_peak_bytes=max((peak.bytes for peak in peaks), default=None),
        has_warnings=any(rank.row["warnings"] for rank in job.ranks),
        advised=not case.brief,
        work=per_step.costs(ranks, per_step.KINDS if in_full else _PLAIN_KINDS),
        compute_by_rank=per_step.compute_by_rank(job) if len(job.all_ranks) > 1 else {},
        stragglers=[SlowRank(rank.rank_id, rank.hostname, rank.delay_ns, rank.share, rank.cause) for rank in slow],
        findings=_one_for_each_code(examine(case)),
    )


def _without_edges(job: Job) -> dict[str, int]:
    """The time before a run's first kernel and after its last is start-up, which differs from run to run."""
    ranks = rank_times(job)
    names = ("span_ns", "margin_ns", "compute_ns", "exposed_communication_ns", "communication_ns", "memory_ns")
    times = {name: sum(getattr(rank, name) for rank in ranks) // len(ranks) for name in (*names, "launch_wait_ns")}
    return times | {"period_ns": times["span_ns"] - times["margin_ns"] or times["span_ns"]}


def _one_for_each_code(findings: Sequence[Finding]) -> list[Finding]:
    """The largest, which comes first, stands for the others."""
    largest: dict[str, Finding] = {}
    for finding in findings:
        largest.setdefault(finding.code, finding)
    return list(largest.values())
