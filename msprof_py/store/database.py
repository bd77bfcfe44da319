"""Connections to database files: new ones for bulk writing, existing ones for reading alone."""

import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, Engine, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from msprof_py.errors import NotAProfileError, ProfileError, cannot_write
from msprof_py.files import temporary_folder
from msprof_py.store.declare import Schema

_OLDEST_SQLITE = (3, 25)
_MAGIC = b"SQLite format 3\0"
_READING_ACTIONS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, 33)  # 33 is RECURSIVE
_READING_PRAGMAS = ("table_info", "table_xinfo", "table_list", "index_list", "index_info", "quick_check")
_uri: ContextVar[str] = ContextVar("the file that the engine opens next")
_templates: dict[tuple[Schema, int, int], bytes] = {}
Failure = Callable[[object], ProfileError]
"""Puts an error of SQLite into words."""


class Stamp(NamedTuple):
    application_id: int
    version: int


def read_stamp(path: Path) -> Stamp | None:
    """Who wrote a SQLite file, and in which version of their schema. None if it is not a SQLite file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        header = file.read(72)
    if not header.startswith(_MAGIC):
        return None
    return Stamp(int.from_bytes(header[68:72], "big"), int.from_bytes(header[60:64], "big"))


def is_of(schema: Schema, path: Path) -> bool:
    stamp = read_stamp(path)
    return stamp is not None and stamp.application_id == schema.application_id


@cache
def check_sqlite() -> None:
    """We need window functions and the JSON functions. Without this check, their absence would read like damage."""
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute("SELECT json('1')")
            lacks = "" if sqlite3.sqlite_version_info >= _OLDEST_SQLITE else "is too old"
        except sqlite3.OperationalError:
            lacks = "lacks the JSON functions"
    if lacks:
        raise ProfileError(
            f"This Python uses SQLite {sqlite3.sqlite_version}, which {lacks}. msprof-py needs SQLite "
            f"{'.'.join(map(str, _OLDEST_SQLITE))} or later, with JSON. Use a Python from conda-forge or from "
            "`uv python install`, which bring their own, or put a newer libsqlite3.so.0 on LD_LIBRARY_PATH."
        )


@cache
def _engine() -> Engine:
    """One engine serves every file, because making one costs more than reading a small database."""
    return create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(_uri.get(), uri=True, check_same_thread=False), poolclass=NullPool
    )


@contextmanager
def _connect(path: Path, parameters: str, failure: Failure) -> Iterator[Connection]:
    check_sqlite()
    _uri.set(f"{path.absolute().as_uri()}?{parameters}")
    try:
        with _engine().connect() as connection:
            yield connection
    except (DBAPIError, sqlite3.Error) as error:
        raise failure(getattr(error, "orig", error)) from error


@contextmanager
def writing(path: Path, page_size: int = 4096, failure: Failure | None = None) -> Iterator[Connection]:
    """Write a draft. It needs no journal, since a draft that fails is thrown away."""
    with _connect(path, "mode=rwc", failure or partial(cannot_write, path.parent)) as connection:
        pragmas = (f"page_size = {page_size}", "journal_mode = OFF", "synchronous = OFF")
        driver(connection).executescript("".join(f"PRAGMA {pragma};" for pragma in pragmas))
        yield connection
        driver(connection).commit()  # SQLAlchemy does not see the transactions of bulk inserts


def create_all(connection: Connection, schema: Schema) -> None:
    driver(connection).executescript(";".join(["BEGIN", *schema.statements()]))
    write_help(connection, schema)
    driver(connection).commit()


def create_database(path: Path, schema: Schema, page_size: int = 4096) -> None:
    """As `create_all`, for a new file. After the first time in a process it only copies bytes, which suits a batch."""
    key = schema, len(schema.metadata.tables) + len(schema.views), page_size  # a script may declare more tables
    if key not in _templates:
        with writing(path, page_size) as connection:
            create_all(connection, schema)
        _templates[key] = path.read_bytes()
        return
    try:
        path.write_bytes(_templates[key])
    except OSError as error:
        raise cannot_write(path.parent, error.strerror) from error


def write_help(connection: Connection, schema: Schema) -> None:
    driver(connection).executemany("INSERT INTO help VALUES (?, ?, ?, ?, ?)", schema.help_rows())


@contextmanager
def reading(path: Path) -> Iterator[Connection]:
    """Read any SQLite file. Nothing can be written, to it or beside it, whatever the file or the SQL says."""
    with _connect(path, "mode=ro&immutable=1", partial(_damaged, path)) as connection:
        connection.exec_driver_sql("PRAGMA trusted_schema = OFF")
        driver(connection).set_authorizer(_allow_reading)
        yield connection


def _damaged(path: Path, cause: object) -> ProfileError:
    return ProfileError(f"{path}: cannot read the database: {cause}")


def driver(connection: Connection) -> sqlite3.Connection:
    """The connection under SQLAlchemy's, for bulk rows: its row objects cost ten times what SQLite does."""
    raw = connection.connection.driver_connection
    assert isinstance(raw, sqlite3.Connection)
    return raw


def _allow_reading(action: int, name: str | None, argument: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_PRAGMA:
        allowed = argument is None or name in _READING_PRAGMAS
    else:  # table-valued functions such as json_each ask to update the catalogue, and never do
        allowed = action in _READING_ACTIONS or (action, name) == (sqlite3.SQLITE_UPDATE, "sqlite_master")
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def check_version(path: Path, schema: Schema) -> int:
    stamp = read_stamp(path)
    if stamp is None or stamp.application_id != schema.application_id or stamp.version < 1:
        raise NotAProfileError(f"{path}: not a {schema.name} database of msprof-py.")
    if stamp.version > schema.version:
        raise ProfileError(
            f"{path}: has schema version {stamp.version}, and this msprof-py reads up to version {schema.version}. "
            "Upgrade msprof-py, or write the database again with --force."
        )
    return stamp.version


@contextmanager
def migrated(path: Path, schema: Schema) -> Iterator[Path]:
    """The database itself if it is of today's version. Else a temporary copy that is, so the file never changes."""
    version = check_version(path, schema)
    if version == schema.version:
        yield path
        return
    with temporary_folder() as folder:
        copy = Path(shutil.copyfile(path, folder / path.name))

        def failure(cause: object) -> ProfileError:
            is_out_of_room = any(words in str(cause) for words in ("disk is full", "disk I/O error"))
            return cannot_write(folder, cause) if is_out_of_room else _damaged(path, cause)

        with writing(copy, failure=failure) as connection:
            for migration in schema.migrations[version - 1 :]:
                migration(connection)
            connection.exec_driver_sql(f"PRAGMA user_version = {schema.version}")
        yield copy


@contextmanager
def reading_result(path: Path, schema: Schema) -> Iterator[Connection]:
    """Read one of our databases, of any version. What an older one lacks is there, and empty."""
    with migrated(path, schema) as current, reading(current) as connection:
        yield connection
