"""Joining the ranks' models at their collectives.

A collective ends on all its ranks one transfer after the last of them has arrived. The transfer is the duration of the
shortest member, which waited for nobody, so the ranks' clocks are never compared. Where members are absent, the same op
of a peer may stand in for them.
"""

import numpy as np

from msprof_py.analysis.replay.barriers import add_hidden_barriers
from msprof_py.analysis.replay.rank_model import Edge, Model
from msprof_py.arrays import NULL, Frame, Groups, Ints, Mask, encode, group_by, neighbours, occurrence, pick
from msprof_py.vocabulary.op_types import Pattern, pattern_of

_REFERENCES = {
    "moments": {"stretch": "stretches"},
    "edges": {"source": "moments", "target": "moments", "task": "tasks", "span": "spans"},
    "stretches": {"span": "spans"},
    "tasks": {"span": "spans", "started": "moments", "ended": "moments", "step_row": "steps"},
    "spans": {"parent": "spans"},
    "steps": dict.fromkeys(("begun", "done", "host_begun", "host_done"), "moments"),
}
"""For each frame of a model, its columns that hold rows of another."""
_NOTICEABLE_NS = 50_000
_COINCIDENCE = 0.05
"""The share of a wait by which the ranks' clocks may be off."""


def model_job(
    ranks: dict[int, Model], peer_sets: dict[int, int], world_size: int, *, is_thinned: bool, guesses: bool
) -> Model:
    """The tasks need a `match_id`. Moments get a `clock_ns`, which counts from about one instant on all ranks."""
    model = _concatenate(ranks)
    tasks = model.tasks
    model.steps["is_thinned"] = np.full(model.steps.length, is_thinned)
    tasks["work_ns"] = tasks.end_ns - tasks.start_ns
    # Tasks are of one kind if they have the same name, and ops if they have the same type and sizes.
    labels = np.where(tasks.op_id == NULL, tasks.name, tasks.op_type)
    tasks["kind"] = group_by(encode(labels), tasks.op_id == NULL, tasks.bytes, tasks.group_size).of_row
    tasks["turn"] = occurrence([tasks.rank, tasks.period, tasks.kind], tasks.start_ns)
    tasks["peer_set"] = np.array([peer_sets[rank] for rank in ranks])[np.searchsorted(list(ranks), tasks.rank)]
    ops = np.flatnonzero(tasks.op_id != NULL)
    matches = group_by(np.where(tasks.match_id[ops] == NULL, NULL - ops, tasks.match_id[ops]))
    types = group_by(tasks.kind[ops])
    pattern = np.array([pattern_of(name) for name in tasks.op_type[ops[types.first]]], np.int64)[types.of_row]
    _set_clocks(model, ops, matches, pattern)
    if guesses:
        add_hidden_barriers(model)
    is_pair = np.isin(pattern, (Pattern.SEND, Pattern.RECEIVE, Pattern.EXCHANGE))
    size = np.where(is_pair, 2, np.where(tasks.group_size[ops] == NULL, max(world_size, 2), tasks.group_size[ops]))
    tasks["lacks_peers"] = np.zeros(tasks.length, bool)
    # A group of unknown size can lack ranks only if the job does.
    may_lack = (tasks.group_size[ops] != NULL) | (len(ranks) < max(world_size, 2))
    tasks.lacks_peers[ops] = may_lack & (matches.sizes()[matches.of_row] < size)
    _join(model, ops, matches, pattern, is_thinned=is_thinned, guesses=guesses)
    return model


def _concatenate(ranks: dict[int, Model]) -> Model:
    counts = dict.fromkeys(_REFERENCES, 0)
    for rank_id, model in ranks.items():
        frames = vars(model)
        for name, references in _REFERENCES.items():
            frame = frames[name]
            frame.update(
                {key: np.where(frame[key] == NULL, NULL, frame[key] + counts[to]) for key, to in references.items()}
            )
            frame["rank"] = np.full(frame.length, rank_id)
        counts = {name: count + frames[name].length for name, count in counts.items()}
    return Model(**{name: Frame.concatenate([vars(model)[name] for model in ranks.values()]) for name in _REFERENCES})


def _set_clocks(model: Model, ops: Ints, matches: Groups, pattern: Ints) -> None:
    """Only the ranks' head starts depend on this. They follow from the members of a collective ending together."""
    moments, steps = model.moments, model.steps
    firsts = steps.take(group_by(steps.rank).first)
    rank, duration = np.searchsorted(firsts.rank, model.tasks.rank[ops]), model.tasks.work_ns[ops]
    end = model.tasks.end_ns[ops] - firsts.period_start_ns[rank]
    # A send may end before its receive starts, unless one of the two had to wait for the other.
    has_waited = (matches.max(duration) > 2 * matches.min(duration))[matches.of_row]
    is_sure = has_waited | ~np.isin(pattern, (Pattern.SEND, Pattern.RECEIVE))
    shift = np.full(firsts.length, np.nan)
    while (is_unknown := np.isnan(shift)).any():
        known_end = np.full(len(matches.first), np.nan)
        np.fmax.at(known_end, matches.of_row, end + shift[rank])
        difference = known_end[matches.of_row] - end
        usable = is_unknown[rank] & ~np.isnan(difference)
        usable = usable & is_sure if (usable & is_sure).any() else usable
        for number in np.unique(rank[usable]):
            shift[number] = np.median(difference[usable & (rank == number)])
        if not usable.any():
            shift[is_unknown.argmax()] = 0
    origin = firsts.period_start_ns - shift.astype(np.int64)
    moments["clock_ns"] = moments.time_ns - origin[np.searchsorted(firsts.rank, moments.rank)]


