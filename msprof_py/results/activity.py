"""What a rank did within some windows of time: its host spans, device tasks and communication ops."""

import json

import numpy as np
from sqlalchemy import Table, literal_column

from msprof_py.arrays import Array, Frame, encode, find, group_by, pick
from msprof_py.intervals import Intervals, merge
from msprof_py.results.model import Rank
from msprof_py.store.schema import common

HOST, STREAM, GROUP = range(3)
"""The kinds of track: a host thread, a stream of a device, and a communication group."""
_TIMES = ("id", "start_ns", "end_ns")
_NOT_SHOWN = ("communication", "envelope")
"""An op stands for its communication tasks, and an envelope only wraps other tasks."""


def row_count(rank: Rank) -> int:
    """How many tasks and host spans its database holds."""
    counts = (f"(SELECT total(count) FROM {table})" for table in ("name_times", "span_times"))
    return int(rank.query(f"SELECT {' + '.join(counts)} AS count")[0]["count"])


def activity(rank: Rank, windows: Intervals, shortest_span_ns: int = 0) -> Frame:
    """All that reaches into the windows: id, start_ns, end_ns, name, category, kind, track and track_name.

    `track` tells the tracks of one kind apart. For a host thread it is the thread's id.
    """
    inside = " OR ".join(f"(start_ns < {end} AND end_ns > {start})" for start, end in zip(*merge(windows), strict=True))
    inside = inside or "0"
    spans = _spans(rank, f"end_ns - start_ns >= {shortest_span_ns:d} AND ({inside})")
    return Frame.concatenate([spans, _tasks(rank, inside), _ops(rank, inside)])


def _spans(rank: Rank, where: str) -> Frame:
    if len(rank.housemates) > 1:
        where += f" AND thread_id NOT IN (SELECT thread_id FROM thread_ranks WHERE rank_id != {rank.rank_id:d})"
    spans = rank.columns(common.span_records, *_TIMES, "thread_id", "kind_id", where=where)
    kinds = _described(rank, common.span_kinds, spans.kind_id, "name", "layer")
    ids, of_row = np.unique(spans.thread_id, return_inverse=True)
    names = np.array([f"thread {thread}" for thread in ids.tolist()], object)[of_row]
    frame = _frame(spans, HOST, spans.thread_id, names, kinds.name, np.full(spans.length, "host", object))
    # Python's own frames nest dozens deep, and would push the operators out of sight.
    # A step's own span says nothing within that step.
    is_python = kinds.layer == "python"
    is_step = np.array([name.startswith("ProfilerStep") for name in kinds.name], bool)
    return frame.take(~is_step & (~is_python | is_python.all()))


def _tasks(rank: Rank, where: str) -> Frame:
    tasks = rank.columns(common.task_records, *_TIMES, "device_id", "stream_id", "operator_id", where=where)
    operators = _described(rank, common.operators, tasks.operator_id, "name", "category")
    streams, several = group_by(tasks.device_id, tasks.stream_id), len(rank.devices) > 1
    names = [
        f"device {row.device_id} " * several + f"stream {row.stream_id}" for row in tasks.take(streams.first).rows()
    ]
    frame = _frame(tasks, STREAM, streams.of_row, np.array(names, object)[streams.of_row], **operators)
    return frame.take(~np.isin(frame.category, _NOT_SHOWN))


def _ops(rank: Rank, where: str) -> Frame:
    ops = rank.columns(common.communication_ops, *_TIMES, "name", "op_type", "group_id", "group_name", where=where)
    groups = np.array(
        [_group(row.group_name or row.group_id or "unknown") for row in ops.rows()],
        object,
    )
    names = np.where(ops.op_type.astype(bool), ops.op_type, ops.name)
    return _frame(ops, GROUP, encode(groups), groups, names, np.full(ops.length, "communication", object))


def _group(name: str) -> str:
    return name if "group" in name.lower() else f"group {name}"


def _frame(rows: Frame, kind: int, track: Array, track_name: Array, name: Array, category: Array) -> Frame:
    kinds = np.full(rows.length, kind)
    return Frame(rows.only(*_TIMES), kind=kinds, track=track, track_name=track_name, name=name, category=category)


def _described(rank: Rank, table: Table, ids: Array, *names: str) -> Frame:
    """Reads only the rows with these ids: with dynamic shapes the table is as long as the run."""
    wanted = f"id IN (SELECT value FROM json_each('{json.dumps(np.unique(ids).tolist())}'))"
    found = rank.view.columns(table, "id", *names, where=literal_column(wanted))
    rows = find(found.id, ids)
    return Frame({name: pick(found[name], rows, "") for name in names})
