"""Reads a large table straight from its pages, in SQLite's documented file format.

Fetching a cell through the driver costs ten times as much as decoding it with NumPy.
"""

import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from sqlalchemy import Connection, Table

from msprof_py.arrays import NULL, Array, Frame, Ints, group_by
from msprof_py.store.columns import dtype_of
from msprof_py.store.database import driver, holds_all_of
from msprof_py.store.view_model import DatabaseView
from msprof_py.vocabulary.errors import ProfileError

_LEAF, _INTERIOR = 13, 5
_BYTES_AT_ONCE, _PADDING = 2**20, 1024
_SIZES = np.array([0, 1, 2, 3, 4, 6, 8, 8, 0, 0])
"""The bytes that a value of each serial type takes: NULL, six integers, a float, and the constants 0 and 1."""
_NULL_TYPE, _REAL_TYPE, _ZERO_TYPE, _FIRST_TEXT_TYPE = 0, 7, 8, 13


def scan(connection: Connection, table: Table, *names: str) -> Iterator[Frame]:
    """The named columns in blocks, in the order of the row ids. There is at least one block, if an empty one.

    NULL reads as -1 or NaN. Text must be short, and is quick only if it repeats.
    """
    sqlite = driver(connection)
    path = Path(sqlite.execute("PRAGMA database_list").fetchone()[2])
    stored = {row[1]: row[0] for row in sqlite.execute(f'PRAGMA table_info("{table.name}")')}
    root = sqlite.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table.name,)).fetchone()
    yield Frame({name: np.empty(0, dtype_of(table.c[name])) for name in names})
    with ExitStack() as stack:
        file = None
        with suppress(OSError):
            file = stack.enter_context(path.open("rb"))
        if not (file and holds_all_of(connection, os.fstat(file.fileno()))):
            yield from DatabaseView(connection).blocks(table, *names)  # it was replaced since, or rows wait in its log
            return
        try:
            for pages in _leaves(file, root[0]):
                yield _decode(pages, table, {stored[name]: name for name in names}).only(*names)
        except (IndexError, KeyError, TypeError, ValueError, struct.error) as error:
            raise ProfileError(f"{path}: cannot read the database: the table {table.name} is damaged.") from error


def read_narrow(connection: Connection, table: Table, *names: str) -> Frame:
    """The whole columns, with integers in the fewest bytes that hold them."""
    blocks = scan(connection, table, *names)
    return Frame.concatenate([Frame({name: narrowed(values) for name, values in block.items()}) for block in blocks])


def narrowed(values: Array) -> Array:
    if values.dtype.kind != "i":
        return values
    return values.astype(np.min_scalar_type(min(int(values.min(initial=-1)), ~int(values.max(initial=0)))))


def _leaves(file: BinaryIO, root: int) -> Iterator[Array]:
    """The leaf pages from left to right, some at a time, a row each."""
    [size] = struct.unpack(">16xH", file.read(18))
    size = 2**16 if size == 1 else size
    waiting, seen, leaves = [root], set(), []
    while waiting:
        number = waiting.pop()
        if number in seen or number < 2:
            raise ValueError("a page is linked twice")
        seen.add(number)
        file.seek((number - 1) * size)
        page = file.read(size)
        if page[0] == _INTERIOR:
            count, last = struct.unpack_from(">H3xI", page, 3)
            cells = struct.unpack_from(f">{count}H", page, 12)
            waiting += [last, *(struct.unpack_from(">I", page, cell)[0] for cell in reversed(cells))]
        elif page[0] == _LEAF:
            leaves.append(page)
        else:
            raise ValueError("not a page of a table")
        if leaves and (not waiting or len(leaves) * size >= _BYTES_AT_ONCE):
            yield np.frombuffer(b"".join(leaves), np.uint8).reshape(len(leaves), size)
            leaves = []


def _decode(pages: Array, table: Table, wanted: Mapping[int, str]) -> Frame:
    """A cell is its length and its row id as varints, a header with a byte for each column, and then the values."""
    counts = pages[:, 3].astype(np.int64) << 8 | pages[:, 4]
    pointers = pages.view(">u2")[:, 4 : 4 + counts.max()].astype(np.int64)
    at = (pointers + np.arange(len(pages))[:, None] * pages.shape[1])[np.arange(counts.max()) < counts[:, None]]
    data = np.append(pages, np.zeros(_PADDING, np.uint8))
    words: Array = np.ndarray(len(data) - 7, ">i8", data, strides=(1,))
    _, at = _varints(data, at)
    row_ids, header = _varints(data, at)
    header_size, columns = data.take(header), Frame()
    at, fewest, kinds = header + header_size, int(header_size.min(initial=255)) - 1, header + 1
    for position in range(max(wanted) + 1):
        dtype = dtype_of(table.c[position])
        types, after = _varints(data, kinds) if dtype.kind == "O" else (data.take(kinds), kinds + 1)
        if position >= fewest:  # a row that is older than a column does not list it
            types = np.where(kinds < header + header_size, types, _NULL_TYPE)
        if len(types) and types.min() == types.max():
            types = types[:1]
        sizes = np.maximum(types - _FIRST_TEXT_TYPE, 0) // 2 if dtype.kind == "O" else _SIZES.take(types)
        if (name := wanted.get(position)) and dtype.kind == "O":
            columns[name] = _texts(words, at, np.broadcast_to(sizes, len(at)))
        elif name:
            columns[name] = row_ids if table.c[name].primary_key else _values(words[at], types, dtype == np.float64)
        at, kinds = at + sizes, after
    return columns


def _texts(words: Array, at: Ints, sizes: Ints) -> Array:
    """Rows are compared eight bytes at a time, and each distinct text is decoded once."""
    parts = [
        np.where(sizes > low, words[at + low].astype(np.int64) >> 8 * (low + 8 - sizes).clip(0, 7), 0)
        for low in range(0, int(sizes.max(initial=0)), 8)
    ]
    same = group_by(sizes, *parts)
    texts = [words[at[row] : at[row] + sizes[row] : 8].tobytes()[: sizes[row]].decode() for row in same.first.tolist()]
    return np.array(texts, object)[same.of_row]


def _values(words: Array, types: Array, is_real: bool) -> Array:
    """`words` are the eight bytes at which each value begins."""
    raw = words.astype(np.int64)
    values = raw >> (64 - 8 * np.maximum(_SIZES.take(types), 1))
    if (types >= _ZERO_TYPE).any():
        values = np.where(types >= _ZERO_TYPE, types.astype(np.int64) - _ZERO_TYPE, values)
    if is_real:  # SQLite stores a float that is whole as an integer
        values = np.where(types == _REAL_TYPE, raw.view(np.float64), values)
    elif (types == _REAL_TYPE).any():
        raise ValueError("a float in a column of integers")
    return np.where(types == _NULL_TYPE, np.nan if is_real else NULL, values) if not types.all() else values


def _varints(data: Array, at: Ints) -> tuple[Ints, Ints]:
    """The numbers, and where they end. Each byte gives seven bits and says if another follows; a ninth gives eight."""
    values, goes_on = np.zeros(len(at), np.int64), np.ones(len(at), bool)
    for length in range(9):
        byte = data.take(at)
        longer = values << 8 | byte if length == 8 else values << 7 | (byte & 127)
        values = longer if goes_on.all() else np.where(goes_on, longer, values)
        at = at + goes_on
        goes_on &= byte >= 128
        if not goes_on.any():
            break
    return values, at
