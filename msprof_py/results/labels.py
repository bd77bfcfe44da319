"""The pass, layer and block of tasks, communication ops and host operators, as columns."""

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import NULL, Ints
from msprof_py.results.model import Rank
from msprof_py.store.schema import layers
from msprof_py.vocabulary.model_parts import Labels


def labels_of_tasks(rank: Rank, task_ids: Ints) -> Labels:
    """For rows of `task_records`. A task with no known place, and the id -1, get OTHER and NO_LAYER."""
    return _labels(rank, layers.task_labels, task_ids)


def labels_of_ops(rank: Rank, op_ids: Ints) -> Labels:
    """For rows of `communication_ops`."""
    return _labels(rank, layers.op_labels, op_ids)


def labels_of_spans(rank: Rank, span_ids: Ints) -> Labels:
    """For rows of `span_records`, in a capture with no device work. An operator's children share its labels."""
    return _labels(rank, layers.span_labels, span_ids)


def _labels(rank: Rank, table: Table, ids: Ints) -> Labels:
    if not len(known := ids[ids != NULL]):
        return Labels.of(np.zeros(len(ids), np.int64))
    last = f"ifnull((SELECT min(id) FROM {table.name} WHERE id >= {known.max():d}), {known.max():d})"
    ranges = rank.columns(table, where=f"id BETWEEN {known.min():d} AND {last}")
    label_ids = np.append(ranges.label_id, 0)[np.searchsorted(ranges.id, ids)]
    return Labels.of(np.where(ids == NULL, 0, label_ids))
