"""Aggregate functions that SQLite lacks. As its own do, they pass over NULL."""

import sqlite3
from array import array

import numpy as np


class _Values:
    def __init__(self) -> None:
        self.values, self.percent = array("d"), 50.0

    def step(self, value: float | None, percent: float = 50.0) -> None:
        if not 0 <= percent <= 100:
            raise ValueError(percent)
        self.percent = percent
        if value is not None:
            self.values.append(value)


class _Percentile(_Values):
    def finalize(self) -> float | None:
        return float(np.percentile(self.values, self.percent)) if self.values else None


class _Deviation(_Values):
    def finalize(self) -> float | None:
        return float(np.std(self.values, ddof=1)) if len(self.values) > 1 else None


def add_aggregates(connection: sqlite3.Connection) -> None:
    for name, arguments, kind in (("median", 1, _Percentile), ("percentile", 2, _Percentile), ("stdev", 1, _Deviation)):
        connection.create_aggregate(name, arguments, kind)  # type: ignore[arg-type]
