"""Fills an empty table by writing its pages straight into the database file, in SQLite's documented file format.

Binding a cell through the driver costs ten times as much as laying it out with NumPy. This serves large tables of
numbers, which have no index. No connection may be open on the file meanwhile.
"""

import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import NULL, Array, Ints, pack, split_by

LONGEST_TEXT = 100
"""In bytes. With the numbers beside it, a row stays far below the size at which it would spill to another page."""
_LEAF, _INTERIOR = 13, 5
_LEAF_HEADER, _INTERIOR_HEADER, _POINTER, _LARGEST_INTERIOR_CELL = 8, 12, 2, 13
_INTEGER_TYPES = {1: 1, 2: 2, 3: 3, 4: 4, 6: 5, 8: 6}
"""SQLite's "serial type" for an integer of each size in bytes."""
_REAL_TYPE, _ZERO_TYPE, _FIRST_TEXT_TYPE = 7, 8, 13
_LONGEST_VARINT = 9
_LOCK_BYTE = 2**30
"""SQLite leaves the page at this offset unused."""
_ROWS_AT_ONCE = 2**16


class _Field(NamedTuple):
    serial_type: int
    size: int
    values: Array
    is_null: Array | None = None
    """Only for a column that has both NULLs and values."""


_NULL_FIELD = _Field(0, 0, np.array(0))


class _Child(NamedTuple):
    page: int
    last_id: int


