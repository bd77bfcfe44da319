"""The work to label, as one frame: kernels, communication ops or, with no device, the host's operators."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, distinct, encode, find, group_by, match, pick, run_starts
from msprof_py.calculators.common.work import window_at
from msprof_py.calculators.layers.evidence import Evidence
from msprof_py.calculators.layers.roles import HAND_OVER, letter_of, with_operator
from msprof_py.store.schema import analysed, common
from msprof_py.store.view_model import ViewModel
from msprof_py.vocabulary.op_types import Pattern, family_of, pattern_of

TABLES = (
    *(common.task_records, common.operators, common.communication_ops),
    *(analysed.steps, analysed.task_steps, analysed.operator_overlap),
)


class Sort(IntEnum):
    KERNEL = 0
    HOST_OPERATOR = 1
    AFTER = 2
    """An op that belongs with the kernel before it, as the all-reduce after a projection does."""
    BEFORE = 3
    """One that feeds the kernel after it."""
    EXCHANGE = 4
    """An all-to-all, which belongs with the experts next to it."""
    HAND_OVER = 5


def read_work(view: ViewModel, spans: Evidence | None) -> Frame:
    """id, sort, device_id, step_id, start_ns, total_ns, exposed_ns, letter (0 for most ops) and, with spans, span.

    Each device's work is in the order of the program.
    """
    steps, kernels = view.columns(analysed.steps), _kernels(view, spans)
    if not kernels.length:
        has_host = spans and (steps.device_id == common.HOST_DEVICE).any()
        work = _host_operators(view, steps, spans) if spans and has_host else kernels
        return work.take(np.argsort(work.start_ns, kind="stable"))
    work = Frame.concatenate([kernels, _ops(view, steps, spans)])
    work = work.take(np.lexsort((work.start_ns, work.device_id)))
    return work.take(np.lexsort((_launch_order(work, spans), work.device_id))) if spans else work


def _by_name(rows: Frame, read: Callable[[str], int]) -> Array:
    names = np.where(rows.op_type.astype(bool), rows.op_type, rows.name)
    kinds = group_by(encode(names))
    values: Array = np.array([read(name) for name in names[kinds.first]], np.uint8)[kinds.of_row]
    return values


def _kernels(view: ViewModel, spans: Evidence | None) -> Frame:
    is_compute = view.column(common.operators, "category") == "compute"
    operators = view.columns(common.operators, "id", "name", "op_type", mask=is_compute)
    letters, ranges = (
        _by_name(operators, lambda name: ord(letter_of(name))),
        view.columns(analysed.task_steps, "id", "step_id"),
    )
    names, parts = ["id", "device_id", "operator_id", "start_ns", "end_ns", *(["span_id"] if spans else [])], []
    for block in view.blocks(common.task_records, *names):
        operator = find(operators.id, block.pop("operator_id"))
        tasks = Frame(block, letter=pick(letters, operator, 0)).take(operator != NULL)
        tasks.update(total_ns=tasks.pop("end_ns") - tasks.start_ns, device_id=tasks.device_id.astype(np.int32))
        parts.append(
            Frame(tasks, step_id=np.append(ranges.step_id, NULL)[np.searchsorted(ranges.id, tasks.id)].astype(np.int32))
        )
    kernels = Frame.concatenate(parts)
    kernels.update(sort=np.zeros(kernels.length, np.int8), exposed_ns=np.zeros(kernels.length, np.int8))
    if spans and kernels.length:
        kernels["span"] = spans.rows_of(kernels.pop("span_id"))
        of_operator = spans.operator_letters(kernels.span)
        pairs = group_by(kernels.letter.astype(np.int64), of_operator.astype(np.int64))
        both = zip(kernels.letter[pairs.first].tolist(), of_operator[pairs.first].tolist(), strict=True)
        kernels["letter"] = np.array([ord(with_operator(chr(a), chr(b))) for a, b in both], np.uint8)[pairs.of_row]
    return kernels


def _sort_of(op_type: str) -> Sort:
    if pattern_of(op_type) in (Pattern.SEND, Pattern.RECEIVE):
        return Sort.HAND_OVER
    return {"all-gather": Sort.BEFORE, "all-to-all": Sort.EXCHANGE}.get(family_of(op_type) or "", Sort.AFTER)


def _ops(view: ViewModel, steps: Frame, spans: Evidence | None) -> Frame:
    ops = view.columns(common.communication_ops, "id", "device_id", "op_type", "name", "start_ns", "end_ns", "span_id")
    overlap = view.columns(analysed.operator_overlap, "op_id", "model_id", "index_id", "overlap_time")
    rows, sort = match([overlap.op_id], [ops.id]), _by_name(ops, _sort_of).astype(np.int8)
    keys = [ops.device_id, pick(overlap.model_id, rows), pick(overlap.index_id, rows)]
    return Frame(
        ops.only("id", "start_ns"),
        device_id=ops.device_id.astype(np.int32),
        sort=sort,
        letter=np.where(sort == Sort.HAND_OVER, ord(HAND_OVER), 0).astype(np.uint8),
        step_id=pick(steps.id, match([steps.device_id, steps.model_id, steps.index_id], keys)).astype(np.int32),
        total_ns=ops.end_ns - ops.start_ns,
        exposed_ns=ops.end_ns - ops.start_ns - pick(overlap.overlap_time, rows, 0),
        **({"span": spans.rows_of(ops.span_id)} if spans else {}),
    )


def _launch_order(work: Frame, spans: Evidence) -> Array:
    """Streams mix up the order in which work runs, but not that of its launches. `work` is in the first of these."""
    is_launched, launch_ns = work.span != NULL, pick(spans.start_ns, work.span)
    launches = work.span[is_launched & (work.sort == Sort.KERNEL)]
    if np.count_nonzero(run_starts(launches)) > 4 * len(distinct(launches)):
        return work.start_ns  # a compiled graph's kernels were launched once, when it was loaded
    return np.where(is_launched, launch_ns, np.maximum.accumulate(launch_ns))


def _host_operators(view: ViewModel, steps: Frame, spans: Evidence) -> Frame:
    rows, steps = spans.host_operators()[0], steps.take(steps.device_id == common.HOST_DEVICE)
    times = view.columns(common.span_records, "id", "start_ns", "end_ns").take(rows)
    return Frame(
        times.only("id", "start_ns"),
        span=rows,
        sort=np.full(len(rows), Sort.HOST_OPERATOR),
        device_id=np.full(len(rows), common.HOST_DEVICE),
        total_ns=times.end_ns - times.start_ns,
        exposed_ns=np.zeros(len(rows), np.int64),
        letter=spans.operator_letters(rows),
        step_id=pick(steps.id, window_at(steps.start_ns, steps.end_ns, times.start_ns)),
    )
