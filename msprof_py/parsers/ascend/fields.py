"""Turning fields of records into columns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from msprof_py.arrays import Array, group_by

LARGEST_SIZE = 2**48
"""A size or count beyond this is a field that was never set."""


def map_distinct(function: Callable[[int], Any], values: Array) -> Array:
    """`function` of each value, called once for each distinct one."""
    groups = group_by(values)
    return np.array([function(value) for value in values[groups.first].tolist()], object)[groups.of_row]
