"""The tables of a foreign database as NumPy columns. Nothing about them is taken on trust."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Connection

from msprof_py.arrays import NULL, Array, Frame, Ints, Mask, group_by
from msprof_py.parsers.msprof_db.finding import opened
from msprof_py.parsers.torch_npu.spans import plausible
from msprof_py.stages import Parser
from msprof_py.store.database import driver
from msprof_py.store.writer import Writer

NONE = 0xFFFFFFFF
_ROWS_PER_BLOCK = 500_000
_NO_TEXT = {"", "N/A"}


class Tables:
    """Columns are named as in the schema. `a|b` reads the first that exists, and `a?` may be absent."""

    def __init__(self, connection: Connection, file_name: str, out: Writer) -> None:
        self._connection, self._file_name, self._out = driver(connection), file_name, out
        # Views and virtual tables are never run: their SQL is a stranger's, and need not end.
        catalogue = self._connection.execute("SELECT name, type = 'table' AND rootpage > 0, type FROM sqlite_master")
        found = [(str(name), bool(stored)) for name, stored, kind in catalogue if kind in ("table", "view")]
        self.stored = {name for name, stored in found if stored}
        self.computed = {name for name, stored in found if not stored}

    def source(self, table: str) -> str:
        return f"{self._file_name}: {table}"

    def inform(self, code: str, table: str, message: str) -> None:
        self._out.inform(code, self.source(table), 1, message)

    def count(self, table: str) -> int:
        return int(self._connection.execute(f"SELECT count(*) FROM {_quoted(table)}").fetchone()[0])

    def rows(self, table: str, *columns: str) -> list[tuple[str | None, ...]]:
        """The rows of a small table, as text."""
        return list(self._select(table, columns, ["CAST({} AS TEXT)"] * len(columns)))

    def first(self, table: str, column: str) -> list[int]:
        """The integer in a table's first row, if it has one."""
        return [int(value or 0) for (value,) in islice(self._select(table, (column,), ["CAST({} AS INTEGER)"]), 1)]

    def read(self, table: str, *columns: str, reals: tuple[str, ...] = ()) -> Frame:
        return Frame.concatenate(list(self.blocks(table, *columns, reals=reals)))

    def blocks(self, table: str, *columns: str, reals: tuple[str, ...] = (), where: str = "1") -> Iterator[Frame]:
        """Integer `columns`, with -1 for NULL, and `reals`, with NaN. There is always a block, if an empty one.

        In `where`, the columns are called c0, c1 and so on.
        """
        casts = [f"ifnull(CAST({{}} AS INTEGER), {NULL})"] * len(columns) + ["CAST({} AS REAL)"] * len(reals)
        cursor = self._select(table, (*columns, *reals), casts, where)
        names = [column.rstrip("?").split("|")[0] for column in (*columns, *reals)]
        dtypes = [np.int64] * len(columns) + [np.float64] * len(reals)
        while True:
            cells = chain.from_iterable(islice(cursor, _ROWS_PER_BLOCK))
            grid = np.fromiter(cells, object if reals else np.int64).reshape(-1, len(names))
            yield Frame({name: grid[:, index].astype(dtypes[index]) for index, name in enumerate(names)})
            if len(grid) < _ROWS_PER_BLOCK:
                return

    def intervals(self, table: str, *columns: str) -> Frame:
        """With start_ns and end_ns, and only the rows in which those can be true."""
        rows = self.read(table, "startNs", "endNs", *columns)
        rows.update(start_ns=rows.pop("startNs"), end_ns=rows.pop("endNs"))
        return self.keep(table, rows, plausible(rows.start_ns, rows.end_ns))

    def samples(self, table: str, *columns: str, reals: tuple[str, ...] = (), time: str = "timestampNs") -> Frame:
        """With time_ns, and only the rows that have one."""
        rows = self.read(table, time, *columns, reals=reals)
        rows["time_ns"] = rows.pop(time)
        return self.keep(table, rows, plausible(rows.time_ns, rows.time_ns))

    def keep(self, table: str, rows: Frame, valid: Mask) -> Frame:
        message = "These rows have missing or impossible values, and were left out."
        self._out.warn("bad_rows", self.source(table), np.count_nonzero(~valid), message)
        return rows if valid.all() else rows.take(valid)

    def text(self, string_id: int) -> str | None:
        """None where the official tables say N/A."""
        text = self._strings.get(string_id)
        if text is None and string_id != NULL:
            self._out.warn("unknown_string", self.source("STRING_IDS"), 1, "Texts that other tables use are missing.")
        return None if text in _NO_TEXT else text

    def name(self, string_id: int) -> str:
        return self.text(string_id) or "N/A"

    def ids_of(self, texts: Collection[str]) -> dict[int, str]:
        return {string_id: text for string_id, text in self._strings.items() if text in texts and string_id is not None}

    def texts(self, string_ids: Ints) -> Array:
        groups = group_by(string_ids)
        return np.array([self.text(one) for one in string_ids[groups.first].tolist()], object)[groups.of_row]

    def enum(self, table: str) -> dict[int, str]:
        return {key: name for key, name in self._by_id(table, "name").items() if name not in _NO_TEXT}

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The entries that torch_npu also writes to `profiler_metadata.json`."""
        entries: dict[str, Any] = {}
        for name, value in self.rows("META_DATA", "name", "value"):
            if name and value and not name.startswith("SCHEMA_VERSION"):
                try:
                    entries[name] = msgspec.json.decode(value)
                except (msgspec.MsgspecError, RecursionError):
                    entries[name] = value
        if not isinstance(entries.get("parallel_group_info", {}), dict):
            self.inform("bad_group_info", "META_DATA", "parallel_group_info cannot be read, and was left out.")
        return entries

    @cached_property
    def default_device(self) -> int:
        """For the rows that name no device, as those of schema 1.0 do not."""
        devices = optional(self.read("NPU_INFO", "id").id)
        return int(devices[devices >= 0][0]) if (devices >= 0).any() else 0

    def devices(self, device_ids: Ints) -> Ints:
        return np.where(optional(device_ids) == NULL, self.default_device, device_ids)

    @cached_property
    def _strings(self) -> dict[int, str]:
        return self._by_id("STRING_IDS", "value")

    def _by_id(self, table: str, column: str) -> dict[int, str]:
        return dict(self._select(table, ("id", column), ["CAST({} AS INTEGER)", "ifnull(CAST({} AS TEXT), '')"]))

    def _select(self, table: str, columns: tuple[str, ...], casts: list[str], where: str = "1") -> Iterator[Any]:
        if table not in self.stored:
            return iter(())
        present = {_plain(row[1]): row[1] for row in self._connection.execute(f"PRAGMA table_info({_quoted(table)})")}
        expressions = []
        for column, cast in zip(columns, casts, strict=True):
            found = [present[name] for name in _plain(column).rstrip("?").split("|") if name in present]
            if not found and not column.endswith("?"):
                message = f"The table has no column {column.split('|')[0]}, which was read as empty."
                self._out.warn("missing_column", self.source(table), 1, message)
            expressions.append(cast.format(_quoted(found[0]) if found else "NULL"))
        selected = ", ".join(f"{expression} AS c{index}" for index, expression in enumerate(expressions))
        return self._connection.execute(
            f"SELECT * FROM (SELECT {selected} FROM {_quoted(table)} NOT INDEXED) WHERE {where}"
        )


class DatabaseParser(Parser):
    def __init__(self, database: Path) -> None:
        self.database = database

    @property
    def subject(self) -> str:
        return str(self.database)

    def parse(self, out: Writer) -> None:
        with opened(self.database) as connection:
            self.read(Tables(connection, self.database.name, out), out)

    @abstractmethod
    def read(self, tables: Tables, out: Writer) -> None: ...


def optional(values: Ints) -> Ints:
    """A 32-bit field that may say NONE."""
    return np.where((values < 0) | (values >= NONE), NULL, values)


def thread_of(global_tid: Ints) -> Ints:
    """The high half is the process."""
    return global_tid & NONE


def _plain(column: str) -> str:
    """Early torch_npu releases write `total_allocated` for `totalAllocated`."""
    return column.lower().replace("_", "")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
