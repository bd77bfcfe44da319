"""How table columns look as NumPy arrays, and how they get into SQLite fast."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from sqlalchemy import REAL, Column, Connection, Integer, Table, func, select

from msprof_py.arrays import NULL, Array
from msprof_py.store.database import driver

_VARIABLES_PER_STATEMENT = 999  # the limit of older SQLite builds; more gains nothing
_STATEMENTS_PER_BLOCK = 200


def dtype_of(column: Column[Any]) -> np.dtype[Any]:
    kind = column.type
    return np.dtype(np.int64 if isinstance(kind, Integer) else np.float64 if isinstance(kind, REAL) else object)


def as_array(column: Column[Any], values: object) -> Array:
    """An array of the column's type, with no dimension for a single value. None becomes -1, NaN or stays None."""
    dtype = dtype_of(column)
    if dtype == np.int64 and not isinstance(values, np.ndarray):
        values = [NULL if value is None else value for value in values] if isinstance(values, list) else values
        values = NULL if values is None else values
    is_float = dtype == np.int64 and np.asarray(values).dtype.kind == "f"
    if is_float and not np.all(np.isfinite(given := np.asarray(values)) & (given == np.floor(given))):
        raise ValueError(f"{column} holds integers, and was given a number with a fraction")
    return np.asarray(values, dtype)


def insert(connection: Connection, table: Table, columns: Mapping[str, Array], count: int) -> None:
    """Binding a cell is the cost. So a column of one integer is not bound, nor ids that SQLite can count by itself."""
    if "id" in columns and table.primary_key and count > _VARIABLES_PER_STATEMENT:
        ids = columns["id"]
        highest = connection.scalar(select(func.max(table.c.id))) or 0
        if ids[0] > highest and (np.diff(ids) == 1).all():
            _insert(connection, table, {name: np.atleast_1d(values)[:1] for name, values in columns.items()}, 1)
            columns = {name: values[1:] if values.ndim else values for name, values in columns.items() if name != "id"}
            count -= 1
    if count:
        _insert(connection, table, columns, count)


def _insert(connection: Connection, table: Table, columns: Mapping[str, Array], count: int) -> None:
    slots, bound = [], []
    for name, values in columns.items():
        is_integer, nullable = values.dtype == np.int64, table.c[name].nullable
        lowest = int(values.min()) if is_integer else 0
        if is_integer and lowest == values.max() and count > 1:
            slots.append("NULL" if nullable and lowest == NULL else str(lowest))
        else:
            slots.append(f"nullif(?, {NULL})" if is_integer and nullable and lowest <= NULL else "?")
            bound.append(np.broadcast_to(values, count))
    verb = "INSERT OR IGNORE" if table.info.get("ids") == "content" else "INSERT"  # two stages may intern one row
    head, row = f'{verb} INTO "{table.name}" ({", ".join(columns)}) VALUES ', f"({', '.join(slots)})"
    width = _VARIABLES_PER_STATEMENT // len(slots) if count > _VARIABLES_PER_STATEMENT else 1
    whole, block = count - count % width, width * _STATEMENTS_PER_BLOCK
    pieces = [(low, min(low + block, whole), width) for low in range(0, whole, block)] + [(whole, count, 1)]
    for low, high, rows in pieces:
        if high > low:
            cells = _parameters([values[low:high] for values in bound], high - low, rows)
            driver(connection).executemany(head + ", ".join([row] * rows), cells)


def _parameters(columns: list[Array], count: int, rows_per_statement: int) -> Iterable[Any]:
    if not columns:
        return [()] * (count // rows_per_statement)
    if any(values.dtype == object for values in columns):
        cells = np.empty((count, len(columns)), object)
        for index, values in enumerate(columns):
            cells[:, index] = values
        statements: list[list[object]] = cells.reshape(count // rows_per_statement, -1).tolist()
        return statements
    row_format = "".join("q" if values.dtype == np.int64 else "d" for values in columns)
    packed = np.stack([values.view(np.int64) for values in columns], axis=1)
    return struct.iter_unpack(row_format * rows_per_statement, packed.data.cast("B"))