def fill_table(database: Path, table: Table, root: int, blocks: Iterable[tuple[Mapping[str, Array], int]]) -> None:
    """`root` is the table's page in `sqlite_master`. A block is some columns, and their number of rows.

    A column is an array of numbers, or one value of any type; those left out are NULL. Ids must rise.
    """
    with database.open("rb+") as file:
        pages, written = _Pages(file), 0
        children: list[_Child] = []
        for columns, count in blocks:
            for low in range(0, count, _ROWS_AT_ONCE):
                high = min(low + _ROWS_AT_ONCE, count)
                part = {name: values[low:high] if values.ndim else values for name, values in columns.items()}
                ids = np.atleast_1d(part.pop("id")) if table.primary_key else np.arange(low, high) + written + 1
                fields = [_field(part.get(column.name), bool(column.nullable)) for column in table.c]
                leaves, last_ids = _leaves(fields, ids, pages.size)
                children += map(_Child, pages.append(leaves), last_ids.tolist())
            written += count
        if len(children) == 1:  # a root may not have a single child, so it becomes that leaf
            pages.write(root, pages.take_back())
        most = (pages.size - _INTERIOR_HEADER) // (_LARGEST_INTERIOR_CELL + _POINTER)
        while len(children) > most:
            count = -(-len(children) // most)
            families = [children[len(children) * n // count : len(children) * (n + 1) // count] for n in range(count)]
            numbers = pages.append(np.stack([_interior(family, pages.size) for family in families]))
            children = [_Child(number, family[-1].last_id) for number, family in zip(numbers, families, strict=True)]
        if len(children) > 1:
            pages.write(root, _interior(children, pages.size))
        file.seek(28)
        file.write(struct.pack(">I", pages.count))


class _Pages:
    """The pages of the file, which count from 1."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size, self.count = struct.unpack(">16xH10xI", file.read(32))

    def append(self, pages: Array) -> list[int]:
        before = _LOCK_BYTE // self.size - self.count
        if 0 < before < len(pages):
            return self.append(pages[:before]) + self.append(pages[before:])
        first = self.count + 1 + (before == 0)
        self.write(first, pages)
        self.count = first + len(pages) - 1
        return list(range(first, self.count + 1))

    def take_back(self) -> Array:
        self._file.seek((self.count - 1) * self.size)
        page = np.frombuffer(self._file.read(self.size), np.uint8)
        self.count -= 1 + (self.count - 2 == _LOCK_BYTE // self.size)
        self._file.truncate(self.count * self.size)
        return page

    def write(self, first: int, pages: Array) -> None:
        self._file.seek((first - 1) * self.size)
        self._file.write(pages.data)


def _field(values: Array | None, nullable: bool) -> _Field:
    """How a column is stored. All of its values get the size that the largest needs."""
    if values is None or (values.dtype == object and values[()] is None):
        return _NULL_FIELD
    if values.dtype == object:
        text = values.item().encode()
        return _Field(_FIRST_TEXT_TYPE + 2 * len(text), len(text), np.array(text, f"V{len(text)}"))
    if values.dtype == np.float64:
        field, is_null = _Field(_REAL_TYPE, 8, values), np.isnan(values)
        if not nullable and is_null.any():
            raise ValueError("NaN in a column that may not be NULL")
    else:
        low, high = int(values.min()), int(values.max())
        if low == high and low in (0, 1):
            return _Field(_ZERO_TYPE + low, 0, values)
        size = next(size for size in _INTEGER_TYPES if max(high, ~low).bit_length() < 8 * size)
        field = _Field(_INTEGER_TYPES[size], size, values)
        is_null = values == NULL if nullable and low <= NULL else np.array(False)
    return _NULL_FIELD if is_null.all() else field._replace(is_null=is_null) if is_null.any() else field


def _leaves(fields: list[_Field], ids: Ints, page_size: int) -> tuple[Array, Ints]:
    """The leaf pages for some rows, and the last id on each. Rows of the same layout are built together."""
    marks = [field.is_null for field in fields if field.is_null is not None]
    if len(_varint(int(ids[0]))) != len(_varint(int(ids[-1]))):
        marks.append(np.searchsorted(128 ** np.arange(1, 9), ids, "right"))
    layouts: list[Array | slice] = [slice(None)]
    if marks:
        layouts = [*split_by(pack(marks))]
    built = [_cells(fields, ids, rows) for rows in layouts]

    per_page = (page_size - _LEAF_HEADER) // (max(cells.itemsize for cells in built) + _POINTER)
    page_count = -(-len(ids) // per_page)
    sizes = np.zeros(page_count * per_page, np.int32)
    for rows, cells in zip(layouts, built, strict=True):
        sizes[: len(ids)][rows] = cells.itemsize
    offsets = page_size - sizes.reshape(page_count, per_page).cumsum(axis=1, dtype=np.int32)  # from the end of the page
    counts = np.minimum(per_page, len(ids) - per_page * np.arange(page_count))

    pages = np.zeros((page_count, page_size), np.uint8)
    pages[:, 0] = _LEAF
    pages[:, 3:7].view(">u2")[:] = np.column_stack([counts, offsets[:, -1]])
    pages[:, _LEAF_HEADER : _LEAF_HEADER + _POINTER * per_page].view(">u2")[:] = offsets
    places = (offsets + page_size * np.arange(page_count)[:, None]).ravel()[: len(ids)]
    for rows, cells in zip(layouts, built, strict=True):
        at_any_byte = np.ndarray(pages.size - cells.itemsize + 1, cells.dtype, pages, strides=(1,))
        at_any_byte[places[rows]] = cells
    return pages, ids[counts.cumsum() - 1]


def _cells(fields: list[_Field], ids: Ints, rows: Array | slice) -> Array:
    """Rows with their NULLs in the same columns. A cell is its size, its id, the columns' types and their values."""
    ids = ids[rows]
    first = 0 if isinstance(rows, slice) else rows[0]
    fields = [_NULL_FIELD if field.is_null is not None and field.is_null[first] else field for field in fields]
    types = b"".join(_varint(field.serial_type) for field in fields)
    header = _varint(len(types) + len(_varint(len(types) + 1))) + types
    record_size = len(header) + sum(field.size for field in fields)
    prefix, id_size = _varint(record_size), len(_varint(int(ids[0])))
    end = len(prefix) + id_size + record_size
    cells = np.empty(len(ids), f"V{end}")

    def put(end: int, dtype: str, values: object) -> None:
        np.ndarray(len(ids), dtype, cells, end - np.dtype(dtype).itemsize, cells.strides)[:] = values

    # From right to left: 3 and 6 bytes are written as 4 and 8, and the next field then covers the surplus.
    for field in reversed([field for field in fields if field.size]):
        kind = field.values.dtype.kind
        size = field.size if kind == "V" else 1 << (field.size - 1).bit_length()
        put(end, f">{kind}{size}", field.values[rows] if field.values.ndim else field.values)
        end -= field.size
    put(end, f"V{end}", np.void(prefix + _varint(int(ids[0])) + header))
    end, bits = len(prefix) + id_size, 8 if id_size == _LONGEST_VARINT else 7
    put(end, "u1", ids & (1 << bits) - 1)
    for digit, shift in enumerate(range(bits, int(ids[0] ^ ids[-1]).bit_length(), 7), 1):  # the rest is the same in all
        put(end - digit, "u1", ids >> shift | 0x80)
    return cells


def _interior(children: list[_Child], page_size: int) -> Array:
    """A page that leads to others. Each cell has a child and its last id, and the header has the last child."""
    cells = [struct.pack(">I", child.page) + _varint(child.last_id) for child in children[:-1]]
    offsets = page_size - np.cumsum([len(cell) for cell in cells])
    header = struct.pack(">BHHHBI", _INTERIOR, 0, len(cells), offsets[-1], 0, children[-1].page)
    head = (header + offsets.astype(">u2").tobytes()).ljust(offsets[-1], b"\0")
    return np.frombuffer(head + b"".join(reversed(cells)), np.uint8)


def _varint(number: int) -> bytes:
    """Seven bits a byte, the highest first. The top bit says that more follow, but a ninth byte uses all eight."""
    is_longest = number >= 2**56
    digits, number = ([number & 0xFF], number >> 8) if is_longest else ([number & 0x7F], number >> 7)
    while number or (is_longest and len(digits) < _LONGEST_VARINT):
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes(reversed(digits))
