"""One rank's figures, read from its database and written to the per-rank tables of the cluster's."""

from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import NULL, Frame, Ints, encode, find, group_by, match, pick
from msprof_py.cluster.jobs import Rank
from msprof_py.intervals import Intervals, covered, merge
from msprof_py.op_types import Pattern, pattern_of
from msprof_py.store.database import reading_result
from msprof_py.store.schema import PROJECT, analysed, cluster, common
from msprof_py.store.view_model import DatabaseView
from msprof_py.store.writer import Writer

_TIME_COLUMNS = ("op_id", "op_type", "model_id", "index_id", "start_time", "end_time", "overlap_time")
_OP_COLUMNS = ("id", "group_id", "group_size", "group_rank", "peer_rank", "sequence", "bytes", "element_count")


class RankData(NamedTuple):
    run: Frame
    steps: Frame
    """`step_breakdown`, by time."""
    periods: Frame
    """`period_breakdown`, in the same order."""
    origin_ns: int
    """The first moment of which the capture tells."""
    ops: Frame
    """By start. `step` is a row of `steps`, and `pattern` a Pattern."""
    operators: Frame
    links: list[dict[str, Any]]
    strategy: dict[str, Any] | None
    standing: dict[str, Any]
    """Its row of `hangs`."""


def read_rank(rank: Rank) -> RankData:
    device = NULL if rank.device_id is None else rank.device_id
    with reading_result(rank.entry.database, PROJECT) as connection:
        view = DatabaseView(connection)

        def own(table: Table, *names: str) -> Frame:
            return view.columns(table, *names, where=table.c.device_id == device)

        run, steps, marks = own(analysed.run_breakdown), own(analysed.step_breakdown), own(analysed.steps)
        ops = own(analysed.operator_overlap, *_TIME_COLUMNS)
        details = own(common.communication_ops, *_OP_COLUMNS)
        ops.update(details.take(find(details.pop("id"), ops.op_id)))
        types = group_by(encode(ops.op_type))
        ops["pattern"] = np.array([pattern_of(name) for name in ops.op_type[types.first]], np.int8)[types.of_row]
        ops["step"] = match([steps.model_id, steps.index_id], [ops.model_id, ops.index_id])
        ops["exposed_ns"] = ops.end_time - ops.start_time - ops.overlap_time
        starts = [*run.start_ns, *steps.start_ns[:1], *marks.host_start_ns[marks.host_start_ns != NULL][:1]]
        strategy = view.query("SELECT * FROM ParallelStrategy WHERE device_id = :device", device=device)
        return RankData(
            run,
            steps,
            own(analysed.period_breakdown),
            int(min(starts, default=0)),
            ops,
            _operator_times(view, own(analysed.operator_times, "step_id", "operator_id", "count", "total_ns"), marks),
            [dict(link) for link in view.query("SELECT * FROM links WHERE device_id = :device", device=device)],
            {name: value for name, value in strategy[0].items() if name != "device_id"} if strategy else None,
            _standing(view, device),
        )


def _operator_times(view: DatabaseView, times: Frame, steps: Frame) -> Frame:
    kinds = view.columns(common.operators, "id", "name", "op_type", "task_type", "category")
    kind, step = find(kinds.id, times.operator_id), find(steps.id, times.step_id)
    names = np.array([op_type or name for op_type, name in zip(kinds.op_type, kinds.name, strict=True)], object)
    times.update(kind=kind, name=names[kind], task_type=kinds.task_type[kind])
    times.update(model_id=pick(steps.model_id, step), index_id=pick(steps.index_id, step))
    return times.take((kinds.category == "compute")[kind])


def _standing(view: DatabaseView, device: int) -> dict[str, Any]:
    finished = view.query(
        """SELECT name AS last_finished, group_id AS last_group_id, sequence AS last_sequence, end_ns AS last_end_ns
           FROM communication_ops WHERE device_id = :device
             AND id NOT IN (SELECT op_id FROM unfinished_ops WHERE op_id IS NOT NULL) ORDER BY end_ns DESC LIMIT 1""",
        device=device,
    )
    unfinished = view.query(
        """SELECT name AS first_unfinished, group_id AS unfinished_group_id, sequence AS unfinished_sequence,
              launch_ns AS unfinished_launch_ns FROM unfinished_ops WHERE device_id = :device ORDER BY 4 LIMIT 1""",
        device=device,
    )
    return {name: value for row in (*finished, *unfinished) for name, value in row.items()}


def write_rank(
    data: RankData, job_id: int, rank_id: int, operator_ids: dict[tuple[str, str], int], out: Writer
) -> None:
    """`operator_ids` numbers the job's operators, and grows."""
    ids = {"job_id": job_id, "rank_id": rank_id}
    out.write(cluster.rank_breakdown, **ids, **data.run, bubble_ns=_bubbles(data.ops, data.run))
    out.write(cluster.step_breakdown, **ids, **data.steps, bubble_ns=_bubbles(data.ops, data.steps))
    out.write(cluster.period_breakdown, **ids, **data.periods, bubble_ns=_bubbles(data.ops, data.periods))
    out.write(
        cluster.step_communication, **ids, **_step_communication(data.ops.take(data.ops.step != NULL), data.steps)
    )
    if data.strategy:
        out.write(cluster.parallel_strategy, **data.strategy, job_id=job_id)

    times, kinds = data.operators, group_by(data.operators.kind)
    keys = zip(times.name[kinds.first], times.task_type[kinds.first], strict=True)
    numbers = np.array([operator_ids.setdefault(key, len(operator_ids) + 1) for key in keys], np.int64)
    by_step = Frame(times.only("model_id", "index_id"), operator_id=numbers[kinds.of_row])
    for table, columns in ((cluster.rank_operators, by_step.only("operator_id")), (cluster.step_operators, by_step)):
        groups = group_by(*columns.values())
        sums = {name: groups.sum(times[name]) for name in ("count", "total_ns")}
        out.write(table, **ids, **columns.take(groups.first), **sums)


def _bubbles(ops: Frame, windows: Frame) -> Ints:
    """A receive that overlaps compute does so at its start: what follows it waits for its end."""
    receives = ops.take(ops.pattern == Pattern.RECEIVE)
    stalls = merge(Intervals(receives.end_time - receives.exposed_ns, receives.end_time))
    return np.minimum(covered(stalls, windows.start_ns, windows.end_ns), windows.exposed_communication_ns)


def _step_communication(ops: Frame, steps: Frame) -> Frame:
    groups = group_by(ops.step)
    steps, total = steps.take(ops.step[groups.first]), groups.sum(ops.end_time - ops.start_time)
    return Frame(
        steps.only("device_id", "model_id", "index_id"),
        step_time=steps.span_ns,
        computation_time=steps.compute_ns,
        pure_communication_time=groups.sum(ops.exposed_ns),
        communication_time=total,
        interval_of_communication_time=groups.max(ops.end_time) - groups.min(ops.start_time) - total,
        hccl_op_num=groups.sizes(),
        receive_time=groups.sum(ops.exposed_ns * (ops.pattern == Pattern.RECEIVE)),
    )
