"""Putting a new database in the place of one that users may have added to, and may have open."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msprof_py.store.additions import additions, altered_tables
from msprof_py.store.database import copy_pages, driver, editing, is_of, keep_additions, reading, side_files, writing
from msprof_py.store.declare import Schema
from msprof_py.store.files import replacing
from msprof_py.vocabulary.errors import ProfileError

_log = logging.getLogger("msprof_py")


@contextmanager
def replacing_database(target: Path, schema: Schema) -> Iterator[Path]:
    """As `replacing`. What users added is carried over, and a link to the database stays a link."""
    if is_of(schema, target):  # any other link could lead a project's author to a file of the reader's
        target = target.resolve() if target.is_symlink() else target
    with replacing(target, put_in_place=lambda draft: _put_in_place(draft, target, schema)) as draft:
        yield draft
        carry_over(target, draft, schema)


def carry_over(old: Path, draft: Path, schema: Schema) -> None:
    if not is_of(schema, old):
        return
    try:
        with reading(old) as connection:
            added, altered = additions(driver(connection), schema), altered_tables(driver(connection), schema)
    except ProfileError:
        if side_files(old):  # it may be only locked
            raise
        return  # a damaged result is what a rewrite is there to replace
    for table, columns in altered.items():
        message = "%s: the rows of %s are made anew, so your column %s is gone. Keep such data in a table of your own."
        _log.warning(message, old, table, ", ".join(columns))
    if added:
        with writing(draft) as connection:
            keep_additions(connection, schema, old)


def _put_in_place(draft: Path, target: Path, schema: Schema) -> None:
    """A renamed file would meet the log of the old one, and whoever has that open would write into the void."""
    if not is_of(schema, target):
        for leftover in side_files(target):
            leftover.unlink()
        draft.replace(target)
    elif not side_files(target):
        shutil.copymode(target, draft)
        draft.replace(target)
    else:
        with editing(target) as old, writing(draft) as new:
            [[page_size]] = driver(old).execute("PRAGMA page_size")
            driver(new).executescript(f"PRAGMA page_size = {page_size}; VACUUM")  # a write-ahead log has one size
            copy_pages(driver(new), driver(old))
