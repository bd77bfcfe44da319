"""Calculators that run on every source, and never ask which it was."""

from msprof_py.calculators.common.attribution import Attribution
from msprof_py.calculators.common.operator_times import OperatorTimes
from msprof_py.calculators.common.overlap import ParallelOverlap
from msprof_py.calculators.common.span_tree import SpanTree
from msprof_py.calculators.common.steps import StepWindows
from msprof_py.calculators.common.transfers import Transfers

COMMON_CALCULATORS = (StepWindows, ParallelOverlap, SpanTree, OperatorTimes, Transfers, Attribution)
