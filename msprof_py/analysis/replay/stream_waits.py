"""Which tasks wait for tasks of other streams. Each rule gives the rows of the awaited and of the waiting tasks."""

from collections.abc import Iterator

import numpy as np

from msprof_py.analysis.replay.columns import named, outermost
from msprof_py.analysis.replay.recording import Recording
from msprof_py.arrays import NULL, Frame, Ints, Mask, group_by, match, neighbours, order_by, pick, run_starts
from msprof_py.vocabulary.selection import FOREVER

Pairs = tuple[Ints, Ints]
_MOST_STREAMS = 32
"""Waits that did not block are looked for among this many of the busiest streams."""
_PROMPT_NS = 20_000
_NOTICEABLE_NS = 3000
_LONG_NS = 200_000
_ROUNDING = 0.002


def predecessors(tasks: Frame) -> Ints:
    """The task before each on its stream."""
    order = order_by(tasks.stream_id)
    before = np.empty(tasks.length, np.int64)
    before[order] = np.where(run_starts(tasks.stream_id[order]), NULL, np.roll(order, 1))
    return before


def last_to_end(tasks: Frame, times: Ints) -> Ints:
    order = np.argsort(tasks.end_ns, kind="stable")
    return pick(order, np.searchsorted(tasks.end_ns[order], times, "right") - 1)


def _busiest_streams(tasks: Frame) -> Ints:
    streams, counts = np.unique(tasks.stream_id, return_counts=True)
    return streams[np.argsort(-counts, kind="stable")[:_MOST_STREAMS]]


def _around_on_each_stream(tasks: Frame, times: Ints) -> Pairs:
    streams = _busiest_streams(tasks)
    queries = [np.tile(streams, len(times))], np.repeat(times, len(streams))
    before, after = neighbours([tasks.stream_id], tasks.request_ns, *queries, "left")
    return before.reshape(len(times), len(streams)), after.reshape(len(times), len(streams))


def last_on_each_stream(tasks: Frame, times: Ints) -> Ints:
    """A row for each time and a column for each stream: the last task that was requested before then."""
    return _around_on_each_stream(tasks, times)[0]


def stream_waits(recording: Recording) -> Pairs:
    tasks, spans = recording.tasks, recording.spans
    tasks["before"] = predecessors(tasks)
    tasks["ready_ns"] = np.maximum(pick(tasks.end_ns, tasks.before, recording.begin_ns), tasks.launch_ns)
    calls = np.flatnonzero(outermost(spans.around, named(spans.name, r"^(?:cuda|cu|hip)StreamWaitEvent")))
    found = [_of_wait_tasks(tasks), _of_wait_calls(recording, calls)]
    if not len(calls) and not tasks.is_wait.any():
        found.extend(_in_launch_order(tasks))
    if not tasks.is_wait.any():
        found.append(_inputs_of_ops(tasks))
    awaited, waiting = map(np.concatenate, zip(*found, strict=True))
    ready = tasks.ready_ns.copy()
    np.maximum.at(ready, waiting, tasks.end_ns[awaited])
    late_awaited, late = _of_late_starts(tasks, ready)
    return np.append(awaited, late_awaited), np.append(waiting, late)


def _follows(tasks: Frame, earlier: Ints, later: Ints) -> Mask:
    """Whether the later task starts after the earlier has ended, but for what rounded time stamps can account for."""
    duration = tasks.end_ns - tasks.start_ns
    rounding = _ROUNDING * np.maximum(pick(duration, earlier), duration[later])
    overlap = pick(tasks.end_ns, earlier) - tasks.start_ns[later]
    follows: Mask = (earlier != NULL) & (earlier < later) & (overlap <= np.minimum(rounding, _LONG_NS))
    return follows


def _possible(tasks: Frame, awaited: Ints, waiting: Ints) -> Pairs:
    holds = _follows(tasks, awaited, waiting) & (pick(tasks.stream_id, awaited) != tasks.stream_id[waiting])
    return awaited[holds], waiting[holds]


def _of_wait_tasks(tasks: Frame) -> Pairs:
    """Ascend logs waits and records as tasks. A wait is for the last record to end before it, of those asked for."""
    waits, is_record = np.flatnonzero(tasks.is_wait), named(tasks.task_type, "(?i)record")
    best = np.full(len(waits), NULL)
    for stream in _busiest_streams(tasks.only("stream_id").take(is_record)):
        records = np.flatnonzero(is_record & (tasks.stream_id == stream))
        ended = np.searchsorted(np.maximum.accumulate(tasks.end_ns[records]), tasks.end_ns[waits], "right")
        asked = np.searchsorted(np.maximum.accumulate(tasks.request_ns[records]), tasks.request_ns[waits], "right")
        record = pick(records, np.minimum(ended, asked) - 1)
        is_later = pick(tasks.end_ns, record) > pick(tasks.end_ns, best)
        best = np.where(is_later & (tasks.stream_id[waits] != stream), record, best)
    return _possible(tasks, best, waits)


