"""Outputs never take the place of what they are made from."""

from pathlib import Path

from msprof_py.analysis.members import cluster_members
from msprof_py.analysis.results import is_cluster, open_result
from msprof_py.errors import UsageError
from msprof_py.pipeline.discovery import DATABASE_NAME, identify


def project_of(database: Path) -> Path:
    """Where the project lies, if its database has the default name and place."""
    if database.name == DATABASE_NAME:
        return database.parent
    return database.with_name(database.name.removesuffix(f".{DATABASE_NAME}") or database.name)


def check_destination(database: Path, output: Path) -> None:
    """Refuse the result itself, its ranks' databases, and the files of their projects."""
    if not output.is_file():
        return
    databases = [database]
    if is_cluster(database):
        with open_result(database) as view:
            databases += [rank.database for rank in cluster_members(view, database)]
    inputs = list(databases)
    for path in map(project_of, databases):
        if output.resolve().is_relative_to(path.resolve()) and (project := identify(path)):
            inputs += project.files
    if any(file.exists() and output.samefile(file) for file in inputs):
        raise UsageError(f"{output}: is the input itself. Choose another --output.")
