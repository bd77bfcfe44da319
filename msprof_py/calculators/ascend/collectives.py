"""Communication ops. HCCL's calls say which tasks make up an op; on the 910A, step trace tags bound it."""

from collections.abc import Iterator

import numpy as np

from msprof_py.arrays import (
    NULL,
    Array,
    Frame,
    Ints,
    Mask,
    distinct,
    encode,
    find,
    group_by,
    match,
    nearest,
    neighbours,
    occurrence,
    pick,
)
from msprof_py.calculators.ascend.driven_ops import DRIVEN_TABLES, add_driven_work
from msprof_py.calculators.ascend.hccl_launches import HCCL_LAUNCH_TABLES, describe_nodes, full_name, hccl_launches
from msprof_py.stages import Calculator
from msprof_py.store.schema import ascend, common, hardware
from msprof_py.store.schema.ascend import LAST_HWTS_PLATFORM
from msprof_py.store.view_model import ViewModel, windows
from msprof_py.store.writer import Writer

_DESCRIPTION = (
    *("op_type", "group_id", "group_name", "group_size", "group_rank", "peer_rank"),
    *("data_type", "element_count", "bytes", "algorithm", "relay", "retry"),
)


class Collectives(Calculator):
    reads = (*HCCL_LAUNCH_TABLES, *DRIVEN_TABLES, common.task_records, common.devices, hardware.tagged_intervals)
    writes = (common.communication_ops, common.communication_tasks, common.unfinished_ops, common.primitives)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        launches, tagged = hccl_launches(view, out), _tagged_ops(view)
        ran, bounded, parts = np.zeros(launches.length, bool), [], []
        for rows in _whole_ops(launches.span_id):
            tasks, ran[rows] = _tasks_of(launches.take(rows), view)
            tasks["run"] = _number_runs(tasks)
            bounded.append(_bound_by_masters(tasks, out))
            times = ("start_ns", "end_ns") if tagged.length else ()
            parts.append(tasks.only("id", "primitive_id", "is_master", "device_id", "span_id", "run", *times))
        ops = _choose(Frame.concatenate(bounded), tagged, view)
        for index, tasks in enumerate(parts):
            op = _op_of_tasks(tasks, ops)
            parts[index] = Frame(tasks.only("id", "primitive_id", "is_master"), op=op).take(op != NULL)
        members = Frame.concatenate(parts)
        nodes = describe_nodes(distinct(np.append(ops.span_id, launches.span_id)), launches, view)
        node = find(nodes.id, ops.span_id)
        ops.update(nodes.only(*_DESCRIPTION).take(node))
        ops["name"] = _names(ops, nodes.take(node))
        ops, members = add_driven_work(ops, members, view, out)
        ops["sequence"] = occurrence([ops.device_id, encode(ops.group_id)], ops.start_ns)
        op_id = out.write(common.communication_ops, **ops.only(*(ops.keys() - {"run", "is_tagged"})))

        members["op_id"] = op_id[members.pop("op")]
        order = np.argsort(members.id, kind="stable")
        for window in windows(members.length):
            out.write(common.communication_tasks, **members.take(order[window]))
        _write_unfinished(launches, ran, nodes, Frame(ops, id=op_id), out)


def _whole_ops(span_id: Ints) -> Iterator[Ints]:
    """Windows of the launches that cut no op in two."""
    ops = distinct(span_id)
    count = len(windows(len(span_id)))
    for own in np.array_split(ops, count):
        yield np.flatnonzero((span_id >= own.min(initial=2**62)) & (span_id <= own.max(initial=NULL)))


def _tasks_of(launches: Frame, view: ViewModel) -> tuple[Frame, Mask]:
    """The runs of HCCL's tasks, and for each launch whether it ran to its end."""
    view = view.among(common.task_records, "launch_id", launches.id)
    view = view.among(ascend.announced_tasks, "span_id", launches.hccl_span_id)
    launch = find(launches.id, view.column(common.task_records, "launch_id"))
    names = ("id", "device_id", "context_id", "model_id", "start_ns", "end_ns", "operator_id")
    tasks = view.columns(common.task_records, *names, mask=launch != NULL)
    tasks["launch"] = launch[launch != NULL]
    ran = np.bincount(tasks.launch[tasks.context_id == NULL], minlength=launches.length) > 0
    operators = view.columns(common.operators, "id", "category")
    tasks = tasks.take((operators.category != "envelope")[find(operators.id, tasks.pop("operator_id"))])
    tasks.update(launches.only("span_id", "is_master").take(tasks.launch))
    announced = view.columns(ascend.announced_tasks)
    keys, call = [announced.span_id, announced.context_id], launches.hccl_span_id[tasks.launch]
    found = match(keys, [call, tasks.context_id])
    plain = np.flatnonzero(found == NULL)  # a kernel is announced as a plain task even when it runs as subtask 0
    found[plain] = match(keys, [call[plain], np.full(len(plain), NULL)])
    return Frame(tasks, primitive_id=pick(announced.primitive_id, found)), ran


def _number_runs(tasks: Frame) -> Ints:
    """Which run of its op each task belongs to, from 0. A graph replays an op many times."""
    same_task = group_by(tasks.launch, tasks.context_id)
    if len(same_task.first) == tasks.length:
        return np.zeros(tasks.length, np.int64)
    run, count = occurrence([same_task.of_row], tasks.start_ns), same_task.sizes()[same_task.of_row]
    # A task that lost a run cannot be counted: it joins the nearest run of the tasks that lost none.
    ops = group_by(tasks.device_id, tasks.span_id)
    whole = count == ops.max(count)[ops.of_row]
    runs = group_by(ops.of_row[whole], run[whole])
    start, end = runs.min(tasks.start_ns[whole]), runs.max(tasks.end_ns[whole])
    found = nearest([ops.of_row[whole][runs.first]], start, end, [ops.of_row[~whole]], tasks.start_ns[~whole])
    run[~whole] = run[whole][runs.first][found]
    return run


