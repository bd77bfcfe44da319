"""View models: tables as NumPy columns, in the order they were written. NULL reads as -1, NaN or None."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, RowMapping, Table, func, literal_column, select, text

from msprof_py.arrays import NULL, Array, Frame, Mask, find, pick, run_starts
from msprof_py.store.cache import Chunk
from msprof_py.store.columns import as_array, dtype_of
from msprof_py.store.database import driver


class ViewModel(ABC):
    @abstractmethod
    def columns(self, table: Table, *names: str, mask: Mask | None = None) -> Frame:
        """The named columns, or all; with `mask`, only of the rows where it is true."""

    def column(self, table: Table, name: str) -> Array:
        return self.columns(table, name)[name]

    def by_id(self, table: Table) -> dict[int, SimpleNamespace]:
        """For tables of descriptions, which are small."""
        return {row.id: row for row in self.columns(table).rows()}

    def lookup(self, table: Table, ids: Array, *names: str) -> Frame:
        """The named columns of the rows with these ids; NULL where there is no such row."""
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
        query = select(
            *(
                func.ifnull(column, NULL) if is_integer and column.nullable else column
                for column, is_integer in zip(wanted, integers, strict=True)
            )
        ).order_by(literal_column("rowid"))
        if where is not None:
            query = query.where(where)
        sql = str(query.compile(self.connection, compile_kwargs={"literal_binds": True}))
        cells = chain.from_iterable(driver(self.connection).execute(sql))
        grid = np.fromiter(cells, np.int64 if all(integers) else object).reshape(-1, len(wanted))
        frame = Frame({column.name: grid[:, index].astype(dtype_of(column)) for index, column in enumerate(wanted)})
        return frame if mask is None else frame.take(mask)

    def query(self, sql: str, **parameters: Any) -> list[RowMapping]:
        """Rows by column name, for results small enough to show."""
        return list(self.connection.execute(text(sql), parameters).mappings())


class CachedView(ViewModel):
    """Serves a calculator the tables that it declared, from the run's cache."""

    def __init__(self, chunks: Mapping[str, list[Chunk]]) -> None:
        self._chunks = chunks

    def columns(self, table: Table, *names: str, mask: Mask | None = None) -> Frame:
        if table.name not in self._chunks:
            raise KeyError(f"the stage does not declare that it reads {table.name}")
        rows: Array | slice = slice(None) if mask is None else mask
        if table.info["ids"] in ("content", "given") and len(self._chunks[table.name]) > 1:
            ids = self._load(table, "id")
            if (ids[1:] <= ids[:-1]).any():  # as SQLite would give them: by id, each once
                order = np.argsort(ids, kind="stable")
                rows = order[run_starts(ids[order])][rows]
        return Frame({name: self._load(table, name)[rows] for name in names or table.c.keys()})

    def _load(self, table: Table, name: str) -> Array:
        chunks = self._chunks[table.name]
        result, low = np.empty(sum(chunk.length for chunk in chunks), dtype_of(table.c[name])), 0
        for chunk in chunks:
            values = chunk.load(name) if name in chunk.offsets else as_array(table.c[name], None)
            result[low : low + chunk.length] = values
            low += chunk.length
        return result
