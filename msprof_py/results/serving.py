"""The steps of an inference engine, prefill and decode apart."""

from collections.abc import Collection
from statistics import median
from typing import NamedTuple

import msgspec
from sqlalchemy import RowMapping

from msprof_py.ranks import RankList
from msprof_py.results.model import Job, Rank
from msprof_py.results.work import readable
from msprof_py.selection import Selection, StepRange
from msprof_py.shown import Rows

_PHASES = ("prefill", "mixed", "decode")
_WAIT_FOR_REQUESTS_NS = 50_000_000
"""A scheduler takes far less than this between two steps. After a longer pause, the engine had nothing to do."""
_FULL_GRAPH_SHARE = 0.8
_MOST_GRAPHS = 2
"""A full graph is one launch, or two with a draft model. Piecewise graphs take one for each layer."""


class Phase(msgspec.Struct):
    """The steps of one phase on one rank. Its tensor-parallel peers serve the same tokens; other replicas do not."""

    phase: str
    """`prefill`, `decode`, or `mixed` for steps that do both."""
    engine: str
    rank_id: int
    steps: int
    step_ns: int
    """The median step, without the time in which the engine waited for requests."""
    max_step_ns: int
    total_ns: int
    waiting_ns: int
    """Time before these steps in which the engine waited for requests."""
    idle_share: float
    """The share of `total_ns` in which the device neither computed nor communicated."""
    requests: float | None
    """The mean of a step."""
    tokens: int | None
    """Over all the steps. None if the engine did not count them all."""
    tokens_per_second: float | None
    mode: str
    """How most of the steps ran: `graph`, `piecewise` or `eager`."""
    eager_steps: int


class Served(NamedTuple):
    """One step."""

    tokens: int | None
    waiting_ns: int
    """The part of its period in which the engine waited for requests."""


def phases(job: Job) -> Rows[Phase]:
    """For the chosen steps of the first rank. Empty if no engine annotated them."""
    return Rows(_phase(own, rank.rank_id) for rank in readable(job)[:1] for own in _by_phase(rank).values())


def steps_by_phase(job: Job) -> dict[str, dict[int, Served]]:
    """The same steps, by their phase and their `index_id`."""
    return {
        phase: {step["index_id"]: _served(step) for step in own}
        for rank in readable(job)[:1]
        for phase, own in _by_phase(rank).items()
    }


def _by_phase(rank: Rank) -> dict[str, list[RowMapping]]:
    steps = rank.query(
        """SELECT v.*, s.period_ns, p.compute_ns + p.exposed_communication_ns AS busy_ns,
               s.host_start_ns - s.period_start_ns AS pause_ns
           FROM serving_steps v JOIN steps s USING (device_id, index_id)
           JOIN period_breakdown p USING (device_id, index_id)
           WHERE v.device_id = :device AND chosen_step(v.index_id) ORDER BY v.index_id"""
    )
    return {phase: own for phase in _PHASES if (own := [step for step in steps if step["phase"] == phase])}


def _served(step: RowMapping) -> Served:
    counts = step["prefill_tokens"], step["decode_tokens"]
    pause_ns = min(step["pause_ns"], step["period_ns"] - step["busy_ns"])
    return Served(None if None in counts else sum(counts), pause_ns if pause_ns > _WAIT_FOR_REQUESTS_NS else 0)


def in_step(job: Job) -> list[int]:
    """The ranks whose steps have the phases of the first rank's. Other replicas serve requests of their own."""
    first, *others = (
        {step["index_id"]: phase for phase, own in _by_phase(rank).items() for step in own} for rank in readable(job)
    )
    agrees = (all(first.get(index, phase) == phase for index, phase in own.items()) for own in (first, *others))
    return [rank.rank_id for rank, is_peer in zip(readable(job), agrees, strict=True) if is_peer]


class SomeSteps(Job):
    """A job narrowed to steps that need not follow each other. Only those that do can be replayed."""

    def __init__(self, job: Job, index_ids: Collection[int], rank_ids: Collection[int]) -> None:
        super().__init__(job.result, job.row, job.left_out)
        self.index_ids = ", ".join(f"{index:d}" for index in index_ids)
        ranks = job.selection.ranks if len(rank_ids) == len(job.ranks) else RankList.of(rank_ids)
        self.selection = Selection(StepRange(min(index_ids), max(index_ids)), ranks)
        self.all_ranks = [_RankOfSomeSteps(self, rank.row) for rank in job.all_ranks]
        self.ranks = [rank for rank in self.all_ranks if ranks is None or rank.rank_id in ranks]

    def _condition(self, name: str, column: str) -> str:
        return f"{column} IN ({self.index_ids})" if name == "chosen_step" else super()._condition(name, column)


class _RankOfSomeSteps(Rank):
    def _condition(self, name: str, column: str) -> str:
        return self.job._condition(name, column) if name == "chosen_step" else super()._condition(name, column)


def _phase(steps: list[RowMapping], rank_id: int) -> Phase:
    counts, waits = zip(*map(_served, steps), strict=True)
    times = [step["period_ns"] - wait for step, wait in zip(steps, waits, strict=True)]
    tokens, total_ns = None if None in counts else sum(counts), sum(times)
    requests, modes = [step["requests"] for step in steps], [_mode(step) for step in steps]
    return Phase(
        phase=steps[0]["phase"],
        engine=steps[0]["engine"],
        rank_id=rank_id,
        steps=len(steps),
        step_ns=int(median(times)),
        max_step_ns=max(times),
        total_ns=total_ns,
        waiting_ns=sum(waits),
        idle_share=1 - sum(step["busy_ns"] for step in steps) / total_ns if total_ns else 0,
        requests=None if None in requests else sum(requests) / len(steps),
        tokens=tokens,
        tokens_per_second=tokens * 1e9 / total_ns if tokens is not None and total_ns else None,
        mode=max(("eager", "piecewise", "graph"), key=modes.count),
        eager_steps=modes.count("eager"),
    )


def _mode(step: RowMapping) -> str:
    if not step["graph_launches"]:
        return "eager"
    is_full = step["graph_launches"] <= _MOST_GRAPHS and step["graph_kernels"] >= _FULL_GRAPH_SHARE * step["kernels"]
    return "graph" if is_full else "piecewise"


def unmarked_repeats(job: Job) -> tuple[int, int] | None:
    """How many steps `--find-steps` would find, and their usual length, if the job has no marks and plainly repeats."""
    for rank in readable(job)[:1]:
        for row in rank.query("SELECT count, step_ns FROM repetitions WHERE device_id = :device"):
            return row["count"], row["step_ns"]
    return None
