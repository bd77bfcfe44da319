"""On whose behalf kernels ran: the framework operator whose shapes describe them, and `mfu_flops` ranges."""

import re
from collections.abc import Callable

import numpy as np

from msprof_py.arrays import (
    NULL,
    Array,
    Frame,
    Ints,
    Mask,
    find,
    group_by,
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
_MARK = re.compile(r"(\d{1,18})-.*")
_DEEPEST_OPERATOR = 6
"""How far a kernel's own operator may lie below one that counts it, as `aten::add_` does below `aten::convolution`."""


def calling_operators(view: ViewModel, *, wanted: bool) -> tuple[Frame, Frame]:
    """The launches whose kernels count towards an operator with shapes, and the `span_kinds` of those operators.

    A launch has its span's `id`, a number for its `call`, and that call's row among the kinds, as `kind`.
    """
    has_shapes = view.mapped(common.span_kinds, "shape", lambda shapes: shapes.astype(bool) & wanted)
    launches = Frame({name: np.empty(0, np.int64) for name in ("id", "call", "kind")})
    if has_shapes.any() and (origins := view.columns(framework.span_origins, "id", "operator_span")).length:
        spans, kinds = view.columns(common.span_records, "id", "kind_id"), view.columns(common.span_kinds, "id", "name")
        parent, kind = find(spans.id, view.column(analysed.span_tree, "parent_id")), find(kinds.id, spans.kind_id)
        call = outermost_whole(find(spans.id, origins.operator_span), parent, kinds.name, kind)
        launches = Frame(id=origins.id, call=call, kind=pick(kind, call))
        launches = launches.take(pick(has_shapes, launches.kind, False))
    is_used = np.bincount(launches.kind, minlength=len(has_shapes)) > 0
    launches["kind"] = (np.cumsum(is_used) - 1)[launches.kind]
    return launches, view.columns(common.span_kinds, "id", "name", "shape", "attributes", mask=is_used)


def outermost_whole(own: Ints, parent: Ints, names: Array, name_of_span: Ints) -> Ints:
    """Each of the spans `own`, or the outermost product, attention or convolution that it is a part of."""
    whole = re.compile("|".join(entry.pattern for entry in WHOLE_OPERATORS))
    is_whole = np.array([whole.fullmatch(name) is not None for name in names.tolist()], bool)
    is_whole, parent = np.append(is_whole[name_of_span], False), np.append(parent, NULL)
    call = above = own
    for _ in range(_DEEPEST_OPERATOR):
        above = parent[above]
        call = np.where(is_whole[above], above, call)
    return call


def marked_flops(view: ViewModel, describe: Callable[[Frame], Frame], is_counted: Mask) -> Frame:
    """The tasks to which torch_npu's ranges give a count: `id`, in order, and `flops`.

    A range's count goes to its longest kernel alone, and only if no kernel in it has a count from its shapes.
    `describe` gives tasks their `cost`, which is a position in `is_counted`.
    """
    is_mark = view.mapped(common.span_kinds, "item", lambda items: items == "mfu_flops")
    kinds = view.columns(common.span_kinds, "id", "name", "kind", mask=is_mark)
    kinds = kinds.take(kinds.kind == "mstx")
    if not kinds.length:
        return Frame(id=np.empty(0, np.int64), flops=np.empty(0))
    tasks = describe(Frame.concatenate([Frame(work.tasks) for work in work_by_device(view)]))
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
    inside = inside[order_by(around[inside], then=-tasks.ns[inside])]
    longest = inside[run_starts(around[inside])][~group_by(around[inside]).max(is_counted[tasks.cost[inside]])]
    longest = longest[np.argsort(tasks.id[longest])]
    return Frame(id=tasks.id[longest], flops=counts[kind[kind != NULL]][around[longest]])
