import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from msprof_py.analysis.replay.columns import enclosing, subtree_sums
from msprof_py.analysis.replay.graph import Graph

EDGES = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(-3, 20)), max_size=30)


@given(EDGES)
def test_times_are_longest_paths_and_only_cycles_lose_edges(edges):
    source, target, weights = np.array(edges, np.int64).reshape(-1, 3).T
    graph = Graph(np.arange(10), source, target)
    kept = [edge for edge, is_kept in zip(edges, graph.is_kept, strict=True) if is_kept]

    def longest(moment):
        return max((longest(first) + ns for first, last, ns in kept if last == moment), default=moment)

    def leads(first, last):
        return first == last or any(leads(after, last) for before, after, _ in kept if before == first)

    times = graph.times(weights.astype(float))
    assert times.tolist() == [longest(moment) for moment in range(10)]
    assert all(leads(last, first) for first, last, _ in set(edges) - set(kept))
    chain = graph.chain(weights.astype(float), times, 9, -np.inf)
    assert (source[chain[0]] if len(chain) else 9) + weights[chain].sum() == times[9]


@given(st.lists(st.tuples(st.integers(1, 3), st.booleans()), max_size=40))
def test_questions_about_trees_agree_with_walking_up_them(spans):
    parent = np.array([max(row - distance, -1) for row, (distance, _) in enumerate(spans)], np.int64)
    chosen = np.array([is_chosen for _, is_chosen in spans], bool)

    def line(row):
        return [] if row < 0 else [row, *line(parent[row])]

    rows = range(len(spans))
    assert enclosing(parent, chosen).tolist() == [next((up for up in line(row) if chosen[up]), -1) for row in rows]
    sums = [sum(below for below in rows if row in line(below)) for row in rows]
    assert subtree_sums(parent, np.arange(len(spans))).tolist() == sums
