"""Users' own SQL, which may only read."""

import re
import shutil
import sqlite3
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from msprof_py import results
from msprof_py.results.aggregates import add_aggregates
from msprof_py.results.locate import PathArgument
from msprof_py.results.result import Result
from msprof_py.store.database import driver, is_of, writing
from msprof_py.store.declare import Schema
from msprof_py.store.files import temporary_folder
from msprof_py.store.schema import PROJECT
from msprof_py.store.schema.cluster import CLUSTER
from msprof_py.store.schema.history import HISTORY
from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.ranks import Ranks
from msprof_py.vocabulary.rows import Rows
from msprof_py.vocabulary.selection import Selection

Parameters = Sequence[Any] | Mapping[str, Any]
_MISTAKES = (sqlite3.OperationalError, sqlite3.ProgrammingError, sqlite3.InterfaceError, sqlite3.Warning)
_LONGEST_LIMITED_VALUE = 10**6
_HINTS = {
    "interrupted": "It ran past the time limit. `msprof-py query` has none.",
    "no such column": "List a table's columns with: PRAGMA table_info(TABLE)",
    "no such table": "List the tables with: SELECT name FROM sqlite_master",
    "user-defined aggregate": "median, percentile and stdev take numbers, and a percentile lies from 0 to 100.",
}


def query(
    target: PathArgument, sql: str, params: Parameters = (), *, ranks: Ranks = None, job: int | str | None = None
) -> Rows[dict[str, Any]]:
    """Run one statement that only reads, and return its rows by column name. `.to_pandas()` makes them a DataFrame.

    Args:
        target: A profile, a folder of profiles, or a database that `parse` or `batch` wrote.
        sql: The statement. On a cluster it may also name the ranks' tables, such as `tasks`, which then have the
            further columns `job_id` and `rank_id`. It may use `median(x)`, `percentile(x, 95)` and `stdev(x)`.
        params: Values for its `?` or `:name` placeholders.
        ranks: On a cluster, only the rows of these ranks: 3, "0,4-7" or a list.
        job: On a cluster, only the rows of this job, by its number, its name or its folder.
    """
    with streaming_query(target, sql, params, ranks=ranks, job=job) as (names, rows):
        names = distinct_names(names)
        return Rows(dict(zip(names, row, strict=True)) for row in rows)


@contextmanager
def streaming_query(
    target: PathArgument,
    sql: str,
    params: Parameters = (),
    *,
    ranks: Ranks = None,
    job: int | str | None = None,
    seconds: float | None = None,
) -> Iterator[tuple[list[str], Iterator[tuple[Any, ...]]]]:
    """The column names, and the rows one at a time. With `seconds`, a statement that takes longer is stopped."""
    with ExitStack() as stack:
        is_history = is_of(HISTORY, Path(target))
        result = Result(Path(target), Selection()) if is_history else results.open(target, ranks=ranks, job=job)
        result.needs_a_rank = False  # the table `ranks` says why there is none
        if not sql.strip():
            raise UsageError(f"the query is empty. {_HINTS['no such table']}")
        database, wanted = result.database, {} if result.is_project else _rank_tables_in(sql)
        is_narrowed = result.selection.ranks is not None or result.chosen_job is not None
        scratch = stack.enter_context(temporary_folder()) if wanted or is_narrowed else None
        stack.enter_context(result)
        if scratch and result.jobs and not result.is_project:
            database = _gathered(result, wanted, scratch / "gathered.db", is_narrowed)
        connection = driver(result.connections[database].connection)
        add_aggregates(connection)
        if seconds is not None:
            _limit(connection, time.monotonic() + seconds)
        try:
            cursor = connection.execute(sql, params)
            yield [column[0] for column in cursor.description or ()], cursor
        except (*_MISTAKES, ValueError, OverflowError) as error:
            hint = "".join(f" {hint}" for start, hint in _HINTS.items() if str(error).startswith(start))
            raise UsageError(f"{result.database}: {str(error).rstrip('.')}.{hint}") from error
        except sqlite3.DatabaseError as error:
            if "authoriz" not in str(error):
                raise
            raise UsageError(f"{result.database}: the database is read-only here; only SELECT is allowed.") from error


def _limit(connection: sqlite3.Connection, deadline: float) -> None:
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    if sys.version_info >= (3, 11):
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_LIMITED_VALUE)


def distinct_names(names: list[str]) -> list[str]:
    """A join may repeat a column name. As keys, the repeats become `name:1`, `name:2`, as in SQLite's own views."""
    return [f"{name}:{seen}" if (seen := names[:index].count(name)) else name for index, name in enumerate(names)]


def _columns_by_table(schema: Schema) -> dict[str, list[str]]:
    tables = {name: table.c.keys() for name, table in schema.metadata.tables.items()}
    return tables | {view.name: [field.name for field in view.fields] for view in schema.views}


def _rank_tables_in(sql: str) -> dict[str, list[str]]:
    """The tables that only ranks have and that the statement names, each with the columns that it may need."""
    words, own = set(re.findall(r"\w+", sql.lower())), _columns_by_table(CLUSTER)
    named = set(re.findall(r"""(?:\bfrom|\bjoin|\bin|,|\btable_info)[\s("'`[]*(?:main\.)?(\w+)""", sql.lower()))
    needs_all = re.search(r"(?:select|distinct|all|[,.])\s*\*|natural|table_info", sql.lower())
    return {
        table: [name for name in columns if needs_all or name.lower() in words or name == "device_id"]
        for table, columns in _columns_by_table(PROJECT).items()
        if table.lower() in named and table not in own
    }


def _gathered(result: Result, wanted: dict[str, list[str]], copy: Path, is_narrowed: bool) -> Path:
    """A copy of the cluster's database, cut to the selection, with the ranks' tables added."""
    shutil.copyfile(result.connections[result.database].file, copy)
    with writing(copy) as connection:
        jobs = ", ".join(str(job.job_id) for job in result.jobs)
        for table in CLUSTER.metadata.tables.values() if is_narrowed else ():
            if "job_id" in table.c:
                others = " OR NOT chosen_rank(rank_id)" * ("rank_id" in table.c)
                sql = f'DELETE FROM "{table.name}" WHERE job_id NOT IN ({jobs}){others}'
                connection.exec_driver_sql(result.jobs[0].narrowed(sql))
        for name, columns in wanted.items():
            names = ["job_id", "rank_id", *(f'"{column}"' for column in columns if column != "rank_id")]
            connection.exec_driver_sql(f'CREATE TABLE "{name}" ({", ".join(names)})')
            for rank in result.ranks:
                own = "own_device(device_id)" if "device_id" in columns else f"{rank is rank.housemates[0]:d}"
                cells = ", ".join([str(rank.job.job_id), str(rank.rank_id), *names[2:]])
                rows = driver(rank.view.connection).execute(rank.narrowed(f'SELECT {cells} FROM "{name}" WHERE {own}'))
                driver(connection).executemany(f'INSERT INTO "{name}" VALUES ({", ".join("?" * len(names))})', rows)
    return copy
