"""What the figures of a cluster's job mean, in plain sentences."""

from collections.abc import Iterable, Iterator, Sequence

from msprof_py.analysis.cluster_summary import JobSummary
from msprof_py.analysis.findings import (
    AI_CPU_TYPES,
    Finding,
    ai_cpu,
    exposed_communication,
    idle_time,
    lost_data,
    mean_time,
    shortened,
    warm_up,
)
from msprof_py.analysis.project_summary import Diagnostic
from msprof_py.cluster.stragglers import THRESHOLD
from msprof_py.ranks import RankList
from msprof_py.selection import StepRange, condition
from msprof_py.store.view_model import DatabaseView
from msprof_py.units import counted, duration, percent

_STRAGGLERS_NAMED = 3


def job_findings(
    view: DatabaseView, job: JobSummary, notes: Sequence[Diagnostic], steps: StepRange | None, launches_known: bool
) -> list[Finding | None]:
    """`job.operators` must be whole. Times are means over the ranks."""
    findings = [lost_data(notes), _absent(job), _hang(job), *_stragglers(job), _slow_links(job)]
    if not job.ranks:
        return findings
    chosen = f"job_id = {job.job_id} AND {condition(steps)}"
    [row] = view.query(f"SELECT max(device_id) AS device_id FROM step_breakdown WHERE {chosen}")
    time = mean_time(job.ranks)
    waiting = sum(rank.wait_ns or 0 for rank in job.ranks) / len(job.ranks)
    culprit = f"Of all communication, {duration(waiting)} is waiting for a late rank." if waiting else ""
    fallbacks = [
        (op.name, op.mean_ns * op.ranks / len(job.ranks)) for op in job.operators if op.task_type in AI_CPU_TYPES
    ]
    advice = " ".join(advice.message for advice in job.advice if advice.code != "well_split")
    if advice and job.stragglers:
        advice += " These figures include the waiting for stragglers, so mend those first."
    return [
        *findings,
        exposed_communication(time, culprit),
        idle_time(time, "The average device", launches_known) if row["device_id"] >= 0 else None,
        ai_cpu(fallbacks, time.span_ns),
        warm_up(view, chosen),
        Finding("advice", "note", "How the job is split could be improved.", advice) if advice else None,
    ]


def _stragglers(job: JobSummary) -> Iterator[Finding]:
    if not job.stragglers and any(rank.wait_ns is not None for rank in job.ranks):
        detail = f"None stands out by costing its peers {THRESHOLD:.0%} of the run."
        yield Finding("straggler", "fine", "No rank is a straggler.", detail)
    elif not job.stragglers and len(job.ranks) > 1:
        yield Finding("straggler", "note", "No collectives match across ranks, so no straggler can be named.")
    for rank in job.stragglers[:_STRAGGLERS_NAMED]:
        where = f" on {shortened(rank.hostname)}" if rank.hostname else ""
        cost = f"{duration(rank.delay_ns)} ({percent(rank.share)} of the run)"
        headline = f"Rank {rank.rank_id}{where} is a straggler: it kept its peers waiting {cost}."
        held_up = f" Ranks that are late only from waiting for it: {shortened(rank.held_up)}." if rank.held_up else ""
        # Waiting for a straggler is part of the exposed communication, so the cause is put before that symptom.
        yield Finding("straggler", "problem", headline, shortened(rank.reason, 600) + held_up, 1 + rank.share)
    if rest := job.stragglers[_STRAGGLERS_NAMED:]:
        hosts = [
            host for host in job.hosts if host.hostname and len(host.stragglers) > 1 and host.ranks < len(job.ranks)
        ]
        detail = " ".join(
            f"{shortened(str(host.hostname))} has {len(host.stragglers)} stragglers in {host.ranks} ranks."
            for host in hosts[:_STRAGGLERS_NAMED]
        )
        yield Finding(
            "straggler", "problem", f"Further stragglers: {_listed(rank.rank_id for rank in rest)}.", detail, 1
        )


def _slow_links(job: JobSummary) -> Finding | None:
    if not job.slow_links:
        return None
    link = job.slow_links[0]
    peer = "another rank" if link.dst_rank is None else f"rank {link.dst_rank}"
    speeds = f"{link.bandwidth_gbps:.1f} GB/s, against a typical {link.typical_gbps:.1f} GB/s"
    headline = f"The {link.transport} link from rank {link.src_rank} to {peer} moves {speeds}."
    return Finding("slow_link", "problem", headline, f"In all, {counted(len(job.slow_links), 'slow link')}.")


def _hang(job: JobSummary) -> Finding | None:
    stuck = [hang for hang in job.hangs if hang.first_unfinished]
    if not stuck:
        return None
    headline = f"Communication did not finish on {_listed(hang.rank_id for hang in stuck)}."
    detail = f"The first op is {shortened(str(stuck[0].first_unfinished))}. The job hung, or its capture ended first."
    if absent := [hang.rank_id for hang in job.hangs if not hang.first_unfinished]:
        detail += f" Nothing further was launched on {_listed(absent)}."
    return Finding("unfinished", "problem", headline, detail, 3)


def _absent(job: JobSummary) -> Finding | None:
    if not job.left_out:
        return None
    first = job.left_out[0]
    headline = f"{counted(len(job.left_out), 'project')} could not be used, and no figure includes them."
    detail = f"{shortened(first.project)} ({first.status}): {shortened(first.message or '', 300)}"
    return Finding("left_out", "problem", headline, detail)


def _listed(ranks: Iterable[int]) -> str:
    listed = RankList.of(ranks)
    return f"rank{'s' * (len(listed) > 1)} {shortened(str(listed))}"
