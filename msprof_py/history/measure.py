"""Making the records of a job."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from math import ceil
from statistics import mean, median

import msgspec
import numpy as np

from msprof_py.advisor import Case, Finding, examine
from msprof_py.arrays import group_by
from msprof_py.cluster.stragglers import Straggler
from msprof_py.history.record import Record, SlowRank
from msprof_py.results import Job, per_step
from msprof_py.results.across_ranks import stragglers
from msprof_py.results.breakdown import rank_times
from msprof_py.results.efficiency import Meter, utilisation
from msprof_py.results.memory import memory_peaks
from msprof_py.results.serving import Served, SomeSteps, in_step, steps_by_phase
from msprof_py.results.step_time import median_figures, periods
from msprof_py.store.schema import cluster

_MOST_PERIODS = 200
_PLAIN_KINDS = ("operator", "framework_operator", "module", "collective", "host_call")


def measure(job: Job, *, most_ranks: int, in_full: bool) -> list[Record]:
    """One record, or one for each phase of an inference engine. Empty if the job has no work in the chosen steps.

    Args:
        job: The job, with its selection.
        most_ranks: How many ranks' own databases to read. The step, its parts and the stragglers cover every rank.
        in_full: Run every rule of the advisor, and list the work by kernel and by shape too.
    """
    phases = steps_by_phase(job)
    peers = in_step(job) if phases else []
    # The host's spans are summed over a window of time, so they cannot be told apart by phase.
    kinds = [kind for kind in (per_step.KINDS if in_full else _PLAIN_KINDS) if kind != "host_call" or len(phases) < 2]
    records = []
    for phase, served in phases.items():
        # A replay needs steps that follow each other, so the advisor gets the phase's longest stretch.
        stretches = ([index for _, index in run] for _, run in groupby(enumerate(served), lambda at: at[1] - at[0]))
        own, stretch = (SomeSteps(job, steps, peers) for steps in (served, max(stretches, key=len)))
        if record := _record(own, Case(stretch, brief=not in_full), served, most_ranks, kinds):
            counts = [step.tokens for step in served.values() if step.tokens]
            record.phase, record.tokens = phase, median(counts) if counts else None
            record.rank_count = len(job.ranks)
            records.append(record)
    return records or list(filter(None, [_record(job, Case(job, brief=not in_full), {}, most_ranks, kinds)]))


def _record(job: Job, case: Case, served: Mapping[int, Served], most_ranks: int, kinds: list[str]) -> Record | None:
    if (step := job.step) is None:
        return None
    ranks, slow, steps = job.sampled(most_ranks).ranks, stragglers(job), list(periods(job))
    times = msgspec.structs.asdict(step) if step.marked else _without_edges(job)
    if any(one.waiting_ns for one in served.values()):
        for period in steps:
            period.period_ns = max(period.period_ns - served[period.index_id].waiting_ns, 0)
        times = median_figures(steps)
    step_ns, compute, exposed = times["period_ns"], times["compute_ns"], times["exposed_communication_ns"]
    free = max(step_ns - compute - exposed, 0)
    lengths = {period.index_id: period.period_ns for period in steps} if step.marked else {0: step_ns}
    costs = {rank.rank_id: _cost_by_step(job, step.model_id, rank) for rank in slow}
    mended = (time - max((own.get(at, 0) for own in costs.values()), default=0) for at, time in lengths.items())
    peaks = [peak for rank in ranks for peak in memory_peaks(rank, 0)[:1]]
    return Record(
        name=job.name,
        rank_count=len(job.ranks),
        ranks_read=len(ranks),
        world_size=job.world_size or len(job.all_ranks),
        chip=next((rank.device.name for rank in ranks if rank.device and rank.device.name), None),
        marked=step.marked,
        steps=step.steps,
        step_ns=step_ns,
        spread_ns=times.get("spread_ns", step.spread_ns),
        periods=list(lengths.values())[:: ceil(len(lengths) / _MOST_PERIODS)],
        mean_step_ns=round(mean(lengths.values())),
        undisturbed_step_ns=min(max(int(median(mended)), 0), step_ns) if slow else step_ns,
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
        work=per_step.costs(ranks, kinds),
        compute_by_rank=per_step.compute_by_rank(job) if len(job.all_ranks) > 1 else {},
        stragglers=[
            SlowRank(rank.rank_id, rank.hostname, rank.delay_ns, rank.share, rank.cause, cost_ns)
            for rank in slow
            for cost_ns in [sum(costs[rank.rank_id].values()) // len(lengths)]
        ],
        findings=_one_for_each_code(examine(case)),
    )


def _cost_by_step(job: Job, model_id: int, rank: Straggler) -> dict[int, int]:
    """The most that a straggler can have added to each step: the time that it needed beyond its peers'.

    Their waiting is only a limit to that, since much of it may lie behind their own compute.
    """
    parts = ("kernels_ns", "idle_ns", "transfer_ns")
    rows = job.columns(cluster.step_delays, "rank_id", "index_id", "delay_ns", *parts, where=f"model_id = {model_id:d}")
    steps = group_by(rows.index_id)
    waiting_ns = steps.sum(rows.delay_ns)[steps.of_row]  # ranks that are equally slow share the blame between them
    own_ns = rows.delay_ns if rank.cause == "unknown" else sum(np.maximum(rows[part], 0) for part in parts)
    is_own = rows.rank_id == rank.rank_id
    return dict(zip(rows.index_id[is_own].tolist(), np.minimum(own_ns, waiting_ns)[is_own].tolist(), strict=True))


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
