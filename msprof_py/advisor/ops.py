"""What the rules on communication share: the replayed ops, with their time split into transfer and waiting."""

import numpy as np

from msprof_py.advisor.case import Case
from msprof_py.analysis.replay import ScaleTasks
from msprof_py.arrays import NULL, Array, Frame, Mask, encode, find, group_by
from msprof_py.arrays.intervals import Intervals, merge, subtract
from msprof_py.cluster.columns import end_to_end
from msprof_py.results.communication import Group, groups, op_facts
from msprof_py.results.layout import is_size_stated
from msprof_py.vocabulary.op_types import Pattern, family_of, pattern_of

EXPOSED = "exposed_communication"
"""The general finding on communication. It gets what the particular ones leave."""
_TOO_LONG = 3
"""An op that takes this many times what its size explains, by the group's other ops, was waiting."""


class Ops:
    """`rows` has the columns of the replay's tasks for its communication ops, and these:

    - `task`: the row in the replay's tasks.
    - `family`, `group_id`, `retry`, `size` (of the group) and `is_pairwise`.
    - `transfer_ns`: the op's time without its waiting for peers.
    - `is_sure`: False where that may still include waiting, because nothing shows when the peers arrived.
    """

    def __init__(self, case: Case) -> None:
        job, replay = case.job, case.replay
        self._replay, self.groups, self.is_hccl = replay, groups(job), case.platform == "ascend"
        self.ranks = {rank.rank_id: rank for rank in job.ranks}
        tasks = replay.tasks
        self._steps = np.unique(tasks.step)
        ops = self.rows = Frame(tasks, task=np.arange(tasks.length)).take(tasks.op_id != NULL)
        facts = Frame(
            group_id=np.full(ops.length, None), retry=np.zeros_like(ops.task), has_tasks=np.zeros_like(ops.task)
        )
        for rank_id in np.unique(ops.rank).tolist():
            found = op_facts(self.ranks[rank_id], ops.op_id[ops.rank == rank_id])
            for name, column in facts.items():
                column[ops.rank == rank_id] = found[name][find(found.id, ops.op_id[ops.rank == rank_id])]
        ops["op_type"] = np.where(ops.op_type.astype(bool), ops.op_type, ops.name)  # level 0 records only names
        types = group_by(encode(ops.op_type))
        labels = ops.op_type[types.first]
        ops["family"] = np.array([family_of(name) or "other" for name in labels], object)[types.of_row]
        ops["is_pairwise"] = np.array([pattern_of(name) >= Pattern.SEND for name in labels], bool)[types.of_row]
        ops.update(facts, size=np.maximum(ops.group_size, self.by_group("size", facts.group_id)))
        self._split_off_waiting(is_whole=is_size_stated(job))
        self._shift = end_to_end(np.searchsorted(replay.rank_ids, tasks.rank), tasks.start_ns, tasks.end_ns)
        self.compute = self._union(tasks.take(tasks.category == "compute"))

    @staticmethod
    def of(case: Case) -> "Ops":
        return case.once(Ops)

    def by_group(self, fact: str, group_ids: Array | None = None) -> Array:
        """A field of each op's Group."""
        group_ids = self.rows.group_id if group_ids is None else group_ids
        distinct, unknown = group_by(encode(group_ids)), Group(None, 0, False, False, 0, 0)
        values = [getattr(self.groups.get(name, unknown), fact) for name in group_ids[distinct.first]]
        return np.array(values, object if fact == "name" else np.int64)[distinct.of_row]

    def _split_off_waiting(self, is_whole: bool) -> None:
        ops = self.rows
        transfer, is_compared = ops.work_ns.astype(float), self.by_group("is_compared") > 0
        alike = group_by(encode(ops.group_id))
        # The job tables may have compared ranks that the replay left out.
        shortest = self.by_group("transfer_ns") / np.maximum(self.by_group("collectives"), 1)
        own = np.maximum(alike.sum(transfer) / alike.sizes(), 1)[alike.of_row]
        transfer *= np.where(is_compared & ops.lacks_peers, np.minimum(shortest / own, 1), 1)
        is_seen = is_compared | (~ops.lacks_peers & ((ops.match_id != NULL) | (ops["size"] == 1)))
        # Without the job's size, a group that looks whole may not be.
        has_all = is_seen & (is_whole | (ops.group_size != NULL))
        alike, is_sized = group_by(alike.of_row, encode(ops.family)), ops.bytes > 0
        pace = alike.min(np.where(is_sized, transfer / np.maximum(ops.bytes, 1), np.inf))[alike.of_row]
        explained = alike.min(transfer)[alike.of_row] + np.where(is_sized, pace, np.inf) * np.maximum(ops.bytes, 1)
        is_waiting = ~has_all & (ops.has_tasks == 0) & (transfer > _TOO_LONG * explained)
        ops["transfer_ns"] = np.where(is_waiting, explained, transfer)
        ops["is_sure"] = (ops.has_tasks > 0) | (is_seen & ~alike.max(is_waiting)[alike.of_row])

    def laid_out(self, rank: Array, time_ns: Array) -> Array:
        """Times on one axis for all ranks, as in `compute`."""
        shifted: Array = time_ns + self._shift[np.searchsorted(self._replay.rank_ids, rank)]
        return shifted

    def _union(self, tasks: Frame) -> Intervals:
        return merge(Intervals(self.laid_out(tasks.rank, tasks.start_ns), self.laid_out(tasks.rank, tasks.end_ns)))

    def per_step(self, values: Array | float, chosen: Mask) -> float:
        """A sum over the chosen ops, for a typical step of one rank."""
        return self._typical(np.broadcast_to(values, self.rows.length)[chosen], self.rows.step[chosen])

    def _typical(self, values: Array, steps: Array) -> float:
        """The median over the steps: a first step that sets up the connections would swamp the mean."""
        totals = np.bincount(np.searchsorted(self._steps, steps), values, len(self._steps))
        return self._replay.per_step(np.full(len(totals), np.median(totals))) if len(values) else 0

    def _typical_length(self, parts: Intervals, ops: Frame) -> float:
        """Each part is in the step of the op that began last."""
        starts = self.laid_out(ops.rank, ops.start_ns)
        order = starts.argsort()
        return self._typical(
            parts.end - parts.start, ops.step[order][starts[order].searchsorted(parts.start, "right") - 1]
        )

    def exposed_ns(self, chosen: Mask) -> float:
        """For how long in a step one of these ops runs and no compute does. Ops that run at once count once."""
        ops = self.rows.only("rank", "step", "start_ns", "end_ns").take(chosen)
        return self._typical_length(subtract(self._union(ops), self.compute), ops)

    def waiting_ns(self, chosen: Mask) -> float:
        """How much of their exposed time is waiting for peers, which comes before the transfer."""
        ops = self.rows.only("rank", "step", "start_ns", "end_ns", "transfer_ns").take(chosen)
        transfers = self._union(Frame(ops, start_ns=ops.end_ns - ops.transfer_ns.astype(np.int64)))
        return self._typical_length(subtract(subtract(self._union(ops), transfers), self.compute), ops)

    def shortened(self, chosen: Mask, share: Array | float) -> ScaleTasks:
        """The change that takes this share off the transfers of the chosen ops, and of their matches on other ranks."""
        ops = self.rows
        matches = group_by(np.where(ops.match_id == NULL, NULL - ops.task, ops.match_id))
        cut = matches.max(np.where(chosen, share * ops.transfer_ns / np.maximum(ops.work_ns, 1), 0))[matches.of_row]
        factors = np.ones(self._replay.tasks.length)
        factors[ops.task] = np.clip(1 - cut, 0, 1)
        return ScaleTasks(factors < 1, factors)

    def as_tasks(self, chosen: Mask) -> Mask:
        return np.isin(np.arange(self._replay.tasks.length), self.rows.task[chosen])
