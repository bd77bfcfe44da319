from abc import abstractmethod

from sqlalchemy import Table

from msprof_py.stages import Calculator
from msprof_py.store.view_model import ViewModel, windows
from msprof_py.store.writer import Writer


class WindowedCalculator(Calculator):
    """Works through one large table in windows of rows, which the runner may give to different workers.

    So a window cannot pass anything to the next, and the calculator cannot write a table with serial ids.
    """

    windowed: Table

    @abstractmethod
    def calculate_window(self, view: ViewModel, rows: slice, out: Writer) -> None: ...

    def calculate(self, view: ViewModel, out: Writer) -> None:
        for rows in windows(view.length(self.windowed)):
            self.calculate_window(view, rows, out)
