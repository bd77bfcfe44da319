"""How the framework's records become rows, whichever file they were read from."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, neighbours, pick
from msprof_py.parsers.chrome.dialects.pytorch import host_span
from msprof_py.parsers.chrome.events import Form
from msprof_py.store.schema import common, resources
from msprof_py.store.writer import Writer

LAYER_TABLES = (
    *(common.span_kinds, common.span_records, common.span_details, common.span_causes, common.host_steps),
    *(resources.memory, resources.allocations),
)
SpanKind = dict[str, Any]
COLLECTION = {"name": "GC", "layer": "python", "kind": "gc"}
"""A pause of Python's garbage collector."""
_STEP = re.compile(r"ProfilerStep#(\d{1,18})")
_LATEST_NS, _LONGEST_NS, _MOST_BYTES = 2**62, 2**50, 2**44


def plausible(start: Ints, end: Ints) -> Mask:
    """Which intervals can be true. The limits, the year 2116 and 13 days, keep sums within 64 bits."""
    return (start > 0) & (start <= end) & (end < _LATEST_NS) & (end - start < _LONGEST_NS)


def is_size(values: Ints) -> Mask:
    return (values >= 0) & (values < _MOST_BYTES)


def operator(
    name: str, shapes: str | None, data_types: str | None, stack: str | None, *, is_annotation: bool | None = None
) -> SpanKind:
    """Only FRAMEWORK/ says which ranges are annotations. Elsewhere their names have to tell."""
    args = {key: _one_line(text) for key, text in (("Input type", data_types), ("Call stack", stack)) if text}
    form = Form(
        "X", "user_annotation" if is_annotation else "cpu_op", name, "", "", _one_line(shapes or "") or None, args
    )
    return host_span(form, marks_annotations=is_annotation is not None).kind | {"attributes": form.attributes(args)}


def python_frame(name: str) -> SpanKind:
    return host_span(Form("X", "python_function", name, "", "", None, {})).kind


def queue_call(name: str) -> SpanKind:
    return {"name": name, "layer": "library", "kind": "dequeue" if name.startswith("Dequeue") else "enqueue"}


def _one_line(text: str) -> str:
    return text.replace(";\r\n", ";")


def write_spans(spans: Frame, kinds: Sequence[Mapping[str, Any]], source: str, out: Writer) -> Ints:
    """Write spans with their steps and causes, and return the position of each one's cause.

    `spans` has thread_id, start_ns, end_ns, kind (a position in `kinds`), sequence_number, and the correlation that
    ties an Enqueue to its Dequeue.
    """
    kind_id = out.intern_each(common.span_kinds, [spans.kind], lambda row: kinds[spans.kind[row]])
    ids = out.write(common.span_records, kind_id=kind_id, **spans.only("thread_id", "start_ns", "end_ns"))
    numbered = spans.sequence_number >= 0
    out.write(common.span_details, id=ids[numbered], sequence_number=spans.sequence_number[numbered])

    step = np.array([int(found[1]) if (found := _STEP.fullmatch(k.get("name", ""))) else NULL for k in kinds], np.int64)
    steps = spans.only("kind", "start_ns", "end_ns").take(step[spans.kind] != NULL)
    out.write(common.host_steps, index_id=step[steps.pop("kind")], **steps)

    sides = np.array([kind.get("kind") for kind in kinds], object)
    asks, runs = (np.flatnonzero((sides == side)[spans.kind]) for side in ("enqueue", "dequeue"))
    asks = asks[spans.correlation[asks] != NULL]
    before, _ = neighbours(
        [spans.correlation[asks]], spans.start_ns[asks], [spans.correlation[runs]], spans.end_ns[runs]
    )
    cause = np.full(spans.length, NULL)
    cause[runs] = pick(asks, before)
    out.write(common.span_causes, id=ids[cause != NULL], cause_id=ids[cause[cause != NULL]])
    message = "These Dequeue spans have no Enqueue, so the work that they launched belongs to no operator."
    out.inform("dequeue_without_enqueue", source, np.count_nonzero(before == NULL), message)
    return cause
