"""The part of a result that a timeline shows."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from msprof_py.arrays import Frame, run_starts
from msprof_py.store.database import driver
from msprof_py.store.view_model import DatabaseView

_ROWS_PER_BATCH = 20_000


class Cut(NamedTuple):
    """A window of time, and the moment that the timeline calls 0."""

    origin_ns: int
    start_ns: int
    end_ns: int

    def within(self, start_ns: int, end_ns: int) -> "Cut":
        return Cut(self.origin_ns, max(self.start_ns, start_ns), min(self.end_ns, end_ns))

    def holds(self, row: str) -> str:
        """SQL that is true if the interval of the table `row` reaches into the window."""
        reaches = f"{row}.end_ns > {self.start_ns} OR {row}.start_ns >= {self.start_ns}"
        return f"({reaches}) AND {row}.start_ns < {self.end_ns}" if self.start_ns < self.end_ns else "0"

    def edges(self, row: str) -> str:
        """SQL for the columns `start` and `end`: the interval, clipped, on the timeline's clock."""
        start, end = f"max({row}.start_ns, {self.start_ns})", f"min({row}.end_ns, {self.end_ns})"
        return f'{start} - {self.origin_ns} AS start, max({start}, {end}) - {self.origin_ns} AS "end"'


def batches(view: DatabaseView, sql: str) -> Iterator[tuple[int, Frame]]:
    """The rows of a query of integers, a few thousand at a time. A batch has one value of the first column."""
    cursor = driver(view.connection).execute(sql)
    names = [column[0] for column in cursor.description]
    while len(cells := np.fromiter(chain.from_iterable(islice(cursor, _ROWS_PER_BATCH)), np.int64)):
        grid = cells.reshape(-1, len(names))
        for rows in np.split(grid, np.flatnonzero(run_starts(grid[:, 0]))[1:]):
            yield int(rows[0, 0]), Frame(zip(names, rows.T, strict=True))
