"""Longest paths in a graph of moments: each happens as soon as all the edges into it allow."""

import numpy as np
from numpy.typing import NDArray

from msprof_py.arrays import NULL, Array, Ints, Mask

Floats = NDArray[np.float64]


class Graph:
    """Moments that no edge leads to happen at their `given` times. An edge that would close a cycle is left out."""

    def __init__(self, given: Array, source: Ints, target: Ints) -> None:
        self._all_sources = source
        self._by_target = np.argsort(target, kind="stable")
        self._first_edge = np.searchsorted(target[self._by_target], np.arange(len(given) + 1))
        place = _places(source[self._by_target].tolist(), self._first_edge.tolist())
        self.is_kept: Mask = place[source] < place[target]
        kept = np.flatnonzero(self.is_kept)
        self._order = kept[np.argsort(place[target[kept]], kind="stable")]
        self._source, self._target = source[self._order].tolist(), target[self._order].tolist()
        earliest = given.astype(np.float64)
        earliest[target[kept]] = -np.inf
        self._earliest = earliest.tolist()

    def times(self, weights: Floats) -> Floats:
        """When each moment happens. An edge with a weight of minus infinity holds nothing back."""
        times = self._earliest.copy()
        # Each moment needs the ones before it, so this cannot be done on columns.
        for source, target, weight in zip(self._source, self._target, weights[self._order].tolist(), strict=True):
            time = times[source] + weight
            if time > times[target]:
                times[target] = time
        return np.array(times)

    def chain(self, weights: Floats, times: Floats, last: int, since: float) -> Ints:
        """The edges, in order, that set the time of the moment `last`, back to the time `since`."""
        arrival = np.where(self.is_kept, times[self._all_sources] + weights, -np.inf)[self._by_target]
        target = np.repeat(np.arange(len(times)), np.diff(self._first_edge))
        is_deciding = arrival >= times[target]
        deciding = np.full(len(times), NULL)
        deciding[target[is_deciding]] = self._by_target[is_deciding]
        edges = []
        while times[last] > since and (edge := deciding[last]) != NULL:
            edges.append(edge)
            last = self._all_sources[edge]
        return np.array(edges[::-1], np.int64)


def _places(sources: list[int], first_edge: list[int]) -> Ints:
    """Each moment's place in an order that puts it after its sources, found depth first."""
    count = len(first_edge) - 1
    next_edge, is_seen = first_edge[:-1], [False] * count
    order = []
    for root in range(count):
        stack = [] if is_seen[root] else [root]
        is_seen[root] = True
        while stack:
            moment = stack[-1]
            for edge in range(next_edge[moment], first_edge[moment + 1]):
                if not is_seen[source := sources[edge]]:
                    is_seen[source], next_edge[moment] = True, edge + 1
                    stack.append(source)
                    break
            else:
                order.append(stack.pop())
    return np.argsort(order)
