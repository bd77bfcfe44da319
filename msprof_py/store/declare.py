"""The vocabulary in which a database is declared once, with a sentence for each table and column."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import REAL, Column, Connection, Integer, MetaData, Table, Text
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateTable

Ids = Literal["serial", "content", "given", "none"]
"""How a table's rows get their `id`: counted by the writer, hashed from the row, supplied by the stage, or not."""
_ID_SENTENCES = {"serial": "Row number.", "content": "Hash of the other columns, so that equal rows are stored once."}


def integer(name: str, doc: str, *, null: bool = False) -> Column[Any]:
    return Column(name, Integer, nullable=null, comment=doc, quote=False)


def real(name: str, doc: str, *, null: bool = False) -> Column[Any]:
    return Column(name, REAL, nullable=null, comment=doc, quote=False)


def text(name: str, doc: str, *, null: bool = False) -> Column[Any]:
    return Column(name, Text, nullable=null, comment=doc, quote=False)


def given_id(doc: str) -> Column[Any]:
    return Column("id", Integer, primary_key=True, comment=doc)


class Field(NamedTuple):
    """A column of a view."""

    name: str
    expression: str
    doc: str


def fields_of(table: Table, alias: str, *names: str) -> list[Field]:
    """View columns that pass columns of `table` through."""
    return [Field(name, f"{alias}.{name}", table.c[name].comment or "") for name in names]


class View(NamedTuple):
    name: str
    doc: str
    fields: tuple[Field, ...]
    source: str

    @property
    def ddl(self) -> str:
        columns = ",\n".join(f"\t{column.expression} AS {column.name}" for column in self.fields)
        return f"CREATE VIEW {self.name} AS SELECT\n{columns}\nFROM {self.source}"


@dataclass(eq=False)
class Schema:
    """One kind of database file."""

    name: str
    application_id: int
    migrations: list[Callable[[Connection], None]] = field(default_factory=list)
    """The first turns version 1 into version 2, and so on."""
    metadata: MetaData = field(default_factory=MetaData)
    views: list[View] = field(default_factory=list)

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def table(self, name: str, doc: str, *columns: Column[Any], ids: Ids = "none") -> Table:
        key = [given_id(_ID_SENTENCES[ids])] if ids in _ID_SENTENCES else []
        return Table(name, self.metadata, *key, *columns, comment=doc, info={"ids": ids})

    def view(self, name: str, doc: str, *fields: Field, source: str) -> None:
        self.views.append(View(name, doc, fields, source))

    def statements(self) -> list[str]:
        return [
            f"PRAGMA application_id = {self.application_id}",
            f"PRAGMA user_version = {self.version}",
            *map(_table_ddl, self.metadata.tables.values()),
            *(view.ddl for view in self.views),
        ]


@cache
def _table_ddl(table: Table) -> str:
    return str(CreateTable(table).compile(dialect=sqlite.dialect())).strip().replace(", \n", ",\n")
