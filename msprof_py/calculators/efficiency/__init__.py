"""FLOPs and bytes from shapes, and the peaks to hold them against."""

from msprof_py.calculators.efficiency.calculator import Efficiency
from msprof_py.calculators.efficiency.operator_costs import OperatorCosts
from msprof_py.stages import Calculator

EFFICIENCY_CALCULATORS: tuple[type[Calculator], ...] = (OperatorCosts, Efficiency)
