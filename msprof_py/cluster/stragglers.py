"""Naming the stragglers from a cluster database's tables, for the whole run or for some steps."""

from collections import defaultdict
from statistics import median_low
from typing import Any, Literal

import msgspec

from msprof_py.ranks import RankList
from msprof_py.selection import StepRange, condition
from msprof_py.store.view_model import DatabaseView
from msprof_py.units import duration, percent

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


class _Evidence:
    def __init__(self, view: DatabaseView, job_id: int, steps: StepRange | None, ranks: list[Any]) -> None:
        def rows(sql: str) -> list[Any]:
            return view.query(sql, job=job_id)

        self._peer_set = {rank["rank_id"]: rank["peer_set"] for rank in ranks}
        period = {rank["rank_id"]: rank["period_ns"] for rank in ranks}
        self._held_up = defaultdict(list)
        for row in rows(
            f"""SELECT root_rank, rank_id, sum(late_ns) AS late_ns FROM step_delays
                WHERE job_id = :job AND {condition(steps)} AND root_rank != rank_id GROUP BY 1, 2"""
        ):
            if row["late_ns"] >= THRESHOLD * period[row["rank_id"]]:
                self._held_up[row["root_rank"]].append(row["rank_id"])
        self._slowest_link = {
            link["src_rank"]: link
            for link in rows("SELECT * FROM links WHERE job_id = :job AND slow ORDER BY bandwidth_gbps DESC")
        }
        self._launch_wait = {
            row["rank_id"]: row["time_ns"]
            for row in rows(
                f"SELECT rank_id, sum(launch_wait_ns) AS time_ns FROM step_breakdown WHERE job_id = :job AND {condition(steps)}"
                " GROUP BY rank_id"
            )
        }
        self._operators: dict[int, dict[str, tuple[int, float]]] = defaultdict(dict)
        means = defaultdict(list)
        for row in rows(
            f"""SELECT rank_id, name, sum(count) AS count, 1.0 * sum(total_ns) / sum(count) AS mean_ns
                FROM {"rank_operators" if steps is None else "step_operators"} JOIN operators USING (job_id, operator_id)
                WHERE job_id = :job AND {condition(steps)} GROUP BY 1, 2"""
        ):
            self._operators[row["rank_id"]][row["name"]] = row["count"], row["mean_ns"]
            means[self._peer_set.get(row["rank_id"]), row["name"]].append((row["mean_ns"], row["count"]))
        self._typical = {key: (len(values), *sorted(values)[(len(values) - 1) // 4]) for key, values in means.items()}

    def explain(self, rank: Any) -> dict[str, Any]:
        rank_id = rank["rank_id"]
        parts = {"kernels": rank["kernels_ns"], "idle": rank["idle_ns"], "transfers": rank["transfer_ns"]}
        cause = max(parts, key=parts.__getitem__)
        excess, link = duration(parts[cause]), self._slowest_link.get(rank_id)
        if link and (cause == "transfers" or 10 * parts[cause] < rank["delay_ns"]):
            peer = "another rank" if link["dst_rank"] is None else f"rank {link['dst_rank']}"
            speeds = f"{link['bandwidth_gbps']:.1f} GB/s, against a typical {link['typical_gbps']:.1f} GB/s"
            cause, reason = "link", f"Slow link: its {link['transport']} link to {peer} moves {speeds}."
        elif 10 * parts[cause] < rank["delay_ns"]:
            cause, reason = "unknown", "It arrives late, yet its kernels, idle time and transfers are like its peers'."
        elif cause == "kernels":
            reason = f"Slower kernels: it computes {excess} longer than its peers{self._slow_operators(rank_id)}."
        elif cause == "idle":
            waits = duration(self._launch_wait[rank_id])
            host = f"; within steps it waits {waits} for the host to launch work" if self._launch_wait[rank_id] else ""
            reason = f"More idle time: its device stands still {excess} longer than its peers'{host}."
        else:
            reason = f"Slower transfers: once all have arrived, its collectives take {excess} longer than its peers'."
        return {"cause": cause, "reason": reason, "held_up": str(RankList.of(self._held_up[rank_id])) or None}

    def _slow_operators(self, rank_id: int) -> str:
        extra = []
        for name, (count, mean_ns) in self._operators[rank_id].items():
            ranks, typical_ns, typical_count = self._typical[self._peer_set[rank_id], name]
            usual = typical_ns * typical_count if ranks > 1 else 0
            if (more := count * mean_ns - usual) > 0:
                how = f"+{percent(more, usual)}" if usual else "its peers do not run it"
                extra.append((more, f"{_short(name)} ({duration(more)} more, {how})"))
        worst = [text for _, text in sorted(extra, reverse=True)[:_OPERATORS_NAMED]]
        return f", most of all in {', '.join(worst)}" if worst else ""


def _short(name: str) -> str:
    """A GPU kernel's name, with its templates and arguments, can fill a screen."""
    name = name.removeprefix("void ")
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
