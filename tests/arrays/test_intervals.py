import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from msprof_py.arrays.intervals import Intervals, covered, intersect, margins, merge, shared, subtract

spans = st.lists(st.tuples(st.integers(-20, 40), st.integers(0, 12)).map(lambda s: (s[0], s[0] + s[1])), max_size=10)


def intervals(pairs):
    return Intervals(*np.array(pairs, np.int64).reshape(-1, 2).T)


def points(pairs):
    return {point for start, end in pairs for point in range(start, end)}


def points_of_union(union):
    assert (union.start < union.end).all() and (union.end[:-1] < union.start[1:]).all()
    return points(zip(*union, strict=True))


@given(spans, spans)
def test_set_operations_match_sets_of_points(first, second):
    one, other = merge(intervals(first)), merge(intervals(second))
    assert points_of_union(merge(intervals(first), intervals(second))) == points(first) | points(second)
    assert points_of_union(intersect(one, other)) == points(first) & points(second)
    assert points_of_union(subtract(one, other)) == points(first) - points(second)


@given(spans)
def test_shared_time_is_where_two_or_more_are_open(some):
    twice = {point for point in points(some) if sum(start <= point < end for start, end in some) > 1}
    assert points_of_union(shared(intervals(some))) == twice


@given(spans, spans)
def test_covered_length_and_margins_match_counting(work, queries):
    union = merge(intervals(work))
    inside = [points(work) & points([query]) for query in queries]
    assert covered(union, *intervals(queries)).tolist() == [len(found) for found in inside]
    reach = [max(found) + 1 - min(found) if found else 0 for found in inside]
    assert margins(union, *intervals(queries)).tolist() == [e - s - r for (s, e), r in zip(queries, reach, strict=True)]
