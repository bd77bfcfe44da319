"""The writer model: a stage's way into its tables."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Column, Table

from msprof_py.arrays import NULL, Array, Frame, Ints, encode, group_by, scramble
from msprof_py.store.columns import as_array

ID_RANGE = 10**9
"""Each stage that writes a table counts its ids in a range of this size, so that none needs remapping."""


class Diagnostic(NamedTuple):
    severity: str
    code: str
    source: str
    amount: int
    message: str


class Writer:
    def __init__(self, sink: Callable[[Table, Mapping[str, Array], int], None], slots: Mapping[Table, int]) -> None:
        """`slots` holds the tables that may be written, each with the number of this writer's id range."""
        self._sink = sink
        self._next_id = {table: slot * ID_RANGE + 1 for table, slot in slots.items()}
        self._interned: dict[Table, dict[tuple[object, ...], int]] = defaultdict(dict)
        self._diagnostics: dict[tuple[str, str, str, str], int] = defaultdict(int)

    def write(self, table: Table, **columns: Any) -> Ints:
        """Append rows and return their ids. A column is an array, a list or one value; those left out are NULL."""
        if table not in self._next_id:
            raise KeyError(f"the stage does not declare that it writes {table.name}")
        arrays = {name: as_array(table.c[name], values) for name, values in columns.items()}
        lengths = {name: values.shape for name, values in arrays.items() if values.ndim}
        count = next(iter(lengths.values()), (1,))[0]
        if any(shape != (count,) for shape in lengths.values()):
            raise ValueError(f"the columns of {table.name} differ in length: {lengths}")
        ids = np.arange(self._next_id[table], self._next_id[table] + count)
        self._next_id[table] += count
        if count:
            self._sink(table, {"id": ids, **arrays} if table.info["ids"] == "serial" else arrays, count)
        return ids

    def write_rows(self, table: Table, rows: Sequence[Mapping[str, Any]]) -> Ints:
        """Append rows given one by one: for small tables only."""
        names = {name for row in rows for name in row}
        columns = {name: [row.get(name) for row in rows] for name in sorted(names)}
        return self.write(table, **columns) if rows else np.empty(0, np.int64)

    def intern(self, table: Table, **values: Any) -> int:
        """The id of a row of a table whose ids are content hashes. Equal rows get equal ids in every process."""
        row = tuple([_plain(values.pop(name, None)) for name in _content_columns(table)])
        if values:
            raise KeyError(f"{table.name} has no column {next(iter(values))}")
        known = self._interned[table]
        if row not in known:
            known[row] = _digest(row[:-1] if _is_unused(table.c[len(row)], row[-1]) else row)
        return known[row]

    def intern_each(self, table: Table, keys: Sequence[Array], describe: Callable[[int], Mapping[str, Any]]) -> Ints:
        """An id for every row of `keys`. `describe` is called with the position of one row for each distinct key."""
        groups = group_by(*keys)
        return np.array([self.intern(table, **describe(row)) for row in groups.first.tolist()], np.int64)[groups.of_row]

    def intern_columns(self, table: Table, **columns: Any) -> Ints:
        """As `intern` for many rows at once, with columns as for `write`. The two give equal rows different ids."""
        arrays = {n: as_array(table.c[n], v) for n, v in sorted(columns.items()) if not _is_unused(table.c[n], v)}
        digests = np.zeros(next((len(values) for values in arrays.values() if values.ndim), 1), np.uint64)
        for name, values in arrays.items():
            values = np.atleast_1d(values)
            if values.dtype == object:
                texts = group_by(encode(values))
                values = np.fromiter(map(_digest, values[texts.first].tolist()), np.int64)[texts.of_row]
            digests = scramble(digests + scramble(values.view(np.uint64) ^ np.uint64(_digest(name))))
        ids = (digests >> np.uint64(1)).view(np.int64)
        rows = group_by(ids).first
        self.write(table, id=ids[rows], **{n: values[rows] if values.ndim else values for n, values in arrays.items()})
        return ids

    def intern_variants(self, table: Table, bases: Frame, changes: Sequence[Mapping[str, Any]], which: Ints) -> Ints:
        """Ids for rows that are each a row of `bases` with the columns of `changes[which]` set.

        `bases` has a hash as its `id`, and some of the table's columns. Python runs once for each change, not for each
        row, which matters when every launch has new shapes. An empty change keeps the id of its base.
        """
        names = _content_columns(table)
        digests = np.array([_digest(sorted((k, _plain(v)) for k, v in c.items())) for c in changes], np.uint64)
        ids = (scramble(scramble(bases.id.view(np.uint64)) + digests[which]) >> np.uint64(1)).view(np.int64)
        whole = [self.intern(table, **change) if len(change) == len(names) else NULL for change in changes]
        is_empty = np.array([not change for change in changes], bool)[which]
        known = np.where(is_empty, bases.id, np.array(whole, np.int64)[which])
        rows, columns = np.flatnonzero(known == NULL), {}
        rows = rows[np.argsort(ids[rows])]
        which = which[rows]
        for name in names:
            values = as_array(table.c[name], [_plain(change.get(name)) for change in changes])
            columns[name] = bases[name][rows] if name in bases else values[which]
            if name in bases and (is_set := np.array([name in change for change in changes], bool)[which]).any():
                columns[name][is_set] = values[which[is_set]]
        self.write(table, id=ids[rows], **columns)
        return np.where(known == NULL, ids, known)

    def warn(self, code: str, source: object, count: int | np.integer[Any], message: str) -> None:
        """Note a loss or repair that may affect a figure. A count of 0 notes nothing; equal notes add up."""
        self._note("warning", code, source, int(count), message)

    def inform(self, code: str, source: object, count: int | np.integer[Any], message: str) -> None:
        """As `warn`, for what affects no figure."""
        self._note("info", code, source, int(count), message)

    def _note(self, severity: str, code: str, source: object, count: int, message: str) -> None:
        if count:
            self._diagnostics[severity, code, storable(str(source)), storable(message)] += count

    def finish(self) -> list[Diagnostic]:
        for table, known in self._interned.items():
            if known:
                rows = sorted((row_id, *row) for row, row_id in known.items())
                self.write(table, **dict(zip(table.c.keys(), map(list, zip(*rows, strict=True)), strict=True)))
        return [Diagnostic(*key[:3], count, key[3]) for key, count in self._diagnostics.items()]


def _is_unused(column: Column[Any], value: object) -> bool:
    return value is None and "added_later" in column.info


def _digest(row: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(row).encode(), digest_size=8).digest(), "big") >> 1


def storable(text: str) -> str:
    """File names may hold bytes that are not UTF-8, which SQLite's driver refuses."""
    return text.encode(errors="replace").decode()


@cache
def _content_columns(table: Table) -> list[str]:
    return table.c.keys()[1:]


def _plain(value: Any) -> Any:
    if value is None or type(value) is str:
        return value
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int):
        return None if value == -1 else int(value)
    return value
