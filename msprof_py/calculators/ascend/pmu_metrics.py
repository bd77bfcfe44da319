"""The formulas of `pmu_formulas` on columns. The view `task_metrics` does the same in SQL."""

from types import SimpleNamespace

import numpy as np

from msprof_py.arrays import Array, Frame
from msprof_py.store.schema.hardware import COUNTERS, WEIGHTS


def evaluate(formula: SimpleNamespace, records: Frame) -> Array:
    """One metric of each record. `records` has the cycles, the counters and core_ns."""
    total = np.zeros(records.length)
    for weight, counter in zip(("w_cycles", *WEIGHTS), ("cycles", *COUNTERS), strict=True):
        if getattr(formula, weight):
            total += getattr(formula, weight) * records[counter]
    if formula.kind == "count":
        return total
    share = divide(total, records[COUNTERS[formula.divisor]] if formula.kind == "rate" else records.cycles)
    return share * records.core_ns / 1000 if formula.kind == "time" else share


def divide(numerator: Array, denominator: Array) -> Array:
    """0 where the denominator is 0."""
    return np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=denominator != 0)
