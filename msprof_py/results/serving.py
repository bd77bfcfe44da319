"""The steps of an inference engine, prefill and decode apart."""

import msgspec
import numpy as np

from msprof_py.arrays import NULL, encode, group_by
from msprof_py.results.model import Job, Rank
from msprof_py.results.steps import served_steps, typical_step
from msprof_py.vocabulary.rows import Rows

_PHASES = ("prefill", "mixed", "decode")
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


def phases(job: Job) -> Rows[Phase]:
    """For the chosen steps. Empty if no engine annotated them."""
    return Rows(_phase(job, rank, phase) for rank in job.readable_ranks[:1] for phase in steps_by_phase(job))


def steps_by_phase(job: Job) -> dict[str, list[int]]:
    """The numbers of the first rank's steps."""
    table = job.step_table
    table = table.take(np.isin(table.rank_id, [rank.rank_id for rank in job.readable_ranks[:1]]))
    return {phase: own for phase in _PHASES if (own := table.index_id[table.phase == phase].tolist())}


def in_step(job: Job) -> list[int]:
    """The ranks whose steps have the phases of the first rank's. Other replicas serve requests of their own."""
    table = job.step_table
    steps, phase = group_by(table.index_id), encode(table.phase)
    others = table.rank_id[phase != phase[steps.first][steps.of_row]]
    return [rank.rank_id for rank in job.readable_ranks if rank.rank_id not in others]


def _phase(job: Job, rank: Rank, phase: str) -> Phase:
    table, said = job.step_table.take(job.step_table.phase == phase), served_steps(rank)
    own, said, typical = (
        table.take(table.rank_id == rank.rank_id),
        said.take(said.phase == phase),
        typical_step(job, table),
    )
    assert typical
    tokens, total_ns = None if NULL in own.tokens else int(own.tokens.sum()), int(own.period_ns.sum())
    is_full = (said.graph_launches <= _MOST_GRAPHS) & (said.graph_kernels >= _FULL_GRAPH_SHARE * said.kernels)
    modes = np.where(said.graph_launches == 0, "eager", np.where(is_full, "graph", "piecewise")).tolist()
    return Phase(
        phase=phase,
        engine=said.engine[0],
        rank_id=rank.rank_id,
        steps=own.length,
        step_ns=typical.period_ns,
        max_step_ns=typical.max_ns,
        total_ns=total_ns,
        waiting_ns=int(own.waiting_ns.sum()),
        idle_share=int(own.free_ns.sum()) / total_ns if total_ns else 0,
        requests=None if NULL in said.requests else float(said.requests.mean()),
        tokens=tokens,
        tokens_per_second=tokens * 1e9 / total_ns if tokens is not None and total_ns else None,
        mode=max(("eager", "piecewise", "graph"), key=modes.count),
        eager_steps=modes.count("eager"),
    )


def has_found_steps(job: Job) -> bool:
    """Whether the steps come from the repetition of kernels, since the capture marks none."""
    return any(rank.query("SELECT 1 FROM repetitions WHERE device_id = :device") for rank in job.readable_ranks[:1])
