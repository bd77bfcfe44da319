"""Where in the model the host was at each time. Memory is allocated and freed by the host's clock."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from msprof_py.arrays import NULL, Array, Frame, Ints, encode, find, group_by, pick, run_starts
from msprof_py.calculators.layers.passes import passes_of
from msprof_py.calculators.layers.roles import letter_of
from msprof_py.calculators.layers.structure import structure_of
from msprof_py.store.schema import common, framework, layers, resources
from msprof_py.store.view_model import ViewModel
from msprof_py.vocabulary.model_parts import NO_LAYER, PASS_NAMES, Labels, Pass
from msprof_py.vocabulary.selection import FOREVER

TABLES = (
    *(common.span_records, common.span_kinds, common.task_records),
    *(framework.span_origins, layers.task_labels, layers.span_labels),
)
_MOST_OWNERS = 2_000_000
"""Of more allocations than this, only the passes are read from their owners' names, and not the layers."""


class Moments:
    """Each stretch of time ends with an operator, and has that operator's labels."""

    def __init__(self, end_ns: Ints, label_id: Ints) -> None:
        order = np.argsort(end_ns, kind="stable")
        order = order[np.roll(run_starts(label_id[order]), -1)]
        self._end_ns, self._label_id = end_ns[order], label_id[order]

    def __bool__(self) -> bool:
        return bool(self._label_id.any())

    def label_at(self, time_ns: Ints) -> Ints:
        return np.append(self._label_id, 0)[np.searchsorted(self._end_ns, time_ns)]

    @cached_property
    def _passes(self) -> Ints:
        return Labels.of(self._label_id).model_pass

    def has(self, model_pass: Pass) -> bool:
        return model_pass in self._passes

    def next_start(self, model_pass: Pass, time_ns: Ints) -> Ints:
        """When that pass next begins, which is when the operator before it ends."""
        starts = np.append(0, self._end_ns[:-1])[run_starts(self._passes) & (self._passes == model_pass)]
        return np.append(starts, FOREVER)[np.searchsorted(starts, time_ns)]

    def next_end(self, model_pass: Pass, time_ns: Ints) -> Ints:
        ends = self._end_ns[np.roll(run_starts(self._passes), -1) & (self._passes == model_pass)]
        return np.append(ends, FOREVER)[np.searchsorted(ends, time_ns)]


def read_moments(view: ViewModel, device_id: int) -> Moments:
    """From the labelled operators or, where the capture has no host calls, from the allocations themselves."""
    return _of_operators(view, device_id) or _of_allocations(view, device_id)


def _labels(ranges: Frame, ids: Ints) -> Ints:
    return np.append(ranges.label_id, 0)[np.searchsorted(ranges.id, ids)]


def _of_operators(view: ViewModel, device_id: int) -> Moments:
    spans = view.columns(common.span_records, "id", "end_ns", "kind_id")
    if (ranges := view.columns(layers.span_labels)).length:
        ends, labels = spans.end_ns, _labels(ranges, spans.id)
    else:
        tasks = view.columns(
            common.task_records, "id", "span_id", mask=view.column(common.task_records, "device_id") == device_id
        )
        operator = view.lookup(framework.span_origins, tasks.span_id, "operator_span").operator_span
        ends = pick(spans.end_ns, find(spans.id, np.where(operator == NULL, tasks.span_id, operator)))
        labels = _labels(view.columns(layers.task_labels), tasks.id) * (ends != NULL)
    # The optimizer's last kernel is not the last that it does: it frees its temporaries as it returns.
    kinds = view.columns(common.span_kinds, "id", "name")
    updates = spans.end_ns[
        np.isin(spans.kind_id, kinds.id[[name.startswith("Optimizer.step#") for name in kinds.name]])
    ]
    update = np.full(len(updates), Labels(*np.array([Pass.OPTIMIZER, NO_LAYER, 0])).ids)
    return Moments(np.append(ends[labels != 0], updates), np.append(labels[labels != 0], update))


def _of_allocations(view: ViewModel, device_id: int) -> Moments:
    parts = []
    for rows in view.blocks(resources.allocations, "device_id", "start_ns", "owner", "kind", "stated_pass"):
        rows = rows.take((rows.device_id == device_id) & ~rows.kind.astype(bool))
        letter = _each(rows.owner, lambda name: ord(letter_of(name or "")))
        stated = _each(rows.stated_pass, lambda name: PASS_NAMES.index(name or "other"))
        parts.append(Frame(start_ns=rows.start_ns, letter=letter, stated=stated))
    blocks = Frame.concatenate(parts)
    blocks = blocks.take(np.argsort(blocks.start_ns, kind="stable"))
    layer, block, passes = np.full(blocks.length, NO_LAYER, np.int32), np.zeros(blocks.length, np.int8), blocks.stated
    if not passes.any() and blocks.length:
        letters = blocks.letter.tobytes()
        passes = passes_of(letters)
        if blocks.length <= _MOST_OWNERS:
            layer, block = structure_of(letters, passes, is_whole=True, is_interleaved=False)[:2]
    last = np.flatnonzero(np.roll(run_starts(passes, layer, block), -1))
    return Moments(blocks.start_ns[last], Labels(*(each[last].astype(np.int64) for each in (passes, layer, block))).ids)


def _each(names: Array, read: Callable[[str | None], int]) -> Array:
    kinds = group_by(encode(names))
    values: Array = np.array(list(map(read, names[kinds.first])), np.uint8)[kinds.of_row]
    return values
