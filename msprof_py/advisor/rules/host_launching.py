"""Rules on a host that launches work more slowly than the device does it."""

from collections.abc import Iterator

import numpy as np

from msprof_py.advisor import MINOR_SHARE, NEGLIGIBLE_SHARE, Case, Claim, Finding, rule
from msprof_py.advisor.host import LAUNCH_BOUND, HostCalls, stall, times
from msprof_py.advisor.instances import stretch_instance
from msprof_py.advisor.places import place_of
from msprof_py.advisor.remedies import host as remedies
from msprof_py.analysis.idle import idle_by_span
from msprof_py.analysis.replay import NoHost, ScaleSpans, ScaleTasks
from msprof_py.analysis.replay.columns import enclosing, outermost
from msprof_py.arrays import NULL, pick
from msprof_py.units import duration, percent, shortened

_ELEMENTWISE_OPTIMIZERS = r"(?i)^Optimizer\.step#\w*(?:Adam|SGD|Adagrad|Adadelta|RMSprop|Lion|Lamb)"
_UPDATES = r"^aten::(?:_foreach_)?(?:add|sub|mul|div|lerp|addcmul|addcdiv|sqrt|maximum|neg|reciprocal|pow|sign)_?$"
_NOT_AN_UPDATE = r"Backward|^nn\.Module|^aten::(?:\w*mm|matmul|linear|conv\w*)$"
_FUSED_PASSES = 3
"""A fused update moves about as much memory as this many of the elementwise operators that it replaces."""
_IDLE_WORTH_NAMING = 0.1
_SHORT_GAP_NS = 10_000


@rule()
def unfused_optimizer(case: Case) -> Iterator[Claim]:
    replay, spans = case.replay, case.replay.spans
    step = enclosing(spans.parent, replay.spans_named(_ELEMENTWISE_OPTIMIZERS))
    # With a closure, the optimizer's step holds the forward and backward passes too. The update comes after them.
    other_work = (step != NULL) & replay.spans_named(_NOT_AN_UPDATE)
    update_begins = np.zeros(spans.length, np.int64)
    np.maximum.at(update_begins, step[other_work], spans.end_ns[other_work])
    updates = outermost(spans.parent, replay.spans_named(_UPDATES) & (step != NULL))
    updates &= spans.start_ns >= pick(update_begins, step)
    kernels = replay.launched_in(updates) & (replay.tasks.category == "compute")
    passes = len(set(spans.name[enclosing(spans.parent, updates)[replay.tasks.span[kernels]]]))
    if passes < 2 or replay.per_step(kernels) < 10:
        return
    in_loop = not replay.spans_named("_foreach_")[updates].any()
    whole = np.isin(np.arange(spans.length), step[updates]) & (update_begins == 0)
    calls = HostCalls(case, whole | updates)
    name = shortened(spans.name[step[updates][0]].removeprefix("Optimizer.step#").removesuffix(".step"), 40)
    how = "tensor by tensor" if in_loop else f"in {passes} passes over its tensors"
    text = (
        f"{name} updates {how}: {times(replay.per_step(kernels), 'kernel')} {case.a_step}, which run for "
        f"{duration(replay.per_step(replay.tasks.work_ns, kernels))}. Launching them takes the host "
        f"{duration(calls.time_ns)}"
    )
    has_fused = name in (("AdamW", "SGD") if case.platform == "ascend" else ("Adam", "AdamW", "SGD"))
    remedy = case.remedy(remedies.FUSED_OPTIMIZER if has_fused else remedies.COMPILE_THE_OPTIMIZER)
    on_host = ScaleSpans(calls.mask, 1 / passes if in_loop else 0.5)
    yield from stall(
        case, "unfused_optimizer", calls, text, remedy, on_host, ScaleTasks(kernels, min(_FUSED_PASSES / passes, 1))
    )


@rule()
def data_parallel_in_one_process(case: Case) -> Iterator[Finding]:
    if (
        HostCalls.named(case, r"^DataParallel\.forward$")
        and len([device for rank in case.rank.housemates for device in rank.devices]) > 1
    ):
        yield Finding(
            "single_process_data_parallel",
            "nn.DataParallel drives several devices from one process, and copies the model to them in each step.",
            "Use DistributedDataParallel, with a process for each device.",
            section="host-spans",
        )


