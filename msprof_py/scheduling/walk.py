"""Moved to `msprof_py.pipeline.resolver`."""

from msprof_py.pipeline.resolver import Tree, walk

__all__ = ["Tree", "walk"]
