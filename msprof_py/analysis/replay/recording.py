"""Reading what one rank did in the sampled steps."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import Table, literal_column

from msprof_py.analysis.replay.columns import named
from msprof_py.arrays import NULL, Frame, Ints, find, group_by, match, pick
from msprof_py.arrays.intervals import Intervals, covered, merge
from msprof_py.store.schema import analysed, common, traces
from msprof_py.store.view_model import DatabaseView

NO_STREAM = -2
"""The stream of communication ops whose tasks were not recorded."""
_CLOCK_SKEW_NS = 1_000_000


@dataclass
class Recording:
    rank_id: int
    steps: Frame
    """Consecutive rows of `steps`, with period_end_ns. Their period_ns leaves out the wait for requests."""
    tasks: Frame
    """By start. A communication op is one row, and `span` is the row of the call that launched it."""
    spans: Frame
    """`cause` is the row of the span that handed this one to a task queue."""
    syncs: Frame
    """`device_syncs`, with `span` and `record` as rows of the spans."""

    @property
    def begin_ns(self) -> int:
        return int(self.steps.period_start_ns[0])

    @property
    def end_ns(self) -> int:
        return int(self.steps.period_end_ns[-1])

    @property
    def without_requests(self) -> Intervals:
        """When an inference engine had nothing to serve. That time is no part of the model."""
        end = np.maximum(self.steps.host_start_ns, self.steps.period_start_ns)
        return merge(Intervals(end - self.steps.waiting_ns, end))

    @property
    def has_host_marks(self) -> bool:
        return bool(self.steps.host_start_ns[0] != NULL)


def read_recording(view: DatabaseView, rank_id: int, device_id: int, steps: Frame) -> Recording:
    steps = Frame(
        steps, period_end_ns=steps.period_start_ns + steps.period_ns, period_ns=steps.period_ns - steps.waiting_ns
    )
    begin, end, host_begin = int(steps.period_start_ns[0]), int(steps.period_end_ns[-1]), int(steps.host_start_ns[0])
    tasks = _read_tasks(view, device_id, begin if host_begin == NULL else min(begin, host_begin) - _CLOCK_SKEW_NS, end)
    # A compiled graph's tasks are queued once, when it is loaded, so those calls say nothing about a step.
    tasks.span_id[~np.isin(tasks.pop("model_id"), (NULL, common.NO_MODEL))] = NULL
    host_end = end
    if host_begin == NULL:
        host_begin, host_end = _launch_window(view, tasks.span_id, begin, end)
    spans = _read_spans(view, min(begin, host_begin), host_end)
    threads = view.columns(traces.thread_ranks)  # of a trace in which several ranks were merged
    if rank_id in threads.rank_id:
        spans = spans.take(~np.isin(spans.thread_id, threads.thread_id[threads.rank_id != rank_id]))
    _link_queued_spans(view, spans)
    tasks["span"] = find(spans.id, tasks.pop("span_id"))
    syncs = view.columns(traces.device_syncs, where=traces.device_syncs.c.end_ns.between(min(begin, host_begin), end))
    syncs.update(span=find(spans.id, syncs.span_id), record=find(spans.id, syncs.record_span_id))
    return Recording(rank_id, steps, tasks, spans, syncs.take(syncs.span != NULL))


def _rows_among(view: DatabaseView, table: Table, ids: Ints, *names: str) -> Frame:
    """The rows that have these ids, by id. SQLite finds them without a scan."""
    listed = ",".join(map(str, np.unique(ids).tolist()))
    return view.columns(table, "id", *names, where=literal_column(f"id IN ({listed})"))


def _launch_window(view: DatabaseView, span_id: Ints, begin: int, end: int) -> tuple[int, int]:
    """If the host had launched all the tasks before the first ran, what it did next concerns only later tasks."""
    calls = _rows_among(view, common.span_records, span_id, "start_ns", "end_ns")
    is_far_ahead = calls.length and calls.end_ns.max() < begin
    return int(calls.start_ns.min(initial=begin)), int(calls.end_ns.max()) if is_far_ahead else end


def _read_tasks(view: DatabaseView, device_id: int, begin: int, end: int) -> Frame:
    def read(table: Table, *names: str) -> Frame:
        is_inside = (table.c.start_ns >= begin) & (table.c.start_ns <= end) & (table.c.device_id == device_id)
        return view.columns(table, "id", "model_id", "start_ns", "end_ns", "span_id", *names, where=is_inside)

    tasks = read(common.task_records, "stream_id", "operator_id")
    ops = read(common.communication_ops, "name", "op_type", "group_size", "bytes")
    operators = _rows_among(
        view, common.operators, tasks.operator_id, "name", "op_type", "task_type", "category", "bounds_run"
    )
    operators["is_wait"] = (operators.category == "other") & named(operators.task_type, "(?i)wait")
    kinds = operators.take(find(operators.pop("id"), tasks.operator_id))
    tasks.update(kinds, peer_wait_ns=np.zeros(tasks.length, np.int64))
    _describe_ops(view, ops, tasks)
    is_work = (tasks.pop("bounds_run") == 1) & ~tasks.pop("is_part") & (tasks.end_ns > begin)
    tasks.update({name: np.full(tasks.length, NULL) for name in ("op_id", "group_size", "bytes")})
    tasks = Frame.concatenate([tasks.take(is_work), ops])
    # All that matters of a task that waits for another stream is when it let its own stream go on.
    tasks["start_ns"] = np.where(tasks.is_wait, tasks.end_ns, tasks.start_ns)
    return tasks.take(np.lexsort((tasks.end_ns, tasks.start_ns)))


def _describe_ops(view: DatabaseView, ops: Frame, tasks: Frame) -> None:
    """Give the ops the columns of tasks, and say of each task whether it `is_part` of one."""
    parts = _rows_among(view, common.communication_tasks, tasks.id, "op_id", "is_master")
    part = find(parts.id, tasks.id)
    # On a GPU, and at Ascend's level 0, only the times say which tasks make up an op.
    is_loose = (part == NULL) & (tasks.category == "communication")
    twin = match([ops.start_ns, ops.end_ns], [tasks.start_ns, tasks.end_ns])
    twin = np.where(is_loose, np.where(twin == NULL, match([ops.start_ns], [tasks.start_ns]), twin), NULL)
    tasks["op"] = np.where(twin == NULL, pick(parts.op_id, part), pick(ops.id, twin))
    in_any = covered(merge(Intervals(ops.start_ns, ops.end_ns + 1)), tasks.start_ns, tasks.start_ns + 1) > 0
    tasks["is_part"] = (tasks.op != NULL) | (is_loose & in_any)
    masters = tasks.take(((twin != NULL) | (pick(parts.is_master, part) == 1)) & (find(ops.id, tasks.op) != NULL))
    del tasks["op"]
    masters = masters.only("op", "stream_id", "operator_id")
    groups = group_by(masters.op)
    group = find(masters.op[groups.first], ops.id)
    first = pick(groups.first, group)
    times = _rows_among(view, analysed.communication_times, ops.id, "wait_ns")
    ops.update(
        stream_id=pick(masters.stream_id, first, NO_STREAM),
        operator_id=np.where(pick(groups.sizes(), group) == 1, pick(masters.operator_id, first), NULL),
        peer_wait_ns=pick(times.wait_ns, find(times.id, ops.id), 0),
        task_type=np.full(ops.length, None),
        category=np.full(ops.length, "communication", object),
        is_wait=np.zeros(ops.length, bool),
        op_id=ops.id,
        id=np.full(ops.length, NULL),
    )


def _read_spans(view: DatabaseView, begin: int, end: int) -> Frame:
    table = common.span_records
    spans = view.columns(table, where=(table.c.start_ns <= end) & (table.c.end_ns >= begin))
    spans.update(start_ns=np.maximum(spans.start_ns, begin), end_ns=np.minimum(spans.end_ns, end))
    kinds = _rows_among(view, common.span_kinds, spans.kind_id, "name", "kind", "layer")
    spans.update(kinds.take(find(kinds.pop("id"), spans.kind_id)))
    return spans


def _link_queued_spans(view: DatabaseView, spans: Frame) -> None:
    causes = _rows_among(view, common.span_causes, spans.id, "cause_id")
    cause_id = pick(causes.cause_id, find(causes.id, spans.id))
    spans.update(is_queued=cause_id != NULL, cause=find(spans.id, cause_id))
