"""View models: tables as NumPy columns, in the order they were written. NULL reads as -1, NaN or None."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
from sqlalchemy import Column, ColumnElement, Connection, RowMapping, Table, text

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, distinct, find, pick, run_starts
from msprof_py.store.cache import ROWS_PER_CHUNK, Chunk, Piece
from msprof_py.store.columns import as_array, dtype_of
from msprof_py.store.database import driver

WINDOW_ROWS = 250_000
"""How many rows of a large table a calculator works on at a time, so that its memory does not grow with the table."""


def windows(length: int) -> list[slice]:
    """Equal slices of at most WINDOW_ROWS rows. There is one even if there are no rows."""
    count = max(-(-length // WINDOW_ROWS), 1)
    return [slice(length * number // count, length * (number + 1) // count) for number in range(count)]


class ViewModel(ABC):
    @abstractmethod
    def columns(self, table: Table, *names: str, mask: Mask | None = None) -> Frame:
        """The named columns, or all; with `mask`, only of the rows where it is true."""

    def column(self, table: Table, name: str) -> Array:
        return self.columns(table, name)[name]

    def length(self, table: Table) -> int:
        return len(self.column(table, table.c[0].name))

    def narrowed(self, table: Table, rows: Array | slice) -> "ViewModel":
        """A view in which `table` has only these rows: a mask, rising positions, or a slice with both ends given."""
        return _NarrowedView(self, table, rows)

    def between(self, table: Table, low: int, high: int, start: str, end: str | None = None) -> "ViewModel":
        """A view in which `table` has only the rows that reach into [low, high], by one column or by a pair."""
        edges = self.columns(table, start, end or start)
        return self.narrowed(table, (edges[start] <= high) & (edges[end or start] >= low))

    def among(self, table: Table, name: str, values: Ints) -> "ViewModel":
        """As `between`, from the lowest of `values` to the highest."""
        return self.between(table, int(values.min(initial=2**63 - 1)), int(values.max(initial=-(2**63))), name)

    def blocks(self, table: Table, *names: str) -> Iterator[Frame]:
        """The named columns, a window of rows at a time."""
        return (self.narrowed(table, rows).columns(table, *names) for rows in windows(self.length(table)))

    def mapped(self, table: Table, name: str, function: Callable[[Array], Array]) -> Array:
        """`function` of a column, worked out in windows. It saves memory where the result is narrow, like a mask."""
        return np.concatenate([function(block[name]) for block in self.blocks(table, name)])

    def by_id(self, table: Table) -> dict[int, SimpleNamespace]:
        """For tables of descriptions, which are small."""
        return {row.id: row for row in self.columns(table).rows()}

    def lookup(self, table: Table, ids: Array, *names: str) -> Frame:
        """The named columns of the rows with these ids; NULL where there is no such row."""
        if (ids == NULL).all():
            return _all_null(table, names, len(ids))
        rows = find(self.column(table, "id"), ids)
        found = self.columns(table, *names)
        return Frame({name: pick(values, rows, as_array(table.c[name], None)[()]) for name, values in found.items()})


class DatabaseView(ViewModel):
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def columns(
        self, table: Table, *names: str, mask: Mask | None = None, where: ColumnElement[bool] | None = None
    ) -> Frame:
        wanted = [table.c[name] for name in names] or list(table.c)
        integers = [dtype_of(column) == np.int64 for column in wanted]
        listed = ", ".join(
            f"ifnull({column.name}, {NULL})" if is_integer and column.nullable else column.name
            for column, is_integer in zip(wanted, integers, strict=True)
        )
        condition = 1 if where is None else where.compile(self.connection, compile_kwargs={"literal_binds": True})
        order = "id" if table.primary_key else "rowid"  # a view has no rowid
        sql = f'SELECT {listed} FROM "{table.name}" WHERE {condition} ORDER BY {order}'
        cells = chain.from_iterable(driver(self.connection).execute(sql))
        grid = np.fromiter(cells, np.int64 if all(integers) else object).reshape(-1, len(wanted))
        frame = Frame({column.name: grid[:, index].astype(dtype_of(column)) for index, column in enumerate(wanted)})
        return frame if mask is None else frame.take(mask)

    def blocks(self, table: Table, *names: str) -> Iterator[Frame]:
        whole = self.columns(table, *names)
        return (whole.take(rows) for rows in windows(whole.length))

    def length(self, table: Table) -> int:
        return int(driver(self.connection).execute(f'SELECT count(*) FROM "{table.name}"').fetchone()[0])

    def query(self, sql: str, **parameters: Any) -> list[RowMapping]:
        """Rows by column name, for results small enough to show."""
        return list(self.connection.execute(text(sql), parameters).mappings())


class _NarrowedView(ViewModel):
    def __init__(self, whole: ViewModel, table: Table, rows: Array | slice) -> None:
        self._whole, self._table, self._rows = whole, table, rows

    def columns(self, table: Table, *names: str, mask: Mask | None = None) -> Frame:
        frame = self._whole.columns(table, *names)
        frame = frame.take(self._rows) if table is self._table else frame
        return frame if mask is None else frame.take(mask)


class CachedView(ViewModel):
    """Serves a calculator the tables that it declared, from the run's cache. It loads only the chunks that it needs."""

    def __init__(self, chunks: Mapping[str, list[Chunk]]) -> None:
        self._chunks = chunks
        self._orders: dict[Table, tuple[Ints, Ints]] = {}

    def columns(self, table: Table, *names: str, mask: Mask | None = None) -> Frame:
        names = names or tuple(table.c.keys())
        if self.is_in_order(table):
            chunks = self._of(table) if mask is None else self._kept(table, mask)
            return Frame({name: _load(chunks, table.c[name]) for name in names})
        rows = self._order(table)[1][slice(None) if mask is None else mask]
        return Frame({name: _load(self._of(table), table.c[name])[rows] for name in names})

    def is_in_order(self, table: Table) -> bool:
        """Whether the chunks, end to end, are the table as SQLite orders it."""
        chunks = self._of(table)
        return not table.primary_key or (
            all(chunk.ids_rise for chunk in chunks)
            and all(first.pieces["id"].high < second.pieces["id"].low for first, second in pairwise(chunks))
        )

    def sorted_chunks(self, table: Table) -> list[Chunk]:
        """The table in memory, as chunks that are in order."""
        chunks, (ids, order) = self._of(table), self._order(table)
        written = {name for chunk in chunks for name in chunk.pieces}
        pieces = {column.name: Piece(_load(chunks, column)) for column in table.c if column.name in written}
        parts = (slice(low, low + ROWS_PER_CHUNK) for low in range(0, len(ids), ROWS_PER_CHUNK))
        return [
            Chunk(None, len(ids), {**pieces, "id": Piece(pieces["id"].values, low=low, high=high)}, True, order[part])
            for part in parts
            for low, high in [ids[part][[0, -1]].tolist()]
        ]

    def length(self, table: Table) -> int:
        return sum(chunk.length for chunk in self._of(table)) if self.is_in_order(table) else super().length(table)

    def narrowed(self, table: Table, rows: Array | slice) -> ViewModel:
        if not self.is_in_order(table):
            return super().narrowed(table, rows)
        return self._with(table, self._kept(table, rows))

    def between(self, table: Table, low: int, high: int, start: str, end: str | None = None) -> ViewModel:
        if not self.is_in_order(table):
            return super().between(table, low, high, start, end)
        kept = []
        for chunk in self._of(table):
            starts, ends = chunk.pieces[start], chunk.pieces[end or start]
            if starts.high <= high and ends.low >= low:
                kept.append(chunk)
            elif starts.low <= high and ends.high >= low:
                meets = (chunk.load(start) <= high) & (chunk.load(end or start) >= low)
                kept.append(chunk.narrowed(np.broadcast_to(meets, chunk.length)))
        return self._with(table, [chunk for chunk in kept if chunk.length])

    def lookup(self, table: Table, ids: Array, *names: str) -> Frame:
        chunks = self._of(table)
        if not 1 < len(chunks) < 2**15:
            return super().lookup(table, ids, *names)
        if not self.is_in_order(table):
            return self._lookup_unordered(table, ids, names or table.c.keys())
        found = _all_null(table, names, len(ids))
        first_ids = np.array([chunk.pieces["id"].low for chunk in chunks])
        for window in windows(len(ids)):
            home = np.searchsorted(first_ids, ids[window], "right").astype(np.int16)
            order = np.argsort(home, kind="stable")
            edges = np.searchsorted(home[order], np.arange(1, len(chunks) + 2))
            for index in np.flatnonzero(np.diff(edges)):
                asking = window.start + order[edges[index] : edges[index + 1]]
                rows = chunks[index].find(ids[asking])
                chosen, asking = [chunks[index].narrowed(rows[rows != NULL])], asking[rows != NULL]
                for name, values in found.items():
                    values[asking] = _load(chosen, table.c[name])
        return found

    def _lookup_unordered(self, table: Table, ids: Array, names: Sequence[str]) -> Frame:
        """Loads only the chunks that have some of the rows, which matters for text that does not repeat."""
        stored, order = self._order(table)
        rows = pick(order, find(stored, ids))
        wanted = distinct(rows[rows != NULL])
        chunks, rows = self._kept(table, wanted), find(wanted, rows)
        columns = (table.c[name] for name in names)
        return Frame({c.name: pick(_load(chunks, c), rows, as_array(c, None)[()]) for c in columns})

    def _order(self, table: Table) -> tuple[Ints, Ints]:
        """The ids as SQLite would give them, rising and each once; and the row in the chunks that has each."""
        if table not in self._orders:
            ids = _load(self._of(table), table.c.id)
            order = np.argsort(ids, kind="stable")
            order = order[run_starts(ids[order])]
            self._orders[table] = ids[order], order
        return self._orders[table]

    def _of(self, table: Table) -> list[Chunk]:
        if table.name not in self._chunks:
            raise KeyError(f"the stage does not declare that it reads {table.name}")
        return self._chunks[table.name]

    def _with(self, table: Table, chunks: list[Chunk]) -> "CachedView":
        view = CachedView({**self._chunks, table.name: chunks})
        view._orders = self._orders
        return view

    def _kept(self, table: Table, rows: Array | slice) -> list[Chunk]:
        chunks = self._of(table)
        edges = [0, *accumulate(chunk.length for chunk in chunks)]
        if isinstance(rows, slice):
            return [
                chunk.narrowed(slice(max(rows.start - low, 0), rows.stop - low))
                for chunk, (low, high) in zip(chunks, pairwise(edges), strict=True)
                if max(low, rows.start) < min(high, rows.stop)
            ]
        if rows.dtype == bool:
            parts = [np.flatnonzero(rows[low:high]) for low, high in pairwise(edges)]
        else:
            cuts = pairwise(np.searchsorted(rows, edges).tolist())
            parts = [rows[first:after] - low for (first, after), low in zip(cuts, edges, strict=False)]
        return [
            chunk if len(own) == chunk.length else chunk.narrowed(own)
            for chunk, own in zip(chunks, parts, strict=True)
            if len(own)
        ]


def _all_null(table: Table, names: Sequence[str], count: int) -> Frame:
    return Frame({name: np.full(count, as_array(table.c[name], None)) for name in names or table.c.keys()})


def _load(chunks: list[Chunk], column: Column[Any]) -> Array:
    result, low = np.empty(sum(chunk.length for chunk in chunks), dtype_of(column)), 0
    for chunk in chunks:
        part = result[low : low + chunk.length]
        if column.name in chunk.pieces:
            chunk.load(column.name, out=part)
        else:
            part[:] = as_array(column, None)
        low += len(part)
    return result
