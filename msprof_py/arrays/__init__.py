"""Grouping and joining on NumPy columns. A position of -1 means "no such row"."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
NULL = -1
"""What stands for SQL's NULL in an integer column."""
_INT64_ROOM = 2**62
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MAD_TO_DEVIATION = 1.4826
_FEW, _IN_CACHE, _NEIGHBOURS_TRIED = 2**12, 2**15, 2


class Frame(dict[str, Array]):
    """Columns of equal length, by name or as attributes."""

    def __getattr__(self, name: str) -> Array:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def length(self) -> int:
        return len(next(iter(self.values())))

    def take(self, rows: Array | slice) -> "Frame":
        return Frame({name: column[rows] for name, column in self.items()})

    def only(self, *names: str) -> "Frame":
        return Frame({name: self[name] for name in names})

    def rows(self) -> Iterator[SimpleNamespace]:
        """One object a row: for small tables only."""
        for values in zip(*(column.tolist() for column in self.values()), strict=True):
            yield SimpleNamespace(**dict(zip(self, values, strict=True)))

    @staticmethod
    def concatenate(frames: Sequence["Frame"]) -> "Frame":
        """Join frames end to end. They are emptied on the way, which halves the memory needed."""
        return Frame({name: np.concatenate([frame.pop(name) for frame in frames]) for name in list(frames[0])})


def pick(column: Array, positions: Array, missing: Any = NULL) -> Array:
    """`column[positions]`, with `missing` where the position is -1."""
    if 4 * np.size(positions) >= len(column) or not np.ndim(positions):
        return np.append(column, np.array([missing], column.dtype))[positions]
    values = column[positions]
    values[positions == NULL] = missing
    return values


