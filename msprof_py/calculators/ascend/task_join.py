from collections.abc import Iterator

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, group_by, match, neighbours, pick
from msprof_py.calculators.ascend.ai_cpu_streams import IDS
from msprof_py.calculators.ascend.batches import number_batches
from msprof_py.calculators.ascend.runs import FROM_STATES, describe_runs, overlapping
from msprof_py.calculators.ascend.shares import shares
from msprof_py.stages import Calculator
from msprof_py.store.schema import ascend, common, hardware
from msprof_py.store.view_model import ViewModel, windows
from msprof_py.store.writer import Writer

_CLOCK_SLACK_NS = 1_000_000
"""How far the host's and a device's clocks may plausibly disagree."""
_LONG_AFTER_END_NS = 60 * 10**9
_RUN_TABLES = (hardware.device_tasks, hardware.ai_cpu_tasks)
"""A run's `row` counts through the first and then the second."""
_WITH_TASK_IDS = (*_RUN_TABLES, ascend.host_tasks, hardware.block_dims, hardware.ai_cpu_task_records)


class TaskJoin(Calculator):
    """Joins each run on a device to the host task that queued it. One host task may run many times, as in a graph."""

    reads = (
        *(*_WITH_TASK_IDS, ascend.batch_starts, ascend.names, ascend.launches, ascend.announced_tasks),
        *(ascend.ai_cpu_streams, common.operators, common.devices, common.capture, common.primitives),
    )
    writes = (common.task_records, common.operators)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        logged, from_states = map(view.length, _RUN_TABLES)
        joined = Frame({name: np.full(logged + from_states, NULL) for name in ("launch_id", "operator_id")})
        miscounted, early = _miscounted_streams(view), 0
        is_of_operator = view.mapped(ascend.announced_tasks, "primitive_id", lambda ids: ids == NULL)
        view = view.narrowed(ascend.announced_tasks, is_of_operator)
        for share, rows in shares(view, *_WITH_TASK_IDS):
            share = share.narrowed(ascend.launches, rows[ascend.host_tasks])
            runs = _runs(share, np.append(rows[hardware.device_tasks], logged + rows[hardware.ai_cpu_tasks]))
            began = _began_in_capture(runs, share, out)
            early += int(np.count_nonzero(~began))
            runs = runs if began.all() else runs.take(began)
            launch = _find_launches(runs, miscounted, share, out)
            joined.launch_id[runs.row] = pick(share.column(ascend.launches, "id"), launch)
            joined.operator_id[runs.row] = describe_runs(runs, launch, share, out)
        note = out.inform if (joined.operator_id != NULL).any() else out.warn
        message = "These tasks ended before collection began. They are in device_tasks alone."
        note("task_before_start", "device_tasks", early, message)
        for runs in _by_start(view, joined.operator_id != NULL):
            runs.update(joined.take(runs.pop("row")))
            launches = view.lookup(ascend.launches, runs.launch_id, "span_id", "model_id")
            out.write(common.task_records, **runs, **launches)


def _both_logs(view: ViewModel, *names: str) -> tuple[Frame, Frame]:
    """The task log, and the AI CPU tasks that were logged as states. `names` are columns that only the first has."""
    logged = view.columns(hardware.device_tasks, *IDS, "start_ns", "end_ns", *names)
    from_states = view.columns(hardware.ai_cpu_tasks)
    absent = {"context_id": NULL, "type_id": FROM_STATES}
    return logged, Frame(from_states, **{name: np.full(from_states.length, absent[name]) for name in names})


def _runs(view: ViewModel, rows: Ints) -> Frame:
    """An AI CPU task may be in both logs, and then counts once."""
    logged, from_states = _both_logs(view, "context_id", "type_id")
    logged["row"], from_states["row"] = np.split(rows, [logged.length])
    if not from_states.length:
        return logged
    return Frame.concatenate([logged, from_states.take(overlapping(logged, from_states) == NULL)])


def _by_start(view: ViewModel, is_kept: Mask) -> Iterator[Frame]:
    order = np.argsort(np.concatenate([view.column(table, "start_ns") for table in _RUN_TABLES]), kind="stable")
    logged = view.length(hardware.device_tasks)
    for window in windows(len(order)):
        rows = np.sort(order[window][is_kept[order[window]]])
        part = view.narrowed(hardware.device_tasks, rows[rows < logged])
        part = part.narrowed(hardware.ai_cpu_tasks, rows[rows >= logged] - logged)
        runs = Frame(Frame.concatenate(_both_logs(part, "context_id")), row=rows)
        yield runs.take(np.argsort(runs.start_ns, kind="stable"))


