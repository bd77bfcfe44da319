"""Rules on host work that the device has to wait for, each under its own name."""

from collections.abc import Iterator

import numpy as np

from msprof_py.advisor import Case, Claim, Finding, rule
from msprof_py.advisor.causes import AUTOTUNING, CAUSES
from msprof_py.advisor.host import LAUNCH_BOUND, HostCalls, stall, times
from msprof_py.advisor.instances import stretch_instance
from msprof_py.advisor.places import place_of
from msprof_py.advisor.remedies import host as remedies
from msprof_py.advisor.stalls import Stall, computes_on_the_cpu, find_stalls, names_for, place_name, sporadic_in_words
from msprof_py.analysis.replay import Change, ScaleSpans, ScaleTasks
from msprof_py.analysis.replay.columns import enclosing, named
from msprof_py.arrays import NULL, Mask, encode, group_by, pick
from msprof_py.units import duration, listed, shortened

_WORTH_A_NAME = 0.05
"""Of the step. Every program has smaller gaps, which are left to `launch_bound`."""
_MANY_KERNELS, _FEW_NAMES = 48, 6
_TIMED_RUNS, _TIMINGS = 20, 3
_CONTAINERS = r"_foreach|_fused_|Compiled|CheckpointFunction|^autograd::engine|Graph"
"""Operators that launch many kernels by design."""
_COPIES = r"^aten::(?:to|_to_copy|copy_|item|_local_scalar_dense)$|Memcpy"
"""The rules on waits know these."""
_SLOW_PATHS = r"slow_|thnn_|_slow|fallback"


@rule()
def known_stalls(case: Case) -> Iterator[Claim]:
    replay, taken = case.replay, np.zeros(case.replay.spans.length, bool)
    for cause in CAUSES:
        if calls := HostCalls(case, replay.spans_named(cause.pattern) & ~taken):
            inside = replay.inside(calls.mask)
            taken |= inside
            needless = replay.launched_in(calls.mask)
            needless &= cause.launches_nothing_needed or (replay.tasks.category == "memory") & (
                cause.code == "checkpoint"
            )
            text = cause.text.format(time=f"{duration(calls.time_ns)} {case.a_step}", calls=calls.in_words())
            remedy = cause.remedy_for(case, set(replay.spans.name[inside]))
            yield from stall(case, cause.code, calls, text, remedy, ScaleSpans(calls.mask, 0), ScaleTasks(needless, 0))


@rule()
def compile_and_execute(case: Case) -> Iterator[Claim]:
    """These calls also launch the operator, so a fix leaves the cost of an ordinary launch."""
    if not (calls := HostCalls.named(case, r"^aclopCompileAndExecute")):
        return
    spans = case.replay.spans
    lengths, is_direct = spans.end_ns - spans.start_ns, case.replay.spans_named("^aclnn") & (spans.kind == "acl")
    # Without a prebuilt operator to compare with, the quickest of these calls shows what a launch alone costs.
    launch_ns = np.mean(lengths[is_direct]) if is_direct.any() else lengths[calls.mask].min()
    text = (
        f"{calls.count:,.0f} operators {case.a_step} go through the operator compiler (aclopCompileAndExecute), which "
        f"takes the host {duration(calls.time_ns)}"
    )
    fix = ScaleSpans(calls.mask, min(float(launch_ns / max(lengths[calls.mask].mean(), 1)), 1))
    yield from stall(case, "operator_compiling", calls, text, case.remedy(remedies.PREBUILT_OPERATORS), fix)


