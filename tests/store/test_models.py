from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msprof_py.arrays import Frame
from msprof_py.store.cache import CacheWriter
from msprof_py.store.columns import insert
from msprof_py.store.database import create_all, reading, writing
from msprof_py.store.declare import Schema, integer, real, text
from msprof_py.store.view_model import CachedView, DatabaseView
from msprof_py.store.writer import Writer
from tests.support import rows
from tests.windows import small_windows

SCHEMA = Schema("test", 1)
things = SCHEMA.table(
    "things",
    "",
    integer("a", ""),
    integer("b", "", null=True),
    real("c", "", null=True),
    text("d", "", null=True),
    ids="serial",
)
kinds = SCHEMA.table("kinds", "", text("name", ""), integer("size", "", null=True), ids="content")
big = st.integers(-(2**63), 2**63 - 1)
cells = st.tuples(big, st.none() | st.integers(0, 3), st.none() | st.floats(allow_nan=False), st.none() | st.text())


@given(st.lists(cells, min_size=1, max_size=4), st.sampled_from([1, 2, 700]), st.booleans())
def test_rows_come_back_the_same_from_sql_and_from_both_view_models(tmp_path_factory, planted, repeats, with_text):
    folder = tmp_path_factory.mktemp("models")
    planted = [(*row[:3], row[3] if with_text else None) for row in planted] * repeats
    columns = dict(zip("abcd"[: 3 + with_text], map(list, zip(*planted, strict=True)), strict=False))
    cache = CacheWriter(folder / "cache")
    out = Writer(cache.append, {things: 2})
    ids = [*out.write(things, **columns), *out.write(things, **columns)]
    with writing(folder / "a.db") as connection:
        create_all(connection, SCHEMA)
        for chunk in cache.chunks["things"][::-1]:
            insert(connection, things, chunk.load_all(), chunk.length)
    assert ids == list(range(2 * 10**9 + 1, 2 * 10**9 + 1 + 2 * len(planted)))
    assert rows(folder / "a.db", "SELECT * FROM things") == [(i, *row) for i, row in zip(ids, planted * 2, strict=True)]
    with reading(folder / "a.db") as connection:
        np.testing.assert_equal(DatabaseView(connection).columns(things), CachedView(cache.chunks).columns(things))


@given(st.data(), st.sampled_from(["counted", "with gaps", "shuffled"]))
def test_a_narrowed_cache_gives_what_whole_columns_would(tmp_path_factory, data, order):
    random = np.random.default_rng(data.draw(st.integers(0, 1000)))
    count = data.draw(st.integers(0, 60))
    ids = 5 + np.cumsum(random.integers(1, 2 if order == "counted" else 4, count))
    whole = Frame(id=ids, a=random.integers(-9, 9, count) * data.draw(st.sampled_from([0, 1, 300, 2**40])))
    whole["b"] = whole.a + random.integers(0, 5, count)
    cache, low, high = CacheWriter(tmp_path_factory.mktemp("narrowed") / "cache"), *sorted(random.integers(-9, 9, 2))
    with small_windows(7):
        for part in np.array_split(random.permutation(count) if order == "shuffled" else np.arange(count), 3):
            cache.append(things, whole.take(part), len(part))
        view, mask = CachedView({"things": cache.chunks["things"]}), random.random(count) < 0.7
        view, expected = view.narrowed(things, mask).narrowed(things, slice(2, 40)), whole.take(mask).take(slice(2, 40))
        view, expected = (
            view.between(things, low, high, "a", "b"),
            expected.take((expected.a <= high) & (expected.b >= low)),
        )
        np.testing.assert_equal(Frame.concatenate(list(view.blocks(things, "id", "a", "b"))), expected)
        asked, known = random.integers(-1, 5 + 3 * count, 30), dict(zip(expected.id, expected.b, strict=True))
        assert view.lookup(things, asked, "b").b.tolist() == [known.get(key, -1) for key in asked]


def test_many_rows_that_differ_in_few_columns_come_back_whole(tmp_path):
    wide = Schema("wide", 2)
    table = wide.table("t", "", *(text(n, "", null=True) for n in "abc"), integer("d", "", null=True), text("e", ""))
    random, choices = np.random.default_rng(1), np.array([None, "0", "", "{}"], object)
    columns = Frame({name: random.choice(choices, 30_001) for name in "abc"}, d=random.integers(-1, 2, 30_001))
    columns["e"] = np.array([str(number) for number in range(30_001)], object)
    cache = CacheWriter(tmp_path / "cache")
    cache.append(table, columns, columns.length)
    with writing(tmp_path / "a.db") as connection:
        create_all(connection, wide)
        insert(connection, table, cache.chunks["t"][0].load_all(), columns.length)
    assert rows(tmp_path / "a.db", "SELECT a, b, c, ifnull(d, -1), e FROM t") == list(
        zip(*columns.values(), strict=True)
    )
    assert rows(tmp_path / "a.db", "SELECT min(d) FROM t") == [(0,)]


def test_rows_interned_as_columns_are_stored_once(tmp_path):
    names, sizes = ["x", "y", "x", "x", "y"], [1, 1, 1, None, 2]
    with writing(tmp_path / "a.db") as connection:
        create_all(connection, SCHEMA)
        out = Writer(partial(insert, connection), {kinds: 0})
        ids = out.intern_columns(kinds, name=names, size=sizes).tolist()
        assert out.intern_columns(kinds, size=2, name="y").tolist() == ids[-1:]
    assert rows(tmp_path / "a.db", "SELECT * FROM kinds") == sorted(set(zip(ids, names, sizes, strict=True)))
    assert len(set(ids)) == 4


def test_equal_rows_get_equal_ids_in_separate_writers(tmp_path):
    ids = []
    with writing(tmp_path / "a.db") as connection:
        create_all(connection, SCHEMA)
        for size in (7, np.uint16(7)):
            out = Writer(partial(insert, connection), {kinds: 0})
            ids.append([out.intern(kinds, name="x", size=size), out.intern(kinds, name="x")])
            out.finish()
    assert ids[0] == ids[1]
    assert set(rows(tmp_path / "a.db", "SELECT * FROM kinds")) == {(ids[0][0], "x", 7), (ids[0][1], "x", None)}


def test_a_stage_reaches_only_the_tables_that_it_declares():
    with pytest.raises(KeyError, match="writes things"):
        Writer(print, {kinds: 0}).write(things, a=1)
    with pytest.raises(KeyError, match="reads things"):
        CachedView({}).columns(things)


@pytest.mark.parametrize(
    ("columns", "complaint"),
    [
        ({"a": [1, 2], "b": [1, 2, 3]}, "differ in length"),
        ({"a": [1], "b": np.arange(2)}, "differ in length"),
        ({"a": np.zeros((2, 2), int)}, "differ in length"),
        ({"a": np.array([1.0, 2.5])}, "fraction"),
        ({"a": [1, 2], "b": [None, 0.5]}, "fraction"),
        ({"a": np.nan}, "fraction"),
    ],
)
def test_a_write_that_would_lose_something_is_refused(columns, complaint):
    with pytest.raises(ValueError, match=complaint):
        Writer(print, {things: 0}).write(things, **columns)
