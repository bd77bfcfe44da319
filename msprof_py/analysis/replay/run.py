"""One replay of a model under a scenario: the step time that results, and the chain of work that sets it."""

from functools import cached_property

import numpy as np

from msprof_py.analysis.replay.changes import Scenario
from msprof_py.analysis.replay.graph import Graph
from msprof_py.analysis.replay.rank_model import Edge
from msprof_py.arrays import NULL, Array, Frame, Ints, group_by, pick

KINDS = {"compute": "compute", "communication": "transfer", "memory": "copy", "other": "other"}
"""What a task of each category is called on the path."""
_CATCHING_UP = 1.01


def typical(steps: Frame, periods: Array) -> float:
    """As a job's `step_ns`: the median step, a mean over the ranks, of the graph that takes the most time."""
    return float(np.median(_by_step(steps, periods)))


def _by_step(steps: Frame, periods: Array) -> Array:
    graphs = group_by(steps.model_id)
    is_main = graphs.of_row == graphs.sum(steps.period_ns).argmax()
    turns, periods = group_by(steps.index_id[is_main]), periods[is_main]
    # In a thinned job, the ranks that tied a fast pipeline to a slow one may have been left out.
    return turns.max(periods) if steps.is_thinned[0] else turns.sum(periods) / turns.sizes()


