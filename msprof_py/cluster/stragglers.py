"""Naming the stragglers from a cluster database's tables, for the whole run or for some steps."""

from collections import defaultdict
from functools import cached_property
from statistics import median_low
from typing import Any, Literal, NamedTuple

import msgspec

from msprof_py.store.view_model import DatabaseView
from msprof_py.units import duration, percent, rate, shortened
from msprof_py.vocabulary.ranks import RankList
from msprof_py.vocabulary.selection import StepRange, condition

_WORTH_NAMING = 0.02
"""Of the largest excess."""
THRESHOLD = 0.03
"""The share of the run that a rank must cost its peers."""
_THRESHOLD_WITH_NO_CAUSE = 0.2
"""In a short run, chance alone can make one rank the late one."""
_ENOUGH_COLLECTIVES = 5
"""Lateness in fewer than this may be a few unlucky kernels."""
_TIMES_TYPICAL = 2
"""Where all ranks keep each other waiting in turn, that is jitter, and nobody's fault."""
_OPERATORS_NAMED, _LONGEST_NAME = 3, 60

Cause = Literal["kernels", "idle", "link", "transfers", "unknown"]


class Straggler(msgspec.Struct):
    """A row of `stragglers`."""

    rank_id: int
    delay_ns: int
    collectives: int
    share: float
    hostname: str | None
    cause: Cause
    reason: str
    kernels_ns: int
    idle_ns: int
    transfer_ns: int
    held_up: str | None


def find_stragglers(view: DatabaseView, job_id: int, steps: StepRange | None = None) -> list[Straggler]:
    """Worst first."""
    sums = ("period_ns", "delay_ns", "collectives", "kernels_ns", "idle_ns", "transfer_ns")
    ranks: list[Any] = view.query(
        f"""SELECT d.*, r.hostname, r.peer_set FROM (
               SELECT rank_id, {", ".join(f"sum({name}) AS {name}" for name in sums)}
               FROM step_delays WHERE job_id = :job AND {condition(steps)} GROUP BY rank_id) d
            JOIN ranks r ON r.job_id = :job AND r.rank_id = d.rank_id AND r.status = 'ok'
            ORDER BY delay_ns DESC, d.rank_id""",
        job=job_id,
    )
    delays = defaultdict(list)
    for rank in ranks:
        delays[rank["peer_set"]].append(rank["delay_ns"])
    typical = {peer_set: median_low(values) for peer_set, values in delays.items()}
    named = [rank for rank in ranks if _stands_out(rank, typical[rank["peer_set"]])]
    if not named:
        return []
    evidence = _Evidence(view, job_id, steps, ranks)
    return [
        Straggler(
            **{name: rank[name] for name in ("rank_id", "hostname", *sums[1:])},
            **evidence.explain(rank),
            share=rank["delay_ns"] / max(rank["period_ns"], 1),
        )
        for rank in named
    ]


def _stands_out(rank: Any, typical_ns: int) -> bool:
    has_cause = max(rank["kernels_ns"], rank["idle_ns"], rank["transfer_ns"]) >= THRESHOLD / 2 * rank["period_ns"]
    threshold = THRESHOLD if rank["collectives"] >= _ENOUGH_COLLECTIVES else 2 * THRESHOLD
    least = (threshold if has_cause else _THRESHOLD_WITH_NO_CAUSE) * rank["period_ns"]
    return bool(rank["delay_ns"] >= max(least, _TIMES_TYPICAL * typical_ns, 1))


class SlowOperator(NamedTuple):
    name: str
    extra_ns: float
    usual_ns: float
    """What its peers spend in it; 0 if they do not run it."""


