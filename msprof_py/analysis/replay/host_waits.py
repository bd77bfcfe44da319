"""Where the host waits for the device, and for which tasks.

Each rule gives rows of lane, span, begin_ns, end_ns (of the call) and task. A call that found its tasks finished has
rows too, since a change can make it wait.
"""

import numpy as np

from msprof_py.analysis.replay.columns import enclosing, named
from msprof_py.analysis.replay.recording import Recording
from msprof_py.analysis.replay.stream_waits import last_on_each_stream, last_to_end
from msprof_py.analysis.replay.threads import DRAINS_DEVICE, PROGRAM, SYNCHRONIZE, stretches
from msprof_py.arrays import NULL, Frame, Ints, group_by, match, neighbours, pick
from msprof_py.arrays.intervals import Intervals, covered, merge

_WAKE_UP_NS = 50_000
"""How far the end of a wait may lie from the end of its task: later, or, as the two clocks differ, even sooner."""
_POLLING_NS = 100_000
_SLOW_LAUNCH_NS = 20_000
_LONG_NS = 200_000
_DEEP_QUEUE = 250
WAITING_OPERATORS = r"^aten::(?:_local_scalar_dense|copy_|nonzero|equal)$|[sS]ynchronize"


def host_waits(recording: Recording, *, guesses: bool) -> Frame:
    """Adds ready_ns, from when on the host was no longer waiting, and is_guess, for waits that no call shows."""
    stated = [rule(recording) for rule in (_synchronizations, _blocking_copies, _full_queues)]
    count = sum(waits.length for waits in stated)
    guessed = [_unnamed_waits(recording), _of_an_unseen_thread(recording, stated[0])] if guesses else []
    waits = Frame.concatenate(stated + guessed)
    waits["is_guess"] = np.arange(waits.length) >= count
    task_end = pick(recording.tasks.end_ns, waits.task)
    latest_ns = waits.end_ns + np.where(waits.is_guess, _POLLING_NS, _WAKE_UP_NS)
    waits = waits.take((waits.task != NULL) & (waits.lane != NULL) & (task_end <= latest_ns))
    calls = group_by(waits.lane, waits.begin_ns)
    ready = calls.max(recording.tasks.end_ns[waits.task])[calls.of_row]
    # A synchronize call has no work of its own. If it lasts on, it is waiting for something that was not recorded.
    only_waits = named(pick(recording.spans.name, waits.span, None), SYNCHRONIZE) & (waits.end_ns - ready > _LONG_NS)
    ready = np.where(only_waits & (waits.end_ns - waits.begin_ns > _LONG_NS), waits.end_ns, ready)
    waits["ready_ns"] = np.maximum(np.minimum(ready, waits.end_ns), waits.begin_ns + 1)
    return waits


def _of_calls(spans: Frame, calls: Ints, task: Ints) -> Frame:
    return Frame(
        lane=spans.lane[calls], span=calls, begin_ns=spans.start_ns[calls], end_ns=spans.end_ns[calls], task=task
    )


def _synchronizations(recording: Recording) -> Frame:
    spans, tasks, syncs = recording.spans, recording.tasks, recording.syncs
    calls = np.flatnonzero(spans.blocks)
    names, begin, end = spans.name[calls], spans.start_ns[calls], spans.end_ns[calls]
    sync = match([syncs.span], [calls])
    told_stream, record = pick(syncs.awaited_stream_id, sync), pick(syncs.record, sync)
    # A call that names no stream is taken to mean the one that the program used last.
    by_request = np.argsort(tasks.request_ns, kind="stable")
    latest = pick(by_request, np.searchsorted(tasks.request_ns[by_request], begin) - 1)
    stream = np.where(told_stream == NULL, pick(tasks.stream_id, latest), told_stream)
    until = np.where(record == NULL, begin, pick(spans.start_ns, record))
    own = neighbours([tasks.stream_id], tasks.request_ns, [stream], until, "left")[0]
    own[named(names, "Event") & (told_stream == NULL)] = NULL

    ended = last_to_end(tasks, end)
    was_asked = (pick(tasks.request_ns, ended) <= begin) | (pick(tasks.span, ended) == NULL)
    ended[~was_asked | (pick(tasks.end_ns, ended) <= begin) | ((told_stream != NULL) & (own != NULL))] = NULL

    drains = named(names, DRAINS_DEVICE)
    every = last_on_each_stream(tasks, begin[drains])
    rows = np.concatenate([calls, calls, np.repeat(calls[drains], every.shape[1])])
    return _of_calls(spans, rows, np.concatenate([own, ended, every.ravel()]))


def _blocking_copies(recording: Recording) -> Frame:
    spans = recording.spans
    call = pick(enclosing(spans.around, spans.blocks), recording.tasks.span)
    return _of_calls(spans, call[call != NULL], np.flatnonzero(call != NULL))