def _of_wait_calls(recording: Recording, calls: Ints) -> Pairs:
    """After cudaStreamWaitEvent, a stream's next task waits for what another stream was given before the record call.

    `cuda_sync` events may name the two streams and the record. What they do not name is chosen by `_likeliest`.
    """
    tasks, spans, syncs = recording.tasks, recording.spans, recording.syncs
    calls = calls[np.argsort(spans.start_ns[calls], kind="stable")]
    called, sync = spans.start_ns[calls], match([syncs.span], [calls])
    records = np.sort(spans.start_ns[named(spans.name, r"^(?:cuda|cu|hip)EventRecord")])
    recorded = pick(records, np.searchsorted(records, called) - 1)
    is_old = recorded < np.append(0, called[:-1])
    told = pick(syncs.record, sync)
    recorded = np.where(told != NULL, pick(spans.start_ns, told), np.where(recorded == NULL, called, recorded))
    before, after = last_on_each_stream(tasks, recorded), _around_on_each_stream(tasks, called)[1]
    for choices, stream in ((before, syncs.awaited_stream_id), (after, syncs.waiting_stream_id)):
        named_stream = pick(stream, sync)[:, None]
        choices[(named_stream != NULL) & (pick(tasks.stream_id, choices) != named_stream)] = NULL
    # The waiter is the next task to be launched, or another that is launched before the next wait call.
    request = pick(tasks.request_ns, after, FOREVER)
    latest = np.maximum(request.min(axis=1, initial=FOREVER), np.append(called[1:], FOREVER)[: len(calls)])
    after[request > latest[:, None]] = NULL
    chooser = _WaitChooser(tasks)
    options = zip(before.tolist(), after.tolist(), (is_old & (told == NULL)).tolist(), strict=True)
    pairs = [pair for choice in options if (pair := chooser.likeliest(*choice))]
    awaited, waiting = np.array(pairs, np.int64).reshape(-1, 2).T
    return awaited, waiting


class _WaitChooser:
    def __init__(self, tasks: Frame) -> None:
        names = ("start_ns", "end_ns", "ready_ns", "request_ns", "stream_id", "before")
        self._start, self._end, self._ready, self._request, self._stream, self._before = (
            tasks[name].tolist() for name in names
        )
        self._awaited: dict[tuple[int, int], int] = {}

    def likeliest(self, before: list[int], after: list[int], is_old_event: bool) -> tuple[int, int] | None:
        """A pair whose times show the wait; else the launches nearest to the call whose times allow it."""
        waiters = sorted((task for task in after if task != NULL), key=self._request.__getitem__)[:2]
        earlier = sorted((task for task in before if task != NULL), key=self._request.__getitem__, reverse=True)
        pairs = [
            (self._ended_before(awaited, waiter) if is_old_event else awaited, waiter)
            for waiter in waiters
            for awaited in earlier
        ]
        pairs = [pair for pair in pairs if self._is_possible_and_new(*pair)]
        if not pairs:
            return None
        awaited, waiter = max(pairs, key=self._blocked)
        self._awaited[self._stream[awaited], self._stream[waiter]] = awaited
        return awaited, waiter

    def _ended_before(self, task: int, waiter: int) -> int:
        for _ in range(_MOST_STREAMS):
            if task == NULL or self._end[task] <= self._start[waiter]:
                break
            task = self._before[task]
        return task

    def _is_possible_and_new(self, awaited: int, waiter: int) -> bool:
        streams = self._stream[awaited], self._stream[waiter]
        is_new = streams[0] != streams[1] and awaited > self._awaited.get(streams, NULL)
        return bool(is_new and self._end[awaited] <= self._start[waiter])

    def _blocked(self, pair: tuple[int, int]) -> bool:
        awaited, waiter = pair
        return bool(self._end[awaited] > max(self._ready[waiter], self._start[waiter] - _PROMPT_NS))


def _in_launch_order(tasks: Frame) -> Iterator[Pairs]:
    """With no waits recorded: a stream that never overtakes the work given to another is taken to wait for it."""
    order = order_by(tasks.stream_id)
    stream, request = tasks.stream_id[order], tasks.request_ns[order]
    streams = group_by(stream)
    for other in _busiest_streams(tasks):
        rows = np.flatnonzero(tasks.stream_id == other)
        awaited = pick(rows, np.searchsorted(np.maximum.accumulate(tasks.request_ns[rows]), request) - 1)
        is_new = run_starts(stream, awaited) & (awaited != NULL)
        overtakes = is_new & ~_follows(tasks, awaited, order)
        keeps_order = streams.sum(overtakes.astype(np.int64)) <= 0.02 * streams.sum(is_new.astype(np.int64))
        chosen = is_new & keeps_order[streams.of_row]
        yield _possible(tasks, awaited[chosen], order[chosen])


def _inputs_of_ops(tasks: Frame) -> Pairs:
    """Frameworks make a communication op wait for the last kernel that was launched before it."""
    ops, kernels = np.flatnonzero(tasks.op_id != NULL), np.flatnonzero(tasks.category == "compute")
    kernels = kernels[np.argsort(tasks.request_ns[kernels], kind="stable")]
    return _possible(tasks, pick(kernels, np.searchsorted(tasks.request_ns[kernels], tasks.request_ns[ops]) - 1), ops)


def _of_late_starts(tasks: Frame, ready: Ints) -> Pairs:
    """A task that started later than all else explains was waiting for the task that ended last before it."""
    late = np.flatnonzero(tasks.start_ns - ready > _NOTICEABLE_NS)
    start = tasks.start_ns[late]
    ended = last_to_end(tasks, start - (tasks.end_ns[late] == start))
    ended[(pick(tasks.request_ns, ended) > tasks.request_ns[late]) & (pick(tasks.span, ended) != NULL)] = NULL
    choices = np.column_stack([ended, last_on_each_stream(tasks, tasks.request_ns[late])])
    ends = np.where(_follows(tasks, choices, late[:, None]), pick(tasks.end_ns, choices), NULL)
    awaited, end, lateness = choices[np.arange(len(late)), ends.argmax(axis=1)], ends.max(axis=1), start - ready[late]
    explains = (end > ready[late]) & ((2 * (start - end) < lateness) | (lateness > _LONG_NS))
    return awaited[explains], late[explains]
