"""Communication that AI CPU kernels drive.

HCCL may hand a collective to such a kernel; the host's tasks then still bound the op, and the kernel's tasks join it.
In MC2, communication that is fused with compute, the kernel's tasks are all there is, and make an op of their own.
"""

import numpy as np

from msprof_py.arrays import (
    NULL,
    Array,
    Frame,
    Ints,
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
from msprof_py.calculators.ascend.ai_cpu_streams import IDS, kernel_streams, queued_by_kernels
from msprof_py.calculators.ascend.calls import Calls
from msprof_py.calculators.ascend.hccl_launches import full_name
from msprof_py.store.schema import ascend, common, hardware
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

DRIVEN_TABLES = (
    *(ascend.ai_cpu_streams, ascend.captured_streams),
    *(hardware.ai_cpu_op_records, hardware.ai_cpu_task_records, hardware.ai_cpu_op_edges),
)
_KERNEL_SUFFIX, _SETUP_KERNEL = "AicpuKernel", "hcomAicpuInit"
_MAIN_STREAM_TASK = "C_CORE_SQE"
"""With tasks of this type, MC2's main stream waits for the compute kernel."""
_GROUP = ("group_id", "group_name", "group_size")


def add_driven_work(ops: Frame, members: Frame, view: ViewModel, out: Writer) -> tuple[Frame, Frame]:
    """Add the MC2 ops to `ops`, and the kernels' tasks to `members`: id, primitive_id, is_master and the row `op`."""
    if not any(len(view.column(table, "stream_id")) for table in (ascend.ai_cpu_streams, hardware.ai_cpu_task_records)):
        return ops, members
    kernels, tasks = _kernels_and_tasks(view)
    _describe(kernels, view)
    tasks["is_first"] = _fit_to_edges(kernels, tasks, view)
    tasks["kernel"] = _find_kernels(tasks, kernels, view)
    message = "These tasks that the AI CPU queued lie in no kernel's run, so they belong to no communication op."
    out.warn("task_without_op", "ai_cpu_task_records", np.count_nonzero(tasks.kernel == NULL), message)
    tasks = tasks.take(tasks.kernel != NULL)
    kernels["op"] = _host_ops(kernels, ops, view)
    is_hosted = kernels.op != NULL
    for flag in ("relay", "retry"):  # only the device knows how it went
        known = is_hosted & (kernels[flag] != NULL)
        ops[flag][kernels.op[known]] = kernels[flag][known]
    tasks.update(group=encode(kernels.group_id)[tasks.kernel], is_hosted=is_hosted[tasks.kernel])
    _find_main_streams(tasks)
    tasks["primitive_id"] = _with_plane_for_each_stream(tasks, view, out)

    own, bounded = _own_ops(kernels, tasks.take(tasks.is_master & ~tasks.is_hosted))
    kernels.op[bounded] = ops.length + np.arange(own.length)
    message = "No task on the main stream of these AI CPU kernels ran, so they count as no communication op."
    out.warn("op_without_master", "ai_cpu_streams", np.count_nonzero(kernels.op == NULL), message)
    tasks["op"] = kernels.op[tasks.kernel]
    ops, members = Frame.concatenate([ops, own]), Frame.concatenate([members, tasks.take(tasks.op != NULL)])
    by_start = np.argsort(ops.start_ns, kind="stable")
    members["op"] = np.argsort(by_start)[members.op]
    return ops.take(by_start), members.take(np.argsort(members.id))


def _kernels_and_tasks(view: ViewModel) -> tuple[Frame, Frame]:
    operators = view.columns(common.operators, "id", "name", "op_type", "task_type", "category", "is_operator")
    operator = view.mapped(common.task_records, "operator_id", lambda ids: find(operators.id, ids).astype(np.int32))
    chosen = (operators.category == "communication")[operator]
    runs = view.columns(common.task_records, mask=chosen)
    runs.update(operators.only("name", "op_type", "task_type").take(operator[chosen]))
    is_named = np.array([name.endswith(_KERNEL_SUFFIX) for name in operators.name], bool)[operator[chosen]]
    may_drive = ((operators.is_operator == 1) & (operators.name != _SETUP_KERNEL))[operator[chosen]]
    kernels = runs.take(may_drive & (is_named | np.isin(runs.stream_id, kernel_streams(view).stream_id)))
    tasks = runs.take(runs.launch_id == NULL)
    return kernels, Frame(tasks, primitive_id=queued_by_kernels(tasks, view)[1])


def _during(kernels: Frame, device_id: Ints, stream_id: Ints, time_ns: Ints) -> Ints:
    kernel, _ = neighbours([kernels.device_id, kernels.stream_id], kernels.start_ns, [device_id, stream_id], time_ns)
    return np.where(time_ns <= pick(kernels.end_ns, kernel), kernel, NULL)


def _describe(kernels: Frame, view: ViewModel) -> None:
    """By the record that a kernel wrote while it ran, else by its stream's group."""
    records, streams = view.columns(hardware.ai_cpu_op_records), kernel_streams(view)
    writer = _during(kernels, records.device_id, records.stream_id, records.time_ns)
    record = match([writer], [np.arange(kernels.length)])
    for name in records.keys() - {*IDS, "time_ns"}:
        kernels[name] = pick(records[name], record, None if records[name].dtype == object else NULL)
    stream = match([streams.stream_id], [kernels.stream_id])
    for name in _GROUP:
        kernels[name][(record == NULL) & (stream != NULL)] = streams[name][stream[(record == NULL) & (stream != NULL)]]
    ranks = dict(zip(streams.group_id, streams.group_rank.tolist(), strict=True))
    kernels["group_rank"] = np.array([ranks.get(group, NULL) for group in kernels.group_id], np.int64)


def _fit_to_edges(kernels: Frame, tasks: Frame, view: ViewModel) -> Array:
    """Let each kernel last from its first task to its last, where it names them. Return which tasks are first."""
    edges = view.columns(hardware.ai_cpu_op_edges)
    kernel = _during(kernels, edges.device_id, edges.kernel_stream_id, edges.time_ns)
    task = nearest(
        [tasks[key] for key in IDS], tasks.start_ns, tasks.end_ns, [edges[key] for key in IDS], edges.time_ns
    )
    first, last = ((kernel != NULL) & (task != NULL) & (edges.is_last == edge) for edge in (0, 1))
    kernels.start_ns[kernel[first]] = tasks.start_ns[task[first]]
    kernels.end_ns[kernel[last]] = tasks.end_ns[task[last]]
    return np.isin(np.arange(tasks.length), task[edges.is_last == 0])


def _find_kernels(tasks: Frame, kernels: Frame, view: ViewModel) -> Ints:
    """A task belongs to the kernel of its group within which it ends: it may have begun to wait long before."""
    streams = view.columns(ascend.ai_cpu_streams)
    reported = view.lookup(common.primitives, tasks.primitive_id, "group_id").group_id
    codes = encode(np.concatenate([np.array([None]), kernels.group_id, reported, streams.group_id]))[1:]
    of_kernel, of_task, of_stream = np.split(codes, np.cumsum([kernels.length, tasks.length]))
    result = np.full(tasks.length, NULL)
    for group in distinct(of_kernel).tolist():
        on_its_streams = np.isin(tasks.stream_id, streams.stream_id[of_stream == group])
        rows = np.flatnonzero((result == NULL) & np.where(of_task == 0, on_its_streams, of_task == group))
        own, end_ns = np.flatnonzero(of_kernel == group), tasks.end_ns[rows]
        _, after = neighbours([kernels.device_id[own]], kernels.end_ns[own], [tasks.device_id[rows]], end_ns, "left")
        result[rows] = np.where(pick(kernels.start_ns[own], after) <= end_ns, pick(own, after), NULL)
    return result


def _host_ops(kernels: Frame, ops: Frame, view: ViewModel) -> Ints:
    """The run, nearest in time, of the op within whose launch call each kernel was launched."""
    span_id = distinct(ops.span_id[ops.span_id != NULL])
    calls = Calls(Frame(view.lookup(common.span_records, span_id, "thread_id", "start_ns", "end_ns"), id=span_id))
    launch = calls.id_around(view.lookup(ascend.host_tasks, kernels.launch_id, "thread_id", "time_ns"))
    op = nearest([ops.device_id, ops.span_id], ops.start_ns, ops.end_ns, [kernels.device_id, launch], kernels.end_ns)
    return np.where(launch == NULL, NULL, op)


def _find_main_streams(tasks: Frame) -> None:
    """Under HCCL the first task may wait from long before the op, so it is on the main stream but no master."""
    is_sign = tasks.is_first | (tasks.task_type == _MAIN_STREAM_TASK)
    signs = tasks.take(is_sign)
    sign, _ = neighbours([signs.device_id, signs.group], signs.end_ns, [tasks.device_id, tasks.group], tasks.end_ns)
    tasks["is_main"] = is_sign | (pick(signs.stream_id, sign) == tasks.stream_id)
    tasks["is_master"] = tasks.is_main & ~(is_sign & tasks.is_hosted)


def _with_plane_for_each_stream(tasks: Frame, view: ViewModel, out: Writer) -> Ints:
    """Planes are numbered as in the official tables: the host's is 0, then comes the main stream, then the others."""
    side = np.flatnonzero(~tasks.is_main)
    streams = group_by(tasks.device_id[side], tasks.group[side], tasks.stream_id[side])
    first = side[streams.first]
    plane = tasks.is_hosted.astype(np.int64)
    plane[side] += (
        1 + occurrence([tasks.device_id[first], tasks.group[first]], streams.min(tasks.end_ns[side]))[streams.of_row]
    )
    known, rows = view.by_id(common.primitives), np.flatnonzero(tasks.primitive_id != NULL)

    def describe(row: int) -> dict[str, object]:
        primitive = vars(known[tasks.primitive_id[rows[row]]]) | {"plane_id": plane[rows[row]]}
        return {name: value for name, value in primitive.items() if name != "id"}

    result = np.full(tasks.length, NULL)
    result[rows] = out.intern_each(common.primitives, [tasks.primitive_id[rows], plane[rows]], describe)
    return result


def _own_ops(kernels: Frame, masters: Frame) -> tuple[Frame, Ints]:
    """Ops from the first master task of a kernel to its last, and the rows of those kernels."""
    launches = group_by(kernels.launch_id)
    counters = (kernels.device_id, kernels.stream_id, encode(kernels.group_id))
    index = occurrence([key[launches.first] for key in counters], kernels.start_ns[launches.first])[launches.of_row]
    spans = group_by(masters.kernel)
    rows = masters.kernel[spans.first]
    own = Frame(kernels, run=occurrence([kernels.launch_id], kernels.start_ns), index=index).take(rows)
    own.update(
        name=np.array([full_name(op.name, op.group_id, op.index, op.run) for op in own.rows()], object),
        start_ns=spans.min(masters.start_ns),
        end_ns=spans.max(masters.end_ns),
        peer_rank=np.full(own.length, NULL),
        is_tagged=np.zeros(own.length, bool),
    )
    return own, rows
