"""The vocabulary in which a database is declared once, with a sentence for each table and column."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from sqlalchemy import REAL, Column, Connection, Integer, MetaData, Table, Text

Ids = Literal["serial", "content", "given", "none"]
"""How a table's rows get their `id`: counted by the writer, hashed from the row, supplied by the stage, or not."""
_ID_SENTENCES = {"serial": "Row number.", "content": "Hash of the other columns, so that equal rows are stored once."}


def integer(name: str, doc: str, *, null: bool = False) -> Column[Any]:
    return Column(name, Integer, nullable=null, comment=doc, quote=False)


def real(name: str, doc: str, *, null: bool = False) -> Column[Any]:
    return Column(name, REAL, nullable=null, comment=doc, quote=False)


def text(name: str, doc: str, *, null: bool = False) -> Column[Any]:
    return Column(name, Text, nullable=null, comment=doc, quote=False)


def added_later(column: Column[Any]) -> Column[Any]:
    """For a last column of a table whose ids are hashes. Where it is NULL, a row keeps the id that users know."""
    column.info["added_later"] = True
    return column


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
    start_here: bool = False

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
    in_place: bool = False
    """True if the file is changed in transactions. Any other is written anew, and then takes the old one's name."""
    metadata: MetaData = field(default_factory=MetaData)
    views: list[View] = field(default_factory=list)

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def table(self, name: str, doc: str, *columns: Column[Any], ids: Ids = "none", start_here: bool = False) -> Table:
        """`start_here` marks it in `help` as one of the few that a newcomer should look at first."""
        key = [given_id(_ID_SENTENCES[ids])] if ids in _ID_SENTENCES else []
        return Table(name, self.metadata, *key, *columns, comment=doc, info={"ids": ids, "start_here": start_here})

    def view(self, name: str, doc: str, *fields: Field, source: str, start_here: bool = False) -> None:
        self.views.append(View(name, doc, fields, source, start_here))

    def help_rows(self) -> list[tuple[str, str | None, str, int, str | None]]:
        """The rows of `help`, with the names to start with first, then the other names, and then their columns."""
        entries = [(v.name, "view", v.start_here, v.doc, [(f.name, f.doc) for f in v.fields]) for v in self.views]
        for table in (*self.metadata.tables.values(), HELP):
            columns = [(column.name, column.comment or "") for column in table.c]
            entries.append((table.name, "table", table.info["start_here"], table.comment or "", columns))
        rows = [
            (name, column, "column" if column else kind, int(start_here and not column), sentence)
            for name, kind, start_here, doc, columns in entries
            for column, sentence in [(None, doc), *columns]
        ]
        return sorted(rows, key=lambda row: (not row[3], row[1] is not None))

    def statements(self) -> list[str]:
        return [
            f"PRAGMA application_id = {self.application_id}",
            f"PRAGMA user_version = {self.version}",
            *map(table_ddl, (HELP, *self.metadata.tables.values())),
            *(view.ddl for view in self.views),
        ]


HELP = Schema("help", 0).table(
    "help",
    "Every table, view and column of this database, explained. Try `SELECT name, meaning FROM help WHERE start_here`.",
    text("name", "The table or view."),
    text("column_name", "One of its columns; NULL in the row that explains the whole.", null=True),
    text("kind", "`table`, `view` or `column`."),
    integer("start_here", "1 for the tables and views that answer most questions."),
    text("meaning", "What it holds."),
)
"""Every database has this table. It belongs to no schema's `metadata`, because no stage writes it."""


def table_ddl(table: Table) -> str:
    """What SQLAlchemy's compiler would give. That takes longer than all the stages of a small project."""
    lines = [f"{column.name} {type_name(column)}{'' if column.nullable else ' NOT NULL'}" for column in table.c]
    lines += ["PRIMARY KEY (id)"] * bool(table.primary_key)
    name = table.name if table.name.islower() else f'"{table.name}"'
    return f"CREATE TABLE {name} (\n\t" + ",\n\t".join(lines) + "\n)"


def type_name(column: Column[Any]) -> str:
    return column.type.__visit_name__.upper()