@rule()
def looping_operators(case: Case) -> Iterator[Claim]:
    """One call of an operator that launches the same few kernels again and again: a slow path, or a tuner."""
    replay, spans, tasks = case.replay, case.replay.spans, case.replay.tasks
    is_operator = (spans.layer == "framework") & ~named(spans.name, r"^acl|^Hccl")
    operator = pick(enclosing(spans.parent, is_operator), np.where(tasks.category == "compute", tasks.span, NULL))
    launches = np.bincount(operator[group_by(tasks.span).first] + 1, minlength=spans.length + 1)[1:]
    kinds = np.bincount(operator[group_by(operator, encode(tasks.name)).first] + 1, minlength=spans.length + 1)[1:]
    loops = (kinds <= _FEW_NAMES) & ~replay.spans_named(_CONTAINERS)
    loops &= replay.total(case.claimed_spans.astype(np.int64)) == 0
    timings = replay.total(spans.blocks.astype(np.int64))
    is_tuning = loops & (launches >= _TIMED_RUNS) & (timings >= _TIMINGS) & (launches >= 4 * timings)
    if calls := HostCalls(case, is_tuning):
        text = (
            f"{calls.in_words().capitalize()} {case.a_step} run the same kernels again and again, and wait for them, "
            f"as autotuning does. That takes {duration(calls.time_ns)}"
        )
        factor = np.where(replay.launched_in(calls.mask), 1 / launches[calls.mask].mean(), 1)
        fix = ScaleSpans(calls.mask, 0), ScaleTasks(factor < 1, factor)
        yield from stall(case, AUTOTUNING.code, calls, text, AUTOTUNING.remedy_for(case, ()), *fix)
    if calls := HostCalls(case, loops & (launches >= _MANY_KERNELS) & ~is_tuning):
        count, launched = launches[calls.mask].mean(), replay.launched_in(calls.mask)
        text = (
            f"One call of {listed([shortened(name, 50) for name in calls.names])} launches {count:,.0f} kernels, of "
            f"{duration(tasks.work_ns[launched].mean())} on average. The host spends {duration(calls.time_ns)} "
            f"{case.a_step} in {times(calls.count, 'such call')}"
        )
        is_known = replay.spans_named(_SLOW_PATHS)[calls.mask].any()
        remedy = case.remedy(remedies.FAST_PATH if is_known else remedies.BATCH_THE_CALL)
        yield from stall(
            case, "slow_operator", calls, text, remedy, ScaleSpans(calls.mask, 1 / count), least_share=_WORTH_A_NAME
        )


@rule()
def other_stalls(case: Case) -> Iterator[Claim]:
    """Whatever keeps the host from launching, and that no rule before this one knows."""
    yield from _stalls(case, of_short_calls=False)


@rule()
def python_loops(case: Case) -> Iterator[Claim]:
    """Many short calls are more likely work that is needed, so they get only what the waits for the device leave."""
    yield from _stalls(case, of_short_calls=True)


def _stalls(case: Case, *, of_short_calls: bool) -> Iterator[Claim]:
    replay = case.replay
    if not replay.has_host or case.on_host or case.is_one_shot or case.has_lost_work:
        return
    for found in find_stalls(case):
        time_ns = replay.in_typical_step(replay.stretches.busy_ns, found.stretches, replay.stretches.step)
        is_small = time_ns * len(replay.rank_ids) < _WORTH_A_NAME * case.step_ns
        if is_small or found.is_many_short_calls(replay) != of_short_calls:
            continue
        if replay.spans_named(_COPIES)[found.spans].all() and found.kind != "unrecorded":
            continue
        if found.kind == "span":
            yield from _of_a_span(case, found)
        elif found.kind == "cpu operators":
            yield from _of_cpu_operators(case, found)
        elif (saving_ns := case.gain(*(fix := found.removed(replay))) or 0) >= _WORTH_A_NAME * case.step_ns:
            yield _of_host_time(case, found, fix, saving_ns)


