from typing import Any

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, Mask, find, group_by, match, nearest, neighbours, pick
from msprof_py.calculators.ascend.ai_cpu_streams import IDS, queued_by_kernels
from msprof_py.calculators.ascend.batches import number_batches
from msprof_py.calculators.ascend.descriptions import CORE_ENTRIES, undescribed
from msprof_py.stages import Calculator
from msprof_py.store.schema import ascend, common, hardware
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

_CLOCK_SLACK_NS = 1_000_000
"""How far the host's and a device's clocks may plausibly disagree."""
_LONG_AFTER_END_NS = 60 * 10**9
_FROM_STATES = NULL
"""The type id of an AI CPU task that was logged as states."""
_WHOLE, _ENVELOPE, _UNANNOUNCED = range(3)


class TaskJoin(Calculator):
    """Joins each run on a device to the host task that queued it. One host task may run many times, as in a graph."""

    reads = (
        *(hardware.device_tasks, hardware.ai_cpu_tasks, hardware.block_dims, ascend.task_flips, ascend.names),
        *(ascend.host_tasks, ascend.launches, ascend.announced_tasks, common.operators, common.devices, common.capture),
        *(ascend.ai_cpu_streams, hardware.ai_cpu_task_records, common.primitives),
    )
    writes = (common.task_records, common.operators)

    def calculate(self, view: ViewModel, out: Writer) -> None:
        runs = _runs_in_capture(view, out)
        launch = _find_launches(runs, view, out)
        runs["span_id"] = pick(view.column(ascend.launches, "span_id"), launch)
        runs["operator_id"] = _describe(runs, launch, view, out)
        del runs["type_id"]
        runs["model_id"] = pick(view.column(ascend.launches, "model_id"), launch)
        out.write(common.task_records, **runs, launch_id=pick(view.column(ascend.launches, "id"), launch))


def _runs_in_capture(view: ViewModel, out: Writer) -> Frame:
    """The task log and the AI CPU tasks, by start."""
    runs = view.columns(hardware.device_tasks, *IDS, "context_id", "type_id", "start_ns", "end_ns")
    from_states = view.columns(hardware.ai_cpu_tasks)
    if from_states.length:
        from_states = from_states.take(overlapping(runs, from_states) == NULL)
        from_states.update(
            context_id=np.full(from_states.length, NULL), type_id=np.full(from_states.length, _FROM_STATES)
        )
        runs = Frame.concatenate([runs, from_states])
    devices = view.columns(common.devices, "device_id", "start_ns")
    began = np.zeros(runs.length, bool)
    for device in devices.rows():
        began |= (runs.device_id == device.device_id) & (runs.end_ns >= device.start_ns)
    note = out.inform if began.any() else out.warn
    message = "These tasks ended before collection began. They are in device_tasks alone."
    note("task_before_start", "device_tasks", np.count_nonzero(~began), message)
    if (end_ns := view.column(common.capture, "end_ns")[0]) != NULL:
        message = (
            "These tasks end over a minute after collection did. Their records or the clock's anchor may be damaged."
        )
        out.warn("task_after_end", "device_tasks", np.count_nonzero(runs.end_ns - _LONG_AFTER_END_NS > end_ns), message)
    if began.all() and (runs.start_ns[1:] >= runs.start_ns[:-1]).all():
        return runs
    rows = np.flatnonzero(began)
    return runs.take(rows[np.argsort(runs.start_ns[rows], kind="stable")])


def overlapping(runs: Frame, others: Frame) -> Ints:
    """For each of `others`, the one of `runs` with the same ids that overlaps or touches it."""
    found = nearest(
        [runs[key] for key in IDS], runs.start_ns, runs.end_ns, [others[key] for key in IDS], others.start_ns
    )
    meets = (pick(runs.start_ns, found) <= others.end_ns) & (others.start_ns <= pick(runs.end_ns, found))
    return np.where(meets, found, NULL)


