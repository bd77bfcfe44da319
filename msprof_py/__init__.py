"""Profiling pipeline for Ascend NPU dumps and framework traces. Whatever a command can do, a function here can."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from msprof_py.errors import NotAProfileError, ProfileError, UsageError

if TYPE_CHECKING:
    from msprof_py.analysis.compare import diff
    from msprof_py.analysis.sql import query
    from msprof_py.analysis.summarise import summary
    from msprof_py.demonstration import demo
    from msprof_py.exporters.formats import export
    from msprof_py.exporters.html import report
    from msprof_py.pipeline.project import parse, recalculate
    from msprof_py.scheduling.run import batch

__version__ = "0.2.0"
__all__ = [
    "NotAProfileError",
    "ProfileError",
    "UsageError",
    "batch",
    "demo",
    "diff",
    "export",
    "parse",
    "query",
    "recalculate",
    "report",
    "summary",
]

# Loaded on first use, so that `--help` and the recorder do not pay for NumPy and SQLAlchemy.
_HOMES = {
    "batch": "scheduling.run",
    "demo": "demonstration",
    "diff": "analysis.compare",
    "export": "exporters.formats",
    "parse": "pipeline.project",
    "query": "analysis.sql",
    "recalculate": "pipeline.project",
    "report": "exporters.html",
    "summary": "analysis.summarise",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
