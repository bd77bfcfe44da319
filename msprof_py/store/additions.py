"""The tables, views, indexes and triggers that users add to our databases. They outlive every rewrite."""

import logging
import re
import sqlite3
from pathlib import Path
from typing import NamedTuple

from msprof_py.store.declare import HELP, Schema
from msprof_py.vocabulary.errors import ProfileError

_log = logging.getLogger("msprof_py")
_RENAMED = "_yours"


class Addition(NamedTuple):
    """A row of SQLite's catalogue."""

    kind: str
    name: str
    sql: str


def additions(connection: sqlite3.Connection, schema: Schema, database: str = "main") -> list[Addition]:
    """What is not ours, with the tables first: the rest refers to them, and no trigger may fire while they fill."""
    catalogue = f"""SELECT type, name, sql FROM {database}.sqlite_master WHERE sql NOTNULL
        ORDER BY type != 'table', rowid"""
    found = [Addition(*row) for row in connection.execute(catalogue)]
    ours = {*schema.metadata.tables, *(view.name for view in schema.views)}
    if any(one.name == HELP.name for one in found) and _version(connection, database) != schema.version:
        # Another release had other tables. A name that came with a later one was the user's first.
        ours = {name for (name,) in connection.execute(f"SELECT DISTINCT name FROM {database}.help")}
    ours |= {HELP.name, *(f"{table}_by_job" for table in ours)}
    return [one for one in found if one.name not in ours and not one.name.startswith("sqlite_stat")]


def _version(connection: sqlite3.Connection, database: str) -> int:
    return int(connection.execute(f"PRAGMA {database}.user_version").fetchone()[0])


def drop_additions(connection: sqlite3.Connection, schema: Schema) -> None:
    for one in additions(connection, schema):
        if not one.name.startswith("sqlite_"):
            connection.execute(f"DROP {one.kind} IF EXISTS {_quoted(one.name)}")


def copy_additions(connection: sqlite3.Connection, schema: Schema, source: Path) -> None:
    """Copy them from the database attached as `old`, whose path is `source`. A table that cannot be copied refuses."""
    ours = {name.lower() for (name,) in connection.execute("SELECT name FROM main.sqlite_master")}
    for one in additions(connection, schema, "old"):
        name, sql = one.name, one.sql
        if name.lower() in ours and not name.startswith("sqlite_"):
            name += _RENAMED
            sql = re.sub(rf"^CREATE (\w+ )+\W?{re.escape(one.name)}\b", lambda head: head[0] + _RENAMED, sql)
            message = "%s: msprof-py now uses the name %s, so your %s is called %s."
            _log.warning(message, source, one.name, one.kind, name)
        try:
            # A virtual table makes the tables that hold its rows by itself, as AUTOINCREMENT makes sqlite_sequence.
            if not connection.execute("SELECT 1 FROM main.sqlite_master WHERE name = ?", [name]).fetchone():
                connection.execute(sql)
            if sql.startswith("CREATE TABLE"):
                columns = ", ".join(map(_quoted, _columns(connection, "old", one.name)))
                connection.execute(f"DELETE FROM main.{_quoted(name)}")
                connection.execute(
                    f"INSERT INTO main.{_quoted(name)} ({columns}) SELECT {columns} FROM old.{_quoted(one.name)}"
                )
        except sqlite3.Error as error:
            if one.kind == "table":
                raise ProfileError(
                    f"{source}: your table {one.name} cannot be copied into the new database ({error}), so nothing "
                    "was changed. Move that table to another file, or drop it."
                ) from error
            _log.warning("%s: your %s no longer fits, and was left out (%s): %s", source, one.kind, error, one.sql)


def altered_tables(connection: sqlite3.Connection, schema: Schema) -> dict[str, list[str]]:
    """The columns that were added to our tables. They cannot be kept, since the rows are made anew."""
    ours, found = {(name, column) for name, column, *_ in schema.help_rows()}, {}  # today's view may have been a table
    for name, sql in connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'").fetchall():
        # We write a column a line, and ALTER TABLE appends to the last one.
        if (name, None) in ours and re.search(r", (?!\n)", sql):
            found[name] = [column for column in _columns(connection, "main", name) if (name, column) not in ours]
    return {name: columns for name, columns in found.items() if columns}


def _columns(connection: sqlite3.Connection, database: str, table: str) -> list[str]:
    """Generated columns are not listed."""
    return [row[1] for row in connection.execute(f"PRAGMA {database}.table_info({_quoted(table)})")]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
