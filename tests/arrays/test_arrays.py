import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from msprof_py import arrays

keys = st.sampled_from([0, 1, 2, -5, 2**40, 2**62, -(2**62), 2**63 - 1])
records = st.lists(st.tuples(keys, keys, st.integers(0, 9)), max_size=25)


def columns(rows):
    return list(np.array(rows, np.int64).reshape(-1, 3).T)


@given(records)
def test_order_is_the_stable_sort_of_the_rows(rows):
    first, second, time = columns(rows)
    assert arrays.order_by(first, second, then=time).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


@given(records)
def test_groups_are_the_distinct_keys_in_order(rows):
    first, second, value = columns(rows)
    groups = arrays.group_by(first, second)
    pairs = [row[:2] for row in rows]
    assert groups.first.tolist() == [pairs.index(pair) for pair in sorted(set(pairs))]
    members = [[row[2] for row in rows if row[:2] == pair] for pair in sorted(set(pairs))]
    for reduce, plain in ((groups.sum, sum), (groups.min, min), (groups.max, max)):
        assert reduce(value).tolist() == [plain(values) for values in members]


def test_hashes_beyond_int64_stay_apart():
    hashes = np.array([2**64 - 1, 2**64 - 2, 2**64 - 1], np.uint64)
    assert arrays.group_by(hashes).of_row.tolist() == [1, 0, 1]


@given(records, records, st.sampled_from(["left", "right"]))
def test_neighbours_match_a_search_of_every_row(rows, queries, side):
    *row_keys, times = columns(rows)
    *query_keys, query_times = columns(queries)
    before, after = arrays.neighbours(row_keys, times, query_keys, query_times, side)
    for query, found in zip(queries, zip(before, after, strict=True), strict=True):
        same = sorted((row[2], index) for index, row in enumerate(rows) if row[:2] == query[:2])
        earlier = [index for time, index in same if time < query[2] + (side == "right")]
        later = [index for _, index in same if index not in earlier]
        assert found == ([-1, *earlier][-1], [*later, -1][0])


def test_a_lost_edge_pairs_nothing_else_wrongly():
    times = np.array([0, 10, 20, 30, 1000, 1010])
    starts, ends = arrays.pair_edges([np.zeros(6, int)], times, np.array([0, 0, 1, 1, 0, 1], bool))
    assert list(zip(times[starts], times[ends], strict=True)) == [(10, 20), (1000, 1010)]


@given(st.integers(0, 1000), st.sampled_from([3, 10**4, 10**10, 2**63]), st.sampled_from([1, 50, 9000]))
def test_the_shortcuts_for_long_columns_agree_with_plain_python(seed, spread, count):
    random = np.random.default_rng(seed)
    known = np.sort(random.integers(-spread, spread, count))
    asked = np.append(random.choice(known, 5000), random.integers(-(2**63), 2**63, 50))
    first = {value: row for row, value in reversed(list(enumerate(known.tolist())))}
    assert arrays.find(known, asked).tolist() == [first.get(value, -1) for value in asked.tolist()]
    column = np.append(random.choice(known, 20_000), asked[-(seed % 2) or len(asked) :])
    assert arrays.group_by(column).of_row.tolist() == np.unique(column, return_inverse=True)[1].tolist()
    assert arrays.distinct(known).tolist() == sorted(first)
    assert arrays.median(known // 4096) == np.median(known // 4096)
    texts = random.choice(np.array([None, *(str(value % 70) for value in known.tolist())], object), 9000)
    codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
    assert arrays.encode(texts).tolist() == [codes[text] for text in texts]
