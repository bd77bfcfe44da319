"""Heat maps. Past a size that can be seen, neighbours share a cell."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from msprof_py.arrays import Array, Ints, group_by
from msprof_py.exporters.html.page import Chart

MOST_BINS = 128


class Axis(NamedTuple):
    title: str
    labels: list[str]
    of_row: Ints
    """The position of each row of the data."""
    keys_per_bin: int

    @staticmethod
    def of(title: str, keys: Sequence[Array], names: Array | None = None) -> "Axis":
        """A position for each distinct value of `keys`, in order. `names` labels the rows; by default the last key."""
        groups = group_by(*keys)
        texts = [str(name) for name in (keys[-1] if names is None else names)[groups.first].tolist()]
        size = -(-len(texts) // MOST_BINS)
        bins = (texts[low : low + size] for low in range(0, len(texts), size))
        labels = [f"{part[0]}-{part[-1]}" if len(part) > 1 else part[0] for part in bins]
        return Axis(title, labels, groups.of_row // size, size)

    def means(self, values: Array) -> Array:
        means: Array = np.bincount(self.of_row, values) / np.bincount(self.of_row)
        return means


class Layer(NamedTuple):
    name: str
    unit: str
    values: Array
    least_range: float | None = None
    """The scale begins at the lowest value and is at least this wide, so that noise stays pale. None begins it at 0."""
    low_is_bad: bool = False


def grid(rows: Axis, columns: Axis, layers: Sequence[Layer]) -> Chart:
    """A cell shows the worst of its values."""
    return {
        "kind": "grid",
        "rows": rows.labels,
        "columns": columns.labels,
        "row_title": rows.title,
        "column_title": columns.title,
        "layers": [_cells(rows, columns, layer) for layer in layers],
    }


def _cells(rows: Axis, columns: Axis, layer: Layer) -> dict[str, Any]:
    cells = np.full((len(rows.labels), len(columns.labels)), np.nan)
    (np.fmin if layer.low_is_bad else np.fmax).at(cells, (rows.of_row, columns.of_row), layer.values)
    low = 0.0 if layer.least_range is None else float(layer.values.min())
    return {
        "name": layer.name,
        "unit": layer.unit,
        "low": low,
        "high": max(float(layer.values.max()), low + (layer.least_range or 0)),
        "low_is_bad": layer.low_is_bad,
        "values": [[None if np.isnan(value) else _short(value) for value in row] for row in cells.tolist()],
    }


def _short(value: float) -> float:
    return round(value) if value >= 1000 else float(f"{value:.4g}")


def binning_note(*axes: Axis) -> str:
    return " Neighbours share a cell, which shows the worst of them." * any(axis.keys_per_bin > 1 for axis in axes)