def _began_in_capture(runs: Frame, view: ViewModel, out: Writer) -> Mask:
    began = np.zeros(runs.length, bool)
    for device in view.columns(common.devices, "device_id", "start_ns").rows():
        began |= (runs.device_id == device.device_id) & (runs.end_ns >= device.start_ns)
    if (end_ns := view.column(common.capture, "end_ns")[0]) != NULL:
        message = (
            "These tasks end over a minute after collection did. Their records or the clock's anchor may be damaged."
        )
        out.warn("task_after_end", "device_tasks", np.count_nonzero(runs.end_ns - _LONG_AFTER_END_NS > end_ns), message)
    return began


def _miscounted_streams(view: ViewModel) -> Frame:
    """The streams on which host and device do not reach the same batch, as when a flip record is lost."""

    def highest(rows: Frame) -> Frame:
        streams = group_by(rows.device_id, rows.stream_id)
        return Frame({name: streams.max(column) for name, column in rows.items()})

    parts = []
    host_blocks = view.blocks(ascend.host_tasks, "device_id", "stream_id")
    for queued, launches in zip(host_blocks, view.blocks(ascend.launches, "batch_id"), strict=False):
        if launches.batch_id.any():
            last = highest(Frame(queued, host=launches.batch_id))
            parts.append(Frame(last, device=np.zeros_like(last.host)))
    flipped = (view.column(ascend.batch_starts, "side") == "device").any()
    for table in _RUN_TABLES if flipped else ():
        for runs in view.blocks(table, "device_id", "stream_id", "start_ns"):
            last = highest(runs)
            batch = number_batches(last, last.pop("start_ns"), view, "device")
            parts.append(Frame(last, host=np.zeros_like(batch), device=batch))
    if not parts:
        return Frame(device_id=np.empty(0, np.int64), stream_id=np.empty(0, np.int64))
    streams = highest(Frame.concatenate(parts))
    return streams.take(streams.host != streams.device)


def _find_launches(runs: Frame, miscounted: Frame, view: ViewModel, out: Writer) -> Ints:
    """Batch ids tell apart the uses of a task id. Where they cannot, a run belongs to the last launch before it."""
    queued = view.columns(ascend.host_tasks, *IDS, "time_ns")
    host_agrees, device_agrees = (
        match([miscounted.device_id, miscounted.stream_id], [side.device_id, side.stream_id]) == NULL
        for side in (queued, runs)
    )
    before, after = neighbours(
        [*(queued[key] for key in IDS), view.column(ascend.launches, "batch_id") * host_agrees],
        queued.time_ns,
        [*(runs[key] for key in IDS), number_batches(runs, runs.start_ns, view, "device") * device_agrees],
        runs.start_ns,
    )
    early_by = pick(queued.time_ns, after) - runs.start_ns
    within_slack = early_by < np.minimum(_CLOCK_SLACK_NS, runs.start_ns - pick(queued.time_ns, before))
    is_claimed = np.zeros(queued.length + 1, bool)
    is_claimed[before] = True
    only_choice = (before == NULL) & device_agrees & ~is_claimed[after]
    launch = np.where((after != NULL) & (within_slack | only_choice), after, before)

    message = "These tasks start over a millisecond before their launch: the host's and the device's clocks disagree."
    out.warn(
        "task_before_launch", "device_tasks", np.count_nonzero(only_choice & (after != NULL) & ~within_slack), message
    )
    message = "Host and device count different wraps of these tasks' ids, so they were joined by time."
    out.inform("joined_by_time", "device_tasks", np.count_nonzero(~device_agrees & (launch != NULL)), message)
    _note_launches_without_run(launch, view, out)
    return launch


def _note_launches_without_run(launch: Ints, view: ViewModel, out: Writer) -> None:
    never_ran = np.bincount(launch + 1, minlength=view.length(ascend.launches) + 1)[1:] == 0
    operator_id = view.columns(ascend.launches, "operator_id", mask=never_ran).operator_id
    is_work = np.isin(view.lookup(common.operators, operator_id, "category").category, ("compute", "communication"))
    message = "These kernels or communication tasks were queued and have no complete run in the device's log."
    out.warn("launch_without_run", "host_tasks", np.count_nonzero(is_work), message)
    message = "These events, marks or other control tasks were queued and have no run in the device's log."
    out.inform("launch_without_run", "host_tasks", np.count_nonzero(~is_work), message)
