"""The tensors of operators, which a row of `operator_records` either describes or refers to."""

from collections.abc import Iterator

import numpy as np

from msprof_py.arrays import NULL, Frame
from msprof_py.store.schema.shapes import DIMENSIONS, TENSOR_COLUMNS, tensor_dimensions, tensor_outlines
from msprof_py.store.view_model import ViewModel

SHAPE_TABLES = (tensor_dimensions, tensor_outlines)


def spell_out(operators: Frame, view: ViewModel) -> Frame:
    """Fill in the TENSOR_COLUMNS of operators that have a `list_id`, as the view `operators` does."""
    rows = np.flatnonzero(operators.list_id != NULL)
    lists = view.lookup(tensor_dimensions, operators.list_id[rows])
    texts = view.lookup(tensor_outlines, lists.outline_id, *TENSOR_COLUMNS)
    for side, names in DIMENSIONS.items():
        patterns, sizes = texts[f"{side}_shapes"], np.stack([lists[name] for name in names], axis=1)
        for row in np.flatnonzero(sizes[:, 0] != NULL).tolist():
            patterns[row] %= tuple(sizes[row][sizes[row] != NULL].tolist())
    for name, values in texts.items():
        operators[name][rows] = values
    return operators


def dimensions_in_use(outlines: Frame) -> Iterator[str]:
    """The columns of `tensor_dimensions` that these outlines need, and at least the first of each side."""
    for side, names in DIMENSIONS.items():
        yield from names[: max([1, *(pattern.count("%d") for pattern in outlines[f"{side}_shapes"] if pattern)])]
