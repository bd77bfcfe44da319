import sqlite3
from contextlib import closing

import numpy as np
import pytest
from sqlalchemy import MetaData, Table

from msprof_py.arrays import Frame
from msprof_py.store.database import reading
from msprof_py.store.declare import given_id, integer, real
from msprof_py.store.page_reader import read_narrow, scan
from msprof_py.store.schema import resources
from msprof_py.vocabulary.errors import ProfileError
from tests.support import planted_database

TABLE = Table("t", MetaData(), given_id(""), integer("a", ""), real("b", ""), integer("later", ""))


def filled(path, seed, count, page_size):
    random = np.random.default_rng(seed)

    def sized(high):
        return random.integers(-(2**63), 2**63 - 1, count) >> random.integers(high, 64, count)

    reals = np.where(random.random(count) < 0.5, random.normal(size=count), sized(20)).tolist()
    planted = zip(sized(0).tolist(), sized(0).tolist(), reals, strict=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"PRAGMA page_size = {page_size}")
        connection.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, a INTEGER, b REAL)")
        connection.executemany("INSERT OR IGNORE INTO t VALUES (?, ?, ?)", planted)
        connection.execute("ALTER TABLE t ADD COLUMN later INTEGER")
        connection.execute("UPDATE t SET a = NULL, b = NULL, later = 7 WHERE id % 5 = 0")
        connection.execute("DELETE FROM t WHERE id % 7 = 0")
        return connection.execute("SELECT id, ifnull(a, -1), b, ifnull(later, -1) FROM t").fetchall()


@pytest.mark.parametrize(("count", "page_size"), [(0, 4096), (3, 4096), (9000, 512), (9000, 65536)])
def test_pages_give_what_sqlite_gives(tmp_path, count, page_size):
    expected = filled(tmp_path / "a.db", count, count, page_size)
    with reading(tmp_path / "a.db") as connection:
        found = read_narrow(connection, TABLE, "id", "a", "b", "later")
    assert [(r.id, r.a, None if np.isnan(r.b) else r.b, r.later) for r in found.rows()] == expected


def test_a_damaged_page_is_an_error_that_names_the_file(tmp_path):
    filled(tmp_path / "a.db", 1, 2000, 512)
    content = bytearray((tmp_path / "a.db").read_bytes())
    content[512 * 5 : 512 * 15] = bytes(5120)
    (tmp_path / "a.db").write_bytes(content)
    with pytest.raises(ProfileError, match=r"a\.db: cannot read"), reading(tmp_path / "a.db") as connection:
        read_narrow(connection, TABLE, "a")


def test_texts_of_any_short_length_between_numbers(tmp_path):
    chance = np.random.default_rng(0)
    names = ["", "app", "allocated", "reserved", "reserved2", "module 算子", "x" * 57, "x" * 58, "x" * 57 + "y" * 90]
    samples = {
        "time_ns": np.arange(5000),
        "kind": chance.choice(np.array(names, object), 5000),
        "bytes": chance.integers(0, 2**40, 5000),
    }
    database = planted_database(tmp_path / "run.db", lambda out: out.write(resources.memory, device_id=0, **samples))
    with reading(database) as connection:
        found = Frame.concatenate(list(scan(connection, resources.memory, *samples)))
    assert all(found[name].tolist() == column.tolist() for name, column in samples.items())
