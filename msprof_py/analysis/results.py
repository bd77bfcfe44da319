"""Finding and opening the database that a path stands for."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msprof_py.errors import NotAProfileError, ProfileError
from msprof_py.pipeline.discovery import Project, default_database, identify, not_a_profile
from msprof_py.pipeline.project import parse_project, stored_fingerprint
from msprof_py.stages import ParseOptions
from msprof_py.store.database import is_of, reading_result
from msprof_py.store.schema import PROJECT
from msprof_py.store.schema.cluster import CLUSTER, CLUSTER_DATABASE_NAME
from msprof_py.store.view_model import DatabaseView

PathArgument = str | os.PathLike[str]
log = logging.getLogger("msprof_py")


def locate(target: PathArgument) -> Path:
    """The database of a project or a cluster folder, or the database itself. A project that has none is parsed."""
    path = Path(target)
    if not path.exists():
        raise not_a_profile(path)
    if is_of(PROJECT, path) or is_cluster(path):
        return path
    project, database = identify(path), default_database(path)
    if is_of(PROJECT, database):
        if project and _changed_since(project, database):
            log.warning("%s: its files changed after it was parsed, so this may be out of date. %s", path, _run(path))
        return database
    if is_cluster(path / CLUSTER_DATABASE_NAME):
        return path / CLUSTER_DATABASE_NAME
    if project:
        return _parse_first(project, path, database)
    if path.is_dir():
        raise NotAProfileError(f"{path}: is not a project, and has no cluster.db. {_run(path)}")
    if path.suffix == ".db":
        raise NotAProfileError(f"{path}: is not a database of msprof-py.")
    raise not_a_profile(path)


def _run(path: Path) -> str:
    return f"Run `msprof-py parse --project {shlex.quote(str(path))}`."


def _changed_since(project: Project, database: Path) -> bool:
    """The fingerprint alone cannot tell, since it also covers the options of `parse`."""
    is_newer = max(file.stat().st_ctime_ns for file in project.files) > database.stat().st_mtime_ns
    return is_newer and stored_fingerprint(database) not in (None, project.fingerprint(ParseOptions()))


def _parse_first(project: Project, path: Path, database: Path) -> Path:
    if not os.access(database.parent, os.W_OK):
        raise ProfileError(
            f"{path}: is not parsed yet, and is read-only. Run `msprof-py parse` with --output, and name that database."
        )
    parse_project(project, database, ParseOptions(), progress=True)
    with open_result(database) as view:
        for row in view.query("SELECT source, message, code, count FROM diagnostics WHERE severity = 'warning'"):
            log.warning("%(source)s: %(message)s [%(code)s: %(count)s]", row)
    return database


def is_cluster(database: Path) -> bool:
    return is_of(CLUSTER, database)


@contextmanager
def open_result(database: Path) -> Iterator[DatabaseView]:
    with reading_result(database, CLUSTER if is_cluster(database) else PROJECT) as connection:
        yield DatabaseView(connection)
