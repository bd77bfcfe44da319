"""One rank's recording as moments, and the edges that say how long after one moment another can happen."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from msprof_py.analysis.replay.columns import named
from msprof_py.analysis.replay.host_waits import WAITING_OPERATORS, host_waits, waits_for_earlier_work
from msprof_py.analysis.replay.recording import Recording
from msprof_py.analysis.replay.stream_waits import stream_waits
from msprof_py.analysis.replay.threads import PROGRAM, SYNCHRONIZE, arrange, stretches
from msprof_py.arrays import NULL, Frame, Ints, group_by, order_by, pick, run_starts
from msprof_py.arrays.intervals import Intervals, covered, merge, shared, subtract


class Edge(IntEnum):
    WORK = 0
    """From the start of a task to its end."""
    HOST = 1
    """From one moment of a lane to its next."""
    HAND_OVER = 2
    """From one lane to another."""
    LAUNCH = 3
    STREAM = 4
    """From the end of a task to the start of the next on its stream."""
    EVENT = 5
    """The same across streams."""
    SYNC = 6
    """From the end of a task to the host that waits for it."""
    JOIN = 7
    """Into the end of a step, or into the moment when all ranks have reached a collective."""


LATENCIES = {
    Edge.HAND_OVER: (0, 500_000),
    Edge.LAUNCH: (5000, 500_000),
    Edge.STREAM: (1000, 20_000),
    Edge.EVENT: (2000, 50_000),
}
"""For the edges that take time themselves: how long where the capture has no example, and the most that is credible."""
_QUEUE_DRAIN_NS = 200_000


@dataclass
class Model:
    """Of one rank, or of several end to end. Columns that are named after a frame hold rows of it."""

    moments: Frame
    """time_ns as recorded; gap_ns, the delay that no edge explains; stretch, the next one on the host."""
    edges: Frame
    """source, target, kind, latency_ns; the task that it leads into, with work_ns of it; the span that waits; and
    is_guess, for a wait that only a coincidence of times suggests."""
    stretches: Frame
    """Pieces of host time, each within one span. Their busy_ns is 0 while the host waits, and their idle_ns is
    the device's idle time that is charged to them."""
    tasks: Frame
    spans: Frame
    steps: Frame
    """With the moments begun and done, and host_begun and host_done."""


def model_rank(recording: Recording, *, guesses: bool) -> Model:
    """Without `guesses`, a host that records nothing is at work, whenever it goes on."""
    arrange(recording)
    return _Builder(recording, guesses).build()