def slow_operators(view: DatabaseView, job_id: int, steps: StepRange | None) -> dict[int, list[SlowOperator]]:
    """For each rank, the operators in which it spends longer than its peers, worst first."""
    rows = view.query(
        f"""SELECT rank_id, peer_set, name, sum(count) AS count, sum(total_ns) AS total_ns
            FROM {"step_operators" if steps else "rank_operators"}
            JOIN operators USING (job_id, operator_id) JOIN ranks USING (job_id, rank_id)
            WHERE job_id = :job AND status = 'ok' AND {condition(steps)} GROUP BY rank_id, name""",
        job=job_id,
    )
    by_operator, peers = defaultdict(list), defaultdict(set)
    for row in rows:
        by_operator[row["peer_set"], row["name"]].append(row)
        peers[row["peer_set"]].add(row["rank_id"])
    found = defaultdict(list)
    for (peer_set, name), runs in by_operator.items():
        typical = sorted(runs, key=lambda run: run["total_ns"] / run["count"])[(len(runs) - 1) // 4]
        usual_ns = typical["total_ns"] if len(runs) > 1 else 0
        for run in runs:
            if run["total_ns"] > usual_ns and len(peers[peer_set]) > 1:
                found[run["rank_id"]].append(
                    SlowOperator(shortened(name, _LONGEST_NAME), run["total_ns"] - usual_ns, usual_ns)
                )
    return {rank_id: sorted(slow, key=lambda operator: -operator.extra_ns) for rank_id, slow in found.items()}


class _Evidence:
    """Finds each straggler's cause and puts it in words. The advisor quotes these sentences."""

    def __init__(self, view: DatabaseView, job_id: int, steps: StepRange | None, ranks: list[Any]) -> None:
        self._view, self._job_id, self._steps = view, job_id, steps
        period = {rank["rank_id"]: rank["period_ns"] for rank in ranks}
        self._held_up = defaultdict(list)
        for row in self._query(
            """SELECT root_rank, rank_id, sum(late_ns) AS late_ns FROM step_delays
               WHERE job_id = :job AND {chosen} AND root_rank != rank_id GROUP BY 1, 2"""
        ):
            if row["late_ns"] >= THRESHOLD * period[row["rank_id"]]:
                self._held_up[row["root_rank"]].append(row["rank_id"])
        links = self._query("SELECT * FROM links WHERE job_id = :job AND slow ORDER BY bandwidth_gbps DESC")
        self._slowest_link = {link["src_rank"]: link for link in links}

    def _query(self, sql: str, **parameters: int) -> list[Any]:
        return self._view.query(sql.format(chosen=condition(self._steps)), job=self._job_id, **parameters)

    @cached_property
    def _operators(self) -> dict[int, list[SlowOperator]]:
        return slow_operators(self._view, self._job_id, self._steps)

    def explain(self, rank: Any) -> dict[str, Any]:
        rank_id = rank["rank_id"]
        parts = {"kernels": rank["kernels_ns"], "idle": rank["idle_ns"], "transfers": rank["transfer_ns"]}
        cause = max(parts, key=parts.__getitem__)
        excess, link = duration(parts[cause]), self._slowest_link.get(rank_id)
        if link and (cause == "transfers" or 10 * parts[cause] < rank["delay_ns"]):
            peer = "another rank" if link["dst_rank"] is None else f"rank {link['dst_rank']}"
            speeds = f"{rate(link['bandwidth_gbps'])}, against a typical {rate(link['typical_gbps'])}"
            cause, reason = "link", f"Slow link: its {link['transport']} link to {peer} moves {speeds}."
        elif 10 * parts[cause] < rank["delay_ns"]:
            cause, reason = "unknown", "It arrives late, yet its kernels, idle time and transfers are like its peers'."
        elif cause == "kernels":
            reason = (
                f"Slower kernels: over the run, it computes {excess} longer than its "
                f"peers{self._worst_operators(rank_id)}."
            )
        elif cause == "idle":
            reason = (
                f"More idle time: over the run, its device stands still {excess} longer than its "
                f"peers'{self._host(rank_id, parts[cause])}."
            )
        else:
            reason = f"Slower transfers: once all have arrived, its collectives take {excess} longer in all."
        return {"cause": cause, "reason": reason, "held_up": str(RankList.of(self._held_up[rank_id])) or None}

    def _host(self, rank_id: int, excess_ns: int) -> str:
        sql = (
            "SELECT sum(launch_wait_ns) AS ns FROM step_breakdown WHERE job_id = :job AND rank_id = :rank AND {chosen}"
        )
        [row] = self._query(sql, rank=rank_id)
        if (row["ns"] or 0) <= _WORTH_NAMING * excess_ns:
            return ""
        return f"; within steps it waits {duration(row['ns'])} for the host to launch work"

    def _worst_operators(self, rank_id: int) -> str:
        slow = self._operators.get(rank_id, [])[:_OPERATORS_NAMED]
        worst = [
            f"{name} ({duration(extra)} more, {f'+{percent(extra, usual)}' if usual else 'its peers do not run it'})"
            for name, extra, usual in slow
            if extra > _WORTH_NAMING * slow[0].extra_ns
        ]
        return f", most of all in {', '.join(worst)}" if worst else ""
