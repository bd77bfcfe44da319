"""Rules on how evenly the work is spread over stages and replicas, and on a pipeline's bubbles."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from msprof_py.advisor import MINOR_SHARE, PROBLEM_SHARE, Case, Finding, rule
from msprof_py.advisor.lateness import (
    BACKWARD_KERNEL,
    ENOUGH_TURNS,
    IMBALANCES,
    gain_after_mending,
    lacks_ranks,
    main_imbalance,
    true_stragglers,
)
from msprof_py.advisor.ops import Ops
from msprof_py.analysis.replay import Balance, ScaleTasks
from msprof_py.arrays import NULL, Frame, find, group_by, pick
from msprof_py.findings import Severity
from msprof_py.ranks import RankList
from msprof_py.results.across_ranks import compute_times
from msprof_py.units import duration, percent

_UNEVEN = 0.05
"""Compute must lie this far above the mean before it is called uneven. Less is ordinary jitter."""
_SMALLEST_BUBBLE = 0.03
_CORRELATED = 0.9
_ROWS = 5


def _healthy_compute(case: Case) -> Frame:
    times = compute_times(case.job)
    times = times.take(~np.isin(times.rank_id, [rank.rank_id for rank in true_stragglers(case)]))
    # A rank that waits inside a fused kernel seems to compute.
    return times.take(slice(0)) if any(note.code == "fused_communication" for note in case.warnings) else times


def _is_last_stage(case: Case, stage: int) -> bool:
    """With ranks missing, it is the last if the job is too small to hold another stage."""
    widths = Counter(rank.row["stage"] for rank in case.job.all_ranks if rank.row["stage"] is not None)
    is_full = case.job.row["world_size_stated"] and (case.job.world_size or 0) < (stage + 2) * max(widths.values())
    return bool(stage == max(widths) and (is_full or not lacks_ranks(case)))


@rule(brief=True)
def uneven_stages(case: Case) -> Iterator[Finding]:
    times = _healthy_compute(case)
    times = times.take(times.stage != NULL)
    stages = group_by(times.stage)
    numbers, compute = times.stage[stages.first], stages.sum(times.compute_ns) / stages.sizes()
    if len(numbers) < 2 or compute.max() <= (1 + _UNEVEN) * (mean := compute.mean()):
        return
    heavy, light = numbers[compute.argmax()], numbers[compute.argmin()]
    ranks = sorted(set(times.rank_id[times.stage == heavy].tolist()))
    is_last = _is_last_stage(case, heavy)
    name = f"{'The last stage' if is_last else f'Stage {heavy}'} ({RankList.of(ranks).in_words()})"
    text = (
        f"{name} computes {duration(compute.max())} {case.a_step}, and stage {light} only {duration(compute.min())}. "
        "A pipeline runs at the pace of its longest stage."
    )
    if len(ranks) == 1:
        text += " With no other rank of that stage to compare it with, a slow device would look the same."
    excess = compute.max() - mean
    target = f"stage {light}" if len(numbers) == 2 else "the other stages"
    remedy = (
        f"Move about {percent(excess, compute.max())} of its work ({duration(excess)} {case.a_step}) to {target}, by "
        "giving it fewer layers."
    )
    if is_last:
        remedy += " A last stage usually also computes the output and the loss (in Megatron, see "
        remedy += "--decoder-last-pipeline-num-layers)."
    saving_ns = None
    if case.can_replay:
        tasks, first = case.replay.tasks, group_by(times.rank_id).first
        factor = pick((mean / np.maximum(compute, 1))[stages.of_row[first]], find(times.rank_id[first], tasks.rank), 1)
        saving_ns = gain_after_mending(case, ScaleTasks(None, np.minimum(factor, 1e6)))
    order = np.sort(np.argsort(-compute)[:_ROWS])
    rows = [{"stage": int(numbers[row]), "compute_ns": round(compute[row])} for row in order]
    severity: Severity = "problem" if excess >= PROBLEM_SHARE * case.step_ns else "note"
    yield Finding("uneven_stages", text, remedy, saving_ns, severity, ranks, evidence={"stages": rows}, section="ranks")


@rule(brief=True)
def uneven_batches(case: Case) -> Iterator[Finding]:
    times = _healthy_compute(case)
    peers = group_by(times.peer_set, times.stage, times.model_id, times.index_id)
    mean, most = peers.sum(times.compute_ns) / peers.sizes(), peers.max(times.compute_ns)
    is_uneven = most > (1 + _UNEVEN) * mean
    busiest = times.take((times.compute_ns == most[peers.of_row]) & is_uneven[peers.of_row])
    takes_turns = len(group_by(busiest.rank_id).first) > len(group_by(busiest.peer_set, busiest.stage).first)
    is_short = bool(case.job.step and case.job.step.marked and len(np.unique(times.index_id)) < ENOUGH_TURNS)
    if not (takes_turns or is_short) or 3 * is_uneven.sum() < max(np.count_nonzero(peers.sizes() > 1), 1):
        return
    extra_ns, usual_ns = float(np.mean((most - mean)[is_uneven])), float(mean[is_uneven].mean())
    saving_ns = gain_after_mending(case, Balance("batches"))
    if (extra_ns if saving_ns is None else saving_ns) < MINOR_SHARE * case.step_ns:
        return
    text = (
        f"Ranks that run the same layers {'get unequal work' if takes_turns else 'differ'}. In a step, the busiest "
        f"computes {duration(extra_ns)} ({percent(extra_ns, usual_ns)}) longer than their mean, and the others wait "
        "for it. "
    )
    text += (
        "Which rank that is changes from step to step, so the cause is likely the data and not a device."
        if takes_turns
        else "So few steps cannot tell whether the cause is the data or slow devices."
    )
    if takes_turns and (correlation := _forward_and_backward(case)) >= _CORRELATED:
        text += (
            f" A long forward pass comes with a long backward pass (correlation {correlation:.2f}), as it does when "
            "sequences differ in length."
        )
    remedy = (
        "Give each replica and micro-batch about the same cost: group samples by length, or pack sequences by the sum "
        "of their squared lengths, which is what attention costs. In a mixture of experts, even out their load."
    )
    if not takes_turns:
        remedy = (
            "Look at five steps or more. If the same ranks are the busiest in each, check their devices. "
            f"If not, {remedy[0].lower()}{remedy[1:]}"
        )
    severity: Severity = "problem" if extra_ns >= PROBLEM_SHARE * case.step_ns else "note"
    evidence = {"mean_compute_ns": round(usual_ns), "busiest_compute_ns": round(usual_ns + extra_ns)}
    yield Finding("uneven_batches", text, remedy, saving_ns, severity, evidence=evidence, section="ranks")


def _forward_and_backward(case: Case) -> float:
    """How closely the two passes of a rank's step vary together, against the other ranks of its stage. 0 if unknown."""
    if not case.can_replay:
        return 0
    tasks, sets = case.replay.tasks, {rank.rank_id: rank.row["peer_set"] for rank in case.job.ranks}
    steps, is_backward = group_by(tasks.rank, tasks.step), case.replay.tasks_named(BACKWARD_KERNEL)
    stages = group_by(np.array([sets[rank] for rank in tasks.rank[steps.first].tolist()]))
    passes = [
        steps.sum(tasks.work_ns * (tasks.category == "compute") * chosen) for chosen in (is_backward, ~is_backward)
    ]
    first, second = (time - (stages.sum(time) / stages.sizes())[stages.of_row] for time in passes)
    spread = np.sqrt((first @ first) * (second @ second))
    return float(first @ second / spread) if spread and len(first) >= 8 else 0


