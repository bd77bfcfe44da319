"""Profiling pipeline for Ascend NPU dumps and framework traces. Whatever a command can do, a function here can."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from msprof_py.errors import NotAProfileError as NotAProfileError
from msprof_py.errors import ProfileError as ProfileError
from msprof_py.errors import UsageError as UsageError

__version__ = "0.2.0"

# Loaded on first use, so that `--help` and the recorder do not pay for NumPy and SQLAlchemy.
_NAMES = {
    "answers.advice": "advise Advisory",
    "answers.batch": "batch",
    "answers.diff": "diff Comparison",
    "answers.efficiency": "efficiency Efficiency",
    "answers.replay": "critical_path whatif CriticalPath Prediction",
    "answers.summary": "summary",
    "answers.trend": "trend Trend",
    "demonstration": "demo",
    "exporters.formats": "export",
    "exporters.html": "report",
    "findings": "Finding",
    "pipeline.project": "parse ParseResult",
    "results": "open Result Job Rank Device",
    "results.recalculation": "recalculate",
    "results.sql": "query",
    "results.summary": "ProjectSummary ClusterSummary JobSummary",
    "scheduling.record": "BatchResult",
    "selection": "Selection",
    "shown": "Rows",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
# `import *` must not hide the built-in `open`.
__all__ = ["NotAProfileError", "ProfileError", "UsageError"]
__all__ += sorted(_HOMES.keys() - {"open"})

if TYPE_CHECKING:
    from msprof_py.answers.advice import advise as advise
    from msprof_py.answers.batch import batch as batch
    from msprof_py.answers.diff import diff as diff
    from msprof_py.answers.efficiency import efficiency as efficiency
    from msprof_py.answers.replay import critical_path as critical_path
    from msprof_py.answers.replay import whatif as whatif
    from msprof_py.answers.summary import summary as summary
    from msprof_py.answers.trend import trend as trend
    from msprof_py.demonstration import demo as demo
    from msprof_py.exporters.formats import export as export
    from msprof_py.exporters.html import report as report
    from msprof_py.pipeline.project import parse as parse
    from msprof_py.results import open as open
    from msprof_py.results.recalculation import recalculate as recalculate
    from msprof_py.results.sql import query as query


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
