"""Pages that we build, against the same rows inserted by SQLite."""

import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msprof_py.store.cache import CacheWriter
from msprof_py.store.columns import as_array, insert
from msprof_py.store.database import create_all, writing
from msprof_py.store.declare import Schema, given_id, integer, real, text
from msprof_py.store.pages import fill_table
from msprof_py.store.saving import save_tables
from msprof_py.store.writer import Writer
from tests.support import rows

SCHEMA = Schema("test", 1)
TABLES = [
    SCHEMA.table(
        name,
        "",
        *key,
        integer("a", ""),
        *(integer(f"n{number}", "", null=True) for number in range(width)),
        real("r", "", null=True),
        text("t", "", null=True),
        ids="given" if key else "none",
    )
    for name, key, width in (("keyed", [given_id("")], 2), ("plain", [], 1), ("wide", [given_id("")], 20))
]
EDGES = [-1, 0, 1, *(edge for bits in (7, 15, 23, 31, 47, 63) for edge in (2**bits - 1, -(2**bits)))]
EDGES += [edge for bits in (7, 15, 23, 31, 47) for edge in (2**bits, -(2**bits) - 1)]


def empty(path, page_size):
    with writing(path, page_size) as connection:
        create_all(connection, SCHEMA)
    return path


def fill(database, table, blocks):
    [(root,)] = rows(database, "SELECT rootpage FROM sqlite_master WHERE name = ?", table.name)
    fill_table(database, table, root, blocks)


def random_block(random, table, count, first_id):
    columns = {}
    if table.primary_key:
        columns["id"] = first_id + np.cumsum(random.integers(1, random.choice([2, 500]), count))
    for column in table.c[bool(table.primary_key) :]:
        choices = {"r": [np.nan, 0.0, 2.0, -0.1, 1e300, np.inf], "t": [None, "", "é\0中", "x" * 60]}
        values = as_array(column, choices.get(column.name, EDGES))
        chosen = random.choice(random.choice(values, random.integers(1, 4)), count)
        if column.name == "t" or random.random() < 0.2:
            chosen = as_array(column, chosen[0])
        if random.random() < 0.9 or not column.nullable:
            columns[column.name] = chosen
    return columns


@given(
    st.integers(0, 10**6),
    st.sampled_from(TABLES),
    st.lists(st.sampled_from([1, 2, 30, 700]), max_size=4),
    st.sampled_from([512, 4096, 32768]),
    st.sampled_from([0, 100, 2**14 - 9, 10**9, 2**49 - 200, 2**56 - 200, 2**57 - 200, 2**63 - 10**7]),
)
def test_built_pages_hold_what_the_driver_stores(tmp_path_factory, seed, table, counts, page_size, first_id):
    folder, random, blocks = tmp_path_factory.mktemp("pages"), np.random.default_rng(seed), []
    for count in counts:
        blocks.append((random_block(random, table, count, first_id), count))
        first_id = blocks[-1][0]["id"][-1] if table.primary_key else 0
    built, inserted = empty(folder / "built.db", page_size), empty(folder / "inserted.db", page_size)
    fill(built, table, blocks)
    with writing(inserted) as connection:
        for columns, count in blocks:
            insert(connection, table, columns, count)
    every = f"SELECT rowid, *, typeof(r), typeof(t) FROM {table.name}"
    assert rows(built, "PRAGMA integrity_check") == [("ok",)]
    assert rows(built, every) == rows(inserted, every)
    by_id = f"SELECT count(*) FROM {table.name} x CROSS JOIN {table.name} y ON y.rowid = x.rowid"
    assert rows(built, by_id) == [(sum(counts),)]
    with closing(sqlite3.connect(built)) as connection:  # users may change the file afterwards
        connection.executescript(f"DELETE FROM {table.name} WHERE rowid % 3; UPDATE {table.name} SET a = 1e15")
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_tree_of_four_levels(tmp_path):
    database = empty(tmp_path / "a.db", 512)
    fill(database, TABLES[1], [({"a": np.arange(150_000) * 2**40}, 150_000)])
    assert rows(database, "PRAGMA integrity_check") == [("ok",)]
    assert rows(database, "SELECT count(*) FROM plain WHERE a = (rowid - 1) << 40") == [(150_000,)]


@pytest.mark.parametrize(("pages_before", "count"), [(0, 1), (1, 1), (0, 5000), (1, 5000), (3, 5000)])
def test_the_page_at_one_gibibyte_is_left_to_sqlite(tmp_path, pages_before, count):
    database = empty(tmp_path / "a.db", 4096)
    with database.open("rb+") as file:  # a sparse file that claims to be nearly that long
        file.truncate(2**30 - 4096 * pages_before)
        file.seek(28)
        file.write(struct.pack(">I", 2**18 - pages_before))
    fill(database, TABLES[1], [({"a": np.arange(count)}, count)])
    assert rows(database, "SELECT a FROM plain") == [(value,) for value in range(count)]
    with database.open("rb") as file:
        file.seek(2**30)
        assert not any(file.read(4096))


@pytest.mark.parametrize(
    "columns",
    [{}, {"t": "x" * 9000}, {"t": ["x", "y"] * 1500}, {"id": np.arange(3000)[::-1]}, {"id": np.arange(3000) - 5}],
    ids=["pages", "long text", "varying text", "falling ids", "negative ids"],
)
def test_rows_that_do_not_suit_pages_are_saved_too(tmp_path, columns):
    database, cache = empty(tmp_path / "a.db", 4096), CacheWriter(tmp_path / "cache")
    columns = {"id": np.arange(3000) + 1, "a": 7, "t": None} | columns
    Writer(cache.append, {TABLES[0]: 0}).write(TABLES[0], **columns)
    save_tables(database, {TABLES[0]: cache.chunks["keyed"]})
    assert rows(database, "PRAGMA integrity_check") == [("ok",)]
    expected = zip(*(np.broadcast_to(np.array(values, object), 3000) for values in columns.values()), strict=True)
    assert rows(database, "SELECT id, a, t FROM keyed") == sorted(expected)