@rule(brief=True)
def pipeline_bubbles(case: Case) -> Iterator[Finding]:
    step = case.job.step
    if not step or step.bubble_ns < _SMALLEST_BUBBLE * step.period_ns:
        return
    stages = {rank.row["stage"] for rank in case.job.all_ranks} - {None}
    text = (
        f"A rank spends {duration(step.bubble_ns)} {case.a_step} ({case.share(step.bubble_ns)}) in receives, waiting "
        "for another stage of the pipeline. That is the pipeline's bubble."
    )
    remedy = (
        "Split the batch into more micro-batches, or interleave the stages (in Megatron, "
        "--num-layers-per-virtual-pipeline-stage). The bubble is (stages - 1) / micro-batches of the work."
    )
    cause, saving_ns = main_imbalance(case), None
    if cause:
        text += f" Part of it comes from {IMBALANCES[cause.code]}, so mend that first."
    elif lacks_ranks(case):
        text += " With ranks missing, it cannot be told how much of that is due to a slow rank or a long stage."
    elif len(stages) < 2:
        text += (
            " The capture shows no order of stages, though, so a long stage cannot be ruled out. If the ranks form a "
            "ring and no pipeline, they are waiting for the slowest of them."
        )
    elif case.can_replay:
        ops = Ops.of(case)
        # A stage that has drained waits in the collectives that span the stages.
        waiting_ns = ops.waiting_ns(ops.rows.is_pairwise | (ops.by_group("spans_stages") > 0))
        if waiting_ns < _SMALLEST_BUBBLE * step.period_ns:
            return  # the receives are long because their transfers are
        saving_ns = round(waiting_ns / 2)
        text += " The saving is for twice as many micro-batches, if the smaller ones run as efficiently."
    severity: Severity = "problem" if step.bubble_ns >= 2 * PROBLEM_SHARE * step.period_ns and not cause else "note"
    evidence = {"bubble_ns": step.bubble_ns, "stages": len(stages) or None}
    yield Finding("pipeline_bubbles", text, remedy, saving_ns, severity, evidence=evidence, section="ranks")
