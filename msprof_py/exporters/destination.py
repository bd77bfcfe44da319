"""Outputs never take the place of what they are made from."""

from pathlib import Path

from msprof_py.pipeline.discovery import identify
from msprof_py.results import Result
from msprof_py.results.locate import PathArgument, project_of
from msprof_py.store.database import is_of
from msprof_py.store.schema.history import HISTORY
from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.selection import Selection


def check_destination(source: PathArgument, output: Path) -> None:
    """Refuse the database `source`, its ranks' databases, and the files of their projects."""
    if not output.is_file():
        return
    if is_of(HISTORY, output):
        raise UsageError(f"{output}: is the history of `batch`, which cannot be made again. Choose another --output.")
    with Result(Path(source), Selection()) as whole:
        inputs = [whole.database, *whole.every_database]
    for path in map(project_of, list(inputs)):
        if output.resolve().is_relative_to(path.resolve()) and (project := identify(path)):
            inputs += project.files
    if any(file.exists() and output.samefile(file) for file in inputs):
        raise UsageError(f"{output}: is the input itself. Choose another --output.")
