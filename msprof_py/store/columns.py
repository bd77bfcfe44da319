"""How table columns look as NumPy arrays, and how they get into SQLite fast."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from sqlalchemy import REAL, Column, Connection, Integer, Table

from msprof_py.arrays import NULL, Array, Groups, group_by, same_objects
from msprof_py.store.database import driver

_VARIABLES_PER_STATEMENT = 999  # the limit of older SQLite builds; more gains nothing
_STATEMENTS_PER_BLOCK = 200
_FEW_ROWS, _MANY_ROWS, _FEW_VALUES = 32, 10_000, 256
_DTYPES: dict[type, np.dtype[Any]] = {Integer: np.dtype(np.int64), REAL: np.dtype(np.float64)}
_OBJECT = np.dtype(object)


def dtype_of(column: Column[Any]) -> np.dtype[Any]:
    return _DTYPES.get(type(column.type), _OBJECT)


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
    """Binding a cell is the cost. So a column of one value is not bound, nor ids that SQLite can count by itself."""
    if "id" in columns and table.primary_key and count > _VARIABLES_PER_STATEMENT:
        ids = columns["id"]
        highest = driver(connection).execute(f'SELECT max(id) FROM "{table.name}"').fetchone()[0] or 0
        if ids[0] > highest and (np.diff(ids) == 1).all():
            insert(connection, table, {name: np.atleast_1d(values)[:1] for name, values in columns.items()}, 1)
            columns = {name: values[1:] if values.ndim else values for name, values in columns.items() if name != "id"}
            count -= 1
    verb = "INSERT OR IGNORE" if table.info.get("ids") == "content" else "INSERT"  # two stages may intern one row
    shared, combinations = _repeating(columns) if count > _MANY_ROWS else ([], None)
    if combinations is None:
        _bind(connection, table, f'{verb} INTO "{table.name}" ({", ".join(columns)}) VALUES {{}}', columns, count)
        return
    # Store each combination of the repeating columns once, and let SQLite copy it into the rows.
    own = {name: values for name, values in columns.items() if name not in shared}
    driver(connection).execute(f"CREATE TEMP TABLE shared ({', '.join(shared)})")
    examples = {name: columns[name][combinations.first] for name in shared}
    _bind(connection, table, "INSERT INTO temp.shared VALUES {}", examples, len(combinations.first))
    selected = ", ".join([*(f"column{number + 2}" for number in range(len(own))), *shared])
    sql = f'{verb} INTO "{table.name}" ({", ".join([*own, *shared])}) SELECT {selected} FROM (VALUES {{}}) '
    sql += "CROSS JOIN temp.shared ON shared.rowid = column1"
    _bind(connection, table, sql, {"rowid": combinations.of_row + 1, **own}, count)
    driver(connection).execute("DROP TABLE temp.shared")


def _repeating(columns: Mapping[str, Array]) -> tuple[list[str], Groups | None]:
    """The columns that have few values, and the rows that agree in them all; None if that would save little."""
    keys = {}
    for name, values in columns.items():
        if values.ndim and values.dtype == object and (same := same_objects(values)):
            keys[name] = same.of_row
        elif values.ndim and values.dtype == np.int64 and NULL <= values.min() <= values.max() < _FEW_VALUES:
            keys[name] = values
    combinations = group_by(*keys.values()) if len(keys) > 3 else None
    is_worthwhile = combinations is not None and 4 * len(combinations.first) < len(combinations.of_row)
    return list(keys), combinations if is_worthwhile else None


def _bind(connection: Connection, table: Table, sql: str, columns: Mapping[str, Array], count: int) -> None:
    """Run `sql` for all rows, many at a time. They go where it has `{}`."""
    slots, bound = [], []
    for name, values in columns.items() if count else ():
        slot, cells = _slot(values, name in table.c and bool(table.c[name].nullable), count)
        slots.append(slot)
        bound += [cells if cells.ndim else np.full(count, cells)] * ("?" in slot)
    row = f"({', '.join(slots)})"
    width = max(min(_VARIABLES_PER_STATEMENT // len(columns), count // _FEW_ROWS), 1)  # a long one compiles slowly
    whole, block = count - count % width, width * _STATEMENTS_PER_BLOCK
    pieces = [(low, min(low + block, whole), width) for low in range(0, whole, block)] + [(whole, count, 1)]
    for low, high, rows in pieces:
        if high > low:
            parameters = _parameters([values[low:high] for values in bound], high - low, rows)
            driver(connection).executemany(sql.format(", ".join([row] * rows)), parameters)


def _slot(values: Array, nullable: bool, count: int) -> tuple[str, Array]:
    """What stands for a column in a statement, and the values to bind there."""
    if values.dtype == np.int64:
        lowest = int(values.min()) if count > _FEW_ROWS else NULL
        if count > _FEW_ROWS and lowest == values.max():
            return "NULL" if nullable and lowest == NULL else str(lowest), values
        return f"nullif(?, {NULL})" if nullable and lowest <= NULL else "?", values
    if values.dtype == object and count > _FEW_ROWS and (is_null := np.equal(values, np.array(None))).any():
        # The driver binds None ten times as slowly as a number.
        return "NULL" if is_null.all() else "nullif(?, 0)", np.where(is_null, 0, values)
    return "?", values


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
