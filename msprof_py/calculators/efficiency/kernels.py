"""Adds up each device's kernels by step and by whatever has their shapes: the kernel itself, or the call above it."""

from collections.abc import Iterator

import numpy as np

from msprof_py.arrays import NULL, Frame, Ints, find, group_by, pick
from msprof_py.calculators.efficiency import ascend_operators, calls, counters, torch_operators
from msprof_py.calculators.efficiency.formulas import EXACT, costs_of
from msprof_py.store.schema import analysed, common
from msprof_py.store.view_model import ViewModel

TABLES = (*calls.TABLES, *counters.TABLES, analysed.task_steps)
CORE_OF_TASK_TYPE = {
    **dict.fromkeys(("AI_CORE", "MIX_AIC", "KERNEL_AICORE", "KERNEL_MIX_AIC"), "cube"),
    **dict.fromkeys(("AI_VECTOR_CORE", "MIX_AIV", "KERNEL_AIVEC", "KERNEL_MIX_AIV", "AIV_SQE"), "vector"),
    **dict.fromkeys(("AI_CPU", "KERNEL_AICPU"), "ai_cpu"),
}


def work_by_device(view: ViewModel) -> Iterator[tuple[int, Frame]]:
    """Rows for `work_records`, with their counters, before the FLOPs that the shapes leave open are settled."""
    names = ("id", "category", "task_type", "block_num", "hf32", *ascend_operators.COLUMNS)
    operators = view.columns(common.operators, *names)
    operators = operators.take(operators.category == "compute")
    operators["core"] = np.array([*map(CORE_OF_TASK_TYPE.get, operators.pop("task_type").tolist())], object)
    operators["is_shaped"] = operators.input_shapes.astype(bool) | operators.output_shapes.astype(bool)
    costs = costs_of(ascend_operators.calls_of(operators), operators.length)

    tasks = view.columns(common.task_records, "id", "device_id", "operator_id", "span_id", "start_ns", "end_ns")
    tasks.update(operator=find(operators.id, tasks.pop("operator_id")), ns=tasks.pop("end_ns") - tasks.pop("start_ns"))
    tasks = tasks.take(tasks.operator != NULL)
    ranges = view.columns(analysed.task_steps, "id", "step_id")
    tasks["step_id"] = np.append(ranges.step_id, NULL)[np.searchsorted(ranges.id, tasks.id)]
    for device_id in tasks.device_id[group_by(tasks.device_id).first].tolist():
        yield device_id, _added_up(view, tasks.take(tasks.device_id == device_id), operators, costs)


def _added_up(view: ViewModel, tasks: Frame, operators: Frame, kernel_costs: Frame) -> Frame:
    # Where Ascend describes its kernels, the few without shapes only clear memory or draw random numbers.
    launches = np.full(tasks.length, NULL) if operators.is_shaped[tasks.operator].any() else tasks.span_id
    call = calls.calling_operators(view, launches)
    kinds = _shaped_kinds(view, call.kind_id)
    kind = find(kinds.id, call.kind_id)
    costs = Frame.concatenate([Frame(kernel_costs), costs_of(torch_operators.calls_of(kinds), kinds.length)])
    cost = np.where(kind == NULL, tasks.operator, operators.length + kind)
    marked = calls.marked_flops(view, tasks.id, ((costs.flops > 0) & (costs.certainty == EXACT))[cost])

    groups = group_by(tasks.step_id, cost, marked > 0)
    first, begins_call, in_calls = groups.first, (kind == NULL).astype(np.int64), np.flatnonzero(kind != NULL)
    begins_call[in_calls[group_by(call.id[in_calls]).first]] = 1
    longest, is_longest = np.empty_like(first), tasks.ns == groups.max(tasks.ns)[groups.of_row]
    longest[groups.of_row[is_longest]] = tasks.operator[is_longest]
    work, count = costs.take(cost[first]), groups.sum(begins_call)
    work.update(
        counters.add_up(view, tasks.id, tasks.ns, groups.of_row, len(first)),
        step_id=tasks.step_id[first],
        operator_id=np.where(kind[first] == NULL, operators.id[longest], NULL),
        kind_id=pick(kinds.id, kind[first]),
        count=count,
        runs=groups.sizes(),
        total_ns=groups.sum(tasks.ns),
        flops=work.flops * count,
        bytes=work.bytes * count,
        marked=groups.sum(marked),
        kernel=operators.name[longest],
        core=operators.core[longest],
        blocks=operators.block_num[longest],
        hf32=operators.hf32[longest],
    )
    return work


def _shaped_kinds(view: ViewModel, kind_ids: Ints) -> Frame:
    is_used = np.isin(view.column(common.span_kinds, "id"), kind_ids[kind_ids != NULL])
    kinds = view.columns(common.span_kinds, "id", "name", "shape", "attributes", mask=is_used)
    return kinds.take(kinds.shape.astype(bool))
