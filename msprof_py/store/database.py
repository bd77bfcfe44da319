"""Connections to database files: new ones for bulk writing, existing ones for reading or for editing in place."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, Engine, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from msprof_py.store.additions import copy_additions, drop_additions
from msprof_py.store.declare import Schema
from msprof_py.store.files import has_locks, temporary_folder
from msprof_py.vocabulary.errors import NotAProfileError, ProfileError, cannot_write

_OLDEST_SQLITE = (3, 25)
_MAGIC = b"SQLite format 3\0"
_UNCHANGING = "mode=ro&immutable=1"
_OUR_IDS = b"msp"
"""How the application id of each of our schemas begins."""
_WAL_FORMAT = b"\2\2"
_SECONDS_TO_WAIT = 30.0
"""For another program's transaction."""
_READING_ACTIONS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, 33)  # 33 is RECURSIVE
_READING_PRAGMAS = ("table_info", "table_xinfo", "table_list", "index_list", "index_info", "quick_check")
_STAMP_PRAGMAS = ("application_id", "user_version")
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
    # The newest header may lie in the log. But opening a file applies its log, and an input must never change.
    if header[18:20] == _WAL_FORMAT and header[68:71] == _OUR_IDS and _has_log(path):
        with suppress(ProfileError), reading(path) as connection:
            return Stamp(*(driver(connection).execute(f"PRAGMA {name}").fetchone()[0] for name in _STAMP_PRAGMAS))
    return Stamp(int.from_bytes(header[68:72], "big"), int.from_bytes(header[60:64], "big"))


def is_of(schema: Schema, path: Path) -> bool:
    stamp = read_stamp(path)
    return stamp is not None and stamp.application_id == schema.application_id


def side_files(path: Path) -> list[Path]:
    """SQLite's logs. They lie beside a database while a program has it open in WAL mode, or is changing it."""
    real = path.resolve() if path.is_symlink() else path
    return [file for suffix in ("-wal", "-shm", "-journal") if (file := Path(f"{real}{suffix}")).exists()]


def _has_log(path: Path) -> bool:
    with suppress(FileNotFoundError):  # its program has just finished
        return any(file.stat().st_size for file in side_files(path) if not file.name.endswith("-shm"))
    return False


def _shared(path: Path) -> str:
    """Open it as SQLite would: with its locks, and with the right to roll back what a killed writer began."""
    return "mode=rw" if has_locks(path) else "mode=rw&nolock=1"


def read_uri(path: Path, is_live: bool = False) -> str:
    """A file that only ever changes by being replaced needs no locks, which many cluster file systems lack."""
    is_shared = _has_log(path) or (is_live and os.access(path.resolve().parent, os.W_OK))
    return f"{path.absolute().as_uri()}?{_shared(path) if is_shared else _UNCHANGING}"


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

    def connect() -> sqlite3.Connection:
        return sqlite3.connect(_uri.get(), uri=True, check_same_thread=False, timeout=_SECONDS_TO_WAIT)

    return create_engine("sqlite://", creator=connect, poolclass=NullPool)


@contextmanager
def _connect(uri: str, failure: Failure) -> Iterator[Connection]:
    check_sqlite()
    _uri.set(uri)
    try:
        with _engine().connect() as connection:
            yield connection
    except (DBAPIError, sqlite3.Error) as error:
        raise failure(getattr(error, "orig", error)) from error


@contextmanager
def writing(path: Path, page_size: int = 4096, failure: Failure | None = None) -> Iterator[Connection]:
    """Write a draft. It needs no journal, since a draft that fails is thrown away."""
    with _connect(f"{path.absolute().as_uri()}?mode=rwc", failure or partial(cannot_write, path.parent)) as connection:
        pragmas = (f"page_size = {page_size}", "journal_mode = OFF", "synchronous = OFF")
        driver(connection).executescript("".join(f"PRAGMA {pragma};" for pragma in pragmas))
        yield connection
        driver(connection).commit()  # SQLAlchemy does not see the transactions of bulk inserts


@contextmanager
def editing(path: Path) -> Iterator[Connection]:
    """Change a database in place. What the block has not committed is rolled back."""

    def failure(cause: object) -> ProfileError:
        advice = "End the other program's transaction" if "locked" in str(cause) else "See to that"
        return ProfileError(f"{path}: cannot change the database ({cause}). {advice}, and run this again.")

    with _connect(f"{path.absolute().as_uri()}?{_shared(path)}", failure) as connection:
        driver(connection).execute("PRAGMA trusted_schema = OFF")
        yield connection


def copy_pages(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    """The whole database as it stands at one moment, in one transaction of the target."""

    def give_up_if_busy(status: int, *_pages: int) -> None:
        if status in (5, 6):  # BUSY and LOCKED, after the timeout. Python would try again for ever
            raise sqlite3.OperationalError("database is locked")

    source.backup(target, progress=give_up_if_busy)


def keep_additions(draft: Connection, schema: Schema, old: Path) -> None:
    """Give a draft what users added to the database `old`."""
    raw = driver(draft)
    raw.commit()
    raw.execute("PRAGMA trusted_schema = OFF")
    raw.execute("ATTACH ? AS old", [read_uri(old, schema.in_place)])
    copy_additions(raw, schema, old)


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
def reading(path: Path, is_live: bool = False) -> Iterator[Connection]:
    """Read any SQLite file. No SQL can write to it. `is_live` is for a file that is edited in place."""
    uri, state = read_uri(path, is_live), None
    with suppress(OSError):  # connecting says what is wrong
        state = _state(path.stat()) if uri.endswith(_UNCHANGING) else None
    with _connect(uri, partial(_damaged, path)) as connection:
        connection.info["file_state"] = state
        driver(connection).execute("PRAGMA trusted_schema = OFF")
        driver(connection).set_authorizer(_allow_reading)
        yield connection


def holds_all_of(connection: Connection, status: os.stat_result) -> bool:
    """Whether the file with this status is the very one that `reading` opened, with nothing waiting in a log."""
    return bool(connection.info.get("file_state") == _state(status))


def _state(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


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
        copy = folder / path.name

        def failure(cause: object) -> ProfileError:
            is_out_of_room = any(words in str(cause) for words in ("disk is full", "disk I/O error"))
            return cannot_write(folder, cause) if is_out_of_room else _damaged(path, cause)

        with writing(copy, failure=failure) as connection:
            with _connect(read_uri(path, schema.in_place), failure) as original:
                copy_pages(driver(original), driver(connection))
            driver(connection).execute("PRAGMA journal_mode = OFF").fetchall()  # the copy would inherit WAL mode
            drop_additions(driver(connection), schema)  # they could be in the way of a migration
            migrate(connection, schema, version)
            keep_additions(connection, schema, path)
        yield copy


def migrate(connection: Connection, schema: Schema, version: int) -> None:
    for migration in schema.migrations[version - 1 :]:
        migration(connection)
    connection.exec_driver_sql(f"PRAGMA user_version = {schema.version}")


@contextmanager
def reading_result(path: Path, schema: Schema) -> Iterator[Connection]:
    """Read one of our databases, of any version. What an older one lacks is there, and empty."""
    with migrated(path, schema) as current, reading(current, schema.in_place) as connection:
        yield connection
