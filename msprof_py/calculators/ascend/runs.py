"""Describes each run of a task. The host's description stands, but for what only the device knows."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, encode, find, group_by, match, nearest, pick
from msprof_py.calculators.ascend.ai_cpu_streams import IDS, queued_by_kernels
from msprof_py.calculators.ascend.descriptions import CORE_ENTRIES, undescribed
from msprof_py.store.schema import ascend, common, hardware
from msprof_py.store.view_model import ViewModel
from msprof_py.store.writer import Writer

FROM_STATES = NULL
"""The type id of an AI CPU task that was logged as states."""
_WHOLE, _ENVELOPE, _UNANNOUNCED = range(3)
_WRAPPER = {"category": "envelope", "is_operator": 0, "bounds_run": 0}
_BLANK = dict.fromkeys(common.operators.c.keys()[1:])


def overlapping(runs: Frame, others: Frame) -> Ints:
    """For each of `others`, the one of `runs` with the same ids that overlaps or touches it."""
    found = nearest(
        [runs[key] for key in IDS], runs.start_ns, runs.end_ns, [others[key] for key in IDS], others.start_ns
    )
    meets = (pick(runs.start_ns, found) <= others.end_ns) & (others.start_ns <= pick(runs.end_ns, found))
    return np.where(meets, found, NULL)


def describe_runs(runs: Frame, launch: Ints, view: ViewModel, out: Writer) -> Ints:
    """The `operator_id` of each run. `launch` is its row in `launches`."""
    type_names = {key: row.text for key, row in view.by_id(ascend.names).items()} | {FROM_STATES: "AI_CPU"}
    operator_id = pick(view.column(ascend.launches, "operator_id"), launch)
    role = _roles(runs, launch, view)
    facts = Frame(_block_counts(runs, launch, view), type_id=runs.type_id, role=role)
    is_ffts = view.column(common.operators, "task_type") == "FFTS_PLUS"
    is_vague = find(view.columns(common.operators, "id", mask=is_ffts).id, operator_id) != NULL
    differs = is_vague | (runs.type_id == FROM_STATES) | (facts.role != _WHOLE) | (facts.block_num != NULL)
    rows = np.flatnonzero(differs & (launch != NULL))
    facts = facts.take(rows)

    variants = group_by(operator_id[rows], *facts.values())
    launched = operator_id[rows[variants.first]]
    names = ("name", "task_type", "category", "runtime_type", "is_operator")
    facts = Frame(facts.take(variants.first), **view.lookup(common.operators, launched, *names))
    cases = group_by(*(encode(column) if column.dtype == object else column for column in facts.values()))
    changes = [_changes(case, type_names[case.type_id]) for case in facts.take(cases.first).rows()]
    is_partial = np.array([0 < len(change) < len(_BLANK) for change in changes], bool)[cases.of_row]
    bases = Frame(view.lookup(common.operators, np.where(is_partial, launched, NULL)), id=launched)
    operator_id[rows] = out.intern_variants(common.operators, bases, changes, cases.of_row)[variants.of_row]

    rows = np.flatnonzero(launch == NULL)
    operator_id[rows] = _describe_unlaunched(Frame(runs, role=role).take(rows), type_names, view, out)
    return operator_id


def _block_counts(runs: Frame, launch: Ints, view: ViewModel) -> Frame:
    """Task ids wrap, so a count that the device logged serves only the runs of the launch that it was logged for."""
    dims = view.columns(hardware.block_dims)
    owner = nearest([runs[key] for key in IDS], runs.start_ns, runs.end_ns, [dims[key] for key in IDS], dims.time_ns)
    dim = nearest([pick(launch, owner)], dims.time_ns, dims.time_ns, [launch], runs.start_ns)
    return Frame(block_num=pick(dims.block_num, dim), mix_block_num=pick(dims.mix_block_num, dim))


def _roles(runs: Frame, launch: Ints, view: ViewModel) -> Ints:
    role = np.full(runs.length, _WHOLE)
    is_subtask = runs.context_id != NULL
    subtasks, has_subtasks = np.flatnonzero(is_subtask), np.isin(runs.task_id, runs.task_id[is_subtask])
    whole, where = np.flatnonzero(has_subtasks & ~is_subtask), runs.only(*IDS, "start_ns", "end_ns")
    envelope = overlapping(where.take(whole), where.take(subtasks))
    role[whole[envelope[envelope != NULL]]] = _ENVELOPE
    span_id = pick(view.column(ascend.launches, "span_id"), launch[subtasks])
    announced = view.columns(ascend.announced_tasks, "span_id", "context_id")
    announced = announced.take(find(np.sort(span_id), announced.span_id) != NULL)
    is_listed = match([announced.span_id, announced.context_id], [span_id, runs.context_id[subtasks]]) != NULL
    role[subtasks[~is_listed & (find(np.sort(announced.span_id), span_id) != NULL)]] = _UNANNOUNCED
    return role


def _changes(run: SimpleNamespace, device_type: str) -> dict[str, Any]:
    """The columns of `operators` in which a run differs from its launch."""
    changes: dict[str, Any] = {}
    if run.role == _UNANNOUNCED and run.category == "compute":
        return _BLANK | undescribed(device_type) | {"runtime_type": run.runtime_type}
    if run.task_type == "FFTS_PLUS":
        changes |= {"task_type": device_type, "name": device_type if run.name == "Launch_Ffts" else run.name}
    if run.type_id == FROM_STATES and run.category == "other":
        changes["category"] = "compute"
    if run.block_num != NULL and run.is_operator:
        changes |= {"block_num": run.block_num, "mix_block_num": run.mix_block_num}
    if run.role == _ENVELOPE:  # the shapes and other details stay with the work inside it
        kept = {"name": run.name, "task_type": run.task_type, "runtime_type": run.runtime_type}
        return _BLANK | kept | changes | _WRAPPER
    return changes


def _describe_unlaunched(runs: Frame, type_names: dict[int, str], view: ViewModel, out: Writer) -> Ints:
    is_driven, primitive_id = queued_by_kernels(runs, view)
    reported = view.lookup(common.primitives, primitive_id, "name").name

    def describe(row: int) -> dict[str, Any]:
        device_type = type_names[runs.type_id[row]]
        operator = undescribed(device_type)
        if is_driven[row]:
            return operator | {"name": reported[row] or device_type, "category": "communication"}
        if device_type in CORE_ENTRIES or runs.type_id[row] == FROM_STATES:
            operator["category"] = "compute"
        return operator | (_WRAPPER if runs.role[row] == _ENVELOPE else {})

    # The runtime puts place holders on a stream when it creates or destroys it.
    is_place_holder = np.isin(runs.type_id, [key for key, name in type_names.items() if name == "PLACE_HOLDER_SQE"])
    message = "These place holders have no host record."
    out.inform("task_without_launch", "device_tasks", np.count_nonzero(~is_driven & is_place_holder), message)
    message = (
        "These tasks have no host record, so they have no name. Those that ran on the AI Cores or vector cores count "
        "as compute, and none counts as communication."
    )
    out.warn("task_without_launch", "device_tasks", np.count_nonzero(~is_driven & ~is_place_holder), message)
    return out.intern_each(common.operators, [runs.type_id, runs.role, is_driven, primitive_id], describe)
