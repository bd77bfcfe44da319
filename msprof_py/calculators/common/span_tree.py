import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, order_by, pack, pick, run_starts
from msprof_py.calculators.common.totals import add_up_times, single_times
from msprof_py.stages import Calculator
from msprof_py.stages.windowed import periods
from msprof_py.store.schema import analysed, common
from msprof_py.store.view_model import ViewModel, windows
from msprof_py.store.writer import Writer

_SAMPLE_EVERY = 64


class SpanTree(Calculator):
    """Nests each thread's spans, and adds up their times by kind."""

    reads = (common.span_records,)
    writes = (analysed.span_tree, analysed.span_times)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        """Works through time, a period at a time. Spans that are still open from earlier periods come along."""
        count = view.length(common.span_records)
        starts = np.sort(view.mapped(common.span_records, "start_ns", lambda times: times[::_SAMPLE_EVERY].copy()))
        ids = _Ids(view)
        parent, in_children = np.empty(count, np.int32), np.zeros(count, np.int64)
        for period in periods([int(starts[rows.start * len(starts) // count]) for rows in windows(count)[1:]]):
            part = view.between(common.span_records, *period, "start_ns", "end_ns")
            spans = part.columns(common.span_records, "id", "thread_id", "start_ns", "end_ns")
            above, share = _parents_and_shares(spans.thread_id, spans.start_ns, spans.end_ns)
            rows, is_new = ids.rows_of(spans.id), spans.start_ns >= period.first
            parent[rows[is_new]] = pick(rows, above[is_new])
            np.add.at(in_children, rows[above[is_new]], share[is_new])
        totals = []
        for window, spans in zip(windows(count), view.blocks(common.span_records), strict=True):
            duration = spans.end_ns - spans.start_ns
            self_ns = duration - in_children[window]
            out.write(analysed.span_tree, id=spans.id, parent_id=ids.at(parent[window]), self_ns=self_ns)
            times = Frame(kind_id=spans.kind_id, self_ns=self_ns)
            totals.append(add_up_times(Frame(times, **single_times(duration)), "kind_id"))
        out.write(analysed.span_times, **add_up_times(Frame.concatenate(totals), "kind_id"))


class _Ids:
    """Turns the ids of `span_records` into rows and back. They count up, with a few jumps."""

    def __init__(self, view: ViewModel) -> None:
        firsts, row = [], 0
        for spans in view.blocks(common.span_records, "id"):
            jumps = np.flatnonzero(run_starts(spans.id - np.arange(spans.length)))
            firsts.append(Frame(id=spans.id[jumps], row=row + jumps))
            row += spans.length
        self._firsts = Frame.concatenate(firsts)
        self._offsets = self._firsts.id - self._firsts.row

    def rows_of(self, ids: Ints) -> Ints:
        rows: Ints = ids - self._offsets[np.searchsorted(self._firsts.id, ids, "right") - 1]
        return rows

    def at(self, rows: Array) -> Ints:
        return rows + pick(self._offsets, np.searchsorted(self._firsts.row, rows, "right") - 1, 0)


def nest(thread: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Each span's parent and self time."""
    parent, share = _parents_and_shares(thread, start, end)
    self_ns = end - start
    np.subtract.at(self_ns, parent, share)
    return parent, self_ns


def _parents_and_shares(thread: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Each span's parent, and the time that it takes from that parent's own (0 if it has none).

    Spans open by start, then the longer first, then the later in the file.
    """
    rows, new_thread = _opening_order(thread, start, end)
    begins, ends = start[rows], end[rows]
    above = _nearest_enclosing(new_thread, ends)
    parent, share = np.empty_like(start), np.zeros_like(start)
    parent[rows] = pick(rows, above)
    # Siblings may overlap, so each counts only from where the one before it ends.
    children = order_by(above)[np.count_nonzero(above == NULL) :]
    previous_end = np.where(run_starts(above[children]), begins[children], np.roll(ends[children], 1))
    share[rows[children]] = ends[children] - np.maximum(begins[children], previous_end)
    return parent, share


def is_outermost(thread: Ints, start: Ints, end: Ints) -> Mask:
    order, new_thread = _opening_order(thread, start, end)
    outermost = np.empty(len(order), bool)
    outermost[order] = _ends_last_so_far(new_thread, end[order])
    return outermost


def _ends_last_so_far(new_thread: Mask, end: Ints) -> Mask:
    return run_starts(np.maximum.accumulate(pack([np.cumsum(new_thread), end])))


def _opening_order(thread: Ints, start: Ints, end: Ints) -> tuple[Ints, Mask]:
    rows = order_by(thread, then=start)
    new_thread = run_starts(thread[rows])
    opens = run_starts(start[rows]) | new_thread
    if not opens.all():
        tied = np.flatnonzero(~(opens & np.append(opens[1:], True)))
        rows[tied] = rows[tied][np.lexsort((-rows[tied], -end[rows[tied]], np.cumsum(opens)[tied]))]
    return rows, new_thread


def _nearest_enclosing(new_thread: Mask, end: Ints) -> Ints:
    """The nearest earlier span that ends no sooner. All spans search at once, each skipping what its guess skipped."""
    guess = np.where(_ends_last_so_far(new_thread, end), NULL, np.arange(len(end)) - 1)
    reach = np.append(end, np.iinfo(np.int64).max)
    searching = np.flatnonzero(reach[guess] < end)
    while len(searching):
        guess[searching] = guess[guess[searching]]
        searching = searching[reach[guess[searching]] < end[searching]]
    return guess