class _Builder:
    def __init__(self, recording: Recording, guesses: bool) -> None:
        self._recording = recording
        self._tasks, self._spans, self._steps = recording.tasks, recording.spans, recording.steps
        self._moments: list[Frame] = []
        self._edges: list[Frame] = []
        self._count = 0
        self._waits, self._earlier = host_waits(recording, guesses=guesses), waits_for_earlier_work(recording)
        self._drains = _queue_drains(self._spans)
        self._lanes = np.unique(self._spans.lane[self._spans.lane != NULL]).tolist()
        both = [waits.only("lane", "begin_ns", "ready_ns") for waits in (self._waits, self._drains, self._earlier)]
        waits = Frame.concatenate(both)
        self._waiting = {
            lane: merge(Intervals(waits.begin_ns[waits.lane == lane], waits.ready_ns[waits.lane == lane]))
            for lane in self._lanes
        }

    def build(self) -> Model:
        tasks, spans = self._tasks, self._spans
        [begun] = self._add(np.array([self._recording.begin_ns]))
        # Of moments at one time on a lane, those added first come first. So these precede what they hold back.
        host_begun = self._begin_lanes(begun)
        resumed, drained = self._resume(self._waits), self._resume(self._drains)
        self._link(begun, self._resume(self._earlier), Edge.SYNC, span=self._earlier.span)
        self._hand_over()
        tasks.update(started=self._add(tasks.start_ns), ended=self._add(tasks.end_ns))
        self._link(
            tasks.ended[self._waits.task], resumed, Edge.SYNC, span=self._waits.span, is_guess=self._waits.is_guess
        )
        emptied = self._on_host(spans.lane[self._drains.queued], spans.end_ns[self._drains.queued])
        self._link(emptied, drained, Edge.SYNC, span=self._drains.span)
        self._link_tasks(begun)
        self._end_steps(begun, host_begun)
        moments = Frame.concatenate(self._moments)
        pieces = self._link_lanes(moments)
        edges = Frame.concatenate(self._edges)
        _settle(moments, edges, self._recording.without_requests)
        _charge_idle_time(self._recording, pieces)
        _measure_sharing(tasks, self._steps)
        waiting = self._waits.take(group_by(self._waits.lane, self._waits.begin_ns).first)
        spans["blocked_ns"] = _sum_by_span(spans, waiting.span, waiting.ready_ns - waiting.begin_ns - 1)
        spans["blocks"] |= (spans.blocked_ns > 0) & named(spans.name, WAITING_OPERATORS)
        return Model(moments, edges, pieces, tasks, spans, self._steps)

    def _add(self, times: Ints, lane: ArrayLike = NULL) -> Ints:
        self._moments.append(Frame(time_ns=times, lane=np.broadcast_to(lane, len(times))))
        self._count += len(times)
        return np.arange(self._count - len(times), self._count)

    def _on_host(self, lane: ArrayLike, times: Ints) -> Ints:
        """A lane makes no progress while it waits, so a time within a wait stands for the wait's beginning."""
        times = times.copy()
        for number, waiting in self._waiting.items():
            wait = np.searchsorted(waiting.start, times) - 1
            is_inside = np.equal(lane, number) & (times < pick(waiting.end, wait))
            times[is_inside] = waiting.start[wait[is_inside]]
        return self._add(times, lane)

    def _link(self, source: ArrayLike, target: Ints, kind: ArrayLike, **known: ArrayLike) -> None:
        columns = {"source": source, "target": target, "kind": kind, "task": NULL, "span": NULL, "work_ns": 0}
        columns |= {"is_guess": False, **known}
        self._edges.append(Frame({name: np.broadcast_to(values, len(target)) for name, values in columns.items()}))

    def _begin_lanes(self, begun: int) -> int:
        if not self._lanes:
            return begun
        first = self._spans.start_ns.min(initial=self._recording.begin_ns)
        moments = self._add(np.full(len(self._lanes), first), self._lanes)
        if self._recording.has_host_marks:
            moments = self._on_host(PROGRAM, self._steps.host_start_ns[:1])
        return int(moments[0])

    def _resume(self, waits: Frame) -> Ints:
        calls = group_by(waits.lane, waits.begin_ns)
        return self._on_host(waits.lane[calls.first], waits.ready_ns[calls.first])[calls.of_row]

    def _hand_over(self) -> None:
        """A call on another lane starts when it has been queued or, with no queue, when the program gets that far."""
        spans = self._spans
        calls = spans.take((spans.lane > PROGRAM) & (spans.around == NULL))
        taken = self._on_host(calls.lane, calls.start_ns)
        lane = np.maximum(pick(spans.lane, calls.cause), PROGRAM)
        given = np.minimum(pick(spans.end_ns, calls.cause, np.iinfo(np.int64).max), calls.start_ns)
        self._link(self._on_host(lane, given), taken, Edge.HAND_OVER)

    def _link_tasks(self, begun: int) -> None:
        tasks, rows = self._tasks, np.arange(self._tasks.length)
        awaited, waiting = stream_waits(self._recording)
        self._link(tasks.ended[awaited], tasks.started[waiting], Edge.EVENT, task=waiting)
        self._link(tasks.started, tasks.ended, Edge.WORK, task=rows, work_ns=tasks.end_ns - tasks.start_ns)
        # Kernels of one stream may overlap. Then the later one starts a fixed share of the way through the earlier.
        overlaps = pick(tasks.end_ns, tasks.before) > tasks.start_ns
        earlier = tasks.before[overlaps]
        head_start = tasks.start_ns[overlaps] - tasks.start_ns[earlier]
        self._link(tasks.started[earlier], tasks.started[overlaps], Edge.WORK, task=earlier, work_ns=head_start)
        follows = rows[~overlaps]
        self._link(pick(tasks.ended, tasks.before[follows], begun), tasks.started[follows], Edge.STREAM, task=follows)
        launched = rows[tasks.span != NULL]
        launches = self._on_host(self._spans.lane[tasks.span[launched]], tasks.launch_ns[launched])
        self._link(launches, tasks.started[launched], Edge.LAUNCH, task=launched)

    def _end_steps(self, begun: int, host_begun: int) -> None:
        tasks, steps = self._tasks, self._steps
        done = self._add(steps.period_end_ns)
        steps.update(begun=np.append(begun, done[:-1]), done=done)
        self._link(steps.begun, done, Edge.JOIN)
        counted = tasks.take(tasks.end_ns <= steps.period_end_ns[tasks.period])
        counted = counted.take(np.argsort(-counted.end_ns, kind="stable"))
        last = counted.take(group_by(counted.period, counted.stream_id).first)
        self._link(last.ended, done[last.period], Edge.JOIN)
        host_done = done
        if self._lanes and (self._recording.has_host_marks or not tasks.length):
            host_done = self._on_host(
                PROGRAM, np.where(steps.host_end_ns == NULL, steps.period_end_ns, steps.host_end_ns)
            )
            self._link(host_done, done, Edge.JOIN)
        elif self._lanes:
            last_request = np.full(steps.length, self._spans.start_ns.min())
            np.maximum.at(last_request, tasks.period[tasks.span != NULL], tasks.request_ns[tasks.span != NULL])
            host_done = self._on_host(PROGRAM, np.maximum.accumulate(last_request))
        steps.update(host_begun=np.append(host_begun, host_done[:-1]), host_done=host_done)

    def _link_lanes(self, moments: Frame) -> Frame:
        names = ("lane", "start_ns", "end_ns", "span", "busy_ns")
        pieces, count = [Frame({name: np.zeros(0, np.int64) for name in names})], 0
        moments["stretch"] = np.full(moments.length, NULL)
        for lane, for_device in self._waiting.items():
            waiting, rows = merge(for_device, self._recording.without_requests), np.flatnonzero(moments.lane == lane)
            rows = rows[np.argsort(moments.time_ns[rows], kind="stable")]
            cuts = np.concatenate([moments.time_ns[rows], *waiting])
            own = stretches(self._spans, lane, cuts)
            is_busy = (covered(waiting, own.start_ns, own.end_ns) == 0) & ((own.span != NULL) | (lane == PROGRAM))
            own["busy_ns"] = (own.end_ns - own.start_ns) * is_busy
            stretch = np.searchsorted(own.start_ns, moments.time_ns[rows])
            self._link(rows[:-1], rows[1:], Edge.HOST, work_ns=np.diff(np.append(0, np.cumsum(own.busy_ns))[stretch]))
            moments.stretch[rows], count = stretch + count, count + own.length
            pieces.append(own)
        return Frame.concatenate(pieces)


