"""The tables and views of a project's database. Every time is integer nanoseconds."""

from msprof_py.store.schema import analysed, ascend, common, framework, hardware, resources, views
from msprof_py.store.schema.common import PROJECT

__all__ = ["PROJECT", "analysed", "ascend", "common", "framework", "hardware", "resources", "views"]
