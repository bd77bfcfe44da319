"""The step table: a row for each rank and step. Every typical step, spread and selection follows from it."""

from typing import TYPE_CHECKING

import msgspec
import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, encode, find, group_by, match, median, pick, robust_spread
from msprof_py.store.schema import cluster
from msprof_py.vocabulary.rows import Rows

if TYPE_CHECKING:
    from msprof_py.results.model import Job, Rank

PARTS = (
    "compute_ns",
    "exposed_communication_ns",
    "communication_ns",
    "memory_ns",
    "launch_wait_ns",
    "bubble_ns",
    "margin_ns",
)
UNUSUAL_STEP = 1.5
"""From this many times the typical step of its phase, a step is worth pointing out."""
_KEYS = ("rank_id", "model_id", "index_id")
_WAIT_FOR_REQUESTS_NS = 50_000_000
"""A scheduler takes far less than this between two steps. After a longer pause, the engine had nothing to do."""
_MOST_RANKS_ASKED = 64


class Period(msgspec.Struct):
    """One step, as a mean over the ranks. Compute, exposed communication and free time add up to `period_ns`."""

    model_id: int
    index_id: int
    period_ns: int
    """By a stopwatch, without the time in which an inference engine waited for requests."""
    compute_ns: int
    exposed_communication_ns: int
    communication_ns: int
    memory_ns: int
    launch_wait_ns: int
    bubble_ns: int
    margin_ns: int
    free_ns: int = 0
    phase: str | None = None
    """`prefill`, `mixed` or `decode`, where an inference engine says so."""

    def __post_init__(self) -> None:
        self.free_ns = max(self.period_ns - self.compute_ns - self.exposed_communication_ns, 0)


class StepTime(Period, kw_only=True):
    """The step of median length; of an even number, the mean of the middle two. Only steps of one phase count."""

    steps: int
    damaged_steps: int
    """How many of them lost records on some rank. Unless most did, the median is of the others."""
    marked: bool
    """False if the capture has no steps, or the window holds no whole one, so that all of it stands for one."""
    min_ns: int
    max_ns: int
    mean_ns: int
    spread_ns: int
    """How far steps usually lie from the median: a standard deviation that outliers do not move."""


def step_table(job: "Job") -> Frame:
    """The chosen steps of the chosen ranks. Where several graphs run, those of the graph that takes the most time.

    Beside rank_id, start_ns, end_ns and the fields of `Period`, it has:
    - `waiting_ns`: the wait for requests, which comes first and is no part of `period_ns`; `tokens`, or -1.
    - `is_damaged`: records of the step are lost or absurd.
    - `wait_ns`: how long the rank waited in collectives for others to arrive; -1 if that is not known.
    - `delay_ns`: how long it kept a peer waiting through its own fault, partly behind the peer's own compute.
    - `cost_ns`: the most that this can have added to the step.
    """
    steps = job.columns(cluster.period_breakdown, *_KEYS, "start_ns", "end_ns", "span_ns", *PARTS)
    if job.is_within_a_step:
        steps = _of_window(job, steps)
    graphs = group_by(steps.model_id)
    steps = steps.take(graphs.of_row == graphs.sum(steps.span_ns).argmax()) if steps.length else steps
    steps = steps.take(~_is_unmarked_among_marked(steps))
    _add_serving(job, steps)
    steps["period_ns"] = steps.pop("span_ns") - steps.waiting_ns
    steps["free_ns"] = np.maximum(steps.period_ns - steps.compute_ns - steps.exposed_communication_ns, 0)
    steps.update({name: np.minimum(steps[name], steps.free_ns) for name in ("launch_wait_ns", "margin_ns")})
    damaged = job.columns(cluster.damaged_steps, *_KEYS)
    steps["is_damaged"] = _rows_in(damaged, steps) != NULL
    _add_waits(job, steps)
    return steps.take(np.lexsort((steps.rank_id, steps.index_id)))


def _rows_in(other: Frame, steps: Frame) -> Ints:
    return match([other[key] for key in _KEYS], [steps[key] for key in _KEYS])


