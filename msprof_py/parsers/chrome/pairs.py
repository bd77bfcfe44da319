"""Spans that are written as two events."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from msprof_py.arrays import Frame
from msprof_py.parsers.chrome.events import Form

EDGE_PHASES = frozenset("BEbe")


def pair_up(edges: Frame, forms: Sequence[Form]) -> Frame:
    """The begin events that have an end, with their durations. An end closes the latest open span of its name on its
    thread, or of any name if it has none; an async end closes that of its name and id on any thread."""
    edges = edges.take(np.argsort(edges.start_ns, kind="stable"))
    open_rows: dict[object, list[int]] = defaultdict(list)
    end_of: dict[int, int] = {}
    for row, (code, async_id) in enumerate(zip(edges.form.tolist(), edges.async_id.tolist(), strict=True)):
        form = forms[code]
        lane = (form.process, form.thread) if form.phase.isupper() else async_id
        if form.phase in "Bb":
            for name in {form.name, ""}:
                open_rows[lane, name].append(row)
            continue
        stack = open_rows[lane, form.name]
        while stack and stack[-1] in end_of:
            stack.pop()
        if stack:
            end_of[stack.pop()] = row
    # In the order of their ends, so that of two spans with equal times the outer comes later.
    spans = edges.take(np.array(list(end_of), np.int64))
    spans["duration_ns"] = edges.start_ns[np.array(list(end_of.values()), np.int64)] - spans.start_ns
    return spans
