"""Making the records of a job."""

from collections.abc import Sequence
from itertools import groupby
from math import ceil

from msprof_py.advisor import Case, Finding, examine
from msprof_py.arrays import find, median, pick
from msprof_py.cluster.stragglers import Straggler
from msprof_py.history.record import Record, SlowRank
from msprof_py.results import Job, per_step
from msprof_py.results.across_ranks import stragglers
from msprof_py.results.efficiency import Meter, utilisation
from msprof_py.results.memory import memory_peaks
from msprof_py.results.serving import in_step, steps_by_phase
from msprof_py.results.steps import by_step, straggler_cost_ns

_MOST_PERIODS = 200
_PLAIN_KINDS = ("operator", "framework_operator", "module", "block", "collective", "host_call")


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
    for steps in phases.values():
        # A replay needs steps that follow each other, so the advisor gets the phase's longest stretch.
        stretches = ([index for _, index in run] for _, run in groupby(enumerate(steps), lambda at: at[1] - at[0]))
        own, stretch = (job.only_steps(chosen, peers) for chosen in (steps, max(stretches, key=len)))
        if record := _record(own, Case(stretch, brief=not in_full), most_ranks, kinds):
            record.rank_count = len(job.ranks)
            records.append(record)
    return records or list(filter(None, [_record(job, Case(job, brief=not in_full), most_ranks, kinds)]))


def _record(job: Job, case: Case, most_ranks: int, kinds: list[str]) -> Record | None:
    if (step := job.step) is None:
        return None
    ranks, slow, steps = job.sampled(most_ranks).readable_ranks, stragglers(job), by_step(job.step_table)
    findings, costs = examine(case), straggler_cost_ns(job, [rank.rank_id for rank in slow])
    undisturbed_ns = median(steps.period_ns - pick(costs.cost_ns, find(costs.index_id, steps.index_id), 0))
    peaks = [peak for rank in ranks for peak in memory_peaks(rank, 0)[:1]]
    tokens = steps.tokens[steps.tokens > 0]
    return Record(
        name=job.name,
        rank_count=len(job.ranks),
        ranks_read=len(ranks),
        world_size=job.world_size or len(job.all_ranks),
        chip=next((rank.device.name for rank in ranks if rank.device and rank.device.name), None),
        phase=step.phase,
        tokens=median(tokens) if len(tokens) else None,
        shapes=per_step.shape_key(ranks[0]) if ranks and not step.phase else None,
        marked=step.marked,
        steps=step.steps,
        step_ns=step.period_ns,
        set_up_ns=0 if step.marked or step.margin_ns >= step.period_ns else step.margin_ns,
        spread_ns=step.spread_ns,
        periods=steps.period_ns[:: ceil(steps.length / _MOST_PERIODS)].tolist(),
        mean_step_ns=step.mean_ns,
        undisturbed_step_ns=min(max(int(undisturbed_ns), 0), step.period_ns) if slow else step.period_ns,
        parts={
            "compute": step.compute_ns,
            "exposed_communication": step.exposed_communication_ns,
            "free": step.free_ns,
            "communication": step.communication_ns,
            "overlap": step.communication_ns - step.exposed_communication_ns,
            "launch_wait": min(step.launch_wait_ns, step.free_ns),
            "memory": min(step.memory_ns, step.free_ns),
        },
        gap_ns=per_step.gap_ns(ranks),
        mfu=used.mfu if (used := utilisation([Meter(rank) for rank in ranks])) else None,
        memory_peak_bytes=max((peak.bytes for peak in peaks), default=None),
        has_warnings=any(rank.has_warnings for rank in job.ranks),
        advised=not case.brief,
        work=per_step.costs(ranks, kinds),
        compute_by_rank=per_step.compute_by_rank(job) if len(job.all_ranks) > 1 else {},
        stragglers=[_slow_rank(job, rank, findings) for rank in slow],
        findings=_one_for_each_code(findings),
    )


def _slow_rank(job: Job, rank: Straggler, findings: Sequence[Finding]) -> SlowRank:
    """Its cost is the advisor's saving or, where no replay ran, the step table's bound."""
    savings = [f.saving_ns for f in findings if f.code == "straggler" and f.ranks == [rank.rank_id]]
    cost_ns = next(filter(None, savings), None) or int(straggler_cost_ns(job, [rank.rank_id]).cost_ns.mean())
    return SlowRank(rank.rank_id, rank.hostname, rank.delay_ns, rank.share, rank.cause, cost_ns)


def _one_for_each_code(findings: Sequence[Finding]) -> list[Finding]:
    """The largest, which comes first, stands for the others."""
    largest: dict[str, Finding] = {}
    for finding in findings:
        largest.setdefault(finding.code, finding)
    return list(largest.values())
