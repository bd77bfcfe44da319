"""Changes that make ranks alike. A rank's peers are the ranks that do the same work: those of its pipeline stage."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from msprof_py.analysis.replay.changes import CannotTell, Scenario
from msprof_py.arrays import NULL, Array, Ints, Mask, group_by


@dataclass(frozen=True)
class MendRank:
    """Wherever this rank is slower than its typical peer, make it as fast: kernels, host, pauses and transfers."""

    rank: int

    def __str__(self) -> str:
        return f"rank {self.rank} fixed"

    def apply(self, scenario: Scenario) -> None:
        model, sets = scenario.model, scenario.peer_sets
        if self.rank not in sets:
            raise CannotTell(f"there is no profile of rank {self.rank} here. Fetch it, and run `batch` again.")
        peers = [rank for rank, peer_set in sets.items() if peer_set == sets[self.rank] and rank != self.rank]
        if not peers:
            raise CannotTell(
                f"no other rank that was captured does the same work as rank {self.rank}, so there is nothing to "
                "compare it with. Capture another rank of its pipeline stage."
            )
        tasks, stretches, moments = model.tasks, model.stretches, model.moments
        own_work = tasks.work_ns * (tasks.op_id == NULL)
        for factors, rank, ns, kind in (
            (scenario.tasks, tasks.rank, own_work, tasks.kind),
            (scenario.stretches, stretches.rank, stretches.busy_ns, stretches.lane.clip(max=1)),
            (scenario.gaps, moments.rank, moments.gap_ns, np.zeros(moments.length, np.int64)),
        ):
            own = (rank == self.rank) & (ns > 0)
            totals = _per_step(model.steps.rank, rank, kind, ns * factors, [self.rank, *peers])
            usual = np.median(totals[1:], axis=0)
            ratio, is_unshared = _ratio(usual, totals[0]), usual == 0
            if factors is scenario.tasks:  # what only this rank runs may stand for what only its peers run
                ratio[is_unshared] = usual[totals[0] == 0].sum() / max(totals[0][is_unshared].sum(), 1)
            elif factors is scenario.stretches:
                ratio[is_unshared] = 1
            factors[own] *= np.minimum(ratio, 1)[kind[own]]
        self._mend_transfers(scenario, np.isin(tasks.rank, peers))

    def _mend_transfers(self, scenario: Scenario, is_peer: Mask) -> None:
        """A slow link slows the whole collective, so compare with the peers' collectives that this rank is not in."""
        tasks = scenario.model.tasks
        is_own = (tasks.rank == self.rank) & (tasks.op_id != NULL)
        is_shared = is_own | np.isin(tasks.match_id, tasks.match_id[is_own & (tasks.match_id != NULL)])
        ns = tasks.work_ns * scenario.tasks
        for kind in np.unique(tasks.kind[is_own]):
            shared, others = (tasks.kind == kind) & is_shared, (tasks.kind == kind) & is_peer & ~is_shared
            if others.any():
                scenario.tasks[shared] *= min(ns[others].mean() / max(ns[shared].mean(), 1), 1)


def _per_step(step_rank: Ints, rank: Ints, kind: Ints, ns: Array, wanted: list[int]) -> Array:
    """The time in a step, with a row for each wanted rank and a column for each kind."""
    ranks, steps = np.unique(step_rank, return_counts=True)
    kinds = kind.max(initial=0) + 1
    totals = np.bincount(np.searchsorted(ranks, rank) * kinds + kind, ns, len(ranks) * kinds).reshape(-1, kinds)
    per_step: Array = (totals / steps[:, None])[np.searchsorted(ranks, wanted)]
    return per_step


@dataclass(frozen=True)
class Balance:
    """Spread the compute evenly. The job's total stays the same.

    Args:
        across: "batches" evens out the replicas, micro-batches and steps within each pipeline stage, "stages" gives
            every stage the same work, and "all" does both and gives each transfer its usual time.
    """

    across: Literal["all", "stages", "batches"] = "all"

    def __str__(self) -> str:
        return f"the work spread evenly over {'ranks and stages' if self.across == 'all' else self.across}"

    def apply(self, scenario: Scenario) -> None:
        if len(scenario.peer_sets) < 2:
            raise CannotTell("work can be balanced only between ranks, and there is one here. Capture the other ranks.")
        tasks, steps = scenario.model.tasks, scenario.model.steps
        if not len(rows := np.flatnonzero(tasks.category == "compute")):
            raise CannotTell("only kernels on a device can be balanced, and the capture has none.")
        ranks, step_counts = np.unique(steps.rank, return_counts=True)
        sets = np.unique([scenario.peer_sets[rank] for rank in ranks.tolist()], return_inverse=True)[1]
        rank, kind = np.searchsorted(ranks, tasks.rank[rows]), tasks.kind[rows]
        stage, stage_steps = sets[rank], np.bincount(sets, step_counts)
        ns, everything = tasks.work_ns[rows] * scenario.tasks[rows], np.zeros_like(rows)
        if self.across != "stages":
            alike = group_by(stage, kind)
            ns = (alike.sum(ns) / alike.sizes())[alike.of_row]
            # Ranks may also differ in how many kernels they run.
            ns = _share_out(ns, stage, rank, step_counts)
        if self.across != "batches":
            ns = _share_out(_share_out(ns, kind, stage, stage_steps), everything, stage, stage_steps)
        scenario.tasks[rows] = _ratio(ns, tasks.work_ns[rows])
        if self.across == "all":
            _even_out_transfers(scenario)


def _even_out_transfers(scenario: Scenario) -> None:
    """Each takes the median of those at the same place in other steps and on the rank's peers."""
    rows = np.flatnonzero(scenario.model.tasks.op_id != NULL)
    ops = scenario.model.tasks.only("peer_set", "kind", "turn", "work_ns").take(rows)
    alike, ns = group_by(ops.peer_set, ops.kind, ops.turn), ops.work_ns * scenario.tasks[rows]
    medians = ns[np.lexsort((ns, alike.of_row))][np.cumsum(alike.sizes()) - alike.sizes() // 2 - 1]
    scenario.tasks[rows] = _ratio(medians[alike.of_row], ops.work_ns)


def _share_out(ns: Array, pool: Ints, holder: Ints, steps_of_holder: Array) -> Array:
    """Scale the times so that, within each pool, all who hold some of it have the same amount in a step."""
    shares = group_by(pool, holder)
    pools, held = group_by(pool[shares.first]), shares.sum(ns)
    steps = steps_of_holder[holder[shares.first]]
    fair = (pools.sum(held) / pools.sum(steps))[pools.of_row] * steps
    scaled: Array = ns * _ratio(fair, held)[shares.of_row]
    return scaled


def _ratio(new: Array, old: Array) -> Array:
    ratio: Array = np.divide(new, old, out=np.ones(len(old)), where=old > 0)
    return ratio
