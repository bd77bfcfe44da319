"""Which host threads take turns, and when each task was asked for and launched.

Threads that take turns, as the main thread and autograd's do, form one lane: the program. A thread that runs beside it,
such as that of torch_npu's task queue, is a lane of its own, which works only when the program has given it something.
"""

import numpy as np

from msprof_py.analysis.replay.columns import enclosing, named, outermost
from msprof_py.analysis.replay.recording import Recording
from msprof_py.arrays import NULL, Frame, Ints, Mask, group_by, pick
from msprof_py.arrays.intervals import Intervals, covered, merge
from msprof_py.calculators.common.span_tree import nest

PROGRAM = 0
SYNCHRONIZE = (
    r"^(?:cu|hip|acl|ze|musa|mtia)\w*Synchronize|^ur(?:QueueFinish|EventWait)|^(?:Stream|Device|Event)Synchronize"
)
DRAINS_DEVICE = r"(?:Device|Ctx|Context|Thread)Synchronize|SynchronizeDevice|^(?:cuda|hip|cuMem|aclrt)Free(?:_v\d+)?$"
BLOCKING_COPY = r"^(?:cuda|hip|cu|aclrt)Memcpy(?!\w*Async)"
_MOST_INTERRUPTIONS = 0.02
"""A thread takes turns with the main one if that starts no more spans than this, for each of its own, while it runs."""


def arrange(recording: Recording) -> None:
    """Give the spans lane, parent, around (the parent within the lane) and blocks, and the tasks their host times."""
    spans, tasks = recording.spans, recording.tasks
    is_pageable = named(tasks.name, "Pageable") & (tasks.start_ns < pick(spans.end_ns, tasks.span))
    blocks = named(spans.name, f"{SYNCHRONIZE}|{DRAINS_DEVICE}|{BLOCKING_COPY}")
    blocks[tasks.span[is_pageable]] = True
    spans["is_mark"] = np.isin(spans.end_ns, recording.steps.host_end_ns) & (spans.layer == "model")
    spans["lane"] = _lanes(recording, blocks)
    key = np.where(spans.lane == NULL, NULL - group_by(spans.thread_id).of_row, spans.lane)
    spans["around"] = nest(key, spans.start_ns, spans.end_ns)[0] if spans.length else spans.lane
    spans["blocks"] = outermost(spans.around, blocks)
    spans["parent"] = np.where(spans.cause != NULL, spans.cause, spans.around)
    _time_launches(tasks, spans)
    _choose_tasks(recording)


def _lanes(recording: Recording, blocks: Mask) -> Ints:
    spans, launches = recording.spans, recording.tasks.span
    lane = np.full(spans.length, NULL)
    if not spans.length:
        return lane
    queues = np.unique(spans.thread_id[spans.is_queued])
    asking = spans.thread_id[np.concatenate([launches[launches != NULL], spans.cause[spans.cause != NULL]])]
    asking = asking[~np.isin(asking, queues)]
    is_mark = spans.is_mark
    if not len(asking) and not is_mark.any() and recording.tasks.length and not len(queues):
        return lane
    threads, counts = np.unique(
        next(ids for ids in (spans.thread_id[is_mark], asking, spans.thread_id) if len(ids)), return_counts=True
    )
    main = threads[counts.argmax()]
    lane[spans.thread_id == main] = PROGRAM
    main_starts = spans.start_ns[lane == PROGRAM]
    is_call = ~np.isin(spans.layer, ("python", "model"))
    others = np.concatenate([asking, queues, spans.thread_id[blocks if recording.tasks.length else is_call]])
    for thread in np.setdiff1d(others, main).tolist():
        own = spans.thread_id == thread
        if thread not in queues and _takes_turns(spans.only("start_ns", "end_ns").take(own & is_call), main_starts):
            lane[own] = PROGRAM
        else:  # a thread's Python frames last while it sleeps, too
            lane[own & is_call] = lane.max() + 1
    return lane


def _takes_turns(calls: Frame, main_starts: Ints) -> bool:
    """Only innermost calls count as running: an outer one may just be waiting for the other thread."""
    calls = calls.take(np.lexsort((-calls.end_ns, calls.start_ns)))
    is_innermost = np.append(calls.start_ns[1:] >= calls.end_ns[:-1], True)[: calls.length]
    running = merge(Intervals(calls.start_ns[is_innermost], calls.end_ns[is_innermost]))
    return bool(covered(running, main_starts, main_starts + 1).sum() <= _MOST_INTERRUPTIONS * calls.length)


def _time_launches(tasks: Frame, spans: Frame) -> None:
    """A task is launched by the end of its call. It was requested then, or when the call was put in a task queue."""
    tasks["span"] = np.where(pick(spans.lane, tasks.span) == NULL, NULL, tasks.span)
    call_start, call_end = pick(spans.start_ns, tasks.span), pick(spans.end_ns, tasks.span)
    is_awaited = pick(enclosing(spans.around, spans.blocks), tasks.span) != NULL
    tasks["launch_ns"] = np.where(is_awaited, call_start, np.clip(tasks.start_ns, call_start, call_end))
    cause = pick(spans.cause, pick(enclosing(spans.around, spans.is_queued), tasks.span))
    request = np.where(cause == NULL, call_start, pick(spans.start_ns, cause))
    tasks["request_ns"] = np.where(tasks.span == NULL, tasks.start_ns, request)


def _choose_tasks(recording: Recording) -> None:
    """Keep the tasks of the sampled steps, and give each its `period`, a row of the steps."""
    tasks, steps = recording.tasks, recording.steps
    period = np.searchsorted(steps.period_start_ns, np.minimum(tasks.start_ns, tasks.end_ns - 1), "right") - 1
    if recording.has_host_marks:
        by_request = np.searchsorted(steps.host_start_ns, tasks.request_ns, "right") - 1
        by_request[tasks.request_ns > steps.host_end_ns[-1]] = NULL
        period = np.where(tasks.span == NULL, period, by_request)
    tasks["period"] = period
    recording.tasks = tasks.take(period != NULL)


def stretches(spans: Frame, lane: int, cuts: Ints) -> Frame:
    """Cut a lane at `cuts` and at the edges of its spans. Each stretch has the innermost `span` that is open in it."""
    rows = np.flatnonzero(spans.lane == lane)
    rows = rows[np.lexsort((-rows, -spans.end_ns[rows], spans.start_ns[rows]))]
    edges = np.sort(np.concatenate([spans.start_ns[rows], spans.end_ns[rows], cuts]))
    edges = edges[np.append(True, np.diff(edges) > 0)]
    start = edges[:-1]
    owner = pick(rows, np.searchsorted(spans.start_ns[rows], start, "right") - 1)
    end_of = np.append(spans.end_ns, np.iinfo(np.int64).max)
    closed = np.flatnonzero(end_of[owner] <= start)
    while len(closed):
        owner[closed] = spans.around[owner[closed]]
        closed = closed[end_of[owner[closed]] <= start[closed]]
    return Frame(lane=np.full(len(start), lane), start_ns=start, end_ns=edges[1:], span=owner)
