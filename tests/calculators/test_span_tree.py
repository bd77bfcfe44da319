from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from msprof_py.calculators.common import span_tree

spans = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.integers(0, 12)), max_size=30)


@settings(max_examples=300)
@given(spans, st.sampled_from([1, 3, 1000]))
def test_nesting_matches_a_stack(rows, pass_size):
    thread, start, length = np.array(rows, np.int64).reshape(-1, 3).T
    end = start + length
    parents, stack = {}, []
    for row in sorted(range(len(rows)), key=lambda row: (thread[row], start[row], -end[row], -row)):
        while stack and (thread[stack[-1]] != thread[row] or end[stack[-1]] < end[row]):
            stack.pop()
        parents[row] = stack[-1] if stack else -1
        stack.append(row)
    with patch.object(span_tree, "_SPANS_PER_PASS", pass_size):
        parent, self_ns = span_tree.nest(thread, start, end)
    assert dict(enumerate(parent.tolist())) == parents
    assert span_tree.is_outermost(thread, start, end).tolist() == (parent == -1).tolist()
    for row in parents:
        in_children = {t for child in parents if parents[child] == row for t in range(start[child], end[child])}
        assert self_ns[row] == length[row] - len(in_children)
