"""Rules on how evenly the work is spread over stages and replicas, and on a pipeline's bubbles."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from msprof_py.advisor import MINOR_SHARE, PROBLEM_SHARE, Case, Claim, Finding, rule
from msprof_py.advisor.experts import expert_load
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
from msprof_py.advisor.remedies import balance as remedies
from msprof_py.advisor.remedies import kernels as kernel_remedies
from msprof_py.analysis.replay import Balance, ScaleTasks
from msprof_py.arrays import NULL, Frame, find, group_by, pick
from msprof_py.results import layout
from msprof_py.results.across_ranks import compute_times
from msprof_py.results.model_time import StageTime, stage_time
from msprof_py.units import counted, duration, percent
from msprof_py.vocabulary.findings import Severity
from msprof_py.vocabulary.ranks import RankList

_UNEVEN = 0.05
"""Compute must lie this far above the mean before it is called uneven. Less is ordinary jitter."""
_SMALLEST_BUBBLE = 0.03
"""Of the step. Receives take about this much even where nobody waits."""
_CORRELATED = 0.9
"""From this correlation on, the two passes are taken to vary for one reason."""
_ROWS = 5


def _healthy_compute(case: Case) -> Frame:
    times = compute_times(case.job)
    times = times.take(~np.isin(times.rank_id, [rank.rank_id for rank in true_stragglers(case)]))
    # A rank that waits inside a fused kernel seems to compute.
    return times.take(slice(0)) if any(note.code == "fused_communication" for note in case.warnings) else times


def _is_last_stage(case: Case, stage: int) -> bool:
    """With ranks missing, it is the last if the job is too small to hold another stage."""
    widths = Counter(stage for stage in layout.stages(case.job).values() if stage is not None)
    is_full = layout.is_size_stated(case.job) and (case.job.world_size or 0) < (stage + 2) * max(widths.values())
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
    time = f"{duration(excess)} {case.a_step}"
    remedy = case.remedy(remedies.MOVE_LAYERS, share=percent(excess, compute.max()), time=time, target=target)
    if (own := _model_of(case, heavy)) and own.model.layers:
        ends_ns, loss_ns = own.compute_ns("head", "loss"), own.compute_ns("loss")
        if ends_ns > (compute.max() - compute.min()) / 4:
            part = "the whole" if ends_ns > 0.9 * (compute.max() - compute.min()) else "much of the"
            text += f" Its head and loss take {duration(ends_ns)}, which is {part} difference between the stages."
        layer_ns = own.compute_ns("attention", "mlp", "moe", "norm") / own.model.layers
        if layer_ns and 0 < (count := round(excess / layer_ns)) < own.model.layers:
            layers = counted(own.model.layers, "layer")
            remedy = case.remedy(remedies.MOVE_SO_MANY_LAYERS, layers=count, own=layers, target=target)
        if loss_ns > max(excess / 4, own.compute_ns("head") / 2):
            remedy = (
                f"{case.remedy(kernel_remedies.FUSED_LOSS)} The loss takes {duration(loss_ns)}. Or else: "
                f"{remedy[0].lower()}{remedy[1:]}"
            )
    if is_last:
        remedy += f" {case.remedy(remedies.SHORTER_LAST_STAGE)}"
    saving_ns = None
    if case.can_replay:
        tasks, first = case.replay.tasks, group_by(times.rank_id).first
        factor = pick((mean / np.maximum(compute, 1))[stages.of_row[first]], find(times.rank_id[first], tasks.rank), 1)
        saving_ns = gain_after_mending(case, ScaleTasks(None, np.minimum(factor, 1e6)))
    order = np.sort(np.argsort(-compute)[:_ROWS])
    rows = [{"stage": int(numbers[row]), "compute_ns": round(compute[row])} for row in order]
    severity: Severity = "problem" if excess >= PROBLEM_SHARE * case.step_ns else "note"
    yield Finding("uneven_stages", text, remedy, saving_ns, severity, ranks, evidence={"stages": rows}, section="ranks")


def _model_of(case: Case, stage: int) -> StageTime | None:
    ranks = [] if case.brief else [rank for rank in case.readable_ranks if rank.stage == stage]
    return stage_time(ranks[:2]) if ranks else None


@rule()
def uneven_experts(case: Case) -> Iterator[Claim]:
    if not (load := case.once(expert_load)):
        return
    visits, slow = load.visits, [rank.rank_id for rank in true_stragglers(case)]
    hot = visits.take((visits.time_ns == visits.most_ns) & (visits.most_ns > (1 + 2 * _UNEVEN) * visits.mean_ns))
    hot, fix = hot.take(~np.isin(hot.rank, slow)), ScaleTasks(load.tasks, load.evened)
    if not hot.length or (saving_ns := gain_after_mending(case, fix) or 0) < MINOR_SHARE * case.step_ns:
        return
    pairs = group_by(hot.layer, hot.rank)
    worst = pairs.first[np.argsort(-pairs.sum(hot.time_ns - hot.mean_ns), kind="stable")]
    ranks = np.unique(hot.rank).tolist()
    text = (
        "The experts' load is uneven. In an MoE layer the busiest rank computes "
        f"{hot.time_ns.sum() / hot.mean_ns.sum():.1f} "
        "times as long as the mean of its peers, and they wait for it. "
    )
    text += (
        "Which rank that is differs by layer, so the ranks' totals hide it." if ranks[1:] else f"It is rank {ranks[0]}."
    )
    rows = [
        {"layer": row.layer, "hot_rank": row.rank, "time_ns": row.time_ns, "mean_ns": round(row.mean_ns)}
        for row in hot.take(worst[:_ROWS]).rows()
    ]
    remedy = case.remedy(remedies.EVEN_EXPERTS)
    finding = Finding(
        "uneven_experts", text, remedy, saving_ns, ranks=ranks, evidence={"layers": rows}, section="ranks"
    )
    yield Claim(finding, tasks=load.tasks, fix=(fix,))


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
    by_experts = sum(each.saving_ns or 0 for each in case.earlier.findings if each.code == "uneven_experts")
    if (extra_ns if saving_ns is None else saving_ns) - by_experts < max(MINOR_SHARE * case.step_ns, by_experts / 4):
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
    remedy = case.remedy(remedies.EVEN_BATCHES if takes_turns else remedies.DATA_OR_DEVICE)
    severity: Severity = "problem" if extra_ns >= PROBLEM_SHARE * case.step_ns else "note"
    evidence = {"mean_compute_ns": round(usual_ns), "busiest_compute_ns": round(usual_ns + extra_ns)}
    yield Finding("uneven_batches", text, remedy, saving_ns, severity, evidence=evidence, section="ranks")


def _forward_and_backward(case: Case) -> float:
    """How closely the two passes of a rank's step vary together, against the other ranks of its stage. 0 if unknown."""
    if not case.can_replay:
        return 0
    tasks, sets = case.replay.tasks, layout.peer_sets(case.job)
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
    stages = set(layout.stages(case.job).values()) - {None}
    text = (
        f"A rank spends {duration(step.bubble_ns)} {case.a_step} ({case.share(step.bubble_ns)}) in receives, waiting "
        "for another stage of the pipeline. That is the pipeline's bubble."
    )
    remedy = case.remedy(remedies.SMALLER_BUBBLE)
    cause, saving_ns = main_imbalance(case), None
    if cause:
        text += f" Part of it comes from {IMBALANCES[cause.code]}, so fix that first."
        if saving_ns := _of_filling_and_draining(case, len(stages)):
            text += " The saving is for twice as many micro-batches, if the smaller ones run as efficiently."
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


def _of_filling_and_draining(case: Case, stages: int) -> int | None:
    """The longest stage waits while one micro-batch passes through each other stage. Twice as many halve that."""
    times = compute_times(case.job)
    times = times.take(times.stage != NULL)
    own = _model_of(case, int(times.stage.min())) if times.length and stages > 1 and not lacks_ranks(case) else None
    if not own or not own.model.micro_batches or not case.job.step:
        return None
    by_stage = group_by(times.stage)
    compute = by_stage.sum(times.compute_ns) / by_stage.sizes()
    return int(min((compute.sum() - compute.max()) / own.model.micro_batches, case.job.step.bubble_ns) / 2)
