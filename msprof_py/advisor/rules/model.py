"""Rules on parts of the model, and on large operators that no other rule explains."""

from collections.abc import Iterator

import numpy as np

from msprof_py.advisor import MINOR_SHARE, Case, Claim, Finding, rule
from msprof_py.advisor.host import LAUNCH_BOUND
from msprof_py.advisor.kernels import Kernels, faster
from msprof_py.advisor.memory import fullest_device
from msprof_py.advisor.remedies import kernels as remedies
from msprof_py.analysis.replay import ScaleSpans, ScaleTasks
from msprof_py.arrays import Mask, encode, group_by
from msprof_py.calculators.layers.roles import letter_of
from msprof_py.results.efficiency import utilisation
from msprof_py.units import duration, percent, shortened, size
from msprof_py.vocabulary.kernel_names import makes_inputs
from msprof_py.vocabulary.model_parts import Block, Pass

_FUSED_LOSS_PASSES = 3
"""A fused loss takes about as long as this many of the longest kernel that it replaces, forward and backward."""
_MOST_KERNELS_A_CALL = 8
"""An operator with more, such as a compiled region, is a part of the model and not one thing."""
_HEAVY = 0.2
"""Of the step. No operator but a model's matmuls and attention takes this much for a good reason."""


@rule()
def recomputation(case: Case) -> Iterator[Claim]:
    replay, tasks = case.replay, case.replay.tasks
    chosen = (tasks.model_pass == Pass.RECOMPUTE) & ~case.claimed_tasks
    if not chosen.any():
        return
    # The operators that launch nothing else go too.
    launched = [
        replay.total(np.bincount(tasks.span + 1, own, replay.spans.length + 1)[1:]) for own in (chosen, ~chosen)
    ]
    on_host = (ScaleSpans((launched[0] > 0) & (launched[1] == 0), 0),) if replay.has_host else ()
    fix = (ScaleTasks(chosen, 0), *on_host)
    if (saving_ns := case.gain(*fix) or 0) < MINOR_SHARE * case.step_ns:
        return
    time_ns, forward_ns = (replay.per_step(tasks.work_ns, own) for own in (chosen, tasks.model_pass == Pass.FORWARD))
    text = (
        f"Activation checkpointing runs forward work again in the backward pass. That recomputation takes "
        f"{duration(time_ns)} {case.a_step}, against {duration(forward_ns)} for the forward pass itself."
    )
    if (used := utilisation(case.job.sampled(8))) and used.mfu and used.hfu:
        text += f" MFU is {percent(used.mfu)}, and {percent(used.hfu)} with the recomputed work."
    finding = Finding("recomputation", text, case.remedy(remedies.RECOMPUTE_LESS), saving_ns, section="layers")
    device = case.once(fullest_device)
    if device and device.room_bytes and (needed := device.recomputed_bytes()):
        free = max(device.room_bytes - device.peak.bytes, 0)
        finding.text += f" {size(free)} of memory are free, enough to drop {percent(min(free / needed, 1))} of it."
        finding.saving_ns = round(saving_ns * min(free / needed, 1))
    else:
        finding.doubts.append(
            "Without it, the activations may not fit in memory. Capture with profile_memory=True to see."
        )
    yield Claim(finding, tasks=chosen, fix=fix, part_of=LAUNCH_BOUND if on_host else None, fix_within=on_host)


@rule()
def unfused_loss(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)):
        return
    calls = kernels.calls
    chosen = kernels.calls_with(case.replay.tasks.block == Block.LOSS) & ~kernels.explained & ~kernels.is_matrix
    chosen &= calls.size == np.nanmax(calls.size[chosen], initial=0)
    operators = group_by(encode(calls.name[chosen]))
    if len(operators.first) <= 2 * _FUSED_LOSS_PASSES - 1:
        return
    # Each micro-batch runs the rarest of them once.
    fused_ns = _FUSED_LOSS_PASSES * np.median(calls.total_ns[chosen]) * operators.sizes().min()

    def describe(chosen: Mask) -> tuple[str, str]:
        text = (
            f"The loss is written out as {len(operators.first)} operators, which take {kernels.time_of(chosen)}: "
            f"{kernels.names_of(chosen)}. Each reads or writes all {calls.size[chosen][0]:,.0f} logits."
        )
        return text, case.remedy(remedies.FUSED_LOSS)

    yield from faster(case, "unfused_loss", chosen, calls.total_ns * fused_ns / calls.total_ns[chosen].sum(), describe)


@rule()
def heavy_operator(case: Case) -> Iterator[Claim]:
    if not (kernels := Kernels.of(case)) or case.is_one_shot:
        return
    calls = kernels.calls
    names = group_by(encode(calls.name), encode(calls.kernel))
    pairs = zip(calls.name[names.first], calls.kernel[names.first], strict=True)
    is_needed = np.array(
        [any(letter_of(name).lower() in "amgcro" or makes_inputs(name) for name in pair) for pair in pairs]
    )[names.of_row]
    is_needed |= np.bincount(kernels.call_of_task + 1, minlength=calls.length + 1)[1:] > _MOST_KERNELS_A_CALL
    is_open = (
        ~kernels.explained
        & ~calls.bound.astype(bool)
        & ~kernels.is_matrix
        & ~is_needed
        & ~(kernels.reachable_ns > calls.total_ns / 4)
    )
    totals = names.sum(calls.total_ns * is_open)
    chosen = is_open & (names.of_row == totals.argmax())
    # Where it is all that the program does, it is no fault.
    if not _HEAVY * case.step_ns <= kernels.per_step(chosen) or not (kernels.is_matrix | is_needed).any():
        return
    is_rated = not np.isnan(kernels.reachable_ns[chosen]).any()

    def describe(chosen: Mask) -> tuple[str, str]:
        text = (
            f"{shortened(calls.name[chosen][0])} takes {kernels.time_of(chosen)}, and is none of the matmuls and "
            "attention kernels that we know. "
        )
        text += (
            "The saving is for the speed of memory."
            if is_rated
            else "The saving is that of removing it, which is the most to expect."
        )
        return text, case.remedy(remedies.UNKNOWN_OPERATOR)

    for claim in faster(case, "heavy_operator", chosen, np.nan_to_num(kernels.reachable_ns), describe):
        claim.finding.doubts.append("The program may need this work.")
        yield claim
