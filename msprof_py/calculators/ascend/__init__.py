"""Calculators that turn the raw tables of an Ascend dump into the common ones."""

ASCEND_CALCULATORS = ()
