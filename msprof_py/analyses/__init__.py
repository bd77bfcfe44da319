"""A module or package for each question, with its record, its function and its page.

The module `layers` declares the function `layers` with `@analysis`. Nothing else lists it: the package's functions,
the commands, the JSON schemas, the report, the viewer and the tools for agents all find it here. Modules whose names
begin with an underscore hold what analyses share.
"""

from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from msprof_py.analyses._declare import Analysis


def names() -> list[str]:
    return [module.name for module in iter_modules(__path__) if not module.name.startswith("_")]


def load(name: str) -> "Analysis":
    declared: Analysis = getattr(import_module(f"{__name__}.{name}"), name).analysis
    return declared


def load_all() -> list["Analysis"]:
    return [load(name) for name in names()]


def headline(name: str) -> str:
    """The first line of its docstring, read from the source, so that `--help` does not wait for NumPy to load."""
    import ast

    spec = find_spec(f"{__name__}.{name}")
    source = spec.loader.get_source(spec.name)  # type: ignore[union-attr]
    [function] = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef) and node.name == name)
    return (ast.get_docstring(function) or "").partition("\n")[0]
