"""Rules on places where the host waits for the device, and so cannot queue the next work."""

from collections.abc import Iterator

import numpy as np

from msprof_py.advisor import Case, Finding, rule
from msprof_py.advisor.host import HostCalls, stall, times
from msprof_py.analysis.replay import Network, Prefetch, ScaleSpans, Unblock
from msprof_py.analysis.replay.columns import enclosing
from msprof_py.arrays import NULL, Mask, pick
from msprof_py.units import duration

_SYNCHRONOUS_COPY = r"^aclrtMemcpy(?:2d)?$"
_ELSEWHERE = r"Free|Malloc|profiler\.py\(\d+\): (?:stop|__exit__|_transit_action)"
"""Frees are the allocator's, and the profiler's own synchronize is no fault of the program."""


def _input_copies(case: Case) -> tuple[Mask, Mask]:
    """The calls that copy data to the device and wait for it, and the tasks that they launch."""
    replay, spans = case.replay, case.replay.spans
    copy = enclosing(spans.parent, replay.spans_named(r"^aten::copy_$"))
    owner = np.where(copy == NULL, np.arange(spans.length), copy)

    def owners(of: Mask) -> Mask:
        return np.isin(np.arange(spans.length), pick(owner, replay.tasks.span[of]))

    blocks = np.isin(np.arange(spans.length), owner[spans.blocks])
    inward = replay.tasks_named("HtoD|H2D|Host ?To ?Device") & (replay.tasks.category == "memory")
    calls = (owners(inward) & blocks) | owners(inward & replay.tasks_named("Pageable"))
    # On Ascend a blocking copy is a host call with no task, whose direction is not recorded.
    calls[copy[replay.spans_named(_SYNCHRONOUS_COPY) & (copy != NULL)]] = True
    return calls, inward & replay.launched_in(calls)


@rule()
def blocking_copies(case: Case) -> Iterator[Finding]:
    replay = case.replay
    mask, tasks = _input_copies(case)
    if not (calls := HostCalls(case, mask)):
        return
    own_time = replay.spans_named(_SYNCHRONOUS_COPY) & replay.inside(mask)
    is_pageable = tasks & replay.tasks_named("Pageable")
    copying_ns = calls.spread * replay.per_step(replay.tasks.work_ns, tasks) + HostCalls(case, own_time).time_ns
    kind = (
        "from pageable memory" if is_pageable.any() else "to the device" if tasks.any() else "between host and device"
    )
    text = (
        f"The host waits {duration(calls.time_ns)} {case.a_step} in {times(calls.count, 'blocking transfer')} {kind}. "
        f"The copying itself takes {duration(copying_ns)}"
    )
    if copying_ns > calls.time_ns / 4:
        remedy = (
            "Pin the source (pin_memory=True), copy with non_blocking=True, and fetch the next input on a second "
            "stream while this step runs."
        )
    else:
        remedy = (
            "The transfers are small, but each first waits for all queued work. Create such tensors on the device "
            "once, or pin them and copy with non_blocking=True."
        )
    yield from stall(
        case, "blocking_copies", calls, text, remedy, Prefetch(tasks), Unblock(mask), ScaleSpans(own_time, 0)
    )


@rule()
def host_sync(case: Case) -> Iterator[Finding]:
    replay = case.replay
    elsewhere = replay.inside(_input_copies(case)[0] | replay.spans_named(_ELSEWHERE))
    # A synchronize that lies in no operator, after the last launch, is the profiler stopping.
    last_launch = replay.spans.start_ns[replay.tasks.span[replay.tasks.span != NULL]].max(initial=0)
    elsewhere |= (replay.spans.parent == NULL) & (replay.spans.start_ns > last_launch)
    if not (calls := HostCalls(case, replay.spans.blocks & ~elsewhere)):
        return
    # Reading one value is a copy and a synchronize, which are one wait to the user.
    operator = enclosing(replay.spans.parent, replay.spans.layer == "framework")[calls.mask]
    waits = replay.per_step(np.ones(len(np.unique(operator[operator != NULL])) + np.count_nonzero(operator == NULL)))
    waits *= calls.spread
    launches = replay.per_step(replay.tasks.category == "compute")
    text = (
        f"The host stops {times(waits, 'time')} {case.a_step} until the device has finished, for "
        f"{duration(calls.time_ns)} in all. The device then has nothing queued, and waits while the host catches up"
    )
    if waits > max(launches / 2, 20):
        variable = {"ascend": "ASCEND_LAUNCH_BLOCKING", "rocm": "HIP_LAUNCH_BLOCKING"}.get(case.platform)
        remedy = f"Most launches are followed by a wait. Unset {variable or 'CUDA_LAUNCH_BLOCKING'} if it is set."
    elif waits > 2:
        remedy = (
            "Keep values on the device. Take .item(), .cpu(), printing and `if tensor:` out of the loop, and read what "
            "you need once, at the end of the step."
        )
    elif case.has_backward:
        remedy = "Read the loss and other metrics only every so many steps, or one step late."
    else:
        remedy = (
            "If the next step needs the value, as with a sampled token, prepare that step while this one runs "
            "(asynchronous or overlapped scheduling). If not, read it later."
        )
    calls.count, calls.idle_ns = waits, 0  # the device is idle after such a call, not during it
    yield from stall(case, "host_sync", calls, text, remedy, Unblock(calls.mask), hides_others=True)


@rule()
def synchronized_batch_norm(case: Case) -> Iterator[Finding]:
    replay = case.replay
    if calls := HostCalls.named(case, r"^SyncBatchNorm(?:Backward)?$"):
        text = f"SyncBatchNorm exchanges statistics between the ranks {times(calls.count, 'time')} {case.a_step}"
        remedy = "Use plain BatchNorm if each rank's batch is large enough, or GroupNorm. That changes the numerics."
        fix = Unblock(calls.mask), Network(0, replay.launched_in(calls.mask))
        calls.idle_ns = 0
        yield from stall(case, "sync_batch_norm", calls, text, remedy, *fix)
