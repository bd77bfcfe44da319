"""Users' own SQL, which may only read."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msprof_py.analysis.members import cluster_members
from msprof_py.analysis.results import PathArgument, is_cluster, locate, open_result
from msprof_py.errors import UsageError
from msprof_py.store.database import driver
from msprof_py.store.view_model import DatabaseView

_LIST_TABLES = "List the tables with: SELECT name FROM sqlite_master"


@contextmanager
def streaming_query(target: PathArgument, sql: str) -> Iterator[tuple[list[str], Iterator[tuple[Any, ...]]]]:
    """The column names, and the rows one at a time."""
    database = locate(target)
    if not sql.strip():
        raise UsageError(f"the query is empty. {_LIST_TABLES}")
    with open_result(database) as view:
        try:
            cursor = driver(view.connection).execute(sql)
            yield [column[0] for column in cursor.description or ()], cursor
        except (sqlite3.OperationalError, sqlite3.ProgrammingError, sqlite3.Warning, ValueError) as error:
            raise UsageError(f"{database}: {str(error).rstrip('.')}.{_hint(view, database, str(error))}") from error
        except sqlite3.DatabaseError as error:
            if "authoriz" not in str(error):
                raise
            raise UsageError(f"{database}: the database is read-only here; only SELECT is allowed.") from error


def query(target: PathArgument, sql: str) -> list[dict[str, Any]]:
    """Run one read-only statement on a result, and return its rows by column name."""
    with streaming_query(target, sql) as (names, rows):
        names = distinct_names(names)
        return [dict(zip(names, row, strict=True)) for row in rows]


def distinct_names(names: list[str]) -> list[str]:
    """A join may repeat a column name. As keys, the repeats become `name:1`, `name:2`, as in SQLite's own views."""
    return [f"{name}:{seen}" if (seen := names[:index].count(name)) else name for index, name in enumerate(names)]


def _hint(view: DatabaseView, database: Path, message: str) -> str:
    if message.startswith("no such column"):
        return " List a table's columns with: PRAGMA table_info(TABLE)"
    if not message.startswith("no such table"):
        return ""
    if is_cluster(database) and (ranks := cluster_members(view, database)):
        return f" This is a cluster; each rank has tables of its own, as in {ranks[0].database}. {_LIST_TABLES}"
    return f" {_LIST_TABLES}"
