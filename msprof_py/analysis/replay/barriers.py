"""Barriers that the capture does not show, such as an average of the loss over the replicas that was left out.

If a task starts late for no recorded reason, but just when another rank has reached the same point, it was waiting for
that rank. Kept as a fixed gap, that wait would hide all that mending the other rank gains.
"""

import numpy as np

from msprof_py.analysis.replay.rank_model import Edge, Model
from msprof_py.arrays import NULL, Frame, Ints, group_by, order_by, pick, run_starts

_LONG_NS = 200_000
_COINCIDENCE = 0.05
"""Two times coincide if they differ by less than this share of the gap."""


def add_hidden_barriers(model: Model) -> None:
    """The same point is the same task of a step on a peer or on any rank, or another member of a collective."""
    tasks = model.tasks
    if model.moments.gap_ns[tasks.started].max(initial=0) <= _LONG_NS:
        return
    for circle in (tasks.peer_set, np.zeros_like(tasks.peer_set)):
        _add(model, tasks.started, group_by(circle, tasks.period, tasks.kind, tasks.turn).of_row)
    is_matched = tasks.match_id != NULL
    _add(model, tasks.started[is_matched], group_by(tasks.match_id[is_matched]).of_row)


def _add(model: Model, starts: Ints, point: Ints) -> None:
    moments, edges = model.moments, model.edges
    start, gap = moments.clock_ns[starts], moments.gap_ns[starts]
    ready = start - gap
    order = order_by(point, then=-ready)
    last = order[run_starts(point[order])][point]
    distance = np.minimum(abs(start - ready[last]), abs(start - start[last]))
    shows = (gap > _LONG_NS) & (distance < _COINCIDENCE * gap) & (ready[last] - ready > gap / 2)
    points, example = np.unique(point[shows], return_index=True)
    is_member = np.isin(point, points)
    barrier = np.full(moments.length, NULL)
    barrier[starts[is_member]] = moments.length + np.searchsorted(points, point[is_member])

    arrivals = edges.take(barrier[edges.target] != NULL)
    arrivals["target"] = barrier[arrivals.target]
    waited = is_member & (start - ready[last] > -_COINCIDENCE * gap)
    moments.gap_ns[starts[waited]] = np.maximum(start - ready[last], 0)[waited]
    releases = Frame({name: np.zeros(np.count_nonzero(waited), np.int64) for name in edges})
    releases.update(source=barrier[starts[waited]], target=starts[waited], is_guess=np.ones(releases.length, bool))
    releases.kind[:], releases.task[:], releases.span[:] = Edge.JOIN, NULL, NULL
    barriers = moments.take(pick(starts, last[shows][example]))
    barriers.gap_ns[:] = 0
    model.edges, model.moments = Frame.concatenate([edges, arrivals, releases]), Frame.concatenate([moments, barriers])
