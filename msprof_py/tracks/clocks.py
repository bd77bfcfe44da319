"""Lining up the clocks of a job's ranks. A collective ends at one moment on all its members."""

from collections.abc import Callable, Sequence

import numpy as np

from msprof_py.arrays import NULL, Frame, find, group_by, median, pick
from msprof_py.cluster.matches import first_matches
from msprof_py.results import Job, Rank, track_rows

_OPS_COMPARED = 1024


def clock_offsets(job: Job, ranks: Sequence[Rank], tick: Callable[[int], object] = int) -> dict[int, int]:
    """By how much each rank's clock is ahead of the first one's. It is taken to be the same all through the run.

    Ranks that no collective ties to the first keep their clocks, unless by those they did not even run at the same
    time. Then their first steps are made to begin together.
    """
    ends = {}
    for rank in ranks if len(ranks) > 1 else ():
        ends[rank.rank_id] = _ends(job, rank)
        tick(1)
    runs = _runs(job)
    offsets: dict[int, int] = {}
    for rank in (rank for rank in ranks if rank.rank_id not in offsets):
        (start, end), (first_start, first_end) = (runs.get(each.rank_id, (0, 0)) for each in (rank, ranks[0]))
        offsets[rank.rank_id] = 0 if start <= first_end and end >= first_start else start - first_start
        _spread(offsets, ends, [rank.rank_id])
    return offsets


def _spread(offsets: dict[int, int], ends: dict[int, Frame], latest: list[int]) -> None:
    """From the ranks that were lined up last to those that share collectives with them, and so on."""
    while latest := [rank for rank in latest if rank in ends and ends[rank].length]:
        known = Frame.concatenate([Frame(ends[rank], end_ns=ends[rank].end_ns - offsets[rank]) for rank in latest])
        known, latest = known.take(np.argsort(known.match_id, kind="stable")), []
        for rank, own in ends.items():
            if rank not in offsets and len(rows := np.flatnonzero(np.isin(own.match_id, known.match_id))):
                differences = own.end_ns[rows] - known.end_ns[find(known.match_id, own.match_id[rows])]
                offsets[rank] = int(differences[0]) + round(median(differences - differences[0]))
                latest.append(rank)


def _ends(job: Job, rank: Rank) -> Frame:
    matches = first_matches(job.view, job.job_id, rank.rank_id).take(slice(_OPS_COMPARED))
    if not matches.length or not rank.database.is_file():
        return Frame(match_id=matches.match_id[:0], end_ns=matches.match_id[:0])
    ops = track_rows.op_ends(rank, int(matches.op_id[0]), int(matches.op_id[-1]))
    end_ns = pick(ops.end_ns, find(ops.id, matches.op_id))
    return Frame(match_id=matches.match_id, end_ns=end_ns).take(end_ns != NULL)


def _runs(job: Job) -> dict[int, tuple[int, int]]:
    steps = job.step_table
    ranks = group_by(steps.rank_id)
    edges = zip(ranks.min(steps.start_ns).tolist(), ranks.max(steps.end_ns).tolist(), strict=True)
    return dict(zip(steps.rank_id[ranks.first].tolist(), edges, strict=True))