class Run:
    def __init__(self, graph: Graph, scenario: Scenario) -> None:
        self._graph, self._scenario, self._model = graph, scenario, scenario.model
        edges, moments = self._model.edges, self._model.moments
        factor = pick(scenario.tasks, edges.task, 1)
        self._work = edges.work_ns * factor
        self._busy = self._model.stretches.busy_ns * scenario.stretches
        on_host = np.flatnonzero(edges.kind == Edge.HOST)
        clock = self._host_clock = np.append(0, np.cumsum(self._busy))[moments.stretch]
        self._work[on_host] = clock[edges.target[on_host]] - clock[edges.source[on_host]]

        is_removed = (factor == 0) & (edges.kind == Edge.STREAM)
        is_instant = _OF_THE_HOST[edges.kind] & (not scenario.has_launch_latency)
        self._latency = np.where(is_removed | is_instant, edges.latency_ns.clip(max=0), edges.latency_ns)
        is_unblocked = pick(scenario.is_unblocked, edges.span, False)
        # Where a cycle cost a moment its place on the host's thread, the wait is all that says when it happens.
        is_unblocked &= np.isin(edges.target, edges.target[graph.is_kept & ~is_unblocked])
        gaps = moments.gap_ns * scenario.gaps
        gaps[edges.target[is_unblocked]] = 0
        self._gap = gaps[edges.target]
        self._weights = np.where(is_unblocked, -np.inf, self._work + self._latency + self._gap)
        self._times = graph.times(self._weights)

    @property
    def step_ns(self) -> float:
        return max(self.chain_ns, self._scenario.shortest_step_ns, self._computing_ns())

    @property
    def chain_ns(self) -> float:
        """The typical step by its dependencies alone."""
        return self._pace[0]

    def _computing_ns(self) -> float:
        """The least that the kernels need. Those that ran one at a time are not known to fit on the device together."""
        tasks, steps, factor = self._model.tasks, self._model.steps, np.minimum(self._scenario.tasks, 1)
        alone = np.bincount(tasks.step_row, tasks.alone_ns * factor, steps.length)
        return typical(steps, alone + steps.shared_ns * factor[tasks.category == "compute"].min(initial=1))

    def is_nowhere_slower_than(self, other: "Run") -> bool:
        return bool((self._times <= other._times + 1).all())

    def _periods(self, begun: Ints, done: Ints) -> Array:
        periods: Array = self._times[done] - self._times[begun]
        return periods

    @cached_property
    def _pace(self) -> tuple[float, Ints, Ints]:
        """The typical step, and the moments that bound each step.

        A device that is behind its host and is made faster can catch up for a few steps. In the long run, though, it
        cannot outpace the host.
        """
        steps = self._model.steps
        # Each step is set against itself, or else a first step that shrinks much would move the median to another step.
        recorded, replayed = _by_step(steps, steps.period_ns), _by_step(steps, self._periods(steps.begun, steps.done))
        recorded_ns = float(np.median(recorded))
        device_ns = float(np.clip(recorded_ns - np.median(recorded - replayed), replayed.min(), replayed.max()))
        host_work = self._host_clock[steps.host_done] - self._host_clock[steps.host_begun]
        host_ns = min(typical(steps, host_work), recorded_ns)
        if host_ns > _CATCHING_UP * device_ns:
            return host_ns, steps.host_begun, steps.host_done
        return device_ns, steps.begun, steps.done

    def path(self, step: int | None) -> Frame:
        """The parts of one step, in order. Their `ns` are not rounded."""
        steps, (_, begun, done) = self._model.steps, self._pace
        periods = self._periods(begun, done)
        rows = np.flatnonzero((steps.index_id == step) | (step is None))
        distance = np.abs(periods[rows] - typical(steps.take(rows), periods[rows]))
        row = rows[np.lexsort((distance, periods[rows] <= 0))[0]]
        since = self._times[begun[row]]
        parts = self._parts(self._graph.chain(self._weights, self._times, done[row], since))
        # The chain may reach back before the step. If it stops short, it has come to the start of a rank's capture.
        end = np.cumsum(parts.ns) + periods[row] - parts.ns.sum()
        kept = np.diff(np.append(0, np.clip(np.minimum.accumulate(end[::-1])[::-1], 0, None)))
        late_start = max(periods[row] - parts.ns.sum(), 0)
        kept[:1] -= late_start
        cut_off = np.where(end < parts.ns, 1 - kept / parts.ns.clip(1), 0).clip(0, 1)
        parts.start_ns[:] += ((parts.end_ns - parts.start_ns) * cut_off).astype(np.int64)
        parts["ns"] = kept
        begin = steps.period_start_ns[row : row + 1]
        opening = _part("wait", steps.rank[row], np.array([late_start]), begin, begin + int(late_start), order=0)
        if self._scenario.shortest_step_ns > max(periods[row], 0):  # prefetched copies, which are on no chain
            copying = np.array([self._scenario.shortest_step_ns])
            opening, parts = _part("copy", steps.rank[row], copying, begin, begin, order=0), parts.take(slice(0))
        queued = np.array([max(self.step_ns - max(self.chain_ns, self._scenario.shortest_step_ns), 0)])
        parts = Frame.concatenate([opening, _part("compute", steps.rank[row], queued, begin, begin, order=0), parts])
        parts["step"] = np.full(parts.length, steps.index_id[row])
        return parts.take(parts.ns > 0)

    def _parts(self, chain: Ints) -> Frame:
        """Each edge is its work, then its latency, then its gap."""
        tasks, moments, edges = self._model.tasks, self._model.moments, self._model.edges.take(chain)
        order, rank, end = np.arange(len(chain)), moments.rank[edges.target], moments.time_ns[edges.target]
        is_work = edges.kind == Edge.WORK
        kind = np.array([KINDS.get(category) for category in pick(tasks.category, edges.task, None)], object)
        work_start, gap_start = end - edges.work_ns, end - moments.gap_ns[edges.target]
        work = _part(kind, rank, self._work[chain] * is_work, work_start, end, order=3 * order + 1, task=edges.task)
        latency_end = np.where(is_work, work_start, gap_start)
        # The short gap before a task counts as part of it, and a launch's latency as part of the call.
        is_of_task = np.isin(edges.kind, (Edge.STREAM, Edge.EVENT))
        latency = _part(
            np.where(is_work, "wait", np.where(is_of_task, kind, "host")),
            rank,
            self._latency[chain],
            latency_end - edges.latency_ns,
            latency_end,
            order=3 * order + (edges.kind == Edge.HOST),
            task=np.where(is_work | is_of_task, edges.task, NULL),
            span=np.where(edges.kind == Edge.LAUNCH, pick(tasks.span, edges.task), edges.span),
        )
        gap = _part("unexplained", rank, self._gap[chain], gap_start, end, order=3 * order + 2, task=edges.task)
        parts = Frame.concatenate([self._host_parts(edges), latency, work, gap])
        parts = parts.take(parts.ns != 0)
        return parts.take(np.argsort(parts.order, kind="stable"))

    def _host_parts(self, edges: Frame) -> Frame:
        on_host, moments = np.flatnonzero(edges.kind == Edge.HOST), self._model.moments
        first = moments.stretch[edges.source[on_host]]
        counts = moments.stretch[edges.target[on_host]] - first
        rows = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        own, order = self._model.stretches.take(rows), 3 * np.repeat(on_host, counts)
        return _part("host", own.rank, self._busy[rows], own.start_ns, own.end_ns, order=order, span=own.span)


_OF_THE_HOST = np.isin(list(Edge), (Edge.HOST, Edge.HAND_OVER, Edge.LAUNCH))


def _part(kind: str | Array, rank: int | Ints, ns: Array, start_ns: Ints, end_ns: Ints, **more: int | Ints) -> Frame:
    columns = {"kind": np.asarray(kind, object), "rank": rank, "ns": ns.astype(float), "start_ns": start_ns}
    columns |= {"end_ns": end_ns, "task": NULL, "span": NULL, **more}
    return Frame({name: np.broadcast_to(values, len(ns)) for name, values in columns.items()})