def _join(model: Model, ops: Ints, matches: Groups, pattern: Ints, *, is_thinned: bool, guesses: bool) -> None:
    tasks, edges, moments = model.tasks, model.edges, model.moments
    duration, present = tasks.work_ns[ops], matches.sizes()[matches.of_row]
    shortest = matches.min(duration)[matches.of_row]
    # Even the shortest member may have waited for a rank that is absent. HCCL's tasks say for how long.
    transfer = np.maximum(matches.min(duration - tasks.peer_wait_ns[ops])[matches.of_row], 0)
    transfer = np.where(tasks.lacks_peers[ops], transfer, shortest)
    needs_one = tasks.lacks_peers[ops] & (guesses and not is_thinned)
    waiting, stand_in, left_ns, early_ns = _stand_ins(model, ops, matches, needs_one)
    shortest_of = matches.min(duration)
    shortest_of[waiting] = left_ns
    has_stand_in = np.isin(matches.of_row, waiting)
    goes_alone = ((present == 1) & ~has_stand_in) | _never_waits(pattern, duration, shortest, present)
    shortest = shortest_of[matches.of_row]
    transfer = np.minimum(transfer, shortest)
    tasks["may_be_waiting"] = tasks.lacks_peers & (tasks.peer_wait_ns == 0) & (not is_thinned)
    tasks.may_be_waiting[ops[has_stand_in]] = False
    tasks.work_ns[ops] = np.where(goes_alone & (present > 1), duration, transfer)

    work = np.flatnonzero((edges.kind == Edge.WORK) & (edges.target == pick(tasks.ended, edges.task)))
    work = work[np.argsort(edges.task[work])][ops]
    edges.work_ns[work] = tasks.work_ns[ops]
    edges.latency_ns[work] = 0 if is_thinned else shortest - transfer
    arrived = moments.length + matches.of_row
    edges.source[work[~goes_alone]] = arrived[~goes_alone]
    arrivals = edges.take(work)
    arrivals.update(source=tasks.started[ops], target=arrived, kind=np.full(len(ops), Edge.JOIN))
    arrivals.update(work_ns=np.zeros_like(ops), latency_ns=np.zeros_like(ops))
    meetings = moments.take(tasks.started[ops[matches.first]])
    meetings.gap_ns[:] = 0
    ties = arrivals.take(matches.first[waiting])
    ties.update(source=moments.length + stand_in, latency_ns=-early_ns, is_guess=np.ones(ties.length, bool))
    model.edges, model.moments = Frame.concatenate([edges, arrivals, ties]), Frame.concatenate([moments, meetings])


def _stand_ins(model: Model, ops: Ints, matches: Groups, lacks_peers: Mask) -> tuple[Ints, Ints, Ints, Ints]:
    """If an op that lacks members lasts until the same op of a peer can start, both were waiting for the same thing.

    Kept as a fixed time, that wait would hide all that mending its cause gains. Returns the matches that waited, the
    match whose last arrival stands in for each, the time that was left then, and by how much that began before it.
    """
    own = model.tasks.only("peer_set", "period", "kind", "turn", "work_ns", "ended").take(ops)
    place, end = group_by(own.peer_set, own.period, own.kind, own.turn).of_row, model.moments.clock_ns[own.ended]
    shortest = matches.min(own.work_ns)[matches.of_row]
    rows = np.flatnonzero(lacks_peers & (own.work_ns == shortest))
    rows = rows[group_by(matches.of_row[rows]).first]
    latest = end[rows] + (_COINCIDENCE * shortest[rows]).astype(np.int64)
    like, _ = neighbours([place], end - shortest, [place[rows]], latest)
    since = end[rows] - (end - shortest)[like]
    left = np.maximum(since, shortest[like])
    found = (like != NULL) & (shortest[rows] > 2 * left + _NOTICEABLE_NS)
    return matches.of_row[rows[found]], matches.of_row[like[found]], left[found], (left - since)[found]


def _never_waits(pattern: Ints, duration: Ints, shortest: Ints, present: Ints) -> Mask:
    """Sends wait for their receivers, unless hardly any in the job did: then they are taken to be buffered."""
    is_send = (pattern == Pattern.SEND) & (present > 1)
    has_waited = is_send & (duration > 1.5 * shortest + _NOTICEABLE_NS)
    is_buffered: Mask = is_send & (has_waited.sum() <= 0.01 * is_send.sum())
    return is_buffered