def _queue_drains(spans: Frame) -> Frame:
    """Before it synchronizes, torch_npu waits until its task queue is empty. That wait has no span of its own."""
    calls = np.flatnonzero(spans.blocks & (spans.lane == PROGRAM))
    calls = calls[named(spans.name[calls], SYNCHRONIZE)]
    queued = np.flatnonzero((spans.cause != NULL) & (spans.lane > PROGRAM))
    queued = queued[np.argsort(spans.start_ns[spans.cause[queued]], kind="stable")]
    last = pick(queued, np.searchsorted(spans.start_ns[spans.cause[queued]], spans.start_ns[calls]) - 1)
    calls, last = calls[last != NULL], last[last != NULL]
    emptied, called = spans.end_ns[last], spans.start_ns[calls]
    on_program = spans.lane == PROGRAM
    edges = np.sort(np.append(spans.start_ns[on_program], spans.end_ns[on_program])) if len(calls) else called
    quiet_since = pick(edges, np.searchsorted(edges, emptied) - 1)
    has_waited = (emptied <= called) & (called - emptied < _QUEUE_DRAIN_NS)
    begin, ready = np.where(has_waited, quiet_since, called), np.where(has_waited, emptied, called)
    return Frame(lane=spans.lane[calls], span=calls, queued=last, begin_ns=begin, ready_ns=ready)


