"""The steps of an inference engine, prefill and decode apart."""

from statistics import median

import msgspec
from sqlalchemy import RowMapping

from msprof_py.results.model import Job
from msprof_py.results.work import readable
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


def phases(job: Job) -> Rows[Phase]:
    """For the chosen steps of the first rank. Empty if no engine annotated them."""
    for rank in readable(job)[:1]:
        steps = rank.query(
            """SELECT v.*, s.period_ns, p.compute_ns + p.exposed_communication_ns AS busy_ns,
                   s.host_start_ns - s.period_start_ns AS pause_ns
               FROM serving_steps v JOIN steps s USING (device_id, index_id)
               JOIN period_breakdown p USING (device_id, index_id)
               WHERE v.device_id = :device AND chosen_step(v.index_id)"""
        )
        by_phase = ([step for step in steps if step["phase"] == phase] for phase in _PHASES)
        return Rows(_phase(own, rank.rank_id) for own in by_phase if own)
    return Rows()


def _phase(steps: list[RowMapping], rank_id: int) -> Phase:
    pauses = [min(step["pause_ns"], step["period_ns"] - step["busy_ns"]) for step in steps]
    waits = [pause if pause > _WAIT_FOR_REQUESTS_NS else 0 for pause in pauses]
    times = [step["period_ns"] - wait for step, wait in zip(steps, waits, strict=True)]
    counts = [step[name] for step in steps for name in ("prefill_tokens", "decode_tokens")]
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
