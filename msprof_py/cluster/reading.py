"""The first stage of a job: each rank's own figures, and its communication as working tables."""

from collections.abc import Generator, Sequence
from contextlib import closing

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import NULL, Array, Frame, Ints, encode, group_by, match, neighbours, order_by, pick
from msprof_py.arrays.intervals import Intervals, covered, merge
from msprof_py.cluster import working
from msprof_py.cluster.columns import end_to_end
from msprof_py.cluster.lanes import Lanes
from msprof_py.cluster.numbering import Rank
from msprof_py.cluster.rank_rows import IN_A_KERNEL, OwnRows, RankReader, RankRows, Unreadable
from msprof_py.cluster.remembered_rows import RememberedRows, key_of
from msprof_py.cluster.stage import ROWS_AT_ONCE, JobStage, JobView
from msprof_py.stages.workers import Workers
from msprof_py.store.schema import cluster
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.op_types import Pattern

_MANY_RANKS = 32
"""From so many on, workers read the ranks, and their rows are remembered for the next run."""
_CELLS_AT_ONCE = 8 * ROWS_AT_ONCE
_BREAKDOWNS = (cluster.rank_breakdown, cluster.step_breakdown, cluster.period_breakdown)


class ReadRanks(JobStage):
    """A rank whose database cannot be read is marked as failed, and the job goes on without it."""

    writes = (
        *(*_BREAKDOWNS, cluster.step_communication),
        *(cluster.parallel_strategy, cluster.operators, cluster.rank_operators, cluster.step_operators),
        *(cluster.damaged_steps, working.members, working.groups, working.memberships, working.listed_ranks),
        *(working.periods, working.traffic, *Lanes.writes),
    )

    def __init__(self, ranks: Sequence[Rank], with_operators: bool, workers: int, remembered: RememberedRows) -> None:
        self._ranks, self._rows, self._lanes = ranks, RankRows(), Lanes()
        self._with_operators, self._workers, self._remembered = with_operators, workers, remembered
        self._members: list[Rank] = []
        self._groups: dict[tuple[str, str | None, int | None], int] = {}
        self._operators: dict[tuple[str, str], int] = {}
        self._period_count = 0

    def calculate(self, view: JobView, out: Writer) -> None:
        with closing(self._answers()) as answers:
            for position, own in enumerate(answers):
                if isinstance(own, Unreadable):
                    self._ranks[position].fail(own.error)
                    continue
                self._rows.add(self._ranks[position], len(self._members), own)
                self._members.append(self._ranks[position])
                if self._rows.cell_count >= _CELLS_AT_ONCE:
                    self._write_block(self._rows.take(), out)
        if self._rows.cell_count:
            self._write_block(self._rows.take(), out)
        self._lanes.finish(out)
        members = [{"rank_id": rank.rank_id, "stated_stage": rank.stated_stage} for rank in self._members]
        out.write_rows(working.members, members)
        groups = [
            {"group_id": name and replica + name, "is_whole_job": not (name or replica) and stage is None}
            for replica, name, stage in self._groups
        ]
        out.write_rows(working.groups, groups)
        names = [{"operator_id": row, "name": name, "task_type": kind} for (name, kind), row in self._operators.items()]
        out.write_rows(cluster.operators, names)

    def _answers(self) -> Generator[OwnRows | Unreadable, None, None]:
        """For each rank in turn. The rows of one must have been added before the next is asked for."""
        ranks, remembered = self._ranks, self._remembered
        keys = [key_of(rank, self._with_operators) if len(ranks) >= _MANY_RANKS else None for rank in ranks]
        unknown = [position for position, key in enumerate(keys) if key not in remembered]
        with Workers(
            self._workers if len(unknown) >= _MANY_RANKS else 1, RankReader(ranks, self._with_operators)
        ) as pool:
            fresh = pool.in_order(unknown, "a rank's database")
            for position, key in enumerate(keys):
                is_known = key in remembered
                recalled = remembered.recall(key) if key and is_known else None
                if recalled and not self._rows.lacks_members(ranks[position], recalled):
                    yield recalled
                    continue
                own = RankReader(ranks, self._with_operators)(position) if is_known else next(fresh)[1]
                if key and isinstance(own, OwnRows):
                    remembered.remember(key, own)
                yield own

    def _write_block(self, rows: dict[str, Frame], out: Writer) -> None:
        for name in ("ops", "memberships", "listed", "traffic"):
            rows[name]["group"] = self._group_rows(rows[name].member, rows[name].pop("group_id"))
        rows["listed"].pop("member")
        rows["strategy"].pop("member")
        out.write(working.listed_ranks, **rows["listed"])
        out.write(working.memberships, **rows["memberships"])
        out.write(working.traffic, **rows["traffic"])
        out.write(cluster.parallel_strategy, **rows["strategy"])

        run, steps, ops = rows["run"], rows["steps"], rows["ops"]
        ops = ops.take(order_by(ops.member, then=ops.start_ns))
        ops = self._lanes.classify(ops.take(np.isin(ops.member, steps.member)), rows["op_peers"])
        ops["step"] = match(*(_step_key(frame) for frame in (steps, ops)))
        timed = [frame.only("member", "start_ns", "end_ns") for frame in (run, steps, rows["periods"], ops)]
        shift = end_to_end(*Frame.concatenate(timed).values())
        rank_ids = np.array([rank.rank_id for rank in self._members])

        def write(table: Table, frame: Frame, **more: Array) -> None:
            own = {name: values for name, values in frame.items() if name != "member"}
            out.write(table, rank_id=rank_ids[frame.member], **own, **more)

        stalls = _receive_stalls(ops, shift)
        for table, windows in zip(_BREAKDOWNS, (run, steps, rows["periods"]), strict=True):
            stalled = covered(stalls, windows.start_ns + shift[windows.member], windows.end_ns + shift[windows.member])
            write(table, windows, bubble_ns=np.minimum(stalled, windows.exposed_communication_ns))
        write(
            cluster.step_communication,
            _step_communication(ops.take((ops.step != NULL) & (ops.op_id != IN_A_KERNEL)), steps),
        )
        write(cluster.damaged_steps, rows["damaged"])
        by_step = self._number_operators(rows["operators"])
        sums = group_by(by_step.member, by_step.operator_id)
        totals = {name: sums.sum(by_step[name]) for name in ("count", "total_ns")}
        write(cluster.step_operators, by_step)
        write(cluster.rank_operators, by_step.only("member", "operator_id").take(sums.first), **totals)

        origin_ns = np.full(len(rank_ids), np.iinfo(np.int64).max)
        for frame in (run, steps, rows["first_marks"]):
            np.minimum.at(origin_ns, frame.member, frame.start_ns)
        periods, period_of_op = _periods(run, steps, ops, origin_ns, shift)
        is_damaged = match(_step_key(rows["damaged"]), _step_key(steps)) != NULL
        # A rank that is long in a kernel that also communicates is waiting, and is not slow.
        periods["compute_ns"] = periods.compute_ns - pick(
            rows["fused"].total_ns, match(_step_key(rows["fused"]), _step_key(steps)), 0
        )
        out.write(working.periods, **periods, is_damaged=is_damaged)
        ops["period"] = period_of_op + self._period_count
        self._period_count += steps.length
        has_seq = np.array(["Kineto" in (rank.identity.producer or "") for rank in self._members])
        self._lanes.write(ops, rows["op_peers"], origin_ns, has_seq, out)

    def _group_rows(self, member: Ints, group_id: Array) -> Ints:
        distinct, rows = group_by(member, encode(group_id)), []
        for index, name in zip(member[distinct.first].tolist(), group_id[distinct.first], strict=True):
            rank = self._members[index]
            key = (rank.replica, name, None) if name else (rank.replica, None, rank.stated_stage)
            rows.append(self._groups.setdefault(key, len(self._groups)))
        return np.array(rows, np.int64)[distinct.of_row]

    def _number_operators(self, times: Frame) -> Frame:
        keys = zip(times.pop("name").tolist(), times.pop("task_type").tolist(), strict=True)
        numbers = [self._operators.setdefault(key, len(self._operators) + 1) for key in keys]
        return Frame(times, operator_id=np.array(numbers, np.int64))


