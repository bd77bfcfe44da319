"""Calculators that look for missing or absurd data, whatever the source."""

from msprof_py.stages import Calculator

CHECK_CALCULATORS: tuple[type[Calculator], ...] = ()
