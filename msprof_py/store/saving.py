"""Moves tables from a run's cache into its database, each by the fastest way that suits it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import Column, Table

from msprof_py.store.cache import Chunk, Piece
from msprof_py.store.columns import dtype_of, insert
from msprof_py.store.database import driver, writing
from msprof_py.store.pages import LONGEST_TEXT, fill_table
from msprof_py.store.view_model import CachedView
from msprof_py.vocabulary.errors import cannot_write

_ROWS_WORTH_PAGES = 300
"""The mean length of a table's chunks from which building its pages is faster than inserting."""


def save_tables(database: Path, tables: Mapping[Table, list[Chunk]]) -> None:
    """Each table must be empty so far."""
    view = CachedView({table.name: chunks for table, chunks in tables.items()})
    # Rows with hashes for ids are sorted, or each would land on another page.
    tables = {table: view.sorted_chunks(table) if table.info["ids"] == "content" else tables[table] for table in tables}
    paged = [table for table, chunks in tables.items() if _suits_pages(table, chunks)]
    with writing(database) as connection:
        roots = dict(driver(connection).execute("SELECT name, rootpage FROM sqlite_master"))
        for table, chunks in tables.items():
            for chunk in chunks if table not in paged else ():
                insert(connection, table, chunk.load_all(), chunk.length)
    try:
        for table in paged:
            fill_table(database, table, roots[table.name], ((c.load_all(), c.length) for c in tables[table]))
    except OSError as error:
        raise cannot_write(database.parent, error.strerror) from error


def _suits_pages(table: Table, chunks: list[Chunk]) -> bool:
    if sum(chunk.length for chunk in chunks) < _ROWS_WORTH_PAGES * len(chunks):
        return False
    if table.primary_key and not (
        CachedView({table.name: chunks}).is_in_order(table) and chunks[0].pieces["id"].low > 0
    ):
        return False
    return all(_has_fixed_size(column, chunk.pieces.get(column.name)) for chunk in chunks for column in table.c)


def _has_fixed_size(column: Column[Any], piece: Piece | None) -> bool:
    """Numbers do, and so does one short text for all rows. SQLite must see a NULL that it would refuse."""
    if piece is None or dtype_of(column).kind != "O":
        return piece is not None or bool(column.nullable)
    text = None if piece.values is None else piece.values[()]
    return isinstance(text, str) and len(text.encode()) <= LONGEST_TEXT
