import numpy as np

from msprof_py.arrays import NULL, Ints, Mask, group_by, order_by, pack, pick, run_starts
from msprof_py.stages import Calculator
from msprof_py.store.schema import analysed, common
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_SPANS_PER_PASS = 250_000


class SpanTree(Calculator):
    """Nests each thread's spans, and adds up their times by kind."""

    reads = (common.span_records,)
    writes = (analysed.span_tree, analysed.span_times)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        start, end = view.columns(common.span_records, "start_ns", "end_ns").values()
        parent, self_ns = nest(view.column(common.span_records, "thread_id"), start, end)
        end -= start
        duration = end
        del start
        ids = view.column(common.span_records, "id")
        out.write(analysed.span_tree, id=ids, parent_id=pick(ids, parent), self_ns=self_ns)
        del ids, parent
        kind_id = view.column(common.span_records, "kind_id")
        groups = group_by(kind_id)
        out.write(
            analysed.span_times,
            kind_id=kind_id[groups.first],
            count=groups.sizes(),
            total_ns=groups.sum(duration),
            self_ns=groups.sum(self_ns),
            min_ns=groups.min(duration),
            max_ns=groups.max(duration),
        )


def nest(thread: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Each span's parent and self time. Spans open by start, then the longer first, then the later in the file."""
    order = order_by(thread, then=start)
    new_thread = run_starts(thread[order])
    del thread
    parent, self_ns = np.empty_like(start), end - start
    for rows, first in _passes(order, new_thread, start, end):
        _break_ties(rows, first, start, end)
        begins, ends = start[rows], end[rows]
        above = _nearest_enclosing(first, ends)
        parent[rows] = pick(rows, above)
        # Siblings may overlap, so each counts only from where the one before it ends.
        children = order_by(above)[np.count_nonzero(above == NULL) :]
        previous_end = np.where(run_starts(above[children]), begins[children], np.roll(ends[children], 1))
        np.subtract.at(self_ns, rows[above[children]], ends[children] - np.maximum(begins[children], previous_end))
    return parent, self_ns


def is_outermost(thread: Ints, start: Ints, end: Ints) -> Mask:
    order = order_by(thread, then=start)
    new_thread = run_starts(thread[order])
    _break_ties(order, new_thread, start, end)
    outermost = np.empty(len(order), bool)
    outermost[order] = _ends_last_so_far(new_thread, end[order])
    return outermost


def _ends_last_so_far(new_thread: Mask, end: Ints) -> Mask:
    return run_starts(np.maximum.accumulate(pack([np.cumsum(new_thread), end])))


def _passes(order: Ints, new_thread: Mask, start: Ints, end: Ints) -> list[tuple[Ints, Mask]]:
    """Cut the sorted spans where no span is open, to keep the working arrays small."""
    cuts = [0]
    while cuts[-1] + _SPANS_PER_PASS < len(order):
        low, middle = cuts[-1], cuts[-1] + _SPANS_PER_PASS
        own_thread = low + int(np.flatnonzero(np.append(True, new_thread[low + 1 : middle]))[-1])
        ahead = order[middle : middle + 4 * _SPANS_PER_PASS]
        reach = np.maximum.accumulate(np.append(end[order[own_thread:middle]].max(), end[ahead[:-1]]))
        quiet = np.flatnonzero((start[ahead] > reach) | new_thread[middle : middle + len(ahead)])
        next_thread = middle + np.flatnonzero(np.append(new_thread[middle:], True))[0]
        cuts.append(int(middle + quiet[0] if len(quiet) else next_thread))
    return [(order[low:high], new_thread[low:high]) for low, high in zip(cuts, [*cuts[1:], len(order)], strict=True)]


def _break_ties(rows: Ints, new_thread: Mask, start: Ints, end: Ints) -> None:
    opens = run_starts(start[rows]) | new_thread
    if opens.all():
        return
    tied = np.flatnonzero(~(opens & np.append(opens[1:], True)))
    rows[tied] = rows[tied][np.lexsort((-rows[tied], -end[rows[tied]], np.cumsum(opens)[tied]))]


def _nearest_enclosing(new_thread: Mask, end: Ints) -> Ints:
    """The nearest earlier span that ends no sooner. All spans search at once, each skipping what its guess skipped."""
    guess = np.where(_ends_last_so_far(new_thread, end), NULL, np.arange(len(end)) - 1)
    reach = np.append(end, np.iinfo(np.int64).max)
    searching = np.flatnonzero(reach[guess] < end)
    while len(searching):
        guess[searching] = guess[guess[searching]]
        searching = searching[reach[guess[searching]] < end[searching]]
    return guess