@rule()
def launch_bound(case: Case) -> Iterator[Claim]:
    """Only for time that is spread over many short launches. The rules on stalls have taken the rest."""
    replay, step = case.replay, case.job.step
    if case.on_host or case.is_one_shot or not replay.has_host or not step:
        return
    if (saving_ns := case.gain_beyond(LAUNCH_BOUND, NoHost()) or 0) <= NEGLIGIBLE_SHARE * case.step_ns:
        return
    left, spans, stretches = ~replay.inside(case.claimed_spans), replay.spans, replay.stretches
    is_kernel, is_left = replay.tasks.category == "compute", case.unclaimed_stretches
    idle_ns = replay.per_step(stretches.idle_ns, is_left)
    in_program = is_left & pick(np.isin(spans.layer, ("python", "model")), stretches.span, False)
    others = (finding.saving_ns or 0 for finding in case.earlier.findings if finding.section == "host-spans")
    after = ", once the other host findings are fixed" * (max(others, default=0) >= MINOR_SHARE * case.step_ns)
    mean_ns = replay.tasks.work_ns[is_kernel].mean() if is_kernel.any() else 0
    text = (
        f"The host launches {times(replay.in_typical_step(1, is_kernel, replay.tasks.step), 'kernel')} "
        f"{case.a_step}, of "
        f"{duration(mean_ns)} on average, and the device is idle for {percent(step.free_ns, step.period_ns)} of the "
        f"time. The saving is the most to expect: that of a host that takes no time{after}."
    )
    remedy = case.remedy(remedies.GRAPH if case.has_framework else remedies.FEWER_LAUNCHES)
    if replay.spans_named(r"GraphLaunch|^aclmdl(?:RI)?Execute").any():
        remedy = case.remedy(remedies.REST_INTO_THE_GRAPH)
    elif idle_ns > saving_ns / 4 and replay.per_step(stretches.idle_ns, in_program) > idle_ns / 2:
        remedy = f"Most of the waiting is for Python code between the operators: shorten that first. {remedy}"
    rows = [
        {"host was in": "code with no span" if name == "ProfilerStep" else name, "device_idle_ns": time_ns}
        for (name, _), time_ns in list(idle_by_span(replay, left).items())[:4]
    ]
    where = place_of(case, left, spans.idle_ns) if idle_ns and (spans.layer == "python").any() else None
    finding = Finding(LAUNCH_BOUND, text, remedy, saving_ns, where=where, evidence={"idle": rows}, section="host-spans")
    finding.instance = stretch_instance(case, is_left & (stretches.idle_ns > 0)) if idle_ns else None
    yield Claim(finding, fix=() if after else (NoHost(),))


@rule()
def tiny_kernels(case: Case) -> Iterator[Finding]:
    """The device takes a microsecond or more to get from one kernel to the next, even when both are queued."""
    tasks, replay = case.replay.tasks, case.replay
    chosen = (tasks.category == "compute") & (tasks.idle_before_ns > 0) & (tasks.idle_before_ns < _SHORT_GAP_NS)
    gaps_ns = replay.per_step(tasks.idle_before_ns, chosen)
    if gaps_ns < 2 * _IDLE_WORTH_NAMING * case.step_ns or not replay.has_host or case.on_host:
        return
    if (host_ns := case.gain(NoHost())) is not None and host_ns < gaps_ns / 2:
        yield Finding(
            "tiny_kernels",
            f"The device is idle for {duration(gaps_ns)} {case.a_step} ({case.share(gaps_ns)}) between kernels that "
            f"take only {duration(tasks.work_ns[chosen].mean())} on average. Each gap is about "
            f"{duration(np.median(tasks.idle_before_ns[chosen]))}, and a faster host would not close it.",
            "Give each kernel more work: fuse neighbouring kernels, or use a larger batch. Half as many kernels would "
            "have half of these gaps.",
            severity="problem",
            evidence={"kernels": replay.per_step(chosen), "idle_ns": round(gaps_ns)},
            section="operators",
        )


@rule()
def unexplained_idle(case: Case) -> Iterator[Finding]:
    """Idle time that a faster host would not win back, or of which the capture cannot tell."""
    replay, step = case.replay, case.job.step
    if not step or case.on_host or case.is_one_shot or case.has_lost_work:
        return
    # With no steps, the edges of the capture are start-up and tear-down.
    idle_ns = step.free_ns - max(step.memory_ns, 0 if step.marked else step.margin_ns)
    if replay.has_host:
        idle_ns = min(idle_ns, round(replay.unexplained_share * step.period_ns))
    if idle_ns < _IDLE_WORTH_NAMING * step.period_ns:
        return
    text = f"The device shows no work for {duration(idle_ns)} {case.a_step} ({case.share(idle_ns)})"
    spans, tasks, gap = replay.spans, replay.tasks, replay.tasks.idle_before_ns.argmax()
    middle_ns = tasks.start_ns[gap] - tasks.idle_before_ns[gap] // 2
    waiting = spans.blocks & (spans.rank == tasks.rank[gap]) & (spans.start_ns < middle_ns) & (spans.end_ns > middle_ns)
    if not replay.has_host:
        text += ". The capture does not tie tasks to the host's calls, so it cannot tell why."
        remedy = "Capture the host too (ProfilerActivity.CPU), and pass the profiler's whole output folder."
    elif waiting.any():
        text += (
            f", yet in the longest gap the host waits for it in {shortened(spans.name[waiting][0])}. So it was "
            "probably busy with work that the capture lacks."
        )
        remedy = "Check whether another process uses the device, and whether the profiler dropped records."
        if tasks.step[gap] == tasks.step.min():
            remedy = (
                "That may be work queued before the profiler started. Synchronize the device first, capture several "
                "steps, and leave out the first."
            )
    else:
        text += ". A faster host would not win that back, and the capture does not show what the device waited for."
        remedy = "Check whether another process uses the device, and capture again with all streams and all ranks."
    yield Finding("idle", text, remedy, severity="problem", evidence={"idle_ns": idle_ns}, section="timeline")
