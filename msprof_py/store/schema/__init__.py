"""The tables and views of a project's database. Every time is integer nanoseconds."""

from importlib import import_module
from pkgutil import iter_modules

from msprof_py.store.schema.common import PROJECT

__all__ = ["PROJECT"]

for _module in iter_modules(__path__):  # a module declares its tables by being imported
    import_module(f"{__name__}.{_module.name}")