def _of_window(job: "Job", no_steps: Frame) -> Frame:
    rows = [no_steps]
    for rank in job.ranks:
        if rank.has_kernels and rank.device and (own := rank.steps).length:
            figures = rank.device.breakdown(own.start_ns, own.end_ns)
            figures.update(own.only("model_id", "index_id", "start_ns", "end_ns"))
            figures.update(rank_id=np.array([rank.rank_id]), bubble_ns=np.zeros(1, np.int64))
            rows.append(figures.only(*no_steps))
    return Frame.concatenate(rows)


def _is_unmarked_among_marked(steps: Frame) -> Mask:
    """A rank with no marks has its whole run as step 0, which is no step of the others."""
    ranks = group_by(steps.rank_id)
    is_lone = (ranks.sizes() == 1)[ranks.of_row] & (steps.index_id == 0)
    others = steps.take(~is_lone)
    is_far_longer = steps.span_ns > UNUSUAL_STEP * others.span_ns.max(initial=0)
    is_unmarked: Mask = is_lone & (others.length > 0) & (is_far_longer | (0 not in others.index_id))
    return is_unmarked


def served_steps(rank: "Rank") -> Frame:
    """What an inference engine said of the rank's chosen steps, by index_id, and the wait for requests before each."""
    steps = rank.frame(
        """SELECT v.index_id, engine, phase, ifnull(requests, -1) AS requests, kernels, graph_kernels, graph_launches,
               ifnull(prefill_tokens + decode_tokens, -1) AS tokens,
               min(s.host_start_ns - s.period_start_ns, p.free_ns) AS waiting_ns
           FROM serving_steps v JOIN steps s USING (device_id, index_id)
           JOIN period_breakdown p USING (device_id, index_id)
           WHERE v.device_id = :device AND chosen_step(v.index_id) ORDER BY v.index_id""",
        texts=("engine", "phase"),
    )
    steps.waiting_ns[steps.waiting_ns <= _WAIT_FOR_REQUESTS_NS] = 0
    return steps


def _add_serving(job: "Job", steps: Frame) -> None:
    steps.update(phase=np.full(steps.length, None), tokens=np.full(steps.length, NULL))
    steps["waiting_ns"] = np.zeros(steps.length, np.int64)
    for rank in job.readable_ranks:
        if not (served := served_steps(rank)).length:
            return  # no engine, so a thousand ranks need not be opened
        own = np.flatnonzero(steps.rank_id == rank.rank_id)
        for name, missing in (("phase", None), ("tokens", NULL), ("waiting_ns", 0)):
            steps[name][own] = pick(served[name], find(served.index_id, steps.index_id[own]), missing)


def _add_waits(job: "Job", steps: Frame) -> None:
    excesses = ("kernels_ns", "idle_ns", "transfer_ns")
    delays = job.columns(cluster.step_delays, *_KEYS, "wait_ns", "delay_ns", *excesses, of_all_ranks=True)
    turns = group_by(delays.model_id, delays.index_id)
    own_ns = sum(np.maximum(delays[name], 0) for name in excesses)
    # Ranks that are equally slow share the blame between them. With no excess, the waiting is all that is known.
    delays["cost_ns"] = np.minimum(
        np.where(10 * own_ns < delays.delay_ns, delays.delay_ns, own_ns), turns.sum(delays.delay_ns)[turns.of_row]
    )
    rows = _rows_in(delays, steps)
    steps.update(
        wait_ns=pick(delays.wait_ns, rows), **{name: pick(delays[name], rows, 0) for name in ("delay_ns", "cost_ns")}
    )
    for rank in job.readable_ranks[:_MOST_RANKS_ASKED] if job.missing_ranks else ():
        # HCCL's own tasks show the waiting for ranks that were not captured.
        stalls = rank.frame(
            """SELECT index_id, sum(wait_ns) AS wait_ns FROM collectives WHERE device_id = :device AND wait_ns > 0
               AND index_id NOTNULL AND chosen_step(index_id) GROUP BY 1 ORDER BY 1"""
        )
        own = np.flatnonzero(steps.rank_id == rank.rank_id)
        steps.wait_ns[own] = np.maximum(
            steps.wait_ns[own], pick(stalls.wait_ns, find(stalls.index_id, steps.index_id[own]))
        )
    steps["wait_ns"] = np.minimum(steps.wait_ns, steps.communication_ns)


