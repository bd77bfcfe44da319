"""Profiling pipeline for Ascend NPU dumps and framework traces. Whatever a command can do, a function here can."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from msprof_py.vocabulary.errors import NotAProfileError as NotAProfileError
from msprof_py.vocabulary.errors import ProfileError as ProfileError
from msprof_py.vocabulary.errors import UsageError as UsageError

__version__ = "0.3.0"

# Loaded on first use, so that `--help` and the recorder do not pay for NumPy and SQLAlchemy.
_NAMES = {
    "analyses.advise": "Advisory",
    "analyses.critical_path": "CriticalPath",
    "analyses.diff": "Comparison",
    "analyses.efficiency": "Efficiency",
    "analyses.layers": "Layers",
    "analyses.memory": "Memory",
    "analyses.summary.record": "ProjectSummary ClusterSummary JobSummary",
    "analyses.trend": "Trend",
    "analyses.whatif": "Prediction",
    "history.batch": "batch",
    "synthetic.demonstration": "demo",
    "exporters.formats": "export",
    "exporters.html": "report",
    "viewer": "view",
    "vocabulary.findings": "Finding",
    "pipeline.project": "parse ParseResult",
    "results": "open Result Job Rank Device",
    "results.recalculation": "recalculate",
    "results.sql": "query",
    "scheduling.record": "BatchResult",
    "vocabulary.selection": "Selection",
    "vocabulary.rows": "Rows",
}

if TYPE_CHECKING:
    from msprof_py.exporters.formats import export as export
    from msprof_py.exporters.html import report as report
    from msprof_py.history.batch import batch as batch
    from msprof_py.pipeline.project import parse as parse
    from msprof_py.results import open as open
    from msprof_py.results.recalculation import recalculate as recalculate
    from msprof_py.results.sql import query as query
    from msprof_py.synthetic.demonstration import demo as demo
    from msprof_py.viewer import view as view


def _homes() -> dict[str, str]:
    from msprof_py.analyses import names as analyses

    listed = {name: module for module, names in _NAMES.items() for name in names.split()}
    return listed | {name: f"analyses.{name}" for name in analyses()}


def __dir__() -> list[str]:
    return sorted({*globals(), *_homes()})


def __getattr__(name: str) -> Any:
    homes = _homes()
    if name == "__all__":  # `import *` must not hide the built-in `open`
        return ["NotAProfileError", "ProfileError", "UsageError", *sorted(homes.keys() - {"open"})]
    if name not in homes:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{homes[name]}"), name)
    return globals()[name]
