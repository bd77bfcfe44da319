"""On whose behalf kernels ran: the framework operator whose shapes describe them, and `mfu_flops` ranges."""

import re

import numpy as np

from msprof_py.arrays import (
    NULL,
    Array,
    Frame,
    Ints,
    Mask,
    find,
    group_by,
    match,
    neighbours,
    order_by,
    pick,
    run_starts,
)
from msprof_py.calculators.common.work import WORK_TABLES, window_at, work_by_device
from msprof_py.calculators.efficiency.torch_operators import WHOLE_OPERATORS
from msprof_py.store.schema import analysed, common, framework
from msprof_py.store.view_model import ViewModel

TABLES = (*WORK_TABLES, analysed.span_tree, framework.span_origins)
_WHOLE = re.compile("|".join(entry.pattern for entry in WHOLE_OPERATORS))
_MARK = re.compile(r"(\d{1,18})-.*")
_DEEPEST_OPERATOR = 6
"""How far a kernel's own operator may lie below one that counts it, as `aten::add_` does below `aten::convolution`."""


def calling_operators(view: ViewModel, launches: Ints) -> Frame:
    """For each launching span, the `id` and the `kind_id` of the operator that its kernel counts towards."""
    origins = view.columns(framework.span_origins, "id", "operator_span")
    if not origins.length or (launches == NULL).all():
        return Frame(id=np.full(len(launches), NULL), kind_id=np.full(len(launches), NULL))
    spans, kinds = view.columns(common.span_records, "id", "kind_id"), view.columns(common.span_kinds, "id", "name")
    own = find(spans.id, pick(origins.operator_span, find(origins.id, launches)))
    parent_ids = view.column(analysed.span_tree, "parent_id")
    call = outermost_whole(own, find(spans.id, parent_ids), kinds.name, find(kinds.id, spans.kind_id))
    return Frame(id=pick(spans.id, call), kind_id=pick(spans.kind_id, call))


def outermost_whole(own: Ints, parent: Ints, names: Array, name_of_span: Ints) -> Ints:
    """Each of the spans `own`, or the outermost product, attention or convolution that it is a part of."""
    is_whole = np.array([_WHOLE.fullmatch(name) is not None for name in names.tolist()], bool)
    is_whole, parent = np.append(is_whole[name_of_span], False), np.append(parent, NULL)
    call = above = own
    for _ in range(_DEEPEST_OPERATOR):
        above = parent[above]
        call = np.where(is_whole[above], above, call)
    return call


def marked_flops(view: ViewModel, task_ids: Ints, is_counted: Mask) -> Array:
    """The FLOPs that torch_npu's ranges give each task, or NaN.

    A range's count goes to its longest kernel alone, and only if no kernel in it has a count from its shapes.
    """
    flops = np.full(len(task_ids), np.nan)
    kinds = view.columns(common.span_kinds, "id", "name", "kind", "item")
    kinds = kinds.take((kinds.item == "mfu_flops") & (kinds.kind == "mstx"))
    if not kinds.length:
        return flops
    tasks = Frame.concatenate([Frame(work.tasks) for work in work_by_device(view)])
    tasks = tasks.take(match([tasks.id], [task_ids]))
    counts = np.array([float(mark[1]) if (mark := _MARK.fullmatch(name)) else np.nan for name in kinds.name])
    kind = find(kinds.id, view.column(common.span_records, "kind_id"))
    ranges = view.columns(common.span_records, "thread_id", "start_ns", "end_ns", mask=kind != NULL)
    # A range is on the thread that launches the kernel, or on the program's thread in front of a task queue.
    thread_id = view.lookup(common.span_records, tasks.span_id, "thread_id").thread_id
    around, _ = neighbours([ranges.thread_id], ranges.start_ns, [thread_id], tasks.launch_ns)
    around[tasks.launch_ns > pick(ranges.end_ns, around)] = NULL
    is_queued = ~np.isin(thread_id, ranges.thread_id) & (tasks.request_ns != tasks.launch_ns)
    around[is_queued] = window_at(ranges.start_ns, ranges.end_ns, tasks.request_ns[is_queued])

    inside = np.flatnonzero(around != NULL)
    inside = inside[order_by(around[inside], then=(tasks.start_ns - tasks.end_ns)[inside])]
    longest = inside[run_starts(around[inside])][~group_by(around[inside]).max(is_counted[inside])]
    flops[longest] = counts[kind[kind != NULL]][around[longest]]
    return flops