def by_step(table: Frame) -> Frame:
    """A row for each step, with means over its ranks. Its phase and its tokens are the first rank's."""
    steps = group_by(table.index_id)
    means = Frame({name: steps.sum(table[name]) // steps.sizes() for name in ("period_ns", "waiting_ns", *PARTS)})
    means.update(table.only("model_id", "index_id", "phase", "tokens").take(steps.first))
    means["free_ns"] = np.maximum(means.period_ns - means.compute_ns - means.exposed_communication_ns, 0)
    return Frame(means, is_damaged=steps.max(table.is_damaged))


def periods(job: "Job") -> Rows[Period]:
    """The chosen steps, in order."""
    return Rows(Period(**vars(row)) for row in by_step(job.step_table).only(*Period.__struct_fields__).rows())


def main_phase(table: Frame) -> Frame:
    """The rows of the phase that has the most steps. Other programs than inference engines have only one."""
    phases = group_by(encode(table.phase))
    return table.take(phases.of_row == phases.sizes().argmax()) if table.length else table


def typical_step(job: "Job", table: Frame | None = None) -> StepTime | None:
    """Of the job's step table, or of some of its rows."""
    every = by_step(main_phase(job.step_table if table is None else table))
    if not every.length:
        return None
    every = every.take(np.argsort(every.period_ns, kind="stable"))
    steps = every.take(~every.is_damaged) if 2 * every.is_damaged.sum() <= every.length else every
    middle = steps.take(np.array([steps.length - 1, steps.length]) // 2)
    is_lone_run = every.length == 1 and middle.index_id[0] == 0 and not _has_marks(job)
    return StepTime(
        model_id=int(middle.model_id[0]),
        index_id=int(middle.index_id[0]),
        phase=middle.phase[0],
        **{name: int(middle[name].sum()) // 2 for name in ("period_ns", *PARTS)},
        steps=every.length,
        damaged_steps=int(every.is_damaged.sum()),
        marked=not (is_lone_run or job.is_within_a_step),
        min_ns=int(every.period_ns[0]),
        max_ns=int(every.period_ns[-1]),
        mean_ns=int(every.period_ns.sum()) // every.length,
        spread_ns=round(robust_spread(steps.period_ns)),
    )


def _has_marks(job: "Job") -> bool:
    """A lone step 0 may be a real one."""
    marks = "SELECT 1 FROM host_steps UNION ALL SELECT 1 FROM iterations LIMIT 1"
    return any(rank.query(marks) for rank in job.readable_ranks[:1])


def unusual_steps(job: "Job", least_ratio: float = UNUSUAL_STEP) -> Frame:
    """The steps that take far longer than others of their phase, worst first, with that `usual_ns`.

    A step that serves more tokens than the others may take longer in proportion. One with no count is not judged.
    """
    steps = by_step(job.step_table)
    steps["usual_ns"], allowance = np.zeros(steps.length, np.int64), np.full(steps.length, np.inf)
    is_later = np.arange(steps.length) > 0  # the first step may be warm-up
    for phase in set(steps.phase):
        own = np.equal(steps.phase, phase) & ((steps.tokens > 0) | (phase is None))
        if own.sum() >= 3:
            usual = typical_step(job, job.step_table.take(np.isin(job.step_table.index_id, steps.index_id[own])))
            steps.usual_ns[own] = usual.period_ns if usual else 0
            allowance[own] = np.maximum(steps.tokens[own] / median(steps.tokens[own & is_later]), 1)
    ratio = steps.period_ns / np.maximum(steps.usual_ns, 1)
    chosen = np.flatnonzero(ratio >= least_ratio * allowance)
    return Frame(steps, is_first=~is_later).take(chosen[np.argsort(-ratio[chosen], kind="stable")])


def straggler_cost_ns(job: "Job", rank_ids: list[int]) -> Frame:
    """By index_id, the most that these ranks can have added to each step: the time that they needed beyond peers."""
    table = job.with_all_ranks().step_table
    steps = group_by(table.index_id)
    return Frame(
        index_id=table.index_id[steps.first], cost_ns=steps.max(table.cost_ns * np.isin(table.rank_id, rank_ids))
    )
