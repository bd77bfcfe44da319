"""Finding and opening the database that a path stands for."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msprof_py.errors import NotAProfileError
from msprof_py.pipeline.discovery import default_database
from msprof_py.store.database import is_of, reading_result
from msprof_py.store.schema import PROJECT
from msprof_py.store.schema.cluster import CLUSTER, CLUSTER_DATABASE_NAME
from msprof_py.store.view_model import DatabaseView

PathArgument = str | os.PathLike[str]


def locate(target: PathArgument) -> Path:
    """The database of a project or a cluster folder, or the database itself."""
    path = Path(target)
    if not path.exists():
        raise NotAProfileError(f"{path}: no such file or folder.")
    for candidate in (path, default_database(path), path / CLUSTER_DATABASE_NAME):
        if is_of(PROJECT, candidate) or is_cluster(candidate):
            return candidate
    raise NotAProfileError(
        f"{path}: is not a database of msprof-py, and has none. If it is a profile, first run: "
        f"msprof-py parse --project {shlex.quote(str(path))}"
    )


def is_cluster(database: Path) -> bool:
    return is_of(CLUSTER, database)


@contextmanager
def open_result(database: Path) -> Iterator[DatabaseView]:
    with reading_result(database, CLUSTER if is_cluster(database) else PROJECT) as connection:
        yield DatabaseView(connection)