def _find_launches(runs: Frame, view: ViewModel, out: Writer) -> Ints:
    """Batch ids tell apart the uses of a task id. Where they cannot, a run belongs to the last launch before it."""
    queued = view.columns(ascend.host_tasks, *IDS, "time_ns")
    queued["batch_id"] = view.column(ascend.launches, "batch_id")
    batch = number_batches(runs, runs.start_ns, view.columns(ascend.task_flips), "device")
    host_agrees, device_agrees = _sides_agree_on_flips(queued, runs, batch)
    before, after = neighbours(
        [*(queued[key] for key in IDS), queued.batch_id * host_agrees],
        queued.time_ns,
        [*(runs[key] for key in IDS), batch * device_agrees],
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


def _sides_agree_on_flips(queued: Frame, runs: Frame, batch: Ints) -> tuple[Mask, Mask]:
    """For each host task and each run, whether both sides reach the same batch on its stream."""
    streams = group_by(np.append(queued.device_id, runs.device_id), np.append(queued.stream_id, runs.stream_id))
    on_host, on_device = np.split(streams.of_row, [queued.length])
    last = np.zeros((2, len(streams.first)), np.int64)
    np.maximum.at(last[0], on_host, queued.batch_id)
    np.maximum.at(last[1], on_device, batch)
    agrees = last[0] == last[1]
    return agrees[on_host], agrees[on_device]


def _note_launches_without_run(launch: Ints, view: ViewModel, out: Writer) -> None:
    never_ran = np.bincount(launch + 1, minlength=len(view.column(ascend.launches, "id")) + 1)[1:] == 0
    operator_id = view.columns(ascend.launches, "operator_id", mask=never_ran).operator_id
    is_work = np.isin(view.lookup(common.operators, operator_id, "category").category, ("compute", "communication"))
    message = "These kernels or communication tasks were queued and have no complete run in the device's log."
    out.warn("launch_without_run", "host_tasks", np.count_nonzero(is_work), message)
    message = "These events, marks or other control tasks were queued and have no run in the device's log."
    out.inform("launch_without_run", "host_tasks", np.count_nonzero(~is_work), message)


def _roles(runs: Frame, view: ViewModel) -> Ints:
    role = np.full(runs.length, _WHOLE)
    is_subtask = runs.context_id != NULL
    whole, subtasks = np.flatnonzero(~is_subtask), np.flatnonzero(is_subtask)
    where = runs.only(*IDS, "start_ns", "end_ns")
    envelope = overlapping(where.take(whole), where.take(subtasks))
    role[whole[envelope[envelope != NULL]]] = _ENVELOPE
    announced = view.columns(ascend.announced_tasks, mask=view.column(ascend.announced_tasks, "primitive_id") == NULL)
    span_id = runs.span_id[subtasks]
    is_listed = match([announced.span_id, announced.context_id], [span_id, runs.context_id[subtasks]]) != NULL
    role[subtasks[~is_listed & (find(np.sort(announced.span_id), span_id) != NULL)]] = _UNANNOUNCED
    return role


def _describe(runs: Frame, launch: Ints, view: ViewModel, out: Writer) -> Ints:
    """The host's description stands, but for what only the device knows: subtasks, block counts, unlaunched tasks."""
    launched, names = view.columns(common.operators), view.by_id(ascend.names)
    operator_id, role = pick(view.column(ascend.launches, "operator_id"), launch), _roles(runs, view)
    dims = view.columns(hardware.block_dims)
    # Task ids wrap, so a count serves only the runs of the launch that it was logged for.
    owner = nearest([runs[key] for key in IDS], runs.start_ns, runs.end_ns, [dims[key] for key in IDS], dims.time_ns)
    dim = nearest([pick(launch, owner)], dims.time_ns, dims.time_ns, [launch], runs.start_ns)
    counts = pick(group_by(dims.block_num, dims.mix_block_num).of_row, dim)
    known_row = find(launched.id, operator_id)
    is_vague = pick(launched.task_type == "FFTS_PLUS", known_row, True) | (runs.type_id == _FROM_STATES)
    changing = np.flatnonzero(is_vague | (role != _WHOLE) | (dim != NULL))

    def describe(position: int) -> dict[str, Any]:
        row = changing[position]
        type_id = runs.type_id[row]
        device_type = "AI_CPU" if type_id == _FROM_STATES else names[type_id].text
        known = known_row[row] != NULL
        operator = {name: column[known_row[row]] for name, column in launched.items() if known and name != "id"}
        if not known or (role[row] == _UNANNOUNCED and operator["category"] == "compute"):
            operator = undescribed(device_type) | {"runtime_type": operator.get("runtime_type")}
        if not known and device_type in CORE_ENTRIES:
            operator["category"] = "compute"
        if operator["task_type"] == "FFTS_PLUS":
            operator["task_type"] = device_type
            if operator["name"] == "Launch_Ffts":
                operator["name"] = device_type
        if type_id == _FROM_STATES and operator["category"] == "other":
            operator["category"] = "compute"
        if dim[row] != NULL and operator["is_operator"]:
            operator |= {"block_num": dims.block_num[dim[row]], "mix_block_num": dims.mix_block_num[dim[row]]}
        if role[row] == _ENVELOPE:
            operator |= {"category": "envelope", "is_operator": 0, "bounds_run": 0}
        return operator

    keys = [key[changing] for key in (known_row, runs.type_id, role, counts)]
    operator_id[changing] = out.intern_each(common.operators, keys, describe)
    unlaunched = np.flatnonzero(launch == NULL)
    operator_id[unlaunched] = _describe_unlaunched(runs.take(unlaunched), operator_id[unlaunched], view, out)
    return operator_id


def _describe_unlaunched(runs: Frame, operator_id: Ints, view: ViewModel, out: Writer) -> Ints:
    names = view.by_id(ascend.names)
    is_driven, primitive_id = queued_by_kernels(runs, view)
    type_id, primitive_id = runs.type_id[is_driven], primitive_id[is_driven]
    reported = view.lookup(common.primitives, primitive_id, "name").name

    def describe(row: int) -> dict[str, Any]:
        device_type = "AI_CPU" if type_id[row] == _FROM_STATES else names[type_id[row]].text
        return undescribed(device_type) | {"name": reported[row] or device_type, "category": "communication"}

    operator_id[is_driven] = out.intern_each(common.operators, [type_id, primitive_id], describe)
    # The runtime puts place holders on a stream when it creates or destroys it.
    is_place_holder = np.isin(runs.type_id, [key for key, name in names.items() if name.text == "PLACE_HOLDER_SQE"])
    message = "These place holders have no host record."
    out.inform("task_without_launch", "device_tasks", np.count_nonzero(~is_driven & is_place_holder), message)
    message = (
        "These tasks have no host record, so they have no name. Those that ran on the AI Cores or vector cores count "
        "as compute, and none counts as communication."
    )
    out.warn("task_without_launch", "device_tasks", np.count_nonzero(~is_driven & ~is_place_holder), message)
    return operator_id
