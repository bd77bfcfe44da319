"""Choosing as many steps and ranks as can be replayed quickly. Work is counted in rows: 1 a host span, 3 a task."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from msprof_py.analysis.replay.changes import CannotTell
from msprof_py.arrays import NULL, Frame, match
from msprof_py.results import Job, Rank
from msprof_py.results.sampling import rows_per_ns, slowest_ranks, working_time
from msprof_py.store.schema import cluster

MOST_STEPS = 8
MOST_RANKS = 128
"""A larger job is thinned to half as many."""
RANK_ROWS = 100_000
"""No more steps of a rank are read than fit in this many rows."""
STEP_ROWS = 350_000
"""Of a step with more rows than this, only a part is read."""
JOB_ROWS = 1_200_000


class Sample(NamedTuple):
    steps: list[tuple[Rank, Frame]]
    """Consecutive steps of each sampled rank."""
    share_of_step: float
    """Less than 1 if the only step is a part of a real one."""
    is_thinned: bool
    """True if the job has too many ranks to replay them all."""
    is_damaged: bool
    margins_ns: tuple[int, int]
    """What was cut off the start and the end of a capture with no steps, as means over the ranks."""


def choose_sample(job: Job, step_ns: int, wanted_step: int | None, wanted_ranks: tuple[int, ...]) -> Sample:
    # Of some ranks only the communication may have been kept. Their compute would look like idle time.
    working = [rank for rank in job.readable_ranks if rank.device_id is not None]
    working = [rank for rank in working if rank.rank_id in job.step_table.rank_id]
    working.sort(key=lambda rank: rank.rank_id)
    if not (reference := next((rank for rank in working if rank.steps.length), None)):
        raise CannotTell(f"job {job.name} has no rank whose database is here and holds the tasks of the chosen steps.")
    steps = _in_order(reference.steps)
    rows = max(rows_per_ns(reference) * step_ns, 1)
    share = 1 if rows <= STEP_ROWS else RANK_ROWS / rows
    ranks = _choose_ranks(job, working, min(MOST_RANKS, int(JOB_ROWS / rows / share)), wanted_ranks)
    count = int(np.clip(min(RANK_ROWS, JOB_ROWS / len(ranks)) // rows, 1, min(MOST_STEPS, steps.length)))
    damaged = job.columns(cluster.damaged_steps, "model_id", "index_id")
    is_damaged = match([damaged.model_id, damaged.index_id], [steps.model_id, steps.index_id]) != NULL
    first = _most_typical(steps, count, step_ns, is_damaged, wanted_step)
    chosen = slice(first, first + count)
    own = [(rank, same) for rank in ranks if (same := _same_steps(_in_order(rank.steps), steps, chosen)).length]
    margins = [(0, 0) if job.step and job.step.marked else _margins(rank, run) for rank, run in own]
    own = [(rank, _middle(_trimmed(run, *cut), share)) for (rank, run), cut in zip(own, margins, strict=True)]
    before, after = np.mean(margins, axis=0).astype(np.int64).tolist()
    return Sample(own, share, len(ranks) < len(working), bool(is_damaged[chosen].any()), (before, after))


def _margins(rank: Rank, run: Frame) -> tuple[int, int]:
    """The start-up before the first kernel, copy or collective, and the tear-down after the last."""
    if (work := working_time(rank)) is None:
        return 0, 0
    start, length = int(run.period_start_ns[0]), int(run.period_ns[0])
    before, after = max(work.start_ns - start, 0), max(start + length - work.end_ns, 0)
    return (before, after) if before + after < length else (0, 0)


def _trimmed(run: Frame, before: int, after: int) -> Frame:
    return Frame(run, period_start_ns=run.period_start_ns + before, period_ns=run.period_ns - before - after)


def _in_order(steps: Frame) -> Frame:
    return steps.take(np.lexsort((steps.period_ns, steps.period_start_ns)))


def _most_typical(steps: Frame, count: int, step_ns: int, is_damaged: np.ndarray, wanted_step: int | None) -> int:
    """The first of `count` consecutive steps that hold the wanted one, are undamaged, and are the most typical."""

    def runs(values: np.ndarray) -> np.ndarray:
        return np.lib.stride_tricks.sliding_window_view(values, count)

    distance = np.abs(runs(steps.period_ns - steps.waiting_ns) - step_ns).sum(axis=1)
    return int(
        np.lexsort((distance, runs(is_damaged).sum(axis=1), ~runs(steps.index_id == wanted_step).any(axis=1)))[0]
    )


def _same_steps(own: Frame, reference: Frame, chosen: slice) -> Frame:
    """By their numbers or, if the ranks number their steps differently, by their positions."""
    numbers = reference.take(chosen)
    rows = np.flatnonzero(match([numbers.model_id, numbers.index_id], [own.model_id, own.index_id]) != NULL)
    return own.take(slice(rows[0], min(rows[-1] + 1, rows[0] + numbers.length)) if len(rows) else chosen)


def _middle(steps: Frame, share: float) -> Frame:
    if share == 1:
        return steps
    length, unmarked = (steps.period_ns * share).astype(np.int64), np.full(steps.length, NULL)
    start = steps.period_start_ns + (steps.period_ns - length) // 2
    return Frame(
        steps,
        period_start_ns=start,
        period_ns=length,
        host_start_ns=unmarked,
        host_end_ns=unmarked,
        waiting_ns=0 * length,
    )


def _choose_ranks(job: Job, ranks: list[Rank], most: int, wanted: tuple[int, ...]) -> list[Rank]:
    """Whole pipelines, the slowest first. The n-th rank of every stage is taken to form a pipeline."""
    if len(ranks) <= max(most, 2):
        return ranks
    stages: dict[int | None, list[Rank]] = defaultdict(list)
    for rank in ranks:
        stages[rank.stage].append(rank)
    place = {rank.rank_id: position for stage in stages.values() for position, rank in enumerate(stage)}
    width, count = max(place.values()) + 1, max(min(most, MOST_RANKS // 2) // len(stages), 2)
    slowest = dict.fromkeys(place[rank] for rank in (*wanted, *slowest_ranks(job)) if rank in place)
    # The rest are ordinary ones, from all over the job, for the slow ones to be compared with.
    spread = np.random.default_rng(0).permutation(width).tolist()
    places = list(dict.fromkeys([*list(slowest)[: max(count // 2, len(wanted))], *spread]))[:count]
    return [rank for rank in ranks if place[rank.rank_id] in places]