def _step_key(frame: Frame) -> list[Array]:
    return [frame.member, frame.model_id, frame.index_id]


def _receive_stalls(ops: Frame, shift: Ints) -> Intervals:
    """A receive that overlaps compute does so at its start, because what follows it waits for its end."""
    receives = ops.only("member", "end_ns", "exposed_ns").take(ops.pattern == Pattern.RECEIVE)
    end = receives.end_ns + shift[receives.member]
    return merge(Intervals(end - receives.exposed_ns, end))


def _step_communication(ops: Frame, steps: Frame) -> Frame:
    groups = group_by(ops.step)
    steps, total = steps.take(ops.step[groups.first]), groups.sum(ops.end_ns - ops.start_ns)
    return Frame(
        steps.only("member", "device_id", "model_id", "index_id"),
        step_time=steps.span_ns,
        computation_time=steps.compute_ns,
        pure_communication_time=groups.sum(ops.exposed_ns),
        communication_time=total,
        interval_of_communication_time=groups.max(ops.end_ns) - groups.min(ops.start_ns) - total,
        hccl_op_num=groups.sizes(),
        receive_time=groups.sum(ops.exposed_ns * (ops.pattern == Pattern.RECEIVE)),
    )


def _periods(run: Frame, steps: Frame, ops: Frame, origin_ns: Ints, shift: Ints) -> tuple[Frame, Ints]:
    """The rows of `periods`, and the row of each op. An op between two steps belongs to the later one."""
    member = steps.member
    is_first, is_last = member != np.append(NULL, member[:-1]), member != np.append(member[1:], NULL)
    ends = np.maximum.accumulate(steps.end_ns + shift[member]) - shift[member]
    between = ops.take(ops.step == NULL)
    before, after = neighbours([member], ends, [between.member], between.start_ns)
    period = ops.step.copy()
    period[ops.step == NULL] = following = np.where(after == NULL, before, after)

    row = match([run.member], [member])
    run_start, run_end = pick(run.start_ns, row), pick(run.end_ns, row)
    host_began = np.where(origin_ns[member] < run_start, origin_ns[member], steps.start_ns)  # before any work ran
    gap = np.maximum(steps.start_ns - np.where(is_first, host_began, np.roll(ends, 1)), 0)
    edges = is_first * np.maximum(steps.start_ns - gap - run_start, 0) + is_last * np.maximum(run_end - ends, 0)
    communicating = np.bincount(following, between.exposed_ns, steps.length).astype(np.int64)
    periods = Frame(
        steps.only("member", "model_id", "index_id", "compute_ns"),
        length_ns=steps.span_ns + gap,
        edges_ns=edges,
        idle_ns=steps.free_ns + np.maximum(gap - communicating, 0),
    )
    return periods, period
