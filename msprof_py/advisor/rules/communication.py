"""Rules on communication that compute does not hide."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from msprof_py.advisor import MINOR_SHARE, NEGLIGIBLE_SHARE, PROBLEM_SHARE, Case, Claim, Finding, rule
from msprof_py.advisor.host import times
from msprof_py.advisor.lateness import BACKWARD_KERNEL, IMBALANCES, main_imbalance
from msprof_py.advisor.ops import EXPOSED, Ops
from msprof_py.advisor.places import place_of_tasks
from msprof_py.advisor.remedies import communication as remedies
from msprof_py.arrays import NULL, Mask, encode, group_by, neighbours, pick
from msprof_py.units import duration, listed, percent, size
from msprof_py.vocabulary.findings import Severity
from msprof_py.vocabulary.model_parts import Pass
from msprof_py.vocabulary.op_types import bus_factor, whole_size_factor

_SMALL_BYTES, _MANY = 2**20, 10
_LARGE_MESSAGE_SPEED = 10
"""Bytes a nanosecond that any network between accelerators reaches with large messages."""
_SMALLEST_BUCKET = 2**16
_NOT_FOR_GRADIENTS = re.compile(r"tp|mp|embd|tensor|.*embedding|model_parallel", re.IGNORECASE)
_WORTH_NAMING = 0.1
_ROWS = 5


@rule()
def accumulation_syncs(case: Case) -> Iterator[Claim]:
    """All-reduces of gradients after which another forward pass comes before the optimizer does."""
    ops, tasks = Ops.of(case), case.replay.tasks
    rows, chosen = ops.rows, _gradient_ops(case, ops)[0] & (ops.rows.family == "all-reduce")
    kernels = tasks.take((tasks.category == "compute") & np.isin(tasks.model_pass, (Pass.FORWARD, Pass.OPTIMIZER)))
    _, following = neighbours([kernels.rank, kernels.step], kernels.request_ns, [rows.rank, rows.step], rows.request_ns)
    alike = group_by(rows.rank, rows.step, encode(rows.group_id), rows.bytes)
    is_early = chosen & (pick(kernels.model_pass, following) == Pass.FORWARD)
    is_early &= alike.max(chosen & ~is_early)[alike.of_row]
    if not is_early.any():
        return
    fix, count = ops.shortened(is_early, 1), ops.per_step(1, chosen) / max(ops.per_step(1, chosen & ~is_early), 1)
    if (saving_ns := case.gain(fix) or 0) >= NEGLIGIBLE_SHARE * case.step_ns:
        text = (
            f"Gradients are accumulated over {count:.0f} micro-batches, and each of them all-reduces. Only the last "
            f"needs to. The others' all-reduces take {duration(ops.per_step(rows.transfer_ns, is_early))} "
            f"{case.a_step}."
        )
        where = place_of_tasks(case, ops.as_tasks(is_early))
        finding = Finding(
            "accumulation_syncs", text, case.remedy(remedies.NO_SYNC), saving_ns, where=where, section="collectives"
        )
        yield Claim(finding, tasks=ops.as_tasks(is_early), fix=(fix,), part_of=EXPOSED)


@rule()
def gradient_buckets(case: Case) -> Iterator[Claim]:
    ops = Ops.of(case)
    chosen, backward_ns = _gradient_ops(case, ops)
    chosen = chosen & ~case.claimed_tasks[ops.rows.task]
    if not chosen.any() or not ops.rows.is_sure[chosen].all():
        return
    exposed_ns, transfer_ns = ops.exposed_ns(chosen), ops.per_step(ops.rows.transfer_ns, chosen)
    if exposed_ns < MINOR_SHARE * case.step_ns or ops.waiting_ns(chosen) > exposed_ns / 2:
        return
    room_ns = backward_ns - max(transfer_ns - exposed_ns, 0)
    if not (most_ns := case.gain(ops.shortened(chosen, 1))) or room_ns < MINOR_SHARE * case.step_ns:
        return
    count = ops.per_step(1, chosen)
    sent = f"The gradients are reduced in {times(count, 'collective')} {case.a_step}"
    if (ops.rows.bytes[chosen] != NULL).all():
        sent += f" ({size(ops.per_step(ops.rows.bytes, chosen))})"
    text = f"{sent}, and {duration(exposed_ns)} of that is not hidden behind the backward pass."
    is_late = count < 1.5 or exposed_ns > 0.9 * transfer_ns
    remedy = case.remedy(remedies.SEVERAL_BUCKETS if is_late else remedies.SMALLER_LAST_BUCKET)
    # The last bucket can never be hidden, since its gradients come last.
    if (share := min(0.9, room_ns / most_ns)) * most_ns < MINOR_SHARE * case.step_ns:
        return
    fix = ops.shortened(chosen, share)
    evidence = {"collectives": count, "transfer_ns": round(transfer_ns), "exposed_ns": round(exposed_ns)}
    finding = Finding("gradient_buckets", text, remedy, case.gain(fix), evidence=evidence, section="collectives")
    yield Claim(finding, tasks=ops.as_tasks(chosen), fix=(fix,), part_of=EXPOSED)


def _gradient_ops(case: Case, ops: Ops) -> tuple[Mask, float]:
    """The ops that reduce gradients, and for how long in a step there is a backward pass that could hide them.

    They are the large reductions of the groups that reduce nothing before the backward pass has begun.
    """
    replay, tasks, rows = case.replay, case.replay.tasks, ops.rows
    if not rows.length or not case.has_backward:
        return np.zeros(rows.length, bool), 0
    is_backward = replay.tasks_named(BACKWARD_KERNEL) | replay.launched_in(replay.spans_named("^autograd::engine"))
    is_backward &= tasks.category == "compute"
    chosen = np.isin(rows.family, ("all-reduce", "reduce-scatter")) & (ops.by_group("spans_stages") == 0)
    chosen &= (rows.bytes == NULL) | (rows.bytes >= _SMALLEST_BUCKET)
    chosen &= np.array([not _NOT_FOR_GRADIENTS.match(name or "") for name in ops.by_group("name")], bool)
    if not is_backward.any():  # the backward pass usually takes two thirds of the compute
        return chosen & (case.job.parallel_mode == "data_parallel"), 2 / 3 * replay.per_step(
            tasks.work_ns, tasks.category == "compute"
        )
    steps, groups = group_by(tasks.rank, tasks.step), group_by(encode(rows.group_id))
    first = steps.min(np.where(is_backward, tasks.start_ns, np.iinfo(np.int64).max))[steps.of_row]
    last = steps.max(np.where(is_backward, tasks.end_ns, 0))[steps.of_row]
    is_early = chosen & (rows.start_ns < first[rows.task]) & (last[rows.task] > 0)
    chosen &= ~groups.max(is_early)[groups.of_row]
    backward_ns = replay.per_step(
        tasks.work_ns, (tasks.category == "compute") & (tasks.start_ns >= first) & (tasks.end_ns <= last)
    )
    # Only the last micro-batch's backward pass can hide them. A micro-batch has two to four transfers.
    return chosen, backward_ns / max(ops.per_step(1, rows.is_pairwise) / 2, 1)


@rule()
def small_messages(case: Case) -> Iterator[Claim]:
    ops = Ops.of(case)
    rows = ops.rows
    latency_share = 1 - rows.bytes / _LARGE_MESSAGE_SPEED / np.maximum(rows.transfer_ns, 1)
    chosen = (rows.bytes > 0) & (rows.bytes < _SMALL_BYTES) & (latency_share > 0.5) & rows.is_sure & ~rows.is_pairwise
    if (count := ops.per_step(1, chosen)) < _MANY:
        return
    fix = ops.shortened(chosen, latency_share * (1 - 1 / _MANY))
    saving_ns = case.gain(fix)
    if not saving_ns or saving_ns < NEGLIGIBLE_SHARE * case.step_ns:
        return
    finding = Finding(
        "small_messages",
        f"{times(count, 'collective')} {case.a_step} carry only {size(rows.bytes[chosen].mean())} on average, and take "
        f"{duration(ops.per_step(rows.transfer_ns, chosen))} in all. At that size the time is latency, not bandwidth. "
        f"The saving is for a tenth as many.",
        "Send fewer, larger messages: flatten small tensors into one buffer, use larger buckets or a larger batch, or "
        "shard less finely.",
        saving_ns,
        where=place_of_tasks(case, ops.as_tasks(chosen)),
        evidence={"types": _by_type(ops, chosen)},
        section="collectives",
    )
    yield Claim(finding, tasks=ops.as_tasks(chosen), fix=(fix,), part_of=EXPOSED)


@rule(brief=True)
def exposed_communication(case: Case) -> Iterator[Finding]:
    step = case.job.step
    if not step or not step.exposed_communication_ns:
        return
    if not case.can_replay:
        yield from _at_a_glance(case, step.exposed_communication_ns - step.bubble_ns)
        return
    ops = Ops.of(case)
    rows = ops.rows
    # Waiting for another stage is the bubble, which has its own finding.
    is_bubble = rows.is_pairwise & (step.bubble_ns > 0)
    chosen = ~is_bubble | (rows.is_sure & (ops.per_step(rows.transfer_ns, is_bubble) > ops.waiting_ns(is_bubble)))
    if (exposed_ns := ops.exposed_ns(chosen)) < NEGLIGIBLE_SHARE * case.step_ns:
        return
    types, waiting_ns = _by_type(ops, chosen), ops.waiting_ns(chosen)
    is_sure = ops.per_step(rows.transfer_ns, chosen & ~rows.is_sure) <= ops.per_step(rows.transfer_ns, chosen) / 4
    saving_ns = case.gain_beyond(EXPOSED, ops.shortened(chosen, 1)) if is_sure else None
    parts = [f"{row['type']} {duration(row['exposed_ns'])}" for row in types if row["exposed_ns"] >= exposed_ns / 20]
    whole_ns = step.exposed_communication_ns
    text = f"Communication that no compute hides takes {duration(whole_ns)} {case.a_step} ({case.share(whole_ns)})"
    others = ["the pipeline's receives"] if (is_bubble & ~chosen).any() else []
    others += ["the ranks whose ops were not read"] if len(case.replay.rank_ids) < len(case.job.ranks) else []
    if others and abs(whole_ns - exposed_ns) > whole_ns / 20:
        text += f". Without {listed(others)}, it is {duration(exposed_ns)}"
    text += f": {listed(parts)}." if len(parts) > 1 else f", in {types[0]['type']} ops."
    text += " Some of these run at once." * (sum(row["exposed_ns"] for row in types) > 1.05 * exposed_ns)
    if waiting_ns >= exposed_ns / 10:
        how = "Of that" if is_sure else "To judge by the sizes of the messages"
        text += f" {how}, {percent(waiting_ns, exposed_ns)} is waiting for other ranks to arrive."
    remedy, cause = _remedy(case, ops, chosen), main_imbalance(case)
    is_waiting = waiting_ns >= max(exposed_ns / 2, _WORTH_NAMING * case.step_ns)
    if not is_sure:
        text += " The capture does not show when the other ranks arrived, so the gain of a faster network is unknown."
        advice = f" If the transfers prove long: {remedy[0].lower()}{remedy[1:]}" * (not is_waiting)
        remedy = _what_to_capture(case) + advice
    elif is_waiting and (saving_ns or 0) < MINOR_SHARE * case.step_ns:
        saving_ns, text = None, f"{text} A faster network would gain next to nothing."
        remedy = (
            f"Fix {IMBALANCES[cause.code]} first."
            if cause
            else f"Start each {types[0]['type']} asynchronously, and compute what does not depend on it meanwhile."
        )
    else:
        is_rest = any(finding.section == "collectives" and finding.saving_ns for finding in case.earlier.findings)
        after = ", once the other findings on communication are fixed" * is_rest
        text += f" The saving is the most to expect: that of hiding every transfer{after}." * (saving_ns is not None)
        if is_waiting and cause:
            remedy = f"Fix {IMBALANCES[cause.code]} first. {remedy}"
    if (
        exposed_ns >= PROBLEM_SHARE * case.step_ns
        if saving_ns is None
        else saving_ns >= NEGLIGIBLE_SHARE * case.step_ns
    ):
        severity: Severity = "problem" if exposed_ns >= _WORTH_NAMING * case.step_ns and not cause else "note"
        where = place_of_tasks(case, ops.as_tasks(chosen & (rows.family == types[0]["type"])))
        yield Finding(EXPOSED, text, remedy, saving_ns, severity, [], where, {"types": types}, "collectives")


def _what_to_capture(case: Case) -> str:
    level = " at profiler level 1" * (case.platform == "ascend")
    if len(case.job.ranks) <= 1 or case.job.missing_ranks:
        return f"Capture all ranks{level}, and run `batch` on them to see who is late."
    option = level or " with CPU activity on"
    return f"These ops could not be matched across the ranks. Capture{option}, which names their groups."


def _remedy(case: Case, ops: Ops, chosen: Mask) -> str:
    """For the kind of op whose transfers are exposed longest, of those that no other finding is about."""
    is_gradient, kinds = _gradient_ops(case, ops)[0], ops.rows.family.copy()
    kinds[is_gradient] = "gradients"
    kinds[(ops.by_group("spans_stages") > 0) & (ops.rows.family == "all-reduce")] = "across stages"
    if any(finding.code == "gradient_buckets" for finding in case.earlier.findings) and (chosen & ~is_gradient).any():
        chosen = chosen & ~is_gradient
    masks = {kind: chosen & (kinds == kind) for kind in sorted(set(kinds[chosen]))}
    heaviest = max(masks, key=lambda kind: ops.exposed_ns(masks[kind]) - ops.waiting_ns(masks[kind]))
    return case.remedy(remedies.BY_KIND.get(heaviest, remedies.ANY_KIND))


def _at_a_glance(case: Case, exposed_ns: int) -> Iterator[Finding]:
    if exposed_ns >= _WORTH_NAMING * case.step_ns:
        yield Finding(
            EXPOSED,
            f"Communication that no compute hides takes {duration(exposed_ns)} {case.a_step} "
            f"({case.share(exposed_ns)}), waiting for other ranks included.",
            "Run `advise` with the ranks' databases at hand, to see how much of it is transfer, and of which type.",
            evidence={"exposed_ns": exposed_ns},
            section="collectives",
        )


def _by_type(ops: Ops, chosen: Mask) -> list[dict[str, Any]]:
    """A row for each type of op, by exposed time. The bus bandwidth is that of nccl-tests."""
    rows = ops.rows
    found: list[dict[str, Any]] = []
    kinds = group_by(encode(rows.op_type), rows["size"])
    factors = [
        (whole_size_factor(row.op_type, row.size, is_hccl=ops.is_hccl) or np.nan)
        * (bus_factor(row.op_type, row.size) or np.nan)
        for row in rows.only("op_type", "size").take(kinds.first).rows()
    ]
    bus_bytes = rows.bytes * pick(np.array(factors, float), kinds.of_row)
    for family in set(rows.family[chosen]):
        own = chosen & (rows.family == family)
        timed = own & rows.is_sure & (bus_bytes > 0) & (rows.transfer_ns > 0)
        found.append(
            {"type": family, "calls": ops.per_step(1, own), "exposed_ns": round(ops.exposed_ns(own))}
            | {"waiting_ns": round(ops.waiting_ns(own)) if rows.is_sure[own].any() else None}
            | {"bus_gbps": float(bus_bytes[timed].sum() / rows.transfer_ns[timed].sum()) if timed.any() else None}
        )
    return sorted(found, key=lambda row: (-row["exposed_ns"], row["type"]))[:_ROWS]
