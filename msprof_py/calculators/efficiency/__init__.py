"""FLOPs and bytes from shapes, and the peaks to hold them against."""

from msprof_py.stages import Calculator

EFFICIENCY_CALCULATORS: tuple[type[Calculator], ...] = ()
