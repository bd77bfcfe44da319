"""Sorting records by time without holding them all: each waits in the file of its slice of the run."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from msprof_py.arrays import Frame, Ints, run_starts
from msprof_py.vocabulary.selection import FOREVER, Window

ROWS_IN_A_SLICE = 1_000_000
_ROW = np.dtype([("start_ns", "i8"), ("end_ns", "i8"), ("id", "i8"), ("track", "i4"), ("name", "i4"), ("label", "i4")])


class Slices:
    def __init__(self, run: Window, rows: int, folder: Path) -> None:
        """`run` and `rows` only need to be about right."""
        count = rows // ROWS_IN_A_SLICE + 1
        self._edges = np.array(
            [run.start_ns + (run.end_ns - run.start_ns) * at // count for at in range(1, count)], np.int64
        )
        self._files = [folder / f"slice{number}" for number in range(count)]
        self._only_slice = [np.empty(0, _ROW)]

    def add(self, **columns: Ints) -> None:
        rows = np.empty(len(columns["id"]), _ROW)
        for name, values in columns.items():
            rows[name] = values
        if len(self._files) == 1:
            self._only_slice.append(rows)
            return
        homes = np.searchsorted(self._edges, columns["start_ns"], "right")
        for home in set(homes[run_starts(homes)].tolist()):
            with self._files[home].open("ab") as file:
                file.write(rows[homes == home].data)

    def __iter__(self) -> Iterator[tuple[Window, Frame]]:
        """Each slice's time, and the rows that begin in it."""
        edges = [-FOREVER, *self._edges.tolist(), FOREVER]
        for number, path in enumerate(self._files):
            rows = np.fromfile(path, _ROW) if path.exists() else np.concatenate(self._only_slice)
            path.unlink(missing_ok=True)
            yield Window(*edges[number : number + 2]), Frame({name: rows[name].copy() for name in _ROW.names or ()})