def find(sorted_ids: Array, ids: Array) -> Ints:
    """The position of each of `ids` in `sorted_ids`."""
    if not len(sorted_ids):
        return np.full(len(ids), NULL)
    if len(ids) < max(len(sorted_ids) // 4, _FEW) or not sorted_ids.dtype == ids.dtype == np.int64:
        return _search(sorted_ids, ids)
    # A binary search is slow, so first look in a table of guesses. Most long columns of ids are hashes or counts,
    # whose leading bits nearly give their position. A short one may be anything, so it is hashed.
    low, span, bits = sorted_ids[0], int(sorted_ids[-1]) - int(sorted_ids[0]), (4 * len(sorted_ids)).bit_length()
    factor, shift = np.uint64(1), max(span.bit_length() - bits, 0)
    if len(sorted_ids) < _FEW and shift:
        factor, shift, span = _MIXER, 64 - bits - 3, 2**64 - 1

    def slots(values: Array) -> Ints:
        mixed: Array = (values - low).view(np.uint64) * factor >> np.uint64(shift)
        return mixed.view(np.int64)

    guesses = np.zeros((span >> shift) + 1, np.int32)
    guesses[slots(sorted_ids)[::-1]] = np.arange(len(sorted_ids))[::-1]
    positions = np.empty(len(ids), np.int64)
    for start in range(0, len(ids), _IN_CACHE):
        asked, found = ids[start : start + _IN_CACHE], positions[start : start + _IN_CACHE]
        found[:] = guesses.take(slots(asked), mode="clip")
        wrong = np.flatnonzero(sorted_ids[found] != asked)
        for _ in range(_NEIGHBOURS_TRIED if len(wrong) < len(asked) // 2 else 0):
            found[wrong] = np.minimum(found[wrong] + 1, len(sorted_ids) - 1)
            wrong = wrong[sorted_ids[found[wrong]] != asked[wrong]]
        found[wrong] = _search(sorted_ids, asked[wrong])
    return positions


def _search(sorted_ids: Array, ids: Array) -> Ints:
    positions = np.searchsorted(sorted_ids, ids)
    positions[sorted_ids.take(positions, mode="clip") != ids] = NULL
    return positions


def distinct(values: Array) -> Array:
    """As `np.unique`, which is several times slower on integers."""
    ordered = np.sort(values)
    result: Array = ordered[run_starts(ordered)]
    return result


def median(values: ArrayLike) -> float:
    """As `np.median` of one column, without its import of `numpy.ma`, which slows a small job."""
    ordered = np.sort(values)
    return (float(ordered[(len(ordered) - 1) // 2]) + float(ordered[len(ordered) // 2])) / 2


def robust_spread(values: ArrayLike) -> float:
    """A standard deviation that outliers do not move."""
    return _MAD_TO_DEVIATION * median(np.abs(np.subtract(values, median(values))))


def run_starts(*columns: Array) -> Mask:
    """True for each row that differs from the row before it."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def rank_in_run(starts: Mask) -> Ints:
    """0, 1, 2... beginning again at each start."""
    index = np.arange(len(starts))
    return index - np.maximum.accumulate(np.where(starts, index, 0))


class Groups(NamedTuple):
    of_row: Ints
    """The group of each row, from 0, in the order of the keys."""
    first: Ints
    """The first row of each group."""

    def sum(self, values: Array) -> Array:
        return self._reduce(np.add, np.zeros(len(self.first), values.dtype), values)

    def min(self, values: Array) -> Array:
        return self._reduce(np.minimum, values[self.first], values)

    def max(self, values: Array) -> Array:
        return self._reduce(np.maximum, values[self.first], values)

    def sizes(self) -> Ints:
        return np.bincount(self.of_row, minlength=len(self.first))

    def _reduce(self, operation: np.ufunc, result: Array, values: Array) -> Array:
        operation.at(result, self.of_row, values)
        return result


def group_by(*columns: Array) -> Groups:
    """Group the rows that agree in all integer `columns`."""
    codes, count = _densify(pack(columns))
    first = np.empty(count, np.int64)
    first[codes[::-1]] = np.arange(len(codes) - 1, -1, -1)
    return Groups(codes, first)


def encode(texts: Array) -> Ints:
    """A small integer for each distinct value of an object column, counted as they appear, to serve as a key."""
    if len(texts) > _FEW and texts.dtype == object and (same := same_objects(texts)):
        order = np.argsort(same.first)
        codes = np.empty_like(order)
        codes[order] = _encode(texts[same.first[order]].tolist())
        return codes[same.of_row]
    return _encode(texts.tolist())


def _encode(values: list[object]) -> Ints:
    codes: dict[object, int] = defaultdict(itertools.count().__next__)
    return np.fromiter(map(codes.__getitem__, values), np.int64, len(values))


def same_objects(values: Array) -> Groups | None:
    """The rows of an object column that hold the very same object. None if a sample shows that few do."""
    addresses = np.frombuffer(values.tobytes(), np.intp)  # such an array is one of pointers
    sample = addresses[:: max(len(values) // _FEW, 1)]
    return group_by(addresses) if 2 * len(distinct(sample)) <= len(sample) else None


def scramble(values: Array) -> Array:
    """Mixes the bits of 64-bit unsigned integers, as a step in hashing them."""
    values = (values ^ values >> np.uint64(32)) * _MIXER
    scrambled: Array = (values ^ values >> np.uint64(29)) * _MIXER
    return scrambled


def pack(columns: Sequence[Array], spare: int = 1) -> Ints:
    """One non-negative key a row that sorts as the columns do, and that can still be multiplied by `spare`."""
    key, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns if len(key) else ():
        low, high = int(column.min()), int(column.max())
        width = high - low + 1
        if width == 1:
            continue
        if size * width > _INT64_ROOM or width > 2**40:
            (column, width), low = _densify(column), 0
        if size * width > _INT64_ROOM:
            key, size = _densify(key)
        key *= width
        key += column.astype(np.int64, copy=False)
        key -= np.array(low).astype(np.int64)
        size *= width
    return key if size * spare <= _INT64_ROOM else _densify(key)[0]


def _densify(column: Array) -> tuple[Ints, int]:
    """The rank of each value among the distinct ones, and how many those are."""
    if column.dtype == np.uint64:
        column = (column ^ np.uint64(2**63)).view(np.int64)
    if len(column) > 4 * _FEW and len(values := distinct(column[:: len(column) // _FEW | 1])) < _FEW // 8:
        codes = find(values, column)  # a sample of a repetitive column often has all its values, which spares the sort
        if codes.min() != NULL:
            return codes, len(values)
    values = distinct(column)
    return find(values, column), len(values)


def order_by(*columns: Array, then: Array | None = None) -> Ints:
    """The stable order of rows by integer `columns`, and within those by the time column `then`."""
    count = len(columns[0])
    key = pack(columns, spare=count)
    if then is None:
        return _sort_with_position(key, count) % max(count, 1)
    by_time = np.argsort(then, kind="stable")
    return by_time[_sort_with_position(key[by_time], count) % max(count, 1)]


def split_by(key: Array) -> list[Ints]:
    """The rows that have each value of `key`, by value."""
    order = order_by(key)
    return np.split(order, np.flatnonzero(run_starts(key[order])))[1:]


def _sort_with_position(key: Ints, radix: int) -> Ints:
    # Sorting values is several times faster than argsort, so the position rides in the low digits.
    key = key * radix
    key += np.arange(len(key))
    key.sort()
    return key


def neighbours(
    keys: Sequence[Array],
    times: Array,
    query_keys: Sequence[Array],
    query_times: Array,
    side: Literal["left", "right"] = "right",
) -> tuple[Ints, Ints]:
    """For each query, the last row before it and the first row after it, among the rows that have its keys.

    A row at the query's very time is "before" with side "right", and "after" with side "left".
    """
    count = len(times)
    if not count or not len(query_times):
        return np.full(len(query_times), NULL), np.full(len(query_times), NULL)
    radix = count + 1
    key = pack([np.concatenate(pair) for pair in zip(keys, query_keys, strict=True)], spare=radix)
    by_time = np.argsort(times, kind="stable")
    ladder = _sort_with_position(key[:count][by_time], radix)
    query_key = key[count:]
    rung = np.searchsorted(ladder, query_key * radix + np.searchsorted(times[by_time], query_times, side))
    row_key = np.append(ladder // radix, NULL)
    row = np.append(by_time[ladder % radix], NULL)
    return (
        np.where(row_key[rung - 1] == query_key, row[rung - 1], NULL),
        np.where(row_key[rung] == query_key, row[rung], NULL),
    )


def match(keys: Sequence[Array], query_keys: Sequence[Array]) -> Ints:
    """For each query, the last row that has its keys."""
    return neighbours(keys, np.zeros(len(keys[0]), np.int64), query_keys, np.zeros(len(query_keys[0]), np.int64))[0]


def nearest(keys: Sequence[Array], start: Array, end: Array, query_keys: Sequence[Array], query_times: Array) -> Ints:
    """For each query, the closest in time of the intervals that have its keys."""
    before, after = neighbours(keys, start, query_keys, query_times)
    if not len(start):
        return before
    later_is_closer = pick(start, after) - query_times < query_times - pick(end, before)
    return np.where((before == NULL) | ((after != NULL) & later_is_closer), after, before)


def occurrence(keys: Sequence[Array], times: Array) -> Ints:
    """How many earlier rows have each row's keys."""
    key = pack(keys)
    order = order_by(key, then=times)
    result = np.empty(len(order), np.int64)
    result[order] = rank_in_run(run_starts(key[order]))
    return result


def pair_edges(keys: Sequence[Array], times: Array, is_end: Mask) -> tuple[Ints, Ints]:
    """Rows of starts and of their ends. An end pairs only with a start just before it, so a loss stretches nothing."""
    key = pack(keys)
    order = order_by(key, then=times)
    key, is_end = key[order], is_end[order]
    opening = np.flatnonzero(~is_end[:-1] & is_end[1:] & (key[:-1] == key[1:]))
    starts, ends = order[opening], order[opening + 1]
    in_time = np.argsort(times[starts], kind="stable")
    return starts[in_time], ends[in_time]
