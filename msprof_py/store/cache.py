"""A run's copy of the columns that it just flushed. Loading them is a hundred times faster than a SELECT."""

import pickle
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Table

from msprof_py.arrays import Array
from msprof_py.errors import cannot_write


class Chunk(NamedTuple):
    """Where the columns of one write lie."""

    path: Path
    length: int
    offsets: dict[str, int]

    def load(self, column: str) -> Array | None:
        if column not in self.offsets:
            return None
        with self.path.open("rb") as file:
            file.seek(self.offsets[column])
            values: Array = pickle.load(file)  # written by this run, in its own private folder
        return values


class CacheWriter:
    def __init__(self, path: Path, wanted: Collection[str]) -> None:
        self._path = path
        self._wanted = wanted
        self.chunks: dict[str, list[Chunk]] = defaultdict(list)

    def append(self, table: Table, columns: Mapping[str, Array], length: int) -> None:
        if table.name not in self._wanted:
            return
        offsets = {}
        try:
            with self._path.open("ab") as file:
                for name, values in columns.items():
                    offsets[name] = file.tell()
                    pickle.dump(values, file, protocol=5)
        except OSError as error:
            raise cannot_write(self._path.parent.parent, error.strerror) from error
        self.chunks[table.name].append(Chunk(self._path, length, offsets))
