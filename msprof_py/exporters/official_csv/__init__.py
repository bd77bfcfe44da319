"""The official tool's CSV files, with its column names. Times are in microseconds."""

from collections.abc import Callable
from pathlib import Path

from msprof_py.exporters.official_csv import statistics, step_trace, tasks
from msprof_py.exporters.official_csv.sheet import Sheet, write_sheet
from msprof_py.exporters.options import ExportOptions
from msprof_py.results.connections import open_database
from msprof_py.vocabulary.errors import UsageError


def export(database: Path, output: Path, options: ExportOptions) -> list[Path]:
    if output.exists() and not output.is_dir():
        raise UsageError(f"{output}: is a file. For csv, --output names a folder.")
    written = []
    with open_database(database) as view:
        runs, ops = tasks.read_runs(view), tasks.listed_ops(view)
        sheets: dict[str, Callable[[], Sheet]] = {
            "op_summary": lambda: tasks.op_summary(view, runs, ops),
            "task_time": lambda: tasks.task_time(runs),
            "op_statistic": lambda: statistics.op_statistic(view, runs),
            "communication_statistic": lambda: statistics.communication_statistic(view, ops),
            "api_statistic": lambda: statistics.api_statistic(view),
            "step_trace": lambda: step_trace.step_trace(view),
        }
        for name, make in sheets.items():
            path, sheet = output / f"{name}.csv", make()
            # As the official tool does, write no file for no rows; but leave no other run's rows in the folder.
            if sheet.length or path.exists():
                write_sheet(path, sheet)
                written.append(path)
            del sheet  # so that it is not held while the next is made
    return written
