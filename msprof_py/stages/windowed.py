from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sqlalchemy import Table

from msprof_py.arrays import Ints, Mask
from msprof_py.stages import Calculator
from msprof_py.store.view_model import ViewModel, windows
from msprof_py.store.writer import Writer


class Period(NamedTuple):
    """A stretch of time, with both of its ends."""

    first: int
    last: int

    def holds(self, times: Ints) -> Mask:
        return (times >= self.first) & (times <= self.last)


def periods(cuts: Sequence[int]) -> list[Period]:
    """All of time, cut just before each of these moments."""
    return [Period(first, after - 1) for first, after in pairwise([-(2**63), *sorted(cuts), 2**63])]


class WindowedCalculator(Calculator):
    """Works through one large table in windows of rows, which the runner may give to different workers.

    So a window cannot pass anything to the next, and the calculator cannot write a table with serial ids.
    """

    windowed: Table

    @abstractmethod
    def calculate_window(self, view: ViewModel, rows: slice, out: Writer) -> None: ...

    def period(self, view: ViewModel, rows: slice, time_column: str) -> Period:
        """About the time of the window's rows. The periods tile, so each row of another table belongs to one window."""
        every = windows(view.length(self.windowed))
        firsts = view.narrowed(self.windowed, np.array([window.start for window in every[1:]], np.int64))
        return periods(firsts.column(self.windowed, time_column).tolist())[every.index(rows)]

    def calculate(self, view: ViewModel, out: Writer) -> None:
        for rows in windows(view.length(self.windowed)):
            self.calculate_window(view, rows, out)