def _full_queues(recording: Recording) -> Frame:
    """When the host is far ahead, the driver's queue fills, and a launch lasts until a task has left it."""
    spans, tasks = recording.spans, recording.tasks
    calls = np.unique(tasks.span[tasks.span != NULL])
    calls = calls[~spans.blocks[calls]]
    begin, end = spans.start_ns[calls], spans.end_ns[calls]
    # Tasks from before the sample are queued too, so count those that start between a launch and its own task.
    own = match([tasks.span], [calls])
    backlog = own - np.searchsorted(tasks.start_ns, np.maximum(begin, recording.begin_ns))
    is_behind = (backlog >= _DEEP_QUEUE) | (begin < recording.begin_ns)
    usual = np.quantile(end - begin, 0.1) if len(calls) else 0
    calls = calls[
        is_behind & (end - begin > 4 * usual + _SLOW_LAUNCH_NS) & (np.bincount(tasks.span + 1)[calls + 1] == 1)
    ]
    freed = last_to_end(tasks, spans.end_ns[calls])
    is_timely = pick(tasks.end_ns, freed) > np.maximum(spans.start_ns[calls], spans.end_ns[calls] - _LONG_NS)
    return _of_calls(spans, calls[is_timely], freed[is_timely])


def _unnamed_waits(recording: Recording) -> Frame:
    """A host that records nothing for long, and goes on just as the device runs out of work, was waiting for it."""
    spans, tasks = recording.spans, recording.tasks
    quiet = stretches(spans, PROGRAM, np.array([recording.end_ns]))
    named_waits = merge(Intervals(spans.start_ns[spans.blocks], spans.end_ns[spans.blocks]))
    is_long = quiet.end_ns - quiet.start_ns > _LONG_NS
    quiet = quiet.take(is_long & (covered(named_waits, quiet.start_ns, quiet.end_ns) == 0))
    length = quiet.end_ns - quiet.start_ns
    leeway = np.minimum(_WAKE_UP_NS, length // 10)
    awaited = last_on_each_stream(tasks, quiet.start_ns)
    lag = quiet.end_ns - pick(tasks.end_ns, awaited).max(axis=1, initial=NULL)
    has_waited = (lag >= 0) & (lag <= leeway)
    # A host that polls for the result of its last launch goes on about when that ends, however busy the other streams
    # are.
    last = pick(tasks.request_ns, awaited).argmax(axis=1) if awaited.size else np.zeros(len(awaited), np.int64)
    is_last = np.arange(awaited.shape[1]) == last[:, None]
    poll_lag = quiet.end_ns - np.where(is_last, pick(tasks.end_ns, awaited), NULL).max(axis=1, initial=NULL)
    has_polled = ~has_waited & (abs(poll_lag) <= np.minimum(_POLLING_NS, length // 10))
    has_polled &= np.where(is_last, pick(tasks.launch_ns, awaited), 0).max(axis=1, initial=0) <= quiet.start_ns
    awaited[has_polled[:, None] & ~is_last] = NULL
    has_waited |= has_polled

    if not spans.blocks.any():
        # The calls that wait were probably not recorded, so a looser fit will do: in an operator that is known to
        # wait, and outside all spans if most such silences show it.
        awaited[pick(tasks.end_ns, awaited) > (quiet.end_ns + leeway)[:, None]] = NULL
        fits = quiet.end_ns - pick(tasks.end_ns, awaited).max(axis=1, initial=NULL) <= length // 4
        is_silence = pick(spans.is_mark, quiet.span, True) & (lag < length // 2)
        is_rule = length[fits & is_silence].sum() > 0.75 * length[is_silence].sum()
        has_waited |= fits & (named(pick(spans.name, quiet.span, None), WAITING_OPERATORS) | (is_silence & is_rule))
    waits = quiet.take(np.repeat(np.flatnonzero(has_waited), awaited.shape[1]))
    return Frame(waits.only("lane", "span", "end_ns"), begin_ns=waits.start_ns, task=awaited[has_waited].ravel())


def _of_an_unseen_thread(recording: Recording, synchronizations: Frame) -> Frame:
    """In a dump with no framework, the thread that launches is a task queue's. The thread that feeds it shows only
    where it synchronizes, and then the queue has nothing to do."""
    quiet = stretches(recording.spans, PROGRAM, np.array([recording.end_ns]))
    quiet, calls = quiet.take(quiet.span == NULL), synchronizations.take(synchronizations.lane > PROGRAM)
    silence = np.searchsorted(quiet.start_ns, calls.end_ns) - 1
    begin = np.maximum(pick(quiet.start_ns, silence), calls.begin_ns)
    calls = Frame(calls, lane=np.full(calls.length, PROGRAM), begin_ns=begin)
    return calls.take((pick(quiet.end_ns, silence) >= calls.end_ns) & (calls.end_ns - begin > _LONG_NS))


def waits_for_earlier_work(recording: Recording) -> Frame:
    """Calls that block while the device still works on what was launched before the first step. They have no task."""
    spans = recording.spans
    calls = np.flatnonzero(spans.blocks & (spans.start_ns < recording.begin_ns) & (spans.lane != NULL))
    waits = _of_calls(spans, calls, np.full(len(calls), NULL))
    return Frame(waits, ready_ns=np.minimum(waits.end_ns, recording.begin_ns))
