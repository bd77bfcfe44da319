"""The official database: `msprof_*.db`, and torch_npu's `ascend_pytorch_profiler_N.db`."""

from collections.abc import Sequence
from pathlib import Path

from msprof_py.parsers.msprof_db.finding import databases_at, side_files
from msprof_py.parsers.torch_npu_folder import profiler_info_files
from msprof_py.stages import ParseOptions, Parser, Source


def _inputs(path: Path) -> list[Path]:
    databases = databases_at(path)
    if not databases:
        return []
    return [*databases, *side_files(databases[0]), *profiler_info_files(path)]


def _parsers(path: Path, options: ParseOptions) -> Sequence[Parser]:
    from msprof_py.parsers.msprof_db.capture import DatabaseCapture
    from msprof_py.parsers.msprof_db.pytorch import DatabaseFramework
    from msprof_py.parsers.msprof_db.resources import DatabaseResources
    from msprof_py.parsers.msprof_db.tasks import DatabaseTasks

    database, *others = databases_at(path)
    return [
        DatabaseTasks(database),
        DatabaseFramework(database),
        DatabaseResources(database),
        DatabaseCapture(database, path, others),
    ]


SOURCE = Source(
    "msprof-db",
    "the official database (msprof_*.db or ascend_pytorch_profiler_N.db), or a PROF_* or *_ascend_pt folder with one",
    _inputs,
    _parsers,
)