def _bound_by_masters(tasks: Frame, out: Writer) -> Frame:
    masters = tasks.take(tasks.is_master)
    ops = group_by(masters.device_id, masters.span_id, masters.run)
    unbounded = len(group_by(tasks.device_id, tasks.span_id, tasks.run).first) - len(ops.first)
    out.warn(
        "op_without_master",
        "host_tasks",
        unbounded,
        "No master task of these communication ops ran, so they are left out.",
    )
    return Frame(
        masters.only("device_id", "span_id", "model_id", "run").take(ops.first),
        start_ns=ops.min(masters.start_ns),
        end_ns=ops.max(masters.end_ns),
        is_tagged=np.zeros(len(ops.first), bool),
    )


def _tagged_ops(view: ViewModel) -> Frame:
    """A tagged op is described by the launch of the task just before its end tag."""
    tagged = view.columns(
        hardware.tagged_intervals, mask=view.column(hardware.tagged_intervals, "kind") == "communication"
    )
    span_id = np.full(tagged.length, NULL)
    if tagged.length:
        queued = view.columns(ascend.host_tasks, "device_id", "stream_id", "task_id", "time_ns")
        ids = [tagged.device_id, tagged.stream_id, tagged.task_id - 1]
        before, after = neighbours(
            [queued.device_id, queued.stream_id, queued.task_id], queued.time_ns, ids, tagged.end_ns
        )
        span_id = pick(view.column(ascend.launches, "span_id"), np.where(before == NULL, after, before))
    return Frame(
        tagged.only("device_id", "start_ns", "end_ns"),
        span_id=span_id,
        model_id=np.where(tagged.model_id == common.NO_MODEL, NULL, tagged.model_id),
        run=occurrence([tagged.device_id, span_id], tagged.start_ns),
        is_tagged=np.ones(tagged.length, bool),
    )


def _choose(from_calls: Frame, tagged: Frame, view: ViewModel) -> Frame:
    """An op that is known both ways is taken as the official tool takes it for the chip."""
    prefers_tags = (view.column(common.devices, "platform") <= LAST_HWTS_PLATFORM).any()
    first, second = (tagged, from_calls) if prefers_tags else (from_calls, tagged)
    ops = Frame.concatenate([second.take(~np.isin(second.span_id, first.span_id)), Frame(first)])
    return ops.take(np.argsort(ops.start_ns, kind="stable"))


def _names(ops: Frame, nodes: Frame) -> Array:
    """The official name counts the launches of each group, and the runs of each launch."""
    launched = group_by(ops.device_id, ops.span_id)
    counters = [ops.device_id, encode(ops.group_id), np.array(["AicpuKernel" in name for name in nodes.name], bool)]
    index = occurrence([key[launched.first] for key in counters], nodes.start_ns[launched.first])[launched.of_row]
    columns = (nodes.name, ops.group_id, index.tolist(), ops.run.tolist(), ops.is_tagged.tolist())
    names = [
        base if is_tagged else full_name(base, group, number, run)
        for base, group, number, run, is_tagged in zip(*columns, strict=True)
    ]
    return np.array(names, object)


def _op_of_tasks(tasks: Frame, ops: Frame) -> Ints:
    op = match([ops.device_id, ops.span_id, ops.run], [tasks.device_id, tasks.span_id, tasks.run])
    if ops.is_tagged.any():  # tags and tasks count their runs apart, so go by time
        near = nearest(
            [ops.device_id, ops.span_id], ops.start_ns, ops.end_ns, [tasks.device_id, tasks.span_id], tasks.start_ns
        )
        inside = (pick(ops.start_ns, near) <= tasks.end_ns) & (tasks.start_ns <= pick(ops.end_ns, near))
        op = np.where(pick(ops.is_tagged, near, False), np.where(inside, near, NULL), op)
    return op


def _write_unfinished(launches: Frame, ran: Mask, nodes: Frame, ops: Frame, out: Writer) -> None:
    """An op has finished when the last of its master tasks has."""
    masters = np.flatnonzero(launches.is_master)
    masters = masters[np.argsort(-launches.time_ns[masters], kind="stable")]
    last = masters[group_by(launches.span_id[masters]).first]
    pending = Frame(
        nodes.take(find(nodes.id, launches.span_id[last])), device_id=launches.device_id[last], finished=ran[last]
    )
    groups = group_by(pending.device_id, encode(pending.group_id))
    last_finished = groups.max(np.where(pending.finished, pending.start_ns, NULL))[groups.of_row]
    op = match([ops.span_id], [pending.id])
    is_open = pending.start_ns > last_finished
    is_counted = is_open | (op != NULL)
    pending = Frame(pending, op_id=pick(ops.id, op), group=groups.of_row, is_open=is_open).take(is_counted)
    pending["sequence"] = occurrence([pending.group], pending.start_ns)
    pending = pending.take(pending.is_open)
    out.write(
        common.unfinished_ops,
        **pending.only("device_id", "op_type", "group_id", "sequence", "op_id"),
        name=[full_name(row.name, row.group_id, row.sequence, 0) for row in pending.rows()],
        launch_ns=pending.start_ns,
    )
    message = "These communication ops were launched and did not finish: the job hung, or the capture ended first."
    out.warn("unfinished_op", "unfinished_ops", pending.length, message)
