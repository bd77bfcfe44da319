"""Device tasks and communication ops, linked to the host calls that launched them."""

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, match, neighbours, pick
from msprof_py.parsers.chrome.communication import CollectiveCalls, describe_op, write_ops
from msprof_py.parsers.chrome.dialect import Collective, Columns, Iteration, Primitive, Sync, Task
from msprof_py.parsers.chrome.meanings import Meanings
from msprof_py.parsers.chrome.spans import Host
from msprof_py.store.schema import analysed, common, traces
from msprof_py.store.writer import Writer

_NO_CONTEXT = 0xFFFFFFFF


def write_device_work(events: Frame, host: Host, meanings: Meanings, shift_ns: int, out: Writer) -> int:
    """Return how many tasks have no launch call."""
    launches, calls = host.launches, CollectiveCalls(host.marks, meanings)
    launch = match([launches.link], [events.link])
    events.update(
        device_id=meanings.field("device_id")[events.form],
        stream_id=meanings.field("stream_id")[events.form],
        span_id=pick(launches.id, launch),
        launch_thread=pick(launches.thread_id, launch),
        launch_ns=pick(launches.start_ns, launch),
    )
    events = events.take(np.argsort(events.start_ns, kind="stable"))
    events["detail"] = np.full(events.length, NULL)
    meanings.dialect.complete(events, meanings.roles, shift_ns, out)
    events["in_collective_call"] = calls.launched(events, host.operators)
    tasks, primitives = (events.take(meanings.mask(kind)[events.form]) for kind in (Task, Primitive))
    place = ("device_id", "stream_id", "start_ns", "end_ns")
    primitive = match(list(primitives.only(*place).values()), list(tasks.only(*place).values()))
    tasks["id"] = _write_tasks(tasks, primitive != NULL, meanings, out)
    meanings.dialect.finish(tasks, out)
    ops = write_ops(events, calls, meanings, out)
    tasks["primitive_form"] = pick(primitives.form, primitive)
    _write_members(tasks.take(primitive != NULL), ops, meanings, out)
    marked = events.take(meanings.mask(Iteration)[events.form]).only("form", "start_ns", "end_ns")
    times = [
        {"start_ns": row.start_ns, "end_ns": row.end_ns} | meanings.roles[row.form]._asdict() for row in marked.rows()
    ]
    out.write_rows(analysed.iterations, times)
    _write_syncs(events.take(meanings.mask(Sync)[events.form]), launches, meanings, out)
    return int(np.count_nonzero(tasks.span_id == NULL))


def _write_syncs(syncs: Frame, launches: Frame, meanings: Meanings, out: Writer) -> None:
    out.write(
        traces.device_syncs,
        **syncs.only("device_id", "span_id", "start_ns", "end_ns"),
        **{name: meanings.field(name)[syncs.form] for name in ("waiting_stream_id", "awaited_stream_id")},
        kind=[meanings.roles[form].kind for form in syncs.form.tolist()],
        record_span_id=pick(launches.id, match([launches.link], [syncs.record_link])),
    )


def _write_tasks(tasks: Frame, in_collective: Mask, meanings: Meanings, out: Writer) -> Ints:
    def describe(row: int) -> Columns:
        details = meanings.dialect.operator_details(tasks.detail[row])
        operator: Columns = meanings.roles[tasks.form[row]].operator | details
        is_primitive = in_collective[row] and operator["category"] != "compute"
        return operator | {"category": "communication"} if is_primitive or tasks.in_collective_call[row] else operator

    keys = [in_collective + 2 * tasks.in_collective_call, tasks.detail]
    tasks["operator_id"] = meanings.intern(out, common.operators, tasks.form, keys, describe)
    return out.write(
        common.task_records,
        **tasks.only("device_id", "stream_id", "start_ns", "end_ns", "span_id", "operator_id"),
        task_id=np.where(tasks.task_id == NULL, tasks.link, tasks.task_id),
        context_id=np.where(tasks.context_id == _NO_CONTEXT, NULL, tasks.context_id),
        model_id=meanings.field("model_id")[tasks.form],
    )


def _write_members(tasks: Frame, ops: Frame, meanings: Meanings, out: Writer) -> None:
    """A collective's tasks were launched by the same call. Under graph replay, several ops share that too."""
    op, _ = neighbours([ops.device_id, ops.link], ops.start_ns, [tasks.device_id, tasks.link], tasks.start_ns)
    is_known = (op != NULL) & (tasks.link != NULL)
    tasks, op = tasks.take(is_known), op[is_known]

    def describe(row: int) -> Columns:
        group = describe_op(meanings, ops.form[op[row]], [], [])
        columns: Columns = meanings.roles[tasks.primitive_form[row]].columns
        return columns | {name: group.get(name) for name in ("group_id", "group_size")}

    groups = meanings.column(Collective, lambda role: hash(role.columns.get("group_id")))[ops.form[op]]
    primitive_id = out.intern_each(common.primitives, [tasks.primitive_form, groups], describe)
    out.write(common.communication_tasks, id=tasks.id, op_id=ops.id[op], primitive_id=primitive_id, is_master=1)
    message = "These tasks of collectives belong to no op in the trace, so the link figures leave them out."
    out.warn("task_without_op", "communication_tasks", np.count_nonzero(~is_known), message)
