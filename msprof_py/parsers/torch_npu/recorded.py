"""Spans from the files of FRAMEWORK/. Each function returns the rows for `spans.write_spans`, and their kinds."""

from collections import Counter
from pathlib import Path

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, group_by, match, order_by, pair_edges, pick
from msprof_py.parsers.ascend.clock import Clock
from msprof_py.parsers.torch_npu import layouts, records, spans
from msprof_py.parsers.torch_npu.clock import wall_times
from msprof_py.parsers.torch_npu.spans import SpanKind
from msprof_py.store.writer import Writer

Spans = tuple[Frame, list[SpanKind]]


def keep(rows: Frame, valid: Mask, file: Path, out: Writer) -> Frame:
    message = "These records have impossible values, and were left out."
    out.warn("bad_records", records.label(file), np.count_nonzero(~valid), message)
    return rows.take(valid)


def _spans(thread: Ints, start: Ints, end: Ints, kind: Ints, **known: Ints) -> Frame:
    unknown = {name: np.full(len(kind), NULL) for name in ("sequence_number", "correlation")}
    return Frame(thread_id=thread, start_ns=start, end_ns=end, kind=kind, **(unknown | known))


def operators(file: Path, clock: Clock, out: Writer) -> Spans:
    found = records.tagged(file, layouts.OP_RANGE_TAG, layouts.OP_RANGE.itemsize + 1, out)
    rows = found.fixed(layouts.OP_RANGE)
    tail, tails = found.tails(layouts.OP_RANGE)
    # Tails that hold tensors' addresses all differ, so equal kinds are folded here.
    codes: dict[tuple[object, ...], int] = {}
    kinds: list[SpanKind] = []
    kind = np.full(len(tails), NULL)
    for index, content in enumerate(tails):
        if facts := _operator_facts(content):
            if facts not in codes:
                codes[facts] = len(kinds)
                kinds.append(spans.operator(*facts[:4], is_annotation=facts[4]))
            kind[index] = codes[facts]
    rows = _spans(
        rows.tid,
        wall_times(clock, rows.start),
        wall_times(clock, rows.end),
        kind[tail],
        sequence_number=rows.sequence_number,
    )
    return keep(rows, (rows.kind != NULL) & spans.plausible(rows.start_ns, rows.end_ns), file, out), kinds


def _operator_facts(tail: bytes) -> tuple[str, str | None, str | None, str | None, bool | None] | None:
    for layout in layouts.OP_FIELDS:
        if tail[layout.flag_bytes : layout.flag_bytes + 2] == bytes((layout.name, 0)):
            texts = records.fields(tail[layout.flag_bytes :])
            if layout.name not in texts:
                return None
            is_annotation = tail[0] == layouts.USER_SCOPE if layout.flag_bytes == 2 else None
            details = (texts.get(layout.shapes), texts.get(layout.data_types), texts.get(layout.stack))
            return texts[layout.name], *details, is_annotation
    return None


def queue_calls(file: Path, clock: Clock, out: Writer) -> Spans:
    found = records.tagged(file, layouts.OP_MARK_TAG, layouts.OP_MARK.itemsize, out)
    marks = found.fixed(layouts.OP_MARK)
    marks["name"], tails = found.tails(layouts.OP_MARK)
    marks["time"] = wall_times(clock, marks.time)
    marks = keep(marks, (marks.time != NULL) & (marks.category >= 0) & (marks.category <= 3), file, out)
    is_dequeue = marks.category // 2
    first, last = pair_edges([marks.tid, is_dequeue, marks.name], marks.time, marks.category % 2 == 1)
    message = "These marks of the task queue have no partner, so the work behind them belongs to no operator."
    out.inform("unpaired_queue_mark", records.label(file), marks.length - 2 * len(first), message)
    names = [records.only_field(tail) for tail in tails]
    kinds = [spans.queue_call(text) for name in names for text in ("Enqueue", f"Dequeue@{name}")]
    kind = 2 * marks.name[last] + is_dequeue[last]
    # Only the end of an enqueue knows the correlation.
    return _spans(
        marks.tid[last], marks.time[first], marks.time[last], kind, correlation=marks.correlation[last]
    ), kinds


def python_frames(file: Path, names_file: Path, clock: Clock, out: Writer) -> Spans:
    events = records.untagged(file, layouts.PYTHON_EVENT, out)
    events["time"] = wall_times(clock, events.time)
    events = keep(events, (events.time != NULL) & (events.tag <= 3), file, out)
    events = events.take(order_by(events.tid, then=events.time))
    is_return = events.tag % 2 == 1
    level = np.cumsum(np.where(is_return, -1, 1)) + is_return
    called, returned = pair_edges([events.tid, level], np.arange(events.length), is_return)
    threads = group_by(events.tid)
    end = threads.max(events.time)[threads.of_row]  # frames that were still running end with their thread's last event
    end[called] = events.time[returned]
    calls = Frame(events, end=end).take(~is_return)

    found = records.tagged(names_file, layouts.PYTHON_NAME_TAG, layouts.PYTHON_NAME.itemsize, out)
    text, tails = found.tails(layouts.PYTHON_NAME)
    functions = group_by(calls.tid, calls.key)
    text = pick(text, match([found.fixed(layouts.PYTHON_NAME).key], [calls.key[functions.first]]))
    message = "These Python functions have no name, and show their key instead."
    out.inform("unnamed_function", records.label(names_file), np.count_nonzero(text == NULL), message)
    kinds: list[SpanKind] = [{}] * len(text)
    instances, numbers = Counter[tuple[int, str]](), dict[tuple[int, str], int]()
    for function in np.argsort(functions.first).tolist():  # modules are numbered in the order of their first calls
        thread, key = (int(calls[column][functions.first[function]]) for column in ("tid", "key"))
        name = "" if text[function] == NULL else records.only_field(tails[text[function]])
        module, is_module, _address = name.partition(layouts.MODULE_MARK)
        if is_module and (thread, name) not in numbers:
            numbers[thread, name] = instances[thread, module]
            instances[thread, module] += 1
        name = f"nn.Module: {module}_{numbers[thread, name]}" if is_module else name or str(key % 2**64)
        kinds[function] = spans.python_frame(name)
    # Of spans with equal times the later row is the parent, so callees go first.
    return _spans(calls.tid, calls.time, calls.end, functions.of_row).take(slice(None, None, -1)), kinds


def collections(file: Path, clock: Clock, out: Writer) -> Spans:
    pauses = records.untagged(file, layouts.GC_PAUSE, out)
    rows = _spans(
        pauses.pid, wall_times(clock, pauses.start), wall_times(clock, pauses.end), np.zeros(pauses.length, np.int64)
    )
    return keep(rows, spans.plausible(rows.start_ns, rows.end_ns), file, out), [spans.COLLECTION]
