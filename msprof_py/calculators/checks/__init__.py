"""Calculators that look for missing or absurd data, whatever the source."""

from msprof_py.calculators.checks.classification import Classification
from msprof_py.calculators.checks.damage import Damage
from msprof_py.stages import Calculator

CHECK_CALCULATORS: tuple[type[Calculator], ...] = (Damage, Classification)