def _settle(moments: Frame, edges: Frame, left_out: Intervals) -> None:
    """Give each edge its latency, and each moment the gap that is left, so that the replay gives the recorded times.

    The edge that held a moment back keeps its recorded latency, as far as that is credible. The moment's other edges
    get the usual latency of their kind, which will count if a change makes them the ones that hold it back.
    """
    start, end = moments.time_ns[edges.source], moments.time_ns[edges.target]
    slack = end - start - edges.work_ns - covered(left_out, start, end) * (edges.kind != Edge.WORK)

    def tightest(room: Ints) -> Ints:
        order = order_by(edges.target, then=room)
        return order[run_starts(edges.target[order])]

    usual, most = np.zeros(len(Edge), np.int64), np.zeros(len(Edge), np.int64)
    examples = tightest(slack)
    for kind, (default, most[kind]) in LATENCIES.items():
        seen = slack[examples[edges.kind[examples] == kind]]
        seen = seen[seen <= most[kind]]
        usual[kind] = np.quantile(seen, 0.5 if kind == Edge.STREAM else 0.25) if len(seen) else default
    is_beside = (edges.kind == Edge.HOST) & (moments.lane[edges.target] > PROGRAM)
    credible = np.where(is_beside, LATENCIES[Edge.STREAM][1], most[edges.kind])
    latency = np.minimum(slack, usual[edges.kind])
    deciding = tightest(slack - latency)
    latency[deciding] = np.where(slack <= credible, slack, latency)[deciding]
    edges["latency_ns"] = latency
    moments["gap_ns"] = np.zeros(moments.length, np.int64)
    moments.gap_ns[edges.target[deciding]] = (slack - latency)[deciding]


def _measure_sharing(tasks: Frame, steps: Frame) -> None:
    """For how long each kernel had the device to itself within its step, and for how long a step ran several."""
    start = np.maximum(tasks.start_ns, steps.period_start_ns[tasks.period])
    end = np.where(tasks.category == "compute", np.minimum(tasks.end_ns, steps.period_end_ns[tasks.period]), start)
    end = np.maximum(start, end)
    several = shared(Intervals(start, end))
    tasks.update(alone_ns=end - start - covered(several, start, end), step_row=tasks.period)
    steps["shared_ns"] = covered(several, steps.period_start_ns, steps.period_end_ns)


def _sum_by_span(spans: Frame, rows: Ints, values: Ints) -> Ints:
    return np.bincount(rows + 1, values, spans.length + 1)[1:].astype(np.int64)


def _charge_idle_time(recording: Recording, pieces: Frame) -> None:
    """Charge the device's idle time to the program until it asks for the next task, and then to the task queue."""
    tasks, spans = recording.tasks, recording.spans
    working = np.flatnonzero(tasks.category != "other")
    window = Intervals(np.array([recording.begin_ns]), np.array([recording.end_ns]))
    idle = subtract(
        window, merge(Intervals(tasks.start_ns[working], tasks.end_ns[working]), recording.without_requests)
    )
    following = np.append(working, NULL)[np.searchsorted(tasks.start_ns[working], idle.end)]
    tasks["idle_before_ns"] = np.zeros(tasks.length, np.int64)
    tasks.idle_before_ns[following[following != NULL]] = (idle.end - idle.start)[following != NULL]
    lane = pick(spans.lane, pick(tasks.span, following))
    launched = np.where(following == NULL, idle.end, np.minimum(pick(tasks.launch_ns, following), idle.end))
    asked = np.where(lane > PROGRAM, np.minimum(pick(tasks.request_ns, following), launched), launched)
    charged = np.zeros(pieces.length, np.int64)
    for number in np.unique(pieces.lane).tolist():
        own, rows = (lane == number) | (number == PROGRAM), pieces.lane == number
        start, end = (idle.start, asked) if number == PROGRAM else (np.maximum(idle.start, asked), launched)
        charged[rows] = covered(merge(Intervals(start[own], end[own])), pieces.start_ns[rows], pieces.end_ns[rows])
    pieces["idle_ns"] = charged
    spans["idle_ns"] = _sum_by_span(spans, pieces.span, charged)
