"""The columns that a stage has flushed, on their way into SQLite. Loading them is far faster than a SELECT."""

import pickle
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import NULL, Array, Ints, find, same_objects
from msprof_py.vocabulary.errors import cannot_write

ROWS_PER_CHUNK = 2**17
_FEW_TEXTS = 2**11
_ROWS_IN_MEMORY = 2**11
"""A write of fewer rows is not worth a trip through a file."""


class Piece(NamedTuple):
    """One column of a chunk."""

    values: Array | None = None
    """The values, or the one value of all rows, if they are not in the chunk's file."""
    offset: int = 0
    dtype: str = ""
    """How they are stored in the file. Unsigned integers count from `low`. Ids that go up by one are not stored."""
    low: int = -(2**63)
    high: int = 2**63 - 1
    """No integer lies outside these two."""
    texts: Array | None = None
    """For text that repeats: the file holds positions in this."""


class Chunk(NamedTuple):
    """Some rows of a table."""

    path: Path | None
    stored_length: int
    pieces: dict[str, Piece]
    ids_rise: bool
    rows: Array | slice = slice(None)
    """The rows that are left, if the chunk was narrowed."""

    @property
    def length(self) -> int:
        return len(range(self.stored_length)[self.rows] if isinstance(self.rows, slice) else self.rows)

    def narrowed(self, rows: Array | slice) -> "Chunk":
        if not isinstance(self.rows, slice):
            return self._replace(rows=self.rows[rows])
        kept = range(self.stored_length)[self.rows]
        if isinstance(rows, slice):
            return self._replace(rows=slice(kept[rows].start, kept[rows].stop))
        return self._replace(rows=(np.flatnonzero(rows) if rows.dtype == bool else rows) + kept.start)

    def load(self, column: str, out: Array | None = None) -> Array:
        """The column, which may be a single value, and must not be changed. With `out`, it is copied there."""
        piece = self.pieces[column]
        values = self._read(piece) if piece.values is None else piece.values
        values = values[self.rows] if values.ndim else values
        if piece.texts is not None:
            return piece.texts.take(values, out=out, mode="clip")
        if values.dtype.kind == "u":
            return np.add(values, piece.low, out=out, dtype=np.int64)
        if out is not None:
            out[:] = values
        return values

    def find(self, ids: Array) -> Ints:
        """The row of each id, in a chunk whose ids rise."""
        piece = self.pieces["id"]
        if piece.high - piece.low + 1 == self.length:
            return np.where((ids >= piece.low) & (ids <= piece.high), ids - piece.low, NULL)
        return find(np.atleast_1d(self.load("id")), ids)

    def load_all(self) -> dict[str, Array]:
        return {column: self.load(column) for column in self.pieces}

    def _read(self, piece: Piece) -> Array:
        if not piece.dtype:
            return np.arange(piece.low, piece.high + 1)
        assert self.path
        with self.path.open("rb") as file:
            file.seek(piece.offset)
            if piece.dtype == "|O":
                texts: Array = pickle.load(file)  # written by this run, in its own private folder
                return texts
            values = np.empty(self.stored_length, piece.dtype)
            file.readinto(values.data)
            return values


class CacheWriter:
    def __init__(self, path: Path | None) -> None:
        """With no path, all rows stay in memory."""
        self._path = path
        self.chunks: dict[str, list[Chunk]] = defaultdict(list)

    def append(self, table: Table, columns: Mapping[str, Array], length: int) -> None:
        for low in range(0, length, ROWS_PER_CHUNK):
            count = min(length - low, ROWS_PER_CHUNK)
            part = {name: values[low : low + count] if values.ndim else values for name, values in columns.items()}
            ids = np.atleast_1d(part.get("id", NULL))
            ids_rise = len(ids) == count and bool((ids[1:] > ids[:-1]).all())
            if length < _ROWS_IN_MEMORY or self._path is None:
                pieces = {name: Piece(values.copy()) for name, values in part.items()}
            else:
                pieces = _store(self._path, part, ids_rise and ids[-1] - ids[0] == count - 1)
            if "id" in pieces:
                pieces["id"] = pieces["id"]._replace(low=int(ids.min()), high=int(ids.max()))
            self.chunks[table.name].append(Chunk(self._path, count, pieces, ids_rise))


def _store(path: Path, columns: Mapping[str, Array], ids_count_up: bool) -> dict[str, Piece]:
    try:
        with path.open("ab") as file:
            return {
                name: Piece() if name == "id" and ids_count_up else _store_column(values, file)
                for name, values in columns.items()
            }
    except OSError as error:
        raise cannot_write(path.parent, error.strerror) from error


def _store_column(values: Array, file: BinaryIO) -> Piece:
    piece, same = Piece(offset=file.tell()), same_objects(values) if values.dtype == object and values.ndim else None
    if values.dtype == np.int64:
        piece = piece._replace(low=int(values.min()), high=int(values.max()))
        if piece.low == piece.high:
            values = np.array(piece.low, np.int64)
        elif piece.high - piece.low < 2**32:
            narrow = np.empty(len(values), np.min_scalar_type(piece.high - piece.low))
            values = np.subtract(values, piece.low, out=narrow, casting="unsafe")
    elif same and len(same.first) <= _FEW_TEXTS:
        if len(same.first) == 1:
            return Piece(values[:1].reshape(()).copy())
        piece, values = piece._replace(texts=values[same.first]), same.of_row.astype(np.uint16)
    if not values.ndim:
        return piece._replace(values=values)
    if values.dtype == object:
        pickler = pickle.Pickler(file, protocol=5)
        pickler.fast = same is None  # remembering each text, to store it once, triples the time
        pickler.dump(values)
    else:
        file.write(np.ascontiguousarray(values).data)
    return piece._replace(dtype=values.dtype.str)
