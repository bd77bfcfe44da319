"""Rules on places where the host waits for the device, and so cannot queue the next work."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from msprof_py.advisor import Case, Claim, rule
from msprof_py.advisor.host import HostCalls, stall, times
from msprof_py.advisor.places import called_operators, place_of
from msprof_py.advisor.remedies import host as remedies
from msprof_py.advisor.stalls import TO_THE_HOST
from msprof_py.analysis.replay import Network, Prefetch, ScaleSpans, ScaleTasks, Unblock
from msprof_py.analysis.replay.columns import enclosing
from msprof_py.arrays import NULL, Ints, Mask, pick
from msprof_py.units import duration, listed, shortened

_SYNCHRONOUS_COPY = r"^aclrtMemcpy(?:2d)?$"
_COUNTS_ITS_RESULT = (
    r"^aten::(?:index|index_put_?|_index_put_impl_|nonzero|masked_select)$|^aclnn(?:Nonzero|MaskedSelect)"
)
_READS_A_VALUE = r"^aten::(?:item|_local_scalar_dense|is_nonzero|equal|allclose|to|_to_copy|copy_)$"
_BULK_NS = 50_000
"""A copy of a few values takes a microsecond or two."""
_ELSEWHERE = r"Free|Malloc|profiler\.py\(\d+\): (?:stop|__exit__|_transit_action)"
"""Frees are the allocator's, and the profiler's own synchronize is no fault of the program."""


def _copy_calls(case: Case) -> Ints:
    """For each span, the `aten::copy_` that it lies in, or else itself."""
    copy = enclosing(case.replay.spans.parent, case.replay.spans_named(r"^aten::copy_$"))
    return np.where(copy == NULL, np.arange(len(copy)), copy)


def _input_copies(case: Case) -> tuple[Mask, Mask]:
    """The calls that copy data to the device and wait for it, and the tasks that they launch."""
    replay, spans = case.replay, case.replay.spans
    owner = _copy_calls(case)

    def owners(of: Mask) -> Mask:
        return np.isin(np.arange(spans.length), pick(owner, replay.tasks.span[of]))

    blocks = np.isin(np.arange(spans.length), owner[spans.blocks])
    inward = replay.tasks_named("HtoD|H2D|Host ?To ?Device") & (replay.tasks.category == "memory")
    calls = (owners(inward) & blocks) | owners(inward & replay.tasks_named("Pageable"))
    # On Ascend a blocking copy is a host call with no task, whose direction is not recorded.
    calls[owner[replay.spans_named(_SYNCHRONOUS_COPY) & (owner != np.arange(spans.length))]] = True
    return calls, inward & replay.launched_in(calls)


@rule()
def blocking_copies(case: Case) -> Iterator[Claim]:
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
    remedy = case.remedy(remedies.PREFETCH if copying_ns > calls.time_ns / 4 else remedies.SMALL_COPIES)
    mask, tasks = calls.mask, tasks & replay.launched_in(calls.mask)
    yield from stall(
        case, "blocking_copies", calls, text, remedy, Prefetch(tasks), Unblock(mask), ScaleSpans(own_time, 0)
    )


@rule()
def copies_to_the_host(case: Case) -> Iterator[Claim]:
    """Only where the copying itself takes the time. Reading one value is a matter for `host_sync`."""
    replay, spans, tasks = case.replay, case.replay.spans, case.replay.tasks
    is_outward = replay.tasks_named(TO_THE_HOST) & (tasks.category == "memory")
    is_bulk = is_outward & (tasks.work_ns > _BULK_NS) & (tasks.span != NULL)
    owner = _copy_calls(case)
    chosen = np.isin(np.arange(spans.length), np.intersect1d(owner[tasks.span[is_bulk]], owner[spans.blocks]))
    if not (calls := HostCalls(case, chosen)):
        return
    copies = is_bulk & replay.launched_in(calls.mask)
    copying_ns = calls.spread * replay.per_step(tasks.work_ns, copies)
    text = (
        f"The program fetches data from the device in {times(calls.count, 'blocking transfer')} {case.a_step}. The "
        f"copying takes {duration(copying_ns)}, and host and device both wait for it"
    )
    calls.idle_ns = 0
    for claim in stall(case, "blocking_copies", calls, text, case.remedy(remedies.FETCH_LESS), ScaleTasks(copies, 0)):
        yield replace(claim, spans=None)  # the wait for the work that was queued before is still `host_sync`


@rule()
def host_sync(case: Case) -> Iterator[Claim]:
    replay = case.replay
    elsewhere = replay.inside(_input_copies(case)[0] | replay.spans_named(_ELSEWHERE))
    # A synchronize that lies in no operator, after the last launch, is the profiler stopping.
    last_launch = replay.spans.start_ns[replay.tasks.span[replay.tasks.span != NULL]].max(initial=0)
    elsewhere |= (replay.spans.parent == NULL) & (replay.spans.start_ns > last_launch)
    if not (calls := HostCalls(case, replay.spans.blocks & ~elsewhere)):
        return
    # Reading one value is a copy and a synchronize, which are one wait to the user.
    operator = enclosing(replay.spans.parent, replay.spans.layer == "framework")
    stops = np.isin(
        np.arange(len(operator)), np.where(operator == NULL, np.arange(len(operator)), operator)[calls.mask]
    )
    waits = calls.spread * replay.in_typical_step(1, stops, replay.spans.step)
    more, remedy = _why_it_stops(case, calls.mask, waits)
    text = (
        f"The host stops {times(waits, 'time')} {case.a_step} until the device has finished{more}, for "
        f"{duration(calls.time_ns)} in all. The device then has nothing queued, and waits while the host catches up"
    )
    calls.count, calls.idle_ns = waits, 0  # the device is idle after such a call, not during it
    for claim in stall(case, "host_sync", calls, text, remedy, Unblock(calls.mask), hides_others=True):
        # Each stop empties the queue, however long it has waited for that.
        claim.finding.where = place_of(case, calls.mask, np.ones(replay.spans.length))
        yield claim


def _why_it_stops(case: Case, calls: Mask, waits: float) -> tuple[str, str]:
    """Words for the operator that waits by itself, if there is one, and the remedy."""
    replay, spans = case.replay, case.replay.spans
    by_masks = replay.inside(replay.spans_named(_COUNTS_ITS_RESULT))[calls].mean()
    called = called_operators(replay)[calls]
    is_reading = pick(replay.spans_named(_READS_A_VALUE), called, False)
    others, more = spans.name[called[(called != NULL) & ~is_reading]], ""
    choice = remedies.READ_METRICS_LATER if case.has_backward else remedies.OVERLAP_SCHEDULING
    if waits > max(replay.per_step(replay.tasks.category == "compute") / 2, 20) and is_reading.mean() < 0.5:
        choice = remedies.BLOCKING_LAUNCHES
    elif by_masks < 0.25 and len(others) > len(called) / 2:
        more = f", mostly inside {listed([shortened(name, 50) for name, _ in Counter(others).most_common()])}"
        choice = remedies.WAITING_OPERATOR
    elif waits > 2:
        choice = remedies.KEEP_VALUES_ON_THE_DEVICE
    chosen = [*([remedies.NO_BOOLEAN_MASKS] if by_masks >= 0.25 else []), *([choice] if by_masks < 0.75 else [])]
    return more, " ".join(map(case.remedy, chosen))


@rule()
def synchronized_batch_norm(case: Case) -> Iterator[Claim]:
    replay = case.replay
    if calls := HostCalls.named(case, r"^SyncBatchNorm(?:Backward)?$"):
        text = f"SyncBatchNorm exchanges statistics between the ranks {times(calls.count, 'time')} {case.a_step}"
        remedy = "Use plain BatchNorm if each rank's batch is large enough, or GroupNorm. That changes the numerics."
        fix = Unblock(calls.mask), Network(0, replay.launched_in(calls.mask))
        calls.idle_ns = 0
        yield from stall(case, "sync_batch_norm", calls, text, remedy, *fix)
