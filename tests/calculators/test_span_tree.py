import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from msprof_py.calculators.common import span_tree
from msprof_py.store.cache import CacheWriter
from msprof_py.store.schema import analysed
from msprof_py.store.schema.common import span_records
from msprof_py.store.view_model import CachedView
from msprof_py.store.writer import Writer
from tests.windows import small_windows

spans = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.integers(0, 12)), max_size=30)


@settings(max_examples=300)
@given(spans, st.sampled_from([1, 3, 1000]))
def test_nesting_matches_a_stack(rows, window_rows):
    thread, start, length = np.array(rows, np.int64).reshape(-1, 3).T
    end = start + length
    parents, stack = {}, []
    for row in sorted(range(len(rows)), key=lambda row: (thread[row], start[row], -end[row], -row)):
        while stack and (thread[stack[-1]] != thread[row] or end[stack[-1]] < end[row]):
            stack.pop()
        parents[row] = stack[-1] if stack else -1
        stack.append(row)
    parent, self_ns = span_tree.nest(thread, start, end)
    cache = CacheWriter(None)
    with small_windows(window_rows):
        out = Writer(cache.append, dict.fromkeys((span_records, *span_tree.SpanTree.writes), 0))
        out.write(span_records, thread_id=thread, kind_id=1, start_ns=start, end_ns=end)
        view = CachedView({table.name: cache.chunks[table.name] for table in (span_records, analysed.span_tree)})
        span_tree.SpanTree().calculate(view, out)
    stored = view.columns(analysed.span_tree)
    assert (np.maximum(stored.parent_id - 1, -1).tolist(), stored.self_ns.tolist()) == (
        parent.tolist(),
        self_ns.tolist(),
    )
    assert dict(enumerate(parent.tolist())) == parents
    assert span_tree.is_outermost(thread, start, end).tolist() == (parent == -1).tolist()
    for row in parents:
        in_children = {t for child in parents if parents[child] == row for t in range(start[child], end[child])}
        assert self_ns[row] == length[row] - len(in_children)
