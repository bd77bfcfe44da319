"""The columns that a stage has flushed, on their way into SQLite. Loading them is far faster than a SELECT."""

import pickle
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Table

from msprof_py.arrays import Array
from msprof_py.errors import cannot_write

_ROWS_PER_CHUNK = 250_000


class Chunk(NamedTuple):
    """Where the columns of some rows lie."""

    path: Path
    length: int
    offsets: dict[str, int]

    def load(self, column: str) -> Array:
        with self.path.open("rb") as file:
            file.seek(self.offsets[column])
            values: Array = pickle.load(file)  # written by this run, in its own private folder
        return values

    def load_all(self) -> dict[str, Array]:
        return {column: self.load(column) for column in self.offsets}


class CacheWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.chunks: dict[str, list[Chunk]] = defaultdict(list)

    def append(self, table: Table, columns: Mapping[str, Array], length: int) -> None:
        try:
            with self._path.open("ab") as file:
                for low in range(0, length, _ROWS_PER_CHUNK):
                    high, offsets = min(low + _ROWS_PER_CHUNK, length), {}
                    for name, values in columns.items():
                        offsets[name] = file.tell()
                        pickle.dump(values[low:high] if values.ndim else values, file, protocol=5)
                    self.chunks[table.name].append(Chunk(self._path, high - low, offsets))
        except OSError as error:
            raise cannot_write(self._path.parent, error.strerror) from error
