"""Launch calls whose kernels are not in the capture."""

import re

import numpy as np

from msprof_py.arrays import NULL, Frame, Mask, find, neighbours, pair_edges, pick
from msprof_py.store.schema import common
from msprof_py.store.view_model import ViewModel

_LAUNCH = re.compile(
    r"(?:cuda|cu|hip)(?:Ext)?(?:Module)?(?:Launch(?:Cooperative)?Kernel|GraphLaunch)"
    r"|urEnqueueKernelLaunch|zeCommandListAppendLaunchKernel"
)
_CAPTURE = re.compile(r"(?:cuda|cu|hip)Stream(Begin|End)Capture|(?:aclmdlRI|rtStream)(?:Capture)?(Begin|End)")


def _is_launch(kinds: Frame) -> Mask:
    is_launch = np.array([_LAUNCH.match(name) is not None for name in kinds.name.tolist()], bool)
    is_launch |= np.isin(kinds.kind, ("node", "launch")) & (kinds.name == "launch")
    return is_launch


def every_launch_ran(view: ViewModel) -> bool:
    """The usual case, told a window at a time. `launch_calls` needs whole columns."""
    kinds = view.columns(common.span_kinds, "id", "name", "kind")
    launch_kinds = kinds.id[_is_launch(kinds)]
    used = np.append(*(view.column(table, "span_id") for table in (common.task_records, common.communication_ops)))
    used.sort()
    blocks = view.blocks(common.span_records, "id", "kind_id")
    return all((find(used, spans.id[find(launch_kinds, spans.kind_id) != NULL]) != NULL).all() for spans in blocks)


def launch_calls(tasks: Frame, view: ViewModel) -> Frame:
    """The calls that should each have run a kernel: thread_id, start_ns, and `task`, a row of `tasks` or NULL."""
    kinds = view.columns(common.span_kinds, "id", "name", "kind")
    names = kinds.name.tolist()
    kind_id = view.column(common.span_records, "kind_id")
    calls = view.columns(common.span_records, mask=np.isin(kind_id, kinds.id[_is_launch(kinds)]))
    order = np.argsort(tasks.span_id, kind="stable")
    calls["task"] = pick(order, find(tasks.span_id[order], calls.id))
    has_op = np.isin(calls.id, view.column(common.communication_ops, "span_id"))
    is_lost = (calls.task == NULL) & ~has_op
    if is_lost.any():
        edges = [_CAPTURE.match(name) for name in names]
        is_edge = np.array([edge is not None for edge in edges], bool)
        is_end = np.array([edge is not None and "End" in edge.groups() for edge in edges], bool)
        captures = view.columns(common.span_records, mask=np.isin(kind_id, kinds.id[is_edge]))
        is_lost &= ~_while_capturing(calls, captures, np.isin(captures.kind_id, kinds.id[is_end]))
        is_lost &= ~_repeats_another(calls, is_lost)
    return calls.take((calls.task != NULL) | is_lost)


def _while_capturing(calls: Frame, edges: Frame, is_end: Mask) -> Mask:
    """A launch that is recorded into a graph runs nothing. Any thread may add to the graph."""
    began, ended = pair_edges([edges.thread_id], edges.start_ns, is_end)
    latest = np.searchsorted(edges.start_ns[began], calls.start_ns, "right") - 1
    inside: Mask = calls.start_ns <= pick(np.maximum.accumulate(edges.end_ns[ended]), latest)
    return inside


def _repeats_another(calls: Frame, is_lost: Mask) -> Mask:
    """A runtime call and the driver call inside it launch one kernel, which names only one of them."""
    ran = calls.take(~is_lost)
    before, after = neighbours([ran.thread_id], ran.start_ns, [calls.thread_id], calls.start_ns)
    is_inside = (before != NULL) & (calls.end_ns <= pick(ran.end_ns, before)) & (calls.start_ns < calls.end_ns)
    repeats: Mask = is_inside | (after != NULL) & (pick(ran.end_ns, after) <= calls.end_ns)
    return repeats
