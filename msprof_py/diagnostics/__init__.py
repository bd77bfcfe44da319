"""Every code that `diagnostics` can hold, declared once. Each module here has the `CODES` of one part."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import NamedTuple


class Code(NamedTuple):
    meaning: str
    remedy: str
    loses_work: bool = False
    """True if device work is missing or has wrong times, so that the capture may look idler or busier than it was."""


@cache
def catalogue() -> dict[str, Code]:
    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    return {name: code for module in modules for name, code in module.CODES.items()}
