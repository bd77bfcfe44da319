"""Open databases. A job may have thousands, so only those used last stay open."""

import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import RowMapping, Table
from sqlalchemy.exc import DBAPIError

from msprof_py.arrays import Frame
from msprof_py.pipeline.project import upgraded
from msprof_py.store.database import is_of, reading, reading_result
from msprof_py.store.schema.cluster import CLUSTER
from msprof_py.store.schema.history import HISTORY
from msprof_py.store.view_model import DatabaseView
from msprof_py.vocabulary.errors import ProfileError

_KEPT_OPEN = 16


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, sqlite3.Error) as error:
        raise ProfileError(f"{path}: cannot read the database: {getattr(error, 'orig', error)}") from error


class OpenDatabase(DatabaseView):
    """One of our databases, which closes when nobody uses it any more."""

    def __init__(self, path: Path) -> None:
        self.path, stack = path, ExitStack()
        schema = next((schema for schema in (CLUSTER, HISTORY) if is_of(schema, path)), None)
        super().__init__(stack.enter_context(reading_result(path, schema) if schema else reading(upgraded(path))))
        self.close = weakref.finalize(self, stack.close)

    @property
    def file(self) -> str:
        """What is really read: for an older database, its migrated copy."""
        return str(self.query("PRAGMA database_list")[0]["file"])

    def columns(self, table: Table, *names: str, **filters: Any) -> Frame:
        with naming_damage(self.path):
            return super().columns(table, *names, **filters)

    def query(self, sql: str, **parameters: Any) -> list[RowMapping]:
        with naming_damage(self.path):
            return super().query(sql, **parameters)


class Connections:
    def __init__(self) -> None:
        self._recent: dict[Path, OpenDatabase] = {}

    def __getitem__(self, path: Path) -> OpenDatabase:
        view = self._recent[path] = self._recent.pop(path) if path in self._recent else OpenDatabase(path)
        if len(self._recent) > _KEPT_OPEN:
            del self._recent[next(iter(self._recent))]
        return view

    def close(self) -> None:
        while self._recent:
            self._recent.popitem()[1].close()


@contextmanager
def open_database(path: Path) -> Iterator[DatabaseView]:
    """One database on its own, for an export that copies its tables."""
    view = OpenDatabase(path)
    try:
        with naming_damage(path):
            yield view
    finally:
        view.close()