def _of_a_span(case: Case, found: Stall) -> Iterator[Claim]:
    replay, calls = case.replay, HostCalls(case, found.spans)
    name, inner = names_for(replay, calls.mask)
    busy_ns = calls.spread * replay.in_typical_step(replay.stretches.busy_ns, found.stretches, replay.stretches.step)
    blocked_ns = calls.time_ns - busy_ns
    time = f"{duration(busy_ns)} {case.a_step}, in {times(calls.count, 'call')}"
    code, remedy = "host_stall", remedies.OUT_OF_THE_STEP
    text = f"The host works in {shortened(name)} for {time}" + (f", most of it in {shortened(inner)}" if inner else "")
    if _runs_on_the_cpu(case, calls.mask):
        code, remedy = "cpu_fallback", remedies.STAY_ON_THE_DEVICE
        text = f"{shortened(name)} runs on the CPU, and not on the device. With its copies, that takes {time}"
    if blocked_ns > busy_ns / 10:
        text += f". It also waits {duration(blocked_ns)} for the device"
        calls.idle_ns = 0
    for claim in stall(
        case,
        code,
        calls,
        text,
        case.remedy(remedy),
        *found.removed(replay),
        hides_others=found.is_many_short_calls(replay),
        least_share=_WORTH_A_NAME,
    ):
        claim.finding.evidence["span"] = shortened(name, 200)
        if case.job.step and case.job.step.steps == 1 and calls.count < 2 and code == "host_stall":
            claim.finding.doubts.append(
                "The capture has one step, so this may be set-up. Capture several after the warm-up."
            )
        yield claim


def _runs_on_the_cpu(case: Case, calls: Mask) -> bool:
    """An operator that launches no kernel, and that fetches its inputs from the device."""
    waits = case.replay.total(case.replay.spans.blocks.astype(np.int64))
    return bool((computes_on_the_cpu(case.replay) & (waits > 0))[calls].all())


def _of_cpu_operators(case: Case, found: Stall) -> Iterator[Claim]:
    replay, calls = case.replay, HostCalls(case, found.spans)
    operators = HostCalls(case, found.spans & computes_on_the_cpu(replay))
    text = f"The program computes on the CPU for {duration(operators.time_ns)} {case.a_step}, in {operators.in_words()}"
    if copying_ns := calls.spread * replay.per_step(replay.tasks.work_ns, replay.launched_in(calls.mask)):
        text += f". Copying between host and device for that takes another {duration(copying_ns)}"
        calls.idle_ns = 0
    remedy = case.remedy(remedies.COMPUTE_ON_THE_DEVICE)
    yield from stall(case, "host_stall", calls, text, remedy, *found.removed(replay), least_share=_WORTH_A_NAME)


def _of_host_time(case: Case, found: Stall, fix: tuple[Change, ...], saving_ns: int) -> Claim:
    replay, stretches = case.replay, case.replay.stretches
    own = stretches.take(found.stretches)
    ranks = np.unique(own.rank).tolist()
    spread = len(replay.rank_ids) / len(ranks)
    time = (
        f"{duration(spread * replay.in_typical_step(stretches.busy_ns, found.stretches, stretches.step))} {case.a_step}"
    )
    code, remedy = "host_pause", remedies.SEE_THE_PAUSE
    if found.kind == "sporadic":
        text, remedy = f"{sporadic_in_words(case, found)} That is {time}.", remedies.BIND_CORES
    elif found.kind == "own code":
        name = shortened(place_name(replay.spans.name[found.spans][0]))
        text = (
            f"The host spends {time} in {name} itself, between the calls that it makes, and launches nothing meanwhile."
        )
        code, remedy = "host_stall", remedies.OUT_OF_THE_STEP
    else:
        long = own.busy_ns[own.busy_ns >= own.busy_ns.max() / 20]
        text = (
            f"For {time} the host records nothing and launches nothing, in gaps of about {duration(long.mean())}. That "
            "may be Python code, garbage collection or a file being written; the capture cannot tell which."
        )
    finding = Finding(
        code,
        text,
        case.remedy(remedy),
        saving_ns,
        ranks=ranks if len(ranks) < len(replay.rank_ids) and found.kind != "unrecorded" else [],
        where=place_of(case, found.spans) if found.kind != "unrecorded" else None,
        section="host-spans",
        instance=stretch_instance(case, found.stretches),
    )
    if found.kind == "unrecorded" and len(case.job.ranks) > 1:
        finding.doubts.append("The host may also be waiting for another rank there.")
    return Claim(finding, stretches=found.stretches, fix=fix, part_of=LAUNCH_BOUND)
