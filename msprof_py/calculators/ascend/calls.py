"""Finding the host call that encloses a record. Work is per thread, and nothing is joined across threads."""

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, find, neighbours, pick
from msprof_py.calculators.common.span_tree import is_outermost
from msprof_py.store.schema import common
from msprof_py.store.view_model import ViewModel


class Calls:
    """The spans of one CANN level: id, thread_id, start_ns, end_ns and kind_id, none inside another."""

    def __init__(self, spans: Frame) -> None:
        is_outer = is_outermost(spans.thread_id, spans.start_ns, spans.end_ns)
        self.spans = spans if is_outer.all() else spans.take(is_outer)
        self._nested = spans.take(~is_outer)

    def inner(self) -> "Calls":
        """The next layer of calls, within these."""
        return Calls(self._nested)

    def around(self, records: Frame) -> Ints:
        """The row in `spans` of the call around each record. Where two calls touch, it is the earlier."""
        spans, time = self.spans, records.time_ns
        before, after = neighbours([spans.thread_id], spans.start_ns, [records.thread_id], time, "left")
        # A fast host counter can put a record on the very nanosecond in which its call begins.
        return np.where(
            time <= pick(spans.end_ns, before), before, np.where(time == pick(spans.start_ns, after), after, NULL)
        )

    def id_around(self, records: Frame) -> Ints:
        return pick(self.spans.id, self.around(records))


class CallLevels:
    def __init__(self, view: ViewModel) -> None:
        self._view = view
        kinds = view.columns(common.span_kinds, "id", "kind", "layer")
        self._level = np.where(kinds.layer == "library", kinds.kind, "")
        self._kind = find(kinds.id, view.column(common.span_records, "kind_id")).astype(np.int32)

    def of(self, level: str) -> Calls:
        names = ("id", "thread_id", "start_ns", "end_ns", "kind_id")
        spans = self._view.columns(common.span_records, *names, mask=(self._level == level)[self._kind])
        return Calls(spans if (spans.end_ns > spans.start_ns).all() else spans.take(spans.end_ns > spans.start_ns))


def last_record(owner: Ints, time: Ints, owners: int) -> Ints:
    """For each of `owners` calls, the row of its latest record. One more entry, -1, serves the owner -1."""
    order = np.argsort(time, kind="stable")
    latest = np.full(owners + 1, NULL)
    latest[owner[order]] = order
    latest[-1] = NULL
    return latest
