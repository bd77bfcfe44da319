"""Working the derived tables out again, for whatever a path stands for."""

from pathlib import Path

from msprof_py import results
from msprof_py.cluster.database import recalculate_cluster
from msprof_py.pipeline import project
from msprof_py.results.locate import PathArgument


def recalculate(database: PathArgument, *, workers: int | None = None, progress: bool = False) -> Path:
    """Run the calculators again on the stored raw tables, and return the database. The profile is not needed.

    This also brings a database of an earlier release to today's schema.

    Args:
        database: A project, a folder that `batch` wrote, or the database of either.
        workers: How many processes to use. The default suits the size of the database and the machine.
        progress: Show a progress bar, if stderr is a terminal.
    """
    with results.open(database) as result:
        projects = result.every_database
    for path in filter(Path.is_file, projects):
        project.recalculate(path, workers=workers, progress=progress)
    if not result.is_project:
        recalculate_cluster(result.database)
    return result.database
